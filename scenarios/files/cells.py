"""A column's cells as numbers, text or labels. Each distinct spelling is worked out once."""

import re
import unicodedata
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from scenarios.files.layout import SPACE, place
from scenarios.files.raw import byte_at, holds, swapped
from sim.core.errors import InputError, listing
from sim.core.spec import Array

MISSING = ("", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "(null)", "\\n", ".", "-", "?")
YES = ("1", "1.0", "true", "t", "yes", "y", "dead", "died", "deceased")
NO = ("0", "0.0", "false", "f", "no", "n", "alive", "censored")

_SPREADSHEET_ERROR = r"^#(REF!|VALUE!|DIV/0!|NAME\?|NUM!|NULL!|SPILL!|##+)$"
_WITH_DECIMAL = {
    mark: rf"^[-+]?((\d+|[1-9]\d{{0,2}}([{other}]\d\d)*([{other}]\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)"
    r"([eE][-+]?\d+)?$"
    for mark, other in (".,", ",.")
}


def distinct(values: pa.ChunkedArray) -> tuple[Array, pa.Array]:
    """Each value's position among the distinct ones, which end with a null; and those."""
    encoded = pc.dictionary_encode(values).combine_chunks()
    texts = pa.concat_arrays([encoded.dictionary, pa.nulls(1, encoded.dictionary.type)])
    return np.asarray(
        encoded.indices.fill_null(len(texts) - 1) if encoded.null_count else encoded.indices
    ), texts


def matches(texts: pa.Array, pattern: str) -> Array:
    """Which of `texts` hold a regular expression."""
    return np.asarray(pc.match_substring_regex(texts, pattern).fill_null(False))


def recoded(codes: Array, to: Array, names: pd.Index) -> pd.Categorical:
    """The Categorical in which code `i` has become `to[i]`."""
    narrow = to.astype(np.min_scalar_type(-len(names) - 2))
    return pd.Categorical.from_codes(narrow[codes], names, validate=False)


def merge_spellings(values: pd.Categorical) -> pd.Categorical:
    """Labels that differ only in letter case or spacing, all spelt as most of them are."""
    spelt = [" ".join(unicodedata.normalize("NFC", name).split()) for name in values.categories.tolist()]
    keys = [unicodedata.normalize("NFKC", name).casefold().rstrip(".") for name in spelt]
    counts = values.value_counts().tolist() if len(set(keys)) < len(keys) else [0] * len(keys)
    commonest = {key: name for _, name, key in sorted(zip(counts, spelt, keys, strict=True))}
    to, merged = pd.factorize(pd.Index([commonest[key] for key in keys]), sort=True)
    return recoded(values.codes, np.append(to, -1), merged)


