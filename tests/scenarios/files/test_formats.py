"""However a table is saved, it reads the same, or the message names the cause."""

import datetime
import gzip

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scenarios.extracts.source import DataFile
from scenarios.files import body, delimited
from sim.core.errors import InputError

CLEAN = "id,los,destination\n007,1.5,died\n008,12,home\n009,1234.25,\n010,0,died\n"
SEMICOLONS = "id;los;destination\n007;1,5;died\n008;12;home\n009;1.234,25;\n010;0;died\n"
ROWS = [["007", 1.5, "died"], ["008", 12, "home"], ["009", 1234.25, None], ["010", 0, "died"]]
HEADER = ["id", "los", "destination"]
TYPES = {"id": "id", "los": "number", "destination": "label"}


def read(folder, content, name="stays.csv", types=TYPES, **options):
    path = folder / name
    if content is not None:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return DataFile(file=str(path), **options).read(types)


def values(rows):
    return rows.frame.astype(object).where(rows.frame.notna(), None).to_numpy().tolist()


def workbook(folder, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(folder / "book.xlsx")
    return book


SAME = {
    "clean": CLEAN,
    "semicolons": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "byte-order mark": "\ufeff" + CLEAN,
    "windows": CLEAN.replace("\n", "\r\n") + "\x1a",
    "old mac": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "empty rows": "\n" + CLEAN.replace("\n008", "\n\n  \n,,\n008") + "\n,,\n",
    "title": 'Stays, by ward\n"Exported:",2024-01-01\n\n' + CLEAN,
    "title that names a column": "Length of stay\n" + CLEAN,
    "sep line": "sep=;\n" + SEMICOLONS,
    "stray spaces": CLEAN.replace(",", " ,\xa0"),
    "header case": CLEAN.replace("id,los,destination", "ID, Length_Of_Stay ,DESTINATION"),
    "label case": CLEAN.replace("0,died", "0,Died."),
    "rows end in a separator": CLEAN.replace("\n", ",\n").replace("destination,", "destination"),
    "header ends in a separator": CLEAN.replace("destination", "destination,"),
    "empty first column": "".join(f",{line}\n" for line in CLEAN.splitlines()),
    "rule under the header": CLEAN.replace("\n007", "\n--,---,-----\n007"),
    "header again": CLEAN.replace("\n009", "\nid,los,destination\n009"),
    "protected text": CLEAN.replace("007", '="007"').replace("008", "'008"),
    "currency and thousands": CLEAN.replace("1234.25", '"£1,234.25"'),
    "spaces between thousands": SEMICOLONS.replace("1.234", "1\u202f234"),
    "spelt-out missing": CLEAN.replace(".25,", ".25,NULL"),
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_the_same_table(tmp_path, content):
    rows = read(tmp_path, content)
    assert values(rows) == ROWS
    assert not rows.left_out


@pytest.mark.parametrize(
    ("foot", "reason"),
    [
        ("Total,1247.75,", "rows of totals"),
        ("GRAND TOTAL:,1247.75", "rows of totals"),
        ("Ward A Total,1247.75,", "rows of totals"),
        ("Average LOS,311.9,", "rows of totals"),
        ("Total bed days,1247.75,", "rows of totals"),
        ("\n(4 rows affected)", "lines of notes"),
        ("Source: the ward's log,,", "lines of notes"),
    ],
)
def test_what_is_below_the_table_is_counted(tmp_path, foot, reason):
    rows = read(tmp_path, CLEAN + foot)
    assert (values(rows), rows.left_out) == (ROWS, {reason: 1})


def test_total_is_also_an_operation(tmp_path):
    rows = read(
        tmp_path, "operation,los,age\nTotal,9,70\nPartial,5,61\nTotal,8,55\n", types={"los": "number"}
    )
    assert values(rows) == [[9], [5], [8]]


def test_an_unlabelled_total_is_refused(tmp_path):
    with pytest.raises(InputError, match="line 14: 'los' is the sum of other rows"):
        read(tmp_path, "los\n" + "3\n" * 12 + "36\n", types={"los": "number"})


def test_gzip_parquet_and_workbook(tmp_path):
    assert values(read(tmp_path, gzip.compress(SEMICOLONS.encode()), "stays.CSV.GZ")) == ROWS
    pd.DataFrame(ROWS, columns=HEADER).to_parquet(tmp_path / "stays.parquet")
    assert values(read(tmp_path, None, "stays.parquet")) == ROWS
    workbook(tmp_path, notes=[["Made by the ward"]], data=[["Stays"], [], HEADER, *ROWS, ["Total", 1247.75]])
    rows = read(tmp_path, None, "book.xlsx")
    assert (values(rows), list(rows.frame.index)) == (ROWS, [4, 5, 6, 7])


def test_typed_cells(tmp_path):
    types = {"id": "id", "los": "number", "day": "time"}
    day, span = datetime.datetime(2008, 3, 15), datetime.timedelta(days=1, hours=3)
    workbook(tmp_path, data=[list(types), [123456789012345, span, day]])
    pd.DataFrame([[123456789012345.0, span, day]], columns=list(types)).to_parquet(tmp_path / "t.parquet")
    for name in ("book.xlsx", "t.parquet"):
        assert values(read(tmp_path, None, name, types, decimal="comma")) == [["123456789012345", 1.125, day]]


def test_a_merged_cell_belongs_to_each_of_its_rows(tmp_path):
    book = workbook(tmp_path, data=[HEADER, ["1", 2, "home"], ["2", 3]])
    book["data"].merge_cells("C2:C3")
    book.save(tmp_path / "book.xlsx")
    assert list(read(tmp_path, None, "book.xlsx").frame["destination"]) == ["home", "home"]


@pytest.mark.parametrize(
    ("sheets", "message"),
    [
        ({"a": [HEADER, *ROWS], "b": [HEADER, *ROWS]}, "sheets a, b .* sheet="),
        ({"a": [HEADER, [1234567890123456789, 1, "home"]]}, "line 2: 'id' has lost digits"),
        ({"a": [HEADER, ["1", 1, "#REF!"]]}, "line 2: 'destination' holds a spreadsheet's error"),
        ({"a": [HEADER, ["1", "2.356", "home"], ["2", 850, "home"]]}, "line 2: .* decimal="),
        ({"a": []}, "empty"),
    ],
)
def test_faults_in_workbooks(tmp_path, sheets, message):
    workbook(tmp_path, **sheets)
    with pytest.raises(InputError, match=message):
        read(tmp_path, None, "book.xlsx")


def test_a_sheet_by_name(tmp_path):
    workbook(tmp_path, a=[HEADER, ROWS[0]], b=[HEADER, *ROWS])
    assert values(read(tmp_path, None, "book.xlsx", sheet="B")) == ROWS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "the file is empty"),
        ("id,los,destination", "there are no rows"),
        (CLEAN.replace("los", "loss"), "no column 'los'. Did you mean 'loss'.* columns=.los="),
        (CLEAN.replace(",12,", ",12 days,"), r"line 3: 'los' is not a number \('12 days'\)"),
        (CLEAN.replace(",12,", ",inf,"), "line 3: 'los' is not a number"),
        (CLEAN.replace("1.5", "1,5"), "line 2: the header has 3 cells, and this has 4"),
        (CLEAN + "011,4", "line 6: the header has 3 cells, and this has 2"),
        (CLEAN.replace("home", '"home'), "line 3: a quote"),
        (CLEAN.replace("007", "1.23457E+18"), "line 2: 'id' has lost digits"),
        ("id,los,los,destination\n1,2,3,home\n", "two columns are named 'los'"),
        ('id,los,destination\n1,"1,234",home\n2,850,home\n', "line 2: .*two ways.* decimal="),
        ("id;los;destination\n1;1.234;home\n2;850;home\n", "line 2: .*two ways.* decimal="),
        ("id\tlos\tdestination\tage\n1\t1.234\thome\t70,5\n", "line 2: .*two ways.* decimal="),
        (CLEAN.replace("home", "Süd").encode("cp1252"), "encoding="),
        (CLEAN.encode("utf-16"), "encoding="),
        (CLEAN.encode("utf-16-le"), "encoding="),
        ((CLEAN + "011,1,home\n" * 12_000 + "Süd").encode("cp1252"), "encoding="),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_faults_in_text(tmp_path, content, message):
    with pytest.raises(InputError, match=f"stays.csv.*{message}"):
        read(tmp_path, content)


@pytest.mark.parametrize("name", ["x.xlsx", "x.parquet", "x.csv.gz"])
def test_a_file_that_is_not_what_its_name_says(tmp_path, name):
    with pytest.raises(InputError, match="cannot be read"):
        read(tmp_path, CLEAN, name)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_a_stated_encoding(tmp_path, encoding):
    rows = read(tmp_path, CLEAN.replace("home", "Süd").encode(encoding), encoding=encoding)
    assert rows.frame["destination"][3] == "Süd"


@pytest.mark.parametrize(("decimal", "expected"), [("point", [1.234, 1234]), ("comma", [1234, 1.234])])
def test_the_option_settles_the_decimal_mark(tmp_path, decimal, expected):
    rows = read(tmp_path, "los;x\n1.234;\n1,234;\n", types={"los": "number"}, decimal=decimal)
    assert list(rows.frame["los"]) == expected


def test_negative_amounts_as_accountants_write_them(tmp_path):
    rows = read(tmp_path, "cost\n(40.5)\n40.5-\n\u221240.5\n-$40.5\n", types={"cost": "number"})
    assert values(rows) == [[-40.5]] * 4


def test_ids_and_codes_are_text(tmp_path):
    content = "id,code\n9007199254740993001,0389\n9007199254740993002,250.0\nab,250\nAB,v45\n12.0,V45\n"
    assert read(tmp_path, content, types={"id": "id", "code": "text"}).frame.to_dict("list") == {
        "id": ["9007199254740993001", "9007199254740993002", "ab", "AB", "12"],
        "code": ["0389", "250.0", "250", "v45", "V45"],
    }


def test_covariates_find_their_type(tmp_path):
    content = "age,state,smoker,ward,gone\n70,06,TRUE,None,-99\n0.5,46,false,=1+1,3\nNA,06,,'=1+1,-99\n"
    types = dict.fromkeys(["age", "state", "smoker", "ward", "gone"], "any")
    assert values(read(tmp_path, content, types=types, missing=-99)) == [
        [70, "06", 1, "None", None],
        [0.5, "46", 0, "=1+1", 3],
        [None, "06", None, "=1+1", None],
    ]


def test_one_word_does_not_make_ages_into_groups(tmp_path):
    with pytest.raises(InputError, match=r"line 2: 'age' is not a number \('unknown'\)"):
        read(tmp_path, "age\nunknown\n" + "\n".join(map(str, range(60, 80))), types={"age": "any"})


def test_the_limit_on_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(body, "MAX_ROWS", 3)
    with pytest.raises(InputError, match="the limit is 3 rows"):
        read(tmp_path, CLEAN)


FILLERS = ["", "\n", "  \n", ",,\n", "# a comment\n", "Subtotal,1\n"]


@given(
    st.lists(
        st.tuples(st.sampled_from(FILLERS), st.floats(-1e6, 1e6), st.booleans()), min_size=1, max_size=10
    ),
    st.sampled_from([128, 1 << 21]),
)
def test_each_row_keeps_its_value_and_its_line(tmp_path_factory, rows, block):
    text, lines = "A title\nid,los,note\n", []
    for i, (filler, los, broken) in enumerate(rows):
        lines.append((text + filler).count("\n") + 1)
        text += f"{filler}{i},{los!r}," + ('"two\nlines"\n' if broken else "one\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "BLOCK_BYTES", block)
        frame = read(
            tmp_path_factory.mktemp("rows"), text, types={"los": "number"}, suspect_rows="keep"
        ).frame
    assert list(frame.index) == lines
    assert np.array_equal(frame["los"], [los for _, los, _ in rows])


@given(st.text('12,;."\n\r\t -:/aT#', max_size=30), st.sampled_from(["number", "time", "any", "id"]))
def test_any_text_gives_a_table_or_a_message(tmp_path_factory, body, kind):
    folder = tmp_path_factory.mktemp("noise")
    try:
        assert len(read(folder, "a,b\n" + body, types={"a": kind, "b": kind}).frame)
    except InputError as error:
        message = str(error)
    else:
        return
    assert "stays.csv" in message


@pytest.mark.parametrize(
    "cell",
    [
        "1.125",
        "1 days 03:00:00",
        "1 day, 3:00:00",
        "27 hours",
        "27h",
        "27:00",
        "P1DT3H",
        "1620 mins",
        "1d 3h",
    ],
)
def test_durations(tmp_path, cell):
    rows = read(
        tmp_path, f'los\n"{cell}"\n3 days\n"1,5 Days"\n2 nights\n2 weeks\n', types={"los": "duration"}
    )
    assert list(rows.frame["los"]) == pytest.approx([1.125, 3, 1.5, 2, 14])


@pytest.mark.parametrize("cell", ["12-3", "3 m", "30+", "<1"])
def test_what_is_no_duration(tmp_path, cell):
    with pytest.raises(InputError, match="line 3: 'los' is not a length of time"):
        read(tmp_path, f"los\n3 days\n{cell}\n", types={"los": "duration"})


def test_a_folder_of_parquet_parts(tmp_path):
    frame = pd.DataFrame(ROWS, columns=HEADER)
    frame.to_parquet(tmp_path / "parts", partition_cols=["destination"])
    (tmp_path / "parts" / "_SUCCESS").touch()
    assert sorted(values(read(tmp_path, None, "parts"))) == ROWS
    frame[["id"]].to_parquet(tmp_path / "parts" / "other.parquet")
    with pytest.raises(InputError, match="other columns than the first"):
        read(tmp_path, None, "parts")


def test_a_category_that_no_row_has_is_no_id(tmp_path):
    pd.DataFrame({"id": pd.Categorical(["b", None], ["a", "b"])}).to_parquet(tmp_path / "t.parquet")
    file = DataFile(file=str(tmp_path / "t.parquet")).open(["id"])
    assert list(file.cells("id").ids().categories) == ["b"]


@pytest.mark.parametrize("error", ["#CALC!", "#FIELD!", "#SPILL!", "#GETTING_DATA"])
def test_every_error_of_a_spreadsheet(tmp_path, error):
    with pytest.raises(InputError, match=f"line 4: 'x' holds a spreadsheet's error \\('{error}'\\)"):
        read(tmp_path, f"x\n0\n1\n{error}\n", types={"x": "any"})


@pytest.mark.parametrize("cell", ["A1048576", "XFD5000"])
def test_a_stray_cell_is_refused_before_the_sheet_is_loaded(tmp_path, monkeypatch, cell):
    book = workbook(tmp_path, data=[[*HEADER, *"abcdefghijklmnopq"], *ROWS])
    book["data"][cell].number_format = "0.0"
    book.save(tmp_path / "book.xlsx")
    assert values(read(tmp_path, None, "book.xlsx")) == ROWS
    book["data"][cell] = "x"
    book.save(tmp_path / "book.xlsx")
    monkeypatch.delattr("python_calamine.CalamineWorkbook")
    with pytest.raises(InputError, match="nearly empty sheet"):
        read(tmp_path, None, "book.xlsx")


@pytest.mark.parametrize("blank", ["\n", ",,\n"])
def test_millions_of_empty_lines_are_refused_early(tmp_path, blank):
    content = gzip.compress((CLEAN + blank * 3_000_000).encode())
    # The end is cut off, which a reader that got so far would complain of instead.
    with pytest.raises(InputError, match="lines are empty"):
        read(tmp_path, content + gzip.compress(blank.encode() * 60_000_000)[:-20], "stays.csv.gz")


def test_each_question_offers_its_answers(tmp_path):
    for content, kind, setting in (("1.234;\n850;", "number", "decimal"), ("01/02/2024;", "time", "dates")):
        with pytest.raises(InputError) as caught:
            read(tmp_path, f"X;y\n{content}\n", types={"x": kind})
        error = caught.value
        assert (error.file, error.lines, error.key) == (str(tmp_path / "stays.csv"), [2], "X")
        answers = [
            read(tmp_path, None, types={"x": kind}, **{setting: option.value}) for option in error.options
        ]
        assert answers[0].frame["x"][2] != answers[1].frame["x"][2]
