"""Arrivals, stays and routes follow their laws, and what-ifs share them."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, linalg, stats

from sim import simulate_network, simulate_stays
from sim.core.streams import Streams
from sim.models import InputError, Network, PhaseType
from sim.wards.engine import simulate_flow
from sim.wards.patients import draw_patients
from sim.wards.plan import Plan

# Each test of a law would fail a right sampler for 1 seed in 10,000.
RARE = 1e-4
COXIAN = PhaseType.coxian([0.3], {"died": [0.1, 0.01], "discharged": [0.1, 0.09]})
GENERATOR = np.array([[-0.5, 0.3], [0, -0.1]])


def network(arrivals=None, wards=None, keys=None, **ward):
    return Network.parse(
        {
            "arrivals": {"p": {"rate": 10, "to": "w"} | (arrivals or {})},
            "wards": {"w": {"beds": "unlimited", "stay": 1} | ward} | (wards or {}),
        }
        | (keys or {})
    )


def drawn(model, days, warm_up=0, **tables):
    return draw_patients(Plan(model, days, warm_up), Streams(1), **tables)


def near(count, mean):
    return abs(count - mean) < 3.9 * mean**0.5


def coxian_sf(days):
    return np.array([linalg.expm(GENERATOR * day)[0].sum() for day in np.atleast_1d(days)])


LAWS = {
    "lognormal": (
        {"lognormal": {"mean": np.exp(1.5), "sd": np.sqrt((np.e - 1) * np.e**3)}},
        stats.lognorm(1, 0, np.e).sf,
    ),
    "gamma": ({"gamma": {"mean": 6, "sd": 3}}, stats.gamma(4, 0, 1.5).sf),
    "exponential": ({"exponential": {"mean": 6}}, stats.expon(0, 6).sf),
    "phase type": (COXIAN, coxian_sf),
}


@pytest.mark.parametrize("spent", [0, 9])
@pytest.mark.parametrize("law", LAWS)
def test_a_remaining_stay_follows_its_law_given_the_days_spent(law, spent):
    stay, sf = LAWS[law]
    census = pd.DataFrame({"days": np.full(3000, 2.0 * spent)})
    remaining = drawn(network({"rate": 0}, stay=stay, stay_scale=2), 1, census=census).stay / 2
    assert stats.kstest(sf(spent + remaining) / sf(spent), "uniform").pvalue > RARE


def test_an_empirical_stay_takes_each_value_equally_among_those_still_possible():
    ward = network({"rate": 0}, stay={"empirical": [7, 0, 2, 2, 4]})
    for spent, shares in [(0, {0: 0.2, 2: 0.4, 4: 0.2, 7: 0.2}), (2, {2: 0.5, 5: 0.5})]:
        counts = pd.Series(drawn(ward, 1, census=pd.DataFrame({"days": [spent] * 4000})).stay).value_counts()
        assert set(counts.index) == set(shares)
        assert all(near(counts[days], 4000 * share) for days, share in shares.items())


@pytest.mark.parametrize(
    ("stay", "spent", "mean"),
    [
        # The longest quarter of the first law exceeds its upper quartile, 9, by 5 and 12.
        ({"empirical": [1, 2, 2, 3, 4, 5, 7, 9, 14, 21]}, 60, 8.5),
        ({"empirical": [1, 2, 2, 3, 4, 5, 7, 9, 14, 21]}, 21, 8.5),
        ({"fixed": 6}, 9, 6),
    ],
)
def test_a_patient_who_has_outstayed_the_law_stays_on_as_its_longest_stays_do(stay, spent, mean):
    patients = drawn(network({"rate": 0}, stay=stay), 1, census=pd.DataFrame({"days": [spent] * 4000}))
    assert stats.kstest(patients.stay, stats.expon(0, mean).cdf).pvalue > RARE


def test_patience_allows_for_the_time_already_waited():
    census = pd.DataFrame({"days": [5] * 3000, "waiting": 1})
    left = drawn(network({"rate": 0}, patience=LAWS["gamma"][0]), 1, census=census).patience
    sf = LAWS["gamma"][1]
    assert stats.kstest(sf(5 + left) / sf(5), "uniform").pvalue > RARE


def test_the_days_spent_tell_where_a_patient_is_bound():
    short, long = ({"exponential": {"mean": mean}} for mean in (2, 10))
    ward = network(
        {"rate": 0},
        keys={"exits": "care"},
        stay=short,
        stay_before={"care": long},
        next={"home": 0.9, "care": 0.1},
    )
    patients = drawn(ward, 1, census=pd.DataFrame({"days": [5] * 5000}))
    to_care = patients.to == ward.places().index("care")
    assert near(to_care.sum(), 5000 * 0.1 * np.exp(-0.5) / (0.1 * np.exp(-0.5) + 0.9 * np.exp(-2.5)))
    assert stats.kstest(patients.stay[to_care], stats.expon(0, 10).cdf).pvalue > RARE


def test_exits_end_the_pathway_unless_they_are_routed():
    rehab = {"rehab": {"beds": "unlimited", "stay": 1}}
    routed = network(wards=rehab, stay=COXIAN, next={"discharged": {"rehab": 0.25, "home": 0.75}})
    patients = drawn(routed, 1000)
    counts = pd.Series(np.take(routed.places(), patients.to[patients.ward == 0])).value_counts()
    dies = 0.2 + 0.6 * 0.1
    expected = {"died": dies, "rehab": (1 - dies) / 4, "home": (1 - dies) * 3 / 4}
    assert all(near(counts[place], 10_000 * share) for place, share in expected.items())
    assert set(simulate_network(network(stay=COXIAN), days=99, rng=1)["destination"].dropna()) == set(
        COXIAN.exits
    )


def test_arrivals_follow_hour_weekday_month_growth_and_surge_together():
    hourly, weekdays, monthly = np.arange(24) % 5, np.array([3, 2, 2, 2, 1, 0, 1]), 1 + np.arange(12) / 6
    shape = {
        "hourly": hourly.tolist(),
        "weekdays": weekdays.tolist(),
        "monthly": monthly.tolist(),
        "growth": 0.8,
    }
    surges = [{"from": "2027-04-01", "until": 60.5, "factor": 3}]
    times = drawn(
        network(shape | {"rate": 60, "surges": surges}, keys={"start": "2027-03-03"}), 400, 50
    ).arrived
    minutes = pd.date_range("2027-01-12", periods=450 * 144, freq="10min")
    day = (np.arange(len(minutes)) + 0.5) / 144 - 50
    rate = 60 * hourly[minutes.hour] / hourly.mean() * weekdays[minutes.day_of_week] / weekdays.mean()
    rate *= monthly[minutes.month - 1] / monthly[pd.date_range("2024", "2027-12-31").month - 1].mean()
    rate *= 1.8 ** (day / 365.25) * np.where((day > 29) & (day < 60.5), 3, 1)
    rescaled = np.interp(times, np.append(-50, day + 0.5 / 144), np.append(0, np.cumsum(rate) / 144))
    assert near(len(times), rate.sum() / 144)
    assert stats.kstest(np.diff(rescaled), "expon").pvalue > RARE
    assert stats.kstest(rescaled / rescaled[-1], "uniform").pvalue > RARE


def test_changing_arrivals_into_unlimited_beds_give_the_poisson_occupancy_of_the_ode():
    weekdays = [3, 1, 1, 1, 1, 0, 0]
    ward = network({"rate": 4, "weekdays": weekdays}, stay=COXIAN)
    days, runs = [2.5, 7, 8, 13], 300
    solution = integrate.solve_ivp(
        lambda t, m: m @ GENERATOR + [4 * weekdays[int(t) % 7], 0],
        (0, 13),
        [0, 0],
        t_eval=days,
        max_step=0.02,
    )
    seen, plan = [], Plan(ward, 13.5)
    for seed in range(runs):
        flow = simulate_flow(plan, draw_patients(plan, Streams(seed)))
        seen.append([np.sum((flow.admitted <= day) & (flow.left > day)) for day in days])
    for counts, mean in zip(np.transpose(seen), solution.y.sum(axis=0), strict=True):
        assert near(counts.sum(), runs * mean)
        assert RARE < stats.chi2.sf((runs - 1) * counts.var(ddof=1) / mean, runs - 1) < 1 - RARE


@pytest.mark.parametrize("stay", [{"gamma": {"mean": 9, "sd": 2}}, COXIAN])
def test_a_change_in_stays_leaves_arrivals_routes_and_patience_as_they_were(stay):
    patience = {"exponential": {"mean": 2}}
    shared = {"wards": {"b": {"beds": 3, "stay": 1, "patience": patience}}, "next": {"b": 0.5, "home": 0.5}}
    before, after = (
        drawn(network(stay=s, patience=patience, **shared), 50) for s in (LAWS["lognormal"][0], stay)
    )
    for column in ("arrived", "ward", "patience"):
        np.testing.assert_array_equal(getattr(before, column), getattr(after, column))
    assert not np.array_equal(before.stay, after.stay)


def test_whole_days_are_recorded_as_hospitals_record_them():
    exact, nights, started = (
        simulate_stays(COXIAN, rate=5, days=60, recorded=recorded, rng=2)
        for recorded in ("exact", "nights", "days_started")
    )
    finished, out = exact["destination"].notna(), exact["admitted"] + exact["los"]
    assert 10 < (~finished).sum() < len(exact) / 2
    np.testing.assert_allclose(out[~finished], 60)
    assert (
        nights["los"].tolist() == (np.floor(out.where(finished, 59)) - np.floor(exact["admitted"])).tolist()
    )
    assert (
        started["los"].tolist() == np.where(finished, np.ceil(exact["los"]), np.floor(exact["los"])).tolist()
    )


def test_groups_keep_the_rate_and_inflate_the_variance():
    counts = np.bincount(simulate_stays(COXIAN, rate=6, days=4000, cluster=3, rng=1)["admitted"].astype(int))
    # A geometric group of mean 3 has a mean square of 15, so the variance is 5 times the mean.
    assert counts.mean() == pytest.approx(6, abs=3.9 * (30 / 4000) ** 0.5)
    assert counts.var() / counts.mean() == pytest.approx(5, rel=0.15)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"arrivals": {"to": "ww"}}, "arrivals.p.to: 'ww' is not a ward. Did you mean 'w'"),
        ({"next": {"rehab": 0.2, "home": 0.8}}, "wards.w.next: 'rehab' is not a ward"),
        ({"next": {"w": 0.2, "home": 0.7}}, "wards.w.next: the probabilities sum to 0.9"),
        ({"next": "w"}, "wards.w.next: 'p' patients can never leave"),
        ({"beds": -1}, "wards.w.beds: .* Give a whole number"),
        ({"beds": 2.5}, "wards.w.beds: .* Give a whole number"),
        ({"beds": True}, "wards.w.beds: .* Give a whole number"),
        ({"beds": 2, "ring_fenced": {"p": 3}}, "wards.w.ring_fenced: it keeps more"),
        ({"overflow": "w"}, "wards.w.overflow: 'w' is not another ward"),
        ({"when_full": "overflow"}, "wards.w: .*`overflow`"),
        ({"classes": {"q": {"stay": 1}}}, "wards.w.classes: 'q' is not a class"),
        ({"stay": {"lognormal": {"mean": 1}}}, "wards.w.stay.lognormal.sd: this key is missing"),
        ({"stay": COXIAN, "next": {"dead": "home"}}, "wards.w.next: 'dead' is not an exit"),
        ({"stay": COXIAN, "wards": {"Died": {"beds": 1, "stay": 1}}}, "exit 'died' would end the pathway"),
        ({"beds": "unlimited", "calendar": [{"extra": 1}]}, "wards.w.calendar: `extra` changes a number"),
        ({"wards": {"ww": {"beds": 1}}}, "wards.ww: it has no `stay`.*Did you mean 'w'"),
        (
            {"beds": 1, "calendar": [{"from": "2027-01-01", "beds": 0}]},
            "wards.w.calendar: it has a date. Add `start`",
        ),
        (
            {"arrivals": {"surges": [{"from": 5, "until": 5, "factor": 2}]}},
            "arrivals.p.surges: .* Make `until` later",
        ),
    ],
)
def test_a_bad_network_is_refused_by_its_key(keys, message):
    with pytest.raises(InputError, match=message):
        network(**keys)


@pytest.mark.parametrize(
    ("keys", "reaches_it"), [({"next": {"died": "Died"}}, True), ({"keys": {"exits": "died"}}, False)]
)
def test_an_exit_spelt_like_a_ward_can_be_routed_to_it_or_declared_an_exit(keys, reaches_it):
    model = network(wards={"Died": {"beds": 1, "stay": 1}}, stay=COXIAN, **keys)
    assert (1 in drawn(model, 50).ward) == reaches_it


def test_a_run_too_large_for_memory_is_refused_before_it_starts():
    with pytest.raises(InputError, match="days: one replication would hold 1,000,000,000 visits"):
        simulate_network(network({"rate": 1e6}), days=1000)
