import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import scenarios
from scenarios.checks.check import Check, judge
from scenarios.recovery import RecoveryScenario
from scenarios.report.outcome import Outcome


class Means(RecoveryScenario):
    """Several normal means of known variance, with an estimator that can be spoilt in each way."""

    kind: str = "means"
    estimands: int = 5
    bias: float = 0
    se: float = 1
    fails: float = 0
    no_interval: float = 0

    def truth(self):
        return {f"mean {i}": float(i) for i in range(self.estimands)}

    def replication(self, streams):
        rng = streams("data")
        if rng.random() < self.fails:
            raise RuntimeError("<no> fit")
        estimate, se = rng.normal(np.arange(self.estimands)), np.ones(self.estimands)
        estimate[0] += self.bias
        se[0] = np.nan if rng.random() < self.no_interval else self.se
        return {"estimand": list(self.truth()), "estimate": estimate, "se": se}

    def run(self, runner):
        found = self.recover(runner)
        return Outcome(found.sentence, found.performance, [found.section], tests=found.tests)


def failed(seed=1, **settings):
    checks = scenarios.run(Means(seed=seed, **{"replications": 500} | settings), workers=1).checks
    return list(checks.loc[~checks["passed"], "name"])


@pytest.mark.parametrize(
    ("fault", "names"),
    [
        ({}, []),
        ({"bias": 0.5}, ["mean of mean 0"]),
        ({"se": 0.75}, ["coverage of mean 0"]),
        ({"se": 2}, ["coverage of mean 0"]),
        ({"fails": 0.1}, ["failed fits"]),
        ({"no_interval": 0.2}, ["fits with no interval for mean 0"]),
        ({"no_interval": 1}, ["coverage of mean 0", "fits with no interval for mean 0"]),
    ],
)
def test_each_wrong_method_fails_its_own_check(fault, names):
    assert failed(**fault) == [f"Recovery: {name}" for name in names]


def test_failures_and_missing_intervals_are_shown(tmp_path):
    outcome = scenarios.run(Means(fails=0.1, no_interval=0.2), workers=1, out=tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert "RuntimeError: &lt;no&gt; fit" in page
    assert "No interval" in page
    first = outcome.results[outcome.results["estimand"] == "mean 0"].set_index("measure")
    assert (
        first.loc["failure_rate", "nsim"] == 100 > first.loc["bias", "nsim"] > first.loc["coverage", "nsim"]
    )
    assert first.loc["failure_rate", "estimate"] == pytest.approx(1 - first.loc["bias", "nsim"] / 100)


@given(st.integers(1, 3000), st.floats(0.01, 0.99), st.floats(0, 0.05))
def test_a_share_has_the_binomial_limits_and_power(trials, chance, tolerance):
    row = judge([Check.share("share", 0, trials, chance, tolerance=tolerance)]).iloc[0]
    low, high = round(row.low * trials), round(row.high * trials)
    assert low == max(0, stats.binom.ppf(0.005, trials, max(chance - tolerance, 0)))
    assert high == stats.binom.isf(0.005, trials, min(chance + tolerance, 1))
    if low > 0 and high < trials:
        below = stats.binom.cdf(low - 1, trials, max(chance - row.detectable, 0))
        above = stats.binom.sf(high, trials, min(chance + row.detectable, 1))
        assert min(below, above) == pytest.approx(0.95)


def test_checks_share_one_chance_in_a_hundred():
    verdicts = judge([Check.near("z", 3, 0, 1)] * 10 + [Check.near("exact", 1, 1)])
    assert verdicts["high"][0] == pytest.approx(3.290527)
    assert verdicts["passed"].all()
    assert not judge([Check.near("z", 3, 0, 1)])["passed"][0]
    assert judge([Check.near("z", 3, 0, 1, side="at_least")])["passed"][0]


def test_a_check_without_a_value_fails():
    verdicts = judge(
        [Check.near("a", np.nan, 0, 1), Check.near("b", 0, 0, np.nan), Check.share("c", 0, 0, 0.9)]
    )
    assert not verdicts["passed"].any()


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{}, {"bias": 0.2, "estimands": 1}], ids=["exact", "at the tolerance"])
def test_a_right_method_seldom_fails(settings):
    failures = sum(bool(failed(seed, replications=100, **settings)) for seed in range(300))
    print(f"false failures: {failures} of 300")
    assert failures <= stats.binom.isf(0.05, 300, 0.01)


@pytest.mark.slow
@pytest.mark.parametrize("fault", [{"bias": 0.5}, {"se": 0.75}])
def test_a_fault_in_one_of_seventeen_estimands_is_caught(fault):
    caught = pd.Series([bool(failed(seed, estimands=17, **fault)) for seed in range(300)])
    print(f"{fault}: caught in {caught.sum()} of 300")
    assert caught.mean() >= 0.95
