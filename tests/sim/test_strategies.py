import runpy
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import Phase, find, given, settings
from hypothesis import strategies as st

from sim import strategies
from sim.claims.process import simulate_cohort
from sim.joint.cohort import simulate_joint
from sim.wards import simulate_network, simulate_stays

MODELS = {
    "phase type": strategies.phase_types(covariates=True),
    "cohort": strategies.cohort_models(covariates=True),
    "joint": strategies.joint_models(covariates=True),
    "network": strategies.networks(),
}
seeds = st.integers(0, 99)


@pytest.mark.parametrize("kind", MODELS)
@given(st.data())
def test_saving_and_loading_changes_nothing(kind, data):
    model = data.draw(MODELS[kind])
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder, "model.toml"))
        loaded = type(model).load(Path(folder, "model.toml"))
    assert loaded == model
    assert list(loaded.parameters().items()) == list(model.parameters().items())


@given(MODELS["phase type"], seeds)
def test_every_phase_type_has_a_law_and_simulates(model, seed):
    shares = model.law().exit_shares()
    assert shares.sum() == pytest.approx(1)
    assert shares.min() > 0
    assert (simulate_stays(model, rate=1, days=20, rng=seed)["los"] >= 0).all()


@given(MODELS["cohort"], seeds)
def test_every_cohort_simulates_within_its_follow_up(model, seed):
    cohort = simulate_cohort(model, people=3, follow_up=1, rng=seed)
    events = cohort.events.merge(cohort.people, on="id")
    assert events["time"].between(events["entry"], events["exit"]).all()


@given(MODELS["joint"], seeds)
def test_every_joint_model_simulates_within_its_follow_up(model, seed):
    measurements, people = simulate_joint(model, 10, rng=seed)
    rows = measurements.merge(people, on="id")
    assert (rows["time"] <= rows["exit"]).all()
    assert np.isfinite(rows["marker"]).all()


@given(MODELS["network"], seeds, st.data())
def test_no_bed_in_any_network_holds_two_patients(network, seed, data):
    arrivals = data.draw(st.none() | strategies.arrival_tables(network))
    visits = simulate_network(network, days=30, arrivals=arrivals, rng=seed).dropna(subset="bed")
    limited = [name for name, ward in network.wards.items() if ward.beds != "unlimited"]
    visits = visits[visits["placed"].isin([*limited, *network.pools])].fillna({"left": np.inf})
    for _, stays in visits.sort_values(["admitted", "left"]).groupby(["placed", "bed"], observed=True):
        assert (stays["admitted"].to_numpy()[1:] >= stays["left"].to_numpy()[:-1]).all()


def stiff(model):
    return max(rates := [model.rates[a][b].base for a, b in model.routes()]) >= 1e5 * min(rates)


@pytest.mark.parametrize(
    ("strategy", "awkward"),
    [
        (strategies.phase_types(), stiff),
        (strategies.stay_tables(), lambda stays: stays["los"].duplicated().any() and stays["los"].min() == 0),
        (strategies.stay_tables(), lambda stays: stays["destination"].isna().all()),
        (strategies.cohort_tables(), lambda tables: tables.events.empty),
        (strategies.cohort_tables(), lambda tables: tables.events.duplicated().any()),
        (strategies.joint_tables(), lambda tables: tables.measurements["marker"].isna().any()),
        (strategies.networks(), lambda network: any(ward.beds == 0 for ward in network.wards.values())),
    ],
)
def test_awkward_cases_are_reached_within_a_usual_run(strategy, awkward):
    assert awkward(find(strategy, awkward, settings=settings(max_examples=100, phases=[Phase.generate])))


def test_the_simplest_cases_are_readable():
    def simplest(strategy):
        return find(strategy, bool, settings=settings(phases=[Phase.generate, Phase.shrink]))

    assert simplest(strategies.phase_types()).parameters() == {"S1->home": 1}
    assert simplest(strategies.cohort_models()).parameters() == {"rate.state1": 1}
    assert list(simplest(strategies.networks()).wards) == ["ward1"]


def test_the_outsiders_bug_is_found_in_two_rows_and_the_fix_passes():
    example = runpy.run_path(Path(__file__).parents[2] / "examples" / "length_of_stay.py")
    with pytest.raises(AssertionError) as caught:
        example["check_row_order_does_not_matter"](example["still_in_hospital"])
    assert len(str(caught.value).splitlines()) == 4
    example["check_row_order_does_not_matter"](example["still_in_hospital_fixed"])
