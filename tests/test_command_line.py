import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import run_scenario
from scenarios import catalogue, output, running
from scenarios.checks.check import Check
from scenarios.loading import load
from scenarios.report.outcome import Outcome
from sim.core.errors import InputError


@pytest.fixture
def truthbed(tmp_path, monkeypatch, capsys):
    """Runs a command in an empty folder, and returns its status, output and errors."""
    monkeypatch.chdir(tmp_path)

    def command(line, *more):
        with pytest.raises(SystemExit) as stopped:
            run_scenario.main([*line.split(), *more])
        return stopped.value.code, *capsys.readouterr()

    return command


@pytest.fixture
def asked(monkeypatch):
    """What the command would have run."""
    calls = []

    def run(source, **options):
        calls.append((load(source, options.get("set")), options))
        raise InputError("stopped", "")

    monkeypatch.setattr(running, "run", run)
    return calls


@pytest.mark.parametrize("words", [["--help"], ["list"], ["fit", "stays", "--help"]])
def test_quick_commands_import_nothing_heavy(words):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", run_scenario.__file__, *words], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert (done.returncode, "argparse" in imported) == (0, True)
    assert not imported & {"numpy", "pandas", "pydantic", "numba", "rich", "matplotlib"}


def test_a_closed_pipe_is_no_traceback():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(
        [sys.executable, run_scenario.__file__, "list"], stdout=writer, stderr=subprocess.PIPE
    )
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_list_and_show(truthbed):
    status, listed, _ = truthbed("list")
    assert (status, [line.split()[0] for line in listed.splitlines()]) == (0, list(catalogue.presets()))
    assert truthbed("show stroke-compliance")[:2] == (
        0,
        catalogue.find("stroke-compliance").read_text("utf-8"),
    )


@pytest.mark.parametrize("line", ["run stroke-compliance --seed 7", "--seed 7 stroke-compliance"])
def test_run_may_be_left_out(truthbed, asked, line):
    truthbed(line, "--set", "title=Mine", "--replications", "5", "--workers", "1", "--out", "here")
    ((scenario, options),) = asked
    assert (scenario.title, options["seed"], options["replications"]) == ("Mine", 7, 5)
    assert (options["workers"], options["out"]) == (1, Path("here"))


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (
            "stays f.csv --phases 2 --covariates age --target home=14 --target died=7 --compliance 0.9",
            {
                "fit": {"phases": 2, "covariates": "age"},
                "targets": {"home": 14, "died": 7},
                "compliance": 0.9,
            },
        ),
        ("stays f.csv --target 21 --recorded exact", {"fit": {"recorded": "exact"}, "targets": 21}),
        (
            "claims f.csv g.csv --people p.csv --states 3 --mark ddd=gamma --rates age --transitions male",
            {
                "fit": {
                    "states": 3,
                    "marks": {"ddd": {"family": "gamma", "covariates": "1"}},
                    "rates": "age",
                    "transitions": "male",
                }
            },
        ),
        (
            "joint f.csv --marker y~time --hazard age --baseline weibull --association slope --landmark 2",
            {"fit": {"marker": ["y~time"], "hazard": "age", "association": ["slope"]}, "landmark": 2},
        ),
        (
            "mortality f.csv --index-time 2009-01-01 --follow-up 2 --distance 1 --learner logistic",
            {"fit": {"index_time": "2009-01-01", "follow_up": 2, "distance": 1}},
        ),
        ("mortality f.csv --index-time 730", {"fit": {"index_time": 730}}),
    ],
)
def test_fit_options_become_scenario_keys(truthbed, asked, line, expected):
    assert truthbed(f"fit {line}")[2] == "Error: stopped\n"
    data = asked[0][0].to_data()
    assert data["kind"] == f"fit_{line.split()[0]}"
    assert data["fit"] | expected["fit"] == data["fit"]
    assert data | expected | {"fit": data["fit"]} == data


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("stroke-complience", "Did you mean 'stroke-compliance'?"),
        ("[bold]x[/bold]", "'[bold]x[/bold]'"),
        ("stroke-compliance --set sede=1", "Did you mean 'seed'?"),
        ("stroke-compliance --set seed", "KEY=VALUE"),
        ("stroke-compliance --workers 2 --scheduler x", "not both"),
        ("stroke-compliance --seed x", "invalid int value: 'x'"),
        ("stroke-compliance --workers 0", "workers"),
        ("fit", "truthbed fit --help"),
        ("fit stays s.csv --phase 2", "Did you mean '--phases'?"),
        ("fit stays s.csv --covariates age + sex", "Put quotes round"),
        ("s.csv", "holds data, not a scenario"),
        ("stroke-compliance --set kind=fit_stay", "Did you mean 'fit_stays'?"),
        ("fit mortality s.csv --index-time 1/2/2009", "like 2008-03-15"),
        ("fit stays absent.csv", "absent.csv: there is no such file"),
        ("fit stays s.csv --column los", "--column los=LengthOfStay"),
        ("fit stays s.csv --column los=Days", "s.csv, line 5: "),
    ],
)
def test_bad_input_is_one_message(truthbed, line, message):
    Path("s.csv").write_text("Ward 7\nDays\n3\n\n-2\n4\n")
    status, out, error = truthbed(line)
    assert (status, out, error.count("\n")) == (2, "", 1)
    assert message in error
    assert not list(Path().rglob("report.html"))


