"""The likelihood and predictions beside brute force, which shares none of their algebra."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats
from scipy.interpolate import BSpline

from estimators import predict_marker, predict_survival
from estimators.core.tables import People
from estimators.joint.data import JointData, read_causes
from estimators.joint.form import Form
from estimators.joint.histories import Histories
from estimators.joint.likelihood import JointLikelihood, JointSample
from estimators.joint.rules import Fineness
from sim.models import InputError, JointModel

# Out of order; one person is never measured, one is measured at exit, and two enter late.
PEOPLE = pd.DataFrame(
    {
        "id": [0, 1, 2, 3],
        "entry": [0, 1.0, 0, 2.0],
        "exit": [4.0, 2.5, 0.7, 5.0],
        "died": [1, 1, 0, 0],
        "x": [0.5, -1, 2, 0],
    }
)
MEASUREMENTS = pd.DataFrame(
    {"id": [3, 0, 1, 0, 3, 0], "time": [4, 0, 2.5, 3, 2.2, 1], "marker": [0.1, 0.9, 1.6, 2.0, -0.3, 1.1]}
)
SPLINE = [-3, -2, -2.5, -1.5, -2]
BASELINES = {
    "spline": (
        {"knots": [0, 3, 6], "coefficients": SPLINE},
        lambda t: np.exp(BSpline([0, 0, 0, 0, 3, 6, 6, 6, 6], SPLINE, 3)(t)),
    ),
    "weibull": ({"log_rate": -2, "shape": 0.6}, lambda t: np.exp(-2) * 0.6 * t**-0.4),
    "piecewise": ({"knots": [2.5], "log_rates": [-2, -3]}, lambda t: np.exp(-2 if t <= 2.5 else -3)),
}
GRID = np.meshgrid(np.linspace(-4.5, 4.5, 61), np.linspace(-1.4, 1.4, 61))
PRIOR = stats.multivariate_normal([0, 0], [[0.49, 0.042], [0.042, 0.04]]).pdf(np.dstack(GRID))


def truth(baseline, **changes):
    keys = {
        "marker": {"effects": {"Intercept": 0.3, "time": 0.1, "x": 0.2, "I(time**2):x": 0.03}, "sd": 0.5},
        "random": {"intercept": 0.7, "slope": 0.2, "correlation": 0.3},
        "hazard": {"x": -0.4},
        "association": {"value": 0.5, "slope": 1, "cumulative": -0.1, "weighted": 0.6, "decay": 0.8},
        "baseline": {baseline: BASELINES[baseline][0]},
    }
    keys["association"]["decay_estimated"] = True
    return JointModel.parse(keys | changes)


def hazard(t, x, baseline, start=0):
    """Over the grid of random effects, with each association worked by hand."""
    a, b, c, k = 0.3 + 0.2 * x + GRID[0], 0.1 + GRID[1], 0.03 * x, 0.8
    faded = np.exp(-k * (t - start))
    one = (1 - faded) / k
    line = (t - start * faded - one) / k
    weighted = a * one + b * line + c * (t**2 - start**2 * faded - 2 * line) / k
    cumulative = a * (t - start) + b * (t**2 - start**2) / 2 + c * (t**3 - start**3) / 3
    link = 0.5 * (a + b * t + c * t**2) + (b + 2 * c * t) - 0.1 * cumulative + 0.6 * weighted
    return BASELINES[baseline][1](t) * np.exp(-0.4 * x + link)


def survival(t, x, baseline, start=0):
    if t <= start:
        return 1
    ends = np.array([start, t, 2.5, 3]) ** 0.2  # The fifth root of time takes the singularity away.
    spent = integrate.quad_vec(
        lambda u: 5 * u**4 * hazard(u**5, x, baseline, start), *ends[:2], points=ends[2:], epsrel=1e-9
    )
    return np.exp(-spent[0])


def evidence(person, until=np.inf):
    rows = MEASUREMENTS[(MEASUREMENTS["id"] == person.id) & (MEASUREMENTS["time"] <= until)]
    density = PRIOR
    for t, y in zip(rows["time"], rows["marker"], strict=True):
        mean = 0.3 + 0.1 * t + person.x * (0.2 + 0.03 * t**2)
        density = density * stats.norm.pdf(y, mean + GRID[0] + GRID[1] * t, 0.5)
    return density


def likelihood(model, fineness):
    form = Form(model, 5, [(2, 1.5)])
    data = JointData.for_model(model, MEASUREMENTS, People.read(PEOPLE))
    sample = JointSample(Histories.of(form, data), data.people.entry, data.exit, read_causes(data.people)[0])
    vector = form.vector(form.estimates())
    assert form.parameters(vector) == pytest.approx(form.estimates())
    return JointLikelihood(form, sample, fineness, vector), vector


@pytest.mark.parametrize(
    ("baseline", "start"), [("spline", 0), ("weibull", 0), ("piecewise", 0), ("weibull", 0.5)]
)
def test_likelihood_matches_brute_force(baseline, start):
    expected = 0
    for person in PEOPLE.itertuples():
        ending = survival(person.exit, person.x, baseline, start)
        ending = ending * hazard(person.exit, person.x, baseline, start) ** person.died
        entering = PRIOR * survival(person.entry, person.x, baseline, start)
        expected += np.log(np.sum(evidence(person) * ending) / np.sum(entering))
    function, vector = likelihood(truth(baseline, start=start), Fineness(11, 25, 11))
    assert function(vector).value == pytest.approx(expected, abs=2e-5)


@pytest.mark.parametrize(
    "random", [{"intercept": 0.7}, {"intercept": 0.7, "slope": 0.2, "correlation": -0.4}]
)
@pytest.mark.parametrize("baseline", BASELINES)
def test_score_is_the_derivative_even_of_a_coarse_quadrature(baseline, random):
    function, vector = likelihood(truth(baseline, random=random), Fineness(5, 3, 2))
    vector = vector + np.random.default_rng(0).normal(0, 0.02, len(vector))
    steps = 1e-5 * np.eye(len(vector))
    differences = [(function(vector + step).value - function(vector - step).value) / 2e-5 for step in steps]
    assert function(vector).gradient == pytest.approx(differences, abs=2e-6)


def test_nobody_is_lost_to_underflow():
    def value(log_rate):
        model = truth("piecewise", association={}).replace(baseline=log_rate)
        function, vector = likelihood(model, Fineness(5, 3, 2))
        return function(vector).value

    exposure = np.sum(np.exp(-0.4 * PEOPLE["x"]) * (PEOPLE["exit"] - PEOPLE["entry"]))
    assert value(10.0) - value(0.0) == pytest.approx(2 * 10 - exposure * np.expm1(10))


@pytest.mark.parametrize("baseline", ["spline", "weibull"])
def test_predictions_match_brute_force(baseline):
    found = predict_survival(truth(baseline), MEASUREMENTS, PEOPLE, landmark=2.5, horizon=[2, 5], draws=2000)
    assert (found.loc[found["horizon"] == 2, ["mean", "at_mode", "median", "low", "high"]] == 1).all().all()
    for person, row in zip(PEOPLE.itertuples(), found[found["horizon"] == 5].itertuples(), strict=True):
        so_far = survival(2.5, person.x, baseline)
        posterior = evidence(person, until=2.5) * so_far
        posterior /= posterior.sum()
        chance = survival(5, person.x, baseline) / np.maximum(so_far, 1e-300)
        assert row.mean == pytest.approx(np.sum(posterior * chance), abs=1e-4)
        # Within four Monte Carlo errors of each share.
        for share, quantile in ((0.025, row.low), (0.5, row.median), (0.975, row.high)):
            error = 4 * np.sqrt(share * (1 - share) / 2000)
            assert posterior[chance <= quantile].sum() == pytest.approx(share, abs=error)


def test_the_likeliest_path_without_an_association_is_the_best_linear_prediction():
    found = predict_marker(truth("spline", association={}), MEASUREMENTS, PEOPLE, landmark=5, time=[6])
    z, covariance = np.array([[1, 4], [1, 2.2]]), np.array([[0.49, 0.042], [0.042, 0.04]])
    residuals = np.array([0.1, -0.3]) - z @ [0.3, 0.1]
    effects = covariance @ z.T @ np.linalg.solve(z @ covariance @ z.T + 0.25 * np.eye(2), residuals)
    assert found["marker"].iloc[3] == pytest.approx(0.9 + effects @ [1, 6])


def test_a_prediction_sees_neither_the_future_nor_other_people():
    model, options = truth("spline"), {"landmark": 2.5, "horizon": 5}
    everyone = predict_survival(model, MEASUREMENTS, PEOPLE, **options)
    alone = predict_survival(
        model, MEASUREMENTS.query("id == 0 and time < 2"), PEOPLE[["id", "x"]][:1], **options
    )
    pd.testing.assert_frame_equal(alone, everyone[:1], atol=3e-4)


def test_an_impossible_survivor_gets_no_interval_rather_than_a_false_one():
    extreme = MEASUREMENTS.assign(marker=MEASUREMENTS["marker"] + 1000 * (MEASUREMENTS["id"] == 0))
    found = predict_survival(truth("spline"), extreme, PEOPLE, landmark=4, horizon=5)
    assert found["low"].isna().tolist() == [True, False, False, False]


def test_the_default_landmark_is_the_last_measurement():
    found = predict_survival(truth("spline"), MEASUREMENTS, PEOPLE, horizon=5, draws=0)
    assert found["landmark"].tolist() == [3, 2.5, 0, 4]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"landmark": 5, "horizon": 2}, "before the landmark"),
        ({"landmark": -1, "horizon": 2}, "landmark"),
        ({"horizon": [np.nan]}, "horizon"),
        ({"horizon": 5, "draws": 10**6}, "draws"),
    ],
)
def test_bad_predictions_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        predict_survival(truth("spline"), MEASUREMENTS, PEOPLE, **options)
