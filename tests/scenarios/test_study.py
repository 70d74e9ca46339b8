import functools
import os

import numpy as np
import pandas as pd
import pytest

import scenarios
from scenarios import Study
from scenarios.running import default_folder
from scenarios.studies.trial import estimates_of
from sim.core.errors import InputError
from sim.core.streams import Streams


def sample(rng, n=20, mean=1.0):
    return rng.normal(mean, 1, n)


def average(x, shift=0.0):
    return x.mean() + shift, len(x) ** -0.5


def study(**changes):
    return Study(
        **{"generate": sample, "truth": 1, "methods": {"mean": average}, "replications": 20} | changes
    )


def run(scenario, **options):
    return scenarios.run(scenario, **{"workers": 1} | options)


def test_measures_match_the_theory_of_the_mean_and_the_median():
    methods = {"mean": average, "median": np.median, "shifted": functools.partial(average, shift=0.2)}
    design = {
        "grid": {"n": [25, 101], "mean": [3]},
        "truth": lambda mean: mean,
        "checks": ["mean", "shifted"],
    }
    outcome = run(study(methods=methods, replications=1000, **design))
    found = outcome.results.set_index(["n", "method", "measure"])
    for key, exact in {
        (25, "mean", "empirical_se"): 0.2,
        (25, "shifted", "bias"): 0.2,
        (25, "shifted", "coverage"): 0.83,
        (25, "shifted", "bias_eliminated_coverage"): 0.95,
        (101, "median", "relative_precision"): 2 / np.pi - 1,
    }.items():
        assert found.loc[key, "estimate"] == pytest.approx(exact, abs=3.5 * found.loc[key, "mcse"]), key
    failed = outcome.checks.loc[~outcome.checks["passed"], "name"]
    assert len(failed) == 5
    assert failed.str.contains("shifted").all()
    assert outcome.answer.startswith("“shifted” was off by +")


def test_coverage_is_pooled_over_settings_that_share_their_random_numbers():
    def pooled(generate):
        design = study(generate=generate, grid={"k": list(range(6))}, checks=["mean"], replications=100)
        return run(design).tests[-1]

    same = pooled(lambda rng, k: sample(rng))
    assert (same.name, same.trials) == ("mean: coverage at all 6 settings together", 100)
    assert pooled(lambda rng, k: sample(rng, 120)[k::6]).trials > 400


def test_methods_share_the_data_and_cannot_spoil_it_or_fail_each_other():
    def vandal(x):
        first, x[:] = x[0], 0
        return 1 / int(first > 1)

    outcome = run(
        study(methods={"vandal": vandal, "first": lambda x: x[0], "noise": lambda x, rng: rng.random()})
    )
    wide = outcome.tables["estimates"].pivot(index="replication", columns="method", values="estimate")
    assert list(wide["first"]) == [sample(Streams(1, r)("data"))[0] for r in range(20)]
    assert list(wide["vandal"].isna()) == list(wide["first"] <= 1)
    assert wide["noise"].nunique() == 20
    failures = outcome.tables["failures"]
    assert set(failures["cause"]) == {"ZeroDivisionError: division by zero"}
    assert "“vandal” gave no estimate" in outcome.warnings[0]
    with pytest.raises(ZeroDivisionError):
        scenarios.rerun(study(methods={"vandal": vandal, "mean": average}), failures["replication"][0])
    assert scenarios.rerun(study(), 3)["estimate"][0] == sample(Streams(1, 3)("data")).mean()


def test_a_crash_is_blamed_on_its_own_method():
    fatal = sample(Streams(1, 0)("data"))[0]
    methods = {"mean": lambda x: x.mean(), "crash": lambda x: os._exit(1) if x[0] == fatal else x[0]}
    crashing = study(generate=lambda rng: rng.normal(1, 1, 20), methods=methods, replications=3)
    outcome = run(crashing, workers=None)
    assert outcome.tables["failures"][["method", "replication"]].to_numpy().tolist() == [["crash", 0]]
    assert outcome.tables["estimates"]["estimate"].count() == 5


@pytest.mark.parametrize(
    "result",
    [
        (1, 2, 0, 3),
        {"a": [1, 2, 0, 3], "b": 5},
        {"estimate": 1, "se": 2, "low": 0, "high": 3},
        pd.DataFrame({"estimate": 1, "se": 2, "low": 0, "high": 3}, index=["b", "a"]),
        pd.DataFrame({"estimand": ["a"], "estimate": 1, "se": 2, "low": 0, "high": 3}),
    ],
)
def test_the_forms_that_a_method_may_return(result):
    assert estimates_of(result, ["a"]) == {"a": [1, 2, 0, 3]}


