from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from estimators.core.formulas import Design
from estimators.core.tables import Table
from sim.core.errors import InputError

SCORES = [0, 1, 2, 3] * 10


@pytest.mark.parametrize(
    "column",
    [
        pd.Series(SCORES, dtype=object),
        pd.Series(map(Decimal, SCORES)),
        pd.Series([Decimal(0), 1, 2.0, np.int8(3)] * 10),
        pd.Series(map(Decimal, SCORES), dtype=pd.ArrowDtype(pa.decimal128(5, 1))),
    ],
)
def test_numbers_of_any_type_are_numbers(column):
    frame = pd.DataFrame({"score": column})
    design = Design.from_formula("score", Table("stays", frame))
    assert (design.terms, list(design.centre)) == (("score",), [1.5])
    assert frame["score"].dtype == column.dtype


def test_an_empty_cell_among_decimals_stays_empty_and_a_long_id_keeps_its_digits():
    table = Table("people", pd.DataFrame({"id": [10**20, 10**20 + 1], "x": [Decimal("1.5"), None]}))
    assert (table.frame["id"].nunique(), list(table.frame["x"].fillna(0))) == (2, [1.5, 0])


@pytest.mark.parametrize("dtype", [object, str])
def test_a_spreadsheets_error_is_no_label(dtype):
    frame = pd.DataFrame({"score": pd.Series([*SCORES, "#CALC!"]).astype(dtype)})
    with pytest.raises(InputError, match=r"row 40: 'score' .*#CALC!"):
        Design.from_formula("score", Table("stays", frame))


def test_a_number_too_large_to_square():
    with pytest.raises(InputError, match="row 1: 'cost' is over") as caught:
        Table("events", pd.DataFrame({"cost": [1, 1e300]})).numbers("cost")
    assert caught.value.key == "cost"
