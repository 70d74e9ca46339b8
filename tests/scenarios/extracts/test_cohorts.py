"""People and their records, from several files. The expected days are worked by hand."""

import datetime
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from scenarios.extracts.data import Data
from scenarios.loading import load
from sim.core.errors import InputError

EXAMPLES = Path(__file__).parents[3] / "examples"


def file(name, *lines, **options):
    Path(name).write_text("\n".join(lines))
    return {"file": name, **options}


def read(required=(), optional=(), **data):
    table = next(name for name in ("events", "measurements", "stays") if name in data)
    return Data.parse(data).read(table, required, optional)


def columns(rows):
    return rows.frame.astype(object).where(rows.frame.notna(), None).to_dict("list")


def recipe(name):
    scenario = load(shutil.copy(EXAMPLES / f"{name}.toml", "."))
    optional = ["kind", "code", "age"] if "mortality" in name else []
    return scenario.data.read(scenario.main_table, scenario.columns(), optional)


def test_the_desynpuf_recipes():
    claim = "DESYNPUF_ID,CLM_FROM_DT,CLM_PMT_AMT,ICD9_DGNS_CD_1"
    lines = ",".join(f"LINE_NCH_PMT_AMT_{i}" for i in range(1, 14))
    file(
        "inpatient.csv",
        f"{claim},SEGMENT,CLM_ADMSN_DT,NCH_BENE_DSCHRG_DT",
        "00A,20080110,5000,0389,1,20080110,20080114",
        "00A,,100,0389,2,20080110,20080114",
    )
    file("outpatient.csv", claim, "00A,20090101,-40,V068", "00B,20080220,30,2723")
    file(
        "carrier.csv",
        f"DESYNPUF_ID,CLM_FROM_DT,ICD9_DGNS_CD_1,{lines}",
        "00B,20080201,4011,10,20,0,0,0,0,0,0,0,0,,,5",
    )
    file("pde.csv", "DESYNPUF_ID,SRVC_DT,PROD_SRVC_ID,TOT_RX_CST_AMT", "00A,20091231,00083400141,80")
    file(
        "bene.csv",
        "BENE_YEAR,DESYNPUF_ID,BENE_BIRTH_DT,BENE_DEATH_DT,BENE_SEX_IDENT_CD,"
        "BENE_HI_CVRAGE_TOT_MONS,BENE_SMI_CVRAGE_TOT_MONS",
        "2009,00A,19380101,,1,12,12",
        "2008,00B,19280101,20080201,2,2,2",
        "2008,00A,19380101,,1,12,12",
        "2009,00C,19440101,,2,12,3",
        "2008,00C,19440101,,2,12,0",
    )
    tables = recipe("desynpuf-mortality")
    assert columns(tables["events"]) == {
        "id": ["00A", "00A", "00B", "00A"],
        "time": [9, 366, 31, 730],
        "cost": [5000, -40, 35, 80],
        "code": ["0389", "V068", "4011", "00083400141"],
        "kind": ["inpatient", "outpatient", "carrier", "drug"],
    }
    assert columns(tables["people"]) == {
        "id": ["00A", "00B", "00C"],
        "entry": [0, 0, 639],
        "exit": [730, 31, 730],
        "died": [0, 1, 0],
        "age": pytest.approx([70, 80, 65.75], abs=0.005),
        "male": [1, 0, 0],
    }
    assert tables["events"].left_out == {"events without a date": 1, "events dated after death": 1}
    clock = tables["events"].clock
    assert clock.time_of(datetime.date(2009, 1, 1)) == 366
    assert clock.date_of(31) == datetime.date(2008, 2, 1)
    assert columns(recipe("desynpuf-claims")["events"])["cost"] == [5000, -40, 35, 80]
    assert columns(recipe("desynpuf-stays")["stays"]) == {"los": [4]}


def test_the_synthea_recipes():
    file(
        "encounters.csv",
        "Id,START,STOP,PATIENT,ENCOUNTERCLASS,TOTAL_CLAIM_COST",
        "e1,2014-03-06T23:00:00Z,2014-03-08T05:00:00Z,p1,inpatient,900",
        "e2,2014-03-15T10:00:00Z,2014-03-15T10:15:00Z,p1,wellness,50",
        "e3,2015-02-03T10:00:00Z,2015-02-03T10:15:00Z,p2,wellness,70",
        "e4,1995-01-01T10:00:00Z,1995-01-09T10:15:00Z,p1,inpatient,70",
    )
    file("patients.csv", "Id,BIRTHDATE,DEATHDATE,SSN", "p1,1920-01-01,2014-03-08,1", "p2,2015-02-03,,2")
    tables = recipe("synthea-claims")
    assert columns(tables["events"]) == {"id": ["p1", "p2"], "time": [31, 365], "cost": [900, 70]}
    last = (datetime.date(2024, 2, 2) - datetime.date(2014, 2, 3)).days
    assert columns(tables["people"]) == {
        "id": ["p1", "p2"],
        "entry": [0, 365],
        "exit": [33, last],
        "died": [1, 0],
    }
    assert tables["events"].left_out == {"events dated after death": 1, "events outside follow-up": 1}
    assert columns(recipe("synthea-stays")["stays"])["los"] == [1.25]


