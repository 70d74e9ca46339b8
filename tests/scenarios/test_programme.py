from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest

import scenarios
from estimators.mortality.predictor import CalibratedScorer
from scenarios.checks.check import judge
from scenarios.programmes.effects import ProgrammeEffects
from scenarios.programmes.trial import ProgrammeTrial
from sim.claims.design import PerRate
from sim.claims.process import CohortProcess
from sim.core.clock import Clock
from sim.core.errors import InputError
from sim.core.streams import Streams

SMALL = {
    "cohort.people": 1200,
    "predictor.people": 6000,
    "predictor.learner": "logistic",
    "programme.places": 60,
    "programme.days": 365,
    "programme.rounds_enrolled": 2,
    "replications": 3,
}


@cache
def trial(whole_days=True):
    return scenarios.load("targeted-programme", SMALL | {"cohort.whole_days": whole_days})._trial()


def under(policy, chosen=None):
    chosen = chosen or trial()
    untreated = chosen.without_programme(Streams(5))
    return untreated, *chosen.under(policy, untreated.people, Streams(5))


def effects_of(chosen, replications):
    rows = {number: chosen.replication(Streams(1, number)) for number in range(replications)}
    return ProgrammeEffects(pd.concat(rows, names=["replication"]).reset_index(level=0))


@pytest.mark.parametrize("whole_days", [True, False])
def test_a_programme_that_does_nothing_has_no_true_effect_but_seems_to_work(whole_days):
    chosen = trial(whole_days)
    policies = ("predictor", "cost")
    effects = effects_of(replace(chosen, programme=chosen.programme.replace(effect={}), policies=policies), 8)
    results = effects.results().query("measure in ('admissions', 'bed_days', 'deaths', 'cost')")
    true = results[results["quantity"].isin(["effect", "true_effect"])]
    assert len(true) == 14
    assert (true[["estimate", "mcse"]] == 0).all(axis=None)
    claimed = results.query("quantity == 'claimed' and measure == 'admissions'")
    assert (claimed["high"] < 0).all()
    assert judge([effects.placebo_check()])["passed"].all()


@pytest.mark.parametrize("whole_days", [True, False])
def test_no_claim_after_a_round_reaches_its_scores(whole_days):
    chosen = trial(whole_days)
    _, cohort, enrolments = under("predictor", chosen)
    assert list(enrolments["time"].unique()) == [365, 456, 547, 638, 729]
    for time, enrolled in enrolments.groupby("time"):
        # Scored afresh from the final table, cut off at that round: the same risks, and no others higher.
        known = cohort.events[cohort.events["time"] <= time]
        people = cohort.people.drop(columns=["exit", "died"])
        new = chosen.predictor.read(known, people, time + whole_days, Clock())
        risks = chosen.predictor.table(new)["risk"]
        np.testing.assert_array_equal(enrolled["priority"], risks[enrolled["id"]])
        inside = enrolments["id"][(enrolments["time"] <= time) & (time < enrolments["end"])]
        alive = cohort.people["id"][cohort.people["exit"] > time]
        assert risks[alive[~alive.isin(inside)]].max() <= enrolled["priority"].min()


def test_a_different_future_changes_no_earlier_score():
    chosen = trial()
    epidemic = {"interventions": {"epidemic": {"start": 548, "rates": 5}}}
    usual, other = (
        under("predictor", each)[2]
        for each in (chosen, replace(chosen, design=chosen.design.replace(**epidemic)))
    )
    pd.testing.assert_frame_equal(usual[usual["time"] <= 547], other[other["time"] <= 547])
    assert other["priority"][other["time"] > 547].min() > usual["priority"][usual["time"] > 547].min()


