"""What the screen of beds, goals and what-ifs shows of a plan."""

import csv
import datetime
from dataclasses import replace
from typing import Any, NamedTuple

from scenarios.app.fields import Field, schema_of
from scenarios.app.plan_forms import (
    EVERY,
    PARTS,
    WHAT_IFS,
    PlanForm,
    PlannedHospital,
    described,
    described_change,
)
from scenarios.app.planning import HOME, SETTINGS, arrivals_field, first_ward_form
from scenarios.app.work import FIT, Work
from scenarios.kinds.capacity.wording import date_text, goal_text
from scenarios.planning.goals import FALL_WITH_BEDS, Goal
from sim.core.keys import join_key, split_key


class Item(NamedTuple):
    """A part of the plan that can be removed by its key."""

    key: str
    name: str
    details: list[str]


def _field(plan: dict[str, Any], key: str, label: str) -> Field:
    """The field of one key, with its present value."""
    value: Any = plan
    for part in split_key(key):
        value = value.get(part) if isinstance(value, dict) else None
    return schema_of("capacity").field(key, key, label).showing(value)


def _ward_row(hospital: PlannedHospital, ward: str) -> dict[str, Any]:
    key = join_key(["wards", ward])
    beds = _field(hospital.plan, f"{key}.beds", "Beds")
    beds = replace(beds, value=beds.value.replace("unlimited", ""), placeholder="no limit")
    fields = [beds, replace(_field(hospital.plan, f"{key}.when_full", "When it is full"), placeholder="wait")]
    fields.append(
        replace(_field(hospital.plan, f"{key}.costs.open_bed_day", "Cost of a bed-day"), placeholder="")
    )
    own = hospital.plan.get("wards", {}).get(ward, {})
    if "lognormal" in own.get("stay", {}):
        labels = PARTS["ward"].labels
        fields += [
            _field(hospital.plan, f"{key}.{name}", labels[name])
            for name in labels
            if name.startswith("stay.")
        ]
    onward = [
        f"{share:.0%} go on to {place}" for place, share in own.get("next", {}).items() if place != HOME
    ]
    return {"name": ward, "key": key, "fields": {each.label: each for each in fields}, "onward": onward}


def _goals(plan: dict[str, Any]) -> list[Item]:
    items = []
    for ward, goals in plan.get("find_beds", {}).items():
        key = join_key(["find_beds", ward])
        listed = (
            {f"{key}.{i}": goal for i, goal in enumerate(goals)} if isinstance(goals, list) else {key: goals}
        )
        name = PARTS["goal"].every if ward == EVERY else ward
        items += [Item(place, name, [goal_in_words(goal)]) for place, goal in listed.items()]
    return items


def goal_in_words(goal: dict[str, Any]) -> str:
    """A goal as the report words it. One that no form offers is shown by its keys."""
    if goal.get("measure") not in FALL_WITH_BEDS:
        return described(goal)
    parsed = Goal.parse(goal)
    return goal_text(parsed, None, _day(parsed.since), _day(parsed.until))


def _day(day: float | datetime.date | None) -> str | None:
    if day is None:
        return None
    return date_text(day) if isinstance(day, datetime.date) else f"day {day:g}"


def _mean_census(work: Work) -> dict[str, float]:
    """By ward, the mean midnight census that the fit found in the extract."""
    with (work.folder / FIT / "results.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = [row for row in csv.DictReader(file) if row.get("measure") == "mean" and row.get("observed")]
    return {row["ward"]: float(row["observed"]) for row in rows}


def _items(plan: dict[str, Any], table: str, form: PlanForm) -> list[Item]:
    return [
        Item(join_key([table, name]), name, [described(keys, form)])
        for name, keys in plan.get(table, {}).items()
    ]


def _what_ifs(plan: dict[str, Any]) -> list[Item]:
    items = []
    for name, changes in plan.get("what_if", {}).items():
        details = [described_change(key, value) for key, value in changes.items()]
        items.append(Item(join_key(["what_if", name]), name, [] if details == [name] else details))
    return items


def _forms(forms: dict[str, PlanForm], hospital: PlannedHospital) -> dict[str, tuple[str, list[Field]]]:
    return {
        name: (form.title, [form.subject_field(hospital), *form.fields(hospital)])
        for name, form in forms.items()
        if form.is_offered(hospital)
    }


def values(work: Work) -> dict[str, Any]:
    """The values of the template."""
    hospital = PlannedHospital.of(work)
    plan = hospital.plan
    if not plan:
        form = first_ward_form(work)
        return {"first_ward": [form.subject_field(hospital), arrivals_field(), *form.fields(hospital)]}
    names = tuple((ward, ward) for ward in hospital.wards())
    wards = [_ward_row(hospital, ward) for ward in hospital.wards()]
    return {
        "first_ward": None,
        "is_twin": bool(hospital.twin),
        "first_day": _day(hospital.start),
        "days": plan.get("days"),
        "mean_census": _mean_census(work) if hospital.twin else {},
        "wards": wards,
        "ward_columns": list(dict.fromkeys(label for ward in wards for label in ward["fields"])),
        "removable_wards": [Item(ward["key"], ward["name"], []) for ward in wards],
        "patients": _items(plan, "arrivals", PARTS["patients"]),
        "lists": _items(plan, "waiting_lists", PARTS["list"]),
        "goals": _goals(plan),
        "what_ifs": _what_ifs(plan),
        "what_if_forms": _forms(WHAT_IFS, hospital),
        "what_if_name": Field("name", "Name (optional)", "Use one name again to combine changes.", "text"),
        "part_forms": _forms(PARTS, hospital),
        "route": [
            Field("subject", "From", "", "choice", names, required=True),
            Field("to", "To", "", "choice", names[::-1], required=True),
            Field("share", "Share of patients", "0.25 is 25%. The rest go home.", "number", required=True),
        ],
        "settings": [_field(plan, key, label) for key, label in SETTINGS.items()],
    }
