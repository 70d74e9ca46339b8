"""The tables of claims reports."""

from dataclasses import dataclass

import pandas as pd

from scenarios.checks.claims_fit import GoodnessOfFit
from scenarios.checks.claims_statistics import OF_PEOPLE, ON_WEEKDAY
from scenarios.report import numbers
from scenarios.report.outcome import Grid
from scenarios.report.prose import Prose
from sim.core.clock import YEAR, Clock

prose = Prose(__file__)
AMOUNT_DAYS = 30
WIDEST = 1e6
"""An interval whose top is more times its estimate than this says nothing, and is not shown."""


@dataclass(frozen=True)
class RatePeriods:
    """What a report's rates and totals are per. Where time runs in days, a year and 30 days."""

    rates: float
    rates_name: str
    amounts: float
    amounts_name: str

    @classmethod
    def of(cls, clock: Clock) -> "RatePeriods":
        if clock.unit == "day":
            return cls(YEAR, "year", AMOUNT_DAYS, f"{AMOUNT_DAYS} days")
        name = clock.unit or "unit of time"
        return cls(1, name, 1, name)


def _cell(row: pd.Series, measure: str) -> str:
    if not row["estimate"] < 1 / numbers.NEGLIGIBLE:
        return "without end"
    spec = ".1%" if measure == "share" else ""
    if row["estimate"] > numbers.NEGLIGIBLE and row["high"] < WIDEST * row["estimate"]:
        return numbers.interval(row, spec)
    return numbers.number(row["estimate"], spec)


def state_grid(caption: str, summary: pd.DataFrame, clock: Clock) -> Grid:
    """A `state_summary`, with a row for each state."""
    periods = RatePeriods.of(clock)
    headings = {
        "contacts": f"Contacts per {periods.rates_name}",
        "stay": f"Mean stay ({clock.units})",
        "share": "Share of follow-up",
        "deaths": f"Death rate per {periods.rates_name}",
    }
    if len(summary.loc["stay"]) == 1:
        summary = summary.drop(["stay", "share"], level="measure")
    columns: dict[str, dict[str, str]] = {}
    for (measure, state), row in summary.iterrows():
        total = f"Total {measure.removeprefix('total ')} per {periods.amounts_name}"
        columns.setdefault(headings.get(measure, total), {})[state] = _cell(row, measure)
    return Grid(caption, pd.DataFrame(columns).rename_axis("State").reset_index())


def group_grid(caption: str, summary: pd.DataFrame, clock: Clock) -> Grid:
    """A `group_summary`, with a row for each group."""
    columns: dict[str, dict[str, str]] = {}
    for (group, measure, state), row in summary.iterrows():
        heading = f"Time in {state}" if measure == "share" else f"Stay in {state} ({clock.units})"
        columns.setdefault(heading, {})[group] = _cell(row, measure)
    return Grid(caption, pd.DataFrame(columns).rename_axis("Group").reset_index())


def candidates_grid(compared: pd.DataFrame) -> Grid:
    """The numbers of states that were tried."""
    headings = {
        "states": "States",
        "parameters": "Parameters",
        "llf": "Log-likelihood",
        "aic": "AIC",
        "bic": "BIC",
        "converged": "Converged",
        "frailty": "Frailty",
        "objection": "Passed over because",
        "chosen": "Chosen",
    }
    if not compared["objection"].any():
        compared = compared.drop(columns="objection")
    return Grid(prose("candidates_caption"), compared.rename(columns=headings))


def level_grid(summary: pd.DataFrame) -> Grid:
    """A `level_summary`."""
    names = {
        "variance": "Variance of the users' levels",
        "non_users": "Share who never claim",
        "death_link": "Power of the level in the death rate",
    }
    rows = []
    for name, row in summary.iterrows():
        label = names.get(name, f"Level at the {name}th percentile of users")
        rows.append((label, numbers.interval(row, ".1%" if name == "non_users" else "")))
    return Grid(prose("levels_caption"), pd.DataFrame(rows, columns=["Measure", "Estimate"]))


def _comparison_grid(caption: str, goodness: GoodnessOfFit, statistics: pd.Index, clock: Clock) -> Grid:
    verdicts = dict.fromkeys(goodness.unusual, "doubtful") | dict.fromkeys(goodness.missed, "no")
    rows = []
    for statistic, row in goodness.table.loc[statistics].iterrows():
        reproduced = verdicts.get(statistic, "yes")
        if statistic.startswith(("contact", "deaths", "total ")):
            statistic += f" per person and {RatePeriods.of(clock).rates_name}"
        spec = ".1%" if statistic.startswith("share") else ""
        low = row["low"] if row["simulated"] < 0 else max(row["low"], 0)
        values = [numbers.number(row["observed"], spec), numbers.number(row["simulated"], spec)]
        rows.append([statistic, *values, numbers.span(low, row["high"], spec), reproduced])
    table = pd.DataFrame(rows, columns=["Statistic", "Observed", "Simulated", "Usual range", "Reproduced"])
    return Grid(caption, table, people=goodness.people[statistics].to_numpy())


def comparison_grids(goodness: GoodnessOfFit, clock: Clock) -> list[Grid]:
    """The data's statistics beside the simulations': on who uses care, and the rest. A chart has the week."""
    names = goodness.table.index
    of_people = names.str.startswith(OF_PEOPLE)
    others = ~of_people & ~names.str.startswith(ON_WEEKDAY)
    people_caption = prose("people_caption", length=goodness.span, units=clock.units)
    return [
        _comparison_grid(people_caption, goodness, names[of_people], clock),
        _comparison_grid(prose("comparison_caption", units=clock.units), goodness, names[others], clock),
    ]


def accuracy_grid(shares: dict[str, float]) -> Grid:
    """How often each way of decoding is right."""
    methods = {
        "viterbi": "Likeliest path (Viterbi)",
        "smoothed": "Likeliest state, from the whole history",
        "filtered": "Likeliest state, from the history so far",
        "commonest": "Always the commonest state",
    }
    table = pd.DataFrame({"Method": [methods[name] for name in shares], "Accuracy": shares.values()})
    return Grid("Decoding accuracy", table, {"Accuracy": ".1%"})
