"""What a study varies and compares, and the settings that follow from that."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Annotated, Any

import numpy as np
from pydantic import Discriminator, Field, PlainSerializer, Tag, field_validator

from scenarios import catalogue
from scenarios.checks.performance import RESERVED
from scenarios.kinds.study.trial import BuiltIn, Estimator, Generated, Own, Trial, parameters
from scenarios.loading import load
from scenarios.recovery import RecoveryScenario
from sim.core.errors import InputError, suggest
from sim.core.spec import Spec
from sim.core.toml_files import read_toml

MAX_SETTINGS = 10_000
TAKEN = (*RESERVED, "experiment", "method", "estimand", "seconds", "cause", "part")


def name_of(thing: Any) -> str:
    """What to call a function or another object in a report."""
    return str(getattr(getattr(thing, "func", thing), "__name__", type(thing).__name__))


def _written(thing: Any) -> Any:
    """Whatever Python allows in a study, as plain data for the report's copy of the scenario."""
    if isinstance(thing, Mapping):
        return {str(key): _written(item) for key, item in thing.items() if item is not None}
    if isinstance(thing, list | tuple):
        return [_written(item) for item in thing]
    return _label(thing)


def _label(thing: Any) -> str | float:
    thing = thing.item() if isinstance(thing, np.generic) else thing
    if isinstance(thing, str | int | float):
        return thing
    # Python's default text for an object has its address, which no two runs share.
    return name_of(thing) if callable(thing) or " at 0x" in str(thing) else str(thing)


Anything = Annotated[Any, PlainSerializer(_written, when_used="json")]
Function = Annotated[Callable[..., Any], PlainSerializer(name_of, when_used="json")]


class Method(Spec):
    """The base scenario's estimator, with some of its options changed."""

    description: str = ""
    fit: dict[str, Any] = Field(default_factory=dict)
    drop: tuple[str, ...] = ()
    """Columns that it may not see, such as `people.exit`."""


class Expectation(Spec):
    """A method that should recover the truth: at every setting, or at those that match `where`."""

    method: str
    where: dict[str, Any] = Field(default_factory=dict)
    estimands: tuple[str, ...] = ()

    @classmethod
    def from_shorthand(cls, data: Any) -> Any:
        return {"method": data} if isinstance(data, str) else data

    def covers(self, labels: Mapping[str, Any]) -> bool:
        return all(labels.get(factor) == label for factor, label in dotted(self.where))


@dataclass(frozen=True)
class Setting:
    """One point of the grid."""

    labels: Mapping[str, Any]
    truth: Mapping[str, float]
    trial: Trial


def describe(labels: Mapping[str, Any]) -> str:
    """A setting in words."""
    return ", ".join(f"{factor} = {label}" for factor, label in labels.items())


def dotted(data: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Nested tables as dotted keys, so that they merge. The value of a quoted dotted key stays whole."""
    for key, value in data.items():
        if isinstance(value, dict) and value and "." not in key and list(value) != ["file"]:
            yield from dotted(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _level(factor: str, value: Any) -> tuple[Any, dict[str, Any]]:
    """A level's label, and the changes that it makes."""
    if isinstance(value, dict) and "label" in value:
        return value["label"], {key: item for key, item in value.items() if key != "label"}
    return _label(value), {factor: value}


def _truth_at(truth: Callable[..., Any], setting: Mapping[str, Any]) -> Any:
    """A function of the truth need name only the factors that it depends on."""
    wanted = parameters(truth)
    takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in wanted.values())
    try:
        return truth(**{key: value for key, value in setting.items() if takes_all or key in wanted})
    except TypeError as error:
        raise InputError(f"truth: {error}. Its parameters are the factors of the grid.") from error


