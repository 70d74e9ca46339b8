"""The learners, each on one thread, and the searches that tune them.

scikit-learn and XGBoost are imported only when they train, so that scoring does not wait for them.
"""

import importlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from estimators.evaluation.scores import auc
from estimators.mortality.forest import BinnedFeatures, grow_forest
from estimators.mortality.options import LEARNERS
from estimators.mortality.scorers import ClassifierScorer, LinearScorer, Scorer, TreeScorer
from estimators.mortality.trees import LEAF, Trees, average_leaves, rounded_down
from sim.core.disclosure import smallest_cell
from sim.core.errors import InputError, Option, suggest
from sim.core.spec import Array

Learner = Any
"""One of the names in LEARNERS, or a scikit-learn classifier."""
Settings = dict[str, Any]
"""A learner's settings, by their names in scikit-learn."""

TRIAL_TREES = 30
FOREST_TREES = 200
BOOSTING = {
    "n_estimators": 1000,
    "early_stopping_rounds": 15,
    "learning_rate": 0.1,
    "subsample": 0.8,
    "colsample_bytree": 0.6,
    "max_bin": 64,
}


def import_xgboost() -> Any:
    """XGBoost, which is imported only here because it needs a library that macOS lacks."""
    try:
        return importlib.import_module("xgboost")
    # A missing OpenMP library raises XGBoost's own error, which is a ValueError.
    except (ImportError, OSError, ValueError) as error:
        raise InputError(
            "XGBoost cannot be loaded. On macOS it needs the OpenMP library.",
            f"Run `brew install libomp`, or do without it: {Option('learner', 'forest')}.",
        ) from error


def name_of(learner: Learner) -> str:
    """What tables call a learner. Anything that is no learner, or cannot be loaded, is refused."""
    if isinstance(learner, str):
        if learner not in LEARNERS:
            raise InputError(f"there is no '{learner}'.", suggest(learner, LEARNERS), key="learner")
        if learner == "xgboost":
            import_xgboost()
        return learner
    scores = hasattr(learner, "predict_proba") or hasattr(learner, "decision_function")
    if isinstance(learner, type) or not (scores and hasattr(learner, "get_params")):
        raise InputError(
            "this is no learner.",
            "Pass a name, or an instance of a scikit-learn classifier that has predict_proba or "
            "decision_function, such as HistGradientBoostingClassifier().",
            key="learner",
        )
    return type(learner).__name__


@dataclass(frozen=True, eq=False)
class LabelledRows:
    """Features and outcomes, with the forms of them that the tree learners share between candidates."""

    x: Array
    outcome: Array

    @cached_property
    def binned(self) -> BinnedFeatures:
        """The features in bins."""
        return BinnedFeatures.of(self.x)

    @cached_property
    def rounded(self) -> Array:
        """The features to three digits. XGBoost takes its thresholds from the values that it is given."""
        return rounded_down(self.x)

    def auc(self, scorer: Scorer) -> float:
        """How well a scorer tells these outcomes apart."""
        return auc(scorer.score(self.x), self.outcome, np.ones(len(self.x))).estimate


class TrainedLearner(NamedTuple):
    """A scorer, the settings that would train it again, and the features' importances if it has its own."""

    scorer: Scorer
    settings: Settings
    importances: Array | None = None


def _train_logistic(rows: LabelledRows, settings: Settings) -> TrainedLearner:
    from sklearn.linear_model import LogisticRegression

    x = rows.x.astype(float)
    mean = x.mean(axis=0)
    sd = np.where(np.ptp(x, axis=0) > 0, x.std(axis=0), 1)
    model = LogisticRegression(**settings).fit((x - mean) / sd, rows.outcome)
    coefficients = model.coef_[0] / sd
    scorer = LinearScorer(float(model.intercept_[0] - coefficients @ mean), coefficients)
    return TrainedLearner(scorer, settings, np.abs(model.coef_[0]))


def _train_forest(rows: LabelledRows, settings: Settings, seed: int) -> TrainedLearner:
    trees, importances = grow_forest(
        rows.binned,
        rows.outcome,
        np.random.default_rng(seed),
        trees=settings["n_estimators"],
        # Enough draws that even a tree with no split rests on `min_cell` people.
        draws=max(round(settings["max_samples"] * len(rows.x)), 4 * smallest_cell()),
        min_leaf=max(settings["min_samples_leaf"], smallest_cell()),
        tried=max(1, int(np.sqrt(rows.x.shape[1]))),
    )
    return TrainedLearner(TreeScorer(trees, averaged=True), settings, importances)


def boosted_trees(booster: Any, features: int) -> tuple[Trees, Array]:
    """An XGBoost model's trees, whose total is its log-odds but for a constant, and each feature's gain."""
    trees = []
    gains = np.zeros(features)
    for tree in json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]["model"]["trees"]:
        # XGBoost numbers a right child after its sibling, and keeps a leaf's value as its threshold.
        left = np.array(tree["left_children"], np.int64)
        feature = np.where(left < 0, LEAF, tree["split_indices"])
        threshold = np.array(tree["split_conditions"], float)
        value = threshold.copy()
        average_leaves(left, np.array(tree["sum_hessian"], float), value)
        gains += np.bincount(feature[left >= 0], np.array(tree["loss_changes"])[left >= 0], features)
        trees.append((feature, threshold, left, value))
    return Trees.join(trees), gains


