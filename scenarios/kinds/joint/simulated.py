"""Kind `joint`: does the fit recover a known joint model, and what is lost by analysing it otherwise?"""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from pydantic import Field, model_validator

from estimators.core.fit import Fit
from estimators.core.tables import People
from estimators.joint.accuracy import PredictedRisks, predicted_risks
from estimators.joint.data import JointData
from estimators.joint.estimator import fit_joint, fit_separate
from estimators.joint.example import ExamplePerson
from estimators.joint.options import JointOptions
from estimators.joint.summaries import default_window
from scenarios.checks import joint_recovery, joint_rivals
from scenarios.execution.runner import Runner
from scenarios.kinds.joint.report import simulation as report
from scenarios.recovery import RecoveryScenario, converged
from scenarios.report.outcome import Outcome
from sim.core.clock import Clock
from sim.core.errors import InputError, suggest
from sim.core.spec import NonNegative, Positive, Spec
from sim.core.streams import Streams
from sim.joint.cohort import MAX_PEOPLE, check_size, simulate_joint
from sim.models.joint.model import JointModel
from sim.models.joint.schedule import Schedule
from sim.models.population import Population

Tables = Mapping[str, pd.DataFrame]


class Scoring(Spec):
    """How predictions for a new cohort are scored."""

    landmark: NonNegative | None = None
    """The time at which predictions are made. By default, about a third of the way through the follow-up."""
    horizon: Positive | None = None
    """The time that they are for. By default, about two thirds of the way."""
    people: int | None = Field(None, ge=1, le=MAX_PEOPLE)
    """The size of the new cohort. By default, that of the fitted one."""
    cause: str | None = None
    """Which of competing events is predicted. By default, any."""


