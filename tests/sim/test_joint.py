import numpy as np
import pandas as pd
import pytest
import simpy
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats
from scipy.interpolate import BSpline

from sim import JointCohort, simulate_joint
from sim.joint.hazards import CauseHazard
from sim.models import InputError, JointModel

LINE = {"marker": {"effects": {"Intercept": 0.5, "time": 0.2}, "sd": 0.3}, "random": {"intercept": 0.8}}
YEARLY = {"follow_up": 5, "every": 1}


def model(**keys):
    return JointModel.parse({**LINE, "baseline": -2.0, "schedule": YEARLY, **keys})


def deaths(truth, paths, thresholds, end):
    paths = np.repeat(np.array(paths, float)[:, None], len(thresholds), axis=1)
    return CauseHazard(truth).advance(0, end, paths, np.zeros(len(thresholds)), np.array(thresholds))[0]


@pytest.mark.parametrize("shape", [0.3, 1, 2.5])
def test_weibull_death_times_invert_the_cumulative_hazard(shape):
    thresholds = np.array([1e-4, 0.05, 0.7, 3])
    truth = model(baseline={"weibull": {"log_rate": -1, "shape": shape}})
    assert deaths(truth, [0, 0], thresholds, 2000) == pytest.approx(
        (thresholds * np.e) ** (1 / shape), abs=1e-8
    )


@pytest.mark.parametrize("unit", [1, 365.25])
def test_a_rising_value_gives_gompertz_times(unit):
    thresholds, rate = np.array([0.001, 0.4, 2, 9]), 1.2 * 0.5 / unit
    truth = model(association={"value": 1.2}, baseline=-2 - np.log(unit))
    expected = np.log1p(thresholds * rate * unit / np.exp(-2 + 1.2 * 0.3)) / rate
    assert deaths(truth, [0.3, 0.5 / unit], thresholds, 9 * unit) == pytest.approx(expected, abs=1e-8, rel=0)


def quad(function, a, b, points=()):
    inside = [point for point in points if a < point < b]
    return integrate.quad(function, a, b, points=inside, epsabs=1e-12, epsrel=1e-12, limit=200)[0]


@pytest.mark.parametrize(
    ("weighting", "weight"),
    [
        ({"decay": 2.0}, lambda lag: np.exp(-2 * lag)),
        ({"weight": {"lags": [0, 1.5], "values": [1, 0.25]}}, lambda lag: (1 - lag / 2) * (lag <= 1.5)),
    ],
)
def test_death_times_are_exact_under_every_association_at_once(weighting, weight):
    coefficients = [-3, -2, -2.5, -1.5, -2]
    truth = model(
        marker={"effects": {"Intercept": 0, "time": 0, "max(time - 2, 0)": 1, "I(time**2)": 1}, "sd": 1},
        association={"value": 0.5, "slope": -0.7, "cumulative": 0.05, "weighted": 0.8, **weighting},
        baseline={"spline": {"knots": [0, 3, 6], "coefficients": coefficients}},
    )
    baseline = BSpline([0, 0, 0, 0, 3, 6, 6, 6, 6], coefficients, 3)

    def path(s):
        return 0.4 + 0.1 * s + 0.3 * max(s - 2, 0) - 0.02 * s**2

    def hazard(t):
        area = quad(lambda s: (0.05 + 0.8 * weight(t - s)) * path(s), 0, t, [2, t - 1.5])
        return np.exp(baseline(t) + 0.5 * path(t) - 0.7 * (0.1 + 0.3 * (t > 2) - 0.04 * t) + area)

    times = [0.3, 1.9, 2.7, 5.5]
    thresholds = [quad(hazard, 0, t, [1.5, 2, 3, 3.5]) for t in times]
    assert deaths(truth, [0.4, 0.1, 0.3, -0.02], thresholds, 6) == pytest.approx(times, abs=1e-8, rel=0)


def test_piecewise_hazard_begins_at_the_start():
    truth = model(baseline={"piecewise": {"knots": [3], "log_rates": [0, np.log(4)]}}, start=2)
    assert deaths(truth, [0, 0], [0.5, 3, 100], 5) == pytest.approx([2.5, 3.5, np.inf])


