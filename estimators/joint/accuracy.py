"""How good predictions of survival or of one cause are, where some people's outcome is censored."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from estimators.core.fit import Fit, model_of
from estimators.core.tables import People, TableError
from estimators.evaluation.calibration import calibration_ratio, calibration_table
from estimators.evaluation.scores import Statistic, auc, brier_score, wald_intervals, weighted_mean
from estimators.evaluation.survival import (
    CENSORED,
    censoring_weights,
    cumulative_incidence,
    with_estimated_weights,
)
from estimators.joint.data import JointData, check_follow_up, read_causes
from estimators.joint.prediction import chances_of, check_landmarks, known_at
from sim.core.errors import InputError, suggest
from sim.core.spec import Array
from sim.core.uncertainty import interval_table
from sim.models.joint.model import JointModel

EVENTS_PER_GROUP = 10
WANTED, OTHER = 0, 1
"""The cause that was predicted, and any that competes with it."""


class Accuracy(NamedTuple):
    """`calibration` has a row per group of people with similar predictions."""

    metrics: pd.Series
    calibration: pd.DataFrame


class PredictedRisks(NamedTuple):
    """For the people followed at a landmark: their risks by a horizon, and what became of them."""

    risk: Array
    exit: Array
    outcome: Array
    """`WANTED`, `OTHER` or `CENSORED`."""
    horizon: float
    left_out: int | None = None
    """For a model's predictions, how many people lacked a covariate."""

    def accuracy(self) -> Accuracy:
        """The scores, with intervals for the AUC and the Brier score, and the calibration."""
        risk = self.risk
        happened = (self.outcome == WANTED) & (self.exit <= self.horizon)
        # Someone who leaves exactly at the horizon has reached it.
        lost = (self.outcome == CENSORED) & (self.exit < self.horizon)
        weights = censoring_weights(self.exit, lost)
        observed = weighted_mean(happened, weights)
        predicted = weighted_mean(risk, np.ones(len(risk)))
        scores = {"squared_error": brier_score(risk, happened, weights)}
        if 0 < observed.estimate < 1:
            scores["auc"] = auc(risk, happened, weights)
        for name, (estimate, influence) in scores.items():
            scores[name] = Statistic(estimate, with_estimated_weights(influence, self.exit, lost))
        intervals = wald_intervals(scores, "logit").reindex(["squared_error", "auc"])
        metrics = {
            "at_risk": len(risk),
            "deaths": happened.sum(),
            "censored": lost.sum(),
            "absolute_error": weighted_mean(np.abs(happened - risk), weights).estimate,
            **intervals["estimate"],
            "observed_risk": observed.estimate,
            "predicted_risk": predicted.estimate,
            "calibration_ratio": calibration_ratio(predicted, observed).estimate,
        }
        for name, interval in intervals.iterrows():
            metrics |= {f"{name}_{part}": interval[part] for part in ("se", "low", "high")}
        if self.left_out is not None:
            metrics["left_out"] = self.left_out
        groups = int(np.clip(happened.sum() // EVENTS_PER_GROUP, 3 if len(risk) >= 60 else 1, 10))
        return Accuracy(pd.Series(metrics, dtype=float), self._calibration(groups))

    def _calibration(self, groups: int) -> pd.DataFrame:
        edges = np.quantile(self.risk, np.linspace(0, 1, groups + 1)[1:-1], method="lower")
        group = np.searchsorted(edges, self.risk)
        members = [np.flatnonzero(group == number) for number in np.unique(group)]
        return calibration_table(self.risk, members, self._observed).drop(columns="se")

    def _observed(self, who: Array) -> Array:
        """A group's own cumulative incidence, with its standard error and interval."""
        risk, se = cumulative_incidence(self.exit[who], self.outcome[who], np.array([self.horizon]), causes=2)
        errors = np.where(se[:, WANTED] > 1e-7, se[:, WANTED], np.nan)
        return np.asarray(interval_table(pd.Series(risk[:, WANTED]), errors, "logit").iloc[0])


def _followed(people: People, causes: Array, landmark: float, horizon: float) -> Array:
    """Who is followed at the landmark, if anyone of them shows what happens up to the horizon."""
    exit = check_follow_up(people)
    if not 0 <= landmark < horizon:
        remedy = "Give a `landmark` of 0 or more, and a later `horizon`; both count from time 0."
        raise InputError("The times of the prediction are out of order.", remedy)
    at_risk = (people.entry <= landmark) & (exit > landmark)
    last = exit[at_risk].max(initial=landmark)
    if not at_risk.any() or (last < horizon and CENSORED in causes[at_risk & (exit == last)]):
        problem = f"Nobody was followed from {landmark:g} to {horizon:g}."
        raise InputError(problem, "Choose times within follow-up.")
    return np.asarray(at_risk)


def _outcomes(causes: Array, names: Sequence[str], wanted: str | None) -> Array:
    if wanted is not None and wanted not in names:
        raise InputError(f"there is no '{wanted}'.", suggest(wanted, names), key="cause")
    is_wanted = True if wanted is None else causes == names.index(wanted)
    return np.where(causes == CENSORED, CENSORED, np.where(is_wanted, WANTED, OTHER))


def score_survival(
    survival: pd.Series, people: pd.DataFrame, *, landmark: float, horizon: float, cause: str | None = None
) -> Accuracy:
    """Score any predictions among the people followed at a landmark.

    Censoring is allowed for by inverse weighting, which takes it to be independent of the risk.

    survival: by id, the chance of no event by the horizon; with `cause`, one less its cumulative incidence.
    people: `id`, `exit`, `died` or `cause`, and optionally `entry`.
    landmark: the time at which the predictions were made.
    horizon: the time that they are for.
    cause: which of competing events was predicted. By default, any.
    """
    cohort = People.read(people)
    by_label = cause is not None and "cause" in people
    causes, names = read_causes(
        People.read(people.drop(columns="died", errors="ignore")) if by_label else cohort
    )
    at_risk = _followed(cohort, causes, landmark, horizon)
    if survival.index.has_duplicates:
        raise InputError("Some ids have several predictions.", "Give one each, for this horizon.")
    risk = 1 - survival.reindex(cohort.ids[at_risk]).to_numpy(float)
    unusable = ~((risk >= 0) & (risk <= 1))
    if unusable.any():
        rows = people.index[at_risk][unusable]
        raise TableError(
            "people", "this person has no chance of survival between 0 and 1.", "Give one.", rows
        )
    exit = check_follow_up(cohort)[at_risk]
    return PredictedRisks(risk, exit, _outcomes(causes[at_risk], names, cause), horizon).accuracy()


def predicted_risks(
    model: JointModel, data: JointData, landmark: float, horizon: float
) -> dict[str | None, PredictedRisks]:
    """A model's mean predictions of any event (under None) and of each cause, for people with covariates."""
    landmarks = np.full(len(data.people), float(landmark))
    whole = data.complete(model.covariates)
    entered = whole.people.entry <= landmark
    if not entered.any():
        raise InputError(f"Nobody was followed at {landmark:g}.", "Choose times within follow-up.")
    # A covariate that changes with time may have no value yet.
    known = whole.until(landmarks).where(entered).complete(model.covariates)
    left_out = len(data.people) - len(whole.people) + int(entered.sum()) - len(known.people)
    data = known
    causes, names = read_causes(data.people, list(model.all_causes))
    at_risk = _followed(data.people, causes, landmark, horizon)
    check_landmarks(model, landmarks)
    data = data.where(at_risk)
    chances = chances_of(known_at(model, data, landmarks[: len(data.people)]), np.array([horizon]))[0, :, 0]
    any_event = 1 - chances[0]
    by_cause = chances[1:] if len(names) > 1 else [any_event]
    risks = dict(zip([None, *names], [any_event, *by_cause], strict=True))
    return {
        cause: PredictedRisks(risk, data.exit, _outcomes(causes[at_risk], names, cause), horizon, left_out)
        for cause, risk in risks.items()
    }


def prediction_accuracy(
    model: JointModel | Fit[JointModel],
    measurements: pd.DataFrame,
    people: pd.DataFrame,
    *,
    landmark: float,
    horizon: float,
    cause: str | None = None,
) -> Accuracy:
    """`score_survival` of a model's mean predictions. On the people it was fitted to, this flatters it.

    model: a joint model, or a fit.
    measurements, people: as for `fit_joint`. People with a missing covariate are counted in `left_out`.
    landmark, horizon, cause: as for `score_survival`.
    """
    model = model_of(model)
    if cause is not None and cause not in model.all_causes:
        raise InputError(f"there is no '{cause}'.", suggest(cause, model.all_causes), key="cause")
    data = JointData.for_model(model, measurements, People.read(people))
    return predicted_risks(model, data, landmark, horizon)[cause].accuracy()
