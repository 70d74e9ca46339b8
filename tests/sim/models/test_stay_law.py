import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, linalg, stats

from sim.models import InputError, PhaseType

VALUES = json.loads(Path(__file__).with_name("phase_type_values.json").read_text("utf-8"))["cases"]
ALPHA = np.array([0.6, 0.4, 0])
T = np.array([[-0.9, 0.5, 0.1], [0.2, -0.5, 0.1], [0.05, 0, -0.15]])
EXITS = {"died": [0.3, 0, 0.02], "home": [0, 0.2, 0.08]}
LAW = PhaseType.from_matrix(ALPHA, T, EXITS).law()


def density(t, exit):
    return ALPHA @ linalg.expm(T * t) @ EXITS[exit]


def integral(function, start, end):
    return integrate.quad(function, start, end, epsabs=1e-13, epsrel=1e-11, limit=200)[0]


@pytest.mark.parametrize("name", VALUES)
@pytest.mark.parametrize("function", ["pdf", "cdf", "sf"])
def test_stiff_and_erlang_laws_match_sixty_digit_values(name, function):
    case = VALUES[name]
    law = PhaseType.from_matrix(case["alpha"], case["T"]).law()
    np.testing.assert_allclose(getattr(law, function)(case["x"]), case[function], rtol=1e-11)


def test_an_erlang_is_a_gamma():
    law, gamma = PhaseType.coxian([0.5, 0.5], [0, 0, 0.5]).law(), stats.gamma(3, scale=2)
    shares = [0, 1e-14, 0.01, 0.5, 0.95, 1 - 1e-10, 1]
    np.testing.assert_allclose(law.quantile(shares), gamma.ppf(shares), rtol=1e-9)
    assert [law.moment(3), law.sd()] == pytest.approx([gamma.moment(3), gamma.std()])
    assert [law.pdf(-1), law.cdf(-1), law.sf(-1), law.cdf(np.inf)] == pytest.approx([0, 0, 1, 1])


def test_compliance_by_exit_is_the_integral_of_the_density():
    table = LAW.compliance({"died": 3, "home": 11})
    for exit, target in table["target"].items():
        met, missed = (
            integral(lambda t, e=exit: density(t, e), *span) for span in [(0, target), (target, 900)]
        )
        assert table.loc[exit, ["met", "missed", "met_given_exit"]].tolist() == pytest.approx(
            [met, missed, met / (met + missed)]
        )
    assert LAW.compliance(5)["met"].sum() == pytest.approx(1 - ALPHA @ linalg.expm(T * 5) @ np.ones(3))


def test_given_days_spent_and_exit():
    law, mass = LAW.given(spent=4, exit="home"), integral(lambda t: density(t, "home"), 4, 900)
    assert law.pdf([3, 9]) == pytest.approx([0, density(9, "home") / mass])
    assert law.cdf(9) == pytest.approx(integral(lambda t: density(t, "home"), 4, 9) / mass)
    assert law.moment(2) == pytest.approx(integral(lambda t: t**2 * density(t, "home"), 4, 900) / mass)
    assert law.cdf(law.quantile(0.9)) == pytest.approx(0.9)


def test_a_stay_whose_chance_underflows_still_has_a_future():
    assert PhaseType.coxian([1], [1, 0.25]).law().given(spent=20_000).mean() == pytest.approx(20_004)


def test_a_case_mix_is_reweighted_by_the_days_spent():
    model = PhaseType.parse({"rates": {"in": {"discharged": {"base": 0.1, "effects": {"fit": np.log(5)}}}}})
    law = model.law({"fit": {"bernoulli": 0.25}})
    assert law.mean() == pytest.approx(0.75 * 10 + 0.25 * 2)
    slow, quick = 0.75 * np.exp(-0.3), 0.25 * np.exp(-1.5)
    assert law.given(spent=3).mean() == pytest.approx(3 + (10 * slow + 2 * quick) / (slow + quick))
    assert model.law(pd.DataFrame({"fit": [0, 0, 1, 0]})).cdf(4) == pytest.approx(law.cdf(4))


def test_counts_and_occupancy_under_poisson_arrivals():
    counts = LAW.counts(6, rate=2, days=20).loc[20]
    assert counts["missed"].sum() == pytest.approx(2 * 20 * ALPHA @ linalg.expm(T * 6) @ np.ones(3))
    for column, span in [("met_so_far", (0, 6)), ("missed_so_far", (6, 20))]:
        assert counts.loc["home", column] == pytest.approx(
            2 * integral(lambda t: (20 - t) * density(t, "home"), *span)
        )
    assert LAW.occupancy(2, 7) == pytest.approx(
        2 * integral(lambda t: ALPHA @ linalg.expm(T * t) @ np.ones(3), 0, 7)
    )
    assert LAW.occupancy(2) == pytest.approx(2 * ALPHA @ np.linalg.solve(-T, np.ones(3)))


def test_entry_by_diagnosis_and_age():
    entry = {
        "by": "kind",
        "cases": {"a": "S1", "b": {"cloglog": {"S1": {"Intercept": -2, "z": 0.08}}, "rest": "S2"}},
    }
    model = PhaseType.parse({"rates": {"S1": {"discharged": 0.1}, "S2": {"discharged": 1}}, "entry": entry})
    minor = np.exp(-np.exp(-2 + 0.8))
    assert model.law({"kind": "b", "z": 10}).mean() == pytest.approx(10 * (1 - minor) + minor)
    with pytest.raises(InputError, match="no kind 'c'"):
        model.law({"kind": "c", "z": 10})


def test_rounded_shares_are_accepted():
    model = PhaseType.from_matrix([0.33, 0.33, 0.33], -np.diag([1.0, 2, 4]))
    assert model.law().mean() == pytest.approx(1.75 / 3)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"rates": {"A": {"B": 1, "discharged": 1}, "B": {"C": 1}, "C": {"B": 1}}}, "no way out of 'B'"),
        ({"rates": {"A": {"discharged": 0}}}, "no way out of 'A'"),
        ({"rates": {"A": {"dischraged": 1}}}, "Did you mean 'discharged'"),
        ({"rates": {"A": {"discharged": -1}}}, "rates.A.discharged.base"),
        ({"rates": {"A": {"discharged": 1}}, "entry": {"A": 0.8}}, "sum to 0.8"),
        ({"rate": {"A": {"discharged": 1}}}, "unknown key 'rate'. Did you mean 'rates'"),
    ],
)
def test_a_bad_model_names_its_fault(data, message):
    with pytest.raises(InputError, match=message):
        PhaseType.parse(data)
