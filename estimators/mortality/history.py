"""Claims, indexed by person once, from which any window's counts and costs are summed."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from estimators.core.tables import People, Table, TableError
from estimators.mortality.kernels import number_items, sum_windows
from estimators.mortality.options import LARGEST, YEAR
from sim.core.spec import Array
from sim.core.terms import labels

MAX_KINDS = 200
MAX_CODES = 1_000_000
MEASURES = ("count", "cost")
ONLY_KIND = "claim"
"""The kind of every claim in a table that has no such column."""
ROWS_AT_ONCE = 20_000


class Feature(NamedTuple):
    """The count or cost of a code within a kind, or of the whole kind. Year 1 is the latest."""

    kind: str
    code: str
    measure: str
    year: int

    def __str__(self) -> str:
        return f"{self.kind} {self.code}".strip() + f": {self.measure}, year {self.year}"


def _texts(values: pd.Series) -> tuple[Array, Array, Array]:
    """Each value's category, each category's rank, and the ranked texts. Rank 0 is that of an empty cell."""
    coded = values.astype("category").cat
    names = coded.categories
    if names.inferred_type != "string":
        order, distinct = labels(names.to_series())
        names = pd.Index(distinct, dtype=str)[order]
    # Last, because a missing value's category is -1.
    ranks, texts = pd.factorize(names.append(pd.Index([""])), sort=True)
    return np.array(coded.codes, np.int32), ranks.astype(np.int32), texts.to_numpy(object)


def _items(table: Table) -> tuple[Array, Array, Array, Array]:
    """Each line's item, and each item's kind, code, and the item of its kind."""
    frame = table.frame
    blank = pd.Series(pd.Categorical.from_codes(np.zeros(len(frame), np.int8), [""]))
    kind, kind_rank, kinds = _texts(frame.get("kind", blank.cat.rename_categories([ONLY_KIND])))
    table.refuse((kind_rank == 0)[kind], "'kind' is empty. Fill it in, or remove the row.")
    item, code_rank, codes = _texts(frame.get("code", blank))
    if len(kinds) > MAX_KINDS + 1:
        raise TableError("events", f"'kind' has over {MAX_KINDS:,} values. Put such detail in 'code'.")
    if len(codes) > MAX_CODES + 1:
        raise TableError("events", f"'code' has over {MAX_CODES:,} values. Shorten or group the codes.")
    # A code belongs to its kind: 0389 is one thing as a diagnosis, and another as a procedure.
    item_of = np.zeros((len(codes), len(kinds)), np.int32)
    number_items(kind, item, kind_rank, code_rank, item_of)
    code_of, kind_of = np.divmod(np.append(0, np.flatnonzero(item_of)), len(kinds))
    return item, kinds[kind_of], codes[code_of], kind_of.astype(np.int16)


def _reversals(person: Array, time: Array, item: Array, cost: Array) -> Array:
    """When each line was reversed. A negative amount cancels the latest like claim of that amount."""
    if not (negative := cost < 0).any():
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


@dataclass(frozen=True, eq=False)
class History:
    """Person i's lines are first[i] to first[i + 1]. Items are the kinds, from 1, and then the codes."""

    first: Array
    time: Array
    item: Array
    cost: Array
    reversed_at: Array
    kinds: Array
    codes: Array
    kind_of: Array
    after_death: int

    @classmethod
    def read(cls, events: pd.DataFrame, people: People) -> "History":
        table = Table("events", events)
        person, time = people.locate(table), table.numbers("time")
        item, kinds, codes, kind_of = _items(table)
        cost = table.numbers("cost", allow_missing=True) if "cost" in table else np.zeros(len(table))
        if (unknown := np.isnan(cost)).any():
            cost = np.where(unknown, 0, cost)
        if max(cost.max(initial=0), -cost.min(initial=0)) > LARGEST:
            table.refuse(np.abs(cost) > LARGEST, f"'cost' is over the limit of {LARGEST:g}. Correct it.")

        death = np.where(people.died, np.inf if people.exit is None else people.exit, np.inf)
        late = time > death.take(person)
        if late.any() or np.any(person[1:] < person[:-1]):
            kept = np.flatnonzero(~late)
            # Making a sparse matrix is a counting sort.
            by_person = sparse.csr_array((~late[kept], (person[kept], kept)), (len(people), len(table)))
            person, time, item, cost = (column[by_person.indices] for column in (person, time, item, cost))
        time, cost = np.ascontiguousarray(time).view(), np.ascontiguousarray(cost).view()
        # pandas hands out read-only views or copies; one type of array means one compilation.
        time.flags.writeable = cost.flags.writeable = False
        return cls(
            first=np.searchsorted(person, np.arange(len(people) + 1)),
            time=time,
            item=item,
            cost=cost,
            reversed_at=_reversals(person, time, item, cost),
            kinds=kinds,
            codes=codes,
            kind_of=kind_of,
            after_death=int(late.sum()),
        )

    @cached_property
    def first_code(self) -> int:
        """The first item that is a code."""
        return int(self.kind_of.max()) + 1

    @cached_property
    def span(self) -> tuple[float, float]:
        """The times of the first claim and the last."""
        return float(self.time.min()), float(self.time.max())

    @cached_property
    def _item_of(self) -> dict[tuple[str, str], int]:
        return {name: item for item, name in enumerate(zip(self.kinds, self.codes, strict=True))}

    def windows(self, rows: Array, ends: Array, years: int) -> sparse.csr_array:
        """Counts and costs of the people `rows`, in each of the `years` that lie before their `ends`."""
        rows = np.array(rows, np.int64)
        lines = int(np.sum(self.first[rows + 1] - self.first[rows]))
        most = 2 * (lines + min(lines, len(rows) * years * self.first_code)) + 1
        indptr = np.zeros(len(rows) + 1, np.int32)
        indices, data = np.empty(most, np.int32), np.empty(most, np.float32)
        claims = (
            self.first,
            self.time,
            self.item,
            self.cost,
            self.reversed_at,
            self.kind_of,
            self.first_code,
        )
        sum_windows(*claims, rows, np.array(ends, float), years, float(YEAR), indptr, indices, data)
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
        values = np.zeros((len(rows), len(features)), np.float32)
        years = max((feature.year for feature in features), default=1)
        columns = {
            j: 2 * (self._item_of[kind, code] * years + year - 1) + MEASURES.index(measure)
            for j, (kind, code, measure, year) in enumerate(features)
            if (kind, code) in self._item_of
        }
        for start in range(0, len(rows), ROWS_AT_ONCE):
            part = slice(start, start + ROWS_AT_ONCE)
            matrix = self.windows(rows[part], ends[part], years)
            values[part, list(columns)] = matrix[:, list(columns.values())].toarray()
        return values
