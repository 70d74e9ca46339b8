"""Dynamic prediction: the chance of no event, or of each, by a horizon, given a history up to a landmark."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from estimators.core.fit import Fit, model_of
from estimators.core.tables import People, Table
from estimators.joint.block import PeopleBlock, in_blocks
from estimators.joint.data import JointData
from estimators.joint.form import Form
from estimators.joint.histories import Histories
from estimators.joint.outlook import BlockOutlook, Outlook, PredictionLadder
from estimators.joint.rules import Fineness, Rungs
from estimators.joint.timeline import HazardTimeline
from sim.core.errors import InputError
from sim.core.spec import Array
from sim.core.streams import RngLike, as_streams
from sim.models.joint.model import JointModel
from sim.models.joint.shapes import TIME

TOLERANCE = 2e-4
"""The quadrature is refined until nobody's mean moves by more than this."""
MAX_HORIZONS = 1000
MAX_DRAWS = 20_000
MAX_PREDICTIONS = 50_000_000
DRAWN_AT_ONCE = 5_000_000
FIGURES = ("mean", "at_mode", "median", "low", "high")


class Known(NamedTuple):
    """What is known of each person at their landmark."""

    form: Form
    ids: pd.Index
    histories: Histories
    landmarks: Array


def known_at(model: JointModel, data: JointData, landmarks: Array) -> Known:
    """The histories in `data`, which hold nothing from after each person's landmark."""
    model.check_people(data.people.table.frame)
    form = Form(model, landmarks.max() or 1, censored=data.censored_markers)
    histories = Histories.of(form, data)
    terms = histories.loadings.sum(0) + histories.covariates.sum(0) + histories.sums.gram.sum((0, 1))
    problem = "a term of the model has no finite value for this person."
    data.people.table.refuse(~np.isfinite(terms), problem, "Correct their covariates or times.")
    return Known(form, data.people.ids, histories, landmarks)


def _read(
    model: JointModel, measurements: pd.DataFrame, people: pd.DataFrame, landmark: float | str | None
) -> Known:
    # How follow-up ended is not known at the landmark, and need not be there.
    table = Table("people", people)
    cohort = replace(People.read(table.column("id").to_frame()), table=table)
    data = JointData.for_model(model, measurements, cohort)
    landmarks = np.full(len(table), float(model.start))
    if landmark is None:
        for readings in data.readings.values():
            np.maximum.at(landmarks, readings.person, readings.time)
    else:
        landmarks[:] = table.numbers(landmark) if isinstance(landmark, str) else landmark
    check_landmarks(model, landmarks)
    return known_at(model, data.until(landmarks), landmarks)


def check_landmarks(model: JointModel, landmarks: Array) -> None:
    """Refuse a landmark before the model's hazards begin."""
    if not np.all(np.isfinite(landmarks) & (landmarks >= model.start)):
        remedy = f"Give a time of {model.start:g} or more."
        raise InputError("it is before the model's hazard begins.", remedy, key="landmark")


def _drawn_vectors(form: Form, normals: Array) -> Array:
    """A vector per row of `normals`, from the normal approximation to the estimates' law."""
    values = form.estimates()
    centre = form.vector(values)
    uncertainty = form.template.uncertainty
    if not uncertainty or not len(normals):
        return np.tile(centre, (len(normals), 1))
    named = pd.DataFrame(uncertainty.axes(), columns=uncertainty.names)
    axes = named.reindex(columns=form.template.slots(), fill_value=0).to_numpy()
    normals = normals[:, : len(axes)]
    # Straight in the vector's coordinates; but the random effects' covariance is kept valid instead.
    slopes = np.reshape([(form.vector(values + 1e-7 * axis) - centre) / 1e-7 for axis in axes], axes.shape)
    vectors: Array = centre + normals @ slopes
    spreads = (values + normals @ axes)[:, form.root]
    spreads = np.clip(spreads, np.where(form.is_sd, 0, -1), np.where(form.is_sd, np.inf, 1))
    vectors[:, form.root] = [form.triangular_root(one) for one in spreads]
    for baseline, part in form.baselines:
        if baseline.weibull:
            vectors[:, part.stop - 1] = np.maximum(vectors[:, part.stop - 1], -0.99)
    return vectors


def _refined(
    ladder: PredictionLadder, outlook: Callable[[Rungs], Outlook], people: Histories, landmarks: Array
) -> tuple[Array, BlockOutlook]:
    """Some people's `Chances`, with each part's last change added, and the quadrature that sufficed."""
    rungs = ladder.start
    block = outlook(rungs).block(people, landmarks)
    chances = block.chances()
    last_changes = np.zeros_like(chances)
    for part in ladder.parts:
        while raised := ladder.above(rungs, part):
            finer = outlook(raised).block(people, landmarks)
            their_chances = finer.chances(chances)
            if np.abs(their_chances.mean - chances.mean).max() < TOLERANCE:
                last_changes += np.subtract(their_chances, chances)
                break
            rungs = raised
            block = finer
            chances = their_chances
    return np.clip(chances + last_changes, 0, 1), block


