"""A column's cells as numbers, text or labels. Each distinct spelling is worked out once."""

import re
import unicodedata
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from estimators.core.tables import SPREADSHEET_ERROR, ColumnError
from scenarios.files.buffers import all_digits, holds, lengths, swapped
from scenarios.files.numbers import SpeltNumbers, matches, spelt_durations, spelt_numbers
from scenarios.files.sheet import SPACE
from sim.core.errors import Option, listing
from sim.core.spec import Array

MISSING = ("", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "(null)", "\\n", ".", "-", "?")
YES = ("1", "1.0", "true", "t", "yes", "y")
NO = ("0", "0.0", "false", "f", "no", "n")

# A cell that is made of these and of at most three digits names nobody, so a message may quote it.
_HARMLESS_WORDS = (
    "unknown|unk|missing|none|not|known|recorded|available|applicable|refused|pending|tbc|tbd|n/k|nk|nil|"
    "inf|error|ongoing|open|still|in|yes|no|true|false|approx|about|over|under|and|or|"
    "days?|nights?|hours?|weeks?|months?|years?|kg|[a-z]"
)


def quotable(cell: str) -> bool:
    """Whether a cell can be quoted with no risk that it is a name, an id or a date."""
    if re.match(SPREADSHEET_ERROR, cell) or re.fullmatch(r"-?\d{1,3}[.,]\d{3}|-?9+", cell):
        return True
    rest = re.sub(rf"\b({_HARMLESS_WORDS})\b", "", cell.lower())
    return not re.search(r"[^\W\d]", rest) and len(re.findall(r"\d", rest)) <= 3


def describe(cell: str) -> str:
    """A cell for a message: itself if it is harmless, and otherwise only its form."""
    if quotable(cell):
        return f"'{cell[:40]}'"
    form = re.sub(r"\d", "#", re.sub(r"[^\W\d]", "x", cell[:40]))
    return f"written like {form}"


def distinct(values: pa.ChunkedArray) -> tuple[Array, pa.Array]:
    """Each value's position among the distinct ones, which end with a null; and those."""
    if pa.types.is_dictionary(values.type):
        # A stored dictionary may have entries that no row uses.
        stored = values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()
        codes, used = distinct(pa.chunked_array([stored.indices]))
        return codes, stored.dictionary.take(used)
    # The chunks share one dictionary.
    chunks = pc.dictionary_encode(values).chunks
    dictionary = chunks[-1].dictionary if chunks else pa.array([], values.type)
    narrow = np.min_scalar_type(-len(dictionary) - 1)
    indices = [
        chunk.indices.fill_null(len(dictionary)) if chunk.null_count else chunk.indices for chunk in chunks
    ]
    uniques = pa.concat_arrays([dictionary, pa.nulls(1, dictionary.type)])
    return np.concatenate([np.zeros(0, narrow), *map(np.asarray, indices)], dtype=narrow), uniques


def recoded(codes: Array, to: Array, names: pd.Index) -> pd.Categorical:
    """The Categorical in which code `i` has become `to[i]`."""
    narrow = to.astype(np.min_scalar_type(-len(names) - 2))
    return pd.Categorical.from_codes(narrow[codes], names, validate=False)


def merge_spellings(values: pd.Categorical) -> pd.Categorical:
    """Labels that differ only in letter case or spacing, all spelt as most of them are."""
    spellings = [" ".join(unicodedata.normalize("NFC", name).split()) for name in values.categories.tolist()]
    keys = [unicodedata.normalize("NFKC", name).casefold().rstrip(".") for name in spellings]
    counts = values.value_counts().tolist() if len(set(keys)) < len(keys) else [0] * len(keys)
    commonest = {key: name for _, name, key in sorted(zip(counts, spellings, keys, strict=True))}
    to, merged = pd.factorize(pd.Index([commonest[key] for key in keys]), sort=True)
    return recoded(values.codes, np.append(to, -1), merged)


