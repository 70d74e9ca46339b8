import errno
import json
import os
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

import scenarios
from scenarios import output
from scenarios.files.writing import write_workbook
from sim.models import InputError


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("out").mkdir()


def fit(file="stays.csv", **keys):
    if not Path(file).exists():
        pd.DataFrame({"los": np.random.default_rng(1).exponential(5, 80).round(2)}).to_csv(file, index=False)
    return {"kind": "fit_stays", "data": {"stays": {"file": file}}, "fit": {"phases": 1}} | keys


def contents(folder="out"):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


WARD = """
kind = "capacity"
replications = 4
days = 30
arrivals.all = { rate = 1, to = "ward" }
wards.ward = { beds = "unlimited", stay.file = "model.toml" }
"""


def test_an_input_with_a_results_name_is_never_replaced():
    scenario = fit("out/results.csv")
    before = contents()
    with pytest.raises(InputError, match=r"results\.csv: it is an input"):
        scenarios.run(scenario, out="out", overwrite=True)
    assert contents() == before


def test_an_input_that_an_earlier_run_wrote_is_never_removed():
    scenarios.run(fit(), out="out")
    marker = json.loads(Path("out/.truthbed.json").read_text("utf-8"))
    marker["files"] += ["mine.csv", "stale.csv"]
    Path("out/.truthbed.json").write_text(json.dumps(marker))
    Path("out/stale.csv").write_text("old")
    scenarios.run(fit("out/mine.csv"), out="out", overwrite=True)
    assert (Path("out/mine.csv").exists(), Path("out/stale.csv").exists()) == (True, False)


def test_a_result_that_someone_edited_is_theirs():
    scenarios.run(fit(), out="out")
    scenarios.run(fit(), out="out")
    Path("out/model.toml").write_text("# my changes")
    with pytest.raises(InputError, match=r"model\.toml, which .* someone has edited"):
        scenarios.run(fit(), out="out")
    assert Path("out/model.toml").read_text("utf-8") == "# my changes"


@pytest.mark.parametrize("simulated", [False, True])
def test_a_full_disk_leaves_the_old_results(monkeypatch, simulated):
    scenarios.run(fit(), out="out")
    Path("out/ward.toml").write_text(WARD)
    before = contents()

    def full(table, path):
        path.write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(output, "write_csv", full)
    with pytest.raises(InputError, match="Free some space"):
        scenarios.run("out/ward.toml" if simulated else fit(seed=2), out="out", overwrite=True, workers=1)
    assert {path: data for path, data in contents().items() if "replications" not in path.parts} == before


def test_a_file_that_cannot_be_moved_is_named_and_the_rest_move_back(monkeypatch):
    scenarios.run(fit(), out="out")
    before, rename = contents(), Path.rename

    def held_by_excel(source, target):
        if source == Path("out/results.csv"):
            raise PermissionError(errno.EACCES, "in use by another process", str(source))
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", held_by_excel)
    with pytest.raises(InputError, match=r"results\.csv: .* open in Excel"):
        scenarios.run(fit(targets=3), out="out", overwrite=True)
    assert contents() == before


@pytest.mark.skipif(os.name != "nt", reason="only Windows locks an open file")
def test_a_file_that_is_really_open_is_named():
    scenarios.run(fit(), out="out")
    before = contents()
    with open("out/results.csv"), pytest.raises(InputError, match=r"results\.csv: .* open in Excel"):
        scenarios.run(fit(targets=3), out="out", overwrite=True)
    assert contents() == before


def test_a_fits_warning_reaches_a_run_that_is_built_on_it():
    fitted = scenarios.run(fit()).fit.with_warnings("Do not rely on this.")
    fitted.model.save("model.toml")
    Path("ward.toml").write_text(WARD)
    outcome = scenarios.run("ward.toml", out="out", workers=1)
    assert any("Do not rely on this." in warning for warning in outcome.warnings)
    assert "Do not rely on this." in Path("out/report.html").read_text("utf-8")


def test_a_workbook_keeps_text_as_text():
    labels = ["=1+1", "{=A1}", "http://example.org", "0012", None]
    table = pd.DataFrame({"=ward": labels, "beds": [1.5, np.nan, np.inf, 4, 5]})
    write_workbook({"Wards": table}, Path("tables.xlsx"))
    sheet = openpyxl.load_workbook("tables.xlsx")["Wards"]
    assert [cell.value for cell in sheet["A"]] == ["=ward", *labels]
    assert all(cell.data_type != "f" and not cell.hyperlink for cell in sheet["A"])
    assert [cell.value for cell in sheet["B"]] == ["beds", 1.5, None, None, 4, 5]
