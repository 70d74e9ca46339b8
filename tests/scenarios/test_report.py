from dataclasses import replace

import matplotlib
import numpy as np
import pandas as pd
import pytest

from scenarios.checks.check import Check
from scenarios.report import charts, numbers
from scenarios.report.disclosure import without_small_cells
from scenarios.report.drawing import svg
from scenarios.report.outcome import Figure, Grid, Outcome, Section
from scenarios.report.page import render

X = np.arange(4.0)
CHART = charts.Chart(
    "All marks",
    "Cost in $ and $",
    charts.Axis("Share", format=".0%"),
    [
        charts.Band(X, X / 8, X / 4),
        charts.Line(X, X / 6, label="<b>_ward", people=[9, 5, 4, 1]),
        charts.Points(X, X / 5, low=X / 6, high=X / 4, people=[9, 1, 9, 9]),
        charts.Bars(X, X / 9, people=[1, 2, 3, 4]),
        charts.Rule(y=0.5),
        charts.Periods([1], [2]),
        charts.Text(1, 0.5, "note", boxed=True),
        charts.Arrow((0, 0), (1, 0.5)),
    ],
)


def test_drawing_never_touches_matplotlibs_settings(monkeypatch):
    before = list(dict.items(matplotlib.rcParams))
    # Not even for a moment, since another thread may be drawing.
    monkeypatch.setattr(type(matplotlib.rcParams), "__setitem__", lambda *_: pytest.fail("a setting changed"))
    drawing = svg(CHART, 5)
    assert list(dict.items(matplotlib.rcParams)) == before
    assert drawing == svg(CHART, 5)
    assert ">Cost in $ and $<" in drawing
    assert ">&lt;b&gt;_ward<" in drawing


def test_points_and_rows_of_few_people_are_withheld():
    table = pd.DataFrame({"ward": ["a", "b", "c"]})
    blocks = [Figure("", [CHART]), Grid("Wards.", table, people=[20, 2, 0])]
    outcome = Outcome("", table, [Section("", blocks)], people={"results": [4, 5, 6]})
    safe = without_small_cells(outcome, 5)
    figure, grid = safe.sections[0].blocks
    _, line, points, rule, *_ = figure.charts[0].marks
    assert np.array_equal(line.x, [0, 1, np.nan, np.nan], equal_nan=True)
    assert (list(points.x), list(points.high)) == ([0, 2, 3], [0, 0.5, 0.75])
    assert rule == charts.Rule(y=0.5)
    assert (list(grid.table["ward"]), list(safe.results["ward"])) == (["a", "c"], ["b", "c"])
    assert "withheld" in grid.caption


def test_a_run_without_checks_says_so_and_earns_no_tick():
    def page(outcome):
        return render(outcome, {"title": "", "description": "", "seed": 1}, {}, "", {})

    unchecked = Outcome("An answer.", pd.DataFrame())
    assert unchecked.passed is None
    assert ("Nothing was checked." in page(unchecked), "✓" in page(unchecked)) == (True, False)
    assert "✓ 1 of 1 checks passed" in page(replace(unchecked, tests=[Check.near("right", 1, 1)]))


@pytest.mark.parametrize(
    ("values", "text"),
    [
        ((4.7123, 4.1, 5.3449), "4.71 days (4.1 to 5.34)"),
        ((1234.5, 0.000012345, np.inf), "1,234 days (at least 0.0000123)"),
        ((2, np.nan, np.nan), "2 days"),
    ],
)
def test_a_number_with_its_interval(values, text):
    assert numbers.with_interval(*values, unit="days") == text
