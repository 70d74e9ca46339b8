"""One large cohort: it shows each parameter recovered, and what a smaller cohort can pin down.

Being separate from the replications, it settles what they are checked on without regard to the verdicts.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from estimators.core.fit import Fit
from scenarios.checks.check import Check
from scenarios.recovery import BIAS_IN_SE
from scenarios.report.outcome import Grid, Section
from sim.core.errors import listing
from sim.core.terms import INTERCEPT
from sim.models.stays.phase_type import PhaseType

# Assumed: a parameter is pinned down once its standard error is under this share of it.
PINNED_DOWN = 0.25


@dataclass(frozen=True)
class LargeCohort:
    truth: PhaseType
    fit: Fit[PhaseType]

    def _relative(self, patients: float) -> pd.Series:
        """Each standard error as a share of its parameter. An entry's intercept is already a logarithm."""
        size = pd.Series(self.truth.parameters()).abs()
        size[[slot.link == "logit" for slot in self.truth.slots().values()]] = np.minimum(size, 1 - size)
        size[size.index.str.endswith(f".{INTERCEPT}")] = 1
        return (self.fit.bse.reindex(size.index) * np.sqrt(self.fit.nobs / patients) / size).fillna(np.inf)

    def unchecked(self, patients: float) -> list[str]:
        """The rates and shares too loose for a Wald interval to be judged, with the effects on them."""
        slots, relative = self.truth.slots(), self._relative(patients)
        loose = tuple(
            name.removesuffix(f".{INTERCEPT}") + "."
            for name, slot in slots.items()
            if (slot.link != "identity" or name.endswith(INTERCEPT)) and relative[name] > PINNED_DOWN
        )
        return [name for name in slots if f"{name}.".startswith(loose)]

    def sentence(self, patients: float) -> str:
        truth = self.truth.parameters()
        loose = [
            f"{name} (standard error {f'{error:.0%} of its value' if error < np.inf else 'unknown'})"
            for name, error in self._relative(patients).items()
            if error > PINNED_DOWN and truth[name]
        ]
        if loose:
            return f"{patients:,.0f} patients cannot pin down {listing(loose, 20)}."
        return (
            f"{patients:,.0f} patients pin down every parameter: no standard error is a quarter of its value."
        )

    def judged(self) -> tuple[list[Check], Section]:
        name, truth = f"One cohort of {self.fit.nobs:,} patients", pd.Series(self.truth.parameters())
        table = self.fit.table().reindex(truth.index)
        table.insert(0, "truth", truth)
        checks = [Check.near(f"{name}: the fit converged", self.fit.converged, 1)] + [
            Check.near(f"{name}: {row.Index}", row.estimate, row.truth, row.se, tolerance=BIAS_IN_SE * row.se)
            for row in table.drop(self.unchecked(self.fit.nobs)).itertuples()
        ]
        shown = table.reset_index().set_axis(
            ["Parameter", "Truth", "Estimate", "SE", "95% from", "to"], axis=1
        )
        return checks, Section(
            name, [self.sentence(self.fit.nobs), Grid("Estimates beside the truth.", shown)]
        )
