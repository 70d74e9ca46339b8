"""Kind `programme`: train a predictor, let it fill a programme's places, and measure what that achieves."""

from dataclasses import replace
from typing import Literal, Self, get_args

import pandas as pd
from pydantic import Field, model_validator

from scenarios.execution.runner import Runner
from scenarios.kinds.programme import report
from scenarios.programmes.design import CountedClaims, Policy, Programme, ProgrammePredictor
from scenarios.programmes.effects import ProgrammeEffects
from scenarios.programmes.trial import ProgrammeTrial, train_predictor
from scenarios.report.outcome import Outcome
from scenarios.scenario import MAX_REPLICATIONS, Scenario
from sim.claims.design import CohortDesign, PerRate
from sim.core.errors import InputError
from sim.core.streams import Streams
from sim.models.claims.cohort import CohortModel

PLACEBO_REPLICATIONS = 2


class ProgrammeScenario(Scenario):
    """Compares ways of choosing who gets a programme's places, on common random numbers."""

    kind: Literal["programme"] = "programme"
    """The kind of scenario."""
    title: str = "Whom should a programme enrol?"
    """The report's heading."""
    replications: int = Field(30, ge=2, le=MAX_REPLICATIONS)
    model: CohortModel
    """The true model of the claims and deaths, with a categorical mark `kind`. Its times are in days."""
    cohort: CohortDesign = Field(default_factory=lambda: CohortDesign(people=5000))
    """The people, who all enter on day 0. The programme sets their follow-up. By default 5,000."""
    programme: Programme
    """The places, and what the programme does."""
    claims: CountedClaims = Field(default_factory=CountedClaims)
    """Which claims are admissions, and which mark has their bed-days."""
    predictor: ProgrammePredictor = Field(default_factory=ProgrammePredictor)
    """What the predictor predicts, and how it is trained."""
    policies: tuple[Policy, ...] | None = Field(None, min_length=1)
    """The ways of choosing that are compared with enrolling nobody. By default all that the model allows."""

    def _possible_policies(self) -> list[Policy]:
        population = self.cohort.population or self.model.population
        needs = {
            "age": population is not None and "age" in population.columns,
            "cost": "cost" in self.model.marks,
        }
        return [policy for policy in get_args(Policy) if needs.get(policy, True)]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        self.cohort.check(self.model)
        self.claims.check(self.model)
        self.programme.effect.matrix(self.model, 1, "programme.effect")
        for key in ("follow_up", "end", "enrolment"):
            if getattr(self.cohort, key):
                problem = "everyone enters on day 0, and is followed to the programme's end."
                raise InputError(problem, "Remove it, and set `programme.days`.", key=f"cohort.{key}")
        for policy in self.policies or ():
            if policy not in self._possible_policies():
                problem = f"the cohort has no '{policy}' to choose by."
                raise InputError(problem, "Remove that policy, or add it to the model.", key="policies")
        return self

    def _trial(self) -> ProgrammeTrial:
        streams = Streams(self.seed).within("training")
        predictor = train_predictor(self.model, self.cohort, self.predictor, self.claims, streams)
        policies = tuple(dict.fromkeys(self.policies or self._possible_policies()))
        return ProgrammeTrial(self.model, self.cohort, self.programme, self.claims, policies, predictor)

    def simulate(self, streams: Streams) -> dict[str, pd.DataFrame]:
        trial = self._trial()
        cohort, enrolments = trial.under(trial.policies[0], trial.without_programme(streams).people, streams)
        return {**cohort.tables(), "enrolments": enrolments}

    def run(self, runner: Runner) -> Outcome:
        runner.step("Training the predictor")
        trial = self._trial()
        done = runner.replicate("Cohorts under each policy", trial.replication, self.replications)
        effects = ProgrammeEffects(done.rows)
        placebo = replace(
            trial, programme=self.programme.replace(effect=PerRate()), policies=trial.policies[:1]
        )
        inert = runner.replicate("A programme that does nothing", placebo.replication, PLACEBO_REPLICATIONS)
        checks = [effects.calibration_check(), ProgrammeEffects(inert.rows).placebo_check()]
        return report.outcome(trial, effects, checks, done.failures)
