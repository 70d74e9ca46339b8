"""One replication of a study: simulate once, and give the same tables to every method."""

import copy
import inspect
import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from estimators.core.fit import Fit
from scenarios.checks.measuring import converged
from scenarios.execution.batch import MACHINE_FAULTS, cause
from sim.core.errors import InputError, listing, suggest
from sim.core.streams import Streams

FIELDS = ("estimate", "se", "low", "high")
COLUMNS = ("method", "estimand", *FIELDS, "seconds", "cause")
_FIELDS_BY_LENGTH = {1: ("estimate",), 2: ("estimate", "se"), 3: ("estimate", "low", "high"), 4: FIELDS}
_HAS_NAMES = (Mapping, pd.Series)

StudiedMethod = Callable[[Any, Streams], Any]
"""From one replication's data and streams to estimates, in any form that `estimates_of` takes."""


def _parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    """A function's parameters; a compiled one may not say."""
    try:
        return inspect.signature(function).parameters
    except ValueError:
        return {}


def truth_at(truth: Callable[..., Any], setting: Mapping[str, Any]) -> Any:
    """Call a user's function of the truth, which need name only the factors that it depends on."""
    wanted = _parameters(truth)
    takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in wanted.values())
    try:
        return truth(**{key: value for key, value in setting.items() if takes_all or key in wanted})
    except TypeError as error:
        raise InputError(f"{error}.", "Its parameters are the factors of the grid.", key="truth") from error


@dataclass(frozen=True)
class UsersGenerator:
    """Data from a user's function, at one setting."""

    function: Callable[..., Any]
    setting: Mapping[str, Any]

    def __call__(self, streams: Streams) -> Any:
        return self.function(streams("data"), **self.setting)


@dataclass(frozen=True)
class UsersMethod:
    """A user's function of the data. It gets a random generator if it has a parameter called `rng`."""

    function: Callable[..., Any]
    takes_rng: bool

    @classmethod
    def of(cls, function: Callable[..., Any]) -> Self:
        return cls(function, "rng" in _parameters(function))

    def __call__(self, tables: Any, streams: Streams) -> Any:
        if self.takes_rng:
            return self.function(tables, rng=streams("method"))
        return self.function(tables)


@dataclass(frozen=True)
class ScenarioMethod:
    """A scenario's own `estimate`, kept from seeing the columns in `drop`."""

    estimate: StudiedMethod
    drop: Sequence[str]

    def __call__(self, tables: dict[str, pd.DataFrame], streams: Streams) -> Any:
        for name in self.drop:
            table, _, column = name.partition(".")
            if column not in tables.get(table, ()):
                known = [f"{table}.{column}" for table in tables for column in tables[table]]
                raise InputError(f"there is no column '{name}'.", suggest(name, known), key="drop")
            tables[table] = tables[table].drop(columns=column)
        return self.estimate(tables, streams)


def _fields_of(given: Any) -> list[float]:
    """`FIELDS` for one estimand, from a number, a sequence, or a mapping by name."""
    if not isinstance(given, _HAS_NAMES):
        values = np.asarray(given, float).ravel().tolist()
        given = dict(zip(_FIELDS_BY_LENGTH.get(len(values), ()), values, strict=False))
    if "estimate" not in given:
        raise TypeError("give an estimate, (estimate, se), (estimate, low, high), or those by name")
    estimate, se, low, high = (math.nan if given.get(name) is None else float(given[name]) for name in FIELDS)
    if se < 0 or low > high:
        raise ValueError("the method gave a negative standard error, or an interval that runs backwards")
    return [estimate, se, low, high]


def _by_estimand(result: Any, estimands: Sequence[str]) -> Any:
    """A method's result as a mapping. With one estimand, the method need not have named it."""
    if isinstance(result, Fit):
        result = converged(result).table()
    if isinstance(result, pd.DataFrame):
        table = result.set_index("estimand") if "estimand" in result else result
        result = table.to_dict("index")
    if not isinstance(result, _HAS_NAMES):
        if len(estimands) > 1:
            raise TypeError(f"return a mapping with an entry for each estimand ({listing(estimands)})")
        return {estimands[0]: result}
    if len(estimands) == 1 and "estimate" in result and estimands[0] not in result:
        return {estimands[0]: result}
    return result


def estimates_of(result: Any, estimands: Sequence[str]) -> dict[str, list[float]]:
    """`FIELDS` by estimand, from any of the forms that a method may return."""
    given = _by_estimand(result, estimands)
    found = {name: _fields_of(given[name]) for name in estimands if name in given}
    if not found:
        raise ValueError(f"the method gave {listing(given.keys())}, and none of {listing(estimands)}")
    if not any(math.isfinite(fields[0]) for fields in found.values()):
        raise ValueError("the method gave no finite estimate")
    return found


@dataclass(frozen=True)
class StudyTrial:
    """The runner's task at one setting. It gives `COLUMNS`, with a row for each method and estimand."""

    simulate: Callable[[Streams], Any]
    methods: Mapping[str, StudiedMethod]
    estimands: Sequence[str]
    catch: bool = True
    """Whether a method that fails gets one row, with the `cause`, so that the others can go on."""

    def __call__(self, streams: Streams) -> dict[str, Any]:
        tables = self.simulate(streams)
        rows = []
        for name, method in self.methods.items():
            # A copy, as a method may sort or change its tables in place.
            own_tables = copy.deepcopy(tables) if len(self.methods) > 1 else tables
            started = time.perf_counter()
            found, failure = self._apply(method, own_tables, streams)
            seconds = time.perf_counter() - started
            for estimand, fields in found.items():
                rows.append((name, estimand, *fields, seconds, failure))
        return dict(zip(COLUMNS, zip(*rows, strict=True), strict=True))

    def _apply(
        self, method: StudiedMethod, tables: Any, streams: Streams
    ) -> tuple[dict[str, list[float]], str]:
        """A method's estimates, and the cause of its failure if it failed."""
        try:
            return estimates_of(method(tables, streams), self.estimands), ""
        except (Exception, SystemExit) as error:
            if not self.catch or isinstance(error, MACHINE_FAULTS):
                raise
            return {"": [math.nan] * len(FIELDS)}, cause(error)
