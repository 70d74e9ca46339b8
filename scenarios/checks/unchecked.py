"""Which estimands are shown and not checked, because no right method's Wald interval need cover them.

Each rule maps names to its reason, so rules combine with `|`. None looks at the replications' results.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from sim.core.uncertainty import Link
from sim.models.model import Model

Unchecked = dict[str, str]
"""Estimands' names, each with the words that follow "Not checked, because"."""

# All assumed. The last is the usual rule for a normal approximation to a count.
STRONGEST_CORRELATION = 0.95
LARGEST_RELATIVE_SE = 0.25
FEWEST_PEOPLE = 10


def because(reason: str, names: Iterable[str]) -> Unchecked:
    """Names that go unchecked for a reason of one method's own."""
    return dict.fromkeys(names, reason)


def _is_on_edge(value: float, link: Link) -> bool:
    if link == "log":
        return value <= 0
    if link == "logit":
        return not 0 < value < 1
    return link == "atanh" and abs(value) > STRONGEST_CORRELATION


def on_the_edge(model: Model) -> Unchecked:
    """The parameters at an end of their range, or that the fit which made `model` left there."""
    slots = model.slots()
    names = [name for name, value in model.parameters().items() if _is_on_edge(value, slots[name].link)]
    if model.uncertainty:
        names.extend(model.uncertainty.boundary)
    return because("they lie on the edge of their range, where an interval has no meaning", names)


def relative_errors(model: Model, se: Any = None) -> pd.Series:
    """Each standard error as a share of its parameter's distance from the end of its range.

    model: the true values. Only its rates, spreads and shares have such an end.
    se: standard errors by name; by default the model's own. An unknown one counts as infinite.
    """
    if se is None:
        se = model.intervals(type(model).parameters)["se"]
    slots = model.slots()
    values = pd.Series(model.parameters(), dtype=float)
    positive = values[[slots[name].link == "log" for name in values.index]]
    shares = values[[slots[name].link == "logit" for name in values.index]]
    distance = pd.concat([positive, np.minimum(shares, 1 - shares)])
    return (pd.Series(se, dtype=float).reindex(distance.index) / distance).fillna(np.inf)


def imprecise(model: Model, se: Any = None, most: float = LARGEST_RELATIVE_SE) -> Unchecked:
    """The parameters whose `relative_errors` are over `most`. None, if no standard errors are at hand."""
    if se is None and not model.uncertainty:
        return {}
    errors = relative_errors(model, se)
    return because(f"their standard errors are over {most:.0%} of their values", errors.index[errors > most])


def rare(shares: Mapping[str, float], people: float) -> Unchecked:
    """The true shares that too few of `people` would fall in, or outside."""
    names = [name for name, share in shares.items() if people * min(share, 1 - share) < FEWEST_PEOPLE]
    return because(f"fewer than {FEWEST_PEOPLE} people are expected to bear on them", names)


def by_reason(unchecked: Mapping[str, str], estimands: Iterable[str]) -> dict[str, list[str]]:
    """Those of the `estimands` that go unchecked, under each reason."""
    groups: dict[str, list[str]] = {}
    for name in estimands:
        if name in unchecked:
            groups.setdefault(unchecked[name], []).append(name)
    return groups
