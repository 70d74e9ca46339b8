"""The keys of a capacity scenario."""

from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import pandas as pd
from pydantic import Field, model_validator

from scenarios.kinds.capacity.questions import (
    BASE,
    EVERYWHERE,
    GOALS,
    MEASURES,
    OF_TARGETS,
    QUANTILES,
    Expected,
    Goal,
    Precision,
    Target,
    impossible,
)
from scenarios.kinds.capacity.sources import Census, Source
from scenarios.kinds.capacity.what_ifs import MAX_WHAT_IFS, expand, swept
from scenarios.report.outcome import Outcome
from scenarios.scenario import Scenario
from sim.core.errors import InputError
from sim.core.keys import with_changes
from sim.core.spec import NonNegative, Positive
from sim.core.streams import Streams
from sim.models.wards.network import MAX_CLASSES, Pathway, require
from sim.models.wards.timetable import MAX_BEDS

if TYPE_CHECKING:
    from scenarios.execution.runner import Runner


class Variant(Pathway):
    """All that a what-if can change."""

    arrivals: dict[str, Source] = Field(min_length=1, max_length=MAX_CLASSES)  # type: ignore[assignment]
    census: Census | None = None

    @model_validator(mode="after")
    def _census_fits(self) -> Self:
        for ward, by_class in self.census.days.items() if self.census else ():
            require("census.days", [ward], self.wards, "a ward")
            require(f"census.days.{ward}", by_class, self.arrivals, "a class under `arrivals`")
        return self

    def with_beds(self, ward: str, beds: int) -> "Variant":
        return self.replace(wards=self.wards | {ward: self.wards[ward].replace(beds=beds)})


class CapacityScenario(Variant, Scenario):
    kind: Literal["capacity"] = "capacity"
    title: str = "A plan for beds"
    days: Positive | None = None
    """The period that is reported: five years by default, or as long as a replayed file lasts."""
    warm_up: NonNegative | None = None
    """Chosen from a pilot run if it is not given."""
    targets: dict[str, Target] = Field(default_factory=dict, max_length=100)
    find_beds: dict[str, Goal] = Field(default_factory=dict)
    precision: Precision | None = None
    control_variates: bool = True
    what_if: dict[str, dict[str, Any]] = Field(default_factory=dict, max_length=MAX_WHAT_IFS)
    sweep: dict[str, Annotated[list[Any], Field(min_length=1)]] = Field(default_factory=dict)
    expect: tuple[Expected, ...] = ()

    def variants(self) -> dict[str, Variant]:
        """The base case, and then each what-if and each point of the sweep."""
        data = {key: value for key, value in self.to_data().items() if key in Variant.model_fields}
        variants = {BASE: Variant.parse(data)}
        for name, changes in [*self.what_if.items(), *swept(self.sweep).items()]:
            key = f'what_if."{name}"' if name in self.what_if else "sweep"
            if name in variants:
                raise InputError(f"{key}: the name '{name}' is taken. Choose another.")
            try:
                variants[name] = Variant.parse(with_changes(data, expand(changes, data)))
            except ValueError as error:
                raise InputError(f"{key} ({', '.join(changes)}): {error}") from None
        return variants

    @model_validator(mode="after")
    def _answerable(self) -> Self:
        variants = self.variants()
        if self.warm_up and any(variant.census for variant in variants.values()):
            raise ValueError("warm_up: a run that starts from a census has none. Remove it.")
        if len({variant.census is None for variant in variants.values()}) > 1:
            raise ValueError("what_if: a what-if has a census and the base case has none. Give it one too.")
        for name, target in self.targets.items():
            require(f"targets.{name}.ward", [target.ward], self.wards, "a ward")
            require(f"targets.{name}.class", filter(None, [target.group]), self.arrivals, "a class")
            onward = [
                to for _, ward, care in self.cares() if ward == target.ward for to in care.destinations()
            ]
            require(
                f"targets.{name}.destination", filter(None, [target.destination]), onward, "a way out of it"
            )
        for ward, goal in self.find_beds.items():
            key = f"find_beds.{ward}"
            require("find_beds", [ward], self.wards, "a ward")
            require(f"{key}.class", filter(None, [goal.group]), self.arrivals, "a class")
            choices = [name for name in self._measures(ward) if name in GOALS or name.startswith("p_met.")]
            require(f"{key}.measure", [goal.measure], choices, "a measure that beds can be found for")
            if goal.group and goal.measure in ("utilisation", "p_delay", "p_demand_full"):
                raise ValueError(f"{key}.class: {goal.measure} is for a whole ward. Remove it.")
            if remedy := impossible(variants[BASE].with_beds(ward, MAX_BEDS), ward).get(goal.measure):
                raise ValueError(
                    f"{key}: {goal.measure} is 0 here with any number of beds. "
                    f"Give wards.{ward} {remedy}, or choose another measure."
                )
        for key, asked in [("precision", self.precision), *(("expect", each) for each in self.expect)]:
            if asked:
                require(f"{key}.ward", [asked.ward], [*self.wards, *self.pools, EVERYWHERE], "a ward")
                require(f"{key}.measure", [asked.measure], self._measures(asked.ward), "a mean or a share")
        require("expect.what_if", [each.what_if for each in self.expect], variants, "a what-if")
        return self

    def _measures(self, ward: str) -> list[str]:
        targets = [name for name, target in self.targets.items() if target.ward == ward]
        return [
            *(m for m in MEASURES if m not in QUANTILES),
            *(f"{m}.{t}" for t in targets for m in OF_TARGETS),
        ]

    def run(self, runner: "Runner") -> Outcome:
        from scenarios.kinds.capacity.findings import investigate
        from scenarios.kinds.capacity.report import outcome

        return outcome(investigate(self, runner))

    def simulate(self, streams: Streams) -> dict[str, pd.DataFrame]:
        from scenarios.kinds.capacity.horizon import Horizon
        from sim.wards.tables import visits_table

        run = Horizon.of(self, self.variants()).run(self.variants()[BASE])
        return {"visits": visits_table(run.plan, run.flow(streams)[0])}
