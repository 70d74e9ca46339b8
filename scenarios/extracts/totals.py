"""Rows that call themselves totals or averages. The word is not enough: "Total" is also an operation."""

import re

import numpy as np
import pandas as pd

from scenarios.files.body import CAPTION
from scenarios.files.reading import OpenFile
from scenarios.files.sheet import filled
from sim.core.spec import Array

_SUM = r"(?i)total|totaal|sum|somme|gesamt"
_STATISTICS = ["sum", "count", "mean", "median", "min", "max"]
SHORT_BLOCK = 5
"""A row may equal the sum of fewer rows than this by chance."""


def _is_unlike_the_data(file: OpenFile) -> Array:
    """Which captioned rows fill fewer cells than any other, or have words where the others have an id."""
    captions = file.sheet.captions
    rows = [filled(row) for row in file.sheet.head]
    rows = [
        cells
        for cells in rows
        if not re.search(CAPTION, cells[0]) and (len(cells) > 1 or len(file.header) < 3)
    ]
    if not rows:
        return np.zeros(len(captions.lines), bool)
    all_numbered = all(re.search(r"\d", cells[0]) for cells in rows if len(cells) > 1 or len(file.header) < 2)
    return np.asarray((captions.cells < min(map(len, rows))) | all_numbered)


def _summarises(values: Array, captioned: Array, is_sum: Array) -> Array:
    """Which captioned rows hold a statistic of all the other rows, or of the block above or below them."""
    own = values[captioned]
    block = np.cumsum(~captioned & np.append(True, captioned[:-1]))
    others = pd.Series(values[~captioned])
    by_block = others.groupby(block[~captioned]).agg(_STATISTICS)
    above, below = by_block.reindex(block[captioned]), by_block.reindex(block[captioned] + 1)
    overall = others.agg(_STATISTICS).to_frame().T
    # A figure may have been rounded to a whole number, or to one decimal.
    slack = np.where(own % 1 == 0, 0.5, 0.051)
    found, by_chance = np.zeros(len(own), bool), np.zeros(len(own), bool)
    for table in (above, below, overall):
        equal = np.abs(table.to_numpy(float) - own[:, None]) <= slack[:, None]
        equal = np.where(is_sum, equal[:, :2].any(axis=1), equal.any(axis=1))
        is_long = table["count"].to_numpy() >= SHORT_BLOCK
        found |= equal & is_long
        by_chance |= equal
    return by_chance if by_chance.mean() > 0.9 else found


def rows_of_totals(file: OpenFile) -> Array:
    """Which rows of the file's sheet are captioned, and have the shape or the arithmetic of a summary."""
    sheet = file.sheet
    captioned = np.zeros(len(sheet.lines), bool)
    if not len(sheet.captions.lines):
        return captioned
    captioned[np.searchsorted(sheet.lines, sheet.captions.lines)] = True
    texts = pd.Series(sheet.captions.texts, dtype=str).str.casefold()
    evidence = _is_unlike_the_data(file)
    if not evidence.all() and not captioned.all():
        is_sum = texts.str.contains(_SUM).to_numpy(bool)
        for cells in map(file.cells_at, sheet.columns):
            values = cells.spelt.values[cells.codes]
            if len(np.unique(values[~np.isnan(values)][:1000])) > 2:
                evidence = evidence | _summarises(values, captioned, is_sum)
    # A word that most of its rows bear as data is a label, even where one of them happens to add up.
    is_total = pd.Series(evidence).groupby(texts).transform("mean").to_numpy() > 0.5
    captioned[captioned] = is_total & ~np.isin(sheet.captions.lines, file.settings.keep_lines)
    return captioned
