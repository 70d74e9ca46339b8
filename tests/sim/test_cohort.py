import numpy as np
import pandas as pd
import pytest
import simpy
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import linalg, stats

from sim import CohortDesign, CohortProcess, Intervention, simulate_cohort, state_at
from sim.models import CohortModel, InputError

ILLNESS = {
    "states": ["well", "ill"],
    "initial": [0.8, 0.2],
    "rates": [0.05, 0.3],
    "transitions": {"well": {"ill": 0.02}, "ill": {"well": 0.05}},
    "death": [0.001, 0.01],
}
GENERATOR = np.array([[-0.021, 0.02], [0.05, -0.06]])
COST = {"cost": {"family": "gamma", "mean": [10, 50], "sd": [5, 60]}}
# The chance that any one comparison fails by luck.
LUCK = 1e-4


def illness(**changes):
    return CohortModel.parse(ILLNESS | changes)


def steady(**changes):
    return CohortModel.parse({"states": ["one"], "initial": [1], "rates": [1]} | changes)


def assert_mean(values, expected):
    assert stats.ttest_1samp(np.asarray(values, float), expected).pvalue > LUCK, np.mean(values)


def counts(cohort):
    return cohort.events["id"].value_counts().reindex(cohort.people["id"], fill_value=0).to_numpy()


def test_states_deaths_and_contacts_follow_the_forward_equations():
    cohort = simulate_cohort(illness(), people=40_000, follow_up=50, rng=1)
    at_end = [0.8, 0.2] @ linalg.expm(50 * GENERATOR)
    died = cohort.people["died"].to_numpy()
    assert_mean(died, 1 - at_end.sum())
    assert_mean((state_at(cohort.path, cohort.people["id"], 50) == "ill") & (died == 0), at_end[1])
    assert_mean(counts(cohort), (at_end - [0.8, 0.2]) @ np.linalg.inv(GENERATOR) @ [0.05, 0.3])


def test_the_path_tiles_each_follow_up_and_holds_its_events():
    model = illness(steps={"age": 7}, population={"age": 70})
    design = {"enrolment": 30, "follow_up": (0, 90), "end": 100, "drop_out": 0.01, "index_event": True}
    cohort = simulate_cohort(model, people=500, rng=2, **design)
    people, path = cohort.people.set_index("id"), cohort.path.groupby("id")
    assert (path["start"].first() == people["entry"]).all()
    assert (path["end"].last() == people["exit"]).all()
    later = cohort.path["id"].duplicated()
    assert (cohort.path["start"] == cohort.path["end"].shift())[later].all()
    assert (cohort.path["state"] != cohort.path["state"].shift())[later].all()
    times = cohort.events.groupby("id")["time"]
    assert (times.first() == people["entry"]).all()
    assert (times.max() <= people["exit"]).all()
    assert times.is_monotonic_increasing.all()
    assert people["exit"].max() == 100


@pytest.mark.parametrize(
    ("mark", "law"),
    [
        ({"family": "gamma", "mean": 6, "sd": 2}, stats.gamma(9, scale=2 / 3)),
        ({"family": "gamma", "mean": 1, "sd": 2}, stats.gamma(0.25, scale=4)),
        ({"family": "gamma", "mean": 1, "sd": 2, "effects": {"x": 1}}, stats.gamma(0.25, scale=4 * np.e)),
        ({"family": "lognormal", "median": 3, "sigma": 0.7}, stats.lognorm(0.7, scale=3)),
        ({"family": "normal", "mean": -2, "sd": 3, "effects": {"one": {"x": 5}}}, stats.norm(3, 3)),
        ({"family": "poisson", "mean": 0.4}, stats.poisson(0.4)),
        ({"family": "poisson", "mean": 2000}, stats.poisson(2000)),
        ({"family": "negative_binomial", "mean": 6, "size": 2}, stats.nbinom(2, 0.25)),
        ({"family": "bernoulli", "p": 0.5, "effects": {"x": np.log(3)}}, stats.bernoulli(0.75)),
    ],
)
def test_marks_follow_their_laws(mark, law):
    y = simulate_cohort(
        steady(marks={"y": mark}, population={"x": 1}), people=500, follow_up=100, rng=3
    ).events["y"]
    u = law.cdf(y) - (np.random.default_rng(0).random(len(y)) * law.pmf(y) if hasattr(law, "pmf") else 0)
    assert stats.kstest(u, "uniform").pvalue > LUCK
    assert stats.pearsonr(u[1:], u[:-1]).pvalue > LUCK


