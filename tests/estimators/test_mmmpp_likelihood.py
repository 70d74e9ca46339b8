"""The forward pass against sums over every path, made with SciPy's matrix exponential and densities."""

import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, linalg, special, stats

from estimators import decode_states, filter_states, log_likelihood, pseudo_residuals
from sim import simulate_cohort
from sim.models import CohortModel, InputError

START, MEANS = np.array([0.5, 0.2, 0.3]), np.array([1.0, 4.0, 2.0])
CHAINS = {
    "general": ([[0, 0.3, 0.1], [0.2, 0, 0.4], [0.05, 0.5, 0]], [2, 0.3, 1], [0.1, 0, 0.3]),
    "complex eigenvalues": ([[0, 2, 0], [0, 0, 2], [2, 0, 0]], [0.5, 0.5, 0.6], [0.1, 0.1, 0.1]),
    "one eigenvalue, thrice": ([[0, 1, 0], [0, 0, 1], [0, 0, 0]], [0.5, 0.5, 1], [0.1, 0.1, 0.6]),
}


def model_of(moves, rates, death, **more):
    names = list("abc")
    transitions = {names[i]: {names[j]: q for j, q in enumerate(row) if q} for i, row in enumerate(moves)}
    marks = {"y": {"family": "poisson", "mean": list(MEANS)}}
    data = {
        "states": names,
        "initial": list(START),
        "rates": rates,
        "death": death,
        "transitions": transitions,
    }
    return CohortModel.parse(data | {"marks": marks} | more)


def tables(times, ys, entry, exit, died):
    people = pd.DataFrame({"id": ["x"], "entry": entry, "exit": exit, "died": died})
    return pd.DataFrame({"id": "x", "time": np.array(times, float), "y": np.array(ys, float)}), people


def enumerate_paths(matrices, end):
    """The weight of each sequence of states after each matrix."""
    weights = {}
    for path in itertools.product(range(3), repeat=len(matrices)):
        steps = [matrix[i, j] for matrix, i, j in zip(matrices[1:], path, path[1:], strict=False)]
        weights[path] = (START @ matrices[0])[path[0]] * np.prod(steps) * end[path[-1]]
    return weights


def density(y):
    return np.ones(3) if np.isnan(y) else stats.poisson.pmf(y, MEANS)


def quiet_generator(moves, rates, death):
    return np.array(moves) - np.diag(np.sum(moves, axis=1) + np.add(rates, death))


@pytest.mark.parametrize("chain", CHAINS)
@pytest.mark.parametrize("died", [0, 1])
@settings(max_examples=6)
@given(
    st.lists(
        st.tuples(st.sampled_from([0, 0.01, 0.7, 3.1, 9.0]), st.sampled_from([0, 1, 5, np.nan])),
        min_size=1,
        max_size=4,
    )
)
def test_exact_times_agree_with_enumeration(chain, died, contacts):
    _, rates, death = CHAINS[chain]
    (gaps, ys), d = zip(*contacts, strict=True), quiet_generator(*CHAINS[chain])
    times = 2 + np.cumsum(gaps)
    matrices = [
        linalg.expm(d * gap) * density(y) * (rates if t > 2 else 1)
        for gap, y, t in zip(gaps, ys, times, strict=True)
    ]
    weights = enumerate_paths(matrices, linalg.expm(d * 1.3) @ (death if died else np.ones(3)))
    total, model, data = (
        sum(weights.values()),
        model_of(*CHAINS[chain]),
        tables(times, ys, 2, times[-1] + 1.3, died),
    )
    assert log_likelihood(model, *data) == pytest.approx(np.log(total), abs=1e-9)
    decoded = decode_states(model, *data)
    assert weights[tuple(decoded["state"].cat.codes)] == pytest.approx(max(weights.values()), rel=1e-9)
    for e in range(len(times)):
        smoothed = sum(w for path, w in weights.items() if path[e] == 1) / total
        so_far = enumerate_paths(matrices[: e + 1], np.ones(3))
        filtered = sum(w for path, w in so_far.items() if path[e] == 1) / sum(so_far.values())
        assert decoded.loc[e, ["smoothed.b", "filtered.b"]].tolist() == pytest.approx(
            [smoothed, filtered], abs=1e-9
        )


