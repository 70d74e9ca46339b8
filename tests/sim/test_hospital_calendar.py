"""Drift, booked arrivals, routes that remember, delays and the times of discharge, against closed forms."""

import datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from sim import Streams, simulate_network
from sim.models import InputError, Network
from sim.models.stays.durations import Duration
from sim.models.wards.drift import Drift
from sim.models.wards.traffic import Traffic
from sim.wards.ensemble import Ensemble
from sim.wards.law_tables import plain_law
from sim.wards.patients import draw_patients
from sim.wards.plan import Plan

GAMMA = {"gamma": {"mean": 4, "sd": 3}}
AFTERNOON = [0] * 14 + [1, 3] + [0] * 8
WEEKEND = {"sat": 0.6, "sun": 0.6}


def one_ward(arrivals=None, ward=None, **keys):
    return Network.parse(
        {
            "arrivals": {"a": {"rate": 20, "to": "w", **(arrivals or {})}},
            "wards": {"w": {"beds": "unlimited", "stay": GAMMA, **(ward or {})}},
            **keys,
        }
    )


def draw(network, days, census=None, seed=1):
    return draw_patients(Plan(network, days), Streams(seed), census=census)


def daily_counts(network, days):
    return np.bincount(draw(network, days).arrived.astype(int), minlength=days)


def test_counts_on_a_drifting_level_have_the_moments_of_a_cox_process():
    network = one_ward({"drift": "d", "rate": 10}, drifts={"d": {"variance": 0.1, "persistence": 0.8}})
    counts = daily_counts(network, 40_000) - 10.0
    assert counts.mean() == pytest.approx(0, abs=0.2)
    assert np.mean(counts**2) == pytest.approx(10 + 100 * np.expm1(0.1), rel=0.06)
    assert np.mean(counts[3:] * counts[:-3]) == pytest.approx(100 * np.expm1(0.1 * 0.8**3), rel=0.15)


def test_classes_share_a_level_only_if_they_name_the_same():
    drift = {"variance": 0.3, "persistence": 0.5}
    network = one_ward(drifts={"d": drift, "e": drift})
    classes = {
        name: {"rate": 20, "to": "w", "drift": level} for name, level in zip("abc", "dde", strict=True)
    }
    patients = draw(network.replace(arrivals=classes), 2000)
    counts = [np.bincount(patients.due[patients.group == g].astype(int), minlength=2000) for g in range(3)]
    assert np.corrcoef(counts)[0, 1] == pytest.approx(140 / 160, abs=0.03)
    assert abs(np.corrcoef(counts)[0, 2]) < 0.12


def test_a_known_level_fades_forwards_and_backwards_as_its_mean_says():
    drift = Drift(variance=0.2, persistence=0.9, now=1.5, now_variance=0.05)
    levels = drift.draw(-15, 15, 100_000, np.random.default_rng(1))
    assert drift.mean(np.array([-1, 500])) == pytest.approx([1.5, 1])
    assert levels.mean(axis=0) == pytest.approx(drift.mean(np.arange(-15, 15)), rel=0.007)
    assert np.log(levels[:, 14]).var() == pytest.approx(0.05, rel=0.02)


def test_booked_arrivals_are_binomial_on_their_days():
    network = one_ward({"rate": 6.8 * 5 / 7, "booked": 0.85, "weekdays": [1, 1, 1, 1, 1, 0, 0]})
    weeks = daily_counts(network, 7000).reshape(-1, 7)
    assert not weeks[:, 5:].any()
    shares = np.bincount(weeks[:, :5].ravel()) / 5000
    assert shares == pytest.approx(stats.binom.pmf(range(9), 8, 0.85), abs=0.025)


def test_a_holiday_changes_its_day_alone():
    holidays = {"dates": [datetime.date(2025, 1, 3)], "factor": 0.25}
    counts = daily_counts(one_ward({"rate": 4000, "holidays": holidays}, start="2025-01-01"), 4)
    assert counts == pytest.approx([4000, 4000, 1000, 4000], rel=0.12)


