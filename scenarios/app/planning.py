"""What the user can do to a plan. Each action changes plan.toml only if the scenario then loads."""

import copy
import datetime
import shutil
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from scenarios.app.fields import Field, schema_of
from scenarios.app.jobs import QueuedJob
from scenarios.app.plan_forms import FIRST_WARD, PARTS, WHAT_IFS, PlanForm, PlannedHospital, described_change
from scenarios.app.work import FIRST_LOOK, FIT, PLAN, Work
from scenarios.app.workspace import Workspace
from scenarios.kinds.hospital.plan import winter_goal
from scenarios.loading import load_beside
from sim.core.errors import InputError
from sim.core.keys import join_key, split_key, with_changes

FIRST_LOOK_REPLICATIONS = 6
SEARCHES = ("find_beds", "find_slots", "bed_search", "precision")
SETTINGS = {
    "title": "Title",
    "days": "Days ahead",
    "replications": "Runs of the simulation",
    "currency": "Currency",
}
HOME = "home"

Typed = Mapping[str, str]


def _fault(work: Work, plan: dict[str, Any]) -> InputError | None:
    try:
        load_beside(work.folder, plan)
    except InputError as error:
        return error
    return None


def _save(work: Work, plan: dict[str, Any]) -> None:
    """Keep the change, unless it is at fault. A plan that a new extract has broken can still be mended."""
    fault = _fault(work, plan)
    if fault and str(fault) != str(_fault(work, work.read(PLAN))):
        raise fault
    work.write(PLAN, plan)


def _without(plan: dict[str, Any], key: str) -> dict[str, Any]:
    """A copy of the plan without this key or item, nor any table or list that is left empty."""
    plan = copy.deepcopy(plan)
    path = split_key(key)
    holders: list[Any] = [plan]
    for part in path[:-1]:
        holders.append(holders[-1][int(part)] if isinstance(holders[-1], list) else holders[-1].get(part, {}))
    for holder, part in reversed(list(zip(holders, path, strict=True))):
        if isinstance(holder, list):
            del holder[int(part) : int(part) + 1]
        else:
            holder.pop(part, None)
        if holder:
            break
    return plan


def _filled(form: PlanForm, hospital: PlannedHospital, typed: Typed) -> tuple[str, Any]:
    """The key that a form sets, and its value."""
    for each in (form.subject_field(hospital), *form.fields(hospital)):
        if each.required and not typed.get(each.name, "").strip():
            raise InputError("this is empty.", "Fill it in.", key=each.name)
    subject = typed["subject"].strip()
    if form.among is None and ('"' in subject or subject in hospital.names(split_key(form.key)[0])):
        raise InputError("this name is taken, or has quotes in it.", "Choose another.", key="subject")
    return form.key_for(subject), form.value(hospital, typed)


def arrivals_field() -> Field:
    """The one field that the first ward's form has besides the ward's own."""
    return replace(schema_of("capacity").field("arrivals.any.rate", "rate", "Arrivals a day"), required=True)


def first_ward_form(work: Work) -> PlanForm:
    """Stays that were fitted to a file need not be described."""
    if not work.has_results(FIT):
        return FIRST_WARD
    labels = {name: label for name, label in FIRST_WARD.labels.items() if not name.startswith("stay.")}
    return replace(FIRST_WARD, labels=labels)


def begin_pathway(workspace: Workspace, work: Work, typed: Typed) -> None:
    """A plan of one ward and one class of patients."""
    key, ward = _filled(first_ward_form(work), PlannedHospital({}, {}), typed)
    ward.setdefault("stay", {"file": "model.toml"})
    arrivals = {"rate": arrivals_field().parse(typed.get("rate", "")) or "", "to": split_key(key)[1]}
    plan = {
        "kind": "capacity",
        "start": datetime.date.today(),
        "days": 365,
        "arrivals": {"patients": arrivals},
    }
    _save(work, with_changes(plan, {key: ward}))


