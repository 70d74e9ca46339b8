"""A structure laid out as working parameters for the kernel, and the way back from those to a model."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from estimators.core.formulas import Covariates, Design
from estimators.core.optimiser import Bounds, Objective, Score
from estimators.phase_type.kernel import Sample, Wiring, score
from estimators.phase_type.options import Structure
from estimators.phase_type.stays import Stays
from sim.core.errors import InputError, listing
from sim.core.spec import Array
from sim.core.terms import INTERCEPT
from sim.core.uncertainty import DRIFT
from sim.models.stays.model import EVERY
from sim.models.stays.phase_type import ONWARD, PhaseType

# An entry hazard of 25 leaves nobody for the later phases.
SUREST_ENTRY = 25.0
# Assumed: a log rate ratio with a larger standard error than this is one that the data do not bound.
WIDEST_ERROR = 10
# Beyond this logarithm, the variance of a rate cannot be held in a float.
FURTHEST_SHIFT = 330


class Layout:
    """Working parameters are the intensities (see `Wiring`) at the mean covariates, and then the effects."""

    def __init__(self, structure: Structure, stays: Stays, design: Callable[[Covariates], Design]) -> None:
        self.structure, self.exits = structure, stays.exits
        phases = list(structure.routes)
        routes = [
            (phase, to) for phase in phases for to in (*phases, *self.exits) if to in structure.routes[phase]
        ]
        self.routes = sorted(routes, key=lambda route: route[1] not in phases)
        self.hazards = [(case, phase) for case, entry in structure.entries.items() for phase in entry[:-1]]
        self.intensities = len(routes) + len(self.hazards)

        # A block of effects belongs to an intensity or a key of `effects`, and acts on some intensities.
        formulas = [structure.routes[phase][to] for phase, to in self.routes]
        formulas += [structure.entry_formula(case) for case, _ in self.hazards]
        owners: list[tuple[int | str, Covariates, list[int]]] = [(j, f, [j]) for j, f in enumerate(formulas)]
        for key, formula in structure.effects.items():
            matches = [key in (EVERY, ONWARD if to in phases else to) for _, to in self.routes]
            owners.append((key, formula, np.flatnonzero(matches).tolist()))
        columns: dict[str, Array] = {}
        self.levels: dict[str, tuple[str, ...]] = {}
        self.blocks: list[tuple[int | str, Design, slice, list[int]]] = []
        ties, self.size = [], self.intensities
        for owner, formula, acts_on in owners:
            if terms := (block := design(formula)).terms:
                columns |= dict(zip(terms, block.matrix.T, strict=True))
                self.levels |= block.levels
                ties += [
                    (self.size + i, j, list(columns).index(t)) for i, t in enumerate(terms) for j in acts_on
                ]
                self.blocks.append((owner, block, slice(self.size, self.size + len(terms)), acts_on))
                self.size += len(terms)

        self.covariates = np.reshape(list(columns.values()), (len(columns), len(stays.los))).T
        ended = np.bincount(stays.outcome + 1, minlength=len(self.exits) + 1)[1:]
        self.mean_stay, self.exit_shares = float(stays.los.sum() / ended.sum()), (ended + 0.5) / ended.sum()
        self.trickle = 1e-6 / self.mean_stay
        floor = np.array([0.03 / self.mean_stay] * len(routes) + [0.03] * len(self.hazards))
        # A phase far shorter than the records' resolution cannot be told from a shorter one.
        ceiling = np.array([50 / stays.resolution] * len(routes) + [SUREST_ENTRY] * len(self.hazards))
        unlimited = np.full(self.size - self.intensities, np.inf)
        self.bounds = Bounds(np.r_[0 * floor, -unlimited], np.r_[np.log1p(ceiling / floor), unlimited], 1.5)
        cases = list(structure.entries)
        self.wiring = Wiring(
            len(phases),
            sum(to in phases for _, to in routes),
            _table(
                [
                    (phases.index(p), (phases if to in phases else self.exits).index(to))
                    for p, to in self.routes
                ],
                2,
            ),
            _table([(cases.index(case), phases.index(phase)) for case, phase in self.hazards], 2),
            np.array([phases.index(entry[-1]) for entry in structure.entries.values()]),
            floor,
            _table(ties, 3),
        )

    def objective(self, sample: Sample) -> Objective:
        """The log-likelihood. A sample without covariates takes the intensities alone."""
        wiring = (
            self.wiring if sample.covariates.shape[1] else self.wiring._replace(ties=self.wiring.ties[:0])
        )
        return lambda x: Score(*score(x, sample, wiring))

    def working(self, intensities: Array) -> Array:
        return np.asarray(np.log1p(intensities / self.wiring.floor))

    def natural(self, x: Array) -> Array:
        return np.asarray(self.wiring.floor * np.expm1(x[: self.intensities]))

    def dead_ends(self, x: Array) -> list[int]:
        """For each phase whose rates are all zero, its last route."""
        source = self.wiring.routes[:, 0]
        return [
            int(np.flatnonzero(source == i)[-1])
            for i in np.flatnonzero(np.bincount(source, x[: len(source)]) == 0)
        ]

    def runaways(self, axes: Array) -> Iterator[Array]:
        """A flat direction for each effect that heads for infinity, as in a group in which nobody died."""
        for _, design, coefficients, _ in self.blocks:
            for effect, spread in zip(axes[:, coefficients].T, np.ptp(design.matrix, axis=0), strict=True):
                if (se := np.linalg.norm(effect)) * spread > WIDEST_ERROR:
                    # So short that only what is closely tied to this effect drifts along it.
                    yield 1.25 * DRIFT * effect @ axes / se

    def model(self, x: Array, dead_ends: list[int]) -> PhaseType:
        """The model at `x`. Its `dead_ends` get a trickle, since every stay must end."""
        base = np.maximum(self.natural(x), 0)
        base[dead_ends] += self.trickle
        effects: dict[int | str, dict[str, float]] = {}
        for owner, design, coefficients, acts_on in self.blocks:
            shift, effects[owner] = design.natural(x[coefficients])
            if abs(shift) > FURTHEST_SHIFT:
                raise InputError(
                    f"The rates are out of range where {listing(design.terms)} would be 0. "
                    "Centre each, as in I(year - 2020), or leave out one that has too few stays."
                )
            base[acts_on] *= np.exp(shift)
        rates: dict[str, dict[str, Any]] = {phase: {} for phase in self.structure.routes}
        for j, (phase, target) in enumerate(self.routes):
            rates[phase][target] = {"base": base[j], "effects": effects.get(j, {})}
        cases: dict[str, Any] = {}
        for case, phases in self.structure.entries.items():
            own = [len(self.routes) + h for h, hazard in enumerate(self.hazards) if hazard[0] == case]
            if any(j in effects for j in own):
                predictors = [{INTERCEPT: np.log(max(base[j], 1e-300)), **effects[j]} for j in own]
                cases[case] = {"cloglog": dict(zip(phases, predictors, strict=False)), "rest": phases[-1]}
            else:
                left = np.exp(-np.cumsum([0, *base[own], np.inf]))
                cases[case] = {"shares": dict(zip(phases, left[:-1] - left[1:], strict=True))}
        by = self.structure.entry_by
        return PhaseType.parse(
            {
                "exits": self.exits,
                "rates": rates,
                "entry": {"by": by, "cases": cases} if by else cases[""],
                "effects": {key: value for key, value in effects.items() if isinstance(key, str)},
            }
        )


def _table(rows: list[Any], columns: int) -> Array:
    return np.array(rows, dtype=np.int64).reshape(-1, columns)
