"""What a planner asks of stays: each figure from the data where they give it, with the model's beside it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from estimators.core.stay_records import Recorded, StayRecords
from estimators.core.tables import Table
from estimators.evaluation.life_table import LifeTable, StayMean
from estimators.evaluation.recorded_law import RecordedLaw, few_cases
from sim.core.disclosure import smallest_cell
from sim.core.errors import InputError, suggest
from sim.core.spec import Array
from sim.core.uncertainty import Link, Z, interval_table, wilson
from sim.models.stays.model import StayModel
from sim.models.stays.stay_law import StayLaw, Targets

EVERYONE = "all exits"
USUAL_TARGETS = (7.0, 14.0, 21.0)
IN_DAYS = ("mean_stay", "target")
"""The quantities that are not shares."""
COLUMNS = ["quantity", "exit", "at", "estimate", "se", "low", "high", "source", "people"]
# A model's figures are averaged over at most this many cases, and their errors over fewer.
CASES_FOR_ESTIMATES = 1000
CASES_FOR_ERRORS = 48


class Question(NamedTuple):
    """A quantity, for everyone or for those who end at one exit."""

    quantity: str
    exit: str = EVERYONE
    at: float = 0.0
    """The days of `within`, or the compliance of `target`."""


def targets_by_exit(targets: Targets, exits: tuple[str, ...]) -> dict[str, float]:
    """Targets under the data's own spelling of each exit."""
    if not isinstance(targets, Mapping):
        return dict.fromkeys(exits, float(targets))
    spelling = {exit.casefold(): exit for exit in exits} | {exit: exit for exit in exits}
    for name in targets:
        if name not in spelling and name.casefold() not in spelling:
            raise InputError(f"'{name}' is not an exit.", suggest(name, exits), key="targets")
    return {spelling.get(name) or spelling[name.casefold()]: float(days) for name, days in targets.items()}


def _questions(exits: tuple[str, ...], targets: Mapping[str, float], compliance: float) -> Iterator[Question]:
    for exit in (EVERYONE, *exits) if len(exits) > 1 else (EVERYONE,):
        yield Question("mean_stay", exit)
        yield Question("target", exit, compliance)
        if exit != EVERYONE:
            yield Question("share", exit)
        asked = [days for name, days in targets.items() if exit in (EVERYONE, name)]
        for days in sorted({*USUAL_TARGETS, *asked}):
            yield Question("within", exit, days)
    if targets:
        yield Question("meet_own_target")


class ObservedFigure(NamedTuple):
    """One figure from the data. For a mean or a share of exits, `at` is the day at which the data stop."""

    at: float
    estimate: float
    se: float
    low: float
    high: float
    people: int


