"""Dates in every spelling, and stays between them."""

import datetime

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scenarios.extracts.data import Data
from scenarios.extracts.source import DataFile
from sim.core.errors import InputError


def dates(folder, *cells, **options):
    (folder / "d.csv").write_text("n;day\n" + "".join(f"1;{cell}\n" for cell in cells))
    column = DataFile(file=str(folder / "d.csv"), **options).read({"day": "time"}).frame["day"]
    return [None if pd.isna(day) else str(day).removesuffix(" 00:00:00") for day in column]


def stays(folder, text, required=(), **options):
    (folder / "s.csv").write_text(text)
    return Data.parse({"stays": {"file": str(folder / "s.csv")}, **options}).read("stays", required)["stays"]


@pytest.mark.parametrize(
    "spelt",
    [
        *("2008-03-15", "20080315", "20080315.0", "15.03.2008", "15/3/2008", "3/15/2008", "2008/03/15"),
        *("15 Mar 2008", "15MAR2008", "15-Mar-08", "March 15, 2008", "Saturday, 15th March 2008"),
        *("2008-03-15 00:00:00", "2008-03-15T00:00:00Z", "2008-03-15T00:00:00+01:00", "3/15/2008 12:00 AM"),
    ],
)
def test_spellings_of_a_date(tmp_path, spelt):
    assert dates(tmp_path, spelt, "") == ["2008-03-15", None]


@pytest.mark.parametrize(
    "spelt",
    [
        *("2008-03-15T14:30:00Z", "2008-03-15 14:30", "2008-03-15T14:30:00.000-0500", "15.03.2008 14:30"),
        *("3/15/2008 2:30:00 PM", "15MAR2008:14:30:00", "2008-03-15 14:30:00 UTC"),
        *("15-MAR-08 02.30.00.000000 PM", "15-MAR-2008 02.30.00.000000000 PM +01:00", "Mar 15 2008  2:30PM"),
        *("20080315143000", "200803151430", "20080315143000.000-0500", "20080315T143000Z"),
    ],
)
def test_spellings_of_a_time_of_day(tmp_path, spelt):
    assert dates(tmp_path, spelt, "") == ["2008-03-15 14:30:00", None]


@given(
    # Distinct, since one far date that many rows share is read as "not yet".
    st.lists(
        st.dates(datetime.date(1901, 1, 1), datetime.date(2098, 1, 1)), min_size=1, max_size=5, unique=True
    ),
    st.sampled_from(["%Y%m%d", "%d.%m.%Y", "%m/%d/%Y", "%d %b %Y", "%Y-%m-%dT00:00:00Z"]),
)
def test_any_dates_are_read_rightly_or_not_at_all(tmp_path_factory, days, spelling):
    cells, folder = [day.strftime(spelling) for day in days], tmp_path_factory.mktemp("dates")
    numeric = spelling in ("%d.%m.%Y", "%m/%d/%Y")
    if numeric and all(day.day <= 12 for day in days) and any(day.day != day.month for day in days):
        with pytest.raises(InputError, match="day_first"):
            dates(folder, *cells)
    else:
        assert dates(folder, *cells) == list(map(str, days))


@pytest.mark.parametrize(
    "spelling",
    [
        "%d/%m/%Y %H:%M",
        "%m/%d/%Y %I:%M:%S %p",
        "%d %b %Y, %H.%M",
        "%Y-%m-%dT%H:%M+01:00",
        '="%d.%m.%Y %H:%M"',
    ],
)
def test_a_long_column_of_dates_with_times(tmp_path, spelling):
    moments = pd.date_range("2008-01-01", periods=70_000, freq="37min")
    cells, expected = list(moments.strftime(spelling)), [str(at).removesuffix(" 00:00:00") for at in moments]
    cells[5], cells[-1], expected[5], expected[-1] = "NULL", "", None, None
    assert dates(tmp_path, *cells) == expected


@pytest.mark.parametrize("cell", [" 14:30", "NA 14:30", "15/03/2008 14:30 or so", "15/03/2008 25:61"])
def test_half_a_date_and_time_is_refused_at_its_line(tmp_path, cell):
    with pytest.raises(InputError) as caught:
        dates(tmp_path, "14/03/2008 9:15", cell, "16/03/2008 10:00")
    assert caught.value.lines == [3]


def test_a_date_and_time_may_be_named_as_missing(tmp_path):
    cells = ["14/03/2008 9:15", "31/12/2020 23:59", "31/12/2020 23:58"]
    expected = ["2008-03-14 09:15:00", None, "2020-12-31 23:58:00"]
    assert dates(tmp_path, *cells, missing="31/12/2020 23:59") == expected


def test_the_option_settles_day_and_month(tmp_path):
    assert dates(tmp_path, "01/02/2024", "01/02/24", dates="day_first") == ["2024-02-01"] * 2
    assert dates(tmp_path, "01/02/2024", dates="month_first") == ["2024-01-02"]


