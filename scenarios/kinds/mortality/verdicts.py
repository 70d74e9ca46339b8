"""The checks of a simulated study."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from estimators.mortality.estimator import Comparison
from estimators.mortality.metrics import Predictions
from estimators.mortality.options import DESIGNS, Key
from scenarios.checks.check import Check, Side
from scenarios.kinds.mortality.charts import NAMES
from scenarios.kinds.mortality.settings import Pattern

CALIBRATION = 0.05
FARTHEST = 4
Scored = Mapping[Key, Mapping[str, Predictions]]


def worst(
    name: str,
    found: Sequence[tuple[float, float]],
    expected: float,
    tolerance: float = 0,
    side: Side = "both",
) -> Check:
    """One check for several values and their errors: the furthest out, with limits that allow for that."""

    def excess(pair: tuple[float, float]) -> float:
        off = pair[0] - expected
        return ({"both": abs(off), "at_most": off, "at_least": -off}[side] - tolerance) / max(pair[1], 1e-12)

    value, error = max(found, key=excess)
    name += f" (worst of {len(found)})" if len(found) > 1 else ""
    check = Check.near(name, value, expected, error, tolerance=tolerance, side=side)
    return replace(check, limits=lambda tail: check.limits(tail / len(found)))


def _mean_risk(predictions: Predictions, validation_people: int) -> tuple[float, float]:
    """Predicted over observed deaths. The split holds the deaths level, so the error is the risks'."""
    risk, died, weights = predictions.risk, predictions.died, predictions.weights
    spread = np.std(weights * (risk - np.where(died, risk[died].mean(), risk[~died].mean()))) / weights.mean()
    rate = np.average(died, weights=weights)
    # The parts can be a death or two out of step.
    error = np.hypot(spread * np.sqrt(1 / len(risk) + 1 / validation_people) / rate, 2 / died.sum())
    return float(np.average(risk, weights=weights) / rate), float(error)


def honesty(comparison: Comparison, scored: Scored, ceiling: str) -> list[Check]:
    """Risks are calibrated, and nothing that looks ahead beats the ceiling."""
    checks = []
    for design, title in DESIGNS.items():
        keys = [key for key in scored if key[0] == design]
        for name in [name for name in scored[keys[0]] if name != ceiling]:
            ratios = [
                _mean_risk(scored[k][name], len(comparison.trials[k].data.validation.rows)) for k in keys
            ]
            checks.append(
                worst(f"{title}, {NAMES[name]}: predicted over observed deaths", ratios, 1, CALIBRATION)
            )
            if design == "prospective":
                gaps = [scored[key][name].minus(scored[key][ceiling], "auc") for key in keys]
                checks.append(
                    worst(f"{title}, {NAMES[name]}: AUC above the ceiling", gaps, 0, side="at_most")
                )
    return checks


def true_ceiling(results: pd.DataFrame, ceiling: str) -> list[Check]:
    """A ceiling is only one if its risks come true."""
    rows = results[(results["learner"] == ceiling) & (results["measure"] == "calibration_ratio")]
    # On the log scale, where the error of a ratio is near normal.
    found = list(zip(np.log(rows["estimate"]), rows["se"] / rows["estimate"], strict=True))
    return [worst(f"{NAMES[ceiling]}: log of predicted over observed deaths", found, 0)]


def paper_pattern(results: pd.DataFrame, pattern: Pattern) -> list[Check]:
    """The paper's four findings, in the balanced accuracy of the death-anchored data sets."""
    rows = results.query("design == 'death_anchored' and measure == 'balanced_accuracy'")
    # The learners share their test people, so their mean is taken to be no surer than one of them.
    mean = rows.groupby(["follow_up", "distance"])[["estimate", "se"]].mean()

    def change(to: tuple[int, int], start: tuple[int, int]) -> tuple[float, float]:
        return mean["estimate"][to] - mean["estimate"][start], np.hypot(mean["se"][to], mean["se"][start])

    ends = {
        "at distance 0": ((1, 0), pattern.nearest),
        f"at distance {FARTHEST}": ((1, FARTHEST), pattern.farthest),
    }
    checks = [
        worst(f"Pattern: balanced accuracy {where}", [tuple(mean.loc[key])], expected, pattern.tolerance)
        for where, (key, expected) in ends.items()
        if key in mean.index
    ]
    if rows["distance"].any():
        steps = [change((back, ahead), (back, ahead - 1)) for back, ahead in mean.index if ahead]
        gains = [change((back, ahead), (1, ahead)) for back, ahead in mean.index if back > 1]
        checks.append(worst("Pattern: rise with a further year of distance", steps, 0, side="at_most"))
        checks.append(
            worst("Pattern: gain from longer follow-up", gains, 0, pattern.follow_up_gain, "at_most")
        )
    return checks


def trees_lead(scored: Scored) -> list[Check]:
    """Each tree learner is at or above logistic regression, on average over the death-anchored data sets."""
    anchored = [found for key, found in scored.items() if key[0] == "death_anchored"]
    checks = []
    for name in ("forest", "xgboost"):
        if {name, "logistic"} <= anchored[0].keys():
            lead = np.mean([p[name].minus(p["logistic"], "balanced_accuracy") for p in anchored], axis=0)
            title = f"Pattern: mean lead of {NAMES[name]} over logistic regression"
            checks.append(worst(title, [tuple(lead)], 0, side="at_least"))
    return checks
