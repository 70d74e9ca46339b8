"""Long studies of the cross-validated AUC, on cohorts of 3,000 people. Run with `-s` to see the figures."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

import scenarios
from estimators.mortality.cohort import StudyCohort
from estimators.mortality.estimator import fit_period
from estimators.mortality.options import LEARNERS, StudyPeriod, Training
from sim.core.streams import Streams

pytestmark = pytest.mark.slow
PERIOD = StudyPeriod(index_time=365)


def simulated(people, seed):
    changes = {"cohort.people": people, "further_test_people": 0, "cohort.follow_up": 730}
    tables = scenarios.simulate("elderly-mortality", set=changes, seed=seed)
    return tables["events"], tables["people"]


def fitted(events, people, seed):
    """Each learner's fit, and the best, which the command reports and saves."""
    cohort = StudyCohort.read(events, people, Training(), Streams(seed))
    trial = fit_period(cohort, PERIOD, list(LEARNERS), Training(), Streams(seed))
    return trial.fits | {"best": trial.best()}


def test_the_auc_hardly_depends_on_the_seed():
    tables = simulated(3000, 0)
    aucs = pd.DataFrame(
        {name: fit.metrics["auc"] for name, fit in fitted(*tables, s).items()} for s in range(12)
    )
    print(aucs.agg(["mean", "std"]))
    assert (aucs.std() < 0.01).all()


def coverage_rows(seeds):
    new = StudyCohort.read(*simulated(80_000, 0), Training(), Streams(0))
    people = new.data_set(PERIOD, Streams(0)).people
    for seed in seeds:
        fits = fitted(*simulated(3000, seed), seed)
        x = fits["best"].predictor.inputs.values(new.members, new.history, people.rows, people.ends, 365)
        risks = {name: fits[name].predictor.model.risk(x) for name in LEARNERS}
        for name, fit in fits.items():
            risk = risks[fit.learner]
            true = roc_auc_score(people.outcome, risk)
            yield {
                "learner": name,
                "true": true,
                "ratio": risk.mean() / people.rate(),
                **fit.table.loc["auc"],
            }


def test_the_interval_covers_the_kept_predictors_auc_on_new_people():
    found = pd.DataFrame(coverage_rows(range(1, 101)))
    found = found.assign(covered=found["true"].between(found["low"], found["high"]))
    found["error"] = found["estimate"] - found["true"]
    print(
        found.groupby("learner")[["covered", "error", "se", "true", "ratio"]].agg(["mean", "std"]).to_string()
    )
    # A coverage of 90% gives fewer than this once in 100 times.
    assert (found.groupby("learner")["covered"].sum() >= stats.binom.ppf(0.01 / 4, 100, 0.9)).all()


def test_on_null_cohorts_the_auc_is_a_half():
    aucs = []
    for seed in range(1, 31):
        events, people = simulated(3000, seed)
        # Those who are alive at the index date exchange their fates, which no claim can then foretell.
        alive = np.flatnonzero(people["exit"] > 365)
        fates = people[["exit", "died"]].to_numpy()
        fates[alive] = np.random.default_rng(seed).permutation(fates[alive])
        people[["exit", "died"]] = fates
        fits = fitted(events[events["time"] < 365], people, seed)
        aucs.append({name: fit.metrics["auc"] for name, fit in fits.items()})
    aucs = pd.DataFrame(aucs)
    print(aucs.agg(["mean", "sem"]))
    assert ((aucs.mean() - 0.5).abs() < 0.02).all()
