"""The forms that build a plan. Each names the keys that it sets; their meaning comes from the schema."""

import datetime
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from scenarios.app.fields import Field, as_text, schema_of
from scenarios.app.work import PLAN, Work
from scenarios.planning.goals import FALL_WITH_BEDS
from scenarios.planning.measures import MEASURES
from sim.core.keys import join_key, leaves, split_key, with_changes

EVERY = "*"
BACKLOG = "backlog.CLASS"
"""A waiting list's backlog is keyed by the class that its form chooses."""
Names = Callable[["PlannedHospital"], list[str]]


@dataclass(frozen=True)
class PlannedHospital:
    """A plan's keys, and those of the twin that it starts from, if it has one."""

    plan: dict[str, Any]
    twin: dict[str, Any]

    @classmethod
    def of(cls, work: Work) -> "PlannedHospital":
        plan = work.read(PLAN)
        return cls(plan, work.read("model") if "network" in plan else {})

    def names(self, table: str) -> list[str]:
        return list({**self.twin.get(table, {}), **self.plan.get(table, {})})

    def wards(self) -> list[str]:
        return self.names("wards")

    def classes(self) -> list[str]:
        return self.names("arrivals")

    def booked_classes(self) -> list[str]:
        return [name for name, arrivals in self.twin.get("arrivals", {}).items() if arrivals.get("booked")]

    @property
    def start(self) -> datetime.date | None:
        """The plan's first day, if it has dates."""
        start = self.plan.get("start") or self.twin.get("start")
        return datetime.date.fromisoformat(str(start)) if start else None


@dataclass(frozen=True)
class PlanForm:
    """`key` has `{}` for the ward, class or other thing that the form is about."""

    title: str
    key: str
    labels: Mapping[str, str]
    """The keys under `key` that it sets, or the empty key for `key` itself, and their labels."""
    subject: str
    among: Names | None = None
    """What the subject is chosen from. Without this, the user names a new one."""
    every: str = ""
    """The label of the choice that stands for all of them, if there is one."""
    required: tuple[str, ...] = ()
    holds: Literal["value", "list"] = "value"
    examples: Mapping[str, str] = field(default_factory=dict)

    def key_for(self, subject: str) -> str:
        return self.key.format(join_key([subject]))

    def is_offered(self, hospital: PlannedHospital) -> bool:
        return self.among is None or bool(self.among(hospital))

    def subject_field(self, hospital: PlannedHospital) -> Field:
        if self.among is None:
            return Field("subject", self.subject, "", "text", required=True)
        names = self.among(hospital)
        choices = [(name, name) for name in names]
        if self.every and len(names) > 1:
            choices.insert(0, (EVERY, self.every))
        return Field("subject", self.subject, "", "choice", tuple(choices), required=True)

    def fields(self, hospital: PlannedHospital) -> list[Field]:
        made = []
        for name, label in self.labels.items():
            key = f"{self.key_for('any')}.{name}".rstrip(".")
            each = schema_of("capacity").field(key, name or "value", label)
            each = replace(
                each, required=name in self.required, placeholder=self.examples.get(name, each.placeholder)
            )
            made.append(_with_choices(each, hospital))
        return made

    def value(self, hospital: PlannedHospital, typed: Mapping[str, str]) -> Any:
        """What the form gives its key."""
        values = {each.name: each.parse(typed.get(each.name, "")) for each in self.fields(hospital)}
        if "" in self.labels:
            return values["value"]
        backlog = join_key(["backlog", typed.get("classes", "")])
        given = {name.replace(BACKLOG, backlog): value for name, value in values.items() if value is not None}
        return with_changes({}, given)


def _with_choices(each: Field, hospital: PlannedHospital) -> Field:
    """A field whose choices, or whose dates, depend on the hospital."""
    if each.control == "date" and not hospital.start:
        return replace(each, control="number")
    if each.name == "measure":
        # Patients wait at a full ward unless the plan says otherwise, so the goal on waits comes first.
        choices = [(name, MEASURES[name].label) for name in dict.fromkeys(["p_wait", *FALL_WITH_BEDS])]
        return replace(each, control="choice", choices=tuple(choices), help="")
    if each.name in ("to", "classes"):
        names = hospital.wards() if each.name == "to" else hospital.classes()
        return replace(each, control="choice", choices=tuple((name, name) for name in names), help="")
    return each


def _scale(title: str, key: str, subject: str, among: Names, every: str, example: str) -> PlanForm:
    return PlanForm(title, key, {"": "Multiply by"}, subject, among, every, ("",), examples={"": example})


