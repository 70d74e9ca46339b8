"""Each person's random effects, and residuals of the markers and of survival, given all their data."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from estimators.core.fit import Fit, model_of
from estimators.core.tables import People
from estimators.joint.block import PeopleBlock, in_blocks
from estimators.joint.data import JointData, check_follow_up, read_causes
from estimators.joint.form import Form
from estimators.joint.histories import Histories
from estimators.joint.matrices import product, transposed
from estimators.joint.outlook import PredictionLadder
from estimators.joint.readings import Readings
from estimators.joint.rules import node_rule
from estimators.joint.timeline import HazardTimeline
from sim.core.spec import Array
from sim.core.streams import RngLike, Streams, as_streams
from sim.models.joint.markers import MixedMarker
from sim.models.joint.model import JointModel
from sim.models.joint.shapes import TIME


class JointResiduals(NamedTuple):
    """Each table has rows about individuals, so none may be passed on."""

    effects: pd.DataFrame
    """A row per person: the posterior mean of each random effect and, after `.sd`, its standard deviation."""
    markers: pd.DataFrame
    """A row per measurement: `marker`, `value`, `fitted`, `residual` and `quantile_residual`."""
    survival: pd.DataFrame
    """A row per person and cause: `event`, `expected`, `martingale` and `cox_snell`."""


class _Posteriors:
    """Everyone's posterior: its mean and spread, one draw from it, and the cumulative hazards."""

    def __init__(self, form: Form, data: JointData, cause: Array, uniforms: Array) -> None:
        self.form = form
        people = len(data.people)
        self.mean = np.empty((form.layout.size, people))
        self.drawn = np.empty_like(self.mean)
        self.effects = np.empty((form.layout.effects, people))
        self.sd = np.empty_like(self.effects)
        self.expected = np.empty((len(form.causes), people))
        self.cox_snell = np.empty_like(self.expected)
        fineness = PredictionLadder(form).moderate()
        vector = form.vector(form.estimates())
        entry = data.people.entry
        timeline = HazardTimeline(form, vector, np.append(data.exit, entry), fineness.order)
        self.curves = timeline.curves(vector)
        self.rule = node_rule(fineness, form.layout.effects)
        histories = Histories.of(form, data, data.exit)
        for who in in_blocks(form, histories, fineness, data.exit):
            theirs = histories.take(who)
            observed = PeopleBlock(timeline, theirs, data.exit[who], since=entry[who]).weights(vector)
            self._fill(
                who, PeopleBlock(timeline, theirs, data.exit[who], cause[who]), observed, uniforms[who]
            )

    def _fill(self, who: Array, block: PeopleBlock, observed: Array, uniforms: Array) -> None:
        """`observed` has the weights that integrate each person's hazards from their entry."""
        curves = self.curves
        block.centre(curves)
        normal = block.normal_part(curves)
        weights = block.weights(curves.vector)
        integral = block.integrate(curves, normal, self.rule, weights, moments=True, mass=True)
        nodes = self.rule.every_node()
        mass = integral.mass.reshape(len(nodes), -1)
        mean = nodes.T @ mass
        covariance = (nodes.T[:, None] * nodes.T) @ mass - mean[:, None] * mean
        chosen = np.minimum((mass.cumsum(axis=0) < uniforms).sum(axis=0), len(nodes) - 1)
        for paths, position in ((self.mean, mean), (self.drawn, nodes[chosen].T)):
            paths[:, who] = integral.centre
            paths[normal.random, who] += product(integral.axes, position)
        self.effects[:, who] = (self.mean[:, who] - normal.mean)[normal.random]
        variances = np.einsum(
            "aai->ai", product(integral.axes, product(covariance, transposed(integral.axes)))
        )
        self.sd[:, who] = np.sqrt(np.maximum(variances, 0))
        share_observed = np.divide(observed, weights, out=np.zeros_like(weights), where=weights != 0)
        self.expected[:, who] = (integral.moments[0] * share_observed).sum(axis=1)
        hazards = block.hazards(curves, self.drawn[:, who], slice(block.rows))
        self.cox_snell[:, who] = (hazards * observed).sum(axis=1)

    def predictor(self, paths: Array, marker: int, readings: Readings) -> Array:
        """The linear predictor of each of a marker's readings."""
        shapes = self.form.layout.shapes[marker].at(readings.time)
        own = paths[self.form.layout.rows[marker]][:, readings.person]
        return np.asarray((shapes * own).sum(axis=0) + readings.offset)


