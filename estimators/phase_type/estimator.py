"""`fit_phase_type`: from a table of stays to a fitted model."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache, partial
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from estimators.core.fit import Fit
from estimators.core.formulas import Design, complete_rows
from estimators.core.optimiser import Optimum, Point, maximise
from estimators.core.tables import Table, TableError
from estimators.phase_type.kernel import CENSORED, Sample
from estimators.phase_type.layout import Layout
from estimators.phase_type.options import Options, Structure
from estimators.phase_type.search import grown_starts, random_starts, refine, screen
from estimators.phase_type.stays import Recorded, Stays, binned
from sim.core.errors import listing
from sim.core.spec import Array
from sim.core.terms import labels
from sim.models.population import Population
from sim.models.stays.phase_type import PhaseType

# Larger Coxians are not tried once BIC is this much worse, or has not improved for two sizes.
STRONG_EVIDENCE = 6


def fit_phase_type(
    stays: pd.DataFrame,
    phases: int | None = None,
    *,
    covariates: str = "1",
    effects: Literal["exit", "shared", "rate"] = "exit",
    structure: Structure | PhaseType | Mapping[str, Any] | None = None,
    recorded: Recorded | None = None,
    max_phases: int = 6,
    starts: int | None = None,
    rng: np.random.Generator | int | None = 0,
) -> Fit[PhaseType]:
    """Fit a phase-type stay by maximum likelihood, with exits, censoring and covariates.

    Args:
        stays: `los`, and `destination` (empty: still in hospital; absent: one exit), and any covariates.
        phases: The size of a free Coxian. By default BIC chooses it, up to `max_phases`.
        covariates: A formula for the logarithm of the Coxian's rates.
        effects: Whether a covariate has one effect for each exit and one for moving onward (`exit`),
            one for all rates (`shared`), or one for each `rate`.
        structure: The routes and entry to fit in place of a Coxian. Of a model, only the shape is used.
        recorded: `nights` for whole numbers and `exact` otherwise, unless given; or `days_started`.
        starts: How many random starts; by default three for each phase and way to enter.
        rng: Seeds those starts.
    """
    given = {"phases": phases, "covariates": covariates, "effects": effects, "structure": structure}
    options = Options.parse(given | {"recorded": recorded, "max_phases": max_phases, "starts": starts})
    everyone = Table("stays", stays)
    complete = complete_rows(everyone, options.columns())
    problem = _Problem(everyone.where(complete), options, np.random.default_rng(rng))

    tried: list[_Candidate] = []
    for layout, points in problem.screened():
        sample = problem.data.sample(problem.case, layout.covariates)
        point = refine(layout, sample, points)
        tried.append(
            _Candidate(
                layout, sample, point, layout.size * np.log(len(problem.table)) - 2 * point.score.value
            )
        )
        # A size whose stays need not end has no mean, and is chosen only if nothing else is left.
        best = min(tried, key=lambda size: (bool(size.layout.dead_ends(size.point.x)), size.bic))
        if tried[-1].bic > best.bic + STRONG_EVIDENCE or layout.wiring.phases > best.layout.wiring.phases + 1:
            break
    optimum = maximise(
        best.layout.objective(best.sample), best.point.x, best.layout.bounds, curvature=best.point.curvature
    )
    sizes = pd.DataFrame(
        [(t.layout.wiring.phases, t.layout.size, t.point.score.value, t.bic, t is best) for t in tried],
        columns=["phases", "parameters", "llf", "bic", "chosen"],
    )
    return problem.result(best.layout, optimum, sizes, left_out=int(np.sum(~complete)))


class _Candidate(NamedTuple):
    layout: Layout
    sample: Sample
    point: Point
    bic: float


class _Problem:
    """The checked data and options of one fit."""

    def __init__(self, table: Table, options: Options, rng: np.random.Generator) -> None:
        self.table, self.options, self.rng = table, options, rng
        self.data, self.case = Stays.read(table, options.recorded), np.zeros(len(table), dtype=np.int64)
        if options.structure:
            self.data, self.case = _matched(table, self.data, options.structure)
        self.design = cache(partial(Design.from_formula, table=table))

    def screened(self) -> Iterator[tuple[Layout, list[Point]]]:
        """Each structure to try, with the maxima that the starts found for it without covariates."""
        options, stated = self.options, self.options.structure
        coarse = binned(self.data.sample(self.case, np.empty((len(self.case), 0))), 0.2)
        starts = partial(random_starts, coarse=coarse, rng=self.rng)
        if stated and not stated.is_coxian:
            layout = Layout(stated, self.data, self.design)
            # Phases of entry can swap roles, and each way round has a maximum of its own.
            count = options.starts or 3 * len(stated.routes) * max(map(len, stated.entries.values()))
            yield layout, screen(layout, coarse, starts(layout, count, slowing=False))
            return
        wanted = len(stated.routes) if stated else options.phases
        smaller = None
        for phases in range(1, (wanted or options.max_phases) + 1):
            coxian = Structure.coxian(phases, self.data.exits, options.covariates, options.effects)
            layout = Layout(stated if stated and phases == wanted else coxian, self.data, self.design)
            if layout.size >= np.sum(self.data.outcome != CENSORED) and phases > 1:
                if wanted:
                    raise TableError(
                        "stays", f"too few stays have ended to fit {wanted} phases. Ask for fewer."
                    )
                return
            is_asked_for = wanted in (None, phases)
            count = (options.starts or 3 * phases) if is_asked_for and phases > 1 else phases
            tries = starts(layout, count, slowing=True) + (grown_starts(layout, *smaller) if smaller else [])
            if is_asked_for and layout.size > layout.intensities:
                tries += starts(layout, count, slowing=False)
            points = screen(layout, coarse, tries)
            smaller = layout, points[0].x
            if is_asked_for:
                yield layout, points

    def result(self, layout: Layout, optimum: Optimum, sizes: pd.DataFrame, left_out: int) -> Fit[PhaseType]:
        notes, columns, phases = self.data.notes(), self.options.columns(), layout.wiring.phases
        if len(sizes) > 1:
            notes.append(f"BIC chose {phases} of 1 to {len(sizes)} phases.")
        if layout.structure.is_coxian and phases > 1:
            notes.append(
                "A Coxian's rates are not unique: judge it by mean stay, exit shares and compliance."
            )
        if dead_ends := layout.dead_ends(optimum.x):
            notes.append(
                "Nobody was seen to leave one of the phases, so these data do not determine the mean stay."
            )
            unknown = layout.working(layout.trickle * np.eye(layout.intensities)[dead_ends])
            unknown = np.pad(unknown, [(0, 0), (0, layout.size - layout.intensities)])
            optimum = replace(optimum, flat=np.vstack([optimum.flat, unknown]))
        optimum = replace(optimum, flat=np.vstack([optimum.flat, *layout.runaways(optimum.axes)]))
        categorical = [*layout.levels, layout.structure.entry_by or ""]
        shape = "Coxian" if layout.structure.is_coxian else "Phase-type"
        return Fit.at(
            optimum,
            partial(layout.model, dead_ends=dead_ends),
            extras={
                "population": Population.describe(self.table.frame[columns], categorical)
                if columns
                else None,
                "levels": layout.levels,
            },
            title=f"{shape} stay with {phases} phase{'s' * (phases > 1)}",
            nobs=len(self.table),
            left_out={f"stays with no value of {' or '.join(columns)}": left_out},
            notes=tuple(notes),
            tables={"sizes": sizes},
        )


def _matched(table: Table, data: Stays, structure: Structure) -> tuple[Stays, Array]:
    """The stays with the structure's own exits, and each one's case. Refuses any that it cannot explain."""
    exits, case = structure.exits, np.zeros(len(table), dtype=np.int64)
    if by := structure.entry_by:
        codes, names = labels(table.column(by))
        case = pd.Index(structure.entries).get_indexer(names)[codes]
        table.refuse(case < 0, f"the structure has no entry for {by} {{}}. Add one.", showing=by)
    if "destination" not in table and len(exits) == 1:
        return replace(data, exits=exits), case
    table.column("destination")
    position = np.r_[pd.Index(exits).get_indexer(data.exits), CENSORED]
    outcome, ended = position[data.outcome], data.outcome != CENSORED
    advice = f"is not an exit of the structure ({listing(exits)}). Add a route to it."
    table.refuse(ended & (outcome < 0), f"destination {{}} {advice}", showing="destination")
    for index, entry in enumerate(structure.entries.values()):
        reached = set(entry)
        for _ in structure.routes:
            reached |= {to for phase in reached for to in structure.routes.get(phase, ())}
        unreachable = ended & (case == index) & ~np.isin(exits, list(reached))[outcome]
        table.refuse(
            unreachable, f"no route leads from {listing(entry)} to {{}}. Add one.", showing="destination"
        )
    return replace(data, exits=exits, outcome=outcome), case
