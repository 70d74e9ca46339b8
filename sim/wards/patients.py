"""Draws every patient's arrival, route, stays and patience before any of them competes for a bed.

So what a patient needs does not depend on the beds, and runs that differ in one thing share all else.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from sim.core.errors import InputError, suggest
from sim.core.spec import Array
from sim.core.streams import Streams
from sim.core.terms import columns_of
from sim.models.stays.durations import Duration
from sim.models.stays.phase_type import PhaseType
from sim.wards.phases import walk_phases
from sim.wards.plan import Plan, refuse_large

# Up to this visit, a patient's random numbers are the same whatever routes the others take.
ALIGNED_VISITS = 6

Adjust = Callable[[PhaseType, Array, Array, np.random.Generator], tuple[Array, Array]]
"""Changes the stays and exits that were drawn from a phase-type model."""


@dataclass(frozen=True)
class Patients:
    """People in order of arrival, and the visits that each will make unless turned away or giving up."""

    arrived: Array
    in_bed: int
    """How many, at the front, hold a bed at the start. They `arrived` as long ago as they have spent."""
    in_census: int
    """Those, and the ones who are already waiting."""
    first: Array
    """Each person's first visit. The others follow it."""
    covariates: list[tuple[Array, pd.DataFrame]]
    """Some people's positions, with their rows."""
    person: Array
    group: Array
    ward: Array
    stay: Array
    """Days in the bed; for somebody in a bed at the start, the days still to come."""
    patience: Array
    to: Array
    steps: Array
    """The visits that remain, this one included."""
    due: Array
    """When the visit would start if nobody ever waited."""


class _Intake(NamedTuple):
    """People of one class: 0 for `status` is in a bed at the start, 1 already waiting, 2 yet to come."""

    group: int
    streams: Streams
    arrived: Array
    status: Array
    given: pd.DataFrame | None
    ward: Array | None = None


def _arrival_times(plan: Plan, g: int, streams: Streams) -> Array:
    """A unit Poisson process, taken through the inverse of the expected count."""
    intensity, size = plan.intensities[g], plan.network.arrivals[plan.classes[g]].group_size
    rng, total = streams("arrivals"), intensity.totals[-1]
    points = np.zeros(1)
    while points[-1] < total:
        gaps = rng.standard_exponential(int(total / size + 5 * (total / size) ** 0.5) + 5)
        points = np.append(points, points[-1] + size * np.cumsum(gaps))
    times = intensity.times(points[1 : np.searchsorted(points, total)])
    return np.repeat(times, streams("groups").geometric(1 / size, len(times))) if size > 1 else times


def _choose(shares: Array, u: Array) -> Array:
    """A position for each `u`, from one row of shares or from a row each."""
    totals = np.cumsum(shares, axis=-1)
    if shares.ndim == 1:
        return np.searchsorted(totals / totals[-1], u, "right")
    return np.asarray(np.sum(u[:, None] >= totals / totals[:, -1:], axis=1))


@dataclass(frozen=True)
class _Visitors:
    """People of one class at the same step of their pathways, in one ward."""

    u: Array
    """Three uniforms each: for the stay, the destination and patience."""
    spent: Array
    covariates: pd.DataFrame | None
    streams: Streams
    adjust: Adjust | None

    def stays(self, law: Duration, chosen: Array | slice, name: str) -> tuple[Array, Array | None]:
        """The days still to come and, from a phase-type law, the exits."""
        spent = self.spent[chosen]
        if law.phase_type:
            assert self.covariates is not None
            drawn = walk_phases(
                law.phase_type, self.covariates.iloc[chosen], self.streams("phases", name), spent
            )
            return self.adjust(law.phase_type, *drawn, self.streams("adjust", name)) if self.adjust else drawn
        chance = 1 - self.u[chosen, 0]
        if law.exponential or not spent.any():
            return law.isf(chance), None
        # Somebody who has already outstayed every possible stay leaves at once.
        chance = np.maximum(chance * np.where(spent > 0, law.sf(spent), 1), 1e-300)
        return np.maximum(law.isf(chance) - spent, 0), None

    def lasting(self, law: Duration) -> Array:
        """The chance that a stay would have lasted as long as each one has."""
        if not law.phase_type:
            return np.where(self.spent > 0, law.sf(self.spent), 1)
        assert self.covariates is not None
        rows = (self.covariates.iloc[[i]] for i in range(len(self.spent)))
        return np.array(
            [law.phase_type.law(row).sf(spent) for row, spent in zip(rows, self.spent, strict=True)]
        )


