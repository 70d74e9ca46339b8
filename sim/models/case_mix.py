"""The case mix of a table, as laws that keep its correlations and rest on no fewer than `min_cell` people.

People are split into groups, as by a regression tree, until the covariates are independent within each.
The group is then a hidden covariate, by which the others are given.
"""

import math
import zlib
from collections.abc import Container
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from sim.core.disclosure import inner_range, pool_rare_labels, smallest_cell
from sim.core.spec import Array
from sim.core.terms import labels

MOST_VALUES = 10
"""A covariate with no more distinct numbers than this keeps each of them."""
BANDS, BANDS_IN_A_GROUP = 10, 4
MOST_GROUPS = 32
MOST_ROWS_GROUPED = 50_000
MOST_LEVELS_SPLIT = 12
SMALLEST_GROUP = 20

Law = dict[str, Any]


@dataclass(frozen=True)
class _Discrete:
    """A covariate with few values, which are text or numbers. `codes` gives each person's."""

    codes: Array
    values: list[Any]

    def law(self, rows: Array | None = None) -> Law:
        """Among these rows, or everyone."""
        counts = overall = np.bincount(self.codes, minlength=len(self.values))
        if rows is not None:
            counts = _without_small_counts(np.bincount(self.codes[rows], minlength=len(overall)), overall)
        shares = (counts / counts.sum()).tolist()
        if isinstance(self.values[0], str):
            return {"categories": dict(zip(self.values, shares, strict=True))}
        if set(self.values) <= {0, 1}:
            return {"bernoulli": float(np.dot(shares, self.values))}
        with_gaps = np.column_stack([shares, np.zeros(len(shares))]).ravel()[:-1]
        return {"bands": {"edges": np.repeat(self.values, 2).tolist(), "shares": with_gaps.tolist()}}

    def scores(self, rows: Array) -> Array:
        """Columns whose correlations with other covariates' show dependence: indicators of its values."""
        commonest = np.argsort(-np.bincount(self.codes), kind="stable")[: MOST_LEVELS_SPLIT + 1]
        return np.asarray(self.codes[rows, None] == commonest[: 1 if len(commonest) == 2 else None], float)


