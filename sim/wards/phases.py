"""Random stays from a model, under the name that the ward simulator imports."""

from typing import Any

import numpy as np
import pandas as pd

from sim.core.spec import Array
from sim.models.stays.model import StayModel


def walk_phases(
    model: StayModel, covariates: pd.DataFrame, rng: np.random.Generator, spent: Any = 0
) -> tuple[Array, Array]:
    """See `StayModel.draw`."""
    return model.draw(covariates, rng, spent)
