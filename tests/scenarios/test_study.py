import functools
import os
import re
import shutil
from collections import namedtuple
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import scenarios
from scenarios import Study
from scenarios.running import default_folder
from scenarios.studies.returned import estimates_of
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
        {"estimate": 1, "se": 2, "lower": 0, "upper": 3},
        {"Estimate": 1, "Std. Error": 2, "2.5 %": 0, "97.5 %": 3},
        {"a": pd.Series({"estimate": 1, "std.error": 2, "conf.low": 0, "conf.high": 3})},
        {"estimate": 1, "se": 2, "ci": (0, 3)},
        namedtuple("Result", "low estimate high se")(0, 1, 3, 2),
        pd.DataFrame({"estimate": 1, "se": 2, "low": 0, "high": 3}, index=["b", "a"]),
        pd.DataFrame({"estimand": ["a"], "estimate": 1, "se": 2, "low": 0, "high": 3}),
    ],
)
def test_the_forms_that_a_method_may_return(result):
    found = estimates_of(result, ["a"])["a"]
    assert [found[name] for name in ("estimate", "se", "low", "high")] == [1, 2, 0, 3]


def test_a_folder_belongs_to_one_scenario(tmp_path):
    out = tmp_path / "out"
    run(study(grid={"n": [5, 50]}, methods={"<b>": average, "=1+1": np.median}), out=out)
    files = {path: path.read_bytes() for path in out.rglob("*") if path.is_file()}
    page = (out / "report.html").read_text("utf-8")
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
    assert {path.read_text("utf-8") for path in tmp_path.iterdir()} == {"mine"}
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
    lines = (tmp_path / "results.csv").read_text("utf-8").splitlines()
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


def estimate_of(outcome, **labels):
    rows = outcome.results
    for key, label in labels.items():
        rows = rows[rows[key] == label]
    return rows.iloc[0]


def test_a_t_test_has_its_exact_size_coverage_and_width_at_any_level():
    def student(x):
        se = x.std(ddof=1) / 2
        return {"estimate": x.mean(), "se": se, "df": 3, "p": 2 * stats.t.sf(abs(x.mean() - 1) / se, 3)}

    def known_spread(x, level):
        half = stats.norm.ppf((1 + level) / 2) / 2
        return {"estimate": x.mean(), "lower": x.mean() - half, "upper": x.mean() + half}

    methods = {"t": student, "z": known_spread}
    outcome = run(study(grid={"n": [4]}, methods=methods, level=0.8, replications=1000, checks=["t", "z"]))
    assert outcome.passed
    mean_sd = (8 / 3 / np.pi) ** 0.5
    exact = {"rejection_rate": 0.2, "coverage": 0.8, "interval_width": stats.t.ppf(0.9, 3) * mean_sd}
    for measure, value in exact.items():
        found = estimate_of(outcome, method="t", measure=measure)
        assert found["estimate"] == pytest.approx(value, abs=3.5 * found["mcse"]), measure


def test_a_test_needs_no_estimate(tmp_path):
    uniform = {"uniform": lambda x, rng: {"p_value": rng.random()}}
    outcome = run(study(truth={"null": None}, methods=uniform), out=tmp_path)
    assert outcome.answer.startswith("The rejection rate was")
    assert estimate_of(outcome, measure="failure_rate")["estimate"] == 0


def test_further_values_are_kept_and_can_be_measured():
    def method(x):
        return {
            "theta": {"estimate": 1, "left": x.min(), "right": x.max(), "n": 7},
            "note": "fine",
            "seconds": 2,
        }

    outcome = run(
        study(methods={"m": method}, grid={"n": [20]}, measures={"n": lambda rows: rows["n"].sum()})
    )
    first = outcome.tables["estimates"].iloc[0]
    assert list(first[["n", "n (returned)", "note", "seconds (returned)"]]) == [20, 7, "fine", 2]
    assert estimate_of(outcome, measure="n")["estimate"] == 140
    assert "returns left and right" in outcome.warnings[0]


def test_each_setting_is_run_until_its_monte_carlo_error_is_met(tmp_path):
    design = study(grid={"n": [4, 100]}, target_mcse={"bias": 0.02})
    outcome = run(design, out=tmp_path)
    bias = outcome.results.query("measure == 'bias'")
    assert (bias["mcse"] <= 0.02).all()
    # In theory 625 and 25.
    assert 500 < bias["nsim"].iloc[0] < 850
    assert bias["nsim"].iloc[1] < 60
    assert run(design, out=tmp_path).results.equals(outcome.results)
    capped = run(design.replace(max_replications=50))
    assert capped.results["nsim"].max() == 50
    assert "Raise max_replications" in capped.warnings[0]


def test_a_share_of_1_from_a_few_replications_does_not_meet_a_target():
    always = study(methods={"wide": lambda x: (x.mean(), 100)}, target_mcse={"coverage": 0.01})
    assert estimate_of(run(always), measure="coverage")["nsim"] > 100


