from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from estimators.core.tables import TableError
from estimators.mortality.estimator import claims_features

PEOPLE = pd.DataFrame({"id": ["c", "a", "b"], "exit": [1200, 1200, 500], "died": [0, 0, 1]})


def features(lines, index_time=730, follow_up=2):
    events = pd.DataFrame(lines, columns=["id", "time", "kind", "code", "cost"])
    matrix, columns = claims_features(events, PEOPLE, index_time, follow_up)
    assert matrix.shape == (len(PEOPLE), len(columns))
    cells = matrix.tocoo()
    return {
        (PEOPLE["id"][i], *columns.iloc[j]): value
        for i, j, value in zip(cells.row, cells.col, cells.data, strict=True)
    }


def of(found, kind, code=""):
    return {
        (id, measure, year): v for (id, k, c, measure, year), v in found.items() if (k, c) == (kind, code)
    }


def test_windows_worked_by_hand():
    found = features(
        [
            ("a", 365, "drug", "007", 10.0),
            ("b", 500, "visit", "007", 3.0),
            ("a", 730, "drug", "007", 99.0),
            ("a", 0, "drug", "7", 1.0),
            ("b", 501, "visit", None, 99.0),
            ("a", 729.5, "drug", None, None),
            ("a", -0.5, "drug", "7", 99.0),
            ("a", 364.9, "visit", "", 5.0),
        ]
    )
    assert of(found, "drug", "007") == {("a", "count", 1): 1, ("a", "cost", 1): 10}
    assert of(found, "drug", "7") == {("a", "count", 2): 1, ("a", "cost", 2): 1}
    assert of(found, "visit", "007") == {("b", "count", 1): 1, ("b", "cost", 1): 3}
    assert of(found, "drug") == {
        ("a", "count", 1): 2, ("a", "cost", 1): 10, ("a", "count", 2): 1, ("a", "cost", 2): 1
    }  # fmt: skip
    assert of(found, "visit") == {
        ("a", "count", 2): 1, ("a", "cost", 2): 5, ("b", "count", 1): 1, ("b", "cost", 1): 3
    }  # fmt: skip


def test_a_reversal_cancels_its_claim_once_it_is_known():
    lines = [("a", 100, "drug", "1", 40.0), ("a", 360, "drug", "1", 40.0), ("a", 370, "drug", "1", -40.0)]
    assert features(lines) == features(lines[:1])
    assert features(lines, 365, 1) == features(lines[:2], 365, 1)
    assert of(features(lines, 365, 1), "drug") == {("a", "count", 1): 2, ("a", "cost", 1): 80}


def test_a_part_refund_lowers_the_cost_and_not_the_count():
    found = features([("a", 400, "drug", "1", 40.0), ("a", 400, "drug", "1", -15.0)])
    assert of(found, "drug") == {("a", "count", 1): 1, ("a", "cost", 1): 25}


def lines(times, costs=(-20.0, 0.0, 5.0, 20.0), kinds="xy", codes=("0", "00", "1", None)):
    fields = [st.sampled_from(values) for values in ("abc", kinds, codes, costs)]
    return st.lists(st.tuples(fields[0], times, *fields[1:]), max_size=40)


TIMES = st.sampled_from([0, 364, 365, 500, 729]) | st.floats(-50, 729.999)


@given(lines(TIMES), lines(st.just(730) | st.floats(730, 1200), kinds="axz", codes=("0", "new", None)))
def test_nothing_at_or_after_the_index_date_changes_a_feature(past, future):
    reversals = [(id, 730, kind, code, -cost) for id, _, kind, code, cost in past]
    assert features(future + past + reversals) == features(past)


@given(lines(TIMES), st.randoms())
def test_the_order_of_rows_changes_nothing(claims, random):
    assert features(random.sample(claims, len(claims))) == features(claims)


@given(lines(st.integers(-50, 1200), costs=(0.0, 5.0, 20.0)), st.integers(1, 3))
def test_features_equal_a_plain_tally(claims, years):
    tally = Counter()
    for id, time, kind, code, cost in claims:
        for year in range(1, years + 1):
            if 900 - 365 * year <= time < 900 - 365 * (year - 1) and not (id == "b" and time > 500):
                for item in {(kind, ""), (kind, code or "")}:
                    tally[id, *item, "count", year] += 1
                    tally[id, *item, "cost", year] += cost
    assert features(claims, 900, years) == dict(+tally)


def test_categories_in_any_order_equal_text():
    events = pd.DataFrame(
        {"id": list("abca"), "time": 400, "kind": list("yxxy"), "code": ["2", None, "01", "1"]}
    )
    coded = events.astype({c: pd.CategoricalDtype([*"zyx21", "01"]) for c in ("kind", "code")})
    (plain, names), (other, other_names) = (claims_features(table, PEOPLE, 730) for table in (events, coded))
    pd.testing.assert_frame_equal(names, other_names)
    np.testing.assert_array_equal(plain.toarray(), other.toarray())


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (("z", 1, "drug", "1", 1.0), "this 'id' is not in people"),
        (("a", 1, None, "1", 1.0), "row 0: 'kind' is empty"),
        (("a", 1, "drug", "1", -1e20), "'cost' is over 1e"),
        (("a", None, "drug", "1", 1.0), "'time' is empty"),
        (("a", 1, "drug", "1", "free"), r"'cost' is not a number \(free\)"),
    ],
)
def test_bad_lines_are_named(line, message):
    with pytest.raises(TableError, match=message):
        features([line])
