"""Diagnostics of Markov chains, on ranks and split chains (Vehtari and others, 2021)."""

import numpy as np
import pandas as pd
from scipy import special

from sim.core.spec import Array


def _normal_scores(chains: Array) -> Array:
    """Each chain as two halves, with every value replaced by the normal score of its rank."""
    halves = chains[:, : chains.shape[1] // 2 * 2].reshape(2 * len(chains), -1)
    ranks = pd.Series(halves.ravel()).rank().to_numpy()
    return np.asarray(special.ndtri((ranks - 3 / 8) / (halves.size + 1 / 4))).reshape(halves.shape)


def _variances(chains: Array) -> tuple[float, float]:
    """Within the chains, and over all of them."""
    within = chains.var(axis=1, ddof=1).mean()
    return within, chains.var(axis=1).mean() + chains.mean(axis=1).var(ddof=1)


def r_hat(chains: Array) -> float:
    """Near 1 if the chains (one a row) agree in both location and spread."""
    folded = np.abs(chains - np.median(chains))
    pairs = [_variances(_normal_scores(values)) for values in (chains, folded)]
    return max(float(np.sqrt(overall / within)) if within > 1e-20 else np.inf for within, overall in pairs)


def effective_size(chains: Array) -> float:
    """How many independent draws would say as much about the centre, by Geyer's monotone sequence."""
    scores = _normal_scores(chains)
    (within, overall), length = _variances(scores), scores.shape[1]
    if within <= 1e-20:
        return float(len(chains))
    power = np.abs(np.fft.rfft(scores - scores.mean(axis=1, keepdims=True), 2 * length)) ** 2
    covariance = np.fft.irfft(power.mean(axis=0))[: length // 2 * 2] / length
    pairs = (1 - (within - covariance) / overall).reshape(-1, 2).sum(axis=1)
    steps = 2 * np.minimum.accumulate(pairs).clip(0).sum() - 1
    return float(scores.size / max(steps, 1 / np.log10(scores.size)))
