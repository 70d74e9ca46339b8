"""Claims, measurements and people with the slips and habits of real extracts."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

from scenarios.extracts.data import Data
from scenarios.extracts.source import DataFile
from sim.core.errors import InputError, Option

RNG = np.random.default_rng(12)
CLAIMS = {"counts_contacts": True}
PERIODS = {"several_periods": True}


def date(days):
    return pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D")


DAYS = pd.DataFrame({"id": RNG.integers(20, size=3000), "time": RNG.integers(1, 366, 3000)})
YEAR_OF_COVER = pd.DataFrame({"id": range(20), "entry": date(0), "exit": date(365)})


def refusal(read_frames, *arguments, **settings):
    with pytest.raises(InputError) as caught:
        read_frames(*arguments, **settings)
    assert caught.value.file
    assert caught.value.remedy
    return caught.value


@pytest.mark.parametrize(("days", "digits"), [(365.25, 4), (365, 6), (365.25 / 12, 3), (7, 2)])
def test_dates_given_in_a_longer_unit_are_days_again(read_frames, days, digits):
    people = pd.DataFrame({"id": range(20), "exit": round(365 / days, digits)})
    tables = read_frames(events=DAYS.assign(time=(DAYS["time"] / days).round(digits)), people=people)
    assert list(tables["events"].frame["time"]) == list(DAYS["time"])
    assert (set(tables["people"].frame["exit"]), tables["events"].clock.unit) == ({365}, "day")


@pytest.mark.parametrize(("unit", "periods"), [("month", 12), ("week", 52)])
@pytest.mark.parametrize(("first", "entry", "exit"), [(1, 0, 0), (0, 0, 0), (1, 1, 0), (0, 0, -1)])
def test_whole_months_or_weeks_are_asked_about_and_keep_their_rate(
    read_frames, unit, periods, first, entry, exit
):
    events = DAYS.assign(time=(DAYS["time"] - 1) * periods // 365 + first)
    people = pd.DataFrame({"id": range(20), "entry": entry, "exit": periods + exit})
    assert Option("time_unit", unit) in refusal(read_frames, events=events, people=people).options
    tables = read_frames(events=events, people=people, time_unit=unit)
    time, followed = tables["events"].frame["time"], tables["people"].frame
    assert 3000 / (followed["exit"] - followed["entry"]).sum() * 365.25 == pytest.approx(150, rel=0.005)
    assert followed["entry"].min() <= time.min() < time.max() <= followed["exit"].max()


@pytest.mark.parametrize("hours", [DAYS["time"] * 24, DAYS["time"] * 48 + DAYS["id"]])
def test_hours_are_not_taken_for_days(read_frames, hours):
    events = DAYS.assign(time=hours)
    assert Option("time_unit", "hour") in refusal(read_frames, events=events).options
    days = read_frames(events=events, time_unit="hour")["events"].frame["time"]
    assert days.to_numpy() == pytest.approx(hours / 24)


def test_the_unit_is_said(read_frames):
    assert "taken to be days" in read_frames(events=DAYS)["events"].notes[0]
    exact = DAYS.assign(time=RNG.random(3000))
    assert read_frames(events=exact)["events"].clock.unit is None
    in_years = read_frames(events=exact.rename(columns={"time": "Time (years)"}))["events"]
    assert in_years.frame["time"].to_numpy() == pytest.approx(exact["time"] * 365.25)


def test_an_age_at_entry_moves_with_the_entry(read_frames):
    joined = pd.to_datetime([f"{2000 + i}-01-01" for i in range(20)])
    people, events = YEAR_OF_COVER.assign(entry=joined), DAYS.assign(time=date(DAYS["time"]))
    for told in ({"age": 50 + np.arange(20)}, {"birth": "1950-01-01"}):
        ages = read_frames(["age"], events=events, people=people.assign(**told), start="2020-01-01")["people"]
        assert ages.frame["age"].to_numpy() == pytest.approx(70, abs=0.01)


@pytest.mark.parametrize(("bound", "moved"), [("start", {"entry": date(-400)}), ("end", {"exit": date(500)})])
def test_follow_up_that_the_claims_do_not_span(read_frames, bound, moved):
    tables = {"events": DAYS.assign(time=date(DAYS["time"])), "abilities": CLAIMS}
    assert Option(bound) in refusal(read_frames, people=YEAR_OF_COVER.assign(**moved), **tables).options
    assert not read_frames(people=YEAR_OF_COVER, **tables)["people"].warnings


@pytest.mark.parametrize("names", [("start date", "end date"), ("Eintritt", "Austritt")])
@pytest.mark.parametrize("window", [{}, {"start": "2020-01-01", "end": "2023-12-31"}])
def test_cover_in_columns_that_are_not_read(read_frames, names, window):
    joined = np.arange(20) * 50
    events = DAYS.assign(time=date(DAYS["time"] + joined[DAYS["id"]]))
    people = pd.DataFrame(
        {"id": range(20), "card issued": date(-900), names[0]: date(joined), names[1]: date(joined + 365)}
    )
    error = refusal(read_frames, events=events, people=people, **window)
    assert error.options == [Option("columns", f"entry={names[0]}"), Option("ignore", names[0])]
    columns = {"entry": names[0]}
    assert refusal(read_frames, events=events, people=people, columns=columns, **window).key == names[1]
    followed = read_frames(events=events, people=people, columns=columns | {"exit": names[1]}, **window)[
        "people"
    ]
    assert set(followed.frame["exit"] - followed.frame["entry"]) == {365}


@pytest.mark.parametrize("death", [{"exit": date(180), "died": 1}, {"exit": date(180), "death": date(180)}])
def test_files_that_disagree_about_a_death(read_frames, death):
    people = [YEAR_OF_COVER.assign(died=0), YEAR_OF_COVER[:5].assign(**death)]
    error = refusal(read_frames, events=DAYS.assign(time=date(DAYS["time"])), people=people)
    assert "5 people" in error.problem


def test_alive_one_year_and_dead_the_next_is_no_clash(read_frames):
    people = [YEAR_OF_COVER.assign(died=0), YEAR_OF_COVER[:5].assign(entry=date(366), exit=date(400), died=1)]
    followed = read_frames(events=DAYS.assign(time=date(DAYS["time"])), people=people)["people"].frame
    assert followed[["exit", "died"]].value_counts().to_dict() == {(365, 0): 15, (400, 1): 5}


def test_an_id_that_stands_for_unknown_people(read_frames):
    events = pd.DataFrame(
        {"id": [*RNG.integers(1, 200, 2000), *[0] * 400], "time": RNG.integers(400, size=2400)}
    )
    assert refusal(read_frames, events=events).line == 2002
    assert len(read_frames(events=events, suspect_rows="drop")["events"].frame) == 2000


def test_a_person_who_is_dropped_takes_their_claims(read_frames):
    people = pd.DataFrame({"id": range(20), "exit": [9999, *[365] * 19]})
    assert refusal(read_frames, events=DAYS, people=people).lines == [2]
    tables = read_frames(events=DAYS, people=people, suspect_rows="drop", abilities=CLAIMS)
    assert (len(tables["people"].frame), len(tables["events"].frame)) == (19, (DAYS["id"] != 0).sum())


@pytest.mark.parametrize("cost", [1e300, 9999999])
def test_a_wild_cost(read_frames, cost):
    costs = np.append(RNG.lognormal(4, 1, 2999), cost)
    assert refusal(read_frames, ["cost"], events=DAYS.assign(cost=costs)).lines == [3001]


def priced(costs):
    return DAYS.assign(time=date(DAYS["time"]), cost=costs)


def test_extracts_that_overlap(read_frames):
    claims = priced(np.random.default_rng(1).lognormal(4, 1, 3000).round(2))
    files = [claims[claims["time"] < date(200)], claims[claims["time"] >= date(170)]]
    error = refusal(read_frames, ["cost"], events=pd.concat(files))
    assert len(error.lines) == sum(map(len, files)) - 3000
    kept = read_frames(["cost"], events=pd.concat(files), suspect_rows="drop")["events"].frame
    assert kept["cost"].sum() == pytest.approx(claims["cost"].sum())


def test_fixed_prices_and_claims_paid_again_after_a_reversal_are_no_overlap(read_frames):
    claims = priced(np.random.default_rng(1).lognormal(4, 1, 3000).round(2))
    paid_again = pd.concat([claims, claims[:900].assign(cost=-claims["cost"]), claims[:900]])
    for events in (priced(80.0), paid_again):
        rows = read_frames(["cost"], events=events)["events"]
        assert (len(rows.frame), rows.warnings) == (len(events), [])


def test_an_age_from_a_date_of_birth_that_stands_for_none(read_frames):
    ages = np.append([124, 124, 125], np.resize(np.arange(18, 96), 297))
    people = pd.DataFrame({"id": range(300), "exit": 365, "age": ages})
    assert refusal(read_frames, ["age"], events=DAYS, people=people).lines == [2, 3, 4]
    in_months = read_frames(["age"], events=DAYS, people=people[3:].assign(id=range(297), age=ages[3:] * 12))
    assert len(in_months["people"].frame) == 297


def test_several_periods_of_cover(read_frames):
    people = pd.DataFrame(
        [
            ("a", 200, 300, 330),
            ("a", 0, 49, None),
            ("a", 50, 100, None),
            ("b", 0, 10, None),
            ("b", 20, 40, 30),
        ],
        columns=["id", "entry", "exit", "death"],
    )
    dated = people.assign(**{name: date(people[name]) for name in ("entry", "exit", "death")})
    events = pd.DataFrame({"id": list("aaaaab"), "time": date(np.array([100, 101, 199, 200, 310, 25]))})
    tables = read_frames(events=events, people=dated, abilities=PERIODS)
    assert tables["people"].frame.to_dict("list") == {
        "id": ["a", "a", "b", "b"],
        "entry": [0, 200, 0, 20],
        "exit": [100, 300, 10, 30],
        "died": [0, 0, 0, 1],
        "death": [330, 330, 30, 30],
    }
    assert list(tables["events"].frame["time"]) == [100, 200, 25]
    assert tables["events"].left_out == {"events outside follow-up": 1, "events in a gap in follow-up": 2}


def test_months_of_cover(read_frames):
    months = {
        "joins": (0, 3, 12),
        "leaves": (12, 3, 0),
        "pauses": (12, 0, 12),
        "left": (2, 0, 0),
        "never": (0, 0, 0),
    }
    rows = [(name, 2021 + i, n) for name, years in months.items() for i, n in enumerate(years)]
    people = pd.DataFrame(rows, columns=["id", "calendar_year", "months_covered"])
    events = pd.DataFrame({"id": ["joins"], "time": ["2023-05-05"]})
    followed = read_frames(events=events, people=people, abilities=PERIODS)["people"]
    periods = (
        followed.frame[["entry", "exit"]]
        .map(followed.clock.date_of)
        .astype(str)
        .set_index(followed.frame["id"])
    )
    assert list(periods.itertuples(name=None)) == [
        ("joins", "2022-10-01", "2023-12-31"),
        ("leaves", "2021-01-01", "2022-03-31"),
        ("pauses", "2021-01-01", "2021-12-31"),
        ("pauses", "2023-01-01", "2023-12-31"),
        ("left", "2021-01-01", "2021-02-28"),
    ]


def test_the_end_of_time_in_a_spark_file_is_no_death():
    DAYS.assign(time=date(DAYS["time"])).to_csv("events.csv", index=False)
    deaths = np.array(["2020-06-01", "9999-12-31T23:59:59.999", *["9999-12-31"] * 18], "M8[ms]")
    people = pa.table(YEAR_OF_COVER).append_column("death", pa.array(deaths))
    pyarrow.parquet.write_table(
        people, "people.parquet", use_deprecated_int96_timestamps=True, store_schema=False
    )
    data = Data.parse({"events": {"file": "events.csv"}, "people": {"file": "people.parquet"}})
    assert list(data.read("events")["people"].frame["died"]) == [1] + [0] * 19


@pytest.mark.parametrize("first", [45292, 23376.25])
def test_serial_dates_in_a_replay(first):
    pd.DataFrame({"time": first + np.arange(100) // 3}).to_csv("arrivals.csv", index=False)
    with pytest.raises(InputError, match="serial dates"):
        DataFile(file="arrivals.csv").read({"time": "time"})


def test_the_screen_serves_any_table():
    table = pd.DataFrame(
        {"time": date(np.arange(100)), "los": RNG.gamma(2, 3, 100), "estimate": RNG.normal(size=100)}
    )
    for column, kind, slip in (
        ("time", "time", date(7305)),
        ("los", "duration", 4000),
        ("estimate", "number", -999),
    ):
        table.assign(**{column: table[column].mask(table.index == 9, slip)}).to_csv("t.csv", index=False)
        with pytest.raises(InputError) as caught:
            DataFile(file="t.csv").read({column: kind})
        assert (caught.value.lines, caught.value.key) == ([11], column)


def test_a_table_that_there_is_not():
    with pytest.raises(InputError, match="events"):
        Data.parse({"events": {"file": "e.csv"}}).read("claims")


EXITS = np.minimum(RNG.exponential(5, 150), 5).round(3)
FATES = pd.DataFrame({"id": range(150), "exit": EXITS, "died": (EXITS < 5).astype(int)})
VISITS = pd.DataFrame([(i, t) for i in range(150) for t in range(5) if t <= EXITS[i]], columns=["id", "time"])
VISITS = VISITS.assign(
    crp=RNG.normal(5, 1, len(VISITS)).round(2), weight=RNG.normal(70, 9, len(VISITS)).round(1)
)


@pytest.mark.parametrize("cell", ["<0.5", ">200", "haemolysed", "#CALC!"])
def test_a_word_in_the_marker_does_not_leave_another_column_to_be_fitted(read_frames, cell):
    visits = VISITS.assign(crp=VISITS["crp"].astype(object).mask(VISITS.index == 0, cell))
    error = refusal(read_frames, measurements=visits, people=FATES)
    assert (error.lines, error.key) == ([2], "crp")


def test_values_below_a_limit_reach_a_fit_that_takes_them(read_frames):
    visits = VISITS.assign(crp=VISITS["crp"].astype(object).mask(VISITS.index == 0, "< 0.5"))
    tables = read_frames(measurements=visits, people=FATES, abilities={"detection_limits": True})
    assert list(tables["measurements"].frame["crp"]) == ["<0.5", *VISITS["crp"][1:]]


@pytest.mark.parametrize("factor", [365.25, 52, 12])
def test_exits_in_a_smaller_unit_than_the_measurements(read_frames, factor):
    assert refusal(read_frames, measurements=VISITS, people=FATES.assign(exit=EXITS * factor)).key == "exit"


def test_measurements_may_stop_long_before_follow_up_does(read_frames):
    visits = pd.DataFrame(
        [(i, t, 1.0 + i) for i in range(150) for t in (0, 0.1, 0.25)], columns=["id", "time", "crp"]
    )
    assert len(read_frames(measurements=visits, people=FATES.assign(exit=EXITS + 1))["people"].frame) == 150


def test_each_persons_date_of_time_0(read_frames):
    visits = pd.DataFrame({"id": [1, 1, 2], "time": date([5, 9, 40]), "crp": 1.5})
    people = pd.DataFrame({"id": [1, 2], "exit": date(100)})
    tables = read_frames(measurements=visits, people=people, abilities={"entry_dates": True})
    assert list(tables["people"].frame["entered"]) == list(date([5, 40]))


def test_causes_of_exit(read_frames):
    people = FATES[["id", "exit"]].assign(cause=np.where(EXITS < 5, "Transplant", "censored"))
    causes = read_frames((), ["cause"], measurements=VISITS, people=people, end=3)["people"].frame
    assert ("died" in causes, list(causes["cause"].notna())) == (False, list(EXITS <= 3))
