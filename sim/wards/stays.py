"""Draws how long patients stay and how long they will wait, for all classes and wards at once."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from sim.core.spec import Array
from sim.models.stays.durations import Duration
from sim.models.stays.model import StayModel
from sim.models.wards.care import Care
from sim.wards.law_tables import PlainLaw, plain_law

NO_LAW = -1
# Past the end of a law, stays go on as its longest quarter do.
TAIL = 0.25
TAIL_POINTS = 1000
SMALLEST_CHANCE = 1e-300

Adjust = Callable[[Any, Array, Array, np.random.Generator], tuple[Array, Array]]
"""Changes the stays and exits that were drawn from a model with exits."""


def by_value(values: Array) -> Iterator[tuple[int, Array | slice]]:
    """Each distinct whole number in `values`, with its positions in rising order."""
    if not len(values):
        return
    lowest, highest = int(values.min()), int(values.max())
    if lowest == highest:
        yield lowest, slice(None)
        return
    # NumPy sorts 16-bit numbers in linear time.
    order = np.argsort((values - lowest).astype(np.min_scalar_type(highest - lowest)), kind="stable")
    for positions in np.split(order, np.flatnonzero(np.diff(values[order])) + 1):
        yield int(values[positions[0]]), positions


def remaining(law: PlainLaw, u: Array, spent: Array) -> Array:
    """The days to come after `spent` days, from a uniform each. It is 0 past the end of the law."""
    if law.exponential or not spent.any():
        return law.isf(1 - u)
    chance = (1 - u) * np.where(spent > 0, law.sf(spent), 1)
    return np.asarray(np.maximum(law.isf(np.maximum(chance, SMALLEST_CHANCE)) - spent, 0))


def remaining_stay(law: PlainLaw, u: Array, spent: Array) -> Array:
    """As `remaining`, but whoever has outstayed the law stays on, for an exponential time."""
    days = remaining(law, u, spent)
    if spent.any() and not law.exponential:
        outstayed = (spent > 0) & (law.sf(spent) <= SMALLEST_CHANCE)
        if outstayed.any():
            days[outstayed] = -_tail_mean(law) * np.log1p(-u[outstayed])
    return days


def _tail_mean(law: PlainLaw) -> float:
    """The mean excess of stays over the upper quartile or, if none exceeds it, the mean stay."""
    quartile = law.isf(np.array([np.nextafter(TAIL, 1)]))
    excess = law.isf(TAIL * (np.arange(TAIL_POINTS) + 0.5) / TAIL_POINTS) - quartile
    return float(excess[excess > 0].mean()) if excess.any() else law.moments()[0]


def _needs_own_sampler(law: Duration) -> bool:
    """Whether a law has phases, covariates, several exits, or an error that a run may draw from."""
    if law.parametric:
        return bool(law.parametric.terms() or len(law.parametric.exits) > 1 or law.parametric.uncertainty)
    return law.model is not None


class StayTable:
    """The laws of stay and of patience, each listed once, and which of them applies to a visit."""

    def __init__(
        self,
        cares: Mapping[tuple[int, int], Care],
        shape: tuple[int, int],
        places: list[str],
        scales: Sequence[float],
    ) -> None:
        # Classes that share their ward's law share one object.
        distinct = {id(law): law for care in cares.values() for law in (*care.stays(), care.patience) if law}
        number = {key: position for position, key in enumerate(distinct)} | {id(None): NO_LAW}
        self.laws = list(distinct.values())
        self.scale = np.array(scales)
        """By ward, what multiplies its stays."""
        self.stay_law = np.full((*shape, len(places)), NO_LAW)
        """By class, ward and destination, a position in `laws`."""
        self.patience_law = np.full(shape, NO_LAW)
        self.by_destination = np.zeros(shape, bool)
        """By class and ward, whether some destination has a stay of its own."""
        self.by_exit = np.zeros(shape, bool)
        """By class and ward, whether one of several exits of the stay decides the destination."""
        for at, care in cares.items():
            self.by_exit[at] = len(care.routes()) > 1
            self.stay_law[at] = number[id(care.stay)]
            self.patience_law[at] = number[id(care.patience)]
            self.by_destination[at] = bool(care.stay_before)
            for place, law in care.stay_before.items():
                self.stay_law[(*at, places.index(place))] = number[id(law)]
        self.is_model = np.array([_needs_own_sampler(law) for law in self.laws])
        self._plain = {n: plain_law(law) for n, law in enumerate(self.laws) if not self.is_model[n]}

    def tabulate(self) -> None:
        """Draw gamma stays from tables, which is quicker for very many."""
        self._plain |= {n: plain_law(law, quick=True) for n, law in enumerate(self.laws) if law.gamma}

    def chance_of_lasting(self, number: int, spent: Array, covariates: pd.DataFrame | None) -> Array:
        """The chance that a stay of one law lasts longer than `spent`, given these `covariates`."""
        model = self.laws[number].model
        if model and self.is_model[number]:
            assert covariates is not None
            return model.chance_of_lasting(covariates, spent)
        return np.where(spent > 0, self._plain[number].sf(spent), 1)

    def models(self, group: int) -> list[StayModel]:
        """The models with exits or covariates that the stays of a class follow."""
        if not self.is_model.any():
            return []
        numbers = [number for number in np.unique(self.stay_law[group]) if number != NO_LAW]
        laws = [self.laws[number] for number in numbers if self.is_model[number]]
        return [law.model for law in laws if law.model]

    def draw_stays(self, law: Array, u: Array, spent: Array, stays: Array) -> None:
        """Fill in `stays`, before scaling, for the visits whose `law` is not a model."""
        for number, here in by_value(law):
            if not self.is_model[number]:
                stays[here] = remaining_stay(self._plain[number], u[here], spent[here])

    def draw_patience(self, group: Array, ward: Array, u: Array, waited: Array) -> Array:
        """The further days for which each visit's patient would wait, after `waited` days."""
        patience = np.full(len(u), np.inf)
        if self.patience_law.max() > NO_LAW:
            for number, here in by_value(self.patience_law[group, ward]):
                if number != NO_LAW:
                    patience[here] = remaining(self.laws[number], u[here], waited[here])
        return patience