@dataclass(frozen=True)
class ObservedFigures:
    """Answers from the life table. Each is None where unfinished stays hide it."""

    life: LifeTable
    targets: Mapping[str, float]

    def answer(self, question: Question) -> ObservedFigure | None:
        """The figure that the data give for a question."""
        quantity, exit, at = question
        life = self.life
        times = life.times[:, None]
        chosen = np.array([exit in (EVERYONE, name) for name in life.records.exits])
        people = len(life.records) if exit == EVERYONE else int(life.records.exit_counts @ chosen)
        stop = 0.0 if life.is_complete else life.horizon
        if quantity == "meet_own_target":
            return self._meeting_targets()
        if quantity == "share":
            return self._share(stop, life.mean((times <= life.horizon) * chosen), len(life.records), people)
        if exit != EVERYONE and not life.is_complete:
            return None
        if quantity == "target":
            return self._target(at, chosen, people)
        if quantity == "mean_stay":
            return self._mean(chosen, people)
        if at > life.horizon:
            return None
        return self._share(at, self._share_among(times <= at, chosen), people, people)

    def _mean(self, chosen: Array, people: int) -> ObservedFigure:
        """With an interval on the log scale, and Student's t on Satterthwaite's degrees of freedom.

        Those are few where a few long stays make up most of the variance, which is then itself uncertain.
        """
        life = self.life
        limit = life.mean_horizon
        at = 0.0 if limit == np.inf else limit
        stays = np.minimum(life.times, limit)[:, None]
        mean = life.mean_stay(limit) if chosen.all() else life.mean_among(stays, chosen)
        if people == 1:
            return ObservedFigure(at, mean.estimate, np.nan, 0, np.inf, people)
        if mean.se < 1e-12 * (1 + mean.estimate):
            return ObservedFigure(at, mean.estimate, 0, mean.estimate, mean.estimate, people)
        mass = np.append(life.mass @ chosen, life.beyond)
        squares = (np.append(stays, limit if life.beyond else 0) - mean.estimate) ** 2
        variance = np.average(squares, weights=mass)
        kurtosis = np.average(squares**2, weights=mass) / variance**2
        effective_stays = variance / mean.se**2
        freedom = np.clip(2 * effective_stays / kurtosis, 1, max(people - 1, 1))
        reach = np.exp(special.stdtrit(freedom, 0.975) * mean.se / mean.estimate)
        return ObservedFigure(at, *mean, mean.estimate / reach, mean.estimate * reach, people)

    def _share_among(self, counted: Array, chosen: Array) -> StayMean:
        return self.life.mean(counted) if chosen.all() else self.life.mean_among(counted, chosen)

    @staticmethod
    def _share(at: float, share: StayMean, trials: int, people: int) -> ObservedFigure:
        """With Wilson's interval, for as many trials as would give that standard error."""
        estimate = min(max(share.estimate, 0), 1)
        effective = estimate * (1 - estimate) / share.se**2 if share.se > 1e-9 else trials
        low, high = np.clip(wilson(estimate, effective), 0, 1)
        return ObservedFigure(at, estimate, share.se, low, high, people)

    def _meeting_targets(self) -> ObservedFigure | None:
        life = self.life
        days = np.array([self.targets.get(exit, -1) for exit in life.records.exits])
        chosen = days >= 0
        if not chosen.any() or days.max() > life.horizon or not (chosen.all() or life.is_complete):
            return None
        people = len(life.records) if chosen.all() else int(life.records.exit_counts @ chosen)
        return self._share(0.0, self._share_among(life.times[:, None] <= days, chosen), people, people)

    def _target(self, compliance: float, chosen: Array, people: int) -> ObservedFigure | None:
        """A quantile, with Woodruff's interval. None if it would be one of the most extreme stays."""
        life = self.life
        mass = life.mass @ chosen
        reached = np.cumsum(mass) / (1 if chosen.all() else mass.sum())
        records = life.records
        shortest, longest = records.inner_range(
            slice(None) if chosen.all() else records.outcome == chosen.argmax()
        )

        def quantile(share: float) -> float:
            position = np.searchsorted(reached, share - 1e-12)
            days = life.times[position] if position < len(reached) else np.inf
            return float(days) if shortest <= days <= min(longest, life.horizon) else np.nan

        estimate = quantile(compliance)
        if np.isnan(estimate):
            return None
        share = self._share_among(life.times[:, None] <= estimate, chosen)
        reach = Z * max(share.se, np.sqrt(compliance * (1 - compliance) / people))
        # Among few stays the normal law puts the ends too close, so they are at least the binomial's ranks.
        low_rank, high_rank = np.ceil(special.bdtrik([0.025, 0.975], people, compliance))
        lowest = min(compliance - reach, low_rank / people)
        highest = max(compliance + reach, (high_rank + 1) / people)
        ends = [estimate, quantile(lowest) if lowest > 0 else np.nan, quantile(highest)]
        if records.recorded == "exact":
            ends = [float(f"{days:.3g}") for days in ends]
        estimate, low, high = ends
        se = (high - low) / (2 * Z)
        return ObservedFigure(compliance, estimate, se, np.fmax(low, 0), np.fmin(high, np.inf), people)


