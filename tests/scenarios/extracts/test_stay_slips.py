"""Files of stays with the slips and habits of real extracts: each gives the clean answer, or a message."""

import numpy as np
import pandas as pd
import pytest

from scenarios.extracts.data import Data
from sim.core.errors import InputError, Option

N = 300
RNG = np.random.default_rng(11)
LOS = np.round(RNG.lognormal(1.5, 0.7, N))
CAME = pd.Timestamp("2024-01-01") + pd.to_timedelta(RNG.integers(180, size=N), "D")
PLAIN = pd.DataFrame({"patient": [f"P{i:04}" for i in range(N)], "los": LOS})
DATED = pd.DataFrame(
    {"patient": PLAIN["patient"], "admission": CAME, "discharge": CAME + pd.to_timedelta(LOS, "D")}
)
WARDS = pd.DataFrame({"ward": np.repeat(["North", "South", "East"], N // 3), "los": LOS})
MINUTES = RNG.integers(60, 1200, N)
START = CAME + pd.to_timedelta(RNG.integers(1, 1440, N), "min")
TIMED = pd.DataFrame({"admission": START, "discharge": START + pd.to_timedelta(MINUTES, "min")})


@pytest.fixture
def stays(read_frames):
    return lambda frame, *required, **settings: read_frames(required, stays=frame, **settings)["stays"]


@pytest.fixture
def refusal(stays):
    def refusal(*arguments, **settings):
        with pytest.raises(InputError) as caught:
            stays(*arguments, **settings)
        assert caught.value.file == "stays.csv"
        assert caught.value.remedy
        return caught.value

    return refusal


def changed(frame, rows, **values):
    frame = frame.astype(object)
    for name, value in values.items():
        frame.loc[rows, name] = value
    return frame


def below(frame, *rows):
    return pd.concat([frame.astype(object), pd.DataFrame(rows, columns=frame.columns)], ignore_index=True)


@pytest.mark.parametrize(
    ("rows", "value"),
    [([40, 141, 260], 999), ([7], 9999), (list(range(0, N, 5)), 99), ([3, 9], 365), ([5], 45292)],
)
def test_placeholders_are_named_and_can_be_dropped_or_kept(stays, refusal, rows, value):
    frame = changed(PLAIN, rows, los=value)
    error = refusal(frame)
    assert (list(error.lines), error.key) == ([row + 2 for row in rows], "los")
    assert error.options == [Option("suspect_rows", "drop"), Option("suspect_rows", "keep")]
    dropped = stays(frame, suspect_rows="drop")
    assert list(dropped.frame["los"]) == list(np.delete(LOS, rows))
    assert dropped.left_out == {"suspect rows": len(rows)}
    kept = stays(frame, suspect_rows="keep")
    assert (len(kept.frame), kept.warnings[0][:13]) == (N, "Kept as asked")


def test_one_message_names_every_kind_of_suspect_and_lines_can_be_kept_one_by_one(stays, refusal):
    frame = changed(changed(PLAIN.assign(age=RNG.integers(60, 90, N)), [1], los=999), [2, 3], age=-1)
    assert "In lines 4, 5, 'age' is -1" in str(refusal(frame, "age"))
    assert len(stays(frame, "age", suspect_rows="drop", keep_lines=3).frame) == N - 2


def test_a_placeholder_inside_a_long_tail(refusal):
    los = np.round(np.random.default_rng(2).lognormal(2.5, 1.2, N))
    los[:12] = 99
    assert los.max() > 99
    assert refusal(PLAIN.assign(los=los)).lines[:2] == [2, 3]


def subtotalled(caption):
    blocks = [
        below(block, [caption.format(ward), block["los"].sum()])
        for ward, block in WARDS.groupby("ward", sort=False)
    ]
    return pd.concat(blocks, ignore_index=True)


@pytest.mark.parametrize(
    "frame",
    [
        below(PLAIN, ["Total bed days", LOS.sum()], ["Average LOS", LOS.mean().round(1)]),
        below(PLAIN, ["Total", 1234]),
        below(
            WARDS, ["Sum of stays", LOS.sum()], ["Count", N], ["Median", np.median(LOS)], ["Max", LOS.max()]
        ),
        pd.concat([pd.DataFrame([["Total", LOS.sum()]], columns=WARDS.columns), WARDS]),
        subtotalled("Subtotal"),
        below(subtotalled("{} Total"), ["Grand Total", LOS.sum()]),
        below(WARDS.assign(age=70), ["Total", 1000, None]),
    ],
)
def test_captioned_summaries_are_left_out(stays, frame):
    rows = stays(frame)
    assert (list(rows.frame["los"]), rows.left_out) == (list(LOS), {"rows of totals": len(frame) - N})


@pytest.mark.parametrize(
    "frame",
    [
        below(PLAIN, ["Yhteensä", LOS.sum()]),
        below(PLAIN, [None, LOS.sum()], [None, LOS.mean()]),
        subtotalled("{}"),
        below(subtotalled("{}"), ["All", LOS.sum()]),
        pd.concat([below(WARDS[i : i + 5], ["", LOS[i : i + 5].sum()]) for i in range(0, N, 5)]),
    ],
)
def test_other_sums_are_found_by_their_arithmetic(stays, refusal, frame):
    assert "sum of other rows" in refusal(frame).problem
    assert stays(frame, suspect_rows="drop").frame["los"].mean() == pytest.approx(LOS.mean())


@pytest.mark.parametrize("operations", [("Total", "Subtotal", "Partial"), ("Total hip", "Total knee", "Sum")])
def test_total_is_also_an_operation(stays, operations):
    frame = pd.DataFrame({"operation": np.resize(operations, N), "los": LOS})
    assert len(stays(frame).frame) == N
    assert len(stays(changed(frame.assign(operation="Partial"), [N - 1], operation=operations[0])).frame) == N


def test_a_line_that_looks_like_a_total_can_be_kept(stays):
    frame = changed(WARDS.assign(age=70), [50], ward="Total", age=None)
    assert (len(stays(frame).frame), len(stays(frame, keep_lines=52).frame)) == (N - 1, N)


@pytest.mark.parametrize("summary", [[["home", 9.5], ["died", 11.2]], [["home", 9.5]] * 30])
def test_a_summary_beside_the_data_is_not_taken_for_them(summary):
    with pd.ExcelWriter("book.xlsx") as book:
        PLAIN.to_excel(book, sheet_name="Data", index=False)
        pd.DataFrame(summary, columns=["destination", "los"]).to_excel(book, sheet_name="Pivot", index=False)
    with pytest.raises(InputError) as caught:
        Data.parse({"stays": {"file": "book.xlsx"}}).read("stays")
    assert caught.value.options == [Option("sheet", "Data"), Option("sheet", "Pivot")]
    assert (
        len(Data.parse({"stays": {"file": "book.xlsx"}, "sheet": "Data"}).read("stays")["stays"].frame) == N
    )


@pytest.mark.parametrize("midnights", [1, 12])
def test_a_cell_at_midnight_does_not_turn_all_into_nights(midnights):
    frame = TIMED.copy()
    frame.loc[: midnights - 1, "admission"] = CAME[:midnights]
    frame.to_excel("book.xlsx", index=False)
    los = Data.parse({"stays": {"file": "book.xlsx"}}).read("stays")["stays"].frame["los"]
    assert los.to_numpy() == pytest.approx((frame["discharge"] - frame["admission"]) / pd.Timedelta(days=1))


@pytest.mark.parametrize(("column", "rows"), [("discharge", N), ("admission", N), ("discharge", 40)])
def test_a_time_with_no_offset_is_local(stays, refusal, column, rows):
    def with_suffix(suffix):
        frame = TIMED.astype(str)
        frame.loc[: rows - 1, column] += suffix
        return frame

    assert stays(with_suffix("-05:00")).frame["los"].to_numpy() == pytest.approx(MINUTES / 1440)
    assert "UTC" in refusal(with_suffix("Z")).problem


@pytest.mark.parametrize("so_far", ["days", "empty", "zero"])
def test_a_stay_with_no_discharge_is_unfinished_whatever_its_los(stays, so_far):
    end = pd.Timestamp("2024-06-28")
    still_in = (DATED["discharge"] > end).to_numpy()
    elapsed = np.minimum(LOS, (end - CAME).days)
    given = {"days": elapsed, "empty": np.where(still_in, np.nan, LOS), "zero": LOS * ~still_in}[so_far]
    frame = stays(DATED.assign(discharge=DATED["discharge"].mask(still_in), los=given)).frame
    assert still_in.sum() > 5
    assert (list(frame["los"]), list(frame["destination"].isna())) == (list(elapsed), list(still_in))


def test_a_length_that_ends_long_before_the_extract_does_is_not_plainly_unfinished(stays, refusal):
    frame = changed(DATED.assign(los=LOS), range(0, N, 5), discharge=None)
    assert refusal(frame).options == [Option("ignore", "discharge"), Option("suspect_rows", "keep")]
    assert list(stays(frame, ignore="discharge").frame) == ["los"]
    assert stays(frame, suspect_rows="keep").frame["destination"].isna().sum() == N // 5


def test_a_column_of_destinations_that_is_empty(stays):
    assert set(stays(DATED.assign(destination=None)).frame["destination"]) == {"not recorded"}


GOING_ON = np.arange(N) % 5 == 0


@pytest.mark.parametrize(
    "column",
    [
        {"destination": np.where(GOING_ON, "Still in hospital", "home")},
        {"destination": np.where(GOING_ON, "censored", "home")},
        {"censored": GOING_ON.astype(int)},
        {"discharged": np.where(GOING_ON, "N", "Y")},
        {"discharge date": np.where(GOING_ON, "", "2024-05-14")},
    ],
)
def test_other_ways_to_say_that_a_stay_goes_on(stays, column):
    assert list(stays(PLAIN.assign(**column)).frame["destination"].isna()) == list(GOING_ON)


def test_an_unread_column_that_says_so(stays, refusal):
    frame = PLAIN.assign(Status=np.where(GOING_ON, "Current inpatient", "Left"))
    assert refusal(frame).options == [Option("columns", "destination=Status"), Option("ignore", "Status")]
    assert stays(frame, columns="destination=Status").frame["destination"].isna().sum() == GOING_ON.sum()


@pytest.mark.parametrize(
    "column",
    [
        {"Status": np.where(GOING_ON, "Inpatient", "Discharged")},
        {"Spell status": np.where(GOING_ON, "Open", "Closed")},
        {"Current Inpatient": np.where(GOING_ON, "Y", "N")},
        {"DISCH_DT": np.where(GOING_ON, "", "2024-05-14")},
    ],
)
def test_the_remedy_for_an_unread_end_reads_it(stays, refusal, column):
    mapping = refusal(PLAIN.assign(**column)).options[0].value
    assert list(stays(PLAIN.assign(**column), columns=mapping).frame["destination"].isna()) == list(GOING_ON)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize(
    ("name", "usual", "odd", "rows"),
    [
        ("Status", "Left", "Still in hospital", slice(-3, None)),
        ("Status", "Left", "Still in hospital", slice(61_000, 61_100)),
        ("Spell state", "Closed", "Open", slice(-2000, None)),
        ("Left on", "2024-05-14", None, slice(-2000, None)),
        ("unit", "days", "hours", slice(40_000, 45_000)),
    ],
)
def test_an_unread_column_that_changes_far_down_a_sorted_file(suffix, name, usual, odd, rows):
    def read(cells):
        frame = pd.DataFrame({"los": np.tile(LOS, N), name: cells})
        frame.to_csv("s.csv", index=False) if suffix == "csv" else frame.to_parquet("s.parquet")
        return Data.parse({"stays": {"file": f"s.{suffix}"}}).read("stays")["stays"]

    cells = np.full(N * N, usual, object)
    assert len(read(cells).frame) == N * N
    cells[rows] = odd
    with pytest.raises(InputError) as caught:
        read(cells)
    assert Option("ignore", name) in caught.value.options


def test_unread_columns_that_say_nothing_of_the_stays(stays):
    frame = pd.DataFrame({"los": LOS}).assign(
        setting=np.where(GOING_ON, "Inpatient", "Day case"),
        current_smoker=np.where(GOING_ON, "Y", "N"),
        discharge_ready_date=np.where(GOING_ON, "", "2024-05-14"),
        age_unit=np.where(GOING_ON, "months", "years"),
        ward_no=np.arange(N) % 3,
        episodes=1 + np.arange(N) % 2,
    )
    assert list(stays(frame).frame["los"]) == list(LOS)


def test_a_column_of_units(stays, refusal):
    frame = PLAIN.assign(los=LOS * 5, unit="Hours")
    assert refusal(frame).options == [Option("time_unit", "hour"), Option("ignore", "unit")]
    assert stays(frame, time_unit="hour").frame["los"].to_numpy() == pytest.approx(LOS * 5 / 24)
    assert refusal(frame.assign(unit=np.where(GOING_ON, "hours", "days"))).key == "unit"


@pytest.mark.parametrize(("by", "name"), [(["los"], "Cases"), (["ward", "los"], "Count")])
def test_counts_of_stays(refusal, by, name):
    assert refusal(WARDS.groupby(by).size().rename(name).reset_index()).key == name


def test_repeated_rows_under_an_id_of_another_name(stays, refusal):
    frame = pd.concat([DATED, DATED[LOS > 8]]).rename(columns={"patient": "PAS_NO"})
    assert refusal(frame).options[0] == Option("columns", "id=PAS_NO")
    assert list(stays(frame, columns="id=PAS_NO").frame["los"]) == list(LOS)


def test_a_negative_code_among_positive_values(refusal):
    frame = changed(PLAIN.assign(age=20 + np.arange(N) % 75), range(6), age=-1)
    assert refusal(frame, "age").lines == list(range(2, 8))


@pytest.mark.parametrize(
    "where", ["admission >= 2024-3-10", "10/3/2024 < admission", "admission > 2024-10-10"]
)
def test_a_date_without_its_quotes_is_no_sum(refusal, where):
    assert "in quotes" in refusal(DATED, where=where).remedy


@pytest.mark.parametrize("prefix", ["", "P"])
def test_a_large_extract_that_stands_twice(stays, prefix):
    once = pd.concat([DATED] * 200, ignore_index=True)
    once["patient"] = [f"{prefix}{number}" for number in range(len(once))]
    read = stays(pd.concat([once, once]), columns="id=patient")
    assert list(read.frame["los"]) == list(LOS) * 200


@pytest.mark.parametrize(
    ("ids", "expected"),
    [
        (["7", "007", "7", "0", "00"], [0, 1, 0, 2, 3]),
        (["a", "", "b", "a", "NA"], [0, 2, 1, 0, 3]),
        (["7", " 7", "7.0", "8", "'8"], [0, 0, 0, 1, 1]),
    ],
)
def test_which_ids_are_one_patient(stays, ids, expected):
    assert list(stays(pd.DataFrame({"id": ids, "los": [1, 2, 3, 4, 5]})).frame["id"]) == expected


@pytest.mark.parametrize("seed", range(5))
def test_joined_episodes_are_the_unbroken_runs_of_each_patients_nights(stays, seed):
    rng = np.random.default_rng(seed)
    came = rng.integers(60, size=N)
    frame = pd.DataFrame({"id": rng.integers(N // 3, size=N), "admission": came})
    frame["discharge"] = came + rng.integers(1, 9, size=N)
    expected = []
    for _, own in frame.groupby("id"):
        nights = ["."] * 70
        for first, last in zip(own["admission"], own["discharge"], strict=True):
            nights[first:last] = "x" * (last - first)
        expected += [len(run) for run in "".join(nights).split(".") if run]
    assert sorted(stays(frame, episodes="join", suspect_rows="keep").frame["los"]) == sorted(expected)


def test_records_that_were_never_closed(refusal):
    oldest = np.argsort(CAME)[:10]
    assert refusal(changed(DATED, oldest, discharge=None)).lines == sorted(oldest + 2)


@pytest.mark.parametrize(("factor", "unit"), [(24, "hour"), (1440, "minute"), (1 / 7, "week")])
def test_a_length_in_another_unit_than_the_dates(stays, refusal, factor, unit):
    frame = DATED.assign(LOS=LOS * factor)
    error = refusal(frame)
    assert (error.key, error.options) == ("LOS", [Option("ignore", "LOS"), Option("time_unit", unit)])
    for answer in error.options:
        assert stays(frame, **{answer.key: answer.value}).frame["los"].to_numpy() == pytest.approx(LOS)


def test_a_few_lengths_that_contradict_their_dates(stays, refusal):
    assert refusal(changed(DATED.assign(los=LOS), [4, 8], los=35)).lines == [6, 10]


def test_lengths_that_count_both_the_first_day_and_the_last(stays, refusal):
    frame = DATED.assign(los=LOS + 1)
    assert refusal(frame).options == [Option("ignore", "los"), Option("columns", "los=los")]
    assert list(stays(frame, ignore="los").frame["los"]) == list(LOS)
    assert list(stays(frame, columns="los=los").frame["los"]) == list(LOS + 1)
    assert "+0.50 days" in stays(DATED.assign(los=LOS + np.arange(N) % 2)).warnings[0]


@pytest.mark.parametrize("years", [1, 10, -1])
def test_a_mistyped_year(stays, refusal, years):
    frame = changed(DATED, [6], discharge=DATED["discharge"][6] + pd.DateOffset(years=years))
    if years > 0:
        assert refusal(frame).lines == [8]
    else:
        assert stays(frame).left_out == {"stays that end before they begin": 1}


@pytest.mark.parametrize("name", ["los_hours", "LOS (hours)", "LOS (h)", "Length of stay in hours"])
def test_a_unit_in_the_name_of_the_column(stays, name):
    rows = stays(pd.DataFrame({name: LOS * 24 + 6}))
    assert rows.frame["los"].to_numpy() == pytest.approx(LOS + 0.25)
    assert (rows.clock.unit, rows.notes) == ("day", [f"'{name}' is in hours, as its name says."])


def test_hours_without_dates(refusal):
    assert Option("time_unit", "hour") in refusal(PLAIN.assign(los=LOS * 24)).options


def test_rows_that_repeat_a_stay_count_once(stays):
    rows = stays(pd.concat([DATED, DATED[LOS > 6], DATED[LOS > 9]]).sample(frac=1, random_state=1))
    assert sorted(rows.frame["los"]) == sorted(LOS)


@pytest.mark.parametrize("owner", ["patient", "Spell ID", "MRN"])
def test_consecutive_episodes_are_asked_about_and_joined(stays, refusal, owner):
    whole = DATED.rename(columns={"patient": owner}).assign(destination="home")
    move = whole["admission"] + pd.Timedelta(days=3)
    first, second = (
        whole.assign(discharge=move, destination="ward")[LOS > 4],
        whole.assign(admission=move)[LOS > 4],
    )
    frame = pd.concat([second, whole[LOS <= 4], first])
    assert refusal(frame).options == [Option("episodes", "join"), Option("episodes", "separate")]
    joined = stays(frame, episodes="join").frame
    assert (sorted(joined["los"]), set(joined["destination"])) == (sorted(LOS), {"home"})
    assert len(stays(frame, episodes="separate").frame) == len(frame)


def test_episodes_without_dates(stays, refusal):
    repeated = pd.concat([PLAIN, PLAIN[LOS > 6]])
    halved = pd.concat([PLAIN.assign(los=LOS // 2), PLAIN.assign(los=LOS - LOS // 2)]).rename(
        columns={"patient": "spell"}
    )
    for frame in (repeated, halved):
        assert Option("episodes", "join") in refusal(frame).options
        assert list(stays(frame, episodes="join").frame["los"]) == list(LOS)
    assert refusal(pd.DataFrame({"episode": np.resize([1, 1, 2], N), "los": LOS})).key == "episode"


def test_a_patient_may_have_several_stays_and_keeps_one_number(stays):
    frame = stays(PLAIN.assign(patient=np.repeat(PLAIN["patient"][:50], 6).to_numpy())).frame
    assert (len(frame), frame["id"].nunique(), frame["id"].dtype.kind) == (N, 50, "i")


AGES = RNG.integers(60, 91, N)


@pytest.mark.parametrize(
    "ages",
    [
        [f"{age:03}" for age in AGES],
        [f"{age} years" for age in AGES],
        *([top if age == 90 else age for age in AGES] for top in ("90+", ">89", ">=90", "90 and over")),
    ],
)
def test_ages_are_numbers_however_they_are_written(stays, ages):
    assert list(stays(PLAIN.assign(age=ages), "age").frame["age"]) == list(AGES)


def test_numbers_that_could_be_codes_are_asked_about(stays, refusal):
    frame = PLAIN.assign(x=[f"{age:03}" for age in AGES], grade=[*np.resize([1, 2, 3], N - 1), "n/k"])
    assert refusal(frame, "x").options == [Option("types", "x=number"), Option("types", "x=label")]
    assert list(stays(frame, "x", types="x=number").frame["x"]) == list(AGES)
    assert stays(frame, "x", types={"x": "label"}).frame["x"].iloc[0] == f"{AGES[0]:03}"
    assert refusal(frame, "grade").options == [Option("missing", "n/k"), Option("types", "grade=label")]
    bands = np.resize(["70-79", "80-89", "90+"], N)
    assert list(stays(PLAIN.assign(age=bands), "age").frame["age"]) == list(bands)


@pytest.mark.parametrize(
    "text",
    [
        "P0000,Ann Example,1936-01-01,1.21\nP0001,Bob Example,1944-12-31,6.88\n",
        "P0000,Ann Example,discharged,4\nP0001,Bob Example,died,6\n",
        "P0000,Ann Example,north\nP0001,Bob Example,south\n",
        "Example,P0000,05-Jan-1936,3 days,Discharged\nOther,P0001,06-Feb-1944,14 days,Died\n",
        "Ann Example,north,Discharged\nBob Other,north,Discharged\n",
        "id,los\nP0001,Ann Example\nP0002,1936-01-01\nP0003,3\n",
        "admission,discharge\n2024-01-05,1936-13-01\nAnn Example,2024-01-09\n2024-01-07,2024-01-15\n",
    ],
)
@pytest.mark.parametrize(
    "where", [None, "patient != P0000", "id == 'P0000", "id == 'P0000' and id == 'P0001'"]
)
def test_no_message_shows_a_person_or_a_filter(tmp_path, text, where):
    (tmp_path / "s.csv").write_text(text)
    with pytest.raises(InputError) as caught:
        Data.parse({"stays": {"file": "s.csv"}, "where": where}).read("stays")
    assert not any(secret in str(caught.value) for secret in ("P000", "Example", "1936", "1.21"))
