"""What a user may choose, with its limits. Imports no learner."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from sim.core.clock import Clock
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
PAPER_SPLIT = (0.7, 0.2, 0.1)
DEFAULT_COVARIATES = ("age", "sex", "male", "hardship")

WindowDesign = Literal["prospective", "death_anchored"]
DESIGNS: dict[WindowDesign, str] = {"prospective": "Prospective", "death_anchored": "Death-anchored"}
LearnerName = Literal["logistic", "forest", "xgboost"]
LEARNERS: dict[LearnerName, str] = {
    "logistic": "Logistic regression",
    "forest": "Random forest",
    "xgboost": "XGBoost",
}
FollowUpYears = Annotated[int, Field(ge=1, le=MAX_YEARS)]
Distance = Annotated[int, Field(ge=0, le=MAX_YEARS)]
Horizon = Annotated[int, Field(ge=7, le=MAX_YEARS * YEAR)]

Key = tuple[WindowDesign, int, int]
"""A data set's design, follow-up and distance."""


def day_text(clock: Clock, time: float) -> str:
    """A time as a message gives it: a date if the clock has dates."""
    return str(clock.date_of(time) or f"day {time:g}")


def _with_list(data: Any, key: str) -> Any:
    """The data, with a text such as `a, b` under `key` as a list."""
    if isinstance(data, dict) and isinstance(data.get(key), str):
        return data | {key: [name.strip() for name in data[key].split(",")]}
    return data


class PredictedOutcome(Spec):
    """What is predicted. For short: `"death"`, a kind of claim such as `"admission"`, or `"cost > 5000"`."""

    kinds: tuple[str, ...] = ()
    """Any claim of one of these kinds. Whoever dies without one has not had the outcome."""
    cost_above: Positive | None = None
    """A net cost in the target period above this amount: of those kinds, or else of all claims."""

    @classmethod
    def from_shorthand(cls, data: Any) -> Any:
        if not isinstance(data, str):
            return _with_list(data, "kinds")
        if data == "death":
            return {}
        cost = re.fullmatch(r"\s*cost\s*>(.*)", data)
        return {"cost_above": cost[1].strip()} if cost else _with_list({"kinds": data}, "kinds")

    @property
    def is_death(self) -> bool:
        """Whether it is death, and not something in the claims."""
        return not self.kinds and self.cost_above is None

    def describe(self) -> str:
        """Its name in a sentence."""
        kinds = " or ".join(self.kinds)
        if self.cost_above is not None:
            return f"{kinds} cost above {self.cost_above:,.10g}".strip()
        return kinds or "death"

    @property
    def cases(self) -> str:
        """What those who have it are called."""
        return "deaths" if self.is_death else "cases"


class StudyPeriod(Spec):
    """One data set: `follow_up` years end at `index_time`, and the target period starts `distance` later."""

    index_time: float | None = None
    """The day on which the windows of claims end. By default the latest that the data allow."""
    follow_up: FollowUpYears = 1
    """The years of claims before the index date that are used."""
    distance: Distance = 0
    """The years from the index date to the start of the target period."""
    horizon: Horizon = YEAR
    """The length of the target period, in days."""
    outcome: PredictedOutcome = Field(default_factory=PredictedOutcome)
    """What is predicted."""
    design: WindowDesign = "prospective"
    """With `death_anchored`, windows count back from the date of death, as the paper's do."""

    @model_validator(mode="after")
    def _anchored_to_death(self) -> Self:
        if self.design == "death_anchored" and not self.outcome.is_death:
            raise InputError("only death can anchor the windows.", "Use 'prospective'.", key="design")
        return self

    @property
    def key(self) -> Key:
        """Its design, follow-up and distance."""
        return self.design, self.follow_up, self.distance

    def window_start(self, index: float) -> float:
        """The first day of the claims that are used."""
        return index - self.follow_up * YEAR

    def target(self, index: float) -> tuple[float, float]:
        """The target period's first day, and the day after its last."""
        start = index + self.distance * YEAR
        return start, start + self.horizon

    def length(self) -> str:
        """The horizon in words, such as `year`, `2 years` or `30 days`."""
        years, days = divmod(self.horizon, YEAR)
        if days:
            return f"{self.horizon} days"
        return "year" if years == 1 else f"{years} years"


class Training(Spec):
    """How any data set is turned into a predictor, and how that is tested."""

    covariates: str | None = None
    """A formula of what is known at the index date. By default any of `age`, `sex`, `male` and `hardship`."""
    features: int = Field(30, ge=1, le=MAX_FEATURES)
    """How many features the selection keeps."""
    shortlist: tuple[str, ...] = ()
    """Kinds and codes that join the covariates in the first stage of the selection."""
    search: int | None = Field(None, ge=1, le=MAX_CANDIDATES)
    """How many of the paper's random settings to try for each learner, in place of a small search."""
    split: tuple[Positive, Positive, Positive] | None = None
    """The shares of people for training, validation and test, such as the paper's `[0.7, 0.2, 0.1]`."""
    folds: int | None = Field(None, ge=2, le=20)
    """Cross-validate in this many folds. By default 5, where the paper's test split would be too small."""
    repeats: int | None = Field(None, ge=1, le=50)
    """How many times to cross-validate. By default 1 to 4: the fewer the cases, the more."""
    groups: tuple[str, ...] = ()
    """Columns of the people by which the predictor is also judged, besides age and sex."""

    @classmethod
    def from_shorthand(cls, data: Any) -> Any:
        return _with_list(data, "groups")

    @model_validator(mode="after")
    def _one_way_to_test(self) -> Self:
        if self.split and abs(sum(self.split) - 1) > 1e-6:
            problem = "it holds the training, validation and test shares."
            raise InputError(problem, "Make them sum to 1.", key="split")
        if self.split and (self.folds or self.repeats):
            raise InputError("a split is not cross-validated.", "Remove `folds` and `repeats`.", key="split")
        return self

    def as_in_paper(self) -> Self:
        """These options, with the paper's split unless they say how to test."""
        return self if self.split or self.folds or self.repeats else self.replace(split=PAPER_SPLIT)


class Learning(Training):
    """How any data set is turned into a predictor, with one learner or several."""

    learner: tuple[LearnerName, ...] = Field(tuple(LEARNERS), min_length=1)
    """One or more of `logistic`, `forest` and `xgboost`. The best of them gives the answer."""

    @classmethod
    def from_shorthand(cls, data: Any) -> Any:
        return _with_list(super().from_shorthand(data), "learner")
