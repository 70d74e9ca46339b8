"""From tables and options to a likelihood in standardised coordinates."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from estimators.core.formulas import Covariates, Design, formula_columns
from estimators.core.tables import People, Table, TableError
from estimators.joint.data import JointData, only_marker
from estimators.joint.form import Features, Form
from estimators.joint.histories import Histories
from estimators.joint.likelihood import Sample
from estimators.joint.options import (
    DEATHS_FOR_SPLINE,
    TIMES_FOR_SPLINE,
    JointOptions,
    choose_knots,
    default_decay,
    tabulate,
)
from sim.core.errors import InputError
from sim.core.spec import Array
from sim.core.terms import INTERCEPT, columns_of
from sim.models.joint.model import MIN_SHAPE, TIME, JointModel, Weight
from sim.models.population import Population


def _design(formula: Covariates, table: Table, like: JointModel | None) -> Design:
    if isinstance(formula, str):
        return Design.from_formula(formula, table)
    assert like
    like.check_covariates(formula, table.frame)
    used = columns_of(formula)
    return Design.from_terms(
        formula, table, {key: value for key, value in like.levels.items() if key in used}
    )


class Problem:
    """One data set and one form of model. Coordinates near zero are a good start, and 1 is a long way."""

    def __init__(
        self,
        measurements: pd.DataFrame,
        people: pd.DataFrame,
        like: JointModel | None = None,
        weight: Any = None,
        **keywords: Any,
    ) -> None:
        function = weight if callable(weight) and not isinstance(weight, Weight) else None
        if isinstance(keywords.get("knots"), np.ndarray | pd.Series):
            keywords["knots"] = keywords["knots"].tolist()
        options = JointOptions.parse(keywords | {"weight": None if function else weight})
        self.notes: list[str] = []
        mean: Covariates = TIME if options.mean is None else options.mean
        hazard: Covariates = options.hazard or ""
        if like and options.mean is None:
            mean = tuple(term for term in like.marker.effects if term != INTERCEPT)
        if like and options.hazard is None:
            hazard = tuple(like.hazard)
        in_mean = formula_columns(mean)
        self.covariates = [column for column in formula_columns(mean, hazard) if column != TIME]
        table = Table("measurements", measurements)
        name = options.response or (like.marker.name if like else only_marker(table, self.covariates))
        data = JointData.read(table, People.read(people), name, self.covariates).complete(self.covariates)
        data.check_for_fitting()
        self.data, self.gap = data, data.gap()
        frame, (person, time, _) = data.people.table.frame, data.readings
        columns = {column: frame[column].array.take(person) for column in in_mean if column != TIME}
        self._mean = _design(mean, Table(table.name, pd.DataFrame(columns | {TIME: time}, data.rows)), like)
        self._hazard = _design(hazard, data.people.table, like)
        has_slope = options.random == TIME if options.random else not like or like.random.slope is not None
        if has_slope and not np.ptp(time):
            raise TableError(table.name, 'all are at one time, so they show no slope. Use random="1".')
        self.start = self._start(options, like)
        self.span = data.exit.max() - self.start
        template = {
            "marker": {"name": name, "effects": dict.fromkeys((INTERCEPT, *self._mean.terms), 0), "sd": 1},
            "random": {"intercept": 1, "slope": 1 if has_slope else None},
            "hazard": dict.fromkeys(self._hazard.terms, 0),
            "association": self._association(options, like, function),
            "baseline": self._baseline(options, like),
            "start": self.start,
            "levels": self._mean.levels | self._hazard.levels,
        }
        self.form = Form(JointModel.parse(template), self.span, time.mean(), time.std() or 1)
        histories = Histories.of(self.form, frame, data.readings)
        data.people.table.refuse(
            ~np.isfinite(histories.loadings).all(axis=0),
            "the marker's formula has no finite value for id {}. Correct the row, or the formula.",
            showing="id",
        )
        self.sample = Sample(histories, data.people.entry, data.exit, data.people.died)
        self._standardise()
        del self._mean, self._hazard

    def _association(
        self, options: JointOptions, like: JointModel | None, function: Callable[[Array], Any] | None
    ) -> dict[str, Any]:
        weighted = options.decay or options.weight or function
        kinds = options.association
        if kinds is None:
            kinds = like.association.kinds if like else ("weighted",) if weighted else ("value",)
        link: dict[str, Any] = dict.fromkeys(kinds, 0)
        if "weighted" not in kinds:
            if weighted:
                raise InputError(
                    '`decay` and `weight` go with association="weighted". Add it, or remove them.'
                )
            return link
        if function and options.decay:
            raise InputError("Give `decay` or `weight`, not both.")
        if function or options.weight:
            return link | {"weight": tabulate(function, 2 * self.span) if function else options.weight}
        if like and like.association.weighted is not None and not weighted:
            return link | like.association.model_dump(include={"decay", "decay_estimated", "weight"})
        decay = options.decay if isinstance(options.decay, float) else default_decay(self.gap)
        if not options.decay:
            self.notes.append(
                f"The weight is exp(-lag / {1 / decay:.5g}), from the usual gap between measurements. "
                'Set `decay` to choose another rate, or to "estimate".'
            )
        return link | {"decay": decay, "decay_estimated": options.decay == "estimate"}

    def _start(self, options: JointOptions, like: JointModel | None) -> float:
        """Time 0; but on a clock such as age, the data say nothing of who died in all the years before."""
        earliest, end = self.data.people.entry.min(), self.data.exit.max()
        if options.start is not None or like:
            start = like.start if like and options.start is None else options.start or 0
            if start > earliest:
                raise InputError(f"start: people enter from time {earliest:g}. Make it no later than that.")
            return start
        if earliest <= end / 4:
            return 0
        step = 10 ** np.floor(np.log10((end - earliest) / 10))
        start = min(float(f"{earliest // step * step:.10g}"), earliest)
        self.notes.append(
            f"Nobody was followed before time {start:g}, so the hazard starts there, and the random effects "
            "are those of people alive then. Set `start` to choose another time."
        )
        return float(start)

    def _baseline(self, options: JointOptions, like: JointModel | None) -> dict[str, Any]:
        people, exit = self.data.people, self.data.exit
        kind, deaths = options.baseline or (like.baseline.kind if like else "spline"), exit[people.died]
        moments = len(np.unique(deaths))
        if moments < DEATHS_FOR_SPLINE <= len(deaths):
            self.notes.append(
                f"Deaths fall on only {moments} distinct time{'s' * (moments > 1)}, taken as exact. If each "
                "stands for a whole period, such as a year, give the middle of the period as the exit."
            )
        if kind == "weibull":
            people.table.refuse(
                people.died & (exit == 0),
                'id {} died at time 0, which a Weibull baseline rules out. Use baseline="spline".',
                showing="id",
            )
            return {kind: {"log_rate": 0, "shape": 1}}
        if like and like.baseline.kind == kind and options.knots is None:
            return like.baseline.to_data()
        too_few = len(deaths) < DEATHS_FOR_SPLINE or moments < TIMES_FOR_SPLINE
        if kind == "spline" and options.knots is None and too_few:
            self.notes.append("With so few times of death, the baseline is a constant.")
            return {"piecewise": {"log_rates": [0]}}
        knots = choose_knots(kind, options.knots, deaths, exit.max(), self.start).tolist()
        if kind == "spline":
            return {kind: {"knots": knots, "coefficients": [0] * (len(knots) + 2)}}
        return {kind: {"knots": knots, "log_rates": [0] * (len(knots) + 1)}}

    def _standardise(self) -> None:
        """Set `origin` and `scaling`, for which the form's vector is origin + scaling @ coordinates."""
        form, parts, sample, value = self.form, self.form.parts, self.sample, self.data.readings.value
        origin, scaling = np.zeros(form.size), np.eye(form.size)
        columns, centred = self._mean.matrix, value - value.mean()
        least_squares = np.linalg.solve(columns.T @ columns, columns.T @ centred)
        if (spread := np.std(centred - columns @ least_squares)) <= 1e-9 * value.std():
            raise TableError("measurements", "the formula gives the marker exactly. Check the formula.")
        marker = scaling[parts.marker, parts.marker]
        marker[0, 1:] = -self._mean.centre
        marker /= np.append(1, self._mean.scale)
        origin[parts.marker] = marker @ np.append(value.mean(), least_squares)
        marker *= spread
        origin[parts.log_sd] = np.log(spread)
        scaling[parts.root, parts.root] *= spread
        scaling[parts.hazard, parts.hazard] /= self._hazard.scale
        # The baseline takes up the means of the covariates and of the marker's features.
        level = slice(-2, -1) if form.baseline.weibull else parts.baseline
        scaling[level, parts.hazard] = -self._hazard.centre / self._hazard.scale
        deaths = np.maximum(
            np.quantile(sample.exit[sample.died], np.linspace(0.05, 0.95, 10)), self.start + 1e-3 * self.span
        )
        origin[parts.log_decay] = np.log(form.link.decay or 1)
        features = Features(form, deaths)(origin)[: len(form.link.kinds)]
        path = form.shape_of_term @ (origin[parts.marker] * sample.histories.loadings.mean(axis=1))
        sizes = spread * np.sqrt(np.mean((form.frame.T @ features[:, :2]) ** 2, axis=(1, 2))) + 1e-300
        scaling[parts.association, parts.association] /= sizes
        scaling[level, parts.association] = -(path @ features).mean(axis=1) / sizes
        origin[level] = np.log(sample.died.sum() / np.sum(sample.exit - sample.entry))
        if form.baseline.weibull:
            scaling[-2, -1] = -np.log(deaths).mean()
        self.origin, self.scaling = origin, scaling

    def limits(self) -> tuple[Array, Array]:
        """Bounds on the coordinates, far outside any value that data could support."""
        form, parts = self.form, self.form.parts
        low, high = np.full(form.size, -1e3), np.full(form.size, 1e3)
        low[parts.log_sd], high[parts.log_sd] = -9, 2
        # From a weight that is level over all the follow-up to one that sees only the present.
        low[parts.log_decay] = np.log(0.01 / self.span) - self.origin[parts.log_decay]
        high[parts.log_decay] = np.log(2000 / self.span) - self.origin[parts.log_decay]
        if form.baseline.weibull:
            low[-1], high[-1] = MIN_SHAPE - 1, 100
        return low, high

    def model(self, coordinates: Array) -> JointModel:
        template = self.form.template
        values = self.form.parameters(self.origin + self.scaling @ coordinates)
        return template.with_parameters(dict(zip(template.slots(), values, strict=True)))

    def description(self) -> dict[str, Any]:
        """What lets a fitted model be simulated."""
        frame = self.data.people.table.frame[self.covariates]
        population = Population.describe(frame, categorical=self.form.template.levels)
        return {"population": population, "schedule": self.data.schedule(self.gap)}
