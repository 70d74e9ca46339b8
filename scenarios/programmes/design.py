"""The programme, and the claims by which it is judged."""

from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from estimators.mortality.options import YEAR, FollowUpYears, Horizon, LearnerName, PredictedOutcome, Training
from sim.claims.design import MAX_PEOPLE, Intervention, PerRate
from sim.core.errors import InputError, suggest
from sim.core.spec import Array, NonNegative, Positive, Spec
from sim.models.claims.cohort import CohortModel

Policy = Literal["predictor", "random", "age", "cost", "true_state"]
NOBODY = "nobody"
POLICIES: dict[str, str] = {
    NOBODY: "Nobody",
    "predictor": "By predicted risk",
    "random": "At random",
    "age": "By age",
    "cost": "By last year's cost",
    "true_state": "By the true state",
}
MAX_ROUNDS = 400


class Programme(Spec):
    """What is offered, to how many, and for how long."""

    places: int = Field(ge=1)
    """How many people can be in it at once."""
    effect: PerRate = Field(default_factory=PerRate)
    """The factors on the rates of those who are in it. With none, it does nothing."""
    days: Positive = 730
    """How many days it runs for, which is also how long the results are counted."""
    every: Positive = 91
    """The days between rounds of enrolment, at which all free places are filled."""
    rounds_enrolled: int = Field(4, ge=1)
    """How many rounds a person stays for. They may then be chosen again."""
    yearly_cost: NonNegative = 0
    """The cost of one person's place for a year."""

    @model_validator(mode="after")
    def _few_rounds(self) -> Self:
        if self.days / self.every > MAX_ROUNDS:
            raise InputError(f"that makes over {MAX_ROUNDS} rounds.", "Give it in days.", key="every")
        return self

    def intervention(self) -> Intervention:
        """Its effect, as a cohort takes it."""
        return Intervention(**dict(self.effect))


class CountedClaims(Spec):
    """Which claims are admissions, and where their amounts are."""

    admission: tuple[str, ...] = Field(("admission",), min_length=1)
    """The levels of the mark `kind` that are admissions."""
    bed_days: str | None = None
    """The mark that holds an admission's days in bed. Without one, bed-days are not reported."""

    def check(self, model: CohortModel) -> None:
        """Refuse a kind or a mark that the model does not have."""
        kinds = model.marks["kind"].levels() if "kind" in model.marks else []
        for kind in self.admission:
            if kind not in kinds:
                problem = f"the model's mark `kind` has no level '{kind}'."
                raise InputError(problem, suggest(kind, kinds), key="claims.admission")
        amounts = [name for name, mark in model.marks.items() if not mark.probabilities]
        if self.bed_days and self.bed_days not in amounts:
            problem = f"the model has no numeric mark '{self.bed_days}'."
            raise InputError(problem, suggest(self.bed_days, amounts), key="claims.bed_days")

    def admission_rates(self, model: CohortModel) -> Array:
        """Each state's rate of admissions, where every covariate's term is 0."""
        kinds = model.marks["kind"]
        shares = kinds.shares(model.states)[:, np.isin(kinds.levels(), self.admission)].sum(axis=1)
        return np.asarray(
            shares * [model.rates[state].base if state in model.rates else 0 for state in model.states]
        )


class ProgrammePredictor(Training):
    """The predictor, which is trained on another cohort of the same model, that has no programme."""

    people: int = Field(20_000, ge=1, le=MAX_PEOPLE)
    """How many people that cohort has."""
    learner: LearnerName = "xgboost"
    """`logistic`, `forest` or `xgboost`."""
    outcome: PredictedOutcome | None = None
    """What it predicts, such as `"death"` or `"cost > 5000"`. By default an admission."""
    horizon: Horizon = YEAR
    """How many days ahead it looks."""
    follow_up: FollowUpYears = 1
    """The years of claims that it reads. The cohort is followed for that long before the programme starts."""

    @model_validator(mode="after")
    def _tested_in_the_programme(self) -> Self:
        if self.split or self.folds or self.repeats or self.groups:
            problem = "this predictor is trained on everyone, and tested on the programme's cohorts."
            raise InputError(problem, "Remove `split`, `folds`, `repeats` and `groups`.")
        return self
