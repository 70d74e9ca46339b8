import subprocess
import sys
import tomllib
import zipfile
from datetime import date
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from playwright.sync_api import expect

import run_scenario

HOSTILE = "<img src=x onerror=alert(1)>"


def extract(path, days=330, dates="%d/%m/%Y %H:%M"):
    """Two wards, with the column names of a real system."""
    rng = np.random.default_rng(1)
    came = pd.Timestamp("2025-01-01") + pd.to_timedelta(np.sort(rng.uniform(0, days, 5 * days)), "D")
    went = came + pd.to_timedelta(rng.gamma(2, 2, len(came)), "D")
    table = {
        "Hosp no": [f"ZZ{i:05}" for i in range(len(came))],
        "Came in": came.strftime(dates),
        "Went out": went.strftime(dates),
        "Where": rng.choice(["North", HOSTILE], len(came)),
    }
    pd.DataFrame(table).to_csv(path, index=False)
    return path


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def download(page, name):
    with page.expect_download() as saved:
        page.get_by_role("link", name=name, exact=True).click()
    return Path(saved.value.path())


def wait_for_results(page):
    expect(page.get_by_role("link", name="Download the report")).to_be_visible()
    expect(page.locator(".running")).to_have_count(0)


def set_key(page, panel, label, text):
    page.get_by_text(panel).wait_for()
    if not page.get_by_label(label).is_visible():
        page.get_by_text(panel).click()
    page.get_by_label(label).fill(text)
    page.get_by_label(label).press("Tab")


def work_folder(app, page):
    return app.folder / page.url.partition("#/")[2].partition("/")[0]


def first_day_of_plan(folder):
    return pd.Timestamp(tomllib.loads((folder / "model.toml").read_text("utf-8"))["start"])


def test_from_an_extract_to_a_plan_and_back_the_next_day(app, page, tmp_path):
    page.get_by_label("Drop an extract here").set_input_files(extract(tmp_path / "wards.csv"))
    expect(page.get_by_role("cell", name="ZZ00000")).to_be_visible()
    for ours, theirs in {"Admission": "Came in", "Discharge": "Went out", "Ward": "Where"}.items():
        page.get_by_label(ours, exact=True).select_option(theirs)
    press(page, "Build the twin")
    page.get_by_role("navigation", name="On this page").get_by_text("The real census").click()
    wide_chart = page.locator("section:focus .chart").first
    drawn = wide_chart.locator("svg").first.bounding_box()
    assert drawn == pytest.approx(wide_chart.bounding_box(), abs=1)
    page.get_by_role("link", name="Next: beds and what-ifs").click()

    # Five patients a day, half of them in this ward, for four days each.
    census = page.locator(".entry tr", has_text="North").locator("td").first
    assert float(census.inner_text()) == pytest.approx(10, rel=0.15)
    page.get_by_label("Beds, North").fill("12")
    set_key(page, "The title, the period", "Runs of the simulation", "12")
    page.get_by_role("radiogroup").get_by_text("Stays").click()
    form = page.locator("#what-if-stays")
    form.get_by_label("Multiply by").fill("-1")
    form.get_by_role("button").click()
    expect(form.get_by_label("Multiply by")).to_have_attribute("aria-invalid", "true")
    expect(form.get_by_role("alert")).to_contain_text("greater than 0")
    form.get_by_label("Multiply by").fill("0.8")
    form.get_by_label("Name").fill("Shorter stays")
    page.reload()
    expect(form.get_by_label("Multiply by")).to_have_value("0.8")
    form.get_by_role("button").click()
    expect(page.get_by_role("button", name="Remove Shorter stays")).to_be_visible()
    second_tab = page.context.new_page()
    second_tab.goto(page.url)
    expect(second_tab.get_by_label("Beds, North")).to_have_value("12")
    second_tab.close()

    press(page, "Run the plan")
    wait_for_results(page)
    answer = page.locator(".answer").inner_text()
    chart = page.locator(".chart").first
    chart.scroll_into_view_if_needed()
    chart.locator(".nsewdrag").wait_for()
    page.evaluate("Plotly.Fx.hover(document.querySelector('.chart'), [{curveNumber: 0, pointNumber: 0}])")
    expect(chart.locator(".hovertext")).to_contain_text(":")
    assert (HOSTILE in page.locator(".report").inner_text(), page.locator("img").count()) == (True, 0)

    # The command gives the same report from the scenario that was downloaded.
    report = download(page, "Download the report").read_bytes()
    with download(page, "Workbook").open("rb") as workbook:
        assert "Recommendation" in openpyxl.load_workbook(workbook).sheetnames
    zipfile.ZipFile(download(page, "Scenario")).extractall(tmp_path / "plan")
    with pytest.raises(SystemExit):
        run_scenario.main(
            ["run", str(tmp_path / "plan/plan.toml"), "--out", str(tmp_path / "again"), "--workers", "1"]
        )
    assert (tmp_path / "again/report.html").read_bytes() == report

    folder = work_folder(app, page)
    app.stop()
    expect(page.get_by_text("The app has stopped")).to_be_visible()
    assert not [path for path in app.folder.rglob("*") if path.is_file() and b"ZZ000" in path.read_bytes()]
    app.start()
    page.goto(app.address)
    page.get_by_role("link", name="wards.csv").click()
    expect(page.locator(".answer")).to_have_text(answer)
    expect(page.locator(".notice")).to_have_count(0)

    before = first_day_of_plan(folder)
    page.get_by_role("link", name="Your extract").click()
    page.get_by_label("Drop the file of ward stays").set_input_files(
        extract(tmp_path / "newer.csv", days=333)
    )
    expect(page.get_by_label("Discharge", exact=True)).to_have_value("Went out")
    press(page, "Build the twin")
    page.get_by_role("link", name="Next: beds and what-ifs").click()
    expect(page.get_by_role("button", name="Remove Shorter stays")).to_be_visible()
    expect(page.get_by_label("Beds, North")).to_have_value("12")
    assert (first_day_of_plan(folder) - before).days == 3
    page.get_by_role("link", name="Results").click()
    expect(page.locator(".notice")).to_contain_text("results of an earlier run")


