"""Claims, indexed by person once, from which any window's counts and costs are summed."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from estimators.mortality.kernels import sum_windows
from estimators.mortality.options import YEAR
from estimators.tables import People, Table, TableError
from sim.models.spec import Array
from sim.models.terms import labels

MAX_KINDS = 1_000
MAX_CODES = 2_000_000
MEASURES = ("count", "cost")
ROWS_AT_ONCE = 20_000


class Feature(NamedTuple):
    """The count or cost of a code, of a kind (no code), or of all claims (neither). Year 1 is the latest."""

    kind: str
    code: str
    measure: str
    year: int

    def __str__(self) -> str:
        return f"{self.kind or 'all claims'} {self.code}".strip() + f": {self.measure}, year {self.year}"


def _texts(values: pd.Series) -> tuple[Array, Array]:
    """Each value's position among the sorted distinct texts, of which the first is always the empty one."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        positions, (order, names) = values.cat.codes.to_numpy(), labels(values.cat.categories.to_series())
    else:
        positions, names = labels(values)
        order = np.arange(len(names))
    ranks, texts = pd.factorize(pd.Index([*names, ""], dtype=str), sort=True)
    return ranks.astype(np.int32)[np.append(order, -1)][positions], texts.to_numpy(object)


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
    """Person i's lines are first[i] to first[i + 1]. Item 0 is all claims; then come kinds, then codes."""

    first: Array
    time: Array
    item: Array
    cost: Array
    reversed_at: Array
    kinds: Array
    codes: Array
    parent: Array
    after_death: int

    @classmethod
    def read(cls, events: pd.DataFrame, people: People) -> "History":
        table = Table("events", events)
        person, time = people.locate(table), table.numbers("time")
        kind, kinds = _texts(table.column("kind"))
        table.refuse(kind == 0, "'kind' is empty. Fill it in, or remove the row.")
        if len(kinds) > MAX_KINDS + 1:
            raise TableError("events", f"'kind' has over {MAX_KINDS:,} values. Put such detail in 'code'.")
        code, codes = _texts(events["code"]) if "code" in table else (np.zeros_like(kind), kinds[:1])
        # A code belongs to its kind: 0389 is one thing as a diagnosis, and another as a procedure.
        coded = np.flatnonzero(code)
        found, pairs = pd.factorize(code[coded].astype(np.int64) * len(kinds) + kind[coded], sort=True)
        if len(pairs) > MAX_CODES:
            raise TableError("events", f"'code' has over {MAX_CODES:,} values. Shorten or group the codes.")
        item = kind
        item[coded] = found + len(kinds)
        cost = table.numbers("cost", allow_missing=True) if "cost" in table else np.zeros(len(table))
        if (unknown := np.isnan(cost)).any():
            cost = np.where(unknown, 0, cost)

        death = np.where(people.died, np.inf if people.exit is None else people.exit, np.inf)
        late = time > death[person]
        if late.any() or np.any(person[1:] < person[:-1]):
            kept = np.flatnonzero(~late)
            # Making a sparse matrix is a counting sort.
            by_person = sparse.csr_array((~late[kept], (person[kept], kept)), (len(people), len(table)))
            person, time, item, cost = (column[by_person.indices] for column in (person, time, item, cost))
        time, cost = np.ascontiguousarray(time).view(), np.ascontiguousarray(cost).view()
        # pandas hands out read-only views or copies; one type of array means one compilation.
        time.flags.writeable = cost.flags.writeable = False
        kind_of_code = pairs % len(kinds)
        return cls(
            first=np.searchsorted(person, np.arange(len(people) + 1)),
            time=time,
            item=item,
            cost=cost,
            reversed_at=_reversals(person, time, item, cost),
            kinds=np.concatenate([kinds, kinds[kind_of_code]]),
            codes=np.concatenate([np.full(len(kinds), "", object), codes[pairs // len(kinds)]]),
            parent=np.concatenate([[-1], np.zeros(len(kinds) - 1), kind_of_code]).astype(np.int32),
            after_death=int(late.sum()),
        )

    @cached_property
    def span(self) -> tuple[float, float]:
        """The times of the first claim and the last."""
        return float(self.time.min()), float(self.time.max())

    @cached_property
    def _items(self) -> dict[tuple[str, str], int]:
        return {name: item for item, name in enumerate(zip(self.kinds, self.codes, strict=True))}

    def windows(self, rows: Array, ends: Array, years: int) -> sparse.csr_array:
        """Counts and costs of the people `rows`, in each of the `years` that lie before their `ends`."""
        rows = np.array(rows, np.int64)
        lines = int(np.sum(self.first[rows + 1] - self.first[rows]))
        most = 2 * (lines + min(2 * lines, len(rows) * years * int(np.sum(self.parent <= 0))))
        indptr = np.zeros(len(rows) + 1, np.int32)
        indices, data = np.empty(most, np.int32), np.empty(most, np.float32)
        claims = (self.first, self.time, self.item, self.cost, self.reversed_at, self.parent)
        sum_windows(*claims, rows, np.array(ends, float), years, float(YEAR), indptr, indices, data)
        # In place, where SciPy would copy what is in use.
        indices.resize(indptr[-1], refcheck=False)
        data.resize(indptr[-1], refcheck=False)
        return sparse.csr_array((data, indices, indptr), shape=(len(rows), 2 * years * len(self.parent)))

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
            j: 2 * (self._items[kind, code] * years + year - 1) + MEASURES.index(measure)
            for j, (kind, code, measure, year) in enumerate(features)
            if (kind, code) in self._items
        }
        for start in range(0, len(rows), ROWS_AT_ONCE):
            part = slice(start, start + ROWS_AT_ONCE)
            matrix = self.windows(rows[part], ends[part], years)
            values[part, list(columns)] = matrix[:, list(columns.values())].toarray()
        return values
