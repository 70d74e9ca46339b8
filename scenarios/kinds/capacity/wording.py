"""How the report names and writes the measures of one scenario."""

import datetime
import math
from dataclasses import dataclass
from typing import Any

import pandas as pd

from scenarios.planning.advice import GoalReading
from scenarios.planning.findings import Findings
from scenarios.planning.goals import Goal
from scenarios.planning.measures import DayWindow, describe, impossible
from scenarios.planning.result import Result
from scenarios.report import numbers
from scenarios.report.outcome import Figure, Grid
from scenarios.report.prose import Prose

prose = Prose(__file__)

FEW_WARDS = 3
Block = str | Figure | Grid
PRESSURES = ("p_turned_away", "p_wait", "p_overflow")


def pressure(result: Result, ward: str) -> str:
    """The measure that best says how full a ward is."""
    cannot_happen = impossible(result.run.plan.network, ward)
    shares = {measure: result.interval(ward, measure).estimate for measure in PRESSURES}
    possible = [measure for measure, share in shares.items() if measure not in cannot_happen and share >= 0]
    return max(possible, key=shares.__getitem__, default="occupancy")


def served_wards(result: Result) -> list[str]:
    """The wards that have patients of their own: first those unsettled, last those that never fill.

    Among many, the hardest pressed come first, since only a few can be drawn.
    """
    wards = [ward for ward in result.run.plan.wards if result.has(ward, "arrivals")]
    if len(wards) > FEW_WARDS:
        wards.sort(key=lambda ward: -result.interval(ward, pressure(result, ward)).estimate)
    return sorted(
        wards, key=lambda ward: (ward not in result.unsettled, pressure(result, ward) not in PRESSURES)
    )


def rows_of(table: pd.DataFrame, **values: str) -> pd.DataFrame:
    """The rows that have these values."""
    for column, value in values.items():
        table = table[table[column] == value] if len(table) else table
    return table


def text_table(rows: list[dict[str, Any]]) -> pd.DataFrame:
    """A table of text, without the columns that are empty throughout."""
    table = pd.DataFrame(rows).fillna("")
    return table.loc[:, (table != "").any()]


def _decimals(size: float, unit: str) -> int:
    if size >= 100 or size == round(size):
        return 0
    if size >= 10 or unit == "count":
        return 1
    return 3 if unit == "days" and size < 0.1 else 2


def date_text(date: datetime.date) -> str:
    """Such as '3 January 2028'."""
    return f"{date.day} {date:%B %Y}"


def goal_text(goal: Goal, target: Any, since: str | None, until: str | None) -> str:
    """A goal, given the target that it is for, if any, and the names of its first and last days."""
    is_share = describe(goal.measure).unit == "share"
    level = f"{goal.level * 100:g}%" if is_share else f"{goal.level:g}"
    return prose("goal", goal=goal, level=level, target=target, since=since, until=until)


