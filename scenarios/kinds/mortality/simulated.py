"""Kind `mortality`: the paper's study on a simulated cohort, scored against the truth."""

from typing import Literal, Self

import pandas as pd
from pydantic import Field, model_validator

from estimators.mortality.options import FollowUpYears, Learning
from scenarios.checks.mortality import PREDICTORS, PaperPattern
from scenarios.checks.mortality_study import HiddenStates, MortalityStudy
from scenarios.execution.runner import Runner
from scenarios.kinds.mortality import report
from scenarios.kinds.mortality.report import prose
from scenarios.report import numbers
from scenarios.report.outcome import KeyFigure, Outcome, Section
from scenarios.scenario import Scenario
from sim.claims.design import MAX_PEOPLE, CohortDesign
from sim.claims.process import Cohort, simulate_cohort
from sim.core.errors import InputError
from sim.core.streams import Streams
from sim.models.claims.cohort import CohortModel


class MortalityScenario(Scenario):
    """Predicts death in one simulated cohort at every follow-up and distance, with a ceiling beside each."""

    kind: Literal["mortality"] = "mortality"
    """The kind of scenario."""
    model: CohortModel
    """The true model of the claims and deaths."""
    cohort: CohortDesign = Field(default_factory=lambda: CohortDesign(people=20_000))
    """Who is followed and for how long, without interventions. By default 20,000 people."""
    years: FollowUpYears | None = None
    """The largest sum of follow-up and distance, in years. By default as many as fit, up to 5."""
    further_test_people: int = Field(0, ge=0, le=MAX_PEOPLE)
    """People who are simulated beyond `cohort.people`, and join the test people."""
    fit: Learning = Field(default_factory=Learning)
    """How the learners are trained."""
    hidden_states: HiddenStates | Literal[False] = Field(default_factory=HiddenStates)
    """The hidden-state model that is fitted as a further predictor, or `false` for none."""
    pattern: PaperPattern | None = None
    """The paper's pattern of death-anchored accuracy, to check a cohort that was tuned to it."""

    @model_validator(mode="after")
    def _has_a_ceiling(self) -> Self:
        self.cohort.check(self.model)
        if not any(rate.base for rate in self.model.death.values()):
            raise InputError("nobody dies in it.", "Give it `death` rates.", key="model")
        if self.fit.folds or self.fit.repeats:
            problem = "the ceiling is worked out for the test people of a split."
            raise InputError(problem, "Use `further_test_people` in place of cross-validation.", key="fit")
        if self.cohort.interventions:
            problem = "the true model would no longer be the ceiling."
            raise InputError(problem, "Remove them.", key="cohort.interventions")
        return self

    def _draw(self, streams: Streams) -> Cohort:
        people = self.cohort.people + self.further_test_people
        return simulate_cohort(self.model, self.cohort, people=people, rng=streams)

    def simulate(self, streams: Streams) -> dict[str, pd.DataFrame]:
        return self._draw(streams).tables()

    def run(self, runner: Runner) -> Outcome:
        streams = Streams(self.seed)
        runner.step("Simulating the cohort")
        study = MortalityStudy.run(
            self.model,
            self.cohort,
            self._draw(streams),
            self.fit,
            self.years,
            self.hidden_states or None,
            streams,
            runner.workers,
            runner.step,
        )
        return self._outcome(study)

    def _warnings(self, study: MortalityStudy) -> list[str]:
        warnings = [prose("tuned")] if self.pattern else []
        if study.hidden_states and not study.hidden_states.converged:
            warnings.append(prose("hidden_states_warning", hidden=study.hidden_states))
        return warnings

    def _outcome(self, study: MortalityStudy) -> Outcome:
        trial = study.comparison.trials["prospective", 1, 0]
        anchored = study.comparison.trials["death_anchored", 1, 0]
        fit = trial.best()
        codes = study.codes()
        answer = prose(
            "study_answer",
            learner=PREDICTORS[fit.learner],
            reached=fit.metrics["balanced_accuracy"],
            possible=study.best_possible(),
            ceiling=study.ceiling,
            claimed=anchored.fits[fit.learner].metrics["balanced_accuracy"],
        )
        key_figures = report.key_figures(trial, anchored)
        possible = numbers.percent(study.best_possible(), 0)
        key_figures.insert(1, KeyFigure(PREDICTORS[study.ceiling], possible, "balanced accuracy"))
        sections = [
            report.designs_section(study, trial, anchored),
            report.periods_section(study.results),
            report.calibration_section(study.calibration(), fit),
            report.features_section(trial, anchored),
        ]
        if len(codes.times_kept):
            sections.append(report.codes_section(codes))
        about_cohort = prose(
            "about_cohort",
            people=len(study.simulated.people),
            claims=len(study.simulated.events),
            death_rate=study.death_rate(),
            further=self.further_test_people,
        )
        sections.append(Section("The cohort", [about_cohort, report.sizes(fit), *fit.remarks()]))
        return Outcome(
            answer,
            study.results,
            sections,
            key_figures,
            tests=study.checks(self.pattern),
            warnings=self._warnings(study),
            tables={"features": report.features(trial), "codes": codes.table},
        )
