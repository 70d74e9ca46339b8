"""Performance measures as a table for a paper, in LaTeX and Markdown."""

import re
from collections.abc import Sequence

import pandas as pd

from scenarios.report.performance import performance_grid
from sim.core.errors import InputError, suggest

USUAL = ("bias", "empirical_se", "model_se", "coverage", "interval_width", "rejection_rate", "failure_rate")
CAPTION = "Performance of each method. Monte Carlo errors are in brackets."
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "\n": " "}
_LATEX |= {sign: f"\\{sign}" for sign in "&%$#_{}"}


def paper_table(results: pd.DataFrame, measures: Sequence[str] = USUAL) -> pd.DataFrame:
    """A row for each setting, estimand and method, with cells such as `0.012 (0.003)`.

    results: a study's, or the table from `performance`.
    measures: the columns. One that has nothing to show is left out.
    """
    known = list(results["measure"].unique())
    for measure in measures:
        if measure not in (*known, *USUAL):
            raise InputError(f"there is no measure '{measure}'.", suggest(measure, known), key="measures")
    keys = list(results.columns[: results.columns.get_loc("truth")])
    if not keys:
        results = results.assign(method="")
        keys = ["method"]
    rows = results.astype(dict.fromkeys(keys, object))
    rows[keys] = rows[keys].where(rows[keys].notna(), "").astype(str)
    table = performance_grid("", rows, keys, measures).table
    if "Truth" in table:
        table["Truth"] = table["Truth"].map("{:.4g}".format, na_action="ignore")
    return table.astype(object).fillna("")


def _cells(table: pd.DataFrame) -> list[list[str]]:
    return [[str(cell) for cell in row] for row in [table.columns, *table.to_numpy()]]


def as_latex(table: pd.DataFrame) -> str:
    """A table that needs the packages booktabs and longtable."""
    escapes = str.maketrans(_LATEX)
    header, *rows = (" & ".join(cell.translate(escapes) for cell in row) + r" \\" for row in _cells(table))
    labels = next((i for i, name in enumerate(table) if name == "Method"), 0) + 1
    columns = "l" * labels + "r" * (len(table.columns) - labels)
    top = [rf"\begin{{longtable}}{{{columns}}}", rf"\caption{{{CAPTION}}} \\", r"\toprule", header]
    return "\n".join([*top, r"\midrule", r"\endhead", *rows, r"\bottomrule", r"\end{longtable}", ""])


def as_markdown(table: pd.DataFrame) -> str:
    """A pipe table, which pandoc turns into Word's."""
    escaped = [
        [re.sub(r"([\\|*_<>`\[$])", r"\\\1", " ".join(cell.split())) for cell in row] for row in _cells(table)
    ]
    header, *rows = (f"| {' | '.join(row)} |" for row in escaped)
    return "\n".join([header, "|---" * len(table.columns) + "|", *rows, "", CAPTION, ""])
