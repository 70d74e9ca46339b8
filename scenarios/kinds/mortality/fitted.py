"""Kind `fit_mortality`: the pipeline on a user's files."""

import datetime
from collections.abc import Mapping
from typing import ClassVar, Literal

import pandas as pd
from pydantic import Field

from estimators.core.formulas import formula_columns
from estimators.mortality.cohort import StudyCohort
from estimators.mortality.estimator import compare, paper_periods
from estimators.mortality.options import DESIGNS, YEAR, Distance, FollowUp, Learning, StudyPeriod
from scenarios.checks.mortality import PREDICTORS
from scenarios.execution.runner import Runner
from scenarios.fit_scenario import FitScenario
from scenarios.kinds.mortality import report
from scenarios.kinds.mortality.report import prose
from scenarios.report.outcome import Outcome, Section
from sim.core.clock import Clock
from sim.core.errors import InputError
from sim.core.streams import Streams


class MortalityOptions(Learning):
    """`[fit]`, with the period."""

    index_time: float | datetime.date | None = None
    """The day or date on which the windows of claims end. By default the latest that the data allow."""
    follow_up: FollowUp = 1
    """The years of claims before the index date that are used."""
    distance: Distance = 0
    """The years from the index date to the start of the target period."""


class FitMortalityScenario(FitScenario):
    """Predicts death from a user's claims, and shows the death-anchored figure beside the real one."""

    kind: Literal["fit_mortality"] = "fit_mortality"
    main_table: ClassVar[str] = "events"
    optional_columns: ClassVar[tuple[str, ...]] = ("kind", "cost", "code", "age", "sex", "male", "hardship")
    title: str = "Who will die within a year?"
    fit: MortalityOptions = Field(default_factory=MortalityOptions)
    """What to predict, and how the learners are trained."""
    years: FollowUp | None = None
    """Also run every follow-up and distance that sum to this at most."""

    def columns(self) -> list[str]:
        return formula_columns(self.fit.covariates or "")

    def analyse(self, tables: Mapping[str, pd.DataFrame], clock: Clock, runner: Runner) -> Outcome:
        if "people" not in tables:
            raise InputError(
                "Predicting death needs the people, with their exit and whether they died. Add --people FILE."
            )
        options, streams = self.fit, Streams(self.seed)
        cohort = StudyCohort.read(tables["events"], tables["people"], options, streams)
        index = None if options.index_time is None else clock.time_of(options.index_time)
        period = StudyPeriod(index_time=index, follow_up=options.follow_up, distance=options.distance)
        grid = paper_periods(cohort, self.years, list(DESIGNS)) if self.years else []
        both = [period.replace(design=design) for design in DESIGNS]
        done = compare(cohort, both, options.learner, options, streams, runner.workers)
        (trial, anchored), results = done.trials.values(), done.table()
        fit, extra = trial.best(), {"features": report.features(trial)}
        if grid:
            extra["periods"] = compare(
                cohort, grid, options.learner, options, streams, runner.workers
            ).table()

        def day(time: float) -> str:
            return str(clock.date_of(time) or f"day {time:g}")

        target = fit.index_time + options.distance * YEAR
        return Outcome(
            answer=prose(
                "fitted_answer",
                learner=PREDICTORS[fit.learner],
                fit=fit,
                target=day(target),
                index=day(fit.index_time),
            ),
            results=results,
            key_figures=report.key_figures(trial, anchored),
            sections=[
                Section(
                    "How good is the prediction?",
                    [
                        report.flagging(trial),
                        report.measures(results, trial),
                        prose("two_designs"),
                        report.measures(results, anchored, folded=True),
                    ],
                ),
                report.calibration_section({name: fit.calibration for name, fit in trial.fits.items()}),
                report.features_section(trial, anchored),
                *([report.periods_section(extra["periods"])] if grid else []),
                Section("Who was studied", [report.sizes(trial), *fit.remarks()]),
            ],
            tables=extra,
            summary={
                "learner": fit.learner,
                "index_time": fit.index_time,
                "metrics": fit.metrics,
                "left_out": fit.left_out,
            },
        )
