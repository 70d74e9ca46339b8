import numpy as np
import pandas as pd
import pytest
from scipy import stats

from sim import Streams
from sim.core.terms import design
from sim.models import InputError, PhaseType, Population

TABLE = pd.DataFrame(
    {"age": np.array([100, 120], dtype=np.int8), "ward name": ["a:b]", "c"], "sex": ["F", "M"]}
)


def test_terms_by_hand():
    terms = ["Intercept", "I(age * 2)", "sex[M]:age", '`ward name`["a:b]"]', '(sex == "F") - (age > 110)']
    assert design(terms, TABLE).tolist() == [[1, 200, 0, 1, 1], [1, 240, 120, 0, -1]]


def test_a_b_spline_without_inner_knots_is_bernstein_and_then_straight():
    terms = [f"bs(x, knots=[0, 1])[{i}]" for i in (1, 2, 3)]
    np.testing.assert_allclose(design(terms, {"x": np.array([0.5, 2])}), [[3 / 8, 3 / 8, 1 / 8], [0, -3, 4]])


@pytest.mark.parametrize(
    "term",
    [
        "__import__('os')",
        "age.__class__",
        "open('x')",
        "[x for x in age]",
        "(lambda: 1)()",
        "age[0][0]",
        "'a' * 9**9",
    ],
)
def test_a_term_cannot_run_code(term):
    with pytest.raises(InputError):
        design([term], TABLE)


def test_a_case_mix_integrates_exactly_over_whole_years():
    age = {"normal": {"mean": 75, "sd": 11}, "min": 35, "max": 100, "whole": True}
    cases, weights = Population.parse({"age": age, "old": {"formula": "age >= 80"}}).cases()
    assert weights @ cases["old"] == pytest.approx(
        stats.truncnorm(-40 / 11, 25 / 11, 75, 11).sf(80), abs=1e-6
    )


def test_a_law_can_depend_on_another_covariate():
    age = {
        "by": "woman",
        "cases": {"0": {"uniform": [60, 70]}, "1": {"gamma": {"shape": 2, "scale": 4, "shift": 75}}},
    }
    people = Population.parse({"woman": {"bernoulli": 0.6}, "age": age}).draw(
        20_000, np.random.default_rng(1)
    )
    assert people.groupby("woman")["age"].mean().tolist() == pytest.approx([65, 83], abs=0.2)


def test_streams_depend_on_their_keys_alone():
    first = Streams(1, 2)("arrivals").random()
    assert Streams(1, 2)("arrivals").random() == first
    others = [Streams(2, 2)("arrivals"), Streams(1, 3)("arrivals"), Streams(1, 2)("stays")]
    assert first not in [rng.random() for rng in others]


def test_a_file_from_a_later_release_is_refused(tmp_path):
    path = tmp_path / "model.toml"
    PhaseType.coxian([], [1]).save(path)
    path.write_text(path.read_text("utf-8").replace("format_version = 1", "format_version = 99"))
    with pytest.raises(InputError, match=r"model\.toml, line 1: format_version: it is 99"):
        PhaseType.load(path)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("model.toml", "exits = [home]\n", r"line 1.* in `exits = \[home\]`. Text needs straight quotes"),
        ("model.toml", "rates.S1 = 3\n", "rates.S1: this should be a table, such as"),
        ("stays.csv", "los\n3\n", "Name the model.toml that `truthbed fit` wrote"),
    ],
)
def test_common_slips_in_a_file_are_explained(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        PhaseType.load(tmp_path / name)