def test_the_marker_accumulates_from_the_start():
    truth, thresholds = model(association={"cumulative": 0.5}, start=60), np.array([0.1, 2])
    # A level marker of 2 makes the hazard exp(-2 + t - 60).
    assert deaths(truth, [2, 0], thresholds, 70) == pytest.approx(60 + np.log1p(thresholds * np.e**2))


def test_measurements_have_the_mixed_model_moments():
    truth = model(random={"intercept": 0.8, "slope": 0.2, "correlation": -0.5}, baseline=-50.0)
    wide = simulate_joint(truth, 20_000, rng=1).measurements.pivot(
        index="id", columns="time", values="marker"
    )
    z = np.column_stack([np.ones(6), np.arange(6)])
    covariance = z @ [[0.64, -0.08], [-0.08, 0.04]] @ z.T + 0.09 * np.eye(6)
    assert wide.mean().to_numpy() == pytest.approx(z @ [0.5, 0.2], abs=4 / np.sqrt(20_000))
    assert wide.cov().to_numpy() == pytest.approx(covariance, abs=4 * np.sqrt(2 / 20_000))


def test_deaths_lapses_and_the_close_compete():
    people = simulate_joint(model(baseline=np.log(0.1)), 20_000, lapse_rate=0.2, rng=2).people
    ended = people[people["exit"] < 5]
    assert stats.binomtest(len(ended), 20_000, 1 - np.exp(-1.5)).pvalue > 1e-3
    assert stats.binomtest(ended["died"].sum(), len(ended), 1 / 3).pvalue > 1e-3
    assert not people.loc[people["exit"] == 5, "died"].any()


def test_late_entrants_are_those_who_lived_to_entry():
    truth = model(marker={"effects": {"Intercept": 0}, "sd": 1}, association={"value": 1}, baseline=-1.0)
    cohort = JointCohort(simpy.Environment(), truth, 10_000, entry=(3, 3), rng=3)

    def density(b):
        return stats.norm.pdf(b, 0, 0.8) * np.exp(-3 * np.exp(b - 1))

    mean = quad(lambda b: b * density(b), -8, 8) / quad(density, -8, 8)
    assert mean < -0.4
    assert stats.ttest_1samp(cohort.effects["intercept"], mean).pvalue > 1e-3
    assert cohort.tables().measurements["time"].min() == 3


def test_a_users_process_can_change_the_hazard_part_way():
    env = simpy.Environment(initial_time=100)
    cohort = JointCohort(env, model(), 3000, rng=4)

    def cure():
        yield env.timeout(2.5)
        cohort.scale_hazard(1e-30)

    env.process(cure())
    treated, untreated = cohort.tables().people, simulate_joint(model(), 3000, rng=4).people
    early = untreated["exit"] < 2.5
    assert (treated["died"] == early).all()
    assert treated["exit"][early].to_numpy() == pytest.approx(untreated["exit"][early], abs=1e-8)
    assert env.now == 105


def test_cohorts_join_an_environment_without_running_it_and_can_share_it():
    env = simpy.Environment()
    cohorts = [JointCohort(env, model(), 50, rng=seed) for seed in (1, 2)]
    with pytest.raises(InputError, match="still being followed"):
        cohorts[0].result()
    env.run(2.5)
    so_far = cohorts[0].measurements()
    env.run(cohorts[0].finished & cohorts[1].finished)
    for seed, cohort in enumerate(cohorts, 1):
        for shared, alone in zip(cohort.result(), simulate_joint(model(), 50, rng=seed), strict=True):
            pd.testing.assert_frame_equal(shared, alone)
    pd.testing.assert_frame_equal(so_far, cohorts[0].result()[0].query("time < 2.5").reset_index(drop=True))