def test_a_large_grid_gets_nested_loops():
    grid = {"n": [5, 9], "mean": [1, 2, 3], "k": ["a", "b", "c"]}
    design = study(generate=lambda rng, n, mean, k: sample(rng, n, mean), grid=grid, replications=3)
    outcome = run(design)
    line = outcome.sections[1].blocks[0].charts[0].marks[1]
    assert list(line.y[:-1]) == list(100 * outcome.results.query("measure == 'relative_bias'")["estimate"])


def test_a_capacity_scenario_as_the_base_meets_erlangs_formula():
    ward = {"kind": "capacity", "days": 400, "arrivals": {"all": {"rate": 1, "to": "w"}}}
    ward["wards"] = {"w": {"beds": 1, "queue_limit": 0, "stay": {"exponential": {"mean": 2}}}}
    methods = {"own": {}, "counted": lambda tables: tables["visits"]["admitted"].isna().mean()}
    keys = {"grid": {"wards.w.beds": [1, 2]}, "estimands": ["w: p_delay"], "methods": methods}
    means = run(Study(base=ward, replications=10, **keys)).results.query("measure == 'mean'")
    assert list(means["truth"]) == pytest.approx([2 / 3, 2 / 3, 0.4, 0.4])
    assert (abs(means["estimate"] - means["truth"]) < 4 * means["mcse"]).all()


def test_a_capacity_base_leaves_out_what_is_undefined_and_draws_what_varies():
    ward = {"kind": "capacity", "days": 200, "warm_up": 0, "arrivals": {"all": {"rate": 1, "to": "w"}}}
    ward["wards"] = {"w": {"beds": 2, "queue_limit": 0, "stay": {"exponential": {"mean": 2}}}}
    outcome = run(Study(base=ward, replications=3))
    assert not outcome.warnings
    assert {"w: mean_wait", "w: mean_wait_if_waiting"} & set(outcome.results["estimand"]) == {"w: mean_wait"}
    blocks = outcome.sections[-1].blocks
    drawn = [block.charts[0].title.split(": ")[1] for block in blocks if hasattr(block, "charts")]
    assert drawn[:3] == ["p_delay", "occupancy", "p_turned_away"]


def test_a_hospital_scenario_as_the_base():
    model = {"arrivals": {"all": {"rate": 4, "to": "w"}}}
    model["wards"] = {"w": {"beds": "unlimited", "stay": {"exponential": {"mean": 2}}}}
    base = {"kind": "hospital", "model": model, "days": 150, "warm_up": 20}
    methods = {"steady": {"fit": {"drift": False}}}
    keys = {"grid": {"model.arrivals.all.rate": [4, 8]}, "methods": methods, "checks": ["steady"]}
    outcome = run(Study(base=base, replications=6, estimands=["rate[all]", "mean_stay[w]"], **keys))
    means = outcome.results.query("measure == 'mean'")
    assert list(means["truth"]) == pytest.approx([4, 2, 8, 2])
    # Four standard errors of six means of 600 or more Poisson arrivals, or exponential stays.
    assert list(means["estimate"]) == pytest.approx([4, 2, 8, 2], rel=4 / (6 * 600) ** 0.5)
    assert outcome.passed


def test_a_warning_of_failures_names_the_estimand_if_there_are_several():
    def partial(x):
        return {"a": x.mean(), "b": x.mean() if x[0] > 1 else np.nan}

    assert (
        "“m” gave no estimate of b in"
        in run(study(truth={"a": 1, "b": 1}, methods={"m": partial})).warnings[0]
    )


@pytest.mark.skipif(not shutil.which("Rscript"), reason="needs R")
def test_the_recipe_for_a_method_in_r():
    page = (Path(__file__).parents[2] / "docs" / "studies.md").read_text("utf-8")
    recipe = {}
    exec(re.search(r"# r_method\.py\n(.*?)```", page, re.DOTALL)[1], recipe)

    def pairs(rng):
        return pd.DataFrame({"x": np.arange(6), "y": 2 * np.arange(6) + rng.normal(size=6)})

    def in_python(data):
        fit = stats.linregress(data["x"], data["y"])
        return {"estimate": fit.slope, "se": fit.stderr, "df": 4, "p_value": fit.pvalue}

    methods = {"R": recipe["r_regression"], "Python": in_python}
    rows = run(Study(generate=pairs, truth={"x": 2}, methods=methods, replications=2)).tables["estimates"]
    values = rows[["estimate", "se", "low", "high", "p_value"]].to_numpy()
    np.testing.assert_allclose(values[:2], values[2:])
    with pytest.raises(RuntimeError, match="'y' not found"):
        recipe["r_regression"](pd.DataFrame({"x": [1]}), np.random.default_rng(1))
