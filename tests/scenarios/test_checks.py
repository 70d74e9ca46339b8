import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import Field
from scipy import linalg, stats

import scenarios
from scenarios.checks import unchecked
from scenarios.checks.check import Check, judge
from scenarios.checks.coverage import correlation_of_misses, pooled_coverage
from scenarios.checks.measuring import COVERAGE_SLACK, measure, recovery_checks
from scenarios.checks.performance import completed
from scenarios.recovery import RecoveryScenario
from scenarios.report.outcome import Outcome
from sim.models import PhaseType


class Means(RecoveryScenario):
    """Several normal means of known variance, with an estimator that can be spoilt in each way."""

    kind: str = "means"
    estimands: int = 5
    bias: float = 0
    se: float = 1
    fails: float = 0
    no_interval: float = 0
    excused: dict[str, str] = Field(default_factory=dict)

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
        found = self.recover(runner, unchecked=self.excused)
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
    page = (tmp_path / "report.html").read_text("utf-8")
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


def test_an_unchecked_estimand_cannot_fail_and_the_report_says_why():
    assert failed(bias=2, excused={"mean 0": "it is odd"}) == []
    section = scenarios.run(Means(excused={"mean 0": "it is odd", "absent": "so"}), workers=1).sections[0]
    assert section.blocks[-1] == "Not checked, because it is odd: mean 0."


def test_the_rules_for_what_goes_unchecked():
    model = PhaseType.parse({"exits": ["home", "died"], "rates": {"S1": {"home": 0.5, "died": 0.01}}})
    se = {"S1->home": 0.1, "S1->died": 0.003}
    assert unchecked.relative_errors(model, se).to_dict() == pytest.approx({"S1->home": 0.2, "S1->died": 0.3})
    assert list(unchecked.imprecise(model, se)) == ["S1->died"]
    assert list(unchecked.imprecise(model, {"S1->died": 0.003}, most=1)) == ["S1->home"]
    assert unchecked.imprecise(model) == unchecked.on_the_edge(model) == {}
    fitted = model.replace(
        uncertainty={"names": list(se), "covariance": [[0.01, 0], [0, 0]], "boundary": ["S1->died"]}
    )
    assert list(unchecked.on_the_edge(fitted)) == ["S1->died"]
    assert list(unchecked.rare({"a": 0.09, "b": 0.5, "c": 0.95}, people=100)) == ["a", "c"]


def normal_estimates(rng, correlation, se=1.0, df=None, replications=100):
    """With `df`, a replication's estimands share one estimate of their spread, and have Student intervals."""
    size = len(correlation)
    estimates = rng.multivariate_normal(np.zeros(size), correlation, replications)
    if df:
        se = se * np.sqrt(rng.chisquare(df, (replications, 1)) / df) * stats.t.ppf(0.975, df) / 1.959964
    rows = {
        "replication": np.repeat(range(replications), size),
        "estimand": np.tile(np.arange(size).astype(str), replications),
        "estimate": estimates.ravel(),
        "se": np.broadcast_to(se, estimates.shape).ravel(),
    }
    return completed(pd.DataFrame(rows), 0)


def equally_correlated(size, correlation):
    return correlation + (1 - correlation) * np.eye(size)


@pytest.mark.parametrize("correlation", [-0.7, 0, 0.3, 0.95])
def test_the_correlation_of_misses_agrees_with_the_bivariate_normal(correlation):
    z = stats.norm.ppf(0.975)
    both_cover = stats.multivariate_normal(cov=equally_correlated(2, correlation)).cdf(
        [z, z], lower_limit=[-z, -z]
    )
    exact = (both_cover - 0.95**2) / (0.95 * 0.05)
    assert correlation_of_misses(np.array(correlation), 0.95) == pytest.approx(exact, abs=1e-3)


def test_copies_of_one_estimand_are_worth_no_more_than_it():
    rng = np.random.default_rng(0)
    assert pooled_coverage("copies", normal_estimates(rng, np.ones((8, 8)))).trials == 100
    assert pooled_coverage("no misses", normal_estimates(rng, np.ones((8, 8)), se=9)).trials == 100
    assert pooled_coverage("independent", normal_estimates(rng, np.eye(8))).trials > 600
    assert pooled_coverage("very many", normal_estimates(rng, np.ones((400, 400)), se=9)).trials == 100


def test_intervals_a_little_too_narrow_pass_each_check_and_fail_together():
    """Standard errors 15% too small give a coverage of 90.4%."""
    rng, no_failures, alone, together = np.random.default_rng(0), pd.DataFrame(), [], []
    for _ in range(30):
        rows = normal_estimates(rng, equally_correlated(20, 0.2), se=0.85)
        measured = measure(rows, no_failures, dict.fromkeys(rows["estimand"], 0), 100)
        *singly, pooled = judge(recovery_checks("", measured))["passed"]
        alone.append(not all(singly))
        together.append(not pooled)
    print(f"caught by a single check in {sum(alone)} of 30, and by the pooled one in {sum(together)}")
    assert sum(np.greater(together, alone)) >= 10
    assert sum(together) > 2 * sum(alone)


@pytest.mark.slow
@pytest.mark.parametrize("coverage", [0.95, 0.95 - COVERAGE_SLACK, 0.95 + COVERAGE_SLACK])
@pytest.mark.parametrize(
    ("correlation", "df"),
    [
        (np.eye(20), None),
        (equally_correlated(20, 0.5), None),
        (equally_correlated(20, 0.95), None),
        (linalg.block_diag(np.ones((10, 10)), np.eye(10)), None),
        (np.eye(20), 5),
    ],
    ids=["independent", "correlated", "nearly one", "half are copies", "one shared spread"],
)
def test_the_pooled_check_seldom_fails_a_right_method(correlation, df, coverage):
    """Alone, the check has the whole 1%."""
    rng, runs, law = np.random.default_rng(0), 1000, stats.t(df or np.inf)
    se = law.ppf((1 + coverage) / 2) / law.ppf(0.975)
    samples = (normal_estimates(rng, correlation, se, df) for _ in range(runs))
    checks = (pooled_coverage("", rows, tolerance=COVERAGE_SLACK) for rows in samples)
    failures = sum(not judge([check])["passed"][0] for check in checks)
    print(f"false failures at a true coverage of {coverage:.1%}: {failures} of {runs}")
    assert stats.binomtest(failures, runs, 0.01, alternative="greater").pvalue > 0.01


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
