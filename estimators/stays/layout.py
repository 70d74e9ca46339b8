"""A parametric stay laid out as working parameters for the kernel, and the way back from those to a model."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from estimators.core.effects import intercept_shift, unbounded_effects
from estimators.core.formulas import Design
from estimators.core.optimiser import Bounds, Objective, Optimum, Score
from estimators.core.stay_observations import Observations
from estimators.core.stay_records import StayRecords
from estimators.stays.kernel import (
    DIGAMMA,
    EFFECTS,
    FAMILY_KERNELS,
    GAMMA,
    LOCATION,
    LOG_SHAPE,
    LOG_WEIGHT,
    MixtureWiring,
    score,
)
from sim.core.spec import Array
from sim.models.stays.families import FamilyName
from sim.models.stays.model import EVERY
from sim.models.stays.parametric import ParametricStay

# Assumed: the stays that an exit needs before it gets odds ratios.
FEWEST_FOR_ODDS_RATIOS = 10
# A component far shorter than the records' resolution cannot be told from a shorter one.
SHORTEST_PER_RESOLUTION = 0.002


class MixtureForm(NamedTuple):
    """What a parametric stay is made of. Law 0 is that of the commonest exit."""

    family: FamilyName
    law_of_exit: tuple[int, ...]
    law_of_component: tuple[int, ...]
    own_effects: bool = False
    """Whether each component has its own ratios of stays."""
    whole_shapes: bool = False
    """Whether the shapes are held fixed, at whole numbers."""


class MixtureValues(NamedTuple):
    """Every parameter, at the mean covariates: a row for each component, and one for each exit."""

    components: Array
    exits: Array


class ParametricLayout:
    """Which of a form's values are free, and their order as working parameters."""

    def __init__(
        self, form: MixtureForm, values: MixtureValues, records: StayRecords, design: Design
    ) -> None:
        """`values` give the `start`, and the parameters that stay fixed."""
        self.form = form
        self.records = records
        self.design = design
        self.family = FAMILY_KERNELS[form.family]
        self.law_of_component = np.array(form.law_of_component)
        self.reference_exit = int(records.exit_counts.argmax())
        component_index, exit_index = self._indices(values)
        self.size = int(max(component_index.max(), exit_index.max())) + 1
        laws = np.array(form.law_of_exit)
        self.wiring = MixtureWiring(
            self.family.code, self.size, laws, self.law_of_component, component_index, exit_index
        )
        self._fixed = values
        self.start = self._working(values)

        low = np.full(self.size + 1, -np.inf)
        high = np.full(self.size + 1, np.inf)
        low[component_index[:, LOCATION]] = np.log(SHORTEST_PER_RESOLUTION * records.resolution)
        low[component_index[:, LOG_SHAPE]], high[component_index[:, LOG_SHAPE]] = np.log(self.family.shapes)
        self.bounds = Bounds(low[:-1], high[:-1], 1.0)

    def _indices(self, values: MixtureValues) -> tuple[Array, Array]:
        free_components = np.ones(values.components.shape, dtype=bool)
        free_components[:, LOG_SHAPE] = not self.form.whole_shapes
        first_of_each_law = np.unique(self.law_of_component, return_index=True)[1]
        free_components[first_of_each_law, LOG_WEIGHT] = False
        free_components[1:, EFFECTS:] = self.form.own_effects
        free_exits = np.ones(values.exits.shape, dtype=bool)
        free_exits[self.records.exit_counts < FEWEST_FOR_ODDS_RATIOS, 1:] = False
        free_exits[self.reference_exit] = False

        component_index = np.full(free_components.shape, -1)
        component_index[free_components] = np.arange(free_components.sum())
        if not self.form.own_effects:
            component_index[:, EFFECTS:] = component_index[0, EFFECTS:]
        exit_index = np.full(free_exits.shape, -1)
        exit_index[free_exits] = free_components.sum() + np.arange(free_exits.sum())
        return component_index, exit_index

    @property
    def parameters(self) -> int:
        """How many BIC counts: whole shapes were estimated too."""
        return self.size + (len(self.law_of_component) if self.form.whole_shapes else 0)

    def _working(self, values: MixtureValues) -> Array:
        x = np.zeros(self.size + 1)
        x[self.wiring.component_index] = values.components
        x[self.wiring.exit_index] = values.exits
        return x[:-1]

    def values(self, x: Array) -> MixtureValues:
        """Every parameter, given the working ones."""
        components, exits = self.wiring.component_index, self.wiring.exit_index
        return MixtureValues(
            np.where(components >= 0, x[components], self._fixed.components),
            np.where(exits >= 0, x[exits], self._fixed.exits),
        )

    def shares(self, components: Array) -> Array:
        """Each component's share of its law."""
        weights = np.exp(components[:, LOG_WEIGHT])
        return np.asarray(weights / np.bincount(self.law_of_component, weights)[self.law_of_component])

    def people(self, x: Array) -> Array:
        """About how many people's finished stays each component accounts for."""
        of_law = np.bincount(self.form.law_of_exit, self.records.people_by_exit)
        return np.asarray(self.shares(self.values(x).components) * of_law[self.law_of_component])

    def objective(self, data: Observations) -> Objective:
        """The log-likelihood, quickest if the data are `merged`."""

        def evaluate(x: Array) -> Score:
            components, exits = self.values(x)
            shapes = np.exp(components[:, LOG_SHAPE])
            rows = [shapes, *self.family.constants(shapes)]
            constants = np.zeros((DIGAMMA + 1, len(shapes)))
            constants[: len(rows)] = rows
            return Score(*score(components, exits, self.shares(components), constants, data, self.wiring))

        return evaluate

    def finished(self, optimum: Optimum) -> tuple[Optimum, Callable[[Array], ParametricStay]]:
        """The optimum with every direction that the data leave open, and the way to a model near it."""
        flat = [optimum.flat]
        for effects in [*self.wiring.component_index[:, EFFECTS:], *self.wiring.exit_index[:, 1:]]:
            if np.all(effects >= 0):
                flat.append(unbounded_effects(optimum.axes, self.design, effects))
        return replace(optimum, flat=np.vstack(flat)), self.model

    def _law_name(self, law: int) -> str:
        exits = [
            exit for exit, own in zip(self.records.exits, self.form.law_of_exit, strict=True) if own == law
        ]
        return exits[0] if len(exits) == 1 and len(self.records.exits) > 1 else EVERY

    def model(self, x: Array) -> ParametricStay:
        """The model at `x`."""
        components, exits = self.values(x)
        lengths: dict[str, list[dict[str, Any]]] = {}
        effects: dict[str, float] = {}
        for law, row, share in zip(
            self.form.law_of_component, components, self.shares(components), strict=True
        ):
            shape = np.exp(row[LOG_SHAPE])
            if self.form.whole_shapes:
                shape = round(shape)
            shift, effects = intercept_shift(self.design, row[EFFECTS:])
            scale = np.exp(row[LOCATION] + shift) / (shape if self.family.code == GAMMA else 1)
            own = effects if self.form.own_effects else {}
            component = {"scale": scale, "shape": shape, "share": share, "effects": own}
            lengths.setdefault(self._law_name(law), []).append(component)
        odds = {}
        for j, (exit, row) in enumerate(zip(self.records.exits, exits, strict=True)):
            if j != self.reference_exit:
                shift, odds_effects = intercept_shift(self.design, row[1:])
                has_effects = np.all(self.wiring.exit_index[j] >= 0)
                odds[exit] = {"base": np.exp(row[0] + shift), "effects": odds_effects if has_effects else {}}
        return ParametricStay.parse(
            {
                "family": self.form.family,
                "exits": self.records.exits,
                "lengths": lengths,
                "odds": odds,
                "effects": {} if self.form.own_effects else effects,
            }
        )
