"""A network of wards, and the classes of patients who pass through it."""

import datetime
from collections.abc import Collection, Iterable, Iterator
from numbers import Real
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from sim.core.errors import suggest
from sim.core.spec import NonNegative, Positive, Probability, Shares, Spec, normalise
from sim.models.model import Model, Slot
from sim.models.population import Population
from sim.models.stays.durations import Duration
from sim.models.wards.timetable import MAX_BEDS, BedChange, BedCount, Period, Timetable

MAX_WARDS = 100
MAX_CLASSES = 100
HOME = "home"
UNLIMITED = "unlimited"


def _all_to(data: Any) -> Any:
    return {data: 1} if isinstance(data, str) else data


def _beds(data: Any) -> Any:
    whole = (
        isinstance(data, Real)
        and not isinstance(data, bool)
        and 0 <= float(data) <= MAX_BEDS
        and data % 1 == 0
    )
    if data != UNLIMITED and not whole:
        raise ValueError(f'give a whole number from 0 to {MAX_BEDS:,}, or "{UNLIMITED}", not {data!r}.')
    return data


def _flat_or_by_exit(routes: dict[str, Any]) -> dict[str, Any]:
    nested = [isinstance(value, dict) for value in routes.values()]
    if any(nested) and not all(nested):
        raise ValueError(
            "give either a share for each destination, or destinations for each exit of the stay."
        )
    return routes if any(nested) else normalise(routes)


Route = Annotated[Shares, BeforeValidator(_all_to)]
Next = Annotated[dict[str, Probability | Route], BeforeValidator(_all_to), AfterValidator(_flat_or_by_exit)]
Names = Annotated[tuple[str, ...], BeforeValidator(lambda data: [data] if isinstance(data, str) else data)]


class Arrivals(Timetable):
    """A class of patients. Without a `rate`, their times come from a table."""

    to: Route
    priority: int | None = None
    """1 is admitted before 2, and a class with none comes last. Nobody loses a bed."""
    population: Population | None = None
    group_size: float = Field(1, ge=1)
    """The mean size of the (geometric) groups that arrive together, at the same overall rate."""


class Care(Spec):
    """What happens to patients in a ward. A class's own keys replace the ward's."""

    stay: Duration | None = None
    stay_before: dict[str, Duration] = Field(default_factory=dict)
    """A stay of its own for those bound for a destination."""
    next: Next | None = None
    when_full: Literal["wait", "turn_away"] | None = None
    overflow: Names | None = None
    """Wards whose free beds are tried, in order, before `when_full` applies."""
    patience: Duration | None = None

    @classmethod
    def from_shorthand(cls, data: Any) -> Any:
        """`when_full = "overflow"` leaves nobody waiting."""
        if not (isinstance(data, dict) and data.get("when_full") == "overflow"):
            return data
        if not data.get("overflow"):
            raise ValueError("name the ward that takes the overflow, in `overflow`.")
        return data | {"when_full": "turn_away"}

    def by_exit(self) -> bool:
        """Whether the exit of a phase-type stay decides where a patient goes."""
        shares = any(isinstance(value, float | int) for value in (self.next or {}).values())
        return bool(self.stay and self.stay.phase_type) and not shares

    def routes(self) -> list[dict[str, float]]:
        """The share to each destination: one set, or one for each exit of the stay."""
        given: dict[str, Any] = self.next or {}
        if self.by_exit() and self.stay and self.stay.phase_type:
            return [given.get(exit, {exit: 1.0}) for exit in self.stay.phase_type.exits]
        return [given or {HOME: 1.0}]

    def destinations(self) -> list[str]:
        return list(dict.fromkeys(to for route in self.routes() for to, share in route.items() if share))

    def stays(self) -> list[Duration]:
        return [stay for stay in (self.stay, *self.stay_before.values()) if stay]


class Costs(Spec):
    """In any one currency."""

    open_bed_day: NonNegative = 0
    occupied_bed_day: NonNegative = 0
    admission: NonNegative = 0
    waiting_day: NonNegative = 0
    turned_away: NonNegative = 0
    overflow: NonNegative = 0


class Beds(Spec):
    beds: Annotated[int | Literal["unlimited"], BeforeValidator(_beds)]
    calendar: tuple[BedChange, ...] = ()
    turnaround: NonNegative = 0
    """Days for which a bed is out of use after each patient."""
    costs: Costs | None = None

    @model_validator(mode="after")
    def _countable(self) -> Self:
        if self.calendar and self.beds == UNLIMITED:
            raise ValueError("`calendar` changes a number of beds. Give `beds` a number.")
        return self


class Pool(Beds):
    """Beds that several wards share, each using them when its own are full."""

    wards: Names = Field(min_length=1)


class Ward(Care, Beds):
    ring_fenced: dict[str, BedCount] = Field(default_factory=dict)
    """How many of the beds are kept for a class."""
    queue_limit: int | None = Field(None, ge=0)
    """The most who may wait without a bed."""
    wait_in_bed: bool = True
    """Whether a patient waiting to transfer here keeps the present bed."""
    stay_scale: Positive = 1
    classes: dict[str, Care] = Field(default_factory=dict)

    def care(self, group: str) -> Care:
        """The keys that hold for one class."""
        own = self.classes.get(group, Care())
        keys = {key: getattr(self, key) for key in Care.model_fields}
        # The ward's stays by destination do not outlive the stay that they are exceptions to.
        keys |= {"stay_before": {}} if own.stay else {}
        return Care.model_construct(**keys | {key: value for key, value in own if value not in (None, {})})


def require(key: str, names: Iterable[str], choices: Collection[str], what: str) -> None:
    for name in names:
        if name not in choices:
            raise ValueError(f"{key}: '{name}' is not {what}. {suggest(name, choices)}")


