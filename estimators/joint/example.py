"""An invented person, whose outlook is brought up to date at each measurement."""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from pydantic import Field, model_validator

from estimators.joint.options import by_name
from estimators.joint.prediction import predict_marker, predict_survival
from sim.core.errors import InputError
from sim.core.spec import NonNegative, Positive, Spec
from sim.core.streams import RngLike
from sim.models.joint.model import JointModel
from sim.models.joint.shapes import TIME

DRAWS = 2000


class Outlooks(NamedTuple):
    """What was expected of an invented person at each of their measurements."""

    curves: list[pd.DataFrame]
    """For each measurement, `predict_survival` from then to the horizon."""
    paths: dict[str, pd.DataFrame]
    """For each marker, its likeliest true mean over `time`, as known at the last measurement."""
    table: pd.DataFrame
    """For each measurement, the chances at the horizon, and that of survival alone."""


class ExamplePerson(Spec):
    """An invented person, for whom the report shows predictions."""

    label: str = "an invented person"
    """What the report calls them."""
    covariates: dict[str, float | str] = Field(default_factory=dict)
    """Their covariates, by name."""
    times: tuple[NonNegative, ...] = Field(min_length=1, max_length=12)
    """When they are measured, in the model's unit of time."""
    values: tuple[float, ...] | dict[str, tuple[float, ...]]
    """The marker at each time, on the model's scale, such as log(bili); for several markers, by name."""
    horizon: Positive
    """The time to which their survival is predicted."""
    age: float | None = None
    """Their age in years at time 0, to show times as ages."""

    @model_validator(mode="after")
    def _paired(self) -> Self:
        series = list(self.values.values()) if isinstance(self.values, dict) else [self.values]
        rising = np.all(np.diff([*self.times, self.horizon]) > 0)
        if not rising or any(len(values) != len(self.times) for values in series):
            remedy = "Give rising `times` before the `horizon`, and one of `values` for each."
            raise InputError("these make no history.", remedy)
        return self

    def tables(self, model: JointModel) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Their `measurements` and their row of `people`, checked against the model."""
        if len(model.all_markers) > 1 and not isinstance(self.values, dict):
            raise InputError("there are several markers.", "Give them by name.", key="example.values")
        given = by_name(self.values, list(model.all_markers), "example.values")
        markers = {name: np.nan if values is None else values for name, values in given.items()}
        person = pd.DataFrame([self.covariates | {"id": 0}])
        model.check_people(person)
        return pd.DataFrame({"id": 0, TIME: self.times, **markers}), person

    def outlooks(self, joint: JointModel, separate: JointModel, rng: RngLike = 1) -> Outlooks:
        """Their predictions under the joint model, beside those of the separate analyses."""
        tables = self.tables(joint)
        curves = []
        rows = []
        for now in self.times:
            ahead = np.linspace(now, self.horizon, 25)
            curves.append(predict_survival(joint, *tables, landmark=now, horizon=ahead, draws=DRAWS, rng=rng))
            alone = predict_survival(separate, *tables, landmark=now, horizon=self.horizon, draws=0)
            chances = curves[-1].iloc[-1].drop(["id", "landmark", "horizon", "at_mode"])
            when = {TIME: now} if self.age is None else {"age": now + self.age}
            rows.append({**when, **chances, "survival_alone": alone["mean"].iloc[0]})
        past = np.linspace(joint.start + 1e-9, self.times[-1], 40)
        predictors = predict_marker(joint, *tables, landmark=self.times[-1], time=past).drop(
            columns=["id", TIME]
        )
        paths = {
            name: pd.DataFrame({TIME: past, "mean": marker.mean(predictors[column].to_numpy())})
            for (name, marker), column in zip(joint.all_markers.items(), predictors, strict=True)
        }
        return Outlooks(curves, paths, pd.DataFrame(rows))
