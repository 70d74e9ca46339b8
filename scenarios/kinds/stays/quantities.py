"""What a planner asks of a stay. Unlike a Coxian's rates, these are the same for every form of it."""

from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd

from sim.models.errors import InputError, suggest
from sim.models.phase_type import PhaseType
from sim.models.spec import Array, Positive
from sim.models.stay_law import StayLaw
from sim.models.uncertainty import Link, interval_table

Cases = tuple[pd.DataFrame, Array]
Targets = Positive | dict[str, Positive]


def by_exit(targets: Targets, exits: tuple[str, ...]) -> dict[str, float]:
    """Targets under the model's own spelling of each exit."""
    if not isinstance(targets, Mapping):
        return dict.fromkeys(exits, targets)
    spelling = {exit.casefold(): exit for exit in exits} | {exit: exit for exit in exits}
    for name in targets:
        if name not in spelling and name.casefold() not in spelling:
            raise InputError(f"targets: '{name}' is not an exit. {suggest(name, exits)}")
    return {spelling.get(name) or spelling[name.casefold()]: days for name, days in targets.items()}


def percent(share: float) -> str:
    return f"{100 * share:.4g}%"


@dataclass(frozen=True)
class Quantities:
    """Mean stay, exit shares, compliance and the implied target, over a case mix."""

    mix: Cases
    rough_mix: Cases
    """Enough for a standard error, which takes an evaluation for every parameter."""
    exits: tuple[str, ...]
    targets: Mapping[str, float]
    compliance: float

    def of(self, law: StayLaw, near: float | None = None) -> dict[str, float]:
        # An exit that nobody took is not in a fitted model.
        table = law.compliance({exit: days for exit, days in self.targets.items() if exit in law.exits})
        shares, met = (table[column].to_dict() for column in ("share", "met"))
        values = {"mean stay": law.mean(), self.target_name: float(law.quantile(self.compliance, near))}
        values |= {f"share to {exit}": shares.get(exit, 0) for exit in self.exits if len(self.exits) > 1}
        return values | {
            f"{exit} within {days:g} days": met.get(exit, 0) for exit, days in self.targets.items()
        }

    @property
    def target_name(self) -> str:
        return f"target for {percent(self.compliance)}"

    def intervals(self, model: PhaseType) -> pd.DataFrame:
        values = self.of(model.law_over(*self.mix))
        links: list[Link] = ["log" if name in ("mean stay", self.target_name) else "logit" for name in values]
        near = float(model.law_over(*self.rough_mix).quantile(self.compliance, values[self.target_name]))
        se = model.intervals(lambda moved: self.of(moved.law_over(*self.rough_mix), near))["se"]
        return interval_table(pd.Series(values), se.to_numpy(), links)
