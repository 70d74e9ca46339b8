"""What a user may choose, with its limits. Imports no learner."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from sim.core.errors import InputError
from sim.core.spec import Positive, Spec

# Whole days, so that day 730 ends the second year of dated claims.
YEAR = 365
MAX_YEARS = 20
MAX_FEATURES = 300
MAX_CANDIDATES = 10_000
# Learners work in single precision, and square what they are given.
LARGEST = 1e15
# Hundreds of people do not all go a month without a claim: such a gap is the edge of the extract.
QUIET_DAYS = 31

WindowDesign = Literal["prospective", "death_anchored"]
DESIGNS: dict[WindowDesign, str] = {"prospective": "Prospective", "death_anchored": "Death-anchored"}
LearnerName = Literal["logistic", "forest", "xgboost"]
LEARNERS: dict[LearnerName, str] = {
    "logistic": "Logistic regression",
    "forest": "Random forest",
    "xgboost": "XGBoost",
}
FollowUp = Annotated[int, Field(ge=1, le=MAX_YEARS)]
Distance = Annotated[int, Field(ge=0, le=MAX_YEARS)]


Key = tuple[WindowDesign, int, int]
"""A data set's design, follow-up and distance."""


class StudyPeriod(Spec):
    """One data set: `follow_up` years end at `index_time`, and the target year starts `distance` later."""

    index_time: float | None = None
    """The day on which the windows of claims end. By default the latest that the data allow."""
    follow_up: FollowUp = 1
    """The years of claims before the index date that are used."""
    distance: Distance = 0
    """The years from the index date to the start of the target period."""
    design: WindowDesign = "prospective"
    """With `death_anchored`, windows count back from the date of death, as the paper's do."""


class Training(Spec):
    """How any data set is turned into a predictor."""

    covariates: str | None = None
    """A formula of the people's columns that are known at the index date, such as `age + sex`."""
    features: int = Field(30, ge=1, le=MAX_FEATURES)
    """How many features the selection keeps."""
    shortlist: tuple[str, ...] = ()
    """Kinds and codes that join the covariates in the first stage of the selection."""
    search: int | None = Field(None, ge=1, le=MAX_CANDIDATES)
    """How many of the paper's random settings to try for each learner, in place of a small search."""
    split: tuple[Positive, Positive, Positive] = (0.7, 0.2, 0.1)
    """The shares of people for training, validation and test."""

    @model_validator(mode="after")
    def _shares_sum_to_one(self) -> Self:
        if abs(sum(self.split) - 1) > 1e-6:
            problem = "it holds the training, validation and test shares."
            raise InputError(problem, "Make them sum to 1.", key="split")
        return self


class Learning(Training):
    """`Training`, with one learner or several."""

    learner: tuple[LearnerName, ...] = Field(tuple(LEARNERS), min_length=1)
    """One or more of `logistic`, `forest` and `xgboost`. The best of them gives the answer."""

    @classmethod
    def from_shorthand(cls, data: Any) -> Any:
        if isinstance(data, dict) and isinstance(data.get("learner"), str):
            return data | {"learner": [name.strip() for name in data["learner"].split(",")]}
        return data