class JointScenario(RecoveryScenario):
    """Simulates a joint model of markers and events, and fits it jointly and separately."""

    kind: Literal["joint"] = "joint"
    """The kind of scenario."""
    model: JointModel
    """The truth, or `{ file = "model.toml" }`."""
    people: int | None = Field(None, ge=2, le=MAX_PEOPLE)
    """The size of each cohort. By default enough for 400 events of the rarest cause, from 1,000 to 50,000."""
    population: Population = Field(default_factory=Population)
    """The laws of the covariates, in place of the model's."""
    schedule: dict[str, Any] = Field(default_factory=dict)
    """Keys of the model's `schedule`, such as `follow_up` and `every`, in place of its own."""
    fit: JointOptions = Field(default_factory=JointOptions)
    """The options of the fit. What is not named takes the truth's form."""
    rivals: dict[str, JointOptions] = Field(default_factory=dict)
    """Other fits, by name, whose bias and predictions are set beside the truth and the fit."""
    prediction: Scoring = Field(default_factory=Scoring)
    """The landmark, the horizon and the new people on whom predictions are scored."""
    example: ExamplePerson | None = None
    """An invented person, for whom the report shows predictions."""
    expect: tuple[Literal["separate_bias", "better_prediction", "worse_rivals"], ...] = ()
    """Further checks, at 99% confidence. Under 30 replications, they fail only if the opposite is shown."""
    time_unit: str = ""
    """The unit of time, for the axes. By default the model's."""

    @model_validator(mode="after")
    def _can_run(self) -> Self:
        check_size(max(self.people or 1, self.prediction.people or 1), self.plan)
        self.model.check_people(self._mix.draw(100, np.random.default_rng(0)))
        landmark, horizon = self.window
        if not landmark < horizon <= self.plan.follow_up:
            remedy = "Put `horizon` after `landmark`, and within the follow-up."
            raise InputError("these times are out of order.", remedy, key="prediction")
        cause = self.prediction.cause
        if cause is not None and cause not in self.model.all_causes:
            raise InputError(
                f"there is no '{cause}'.", suggest(cause, self.model.all_causes), key="prediction.cause"
            )
        for name in self.rivals:
            if name in (joint_rivals.OWN, joint_rivals.TRUTH) or "|" in name:
                raise InputError(f"'{name}' cannot name a rival.", "Choose another name.", key="rivals")
        if "worse_rivals" in self.expect and not self.rivals:
            raise InputError("worse_rivals has no rivals to check.", "Add `rivals`.", key="expect")
        if self.example:
            self.example.tables(self.model)
        return self

    @cached_property
    def plan(self) -> Schedule:
        return self.model.observed(self.schedule)

    @cached_property
    def _mix(self) -> Population:
        return self.model.population_with(self.population.covariates)

    @cached_property
    def size(self) -> int:
        """How many people each cohort has."""
        return self.people or joint_recovery.enough_people(
            self._cohort(Streams(0).within("pilot"), 2000)["people"]
        )

    @property
    def window(self) -> tuple[float, float]:
        """The landmark and the horizon."""
        scoring = self.prediction
        return default_window(self.plan.entry[0], self.plan.follow_up, scoring.landmark, scoring.horizon)

    def _cohort(self, streams: Streams, size: int) -> dict[str, pd.DataFrame]:
        return simulate_joint(self.model, size, population=self._mix, rng=streams, **self.schedule)._asdict()

    def simulate(self, streams: Streams) -> dict[str, pd.DataFrame]:
        return self._cohort(streams, self.size)

    def truth(self) -> Mapping[str, float]:
        return joint_recovery.true_values(self.model, self.fit)

    def _fit(self, tables: Tables, options: JointOptions, separate: bool = False) -> Fit[JointModel]:
        method = fit_separate if separate else fit_joint
        return converged(method(tables["measurements"], tables["people"], like=self.model, **dict(options)))

    def estimate(self, tables: Tables, streams: Streams) -> pd.DataFrame:
        return self._fit(tables, self.fit).table()

    def _risks(self, model: JointModel, cohort: Tables) -> PredictedRisks:
        data = JointData.for_model(model, cohort["measurements"], People.read(cohort["people"]))
        return predicted_risks(model, data, *self.window)[self.prediction.cause]

    def replication(self, streams: Streams) -> pd.DataFrame:
        """The joint fit's estimates; then the other analyses', and how each predicts a new cohort."""
        tables = self.simulate(streams)
        fits = {"joint": self._fit(tables, self.fit), "separate": self._fit(tables, self.fit, separate=True)}
        new = self._cohort(streams.within("new people"), self.prediction.people or self.size)
        risks = {name: self._risks(fit.model, new) for name, fit in fits.items()}
        rows = [fits["joint"].table(), fits["separate"].table().add_prefix("separate: ", axis=0)]
        for name, predicted in risks.items():
            scores = predicted.accuracy().metrics[list(joint_recovery.SCORES)]
            rows.append(scores.add_prefix(f"{name}: ").to_frame("estimate"))
        if self.rivals:
            rivals = {name: self._fit(tables, options) for name, options in self.rivals.items()}
            their_risks = {name: self._risks(fit.model, new) for name, fit in rivals.items()}
            fits = {joint_rivals.OWN: fits["joint"], **rivals}
            risks = {joint_rivals.OWN: risks["joint"], **their_risks}
            rows.append(joint_rivals.rival_rows(fits, risks, self._risks(self.model, new)))
        return pd.concat(rows).rename_axis("estimand").reset_index()

    def run(self, runner: Runner) -> Outcome:
        recovered = self.recover(runner, unchecked=joint_recovery.unchecked_parameters(self.model))
        estimates = recovered.estimates.pivot(index="replication", columns="estimand", values="estimate")
        runs = len(estimates)
        biases = joint_recovery.separate_biases(estimates, self.truth())
        gains = joint_recovery.prediction_gains(estimates)
        tests = list(recovered.tests)
        if "separate_bias" in self.expect:
            tests.append(joint_recovery.separate_bias_check(biases, runs))
        if "better_prediction" in self.expect:
            tests += joint_recovery.better_prediction_checks(gains, runs)
        scoring = report.ScoredOn(*self.window, self.prediction.cause, self.prediction.people or self.size)
        sections = [recovered.section, report.bias_section(biases), report.gain_section(gains, scoring)]
        tables = recovered.tables | {"separate": biases.reset_index(), "prediction": gains.reset_index()}
        answer = report.recovery_answer(recovered, gains, self.size)
        if self.rivals:
            their_biases = tables["rival_bias"] = joint_rivals.rival_biases(recovered.estimates, self.model)
            scores = tables["rival_prediction"] = joint_rivals.rival_scores(recovered.estimates)
            sections.insert(0, report.rivals_section(their_biases, scores, scoring))
            answer = f"{report.rivals_answer(their_biases, scores, list(self.rivals))} {answer}"
            if "worse_rivals" in self.expect:
                tests += joint_rivals.rival_checks(their_biases, scores, list(self.rivals), runs)
        if self.example:
            runner.step("Predicting for the example")
            cohort = self.simulate(Streams(self.seed, int(estimates.index[0])))
            models = [self._fit(cohort, self.fit, separate).model for separate in (False, True)]
            outlooks = self.example.outlooks(models[0], models[1], Streams(self.seed))
            unit = self.time_unit or (self.model.clock or Clock()).describe()
            sections.append(report.example_section(self.example, self.model, outlooks, unit))
            tables["example"] = outlooks.table
        keys = report.recovery_figures(recovered, self.truth(), biases, gains)
        return Outcome(answer, recovered.performance, sections, keys, tests, tables=tables)
