"""The fewest theatre slots with which a waiting list reaches its standard by a date."""

import math
from dataclasses import dataclass, field

from scenarios.planning.experiment import Experiment
from scenarios.planning.goals import SlotGoal
from scenarios.planning.intervals import Interval
from scenarios.planning.lists import standard_key
from scenarios.planning.result import Result
from scenarios.planning.variant import Variant
from scenarios.planning.what_ifs import BASE
from sim.models.wards.waiting_list import MAX_SLOTS

MAX_CONFIRMATIONS = 4


@dataclass
class SlotSearch:
    """The search for one list's slots a week. `slots` stays None if no number reaches the goal."""

    experiment: Experiment
    what_if: str
    variant: Variant
    name: str
    goal: SlotGoal
    slots: int | None = None
    curve: dict[int, Result] = field(default_factory=dict)
    """By number of slots, each run of the search."""
    confirmations: dict[int, Result] = field(default_factory=dict)
    """By number of slots, each run on fresh random numbers."""

    @property
    def confirmation(self) -> Result | None:
        """The run of `slots` on fresh random numbers."""
        return None if self.slots is None else self.confirmations[self.slots]

    @property
    def _label(self) -> str:
        return f"Finding slots for {self.name}" + ("" if self.what_if == BASE else f" with '{self.what_if}'")

    def standard(self, result: Result) -> Interval:
        """The share within the standard on the goal's day."""
        return result.intervals[standard_key(self.name, result.run.goal_days[self.name])]

    def with_slots(self, slots: float) -> Variant:
        """The variant with this many slots a week. The list's own calendar still applies, on top."""
        lists = self.variant.waiting_lists
        return self.variant.replace(waiting_lists=lists | {self.name: lists[self.name].replace(slots=slots)})

    def _share(self, result: Result) -> float:
        """An empty list meets any standard."""
        share = self.standard(result).estimate
        return 1 if math.isnan(share) else share

    def _tried(self, slots: int) -> Result:
        if slots not in self.curve:
            experiment = self.experiment
            result = experiment.trial(f"{self._label}: trying {slots} a week", self.with_slots(slots), ())
            self.curve[slots] = result.extend(experiment.runner, experiment.replications)
        return self.curve[slots]

    def run(self, given: Result) -> "SlotSearch":
        """Gallop from the slots that were `given`, bisect, and confirm."""
        weeks = given.run.goal_days[self.name] / 7
        everyone = sum(
            given.interval(self.name, each).estimate for each in ("treated", "removals", "list_size")
        )
        referrals = given.interval(self.name, "referrals").estimate / given.run.plan.days * 7
        # Enough to treat everybody twice over.
        ceiling = min(math.ceil(2 * (referrals + everyone / weeks)) + 5, MAX_SLOTS)
        guess = min(round(self.variant.waiting_lists[self.name].slots), ceiling)
        failing, meeting, step = -1, ceiling + 1, max(guess // 10, 1)
        while meeting - failing > 1:
            slots = guess if failing < guess < meeting else (failing + meeting) // 2
            if self._share(self._tried(slots)) >= self.goal.at_least:
                meeting, guess = slots, slots - step
            else:
                failing, guess = slots, min(slots + step, ceiling)
            step *= 2
        if meeting <= ceiling:
            self._confirm(meeting)
        self.curve = dict(sorted(self.curve.items()))
        return self

    def _confirm(self, fewest: int) -> None:
        """Add a slot for as long as fresh random numbers, taken with the search's, miss the goal."""
        for attempt, slots in enumerate(range(fewest, fewest + MAX_CONFIRMATIONS)):
            name = f"{self._label}: confirming {slots} a week"
            self.slots = slots
            self._tried(slots)
            self.confirmations[slots] = self.experiment.confirmation(
                name, self.with_slots(slots), (), attempt
            )
            if self.met:
                return

    def share(self, fewer: int = 0) -> float:
        """The share within the standard with `slots` less `fewer`, from the search's and any fresh runs."""
        if self.slots is None:
            return math.nan
        slots = self.slots - fewer
        shares = [self._share(runs[slots]) for runs in (self.curve, self.confirmations) if slots in runs]
        return sum(shares) / len(shares) if shares else math.nan

    @property
    def met(self) -> bool:
        """Whether the slots that were found reach the goal."""
        return self.share() >= self.goal.at_least