def test_the_omop_recipes():
    file(
        "VISIT_OCCURRENCE.csv",
        "visit_occurrence_id,person_id,visit_concept_id,visit_start_date,visit_end_date",
        "1,1,8717,2001-01-11,2001-01-13",
        "2,2,9202,2001-02-15,2001-02-15",
        "3,2,9202,2001-07-01,2001-07-01",
    )
    file(
        "PERSON.csv", "person_id,gender_concept_id,year_of_birth", "1,8507,1950", "2,8532,1960", "3,8532,1970"
    )
    file(
        "OBSERVATION_PERIOD.csv",
        "person_id,observation_period_start_date,observation_period_end_date",
        "2,2001-06-01,2001-12-31",
        "1,2001-01-05,2001-01-31",
        "2,2001-02-01,2001-03-01",
        "2,2001-01-01,2001-01-31",
    )
    file("DEATH.csv", "person_id,death_date", "1,2001-01-31", "2,2001-12-31")
    tables = recipe("omop-claims")
    assert columns(tables["events"]) == {"id": ["1", "2"], "time": [10, 45]}
    assert columns(tables["people"]) == {
        "id": ["1", "2"],
        "entry": [4, 0],
        "exit": [30, 59],
        "died": [1, 0],
        "male": [1, 0],
    }
    assert tables["events"].left_out == {"events outside follow-up": 1}
    assert tables["people"].left_out == {
        "periods of follow-up that come after a gap": 1,
        "people with no follow-up": 1,
        "deaths after the end of follow-up": 1,
    }
    assert columns(recipe("omop-stays")["stays"]) == {"los": [2]}


def dated_events():
    return file("e.csv", "id,date", "a,2008-01-11", "a,2008-03-01", "b,2008-02-01")


def test_follow_up_defaults_to_the_span_of_the_files_and_says_so():
    tables = read(events=dated_events(), people=file("p.csv", "id,died", "a,", "b,2008-02-05"))
    assert columns(tables["people"]) == {
        "id": ["a", "b"],
        "entry": [10, 10],
        "exit": [60, 35],
        "died": [0, 1],
    }
    assert ["date in the" in w for w in tables["events"].warnings] == [True, True]


def test_a_start_and_an_end_without_a_file_of_people():
    assert "people" not in read(events=dated_events())
    tables = read(events=dated_events(), start="2008-01-10", end="2008-02-10")
    assert columns(tables["events"])["time"] == [1, 22]
    assert columns(tables["people"]) == {"id": ["a", "b"], "entry": [0, 0], "exit": [31, 31], "died": [0, 0]}


def test_numbers_pass_through_unchanged():
    people = file("p.csv", "id,exit,death,name", "a,10.5,Yes,Ann", "b,20,no,Bob")
    tables = read(events=file("e.csv", "id,time", "a,11.25", "a,3", "z,1"), people=people)
    assert columns(tables["events"]) == {"id": ["a", "a", "z"], "time": [11.25, 3, 1]}
    assert columns(tables["people"]) == {
        "id": ["a", "b"],
        "entry": [0, 0],
        "exit": [10.5, 20],
        "died": [1, 0],
    }


def test_a_column_of_deaths_that_is_all_zeros():
    tables = read(events=file("e.csv", "id,time", "a,1"), people=file("p.csv", "id,exit,death", "a,9,0"))
    assert columns(tables["people"]) == {"id": ["a"], "entry": [0], "exit": [9], "died": [0]}


def test_nothing_from_the_future_becomes_a_covariate():
    people = file("p.csv", "id,calendar_year,ill,cost", "a,2009,yes,9", "a,2008,no,1", "b,2008,yes,2")
    found = columns(read(["ill"], ["cost"], events=dated_events(), people=people)["people"])
    assert found["ill"] == ["no", "yes"]
    assert "cost" not in found


def test_a_filter_on_people_takes_their_events_too():
    people = file("p.csv", "id,region", "a,North", "b,south")
    tables = read(events=dated_events(), people=people, where='region == "SOUTH"')
    assert columns(tables["events"])["id"] == ["b"]
    assert tables["events"].left_out == {"events of people who do not meet the filter": 2}


