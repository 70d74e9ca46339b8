"""A column's cells as numbers, text or labels. Each distinct spelling is worked out once."""

import re
import unicodedata
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from scenarios.files.layout import SPACE, place
from sim.models.errors import InputError, listing
from sim.models.spec import Array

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
    return np.asarray(encoded.indices.fill_null(len(texts) - 1)), texts


def matches(texts: pa.Array, pattern: str) -> Array:
    """Which of `texts` hold a regular expression."""
    return np.asarray(pc.match_substring_regex(texts, pattern).fill_null(False))


def merge_spellings(values: pd.Categorical) -> pd.Categorical:
    """Labels that differ only in letter case or spacing, all spelt as most of them are."""
    counts = np.bincount(values.codes + 1, minlength=len(values.categories) + 1)[1:]
    names = [" ".join(unicodedata.normalize("NFC", name).split()) for name in values.categories.tolist()]
    commonest = {name.casefold(): name for _, name in sorted(zip(counts.tolist(), names, strict=True))}
    codes, merged = pd.factorize(pd.Index([commonest[name.casefold()] for name in names]), sort=True)
    return pd.Categorical.from_codes(np.append(codes, -1)[values.codes], merged, validate=False)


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
        rows = self._distinct[0]
        self.refuse(matches(texts, _SPREADSHEET_ERROR)[rows], "holds a spreadsheet's error ({}). Correct it.")
        encoded = pc.dictionary_encode(texts)
        codes = np.asarray(encoded.indices.fill_null(-1))[rows]
        return pd.Categorical.from_codes(codes, pd.Index(encoded.dictionary.to_pandas()), validate=False)

    def text(self) -> pd.Categorical:
        """Codes, exactly as they are written."""
        rows, texts = self._distinct
        rounded = matches(texts, r"^\d([.,]\d+)?[eE]\+\d\d$")
        self.refuse(
            rounded[rows], "has lost digits ({}). Export it again, with the column formatted as text."
        )
        return self._categorical(texts)

    def ids(self) -> pd.Categorical:
        """Ids: text, in which 12.0 is the 12 that a program took for a number."""
        ids = self.text()
        if matches(texts := self._distinct[1], r"^\d+\.0$").any():
            return self._categorical(pc.replace_substring_regex(texts, r"^(\d+)\.0$", r"\1"))
        return ids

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
        """The values, if Arrow can read every cell and a point can only be a decimal point."""
        typed = pa.types.is_floating(self.values.type)
        if self.missing or not (typed or (self.decimal or self.usual_decimal) == "."):
            return None
        try:
            empty = False if typed else pc.equal(self.values, "")
            values: Array = pc.if_else(empty, None, self.values).cast(pa.float64()).to_numpy()
        except pa.ArrowInvalid:
            return None
        return None if np.isinf(values).any() else values

    @cached_property
    def _spelt_numbers(self) -> tuple[Array, Array, Array]:
        """For each distinct cell: its value, whether it is no number, and whether it could be two."""
        texts = self._distinct[1]
        texts = pc.if_else(pc.equal(texts, "None"), None, texts)
        if matches(texts, r"[^-\d.,]").any():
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
        self.refuse(unsure[rows], "could be read two ways ({}). Add --decimal point or --decimal comma.")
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
        if len(values) and np.count_nonzero(values > 0) > 10 and values[-1] >= np.nanmax(values):
            total = np.isclose(np.nansum(values[:-1]), values[-1], rtol=1e-5)
            last = np.arange(len(values)) == len(values) - 1
            self.refuse(last & total, "is the sum of the rows above ({}). Delete this row of totals.")
        return values

    def covariate(self) -> Any:
        """Numbers if all cells are, and otherwise labels. Codes such as 06 are labels."""
        typed = pa.types.is_floating(self.values.type)
        if not typed:
            trimmed = pc.utf8_ltrim(self.values, SPACE + "=\"'")
            if pc.any(pc.and_(pc.greater_equal(trimmed, "00"), pc.less(trimmed, "0:"))).as_py():
                return self.labels()
        if typed or self._numbers is not None:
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
