"""What a joint model's replications show: the bias of the separate analyses, and gains in prediction."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy import special

from estimators.joint.options import JointOptions
from scenarios.checks.check import FALSE_FAILURE, Check
from scenarios.checks.unchecked import Unchecked, because, imprecise, on_the_edge
from sim.models.joint.model import JointModel

SCORES = ("absolute_error", "squared_error", "auc")
ENOUGH_EVENTS = 400
RUNS_TO_SHOW = 30
LARGEST_RELATIVE_SE = 0.3
LEAST_BIAS = 0.1
"""In standard errors: the least that counts as a bias of the separate analyses."""


def enough_people(pilot: pd.DataFrame) -> int:
    """How many people like those of `pilot` would have about `ENOUGH_EVENTS` of the rarest cause."""
    if "died" in pilot:
        risk = pilot["died"].mean()
    else:
        risk = min(pilot["cause"].value_counts(), default=0) / len(pilot)
    return int(np.clip(round(ENOUGH_EVENTS / max(risk, 1e-9), -2), 1000, 50_000))


def true_values(model: JointModel, fit: JointOptions) -> dict[str, float]:
    """Those of the truth's parameters that a fit with these options estimates, with the same meaning."""
    truth = model.parameters()
    for name, joins in model.associations().items():
        decay = model.all_causes[joins.cause].association[joins.marker].decay
        key = "decay" + name.removeprefix("association").removesuffix(".weighted")
        if joins.kind == "weighted" and fit.decay == "estimate" and decay:
            truth[key] = decay
        elif fit.decay or fit.weight:
            truth.pop(key, None)
    kinds = {
        baseline.kind for cause in model.all_causes.values() for baseline in cause.all_baselines.values()
    }
    same_form = fit.baseline is None or (isinstance(fit.baseline, str) and kinds == {fit.baseline})
    if same_form and fit.knots is None and fit.strata in (None, model.strata):
        return truth
    return {name: value for name, value in truth.items() if not name.startswith("baseline.")}


def unchecked_parameters(model: JointModel) -> Unchecked:
    """The parameters whose Wald intervals no right method would hold to 95%."""
    slots = model.slots()
    splines = [name for name, slot in slots.items() if "spline" in slot.path[-3:-2]]
    unchecked = on_the_edge(model) | imprecise(model, most=LARGEST_RELATIVE_SE)
    random = [name for name, slot in slots.items() if "random" in slot.path[-2:-1] or slot.link == "atanh"]
    if any(name in unchecked for name in random):
        unchecked = (
            because("the random effects' covariance is near the edge of its range", random) | unchecked
        )
    for name in [name for name in unchecked if slots[name].path[-1] == "decay"]:
        weighted = f"association{name.removeprefix('decay')}.weighted"
        unchecked |= because("it trades off against a decay that is not checked", [weighted])
    return unchecked | because("a spline's outer coefficients rest on few events", splines)


def separate_biases(estimates: pd.DataFrame, truth: Mapping[str, float]) -> pd.DataFrame:
    """`shift` is how far the separate analyses lie from the joint fit of the same data, in its SEs.

    estimates: a row for each replication, and a column for each estimand.
    """
    rows = {}
    for name, value in truth.items():
        if f"separate: {name}" in estimates and not name.startswith("baseline."):
            joint = estimates[name]
            separate = estimates[f"separate: {name}"]
            shift = (separate - joint) / joint.std()
            rows[name] = (value, joint.mean(), separate.mean(), shift.mean(), shift.sem())
    columns = ["truth", "joint", "separate", "shift", "shift_mcse"]
    return pd.DataFrame(rows.values(), pd.Index(list(rows), name="parameter"), columns)


def largest_bias(biases: pd.DataFrame) -> pd.Series:
    """The row of `separate_biases` with the largest shift."""
    return biases.loc[biases["shift"].abs().idxmax()]


def prediction_gains(estimates: pd.DataFrame) -> pd.DataFrame:
    """Each score's mean for the joint model and for survival alone, and the paired `gain` with its `mcse`."""
    rows = []
    for score in SCORES:
        joint = estimates[f"joint: {score}"]
        separate = estimates[f"separate: {score}"]
        gain = joint - separate if score == "auc" else separate - joint
        rows.append((joint.mean(), separate.mean(), gain.mean(), gain.sem()))
    return pd.DataFrame(rows, pd.Index(SCORES, name="measure"), ["joint", "separate", "gain", "mcse"])


def exceeds(name: str, value: float, mcse: float, least: float, runs: int) -> Check:
    """That `value` is surely above `least`; or, with too few runs to show it, that it is not surely below."""
    if runs < RUNS_TO_SHOW:
        name += f" (under {RUNS_TO_SHOW} runs can only rule it out)"
        return Check.near(name, value, least, mcse, df=runs - 1, side="at_least")
    limit = value + special.stdtrit(runs - 1, FALSE_FAILURE) * mcse
    return Check.near(f"{name} (lower 99% limit)", limit, least, side="at_least")


def separate_bias_check(biases: pd.DataFrame, runs: int) -> Check:
    """That the separate analyses are off in some estimate."""
    worst = largest_bias(biases)
    name = f"The separate analyses are biased: the shift in {worst.name}, in SE"
    return exceeds(name, abs(worst["shift"]), worst["shift_mcse"], LEAST_BIAS, runs)


def better_prediction_checks(gains: pd.DataFrame, runs: int) -> list[Check]:
    """That the joint model predicts better than survival alone, on every score."""
    return [
        exceeds(f"The joint model predicts better: the gain in {score}", row["gain"], row["mcse"], 0, runs)
        for score, row in gains.iterrows()
    ]
