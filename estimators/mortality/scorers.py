"""What a learner leaves behind: a rule that scores rows of features, on a scale like that of log-odds."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from estimators.mortality.trees import Trees
from sim.core.spec import Array


def _bounded_log_odds(chance: Array) -> Array:
    """Log-odds that stay finite at certainty."""
    return np.asarray(special.logit(0.001 + 0.998 * np.clip(chance, 0, 1)))


@dataclass(frozen=True, eq=False)
class LinearScorer:
    """A logistic regression, on the features' own scales."""

    intercept: float
    coefficients: Array

    def score(self, x: Array) -> Array:
        """Each row's score."""
        return self.score_of(self.contributions(x))

    def score_of(self, contributions: Array) -> Array:
        """The scores of rows that have these contributions."""
        return np.asarray(self.intercept + contributions.sum(axis=1))

    def contributions(self, x: Array) -> Array:
        """By row and feature, what it adds to the score."""
        return np.asarray(x * self.coefficients)


@dataclass(frozen=True, eq=False)
class TreeScorer:
    """Boosted trees, whose log-odds add up; or a forest, whose shares of cases are `averaged`."""

    trees: Trees
    averaged: bool

    def _from_total(self, total: Array) -> Array:
        return _bounded_log_odds(total / len(self.trees.roots)) if self.averaged else total

    def score(self, x: Array) -> Array:
        """Each row's score."""
        return self._from_total(self.trees.total(x))

    def score_of(self, contributions: Array) -> Array:
        """The scores of rows that have these contributions, which saves going down the trees again."""
        return self._from_total(self.trees.value[self.trees.roots].sum() + contributions.sum(axis=1))

    def contributions(self, x: Array) -> Array:
        """By row and feature, what it adds to the trees' total."""
        return self.trees.contributions(x)


@dataclass(frozen=True, eq=False)
class ClassifierScorer:
    """A user's own scikit-learn classifier."""

    classifier: Any

    def score(self, x: Array) -> Array:
        """Each row's score."""
        if hasattr(self.classifier, "predict_proba"):
            return _bounded_log_odds(self.classifier.predict_proba(x)[:, 1].astype(float))
        return np.asarray(self.classifier.decision_function(x), float)


Scorer = LinearScorer | TreeScorer | ClassifierScorer
