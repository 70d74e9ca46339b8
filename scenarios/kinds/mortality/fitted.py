"""Kind `fit_mortality`: the pipeline on a user's files."""

import datetime
from collections.abc import Mapping
from typing import ClassVar, Literal

import pandas as pd
from pydantic import Field

from estimators.core.formulas import formula_columns
from estimators.mortality.options import DESIGNS, YEAR, Distance, FollowUp, Period
from scenarios.execution.runner import Runner
from scenarios.fit_scenario import FitScenario
from scenarios.kinds.mortality.settings import Learning
from scenarios.report.outcome import Outcome, Section
from sim.core.clock import Clock
from sim.core.errors import InputError
from sim.core.streams import Streams


class Prediction(Learning):
    """`[fit]`, with the period."""

    index_time: float | datetime.date | None = None
    follow_up: FollowUp = 1
    distance: Distance = 0


class FitMortalityScenario(FitScenario):
    """Predicts death from a user's claims, and shows the death-anchored figure beside the real one."""

    kind: Literal["fit_mortality"] = "fit_mortality"
    main_table: ClassVar[str] = "events"
    optional_columns: ClassVar[tuple[str, ...]] = ("kind", "cost", "code", "age", "sex", "male", "hardship")
    title: str = "Who will die within a year?"
    fit: Prediction = Field(default_factory=Prediction)
    years: FollowUp | None = None
    """Also run every follow-up and distance that sum to this at most."""

    def columns(self) -> list[str]:
        return formula_columns(self.fit.covariates or "")

    def analyse(self, tables: Mapping[str, pd.DataFrame], clock: Clock, runner: Runner) -> Outcome:
        from estimators.mortality.cohort import Cohort
        from estimators.mortality.estimator import compare, paper_periods
        from scenarios.kinds.mortality import sections
        from scenarios.kinds.mortality.charts import NAMES

        if "people" not in tables:
            raise InputError(
                "Predicting death needs the people, with their exit and whether they died. Add --people FILE."
            )
        options, streams = self.fit, Streams(self.seed)
        cohort = Cohort.read(tables["events"], tables["people"], options, streams)
        index = None if options.index_time is None else clock.time_of(options.index_time)
        period = Period(index_time=index, follow_up=options.follow_up, distance=options.distance)
        grid = paper_periods(cohort, self.years, list(DESIGNS)) if self.years else []
        both = [period.replace(design=design) for design in DESIGNS]
        done = compare(cohort, both, options.learner, options, streams, runner.workers)
        (trial, anchored), results = done.trials.values(), done.table()
        fit, extra = trial.best(), {"features": sections.features(trial)}
        if grid:
            extra["periods"] = compare(
                cohort, grid, options.learner, options, streams, runner.workers
            ).table()

        def day(time: float) -> str:
            return str(clock.date_of(time) or f"day {time:g}")

        found = fit.table.loc["auc"]
        verdict = "" if found["low"] > 0.5 or found["estimate"] == 1 else " That is no clear gain on chance."
        history = "a year" if options.follow_up == 1 else f"{options.follow_up} years"
        target = fit.index_time + options.distance * YEAR
        return Outcome(
            answer=(
                f"{NAMES[fit.learner]} predicts death in the year from {day(target)}, given {history} of "
                f"claims before {day(fit.index_time) if options.distance else 'then'}, with a balanced "
                f"accuracy of {fit.metrics['balanced_accuracy']:.0%} (AUC {found['estimate']:.2f}).{verdict}"
            ),
            results=results,
            key_figures=sections.key_figures(trial, anchored),
            sections=[
                Section(
                    "How good is the prediction?",
                    [
                        sections.flagging(trial),
                        sections.measures(results, trial),
                        sections.TWO_DESIGNS,
                        sections.measures(results, anchored, folded=True),
                    ],
                ),
                sections.calibration({name: fit.calibration for name, fit in trial.fits.items()}),
                sections.predictors(trial, anchored),
                *([sections.paper_figures(extra["periods"])] if grid else []),
                Section("Who was studied", [sections.sizes(trial), *fit.remarks()]),
            ],
            tables=extra,
            summary={
                "learner": fit.learner,
                "index_time": fit.index_time,
                "metrics": fit.metrics,
                "left_out": fit.left_out,
            },
        )
