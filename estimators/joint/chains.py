"""Diagnostics of Markov chains, on ranks and split chains (Vehtari and others, 2021)."""

import importlib

import numpy as np
import pandas as pd

from sim.core.spec import Array


def diagnose(chains: Array) -> pd.DataFrame:
    """Each parameter's `r_hat` and bulk `ess`, for draws by chain, step and parameter."""
    # Slow to import, and needed only here.
    array_stats = importlib.import_module("arviz_stats.base").array_stats
    with np.errstate(all="ignore"):
        r_hat = array_stats.rhat(chains, chain_axis=0, draw_axis=1)
        ess = array_stats.ess(chains, chain_axis=0, draw_axis=1)
    # Chains that never move have no R-hat, and must not pass for converged.
    return pd.DataFrame({"r_hat": np.where(np.isnan(r_hat), np.inf, r_hat), "ess": ess})
