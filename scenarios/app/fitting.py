"""What the user can do to a fit: give it files, say which column is which, answer the reader, and run it."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from scenarios.app.fields import Field, schema_of
from scenarios.app.jobs import QueuedJob
from scenarios.app.methods import METHODS, PREDICT
from scenarios.app.planning import Typed, adopt_fit
from scenarios.app.work import FIT, UPLOADS, Work
from scenarios.app.workspace import Workspace
from scenarios.loading import load_beside
from sim.core.errors import InputError
from sim.core.keys import with_changes

EXAMPLE = f"{UPLOADS}/invented-hospital.csv"
READING = (
    "where",
    "dates",
    "decimal",
    "time_unit",
    "sheet",
    "encoding",
    "missing",
    "start",
    "end",
    "suspect_rows",
)
OPTIONS = (
    *("targets", "compliance", "landmark", "index_time", "horizon"),
    *("groups", "complete_until", "accept_differences", "min_cell"),
)
"""Keys of a method that stand outside its table `fit`."""
RUNNING = {"fit_hospital": "Building and testing the twin", PREDICT: "Scoring the people"}

_WARD_STAYS = ("admission", "discharge", "ward", "id", "class", "destination", "ready", "los")
COLUMNS = {
    "visits": _WARD_STAYS,
    "stays": ("los", "admission", "discharge", "destination"),
    "events": ("id", "time", "kind", "cost", "code"),
    "measurements": ("id", "time"),
    "people": ("id", "entry", "exit", "died", "death", "birth"),
}


def tables_of(work: Work) -> dict[str, list[str]]:
    """The tables that the fit takes, and our names for the columns of each."""
    fit = work.read(FIT)
    tables = METHODS[fit["kind"]].tables or tuple(table for table in COLUMNS if table in fit["data"])
    if work.purpose == "hospital":
        return {tables[0]: list(_WARD_STAYS)}
    return {table: list(COLUMNS[table]) for table in tables}


def missing_files(work: Work) -> bool:
    """Whether the files that were fitted have since been cleared."""
    data = work.read(FIT)["data"]
    return any(
        not (work.folder / file["file"]).is_file()
        for table in tables_of(work)
        for file in data.get(table, ())
    )


def show_first_rows(workspace: Workspace, work: Work) -> None:
    """Have the files opened, under the settings that they now have."""
    data = work.read(FIT)["data"]
    tables = tables_of(work)
    # A mapping that an earlier file had must not keep a new file from being seen.
    unmapped = data | {table: [{"file": file["file"]} for file in data.get(table, ())] for table in tables}
    work.previews = {}
    workspace.jobs.add(
        QueuedJob(work, "Reading your file", "read_previews", (unmapped, tables), FIT, work.previews.update)
    )


def take_files(workspace: Workspace, work: Work, typed: Typed) -> str:
    """Uploads take the place of one table's files, and keep their mapping of columns."""
    workspace.jobs.cancel(work, at_once=True)
    fit = work.read(FIT)
    table = typed.get("table") or next(iter(tables_of(work)))
    earlier = fit["data"].get(table, [])
    for file in earlier:
        (work.folder / file["file"]).unlink(missing_ok=True)
    settings = earlier[0] if earlier else {}
    uploads = [workspace.upload(ticket) for ticket in typed["uploads"].split()]
    fit["data"][table] = [settings | {"file": work.take_upload(upload)} for upload in uploads]
    if settings.get("file") == EXAMPLE:
        # Invented rows are kept unasked, but the user's own must not be.
        work.title, work.keep_uploads = uploads[0].name, False
    elif earlier and work.title == Path(settings["file"]).name:
        work.title = uploads[0].name
    work.save()
    # An answer about certain rows does not hold for another file's.
    fit["data"].pop("suspect_rows", None)
    work.write(FIT, fit)
    show_first_rows(workspace, work)
    return "data"


def take_example(workspace: Workspace, work: Work) -> None:
    """An invented extract in place of an upload."""
    work.write(FIT, {"kind": "fit_hospital", "data": {"visits": [{"file": EXAMPLE}]}})
    workspace.jobs.add(QueuedJob(work, "Inventing a hospital", "write_example", (EXAMPLE,), FIT))
    show_first_rows(workspace, work)


def setting_fields(work: Work) -> dict[str, list[Field]]:
    """The fields of the method's options and of the reader's, with the values that they have."""
    fit = work.read(FIT)
    schema = schema_of(fit["kind"])
    own = [f"fit.{key}" for key in schema.plain_keys("fit")] if schema.at(("fit",)) else []
    own += [key for key in OPTIONS if schema.at((key,))]

    def field(key: str) -> Field:
        table, _, name = key.rpartition(".")
        each = schema.field(key, key)
        # A hospital's extract has dates, but other files may count days, which a date picker cannot take.
        if each.control == "date" and work.purpose != "hospital":
            each = replace(each, control="number", placeholder="2025-12-31, or a number")
        return each.showing((fit.get(table, {}) if table else fit).get(name))

    return {"method": [field(key) for key in own], "reading": [field(f"data.{key}") for key in READING]}


