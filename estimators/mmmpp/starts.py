"""Starting values. They are fixed, so that the same data always give the same fit."""

import numpy as np

from estimators.mmmpp.parameters import MmmppParameters
from sim.core.spec import Array

CONTACTS_PER_STAY = (10, 100, 3, 30, 300)
"""In successive starts."""


def _varied_intercepts(parameters: MmmppParameters, name: str) -> Array:
    """Where to add noise: all the rates or levels, but only the first parameter of a numeric mark."""
    index = parameters.regressions[name].index[0]
    if name in parameters.claims.marks and index[0, 0] >= 0:
        index = index[:, :1]
    return np.asarray(index[index >= 0])


def spread_starts(parameters: MmmppParameters, count: int) -> list[Array]:
    """States that differ in their contact rates at first, and then more and more at random."""
    n = len(parameters.states)
    rates = parameters.intercepts("rates")
    ladder = np.linspace(1, -1, n) * np.log(n)
    rng = np.random.default_rng(0)
    starts = []
    for number in range(count):
        x = np.array(parameters.pooled)
        stay = CONTACTS_PER_STAY[number % len(CONTACTS_PER_STAY)]
        x[parameters.intercepts("transitions")] -= np.log(stay * max(n - 1, 1))
        if number < 2:
            # The order matters only where structural zeros tell the states apart.
            x[rates] += -ladder if number else ladder
        else:
            # In turn: states that the marks alone tell apart, and rare bursts of contact.
            steps = np.maximum(ladder * rng.uniform(1, 6), -1.5) if number % 2 else ladder / 3
            x[rates] += rng.permutation(steps)
            for name in ("transitions", "death", *parameters.claims.marks):
                varied = _varied_intercepts(parameters, name)
                x[varied] += rng.normal(0, 0.6, len(varied))
        starts.append(x)
    return starts


def split_starts(parameters: MmmppParameters, smaller: MmmppParameters, x: Array) -> list[Array]:
    """A start for each state of a fit that has one state fewer, in which that state is split in two."""
    rng = np.random.default_rng(0)
    new = len(smaller.states)
    moves = parameters.regressions["transitions"].index[0]
    starts = []
    for split in range(new):
        parent = np.append(np.arange(new), split)
        start = np.array(parameters.pooled)
        for name, regression in parameters.regressions.items():
            source = smaller.regressions[name].index[:, parent]
            if name == "transitions":
                source = source[:, :, parent]
            known = (source >= 0) & (regression.index >= 0)
            start[regression.index[known]] = x[source[known]]
        if not parameters.stationary:
            chances = smaller.start(x)[parent] / np.where(parent == split, 2, 1)
            start[parameters.initial.index[0, 1:, 0]] = np.log(chances[1:] / chances[0]).clip(-4, 4)
        halves = [split, new]
        start[moves[np.ix_(parent != split, halves)]] -= np.log(2)
        start[moves[halves, halves[::-1]]] -= np.log(CONTACTS_PER_STAY[0])
        start[parameters.intercepts("rates")[halves]] += [0.5, -0.5]
        for name in parameters.claims.marks:
            varied = _varied_intercepts(parameters, name).reshape(new + 1, -1)
            start[varied[halves]] += np.outer([1, -1], rng.normal(0, 0.2, varied.shape[1]))
        starts.append(start)
    return starts
