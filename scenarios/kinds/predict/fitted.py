"""Kind `predict`: what `truthbed predict` runs."""

import datetime
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import pandas as pd
from pydantic import field_validator

from estimators.mortality.validation import AGE_AND_SEX
from scenarios.execution.runner import Runner
from scenarios.extracts.request import Abilities
from scenarios.files.stack import Rows
from scenarios.fit_scenario import FitScenario
from scenarios.kinds.predict import report
from scenarios.predicting.risk_list import RiskRequest
from scenarios.predicting.saved import model_file, open_saved
from scenarios.report.outcome import Outcome
from sim.core.clock import Clock
from sim.core.errors import InputError, Option
from sim.core.spec import Positive, Spec


class SavedModel(Spec):
    """A saved predictor or model."""

    file: str
    """The folder of a fit, or its `predictor.json` or `model.toml`."""

    @field_validator("file")
    @classmethod
    def _in_folder(cls, path: str) -> str:
        return str(model_file(Path(path)))


class PredictScenario(FitScenario):
    """Scores the people in a user's files with a saved predictor, joint model or claims model."""

    kind: Literal["predict"] = "predict"
    """The kind of scenario."""
    title: str = "Predicted risks"
    """The report's heading."""
    model: SavedModel
    """What to predict with."""
    index_time: float | datetime.date | None = None
    """The day or date of the prediction. By default after the last claim, or at each last measurement."""
    horizon: Positive | None = None
    """For a joint or claims model, how far ahead to look, in its unit of time. By default a year."""
    groups: tuple[str, ...] = ()
    """Columns of the people by which the risks are also judged, if the outcomes are there."""
    accept_differences: bool = False
    """Score data that are so unlike those of a predictor's training that the risks may be wrong."""
    complete_until: float | datetime.date | None = None
    """The last day or date up to which the outcomes are all reported. By default the data tell."""

    @cached_property
    def _saved(self) -> Any:
        return open_saved(Path(self.model.file))

    @property
    def main_table(self) -> str:  # type: ignore[override]
        """`events` or `measurements`, as the model needs."""
        return str(self._saved.main_table)

    def columns(self) -> list[str]:
        return [*self._saved.columns(), *self.groups]

    def read(self) -> dict[str, Rows]:
        data = self.data
        if self.main_table == "events":
            optional = ("kind", "cost", *AGE_AND_SEX)
            return data.read("events", self.columns(), optional, abilities=Abilities(several_periods=True))
        if data.events and not data.measurements:
            # The command does not know what its files hold until the model is read.
            files = [file.model_dump(exclude={"kind"}, exclude_defaults=True) for file in data.events]
            data = data.replace(events=(), measurements=files)
        abilities = Abilities(detection_limits=True, entry_dates=True)
        covariates = [*self._saved.model.covariates, *AGE_AND_SEX, *self.groups]
        return data.read("measurements", self.columns(), ("cause", *AGE_AND_SEX), covariates, abilities)

    def analyse(self, tables: Mapping[str, pd.DataFrame], clock: Clock, runner: Runner) -> Outcome:
        if "people" not in tables:
            problem = "The people are needed, so that those without a claim are scored too."
            raise InputError(problem, f"Give their file as {Option('people')}.")
        runner.step("Scoring")
        request = RiskRequest(
            self.index_time, self.horizon, self.groups, self.accept_differences, self.complete_until
        )
        return report.outcome(self._saved.risks(tables, clock, request))