def add_part(workspace: Workspace, work: Work, typed: Typed) -> None:
    """A goal, a ward, a class of patients or a waiting list."""
    form, hospital = PARTS[typed["form"]], PlannedHospital.of(work)
    key, value = _filled(form, hospital, typed)
    if form.holds == "list":
        table, subject = split_key(key)
        earlier = hospital.plan.get(table, {}).get(subject, [])
        value = [*(earlier if isinstance(earlier, list) else [earlier]), value]
    _save(work, with_changes(hospital.plan, {key: value}))


def add_what_if(workspace: Workspace, work: Work, typed: Typed) -> None:
    """A change, in a new what-if or in the one whose name is given."""
    form, hospital = WHAT_IFS[typed["form"]], PlannedHospital.of(work)
    key, value = _filled(form, hospital, typed)
    name = typed.get("name", "").strip() or described_change(key, value)
    changes = hospital.plan.setdefault("what_if", {}).setdefault(name.replace('"', "'"), {})
    changes[key] = [*changes.get(key, []), value] if form.holds == "list" else value
    _save(work, hospital.plan)


def remove(workspace: Workspace, work: Work, typed: Typed) -> None:
    """Take a key out of the plan."""
    _save(work, _without(work.read(PLAN), typed["key"]))


def set_keys(workspace: Workspace, work: Work, typed: Typed) -> None:
    """Give keys the values that were typed for them. An empty field takes its key out."""
    plan = work.read(PLAN)
    for key, text in typed.items():
        if key == "form":
            continue
        value = schema_of("capacity").field(key, key).parse(text)
        if value is None and split_key(key)[-1] == "beds":
            value = "unlimited"
        plan = _without(plan, key) if value is None else with_changes(plan, {key: value})
    _save(work, plan)


def set_route(workspace: Workspace, work: Work, typed: Typed) -> None:
    """Send a share of one ward's patients on to another. The rest go home."""
    plan, ward = work.read(PLAN), typed["subject"]
    share = Field("share", "", "", "number").parse(typed.get("share", ""))
    if not isinstance(share, int | float) or not 0 <= share <= 1:
        raise InputError("this is not a share.", "Write 25% as 0.25.", key="share")
    onward = {**plan["wards"][ward].get("next", {}), typed["to"]: share}
    onward = {place: each for place, each in onward.items() if each and place != HOME}
    onward[HOME] = max(round(1 - sum(onward.values()), 9), 0)
    _save(work, with_changes(plan, {join_key(["wards", ward, "next"]): onward}))


def adopt_fit(work: Work) -> None:
    """Put a fit's model, and a twin's census, beside the plan. Beds, goals and what-ifs stay as they were."""
    results = work.folder / FIT
    if not (results / "model.toml").is_file():
        return
    shutil.copy(results / "model.toml", work.folder)
    offered = Work(results, "", "hospital").read(PLAN)
    if not offered:
        return
    shutil.copy(results / offered["census"]["file"], work.folder)
    plan = work.read(PLAN)
    if "network" not in plan:
        start = datetime.date.fromisoformat(str(work.read("model")["start"]))
        work.write(PLAN, offered | {"find_beds": {"*": [winter_goal(start)]}})
        return
    wards = {name: plan["wards"].get(name, ward) for name, ward in offered["wards"].items()}
    work.write(PLAN, plan | {"wards": wards})


def run_plan(workspace: Workspace, work: Work, typed: Typed) -> str:
    """A first look from a few replications, and then the whole plan with its searches."""
    workspace.jobs.cancel(work)
    plan = work.read(PLAN)
    load_beside(work.folder, plan)
    first_look = {key: value for key, value in plan.items() if key not in SEARCHES}
    work.write(FIRST_LOOK, first_look | {"replications": FIRST_LOOK_REPLICATIONS})
    work.forget_results(FIRST_LOOK)
    workspace.jobs.add(
        QueuedJob(work, "Taking a first look", "run", (FIRST_LOOK, f"{FIRST_LOOK}.toml", False), PLAN)
    )
    workspace.jobs.add(
        QueuedJob(
            work,
            "Running the plan",
            "run",
            (PLAN, f"{PLAN}.toml"),
            PLAN,
            lambda _: work.forget_results(FIRST_LOOK),
        )
    )
    return "results"