def test_causes_compete_and_a_users_process_can_change_a_covariate():
    marker = LINE["marker"] | {"random": LINE["random"]}
    causes = {"a": {"baseline": np.log(0.1), "hazard": {"on": np.log(3)}}, "b": {"baseline": np.log(0.2)}}
    truth = JointModel(markers={"y": marker}, causes=causes, schedule=YEARLY, population={"on": 0})
    env = simpy.Environment()
    cohort = JointCohort(env, truth, 20_000, rng=6)

    def start_treatment():
        yield env.timeout(2.5)
        cohort.set_covariate("on", 1)

    env.process(start_treatment())
    rows, people = cohort.tables()
    risk = (1 - np.exp(-0.75)) / 3 + np.exp(-0.75) * (1 - np.exp(-1.25)) * 3 / 5
    assert stats.binomtest(sum(people["cause"] == "a"), 20_000, risk).pvalue > 1e-3
    assert "on" not in people
    assert (rows["on"] == (rows["time"] >= 2.5)).all()
    assert sum(rows["time"] == 2.5) == sum(people["exit"] > 2.5)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"correlations": {"a.intercept": {"b.intercept": 0.9, "c.intercept": 0.9}}}, "all of these at once"),
        ({"correlations": {"a.intercept": {"b.slope": 0.1}}}, "no random effect 'b.slope'"),
        ({"causes": {"x": {"baseline": 0, "association": {"d": {"value": 1}}}}}, "no marker 'd'"),
        ({"strata": "site"}, "do not match the strata"),
        ({"baseline": -2.0}, "two ways to write"),
        (
            {"markers": {"a": {"family": "poisson", **LINE["marker"], "random": LINE["random"]}}},
            "has no `sd`",
        ),
    ],
)
def test_bad_wider_models_are_refused(keys, message):
    markers = dict.fromkeys("abc", LINE["marker"] | {"random": LINE["random"]})
    with pytest.raises(InputError, match=message):
        JointModel.parse({"markers": markers, "causes": {"x": {"baseline": 0}}} | keys)


@given(st.integers(0, 1000), st.floats(0.3, 4), st.floats(0, 1), st.floats(0, 4))
def test_tables_are_consistent_and_deaths_do_not_depend_on_the_rounds(seed, every, lapse_rate, latest):
    truth = model(association={"weighted": 1, "decay": 1}, random={"intercept": 0.5, "slope": 0.2})
    options = {"lapse_rate": lapse_rate, "entry": (0, latest), "rng": seed}
    measurements, people = simulate_joint(truth, 30, every=every, **options)
    rows = measurements.merge(people, on="id")
    assert ((rows["entry"] <= rows["time"]) & (rows["time"] <= rows["exit"])).all()
    assert ((people["entry"] <= people["exit"]) & (people["exit"] <= 5)).all()
    pd.testing.assert_frame_equal(people, simulate_joint(truth, 30, **options).people, atol=1e-8, rtol=0)


def test_a_table_of_people_keeps_its_ids_and_covariates():
    people = pd.DataFrame({"id": ["b", "a"], "ill": [1, 0]}, index=[7, 3])
    result = simulate_joint(model(hazard={"ill": 60}, baseline=-40.0), people, rng=5).people
    assert result[["id", "ill", "died"]].to_numpy().tolist() == [["b", 1, 1], ["a", 0, 0]]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"association": {"weighted": 1}}, "either `decay` or `weight`"),
        ({"hazard": {"time": 1}}, "baseline already holds"),
        ({"random": {"intercept": 1, "correlation": 0.5}}, "needs a `slope`"),
        ({"baseline": {"spline": {"knots": [0, 1], "coefficients": [0]}}}, "two more"),
        ({"marker": {"effects": {"Intercept": 0, "I(age + time)": 1}, "sd": 1}}, "not a curve in time"),
        ({"hazard": {"age": 1}}, "needs the covariate 'age'"),
        ({"schedule": {"follow_up": 5, "every": 1e-6}}, "limits are"),
        ({"schedule": None}, "follow_up: this key is missing"),
    ],
)
def test_bad_models_are_refused(keys, message):
    with pytest.raises(InputError, match=message):
        simulate_joint(model(**keys), 10)
