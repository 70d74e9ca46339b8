import numpy as np
import pytest
from scipy import signal, special, stats

import scenarios
from estimators import fit_joint_bayes
from estimators.joint.bayes import metropolis
from estimators.joint.chains import diagnose
from sim import simulate_joint
from sim.models import JointModel

TRUTH = JointModel.parse(
    {
        "marker": {"effects": {"Intercept": 0}, "sd": 0.5},
        "random": {"intercept": 0.8},
        "baseline": -3.0,
        "schedule": {"follow_up": 4, "every": 1},
    }
)


def r_hat(chains):
    return diagnose(chains[..., None])["r_hat"].item()


def test_effective_size_of_an_autoregression():
    chains = signal.lfilter([1], [1, -0.8], np.random.default_rng(1).normal(size=(4, 20_000)))
    assert diagnose(chains[..., None])["ess"].item() == pytest.approx(80_000 * 0.2 / 1.8, rel=0.1)


def test_r_hat_sees_chains_that_differ_drift_or_stick():
    chains = np.random.default_rng(2).normal(size=(4, 1000))
    first = np.eye(4)[0][:, None]
    assert r_hat(chains) < 1.01
    for wrong in (
        chains + first,
        chains * (1 + 2 * first),
        chains + np.linspace(0, 2, 1000),
        first + 0 * chains,
    ):
        assert r_hat(wrong) > 1.05


def test_the_sampler_corrects_a_wrong_proposal():
    rng = np.random.default_rng(3)
    proposals = rng.normal(0, 2, 40_000)
    draws = proposals[metropolis(stats.norm.logpdf(proposals, 1) - stats.norm.logpdf(proposals, 0, 2), rng)]
    assert (draws.mean(), draws.std()) == pytest.approx((1, 1), abs=0.04)


def test_the_posterior_of_a_small_sample_matches_exact_results():
    """With no association and flat priors, the rate is gamma, and the variances have a likelihood by hand."""
    measurements, people = simulate_joint(TRUTH.replace(baseline=-50.0), 12, rng=4)
    people["died"] = (people["id"] <= 3).astype(int)
    posterior = fit_joint_bayes(measurements, people, like=TRUTH, prior_scale=100, ess=1500, rng=1)
    table = posterior.table()
    y = measurements["marker"].to_numpy().reshape(12, 5)
    residual, between = np.meshgrid(np.geomspace(0.2, 1.5, 300), np.linspace(0.001, 5, 1000))
    of_mean = between**2 + residual**2 / 5
    density = residual**-48 * np.exp(-60 * y.var(axis=1).mean() / 2 / residual**2)
    density *= of_mean**-5.5 * np.exp(-12 * y.mean(axis=1).var() / 2 / of_mean)
    expected = {
        "baseline.1": special.digamma(3) - np.log(48),
        "sd.intercept": np.average(between, weights=density),
    }
    assert posterior.converged
    for name, mean in expected.items():
        error = table["sd"][name] / np.sqrt(table["ess"][name])
        assert abs(table["mean"][name] - mean) < 4 * error < abs(posterior.fit.params[name] - mean)


def test_chains_that_are_cut_short_say_so():
    posterior = fit_joint_bayes(*simulate_joint(TRUTH, 50, rng=5), ess=400, max_draws=400, rng=1)
    assert not posterior.converged
    assert "DID NOT CONVERGE" in posterior.summary()


@pytest.mark.slow
def test_the_posterior_of_the_insured_cohort_agrees_with_maximum_likelihood():
    tables = scenarios.simulate("insured-survival")
    posterior = fit_joint_bayes(**tables, hazard="sex * age", association="weighted", rng=1)
    table, fit = posterior.table(), posterior.fit
    assert posterior.converged
    assert table["ess"]["association.weighted"] >= 1000
    assert ((table["mean"] - fit.params) / fit.bse).abs().max() < 0.25
    assert table["sd"].to_numpy() == pytest.approx(fit.bse, rel=0.1)
