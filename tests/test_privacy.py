"""Plants one person whose values nobody shares, and looks for them in all that each fit passes on."""

import dataclasses
import json
import re
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import run_scenario
from scenarios.report import drawing

ID, DIAGNOSIS, LABEL = "ZQ9914207", "kuru", "Yeovil"
NUMBER = re.compile(r"\d[\d,]*\.?\d*")


def people_with(rng, count, age):
    people = pd.DataFrame(
        {
            "id": [f"P{i:04}" for i in range(count)],
            "age": rng.uniform(60, 90, count).round(2),
            "diagnosis": rng.choice(["fracture", "stroke"], count),
        }
    )
    people.loc[0] = ID, age, DIAGNOSIS
    return people


def stays(rng, age, extreme):
    table = people_with(rng, 300, age)
    table["los"] = rng.lognormal(4, 0.6, 300).clip(max=250).round(2)
    table["destination"] = rng.choice(["home", "care"], 300)
    table.loc[0, ["los", "destination"]] = extreme, LABEL
    return {"stays": table}, ["stays.csv", "--covariates", "age + diagnosis", "--target", "50"]


def claims_tables(rng, age, extreme, count):
    people = people_with(rng, count, age)
    death = rng.exponential(3000 * np.exp((75 - people["age"].clip(upper=90)) / 15))
    people["exit"], people["died"] = np.minimum(death, 1095).round() + 1, (death < 1095).astype(int)
    people.loc[0, ["exit", "died"]] = 1096, 0
    person = np.r_[0, 0, np.repeat(np.arange(count), rng.poisson(people["exit"] / 80))]
    events = pd.DataFrame(
        {
            "id": people["id"].to_numpy()[person],
            "time": (rng.random(len(person)) * people["exit"].to_numpy()[person]).round(3),
            "kind": rng.choice(["doctor", "drug"], len(person)),
            "code": rng.choice(list("ABCD"), len(person)),
            "cost": rng.lognormal(4, 0.6, len(person)).clip(max=250).round(2),
        }
    )
    events.loc[events["id"] == ID, ["kind", "code"]] = LABEL
    events.loc[0, ["time", "cost"]] = 500.5, extreme
    return {"events": events, "people": people}


def claims(rng, age, extreme):
    options = ["--people", "people.csv", "--states", "1", "--rates", "age + diagnosis"]
    return claims_tables(rng, age, extreme, 150), ["events.csv", *options]


def mortality(rng, age, extreme):
    options = ["--people", "people.csv", "--index-time", "730", "--learner", "logistic"]
    return claims_tables(rng, age, extreme, 1500), ["events.csv", *options, "--covariates", "age + diagnosis"]


def joint(rng, age, extreme):
    people = people_with(rng, 200, age)
    level = rng.normal(100, 30, 200)
    death = rng.exponential(8 * np.exp((100 - level) / 50))
    people["exit"], people["died"] = np.minimum(death, 6).round(3) + 0.01, (death < 6).astype(int)
    person = np.repeat(np.arange(200), np.ceil(people["exit"]).astype(int))
    measurements = pd.DataFrame({"id": people["id"].to_numpy()[person]})
    measurements["time"] = measurements.groupby("id").cumcount()
    measurements["crp"] = (level[person] + rng.normal(0, 30, len(person))).round(2)
    measurements.loc[0, "crp"] = extreme
    options = [
        "--people",
        "people.csv",
        "--marker",
        "crp ~ time",
        "--random",
        "1",
        "--hazard",
        "age + diagnosis",
    ]
    return {"measurements": measurements, "people": people}, ["measurements.csv", *options]


def hospital(rng, age, extreme):
    table = people_with(rng, 120, age).rename(columns={"diagnosis": "class"})
    table["admission"] = rng.uniform(0, 70, 120).round(2)
    table["discharge"] = table["admission"] + rng.lognormal(3.5, 0.9, 120).clip(max=250).round(2)
    table["ward"] = rng.choice(["east", "west"], 120)
    table["destination"] = rng.choice(["home", "care"], 120)
    table.loc[0, ["admission", "discharge", "ward", "destination"]] = (
        30,
        30 + extreme,
        LABEL,
        f"{LABEL} House",
    )
    return {"visits": table}, ["visits.csv"]


def plotted_numbers(chart):
    for mark in chart.marks:
        for field in dataclasses.fields(mark):
            values = np.ravel(getattr(mark, field.name))
            if values.dtype.kind == "f":
                yield from values


def passed_on(folder):
    """The text of each file that is not marked private, without the charts' coordinates."""
    private = json.loads((folder / "summary.json").read_text("utf-8")).get("private", [])
    for path in folder.rglob("*"):
        if path.suffix == ".xlsx":
            yield (
                path.name,
                "".join(sheet.to_csv() for sheet in pd.read_excel(path, sheet_name=None).values()),
            )
        elif path.is_file() and path.name not in private:
            yield path.name, re.sub(r"<(path|use|rect|g|svg|text)\b[^>]*>", " ", path.read_text("utf-8"))


def outputs(command, seed, age, extreme):
    """The files that the command passes on, and the numbers in its charts."""
    tables, options = command(np.random.default_rng(seed), age, extreme)
    plotted, svg = [], drawing.svg
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr(
            drawing, "svg", lambda chart, *more: plotted.extend(plotted_numbers(chart)) or svg(chart, *more)
        )
        for name, table in tables.items():
            table.to_csv(f"{name}.csv", index=False)
        with pytest.raises(SystemExit) as stopped:
            run_scenario.main(
                [
                    "fit",
                    command.__name__,
                    *options,
                    "--where",
                    f"id != '{ID}X'",
                    "--workers",
                    "1",
                    "--out",
                    "out",
                ]
            )
        assert stopped.value.code in (0, 1)
        return dict(passed_on(Path("out"))), plotted


@pytest.mark.parametrize("command", [stays, claims, joint, mortality, hospital])
@settings(max_examples=2, phases=[Phase.generate])
@given(seed=st.integers(0, 2**32), age=st.integers(10_701, 10_999), extreme=st.integers(27_001, 29_999))
def test_nothing_of_one_person_is_passed_on(command, seed, age, extreme):
    # Odd thousandths, which no round figure of a report equals.
    values = np.array([age, extreme]) / 100 + 0.003
    files, plotted = outputs(command, seed, *values)
    assert {"report.html", "summary.json", "results.csv"} <= set(files)
    assert plotted
    assert not np.isclose(np.array(plotted)[:, None], values, rtol=0, atol=1e-3).any()
    for name, text in files.items():
        assert not [word for word in (ID, DIAGNOSIS, LABEL) if word in text], name
        numbers = np.array([float(found.replace(",", "")) for found in NUMBER.findall(text)])
        assert not np.isclose(numbers[:, None], values, rtol=0, atol=0.004).any(), name


def test_a_file_of_very_few_people_is_marked_private(tmp_path):
    (tmp_path / "few.csv").write_text("los\n3.5\n7.25\n1.5\n12.75\n")
    with pytest.raises(SystemExit):
        run_scenario.main(
            ["fit", "stays", str(tmp_path / "few.csv"), "--phases", "1", "--out", str(tmp_path)]
        )
    assert {"report.html", "model.toml"} <= set(
        json.loads((tmp_path / "summary.json").read_text("utf-8"))["private"]
    )
    for name in ("report.html", "model.toml"):
        assert "DO NOT PASS ON" in (tmp_path / name).read_text("utf-8")
