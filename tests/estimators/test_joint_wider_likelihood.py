"""Families, several markers, competing risks, strata and changing covariates, all at once, by brute force."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

from estimators import joint_residuals, predict_survival
from estimators.core.tables import People
from estimators.joint.data import JointData, read_causes
from estimators.joint.form import Form
from estimators.joint.histories import Histories
from estimators.joint.likelihood import JointLikelihood, JointSample
from estimators.joint.rules import Fineness
from sim import strategies
from sim.models import JointModel

# One is never measured, two enter late, and `dose` changes for two: once before entry, and once at exit.
PEOPLE = pd.DataFrame(
    {
        "id": [0, 1, 2, 3],
        "entry": [0, 1.0, 0, 2.0],
        "exit": [4.0, 2.5, 0.7, 5.0],
        "cause": ["dead", "left", None, None],
        "site": list("abab"),
    }
)
ROWS = pd.DataFrame(
    {
        "id": [3, 0, 1, 0, 3, 0, 2, 1, 3],
        "time": [4, 0, 2.5, 3, 2.2, 1, 0, 1, 0.5],
        "y": [0.1, 0.9, 1.6, np.nan, -0.3, 1.1, np.nan, np.nan, np.nan],
        "z": [0, 1, 4, 2, np.nan, 0, np.nan, np.nan, np.nan],
        "years": [1, 0.5, 2, 1, 1, 1.5, 1, 1, 1],
        "dose": [1, 0, 2, 2, 0, np.nan, 1, 0, 1],
    }
)
DOSES = {0: ([3], [0, 2]), 1: ([], [0]), 2: ([], [1]), 3: ([2.2, 4], [1, 0, 1])}
FAMILIES = {
    "normal": (
        {"sd": 0.8, "limit": 0.5},
        lambda z, m: stats.norm.pdf(z, m, 0.8) if z else stats.norm.cdf(0.5, m, 0.8),
    ),
    "bernoulli": ({}, lambda z, m: stats.bernoulli.pmf(z > 0, special.expit(m))),
    "poisson": ({}, lambda z, m: stats.poisson.pmf(z, np.exp(m))),
    "negative_binomial": ({"size": 2}, lambda z, m: stats.nbinom.pmf(z, 2, 2 / (2 + np.exp(m)))),
    "zero_inflated_poisson": (
        {"zero": 0.3},
        lambda z, m: 0.3 * (z == 0) + 0.7 * stats.poisson.pmf(z, np.exp(m)),
    ),
    "zero_inflated_negative_binomial": (
        {"size": 2, "zero": 0.3},
        lambda z, m: 0.3 * (z == 0) + 0.7 * stats.nbinom.pmf(z, 2, 2 / (2 + np.exp(m))),
    ),
}
Y0, Y1, Z0 = np.meshgrid(
    np.linspace(-4, 4, 37), np.linspace(-1.2, 1.2, 37), np.linspace(-5, 5, 37), sparse=True
)
SDS = np.array([0.7, 0.2, 0.9])
COVARIANCE = np.outer(SDS, SDS) * [[1, 0.3, 0.5], [0.3, 1, -0.2], [0.5, -0.2, 1]]
PRIOR = stats.multivariate_normal(cov=COVARIANCE).pdf(np.stack(np.broadcast_arrays(Y0, Y1, Z0), axis=-1))


def truth(family):
    z = {"family": family, "effects": {"Intercept": -0.2, "time": 0.15}, "random": {"intercept": 0.9}}
    y = {"effects": {"Intercept": 0.3, "time": 0.1}, "sd": 0.5}
    dead = {"hazard": {"dose": -0.4}, "association": {"y": {"value": 0.6}, "z": {"value": 0.3}}}
    left = {"hazard": {"dose": 0.5}, "association": {"y": {"slope": -1}, "z": {"cumulative": -0.1}}}
    steps = {"piecewise": {"knots": [3], "log_rates": [-2, -3]}}
    return JointModel.parse(
        {
            "markers": {
                "y": y | {"random": {"intercept": 0.7, "slope": 0.2, "correlation": 0.3}},
                "z": z | FAMILIES[family][0] | {"offset": "log(years)"},
            },
            "correlations": {"z.intercept": {"y.intercept": 0.5, "y.slope": -0.2}},
            "strata": "site",
            "causes": {
                "dead": dead | {"baselines": {"a": {"weibull": {"log_rate": -3, "shape": 2}}, "b": -2.5}},
                "left": left | {"baselines": {"b": steps, "a": -1.5}},
            },
        }
    )


def measurements(family):
    if family == "normal":
        return ROWS.assign(z=ROWS["z"].astype(object).mask(ROWS["z"] == 0, "<0.5"))
    return ROWS.assign(z=ROWS["z"].clip(upper=1)) if family == "bernoulli" else ROWS


def hazards(person, t, known_until=np.inf):
    changes, doses = DOSES[person.id]
    dose = doses[np.searchsorted(changes, min(t, known_until))]
    dead = 0.6 * (0.3 + Y0 + (0.1 + Y1) * t) + 0.3 * (-0.2 + Z0 + 0.15 * t) - 0.4 * dose
    left = -(0.1 + Y1) - 0.1 * ((-0.2 + Z0) * t + 0.075 * t**2) + 0.5 * dose + 0 * Y0
    baselines = (-3 + np.log(2 * t), -1.5) if person.site == "a" else (-2.5, -2 if t <= 3 else -3)
    return np.exp([dead + baselines[0], left + baselines[1]])


def integral(function, start, end):
    nodes, weights = np.polynomial.legendre.leggauss(6)
    total = 0
    for a, b in pairwise(np.unique(np.clip([start, 1, 2.2, 3, 4, end], start, end))):
        total += (
            (b - a)
            / 2
            * sum(w * function(a + (b - a) * (x + 1) / 2) for x, w in zip(nodes, weights, strict=True))
        )
    return total


def survival(person, end, start=0, known_until=np.inf):
    return np.exp(-integral(lambda t: hazards(person, t, known_until).sum(axis=0), start, end))


def evidence(person, family, until=np.inf):
    density = PRIOR
    for row in ROWS[(ROWS["id"] == person.id) & (ROWS["time"] <= until)].itertuples():
        if not np.isnan(row.y):
            density = density * stats.norm.pdf(row.y, 0.3 + Y0 + (0.1 + Y1) * row.time, 0.5)
        if not np.isnan(row.z):
            density = density * FAMILIES[family][1](row.z, -0.2 + Z0 + 0.15 * row.time + np.log(row.years))
    return density


def ending(person):
    event = {"dead": 0, "left": 1}.get(person.cause)
    return survival(person, person.exit) * (1 if event is None else hazards(person, person.exit)[event])


def likelihood(model, rows, people, fineness):
    data = JointData.for_model(model, rows, People.read(people))
    form = Form(model, 5, [(2, 1.5) for _ in model.all_markers], data.censored_markers)
    cause = read_causes(data.people, list(model.all_causes))[0]
    sample = JointSample(Histories.of(form, data, data.exit), data.people.entry, data.exit, cause)
    vector = form.vector(form.estimates())
    assert form.parameters(vector) == pytest.approx(form.estimates(), abs=1e-9)
    axes = sum(len(form.markers[k].law.random.names) for k in form.non_normal)
    return JointLikelihood(form, sample, fineness._replace(markers=fineness.markers * axes), vector), vector


def assert_score_is_the_derivative(function, vector):
    vector = vector + np.random.default_rng(0).normal(0, 0.01, len(vector))
    steps = 1e-5 * np.eye(len(vector))
    differences = [
        (function(vector + step, False).value - function(vector - step, False).value) / 2e-5 for step in steps
    ]
    assert function(vector).gradient == pytest.approx(differences, abs=1e-5, rel=1e-5)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_likelihood_matches_brute_force_and_the_score_its_derivative(family):
    expected = 0
    for person in PEOPLE.itertuples():
        entering = PRIOR * survival(person, person.entry)
        expected += np.log(np.sum(evidence(person, family) * ending(person)) / np.sum(entering))
    tables = truth(family), measurements(family), PEOPLE
    function, vector = likelihood(*tables, Fineness(11, 15, 7, (5,), (25,)))
    assert function(vector).value == pytest.approx(expected, abs=2e-5)
    assert_score_is_the_derivative(*likelihood(*tables, Fineness(5, 3, 2, (), (3,))))


@settings(max_examples=12)
@given(strategies.joint_models(covariates=True, max_markers=3, max_causes=2, families=None), st.data())
def test_any_models_score_is_the_derivative_and_row_order_does_not_matter(model, data):
    rows, people = data.draw(strategies.joint_tables(model))
    coarse = Fineness(5, 3, 2, (), (2,))
    function, vector = likelihood(model, rows, people, coarse)
    assert_score_is_the_derivative(function, vector)
    assert likelihood(model, rows[::-1], people[::-1], coarse)[0](vector).value == pytest.approx(
        function(vector).value, abs=1e-6
    )


def test_cumulative_incidences_match_brute_force():
    family = "negative_binomial"
    found = predict_survival(truth(family), ROWS, PEOPLE, landmark=2.4, horizon=[1, 4.5], draws=2000)
    assert found.query("horizon == 1")[["mean", "incidence.dead"]].to_numpy().tolist() == 4 * [[1, 0]]
    for person, (_, row) in zip(PEOPLE.itertuples(), found.query("horizon > 1").iterrows(), strict=True):
        posterior = evidence(person, family, until=2.4) * survival(person, 2.4)
        posterior /= posterior.sum()
        risks = integral(lambda t, who=person: hazards(who, t, 2.4) * survival(who, t, 2.4, 2.4), 2.4, 4.5)
        expected = (risks * posterior).sum(axis=(1, 2, 3))
        assert row[["incidence.dead", "incidence.left"]].tolist() == pytest.approx(expected, abs=2e-4)
        assert row["mean"] == pytest.approx(1 - expected.sum(), abs=2e-4)
        # Within four Monte Carlo errors of each share.
        for share, end in ((0.025, "low"), (0.975, "high")):
            below = posterior[risks[0] <= row[f"incidence.dead.{end}"]].sum()
            assert below == pytest.approx(share, abs=4 * np.sqrt(share * (1 - share) / 2000))


def test_random_effects_and_expected_events_match_brute_force():
    effects, _, events = joint_residuals(truth("poisson"), ROWS, PEOPLE)
    for person in PEOPLE.itertuples():
        posterior = evidence(person, "poisson") * ending(person)
        posterior /= posterior.sum()
        for name, grid in (("y.intercept", Y0), ("y.slope", Y1), ("z.intercept", Z0)):
            mean = np.sum(posterior * grid)
            sd = np.sqrt(np.sum(posterior * (grid - mean) ** 2))
            assert effects.loc[person.id, [name, f"{name}.sd"]].tolist() == pytest.approx(
                [mean, sd], abs=2e-3
            )
        expected = integral(lambda t, who=person: hazards(who, t), person.entry, person.exit) * posterior
        theirs = events[events["id"] == person.id]
        assert theirs["expected"].tolist() == pytest.approx(expected.sum(axis=(1, 2, 3)), abs=2e-3)
