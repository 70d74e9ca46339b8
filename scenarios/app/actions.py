"""Every button of the app, by name. An action changes a piece of work, and may name the screen to go to."""

import shutil
from collections.abc import Callable
from pathlib import Path

from scenarios import catalogue
from scenarios.app import fitting, planning
from scenarios.app.jobs import QueuedJob
from scenarios.app.methods import METHODS, PREDICT
from scenarios.app.planning import Typed
from scenarios.app.problems import Problem
from scenarios.app.work import FIT, SCENARIO, Work
from scenarios.app.workspace import Workspace
from sim.core.confinement import confined_to
from sim.core.errors import InputError


def _start_from_extract(workspace: Workspace, typed: Typed) -> tuple[Work, str]:
    work = workspace.start(workspace.upload(typed["uploads"].split()[0]).name, "hospital")
    work.write(FIT, {"kind": "fit_hospital", "data": {}})
    return work, fitting.take_files(workspace, work, typed)


def _start_from_example(workspace: Workspace, typed: Typed) -> tuple[Work, str]:
    work = workspace.start("An invented hospital", "hospital")
    work.keep_uploads = True
    work.save()
    fitting.take_example(workspace, work)
    return work, "data"


def _start_pathway(workspace: Workspace, typed: Typed) -> tuple[Work, str]:
    return workspace.start("A pathway", "hospital"), "plan"


def _start_fit(workspace: Workspace, typed: Typed) -> tuple[Work, str]:
    work = workspace.start(METHODS[typed["kind"]].title, "fit")
    work.write(FIT, {"kind": typed["kind"], "data": {}})
    return work, "data"


def _start_prediction(workspace: Workspace, typed: Typed) -> tuple[Work, str]:
    """New work with its own copy of a fit's model, which takes the same tables as the fit did."""
    # Imported here, as a planner's forms need not wait for the estimators.
    from scenarios.predicting.saved import model_file, open_saved

    fitted = workspace.works[typed["fitted"]]
    saved = model_file(fitted.folder / FIT)
    open_saved(saved)
    work = workspace.start(METHODS[PREDICT].title, "predict")
    shutil.copy(saved, work.folder)
    data: dict[str, list[str]] = {table: [] for table in fitting.tables_of(fitted)}
    work.write(FIT, {"kind": PREDICT, "model": {"file": saved.name}, "data": data})
    return work, "data"


def _start_preset(workspace: Workspace, typed: Typed) -> tuple[Work, str]:
    name = typed["preset"]
    work = workspace.start(catalogue.presets()[name], "scenario")
    work.scenario_file = Path(shutil.copy(catalogue.PRESETS / f"{name}.toml", work.folder)).name
    work.save()
    return work, _run_scenario(workspace, work, typed)


def _start_scenario(workspace: Workspace, typed: Typed) -> tuple[Work, str]:
    uploads = [workspace.upload(ticket) for ticket in typed["uploads"].split()]
    tomls = [path for path in uploads if path.suffix.lower() == ".toml"]
    # A model comes as a TOML file too, and is named by the scenario.
    texts = {path: path.read_bytes() for path in tomls}
    scenarios = [
        path for path in tomls if not any(path.name.encode() in texts[other] for other in set(tomls) - {path})
    ]
    scenarios = scenarios or [path for path in tomls if path.name != "model.toml"]
    if len(scenarios) != 1:
        raise InputError(
            "Which is the scenario?", "Give one scenario file (.toml), with any files that it names."
        )
    work = workspace.start(scenarios[0].name, "scenario")
    placed = {upload: work.take_upload(upload) for upload in uploads}
    work.scenario_file = placed[scenarios[0]]
    work.save()
    return work, _run_scenario(workspace, work, typed)


def _run_scenario(workspace: Workspace, work: Work, typed: Typed) -> str:
    workspace.jobs.cancel(work)
    workspace.jobs.add(
        QueuedJob(work, "Running the scenario", "run", (SCENARIO, work.scenario_file), SCENARIO)
    )
    return "results"


def _cancel(workspace: Workspace, work: Work, typed: Typed) -> None:
    workspace.jobs.cancel(work)


def _keep_uploads(workspace: Workspace, work: Work, typed: Typed) -> None:
    work.keep_uploads = "keep" in typed
    work.save()


def _delete(workspace: Workspace, work: Work, typed: Typed) -> None:
    workspace.delete(work)


STARTS: dict[str, Callable[[Workspace, Typed], tuple[Work, str]]] = {
    "start_from_extract": _start_from_extract,
    "start_from_example": _start_from_example,
    "start_pathway": _start_pathway,
    "start_fit": _start_fit,
    "start_prediction": _start_prediction,
    "start_preset": _start_preset,
    "start_scenario": _start_scenario,
}
ACTIONS: dict[str, Callable[[Workspace, Work, Typed], str | None]] = {
    "take_files": fitting.take_files,
    "run_fit": fitting.run_fit,
    "answer": fitting.answer,
    "begin_pathway": planning.begin_pathway,
    "add_part": planning.add_part,
    "add_what_if": planning.add_what_if,
    "set_keys": planning.set_keys,
    "set_route": planning.set_route,
    "remove": planning.remove,
    "run_plan": planning.run_plan,
    "run_scenario": _run_scenario,
    "cancel": _cancel,
    "keep_uploads": _keep_uploads,
    "delete": _delete,
}


def act(workspace: Workspace, action: str, work_name: str, form: str, typed: Typed) -> str | Problem | None:
    """Do what a form asks. Gives the address to go to, if any, or else what was wrong with the form."""
    work = workspace.works.get(work_name)
    folder = work.folder if work else workspace.folder
    try:
        with workspace.jobs.lock, confined_to(folder):
            if action in STARTS:
                work, screen = STARTS[action](workspace, typed)
                return f"#/{work.name}/{screen}"
            if work is None:
                return "#/"
            if action != "keep_uploads":
                work.problem = None
            next_screen = ACTIONS[action](workspace, work, typed)
            return f"#/{work.name}/{next_screen}" if next_screen else None
    except Exception as error:
        return Problem.of(error, folder).in_form(form)
    finally:
        workspace.changed()
