"""A right method fails a scenario for at most 1 seed in 100: measured on the presets, at reduced size.

Each count of failing seeds gets an exact binomial test. Those tests share one 1% chance of a false alarm.
"""

import functools
import time
from collections import Counter

import pytest
from scipy import stats

import scenarios
from scenarios.checks.check import FALSE_FAILURE

pytestmark = pytest.mark.slow

SEEDS = range(1001, 1041)


def without_negative_controls():
    """The experiments of method-pitfalls that have checks, with only the methods that should pass them."""
    kept = {}
    for title, experiment in scenarios.load("method-pitfalls").experiments.items():
        if experiment.checks:
            methods = {check.method: experiment.methods[check.method] for check in experiment.checks}
            kept[title] = experiment.replace(methods=methods).to_data()
    return kept


# Left out are the checks that a finding is large enough to be seen, which need the full size:
# `expect` of claims-counts and insured-survival, and `pattern` of elderly-mortality.
REDUCED = {
    "claims-counts": {"replications": 10, "people": 500, "expect": [], "rivals": {}},
    "copd-recovery": {"replications": 12, "cohort.people": 150},
    "elderly-mortality": {
        "cohort.people": 4000,
        "further_test_people": 2000,
        "years": 2,
        "pattern": None,
        "fit.learner": "logistic",
        "hidden_states": False,
    },
    "elective-recovery": {"replications": 10, "find_slots": {}, "what_if": {}},
    "hospital-twin": {"replications": 5},
    "insured-survival": {"replications": 10, "people": 800, "expect": []},
    "method-pitfalls": {"replications": 8},
    "prevention-programme": {
        "replications": 12,
        "days": 365,
        "arrivals.older_people.cohort.design.people": 1000,
    },
    "stroke-beds": {"replications": 12, "days": 365},
    "stroke-compliance": {"replications": 10, "count_replications": 20, "large_cohort": 10_000},
    "targeted-programme": {
        "replications": 5,
        "cohort.people": 1500,
        "programme.days": 182,
        "policies": ["predictor"],
    },
    "winter-pressure": {"replications": 20},
}
SIGNIFICANCE = 0.01 / (len(REDUCED) + 1)


@functools.cache
def failing_seeds(preset):
    changes = REDUCED[preset]
    if preset == "method-pitfalls":
        changes = changes | {"experiments": without_negative_controls()}
    started = time.process_time()
    failing = []
    failed_checks = Counter()
    for seed in SEEDS:
        checks = scenarios.run(preset, seed=seed, set=changes, workers=1).checks
        assert (checks["mcse"] > 0).any(), f"{preset} has no check that could fail by chance"
        failed_checks.update(checks.loc[~checks["passed"], "name"])
        if not checks["passed"].all():
            failing.append(seed)
    seconds = time.process_time() - started
    print(f"\n{preset}: {len(checks)} checks, {seconds:.0f} CPU s; failed: {failing} {dict(failed_checks)}")
    return failing


def assert_seldom(name, failures, seeds):
    interval = stats.binomtest(failures, seeds).proportion_ci()
    print(f"{name}: {failures} of {seeds} failed (95% interval {interval.low:.1%} to {interval.high:.1%})")
    assert stats.binomtest(failures, seeds, FALSE_FAILURE, alternative="greater").pvalue > SIGNIFICANCE


@pytest.mark.parametrize("preset", scenarios.presets())
def test_each_preset_seldom_fails(preset):
    assert_seldom(preset, len(failing_seeds(preset)), len(SEEDS))


def test_the_presets_together_seldom_fail():
    failures = sum(len(failing_seeds(preset)) for preset in REDUCED)
    assert_seldom("All presets", failures, len(REDUCED) * len(SEEDS))