def test_a_folder_belongs_to_one_scenario(tmp_path):
    out = tmp_path / "out"
    run(study(grid={"n": [5, 50]}, methods={"<b>": average, "=1+1": np.median}), out=out)
    files = {path: path.read_bytes() for path in out.rglob("*") if path.is_file()}
    page = (out / "report.html").read_text()
    assert all(word in page for word in ("Aims", "Estimands", "Zip plots", "&lt;b&gt;"))
    edited = study(
        grid={"n": [5, 50]}, methods={"<b>": functools.partial(average, shift=1), "=1+1": np.median}
    )
    with pytest.raises(InputError, match=r"differs in methods.<b>\).*out.*overwrite"):
        run(edited, out=out)
    with pytest.raises(InputError, match="seed"):
        run(study(), out=out, seed=2)
    assert files == {path: path.read_bytes() for path in out.rglob("*") if path.is_file()}
    assert run(study(), out=out, overwrite=True).results.equals(run(study()).results)
    assert len(list(out.glob("replications/*"))) == 1
    assert run(study(), out=out, replications=30).results["nsim"].max() == 30


def test_a_users_own_files_are_not_replaced(tmp_path):
    for name in ("results.csv", "data.csv"):
        (tmp_path / name).write_text("mine")
    for action in (run, scenarios.simulate):
        with pytest.raises(InputError, match="overwrite"):
            action(study(), out=tmp_path)
    assert {path.read_text() for path in tmp_path.iterdir()} == {"mine"}
    for _ in range(2):
        scenarios.simulate(study(), out=tmp_path / "again")


def test_default_folders_differ_unless_a_run_only_grows():
    assert default_folder(study()) == default_folder(study(replications=99, title="Longer"))
    assert (
        len({default_folder(study()), default_folder(study(), seed=2), default_folder(study(truth=2))}) == 3
    )


def test_a_study_that_could_not_run_leaves_its_folder_free(tmp_path):
    with pytest.raises(InputError, match=r"Every replication.*none of theta"):
        run(study(methods={"typo": lambda x: {"thetta": 1}}), out=tmp_path)
    assert not list(tmp_path.iterdir())


def test_several_experiments_and_estimands_without_a_truth(tmp_path):
    first = {"generate": sample, "truth": 1, "methods": {"mean": average}, "grid": {"n": [5, 9]}}
    second = {"generate": sample, "truth": {"top": None}, "methods": {"max": np.max}}
    outcome = run(Study(experiments={"A": first, "B": second}, replications=5), out=tmp_path)
    assert "B: mean top" in outcome.answer
    lines = (tmp_path / "results.csv").read_text().splitlines()
    assert lines[0] == "experiment,n,estimand,method,truth,measure,estimate,mcse,nsim"
    assert lines[1].startswith("A,5,theta,mean,1,mean,")


def test_levels_may_be_any_python_value(tmp_path):
    grid = {"a": np.array([0.5]), "b": [np.int64(3)], "law": [np.sin], "t": [(1, 2), None]}
    outcome = run(study(generate=lambda rng, **setting: rng.random(3), grid=grid), out=tmp_path)
    assert outcome.results[list(grid)].drop_duplicates().to_numpy().tolist() == [
        [0.5, 3, "sin", "(1, 2)"],
        [0.5, 3, "sin", "None"],
    ]


def test_a_file_varies_a_base_scenario_and_its_estimator(tmp_path):
    ward = 'kind = "stays"\nrate = 2\nmodel.rates.S1.discharged = 0.5\nfit.phases = 1'
    (tmp_path / "ward.toml").write_text(ward)
    (tmp_path / "study.toml").write_text(
        """
        kind = "study"
        replications = 10
        estimands = ["mean stay"]
        checks = ["all stays", "as if all had left"]
        base = { file = "ward.toml", days = 100 }
        grid.model.rates.S1.discharged = [0.02]
        methods = { "all stays" = {}, "as if all had left".drop = ["stays.destination"] }
        """
    )
    outcome = run(tmp_path / "study.toml", out=tmp_path / "out")
    assert outcome.results["truth"].to_numpy() == pytest.approx(50)
    failed = outcome.checks.loc[~outcome.checks["passed"], "name"]
    assert list(failed.str.contains("as if all had left")) == [True, True]
    (tmp_path / "ward.toml").write_text(ward.replace("rate = 2", "rate = 3"))
    with pytest.raises(InputError, match="differs in the data that it simulates"):
        run(tmp_path / "study.toml", out=tmp_path / "out")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"truth": None}, "'truth' is missing"),
        ({"generate": None}, "where the data come from"),
        ({"generate": "os.system"}, "callable"),
        ({"grid": {"n": []}}, "one or more levels"),
        ({"grid": {"n": [1, 1]}}, "its own number"),
        ({"grid": {"se": [1]}}, "Rename"),
        ({"grid": {name: list(range(30)) for name in "abcdefgh"}}, "limit is 10,000"),
        ({"reference": "maen"}, "Did you mean 'mean'"),
        ({"checks": [{"method": "mean", "where": {"n": 3}}]}, "Correct `where`"),
        ({"estimands": ["thetta"]}, "Did you mean 'theta'"),
    ],
)
def test_bad_designs(changes, message):
    with pytest.raises(InputError, match=message):
        scenarios.load(study().to_data() | changes)


def test_a_study_cannot_be_its_own_base(tmp_path):
    (tmp_path / "loop.toml").write_text('kind = "study"\nbase = { file = "loop.toml" }')
    with pytest.raises(InputError, match="itself a study"):
        scenarios.load(tmp_path / "loop.toml")
