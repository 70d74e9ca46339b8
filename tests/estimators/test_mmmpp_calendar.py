"""The calendar, and gaps in enrolment."""

import datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import linalg, stats

from estimators import decode_states, filter_states, fit_mmmpp, log_likelihood, pseudo_residuals
from sim import simulate_cohort
from sim.models import CohortModel, InputError

ORIGIN = datetime.date(2022, 1, 1)
WEEK = [1.3, 1.4, 1.2, 1.2, 1.3, 0.4, 0.2]
MONTHS = [1.4, 1.3, 1.1, 1, 0.8, 0.7, 0.6, 0.7, 0.9, 1, 1.2, 1.3]
HOLIDAYS = [datetime.date(year, month, 3) for year in (2022, 2023) for month in (1, 4, 5, 8, 11)]
CALENDAR = {"weekdays": WEEK, "months": MONTHS, "holiday": 0.3, "holidays": HOLIDAYS}
TWO = {
    "states": ["1", "2"],
    "initial": [0.4, 0.6],
    "rates": [0.2, 0.03],
    "transitions": {"1": {"2": 0.02}, "2": {"1": 0.01}},
    "death": [0.001, 0.0002],
}
MOVES = np.array([[-0.021, 0.02], [0.01, -0.0102]])
QUIET = MOVES - np.diag(TWO["rates"])
LUCK = 1e-4


def steady(**more):
    return CohortModel.parse({"states": ["1"], "initial": [1], "rates": [0.1], "clock": ORIGIN} | more)


def daily_factors(days):
    dates = pd.Timestamp(ORIGIN) + pd.to_timedelta(days, unit="D")
    months = np.array(MONTHS) / np.average(
        MONTHS, weights=[31, 28.25, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31]
    )
    holiday = np.where(np.isin(dates.date, HOLIDAYS), 0.3, 1)
    return np.array(WEEK)[dates.weekday] / np.mean(WEEK) * months[dates.month - 1] * holiday


def test_with_one_state_the_likelihood_is_a_sum_over_days():
    people = pd.DataFrame({"id": [1], "entry": 0, "exit": 400})
    days = np.array([1, 2, 3, 93, 250, 400])
    means = 0.1 * daily_factors(np.arange(401))
    model = steady(calendar=CALENDAR, recorded="contact_days")
    expected = np.log(-np.expm1(-means[days])).sum() - means[1:].sum() + means[days].sum()
    assert log_likelihood(model, pd.DataFrame({"id": 1, "time": days}), people) == pytest.approx(expected)
    times = days - 0.75
    expected = np.log(means[days - 1]).sum() - means[:400].sum()
    exact = model.replace(recorded="exact")
    assert log_likelihood(exact, pd.DataFrame({"id": 1, "time": times}), people) == pytest.approx(expected)


@pytest.mark.parametrize("whole_days", [False, True])
def test_simulated_contacts_fall_on_each_date_at_its_rate(whole_days):
    events = simulate_cohort(
        steady(calendar=CALENDAR), people=2000, follow_up=200, whole_days=whole_days, rng=1
    ).events
    days = np.arange(200) + whole_days
    counts = np.bincount(events["time"].astype(int))[days]
    expected = 200 * daily_factors(days)
    assert counts.sum() == len(events)
    assert stats.chi2(200).sf(np.sum((counts - expected) ** 2 / expected)) > LUCK


