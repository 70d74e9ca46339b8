import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from estimators.core.distinct import distinct_rows


@given(st.lists(st.tuples(st.integers(0, 2), st.just(7), st.integers(-1, 1)), max_size=30), st.booleans())
def test_rows_are_numbered_as_a_dictionary_would_number_them(rows, sort):
    expected = sorted(set(rows)) if sort else list(dict.fromkeys(rows))
    number, example = distinct_rows(len(rows), np.reshape(rows, (-1, 3)).T, sort=sort)
    assert [rows[i] for i in example] == expected
    assert [expected[i] for i in number] == rows


def test_missing_values_are_alike_and_no_columns_make_one_row():
    assert distinct_rows(3, [np.array([np.nan, 1, np.nan])]).number.tolist() == [0, 1, 0]
    assert distinct_rows(3, []).example.tolist() == [2]