def test_kinds_set_costs_and_codes():
    marks = {
        "kind": {"family": "categorical", "probabilities": {"gp": 3, "drug": 1}},
        "cost": {
            "family": "zero_adjusted_gamma",
            "mean": 10,
            "sd": 5,
            "zero": 0.2,
            "effects": {"kind[drug]": 1},
        },
        "diagnosis": {
            "family": "categorical",
            "column": "code",
            "only": {"kind": ["gp"]},
            "probabilities": {"J44": 1},
        },
        "code": {
            "family": "categorical",
            "only": {"kind": ["drug"]},
            "probabilities": {"R03": 0.1},
            "background": {"codes": 300},
        },
    }
    cohort = simulate_cohort(steady(marks=marks, rates="kind"), people=1000, follow_up=20, rng=4)
    events, drugs = cohort.events, cohort.events.query("kind == 'drug'")
    assert_mean(counts(cohort), 80)
    assert_mean(events["kind"] == "drug", 0.25)
    assert_mean(drugs["cost"], 8 * np.e)
    assert_mean(drugs["code"] == "002", 0.9 / 2 / np.sum(1 / np.arange(1, 301)))
    assert ((events["code"] == "J44") == (events["kind"] == "gp")).all()


def test_age_steps_on_each_anniversary_of_entry():
    model = steady(
        death={"one": {"base": 0.1, "effects": {"I(age - 70)": np.log(2)}}}, steps={"age": 10}, per=10
    )
    people = pd.DataFrame({"age": 70, "entry": np.linspace(0, 25, 30_000)})
    risk = 1 - np.exp(-0.1 - 0.2 - 0.4 / 2)
    assert_mean(simulate_cohort(model, people=people, follow_up=25, rng=5).people["died"], risk)
    one = pd.DataFrame({"id": [1], "age": 70, "entry": 3})
    assert model.death_risk(one, [[1]], 3, [25, 5])[0] == pytest.approx([risk, 1 - np.exp(-0.05)])
    assert model.death_risk(one, [[1]], 18, [10], np.full((1, 1, 3), 2))[0] == pytest.approx(1 - np.exp(-0.6))


def test_an_intervention_touches_only_its_subgroup_and_its_future():
    model = illness(marks=COST, population={"male": {"bernoulli": 0.5}})
    programme = {"start": 40, "who": "male", "transitions": {"well": {"ill": 0.2}}}
    base, treated = (
        simulate_cohort(model, people=2000, follow_up=200, rng=6, interventions=each)
        for each in ({}, {"care": programme})
    )
    women = base.people.query("male == 0")["id"]
    before, after = (c.events[c.events["id"].isin(women) | (c.events["time"] < 40)] for c in (base, treated))
    np.testing.assert_array_equal(before, after)
    assert treated.people["died"].sum() < base.people["died"].sum()
    assert (treated.people["died"] != base.people["died"]).mean() < 0.12


def test_an_intervention_multiplies_rates_between_its_dates():
    surge = {"surge": {"start": 2, "stop": 5, "rates": 3, "uptake": 0.5}}
    assert_mean(
        counts(simulate_cohort(steady(), people=20_000, follow_up=10, rng=7, interventions=surge)), 13
    )


