"""Claims, read once, from which any window's counts and costs are summed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Literal, NamedTuple

import numpy as np
import pandas as pd
from pydantic import Field
from scipy import sparse

from estimators.core.tables import Table, TableError
from estimators.mortality import kernels
from estimators.mortality.kernels import ClaimLines
from estimators.mortality.members import Members
from estimators.mortality.options import LARGEST, MAX_YEARS
from sim.core.errors import InputError, suggest
from sim.core.spec import Array
from sim.core.terms import labels

MAX_KINDS = 200
MAX_CODES = 1_000_000
FeatureMeasure = Literal["count", "cost"]
MEASURES: tuple[FeatureMeasure, ...] = ("count", "cost")
ONLY_KIND = "claim"
"""The kind of every claim in a table that has no such column."""


class Feature(NamedTuple):
    """The count or cost of a code within a kind, or of the whole kind. Year 1 is the latest."""

    kind: str
    code: str
    measure: FeatureMeasure
    year: Annotated[int, Field(ge=1, le=MAX_YEARS)]

    def __str__(self) -> str:
        return f"{self.kind} {self.code}".strip() + f": {self.measure}, year {self.year}"


def _texts(table: Table, column: str, default: str) -> tuple[Array, Array, Array]:
    """Each line's category, each category's rank, and the ranked texts. Rank 0 is that of an empty cell."""
    if column in table:
        coded = table.frame[column].astype("category").cat
        categories = np.array(coded.codes, np.int32)
        names = coded.categories
    else:
        categories = np.zeros(len(table), np.int32)
        names = pd.Index([default])
    if names.inferred_type != "string":
        order, distinct = labels(names.to_series())
        names = pd.Index(distinct, dtype=str)[order]
    # The empty text comes last, because a missing value's category is -1.
    ranks, texts = pd.factorize(names.append(pd.Index([""])), sort=True)
    return categories, ranks.astype(np.int32), texts.to_numpy(object)


def _items(table: Table) -> tuple[Array, Array, Array, Array]:
    """Each line's item; and each item's kind, its code, and the item of its kind."""
    kind, kind_rank, kinds = _texts(table, "kind", ONLY_KIND)
    table.refuse((kind_rank == 0)[kind], "'kind' is empty.", "Fill it in, or remove the row.", key="kind")
    item, code_rank, codes = _texts(table, "code", "")
    if len(kinds) > MAX_KINDS + 1:
        problem = f"'kind' has over {MAX_KINDS:,} values."
        raise TableError("events", problem, "Put such detail in 'code'.", key="kind")
    if len(codes) > MAX_CODES + 1:
        problem = f"'code' has over {MAX_CODES:,} values."
        raise TableError("events", problem, "Shorten or group the codes.", key="code")
    # A code belongs to its kind: 0389 is one thing as a diagnosis, and another as a procedure.
    item_of = np.zeros((len(codes), len(kinds)), np.int32)
    kernels.number_items(kind, item, kind_rank, code_rank, item_of)
    code_of, kind_of = np.divmod(np.append(0, np.flatnonzero(item_of)), len(kinds))
    return item, kinds[kind_of], codes[code_of], kind_of.astype(np.int16)


def _numbers(table: Table, column: str, allow_missing: bool = False) -> Array:
    """A column of numbers, with 0 for any that may be missing. A clean one is not copied: it may be large."""
    given = table.column(column)
    if given.dtype == float and len(given):
        values: Array = given.to_numpy()
        if -LARGEST <= values.min() <= values.max() <= LARGEST:
            return values
    values = np.nan_to_num(table.numbers(column, allow_missing=allow_missing), copy=False)
    table.refuse(np.abs(values) > LARGEST, f"'{column}' is over {LARGEST:g}.", "Correct it.", key=column)
    return values


def _reversals(person: Array, time: Array, item: Array, cost: Array) -> Array:
    """When each line was reversed. A negative amount cancels the latest like claim of that amount."""
    negative = cost < 0
    if not negative.any():
        return np.empty(0)
    near = np.flatnonzero(np.isin(person, person[negative]))
    near = near[pd.Series(np.abs(cost[near])).isin(-cost[negative]).to_numpy()]
    lines = pd.DataFrame({"person": person[near], "item": item[near], "amount": np.abs(cost[near])}, near)
    lines = lines.assign(like=lines.groupby(list(lines)).ngroup(), time=time[near], negative=negative[near])
    lines = lines[lines["like"].isin(lines["like"][lines["negative"]])].sort_values(["time", "negative"])
    reversed_at = np.full(len(time), np.inf)
    standing: dict[int, list[int]] = {}
    for line, like, when, is_reversal in lines[["like", "time", "negative"]].itertuples():
        claims = standing.setdefault(like, [])
        if not is_reversal:
            claims.append(line)
        elif claims:
            reversed_at[claims.pop()] = reversed_at[line] = when
    return reversed_at


def _read_only(*columns: Array) -> ClaimLines:
    """pandas hands out read-only views or copies, and one type of array means one compilation."""
    views = [np.ascontiguousarray(column).view() for column in columns]
    for view in views:
        view.flags.writeable = False
    return ClaimLines(*views)


@dataclass(frozen=True, eq=False)
class History:
    """The claims of `people` members. Items are the kinds, numbered from 1, and then the codes."""

    people: int
    lines: ClaimLines
    kinds: Array
    codes: Array
    kind_of: Array
    """By item: the names of its kind and code, and the item of its kind."""
    after_death: int
    """How many lines were left out for being dated after death."""

    @classmethod
    def read(cls, events: pd.DataFrame, members: Members) -> "History":
        """The claims in a table of `id`, `time`, and optionally `kind`, `code` and `cost`."""
        table = Table("events", events)
        person = members.people.locate(table).astype(np.int32)
        time = _numbers(table, "time")
        late = time > members.death[person]
        item, kinds, codes, kind_of = _items(table)
        cost = _numbers(table, "cost", allow_missing=True) if "cost" in table else np.zeros(len(table))
        columns = [person, time, item, cost]
        if late.any():
            columns = [column[~late] for column in columns]
        lines = _read_only(*columns, _reversals(*columns))
        return cls(len(members), lines, kinds, codes, kind_of, int(late.sum()))

    def __len__(self) -> int:
        return len(self.lines.time)

    def by_person(self) -> "History":
        """The same claims with each person's together, as `windows` needs them."""
        person = self.lines.person
        if np.all(person[1:] >= person[:-1]):
            return self
        # Making a sparse matrix is a counting sort.
        cells = (person, np.arange(len(self), dtype=np.int32))
        order = sparse.csr_array((np.ones(len(self), bool), cells), (self.people, len(self))).indices
        return replace(self, lines=_read_only(*(each[order] if len(each) else each for each in self.lines)))

    @cached_property
    def _first_lines(self) -> Array:
        return np.searchsorted(self.lines.person, np.arange(self.people + 1, dtype=np.int32))

    @cached_property
    def first_code(self) -> int:
        """The first item that is a code."""
        return int(self.kind_of.max()) + 1

    @cached_property
    def span(self) -> tuple[float, float]:
        """The times of the first claim and the last."""
        return float(self.lines.time.min()), float(self.lines.time.max())

    def _item(self, kind: str, code: str) -> Array:
        """The item of a kind and a code; empty if these claims do not have it."""
        kinds = np.flatnonzero(self.kinds[: self.first_code] == kind)
        if not code:
            return kinds
        return np.flatnonzero(np.isin(self.kind_of, kinds) & (self.codes == code))

    def _row_of(self, rows: Array) -> Array:
        row_of = np.full(self.people, -1, np.int32)
        row_of[rows] = np.arange(len(rows))
        return row_of

    def windows(self, rows: Array, ends: Array, years: int) -> sparse.csr_array:
        """Every count and cost of the people `rows`, in each of the `years` that lie before their `ends`."""
        rows = np.array(rows, np.int64)
        first = self._first_lines
        lines = int(np.sum(first[rows + 1] - first[rows]))
        most = 2 * (lines + min(lines, len(rows) * years * self.first_code)) + 1
        indptr = np.zeros(len(rows) + 1, np.int32)
        indices = np.empty(most, np.int32)
        data = np.empty(most, np.float32)
        ends = np.array(ends, float)
        kernels.sum_all_features(
            self.lines, first, self.kind_of, self.first_code, rows, ends, years, indptr, indices, data
        )
        # In place, where SciPy would copy what is in use.
        indices.resize(indptr[-1], refcheck=False)
        data.resize(indptr[-1], refcheck=False)
        return sparse.csr_array((data, indices, indptr), shape=(len(rows), 2 * years * len(self.kind_of)))

    @staticmethod
    def items_of(columns: Array, years: int) -> Array:
        """The item that each column of `windows` sums."""
        return columns // (2 * years)

    def feature(self, column: int, years: int) -> Feature:
        """What a column of `windows` holds."""
        item, window = divmod(int(column) // 2, years)
        return Feature(self.kinds[item], self.codes[item], MEASURES[column % 2], window + 1)

    def values(self, features: Sequence[Feature], rows: Array, ends: Array) -> Array:
        """A dense column for each feature; zeros for one whose kind or code these claims do not have."""
        years = max((feature.year for feature in features), default=1)
        column_of = np.full((len(self.kind_of), years, len(MEASURES)), -1, np.int16)
        for column, (kind, code, measure, year) in enumerate(features):
            column_of[self._item(kind, code), year - 1, MEASURES.index(measure)] = column
        sums = np.zeros((len(rows), len(features)))
        ends = np.array(ends, float)
        kernels.sum_chosen_features(self.lines, self.kind_of, self._row_of(rows), ends, column_of, sums)
        return sums.astype(np.float32)

    def by_month(self, rows: Array, end: float, years: int) -> tuple[pd.DataFrame, pd.Series]:
        """By kind: the claims of the people `rows` in each month back from `end`, and how many have any."""
        counts = np.zeros((self.first_code, 12 * years), np.int64)
        has_kind = np.zeros((len(rows), self.first_code), bool)
        row_of = self._row_of(rows)
        kernels.count_by_month(self.lines, self.kind_of, row_of, float(end), years, counts, has_kind)
        kinds = self.kinds[1 : self.first_code]
        return pd.DataFrame(counts[1:], kinds), pd.Series(has_kind.sum(axis=0)[1:], kinds)

    def of_kinds(self, kinds: Sequence[str]) -> Array:
        """Which lines are of these kinds. With no kinds, all."""
        known = list(self.kinds[1 : self.first_code])
        for kind in kinds:
            if kind not in known:
                raise InputError(f"no claim is of the kind '{kind}'.", suggest(kind, known), key="outcome")
        return np.isin(self.kinds, kinds or known)[self.lines.item]

    def totals(self, kinds: Sequence[str], start: float, end: float) -> tuple[Array, Array]:
        """Each person's count and net cost of some kinds, from `start` until `end`, less reversals."""
        person, time, _, cost, reversed_at = self.lines
        inside = self.of_kinds(kinds) & (start <= time) & (time < end)
        if len(reversed_at):
            inside &= np.isinf(reversed_at)
        person = person[inside]
        cost = cost[inside]
        return np.bincount(person, cost >= 0, self.people), np.bincount(person, cost, self.people)
