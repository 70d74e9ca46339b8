"""Who had the outcome in a target period, who was lost before its end, and how far the data can tell."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from estimators.evaluation.survival import censoring_weights
from estimators.mortality.completeness import MONTH, Shortfall, shortfall_before
from estimators.mortality.history import History
from estimators.mortality.members import Members
from estimators.mortality.options import QUIET_DAYS, PredictedOutcome, StudyPeriod, day_text
from sim.core.clock import Clock
from sim.core.errors import InputError, Option
from sim.core.spec import Array


class KnownOutcomes(NamedTuple):
    """The people whose outcome is known, with weights that stand in for those who were lost."""

    rows: Array
    outcome: Array
    weights: Array
    left_out: dict[str, int]


def keep_others(kept: Array, reasons: dict[str, Array]) -> tuple[Array, dict[str, int]]:
    """Those of `kept` to whom no reason applies, and how many are left out for each reason in turn."""
    counts = {}
    for reason, applies in reasons.items():
        counts[reason] = int(np.sum(kept & applies))
        kept = kept & ~applies
    return kept, {reason: count for reason, count in counts.items() if count}


@dataclass(frozen=True, eq=False)
class OutcomeRecords:
    """The deaths and claims from which outcomes are read."""

    members: Members
    history: History
    clock: Clock
    complete_until: float | None = None
    """The last day up to which the user knows them to be complete."""
    _shortfalls: dict[tuple[str, ...] | None, Shortfall | None] = field(default_factory=dict, init=False)

    def _end(self, outcome: PredictedOutcome) -> float:
        """The last day that most survivors see and, for an outcome in the claims, that those reach."""
        end = self.members.usual_exit()
        if not outcome.is_death and end > self.history.span[1] + QUIET_DAYS:
            end = self.history.span[1]
        return float(np.floor(end))

    def shortfall(self, outcome: PredictedOutcome) -> Shortfall | None:
        """The fall in the rate of deaths, or of the outcome's claims, at the end of the data."""
        if self.complete_until is not None:
            return None
        key = None if outcome.is_death else outcome.kinds
        if key not in self._shortfalls:
            members = self.members
            if outcome.is_death:
                times = members.death[np.isfinite(members.death)]
                followed = (members.people.entry, members.status_known_until)
            else:
                times = self.history.lines.time[self.history.of_kinds(outcome.kinds)]
                followed = (members.entry, members.exit)
            self._shortfalls[key] = shortfall_before(self._end(outcome), times, *followed)
        return self._shortfalls[key]

    def last_complete_day(self, outcome: PredictedOutcome) -> float:
        """The latest day on which a target period should end."""
        end = self._end(outcome)
        late = self.shortfall(outcome)
        if late:
            # A month more, since the fall may begin within one.
            return float(np.floor(end - (late.months + 1) * MONTH))
        return end if self.complete_until is None else min(end, self.complete_until)

    def about_shortfall(self, outcome: PredictedOutcome) -> str:
        """A sentence on the outcomes that seem not to have been reported yet; empty if there are none."""
        late = self.shortfall(outcome)
        if not late:
            return ""
        since = day_text(self.clock, np.floor(self._end(outcome) - late.months * MONTH))
        records = "deaths" if outcome.is_death else "claims"
        return (
            f"From about {since} the rate of {records} is {late.ratio:.0%} of what it was, so they seem not "
            "all to have been reported yet."
        )

    def check(self, outcome: PredictedOutcome, end: float) -> None:
        """Refuse a target period whose `end` the data do not reach, or whose outcomes are not all in yet."""
        last = float(self.members.status_known_until.max())
        if not outcome.is_death:
            last = min(last, self.history.span[1] + QUIET_DAYS)
        if self.complete_until is not None:
            last = min(last, self.complete_until)
        earlier = (
            f"an earlier {Option('index_time')}, or a shorter {Option('horizon')} or {Option('distance')}"
        )
        if end - 1 > last:
            raise InputError(
                f"The target period ends on {day_text(self.clock, end)}, after the data do "
                f"({day_text(self.clock, last)}).",
                f"Give times in days, and {earlier}.",
            )
        if self.shortfall(outcome) and end > self.last_complete_day(outcome) + MONTH + 1:
            raise InputError(
                f"{self.about_shortfall(outcome)} The target period runs until "
                f"{day_text(self.clock, end)}, and would show too few of them.",
                f"Give {earlier}. If the fall is real, give the last day as {Option('complete_until')}.",
            )

    def observe(self, period: StudyPeriod, index: float, eligible: Array) -> KnownOutcomes:
        """The outcomes of those of the `eligible` who are alive and covered when the target period starts."""
        start, end = period.target(index)
        death = self.members.death
        covered_until = self.members.cover_at(index)[1]
        # An exit on a period's last day sees it out.
        at_risk, left_out = keep_others(
            eligible,
            {
                "people who died before the target period": death < start,
                "people who left before the target period": covered_until < start - 1,
            },
        )
        if period.outcome.is_death:
            happened = death < end
            known_until = self.members.status_known_until
        else:
            counts, costs = self.history.totals(period.outcome.kinds, start, end)
            happened = counts > 0 if period.outcome.cost_above is None else costs > period.outcome.cost_above
            known_until = covered_until
        rows = np.flatnonzero(at_risk)
        # A death ends follow-up with the outcome known, so it competes and does not censor.
        lost = ((known_until < end - 1) & (known_until < death))[rows]
        weights = censoring_weights(np.minimum(known_until[rows], end), lost)
        if lost.any():
            left_out["people who left during the target period"] = int(lost.sum())
        return KnownOutcomes(rows[~lost], happened[rows[~lost]], weights[~lost], left_out)