def test_a_users_process_can_watch_and_intervene():
    env, seen = simpy.Environment(), []
    process = CohortProcess(env, illness(), CohortDesign(people=300, follow_up=60), rng=8)

    def watch():
        yield env.timeout(30)
        seen.append(process.states())
        process.intervene("closure", Intervention(rates=0))

    env.process(watch())
    env.run(until=process.finished)
    cohort = process.result()
    assert list(seen[0]) == list(state_at(cohort.path, seen[0].index, 30))
    assert 29 < cohort.events["time"].max() <= 30


EVENTFUL = {
    "people": 80,
    "follow_up": (20, 60),
    "enrolment": 15,
    "index_event": True,
    "split": 0.2,
    "last_claim": {"probability": 0.5},
    "frailty": {"rates": 0.4},
    "interventions": {"care": {"start": 20, "stop": 40, "who": "age > 72", "rates": 2, "set": {"x": 1}}},
}


@pytest.mark.parametrize("recorded", ["exact", "contact_days"])
@settings(max_examples=5, deadline=None)
@given(st.lists(st.sampled_from([0, 0.3, 1, 7, 20]), min_size=1, max_size=8), st.integers(0, 99))
def test_reading_shows_the_final_claims_so_far_and_changes_no_digit(recorded, pauses, seed):
    population = {"age": {"uniform": [68, 76], "whole": True}, "x": 0}
    effects = {"rates": {"I(age - 70)": 0.1, "x": 0.5}}
    model = illness(marks=COST, recorded=recorded, steps={"age": 7}, population=population, shared=effects)
    env = simpy.Environment()
    process = CohortProcess(env, model, rng=seed, **EVENTFUL)
    readings = []

    def read():
        last = -np.inf
        for pause in pauses:
            yield env.timeout(pause)
            process.states()
            readings.append((last, env.now, process.claims(since=last), process.claims()))
            last = env.now

    env.process(read())
    env.run()
    unread = simulate_cohort(model, rng=seed, **EVENTFUL)
    for name, table in process.result().tables().items():
        pd.testing.assert_frame_equal(table, getattr(unread, name), check_exact=True)
    time = unread.events["time"]
    for last, now, new, so_far in readings:
        np.testing.assert_array_equal(new, unread.events[(time > last) & (time <= now)])
        np.testing.assert_array_equal(so_far, unread.events[time <= now])


def test_a_users_process_enrols_people_by_their_claims_and_lets_them_go():
    env = simpy.Environment()
    process = CohortProcess(env, steady(rates=0.3), people=200, follow_up=40, whole_days=True, rng=13)
    enrolled_on = {}

    def enrol():
        while env.now < 30:
            yield env.timeout(1)
            so_far = process.claims()["id"].value_counts()
            process.intervene("cure", Intervention(rates=0), ids=so_far.index[so_far >= 3])
            for person in process.enrolled("cure"):
                enrolled_on.setdefault(person, env.now)
        process.lift("cure", ids=range(1, 101))

    env.process(enrol())
    env.run(process.finished)
    events = process.result().events
    usual = simulate_cohort(steady(rates=0.3), people=200, follow_up=40, whole_days=True, rng=13).events
    third = usual.groupby("id").nth(2).query("time <= 30").set_index("id")["time"]
    assert enrolled_on == third.to_dict()
    later = events[events["time"] > events["id"].map(third)]
    assert later["time"].min() > 30
    assert 80 < later["id"].nunique() <= later["id"].max() <= 100
    with pytest.raises(InputError, match="nobody has the id 999"):
        process.intervene("other", Intervention(), ids=[999])
    with pytest.raises(InputError, match="under way already"):
        process.intervene("cure", Intervention(rates=2), ids=[1])


def test_two_cohorts_in_one_environment_each_give_what_they_give_alone():
    env = simpy.Environment()
    processes = {
        seed: CohortProcess(env, illness(), people=50, follow_up=30 * seed, rng=seed) for seed in (1, 2)
    }
    assert env.now == 0
    env.run()
    for seed, process in processes.items():
        alone = simulate_cohort(illness(), people=50, follow_up=30 * seed, rng=seed)
        pd.testing.assert_frame_equal(process.result().events, alone.events)


