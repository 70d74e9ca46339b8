"""Two studies from Python. Release 0.1.0 ran this script, and wrote the folders beside it."""

import numpy as np
import pandas as pd

import scenarios
from estimators import fit_phase_type


def sample(rng, n, shape):
    return rng.gamma(shape, 2 / shape, n)


def mean(stays):
    return stays.mean(), stays.std(ddof=1) / np.sqrt(len(stays))


def fragile(stays):
    if stays[0] > 2:
        raise ValueError("too long")
    return np.median(stays)


def exponential(stays):
    fit = fit_phase_type(pd.DataFrame({"los": stays}), phases=1)
    return fit.model.law().mean()


def plain():
    grid = {"n": [10, 40], "shape": [0.5, 2.0]}
    methods = {"mean": mean, "=median": fragile}
    return scenarios.Study(generate=sample, truth=2, grid=grid, methods=methods, replications=8)


def calling_truthbed():
    keys = {"generate": sample, "truth": 2, "methods": {"exponential": exponential}}
    first = keys | {"grid": {"n": [30], "shape": [1]}}
    second = keys | {"grid": {"shape": [1, 3], "n": [50]}}
    return scenarios.Study(experiments={"Right": first, "Wrong": second}, replications=4)


if __name__ == "__main__":
    scenarios.run(plain(), out="plain", workers=1)
    scenarios.run(calling_truthbed(), out="calling-truthbed", workers=1)
