"""A study that other software finished is reported as it is, and extended only if a rerun agrees."""

import json
import math
import shutil
from pathlib import Path, PurePosixPath, PureWindowsPath
from types import ModuleType

import numpy as np
import pandas as pd
import pytest

import scenarios
from scenarios.execution import runner
from scenarios.execution.fingerprint import fingerprint
from scenarios.execution.first_release import FirstReleaseFingerprint
from scenarios.execution.identity import FolderMarker, Identity
from scenarios.execution.software import software
from scenarios.running import default_folder
from sim.core.errors import InputError

RELEASED = Path(__file__).parents[1] / "formats" / "1" / "studies"


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    shutil.copytree(RELEASED, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def ran(monkeypatch):
    numbers, real = [], runner.run_batch
    monkeypatch.setattr(runner, "run_batch", lambda *given: numbers.extend(given[2]) or real(*given))
    return numbers


def script(old="", new=""):
    """The script's functions, as they were when it ran."""
    module = ModuleType("__main__")
    source = Path("own_functions.py").read_text("utf-8").partition("if __name__")[0]
    exec(source.replace(old, new), vars(module))
    return module


def released(name):
    if name == "with-base":
        return "with-base.toml", default_folder("with-base.toml")
    return getattr(script(), name.replace("-", "_"))(), Path(name)


def read(folder, name):
    return pd.read_csv(folder / f"{name}.csv")


@pytest.mark.parametrize("name", ["plain", "calling-truthbed", "with-base"])
def test_a_released_study_is_reported_as_it_was_stored(name, ran):
    study, out = released(name)
    for _ in range(2):
        outcome = scenarios.run(study, out=out, workers=1)
        assert not ran
        assert "stored estimates of Truthbed 0.1.0 (python 3.11, numpy 2.4.6" in outcome.warnings[0]
        for table in ("estimates", "failures", "timings"):
            pd.testing.assert_frame_equal(read(out, table), read(RELEASED / out, table), check_exact=True)
    stored, now = read(RELEASED / out, "results"), read(out, "results")
    pd.testing.assert_frame_equal(now[now["measure"].isin(stored["measure"])].reset_index(drop=True), stored)
    assert json.loads((out / "summary.json").read_text("utf-8"))["made_by"][0]["scipy"] == "1.17.1"


def test_asking_for_fewer_replications_loses_none():
    assert scenarios.run(script().plain(), out="plain", replications=3).results["nsim"].max() == 8


def test_a_released_study_is_extended_once_a_rerun_agrees(ran):
    study = script().plain()
    longer = scenarios.run(study, out="plain", replications=12, workers=1)
    assert len([number for number in ran if number < 8]) <= 3 * 4
    pd.testing.assert_frame_equal(longer.results, scenarios.run(study, replications=12, workers=1).results)
    assert "were run again at each setting, and agreed" in longer.warnings[0]
    ran.clear()
    again = scenarios.run(study, out="plain", replications=12, workers=1)
    assert (len(ran), again.warnings) == (4, longer.warnings)


def test_a_released_study_that_comes_out_otherwise_is_not_extended():
    changed = script("law().mean()", "law().mean() * 1.01").calling_truthbed()
    before = Path("calling-truthbed/estimates.csv").read_bytes()
    with pytest.raises(InputError, match=r"cannot be extended.*no more than its 4 replications"):
        scenarios.run(changed, out="calling-truthbed", replications=6, workers=1)
    assert Path("calling-truthbed/estimates.csv").read_bytes() == before


def test_another_study_is_still_refused():
    with pytest.raises(InputError, match=r"differs in grid\.n"):
        scenarios.run(script("[10, 40]", "[10, 50]").plain(), out="plain")
    out = default_folder("with-base.toml")
    Path("ward.toml").write_text(Path("ward.toml").read_text("utf-8").replace("0.5", "0.25"))
    with pytest.raises(InputError, match="truth of mean stay is 2, and not 4"):
        scenarios.run("with-base.toml", out=out)


def test_an_edit_after_it_was_opened_is_seen():
    scenarios.run(script().plain(), out="plain")
    with pytest.raises(InputError, match=r"differs in methods\.mean"):
        scenarios.run(script("ddof=1", "ddof=0").plain(), out="plain")


def test_overwrite_runs_it_afresh(ran):
    outcome = scenarios.run(script().plain(), out="plain", overwrite=True, workers=1)
    assert (len(ran), "made_by" in outcome.summary) == (32, False)


def test_damaged_results_get_a_message():
    Path("plain/estimates.csv").write_text("n;shape\n")
    with pytest.raises(InputError, match="not as they were written"):
        scenarios.run(script().plain(), out="plain")


@pytest.mark.parametrize("name", ["xgboost", "python", "source", "platform"])
def test_a_later_upgrade_keeps_a_finished_study_too(name, monkeypatch, ran):
    def method(x):
        return {"estimate": x.mean(), "se": 1.0, "df": 4, "p_value": 0.5, "note": "=ok", "n": 3}

    study = script().plain().replace(methods={"m": method}, replications=3)
    before = scenarios.run(study, out="new", workers=1)
    ran.clear()
    monkeypatch.setitem(software(), name, "99")
    after = scenarios.run(study, out="new", workers=1)
    assert not ran
    assert "stored estimates" in after.warnings[0]
    assert after.tables["estimates"].to_csv() == before.tables["estimates"].to_csv()


def test_another_kinds_results_are_kept_when_an_upgrade_runs_it_afresh(monkeypatch):
    ward = {"kind": "capacity", "replications": 4, "days": 30, "arrivals": {"all": {"rate": 1, "to": "w"}}}
    ward["wards"] = {"w": {"beds": "unlimited", "stay": {"exponential": {"mean": 2}}}}
    scenarios.run(ward, out="ward", workers=1)
    before = Path("ward/results.csv").read_bytes()
    monkeypatch.setitem(software(), "numpy", "99")
    assert "are kept in earlier/" in scenarios.run(ward, out="ward", workers=1).warnings[-1]
    assert [path.read_bytes() for path in Path("ward").glob("earlier/*/results.csv")] == [before]


@pytest.mark.parametrize("name", sorted(path.name for path in (RELEASED.parent / "folders").iterdir()))
def test_a_released_folder_of_any_kind_is_still_its_scenarios(name):
    identity = scenarios.load(RELEASED.parent / "scenarios" / f"{name}.toml").identity()
    assert not identity.differences(FolderMarker.read(RELEASED.parent / "folders" / name)).edited


@pytest.mark.parametrize(("factor", "edited"), [(1 + 2e-16, False), (1 - 2e-16, False), (1 + 1e-9, True)])
def test_a_released_folder_is_known_where_exp_is_rounded_otherwise(factor, edited):
    key = "model.transitions.high.low.base"
    scenario = scenarios.load(RELEASED.parent / "scenarios" / "copd-recovery.toml")
    changed = scenarios.load(scenario, {key: 0.020858369425214716 * factor})
    marker = FolderMarker.read(RELEASED.parent / "folders" / "copd-recovery")
    assert changed.identity().differences(marker).edited == [key] * edited


def test_a_released_grid_is_known_where_several_levels_are_rounded_otherwise():
    there = [math.pi, 0.5, math.e, math.tau]
    here = [math.nextafter(math.pi, 0), 0.5, math.e, math.nextafter(math.tau, 7)]
    marker = FolderMarker({"grid.x": FirstReleaseFingerprint(there).digest}, made_by=[{}])
    assert Identity({"grid.x": here}).differences(marker).edited == []
    assert Identity({"grid.x": [*here[:3], 6.28]}).differences(marker).edited == ["grid.x"]


@pytest.mark.parametrize("holder", [list, np.array, pd.Series, lambda values: lambda: values])
def test_a_digest_leaves_out_the_last_digits_alone(holder):
    values = np.exp(np.linspace(-30, 30, 21))
    assert fingerprint(holder(values)) == fingerprint(holder(np.nextafter(values, 0)))
    assert fingerprint(holder(values)) != fingerprint(holder(values * (1 + 1e-10)))


def test_a_digest_of_a_path_is_the_same_on_windows():
    assert fingerprint(PureWindowsPath(r"data\a.csv")) == fingerprint(PurePosixPath("data/a.csv"))
    assert fingerprint(PurePosixPath("data/b.csv")) != fingerprint(PurePosixPath("data/a.csv"))


def test_a_default_that_has_changed_makes_no_other_scenario():
    def edited(states, recorded):
        keys = {"kind": "fit_claims", "data": {"events": {"file": "claims.csv"}}}
        theirs = FolderMarker(scenarios.load(keys).identity().digests | recorded, made_by=[{}])
        return scenarios.load(keys | {"fit": states}).identity().differences(theirs).edited

    assert edited({"states": 2}, {}) == []
    assert edited({"states": 3}, {}) == ["fit.states"]
    assert edited({}, {"fit.frailty": fingerprint("auto")}) == []
    assert edited({}, {"fit.frailty": fingerprint("gamma")}) == ["fit.frailty"]
