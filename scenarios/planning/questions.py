"""A network, and all that a planner asks of it."""

from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from scenarios.planning import what_ifs
from scenarios.planning.goals import FALL_WITH_BEDS, Expected, Goal, Precision
from scenarios.planning.measures import EVERYWHERE, MEASURES, OF_TARGETS, QUANTILES, impossible
from scenarios.planning.variant import Variant
from scenarios.planning.what_ifs import BASE, MAX_WHAT_IFS
from sim.core.errors import InputError
from sim.core.spec import NonNegative, Positive
from sim.models.wards.beds import MAX_BEDS
from sim.models.wards.routes import require
from sim.models.wards.targets import Target

MAX_TARGETS = 100


class Questions(Variant):
    """The base case, the period, the what-ifs, and the targets and goals."""

    days: Positive | None = None
    """The days that are reported: five years by default, or as long as a replayed file lasts."""
    warm_up: NonNegative | None = None
    """The days that are run before those, from empty. Chosen from pilot runs if it is not given."""
    targets: dict[str, Target] = Field(default_factory=dict, max_length=MAX_TARGETS)
    """Times within which patients should be admitted or leave, by name."""
    find_beds: dict[str, Goal] = Field(default_factory=dict)
    """By ward, the goal that its beds must meet."""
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
        for ward, goal in self.find_beds.items():
            self._check_goal(ward, goal, variants[BASE])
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

    def _check_goal(self, ward: str, goal: Goal, base: Variant) -> None:
        key = f"find_beds.{ward}"
        require("find_beds", [ward], self.wards, "a ward")
        choices = [
            name for name in self._measures(ward) if name in FALL_WITH_BEDS or name.startswith("p_met.")
        ]
        require(f"{key}.measure", [goal.measure], choices, "a measure that beds can be found for")
        if goal.group:
            require(f"{key}.class", [goal.group], self.arrivals, "a class")
            if goal.measure in ("utilisation", "p_delay", "p_demand_full"):
                raise InputError(f"{goal.measure} is for a whole ward.", "Remove it.", key=f"{key}.class")
        needed_key = impossible(base.with_beds({ward: MAX_BEDS}), ward).get(goal.measure)
        if needed_key:
            raise InputError(
                f"{goal.measure} is 0 here with any number of beds.",
                f"Give wards.{ward} {needed_key}, or choose another measure.",
                key=key,
            )

    def _check_measure(self, key: str, ward: str, measure: str) -> None:
        require(f"{key}.ward", [ward], [*self.wards, *self.pools, EVERYWHERE], "a ward")
        require(f"{key}.measure", [measure], self._measures(ward), "a mean or a share")

    def _measures(self, ward: str) -> list[str]:
        names = [measure for measure in MEASURES if measure not in QUANTILES]
        for name, target in self.targets.items():
            if target.ward == ward:
                names += [f"{measure}.{name}" for measure in OF_TARGETS]
        return names
