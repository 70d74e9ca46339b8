"""What a user may choose, with its limits. Imports no learner."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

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


class Period(Spec):
    """One data set: `follow_up` years end at `index_time`, and the target year starts `distance` later."""

    index_time: float | None = None
    follow_up: FollowUp = 1
    distance: Distance = 0
    design: WindowDesign = "prospective"


class Training(Spec):
    """How any data set is turned into a predictor."""

    covariates: str | None = None
    features: int = Field(30, ge=1, le=MAX_FEATURES)
    shortlist: tuple[str, ...] = ()
    search: int | None = Field(None, ge=1, le=MAX_CANDIDATES)
    split: tuple[Positive, Positive, Positive] = (0.7, 0.2, 0.1)

    @model_validator(mode="after")
    def _whole(self) -> Self:
        if abs(sum(self.split) - 1) > 1e-6:
            raise ValueError("`split` holds the training, validation and test shares. Make them sum to 1.")
        return self
