"""One large cohort: it shows each parameter recovered, and what a smaller cohort can pin down.

Being separate from the replications, it settles what they are checked on without regard to the verdicts.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from estimators.core.fit import Fit
from scenarios.checks.check import Check
from scenarios.checks.measuring import BIAS_IN_SE
from scenarios.checks.unchecked import LARGEST_RELATIVE_SE, Unchecked, because, imprecise, relative_errors
from sim.core.terms import INTERCEPT
from sim.models.model import Model


@dataclass(frozen=True)
class LargeCohort:
    """A fit of the truth's own structure to far more patients than a replication has."""

    truth: Model
    fit: Fit[Any]

    def _se(self, patients: float) -> pd.Series:
        """The standard errors that so many patients would give; infinite where unknown."""
        se = self.fit.bse.reindex(list(self.truth.slots())) * np.sqrt(self.fit.nobs / patients)
        return se.fillna(np.inf)

    def loose(self, patients: float) -> pd.Series:
        """The large standard errors, as shares of their parameters. An intercept is already a logarithm."""
        se = self._se(patients)
        truth = pd.Series(self.truth.parameters())
        relative = se / truth.abs().mask(truth.index.str.endswith(f".{INTERCEPT}"), 1)
        relative.update(relative_errors(self.truth, se))
        return relative[(relative > LARGEST_RELATIVE_SE) & (truth != 0)]

    def unchecked(self, patients: float) -> Unchecked:
        """The rates and shares too loose for a Wald interval to be judged, with the effects on them."""
        rates = imprecise(self.truth, self._se(patients))
        intercepts = [name for name in self.loose(patients).index if name.endswith(f".{INTERCEPT}")]
        stems = tuple(name.removesuffix(f".{INTERCEPT}") + "." for name in [*rates, *intercepts])
        effects = [name for name in self.truth.slots() if name.startswith(stems)]
        return rates | because("they belong to a rate or entry that is not pinned down", effects)

    def table(self) -> pd.DataFrame:
        """Each parameter's `truth`, and its estimate and interval."""
        truth = pd.Series(self.truth.parameters(), name="truth")
        return pd.concat([truth, self.fit.table().reindex(truth.index)], axis=1)

    def checks(self, name: str) -> list[Check]:
        """That the fit converged, and that each parameter that it pins down is near the truth."""
        checks = [Check.near(f"{name}: the fit converged", self.fit.converged, 1)]
        for row in self.table().drop(list(self.unchecked(self.fit.nobs))).itertuples():
            label = f"{name}: {row.Index}"
            checks.append(Check.near(label, row.estimate, row.truth, row.se, tolerance=BIAS_IN_SE * row.se))
        return checks
