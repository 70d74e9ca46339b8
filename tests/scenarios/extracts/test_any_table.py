"""Whatever the cells, a reader gives tables or a message with its file and remedy."""

import warnings

import numpy as np
import pandas as pd
import pytest

from sim.core.errors import InputError

DATES = ["2024-01-15", "2024-01-20", "2024-03-01", "2023-12-31"]
NUMBERS = ["0", "1", "3", "12.5", "400"]
ODD = ["", "999", "-1", "1e300", "Total", "9999-12-31", "2024-01-15 10:30", "yes", "<0.5", "3 days"]
KINDS = {
    "stays": "id spell episode los admission discharge destination censored birth age",
    "events": "kind cost",
    "measurements": "y z",
    "people": "entry exit died death birth calendar_year months_covered age cause start",
}


def random_table(rng, table, times):
    usual = dict.fromkeys(["time", "admission", "discharge", "entry", "exit", "death", "start"], times)
    usual |= {
        "died": ["0", "1"],
        "censored": ["0", "1"],
        "birth": ["1950-01-01"],
        "calendar_year": ["2023", "2024"],
    }
    usual |= {"destination": ["home", "died"], "months_covered": ["0", "3", "12"], "id": list("abcdef")}
    names = [name for name in KINDS[table].split() if rng.random() < (0.6 if table == "stays" else 0.35)]
    names += {"stays": ["x"], "people": ["id"]}.get(table, ["id", "time"])
    rows = rng.choice([1, 3, 6] if table == "people" else [1, 5, 40])
    frame = pd.DataFrame({name: rng.choice(usual.get(name, NUMBERS), rows) for name in names}, dtype=object)
    for first, last in (("admission", "discharge"), ("entry", "exit")):
        if first in frame and last in frame:
            frame[[first, last]] = np.sort(frame[[first, last]])
    if table == "people" and rng.random() < 0.8:
        frame["id"] = list("abcdef")[:rows]
    for name in frame:
        share = rng.choice([0, 0.2, 1], p=[0.85, 0.1, 0.05])
        frame.loc[rng.random(rows) < share, name] = rng.choice(["", rng.choice(ODD)])
    return frame


def read_at_random(read_frames, table, seed):
    rng = np.random.default_rng(seed)
    times = [DATES, NUMBERS][rng.integers(2)]
    choices = {
        "suspect_rows": ["keep", "drop"],
        "episodes": ["join"],
        "time_unit": ["day", "month"],
        "start": times,
        "end": times,
        "abilities": [dict.fromkeys(["several_periods", "counts_contacts", "detection_limits"], True)],
    }
    settings = {
        name: rng.choice(values, 1).tolist()[0] for name, values in choices.items() if rng.random() < 0.3
    }
    settings[table] = random_table(rng, table, times)
    if table != "stays" and rng.random() < 0.8:
        settings["people"] = random_table(rng, "people", times)
    optional = ["age", *(["entry", "max_los"] if table == "stays" else ["kind", "cost", "cause"])]
    try:
        with warnings.catch_warnings(action="error"):
            return len(read_frames((), optional, **settings)[table].frame) > 0
    except InputError as error:
        return bool(error.remedy and (error.file or error.options or "start" in error.problem))


@pytest.mark.parametrize("table", ["stays", "events", "measurements"])
@pytest.mark.parametrize("seeds", [range(60), pytest.param(range(60, 1500), marks=pytest.mark.slow)])
def test_any_table_gives_rows_or_a_message(read_frames, table, seeds):
    assert [seed for seed in seeds if not read_at_random(read_frames, table, seed)] == []
