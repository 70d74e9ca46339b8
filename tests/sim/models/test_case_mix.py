import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from estimators import fit_phase_type
from sim.models import InputError, PhaseType, Population

PEOPLE = 3000


def correlated(kind, rng):
    """Covariates that go together, and a relative stay that depends on them all."""
    frailty = rng.normal(size=PEOPLE)
    a, b, c = (frailty + 0.6 * rng.normal(size=PEOPLE) for _ in range(3))
    if kind == "flags":
        return pd.DataFrame({"a": a > 0.5, "b": b > 0, "c": c > 1}), lambda t: np.exp(t.a * 1.0 + t.b + t.c)
    if kind == "numbers":
        return pd.DataFrame({"a": 75 + 9 * a, "b": b}), lambda t: np.exp(0.04 * t.a + 0.35 * t.b)
    if kind == "skewed":
        return pd.DataFrame({"a": np.exp(a), "b": b > 0}), lambda t: t.a**0.5 * (1 + t.b)
    ward = np.array(list("wxyz"))[np.digitize(a, [-1, 0, 1])]
    return pd.DataFrame({"a": ward, "b": 75 + 9 * b}), lambda t: (1 + 2 * (t.a == "z")) * np.exp(0.04 * t.b)


@pytest.mark.parametrize("kind", ["flags", "numbers", "skewed", "ward and age"])
def test_a_case_mix_keeps_its_correlations(kind):
    rng = np.random.default_rng(1)
    table, stay = correlated(kind, rng)
    population = Population.parse(Population.describe(table).to_data())
    cases, weights = population.cases()
    drawn = population.draw(100_000, rng)
    assert list(cases) == list(drawn) == list(table)
    assert weights @ stay(cases) == pytest.approx(stay(table).mean(), rel=0.02)
    assert stay(drawn).mean() == pytest.approx(stay(table).mean(), rel=0.025)
    independent = table.apply(lambda column: rng.permutation(column.to_numpy()))
    assert stay(independent).mean() < 0.92 * stay(table).mean()


@given(st.integers(0, 2**32), st.integers(12, 400))
def test_nobodys_extreme_is_kept(seed, people):
    rng = np.random.default_rng(seed)
    age = rng.normal(70, 8, people)
    table = pd.DataFrame(
        {"age": age, "score": age + rng.normal(0, 3, people), "sex": rng.choice(["F", "M"], people)}
    )
    table.loc[0] = 171.3, -43.7, "unique"
    population = Population.describe(table)
    cases = population.cases()[0]
    assert "unique" not in str(population.to_data())
    assert cases["age"].max() <= np.sort(table["age"])[-5] + 0.5
    assert cases["score"].min() >= np.sort(table["score"])[4] - 0.5


def test_a_saved_model_has_the_datas_mean_stay(tmp_path):
    rng = np.random.default_rng(2)
    frail = rng.random(2000) < 0.4
    dementia = rng.random(2000) < np.where(frail, 0.8, 0.05)
    los = rng.exponential(4 * 2.2**frail * 2.5**dementia)
    stays = pd.DataFrame({"los": los, "frail": frail.astype(int), "dementia": dementia.astype(int)})
    fit_phase_type(stays, phases=1, covariates="frail + dementia").model.save(tmp_path / "model.toml")
    assert PhaseType.load(tmp_path / "model.toml").law().mean() == pytest.approx(los.mean(), rel=0.01)


@pytest.mark.parametrize(
    ("covariates", "refused"),
    [
        ({"age": 5}, True),
        ({"age": 95}, False),
        ({"age": 750}, True),
        ({"ward": 4}, True),
        ({"male": 2}, True),
    ],
)
def test_values_far_from_the_data_are_refused(covariates, refused):
    rng = np.random.default_rng(3)
    columns = {"age": (60, 90), "ward": (1, 4), "male": (0, 2)}
    stays = pd.DataFrame({name: rng.integers(*limits, 300) for name, limits in columns.items()})
    model = fit_phase_type(
        stays.assign(los=rng.exponential(5, 300)), phases=1, covariates="age+ward+male"
    ).model
    if refused:
        with pytest.raises(InputError, match=f"{next(iter(covariates))} = .* is far outside"):
            model.law(covariates)
    else:
        assert model.law(covariates).mean() == pytest.approx(5, rel=0.4)
