"""The keys that the two kinds share, and those of the paper's pattern."""

from typing import Any

from pydantic import Field

from estimators.mmmpp.options import MAX_FITTED_STATES
from estimators.mortality.options import LEARNERS, LearnerName, Training
from sim.core.spec import NonNegative, Probability, Spec

# Further states are often close to one another, and take several times as long to fit.
USUAL_STATES = 4


class Learning(Training):
    """`[fit]`: `fit_mortality`'s keywords, with one learner or several."""

    learner: tuple[LearnerName, ...] = Field(tuple(LEARNERS), min_length=1)

    @classmethod
    def from_shorthand(cls, data: Any) -> Any:
        if isinstance(data, dict) and isinstance(data.get("learner"), str):
            return data | {"learner": [name.strip() for name in data["learner"].split(",")]}
        return data


class HiddenStates(Spec):
    """The hidden-state model that is fitted as a further predictor."""

    states: int | None = Field(None, ge=1, le=MAX_FITTED_STATES)
    """By default, as many as the true model has, up to `USUAL_STATES`."""
    people: int = Field(1500, ge=1)
    """How many of the training people it is fitted to."""

    @classmethod
    def from_shorthand(cls, data: Any) -> Any:
        return {} if data is True else data


class Pattern(Spec):
    """The balanced accuracy with death-anchored windows to which a cohort was tuned."""

    nearest: Probability
    farthest: Probability
    tolerance: NonNegative
    follow_up_gain: NonNegative