def chances_of(known: Known, horizons: Array, draws: int = 0, level: float = 0.95, rng: RngLike = 1) -> Array:
    """By each of `FIGURES`, outcome, horizon and person. The outcomes are those of `Chances`."""
    form, _, histories, landmarks = known
    # A Latin hypercube, the same for everyone, so that a prediction does not depend on who else is asked for.
    columns = max(form.layout.effects, 2)
    strata = np.tile(special.ndtri((np.arange(draws) + 0.5) / max(draws, 1)), (columns + form.size, 1))
    normals = as_streams(rng)("joint", "prediction").permuted(strata, axis=1).T
    drawn = _drawn_vectors(form, normals[:, columns:])

    ladder = PredictionLadder(form)

    @cache
    def outlook(rungs: Rungs) -> Outlook:
        fineness = ladder.fineness(rungs)
        if not form.associations:
            fineness = Fineness(fineness.order, 1, 1, markers=tuple(1 for _ in fineness.markers))
        return Outlook(form, fineness, landmarks, horizons, drawn)

    outcomes = 1 + len(form.causes) if len(form.causes) > 1 else 1
    results = np.empty((len(FIGURES) if draws else 2, outcomes, len(horizons), len(landmarks)))
    most = max(DRAWN_AT_ONCE // (outcomes * len(horizons) * max(draws, 1)), 1)
    for who in in_blocks(form, histories, ladder.moderate(), landmarks, most):
        results[:2, ..., who], block = _refined(ladder, outlook, histories.take(who), landmarks[who])
        if draws:
            results[2:, ..., who] = block.quantiles(normals[:, : form.layout.effects], level)
    reached = horizons[:, None] <= landmarks
    results[:, 0, reached] = 1
    results[:, 1:, reached] = 0
    return results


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
    """For each person and horizon, the chance of no event by then, given none by the landmark.

    `mean` averages over the person's random effects, at the estimates; `at_mode` takes their most likely
    value. `median`, `low` and `high` are over draws of both the effects and the estimates. With competing
    risks, `incidence.CAUSE` is each one's mean cumulative incidence, with `.low` and `.high` after it.

    model: a joint model, or a fit.
    measurements: `id`, `time` and the markers. Those after the landmark are not used.
    people: `id` and the covariates.
    horizon: one time or several, counted from time 0.
    landmark: a time, a column of `people`, or by default each person's last measurement.
    draws: how many draws give the median and the interval. With 0 they are left out.
    level: the level of the interval.
    rng: a seed, a generator or streams, for the draws.
    """
    horizons = np.atleast_1d(np.asarray(horizon, dtype=float))
    usable = np.isfinite(horizons) & (horizons >= 0)
    if horizons.ndim > 1 or not 0 < len(horizons) <= MAX_HORIZONS or not usable.all():
        remedy = f"Give from 1 to {MAX_HORIZONS:,} times of 0 or more."
        raise InputError("these are not times that can be predicted for.", remedy, key="horizon")
    if not (0 <= draws <= MAX_DRAWS and 0 < level < 1):
        remedy = f"Give from 0 to {MAX_DRAWS:,} `draws`, and a `level` between 0 and 1."
        raise InputError("`draws` or `level` is out of range.", remedy)
    if len(people) * len(horizons) > MAX_PREDICTIONS:
        raise InputError(f"The limit is {MAX_PREDICTIONS:,} predictions in one call.", "Split the people.")
    model = model_of(model)
    known = _read(model, measurements, people, landmark)
    if horizons.max() < known.landmarks.min():
        raise InputError(
            "The horizon is before the landmark.", "Count both from time 0, not one from the other."
        )
    results = chances_of(known, horizons, draws, level, rng)
    by_figure = dict(zip(FIGURES, results.swapaxes(2, 3).reshape(*results.shape[:2], -1), strict=False))
    columns = {
        "id": known.ids.repeat(len(horizons)),
        "landmark": known.landmarks.repeat(len(horizons)),
        "horizon": np.tile(horizons, len(known.ids)),
        **{figure: values[0] for figure, values in by_figure.items()},
    }
    if len(model.causes) > 1:
        for outcome, cause in enumerate(model.causes, 1):
            columns[f"incidence.{cause}"] = by_figure["mean"][outcome]
            if draws:
                columns |= {f"incidence.{cause}.{end}": by_figure[end][outcome] for end in ("low", "high")}
    return pd.DataFrame(columns)


def predict_marker(
    model: JointModel | Fit[JointModel],
    measurements: pd.DataFrame,
    people: pd.DataFrame,
    *,
    time: float | Sequence[float] | Array,
    landmark: float | str | None = None,
) -> pd.DataFrame:
    """Each person's most likely true marker at each time, on the scale of its linear predictor.

    The column is `marker` or, for several markers, each one's name.

    model, measurements, people, landmark: as for `predict_survival`.
    time: one time or several.
    """
    model = model_of(model)
    form, ids, histories, landmarks = _read(model, measurements, people, landmark)
    times = np.atleast_1d(np.asarray(time, dtype=float))
    vector = form.vector(form.estimates())
    timeline = HazardTimeline(form, vector, landmarks, order=9)
    curves = timeline.curves(vector)
    paths = np.empty((form.layout.size, len(ids)))
    for who in in_blocks(form, histories, Fineness(9, 1, 1), landmarks):
        block = PeopleBlock(timeline, histories.take(who), landmarks[who])
        block.centre(curves, 1e-4)
        paths[:, who] = block.normal_part(curves).paths(block.grid.mode)
    columns = {"id": ids.repeat(len(times)), TIME: np.tile(times, len(ids))}
    names = list(model.markers) if len(model.markers) > 1 else ["marker"]
    for name, rows, shapes in zip(names, form.layout.rows, form.layout.shapes, strict=True):
        columns[name] = (paths[rows].T @ shapes.at(times)).ravel()
    return pd.DataFrame(columns)