def _quantile_residuals(marker: MixedMarker, readings: Readings, predictor: Array, uniforms: Array) -> Array:
    """The normal score of each value's place in its law, spread at random over any mass that it has."""
    highest = marker.cdf(readings.value, predictor)
    if marker.family == "normal":
        lowest = np.where(readings.below, 0, highest)
    else:
        lowest = marker.cdf(readings.value - 1, predictor)
    return np.asarray(special.ndtri(np.clip(lowest + uniforms * (highest - lowest), 1e-15, 1 - 1e-15)))


def _marker_table(
    model: JointModel, data: JointData, posteriors: _Posteriors, streams: Streams
) -> pd.DataFrame:
    tables = []
    for number, (name, marker) in enumerate(model.all_markers.items()):
        readings = data.readings[name]
        fitted = marker.mean(posteriors.predictor(posteriors.mean, number, readings))
        drawn = posteriors.predictor(posteriors.drawn, number, readings)
        columns = {
            "id": data.people.ids.take(readings.person),
            TIME: readings.time,
            "marker": name,
            "value": readings.value,
            "fitted": fitted,
            "residual": np.where(readings.below, np.nan, readings.value - fitted),
            "quantile_residual": _quantile_residuals(
                marker, readings, drawn, streams(number).random(len(drawn))
            ),
        }
        tables.append(pd.DataFrame(columns))
    return pd.concat(tables, ignore_index=True)


def joint_residuals(
    model: JointModel | Fit[JointModel], measurements: pd.DataFrame, people: pd.DataFrame, *, rng: RngLike = 1
) -> JointResiduals:
    """Each person's random effects, and the residuals of their measurements and of their survival.

    `fitted` is at the posterior mean of the effects, and `expected` is the posterior mean of the cumulative
    hazard from entry to exit. Those shrink towards the data. So `quantile_residual` and `cox_snell` use one
    draw of the effects instead: under the model, they are standard normal, and censored standard exponential.

    model: a joint model, or a fit.
    measurements, people: as for `fit_joint`. People with a missing covariate are left out.
    rng: a seed, a generator or streams, for the draws.
    """
    model = model_of(model)
    data = JointData.for_model(model, measurements, People.read(people)).complete(model.covariates)
    model.check_people(data.people.table.frame)
    return residuals_of(model, data, rng)


def residuals_of(model: JointModel, data: JointData, rng: RngLike = 1) -> JointResiduals:
    """`joint_residuals`, of data that are already read."""
    streams = as_streams(rng).within("joint", "residuals")
    form = Form(model, check_follow_up(data.people).max() or 1, censored=data.censored_markers)
    cause, causes = read_causes(data.people, list(model.all_causes))
    ids = data.people.ids
    posteriors = _Posteriors(form, data, cause, streams("effects").random(len(ids)))

    names = model.effect_names if len(model.markers) > 1 else form.markers[0].law.random.names
    effects = pd.DataFrame({"id": ids})
    for name, mean, sd in zip(names, posteriors.effects, posteriors.sd, strict=True):
        effects[name] = mean
        effects[f"{name}.sd"] = sd
    event = (cause == np.arange(len(causes))[:, None]).astype(int).ravel()
    survival = {
        "id": np.tile(ids, len(causes)),
        "cause": np.repeat(causes, len(ids)),
        "event": event,
        "expected": posteriors.expected.ravel(),
        "martingale": event - posteriors.expected.ravel(),
        "cox_snell": posteriors.cox_snell.ravel(),
    }
    return JointResiduals(effects, _marker_table(model, data, posteriors, streams), pd.DataFrame(survival))
