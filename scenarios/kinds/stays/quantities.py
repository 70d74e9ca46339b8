"""What a planner asks of a stay. Unlike a Coxian's rates, these are the same for every form of it."""

from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd

from sim.core.errors import InputError, suggest
from sim.core.spec import Array, Positive
from sim.core.uncertainty import Link, interval_table
from sim.models.stays.phase_type import PhaseType
from sim.models.stays.stay_law import StayLaw

Cases = tuple[pd.DataFrame, Array]
Targets = Positive | dict[str, Positive]
# Assumed: the usual rule for a normal approximation to a count.
FEWEST_PATIENTS = 10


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

    @property
    def times(self) -> tuple[str, str]:
        """The quantities that are not shares."""
        return "mean stay", self.target_name

    def rare(self, law: StayLaw, patients: float) -> list[str]:
        """The shares that too few patients fall in, or outside, for a Wald interval to be judged."""
        shares = {name: p for name, p in self.of(law).items() if name not in self.times}
        return [name for name, p in shares.items() if patients * min(p, 1 - p) < FEWEST_PATIENTS]

    def intervals(self, model: PhaseType) -> pd.DataFrame:
        values = self.of(model.law_over(*self.mix))
        links: list[Link] = ["log" if name in self.times else "logit" for name in values]
        near = float(model.law_over(*self.rough_mix).quantile(self.compliance, values[self.target_name]))
        se = model.intervals(lambda moved: self.of(moved.law_over(*self.rough_mix), near))["se"]
        # An exit that nobody took is on the boundary, and not known to be impossible.
        return interval_table(pd.Series(values), se.where(se > 0).to_numpy(), links)