@pytest.mark.parametrize("chain", CHAINS)
@pytest.mark.parametrize(("exit", "died"), [(9, 0), (12, 0), (9, 1), (12, 1)])
def test_contact_days_agree_with_quadrature(chain, exit, died):
    _, rates, death = CHAINS[chain]
    d = np.zeros((4, 4))
    d[:3] = np.column_stack([quiet_generator(*CHAINS[chain]), death])
    q, day = d + np.diag([*rates, 0]), linalg.expm(d)

    def contact(y):
        weights = np.diag([*(rates * density(y)), 0])
        return integrate.quad_vec(lambda u: linalg.expm(d * u) @ weights @ linalg.expm(q * (1 - u)), 0, 1)[0]

    def quiet(days):
        return np.linalg.matrix_power(day[:3, :3], days)

    # Day 1 holds the index event, and the two lines of day 2 add up.
    matrices = [np.diag(density(1)), contact(5)[:3, :3], quiet(6) @ contact(np.nan)[:3, :3]]
    end = quiet(exit - 9).sum(axis=1)
    if died and exit == 9:
        matrices[-1], end = quiet(6) @ np.diag(contact(np.nan)[:3, 3]), np.ones(3)
    elif died:
        end = quiet(2) @ day[:3, 3]
    weights, model = enumerate_paths(matrices, end), model_of(*CHAINS[chain], recorded="contact_days")
    data = tables([2, 9, 1, 2], [2, np.nan, 1, 3], 1, exit, died)
    assert log_likelihood(model, *data) == pytest.approx(np.log(sum(weights.values())), abs=1e-9)
    assert tuple(decode_states(model, *data)["state"].cat.codes) == max(weights, key=weights.get)


@pytest.mark.parametrize("recorded", ["exact", "contact_days"])
@pytest.mark.parametrize("start", [[1, 0, 0], [0.5, 0.5, 0]])
def test_a_gap_of_thousands_of_mean_waits_keeps_its_digits(recorded, start):
    apart = model_of(np.zeros((3, 3)), [3, 2, 0.001], {}, initial=start, recorded=recorded)
    expected = special.logsumexp([-9000, -6000], b=start[:2])
    assert log_likelihood(apart, *tables([], [], 0, 3000, 0)) == pytest.approx(expected, rel=1e-11)
    # A Jordan block: the chance of no contact is exp(-3t) (1 + t + t^2 / 2).
    chain = model_of([[0, 1, 0], [0, 0, 1], [0, 0, 0]], [2, 2, 3], {}, initial=[1, 0, 0], recorded=recorded)
    assert log_likelihood(chain, *tables([], [], 0, 3000, 0)) == pytest.approx(
        -9000 + np.log(3001 + 4.5e6), rel=1e-11
    )


def test_without_follow_up_it_is_the_papers_equation():
    moves, rates, _ = CHAINS["general"]
    d = quiet_generator(moves, rates, 0)
    expected = START * density(1) @ linalg.expm(1.5 * d) @ (rates * density(4))
    events = tables([7.25, 8.75], [1, 4], 0, 0, 0)[0]
    assert log_likelihood(model_of(moves, rates, {}), events) == pytest.approx(np.log(expected))


def test_covariates_step_and_change_at_their_dates():
    rate = {"base": 1, "effects": {"age": np.log(2), "plan[b]": np.log(10)}}
    model = CohortModel.parse({"states": ["a"], "initial": [1], "rates": [rate], "steps": {"age": 1}})
    events = pd.DataFrame({"id": [2, 1, 1], "time": [0.5, 1.5, 2.75]})
    people = pd.DataFrame({"id": [1, 2], "entry": [0.5, 0], "exit": [3, 1], "age": [0, 1], "plan": "a"})
    changes = pd.DataFrame(
        {"id": [1, 2, 2], "time": [2, -5, 7], "plan": ["b", "b", "a"], "age": [np.nan, np.nan, 9]}
    )
    first = np.log(1 * 40) - (1 + 2 * 0.5 + 20 * 0.5 + 40 * 0.5)
    assert log_likelihood(model, events, people, changes=changes) == pytest.approx(first + np.log(20) - 20)


