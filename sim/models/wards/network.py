"""A network of wards, and the classes of patients who pass through it."""

import datetime
from collections.abc import Collection, Iterable, Iterator
from typing import Literal, Self

from pydantic import Field, model_validator

from sim.core.errors import InputError, suggest
from sim.core.keys import join_key
from sim.core.spec import Spec
from sim.models.model import Model, Slot
from sim.models.wards.arrivals import Arrivals
from sim.models.wards.beds import UNLIMITED
from sim.models.wards.care import HOME, Care, Names
from sim.models.wards.discharges import Delay
from sim.models.wards.drift import Drift
from sim.models.wards.periods import Period, RunDays
from sim.models.wards.routes import (
    A_PLACE,
    check_care,
    check_exits,
    check_pathway,
    onward_routes,
    reached,
    require,
)
from sim.models.wards.timetable import Intensity
from sim.models.wards.waiting_list import WaitingList
from sim.models.wards.ward import Pool, Ward

MAX_WARDS = 100
MAX_CLASSES = 100
A_CLASS = "a class under `arrivals`"


class Pathway(Spec):
    """The keys that a network and a capacity scenario share."""

    arrivals: dict[str, Arrivals] = Field(min_length=1, max_length=MAX_CLASSES)
    """The classes of patients, by name."""
    wards: dict[str, Ward] = Field(min_length=1, max_length=MAX_WARDS)
    """The wards, by name."""
    pools: dict[str, Pool] = Field(default_factory=dict, max_length=MAX_WARDS)
    """Beds that several wards share, by name."""
    waiting_lists: dict[str, WaitingList] = Field(default_factory=dict, max_length=MAX_CLASSES)
    """Lists for planned admissions, by name."""
    drifts: dict[str, Drift] = Field(default_factory=dict, max_length=MAX_CLASSES)
    """Levels of demand that drift, by name. A class follows the one that its `drift` names."""
    delays: dict[str, Delay] = Field(default_factory=dict)
    """By destination, the wait after being ready to go. One before a ward with limited beds is left out."""
    exits: Names = ()
    """Destinations that end the pathway, besides `home` and the exits of phase-type stays."""
    start: datetime.date | None = None
    """The date of day 0. It is needed if any other key holds a date."""

    def intensity(self, group: str, run: RunDays) -> Intensity:
        """The mean rate at which the class `group` arrives through a run."""
        arrivals = self.arrivals[group]
        return arrivals.intensity(*run, self.drifts[arrivals.drift] if arrivals.drift else None)

    def delays_in_force(self) -> dict[str, Delay]:
        """The delays, but for those before a ward with limited beds: there the simulation makes the wait."""
        limited = {name for name, ward in self.wards.items() if ward.beds != UNLIMITED}
        return {place: delay for place, delay in self.delays.items() if place not in limited}

    def follows_calendar(self) -> bool:
        """Whether visits depend on the date, on a delay or on the ward before."""
        for ward in self.wards.values():
            remembers = any(care.next_after for care in (ward, *ward.classes.values()))
            if ward.stay_monthly or ward.discharges or remembers:
                return True
        return bool(self.delays)

    def cares(self) -> Iterator[tuple[str, str, Care]]:
        """Each class, each ward that has a stay for it, and its care there."""
        for group in self.arrivals:
            for name, ward in self.wards.items():
                care = ward.care(group)
                if care.stay:
                    yield group, name, care

    def places(self) -> list[str]:
        """The wards, and then every way out."""
        places = [*self.wards, HOME, *self.exits]
        for _, _, care in self.cares():
            if care.stay and care.stay.model:
                places += care.stay.model.exits
        return list(dict.fromkeys(places))

    def unreachable(self, occupied: Iterable[str] = ()) -> list[str]:
        """The wards that no route or overflow leads to, from the arrivals or from the wards `occupied`."""
        occupied = list(occupied)
        used = set(occupied)
        for group, arrivals in self.arrivals.items():
            first = [ward for ward, share in arrivals.to.items() if share]
            for name in reached([*first, *occupied], onward_routes(self.wards, group)):
                if name in self.wards:
                    used.update([name, *(self.wards[name].care(group).overflow or ())])
            if used.issuperset(self.wards):
                break
        return [name for name in self.wards if name not in used]

    def cautions(self, occupied: Iterable[str] = ()) -> list[str]:
        """What is allowed but is probably a slip, in sentences. `occupied` names the wards of a census."""
        found = []
        for name in self.unreachable(occupied):
            found.append(f"No patient can reach the ward '{name}'. Name it in a `to`, `next` or `overflow`.")
        for name, ward in self.wards.items():
            if ward.move_back and not any(care.overflow for care in (ward, *ward.classes.values())):
                found.append(f"The ward '{name}' has `move_back` but no `overflow`, so it has no outliers.")
        return found

    @model_validator(mode="after")
    def _connected(self) -> Self:
        self._check_names()
        self._check_lists()
        self._check_periods()
        places = dict.fromkeys(self.places())
        self._check_calendar(places)
        for name in self.wards:
            self._check_used(name)
            for group in self.arrivals:
                check_care(name, self.wards, group, places)
        for _, name, care in self.cares():
            check_exits(name, care, self.wards, self.exits)
        for group, arrivals in self.arrivals.items():
            check_pathway(group, [ward for ward, share in arrivals.to.items() if share], self.wards)
        return self

    def _check_calendar(self, places: Collection[str]) -> None:
        for group, arrivals in self.arrivals.items():
            if arrivals.drift:
                require(
                    join_key(["arrivals", group, "drift"]), [arrivals.drift], self.drifts, "one of `drifts`"
                )
            if arrivals.holidays and self.start is None:
                remedy = "Add `start`, the date of day 0, at the top of the file."
                raise InputError("it has dates.", remedy, key=join_key(["arrivals", group, "holidays"]))
        require("delays", self.delays, places, A_PLACE)
        for place, delay in self.delays.items():
            require(join_key(["delays", place, "by_ward"]), delay.by_ward, self.wards, "a ward")
        for name, ward in self.wards.items():
            for times in ward.discharges:
                require(join_key(["wards", name, "discharges"]), times.to, places, A_PLACE)

    def _check_names(self) -> None:
        for name in (*self.exits, *self.pools):
            if name in self.wards:
                raise InputError(f"'{name}' names a ward, and also an exit or a pool.", "Rename one.")
        for name, pool in self.pools.items():
            require(join_key(["pools", name, "wards"]), pool.wards, self.wards, "a ward")
        for group, arrivals in self.arrivals.items():
            require(join_key(["arrivals", group, "to"]), arrivals.to, self.wards, "a ward")
        for name, ward in self.wards.items():
            require(join_key(["wards", name, "classes"]), ward.classes, self.arrivals, A_CLASS)
            require(join_key(["wards", name, "ring_fenced"]), ward.ring_fenced, self.arrivals, A_CLASS)

    def _check_lists(self) -> None:
        list_of: dict[str, str] = {}
        for name, waiting_list in self.waiting_lists.items():
            key = join_key(["waiting_lists", name])
            require(f"{key}.classes", waiting_list.classes, self.arrivals, A_CLASS)
            require(
                f"{key}.backlog", waiting_list.backlog, waiting_list.classes, "one of this list's classes"
            )
            for group in waiting_list.classes:
                if group in list_of:
                    problem = f"'{group}' is already on the list '{list_of[group]}'."
                    raise InputError(problem, "Name each class once, on one list.", key=f"{key}.classes")
                list_of[group] = name

    def _periods(self) -> Iterator[tuple[str, Period]]:
        """Every period, after its key."""
        dated = {"arrivals": "surges", "wards": "calendar", "pools": "calendar", "waiting_lists": "calendar"}
        for section, field in dated.items():
            for name, owner in getattr(self, section).items():
                for period in getattr(owner, field):
                    yield join_key([section, name, field]), period

    def _check_periods(self) -> None:
        for key, period in self._periods():
            if period.has_dates() and self.start is None:
                raise InputError(
                    "it has a date.", "Add `start`, the date of day 0, at the top of the file.", key=key
                )
            since, until = period.span(self.start or datetime.date.min)
            if since >= until:
                remedy = "Make `until` later than `from`. It is the first day not included."
                raise InputError("the period is empty.", remedy, key=key)

    def _check_used(self, name: str) -> None:
        """Refuse a ward that can have no patients of its own, nor anybody else's."""
        if any(self.wards[name].care(group).stay for group in self.arrivals):
            return
        for ward in self.wards.values():
            if any(name in (care.overflow or ()) for care in (ward, *ward.classes.values())):
                return
        remedy = "Add one."
        if others := [other for other in self.wards if other != name]:
            remedy += f" Or is it a misspelt ward? {suggest(name, others)}"
        raise InputError(
            "it has no `stay`, and no ward overflows into it.", remedy, key=join_key(["wards", name])
        )


class Network(Pathway, Model):
    """Wards, pools of beds, and classes of patients with their arrivals, stays and routes."""

    kind: Literal["network"] = "network"
    """The kind of model."""

    def slots(self) -> dict[str, Slot]:
        slots = []
        for group, arrivals in self.arrivals.items():
            if arrivals.rate is not None:
                slots.append(Slot(("arrivals", group, "rate"), "log"))
            if arrivals.growth:
                slots.append(Slot(("arrivals", group, "growth")))
            if arrivals.booked:
                slots.append(Slot(("arrivals", group, "booked"), "logit"))
        for name in self.drifts:
            slots += [
                Slot(("drifts", name, "variance"), "log"),
                Slot(("drifts", name, "persistence"), "logit"),
            ]
        slots += [Slot(("wards", name, "stay_scale"), "log") for name in self.wards]
        slots += [Slot(("delays", place, "scale"), "log") for place in self.delays]
        return {".".join(map(str, slot.path)): slot for slot in slots}
