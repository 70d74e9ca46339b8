"""What is asked of a saved model, and the list of risks that it gives."""

import datetime
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from estimators.mortality.metrics import Predictions
from estimators.mortality.result import MortalityFit, is_miscalibrated
from estimators.mortality.validation import RiskValidation, Validator
from sim.core.disclosure import smallest_cell
from sim.core.spec import Array

REASONS = 3
MIN_CASES = 10


@dataclass(frozen=True)
class RiskRequest:
    """When to predict and how far ahead; None leaves either to the model."""

    index_time: float | datetime.date | None = None
    horizon: float | None = None
    groups: Sequence[str] = ()
    accept_differences: bool = False
    complete_until: float | datetime.date | None = None


@dataclass(frozen=True, eq=False)
class RiskList:
    """Each person's risk with its reasons, and how the risks compare with any outcomes in the files."""

    table: pd.DataFrame
    """By id: `risk`, and `reason_1`, `value_1` and so on. Empty for whoever could not be scored."""
    risk_of: str
    """What the risks are of, such as `death in the year from 2024-01-01`."""
    index_time: float | None
    left_out: Mapping[str, int]
    validation: RiskValidation | None
    cases: str = "deaths"
    warnings: Sequence[str] = ()
    why_not_validated: str = ""
    """Why the outcomes in the files could not be used, if they were not simply too few."""
    fit: MortalityFit | None = None
    """The predictor, unless the risks are a model's."""
    differences: Sequence[str] = ()
    """How the claims differ from those that the predictor was trained on."""

    @property
    def scored(self) -> int:
        """How many people have a risk."""
        return int(self.table["risk"].count())

    @property
    def mean_risk(self) -> float:
        """The mean of their risks."""
        return float(self.table["risk"].mean())

    @property
    def is_miscalibrated(self) -> bool:
        """Whether the outcomes show the mean risk to be clearly and materially wrong."""
        return self.validation is not None and is_miscalibrated(self.validation.table)

    def by_rank(self) -> pd.DataFrame:
        """The `people`, `mean_risk` and `expected` cases of everyone, and of those with the highest risks."""
        risks = np.sort(self.table["risk"].dropna())[::-1]
        rows = []
        for share in (0.01, 0.05, 0.1, 0.25, 1.0):
            highest = risks[: round(share * len(risks))]
            if len(highest):
                rows.append((share, len(highest), highest.mean(), highest.sum()))
        return pd.DataFrame(rows, columns=["top", "people", "mean_risk", "expected"])

    def main_reasons(self) -> pd.DataFrame:
        """How many `people`, of the tenth with the highest risks, have each first `reason`."""
        highest = self.table.nlargest(max(self.scored // 10, 1), "risk")
        counts = highest["reason_1"].value_counts()
        return counts[counts > 0].rename_axis("reason").reset_index(name="people")


def validated(risk: Array, outcome: Array, weights: Array, groups: pd.DataFrame) -> RiskValidation | None:
    """The validation of some risks; None if too few of the people have, or lack, the outcome."""
    if np.bincount(outcome, minlength=2).min() < max(MIN_CASES, smallest_cell()):
        return None
    predictions = Predictions(risk, outcome, weights, float(np.average(risk, weights=weights)))
    return Validator(groups, outcome, weights)([predictions])
