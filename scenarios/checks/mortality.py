"""The checks of a simulated study of mortality."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from estimators.mortality.estimator import MortalityComparison
from estimators.mortality.metrics import Predictions
from estimators.mortality.options import DESIGNS, LEARNERS, Key
from scenarios.checks.check import Check, Side
from sim.core.spec import NonNegative, Probability, Spec

CALIBRATION_TOLERANCE = 0.05
FARTHEST = 4
CEILINGS = {"true_model": "Ceiling (true model)", "true_state": "Upper bound (true state)"}
PREDICTORS: dict[str, str] = {
    **{str(name): title for name, title in LEARNERS.items()},
    "hidden_states": "Hidden-state model",
    **CEILINGS,
}
"""What a report calls each predictor."""

Scored = Mapping[Key, Mapping[str, Predictions]]
"""By data set and predictor, the predictions for the test people."""
WithError = tuple[float, float]


class PaperPattern(Spec):
    """The balanced accuracy with death-anchored windows to which a cohort was tuned."""

    nearest: Probability
    """The balanced accuracy at a distance of 0 years."""
    farthest: Probability
    """The balanced accuracy at a distance of 4 years, which is checked if that distance is run."""
    tolerance: NonNegative
    """How far from those two it may be."""
    follow_up_gain: NonNegative
    """The most that further years of claims may add to the balanced accuracy."""


def worst(
    name: str, found: Sequence[WithError], expected: float, tolerance: float = 0, side: Side = "both"
) -> Check:
    """One check for several values and their errors: the furthest out, with limits that allow for that."""
    values, errors = np.array(found).T
    distances = {"both": abs(values - expected), "at_most": values - expected, "at_least": expected - values}
    furthest = np.argmax((distances[side] - tolerance) / np.maximum(errors, 1e-12))
    if len(found) > 1:
        name += f" (worst of {len(found)})"
    check = Check.near(name, values[furthest], expected, errors[furthest], tolerance=tolerance, side=side)
    return replace(check, limits=lambda tail: check.limits(tail / len(found)))


def _predicted_over_observed(predictions: Predictions, validation_people: int) -> WithError:
    """The split is stratified by death, so the ratio's error is that of the risks within each outcome."""
    risk = predictions.risk
    died = predictions.outcome
    weights = predictions.weights
    within_outcome = risk - np.where(died, risk[died].mean(), risk[~died].mean())
    sd = np.std(weights * within_outcome) / weights.mean()
    rate = np.average(died, weights=weights)
    of_risks = sd * np.sqrt(1 / len(risk) + 1 / validation_people) / rate
    # The parts can be a death or two out of step.
    of_deaths = 2 / died.sum()
    return float(np.average(risk, weights=weights) / rate), float(np.hypot(of_risks, of_deaths))


def calibrated_and_below_ceiling(
    comparison: MortalityComparison, scored: Scored, ceiling: str
) -> list[Check]:
    """Each predictor's risks are calibrated, and no prospective one beats the ceiling."""
    checks = []
    for design, title in DESIGNS.items():
        keys = [key for key in scored if key[0] == design]
        for name in scored[keys[0]]:
            if name == ceiling:
                continue
            label = f"{title}, {PREDICTORS[name]}"
            ratios = [
                _predicted_over_observed(scored[key][name], len(comparison.trials[key].data.validation.rows))
                for key in keys
            ]
            checks.append(worst(f"{label}: predicted over observed deaths", ratios, 1, CALIBRATION_TOLERANCE))
            if design == "prospective":
                gaps = [scored[key][name].minus(scored[key][ceiling], "auc") for key in keys]
                checks.append(worst(f"{label}: AUC above the ceiling", gaps, 0, side="at_most"))
    return checks


def ceiling_comes_true(results: pd.DataFrame, ceiling: str) -> Check:
    """The ceiling's own risks are calibrated."""
    rows = results[(results["learner"] == ceiling) & (results["measure"] == "calibration_ratio")]
    # On the log scale, where the error of a ratio is near normal.
    found = list(zip(np.log(rows["estimate"]), rows["se"] / rows["estimate"], strict=True))
    return worst(f"{PREDICTORS[ceiling]}: log of predicted over observed deaths", found, 0)


def paper_pattern(results: pd.DataFrame, pattern: PaperPattern) -> list[Check]:
    """The paper's findings on follow-up and distance, in the death-anchored balanced accuracy."""
    rows = results.query("design == 'death_anchored' and measure == 'balanced_accuracy'")
    # The learners share their test people, so their mean is taken to be no surer than one of them.
    mean = rows.groupby(["follow_up", "distance"])[["estimate", "se"]].mean()

    def change(to: tuple[int, int], start: tuple[int, int]) -> WithError:
        return mean["estimate"][to] - mean["estimate"][start], np.hypot(mean["se"][to], mean["se"][start])

    checks = []
    for distance, expected in ((0, pattern.nearest), (FARTHEST, pattern.farthest)):
        if (1, distance) in mean.index:
            name = f"Pattern: balanced accuracy at distance {distance}"
            checks.append(worst(name, [tuple(mean.loc[1, distance])], expected, pattern.tolerance))
    if rows["distance"].any():
        rises = [change((back, ahead), (back, ahead - 1)) for back, ahead in mean.index if ahead]
        gains = [change((back, ahead), (1, ahead)) for back, ahead in mean.index if back > 1]
        checks += [
            worst("Pattern: rise with a further year of distance", rises, 0, side="at_most"),
            worst("Pattern: gain from longer follow-up", gains, 0, pattern.follow_up_gain, "at_most"),
        ]
    return checks


def trees_lead(scored: Scored) -> list[Check]:
    """Each tree learner is at or above logistic regression, on average over the death-anchored data sets."""
    anchored = [found for key, found in scored.items() if key[0] == "death_anchored"]
    checks = []
    for name in ("forest", "xgboost"):
        if name in anchored[0] and "logistic" in anchored[0]:
            leads = [found[name].minus(found["logistic"], "balanced_accuracy") for found in anchored]
            title = f"Pattern: mean lead of {PREDICTORS[name]} over logistic regression"
            checks.append(worst(title, [tuple(np.mean(leads, axis=0))], 0, side="at_least"))
    return checks