@pytest.mark.parametrize("recorded", ["exact", "contact_days"])
def test_states_frailty_and_the_whole_calendar_are_found_together(recorded):
    model = CohortModel.parse(
        TWO | {"frailty": 0.3, "calendar": CALENDAR, "clock": ORIGIN, "recorded": recorded}
    )
    cohort = simulate_cohort(model, people=250, follow_up=729, rng=2)
    tables = cohort.events, cohort.people
    fit = fit_mmmpp(*tables, 2, holidays=HOLIDAYS, clock=ORIGIN, starts=2)
    truth = pd.Series(model.replace(calendar=model.calendar.normalised()).parameters())
    assert fit.converged
    assert set(fit.params.index) == set(truth.index)
    assert fit.df_model == len(truth) - 2
    factors = truth.index[truth.index.str.match("weekday|month|holiday")]
    errors = np.abs(fit.params - truth) / fit.bse
    assert (errors[factors] < stats.norm.isf(0.001 / len(truth))).all(), fit.summary()
    # The same people on the same hidden paths, but without the calendar, give the same states.
    plain = simulate_cohort(model.replace(calendar=None), people=250, follow_up=729, rng=2)
    same = fit_mmmpp(plain.events, plain.people, 2, starts=1).params
    assert (np.abs(fit.params[same.index] - same) < 3 * fit.bse[same.index]).all()
    assert log_likelihood(fit, *tables) == pytest.approx(fit.llf, abs=1e-3)
    few = cohort.events.query("id <= 60"), cohort.people[:60]
    assert stats.kstest(pseudo_residuals(model, *few)["wait"].dropna(), "norm").pvalue > LUCK


def test_days_on_which_nobody_claims_are_on_the_boundary_and_take_no_state():
    model = steady(calendar={"weekdays": [1, 1, 1, 1, 1, 0, 0]}, rates=[24 / 365.25])
    cohort = simulate_cohort(model, people=100, follow_up=500, whole_days=True, rng=3)
    fit = fit_mmmpp(cohort.events, cohort.people, clock=ORIGIN, per=365.25)
    assert fit.model.states == ("1",)
    assert fit.boundary == ("weekday.sat", "weekday.sun")
    assert abs(fit.params["rate.1"] - 24) < 4 * fit.bse["rate.1"]
    undated = fit_mmmpp(cohort.events, cohort.people, 1)
    assert undated.llf == pytest.approx(fit.llf)
    assert "day 0 for a Monday" in undated.summary()
    assert fit_mmmpp(cohort.events, cohort.people, 1, frailty="none").model.calendar is None


@pytest.mark.parametrize("days", [365, 730])
def test_a_start_up_is_no_season(days):
    model = CohortModel.parse(TWO | {"initial": [1, 0], "death": {}})
    cohort = simulate_cohort(model, people=2000, follow_up=days, rng=4)
    assert fit_mmmpp(cohort.events, cohort.people, 1, clock=ORIGIN).model.calendar is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"holidays": "US"}, "holidays need dates"),
        ({"calendar": "months", "clock": ORIGIN}, "does not cover all the months"),
        ({"calendar": "weekdays", "clock": "year"}, "needs times in days"),
        ({"calendar": "holidays"}, "no holidays are given"),
    ],
)
def test_a_calendar_that_cannot_be_fitted_is_refused(options, message):
    cohort = simulate_cohort(steady(), people=20, follow_up=100, rng=5)
    with pytest.raises(InputError, match=message):
        fit_mmmpp(cohort.events, cohort.people, 1, **options)


@pytest.mark.slow
@pytest.mark.parametrize("part", ["weekdays", "months"])
@pytest.mark.parametrize("recorded", ["exact", "contact_days"])
def test_moving_the_states_in_operational_time_biases_little(part, recorded):
    model = CohortModel.parse(
        TWO | {"calendar": {part: CALENDAR[part]}, "clock": ORIGIN, "recorded": recorded}
    )
    cohort = simulate_cohort(model, people=40_000, follow_up=729, rng=7)
    fit = fit_mmmpp(cohort.events, cohort.people, 2, frailty="none", calendar=part, clock=ORIGIN, starts=1)
    truth = pd.Series(model.parameters())[["rate.1", "rate.2", "transition.1.2", "transition.2.1"]]
    bias = fit.params[truth.index] / truth - 1
    print(f"\n{part}, {recorded}\n", pd.DataFrame({"bias": bias, "se": fit.bse[truth.index] / truth}))
    assert (bias.abs() < 0.05).all()


PERIODS = pd.DataFrame({"id": 1, "entry": [50, 0], "exit": [70, 20], "died": 0})


