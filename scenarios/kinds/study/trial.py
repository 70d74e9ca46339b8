"""One replication of a study: simulate once, and give the same tables to every method."""

import copy
import inspect
import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from estimators.core.fit import Fit
from scenarios.execution.batch import MACHINE_FAULTS, cause
from scenarios.recovery import RecoveryScenario, converged
from sim.core.errors import InputError, listing, suggest
from sim.core.streams import Streams

FIELDS = ("estimate", "se", "low", "high")
_BY_LENGTH = {1: FIELDS[:1], 2: FIELDS[:2], 3: ("estimate", "low", "high"), 4: FIELDS}
_NAMED = (Mapping, pd.Series)
Estimator = Callable[[Any, Streams], Any]


@dataclass(frozen=True)
class Generated:
    """Data from a user's function, at one setting."""

    function: Callable[..., Any]
    setting: Mapping[str, Any]

    def __call__(self, streams: Streams) -> Any:
        return self.function(streams("data"), **self.setting)


@dataclass(frozen=True)
class Own:
    """A user's method. It gets a random generator if it has a parameter called `rng`."""

    function: Callable[..., Any]
    random: bool

    @classmethod
    def of(cls, function: Callable[..., Any]) -> "Own":
        return cls(function, "rng" in parameters(function))

    def __call__(self, tables: Any, streams: Streams) -> Any:
        return self.function(tables, rng=streams("method")) if self.random else self.function(tables)


def parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    """A function's parameters; a compiled one may not say."""
    try:
        return inspect.signature(function).parameters
    except ValueError:
        return {}


@dataclass(frozen=True)
class BuiltIn:
    """A scenario's own estimator, kept from seeing the columns in `drop`."""

    scenario: RecoveryScenario
    drop: Sequence[str]

    def __call__(self, tables: dict[str, pd.DataFrame], streams: Streams) -> pd.DataFrame:
        for name in self.drop:
            table, _, column = name.partition(".")
            if column not in tables.get(table, ()):
                known = [f"{table}.{column}" for table in tables for column in tables[table]]
                raise InputError(f"drop: there is no column '{name}'. {suggest(name, known)}")
            tables[table] = tables[table].drop(columns=column)
        return self.scenario.estimate(tables, streams)


def _numbers(given: Any) -> list[float]:
    if not isinstance(given, _NAMED):
        values = np.asarray(given, float).ravel().tolist()
        given = dict(zip(_BY_LENGTH.get(len(values), ()), values, strict=False))
    if "estimate" not in given:
        raise TypeError("give an estimate, (estimate, se), (estimate, low, high), or those by name")
    numbers = [np.nan if (value := given.get(field)) is None else float(value) for field in FIELDS]
    if numbers[1] < 0 or numbers[2] > numbers[3]:
        raise ValueError("the method gave a negative standard error, or an interval that runs backwards")
    return numbers


def estimates_of(result: Any, estimands: Sequence[str]) -> dict[str, list[float]]:
    """`FIELDS` by estimand, from any of the forms that a method may return."""
    if isinstance(result, Fit):
        result = converged(result).table()
    if isinstance(result, pd.DataFrame):
        result = (result.set_index("estimand") if "estimand" in result else result).to_dict("index")
    named = isinstance(result, _NAMED)
    if len(estimands) == 1 and not (named and (estimands[0] in result or "estimate" not in result)):
        result = {estimands[0]: result}
    elif not named:
        raise TypeError(f"return a mapping with an entry for each estimand ({listing(estimands)})")
    found = {name: _numbers(result[name]) for name in estimands if name in result}
    if not found:
        raise ValueError(f"the method gave {listing(result.keys())}, and none of {listing(estimands)}")
    if not any(math.isfinite(numbers[0]) for numbers in found.values()):
        raise ValueError("the method gave no finite estimate")
    return found


@dataclass(frozen=True)
class Trial:
    """The runner's task at one setting. A method that fails has one row, which gives the `cause`."""

    simulate: Callable[[Streams], Any]
    methods: Mapping[str, Estimator]
    estimands: Sequence[str]
    catch: bool = True

    def __call__(self, streams: Streams) -> dict[str, Any]:
        tables, rows = self.simulate(streams), list[tuple[Any, ...]]()
        for name, method in self.methods.items():
            # A copy, as a method may sort or change its tables in place.
            own, problem = copy.deepcopy(tables) if len(self.methods) > 1 else tables, ""
            started = time.perf_counter()
            try:
                found = estimates_of(method(own, streams), self.estimands)
            except (Exception, SystemExit) as error:
                if not self.catch or isinstance(error, MACHINE_FAULTS):
                    raise
                found, problem = {"": [np.nan] * len(FIELDS)}, cause(error)
            seconds = time.perf_counter() - started
            rows += [(name, estimand, *numbers, seconds, problem) for estimand, numbers in found.items()]
        names = ("method", "estimand", *FIELDS, "seconds", "cause")
        return dict(zip(names, zip(*rows, strict=True), strict=True))