def _visit(plan: Plan, g: int, w: int, visitors: _Visitors) -> tuple[Array, Array]:
    """Each visitor's stay, before any scaling, and the place that follows it."""
    care, names = plan.cares[g, w], plan.cares[g, w].destinations()
    assert care.stay
    shares = np.array([[route.get(name, 0) for name in names] for route in care.routes()])
    if not care.stay_before:
        stay, exits = visitors.stays(care.stay, slice(None), "")
        chosen = _choose(shares[exits] if care.by_exit() else shares[0], visitors.u[:, 1])
    else:
        laws, weights = [care.stay_before.get(name, care.stay) for name in names], shares[0]
        if visitors.spent.any():
            # The days already spent say something about where a patient is bound.
            weights = weights * (np.column_stack([visitors.lasting(law) for law in laws]) + 1e-300)
        stay, chosen = np.zeros(len(visitors.u)), _choose(weights, visitors.u[:, 1])
        for i, (name, law) in enumerate(zip(names, laws, strict=True)):
            if len(bound := np.flatnonzero(chosen == i)):
                stay[bound] = visitors.stays(law, bound, name)[0]
    return stay, np.array([plan.places.index(name) for name in names])[chosen]


def _covariates(plan: Plan, intake: _Intake) -> pd.DataFrame | None:
    """Those that a table gives, and the rest drawn from the class's case mix."""
    population = plan.populations[intake.group]
    stays = (stay for (g, _), care in plan.cares.items() if g == intake.group for stay in care.stays())
    models = [stay.phase_type for stay in stays if stay.phase_type]
    if not (models or population.covariates):
        return None
    table = population.draw(len(intake.arrived), intake.streams("covariates"))
    for name in dict.fromkeys([*population.covariates, *columns_of(t for m in models for t in m.terms())]):
        if intake.given is not None and name in intake.given:
            table[name] = intake.given[name].to_numpy()
    return table


def _itineraries(
    plan: Plan, intake: _Intake, covariates: pd.DataFrame | None, adjust: Adjust | None
) -> list[tuple[Array, ...]]:
    """For each step: who makes it, and their ward, stay, patience, destination and time due."""
    g, people, steps = intake.group, len(intake.arrived), list[tuple[Array, ...]]()
    who, due, spent = np.arange(people), intake.arrived, np.where(intake.status == 0, -intake.arrived, 0)
    if intake.ward is None:
        entry = plan.traffic.entry[g]
        ward = _choose(entry, intake.streams("entry").random(people) if entry.max() < 1 else np.zeros(people))
    else:
        ward, due = intake.ward, np.zeros(people)
    while len(who):
        rng = intake.streams("visit", len(steps))
        u = rng.random((people, 3))[who] if 0 < len(steps) < ALIGNED_VISITS else rng.random((len(who), 3))
        stay, patience, to = np.zeros(len(who)), np.full(len(who), np.inf), np.zeros(len(who), int)
        counts = np.bincount(ward)
        for w in np.flatnonzero(counts).tolist():
            here = slice(None) if counts[w] == len(who) else np.flatnonzero(ward == w)
            scale = plan.network.wards[plan.wards[w]].stay_scale
            rows = None if covariates is None else covariates.iloc[who[here]]
            visitors = _Visitors(
                u[here], spent[here] / scale, rows, intake.streams.within(len(steps), w), adjust
            )
            stay[here], to[here] = _visit(plan, g, w, visitors)
            if not steps and intake.ward is None and intake.given is not None and "los" in intake.given:
                known = intake.given["los"].to_numpy(float)[here]
                stay[here] = np.where(np.isnan(known), stay[here], known)
            stay[here] *= scale
            if law := plan.cares[g, w].patience:
                patience[here] = law.isf(1 - u[here, 2])
        steps.append((who, ward, stay, patience, to, due))
        on = np.flatnonzero(to < len(plan.wards))
        who, ward, due, spent = who[on], to[on], due[on] + stay[on], np.zeros(len(on))
    return steps


def _days(table: pd.DataFrame, column: str, name: str, *, lowest: float = 0, empty: bool = False) -> Array:
    if column not in table:
        raise InputError(f"{name}: there is no column '{column}'. {suggest(column, table)}")
    values = pd.to_numeric(table[column], errors="coerce").to_numpy(float, na_value=np.nan)
    bad = ~(np.isfinite(values) & (values >= lowest)) & ~(table[column].isna().to_numpy() & empty)
    if bad.any() or table[column].dtype.kind in "mM":
        row = int(bad.argmax())
        raise InputError(
            f"{name}, row {table.index[row]}: '{column}' is {table[column].iloc[row]}. Give a number of days."
        )
    return np.asarray(values)