@dataclass(frozen=True)
class _Continuous:
    """A covariate with many values. `low` and `high` stand in for its extremes."""

    values: Array
    low: float
    high: float

    def law(self, rows: Array | None = None) -> Law:
        """Bands of equal shares among these rows, or everyone. The outer two keep their people's mean."""
        ordered = np.sort(self.values if rows is None else self.values[rows]).clip(self.low, self.high)
        bands = max(1, min(BANDS if rows is None else BANDS_IN_A_GROUP, len(ordered) // smallest_cell()))
        edges = np.quantile(ordered, np.linspace(0, 1, bands + 1))
        if bands == 1:
            edges = ordered.mean() + np.array([-1, 1]) * math.sqrt(3) * ordered.std()
        else:
            first, *_, last = np.array_split(ordered, bands)
            edges[0] = min(2 * first.mean() - edges[1], edges[1])
            edges[-1] = max(2 * last.mean() - edges[-2], edges[-2])
        rounded = [_rounded(edge, self.high - self.low) for edge in edges.clip(self.low, self.high)]
        return {"bands": {"edges": rounded, "shares": [1 / bands] * bands}}

    def scores(self, rows: Array) -> Array:
        """A column whose correlations with other covariates' show dependence."""
        return np.asarray(self.values[rows, None].clip(self.low, self.high))


def _rounded(value: float, spread: float) -> float:
    """To a few hundredths of `spread`, or finer near zero, where a logarithm would tell the difference."""
    scale = min(spread, abs(value)) or 1
    return round(float(value), 2 - math.floor(math.log10(scale)))


def _without_small_counts(counts: Array, overall: Array) -> Array:
    """A group's counts, with those under `min_cell` shared out as they are among everyone, or dropped."""
    small = counts < smallest_cell()
    pool = counts[small].sum()
    if pool < smallest_cell():
        return np.where(small, 0, counts)
    return np.where(small, pool * overall / overall[small].sum(), counts)


def _plausible(values: Array, low: float, high: float) -> list[float]:
    """Limits half the range beyond each end, doubled until they hold everyone who was fitted."""
    below = above = (high - low) / 2
    while values.min() <= low - below:
        below *= 2
    while values.max() >= high + above:
        above *= 2
    step = 10.0 ** (math.floor(math.log10(high - low)) - 1)
    ends = math.floor((low - below) / step + 1e-9), math.ceil((high + above) / step - 1e-9)
    return [float(f"{end * step:.12g}") for end in ends]


def _covariate(column: pd.Series, is_code: bool) -> tuple[_Discrete | _Continuous, Law]:
    """A column as a covariate, and the keys that its law has whatever the group."""
    if is_code or column.dtype.kind not in "biuf":
        codes, names = labels(column)
        codes, names = labels(pool_rare_labels(pd.Series(pd.Categorical.from_codes(codes, names))))
        return _Discrete(codes, names), {}
    values = column.to_numpy(float)
    low, high = inner_range(values)
    limits = {"plausible": _plausible(values, low, high)} if low < high else {}
    # The first rows usually show that a column is continuous, which spares hashing all of it.
    if len(pd.unique(values[:1000].clip(low, high))) > MOST_VALUES:
        return _Continuous(values, low, high), limits
    codes, distinct = pd.factorize(values.clip(low, high))
    if len(distinct) <= MOST_VALUES and np.bincount(codes).min() >= min(smallest_cell(), len(values)):
        return _Discrete(np.argsort(np.argsort(distinct))[codes], np.sort(distinct).tolist()), limits
    return _Continuous(values, low, high), limits


def _best_split(scores: Array, owner: Array) -> tuple[float, Array]:
    """The split of one covariate that says most of the others: its chi-squared, and who goes to one side.

    The chi-squared is given less what chance would reach, so it is positive only if they are dependent.
    """
    spread = scores.std(axis=0)
    standard = (scores - scores.mean(axis=0)) / np.where(spread > 0, spread, np.inf)
    sides = standard > 0
    sizes = sides.sum(axis=0)
    possible = np.minimum(sizes, len(scores) - sizes) >= max(SMALLEST_GROUP, 2 * smallest_cell())
    if not possible.any():
        return 0, sides[:, 0]
    others = (owner[:, None] != owner) & (spread > 0)
    contrasts = (sides.T @ standard) ** 2 / np.maximum(sizes * (1 - sizes / len(scores)), 1)[:, None]
    degrees = others.sum(axis=1)
    excess = np.where(possible, (contrasts * others).sum(axis=1) - degrees - 3 * np.sqrt(2 * degrees), 0)
    best = np.argmax(excess)
    return float(excess[best]), sides[:, best]


def _groups(covariates: list[_Discrete | _Continuous], people: int) -> list[Array]:
    """The rows of each group, within which the covariates are about independent."""
    rows = np.arange(people)
    if people > MOST_ROWS_GROUPED:
        rows = np.random.default_rng(0).choice(people, MOST_ROWS_GROUPED, replace=False)
    blocks = [covariate.scores(rows) for covariate in covariates]
    scores = np.hstack(blocks)
    owner = np.repeat(np.arange(len(blocks)), [block.shape[1] for block in blocks])
    groups = [np.arange(len(rows))]
    splits = [_best_split(scores, owner)]
    while len(groups) < MOST_GROUPS:
        best = int(np.argmax([excess for excess, _ in splits]))
        if splits[best][0] <= 0:
            break
        group, side = groups.pop(best), splits.pop(best)[1]
        for part in (group[side], group[~side]):
            groups.append(part)
            splits.append(_best_split(scores[part], owner))
    return [rows[group] for group in groups]


def describe_case_mix(table: pd.DataFrame, categorical: Container[str] = ()) -> dict[str, Law]:
    """Each column's law, as the keys of a population."""
    described = {str(name): _covariate(column, name in categorical) for name, column in table.items()}
    groups = []
    if len(described) > 1:
        groups = _groups([covariate for covariate, _ in described.values()], len(table))
    if len(groups) < 2:
        return {name: covariate.law() | keys for name, (covariate, keys) in described.items()}
    grouped = sum(map(len, groups))
    shares = {str(number): len(rows) / grouped for number, rows in enumerate(groups, start=1)}
    # Two fitted models may meet in one population, so their groups must not share a name.
    group = f"group_{zlib.crc32(repr((list(described), shares)).encode()):08x}"
    laws: dict[str, Law] = {group: {"categories": shares, "hidden": True}}
    for name, (covariate, keys) in described.items():
        cases = {level: covariate.law(rows) for level, rows in zip(shares, groups, strict=True)}
        laws[name] = {"by": group, "cases": cases} | keys
    return laws
