"""What another model of the markers, such as log(1 + count), costs in bias and in prediction.

A rival's associations are on another scale, so only what means the same under both is compared.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from estimators.core.fit import Fit
from estimators.joint.accuracy import PredictedRisks
from scenarios.checks.check import Check
from scenarios.checks.joint_recovery import LEAST_BIAS, exceeds
from scenarios.checks.performance import completed, performance
from sim.models.joint.model import JointModel

OWN, TRUTH = "joint", "true model"
"""The names of the fit that has the truth's form, and of the truth itself."""
RISK_SCORES = ("auc", "squared_error", "distance", "top_tenth")


def common_estimands(model: JointModel) -> dict[str, float]:
    """The covariates' log hazard ratios, and those of being one SD above other people's marker at time 0."""
    parameters = model.parameters()
    estimands = {name: value for name, value in parameters.items() if name.startswith("hazard.")}
    markers = list(model.all_markers)
    for name, joins in model.associations().items():
        if joins.kind == "value":
            # By position, since a rival's marker has another name.
            which = f" {markers.index(joins.marker) + 1}" if len(markers) > 1 else ""
            sd = model.all_markers[joins.marker].random.intercept
            estimands[f"{joins.cause}, per SD of marker{which}"] = parameters[name] * sd
    return estimands


def rival_rows(
    fits: Mapping[str, Fit[JointModel]], risks: Mapping[str, PredictedRisks], truth: PredictedRisks
) -> pd.DataFrame:
    """One replication's estimates and scores, indexed by `METHOD | ESTIMAND`.

    `distance` is the root mean square of a risk less the true model's. `top_tenth` is the mean risk over the
    true model's, among the tenth of people to whom that gives the highest.
    """
    highest = truth.risk >= np.quantile(truth.risk, 0.9)
    tables = [fit.intervals(common_estimands).add_prefix(f"{name} | ", axis=0) for name, fit in fits.items()]
    for name, predicted in {**risks, TRUTH: truth}.items():
        scores = predicted.accuracy().metrics[["auc", "squared_error"]]
        scores["distance"] = np.sqrt(np.mean((predicted.risk - truth.risk) ** 2))
        scores["top_tenth"] = predicted.risk[highest].mean() / truth.risk[highest].mean()
        tables.append(scores.add_prefix(f"{name} | ").to_frame("estimate"))
    return pd.concat(tables)


def _by_method(estimates: pd.DataFrame) -> pd.DataFrame:
    rows = estimates[estimates["estimand"].str.contains(" | ", regex=False)]
    parts = rows["estimand"].str.partition(" | ")
    return rows.assign(method=parts[0], estimand=parts[2])


def rival_biases(estimates: pd.DataFrame, model: JointModel) -> pd.DataFrame:
    """By estimand and method: `truth`, `mean`, `bias` and `coverage` with `_mcse`, and `empirical_se`.

    estimates: the rows of every replication.
    model: the truth.
    """
    truth = common_estimands(model)
    rows = _by_method(estimates)
    measures = performance(
        completed(rows[rows["estimand"].isin(list(truth))], truth), without_interval="keep"
    )
    wide = measures.set_index(["estimand", "method", "measure"])[["estimate", "mcse"]].unstack(sort=False)
    table = wide["estimate"][["mean", "bias", "empirical_se", "coverage"]]
    table = table.assign(bias_mcse=wide["mcse", "bias"], coverage_mcse=wide["mcse", "coverage"]).reset_index()
    table.insert(2, "truth", table["estimand"].map(truth))
    return table.rename_axis(columns=None)


def rival_scores(estimates: pd.DataFrame) -> pd.DataFrame:
    """By score and method: the `mean` with its `mcse`, and its paired `excess` over the joint model's."""
    rows = _by_method(estimates)
    table = []
    for score in RISK_SCORES:
        theirs = rows[rows["estimand"] == score]
        by_method = theirs.pivot(index="replication", columns="method", values="estimate")
        for method in theirs["method"].unique():
            values = by_method[method]
            excess = values - by_method[OWN]
            table.append((score, method, values.mean(), values.sem(), excess.mean(), excess.sem()))
    return pd.DataFrame(table, columns=["score", "method", "mean", "mcse", "excess", "excess_mcse"])


def worst_bias(biases: pd.DataFrame, rival: str) -> pd.Series:
    """The row of `rival_biases` in which a rival is most standard errors from the truth."""
    theirs = biases[biases["method"] == rival]
    return theirs.loc[(theirs["bias"].abs() / theirs["empirical_se"]).idxmax()]


def rival_checks(biases: pd.DataFrame, scores: pd.DataFrame, rivals: Sequence[str], runs: int) -> list[Check]:
    """That each rival is biased, and its risks further from the true model's than the joint fit's are."""
    checks = []
    for rival in rivals:
        worst = worst_bias(biases, rival)
        bias, mcse = worst[["bias", "bias_mcse"]].abs() / worst["empirical_se"]
        checks.append(
            exceeds(f"{rival} is biased: in {worst['estimand']}, in SE", bias, mcse, LEAST_BIAS, runs)
        )
        distance = scores.set_index(["score", "method"]).loc["distance", rival]
        name = f"{rival} predicts worse: its further distance from the true risks"
        checks.append(exceeds(name, distance["excess"], distance["excess_mcse"], 0, runs))
    return checks
