"""Files that a release stored must open, whole, in every later one. Never edit those under formats/."""

import json
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import scenarios
from estimators import MortalityFit
from sim.models import CohortModel, JointModel, Network, PhaseType

FORMATS = Path(__file__).with_name("formats")
MODELS = {
    model.model_fields["kind"].default: model for model in (CohortModel, JointModel, Network, PhaseType)
}


@pytest.mark.parametrize("path", sorted(FORMATS.glob("*/models/*.toml")), ids=lambda path: path.stem)
def test_a_stored_model_opens_whole(path, tmp_path):
    stored = tomllib.loads(path.read_text("utf-8"))
    MODELS[stored["kind"]].load(path).save(tmp_path / "again.toml")
    assert tomllib.loads((tmp_path / "again.toml").read_text("utf-8")) == stored


@pytest.mark.parametrize("path", sorted(FORMATS.glob("*/scenarios/*.toml")), ids=lambda path: path.stem)
def test_a_stored_scenario_opens(path):
    assert scenarios.load(path).title == tomllib.loads(path.read_text("utf-8"))["title"]


@pytest.mark.parametrize("path", sorted(FORMATS.glob("*/predictors/*.json")), ids=lambda path: path.stem)
def test_a_stored_predictor_opens_whole_and_gives_the_same_risks(path):
    fit = MortalityFit.load(path)
    assert json.loads(fit.to_json()) == json.loads(path.read_text("utf-8"))
    events = pd.read_csv(path.with_name("events.csv"))
    people = pd.read_csv(path.with_name("people.csv"))
    np.testing.assert_allclose(fit.predict(events, people), people[path.stem], rtol=1e-9)