@dataclass(frozen=True)
class Wording:
    """Measures in plain words, with the scenario's own targets and currency."""

    findings: Findings
    currency: str

    def label(self, measure: str) -> str:
        """A measure's name."""
        kind, _, name = measure.partition(".")
        if not name:
            return describe(measure).label
        return prose("target_measure", kind=kind, target=self.findings.questions.targets[name])

    def value(self, value: float, measure: str, sign: str = "") -> str:
        """A measure's value. With a `sign` of '+', a change in it."""
        if not math.isfinite(value):
            return numbers.NO_VALUE
        unit, size = describe(measure).unit, abs(value)
        if unit == "share":
            decimals = 2 if 0 < size < 0.00995 else 1
            return numbers.number(100 * value, f"{sign}z.{decimals}f") + (" points" if sign else "%")
        text = numbers.number(value, f"{sign}z,.{_decimals(size, unit)}f")
        if unit == "money":
            digits = text.lstrip("+-")
            return text.removesuffix(digits) + self.currency + digits
        return f"{text} days" if unit == "days" else text

    def span(self, low: float, high: float, measure: str, sign: str = "") -> str:
        """An interval, with its unit once. One of no width is left out."""
        if math.isnan(low) or math.isclose(low, high):
            return ""
        if math.isinf(high):
            return prose("cannot_tell")
        lower = self.value(low, measure, sign).removesuffix(" days").removesuffix(" points")
        return f"{lower} to {self.value(high, measure, sign)}"

    def stated(self, found: Any, measure: str, sign: str = "") -> str:
        """An estimate and its interval, with all the uncertainty that is known."""
        ends = self.span(found.overall_low, found.overall_high, measure, sign)
        value = self.value(found.estimate, measure, sign)
        return f"{value} ({ends})" if ends else value

    def estimate(self, result: Result, ward: str, measure: str) -> str:
        """A ward's estimate of a measure."""
        return self.value(result.interval(ward, measure).estimate, measure)

    def interval_columns(self, row: Any, sign: str = "") -> dict[str, str]:
        """The two intervals of a row of results, under their headings."""
        columns = {"95% interval of the simulation": self.span(row.low, row.high, row.measure, sign)}
        if row.parameter_se > 0:
            overall = self.span(row.overall_low, row.overall_high, row.measure, sign)
            columns["With the fitted inputs' uncertainty"] = overall
        return columns

    def goal(self, goal: Goal) -> str:
        """Such as 'at least 95% admitted within 4 hours'."""
        target = self.findings.questions.targets.get(goal.measure.partition(".")[2])
        since, until = goal.span(self._start)
        days = {"since": since, "until": until}
        ends = {name: self.day(day) if math.isfinite(day) else None for name, day in days.items()}
        return goal_text(goal, target, **ends)

    def reading(self, reading: GoalReading) -> str:
        """A goal's figure with some number of beds."""
        if not reading.settled:
            return "no steady state"
        return self.value(reading.interval.estimate, reading.key.measure)

    def total(self, value: float, total: str, sign: str = "") -> str:
        """One of the totals that a plan is set against today by."""
        return self.value(round(value), "cost" if total == "cost" else "arrivals", sign)

    def rounded_cost(self, value: float, sign: str = "") -> str:
        """A cost to three figures, in thousands or millions, for a headline."""
        value = float(f"{value:.3g}")
        for size, suffix in ((1e6, "m"), (1e3, "k")):
            if abs(value) >= size:
                return self.value(value / size, "cost", sign) + suffix
        return self.value(value, "cost", sign)

    def list_summary(self, result: Result, name: str, weeks: float) -> str:
        """A sentence on how a waiting list ends the period."""
        measures = ("list_size", "p_within_standard", "cancellations", "p_cancelled")
        figures = {measure: self.estimate(result, name, measure) for measure in measures}
        return prose("list_summary", name=name, weeks=weeks, day=self.day(result.run.plan.days), **figures)

    @property
    def _start(self) -> datetime.date:
        return self.findings.base.run.plan.run_days.start

    @property
    def _has_dates(self) -> bool:
        return self.findings.base.run.plan.network.start is not None

    def day(self, day: float) -> str:
        """Such as '3 January 2028', or 'day 63' in a run with no dates."""
        if not self._has_dates:
            return f"day {day:,g}"
        return date_text(self._start + datetime.timedelta(day))

    def period(self) -> str:
        """The days that are reported."""
        days = self.findings.base.run.plan.days
        if self._has_dates:
            return f"from {self.day(0)} to {self.day(max(math.ceil(days) - 1, 0))}"
        return f"over {days:,g} days"

    def window(self, window: DayWindow | None, every: str | None) -> str:
        """The name of a month or a week."""
        if window is None:
            return ""
        if every == "week":
            return f"the week from {self.day(window.since)}"
        middle = self._start + datetime.timedelta((window.since + window.until) / 2)
        if self._has_dates:
            return f"{middle:%B %Y}"
        several_years = self.findings.base.run.plan.days > 366
        return (
            f"{middle:%B} of year {middle.year - self._start.year + 1}" if several_years else f"{middle:%B}"
        )