def test_a_failed_check_is_named_and_sets_the_status(truthbed, monkeypatch):
    checks = [Check.near("right", 1, 1), Check.near("[red]wrong", 2, 1)]
    outcome = Outcome("The [b]answer.", pd.DataFrame(), tests=checks, warnings=["Mind this."])
    monkeypatch.setattr(running, "run", lambda *_, **__: outcome)
    status, out, _ = truthbed("stroke-compliance --out here")
    assert (status, out.splitlines()) == (
        1,
        [
            "The [b]answer.",
            "Warning: Mind this.",
            "FAILED: [red]wrong: 2, outside 1 to 1",
            "1 of 2 checks passed.",
            f"Report: {Path('here/report.html')}",
        ],
    )


def test_a_fit_from_file_to_report(truthbed, tmp_path):
    los = np.random.default_rng(1).exponential(5, 60).round(2) + 0.01
    rows = [
        f"NHS{i:07d};{days:.2f};{'=1+1' if i % 2 else '<b>home'}".replace(".", ",")
        for i, days in enumerate(los)
    ]
    (tmp_path / "private").mkdir()
    path = tmp_path / "private" / "ward.csv"
    path.write_text("\n".join(["Our ward", "Patient;Days;Destination", *rows, "Total;300;"]))
    status, out, _ = truthbed("fit stays --phases 1 --column LOS=days --out out", str(path))
    summary = json.loads(Path("out/summary.json").read_text("utf-8"))
    assert (status, summary["left_out"]) == (0, {"rows of totals": 1})
    assert "rows of totals (1)" in out
    # An exponential stay with two equally likely exits.
    assert summary["llf"] == pytest.approx(-60 * (np.log(los.mean()) + 1 + np.log(2)), abs=1e-3)
    for written in Path("out").iterdir():
        assert "NHS0" not in written.read_text("utf-8")
        assert "private" not in written.read_text("utf-8")
    report = Path("out/report.html").read_text("utf-8")
    assert ("los = Days" in report, "<b>home" in report) == (True, False)
    scenario = {"kind": "fit_stays", "fit": {"phases": 1}}
    scenario["data"] = {"stays": {"file": str(path), "columns": {"los": "Days"}}}
    fit = running.run(scenario).fit
    assert (fit.llf, fit.left_out) == (summary["llf"], summary["left_out"])


@pytest.mark.parametrize(
    ("option", "shown"),
    [
        (["--where", 'Hospno not in ["X0007", "X0999"]'], False),
        (['--where=Hospno != "X0007"'], False),
        (["--set", 'data.stays.0.where=Hospno != "X0007"'], False),
        (["--where", 'ward == "X0"'], False),
        (["--missing", "X0007"], False),
        (["--column", 'los=los * (Hospno != "X0007")'], False),
        (["--set", "title=Ward X0"], True),
    ],
)
def test_a_filter_that_names_people_is_not_passed_on(truthbed, option, shown):
    Path("s.csv").write_text("Hospno,ward,los\n" + "".join(f"X{i:04},X{i % 2},{i % 9}\n" for i in range(40)))
    assert truthbed("fit stays s.csv --phases 1 --out out", *option)[0] == 0
    files = [path for path in Path("out").rglob("*") if path.is_file()]
    assert any("X0" in path.read_text("utf-8") for path in files) == shown
    assert "is a fitted model" in truthbed("out/model.toml")[2]


@pytest.mark.parametrize("label", ["plain", 'a, "b"\nc'])
def test_a_written_table_reads_back_and_runs_nothing(tmp_path, label):
    table = pd.DataFrame(
        {
            "=name": pd.Categorical(["=1+1", None, label]),
            "value": [0.1 + 0.2, np.nan, -1e-300],
            "mixed": [-1, "@x", None],
            "flag": [True, False, True],
            "day": pd.to_datetime(["2008-03-15"] * 3),
        }
    )
    output.write_tables(tmp_path, {"table": table})
    assert pd.read_csv(tmp_path / "table.csv", dtype=str, keep_default_na=False).to_dict("list") == {
        "'=name": ["'=1+1", "", label],
        "value": ["0.30000000000000004", "", "-1e-300"],
        "mixed": ["-1", "'@x", ""],
        "flag": ["True", "False", "True"],
        "day": ["2008-03-15"] * 3,
    }


def test_simulate_writes_tables(truthbed):
    status, out, _ = truthbed("simulate stroke-compliance --seed 3 --out tables")
    stays = running.simulate("stroke-compliance", seed=3)["stays"]
    assert (status, f"{len(stays):,} rows" in out) == (0, True)
    assert np.allclose(pd.read_csv("tables/stays.csv")["los"], stays["los"])


def test_summarise(truthbed):
    Path("e.csv").write_text("b;SE\n0,4;0,1\n0,5;0,1\n0,9;0,1\n")
    assert truthbed("summarise e.csv --column estimate=b --truth 0.5 --out out")[0] == 0
    measures = pd.read_csv("out/results.csv").set_index("measure")["estimate"]
    assert (measures["bias"], measures["coverage"]) == pytest.approx((0.1, 2 / 3))
