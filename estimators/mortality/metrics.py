"""How good predicted risks are, with intervals. Weights stand in for the people who left."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from estimators.core.optimiser import UNBOUNDED, Bounds, Score, climb
from estimators.evaluation.discrimination import auc, weighted_mean
from sim.core.spec import Array
from sim.core.uncertainty import interval_table, wilson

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

    top = climb(objective, centre, bounds)
    scores = x * (weights * (died - special.expit(x @ top.x)))[:, None]
    inverse = np.linalg.pinv(top.score.information)
    return top.x, np.sqrt(np.diag(inverse @ (scores.T @ scores + np.diag(pull)) @ inverse))


def _share(hits: Array, weights: Array) -> Array:
    """A proportion, its standard error and its interval."""
    if not weights.any():
        return np.full(4, np.nan)
    p, n = min(weights @ hits / weights.sum(), 1), weights.sum() ** 2 / (weights @ weights)
    return np.array([p, np.sqrt(p * (1 - p) / n), *wilson(p, n)])


@dataclass(frozen=True, eq=False)
class Predictions:
    """Risks beside outcomes. A person is flagged when their risk reaches `threshold`."""

    risk: Array
    died: Array
    weights: Array
    threshold: float

    def influence(self, measure: str) -> tuple[float, Array]:
        """`auc`, `brier` or `balanced_accuracy`, and each person's influence on it."""
        if measure == "auc":
            return auc(self.risk, self.died, self.weights)
        if measure == "brier":
            return weighted_mean((self.risk - self.died) ** 2, self.weights)
        right = (self.risk >= self.threshold) == self.died
        dead, alive = (weighted_mean(right, self.weights * group) for group in (self.died, ~self.died))
        return (dead[0] + alive[0]) / 2, (dead[1] + alive[1]) / 2

    def minus(self, other: "Predictions", measure: str) -> tuple[float, float]:
        """How far a measure exceeds that of other predictions for the same people, and the standard error."""
        mine, theirs = self.influence(measure), other.influence(measure)
        return mine[0] - theirs[0], float(np.linalg.norm(mine[1] - theirs[1]))

    def metrics(self) -> pd.DataFrame:
        """Each measure's `estimate`, `se`, and 95% interval from `low` to `high`."""
        died, weights, flagged = self.died, self.weights, self.risk >= self.threshold
        sensitivity, specificity = _share(flagged, weights * died), _share(~flagged, weights * ~died)
        both = (sensitivity[0] + specificity[0]) / 2
        below, above = np.hypot(sensitivity[2:] - sensitivity[0], specificity[2:] - specificity[0]) / 2
        # F1 is a rising function of a plain proportion: the true positives among all but the true negatives.
        overlap = _share(flagged & died, weights * (flagged | died))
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
            "ppv": _share(died, weights * flagged),
            "npv": _share(~died, weights * ~flagged),
            "f1": f1,
            "death_rate": _share(died, weights),
        }
        (risk, of_risk), (rate, of_rate) = weighted_mean(self.risk, weights), weighted_mean(died, weights)
        means = {
            "auc": self.influence("auc"),
            "brier": self.influence("brier"),
            "mean_risk": (risk, of_risk),
            "calibration_ratio": (risk / rate, (of_risk - risk / rate * of_rate) / rate),
        }
        log_odds = special.logit(np.clip(self.risk, 1e-9, 1 - 1e-9))
        slope, error = np.nan, np.nan
        if np.ptp(log_odds) > 1e-6:
            (_, slope), (_, error) = logistic(log_odds, died, weights, np.ones(1), 1e-4)
        estimates = pd.Series(
            {name: value for name, (value, _) in means.items()} | {"calibration_slope": slope}
        )
        errors = np.array([*(np.linalg.norm(influence) for _, influence in means.values()), error])
        wald = interval_table(
            estimates, np.where(errors > 0, errors, np.nan), [*["logit"] * 3, "log", "identity"]
        )
        return pd.concat([pd.DataFrame(shares, COLUMNS).T, wald]).rename_axis("measure")

    def calibration(self) -> pd.DataFrame:
        """Predicted and observed risk in up to ten groups of equal size, each of 20 people or more."""
        groups = int(np.clip(len(self.risk) // 20, 1, 10))
        rows = [
            (
                len(at),
                weighted_mean(self.risk[at], self.weights[at])[0],
                *_share(self.died[at], self.weights[at]),
            )
            for at in np.array_split(np.argsort(self.risk, kind="stable"), groups)
        ]
        return pd.DataFrame(rows, columns=["people", "predicted", "observed", "se", "low", "high"])