def _lists(hospital: PlannedHospital) -> list[str]:
    return hospital.names("waiting_lists")


def _delays(hospital: PlannedHospital) -> list[str]:
    return hospital.names("delays")


WHAT_IFS = {
    "demand": _scale(
        "Demand", "arrivals.{}.scale", "Patients", PlannedHospital.classes, "All patients", "1.05, or +5%"
    ),
    "stays": _scale(
        "Stays", "wards.{}.stay_scale", "Ward", PlannedHospital.wards, "Every ward", "0.9, or -10%"
    ),
    "delays": _scale("Delays", "delays.{}.scale", "Waiting for", _delays, "Every place", "0.5, or -50%"),
    "beds": PlanForm("Beds", "wards.{}.beds", {"": "Beds"}, "Ward", PlannedHospital.wards, required=("",)),
    "calendar": PlanForm(
        "Beds by date",
        "wards.{}.calendar",
        {"extra": "Extra beds", "from": "From", "until": "Until"},
        "Ward",
        PlannedHospital.wards,
        required=("extra",),
        holds="list",
    ),
    "escalation": PlanForm(
        "Escalation",
        "wards.{}.escalation",
        {
            "beds": "Beds that open",
            "open_when.occupancy": "Open at an occupancy of",
            "open_when.queue": "Or at a queue of",
            "bed_day_cost": "Cost of a bed-day",
        },
        "Ward",
        PlannedHospital.wards,
        required=("beds",),
        holds="list",
    ),
    "slots": PlanForm(
        "Theatre slots",
        "waiting_lists.{}.slots",
        {"": "Slots a week"},
        "Waiting list",
        _lists,
        required=("",),
    ),
    "booked": _scale(
        "Booked slots",
        "arrivals.{}.scale",
        "Patients",
        PlannedHospital.booked_classes,
        "",
        "1.2, or +20%",
    ),
}

_STAY = {"stay.lognormal.mean": "Mean stay (days)", "stay.lognormal.sd": "Spread of stays (SD, days)"}
PARTS = {
    "goal": PlanForm(
        "Add a goal",
        "find_beds.{}",
        {
            "measure": "Measure",
            "at_most": "At most",
            "nights": "On this share of nights",
            "every": "In every",
            "from": "From",
            "until": "Until",
        },
        "Ward",
        PlannedHospital.wards,
        "Every ward",
        required=("measure", "at_most"),
        holds="list",
        examples={"at_most": "5%"},
    ),
    "ward": PlanForm(
        "Add a ward",
        "wards.{}",
        {"beds": "Beds", **_STAY, "when_full": "When it is full"},
        "Name",
        required=("beds", *_STAY),
        examples={"when_full": "wait"},
    ),
    "patients": PlanForm(
        "Add patients",
        "arrivals.{}",
        {"rate": "Arrivals a day", "to": "First ward"},
        "Name",
        required=("rate", "to"),
    ),
    "list": PlanForm(
        "Add a waiting list",
        "waiting_lists.{}",
        {
            "classes": "Patients",
            "slots": "Slots a week",
            "removals": "Share removed in a week",
            f"{BACKLOG}.people": "People waiting today",
            f"{BACKLOG}.waited.exponential.mean": "Their mean wait so far (days)",
        },
        "Name",
        required=("classes", "slots"),
    ),
}
FIRST_WARD = PlanForm(
    "Describe the first ward",
    "wards.{}",
    PARTS["ward"].labels,
    "Name of the ward",
    required=PARTS["ward"].required,
    examples=PARTS["ward"].examples,
)


def described(value: Any, form: PlanForm | None = None) -> str:
    """A value of a plan in a few words, under the labels of the form that sets it."""
    if isinstance(value, list):
        return "; ".join(described(item, form) for item in value)
    if not isinstance(value, dict):
        return as_text(value)
    labels = form.labels if form else {}
    parts = []
    for path, leaf in leaves(value):
        name = ".".join((BACKLOG, *path[2:]) if path[0] == "backlog" else path)
        parts.append(f"{labels.get(name, path[-1]).lower()} {as_text(leaf)}")
    return ", ".join(parts)


def described_change(key: str, value: Any) -> str:
    """One change of a what-if, in the words of its form."""
    subject = (*split_key(key), "")[1]
    for form in WHAT_IFS.values():
        if form.key_for(subject) == key:
            whose = form.every.lower() if subject == EVERY else subject
            sign = (
                "\N{MULTIPLICATION SIGN}" if key.endswith("scale") else "to" if "" in form.labels else "with"
            )
            return f"{form.title} ({whose}) {sign} {described(value, form)}"
    return f"{key}: {described(value)}"