class Experiment(Spec):
    """Settings crossed with methods. The data come from a scenario (`base`) or a function (`generate`)."""

    aims: str = ""
    base: dict[str, Anything] | None = None
    generate: Function | None = None
    truth: dict[str, float | None] | Function | None = None
    grid: dict[str, list[Anything]] = Field(default_factory=dict)
    methods: dict[
        str,
        Annotated[
            Annotated[Method, Tag("[options]")] | Annotated[Function, Tag("[function]")],
            Discriminator(lambda method: "[function]" if callable(method) else "[options]"),
        ],
    ] = Field(default_factory=dict)
    estimands: tuple[str, ...] = ()
    reference: str | None = None
    null: float = 0
    checks: tuple[Expectation, ...] = ()

    @field_validator("base", mode="before")
    @classmethod
    def _named(cls, base: Any) -> Any:
        return (
            {"preset": base} if isinstance(base, str) else base.to_data() if isinstance(base, Spec) else base
        )

    @field_validator("truth", mode="before")
    @classmethod
    def _single(cls, truth: Any) -> Any:
        return {"theta": truth} if isinstance(truth, Real) else truth

    @field_validator("grid", mode="before")
    @classmethod
    def _flat(cls, grid: Any) -> Any:
        if not isinstance(grid, dict):
            return grid
        return {key: x.tolist() if isinstance(x, np.ndarray) else x for key, x in dotted(grid)}

    def compared(self) -> Mapping[str, Method | Callable[..., Any]]:
        """The methods. With none named, it is the base scenario's estimator as that stands."""
        return self.methods or {"default": Method()}

    def is_python(self) -> bool:
        """Whether it runs any function of the user's."""
        return self.generate is not None or any(map(callable, self.methods.values()))

    def settings(self) -> list[Setting]:
        """Every point of the grid. All are built, and so checked, before any is run."""
        if (self.base is None) == (self.generate is None):
            raise InputError(
                "Say where the data come from: give `base` (a scenario) or, in Python, `generate`."
            )
        if (size := math.prod(map(len, self.grid.values()))) > MAX_SETTINGS:
            raise InputError(f"grid: it has {size:,} settings, and the limit is {MAX_SETTINGS:,}. Split it.")
        factors = [[_level(factor, value) for value in values] for factor, values in self.grid.items()]
        for factor, levels in zip(self.grid, factors, strict=True):
            if factor in TAKEN:
                raise InputError(f"grid: '{factor}' is the name of a column of the results. Rename it.")
            labels = [label for label, _ in levels]
            if (
                not labels
                or not all(isinstance(x, str | int | float) for x in labels)
                or len({*labels}) < len(labels)
            ):
                raise InputError(f"grid.{factor}: give one or more levels, each with its own number or name.")
        settings = []
        for point in itertools.product(*factors):
            named = {factor: label for factor, (label, _) in zip(self.grid, point, strict=True)}
            try:
                settings.append(self._setting(named, [changes for _, changes in point]))
            except InputError as error:
                raise InputError(f"at {describe(named)}: {error}" if named else str(error)) from None
        self._check_names(settings)
        return settings

    def _check_names(self, settings: list[Setting]) -> None:
        for method in (self.reference, *(check.method for check in self.checks)):
            if method is not None and method not in self.compared():
                raise InputError(f"There is no method '{method}'. {suggest(method, self.compared())}")
        for check in self.checks:
            covered = [setting for setting in settings if check.covers(setting.labels)]
            known = {
                name for setting in covered for name, value in setting.truth.items() if np.isfinite(value)
            }
            if not known:
                raise InputError(f"checks: '{check.method}' has no setting with a truth. Correct `where`.")
            for name in set(check.estimands) - known:
                raise InputError(f"checks: '{name}' is not an estimand with a truth. {suggest(name, known)}")

    def _scenario(self, changes: Mapping[str, Any]) -> RecoveryScenario:
        own = dict(self.base or {})
        source = own.pop("preset", None) or own.pop("file", None)
        edits = dict(dotted(own)) if source else {}
        for key, value in changes.items():
            if key in ("seed", "replications"):
                raise InputError(f"'{key}' is the study's own, and cannot vary. Set it at the top.")
            # Last, so that no change to the table above it undoes it.
            edits.pop(key, None)
            edits[key] = value
        if source and read_toml(catalogue.find(str(source))).get("kind") == "study":
            raise InputError(f"base: {source} is itself a study. Name the scenario that it varies.")
        scenario = load(str(source) if source else own, edits)
        if not isinstance(scenario, RecoveryScenario):
            raise InputError(f"base: kind '{scenario.kind}' has no estimator to study. Name one that has.")
        return scenario

    def _setting(self, labels: Mapping[str, Any], levels: list[dict[str, Any]]) -> Setting:
        methods: dict[str, Estimator] = {}
        truth: Any = self.truth
        if self.generate:
            changes = {key: value for level in levels for key, value in level.items()}
            simulate: Any = Generated(self.generate, changes)
            truth = _truth_at(truth, changes) if callable(truth) else truth
        else:
            changes = {key: value for level in levels for key, value in dotted(level)}
            scenario = self._scenario(changes)
            simulate = scenario.simulate
            truth = truth(scenario) if callable(truth) else truth or scenario.truth()
        for name, method in self.compared().items():
            if not isinstance(method, Method):
                methods[name] = Own.of(method)
            elif self.generate:
                raise InputError("methods: with `generate`, give each method as a function of the data.")
            else:
                options = {f"fit.{key}": value for key, value in method.fit.items()}
                methods[name] = BuiltIn(
                    self._scenario(changes | options) if options else scenario, method.drop
                )
        if truth is None or (known := dict(self._single(truth))) == {}:
            raise InputError(
                "'truth' is missing. Give each estimand's true value, or None where it has none."
            )
        for name in self.estimands:
            if name not in known:
                raise InputError(f"estimands: there is no '{name}'. {suggest(name, known)}")
        values = {
            name: np.nan if known[name] is None else float(known[name]) for name in self.estimands or known
        }
        return Setting(labels, values, Trial(simulate, methods, tuple(values), catch=len(methods) > 1))
