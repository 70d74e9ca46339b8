"""A model's states in a reader's terms: how often, how long, and how much."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from scenarios.report.outcome import Grid
from sim.core.spec import Array
from sim.core.uncertainty import Link
from sim.models.claims.chains import CONTACT, DEATH, time_in_states
from sim.models.claims.cohort import YEAR, CohortModel
from sim.models.claims.marks import AMOUNTS, parent_of

Groups = Mapping[str, Mapping[str, float | str]]
NEGLIGIBLE = 1e-9
SPAN = 30
"""The days over which amounts are totalled."""


@dataclass(frozen=True)
class Clock:
    """The words for time. Where it runs in days, rates are shown per year."""

    unit: str

    @property
    def units(self) -> str:
        return "units of time" if self.unit == "unit of time" else f"{self.unit}s"

    @property
    def period(self) -> str:
        return "year" if self.unit == "day" else self.unit

    @property
    def length(self) -> float:
        return YEAR if self.unit == "day" else 1


def plain(value: float) -> str:
    """Three figures, and no exponent."""
    if abs(value) >= 100 or abs(value) < NEGLIGIBLE:
        return f"{value:,.0f}"
    return np.format_float_positional(value, 3, fractional=False, trim="-")


def percent(share: float) -> str:
    return f"{share:.0%}" if 0.05 < share < 0.95 else f"{share:.1%}"


def with_interval(row: pd.Series, share: bool = False) -> str:
    """An estimate and its interval, as a table's cell."""
    if not row["estimate"] < 1 / NEGLIGIBLE:
        return "without end"
    estimate, low, high = (
        f"{row[key]:.1%}" if share else plain(row[key]) for key in ("estimate", "low", "high")
    )
    known = row["se"] > 0 and row["estimate"] > NEGLIGIBLE and row["high"] < 1e6 * row["estimate"]
    return f"{estimate} ({low} to {high})" if known else estimate


def _means(model: CohortModel, name: str, cases: pd.DataFrame) -> Array:
    """An amount's mean at a contact, by case and state, over the levels of any mark that it depends on."""
    mark, states = model.marks[name], model.states
    if mark.median:
        means = mark.values("median", states) * np.exp(mark.values("sigma", states) ** 2 / 2)
    else:
        means = mark.values("mean", states)
    for parent in {parent_of(term, model.marks) for term in mark.terms()}:
        terms = [term for term in mark.terms() if parent_of(term, model.marks) == parent]
        table = {parent: pd.Series(model.marks[parent].levels())} if parent else cases
        factors = np.exp(mark.shifts(terms, table, states)[..., 0])
        means = means * (
            np.sum(model.marks[parent].shares(states).T * factors, axis=0) if parent else factors
        )
    return np.asarray(means * (1 - mark.values("zero", states) if mark.zero else 1))


def _has_simple_mean(model: CohortModel, name: str) -> bool:
    mark = model.marks[name]
    parents = [model.marks[parent] for term in mark.terms() if (parent := parent_of(term, model.marks))]
    return (
        mark.family in AMOUNTS
        and not mark.only
        and not any(each.terms() or each.background for each in parents)
    )


def state_table(model: CohortModel, clock: Clock, horizon: float) -> pd.DataFrame:
    """`estimate`, `se`, `low` and `high` by `measure` and `state`, averaged over the model's case mix."""
    cases, weights = model.case_mix()
    amounts = [name for name in model.marks if _has_simple_mean(model, name)]

    def measures(model: CohortModel) -> pd.Series:
        rates = model.intensities(cases)
        time = weights @ time_in_states(rates, model.start(rates), horizon)
        with np.errstate(divide="ignore"):
            found = {
                "contacts": clock.length * weights @ rates[..., CONTACT],
                "stay": 1 / (weights @ rates[..., :CONTACT].sum(axis=2)),
                "share": time / time.sum(),
            }
        if model.death:
            found["deaths"] = clock.length * weights @ rates[..., DEATH]
        # Marks that describe a day come once for each day with contact.
        billed = -np.expm1(-rates[..., CONTACT]) if model.recorded == "contact_days" else rates[..., CONTACT]
        for name in amounts:
            found[f"total {name}"] = (
                (SPAN if clock.unit == "day" else 1) * weights @ (billed * _means(model, name, cases))
            )
        index = pd.MultiIndex.from_product([list(found), model.states], names=["measure", "state"])
        return pd.Series(np.concatenate(list(found.values())), index)

    links: list[Link] = ["logit" if measure == "share" else "log" for measure, _ in measures(model).index]
    with np.errstate(invalid="ignore"):
        return model.intervals(measures, links)


def state_grid(caption: str, table: pd.DataFrame, clock: Clock) -> Grid:
    """`state_table` for the report."""
    names = {
        "contacts": f"Contacts per {clock.period}",
        "stay": f"Mean stay ({clock.units})",
        "share": "Share of follow-up",
        "deaths": f"Death rate per {clock.period}",
    }
    span = f"{SPAN} days" if clock.unit == "day" else clock.unit
    columns: dict[str, dict[str, str]] = {}
    for (measure, state), row in table.iterrows():
        name = names.get(measure, f"T{measure[1:]} per {span}")
        columns.setdefault(name, {})[state] = with_interval(row, measure == "share")
    return Grid(caption, pd.DataFrame(columns).rename_axis("State").reset_index())


def group_table(model: CohortModel, groups: Groups) -> pd.DataFrame:
    """The mean stay in each state, and its long-run share of time, by `group`, `measure` and `state`."""

    def measures(model: CohortModel) -> pd.Series:
        parts = {}
        for group, covariates in groups.items():
            parts[group, "stay"], parts[group, "share"] = (
                model.durations(**covariates),
                model.time_shares(**covariates),
            )
        return pd.concat(parts, names=["group", "measure", "state"])

    links: list[Link] = ["logit" if measure == "share" else "log" for _, measure, _ in measures(model).index]
    with np.errstate(invalid="ignore"):
        return model.intervals(measures, links)


def group_grid(caption: str, table: pd.DataFrame, clock: Clock) -> Grid:
    """`group_table` for the report."""
    columns: dict[str, dict[str, str]] = {}
    for (group, measure, state), row in table.iterrows():
        name = f"Time in {state}" if measure == "share" else f"Stay in {state} ({clock.units})"
        columns.setdefault(name, {})[group] = with_interval(row, measure == "share")
    return Grid(caption, pd.DataFrame(columns).rename_axis("Group").reset_index())
