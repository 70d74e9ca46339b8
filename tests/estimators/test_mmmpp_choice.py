"""The default choice of frailty and of the number of states."""

import numpy as np
import pandas as pd
import pytest

from estimators import fit_mmmpp, min_cell
from sim import simulate_cohort
from sim.models import CohortModel

ONE = {"states": ["1"], "initial": [1], "rates": [12], "per": 365.25}
TWO = ONE | {
    "states": ["1", "2"],
    "initial": [0.4, 0.6],
    "rates": [45, 10],
    "transitions": {"1": {"2": 7}, "2": {"1": 4}},
}


def default_fit(model, people=200, options=None, **design):
    cohort = simulate_cohort(CohortModel.parse(model), people=people, follow_up=730, rng=1, **design)
    return fit_mmmpp(cohort.events, cohort.people, per=365.25, **(options or {}))


def test_people_with_their_own_steady_rates_get_no_states():
    fit = default_fit(ONE | {"frailty": 0.5}, whole_days=True)
    assert fit.tables["states"]["chosen"].tolist() == [True, False]
    assert list(fit.params.index) == ["rate.1", "frailty.variance"]
    assert (np.abs(fit.params - [12, 0.5]) < 3 * fit.bse).all()
    assert len(default_fit(ONE | {"frailty": 0.5}, options={"frailty": "none"}).model.states) > 1


def test_those_who_never_claim_are_found():
    fit = default_fit(ONE | {"frailty": {"variance": 0.3, "non_users": 0.15}})
    assert fit.model.states == ("1",)
    assert abs(fit.params["frailty.non_users"] - 0.15) < 3 * fit.bse["frailty.non_users"]


def test_states_that_only_mend_the_shape_of_frailty_are_passed_over():
    two_humps = {"initial": [0.3, 0.7], "rates": [20, 2], "transitions": {}, "frailty": 0.2}
    fit = default_fit(TWO | two_humps, people=400)
    compared = fit.tables["states"]
    assert compared["bic"].idxmin() == 1
    assert fit.model.states == ("1",)
    assert "only mends the shape" in fit.summary()


@pytest.mark.parametrize("frailty", [None, 0.4])
def test_real_states_are_found_and_predict_better(frailty):
    fit = default_fit(TWO | {"frailty": frailty})
    assert fit.model.states == ("1", "2")
    assert (fit.model.frailty is None) == (frailty is None)
    assert fit.tables["held_out"]["low"].iloc[0] > 0
    assert not fit.warnings


def test_three_states_are_found_under_frailty():
    three = {
        "states": ["1", "2", "3"],
        "initial": [0.1, 0.4, 0.5],
        "rates": [200, 30, 4],
        "transitions": {"1": {"2": 20}, "2": {"1": 2, "3": 2}, "3": {"2": 2}},
    }
    fit = default_fit(ONE | three | {"frailty": 0.3}, people=150, options={"held_out": False})
    assert fit.converged
    assert fit.params[["rate.1", "rate.2", "rate.3"]].tolist() == pytest.approx([200, 30, 4], rel=0.25)
    assert len(fit.model.states) == 3


def test_states_that_nobody_leaves_are_called_groups():
    marks = {"y": {"family": "normal", "mean": [0, 2], "sd": 1}}
    fit = default_fit(
        TWO | {"transitions": {}, "marks": marks}, people=100, options={"marks": {"y": "normal"}}
    )
    assert "2 groups of people" in fit.title
    assert "they are groups of people: 1, 2" in fit.summary()


def test_states_that_predict_no_better_carry_a_warning():
    fits = []
    for seed in range(4):
        cohort = simulate_cohort(CohortModel.parse(ONE), people=60, follow_up=400, rng=seed)
        fits.append(fit_mmmpp(cohort.events, cohort.people, 2, held_out=True, starts=2))
    gains = [fit.tables["held_out"].iloc[0] for fit in fits]
    assert any(gain["estimate"] <= 0 for gain in gains)
    for fit, gain in zip(fits, gains, strict=True):
        assert any("predict no better" in warning for warning in fit.warnings) == (gain["estimate"] <= 0)


def test_kinds_of_people_whose_levels_differ_are_not_taken_for_states():
    """Light users move into heavy users' kind of claim, and their own rate rises tenfold, but stays low."""
    marks = {"y": {"family": "normal", "mean": [0, 3], "sd": 1}}
    heavy = TWO | {"initial": [1, 0], "rates": [30, 30], "transitions": {}, "marks": marks, "frailty": 0.3}
    changing = heavy | {"initial": [0, 1], "rates": [40, 4], "transitions": {"2": {"1": 0.7}}}
    staying = heavy | {"initial": [0, 1]}
    parts = [
        simulate_cohort(CohortModel.parse(model), people=size, follow_up=730, rng=seed)
        for seed, (model, size) in enumerate([(heavy, 100), (changing, 150), (staying, 100)])
    ]
    events, people = (
        pd.concat(
            [
                getattr(part, name).assign(id=getattr(part, name)["id"] + 1000 * i)
                for i, part in enumerate(parts)
            ]
        )
        for name in ("events", "people")
    )
    fit = fit_mmmpp(events, people, marks={"y": "normal"})
    assert "does not give back the amount of use" in fit.summary()
    overstated = fit_mmmpp(events, people, 2, marks={"y": "normal"}, starts=2).model
    simulated = [
        len(simulate_cohort(m, people=3500, follow_up=730, rng=0).events) / 10
        for m in (fit.model, overstated)
    ]
    assert abs(simulated[0] / len(events) - 1) < 0.05 < 0.1 < abs(simulated[1] / len(events) - 1)


def test_one_person_gets_no_state_of_their_own():
    marks = {"y": {"family": "normal", "mean": 0, "sd": 1}}
    cohort = simulate_cohort(CohortModel.parse(ONE | {"marks": marks}), people=40, follow_up=730, rng=1)
    events = cohort.events.assign(y=cohort.events["y"] + 30 * (cohort.events["id"] == 7))
    fit = fit_mmmpp(events, cohort.people, [1, 2], marks={"y": "normal"})
    assert fit.model.states == ("1",)
    assert "too few people" in fit.summary()
    assert "DO NOT PASS ON" in fit_mmmpp(events, cohort.people, 2, marks={"y": "normal"}).summary()
    with min_cell(1):
        assert len(fit_mmmpp(events, cohort.people, [1, 2], marks={"y": "normal"}).model.states) == 2
