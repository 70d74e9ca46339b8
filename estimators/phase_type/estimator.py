"""`fit_phase_type`: from a table of stays to a fitted phase-type model."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from estimators.core.fit import Fit
from estimators.core.formulas import Design, complete_rows
from estimators.core.optimiser import Optimum, Point, maximise
from estimators.core.stay_observations import CENSORED, Observations
from estimators.core.stay_records import Recorded, StayRecords
from estimators.core.tables import Table, TableError
from estimators.evaluation.life_table import LifeTable
from estimators.evaluation.stay_agreement import StayAgreement, warnings_against
from estimators.phase_type.identification import Identification
from estimators.phase_type.layout import PhaseTypeLayout
from estimators.phase_type.options import PhaseTypeOptions
from estimators.phase_type.search import PhaseTypeSearch, Screened, refine
from estimators.phase_type.structure import RateEffects, Structure
from sim.core.clock import Clock
from sim.core.errors import listing, plural
from sim.core.spec import Array
from sim.core.streams import RngLike, Streams
from sim.core.terms import labels
from sim.models.population import Population
from sim.models.stays.phase_type import PhaseType

# Larger Coxians are not tried once BIC is this much worse, or has not improved for two sizes.
STRONG_EVIDENCE = 6
NOT_UNIQUE = "A Coxian's rates are not unique: judge it by mean stay, exit shares and compliance."
DEAD_END = "Nobody was seen to leave one of the phases, so these data do not determine the mean stay."


class _Size(NamedTuple):
    """One structure that was tried, near its maximum."""

    layout: PhaseTypeLayout
    data: Observations
    point: Point
    bic: float


def fit_phase_type(
    stays: pd.DataFrame,
    phases: int | None = None,
    *,
    covariates: str = "1",
    effects: RateEffects = "exit",
    structure: Structure | PhaseType | Mapping[str, Any] | None = None,
    recorded: Recorded | None = None,
    max_phases: int = 6,
    starts: int | None = None,
    clock: Clock | None = None,
    rng: RngLike = 0,
) -> Fit[PhaseType]:
    """Fit a phase-type stay by maximum likelihood, with exits, censoring and covariates.

    Args:
        stays: As for `fit_stays`.
        phases: The size of a free Coxian. By default BIC chooses it.
        covariates: A formula for the logarithm of the Coxian's rates.
        effects: Whether a covariate has one effect for each exit and one for moving onward (`exit`),
            one for all rates (`shared`), or one for each `rate`.
        structure: The routes and entry to fit in place of a Coxian. Of a model, only the shape is used.
        recorded: `nights` for whole numbers and `exact` otherwise, unless given; or `days_started`.
        max_phases: The largest size that BIC tries.
        starts: How many random starts; by default three for each phase and way to enter.
        clock: The unit of `los`, for the model to keep.
        rng: Seeds the starts of a fit without covariates. With them, the starts are always the same.
    """
    shape = {"phases": phases, "covariates": covariates, "effects": effects, "structure": structure}
    options = PhaseTypeOptions.parse(
        shape | {"recorded": recorded, "max_phases": max_phases, "starts": starts}
    )
    columns = options.columns()
    everyone = Table("stays", stays)
    table = everyone.where(complete_rows(everyone, columns))
    records, case = read_stays(table, options)
    generator = _starts_generator(rng, has_covariates=bool(columns))
    design = cache(partial(Design.from_formula, table=table))
    search = PhaseTypeSearch(records, records.observations(case=case), design, generator, options.starts)
    tried, best = _compare_sizes(_structures(search, options), search, case)

    layout = best.layout
    optimum, warnings = _maximum(best)
    categorical = [*layout.levels, layout.structure.entry_by or ""]
    population = Population.describe(table.frame[columns], categorical) if columns else None
    name = "Coxian" if layout.structure.is_coxian else "Phase-type"
    size = len(layout.phases)
    sizes = [(len(t.layout.phases), t.layout.size, t.point.score.value, t.bic, t is best) for t in tried]
    fit = Fit.at(
        *layout.finished(optimum),
        extras={"population": population, "levels": layout.levels},
        title=f"{name} stay with {size} {plural('phase', size)}",
        nobs=len(table),
        left_out={f"stays with no value of {' or '.join(columns)}": len(everyone) - len(table)},
        notes=(*records.notes(), *_notes(layout, len(tried))),
        tables={"sizes": pd.DataFrame(sizes, columns=["phases", "parameters", "llf", "bic", "chosen"])},
    )
    agreement = StayAgreement.of(fit.model, LifeTable(records))
    return fit.with_warnings(*warnings, *warnings_against(fit.model, agreement)).with_clock(clock)


def _starts_generator(rng: RngLike, *, has_covariates: bool) -> np.random.Generator:
    """Covariates give so many maxima of nearly one height that other starts would end at another."""
    if has_covariates:
        return np.random.default_rng(0)
    return rng("starts") if isinstance(rng, Streams) else np.random.default_rng(rng)


def _maximum(size: _Size) -> tuple[Optimum, list[str]]:
    """The confirmed maximum, and what is to be said against its structure."""
    layout, data, point, _ = size
    optimum = maximise(layout.objective(data), point.x, layout.bounds, curvature=point.curvature)
    warnings = []
    # A free Coxian's several forms are apart from each other, with no ridge between them.
    if not layout.structure.is_coxian:
        identification = Identification(layout, data)
        if len(identification.ridges):
            optimum = identification.on_ridge(optimum)
            warnings.append(identification.warning())
    if layout.dead_ends(optimum.x):
        warnings.append(DEAD_END)
    return optimum, warnings


def _notes(layout: PhaseTypeLayout, sizes_tried: int) -> list[str]:
    notes = []
    if sizes_tried > 1:
        notes.append(f"BIC chose {len(layout.phases)} of 1 to {sizes_tried} phases.")
    if layout.structure.is_coxian and len(layout.phases) > 1:
        notes.append(NOT_UNIQUE)
    return notes


def _structures(search: PhaseTypeSearch, options: PhaseTypeOptions) -> Iterable[Screened]:
    """Each structure that the options call for, screened."""
    structure = options.structure
    if options.phases:
        structure = Structure.coxian(
            options.phases, search.records.exits, options.covariates, options.effects
        )
    if structure is None:
        return search.coxians(options.max_phases, options.covariates, options.effects)
    if not structure.is_coxian:
        return [search.stated(structure)]
    size = PhaseTypeLayout(structure, search.records, search.design).size
    phases = len(structure.routes)
    if phases > 1 and size >= search.records.exit_counts.sum():
        raise TableError("stays", f"too few stays have ended to fit {phases} phases.", "Ask for fewer.")
    return [search.coxian_of_size(structure)]


def _compare_sizes(
    structures: Iterable[Screened], search: PhaseTypeSearch, case: Array
) -> tuple[list[_Size], _Size]:
    """The structures that were tried before BIC stopped improving, and the best."""
    records = search.records
    tried: list[_Size] = []
    data = None
    for screened in structures:
        layout = screened.layout
        data = data or records.observations(layout.covariates(), case).merged()
        point = search.among_orders(layout, data, refine(screened, data))
        tried.append(_Size(layout, data, point, layout.size * np.log(len(records)) - 2 * point.score.value))
        # A size whose stays need not end has no mean, and is chosen only if nothing else is left.
        best = min(tried, key=lambda size: (bool(size.layout.dead_ends(size.point.x)), size.bic))
        if tried[-1].bic > best.bic + STRONG_EVIDENCE or len(layout.phases) > len(best.layout.phases) + 1:
            break
    return tried, best


def read_stays(table: Table, options: PhaseTypeOptions) -> tuple[StayRecords, Array]:
    """The stays, with a stated structure's own exits, and their cases. Refuses any that it cannot explain."""
    structure = options.structure
    records = StayRecords.read(table, options.recorded, pool=structure is None)
    if not records.los.any():
        raise TableError(table.name, "every stay is 0 days.", "Give the stays in fractions of a day.")
    case = np.zeros(len(table), dtype=np.int64)
    if structure is None:
        return records, case
    by = structure.entry_by
    if by:
        codes, names = labels(table.column(by))
        case = pd.Index(structure.entries).get_indexer(names)[codes]
        table.refuse(case < 0, f"the structure has no entry for {by} {{}}.", "Add one.", showing=by)
    exits = structure.exits
    if "destination" not in table and len(exits) == 1:
        return replace(records, exits=exits), case
    table.column("destination")
    outcome = np.r_[pd.Index(exits).get_indexer(records.exits), CENSORED][records.outcome]
    problem = f"destination {{}} is not an exit of the structure ({listing(exits)})."
    table.refuse(records.ended & (outcome < 0), problem, "Add a route to it.", showing="destination")
    for number, (name, entry) in enumerate(structure.entries.items()):
        reached = np.isin(exits, list(structure.reachable(name)))[outcome]
        problem = f"no route leads from {listing(entry)} to {{}}."
        table.refuse(records.ended & (case == number) & ~reached, problem, "Add one.", showing="destination")
    return replace(records, exits=exits, outcome=outcome), case