@dataclass(frozen=True)
class Cells:
    """One column of a file: text, or floats where the file has types."""

    file: str
    name: str
    values: pa.ChunkedArray
    lines: Array
    missing: tuple[str, ...] = ()
    decimal: str | None = None
    """The decimal mark that the user stated."""
    usual_decimal: str | None = "."

    def refuse(self, bad: Array, problem: str) -> None:
        """Raise if any row is `bad`; `{}` in the message becomes those cells."""
        if bad.any():
            shown = pc.unique(self.values.take(np.flatnonzero(bad)[:1000])).to_pylist()[:3]
            cells = listing(f"'{str(cell).strip(SPACE)[:40]}'" for cell in shown)
            raise InputError(
                f"{place(self.file, self.lines[bad])}: '{self.name}' {problem.replace('{}', cells)}"
            )

    def _refuse_distinct(self, bad: Array, problem: str) -> None:
        if bad.any():
            self.refuse(bad[self._distinct[0]], problem)

    def clean(self, texts: pa.Array) -> pa.Array:
        """Without stray spaces or the marks that keep a cell text in a spreadsheet; null where missing."""
        texts = pc.utf8_trim(texts.cast(pa.string()), SPACE)
        if pc.any(pc.is_in(pc.utf8_slice_codeunits(texts, 0, 1), pa.array(["=", '"', "'"]))).as_py():
            texts = pc.replace_substring_regex(texts, r"""^=?"([^"]*)"$|^'([-=+@\d].*)""", r"\1\2")
        missing = pa.array([*MISSING, *(text.strip().lower() for text in self.missing)])
        return pc.if_else(pc.is_in(pc.utf8_lower(texts), missing), None, texts)

    @cached_property
    def _distinct(self) -> tuple[Array, pa.Array]:
        codes, texts = distinct(self.values)
        return codes, self.clean(texts)

    def _categorical(self, texts: pa.Array) -> pd.Categorical:
        errors = matches(texts, _SPREADSHEET_ERROR)
        self._refuse_distinct(errors, "holds a spreadsheet's error ({}). Correct it.")
        encoded = pc.dictionary_encode(texts)
        names = pd.Index(encoded.dictionary.to_pandas())
        return recoded(self._distinct[0], np.asarray(encoded.indices.fill_null(-1)), names)

    def text(self, *, ids: bool = False) -> pd.Categorical:
        """Ids or codes, as they are written."""
        texts = self._distinct[1]
        rounded = matches(texts, r"^\d([.,]\d+)?[eE]\+\d\d$")
        self._refuse_distinct(rounded, "has lost digits ({}). Export it again, with the column as text.")
        # 12.0 is a 12 that some program took for a number, unless it is a diagnosis beside 250.1.
        whole = matches(texts, r"^\d+\.0$")
        if whole.any() and (ids or whole.sum() == len(texts) - texts.null_count):
            texts = pc.replace_substring_regex(texts, r"^(\d+)\.0$", r"\1")
        return self._categorical(texts)

    def ids(self) -> pd.Categorical:
        """Ids, of which none is missing for being 999."""
        return replace(self, missing=()).text(ids=True)

    def labels(self) -> pd.Categorical:
        """Names of groups."""
        return merge_spellings(self._categorical(self._distinct[1]))

    def _among(self, *words: str) -> Array:
        return np.asarray(pc.is_in(pc.utf8_lower(self._distinct[1]), pa.array(words)))

    def not_flags(self) -> Array:
        """Which rows hold something other than yes or no."""
        rows, texts = self._distinct
        return np.asarray((~self._among(*YES, *NO) & np.asarray(texts.is_valid()))[rows])

    def flags(self) -> Array | None:
        """1 for yes and 0 for no; None if any cell is neither."""
        if self.not_flags().any():
            return None
        return np.asarray(np.select([self._among(*YES), self._among(*NO)], [1, 0], np.nan)[self._distinct[0]])

    def _plain_numbers(self) -> Array | None:
        """The values, if no cell has more than digits and the expected decimal mark, which Arrow can read."""
        typed, mark = pa.types.is_floating(self.values.type), self.decimal or self.usual_decimal
        if mark is None and not typed:
            return None
        values, filled, untidy = np.empty(len(self.values)), 0, bool(self.missing)
        for chunk in self.values.chunks:
            if mark == "," and not typed and holds(chunk, "."):
                return None
            for attempt in (untidy, True):
                cells = self.clean(chunk) if attempt else chunk
                cells = swapped(cells, ",", ".") if mark == "," and not typed else cells
                try:
                    values[filled : filled + len(chunk)] = np.asarray(cells.cast(pa.float64()))
                    break
                except pa.ArrowInvalid:
                    untidy = True
            else:
                return None
            filled += len(chunk)
        return None if np.isinf(values).any() else values

    @cached_property
    def _spelt_numbers(self) -> tuple[Array, Array, Array]:
        """For each distinct cell: its value, whether it is no number, and whether it could be two."""
        texts = self._distinct[1]
        texts = pc.if_else(pc.equal(texts, "None"), None, texts)
        if matches(texts, r"[^-\d.,]|-$").any():
            for pattern, plain in (
                (r"^\((.*)\)$|^([\d.,]+)-$|^[\x{2212}\x{2013}](.*)", r"-\1\2\3"),
                (r"\s*\p{Sc}\s*|[\x{a0}]+$", ""),
                (r"[ '\x{a0}\x{202f}\x{2009}\x{2019}](\d{3})\b", r"\1"),
            ):
                texts = pc.replace_substring_regex(texts, pattern, plain)
        point, comma = (matches(texts, _WITH_DECIMAL[mark]) for mark in ".,")
        shown = [mark for mark, only in ((".", point & ~comma), (",", comma & ~point)) if only.any()]
        mark = self.decimal or (shown[0] if len(shown) == 1 else None)
        if pa.types.is_floating(self.values.type):
            mark = "."
        unsure = np.zeros(len(texts), bool)
        if mark is None:
            mark = None if shown else self.usual_decimal
            unsure = point & comma & matches(texts, {".": ",", ",": r"\.", None: "[.,]"}[mark])
        as_point = pc.replace_substring(texts, ",", "")
        as_comma = pc.replace_substring(pc.replace_substring(texts, ".", ""), ",", ".")
        plain = pc.if_else(comma & (~point | (mark == ",")), as_comma, as_point)
        values = np.asarray(pc.if_else(point | comma, plain, None).cast(pa.float64()))
        return values, ~np.isfinite(values) & np.asarray(texts.is_valid()), unsure

    @cached_property
    def _numbers(self) -> Array | None:
        """The values; None if any cell is no number."""
        if (values := self._plain_numbers()) is not None:
            return values
        rows, (values, bad, unsure) = self._distinct[0], self._spelt_numbers
        if bad.any():
            return None
        self._refuse_distinct(unsure, "could be read two ways ({}). Add --decimal point or --decimal comma.")
        return np.asarray(values[rows])

    def holds_numbers(self) -> bool:
        return self._numbers is not None

    def numbers(self, expected: str = "a number") -> Array:
        """Floats, NaN where missing."""
        if (values := self._numbers) is None:
            self.refuse(
                self._spelt_numbers[1][self._distinct[0]],
                f"is not {expected} ({{}}). Correct it, or name it with --missing if it means an empty cell.",
            )
        assert values is not None
        # Among many amounts, none but a total is the sum of all the others.
        if len(values) > 10 and values[-1] >= np.fmax.reduce(values) and np.count_nonzero(values > 0) > 10:
            total = np.isclose(np.nansum(values[:-1]), values[-1], rtol=5e-3)
            last = np.arange(len(values)) == len(values) - 1
            self.refuse(last & total, "is the sum of the rows above ({}). Delete this row of totals.")
        return values

    def _zero_padded(self) -> bool:
        for chunk in self.values.chunks:
            first = byte_at(chunk, 0)
            if ((first > 0) & (first < ord("+")) | (first > ord("9"))).any():
                first = byte_at(chunk := pc.utf8_ltrim(chunk, SPACE + "=\"'"), 0)
            if ((first == ord("0")) & (byte_at(chunk, 1) - ord("0") < 10)).any():
                return True
        return False

    def covariate(self) -> Any:
        """Numbers if all cells are, and otherwise labels. Codes such as 06 are labels."""
        typed = pa.types.is_floating(self.values.type)
        if not typed and self._zero_padded():
            return self.labels()
        if typed or self.holds_numbers():
            return self.numbers()
        values, bad, _ = self._spelt_numbers
        words = {text.lower() for text in self._distinct[1].slice(0, 30).drop_null().to_pylist()}
        # Yes and no stay labels, unless they are spelt in several ways.
        several = (len(words) > 2 or words & {"true", "false"}) and not words & {"dead", "died", "alive"}
        if several and (flags := self.flags()) is not None:
            return flags
        # One stray word must not turn a column of ages into a hundred groups.
        if np.isfinite(values).sum() > max(10, bad.sum()):
            return self.numbers()
        return self.labels()


def is_coded(labels: pd.Categorical) -> bool:
    """Whether any label looks like a number, so that it must be declared a label."""
    return any(re.fullmatch(r"[\d.]+", name) for name in labels.categories[:1000])
