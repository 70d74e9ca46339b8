"""How many replications bring the Monte Carlo errors of some measures down to their targets."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from scenarios.checks.measures import PROPORTIONS

MARGIN = 1.05
"""A little more than the errors call for, so that the next look is usually the last."""
MOST_GROWTH = 4
"""An error from few replications is rough, so the number is raised by at most this factor at a time."""


@dataclass(frozen=True)
class ReplicationRule:
    """Run `first` replications of a setting, then more until each of `targets` is met, up to `most`."""

    first: int
    targets: Mapping[str, float] = field(default_factory=dict)
    """By measure, the largest Monte Carlo error that any estimand and method may have."""
    most: int = 0

    def shortfall(self, measures: pd.DataFrame) -> pd.Series:
        """For each row of a measure with a target, its Monte Carlo error over that target."""
        rows = measures[measures["measure"].isin(list(self.targets))]
        # A share of 0 or 1 has a Monte Carlo error of 0, however few the trials. This is Agresti and Coull's.
        trials = rows["nsim"] + 4
        share = ((rows["estimate"] * rows["nsim"] + 2) / trials).where(rows["measure"].isin(PROPORTIONS))
        mcse = np.fmax(rows["mcse"], np.sqrt(share * (1 - share) / trials))
        return (mcse / rows["measure"].map(self.targets).astype(float)).dropna()

    def wanted(self, done: int, measures: pd.DataFrame) -> int:
        """The number to have run before the next look. It is `done` once that is enough."""
        if not self.targets:
            return done
        worst = self.shortfall(measures).max()
        if not worst > 1:
            return done
        growth = min(MARGIN * worst**2, MOST_GROWTH)
        return max(done, min(math.ceil(done * growth), self.most))
