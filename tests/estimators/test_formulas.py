from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from estimators.core.formulas import Design
from estimators.core.tables import Table
from sim.core.terms import design
from sim.models import InputError

AGE = np.arange(40.0, 100)
FRAME = pd.DataFrame({"age": AGE, "ward": list("abc") * 20, "k": [1, 2, 3] * 20, "a^b c": AGE})


def columns(formula, frame=FRAME):
    return design(Design.from_formula(formula, Table("stays", frame)).terms, frame)


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("I(age^2)", AGE**2),
        ("I((age - 70)^2 / 10)", (AGE - 70) ** 2 / 10),
        ("I(2 * age^2 + 1)", 2 * AGE**2 + 1),
        ("I(-age^2)", -(AGE**2)),
        ("~ np.log(age)", np.log(AGE)),
        ("`a^b c`", AGE),
    ],
)
def test_a_caret_is_a_power_with_the_precedence_that_it_has_in_r(formula, expected):
    np.testing.assert_allclose(columns(formula)[:, 0], expected)


@pytest.mark.parametrize(
    ("formula", "terms"),
    [
        ("factor(k)", ("k[2]", "k[3]")),
        ("as.factor(k)", ("k[2]", "k[3]")),
        ("C(k, Treatment(2))", ("k[1]", "k[3]")),
        ('C(ward, Treatment("b"))', ("ward[a]", "ward[c]")),
        ("C(ward, Treatment(reference='c'))", ("ward[a]", "ward[b]")),
        ('relevel(factor(ward), ref="b")', ("ward[a]", "ward[c]")),
        ("poly(age, 2, raw=TRUE)", ("age", "I(age ** 2)")),
        ("(age + k)^2", ("age", "k", "age:k")),
    ],
)
def test_formulas_are_read_as_r_and_statsmodels_read_them(formula, terms):
    assert Design.from_formula(formula, Table("stays", FRAME)).terms == terms


@pytest.mark.parametrize("formula", ["poly(age, 3)", "poly(`a^b c`, degree=3)", "poly(age / 10 - 9, 3)"])
def test_a_polynomial_spans_the_powers(formula):
    basis = np.column_stack([np.ones(60), columns(formula)])
    cubic = 1 + AGE - AGE**2 / 50 + AGE**3 / 900
    assert basis.shape[1] == 4
    np.testing.assert_allclose(basis @ np.linalg.lstsq(basis, cubic)[0], cubic)


@pytest.mark.parametrize("kind", [int, float, Decimal])
def test_numbers_of_any_type_are_numbers(kind):
    frame = pd.DataFrame({"k": pd.Series([kind(k) for k in FRAME["k"]], dtype=object)})
    np.testing.assert_allclose(
        columns("k + log(k)", frame), np.column_stack([FRAME["k"], np.log(FRAME["k"])])
    )
    assert Design.from_formula("C(k)", Table("stays", frame)).terms == ("k[2]", "k[3]")


@pytest.mark.parametrize(
    ("formula", "values", "message"),
    [
        ("k", [1, 2, "two"], r"'k' is not a number \(two\)"),
        ("k", ["1", "2", "#CALC!"], r"spreadsheet's error \(#CALC!\)"),
        ("C(k, Treatment('z'))", list("abc"), "no level 'z'"),
        ("poly(k, 40)", [1, 2, 3], "degree of 1 to 6"),
        ("C(k, Sum)", [1, 2, 3], "Cannot read"),
    ],
)
def test_what_cannot_be_read_is_named(formula, values, message):
    with pytest.raises(InputError, match=message):
        columns(formula, pd.DataFrame({"k": values * 20}))
