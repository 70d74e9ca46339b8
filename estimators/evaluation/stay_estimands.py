"""What a refit of stays is judged on. Unlike a Coxian's rates, these are the same for every form of a law."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import pandas as pd

from estimators.evaluation.recorded_law import Cases
from estimators.evaluation.stay_figures import targets_by_exit
from sim.core.uncertainty import Link, interval_table
from sim.models.stays.model import StayModel
from sim.models.stays.stay_law import StayLaw, Targets

# Where no targets are given, each exit's is what this share of its patients meet.
USUAL_COMPLIANCE = 0.8


@dataclass(frozen=True)
class StayEstimands:
    """Mean stay, exit shares, compliance and the implied target, over a case mix."""

    mix: Cases
    rough_mix: Cases
    """Enough for a standard error, which takes an evaluation for every parameter."""
    exits: tuple[str, ...]
    targets: Mapping[str, float]
    compliance: float

    @classmethod
    def for_truth(cls, model: StayModel, targets: Targets | None, compliance: float) -> Self:
        """Over a true model's own case mix, and the exits that anyone takes."""
        law = model.law()
        taken = tuple(exit for exit, share in law.exit_shares().items() if share > 0)
        if not targets:
            usual = {exit: law.given(exit=exit).quantile(USUAL_COMPLIANCE) for exit in taken}
            targets = {exit: float(f"{days:.2g}") for exit, days in usual.items()}
        by_exit = targets_by_exit(targets, model.exits)
        return cls(model.cases(), model.cases(points=6), taken, by_exit, compliance)

    @property
    def target_name(self) -> str:
        """The name of the implied target."""
        return f"target for {100 * self.compliance:.4g}%"

    def shares(self, law: StayLaw) -> dict[str, float]:
        """Those that are shares of all patients. An exit that nobody took is not in a fitted model."""
        table = law.compliance({exit: days for exit, days in self.targets.items() if exit in law.exits})
        shares = {}
        if len(self.exits) > 1:
            shares = {f"share to {exit}": table["share"].get(exit, 0) for exit in self.exits}
        for exit, days in self.targets.items():
            shares[f"{exit} within {days:g} days"] = table["met"].get(exit, 0)
        return shares

    def values(self, law: StayLaw, near: float | None = None) -> dict[str, float]:
        """Every estimand under a law. `near` is a guess at the implied target."""
        target = float(law.quantile(self.compliance, near))
        return {"mean stay": law.mean(), self.target_name: target} | self.shares(law)

    def intervals(self, model: StayModel) -> pd.DataFrame:
        """`estimate`, `se`, `low` and `high` under a fitted model."""
        values = self.values(model.law_over(*self.mix))
        links: list[Link] = ["log" if name in ("mean stay", self.target_name) else "logit" for name in values]
        near = float(model.law_over(*self.rough_mix).quantile(self.compliance, values[self.target_name]))
        se = model.intervals(lambda moved: self.values(moved.law_over(*self.rough_mix), near))["se"]
        # An exit that nobody took is on the boundary, and not known to be impossible.
        return interval_table(pd.Series(values), se.where(se > 0).to_numpy(), links)