def test_a_spreadsheet_of_stays_whose_suspect_rows_are_asked_about(page, tmp_path):
    nights = np.r_[np.random.default_rng(2).gamma(2, 3, 300).round(), 999, 999, 999]
    pd.DataFrame({"Length of stay": nights}).to_excel(tmp_path / "ward.xlsx", index=False)
    page.get_by_label("Drop an extract here").set_input_files(tmp_path / "ward.xlsx")
    press(page, "Build the twin")
    expect(page.get_by_role("alert")).to_contain_text("ward.xlsx, lines 302, 303, 304")
    assert "--" not in page.get_by_role("alert").inner_text()
    press(page, "Suspect rows: drop")
    page.get_by_role("link", name="Next: beds and what-ifs").click()
    for label, text in {"Name of the ward": "Stroke", "Arrivals a day": "1", "Beds": "9"}.items():
        page.get_by_label(label, exact=True).fill(text)
    press(page, "Next")
    press(page, "Run the plan")
    wait_for_results(page)
    page.get_by_text("Other files").click()
    results = pd.read_csv(download(page, "results.csv")).query("ward == 'Stroke' and measure == 'occupancy'")
    assert results["estimate"].item() == pytest.approx(nights[:300].mean(), rel=0.1)


@pytest.mark.parametrize(
    ("content", "message"),
    [("los\n3\ncaf\xe9\n".encode("cp1252"), "not utf-8 text"), (b"\x00\x01PK\xff" * 50, "not utf-8 text")],
    ids=["another encoding", "not a table"],
)
def test_a_bad_file_gets_the_commands_message(page, tmp_path, content, message):
    (tmp_path / "bad.csv").write_bytes(content)
    page.get_by_label("Drop an extract here").set_input_files(tmp_path / "bad.csv")
    expect(page.get_by_role("alert")).to_contain_text(f"bad.csv: this is {message}")
    assert "Traceback" not in page.content()
    if content.startswith(b"los"):
        press(page, "Encoding: cp1252")
        expect(page.get_by_role("cell", name="caf\xe9")).to_be_visible()


