"""A network, and all that a planner asks of it."""

import datetime
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from scenarios.planning import what_ifs
from scenarios.planning.goals import FALL_WITH_BEDS, BedSearch, Expected, Goal, Precision, SlotGoal
from scenarios.planning.measures import EVERYWHERE, MEASURES, OF_TARGETS, QUANTILES, impossible
from scenarios.planning.variant import Variant
from scenarios.planning.what_ifs import BASE, MAX_WHAT_IFS
from sim.core.errors import InputError
from sim.core.spec import NonNegative, Positive
from sim.models.wards.beds import MAX_BEDS
from sim.models.wards.network import Network, Pathway
from sim.models.wards.routes import require
from sim.models.wards.targets import Target

MAX_TARGETS = 100
EVERY_WARD = "*"


class Questions(Variant):
    """The base case, the period, the what-ifs, and the targets and goals."""

    network: Network | None = None
    """A network to start from, as `{ file = "model.toml" }`. The scenario's own keys are laid over it."""
    days: Positive | None = None
    """The days that are reported: five years by default, or as long as a replayed file lasts."""
    warm_up: NonNegative | None = None
    """The days that are run before those, from empty. Chosen from pilot runs if it is not given."""
    targets: dict[str, Target] = Field(default_factory=dict, max_length=MAX_TARGETS)
    """Times within which patients should be admitted or leave, by name."""
    find_beds: dict[str, Goal | Annotated[tuple[Goal, ...], Field(min_length=1)]] = Field(
        default_factory=dict
    )
    """By ward, the goal or goals that its beds must meet. `"*"` is every other ward that the goal fits."""
    bed_search: BedSearch = Field(default_factory=BedSearch)
    """Whether to seek the fewest beds, the least cost, or the best split of a fixed number."""
    find_slots: dict[str, SlotGoal] = Field(default_factory=dict)
    """By waiting list, the standard that its slots must reach, and by when."""
    precision: Precision | None = None
    """Add replications until one measure is known this closely."""
    control_variates: bool = True
    """Whether to narrow the intervals with statistics of the same patients whose means are known."""
    what_if: dict[str, dict[str, Any]] = Field(default_factory=dict, max_length=MAX_WHAT_IFS)
    """By name, changes to compare with the base case, such as `"wards.acute.beds" = 12`."""
    sweep: dict[str, Annotated[list[Any], Field(min_length=1)]] = Field(default_factory=dict)
    """Values for some keys. Every combination becomes a what-if."""
    expect: tuple[Expected, ...] = ()
    """Figures from elsewhere that the run must reproduce."""

    @classmethod
    def from_shorthand(cls, data: Any) -> Any:
        """The keys of a `network` become the scenario's, but for those that it gives itself."""
        if isinstance(data, dict) and data.get("network") is not None:
            try:
                network = Network.parse(data["network"])
            except InputError as error:
                raise error.within(key="network") from None
            inherited = {
                key: value for key, value in network.to_data().items() if key in Pathway.model_fields
            }
            own = {key: value for key, value in data.items() if key in Pathway.model_fields}
            data = data | what_ifs.merged(inherited, own) | {"network": network}
        return super().from_shorthand(data)

    def goals(self) -> list[tuple[str, Goal]]:
        """Each searched ward with each of its goals."""
        found = []
        for ward in self.wards:
            given = self.find_beds.get(ward, self.find_beds.get(EVERY_WARD, ()))
            for goal in (given,) if isinstance(given, Goal) else given:
                if ward in self.find_beds or self._fits(goal, ward):
                    # With one class, its figures are the ward's.
                    found.append((ward, goal if len(self.arrivals) > 1 else goal.replace(**{"class": None})))
        return found

    def _fits(self, goal: Goal, ward: str) -> bool:
        has_own_patients = any(self.wards[ward].care(group).stay for group in self.arrivals)
        return has_own_patients and goal.measure in self._measures(ward) and not self._lacks(goal, ward)

    def _lacks(self, goal: Goal, ward: str) -> str | None:
        """The key without which a goal's measure is 0, however few beds the searched wards have."""
        searched = self.wards if EVERY_WARD in self.find_beds else self.find_beds
        limited = {
            name: each.model_copy(update={"beds": MAX_BEDS})
            for name, each in self.wards.items()
            if name == ward or (name in searched and each.stay)
        }
        return impossible(self.model_copy(update={"wards": self.wards | limited}), ward).get(goal.measure)

    def variants(self) -> dict[str, Variant]:
        """The base case, and then each what-if and each point of the sweep."""
        data = {key: value for key, value in self.to_data().items() if key in Variant.model_fields}
        variants = {BASE: Variant.parse(data)}
        for name, changes in [*self.what_if.items(), *what_ifs.swept(self.sweep).items()]:
            key = f'what_if."{name}"' if name in self.what_if else "sweep"
            if name in variants:
                raise InputError(f"the name '{name}' is taken.", "Choose another.", key=key)
            try:
                variants[name] = Variant.parse(what_ifs.changed(data, changes))
            except InputError as error:
                fault = ": ".join(filter(None, [error.place(), error.key, error.marked_problem]))
                problem = f"with its changes ({', '.join(changes)}), {fault}"
                raise InputError(problem, error.marked_remedy, key=key) from None
        return variants

    @model_validator(mode="after")
    def _answerable(self) -> Self:
        variants = self.variants()
        have_census = {variant.census is not None for variant in variants.values()}
        if self.warm_up and any(have_census):
            raise InputError("a run that starts from a census has none.", "Remove it.", key="warm_up")
        if len(have_census) > 1:
            problem = "a what-if has a census and the base case has none."
            raise InputError(problem, "Give it one too.", key="what_if")
        for name, target in self.targets.items():
            self._check_target(f"targets.{name}", target)
        self._check_goals()
        self._check_bed_search()
        for name, slot_goal in self.find_slots.items():
            require("find_slots", [name], self.waiting_lists, "a waiting list")
            self._check_dates(f"find_slots.{name}", isinstance(slot_goal.by, datetime.date))
        if self.precision:
            self._check_measure("precision", self.precision.ward, self.precision.measure)
        for figure in self.expect:
            self._check_measure("expect", figure.ward, figure.measure)
            require("expect.what_if", [figure.what_if], variants, "a what-if")
        return self

    def _check_target(self, key: str, target: Target) -> None:
        require(f"{key}.ward", [target.ward], self.wards, "a ward")
        if target.group:
            require(f"{key}.class", [target.group], self.arrivals, "a class")
        if target.destination:
            cares = [care for _, ward, care in self.cares() if ward == target.ward]
            onward = [place for care in cares for place in care.destinations()]
            require(f"{key}.destination", [target.destination], onward, "a way out of it")

    def _check_dates(self, key: str, has_dates: bool) -> None:
        if has_dates and self.start is None:
            raise InputError(
                "it has a date.", "Add `start`, the date of day 0, at the top of the file.", key=key
            )

    def _check_goals(self) -> None:
        require("find_beds", self.find_beds, [*self.wards, EVERY_WARD], "a ward")
        goals = self.goals()
        if self.find_beds and not goals:
            raise InputError("the goal fits no ward.", "Choose another measure.", key='find_beds."*"')
        for ward, goal in goals:
            self._check_goal(ward, goal)

    def _check_bed_search(self) -> None:
        goals, total = self.goals(), self.bed_search.total
        if self.bed_search != BedSearch() and not goals:
            raise InputError("no ward has a goal.", "Add one under `find_beds`.", key="bed_search")
        wards = {ward: self.wards[ward] for ward, _ in goals}
        for name, ward in wards.items():
            if self.bed_search.minimise == "cost" and not (ward.costs and ward.costs.open_bed_day):
                remedy = f"Give wards.{name} costs = {{ open_bed_day = ... }}."
                raise InputError(f"the beds of {name} cost nothing.", remedy, key="bed_search.minimise")
        if total is None:
            return
        if any(goal.calendar for _, goal in goals):
            raise InputError(
                "a fixed total cannot follow a calendar.", "Remove either.", key="bed_search.total"
            )
        least = sum(max(sum(ward.ring_fenced.values()), 1) for ward in wards.values())
        if total < least:
            problem = f"the wards need at least {least}: one each, or those that are ring-fenced."
            raise InputError(problem, "Raise it.", key="bed_search.total")

    def _check_goal(self, ward: str, goal: Goal) -> None:
        key = f"find_beds.{ward}"
        self._check_dates(key, goal.has_dates())
        choices = [
            name for name in self._measures(ward) if name in FALL_WITH_BEDS or name.startswith("p_met.")
        ]
        require(f"{key}.measure", [goal.measure], choices, "a measure that beds can be found for")
        if goal.group:
            require(f"{key}.class", [goal.group], self.arrivals, "a class")
            if goal.measure in ("utilisation", "p_delay", "p_demand_full"):
                raise InputError(f"{goal.measure} is for a whole ward.", "Remove it.", key=f"{key}.class")
        needed_key = self._lacks(goal, ward)
        if needed_key:
            raise InputError(
                f"{goal.measure} is 0 here with any number of beds.",
                f"Give wards.{ward} {needed_key}, or choose another measure.",
                key=key,
            )

    def _check_measure(self, key: str, ward: str, measure: str) -> None:
        require(f"{key}.ward", [ward], [*self.wards, *self.pools, *self.waiting_lists, EVERYWHERE], "a ward")
        require(f"{key}.measure", [measure], self._measures(ward), "a mean or a share")

    def _measures(self, ward: str) -> list[str]:
        names = [measure for measure in MEASURES if measure not in QUANTILES]
        for name, target in self.targets.items():
            if target.ward == ward:
                names += [f"{measure}.{name}" for measure in OF_TARGETS]
        return names