@dataclass(frozen=True)
class Cells:
    """One column of a file: text or, where the file has types, numbers or dates."""

    file: str
    name: str
    values: pa.ChunkedArray
    lines: Array
    missing: tuple[str, ...] = ()
    """Further values that mean an empty cell."""
    decimal: str | None = None
    """The decimal mark that the user stated."""
    usual_decimal: str | None = "."
    part: tuple[Array, pa.Array] | None = None
    """The `codes` and `spellings`, if they are those of a part of each cell. Messages describe the whole."""

    def refuse(self, bad: Array, problem: str, remedy: str) -> None:
        """Raise if any row is `bad`. `{}` in the problem becomes a description of those cells."""
        if bad.any():
            cells = self.values.take(np.flatnonzero(bad)[:1000]).to_pylist()
            described = list(dict.fromkeys(describe(str(cell or "").strip(SPACE)) for cell in cells))
            problem = f"'{self.name}' {problem.replace('{}', listing(described[:3]))}"
            raise ColumnError(problem, remedy, file=self.file, lines=self.lines[bad].tolist(), key=self.name)

    def refuse_spellings(self, bad: Array, problem: str, remedy: str) -> None:
        """As `refuse`, where `bad` has an entry for each of the `spellings`."""
        if bad.any():
            self.refuse(bad[self.codes], problem, remedy)

    def or_missing(self, bad: Array) -> str:
        """The remedy for `spellings` that cannot be read, one of which may stand for an empty cell."""
        first = self.spellings[int(np.argmax(bad))].as_py() or ""
        option = Option("missing", first) if quotable(first) else Option("missing")
        return f"Correct it or, if it means an empty cell, give {option}."

    def clean(self, texts: pa.Array) -> pa.Array:
        """Without stray spaces or the marks that keep a cell text in a spreadsheet; null where missing."""
        texts = pc.utf8_trim(texts.cast(pa.string()), SPACE)
        if pc.any(pc.is_in(pc.utf8_slice_codeunits(texts, 0, 1), pa.array(["=", '"', "'"]))).as_py():
            texts = pc.replace_substring_regex(texts, r"""^=?"([^"]*)"$|^'([-=+@\d].*)""", r"\1\2")
        missing = pa.array([*MISSING, *(text.strip().lower() for text in self.missing)])
        return pc.if_else(pc.is_in(pc.utf8_lower(texts), missing), None, texts)

    @cached_property
    def _as_stored(self) -> tuple[Array, pa.Array]:
        return distinct(self.values)

    @cached_property
    def _distinct(self) -> tuple[Array, pa.Array]:
        return self.part or (self._as_stored[0], self.clean(self._as_stored[1]))

    @property
    def codes(self) -> Array:
        """Each row's position among the `spellings`."""
        return self._distinct[0]

    @property
    def spellings(self) -> pa.Array:
        """The distinct cells, cleaned."""
        return self._distinct[1]

    @property
    def is_text(self) -> bool:
        """Whether each cell is stored as text."""
        return bool(pa.types.is_string(self.values.type))

    @property
    def is_numeric(self) -> bool:
        """Whether each cell is stored as a number."""
        return bool(pa.types.is_floating(self.values.type) or pa.types.is_integer(self.values.type))

    def first(self, rows: int) -> "Cells":
        """The first rows."""
        return replace(self, values=self.values[:rows], lines=self.lines[:rows])

    def empty(self) -> Array:
        """Which rows hold nothing."""
        return np.asarray(np.asarray(self.spellings.is_null())[self.codes])

    def _names(self, texts: pa.Array) -> tuple[Array, pa.Array]:
        """Given a text for each of the `spellings`: its position among the distinct ones, and those."""
        errors = matches(texts, SPREADSHEET_ERROR)
        self.refuse_spellings(errors, "holds a spreadsheet's error ({}).", "Correct it.")
        if self.is_text and not pc.not_equal(texts, self._as_stored[1]).true_count:
            # They are distinct already, and there may be millions.
            given = np.asarray(texts.is_valid())
            return np.where(given, np.cumsum(given, dtype=np.int32) - 1, -1), texts.drop_null()
        encoded = pc.dictionary_encode(texts)
        return np.asarray(encoded.indices.fill_null(-1)), encoded.dictionary

    def _categorical(self, texts: pa.Array) -> pd.Categorical:
        to, names = self._names(texts)
        return recoded(self.codes, to, pd.Index(names.to_pandas()))

    def _as_written(self, ids: bool) -> pa.Array:
        texts = self.spellings
        rounded = matches(texts, r"^\d([.,]\d+)?[eE]\+\d\d$")
        self.refuse_spellings(rounded, "has lost digits ({}).", "Export it again, with the column as text.")
        # 12.0 is a 12 that some program took for a number, unless it is a code beside 250.1.
        whole = matches(texts, r"^\d+\.0$")
        if whole.any() and (ids or whole.sum() == len(texts) - texts.null_count):
            texts = pc.replace_substring_regex(texts, r"^(\d+)\.0$", r"\1")
        return texts

    def text(self, *, ids: bool = False) -> pd.Categorical:
        """Codes, or with `ids` ids, as they are written."""
        return self._categorical(self._as_written(ids))

    def ids(self) -> pd.Categorical:
        """Ids, of which none is missing for being 999."""
        return replace(self, missing=()).text(ids=True)

    def id_codes(self) -> Array:
        """The codes of `ids` without their names, which pandas would make into millions of objects."""
        chunks = self.values.chunks
        if self.is_text and all(all_digits(chunk) and lengths(chunk).max() <= 17 for chunk in chunks):
            # Numbers are told apart in a third of the time and memory. Their widths keep 007 from 7.
            keys = [np.asarray(chunk.cast(pa.int64())) * 32 + lengths(chunk) for chunk in chunks]
            return np.asarray(pd.factorize(np.concatenate([np.zeros(0, np.int64), *keys]))[0])
        cells = replace(self, missing=())
        return np.asarray(cells._names(cells._as_written(ids=True))[0][cells.codes])

    def labels(self) -> pd.Categorical:
        """Names of groups."""
        return merge_spellings(self._categorical(self.spellings))

    def _flag_spellings(self, yes: tuple[str, ...], no: tuple[str, ...]) -> tuple[Array, Array]:
        """For each of the spellings: 1, 0 or NaN, and whether it is neither yes, no nor empty."""
        words = pc.utf8_lower(self.spellings)
        is_yes = np.asarray(pc.is_in(words, pa.array([*YES, *yes])))
        is_no = np.asarray(pc.is_in(words, pa.array([*NO, *no])))
        return np.select([is_yes, is_no], [1, 0], np.nan), ~is_yes & ~is_no & np.asarray(words.is_valid())

    def holds_flags(self, yes: tuple[str, ...] = (), no: tuple[str, ...] = ()) -> bool:
        """Whether every cell is empty, or says yes or no in the usual words or in these."""
        return not self._flag_spellings(yes, no)[1].any()

    def flags(self, yes: tuple[str, ...] = (), no: tuple[str, ...] = ()) -> Array:
        """1 for yes, 0 for no and NaN where empty. `yes` and `no` are further words for them."""
        values, bad = self._flag_spellings(yes, no)
        self.refuse_spellings(bad, "is {}.", "Write yes or no, or 1 or 0.")
        return np.asarray(values[self.codes])

    def _plain_numbers(self) -> Array | None:
        """The values, if no cell has more than digits and the expected decimal mark, which Arrow can read."""
        mark = "." if self.is_numeric else self.decimal or self.usual_decimal
        if mark is None or not (self.is_text or self.is_numeric):
            return None
        values = np.empty(len(self.values))
        filled = 0
        needs_cleaning = bool(self.missing)
        for chunk in self.values.chunks:
            if mark == "," and holds(chunk, "."):
                return None
            floats = None if needs_cleaning else _as_floats(chunk, mark)
            if floats is None:
                needs_cleaning = True
                floats = _as_floats(self.clean(chunk), mark)
            if floats is None or np.isinf(floats).any():
                return None
            values[filled : filled + len(chunk)] = floats
            filled += len(chunk)
        return values

    def as_numbers(self, spellings: pa.Array) -> SpeltNumbers:
        """These spellings as numbers, with this column's decimal mark."""
        return spelt_numbers(spellings, "." if self.is_numeric else self.decimal, self.usual_decimal)

    @cached_property
    def spelt(self) -> SpeltNumbers:
        """Each of the `spellings` as a number."""
        return self.as_numbers(self.spellings)

    def spread(self, spelt: SpeltNumbers, expected: str = "a number") -> Array:
        """Each row's value, from those of the `spellings`, none of which may be in doubt."""
        if spelt.bad.any():
            self.refuse_spellings(spelt.bad, f"is not {expected} ({{}}).", self.or_missing(spelt.bad))
        self.refuse_spellings(
            spelt.ambiguous,
            "could be read two ways ({}).",
            f"Give {Option('decimal', 'point')} or {Option('decimal', 'comma')}.",
        )
        return np.asarray(spelt.values[self.codes])

    @cached_property
    def _plain(self) -> Array | None:
        return self._plain_numbers()

    def holds_numbers(self) -> bool:
        """Whether every cell is a number, or empty."""
        return self._plain is not None or not self.spelt.bad.any()

    def mostly_numbers(self) -> bool:
        """Whether more of the distinct cells are numbers than are not."""
        return self.holds_numbers() or np.isfinite(self.spelt.values).sum() > self.spelt.bad.sum()

    def numbers(self, expected: str = "a number") -> Array:
        """Floats, NaN where missing. `expected` is what a message calls a good cell."""
        return self._plain if self._plain is not None else self.spread(self.spelt, expected)

    def durations(self, days_in_unit: float) -> Array:
        """Days. A cell is a number of some unit, or says its own, as `3 days` does."""
        if self.holds_numbers():
            return self.numbers() if days_in_unit == 1 else self.numbers() * days_in_unit
        with_units = spelt_durations(pc.if_else(self.spelt.bad, self.spellings, None))
        values = np.where(self.spelt.bad, with_units, self.spelt.values * days_in_unit)
        spelt = SpeltNumbers(values, self.spelt.bad & np.isnan(with_units), self.spelt.ambiguous)
        return self.spread(spelt, "a length of time")


def _as_floats(chunk: pa.Array, decimal: str) -> Array | None:
    try:
        return np.asarray(
            (swapped(chunk, ",", ".") if decimal == "," else chunk).cast(pa.float64(), safe=False)
        )
    except pa.ArrowInvalid:
        return None