def test_frailty_keeps_the_mean_and_adds_its_variance():
    found = counts(simulate_cohort(steady(), people=50_000, follow_up=10, rng=9, frailty={"rates": 0.5}))
    assert_mean(found, 10)
    assert_mean((found - 10) ** 2, 10 + 100 * np.expm1(0.25))


def test_dating_and_splitting_keep_every_contact_and_amount():
    clean = simulate_cohort(illness(marks=COST), people=1000, follow_up=100, rng=10).events
    billed = simulate_cohort(
        illness(marks=COST), people=1000, follow_up=100, rng=10, whole_days=True, split=0.2
    ).events
    totals = [table.groupby(["id", np.ceil(table["time"])])["cost"].sum() for table in (clean, billed)]
    pd.testing.assert_series_equal(*totals)
    assert (billed["time"] % 1 == 0).all()
    assert stats.binomtest(len(billed) - len(clean), len(clean), 0.2).pvalue > LUCK


def test_a_last_claim_falls_at_death():
    last = {"probability": 0.8, "marks": {"cost": 999}}
    cohort = simulate_cohort(illness(marks=COST), people=5000, follow_up=100, rng=11, last_claim=last)
    claims = cohort.events.query("cost == 999").merge(cohort.people)
    assert ((claims["time"] == claims["exit"]) & (claims["died"] == 1)).all()
    assert stats.binomtest(len(claims), cohort.people["died"].sum(), 0.8).pvalue > LUCK


def test_more_people_leave_the_first_as_they_were():
    few, many = (
        simulate_cohort(illness(marks=COST), people=n, follow_up=(50, 900), rng=12).events for n in (5, 4000)
    )
    np.testing.assert_array_equal(few, many[: len(few)])


def test_durations_and_shares_match_hand_calculation():
    assert illness().durations().tolist() == pytest.approx([1 / 0.021, 1 / 0.06])
    assert illness(death={}).time_shares().tolist() == pytest.approx([5 / 7, 2 / 7])
    ill = 2 / 7 + (0.2 - 2 / 7) * (1 - np.exp(-0.7)) / 0.7
    assert illness(death={}).time_shares(10)["ill"] == pytest.approx(ill)
    assert illness(death={}, transitions={}).time_shares().tolist() == pytest.approx([0.8, 0.2])


@pytest.mark.parametrize(
    ("model", "design", "message"),
    [
        ({"rates": {"sick": 1}}, {}, "no state 'sick'"),
        ({"rates": [1, 2, 3]}, {}, "rates: it has 3 values"),
        ({"transitions": {"well": {"well": 1}}}, {}, "does not move to itself"),
        ({"initial": "stationary", "transitions": {}}, {}, "no one stationary law"),
        ({"marks": {"y": {"family": "gamma", "mean": 1}}}, {}, "Check 'sd'"),
        ({"marks": {"y": {"family": "poisson", "mean": {"well": 1}}}}, {}, "a value for each of well, ill"),
        ({"shared": {"rates": {"age": 0.1}}}, {}, "needs the covariate 'age'"),
        ({"rates": 1e9}, {}, "over the limit"),
        ({}, {"interventions": {"x": {"transitions": {"well": {"il": 2}}}}}, "Did you mean 'ill'"),
        ({}, {"interventions": {"x": {"who": "age > 3"}}}, "no covariate 'age'"),
        ({}, {"missing": {"cost": 0.1}}, "no 'cost'"),
        ({}, {"people": pd.DataFrame({"id": [1, 1]})}, "an id of their own"),
    ],
)
def test_bad_input_is_named(model, design, message):
    with pytest.raises(InputError, match=message):
        simulate_cohort(illness(**model), rng=1, **design)


def test_the_state_at_a_time_by_hand():
    path = pd.DataFrame({"id": list("bab"), "start": [7.0, 2, 1], "state": pd.Categorical(list("xyz"))})
    found = state_at(path, list("bbbaac"), [0, 6.9, 7, 1, 99, 5])
    assert list(found.add_categories("-").fillna("-")) == list("-zx-y-")
