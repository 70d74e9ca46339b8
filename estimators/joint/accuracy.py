"""How good predictions of survival are, where some people's outcome is censored."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from estimators.core.fit import Fit, model_of
from estimators.core.tables import People, Table
from estimators.evaluation.calibration import calibration_ratio, calibration_table
from estimators.evaluation.scores import auc, brier_score, weighted_mean
from estimators.evaluation.survival import censoring_weights, kaplan_meier
from estimators.joint.data import JointData, check_follow_up
from estimators.joint.prediction import predict_survival
from sim.core.errors import InputError, listing
from sim.core.spec import Array
from sim.core.uncertainty import interval_table
from sim.models.joint.model import JointModel

DEATHS_PER_GROUP = 10


class Accuracy(NamedTuple):
    """`calibration` has a row per group of people with similar predictions."""

    metrics: pd.Series
    calibration: pd.DataFrame


def _calibration(risk: Array, exit: Array, died: Array, horizon: float, groups: int) -> pd.DataFrame:
    def observed(who: Array) -> Array:
        estimate, se = kaplan_meier(exit[who], died[who], np.array([horizon]))
        table = interval_table(pd.Series(estimate), np.where(se > 1e-7, se, np.nan), "logit")
        return np.asarray(table.iloc[0])

    edges = np.quantile(risk, np.linspace(0, 1, groups + 1)[1:-1], method="lower")
    group = np.searchsorted(edges, risk)
    members = [np.flatnonzero(group == number) for number in np.unique(group)]
    return calibration_table(risk, members, observed).drop(columns="se")


def score_survival(survival: pd.Series, people: pd.DataFrame, *, landmark: float, horizon: float) -> Accuracy:
    """Score any predictions of living to `horizon`, indexed by id, among those followed at `landmark`.

    Censoring is allowed for by inverse weighting, which takes it to be independent of the risk of death.
    """
    cohort = People.read(people)
    exit = check_follow_up(cohort)
    if not 0 <= landmark < horizon:
        raise InputError("Give a `landmark` of 0 or more, and a later `horizon`; both count from time 0.")
    at_risk = (cohort.entry <= landmark) & (exit > landmark)
    exit, died, ids = exit[at_risk], cohort.died[at_risk], cohort.ids[at_risk]
    if not at_risk.any() or not (exit.max() >= horizon or died[exit == exit.max()].all()):
        raise InputError(
            f"Nobody was followed from {landmark:g} to {horizon:g}. Choose times within follow-up."
        )
    if survival.index.has_duplicates:
        raise InputError("Some ids have several predictions. Give one each, for this horizon.")
    risk = 1 - survival.reindex(ids).to_numpy(float)
    if (unusable := ~((risk >= 0) & (risk <= 1))).any():
        raise InputError(
            f"id {listing(ids[unusable], 3)} has no chance of survival between 0 and 1. Give one."
        )
    dead, weights = died & (exit <= horizon), censoring_weights(exit, ~died & (exit < horizon))
    observed = np.average(dead, weights=weights)
    metrics = {
        "at_risk": len(risk),
        "deaths": dead.sum(),
        "censored": np.sum(weights == 0),
        "absolute_error": np.average(np.abs(dead - risk), weights=weights),
        "squared_error": brier_score(risk, dead, weights).estimate,
        "auc": auc(risk, dead, weights)[0] if 0 < observed < 1 else np.nan,
        "observed_risk": observed,
        "predicted_risk": risk.mean(),
        "calibration_ratio": calibration_ratio(
            weighted_mean(risk, np.ones(len(risk))), weighted_mean(dead, weights)
        ).estimate,
    }
    groups = int(np.clip(dead.sum() // DEATHS_PER_GROUP, 3 if len(risk) >= 60 else 1, 10))
    return Accuracy(pd.Series(metrics, dtype=float), _calibration(risk, exit, died, horizon, groups))


def prediction_accuracy(
    model: JointModel | Fit[JointModel],
    measurements: pd.DataFrame,
    people: pd.DataFrame,
    *,
    landmark: float,
    horizon: float,
) -> Accuracy:
    """`score_survival` of a model's mean predictions. On the people it was fitted to, this flatters it.

    People with a missing covariate are counted in `left_out`.
    """
    model = model_of(model)
    name, table = model.marker.name, Table("measurements", measurements)
    data = JointData.read(table, People.read(people), name, model.covariates).complete(model.covariates)
    kept = data.tables(name)
    predicted = predict_survival(model, *kept, landmark=landmark, horizon=horizon, draws=0)
    accuracy = score_survival(predicted.set_index("id")["mean"], kept[1], landmark=landmark, horizon=horizon)
    accuracy.metrics["left_out"] = len(people) - len(data.people)
    return accuracy
