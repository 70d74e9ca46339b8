"""A structure laid out as working parameters for the kernel, and the way back from those to a model."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from estimators.core.effects import intercept_shift, unbounded_effects
from estimators.core.formulas import Covariates, Design
from estimators.core.optimiser import Bounds, Objective, Optimum, Score
from estimators.core.stay_observations import Observations
from estimators.core.stay_records import StayRecords
from estimators.phase_type.kernel import Wiring, group_starts, score
from estimators.phase_type.structure import Structure
from sim.core.spec import Array
from sim.core.terms import INTERCEPT
from sim.models.stays.model import EVERY
from sim.models.stays.phase_type import ONWARD, PhaseType

# An entry hazard of 25 leaves nobody for the later phases.
SUREST_ENTRY = 25.0
# A phase far shorter than the records' resolution cannot be told from a shorter one.
FASTEST_PER_RESOLUTION = 50
# Below this share of its natural size, an intensity's working parameter is linear and not logarithmic.
LINEAR_BELOW = 0.03


class EffectBlock(NamedTuple):
    """The effects of one formula."""

    owner: int | str
    """The intensity, or the key of `effects`, that they belong to."""
    design: Design
    parameters: slice
    intensities: list[int]
    """Those that they multiply."""


class PhaseTypeLayout:
    """Working parameters are the intensities (see `Wiring`) at the mean covariates, and then the effects."""

    def __init__(
        self, structure: Structure, records: StayRecords, design: Callable[[Covariates], Design]
    ) -> None:
        self.structure = structure
        self.exits = records.exits
        self.phases = list(structure.routes)
        places = [*self.phases, *self.exits]
        routes = [(phase, to) for phase in self.phases for to in places if to in structure.routes[phase]]
        self.routes = sorted(routes, key=lambda route: route[1] not in self.phases)
        self.hazards = [(case, phase) for case, entry in structure.entries.items() for phase in entry[:-1]]
        self.intensities = len(self.routes) + len(self.hazards)

        blocks = self._effect_blocks(design)
        self.blocks = [block for block in blocks if block.design.terms]
        self.size = self.intensities + sum(len(block.design.terms) for block in self.blocks)
        self.levels = {name: levels for block in blocks for name, levels in block.design.levels.items()}
        self.columns: dict[str, Array] = {}
        for block in self.blocks:
            self.columns |= dict(zip(block.design.terms, block.design.matrix.T, strict=True))

        ended = records.exit_counts
        self.mean_stay = float(records.los.sum() / ended.sum())
        self.exit_shares = (ended + 0.5) / ended.sum()
        self.trickle = 1e-6 / self.mean_stay
        is_route = np.arange(self.intensities) < len(self.routes)
        floor = np.where(is_route, LINEAR_BELOW / self.mean_stay, LINEAR_BELOW)
        ceiling = np.where(is_route, FASTEST_PER_RESOLUTION / records.resolution, SUREST_ENTRY)
        unlimited = np.full(self.size - self.intensities, np.inf)
        self.bounds = Bounds(np.r_[0 * floor, -unlimited], np.r_[np.log1p(ceiling / floor), unlimited], 1.5)
        self.wiring = self._wiring(floor)

    def _effect_blocks(self, design: Callable[[Covariates], Design]) -> list[EffectBlock]:
        formulas = [self.structure.routes[phase][to] for phase, to in self.routes]
        formulas += [self.structure.entry_formula(case) for case, _ in self.hazards]
        owners: list[tuple[int | str, Covariates, list[int]]] = [(j, f, [j]) for j, f in enumerate(formulas)]
        route_keys = [ONWARD if to in self.phases else to for _, to in self.routes]
        for key, formula in self.structure.effects.items():
            owners.append((key, formula, [j for j, own in enumerate(route_keys) if key in (EVERY, own)]))
        blocks = []
        start = self.intensities
        for owner, formula, intensities in owners:
            terms = len(design(formula).terms)
            blocks.append(EffectBlock(owner, design(formula), slice(start, start + terms), intensities))
            start += terms
        return blocks

    def _wiring(self, floor: Array) -> Wiring:
        position = {name: i for names in (self.phases, self.exits) for i, name in enumerate(names)}
        cases = list(self.structure.entries)
        ties = []
        for block in self.blocks:
            for parameter, term in enumerate(block.design.terms, block.parameters.start):
                ties += [(parameter, j, list(self.columns).index(term)) for j in block.intensities]
        return Wiring(
            phases=len(self.phases),
            internal=sum(to in self.phases for _, to in self.routes),
            routes=_table([(position[phase], position[to]) for phase, to in self.routes], 2),
            hazards=_table([(cases.index(case), position[phase]) for case, phase in self.hazards], 2),
            rest=np.array([position[entry[-1]] for entry in self.structure.entries.values()]),
            floor=floor,
            ties=_table(ties, 3),
        )

    def covariates(self) -> Array | None:
        """Each stay's values of the terms that have effects."""
        return np.column_stack(list(self.columns.values())) if self.columns else None

    def objective(self, data: Observations) -> Objective:
        """The log-likelihood, quickest on `merged` data. Without covariates, of the intensities alone."""
        wiring = self.wiring if data.covariates.shape[1] else self.wiring._replace(ties=self.wiring.ties[:0])
        first = group_starts(data)
        return lambda x: Score(*score(x, data, first, wiring))

    def working(self, intensities: Array) -> Array:
        """The working parameters of these intensities."""
        return np.asarray(np.log1p(intensities / self.wiring.floor))

    def natural(self, x: Array) -> Array:
        """The intensities at the mean covariates."""
        return np.asarray(self.wiring.floor * np.expm1(x[: self.intensities]))

    def dead_ends(self, x: Array) -> list[int]:
        """For each phase from which no open route leads out, the route that is to be its way out."""
        source, target = self.wiring.routes.T
        is_open = x[: len(source)] > 0
        is_exit = np.arange(len(source)) >= self.wiring.internal
        leads_out: Array = np.zeros(0, dtype=int)
        for _ in self.phases:
            leads_out = source[is_open & (is_exit | np.isin(target, leads_out))]
        trapped = np.setdiff1d(source, leads_out)
        return [int(np.flatnonzero(source == phase)[-1]) for phase in trapped]

    def finished(self, optimum: Optimum) -> tuple[Optimum, Callable[[Array], PhaseType]]:
        """The optimum with every direction that the data leave open, and the way to a model near it."""
        dead_ends = self.dead_ends(optimum.x)
        trickles = self.working(self.trickle * np.eye(self.intensities)[dead_ends])
        flat = [optimum.flat, np.pad(trickles, [(0, 0), (0, self.size - self.intensities)])]
        flat += [unbounded_effects(optimum.axes, block.design, block.parameters) for block in self.blocks]
        return replace(optimum, flat=np.vstack(flat)), partial(self.model, dead_ends=dead_ends)

    def model(self, x: Array, dead_ends: list[int]) -> PhaseType:
        """The model at `x`. Its `dead_ends` get a trickle, since every stay must end."""
        base = np.maximum(self.natural(x), 0)
        base[dead_ends] += self.trickle
        effects: dict[int | str, dict[str, float]] = {}
        for block in self.blocks:
            shift, effects[block.owner] = intercept_shift(block.design, x[block.parameters])
            base[block.intensities] *= np.exp(shift)
        rates: dict[str, dict[str, Any]] = {phase: {} for phase in self.phases}
        for j, (phase, target) in enumerate(self.routes):
            rates[phase][target] = {"base": base[j], "effects": effects.get(j, {})}
        cases = {case: self._entry(case, base, effects) for case in self.structure.entries}
        by = self.structure.entry_by
        return PhaseType.parse(
            {
                "exits": self.exits,
                "rates": rates,
                "entry": {"by": by, "cases": cases} if by else cases[""],
                "effects": {key: value for key, value in effects.items() if isinstance(key, str)},
            }
        )

    def _entry(self, case: str, base: Array, effects: dict[int | str, dict[str, float]]) -> dict[str, Any]:
        phases = self.structure.entries[case]
        own = [len(self.routes) + h for h, (of_case, _) in enumerate(self.hazards) if of_case == case]
        if any(j in effects for j in own):
            predictors = [{INTERCEPT: np.log(max(base[j], 1e-300)), **effects[j]} for j in own]
            return {"cloglog": dict(zip(phases[:-1], predictors, strict=True)), "rest": phases[-1]}
        left = np.exp(-np.cumsum([0, *base[own], np.inf]))
        return {"shares": dict(zip(phases, left[:-1] - left[1:], strict=True))}


def _table(rows: list[Any], columns: int) -> Array:
    return np.array(rows, dtype=np.int64).reshape(-1, columns)
