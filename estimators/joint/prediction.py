"""Dynamic prediction: the chance of living to a horizon, given a history up to a landmark."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import special

from estimators.core.fit import Fit, model_of
from estimators.core.tables import People, Table
from estimators.joint.data import JointData
from estimators.joint.form import Form
from estimators.joint.grid import BLOCK, Fineness, Grid, log_hazards, posterior_mode
from estimators.joint.histories import Belief, Histories, times
from estimators.joint.timeline import Curves, Timeline
from sim.core.errors import InputError
from sim.core.spec import Array
from sim.core.streams import RngLike, as_streams
from sim.models.joint.model import TIME, JointModel

LADDER = tuple(Fineness(order, size, size) for order, size in [(6, 5), (9, 9), (13, 17), (18, 31), (24, 61)])
TOLERANCE = 2e-4
"""The quadrature is refined until nobody's mean moves by more than this."""
MAX_HORIZONS = 1000
MAX_DRAWS = 20_000
MAX_PREDICTIONS = 50_000_000


def _histories(
    model: JointModel | Fit[JointModel],
    measurements: pd.DataFrame,
    people: pd.DataFrame,
    landmark: float | str | None,
) -> tuple[Form, People, Histories, Array]:
    """What is known of each person at their landmark."""
    model = model_of(model)
    # How follow-up ended is not known at the landmark, and need not be there.
    table = Table("people", people)
    cohort = replace(People.read(table.column("id").to_frame()), table=table)
    data = JointData.read(Table("measurements", measurements), cohort, model.marker.name, model.covariates)
    frame, readings = data.people.table.frame, data.readings
    model.check_people(frame)
    landmarks = np.full(len(frame), float(model.start))
    if landmark is None:
        np.maximum.at(landmarks, readings.person, readings.time)
    else:
        landmarks[:] = table.numbers(landmark) if isinstance(landmark, str) else landmark
    if not np.all(np.isfinite(landmarks) & (landmarks >= model.start)):
        raise InputError(f"landmark: give a time of {model.start:g} or more, when the model's hazard begins.")
    form = Form(model, landmarks.max() or 1)
    histories = Histories.of(form, frame, readings.where(readings.time <= landmarks[readings.person]))
    cohort.table.refuse(
        ~np.isfinite(histories.loadings.sum(0) + histories.covariates.sum(0) + histories.gram.sum((0, 1))),
        "a term of the model has no finite value for id {}. Correct their covariates or times.",
        showing="id",
    )
    return form, cohort, histories, landmarks


def _estimates(form: Form) -> Array:
    return np.array(list(form.template.parameters().values()))


def _plausible_vectors(form: Form, normals: Array) -> Array:
    """A vector per row of `normals`, from the normal approximation to the estimates' law."""
    values, root = _estimates(form), form.parts.root
    vectors = np.tile(form.vector(values), (len(normals), 1))
    if not (uncertainty := form.template.uncertainty):
        return vectors
    known = pd.DataFrame(uncertainty.axes(), columns=uncertainty.names)
    moves = normals[:, : len(known)] @ known.reindex(columns=form.template.slots(), fill_value=0).to_numpy()
    for vector, move in zip(vectors, moves, strict=True):
        # Straight in the vector's coordinates; but the random effects' covariance is kept valid instead.
        vector += (form.vector(values + 1e-7 * move) - vector) / 1e-7
        moved = values.copy()
        moved[root] = np.clip(
            values[root] + move[root],
            *np.array([[0, 0, -1], [np.inf, np.inf, 1]])[:, : root.stop - root.start],
        )
        vector[root] = form.vector(moved)[root]
    if form.baseline.weibull:
        vectors[:, -1] = np.maximum(vectors[:, -1], -0.99)
    return vectors