@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ('ward == "a" and age >= 65', [1]),
        ('ward not in ["A"] or age < 60', [2, 3]),
        ('`came in` >= "2008-02-01"', [2, 3]),
        ("(age > 60) & (los != 3)", [1]),
    ],
)
def test_filters(where, kept):
    stays = file("s.csv", "los,ward,age,came in", "1,A,70,20080131", "2,a,50,20080201", "3,B,80,20080301")
    assert columns(read(stays=stays, where=where)["stays"])["los"] == kept


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"where": "day > 20080101"}, "date in quotes"),
        ({"where": "los > 99"}, "no row meets the condition"),
        ({"where": "wrad == 1"}, "is no column. Did you mean 'ward'"),
        ({"where": "ward = 1"}, "A condition looks like"),
        ({"where": "open('x', 'w')"}, "not allowed"),
        ({"columns": {"destination": "wrad"}}, "no column 'wrad'"),
        ({"columns": {"destinaton": "ward"}}, "Did you mean 'destination'"),
        ({"encoding": "klingon"}, "not an encoding"),
        ({"start": "1 May"}, "not a date"),
        ({"people": {"file": "s.csv"}}, "reads no such table"),
    ],
)
def test_settings_that_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        read(stays=file("s.csv", "los,ward,day", "1,1,20080131"), **options)


def test_several_files_of_stays():
    first, second = file("a.csv", "los,destination", "1,Home"), file("b.csv", "days;destination", "2,5;home")
    rows = read(stays=[first, second], columns={"los": "days"})["stays"]
    assert columns(rows) == {"los": [1, 2.5], "destination": ["home", "home"]}
    with pytest.raises(InputError, match=r"^b\.csv, line 2: too long"):
        rows.refuse(rows.frame["los"] > 2, "too long")
    with pytest.raises(InputError, match=r"c\.csv: there is no column 'destination'"):
        read(stays=[first, file("c.csv", "los", "1")])
    with pytest.raises(InputError, match="named twice"):
        read(stays=[first, {"file": "./a.csv"}])


def test_a_column_that_seems_to_have_another_name():
    (warning,) = read(stays=file("s.csv", "los,Outcome", "1,died"))["stays"].warnings
    assert 'columns="destination=Outcome"' in warning


@pytest.mark.parametrize(
    ("people", "message"),
    [
        (
            ["id,death", "a,2008-04-01", "b,", "a,2008-05-01"],
            "lines 2, 4: .*conflicting dates of death",
        ),
        (["id,death,died", "a,2008-04-01,0"], "line 2: one person has a date of death, and 'died' says no"),
        (["id,died", "a,1", "b,0"], "line 2: died: one person died, and has no 'exit'"),
        (["id,exit,died", "a,2008-04-01,2"], "line 2: 'died' is '2'"),
        (["id,exit,died", "a,2008-04-01,0", "b,2008-04-01,"], "line 3: 'died' is empty"),
        (["id,entry,exit", "a,2008-04-01,2008-03-01"], "line 2: exit: the exit is before the entry"),
        (["id,exit", "a,365"], "'date' holds dates, and 'exit' holds numbers"),
        (["id,sex", "a,F", "a,M"], "lines 2, 3: one person has more than one value of 'sex'"),
        (["id,sex", ",F"], "line 2: 'id' is empty"),
    ],
)
def test_people_who_are_refused(people, message):
    with pytest.raises(InputError, match=message):
        read([], ["sex"], events=dated_events(), people=file("p.csv", *people))


@pytest.mark.parametrize(
    ("events", "people", "message"),
    [
        (["a,1"], ["a,9", "a,9"], "lines 2, 3: id: one person appears more than once"),
        (["a,1"], ["a,9", "b,"], "line 3: 'exit' is empty"),
        (["a,39500"], ["a,39900"], "serial dates"),
        (["a,"], ["a,9"], "'time' is empty in every row"),
        ([f"{i},1" for i in range(30)], None, "no two rows share an 'id'"),
    ],
)
def test_undated_cohorts_that_are_refused(events, people, message):
    files = {"people": file("p.csv", "id,exit", *people)} if people else {}
    with pytest.raises(InputError, match=message):
        read(events=file("e.csv", "id,time", *events), **files)


def test_dated_measurements_are_in_years_since_entry():
    visits = file("m.csv", "id,date,bili,note", "a,2000-12-31,1,x", "b,2003-01-01,2,y", "b,2009-01-01,3,z")
    people = file("p.csv", "id,entry,exit,death", "a,2001-01-01,2005-01-01,", "b,2002-01-01,,2006-01-01")
    tables = read(measurements=visits, people=people)
    assert columns(tables["measurements"]) == {
        "id": ["a", "b"],
        "time": [-1 / 365.25, 365 / 365.25],
        "bili": [1, 2],
    }
    assert columns(tables["people"]) == {"id": ["a", "b"], "entry": [0, 0], "exit": [4, 4], "died": [0, 1]}