def _with_settings(work: Work, typed: Typed) -> dict[str, Any]:
    fit = work.read(FIT)
    for each in (each for fields in setting_fields(work).values() for each in fields if each.name in typed):
        table, _, name = each.name.rpartition(".")
        holder = fit.setdefault(table, {}) if table else fit
        holder.pop(name, None)
        value = each.parse(typed[each.name])
        if value is not None:
            holder[name] = value
    return fit


def _chosen_columns(work: Work, typed: Typed, table: str, number: int) -> dict[str, str]:
    chosen = {name: typed.get(f"column.{table}.{number}.{name}", "") for name in tables_of(work)[table]}
    return {name: theirs for name, theirs in chosen.items() if theirs}


def _with_columns(work: Work, fit: dict[str, Any], typed: Typed) -> dict[str, Any]:
    """The fit, with the choices of columns that differ from the reader's own."""
    for table, previews in work.previews.items():
        for number, (file, seen) in enumerate(zip(fit["data"].get(table, ()), previews, strict=False)):
            chosen = _chosen_columns(work, typed, table, number)
            file["columns"] = dict(sorted(chosen.items() - seen.columns.items()))
            file["ignore"] = [theirs for theirs in seen.columns.values() if theirs not in chosen.values()]
    return fit


def _as_twin_or_stays(fit: dict[str, Any], chosen: Mapping[str, str]) -> dict[str, Any]:
    """An extract with dates gives a twin. One with lengths of stay alone gives the stays of a ward."""
    has_dates = {"admission", "discharge"} <= set(chosen)
    kind = "fit_stays" if "los" in chosen and not has_dates else "fit_hospital"
    (table,) = METHODS[kind].tables
    unread = {"los"} if kind == "fit_hospital" else {"ward", "class", "ready"}
    files = fit["data"].pop(METHODS[fit["kind"]].tables[0])
    for file in files:
        file["columns"] = {name: theirs for name, theirs in file["columns"].items() if name not in unread}
    options = fit if kind == fit["kind"] else {}
    return options | {"kind": kind, "data": fit["data"] | {table: files}}


def _start(workspace: Workspace, work: Work) -> None:
    workspace.jobs.cancel(work)

    def finish(_: object) -> None:
        if work.purpose == "hospital":
            adopt_fit(work)

    title = RUNNING.get(work.read(FIT)["kind"], "Fitting the model")
    workspace.jobs.add(QueuedJob(work, title, "run", (FIT, f"{FIT}.toml"), FIT, finish))


def run_fit(workspace: Workspace, work: Work, typed: Typed) -> str:
    """Take the form's columns and settings, and fit. If no rows could be shown, try again to show them."""
    fit = _with_columns(work, _with_settings(work, typed), typed)
    if work.previews and work.purpose == "hospital":
        fit = _as_twin_or_stays(fit, _chosen_columns(work, typed, next(iter(work.previews)), 0))
        work.previews = {METHODS[fit["kind"]].tables[0]: next(iter(work.previews.values()))}
    load_beside(work.folder, fit)
    before = work.read(FIT)["data"]
    work.write(FIT, fit)
    if not work.previews or any(before.get(key) != fit["data"].get(key) for key in ("sheet", "encoding")):
        show_first_rows(workspace, work)
        return "data"
    _start(workspace, work)
    return "fit"


def _answered(fit: Mapping[str, Any], name: str, value: Any) -> dict[str, Any]:
    """The fit with an option of a message, which names only the last part of its key."""
    schema = schema_of(fit["kind"])
    table = next((table for table in ("data", "fit") if schema.at((table, name))), "")
    key = f"{table}.{name}".lstrip(".")
    earlier = (fit.get(table, {}) if table else fit).get(name)
    types = schema.types_at(key)
    if "object" in types and "=" in str(value):
        ours, _, theirs = str(value).partition("=")
        value = {**(earlier or {}), ours: theirs}
    elif types == {"array"}:
        value = [*(earlier or ()), value]
    if not types:
        raise InputError("This cannot be set here.", "Change the file instead.")
    return with_changes(fit, {key: value})


def answer(workspace: Workspace, work: Work, typed: Typed) -> str:
    """Answer the reader's question, and go on from where it asked."""
    name, value = json.loads(typed["option"])
    work.write(FIT, _answered(work.read(FIT), name, value))
    if not work.previews or name in ("sheet", "encoding"):
        show_first_rows(workspace, work)
        return "data"
    _start(workspace, work)
    return "fit"
