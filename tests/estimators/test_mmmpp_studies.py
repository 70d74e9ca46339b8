"""Error rates of the claims fit, on data drawn here by other code than the simulator's.

Each study prints its rate with its Monte Carlo error. Run them with `pytest -m slow -s`.
"""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from estimators import fit_mmmpp

YEAR = 365.25
# The paper's estimates for its reference group, per day.
RATES = np.array([0.123, 0.029])
LEAVING = np.exp([-3.87, -4.55])
STARTS_HIGH = 0.707


def levels(law, rng, size):
    """With a mean of 1."""
    if law == "gamma":
        return rng.gamma(2, 0.5, size)
    if law == "lognormal":
        return rng.lognormal(-0.5, 1, size)
    if law == "two groups":
        return np.where(rng.random(size) < 0.2, 3, 0.5)
    return np.ones(size)


def stateless(rng, rates, days, factor=lambda time: 1.0, most=1.0):
    """Poisson contacts at each person's daily rate times a factor of the time, by thinning."""
    person = np.repeat(np.arange(len(rates)), rng.poisson(rates * days * most))
    time = rng.uniform(0, days, len(person))
    kept = rng.random(len(time)) * most < factor(time)
    people = pd.DataFrame({"id": np.arange(len(rates)), "entry": 0, "exit": days})
    return pd.DataFrame({"id": person[kept], "time": time[kept]}), people


def two_states(rng, own_levels, days):
    """The paper's two states, with each person's rates multiplied by their level."""
    person = np.arange(len(own_levels))
    state = (rng.random(len(person)) > STARTS_HIGH).astype(int)
    start = np.zeros(len(person))
    parts = []
    while len(person):
        end = np.minimum(start + rng.exponential(1 / LEAVING[state]), days)
        spell = np.repeat(
            np.arange(len(person)), rng.poisson(own_levels[person] * RATES[state] * (end - start))
        )
        parts.append(pd.DataFrame({"id": person[spell], "time": rng.uniform(start[spell], end[spell])}))
        going_on = end < days
        person, state, start = person[going_on], 1 - state[going_on], end[going_on]
    return pd.concat(parts), pd.DataFrame({"id": np.arange(len(own_levels)), "entry": 0, "exit": days})


def in_days(tables):
    return tables[0].assign(time=np.ceil(tables[0]["time"])), tables[1]


def report(name, hits):
    share = np.mean(hits)
    error = np.sqrt(share * (1 - share) / len(hits))
    print(f"\n{name}: {share:.1%} of {len(hits)} (Monte Carlo error {error:.1%})")
    return share


def on_weekdays(time):
    return 1.4 * (np.ceil(time) % 7 < 5)


def in_a_season(time):
    return 1 + 0.5 * np.cos(2 * np.pi * time / YEAR)


STATELESS = {
    "gamma": lambda rng: stateless(rng, levels("gamma", rng, 150) * 12 / YEAR, 730),
    "lognormal": lambda rng: stateless(rng, levels("lognormal", rng, 150) * 12 / YEAR, 730),
    "weekdays": lambda rng: in_days(stateless(rng, np.full(100, 24 / YEAR), 730, on_weekdays, 1.4)),
    "season": lambda rng: in_days(stateless(rng, np.full(100, 24 / YEAR), 730, in_a_season, 1.5)),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", STATELESS)
def test_data_without_states_get_one(kind):
    fits = (fit_mmmpp(*STATELESS[kind](np.random.default_rng([1, seed]))) for seed in range(200))
    assert report(f"One state under {kind}", [len(fit.model.states) == 1 for fit in fits]) >= 0.95


@pytest.mark.slow
def test_the_papers_two_states_are_found_under_frailty():
    hits = []
    for seed in range(200):
        rng = np.random.default_rng([2, seed])
        model = fit_mmmpp(*two_states(rng, levels("gamma", rng, 100), 730), held_out=False).model
        hits.append(len(model.states) == 2 and model.frailty is not None)
    assert report("Two states and frailty", hits) >= 0.95


@pytest.mark.slow
@pytest.mark.parametrize("law", ["gamma", "lognormal", "two groups"])
def test_a_null_covariate_is_significant_one_time_in_twenty(law):
    hits = []
    for seed in range(1000):
        rng = np.random.default_rng([3, seed])
        events, people = stateless(rng, levels(law, rng, 200) * 8 / YEAR, 365)
        fit = fit_mmmpp(events, people.assign(x=rng.integers(2, size=200)), states=1, rates="x")
        assert fit.converged
        hits.append(abs(fit.params["rate.1.x"]) > stats.norm.isf(0.025) * fit.bse["rate.1.x"])
    assert 0.035 <= report(f"Significant under {law} frailty", hits) <= 0.065


@pytest.mark.slow
def test_intervals_cover_two_states_and_their_frailty():
    names = ["initial.1", "rate.1", "rate.2", "transition.1.2", "transition.2.1", "frailty.variance"]
    truth = pd.Series([STARTS_HIGH, *RATES, *LEAVING, 0.5], names)
    covered = []
    for seed in range(500):
        rng = np.random.default_rng([4, seed])
        fit = fit_mmmpp(*two_states(rng, levels("gamma", rng, 200), 730), states=2, frailty="gamma", starts=1)
        assert fit.converged
        covered.append(truth.between(*fit.conf_int().loc[names].to_numpy().T))
    covered = pd.DataFrame(covered)
    for name in names:
        report(f"Coverage of {name}", covered[name])
    assert 0.93 <= covered.to_numpy().mean() <= 0.97
    # Each parameter's coverage is within that range, up to a Monte Carlo error that all six share 1% of.
    margin = stats.norm.isf(0.01 / 12) * np.sqrt(0.95 * 0.05 / len(covered))
    assert covered.mean().between(0.93 - margin, 0.97 + margin).all()