def test_one_column_settles_its_neighbour(tmp_path):
    assert list(stays(tmp_path, "admission,discharge\n01/02/2024,14/02/2024\n").frame["los"]) == [13]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["13/01/2024", "14/01/2024", "01/15/2024"], "line 4: .*another order"),
        (["01/02/2024", "31/12/9999"], "line 2: .*dates="),
        (["15/03/08"], "line 2: .*two-digit year"),
        (["2008-03-15", "2007-02-29"], r"line 3: 'day' is not a date \(written like ####-##-##\)"),
        (["20080315", "20081345"], "line 3: 'day' is not a date"),
        (["2008-03-15", "1008-03-15"], "line 3: 'day' is not a date"),
        (["2008-03-15", "39522"], "line 3: 'day' is not a date"),
        (["15032008", "16032008"], "neither a number of days nor a date"),
        (["2008-03-15 14:75"], "time of day"),
    ],
)
def test_dates_that_are_refused(tmp_path, cells, message):
    with pytest.raises(InputError, match=message):
        dates(tmp_path, *cells)


@pytest.mark.parametrize(
    "placeholder",
    ["1800-01-01", "01/01/1801", "9999-12-31", "1900-01-01 00:00:00", "1899-12-30", "0000-00-00", "0"],
)
def test_placeholders_are_not_dates(tmp_path, placeholder):
    assert dates(tmp_path, placeholder, "2008-03-15 00:00:00") == [None, "2008-03-15"]


def test_a_date_that_is_repeated_decades_beyond_the_rest_is_none(tmp_path):
    assert dates(tmp_path, "2008-03-15", *["2050-01-01"] * 4) == ["2008-03-15", *[None] * 4]
    assert None not in dates(tmp_path, "1908-03-15", *["2008-01-01"] * 4)
    assert dates(tmp_path, "2050-01-01", "2050-01-01") == ["2050-01-01"] * 2


WARD = """Admission Date,Discharge Date,Destination,DOB
2008-02-27,2008-03-01,Home,1938-02-27
2008-03-01,2008-03-01,died,1950
2008-03-05,1800-01-01,,1968-03-05
2008-03-02,2008-03-10,,1800-01-01
2008-03-03,,home,1940-01-01
,2008-03-04,home,1940-01-01
""".replace(",1950\n", ",1948-03-01\n")


def test_stays_from_dates(tmp_path):
    rows = stays(tmp_path, WARD, ["age"])
    assert list(rows.frame["los"]) == [3, 0, 5, 8]
    assert list(rows.frame["destination"].astype(object).fillna("")) == ["home", "died", "", "not recorded"]
    assert list(rows.frame["age"].fillna(-1)) == pytest.approx([70, 60, 40, -1], abs=0.005)
    assert rows.left_out == {
        "stays without an admission date": 1,
        "stays with a destination and no discharge date": 1,
    }
    assert any("still in hospital on the last date" in warning for warning in rows.warnings)
    assert any("'Discharge Date' has 1 placeholder" in warning for warning in rows.warnings)


def test_a_start_and_an_end_for_stays(tmp_path):
    rows = stays(tmp_path, WARD, start="2008-03-01", end="2008-03-08")
    assert list(rows.frame["los"]) == [0, 3, 6]
    assert list(rows.frame["destination"].isna()) == [False, True, True]


@pytest.mark.parametrize(
    ("rows", "los"),
    [
        (["2008-03-15T18:00:00Z,2008-03-16T06:00:00Z"], [0.5]),
        (["2008-03-29T12:00:00+01:00,2008-03-30T13:00:00+02:00"], [1]),
        (["2008-03-15T18:00:00Z,2008-03-17"], [2]),
        (["2008-03-15T18:00:00Z,2008-03-16T06:00:00Z", "2008-03-15T18:00:00Z,2008-03-15"] * 2, [1, 0] * 2),
    ],
)
def test_times_of_day_count_only_if_every_date_has_one(tmp_path, rows, los):
    assert list(stays(tmp_path, "\n".join(["admission,discharge", *rows])).frame["los"]) == los


def test_an_unfinished_stay_without_destinations(tmp_path):
    frame = stays(tmp_path, "admission,discharge\n20080301,20080309\n20080305,\n").frame
    assert frame.astype(object).fillna("").to_dict("list") == {
        "los": [8, 4],
        "destination": ["discharged", ""],
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "admission,discharge,age\n2008-03-15,2008-03-14,70\n",
            "line 2: .*discharge is before the admission",
        ),
        ("admission,discharge\n2008-03-15,12\n", "'admission' holds dates, and 'discharge' holds numbers"),
        ("admission,discharge,birth\n2008-03-15,2008-03-16,2038-01-05\n", "line 2: .*age below 0"),
        ("admission,discharge,birth\n2008-03-15,2008-03-16,15-Mar-38\n", "line 2: .*two-digit year"),
    ],
)
def test_stays_that_are_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        stays(tmp_path, text, ["age"])


def test_a_last_row_with_only_a_date_is_no_note(tmp_path):
    rows = stays(tmp_path, "admission,discharge\n1 March 2008,9 March 2008\n5 March 2008,\n")
    assert list(rows.frame["los"]) == [8, 4]