def test_a_pathway_by_keyboard_and_a_cancelled_run(app, page):
    press(page, "Describe a pathway yourself")
    page.get_by_label("Name of the ward").focus()
    for text in ("Acute", "4", "22", "5"):
        page.keyboard.type(text)
        page.keyboard.press("Tab")
    page.keyboard.type("4\n")
    set_key(page, "The title, the period", "Runs of the simulation", "10")
    # A what-if that was typed in, but never added, is part of the run.
    multiplier = page.locator("#what-if-demand").get_by_label("Multiply by")
    multiplier.fill("10%")
    press(page, "Run the plan")
    expect(page.get_by_role("alert")).to_contain_text("more, or less?")
    expect(multiplier).to_be_focused()
    multiplier.fill("+10%")
    # So are beds that were typed as the screen was drawn afresh, and so raised no change event.
    page.get_by_label("Beds, Acute").evaluate("input => { input.value = '23'; }")
    press(page, "Run the plan")
    wait_for_results(page)
    expect(page.get_by_role("heading", level=1)).to_be_focused()
    plan = tomllib.loads((work_folder(app, page) / "plan.toml").read_text("utf-8"))
    assert plan["wards"]["Acute"]["beds"] == 23
    assert list(plan["what_if"].values()) == [{"arrivals.patients.scale": 1.1}]
    expect(page.locator(".answer")).to_contain_text("Demand (patients)")
    report = (work_folder(app, page) / "plan/report.html").read_bytes()

    page.get_by_role("link", name="Change beds and what-ifs").click()
    set_key(page, "The title, the period", "Runs of the simulation", "1000000")
    press(page, "Run the plan")
    expect(page.locator("#progress-part")).to_contain_text("of 1,000,000")
    page.get_by_role("link", name="Change beds and what-ifs").click()
    expect(page.get_by_label("Beds, Acute")).to_have_value("23")
    press(page, "Cancel")
    expect(page.locator(".running")).to_have_count(0)
    page.get_by_role("link", name="Results").click()
    assert download(page, "Download the report").read_bytes() == report


def test_the_invented_hospital_is_read_without_a_question(page, tmp_path):
    press(page, "Try an invented hospital")
    expect(page.locator(".preview, .question")).to_contain_text("admission")
    press(page, "Build the twin")
    expect(page.locator("#progress-part:has-text('Fitting the hospital'), .question")).to_be_visible()
    expect(page.get_by_role("alert")).to_have_count(0)
    press(page, "Cancel")
    expect(page.locator(".running")).to_have_count(0)

    # Real rows that take the place of the invented ones are not kept unasked.
    page.get_by_role("link", name="Your extract").click()
    page.get_by_label("Drop the new file").set_input_files(extract(tmp_path / "real.csv", days=20))
    expect(page.get_by_role("cell", name="ZZ00000")).to_be_visible()
    expect(page.get_by_label("Keep a copy")).not_to_be_checked()


def test_each_form_of_a_pathway_writes_its_keys(app, page):
    def fill(form, texts):
        for label, text in texts.items():
            page.locator(form).get_by_label(label, exact=True).fill(text)
        page.locator(form).get_by_label(label, exact=True).press("Enter")

    press(page, "Describe a pathway yourself")
    stay = {"Mean stay (days)": "4", "Spread of stays (SD, days)": "3"}
    fill("#first", {"Name of the ward": "Surgery", "Arrivals a day": "4", "Beds": "20", **stay})
    page.locator("summary", has_text="Add a waiting list").click()
    backlog = {"People waiting today": "300", "Their mean wait so far (days)": "90"}
    fill("#add-list", {"Name": "Hips", "Slots a week": "29", **backlog})
    forms = {
        "slots": {"Slots a week": "32"},
        "beds": {"Beds": "22"},
        "calendar": {"From": "2040-12-01", "Until": "2041-03-01", "Extra beds": "4"},
        "escalation": {"Beds that open": "3", "Open at an occupancy of": "95%"},
    }
    for name, texts in forms.items():
        page.locator(f"label:has([value=what-if-{name}])").click()
        fill(f"#what-if-{name}", texts | {"Name (optional)": "Winter"})
        expect(page.locator(f"#what-if-{name}").get_by_label("Name (optional)")).to_have_value("")
    plan = tomllib.loads((work_folder(app, page) / "plan.toml").read_text("utf-8"))
    waiting = {"people": 300, "waited": {"exponential": {"mean": 90}}}
    assert plan["waiting_lists"]["Hips"]["backlog"] == {"patients": waiting}
    assert plan["what_if"]["Winter"] == {
        "waiting_lists.Hips.slots": 32,
        "wards.Surgery.beds": 22,
        "wards.Surgery.calendar": [{"extra": 4, "from": date(2040, 12, 1), "until": date(2041, 3, 1)}],
        "wards.Surgery.escalation": [{"beds": 3, "open_when": {"occupancy": 0.95}}],
    }