class Pathway(Spec):
    """The keys that a network and a capacity scenario share."""

    arrivals: dict[str, Arrivals] = Field(min_length=1, max_length=MAX_CLASSES)
    wards: dict[str, Ward] = Field(min_length=1, max_length=MAX_WARDS)
    pools: dict[str, Pool] = Field(default_factory=dict, max_length=MAX_WARDS)
    exits: Names = ()
    """Destinations that end the pathway, besides `home` and the exits of phase-type stays."""
    start: datetime.date | None = None
    """The date of day 0."""

    def cares(self) -> Iterator[tuple[str, str, Care]]:
        """Each class, each ward that has a stay for it, and its care there."""
        for group in self.arrivals:
            for name, ward in self.wards.items():
                if (care := ward.care(group)).stay:
                    yield group, name, care

    def places(self) -> list[str]:
        """The wards, and then every way out."""
        models = [care.stay.phase_type for _, _, care in self.cares() if care.stay and care.stay.phase_type]
        return list(dict.fromkeys([*self.wards, HOME, *self.exits, *(e for m in models for e in m.exits)]))

    @model_validator(mode="after")
    def _connected(self) -> Self:
        for name in (*self.exits, *self.pools):
            if name in self.wards:
                raise ValueError(f"'{name}' names a ward, and also an exit or a pool. Rename one.")
        for name, pool in self.pools.items():
            require(f"pools.{name}.wards", pool.wards, self.wards, "a ward")
        for group, arrivals in self.arrivals.items():
            require(f"arrivals.{group}.to", arrivals.to, self.wards, "a ward")
        places = self.places()
        for name, ward in self.wards.items():
            self._check_ward(name, ward, places)
        for key, period in self._periods():
            if period.has_dates() and self.start is None:
                raise ValueError(f"{key} has a date. Add `start`, the date of day 0, at the top of the file.")
            since, until = period.span(self.start or datetime.date.min)
            if since >= until:
                raise ValueError(f"{key}: make `until` later than `from`. It is the first day not included.")
        for group in self.arrivals:
            self._check_routes(group)
        return self

    def _periods(self) -> Iterator[tuple[str, Period]]:
        for group, arrivals in self.arrivals.items():
            yield from ((f"arrivals.{group}.surges", surge) for surge in arrivals.surges)
        for section in ("wards", "pools"):
            for name, beds in getattr(self, section).items():
                yield from ((f"{section}.{name}.calendar", change) for change in beds.calendar)

    def _check_ward(self, name: str, ward: Ward, places: list[str]) -> None:
        key, others = f"wards.{name}", [other for other in self.wards if other != name]
        require(f"{key}.classes", ward.classes, self.arrivals, "a class under `arrivals`")
        require(f"{key}.ring_fenced", ward.ring_fenced, self.arrivals, "a class under `arrivals`")
        if ward.beds != UNLIMITED and sum(ward.ring_fenced.values()) > int(ward.beds):
            raise ValueError(f"{key}.ring_fenced keeps more beds than the ward's {ward.beds}. Lower it.")

        lent = (
            care.overflow or () for host in self.wards.values() for care in (host, *host.classes.values())
        )
        if not any(ward.care(group).stay for group in self.arrivals) and not any(name in to for to in lent):
            advice = f" Or is it a misspelt ward? {suggest(name, others)}" if others else ""
            raise ValueError(f"{key} has no `stay`, and no ward overflows into it. Add one.{advice}")
        for group in self.arrivals:
            care, own = ward.care(group), ward.classes.get(group, Care())
            at = {
                k: f"{key}.classes.{group}.{k}" if getattr(own, k) else f"{key}.{k}"
                for k in Care.model_fields
            }
            require(at["overflow"], care.overflow or (), others, "another ward")
            if care.patience and care.patience.phase_type:
                raise ValueError(f"{at['patience']} cannot be phase-type. Choose another law.")
            if not care.stay:
                continue
            if care.by_exit() and care.stay.phase_type:
                require(at["next"], care.next or (), care.stay.phase_type.exits, "an exit of the stay")
                if care.stay_before:
                    raise ValueError(f"{at['stay_before']} needs shares in `next`. Add them, or remove it.")
            elif any(isinstance(value, dict) for value in (care.next or {}).values()):
                raise ValueError(
                    f"{at['next']}: only a phase-type stay has exits. Give a share for each place."
                )
            for route in care.routes():
                require(at["next"], route, places, "a ward, `home`, or one of `exits`")
            require(at["stay_before"], care.stay_before, places, "a ward, `home`, or one of `exits`")

    def _check_routes(self, group: str) -> None:
        onward = {
            name: care.destinations() for name, ward in self.wards.items() if (care := ward.care(group)).stay
        }
        sent = [to for to, share in self.arrivals[group].to.items() if share]
        for name in sent:
            if name in self.wards and name not in onward:
                raise ValueError(f"wards.{name}.stay is missing, and '{group}' patients go there. Add it.")
            sent += [to for to in onward.get(name, ()) if to not in sent]
        trapped = set(onward)
        while leavers := {name for name in trapped if not trapped.issuperset(onward[name])}:
            trapped -= leavers
        if trapped:
            raise ValueError(
                f"wards.{min(trapped)}.next: '{group}' patients can never leave the network. "
                "Send a share to `home` or another exit."
            )


class Network(Pathway, Model):
    """Wards, pools of beds, and classes of patients with their arrivals, stays and routes."""

    kind: Literal["network"] = "network"

    def slots(self) -> dict[str, Slot]:
        return {
            f"arrivals.{group}.rate": Slot(("arrivals", group, "rate"), "log")
            for group, arrivals in self.arrivals.items()
            if arrivals.rate is not None
        }
