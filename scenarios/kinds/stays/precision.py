"""What a cohort of a given size can pin down.

It is learnt from a separate, large cohort, so that what is checked does not depend on the verdicts.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from sim.models.errors import listing
from sim.models.phase_type import PhaseType
from sim.models.terms import INTERCEPT

# Assumed: a parameter is pinned down once its standard error is under this share of it.
PINNED_DOWN = 0.25
PILOT_PATIENTS = 40_000


@dataclass(frozen=True)
class Precision:
    model: PhaseType
    unit_se: pd.Series
    """Each parameter's standard error times the root of the number of patients; NaN if it has none."""

    def _relative(self, patients: float) -> pd.Series:
        """Each standard error as a share of its parameter. An entry's intercept is already a logarithm."""
        slots = self.model.slots()
        size = pd.Series(self.model.parameters()).abs()
        size[[slot.link == "logit" for slot in slots.values()]] = np.minimum(size, 1 - size)
        size[size.index.str.endswith(f".{INTERCEPT}")] = 1
        return (self.unit_se.reindex(size.index) / np.sqrt(patients) / size).fillna(np.inf)

    def unchecked(self, patients: float) -> list[str]:
        """The rates and shares too loose for a Wald interval to be judged, with the effects on them."""
        slots, relative = self.model.slots(), self._relative(patients)
        loose = tuple(
            name.removesuffix(f".{INTERCEPT}") + "."
            for name, slot in slots.items()
            if (slot.link != "identity" or name.endswith(INTERCEPT)) and relative[name] > PINNED_DOWN
        )
        return [name for name in slots if f"{name}.".startswith(loose)]

    def sentence(self, patients: float) -> str:
        relative, truth = self._relative(patients), self.model.parameters()
        loose = [
            f"{name} ({f'SE {error:.0%} of its value' if error < np.inf else 'no standard error'})"
            for name, error in relative.items()
            if error > PINNED_DOWN and truth[name]
        ]
        if not loose:
            return (
                f"{patients:,.0f} patients pin down every parameter to a standard error of {PINNED_DOWN:.0%}."
            )
        return f"{patients:,.0f} patients cannot pin down {listing(loose, 20)}."