def test_an_uploaded_scenario_cannot_read_outside_its_folder(page, tmp_path):
    secret = tmp_path / "secret.csv"
    secret.write_text("los\n" + "3\n4\n5\n" * 20)
    (tmp_path / "mine.toml").write_text(f'kind = "fit_stays"\ndata.stays.file = "{secret.as_posix()}"')
    page.get_by_text("Run a scenario file").click()
    page.get_by_label("Drop a scenario").set_input_files(tmp_path / "mine.toml")
    expect(page.get_by_role("alert")).to_contain_text("outside the scenario's own folder")


def test_a_preset_and_another_kind_of_fit(app, page, tmp_path):
    page.get_by_text("Run a worked example").click()
    press(page, "Run stroke-beds")
    wait_for_results(page)
    expect(page.locator(".answer")).to_contain_text("acute")

    rng = np.random.default_rng(3)
    claims = pd.DataFrame({"Member": rng.integers(0, 60, 1500), "Day": rng.uniform(0, 730, 1500).round(2)})
    claims.to_csv(tmp_path / "claims.csv", index=False)
    page.get_by_role("link", name="Truthbed").click()
    page.get_by_text("Fit another kind of model").click()
    press(page, "Hidden states behind claims")
    page.get_by_label("Drop the file of claims").set_input_files(tmp_path / "claims.csv")
    page.get_by_label("Person", exact=True).select_option("Member")
    page.get_by_label("Time", exact=True).select_option("Day")
    page.get_by_label("States", exact=True).fill("1")
    page.get_by_text("How to read the file").click()
    page.get_by_label("Time unit").select_option("day")
    press(page, "Fit the model")
    wait_for_results(page)
    expect(page.locator(".answer")).to_contain_text("12.")


def test_a_fitted_model_scores_other_people_as_the_command_does(app, page, tmp_path):
    rng = np.random.default_rng(4)
    lives = rng.exponential(1500, 200).round() + 1
    people = pd.DataFrame({"id": range(200), "entry": 0, "exit": lives.clip(max=730), "died": lives < 730})
    who = rng.choice(200, 3000, p=people["exit"] / people["exit"].sum())
    claims = pd.DataFrame({"id": who, "time": rng.uniform(0, people["exit"][who]).round(2)})
    (tmp_path / "uploads").mkdir()
    for name, table in {"claims": claims, "people": people}.items():
        table.to_csv(tmp_path / f"uploads/{name}.csv", index=False)

    def give_files():
        for name in ("claims", "people"):
            page.get_by_label(f"Drop the file of {name}").set_input_files(tmp_path / f"uploads/{name}.csv")
            page.get_by_role("region", name=f"First rows of {name}.csv").wait_for()
        page.get_by_text("How to read the file").click()
        page.get_by_label("Time unit").select_option("day")

    page.get_by_text("Fit another kind of model").click()
    press(page, "Hidden states behind claims")
    give_files()
    page.get_by_label("States", exact=True).fill("1")
    press(page, "Fit the model")
    press(page, "Score other people with this model")
    give_files()
    page.get_by_label("Index time").fill("600")
    press(page, "Score the people")
    risks = download(page, "Download the risks")
    # Everyone dies at the rate of 1 in 1,500 days.
    assert pd.read_csv(risks)["risk"].mean() == pytest.approx(1 - np.exp(-365 / 1500), rel=0.3)

    zipfile.ZipFile(download(page, "Scenario")).extractall(tmp_path)
    with pytest.raises(SystemExit):
        run_scenario.main(["run", str(tmp_path / "fit.toml"), "--out", str(tmp_path / "again")])
    assert (tmp_path / "again/predictions.csv").read_bytes() == risks.read_bytes()


def test_without_the_extra_the_command_says_how_to_get_it():
    hide = "import sys, run_scenario; sys.modules['shiny'] = None; run_scenario.main(['app'])"
    done = subprocess.run(
        [sys.executable, "-c", hide], capture_output=True, text=True, cwd=Path(__file__).parents[2]
    )
    assert (done.returncode, "[app]" in done.stderr, "Traceback" in done.stderr) == (2, True, False)