def _train_xgboost(
    rows: LabelledRows, settings: Settings, seed: int, watched: LabelledRows | None
) -> TrainedLearner:
    xgboost = import_xgboost()
    share = float(rows.outcome.mean())
    parameters = settings | {"objective": "binary:logistic", "base_score": share, "seed": seed, "nthread": 1}
    rounds = parameters.pop("n_estimators")
    patience = parameters.pop("early_stopping_rounds", None)
    # A person adds at most 1/4 to a node's hessian, so this weight takes `min_cell` people.
    parameters["min_child_weight"] = max(settings.get("min_child_weight", 1), smallest_cell() / 4)
    training = xgboost.DMatrix(rows.rounded, rows.outcome, nthread=1)
    if patience and watched:
        # Weighted to the training people's share of cases, for which the log-odds are.
        its_share = watched.outcome.mean()
        weights = np.where(watched.outcome, share / its_share, (1 - share) / (1 - its_share))
        held_out = [(xgboost.DMatrix(watched.x, watched.outcome, weight=weights, nthread=1), "validation")]
        booster = xgboost.train(
            parameters, training, rounds, evals=held_out, early_stopping_rounds=patience, verbose_eval=False
        )
        rounds = booster.best_iteration + 1
        booster = booster[:rounds]
    else:
        booster = xgboost.train(parameters, training, rounds)
    trees, gains = boosted_trees(booster, rows.x.shape[1])
    return TrainedLearner(TreeScorer(trees, averaged=False), settings | {"n_estimators": rounds}, gains)


def _train_classifier(classifier: Any, rows: LabelledRows, seed: int) -> TrainedLearner:
    from sklearn.base import clone

    model = clone(classifier)
    parameters = model.get_params()
    seeds = {name: seed for name in parameters if name.endswith("random_state") and parameters[name] is None}
    return TrainedLearner(
        ClassifierScorer(model.set_params(**seeds).fit(rows.x, rows.outcome.astype(int))), {}
    )


def train(
    learner: Learner, rows: LabelledRows, settings: Settings, seed: int, watched: LabelledRows | None = None
) -> TrainedLearner:
    """A learner with these settings. Boosting that may stop early does so by the `watched` rows."""
    if not isinstance(learner, str):
        return _train_classifier(learner, rows, seed)
    if learner == "logistic":
        return _train_logistic(rows, settings)
    if learner == "forest":
        return _train_forest(rows, settings, seed)
    return _train_xgboost(rows, settings, seed, watched)


def _small_search(name: str, rows: int) -> list[Settings]:
    """A few candidates, from the simplest up."""
    if name == "logistic":
        return [{"max_iter": 1000}]
    if name == "forest":
        common = {"n_estimators": TRIAL_TREES, "max_samples": max(0.5, min(1, 1000 / rows))}
        return [common | {"min_samples_leaf": max(2, round(rows**0.5 / parts))} for parts in (2, 5)]
    return [BOOSTING | {"max_depth": depth} for depth in (2, 4, 6)]


def _random_search(name: str, rows: int, count: int, rng: np.random.Generator) -> Iterator[Settings]:
    """Candidates from the paper's ranges."""

    def between(low: int, high: int) -> int:
        return int(rng.integers(low, max(low, high), endpoint=True))

    if name == "logistic":
        for power in range(16, 2, -1)[:count]:
            yield {"max_iter": 2**power}
        return
    for _ in range(count):
        trees = {"n_estimators": between(5, 1000)}
        if name == "forest":
            yield trees | {"max_samples": between(1, rows) / rows, "min_samples_leaf": between(1, rows // 10)}
        else:
            yield trees | {
                "max_depth": between(1, 50),
                "min_child_weight": between(1, 20),
                "gamma": between(0, 20) / 10,
                "max_bin": 2 ** between(8, 16),
            }


def tune(
    learner: Learner,
    training: LabelledRows,
    validation: LabelledRows,
    search: int | None,
    rng: np.random.Generator,
) -> tuple[TrainedLearner, pd.DataFrame]:
    """The candidate with the best validation AUC, and a table of every candidate's settings and AUC.

    search: how many of the paper's random candidates to try. Without it, a few are tried while they help.
    """
    seed = int(rng.integers(2**31))
    candidates: Any = [{}]
    if isinstance(learner, str):
        rows = len(training.x)
        candidates = _random_search(learner, rows, search, rng) if search else _small_search(learner, rows)
    tried: list[Settings] = []
    chosen = 0
    for settings in candidates:
        trained = train(learner, training, settings, seed, validation)
        tried.append(trained.settings | {"validation_auc": validation.auc(trained.scorer)})
        if len(tried) == 1 or tried[-1]["validation_auc"] > tried[chosen]["validation_auc"]:
            best = trained
            chosen = len(tried) - 1
        elif not search:
            break
    if learner == "forest" and not search:
        best = train(learner, training, best.settings | {"n_estimators": FOREST_TREES}, seed)
        tried[chosen] = best.settings | {"validation_auc": validation.auc(best.scorer)}
    return best, pd.DataFrame(tried).assign(chosen=np.arange(len(tried)) == chosen)


def importance_shares(trained: TrainedLearner, validation: LabelledRows, rng: np.random.Generator) -> Array:
    """Shares of the standardised coefficients, of the splits' gain, or of the AUC lost by shuffling."""
    sizes = trained.importances
    if sizes is None:
        whole = validation.auc(trained.scorer)
        shuffled = rng.permutation(validation.x)
        sizes = np.zeros(shuffled.shape[1])
        for j in range(len(sizes)):
            x = validation.x.copy()
            x[:, j] = shuffled[:, j]
            sizes[j] = max(whole - LabelledRows(x, validation.outcome).auc(trained.scorer), 0)
    return np.asarray(sizes / (sizes.sum() or 1), float)
