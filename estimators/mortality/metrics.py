"""How good predicted risks are, with intervals. Weights stand in for the people who left."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from estimators.core.optimiser import UNBOUNDED, Bounds, Score, local_maximum
from estimators.evaluation.calibration import calibration_ratio, calibration_table
from estimators.evaluation.scores import (
    Statistic,
    auc,
    brier_score,
    wald_intervals,
    weighted_mean,
    weighted_share,
)
from sim.core.disclosure import smallest_cell
from sim.core.spec import Array
from sim.core.uncertainty import interval_table

COLUMNS = ["estimate", "se", "low", "high"]
MIN_GROUP = 20


def logistic(
    x: Array, outcome: Array, weights: Array, prior: Array, precision: float, bounds: Bounds = UNBOUNDED
) -> tuple[Array, Array]:
    """A weighted logistic regression's intercept and slopes, and their sandwich standard errors.

    A weak normal prior, with means `prior`, keeps the slopes finite where a column separates the outcomes.
    """
    x = np.column_stack([np.ones(len(x)), x])
    means = np.append(0, prior)
    precisions = np.append(0, np.full(len(prior), precision))

    def objective(beta: Array) -> Score:
        log_odds = x @ beta
        risk = special.expit(log_odds)
        return Score(
            weights @ (outcome * log_odds - np.logaddexp(0, log_odds)) - precisions @ (beta - means) ** 2 / 2,
            (weights * (outcome - risk)) @ x - precisions * (beta - means),
            (x.T * (weights * risk * (1 - risk))) @ x + np.diag(precisions),
        )

    best = local_maximum(objective, means, bounds)
    scores = x * (weights * (outcome - special.expit(x @ best.x)))[:, None]
    inverse = np.linalg.pinv(best.score.information)
    return best.x, np.sqrt(np.diag(inverse @ (scores.T @ scores + np.diag(precisions)) @ inverse))


def _mean_of_two(first: Array, second: Array) -> list[float]:
    """The mean of two independent shares, with an interval from theirs (Newcombe's method)."""
    mean = (first[0] + second[0]) / 2
    below, above = np.hypot(first[2:] - first[0], second[2:] - second[0]) / 2
    return [mean, np.hypot(first[1], second[1]) / 2, mean - below, mean + above]


@dataclass(frozen=True, eq=False)
class Predictions:
    """Risks beside outcomes. A person is flagged when their risk reaches `threshold`."""

    risk: Array
    outcome: Array
    weights: Array
    threshold: float

    def take(self, who: Array) -> "Predictions":
        """Those of some of the people."""
        return Predictions(self.risk[who], self.outcome[who], self.weights[who], self.threshold)

    def influence(self, measure: str) -> Statistic:
        """One measure, and each person's influence on it.

        measure: `auc`, `brier`, `mean_risk`, `calibration_ratio` or `balanced_accuracy`.
        """
        if measure == "auc":
            return auc(self.risk, self.outcome, self.weights)
        if measure == "brier":
            return brier_score(self.risk, self.outcome, self.weights)
        if measure == "mean_risk":
            return weighted_mean(self.risk, self.weights)
        if measure == "calibration_ratio":
            return calibration_ratio(self.influence("mean_risk"), weighted_mean(self.outcome, self.weights))
        right = (self.risk >= self.threshold) == self.outcome
        cases = weighted_mean(right, self.weights * self.outcome)
        others = weighted_mean(right, self.weights * ~self.outcome)
        return Statistic((cases.estimate + others.estimate) / 2, (cases.influence + others.influence) / 2)

    def minus(self, other: "Predictions", measure: str) -> tuple[float, float]:
        """How far a measure exceeds that of other predictions for the same people, and the standard error."""
        mine = self.influence(measure)
        theirs = other.influence(measure)
        return mine.estimate - theirs.estimate, float(np.linalg.norm(mine.influence - theirs.influence))

    def _shares(self) -> pd.DataFrame:
        outcome = self.outcome
        weights = self.weights
        flagged = self.risk >= self.threshold
        sensitivity = weighted_share(flagged, weights * outcome)
        specificity = weighted_share(~flagged, weights * ~outcome)
        # F1 is a rising function of a plain proportion: the true positives among all but the true negatives.
        overlap = weighted_share(flagged & outcome, weights * (flagged | outcome))
        f1 = 2 * overlap / (1 + overlap)
        f1[1] = 2 * overlap[1] / (1 + overlap[0]) ** 2
        shares = {
            "balanced_accuracy": _mean_of_two(sensitivity, specificity),
            "sensitivity": sensitivity,
            "specificity": specificity,
            "ppv": weighted_share(outcome, weights * flagged),
            "npv": weighted_share(~outcome, weights * ~flagged),
            "f1": f1,
            "death_rate": weighted_share(outcome, weights),
        }
        return pd.DataFrame(shares, COLUMNS).T

    def _slope(self) -> pd.DataFrame:
        """The slope of the outcome's log odds on the predicted log odds, which is 1 if calibrated."""
        log_odds = special.logit(np.clip(self.risk, 1e-9, 1 - 1e-9))
        estimates = errors = np.full(2, np.nan)
        if np.ptp(log_odds) > 1e-6:
            estimates, errors = logistic(log_odds, self.outcome, self.weights, np.ones(1), 1e-4)
        return interval_table(pd.Series({"calibration_slope": estimates[1]}), errors[1:], "identity")

    def metrics(self) -> pd.DataFrame:
        """Each measure's `estimate`, `se`, and 95% interval from `low` to `high`."""
        means = {name: self.influence(name) for name in ("auc", "brier", "mean_risk", "calibration_ratio")}
        wald = wald_intervals(means, ["logit", "logit", "logit", "log"])
        return pd.concat([self._shares(), wald, self._slope()]).rename_axis("measure")

    def calibration(self) -> pd.DataFrame:
        """Predicted and observed risk in up to ten groups of equal size, each of 20 people or more."""
        count = int(np.clip(len(self.risk) // max(MIN_GROUP, smallest_cell()), 1, 10))
        groups = np.array_split(np.argsort(self.risk, kind="stable"), count)
        return calibration_table(
            self.risk, groups, lambda who: weighted_share(self.outcome[who], self.weights[who]), self.weights
        )
