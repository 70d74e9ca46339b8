"""Kind `mortality`: the paper's study on a simulated cohort, scored against the truth."""

from typing import TYPE_CHECKING, Literal, Self

import pandas as pd
from pydantic import Field, model_validator

from estimators.mortality.options import FollowUp
from scenarios.execution.runner import Runner
from scenarios.kinds.mortality.settings import HiddenStates, Learning, Pattern
from scenarios.report.outcome import Outcome
from scenarios.scenario import Scenario
from sim.claims.design import MAX_PEOPLE, CohortDesign
from sim.core.streams import Streams
from sim.models.claims.cohort import CohortModel

if TYPE_CHECKING:
    from sim.claims.process import Cohort


class MortalityScenario(Scenario):
    """One cohort, every follow-up and distance, and a ceiling beside each learner."""

    kind: Literal["mortality"] = "mortality"
    model: CohortModel
    cohort: CohortDesign = Field(default_factory=lambda: CohortDesign(people=20_000))
    years: FollowUp | None = None
    further_test_people: int = Field(0, ge=0, le=MAX_PEOPLE)
    fit: Learning = Field(default_factory=Learning)
    hidden_states: HiddenStates | Literal[False] = Field(default_factory=HiddenStates)
    pattern: Pattern | None = None

    @model_validator(mode="after")
    def _has_a_ceiling(self) -> Self:
        self.cohort.check(self.model)
        if not any(rate.base for rate in self.model.death.values()):
            raise ValueError("model: nobody dies in it. Give it `death` rates.")
        if self.cohort.interventions:
            raise ValueError(
                "cohort.interventions: the true model would no longer be the ceiling. Remove them."
            )
        return self

    def draw(self, streams: Streams) -> "Cohort":
        """The cohort, with its further test people."""
        from sim.claims.process import simulate_cohort

        return simulate_cohort(
            self.model, self.cohort, people=self.cohort.people + self.further_test_people, rng=streams
        )

    def simulate(self, streams: Streams) -> dict[str, pd.DataFrame]:
        return self.draw(streams).tables()

    def run(self, runner: Runner) -> Outcome:
        from scenarios.kinds.mortality.study import run_study

        return run_study(self, Streams(self.seed), runner.workers)
