"""One data set and one form of model, in standardised coordinates."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from estimators.core.formulas import Design
from estimators.core.tables import People, Table, TableError
from estimators.joint.features import Features
from estimators.joint.form import Form
from estimators.joint.histories import Histories
from estimators.joint.likelihood import JointSample
from estimators.joint.options import JointOptions
from estimators.joint.readings import Readings, working_values
from estimators.joint.specification import Specification
from sim.core.errors import InputError
from sim.core.spec import Array
from sim.models.joint.causes import MIN_SHAPE, Weight
from sim.models.joint.model import JointModel

DISPERSION_LIMITS = {"sd": (-9, 2), "size": (-8, 10), "zero": (-12, 8)}


class JointProblem:
    """The form's vector is `origin` + `scaling` @ coordinates. Near 0 is a good start, and 1 is a long way.

    The arguments are those of `fit_joint`. `start` has the coordinates from which to search, with the
    variances of the random effects in place of the diagonal of their root.
    """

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
        if function and options.decay:
            raise InputError("There are two weights.", "Give `decay` or `weight`, not both.")
        table = Table("measurements", measurements)
        self.specification = chosen = Specification(table, People.read(people), options, like, function)
        self.data = data = chosen.data
        times = [(one.time.mean(), one.time.std() or 1) for one in data.readings.values()]
        self.form = Form(chosen.template, chosen.span, times, data.censored_markers)
        histories = Histories.of(self.form, data, data.exit)
        data.people.table.refuse(
            ~np.isfinite(histories.loadings).all(axis=0),
            "a marker's formula has no finite value for this person.",
            "Correct the row, or the formula.",
        )
        self.sample = JointSample(histories, data.people.entry, data.exit, chosen.cause)
        self.origin = np.zeros(self.form.size)
        self.scaling = np.eye(self.form.size)
        self.start = np.zeros(self.form.size)
        self._spreads: list[float] = []
        for marker, (name, readings) in enumerate(data.readings.items()):
            self._standardise_marker(marker, name, readings, chosen.means[marker])
        for cause, design in enumerate(chosen.hazards):
            self._standardise_cause(cause, design)
        # The designs are as large as the data, and are not needed again.
        chosen.means.clear()

    def _standardise_marker(self, number: int, name: str, readings: Readings, design: Design) -> None:
        """Start from least squares, and count in the spread of the marker about that fit."""
        form = self.form
        marker = form.markers[number]
        value = working_values(readings, marker.law.family)
        centred = value - value.mean()
        least_squares = np.linalg.solve(design.matrix.T @ design.matrix, design.matrix.T @ centred)
        spread = float(np.std(centred - design.matrix @ least_squares))
        if spread <= 1e-9 * value.std():
            raise TableError("measurements", f"the formula gives '{name}' exactly.", "Check the formula.")
        self._spreads.append(spread)
        scaling = self.scaling[marker.effects, marker.effects]
        scaling[0, 1:] = -design.centre
        scaling /= np.append(1, design.scale)
        self.origin[marker.effects] = scaling @ np.append(value.mean(), least_squares)
        scaling *= spread

        within = _variance_within(readings.person, value)
        share = np.clip(within / spread**2 or 0.5, 0.02, 0.9)
        rows = form.layout.effect_rows[number]
        own = form.root.start + np.flatnonzero((form.root_rows >= rows.start) & (form.root_rows < rows.stop))
        self.scaling[own, own] *= spread
        diagonal = np.intersect1d(own, form.diagonal)
        self.start[diagonal] = [1 - share, 0.15 * share][: len(diagonal)]
        position = marker.dispersion.start
        if marker.law.sd:
            self.origin[position] = np.log(spread)
            self.start[position] = np.log(0.8 * share) / 2
        if marker.law.size:
            self.origin[position] = np.log(max(1 / (share * spread**2), 2))
        if marker.law.zero:
            self.origin[marker.dispersion.stop - 1] = special.logit(
                max(0.3 * np.mean(readings.value == 0), 0.01)
            )

    def _standardise_cause(self, number: int, design: Design) -> None:
        """Start from a constant hazard. The baseline takes up the means of covariates and features."""
        form = self.form
        cause = form.causes[number]
        histories, entry, exit, causes = self.sample
        had_it = causes == number
        earliest = form.template.start + 1e-3 * form.span
        times = np.maximum(np.quantile(exit[had_it], np.linspace(0.05, 0.95, 10)), earliest)
        levels: list[int] = []
        for (baseline, place), inside in zip(cause.baselines, histories.stratum, strict=True):
            own = [place.start] if baseline.weibull else list(range(place.start, place.stop))
            self.origin[own] = np.log(inside @ had_it / np.sum(inside * (exit - entry)))
            if baseline.weibull:
                self.scaling[place.start, place.start + 1] = -np.log(times).mean()
            levels += own
        self.scaling[cause.hazard, cause.hazard] /= design.scale
        self.scaling[levels, cause.hazard] = -design.centre / design.scale
        mean_path = form.layout.row_of_term @ (
            self.origin[form.marker_effects] * histories.loadings.mean(axis=1)
        )
        for part in cause.associations:
            self.origin[part.log_decay] = np.log(part.association.decay or 1)
            features = Features(form, part, times)(self.origin)[: len(part.association.kinds)]
            of_effects = form.markers[part.marker].frame.T @ features[:, :2]
            sizes = self._spreads[part.marker] * np.sqrt(np.mean(of_effects**2, axis=(1, 2))) + 1e-300
            means = (mean_path[form.layout.rows[part.marker]] @ features).mean(axis=1)
            self.scaling[part.strengths, part.strengths] /= sizes
            self.scaling[levels, part.strengths] = -means / sizes

    def limits(self) -> tuple[Array, Array]:
        """Bounds on the coordinates, far outside any value that data could support."""
        form = self.form
        low = np.full(form.size, -1e3)
        high = np.full(form.size, 1e3)
        for position, key in form.dispersions():
            low[position], high[position] = DISPERSION_LIMITS[key]
        for part in form.associations:
            # From a weight that is level over all the follow-up to one that sees only the present.
            low[part.log_decay] = np.log(0.01 / form.span) - self.origin[part.log_decay]
            high[part.log_decay] = np.log(2000 / form.span) - self.origin[part.log_decay]
        for baseline, coefficients in form.baselines:
            if baseline.weibull:
                low[coefficients.stop - 1] = MIN_SHAPE - 1
                high[coefficients.stop - 1] = 100
        return low, high

    def vector(self, coordinates: Array) -> Array:
        """The form's vector at these coordinates."""
        return np.asarray(self.origin + self.scaling @ coordinates)


def _variance_within(person: Array, value: Array) -> float:
    """The pooled variance of each person's values about their own mean; 0 if nobody has two."""
    counts = np.bincount(person)
    means = np.bincount(person, value) / np.maximum(counts, 1)
    return float(np.sum((value - means[person]) ** 2) / max(len(value) - int(np.count_nonzero(counts)), 1))