@pytest.mark.parametrize("policy", ["predictor", "random", "age", "cost", "true_state"])
def test_the_places_are_filled_and_nobody_else_is_touched(policy):
    untreated, cohort, enrolments = under(policy)
    exits = cohort.people.set_index("id")["exit"][enrolments["id"]].to_numpy()
    for time in enrolments["time"].unique():
        assert ((enrolments["time"] <= time) & (time < np.minimum(enrolments["end"], exits))).sum() == 60
    before, after = (each.events[~each.events["id"].isin(enrolments["id"])] for each in (untreated, cohort))
    pd.testing.assert_frame_equal(before.reset_index(drop=True), after.reset_index(drop=True))
    first = enrolments[enrolments["time"] == 365]["id"]
    if policy == "age":
        assert untreated.people.set_index("id")["age"][first].min() >= 88
    if policy == "cost":
        costs = untreated.events.query("time <= 365").groupby("id")["cost"].sum()
        assert set(first) == set(
            costs[costs.index.isin(untreated.people.query("exit > 365")["id"])].nlargest(60).index
        )


def test_the_effect_and_the_cost_equal_those_worked_by_hand():
    # One state and no deaths: 100 places for two years, at half of 2 admissions a year, save 200 of them.
    kinds = {"family": "categorical", "probabilities": {"admission": 2, "visit": 2}}
    scenario = {
        "kind": "programme",
        "replications": 30,
        "policies": ["random"],
        "model": {"states": ["one"], "initial": [1], "per": 365, "rates": "kind", "marks": {"kind": kinds}},
        "cohort": {"people": 300},
        "predictor": {"people": 2000, "learner": "logistic"},
        "programme": {
            "places": 100,
            "effect": {"rates": 0.5},
            "yearly_cost": 10,
            "every": 182.5,
            "rounds_enrolled": 2,
        },
    }
    outcome = scenarios.run(scenario, workers=1)
    results = outcome.results.query("policy == 'random'").set_index(["quantity", "measure"])
    assert outcome.passed
    assert results["estimate"]["total", "programme_cost"] == pytest.approx(2000)
    for quantity, expected in {
        "effect": -200,
        "true_effect": -1,
        "regression_to_mean": 0,
        "before": 2,
    }.items():
        found = results.loc[quantity, "admissions"]
        assert found["estimate"] == pytest.approx(expected, abs=3.5 * found["mcse"])


def test_wrong_risks_and_broken_common_random_numbers_fail_their_checks(monkeypatch):
    chosen = replace(trial(), policies=("random",), programme=trial().programme.replace(effect=PerRate()))
    model = chosen.predictor.model
    doubled = replace(
        chosen.predictor, model=CalibratedScorer(model.scorer, model.intercept + 1.5, model.slope)
    )
    cohorts = iter(range(100))

    def unshared(self, streams):
        cohort = shared(self, streams)
        return CohortProcess(cohort.env, self.model, cohort.design, rng=next(cohorts))

    shared = ProgrammeTrial._cohort
    monkeypatch.setattr(ProgrammeTrial, "_cohort", unshared)
    effects = effects_of(replace(chosen, predictor=doubled), 5)
    assert not judge([effects.calibration_check(), effects.placebo_check()])["passed"].any()


def test_the_report_sets_the_claim_beside_the_truth(tmp_path):
    outcome = scenarios.run("targeted-programme", set=SMALL, out=tmp_path, workers=1)
    assert outcome.passed
    assert "before-and-after" in outcome.answer
    assert set(outcome.results["policy"]) == {"nobody", "predictor", "random", "age", "cost", "true_state"}
    assert "Claimed change" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"claims.admission": ["admision"]}, "Did you mean 'admission'"),
        ({"claims.bed_days": "kind"}, "no numeric mark"),
        ({"programme.effect.death.ill": 0.5}, "programme.effect.death"),
        ({"cohort.follow_up": 900}, "programme.days"),
        ({"programme.every": 0.25}, "Give it in days"),
        ({"predictor.folds": 3}, "trained on everyone"),
    ],
)
def test_impossible_programmes_are_refused(change, message):
    with pytest.raises(InputError, match=message):
        scenarios.load("targeted-programme", change)


@pytest.mark.slow
def test_the_preset_shows_that_targeting_pays_and_that_before_and_after_overstates_it():
    outcome = scenarios.run("targeted-programme")
    admissions = outcome.results.query("measure == 'admissions'").set_index(["quantity", "policy"])
    assert outcome.passed
    assert admissions["high"]["effect", "predictor"] < admissions["low"]["effect", "random"]
    assert admissions["high"]["claimed", "predictor"] < 2 * admissions["low"]["true_effect", "predictor"]
