"""Whether a column of no stated type holds numbers or labels."""

import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from scenarios.files.buffers import byte_at, is_digit
from scenarios.files.cells import Cells
from scenarios.files.numbers import matches
from scenarios.files.sheet import SPACE, words_of
from sim.core.errors import Option
from sim.core.spec import Array

FEW_VALUES = 10
"""Assumed: a column with no more distinct values than this may well be a list of groups."""
_QUANTITY = re.compile("age|weight|height|count|number|score|index|days|months|years|dose|amount|cost|size")
_CODE = re.compile("code|cd|id|group|grp|band|type|class|category|state|county|region|zip|postcode|site")
_OR_MORE = r"(?i)^(?:(?:>=|≥) ?(\d+)|(\d+) ?(?:\+|plus|(?:and|or|&) (?:over|older|more|above)))$"
_OVER = r"(?i)^(?:>|over) ?(\d+)$"
_UNDER = r"(?i)^(?:<|under) ?(\d+)$"
_WITH_UNIT = r"^(?P<number>[-\d.,]*\d)(?P<unit> ?%| [A-Za-z/]+|[a-z]{2,}|[yY])$"


class Typed(NamedTuple):
    """A column's floats or labels, and what was assumed to get them."""

    values: Any
    warning: str = ""


def is_coded(labels: pd.Categorical) -> bool:
    """Whether any label looks like a number, so that it must be declared a label."""
    return any(re.fullmatch(r"[\d.]+", name) for name in labels.categories[:1000])


def _either_type(name: str) -> str:
    return f"{Option('types', f'{name}=number')} or {Option('types', f'{name}=label')}"


def _starts_with_zero(chunk: pa.Array) -> bool:
    first = byte_at(chunk, 0)
    if not is_digit(first).all():
        chunk = pc.utf8_ltrim(chunk, SPACE + "=\"'")
        first = byte_at(chunk, 0)
    zero = first == ord("0")
    return bool(zero.any() and (zero & is_digit(byte_at(chunk, 1))).any())


def _zero_padded(cells: Cells) -> bool:
    if cells.is_numeric:
        return False
    return any(map(_starts_with_zero, cells.values.chunks if cells.is_text else [cells.spellings]))


def _are_padded_codes(cells: Cells, name: str) -> bool:
    """Whether the column has numbers such as 06 that are codes, as its name or its few values show."""
    words = [*words_of(cells.name), *words_of(name)]
    if any(map(_CODE.fullmatch, words)):
        return _zero_padded(cells)
    if any(map(_QUANTITY.fullmatch, words)) or not _zero_padded(cells):
        return False
    if not cells.holds_numbers() or np.isfinite(cells.spelt.values).sum() <= FEW_VALUES:
        return True
    cells.refuse_spellings(
        matches(cells.spellings, r"^0\d"),
        "has leading zeros ({}), and could hold quantities or codes.",
        f"Give {_either_type(name)}.",
    )
    return False


def _bounds(cells: Cells, pattern: str) -> Array:
    """The number in each spelling that fits `pattern`; NaN for the others."""
    digits = pc.replace_substring_regex(cells.spellings, pattern, r"\1\2" if pattern == _OR_MORE else r"\1")
    return np.asarray(pc.if_else(matches(cells.spellings, pattern), digits, None).cast(pa.float64()))


def _with_open_ends(cells: Cells) -> Typed | None:
    """Numbers whose extremes are pooled, as `90+`, `>89` and `<1` are; None for any other column."""
    spelt = cells.spelt
    plain = spelt.values[np.isfinite(spelt.values)]
    if len(plain) <= FEW_VALUES and not any(map(_QUANTITY.fullmatch, words_of(cells.name))):
        return None
    step = 1 if (plain % 1 == 0).all() else 0
    top = np.fmin(_bounds(cells, _OR_MORE), _bounds(cells, _OVER) + step)
    bottom = _bounds(cells, _UNDER) - step
    ends = np.select([top >= plain.max(), bottom <= plain.min()], [top, bottom], np.nan)
    if np.isnan(ends).all():
        return None
    values = cells.spread(spelt._replace(values=np.fmin(spelt.values, ends), bad=spelt.bad & np.isnan(ends)))
    return Typed(values, f"'{cells.name}' has open-ended values, such as 90+, which are read as their bound.")


def _with_one_unit(cells: Cells) -> Array | None:
    """Numbers that all end in the same unit, as `70 kg` does; None for any other column."""
    parts = pc.extract_regex(cells.spellings, _WITH_UNIT)
    if parts.null_count > cells.spellings.null_count:
        return None
    units = {
        unit.strip().lower().removesuffix("s")
        for unit in pc.struct_field(parts, "unit").drop_null().to_pylist()
    }
    if len(units) != 1:
        return None
    return cells.spread(cells.as_numbers(pc.struct_field(parts, "number")))


def _mixed_flags(cells: Cells) -> bool:
    """Yes and no stay labels, unless they are true and false, or are spelt in several ways."""
    words = {text.lower() for text in cells.spellings[:30].drop_null().to_pylist()}
    return cells.holds_flags() and (len(words) > 2 or bool(words & {"true", "false"}))


def numbers_or_labels(cells: Cells, name: str) -> Typed:
    """Numbers if the cells are, and otherwise labels. `name` is what the caller calls the column."""
    if _are_padded_codes(cells, name):
        return Typed(cells.labels())
    if cells.holds_numbers() or cells.is_numeric:
        return Typed(cells.numbers())
    if _mixed_flags(cells):
        return Typed(cells.flags())
    with_unit = _with_one_unit(cells)
    if with_unit is not None:
        return Typed(with_unit)
    if not cells.mostly_numbers():
        return Typed(cells.labels())
    open_ended = _with_open_ends(cells)
    if open_ended is not None:
        return open_ended
    # A stray word must not turn a quantity into groups; but 1, 2, 3 and 3a are groups.
    bad = cells.spelt.bad
    is_word = bad & ~matches(cells.spellings, r"^\w?\d+\w?$|^\d+\+$")
    numbers = np.isfinite(cells.spelt.values).sum()
    if numbers > FEW_VALUES or (numbers > 2 and is_word.any()):
        remedy = f"{cells.or_missing(bad)} If these are groups, give {Option('types', f'{name}=label')}."
        cells.refuse_spellings(bad, "is not a number ({}).", remedy)
    return Typed(cells.labels())


def numbers_or_bounds(cells: Cells) -> Array:
    """Floats or, where any cell is an upper bound, objects among which those are texts such as `<0.5`."""
    if cells.holds_numbers():
        return cells.numbers()
    is_bound = matches(cells.spellings, "^<")[cells.codes]
    values = cells.spread(cells.as_numbers(pc.replace_substring_regex(cells.spellings, "^<=? ?", "")))
    mixed = values.astype(object)
    mixed[is_bound] = [f"<{value!r}" for value in values[is_bound].tolist()]
    return mixed
