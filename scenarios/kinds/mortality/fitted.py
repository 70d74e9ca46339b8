"""Kind `fit_mortality`: a predictor from a user's files."""

import datetime
from collections.abc import Mapping
from typing import ClassVar, Literal

import pandas as pd
from pydantic import Field

from estimators.core.formulas import formula_columns
from estimators.mortality.cohort import StudyCohort
from estimators.mortality.estimator import MortalityComparison, compare, fit_period, paper_periods
from estimators.mortality.options import (
    DEFAULT_COVARIATES,
    YEAR,
    Distance,
    FollowUpYears,
    Horizon,
    Learning,
    PredictedOutcome,
    StudyPeriod,
    day_text,
)
from estimators.mortality.saving import FILE_NAME
from estimators.mortality.trials import DataSetFits
from scenarios.checks.mortality import PREDICTORS
from scenarios.execution.runner import Runner
from scenarios.fit_scenario import FitScenario
from scenarios.kinds.mortality import report
from scenarios.kinds.mortality.report import prose
from scenarios.report import risks
from scenarios.report.outcome import Grid, Outcome, Section
from sim.core.clock import Clock
from sim.core.errors import InputError, Option
from sim.core.streams import Streams


class MortalityOptions(Learning):
    """What to predict and when, and how the learners are trained: the keywords of `fit_mortality`."""

    index_time: float | datetime.date | None = None
    """The day or date on which the windows of claims end. By default the latest that the data allow."""
    follow_up: FollowUpYears = 1
    """The years of claims before the index date that are used."""
    distance: Distance = 0
    """The years from the index date to the start of the target period."""
    horizon: Horizon = YEAR
    """The length of the target period, in days."""
    outcome: PredictedOutcome = Field(default_factory=PredictedOutcome)
    """What is predicted: `"death"`, a kind of claim such as `"admission"`, or such as `"cost > 5000"`."""
    complete_until: float | datetime.date | None = None
    """The last day or date up to which the outcomes are all reported. By default the data tell."""

    def period(self, clock: Clock) -> StudyPeriod:
        """The prospective period that these options ask for."""
        return StudyPeriod(
            index_time=None if self.index_time is None else clock.time_of(self.index_time),
            follow_up=self.follow_up,
            distance=self.distance,
            horizon=self.horizon,
            outcome=self.outcome,
        )


class FitMortalityScenario(FitScenario):
    """Trains, tests and saves a predictor of death, or of another outcome, from a user's claims."""

    main_table: ClassVar[str] = "events"
    optional_columns: ClassVar[tuple[str, ...]] = ("kind", "cost", "code", *DEFAULT_COVARIATES)
    several_periods: ClassVar[bool] = True
    kind: Literal["fit_mortality"] = "fit_mortality"
    """The kind of scenario."""
    title: str = "Who is at risk?"
    """The report's heading."""
    fit: MortalityOptions = Field(default_factory=MortalityOptions)
    """What to predict, and how the learners are trained."""
    years: FollowUpYears | None = None
    """Also run every follow-up and distance that sum to this many years at most, with the paper's split."""

    def columns(self) -> list[str]:
        return [*formula_columns(self.fit.covariates or ""), *self.fit.groups]

    def analyse(self, tables: Mapping[str, pd.DataFrame], clock: Clock, runner: Runner) -> Outcome:
        if "people" not in tables:
            problem = "A predictor needs the people, with their exit and whether they died."
            raise InputError(problem, f"Give their file as {Option('people')}.")
        options = self.fit
        streams = Streams(self.seed)
        last_day = None if options.complete_until is None else clock.time_of(options.complete_until)
        cohort = StudyCohort.read(tables["events"], tables["people"], options, streams, clock, last_day)
        period = options.period(clock)
        trial = fit_period(cohort, period, options.learner, options, streams, runner.step)
        trials = {period.key: trial}
        if period.outcome.is_death:
            anchored = period.replace(design="death_anchored")
            # It is only shown for contrast, so once is enough.
            once = options.replace(repeats=1) if trial.best().folds else options
            trials[anchored.key] = fit_period(cohort, anchored, options.learner, once, streams, runner.step)
        grid = None
        if self.years:
            periods = paper_periods(cohort, self.years, [design for design, _, _ in trials], period)
            as_in_paper = options.as_in_paper()
            grid = compare(
                cohort, periods, options.learner, as_in_paper, streams, runner.workers, runner.step
            )
        return _outcome(MortalityComparison(cohort, trials), grid)


def _accuracy_section(results: pd.DataFrame, trial: DataSetFits, anchored: DataSetFits | None) -> Section:
    blocks: list[str | Grid] = [report.flagging(trial), report.measures(results, trial)]
    if anchored:
        blocks += [prose("two_designs"), report.measures(results, anchored, folded=True)]
    return Section("How good is the prediction?", blocks)


def _outcome(designs: MortalityComparison, grid: MortalityComparison | None) -> Outcome:
    trial, *others = designs.trials.values()
    anchored = others[0] if others else None
    fit = trial.best()
    learner = PREDICTORS[fit.learner]
    results = designs.table()
    tables = {"features": report.features(trial), **risks.validation_tables(fit.validation)}
    if fit.later_year:
        tables["later_year"] = fit.later_year.table.reset_index()
    sections = [
        _accuracy_section(results, trial, anchored),
        report.calibration_section({name: each.calibration for name, each in trial.fits.items()}, fit),
        report.later_year_section(fit),
        *risks.validation_sections(fit.validation, fit.period.outcome.cases),
        report.features_section(trial, anchored),
    ]
    if grid:
        tables["periods"] = grid.table()
        sections.append(report.periods_section(tables["periods"]))
    sections.append(Section("Who was studied", [report.sizes(fit), *fit.remarks()]))
    sections.append(Section("Using the predictor", [prose("how_to_predict", learner=learner)]))
    target = day_text(fit.clock, fit.period.target(fit.index_time)[0])
    return Outcome(
        prose(
            "fitted_answer",
            learner=learner,
            fit=fit,
            target=target,
            index=day_text(fit.clock, fit.index_time),
        ),
        results,
        sections,
        report.key_figures(trial, anchored),
        warnings=fit.warnings,
        comparisons=report.comparisons(fit),
        tables=tables,
        files={FILE_NAME: fit.to_json()},
        summary={
            "learner": fit.learner,
            "index_time": fit.index_time,
            "metrics": fit.metrics,
            "left_out": fit.left_out,
        },
    )
