"""The back-test of a hospital: its scores, its intervals, and that no forecast sees the future."""

import numpy as np
import pandas as pd
import pytest
from scipy import signal, stats

from estimators.network.options import NetworkOptions
from estimators.network.visits import read_visits
from scenarios import backtest_hospital, load
from scenarios.planning.backtest.origins import forecasts_from
from scenarios.planning.backtest.plain import last_value, plain_samples, weekday_mean
from scenarios.planning.backtest.scores import band, coverage_interval, crps, ratio_interval
from sim import Streams, simulate_extract
from sim.models import InputError


def drifting_ward(seed, days, variance=0.1, rate=20):
    rng = np.random.default_rng(seed)
    level = signal.lfilter([(variance * (1 - 0.9**2)) ** 0.5], [1, -0.9], rng.normal(size=days))
    start = np.repeat(np.arange(days), rng.poisson(rate * np.exp(level - variance / 2)))
    start = start + rng.random(len(start))
    return pd.DataFrame({"admission": start, "discharge": start + rng.gamma(2, 2, len(start))})


def test_crps_is_unbiased_for_the_normal_closed_form_with_few_samples():
    samples = np.random.default_rng(1).normal(size=(5, 200_000))
    exact = 0.7 * (2 * stats.norm.cdf(0.7) - 1) + 2 * stats.norm.pdf(0.7) - np.pi**-0.5
    assert crps(samples, np.array(0.7)).mean() == pytest.approx(exact, abs=0.003)
    assert crps(np.array([1, 2, 6]), np.array(3)) == pytest.approx(2 - (1 + 5 + 4) / 6)


@pytest.mark.parametrize(("runs", "mean"), [(39, None), (199, None), (39, 25), (199, 25), (199, 150)])
def test_a_band_holds_nine_tenths_of_further_draws_even_of_counts(runs, mean):
    rng = np.random.default_rng(2)
    draws = rng.normal(size=(runs + 1, 20_000)) if mean is None else rng.poisson(mean, (runs + 1, 20_000))
    low, high = band(draws[1:])
    assert np.mean((low <= draws[0]) & (draws[0] <= high)) == pytest.approx(
        0.9, abs=0.007 if mean is None else 0.02
    )


def test_plain_forecasts_by_hand():
    census = np.arange(40)[:, None] ** 2
    assert weekday_mean(census, 1)[-1] == np.mean([33**2, 26**2, 19**2, 12**2])
    assert weekday_mean(census, 14)[-1] == np.mean([39**2, 32**2, 25**2, 18**2])
    assert sorted(plain_samples(last_value, np.array([[5], [9], [2]]), 1).ravel()) == [0, 0, 6, 9]


@pytest.mark.parametrize(("span", "horizon"), [(300, 7), (300, 28), (100, 14), (700, 28)])
def test_intervals_cover_although_origins_overlap(span, horizon):
    """A forecast's error is the sum of the days' shocks until its night, which its neighbours share."""
    rng, origins, hits = np.random.default_rng(3), np.arange(0, span, 3), []
    for _ in range(500):
        totals = np.cumsum(rng.normal(size=(2, span + horizon)), axis=1)
        errors = np.abs(totals[:, origins + horizon] - totals[:, origins]) / horizon**0.5
        coverage = coverage_interval(errors[0] < stats.norm.ppf(0.95), origins, horizon)
        ratio = ratio_interval(0.8 * errors[0], errors[1], origins, horizon)
        hits.append((coverage.low <= 0.9 <= coverage.high, ratio.low <= 0.8 <= ratio.high))
    assert np.all(np.mean(hits, axis=0) > 0.92)


def test_nothing_after_an_origin_reaches_its_forecast():
    visits = simulate_extract(load("hospital-twin").model, days=160, warm_up=30, rng=1)
    origin = visits["admission"].min().normalize() + pd.Timedelta(days=140)
    rng = np.random.default_rng(4)
    changed = visits[(visits["admission"] < origin) | (rng.random(len(visits)) < 0.5)].copy()
    later = changed["admission"] >= origin
    changed.loc[later, "id"] = -np.arange(1, later.sum() + 1)
    changed = changed.astype({"ward": str, "class": str, "destination": object})
    changed.loc[later, ["ward", "class"]] = ["a new ward", "a new class"]
    open_then = ~later & ~(changed["discharge"] < origin)
    changed.loc[open_then, "discharge"] = origin + pd.to_timedelta(
        rng.uniform(0, 9, open_then.sum()), "D"
    ).floor("min")
    changed.loc[open_then, ["destination", "ready"]] = ["a new place", origin]

    def forecasts(table):
        made = forecasts_from(read_visits(table), NetworkOptions(), [100, 137, 140, 150], 170, Streams(1))
        return [census for _, _, census in made]

    before, after = forecasts(visits), forecasts(changed.sample(frac=1, random_state=1))
    assert [np.array_equal(a, b) for a, b in zip(before, after, strict=True)] == [True, True, True, False]


def test_a_twin_with_drift_is_trusted_and_one_without_fails():
    visits = drifting_ward(5, 900)
    twin = backtest_hospital(visits, beds={"hospital": 90})
    model = twin.backtest.table.query("ward == '(all)' and forecast == 'model'")
    assert list(model["horizon"]) == [1, 7, 14, 28]
    assert ((model["coverage_low"] < 0.9) & (model["coverage_high"] > 0.9)).all()
    assert twin.backtest.verdicts.loc["(all)", "trusted"] >= 7
    assert not twin.fit.warnings
    first = twin.backtest.scores.iloc[0]
    night = first["origin"] + first["horizon"]
    assert first["observed"] == len(visits.query(f"admission < {night} <= discharge"))
    assert twin.peaks["p_over_beds"].iloc[0] >= twin.forecast["p_over_beds"].max() > 0

    rigid = backtest_hospital(visits, options={"drift": False})
    assert rigid.backtest.verdicts.loc["(all)", "failed"] <= 7
    assert "failed its back-test" in rigid.fit.model.warnings[0]


def test_a_short_extract_gets_the_rest_and_says_what_it_lacks():
    twin = backtest_hospital(drifting_ward(6, 40))
    assert twin.backtest.table.empty
    assert "no back-test" in twin.fit.warnings[0]
    assert any("too short to show a season" in note for note in twin.fit.notes)
    assert len(twin.forecast) == 2 * 28
    with pytest.raises(InputError, match=r"beds.hospitl: .*Did you mean 'hospital'"):
        backtest_hospital(drifting_ward(6, 40), beds={"hospitl": 3})
