"""The web application: a Shiny page that shows one screen at a time, and routes for files in and out."""

import importlib
import importlib.util
import re
import threading
from pathlib import Path
from typing import Any, cast

from shiny import App, Inputs, Outputs, Session, reactive, ui
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from scenarios.app import screens
from scenarios.app.guard import Guard
from scenarios.app.problems import Problem
from scenarios.app.work import FIT, PLAN, SCENARIO
from scenarios.app.workspace import MAX_UPLOAD, Workspace

STATIC = Path(__file__).with_name("static")
REPORT_STYLE = Path(__file__).parents[1] / "report" / "report.css"
POLL_SECONDS = 0.15
FOR_THIS_RUN = {"Cache-Control": "private, max-age=86400"}


def _page() -> ui.TagList:
    head = [
        ui.tags.title("Truthbed"),
        ui.tags.meta(name="viewport", content="width=device-width, initial-scale=1"),
        ui.tags.link(rel="icon", href="static/icon.svg"),
        ui.tags.link(rel="stylesheet", href="report.css"),
        ui.tags.link(rel="stylesheet", href="static/app.css"),
        ui.tags.script(src="static/app.js", defer=True),
    ]
    return ui.TagList(ui.head_content(*head), ui.HTML(screens.render("frame")))


def _import_forms() -> None:
    """Make the forms ready while the user reads the first page."""
    importlib.import_module("scenarios.app.actions")
    fields = importlib.import_module("scenarios.app.fields")
    for kind in ("fit_hospital", "capacity"):
        fields.schema_of(kind)


def _shiny_app(workspace: Workspace) -> App:
    importing = threading.Thread(target=_import_forms, daemon=True)

    def warm_up() -> None:
        if importing.ident is None:
            importing.start()
            workspace.jobs.warm_up()

    def when_ready() -> None:
        warm_up()
        importing.join()

    def server(input: Inputs, output: Outputs, session: Session) -> None:
        problem = reactive.value[Problem | None](None)
        version = reactive.value(workspace.version)
        last_shown = ""

        @reactive.effect
        async def follow_changes() -> None:
            reactive.invalidate_later(POLL_SECONDS)
            version.set(workspace.version)
            work, _ = screens.work_at(workspace, input.address())
            job = workspace.jobs.of(work) if work else None
            if job and job.progress:
                part = re.sub(r"^base(?=,|$)", "Today", job.progress.part)
                await session.send_custom_message("progress", vars(job.progress) | {"part": part})

        @reactive.effect(priority=1)
        @reactive.event(input.address)
        def leave_the_problem_behind() -> None:
            problem.set(None)

        @reactive.effect(priority=2)
        @reactive.event(input.action)
        async def act() -> None:
            nonlocal last_shown
            when_ready()
            from scenarios.app import actions

            asked = input.action()
            result = actions.act(workspace, asked["action"], asked["work"], asked["form"], asked["typed"])
            last_shown = ""
            failed = isinstance(result, Problem)
            problem.set(result if isinstance(result, Problem) else None)
            reply = {"form": asked["form"], "failed": failed, "address": None if failed else result}
            await session.send_custom_message("acted", reply)
            version.set(workspace.version)

        @reactive.effect
        async def show_screen() -> None:
            nonlocal last_shown
            version()
            if screens.work_at(workspace, input.address())[1] in screens.WITH_FORMS:
                when_ready()
            html = screens.screen_at(workspace, input.address(), problem())
            # A change to other work leaves this screen, and the user's place on it, alone.
            if html != last_shown:
                last_shown = html
                await session.send_custom_message("screen", {"html": html})
            warm_up()

    return App(_page(), server)


async def _receive(workspace: Workspace, request: Request) -> Response:
    """Write an upload straight to disk, and reply with the ticket by which an action can take it."""
    if not 0 < int(request.headers.get("content-length", 0)) <= MAX_UPLOAD:
        return PlainTextResponse(f"A file must hold something, and at most {MAX_UPLOAD // 1024**3} GB.", 413)
    name = (
        re.sub(r"[^\w .()+-]", "_", request.query_params.get("name", ""))[-120:].strip(" .") or "upload.csv"
    )
    path = workspace.place_for_upload(name)
    try:
        with path.open("wb") as file:
            async for chunk in request.stream():
                file.write(chunk)
    except (OSError, ClientDisconnect):
        path.unlink(missing_ok=True)
        return PlainTextResponse("The file could not be saved. Free some space, and try again.", 507)
    return PlainTextResponse(path.parent.name)


def _download(workspace: Workspace, request: Request) -> Response:
    """A file of a run's results, or the scenario that gave them."""
    work = workspace.works.get(request.path_params["work"])
    scenario, name = request.path_params["scenario"], request.path_params["name"]
    if work and scenario in (FIT, PLAN, SCENARIO):
        files = {path.name: path for path in (work.folder / scenario).glob("[!.]*")}
        files["scenario.zip"] = work.folder / f"{scenario}.zip"
        if name in files and files[name].is_file():
            return FileResponse(files[name], filename=name)
    return PlainTextResponse("There is no such file. Run it again.", 404)


def _plotly() -> Path:
    """The script that plotly's package ships. Importing the package would only slow the start."""
    package: Any = importlib.util.find_spec("plotly")
    return Path(package.origin).parent / "package_data" / "plotly.min.js"


def web_app(workspace: Workspace, token: str, port: int) -> Guard:
    """Everything that the app serves, all of it under the token."""

    async def receive(request: Request) -> Response:
        return await _receive(workspace, request)

    shiny_app = _shiny_app(workspace)
    routes = [
        Route("/upload", receive, methods=["PUT"]),
        Route("/files/{work}/{scenario}/{name}", lambda request: _download(workspace, request)),
        Route("/plotly.js", lambda request: FileResponse(_plotly(), headers=FOR_THIS_RUN)),
        Route("/report.css", lambda request: FileResponse(REPORT_STYLE)),
        Mount("/static", StaticFiles(directory=STATIC)),
        Mount("/", shiny_app),
    ]
    inline_scripts = re.findall(r"<script>(.*?)</script>", cast(Any, shiny_app.ui)["html"], re.S)
    return Guard(Starlette(routes=[Mount(f"/{token}", routes=routes)]), token, port, inline_scripts)