def _positions(values: pd.Series, names: list[str], what: str) -> Array:
    found: Array = pd.Index(names).get_indexer(values.astype(str))
    if np.any(found < 0):
        row = int(found.argmin())
        value = str(values.iloc[row])
        raise InputError(f"census, row {values.index[row]}: '{value}' is not {what}. {suggest(value, names)}")
    return found


def _census(plan: Plan, census: pd.DataFrame, streams: Streams) -> list[_Intake]:
    if plan.warm_up:
        raise InputError("warm_up: a run that starts from a census has none. Remove it.")
    for column, names in (("ward", plan.wards), ("class", plan.classes)):
        if column not in census and len(names) > 1:
            raise InputError(
                f"census: there is no column '{column}'. Add it, with one of {', '.join(names)}."
            )
    census = census.assign(
        **{c: n[0] for c, n in (("ward", plan.wards), ("class", plan.classes)) if c not in census}
    )
    ward, group = (
        _positions(census["ward"], plan.wards, "a ward"),
        _positions(census["class"], plan.classes, "a class"),
    )
    for g, w in set(zip(group.tolist(), ward.tolist(), strict=True)) - set(plan.cares):
        raise InputError(
            f"census: wards.{plan.wards[w]} has no stay for '{plan.classes[g]}' patients. Add one."
        )
    days = _days(census, "days", "census")
    waiting = (
        _days(census, "waiting", "census", empty=True) > 0 if "waiting" in census else np.zeros(len(census))
    )
    return [
        _Intake(
            g,
            streams.within("census", name),
            -days[mine],
            waiting[mine].astype(int),
            census[mine],
            ward[mine],
        )
        for g, name in enumerate(plan.classes)
        if (mine := group == g).any()
    ]


def _intakes(plan: Plan, streams: Streams, arrivals: Mapping[str, pd.DataFrame]) -> list[_Intake]:
    for name in arrivals:
        if name not in plan.classes:
            raise InputError(f"arrivals: '{name}' is not a class. {suggest(name, plan.classes)}")
    intakes = []
    for g, name in enumerate(plan.classes):
        own, table = streams.within("class", name), arrivals.get(name)
        if table is not None:
            times = _days(table, "time", f"arrivals.{name}", lowest=-np.inf)
            if "los" in table:
                _days(table, "los", f"arrivals.{name}", empty=True)
            order = np.argsort(times, kind="stable")
            order = order[(times[order] >= -plan.warm_up) & (times[order] < plan.days)]
            table, times = table.iloc[order], times[order]
        elif plan.network.arrivals[name].rate is None:
            raise InputError(f"arrivals.{name}.rate is missing. Add it, or give a table of arrivals.")
        else:
            times = _arrival_times(plan, g, own)
        intakes.append(_Intake(g, own, times, np.full(len(times), 2), table))
    refuse_large(sum(len(i.arrived) * max(plan.traffic.visits[i.group].sum(), 1) for i in intakes))
    return intakes


def draw_patients(
    plan: Plan,
    streams: Streams,
    arrivals: Mapping[str, pd.DataFrame] | None = None,
    census: pd.DataFrame | None = None,
    adjust: Adjust | None = None,
) -> Patients:
    """One replication's patients."""
    intakes = [
        *([] if census is None else _census(plan, census, streams)),
        *_intakes(plan, streams, arrivals or {}),
    ]
    arrived, status = (np.concatenate([getattr(i, key) for i in intakes]) for key in ("arrived", "status"))
    order = np.argsort(arrived, kind="stable") if census is None else np.lexsort((arrived, status))
    position = np.empty(len(order), int)
    position[order] = np.arange(len(order))
    lengths, covariates, pieces = np.zeros(len(order), int), [], []
    for intake, mine in zip(
        intakes, np.split(position, np.cumsum([len(i.arrived) for i in intakes])), strict=False
    ):
        if (table := _covariates(plan, intake)) is not None:
            covariates.append((mine, table))
        for step, (who, *columns) in enumerate(_itineraries(plan, intake, table, adjust)):
            lengths[mine[who]] = step + 1
            pieces.append((mine[who], step, [np.array(intake.group), *columns]))
    first, person = np.cumsum(lengths) - lengths, np.repeat(np.arange(len(order)), lengths)
    visits = [np.empty(len(person), kind) for kind in (int, int, float, float, int, float)]
    for people, step, columns in pieces:
        at = first[people] + step
        for whole, part in zip(visits, columns, strict=True):
            whole[at] = part
    group, ward, stay, patience, to, due = visits
    steps = (first + lengths)[person] - np.arange(len(person))
    in_bed, in_census = int(np.sum(status == 0)), int(np.sum(status < 2))
    return Patients(
        arrived[order],
        in_bed,
        in_census,
        first,
        covariates,
        person,
        group,
        ward,
        stay,
        patience,
        to,
        steps,
        due,
    )