@dataclass(frozen=True)
class ModelFigures:
    """A model's answers, as the hospital would record them."""

    model: StayModel
    recorded: Recorded
    targets: Mapping[str, float]

    def _values(self, law: StayLaw, questions: list[Question], near: Mapping[Question, float]) -> pd.Series:
        values: dict[Question, float] = {}
        for exit in dict.fromkeys(question.exit for question in questions):
            given = law if exit == EVERYONE else law.given(exit=exit)
            recorded = RecordedLaw(given, self.recorded)
            within = [q for q in questions if q.exit == exit and q.quantity == "within"]
            values |= dict(zip(within, recorded.cdf([q.at for q in within]).sum(axis=1), strict=True))
            for question in (q for q in questions if q.exit == exit):
                if question.quantity == "mean_stay":
                    values[question] = recorded.mean()
                elif question.quantity == "target":
                    values[question] = given.quantile(question.at, near.get(question))
                elif question.quantity == "share":
                    values[question] = law.exit_shares()[exit]
                elif question.quantity == "meet_own_target":
                    values[question] = self._meeting_targets(recorded)
        return pd.Series([values[question] for question in questions], dtype=float)

    def _meeting_targets(self, recorded: RecordedLaw) -> float:
        days = np.array([self.targets.get(exit, -1) for exit in self.model.exits])
        met = recorded.cdf(np.maximum(days, 0)).diagonal()
        return float(met[days >= 0].sum() / recorded.law.exit_shares()[days >= 0].sum())

    def table(self, questions: list[Question]) -> dict[Question, list[float]]:
        """`estimate`, `se`, `low` and `high` of each question about an exit that the model has."""
        law = self.model.law_over(*few_cases(self.model, CASES_FOR_ESTIMATES))
        taken = [EVERYONE, *law.exit_shares().loc[lambda shares: shares > 0].index]
        questions = [question for question in questions if question.exit in taken]
        values = self._values(law, questions, {})
        few = few_cases(self.model, CASES_FOR_ERRORS)
        guesses = self._values(
            self.model.law_over(*few), questions, dict(zip(questions, values, strict=True))
        )
        near = dict(zip(questions, guesses, strict=True))
        se = self.model.intervals(lambda moved: self._values(moved.law_over(*few), questions, near))["se"]
        links: list[Link] = ["log" if question.quantity in IN_DAYS else "logit" for question in questions]
        table = interval_table(values, se.to_numpy(), links)
        rows = dict(zip(questions, table.to_numpy().tolist(), strict=True))
        for question, (_, error, low, high) in rows.items():
            if question.quantity == "target" and self.recorded != "exact":
                given = law if question.exit == EVERYONE else law.given(exit=question.exit)
                recorded = RecordedLaw(given, self.recorded)
                days = recorded.quantile(question.at)
                low, high = recorded.whole(np.array([low, high]))
                rows[question] = [days, error, np.minimum(low, days), np.maximum(high, days)]
        return rows


def summarise_stays(
    stays: pd.DataFrame,
    model: StayModel | None = None,
    *,
    targets: Targets | None = None,
    compliance: float = 0.95,
    recorded: Recorded | None = None,
) -> pd.DataFrame:
    """The mean stay, exit shares, compliance and targets, with 95% intervals, free of any model.

    Figures are in the hospital's own terms: with whole nights, a target of 3 is 3 nights or fewer. Where
    unfinished stays hide the tail, `mean_stay` and `share` count only up to the day in `at`.
    So does `mean_stay` in an extract of finished stays alone that is too short to show the longest.

    Args:
        stays: As for `fit_stays`.
        model: A fitted model. Its figures are added with `_model` after their names, and stand in, with the
            `source` "extrapolated", for those that the data cannot give.
        targets: Days, for all exits or by exit.
        compliance: The share for which a target is worked out.
        recorded: As for `fit_stays`.
    """
    if not 0 < compliance < 1:
        raise InputError(f"it is {compliance}.", "Give a share such as 0.95.", key="compliance")
    records = StayRecords.read(Table("stays", stays), recorded)
    exits = tuple(dict.fromkeys([*records.exits, *(model.exits if model else ())]))
    own_targets = {} if targets is None else targets_by_exit(targets, exits)
    questions = list(_questions(records.exits, own_targets, compliance))
    observed = ObservedFigures(LifeTable(records), own_targets)
    modelled = ModelFigures(model, records.recorded, own_targets).table(questions) if model else {}
    rows: list[tuple[object, ...]] = []
    for question in questions:
        quantity, exit, at = question
        figure = observed.answer(question)
        if figure:
            rows.append((quantity, exit, *figure[:-1], "data", figure.people))
        if question in modelled:
            is_seen = figure is not None and figure.at == at
            source = "model" if is_seen else "extrapolated"
            people = len(records) if exit == EVERYONE else records.exit_counts[records.exits.index(exit)]
            if not figure:
                rows.append((*question, *modelled[question], source, people))
            rows.append((f"{quantity}_model", exit, at, *modelled[question], source, people))
    table = pd.DataFrame(rows, columns=COLUMNS)
    table["at"] = table["at"].where(table["at"] > 0)
    return table


def without_longest(stays: pd.DataFrame, recorded: Recorded | None = None) -> tuple[int, float] | None:
    """How many the longest 1% of stays are, at least `min_cell`, and the mean of the others.

    None where the tail is hidden, or too few others are left.
    """
    life = LifeTable(StayRecords.read(Table("stays", stays), recorded))
    from_longest = np.cumsum(life.events.sum(axis=1)[::-1])[::-1]
    enough = (from_longest >= len(stays) // 100) & (life.times <= life.records.inner_range()[1])
    cut = int(enough.sum()) - 1
    if life.mean_horizon < np.inf or cut < 1 or life.people[:cut].sum() < smallest_cell():
        return None
    mass = life.mass[:cut].sum(axis=1)
    return int(from_longest[cut]), float(mass @ life.times[:cut] / mass.sum())
