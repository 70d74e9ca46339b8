"""The learners, each on one thread, and the searches that tune them."""

import importlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from estimators.evaluation.scores import auc
from estimators.mortality.options import LEARNERS
from sim.core.errors import InputError, Option, suggest
from sim.core.spec import Array

Learner = Any
"""One of the names in LEARNERS, or a scikit-learn classifier."""

TRIAL_TREES = 30
FOREST_SIZES = (100, 200, 400)
LEAST_GAIN = 0.002


class Labelled(NamedTuple):
    x: Array
    died: Array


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
    """What tables call a learner. Anything that is no learner is refused."""
    if isinstance(learner, str):
        if learner not in LEARNERS:
            raise InputError(f"learner: there is no '{learner}'. {suggest(learner, LEARNERS)}")
        return learner
    scores = hasattr(learner, "predict_proba") or hasattr(learner, "decision_function")
    if isinstance(learner, type) or not (scores and hasattr(learner, "get_params")):
        raise InputError(
            "learner: pass a name, or an instance of a scikit-learn classifier that has predict_proba or "
            "decision_function, such as HistGradientBoostingClassifier()."
        )
    return type(learner).__name__


def raw_score(model: Any, x: Array) -> Array:
    """The classifier's log-odds on the balanced scale, bounded smoothly so that certainty stays finite."""
    if not hasattr(model, "predict_proba"):
        return np.asarray(model.decision_function(x), float)
    return np.asarray(special.logit(0.001 + 0.998 * model.predict_proba(x)[:, 1].astype(float)))


def _model(name: str, seed: int, **settings: Any) -> Any:
    if name == "logistic":
        return make_pipeline(StandardScaler(), LogisticRegression(**settings))
    if name == "forest":
        return RandomForestClassifier(random_state=seed, **settings)
    return import_xgboost().XGBClassifier(
        n_jobs=1, random_state=seed, importance_type="total_gain", **settings
    )


def _small_search(name: str, rows: int) -> list[dict[str, Any]]:
    """A few candidates, from the simplest up."""
    if name == "logistic":
        return [{"max_iter": 1000}]
    if name == "forest":
        common = {"n_estimators": TRIAL_TREES, "max_samples": max(rows // 2, min(rows, 1000))}
        return [common | {"min_samples_leaf": max(2, round(rows**0.5 / parts))} for parts in (4, 10)]
    boosting = {
        "n_estimators": 1000,
        "early_stopping_rounds": 15,
        "learning_rate": 0.1,
        "subsample": 0.8,
        "colsample_bytree": 0.6,
        "max_bin": 64,
    }
    return [boosting | {"max_depth": depth} for depth in (2, 4, 6)]


def _random_search(name: str, rows: int, count: int, rng: np.random.Generator) -> Iterator[dict[str, Any]]:
    """Candidates from the paper's ranges."""

    def between(low: int, high: int) -> int:
        return int(rng.integers(low, max(low, high), endpoint=True))

    if name == "logistic":
        yield from ({"max_iter": 2**power} for power in range(16, 2, -1)[:count])
        return
    for _ in range(count):
        trees = {"n_estimators": between(5, 1000)}
        if name == "forest":
            yield trees | {"max_samples": between(1, rows), "min_samples_leaf": between(1, rows // 10)}
        else:
            yield trees | {
                "max_depth": between(1, 50),
                "min_child_weight": between(1, 20),
                "gamma": between(0, 20) / 10,
                "max_bin": 2 ** between(8, 16),
            }


@dataclass(frozen=True)
class Tuner:
    """Trains on balanced rows, and judges by the AUC of the validation rows."""

    training: Labelled
    validation: Labelled

    def _auc(self, model: Any, x: Array | None = None) -> float:
        scores = raw_score(model, self.validation.x if x is None else x)
        return auc(scores, self.validation.died, np.ones(len(scores)))[0]

    def _fit(self, model: Any) -> Any:
        x, died = self.training.x, self.training.died.astype(int)
        if not getattr(model, "early_stopping_rounds", None):
            return model.fit(x, died)
        held = self.validation.died
        balance = np.where(held, 1 / held.mean(), 1 / (1 - held.mean()))
        watched = {"eval_set": [(self.validation.x, held)], "sample_weight_eval_set": [balance]}
        return model.fit(x, died, verbose=False, **watched)

    def _grow(self, forest: Any, reached: float) -> float:
        """Add trees while they help."""
        for trees in FOREST_SIZES:
            self._fit(forest.set_params(warm_start=True, n_estimators=trees))
            before, reached = reached, self._auc(forest)
            if reached - before < LEAST_GAIN:
                break
        return reached

    def tune(
        self, learner: Learner, search: int | None, rng: np.random.Generator
    ) -> tuple[Any, pd.DataFrame]:
        """The best candidate, fitted, and each candidate's settings and validation AUC."""
        seed, rows = int(rng.integers(2**31)), len(self.training.died)
        if not isinstance(learner, str):
            model = clone(learner)
            unseeded = [k for k, v in model.get_params().items() if k.endswith("random_state") and v is None]
            model = self._fit(model.set_params(**dict.fromkeys(unseeded, seed)))
            return model, pd.DataFrame({"validation_auc": [self._auc(model)], "chosen": True})
        tried: list[dict[str, Any]] = []
        best, chosen = None, 0
        for settings in (
            _random_search(learner, rows, search, rng) if search else _small_search(learner, rows)
        ):
            model = self._fit(_model(learner, seed, **settings))
            tried.append(settings | {"validation_auc": self._auc(model)})
            if "early_stopping_rounds" in settings:
                tried[-1]["n_estimators"] = model.best_iteration + 1
            if best is None or tried[-1]["validation_auc"] > tried[chosen]["validation_auc"]:
                best, chosen = model, len(tried) - 1
            elif not search:
                break
        if isinstance(best, RandomForestClassifier) and not search:
            reached = self._grow(best, tried[chosen]["validation_auc"])
            tried[chosen] |= {"validation_auc": reached, "n_estimators": best.n_estimators}
        return best, pd.DataFrame(tried).assign(chosen=np.arange(len(tried)) == chosen)

    def importance(self, learner: Learner, model: Any, rng: np.random.Generator) -> Array:
        """Shares of the standardised coefficients, of the splits' gain, or of the AUC lost by shuffling."""
        if isinstance(learner, str):
            sizes = np.abs(model[-1].coef_[0]) if learner == "logistic" else model.feature_importances_
        else:
            x, whole = self.validation.x, self._auc(model)
            shuffled, columns = rng.permutation(x), np.eye(x.shape[1], dtype=bool)
            sizes = np.maximum([whole - self._auc(model, np.where(one, shuffled, x)) for one in columns], 0)
        return np.asarray(sizes / (sizes.sum() or 1), float)