def test_the_filter_sees_only_what_came_before():
    model, d = model_of(*CHAINS["general"]), quiet_generator(*CHAINS["general"])
    events, people = tables([1.5, 4, 5], [2, 9, 0], 0, 6, 1)
    people = pd.concat([people, pd.DataFrame({"id": ["gone"], "entry": 0, "exit": 3, "died": 1})])
    weights = START @ linalg.expm(1.5 * d) * CHAINS["general"][1] * density(2) @ linalg.expm(2.5 * d)
    found = filter_states(model, events, people, at=4)
    assert found.loc["x"].tolist() == pytest.approx(weights / weights.sum())
    assert found.loc["gone"].isna().all()


def test_an_impossible_history_is_named():
    model, data = model_of(np.zeros((3, 3)), [0, 0, 0], {}), tables([1], [1], 0, 2, 0)
    assert log_likelihood(model, *data) == -np.inf
    with pytest.raises(InputError, match="people, row 0: the model cannot give"):
        decode_states(model, *data)


LAWS = [
    ({"family": "gamma", "mean": 6, "sd": 2}, stats.gamma(9, scale=2 / 3).logpdf),
    (
        {"family": "zero_adjusted_gamma", "mean": 6, "sd": 2, "zero": 0.3},
        lambda y: np.where(y, np.log(0.7) + stats.gamma(9, scale=2 / 3).logpdf(y), np.log(0.3)),
    ),
    ({"family": "lognormal", "median": 3, "sigma": 0.7}, stats.lognorm(0.7, scale=3).logpdf),
    (
        {"family": "zero_adjusted_lognormal", "median": 3, "sigma": 0.7, "zero": 0.5},
        lambda y: np.log(0.5) + np.where(y, stats.lognorm(0.7, scale=3).logpdf(y), 0),
    ),
    ({"family": "normal", "mean": 1e9, "sd": 3}, stats.norm(1e9, 3).logpdf),
    ({"family": "poisson", "mean": 4}, stats.poisson(4).logpmf),
    ({"family": "negative_binomial", "mean": 6, "size": 2}, stats.nbinom(2, 0.25).logpmf),
    ({"family": "bernoulli", "p": 0.2}, stats.bernoulli(0.2).logpmf),
    (
        {"family": "categorical", "probabilities": {"u": 1, "v": 3}},
        lambda y: np.log(np.where(y == "u", 0.25, 0.75)),
    ),
    (
        {"family": "categorical", "probabilities": {"u": 0.4}, "background": {"codes": 2}},
        lambda y: np.log(np.where(y == "2", 0.2, 0.4)),
    ),
]


@pytest.mark.parametrize(("mark", "log_density"), LAWS)
def test_each_familys_density_and_residuals(mark, log_density):
    model = CohortModel.parse({"states": ["a"], "initial": [1], "rates": [1], "marks": {"y": mark}})
    cohort = simulate_cohort(model, people=100, follow_up=30, rng=1)
    expected = log_density(cohort.events["y"]).sum() - 3000
    assert log_likelihood(model, cohort.events, cohort.people) == pytest.approx(expected)
    assert (
        stats.kstest(pseudo_residuals(model, cohort.events, cohort.people)["y"].dropna(), "norm").pvalue
        > 1e-4
    )


@pytest.mark.parametrize("recorded", ["exact", "contact_days"])
def test_residuals_are_normal_under_the_truth_and_not_otherwise(recorded):
    model = model_of(*CHAINS["general"], recorded=recorded)
    cohort = simulate_cohort(model, people=4000, follow_up=(0, 9), index_event=True, rng=2)
    wrong = model.with_parameters({"rate.a": 1.2, "y.mean.a": 1.4})
    for candidate, fits in ((model, True), (wrong, False)):
        residuals = pseudo_residuals(candidate, cohort.events, cohort.people)
        for name in ("wait", "y"):
            assert (stats.kstest(residuals[name].dropna(), "norm").pvalue > 1e-4) == fits
