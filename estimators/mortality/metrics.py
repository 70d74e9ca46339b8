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
from sim.core.spec import Array
from sim.core.uncertainty import interval_table

COLUMNS = ["estimate", "se", "low", "high"]


def logistic(
    x: Array, died: Array, weights: Array, prior: Array, precision: float, bounds: Bounds = UNBOUNDED
) -> tuple[Array, Array]:
    """A weighted logistic regression's intercept and slopes, and their sandwich standard errors.

    A weak normal prior on the slopes keeps them finite where a column separates the outcomes.
    """
    x = np.column_stack([np.ones(len(x)), x])
    centre, pull = np.append(0, prior), np.append(0, np.full(len(prior), precision))

    def objective(beta: Array) -> Score:
        eta, off = x @ beta, beta - centre
        p = special.expit(eta)
        return Score(
            weights @ (died * eta - np.logaddexp(0, eta)) - pull @ off**2 / 2,
            (weights * (died - p)) @ x - pull * off,
            (x.T * (weights * p * (1 - p))) @ x + np.diag(pull),
        )

    best = local_maximum(objective, centre, bounds)
    scores = x * (weights * (died - special.expit(x @ best.x)))[:, None]
    inverse = np.linalg.pinv(best.score.information)
    return best.x, np.sqrt(np.diag(inverse @ (scores.T @ scores + np.diag(pull)) @ inverse))


@dataclass(frozen=True, eq=False)
class Predictions:
    """Risks beside outcomes. A person is flagged when their risk reaches `threshold`."""

    risk: Array
    died: Array
    weights: Array
    threshold: float

    def influence(self, measure: str) -> Statistic:
        """`auc`, `brier` or `balanced_accuracy`, and each person's influence on it."""
        if measure == "auc":
            return auc(self.risk, self.died, self.weights)
        if measure == "brier":
            return brier_score(self.risk, self.died, self.weights)
        right = (self.risk >= self.threshold) == self.died
        dead, alive = (weighted_mean(right, self.weights * group) for group in (self.died, ~self.died))
        return Statistic((dead.estimate + alive.estimate) / 2, (dead.influence + alive.influence) / 2)

    def minus(self, other: "Predictions", measure: str) -> tuple[float, float]:
        """How far a measure exceeds that of other predictions for the same people, and the standard error."""
        mine, theirs = self.influence(measure), other.influence(measure)
        return mine[0] - theirs[0], float(np.linalg.norm(mine[1] - theirs[1]))

    def metrics(self) -> pd.DataFrame:
        """Each measure's `estimate`, `se`, and 95% interval from `low` to `high`."""
        died, weights, flagged = self.died, self.weights, self.risk >= self.threshold
        sensitivity, specificity = (
            weighted_share(flagged, weights * died),
            weighted_share(~flagged, weights * ~died),
        )
        both = (sensitivity[0] + specificity[0]) / 2
        below, above = np.hypot(sensitivity[2:] - sensitivity[0], specificity[2:] - specificity[0]) / 2
        # F1 is a rising function of a plain proportion: the true positives among all but the true negatives.
        overlap = weighted_share(flagged & died, weights * (flagged | died))
        f1 = 2 * overlap / (1 + overlap)
        f1[1] = 2 * overlap[1] / (1 + overlap[0]) ** 2
        shares = {
            "balanced_accuracy": (
                both,
                np.hypot(sensitivity[1], specificity[1]) / 2,
                both - below,
                both + above,
            ),
            "sensitivity": sensitivity,
            "specificity": specificity,
            "ppv": weighted_share(died, weights * flagged),
            "npv": weighted_share(~died, weights * ~flagged),
            "f1": f1,
            "death_rate": weighted_share(died, weights),
        }
        mean_risk = weighted_mean(self.risk, weights)
        means = {
            "auc": self.influence("auc"),
            "brier": self.influence("brier"),
            "mean_risk": mean_risk,
            "calibration_ratio": calibration_ratio(mean_risk, weighted_mean(died, weights)),
        }
        wald = wald_intervals(means, ["logit", "logit", "logit", "log"])
        return pd.concat([pd.DataFrame(shares, COLUMNS).T, wald, self._slope()]).rename_axis("measure")

    def _slope(self) -> pd.DataFrame:
        """The slope of the outcome's log odds on the predicted log odds, which is 1 if calibrated."""
        log_odds = special.logit(np.clip(self.risk, 1e-9, 1 - 1e-9))
        slope, error = np.nan, np.nan
        if np.ptp(log_odds) > 1e-6:
            (_, slope), (_, error) = logistic(log_odds, self.died, self.weights, np.ones(1), 1e-4)
        return interval_table(pd.Series({"calibration_slope": slope}), np.array([error]), "identity")

    def calibration(self) -> pd.DataFrame:
        """Predicted and observed risk in up to ten groups of equal size, each of 20 people or more."""
        count = int(np.clip(len(self.risk) // 20, 1, 10))
        groups = np.array_split(np.argsort(self.risk, kind="stable"), count)
        return calibration_table(
            self.risk, groups, lambda who: weighted_share(self.died[who], self.weights[who]), self.weights
        )
