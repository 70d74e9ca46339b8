"""The keys of one experiment of a study, and the design that they stand for."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from pydantic import Discriminator, Field, PlainSerializer, Tag, field_validator

from scenarios import catalogue
from scenarios.checks.measuring import LEVEL
from scenarios.loading import load
from scenarios.recovery import RecoveryScenario
from scenarios.scenario import Scenario
from scenarios.studies.design import Expectation, Setting, StudyDesign, by_estimand, true_values
from scenarios.studies.grid import GridPoint, as_changes, describe, grid_points, label_of, name_of
from scenarios.studies.trial import (
    ScenarioMethod,
    StudiedMethod,
    StudyTrial,
    UsersGenerator,
    UsersMethod,
    truth_at,
)
from sim.core.errors import InputError
from sim.core.keys import leaves
from sim.core.spec import Spec
from sim.core.toml_files import read_toml

if TYPE_CHECKING:
    from scenarios.kinds.study.wards import CapacityBase


def _plain_data(thing: Any) -> Any:
    """Whatever Python allows in a study, as plain data for the report's copy of the scenario."""
    if isinstance(thing, Mapping):
        return {str(key): _plain_data(item) for key, item in thing.items() if item is not None}
    if isinstance(thing, list | tuple):
        return [_plain_data(item) for item in thing]
    return label_of(thing)


Anything = Annotated[Any, PlainSerializer(_plain_data, when_used="json")]
Function = Annotated[Callable[..., Any], PlainSerializer(name_of, when_used="json")]


class Method(Spec):
    """The base scenario's estimator, with some of its options changed."""

    description: str = ""
    """What the method is, for the report."""
    fit: dict[str, Any] = Field(default_factory=dict)
    """Options that replace those under the base scenario's `fit`."""
    drop: tuple[str, ...] = ()
    """Columns that it may not see, such as `people.exit`."""


MethodOrFunction = Annotated[
    Annotated[Method, Tag("[options]")] | Annotated[Function, Tag("[function]")],
    Discriminator(lambda method: "[function]" if callable(method) else "[options]"),
]