class _Rung:
    """One quadrature, for every block of people."""

    def __init__(
        self, form: Form, fineness: Fineness, landmarks: Array, horizons: Array, drawn: Array
    ) -> None:
        self.vector, self.fineness, self.drawn = form.vector(_estimates(form)), fineness, drawn
        limits = np.append(landmarks, horizons)
        self.timeline = Timeline(form, self.vector, limits, fineness.order, [landmarks.max(), horizons.min()])
        self.curves, self.ahead = self.timeline.curves(self.vector), self.timeline.up_to(horizons)

    @cached_property
    def drawn_curves(self) -> list[Curves]:
        return [self.timeline.curves(vector) for vector in self.drawn]

    def predict(self, people: Histories, landmarks: Array) -> tuple[Array, Array, Array]:
        """By horizon and person, the mean and the value at the mode; and that mode."""
        belief, past = Belief(self.timeline.form, self.vector, people), self.timeline.up_to(landmarks)
        mode, curvature = posterior_mode(belief, self.curves, past, 1e-4)
        grid = Grid(mode, curvature, self.fineness)
        so_far = grid.average(belief, self.curves, past)
        later = [
            grid.average(belief, self.curves, np.repeat(weights[:, None], len(landmarks), 1)).log_survival
            for weights in (np.trim_zeros(column, "b") for column in self.ahead.T)
        ]
        hazards = _hazards(self.curves, so_far.centre, belief.log_ratio, max(len(past), len(self.ahead)))
        at_mode = (
            np.einsum("ji,ji->i", past, hazards[: len(past)]) - self.ahead.T @ hazards[: len(self.ahead)]
        )
        return np.exp(np.minimum(later - so_far.log_survival, 0)), np.exp(np.minimum(at_mode, 0)), mode

    @np.errstate(all="ignore")
    def quantiles(
        self, people: Histories, landmarks: Array, mode: Array, normals: Array, level: float
    ) -> Array:
        """The median and the interval, by horizon and person.

        Effects are drawn from the Gaussian belief moved to the mode. Its tails are wider than those of
        the posterior given survival, so the importance weights are bounded.
        """
        # Single precision is several times as fast, and far finer than the Monte Carlo error.
        past, ahead = self.timeline.up_to(landmarks).astype(np.float32), self.ahead.T.astype(np.float32)
        rows = max(len(past), len(self.ahead))
        chances = np.empty((len(normals), len(ahead), len(landmarks)))
        log_weights = -normals @ mode
        for d, (vector, curves) in enumerate(zip(self.drawn, self.drawn_curves, strict=True)):
            belief = Belief(self.timeline.form, vector, people)
            paths = belief.centre
            paths[:2] += times(belief.spread, mode)
            # Each draw of the parameters counts alike, however likely it makes survival to the landmark.
            usual = np.einsum(
                "ji,ji->i", past, _hazards(curves, paths, belief.log_ratio, len(past), np.float32)
            )
            paths[:2] += normals[d] @ belief.spread
            hazards = _hazards(curves, paths, belief.log_ratio, rows, np.float32)
            spent = np.einsum("ji,ji->i", past, hazards[: len(past)])
            log_weights[d] += usual - np.abs(spent)
            chances[d] = spent - ahead @ hazards[: len(self.ahead)]
        weights = np.exp(log_weights - log_weights.max(axis=0))[:, None]
        # A history that all but rules out living to the landmark leaves too few draws that count.
        enough = weights.sum(axis=0) ** 2 >= min(10, len(normals) / 4) * (weights**2).sum(axis=0)
        shares = [0.5, (1 - level) / 2, (1 + level) / 2]
        chances = np.exp(np.minimum(chances, 0))
        weights = np.broadcast_to(weights, chances.shape)
        chances, weights = (np.moveaxis(part, 0, -1).copy() for part in (chances, weights))
        return np.where(enough, _weighted_quantiles(chances, weights, shares), np.nan)


def _hazards(curves: Curves, paths: Array, log_ratio: Array, rows: int, precision: type = float) -> Array:
    levels = log_hazards(curves, paths, log_ratio, rows, precision)
    return np.asarray(np.exp(np.minimum(levels, 60, out=levels), out=levels))


def _weighted_quantiles(values: Array, weights: Array, shares: list[float]) -> Array:
    """Along the last axis, with each value at the middle of its weight, and straight lines between."""
    order = np.argsort(values, axis=-1)
    values, weights = np.take_along_axis(values, order, -1), np.take_along_axis(weights, order, -1)
    places = (weights.cumsum(axis=-1) - weights / 2) / weights.sum(axis=-1, keepdims=True)
    quantiles = []
    for share in shares:
        pair = np.clip(
            (places < share).sum(axis=-1, keepdims=True) + np.array([-1, 0]), 0, order.shape[-1] - 1
        )
        x, y = (np.moveaxis(np.take_along_axis(part, pair, -1), -1, 0) for part in (places, values))
        quantiles.append(y[0] + (y[1] - y[0]) * (share - x[0]) / np.maximum(x[1] - x[0], 1e-100))
    return np.array(quantiles)