def test_one_long_file_holds_measurements_and_people():
    visits = file("m.csv", "id,time,bili,exit,died,drug", "a,0,1,5,1,x", "a,1,2,5,1,x", "b,0,3,7,0,y")
    tables = read(["bili", "time", "drug"], measurements=visits)
    assert list(tables["measurements"].frame) == ["id", "time", "bili"]
    assert columns(tables["people"]) == {
        "id": ["a", "b"],
        "entry": [0, 0],
        "exit": [5, 7],
        "died": [1, 0],
        "drug": ["x", "y"],
    }


def test_one_workbook_holds_events_and_people():
    with pd.ExcelWriter("all.xlsx") as book:
        pd.DataFrame({"id": [1, 1], "time": [2, 3]}).to_excel(book, sheet_name="claims")
        pd.DataFrame({"id": [1], "exit": [9], "age": [np.pi]}).to_excel(book, sheet_name="people")
    tables = read(["age"], events={"file": "all.xlsx"}, people={"file": "all.xlsx"})
    assert columns(tables["people"])["age"] == pytest.approx([np.pi])
    assert columns(tables["events"])["time"] == [2, 3]


def test_a_code_for_missing_spares_the_ids():
    events = read(["cost"], events=file("e.csv", "id,time,cost", "999,1,999"), missing="999")["events"]
    assert columns(events) == {"id": ["999"], "time": [1], "cost": [None]}


def test_a_covariate_in_a_long_file_is_not_its_marker():
    visits = file("v.csv", "id,time,bili,exit,died,age", "a,0,1.5,3,1,60", "a,1,2,3,1,60", "b,0,1,2,0,70")
    tables = Data.parse({"measurements": visits}).read("measurements", ["age"], covariates=["age"])
    assert list(tables["measurements"].frame) == ["id", "time", "bili"]
    assert columns(tables["people"])["age"] == [60, 70]


def test_a_table_of_counts_is_not_a_row_for_each_stay():
    with pytest.raises(InputError, match="'Number of patients' seems to count the stays"):
        read(stays=file("s.csv", "LOS (days),Number of patients", "1,40", "2,25", "3,9"))
    assert len(read(stays=file("s.csv", "n,los", "1,2", "2,2", "3,9"))["stays"].frame) == 3


@pytest.mark.parametrize(("admitted", "warned"), [("2008-01-01", True), ("2008-05-28", False)])
def test_a_record_that_was_never_closed_gets_a_warning(admitted, warned):
    stays = file("s.csv", "admission,discharge", "2008-05-20,2008-06-01", f"{admitted},")
    assert any("over twice as long" in text for text in read(stays=stays)["stays"].warnings) == warned


def test_a_value_that_a_filter_never_meets_gets_a_warning():
    stays = file("s.csv", "los,ward", "1,Stroke", "2,renal", "3,day case")
    rows = read(stays=stays, where='ward not in ["daycase", "RENAL"]')["stays"]
    assert [text.split("'")[1] for text in rows.warnings] == ["ward"]


def test_a_long_id_in_a_filter_is_not_its_neighbour():
    stays = file("s.csv", "id,los", "1234567890123456788,1", "1234567890123456789,2")
    assert columns(read(stays=stays, where="id != 1234567890123456789")["stays"]) == {"los": [1]}


@pytest.mark.parametrize("unfinished", ["4,2008-03-02,,", ",2008-03-02,,"])
def test_dates_beside_a_length_say_which_stays_have_ended(unfinished):
    ended = ["2,2008-03-01,2008-03-03,", "5,2008-03-01,2008-03-06,home"]
    stays = read(stays=file("s.csv", "los,admission,discharge,destination", *ended, unfinished))["stays"]
    assert columns(stays) == {"los": [2, 5, 4], "destination": ["not recorded", "home", None]}


@pytest.mark.parametrize(
    ("label", "warning"), [("N/A", "50% of the stays"), ("Inpatient", 'missing="Inpatient"')]
)
def test_a_doubtful_destination_gets_a_warning(label, warning):
    (given,) = read(stays=file("s.csv", "los,destination", "3,home", f"4,{label}"))["stays"].warnings
    assert warning in given


@pytest.mark.parametrize("year", [1908, 2080])
def test_a_mistyped_year_does_not_set_the_follow_up(year):
    rows = [f"a,2008-{1 + i % 12:02}-15" for i in range(200)]
    events = file("e.csv", "id,time", f"a,{year}-03-15", *rows)
    people = file("p.csv", "id,death", "a,", "b,2008-06-01")
    with pytest.raises(InputError, match="line 2: 'time' lies far outside"):
        read(events=events, people=people)
    assert (
        len(read(events=events, people=people, start="2008-01-01", end="2008-12-31")["events"].frame) == 200
    )


def test_measurements_alone_ask_for_the_people():
    with pytest.raises(InputError, match="give a file of people"):
        read(measurements=file("v.csv", "id,time,bili", "a,0,1", "a,1,2"))
