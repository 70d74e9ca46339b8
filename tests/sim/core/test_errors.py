import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

import scenarios
from estimators.core.tables import TableError
from sim.core.errors import InputError, Option
from sim.core.keys import join_key, split_key

WARD = """kind = "capacity"

[arrivals.all]
rate = 1
to = "Ward 3.1"

[wards."Ward 3.1"]
beds = 4
stay = { exponential = 3 }
"""


@pytest.mark.parametrize(
    ("slip", "key", "line", "remedy"),
    [
        (("beds =", "bed ="), 'wards."Ward 3.1".bed', 8, "Did you mean 'beds'?"),
        (("rate = 1", "rate = -1"), "arrivals.all.rate", 4, "Correct it."),
        (
            ("exponential", "exponentail"),
            'wards."Ward 3.1".stay.exponentail',
            9,
            "Did you mean 'exponential'?",
        ),
        (("rate = 1", "rate = 1,5"), "", 4, "numbers look like 0.5"),
    ],
)
def test_an_error_carries_its_place_and_remedy(tmp_path, slip, key, line, remedy):
    path = tmp_path / "ward.toml"
    path.write_text(WARD.replace(*slip))
    with pytest.raises(InputError) as raised:
        scenarios.load(path)
    error = raised.value
    assert (error.file, error.key, error.line) == (str(path), key, line)
    assert remedy in error.remedy


@pytest.mark.parametrize("text", [".".join("a" * 2000) + " = 1", "a = " + "{b = " * 2000 + "1" + "}" * 2000])
def test_keys_of_absurd_depth_are_refused(tmp_path, text):
    (tmp_path / "deep.toml").write_text(f"{WARD}\n{text}")
    with pytest.raises(InputError, match="deep"):
        scenarios.load(tmp_path / "deep.toml")
    with pytest.raises(InputError, match="2,000 parts"):
        scenarios.load("stroke-beds", {".".join("a" * 2000): 1})


def test_each_front_end_spells_an_option_its_own_way():
    error = InputError(
        "01/02 is ambiguous.", f"Give {Option('dates', 'day_first')}.", file="a.csv", lines=[3]
    )
    assert str(error) == 'a.csv, line 3: 01/02 is ambiguous. Give dates="day_first".'
    assert error.message(lambda option: f"--{option.key} {option.value}").endswith("Give --dates day_first.")
    assert error.options == [Option("dates", "day_first")]


def test_an_error_comes_back_whole_from_a_worker():
    error = TableError("stays", "it is negative.", "Correct it.", rows=[4, 9])
    assert str(pickle.loads(pickle.dumps(error))) == "stays, rows 4, 9: it is negative. Correct it."


@given(st.lists(st.text("ab. 1", min_size=1), min_size=1, max_size=5))
def test_a_dotted_key_gives_back_its_parts(path):
    assert split_key(join_key(path)) == tuple(path)
