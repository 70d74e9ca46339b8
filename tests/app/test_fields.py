import datetime

import pytest

from scenarios.app.fields import schema_of
from scenarios.loading import build
from sim.core.errors import InputError


def field(kind, key):
    return schema_of(kind).field(key, key)


@pytest.mark.parametrize("key", ["arrivals.any.scale", "wards.any.stay_scale", "delays.any.scale"])
def test_a_percentage_for_a_multiplier_is_a_change_and_needs_its_sign(key):
    typed = ["+10%", "-7 %", "\N{MINUS SIGN}50%", "1.05"]
    assert [field("capacity", key).parse(text) for text in typed] == [1.1, 0.93, 0.5, 1.05]
    with pytest.raises(InputError, match="more, or less"):
        field("capacity", key).parse("10%")


def test_any_other_percentage_is_a_share():
    assert field("capacity", "find_beds.any.at_most").parse("5%") == 0.05


@pytest.mark.parametrize("markers", ["a ~ ns(time, 2)", ["a ~ ns(time, 2)"], ["a ~ ns(time, 2)", "b ~ time"]])
def test_one_formula_or_several_come_back_as_they_were(markers):
    shown = field("fit_joint", "fit.marker").showing(markers)
    assert shown.parse(shown.value) == markers


def test_holidays_may_be_typed_as_dates():
    holidays = field("fit_hospital", "fit.holidays").parse("2025-12-25; 2026-01-01")
    keys = {"kind": "fit_hospital", "data": {"visits": {"file": "a.csv"}}, "fit": {"holidays": holidays}}
    assert build(keys).fit.holidays == (datetime.date(2025, 12, 25), datetime.date(2026, 1, 1))
