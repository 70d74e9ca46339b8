"""What only a simulated cohort can tell of a claims fit: whether it finds the true states and parameters."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from estimators.core.fit import Fit
from scenarios.checks.check import Check
from scenarios.checks.unchecked import Unchecked, because, imprecise, on_the_edge
from sim.claims.process import state_at
from sim.models.claims.cohort import CohortModel

FEWEST_PEOPLE = 30
"""Assumed: with fewer, the error of the decoding accuracy cannot be estimated."""
FITTING_SLACK = 0.01
"""Assumed: the error of the fitted model moves the claimed accuracy by up to this much."""
CONTACTS_SHOWN = 120


def unchecked_parameters(truth: CohortModel, fit: Fit[CohortModel]) -> Unchecked:
    """The parameters of a true model that a right fit need not recover, with the reasons."""
    paths = {name: slot.path for name, slot in truth.slots().items()}
    of_marks = [name for name, path in paths.items() if path[0] == "marks"]
    against_other_level = [n for n in of_marks if paths[n][2] == "level_effects" and n not in fit.params]
    unchecked = because("they depend on which level is the reference", against_other_level)
    if fit.model.recorded != truth.recorded:
        unchecked |= because("the fit's marks describe a whole day, and the model's one contact", of_marks)
    return unchecked | imprecise(truth, most=1) | on_the_edge(truth)


@dataclass(frozen=True)
class DecodingAccuracy:
    """How often each way of decoding finds the true state at a contact."""

    shares: dict[str, float]
    """By method: `viterbi`, `smoothed`, `filtered`, and always the `commonest` state."""
    calibration: Check | None
    """Whether the smoothed probabilities are right as often as they claim. None with too few people."""


def decoding_accuracy(
    decoded: pd.DataFrame, path: pd.DataFrame, states: tuple[str, ...], dated: bool
) -> DecodingAccuracy:
    """Compare what `decode_states` gave with a cohort's true `path`. With `dated`, times are whole days."""
    times = decoded["time"] - 0.5 if dated else decoded["time"]
    true = np.asarray(state_at(path, decoded["id"], times).fillna(states[0]))
    names = np.array(states, object)
    smoothed = decoded[[f"smoothed.{state}" for state in states]].to_numpy()
    filtered = decoded[[f"filtered.{state}" for state in states]].to_numpy()
    right = names[smoothed.argmax(axis=1)] == true
    shares = {
        "viterbi": np.mean(np.asarray(decoded["state"]) == true),
        "smoothed": right.mean(),
        "filtered": np.mean(names[filtered.argmax(axis=1)] == true),
        "commonest": np.mean(true == pd.Series(true).mode()[0]),
    }
    claimed = smoothed.max(axis=1)
    surplus = pd.Series(right - claimed).groupby(decoded["id"]).sum()
    if len(surplus) < FEWEST_PEOPLE:
        return DecodingAccuracy(shares, None)
    mcse = surplus.std() * np.sqrt(len(surplus)) / len(right)
    name = "Decoding is right as often as its probabilities claim"
    return DecodingAccuracy(
        shares, Check.near(name, right.mean(), claimed.mean(), mcse, tolerance=FITTING_SLACK)
    )


def typical_history(decoded: pd.DataFrame) -> pd.DataFrame:
    """The first rows of a person who has the median number of contacts."""
    counts = decoded.groupby("id", observed=True).size().sort_values(kind="stable")
    person = counts.index[(len(counts) - 1) // 2]
    return decoded[decoded["id"] == person].head(CONTACTS_SHOWN)


def mean_coverage(performance: pd.DataFrame) -> float:
    """The coverage of a recovery's intervals, averaged over its estimands."""
    return float(performance.loc[performance["measure"] == "coverage", "estimate"].mean())