class StudyExperiment(Spec):
    """Settings crossed with methods. The data come from a scenario (`base`) or a function (`generate`)."""

    aims: str = ""
    """The study's purpose, for the report."""
    base: dict[str, Anything] | None = None
    """The scenario that makes the data: its keys, or a `preset` or `file` with changes to it."""
    generate: Function | None = None
    """In Python, in place of `base`: a function from a random generator and the grid's factors to data."""
    truth: dict[str, float | None] | Function | None = None
    """The true value, or one for each estimand. In Python, also a function. By default the base's."""
    grid: dict[str, list[Anything]] = Field(default_factory=dict)
    """A list of levels for each factor. Every combination is run."""
    methods: dict[str, MethodOrFunction] = Field(default_factory=dict)
    """The methods to compare, by name. By default the base's estimator."""
    estimands: tuple[str, ...] = ()
    """The estimands to measure. By default all in `truth`."""
    reference: str | None = None
    """The method that relative precision compares with. By default the first."""
    null: float = 0
    """Power is how often an interval excludes this value."""
    level: float = Field(LEVEL, gt=0, lt=1)
    """The level of the intervals, as a share. A p-value of at most 1 less this is a rejection."""
    checks: tuple[Expectation, ...] = ()
    """The methods that must recover the truth."""

    @field_validator("base", mode="before")
    @classmethod
    def _base_as_keys(cls, base: Any) -> Any:
        if isinstance(base, str):
            return {"preset": base}
        return base.to_data() if isinstance(base, Spec) else base

    @field_validator("truth", mode="before")
    @classmethod
    def _truth_by_estimand(cls, truth: Any) -> Any:
        return by_estimand(truth)

    @field_validator("grid", mode="before")
    @classmethod
    def _grid_as_lists(cls, grid: Any) -> Any:
        if not isinstance(grid, dict):
            return grid
        return {
            factor: levels.tolist() if isinstance(levels, np.ndarray) else levels
            for factor, levels in as_changes(grid).items()
        }

    def compared(self) -> Mapping[str, Method | Callable[..., Any]]:
        """The methods. With none named, it is the base scenario's estimator as that stands."""
        return self.methods or {"default": Method()}

    def design(self, title: str = "") -> StudyDesign:
        """The design. All of its settings are built, and so checked, before any is run."""
        if (self.base is None) == (self.generate is None):
            remedy = "Give one of `base` (a scenario) and, in Python, `generate`."
            raise InputError("It is not clear where the data come from.", remedy)
        settings = []
        for point in grid_points(self.grid):
            try:
                settings.append(self._setting(point))
            except InputError as error:
                if point.labels:
                    error.marked_problem = f"at {describe(point.labels)}: {error.marked_problem}"
                raise
        users_code = self.generate is not None or any(callable(method) for method in self.methods.values())
        editable = callable(self.truth) or any(
            path[-1].endswith("file") for path, _ in leaves(self.base or {})
        )
        return StudyDesign(
            title,
            settings,
            reference=self.reference,
            null=self.null,
            checks=self.checks,
            runs_users_code=users_code,
            level=self.level,
            truth_may_be_edited=editable,
        )

    def _setting(self, point: GridPoint) -> Setting:
        simulate: Callable[..., Any]
        changes: dict[str, Any] = {}
        if self.generate:
            for level in point.levels:
                changes |= level.changes
            simulate = UsersGenerator(self.generate, changes)
            truth = truth_at(self.truth, changes) if callable(self.truth) else self.truth
            methods = {name: self._users_method(method) for name, method in self.compared().items()}
        else:
            for level in point.levels:
                changes |= as_changes(level.changes)
            scenario = self._base_scenario(changes)
            base = _studied(scenario)
            simulate = base.simulate
            truth = self.truth(scenario) if callable(self.truth) else self.truth or base.truth()
            methods = {name: self._method(method, base, changes) for name, method in self.compared().items()}
        values = true_values(truth, self.estimands)
        trial = StudyTrial(simulate, methods, tuple(values), catch=len(methods) > 1, level=self.level)
        return Setting(point.labels, values, trial)

    def _users_method(self, method: Method | Callable[..., Any]) -> StudiedMethod:
        if isinstance(method, Method):
            remedy = "Give each method as a function of the data."
            raise InputError("with `generate`, there is no scenario's estimator.", remedy, key="methods")
        return UsersMethod.of(method, self.level)

    def _method(
        self,
        method: Method | Callable[..., Any],
        base: "RecoveryScenario | CapacityBase",
        changes: dict[str, Any],
    ) -> StudiedMethod:
        if not isinstance(method, Method):
            return UsersMethod.of(method, self.level)
        if method.fit:
            options = {f"fit.{key}": value for key, value in method.fit.items()}
            base = _studied(self._base_scenario(changes | options))
        return ScenarioMethod(base.estimate, method.drop, self.level)

    def _base_scenario(self, changes: Mapping[str, Any]) -> Scenario:
        """The scenario under `base`, with these changes made after its own."""
        keys = dict(self.base or {})
        source = keys.pop("preset", None) or keys.pop("file", None)
        edits = as_changes(keys) if source else {}
        for key, value in changes.items():
            if key in ("seed", "replications"):
                raise InputError(
                    f"'{key}' is the study's own, and cannot vary.", "Set it at the top.", key="grid"
                )
            # Moved to the end, so that no change to the table above it undoes it.
            edits.pop(key, None)
            edits[key] = value
        if source and read_toml(catalogue.find(str(source))).get("kind") == "study":
            raise InputError(f"{source} is itself a study.", "Name the scenario that it varies.", key="base")
        try:
            return load(str(source) if source else keys, edits)
        except InputError as error:
            raise error.within(key="base") from None


def _studied(scenario: Scenario) -> "RecoveryScenario | CapacityBase":
    """What simulates a base's data, knows their truth and has an estimator."""
    if isinstance(scenario, RecoveryScenario):
        return scenario
    # Imported here, as other studies need not wait for the wards' simulator.
    from scenarios.kinds.study.wards import CapacityBase
    from scenarios.planning.questions import Questions

    if not isinstance(scenario, Questions):
        raise InputError(
            f"kind '{scenario.kind}' has no estimator to study.", "Name one that has.", key="base"
        )
    return CapacityBase.of(scenario, scenario.seed)
