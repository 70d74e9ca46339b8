import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

from sim.models import InputError, ParametricStay, PhaseType, load_stay
from sim.models.stays.durations import Duration

SCIPY = {"lognormal": stats.lognorm, "gamma": stats.gamma, "log_logistic": stats.fisk}
CALIBRATION = {"model_days": [1, 3, 3.5, 12, 60], "days": [0.2, 4, 9, 10, 80]}
MIXTURE = ParametricStay.parse(
    {
        "family": "erlang_mixture",
        "exits": ["died", "home"],
        "odds": {"died": {"base": 0.25, "effects": {"frail": 0.7}}},
        "lengths": {
            "died": {"scale": 3, "shape": 1},
            "all": [
                {"scale": 0.2, "shape": 5, "share": 0.3, "effects": {"frail": -0.2}},
                {"scale": 2, "shape": 3, "share": 0.7},
            ],
        },
        "effects": {"frail": 0.4},
        "population": {"frail": {"bernoulli": 0.4}},
    }
)
COXIAN = PhaseType.coxian([0.5], {"died": [0.1, 0.02], "home": [0.1, 0.2]})
MODELS = {
    "mixture": MIXTURE,
    "calibrated mixture": MIXTURE.replace(calibration=CALIBRATION),
    "calibrated Coxian": COXIAN.replace(calibration=CALIBRATION),
    "log-logistic": MIXTURE.replace(family="log_logistic", lengths={"all": {"scale": 4, "shape": 6}}),
    "lognormal": MIXTURE.replace(family="lognormal", lengths={"all": {"scale": 4, "shape": 0.6}}),
}


def single(family, scale=4, shape=2.5):
    return ParametricStay.parse({"family": family, "lengths": {"all": {"scale": scale, "shape": shape}}})


@pytest.mark.parametrize(("family", "shape"), [("lognormal", 0.8), ("gamma", 0.6), ("log_logistic", 3.5)])
def test_each_family_has_scipys_law(family, shape):
    law, other = single(family, 4, shape).law(), SCIPY[family](shape, scale=4)
    days = np.array([0.01, 1, 4, 30, 200])
    for name in ("pdf", "cdf", "sf"):
        np.testing.assert_allclose(getattr(law, name)(days), getattr(other, name)(days), rtol=1e-8)
    np.testing.assert_allclose(law.quantile([0.01, 0.5, 0.99]), other.ppf([0.01, 0.5, 0.99]), rtol=1e-8)
    assert [law.mean(), law.sd()] == pytest.approx([other.mean(), other.std()])
    assert law.occupancy(1, [6, np.inf]) == pytest.approx([integrate.quad(other.sf, 0, 6)[0], other.mean()])
    assert law.given(spent=9).mean() == pytest.approx(other.expect(lb=9, conditional=True))


def test_an_erlang_has_the_counts_of_the_same_phase_type():
    ours, phases = single("erlang_mixture", 2, 3).law(), PhaseType.coxian([0.5, 0.5], [0, 0, 0.5]).law()
    pd.testing.assert_frame_equal(ours.counts(5, 2, [3, 40]), phases.counts(5, 2, [3, 40]))


@pytest.mark.parametrize("spent", [0, 5])
@pytest.mark.parametrize("name", MODELS)
def test_draws_follow_the_exact_law(name, spent):
    model, rng = MODELS[name], np.random.default_rng(1)
    patients = pd.DataFrame({"frail": np.ones(40_000)})
    to_come, exits = model.draw(patients, rng, spent)
    days, law = spent + to_come, model.law({"frail": 1}).given(spent=spent)
    assert stats.kstest(days[:3000], law.cdf).pvalue > 0.001
    assert days.mean() == pytest.approx(law.mean(), abs=4 * stats.sem(days))
    assert np.mean(days**2) == pytest.approx(law.moment(2), abs=4 * stats.sem(days**2))
    assert np.mean(exits == 0) == pytest.approx(law.exit_shares()["died"], abs=0.01)
    died = days[exits == 0]
    assert died.mean() == pytest.approx(law.given(exit="died").mean(), abs=4 * stats.sem(died))
    assert law.occupancy(1, 9.5) == pytest.approx(np.minimum(days, 9.5).mean(), rel=0.01)
    assert law.cdf(law.quantile(0.9)) == pytest.approx(0.9)
    assert model.chance_of_lasting(patients[:2], [2, 11]) == pytest.approx(
        model.law({"frail": 1}).sf([2, 11])
    )


def test_effects_are_a_ratio_of_stays_and_an_odds_ratio():
    robust, frail = (MODELS["lognormal"].law({"frail": x}) for x in (0, 1))
    assert frail.mean() / robust.mean() == pytest.approx(np.exp(0.4))
    assert frail.exit_shares()["died"] / frail.exit_shares()["home"] == pytest.approx(0.25 * np.exp(0.7))


def test_a_large_case_mix_keeps_its_mean_and_curve():
    frail, model = np.linspace(-3, 3, 5000), MODELS["lognormal"]
    law, each = model.law(pd.DataFrame({"frail": frail})), stats.lognorm(0.6, scale=4 * np.exp(0.4 * frail))
    assert law.mean() == pytest.approx(each.mean().mean(), rel=1e-12)
    assert law.cdf(7) == pytest.approx(each.cdf(7).mean(), abs=1e-6)


@pytest.mark.parametrize("model", [*MODELS.values(), COXIAN])
def test_a_model_is_saved_loaded_and_scaled(model, tmp_path):
    model.save(tmp_path / "model.toml")
    assert load_stay(tmp_path / "model.toml") == model
    stay = Duration.parse({"file": str(tmp_path / "model.toml")})
    assert Duration.parse(stay.to_data()).model == model
    assert stay.scaled(1.5).model.law().quantile(0.8) == pytest.approx(1.5 * model.law().quantile(0.8))


def test_a_plain_model_becomes_a_mean_and_sd():
    assert Duration.of(single("gamma", 2, 4)).scaled(2).to_data() == {"gamma": {"mean": 16, "sd": 8}}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"odds": {}}, "every exit but one"),
        ({"lengths": {"hom": {"scale": 1, "shape": 1}}}, "Did you mean 'home'"),
        ({"lengths": {"home": {"scale": 1, "shape": 1}}}, "'died' has no law"),
        ({"lengths": {"all": {"scale": 1, "shape": 1.5}}}, "shape is whole"),
        ({"lengths": {"all": {"scale": 1, "shape": 1, "share": 0.5}}}, "sum to 0.5"),
        ({"calibration": {"model_days": [2, 1], "days": [1, 2]}}, "must rise"),
    ],
)
def test_a_bad_model_is_named(changes, message):
    with pytest.raises(InputError, match=message):
        MIXTURE.replace(**changes)