def predict_survival(
    model: JointModel | Fit[JointModel],
    measurements: pd.DataFrame,
    people: pd.DataFrame,
    *,
    horizon: float | Sequence[float] | Array,
    landmark: float | str | None = None,
    draws: int = 200,
    level: float = 0.95,
    rng: RngLike = 1,
) -> pd.DataFrame:
    """For each person and horizon, the chance of being alive then, given that they are alive at the landmark.

    `landmark` is a time, a column of `people`, or by default each person's last measurement. Later
    measurements are not used. `mean` averages over the person's random effects, at the estimates; `at_mode`
    takes their most likely value. `median`, `low` and `high` are over `draws` of both the effects and the
    estimates, and are left out if `draws` is 0.
    """
    horizons = np.atleast_1d(np.asarray(horizon, dtype=float))
    if not 0 < horizons.size == len(horizons) <= MAX_HORIZONS or not np.all(
        (horizons >= 0) & (horizons < np.inf)
    ):
        raise InputError(f"horizon: give from 1 to {MAX_HORIZONS:,} times of 0 or more.")
    if not (0 <= draws <= MAX_DRAWS and 0 < level < 1):
        raise InputError(f"Give from 0 to {MAX_DRAWS:,} `draws`, and a `level` between 0 and 1.")
    if len(people) * len(horizons) > MAX_PREDICTIONS:
        raise InputError(f"The limit is {MAX_PREDICTIONS:,} predictions in one call. Split the people.")
    form, cohort, histories, landmarks = _histories(model, measurements, people, landmark)
    if horizons.max() < landmarks.min():
        raise InputError(
            "The horizon is before the landmark. Count both from time 0, not one from the other."
        )
    # A Latin hypercube, the same for everyone, so that a prediction does not depend on who else is asked for.
    strata = np.tile(special.ndtri((np.arange(draws) + 0.5) / max(draws, 1)), (2 + form.size, 1))
    normals = as_streams(rng)("joint", "prediction").permuted(strata, axis=1).T
    drawn, rungs = _plausible_vectors(form, normals[:, 2:]), dict[Fineness, _Rung]()
    names = ["mean", "at_mode", *(["median", "low", "high"] if draws else [])]
    results = np.empty((len(names), len(horizons), len(landmarks)))
    block = np.clip(5_000_000 // (len(horizons) * max(draws, 1)), 1, BLOCK)
    for who in np.array_split(np.argsort(landmarks, kind="stable"), -(-len(landmarks) // block)):
        some, coarser = histories.take(who), None
        for fineness in LADDER:
            if fineness not in rungs:
                rungs[fineness] = _Rung(form, fineness, landmarks, horizons, drawn)
            mean, at_mode, mode = rungs[fineness].predict(some, landmarks[who])
            if coarser and np.abs(mean - coarser[1]).max() < TOLERANCE:
                break
            coarser = rungs[fineness], mean
        results[:2, :, who] = mean, at_mode
        if draws and coarser:
            results[2:, :, who] = coarser[0].quantiles(some, landmarks[who], mode, normals[:, :2], level)
    results[:, horizons[:, None] <= landmarks] = 1
    return pd.DataFrame(
        {
            "id": cohort.ids.repeat(len(horizons)),
            "landmark": landmarks.repeat(len(horizons)),
            "horizon": np.tile(horizons, len(landmarks)),
            **{name: values.T.ravel() for name, values in zip(names, results, strict=True)},
        }
    )


def predict_marker(
    model: JointModel | Fit[JointModel],
    measurements: pd.DataFrame,
    people: pd.DataFrame,
    *,
    time: float | Sequence[float] | Array,
    landmark: float | str | None = None,
) -> pd.DataFrame:
    """Each person's most likely true marker at each `time`, given what is known at the landmark."""
    form, cohort, histories, landmarks = _histories(model, measurements, people, landmark)
    when, vector = np.atleast_1d(np.asarray(time, dtype=float)), form.vector(_estimates(form))
    timeline, paths = Timeline(form, vector, landmarks, LADDER[1].order), []
    for who in np.array_split(np.arange(len(landmarks)), -(-len(landmarks) // BLOCK)):
        belief = Belief(form, vector, histories.take(who))
        mode, _ = posterior_mode(belief, timeline.curves(vector), timeline.up_to(landmarks[who]), 1e-4)
        belief.centre[:2] += times(belief.spread, mode)
        paths.append(belief.centre.T @ form.shapes.at(when))
    return pd.DataFrame(
        {
            "id": cohort.ids.repeat(len(when)),
            TIME: np.tile(when, len(cohort)),
            "marker": np.vstack(paths).ravel(),
        }
    )
