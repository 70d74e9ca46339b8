import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special

from estimators.core.formulas import Design
from estimators.core.optimiser import Bounds, Score, maximise
from estimators.core.tables import People, Table
from sim.core.disclosure import min_cell
from sim.models import InputError

TABLE = Table(
    "people", pd.DataFrame({"age": [50, 61, 70, 85, 66, 90], "sex": list("FMFMMF"), "k": [1, 2, 3] * 2})
)


def logistic(x, y):
    def objective(beta):
        eta = x @ beta
        scores = x * (y - special.expit(eta))[:, None]
        return Score(np.sum(y * eta - np.logaddexp(0, eta)), scores.sum(axis=0), scores.T @ scores)

    return objective


def test_a_two_by_two_table_gives_its_odds_ratio_and_woolfs_error():
    x = np.column_stack([np.ones(100), np.repeat([0, 0, 1, 1], [30, 10, 20, 40])])
    top = maximise(logistic(x, np.repeat([0, 1, 0, 1], [30, 10, 20, 40])), np.array([9.0, -9]))
    assert top.converged
    assert top.x[1] == pytest.approx(np.log(6), abs=1e-3)
    assert np.sum(top.axes[:, 1] ** 2) == pytest.approx(1 / 30 + 1 / 10 + 1 / 20 + 1 / 40, rel=1e-3)


def test_bounds_give_the_constrained_top():
    rng = np.random.default_rng(1)
    x, y = rng.normal(size=(40, 6)), rng.normal(size=40)
    top = maximise(
        lambda b: Score(-np.sum((y - x @ b) ** 2) / 2, x.T @ (y - x @ b), x.T @ x), np.ones(6), Bounds(0.0)
    )
    expected = optimize.nnls(x, y)[0]
    np.testing.assert_allclose(top.x, expected, atol=1e-3)
    assert top.at_bound.tolist() == (expected == 0).tolist()


def test_a_likelihood_with_no_top_does_not_converge():
    assert not maximise(lambda x: Score(x[0], np.ones(1), np.ones((1, 1))), np.zeros(1)).converged


@pytest.mark.parametrize(
    ("formula", "terms"),
    [
        ("sex * age", ("sex[M]", "age", "sex[M]:age")),
        ("sex:age", ("sex[F]:age", "sex[M]:age")),
        ("C(k) + log(age)", ("k[2]", "k[3]", "log(age)")),
    ],
)
def test_formulas_expand_as_in_r(formula, terms):
    with min_cell(1):
        assert Design.from_formula(formula, TABLE).terms == terms


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("I(__import__('os').getcwd())", "not allowed in a formula"),
        ("{open('x')}", "not allowed in a formula"),
        ("age + I(2 * age)", "follows from the terms before it"),
        ("log(age - 50)", "row 0: .* has no finite value"),
        ("agee", "Did you mean 'age'"),
        ("*".join("abcdefghijklmnopqrstuvwxyz"), "limit of 200 terms"),
    ],
)
def test_bad_formulas_are_named(formula, message):
    with pytest.raises(InputError, match=message):
        Design.from_formula(formula, TABLE)


def test_a_stray_word_does_not_turn_ages_into_categories():
    with pytest.raises(InputError, match=r"row 30: 'age' is not a number \(old\)"):
        Design.from_formula("age", Table("people", pd.DataFrame({"age": [*map(str, range(30)), "old"]})))


def test_tables_are_joined_on_id():
    people = People.read(pd.DataFrame({"id": ["b", "a"], "exit": [5, 6]}))
    assert people.locate(Table("events", pd.DataFrame({"id": ["a", "b", "a"]}))).tolist() == [1, 0, 1]
    with pytest.raises(InputError, match="events, row 1: this 'id' is not in people"):
        people.locate(Table("events", pd.DataFrame({"id": ["a", "c"]})))