def test_a_route_remembers_the_ward_before_and_the_traffic_allows_for_it():
    ward = {"beds": "unlimited", "stay": 1}
    network = Network.parse(
        {
            "arrivals": {"a": {"rate": 100, "to": {"surgery": 0.5, "icu": 0.5}}},
            "wards": {
                "surgery": ward | {"next": {"icu": 0.2, "home": 0.8}},
                "icu": ward | {"next": "medicine", "next_after": {"surgery": "surgery"}},
                "medicine": ward,
            },
        }
    )
    # Half start in surgery, and come back to it with chance 0.2 each time.
    visits = [0.5 / 0.8, 0.5 + 0.1 / 0.8, 0.5]
    assert Traffic(network).visits[0] == pytest.approx(visits)
    patients = draw(network, 500)
    assert np.bincount(patients.ward) / len(patients.arrived) == pytest.approx(visits, abs=0.015)
    census = pd.DataFrame({"ward": "icu", "days": 0.5, "previous": ["surgery", None]})
    table = simulate_network(network, days=1, census=census, rng=1)
    assert list(table.drop_duplicates("id")["destination"][:2]) == ["surgery", "medicine"]


def test_held_discharges_follow_their_chain_and_leave_the_mean_alone():
    patients = draw(one_ward(ward={"discharges": [{"held": WEEKEND, "hourly": AFTERNOON}]}), 7000)
    left = patients.due + patients.stay
    # Saturday keeps 0.4 of its own; Sunday lets go 0.4 of 1.6; Monday gets the other 0.96.
    assert np.bincount(left.astype(int) % 7) / len(left) * 7 == pytest.approx(
        [1.96, 1, 1, 1, 1, 0.4, 0.64], abs=0.035
    )
    hours = (left[np.floor(left) > patients.due] % 1 * 24).astype(int)
    assert np.bincount(hours, minlength=24) / len(hours) == pytest.approx(np.array(AFTERNOON) / 4, abs=0.005)
    assert patients.stay.mean() == pytest.approx(4, rel=0.008)


def test_the_mean_is_kept_for_short_booked_stays_that_run_into_the_weekend():
    arrivals = {"booked": 0.9, "weekdays": [0, 0, 1, 1, 0, 0, 0], "hourly": [0] * 8 + [1] + [0] * 15}
    ward = {"stay": {"gamma": {"mean": 3, "sd": 0.7}}, "discharges": [{"held": WEEKEND, "hourly": AFTERNOON}]}
    assert draw(one_ward(arrivals, ward), 2000).stay.mean() == pytest.approx(3, rel=0.01)


def test_a_rule_is_only_for_its_destinations():
    ward = {"next": {"home": 0.5, "died": 0.5}, "discharges": [{"to": "home", "held": {"sun": 0.99}}]}
    patients = draw(one_ward(ward=ward, exits=["died"]), 1400)
    on_sunday = (patients.due + patients.stay).astype(int) % 7 == 6
    assert on_sunday[patients.to == 1].mean() < 0.004
    assert on_sunday[patients.to == 2].mean() == pytest.approx(1 / 7, abs=0.012)


def test_seasonal_stays_keep_the_years_mean():
    patients = draw(one_ward(ward={"stay": 2, "stay_monthly": [2] + [1] * 11}), 1461)
    assert np.unique(patients.stay.round(9)) == pytest.approx(np.array([2, 4]) * 365.25 / 396.25)
    assert patients.stay[patients.due < 31].min() > 3
    assert patients.stay.mean() == pytest.approx(2, rel=0.01)


def test_a_delay_is_added_and_is_dropped_before_limited_beds():
    delays = {"v": {"days": 6, "share": 0.5, "scale": 0.5, "by_ward": {"w": 2}}}
    wards = {"w": {"beds": "unlimited", "stay": 1, "next": "v"}, "v": {"beds": "unlimited", "stay": 1}}
    network = one_ward().replace(wards=wards, delays=delays)
    assert Traffic(network).mean[0] == pytest.approx([4, 1])
    visits = simulate_network(network, days=200, rng=1).query("ward == 'w'")
    assert visits["stay"].mean() == pytest.approx(4, abs=0.2)
    assert np.allclose(visits["ready"] - visits["admitted"], 1)
    limited = network.replace(wards=wards | {"v": {"beds": 500, "stay": 1}})
    assert np.allclose(draw(limited, 50).stay, 1)


