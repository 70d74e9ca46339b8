"""Which screen an address shows, and what its template is given."""

import traceback
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from scenarios import catalogue
from scenarios.app.methods import METHODS, PREDICT
from scenarios.app.problems import Problem, as_sentence, option_label
from scenarios.app.work import FIRST_LOOK, FIT, PLAN, SCENARIO, Work
from scenarios.app.workspace import MAX_UPLOAD, Workspace

Values = dict[str, Any]


class Step(NamedTuple):
    """One step of a piece of work."""

    screen: str
    title: str
    done: bool
    open: bool = True


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(as_sentence=as_sentence, option_label=option_label)
    environment.globals["max_upload"] = MAX_UPLOAD
    return environment


def render(template: str, **values: Any) -> str:
    """One of the app's templates. Every value is escaped, so a label from a file stays text."""
    return _templates().get_template(f"{template}.html").render(**values)


def steps_of(work: Work) -> list[Step]:
    """The steps of a piece of work, in order."""
    if work.purpose == "scenario":
        return [Step("results", "Results", work.has_results(SCENARIO))]
    fitted, planned = work.has_results(FIT), work.has_results(PLAN)
    if work.purpose in ("fit", "predict"):
        title = "The risks" if work.purpose == "predict" else "The fit"
        return [Step("data", "Your files", fitted), Step("fit", title, fitted, fitted)]
    from_file = work.path(FIT).is_file()
    steps = (
        [Step("data", "Your extract", fitted), Step("fit", "Your hospital", fitted, fitted)]
        if from_file
        else []
    )
    return [
        *steps,
        Step("plan", "Beds and what-ifs", planned, fitted or not from_file),
        Step("results", "Results", planned, planned or work.has_results(FIRST_LOOK)),
    ]


def _data(workspace: Workspace, work: Work) -> Values:
    # The first page must not wait for the libraries that these import.
    from scenarios.app import fitting

    cleared = fitting.missing_files(work)
    data, tables = work.read(FIT)["data"], fitting.tables_of(work)
    has_files = any(data.get(table) for table in tables)
    if has_files and not (cleared or work.previews or work.problem or workspace.jobs.of(work)):
        fitting.show_first_rows(workspace, work)
    fields = fitting.setting_fields(work)
    return {"data": data, "tables": tables, "cleared": cleared, "has_files": has_files, "fields": fields}


def _downloads(work: Work, scenario: str) -> Values:
    files = sorted(path.name for path in (work.folder / scenario).glob("[!.]*") if path.is_file())
    return {"scenario": scenario, "files": files}


def _fit(workspace: Workspace, work: Work) -> Values:
    method = METHODS[work.read(FIT)["kind"]]
    return {"view": work.view(FIT), "predicts": method.predicts, **_downloads(work, FIT)}


def _plan(workspace: Workspace, work: Work) -> Values:
    from scenarios.app import plan_screen

    return plan_screen.values(work)


def _results(workspace: Workspace, work: Work) -> Values:
    scenario = SCENARIO if work.purpose == "scenario" else PLAN
    # Once a run has been cancelled, its first look must not hide the last full results.
    is_awaited = workspace.jobs.of(work) or not work.has_results(scenario)
    first_look = work.view(FIRST_LOOK) if is_awaited else None
    view = first_look or work.view(scenario)
    is_stale = bool(view and not first_look and work.is_stale(scenario, view))
    return {
        "view": view,
        "is_first_look": bool(first_look),
        "is_stale": is_stale,
        **_downloads(work, scenario),
    }


SCREENS: dict[str, Callable[[Workspace, Work], Values]] = {
    "data": _data,
    "fit": _fit,
    "plan": _plan,
    "results": _results,
}
WITH_FORMS = ("data", "plan")
"""The screens that need the scenarios' libraries, which take a moment to import."""


def work_at(workspace: Workspace, address: str) -> tuple[Work | None, str]:
    """The work and the screen that an address such as `#/NAME/plan` stands for."""
    name, _, screen = address.removeprefix("#/").partition("/")
    work = workspace.works.get(name)
    if work is None:
        return None, "home"
    steps = steps_of(work)
    job = workspace.jobs.of(work)
    # The reader's question is asked beside the file, wherever the user was waiting.
    if screen == "fit" and work.problem and work.problem.scenario == FIT:
        return work, "data"
    is_awaited = screen in ("fit", "results") and (job or work.problem)
    if any(step.screen == screen and (step.open or is_awaited) for step in steps):
        return work, screen
    return work, [step for step in steps if step.open][-1].screen


def screen_at(workspace: Workspace, address: str, problem: Problem | None) -> str:
    """The whole of a screen. `problem` is what was wrong with this tab's last form."""
    with workspace.jobs.lock:
        work, screen = work_at(workspace, address)
        if work is None:
            works = list(reversed(workspace.works.values()))
            return render(
                "home",
                works=works,
                methods={kind: method for kind, method in METHODS.items() if kind != PREDICT},
                presets=_presets(),
                problem=problem,
                folder=workspace.folder,
            )
        try:
            values = SCREENS[screen](workspace, work)
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            # Its files are plain text, which anyone may have edited.
            traceback.print_exc()
            screen, values = "unreadable", {}
        shared = {"work": work, "screen": screen, "steps": steps_of(work), "job": workspace.jobs.of(work)}
        return render(screen, problem=problem or work.problem, **shared, **values)


_presets = cache(catalogue.presets)
