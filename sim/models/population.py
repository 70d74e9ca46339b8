"""A case mix: the law of people's covariates."""

import math
from collections.abc import Container, Iterable
from typing import Any, Self

import numpy as np
import pandas as pd
from pydantic import Field, model_validator

from sim.core.errors import InputError, suggest
from sim.core.spec import Array, Spec
from sim.models.case_mix import describe_case_mix
from sim.models.covariate import Covariate

MAX_CASES = 20_000
SOBOL_BITS = 13


class Population(Spec):
    """Covariates by name, each of which may depend on those above it."""

    covariates: dict[str, Covariate] = Field(default_factory=dict)
    """Each covariate's law. In a file, the word `covariates` may be left out."""

    @classmethod
    def from_shorthand(cls, data: Any) -> Any:
        return {"covariates": data} if isinstance(data, dict) and list(data) != ["covariates"] else data

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        names = list(self.covariates)
        for i, (name, covariate) in enumerate(self.covariates.items()):
            for needed in covariate.needs():
                if needed not in names[:i]:
                    raise InputError(f"'{name}' needs '{needed}' above it.", suggest(needed, names[:i]))
        if any(not self.covariates[name].hidden for law in self.covariates.values() for name in law.needs()):
            # Working out a few people finds a case that has no law.
            self.cases(points=1)
        return self

    @property
    def columns(self) -> list[str]:
        """The covariates that people are given."""
        return [name for name, law in self.covariates.items() if not law.hidden]

    def only(self, names: Iterable[str]) -> "Population":
        """These covariates, and those that they depend on."""
        kept = set(names)
        for name, covariate in reversed(self.covariates.items()):
            if name in kept:
                kept.update(covariate.needs())
        return Population(covariates={name: law for name, law in self.covariates.items() if name in kept})

    def draw(self, people: int, rng: np.random.Generator) -> pd.DataFrame:
        """Random people. The first n are the same however many are asked for."""
        return self._table(_quantiles(self.covariates, rng.random((people, len(self.covariates))).T), people)

    def cases(self, points: int = 48) -> tuple[pd.DataFrame, Array]:
        """Weighted rows that stand for the whole mix, with about `points` for a continuous covariate."""
        parts = _quadrature(self.covariates, points)
        if parts is None:
            from scipy.stats import qmc

            rows = 2**SOBOL_BITS
            even = qmc.Sobol(len(self.covariates), scramble=False).random_base2(SOBOL_BITS) + 0.5 / rows
            return self._table(_quantiles(self.covariates, even.T), rows), np.full(rows, 1 / rows)
        weights = np.concatenate([weights for _, weights in parts])
        columns = {name: np.concatenate([values[name] for values, _ in parts]) for name in self.columns}
        return self._table(columns, len(weights)), weights

    def _table(self, values: dict[str, Array], rows: int) -> pd.DataFrame:
        return pd.DataFrame({name: values[name] for name in self.columns}, index=pd.RangeIndex(rows))

    @classmethod
    def describe(cls, table: pd.DataFrame, categorical: Container[str] = ()) -> Self:
        """The case mix of a table with a row for each person, with its correlations and nobody's values.

        categorical: the columns of numbers that are codes.
        """
        return cls.parse({"covariates": describe_case_mix(table, categorical)})


def _quantiles(laws: dict[str, Covariate], uniforms: Array) -> dict[str, Array]:
    """Each covariate's values, from a row of probabilities for each."""
    values: dict[str, Array] = {}
    for (name, law), u in zip(laws.items(), uniforms, strict=True):
        values[name] = law.quantile(u, values)
    return values


def _quadrature(laws: dict[str, Covariate], points: int) -> list[tuple[dict[str, Array], Array]] | None:
    """Values and weights on a product grid for each hidden group. None if those would be too many."""
    groups = [(1.0, laws)]
    for name, hidden in laws.items():
        if hidden.hidden and hidden.categories:
            groups = [
                (weight * share, _given(group, name, level))
                for weight, group in groups
                for level, share in hidden.categories.items()
            ]
            if len(groups) > MAX_CASES:
                return None
    # Each group covers only part of a covariate's range, so it needs fewer points.
    points = math.ceil(points / len(groups))
    nodes = [[law.nodes(points) for law in group.values()] for _, group in groups]
    if sum(math.prod(len(u) for u, _ in each) for each in nodes) > MAX_CASES:
        return None
    parts = []
    for (share, group), each in zip(groups, nodes, strict=True):
        weights = np.prod(np.meshgrid(*(w for _, w in each), indexing="ij"), axis=0).ravel()
        grid = np.reshape(np.meshgrid(*(u for u, _ in each), indexing="ij"), (len(each), len(weights)))
        parts.append((_quantiles(group, grid), share * weights))
    return parts


def _given(laws: dict[str, Covariate], name: str, level: str) -> dict[str, Covariate]:
    """The laws among the people whose covariate `name` has this level."""
    return {key: law.given(name, level) for key, law in laws.items()} | {name: Covariate(fixed=level)}