@pytest.mark.parametrize("weekday", [0, 3, 6])
def test_a_census_goes_on_as_the_patients_of_a_long_run_do(weekday):
    """The days spent say whether a patient is delayed or held, so a restart must change nothing."""
    ward = {
        "next": {"home": 0.7, "care": 0.3},
        "stay_before": {"care": {"lognormal": {"mean": 6, "sd": 4}}},
        "discharges": [{"held": WEEKEND, "hourly": AFTERNOON}],
        "stay_scale": 0.9,
    }
    keys = {"exits": ["care"], "delays": {"care": {"days": {"exponential": {"mean": 8}}, "share": 0.8}}}
    network, now = one_ward({"rate": 2000}, ward, **keys), 84 + weekday
    long = draw(network, now)
    left = long.due + long.stay
    present = left > now
    census = pd.DataFrame({"days": np.round(now - long.due[present], 1).clip(0.05)})
    later = network.replace(start=datetime.date(2024, 1, 1) + datetime.timedelta(now))
    again = draw(later, 0.001, census, seed=2)
    to_come = again.stay[: again.in_bed]
    for days in (1, 2, 3, 7, 14):
        assert np.mean(to_come > days) == pytest.approx(np.mean(left[present] - now > days), abs=0.022)
    assert np.mean(again.to[: again.in_bed] == 2) == pytest.approx(np.mean(long.to[present] == 2), abs=0.022)


def test_an_ensemble_has_the_poisson_census_of_unlimited_beds():
    ensemble = Ensemble(one_ward({"rate": 5}), -40, 1)
    counts = [
        np.bincount(batch.run[(batch.start < 0) & (batch.end >= 0)], minlength=batch.runs)
        for batch in ensemble.draw(4000, -40, 0, Streams(1), {})
    ]
    assert len(counts) > 1
    assert np.concatenate(counts).mean() == pytest.approx(20, abs=0.25)
    assert np.concatenate(counts).var() == pytest.approx(20, rel=0.08)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(mean=st.floats(0.01, 100), cv=st.floats(0.1, 2))
def test_a_tabulated_law_is_its_law(mean, cv):
    table = plain_law(Duration.parse({"gamma": {"mean": mean, "sd": cv * mean}}), quick=True)
    exact, chances = stats.gamma(cv**-2, scale=mean * cv**2), np.array([1e-6, 0.01, 0.3, 0.8])
    assert table.isf(chances) == pytest.approx(exact.isf(chances), rel=1e-3)
    assert table.sf(exact.isf(chances)) == pytest.approx(chances, rel=2e-3)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"arrivals": {"drift": "d"}}, "arrivals.a.drift: 'd' is not one of `drifts`"),
        ({"arrivals": {"booked": 0.5, "group_size": 2}}, "do not come in groups"),
        ({"arrivals": {"holidays": {"dates": ["2024-01-01"], "factor": 0}}}, "Add `start`"),
        ({"delays": {"hom": {"days": 1}}}, "Did you mean 'home'"),
        ({"ward": {"discharges": [{"to": "nowhere"}]}}, "wards.w.discharges: 'nowhere'"),
        ({"ward": {"discharges": [{"held": {"sat": 1}}]}}, "held.sat"),
        ({"ward": {"next_after": {"x": "home"}}}, "next_after: 'x' is not a ward"),
        ({"ward": {"next": {"w": 0.5, "home": 0.5}, "next_after": {"w": "w"}}}, "never leave"),
        ({"drifts": {"d": {"variance": 0.1, "persistence": 0.5, "now_variance": 1}}}, "above `variance`"),
    ],
)
def test_bad_keys_are_named(changes, message):
    with pytest.raises(InputError, match=message):
        Plan(one_ward(**changes), 10)