def test_the_state_goes_on_unseen_through_a_gap():
    model = CohortModel.parse(TWO)
    events = pd.DataFrame({"id": 1, "time": [5.5, 60.5]})
    seen = TWO["initial"] @ linalg.expm(5.5 * QUIET) * TWO["rates"] @ linalg.expm(14.5 * QUIET)
    back = seen @ linalg.expm(30 * MOVES)
    at_exit = back @ linalg.expm(10.5 * QUIET) * TWO["rates"] @ linalg.expm(9.5 * QUIET)
    assert log_likelihood(model, events, PERIODS) == pytest.approx(np.log(at_exit.sum()))
    assert filter_states(model, events, PERIODS, at=50).loc[1].tolist() == pytest.approx(back / back.sum())
    assert len(decode_states(model, events, PERIODS)) == 2
    died_later = at_exit @ linalg.expm(12 * MOVES) @ TWO["death"]
    assert log_likelihood(model, events, PERIODS.assign(death=82)) == pytest.approx(np.log(died_later))


@settings(max_examples=10, deadline=None)
@given(st.sampled_from(["exact", "contact_days"]), st.integers(1, 59), st.integers(0, 99))
def test_periods_that_touch_are_one_period(recorded, cut, seed):
    model = CohortModel.parse(TWO | {"recorded": recorded, "frailty": 0.4, "death": {}})
    cohort = simulate_cohort(model, people=4, follow_up=60, rng=seed)
    periods = pd.concat([cohort.people.assign(entry=cut), cohort.people.assign(exit=cut)])
    whole = log_likelihood(model, cohort.events, cohort.people)
    assert log_likelihood(model, cohort.events, periods) == pytest.approx(whole)


@pytest.mark.parametrize("whole_days", [False, True])
def test_rates_and_deaths_are_recovered_across_gaps(whole_days):
    model = CohortModel.parse(TWO)
    cohort = simulate_cohort(model, people=600, follow_up=900, whole_days=whole_days, rng=6)
    people = cohort.people.assign(death=cohort.people["exit"].where(cohort.people["died"] == 1))
    # Nobody is enrolled from day 200 to 500, and half leave for good on day 700.
    leaves = np.where(people["id"] % 2, 700, 900)
    first = people.assign(exit=people["exit"].clip(upper=200))
    second = people.assign(entry=500, exit=np.minimum(people["exit"], leaves)).query("exit > 500")
    periods = pd.concat([first, second])
    periods["died"] = (periods["death"] == periods["exit"]).astype(int)
    time = cohort.events["time"]
    events = cohort.events[(time <= 200) | (time > 500) & (time <= leaves[cohort.events["id"] - 1])]
    fit = fit_mmmpp(events, periods, 2, frailty="none", starts=1)
    truth = pd.Series(model.parameters())
    assert (np.abs(fit.params - truth) < stats.norm.isf(0.001 / len(truth)) * fit.bse).all(), fit.summary()
    one = fit_mmmpp(events, periods, 1, frailty="none", recorded="exact", ties="keep")
    assert one.params["death.1"] == pytest.approx(people["died"].sum() / people["exit"].sum(), rel=0.01)


@pytest.mark.parametrize(
    ("people", "time", "message"),
    [
        (PERIODS, 30.5, "outside its follow-up"),
        (PERIODS.assign(exit=[70, 55]), 5.5, "periods that overlap"),
        (PERIODS.assign(died=[0, 1]), 5.5, "died, and has a later period"),
    ],
)
def test_periods_that_contradict_are_refused(people, time, message):
    with pytest.raises(InputError, match=message):
        fit_mmmpp(pd.DataFrame({"id": [1], "time": time}), people, 1)


def test_the_date_of_time_0_may_be_written_as_text():
    events = pd.DataFrame({"id": np.repeat(np.arange(10), 20), "time": np.tile(np.arange(1, 400, 20), 10)})
    clock = fit_mmmpp(events, states=1, holidays="US", clock=str(ORIGIN)).model.clock
    assert (clock.unit, clock.origin) == ("day", ORIGIN)
