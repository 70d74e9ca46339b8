"""One replication of a study: simulate once, and give the same tables to every method."""

import copy
import inspect
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import pandas as pd

from scenarios.checks.field_names import FIELDS
from scenarios.checks.measuring import LEVEL
from scenarios.execution.batch import MACHINE_FAULTS, Rows, cause
from scenarios.studies.returned import estimates_of
from sim.core.errors import InputError, suggest
from sim.core.streams import Streams

COLUMNS = ("method", "estimand", *FIELDS, "seconds", "cause")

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
    """A user's function of the data. If it has a parameter called `rng`, that gets a random generator."""

    function: Callable[..., Any]
    takes_rng: bool
    options: Mapping[str, float]

    @classmethod
    def of(cls, function: Callable[..., Any], level: float = LEVEL) -> Self:
        """If the study's level is not the usual one, it goes to a parameter called `level`."""
        parameters = _parameters(function)
        options = {"level": level} if level != LEVEL and "level" in parameters else {}
        return cls(function, "rng" in parameters, options)

    def __call__(self, tables: Any, streams: Streams) -> Any:
        if self.takes_rng:
            return self.function(tables, rng=streams("method"), **self.options)
        return self.function(tables, **self.options)


@dataclass(frozen=True)
class ScenarioMethod:
    """A scenario's own `estimate`, kept from seeing the columns in `drop`."""

    estimate: StudiedMethod
    drop: Sequence[str]
    level: float = LEVEL

    def __call__(self, tables: dict[str, pd.DataFrame], streams: Streams) -> Any:
        for name in self.drop:
            table, _, column = name.partition(".")
            if column not in tables.get(table, ()):
                known = [f"{table}.{column}" for table in tables for column in tables[table]]
                raise InputError(f"there is no column '{name}'.", suggest(name, known), key="drop")
            tables[table] = tables[table].drop(columns=column)
        estimates = self.estimate(tables, streams)
        if self.level == LEVEL:
            return estimates
        # Its own intervals are of the usual level.
        return estimates.drop(columns=["low", "high"], errors="ignore")


@dataclass(frozen=True)
class StudyTrial:
    """The task at one setting. A row for each method and estimand: some of `COLUMNS`, and more."""

    simulate: Callable[[Streams], Any]
    methods: Mapping[str, StudiedMethod]
    estimands: Sequence[str]
    catch: bool = True
    """Whether a method that fails gets one row, with the `cause`, so that the others can go on."""
    level: float = LEVEL

    def __call__(self, streams: Streams) -> Rows:
        tables = self.simulate(streams)
        rows: Rows = []
        for name, method in self.methods.items():
            # A copy, as a method may sort or change its tables in place.
            own_tables = copy.deepcopy(tables) if len(self.methods) > 1 else tables
            failure = ""
            started = time.perf_counter()
            try:
                found = estimates_of(method(own_tables, streams), self.estimands, self.level)
            except (Exception, SystemExit) as error:
                if not self.catch or isinstance(error, MACHINE_FAULTS):
                    raise
                found, failure = {"": {}}, cause(error)
            seconds = time.perf_counter() - started
            for estimand, values in found.items():
                rows.append(
                    {
                        "replication": streams.replication,
                        "method": name,
                        "estimand": estimand,
                        "seconds": seconds,
                        "cause": failure,
                        **values,
                    }
                )
        return rows
