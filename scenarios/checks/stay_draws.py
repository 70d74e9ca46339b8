"""A model's exact curves of discharge, beside the same from simulated patients."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sim.core.spec import Array
from sim.core.streams import Streams
from sim.models.stays.model import StayModel

PATIENTS = 20_000


class ComparedCurve(NamedTuple):
    """An exact curve, and simulated points that should lie on it."""

    x: Array
    exact: Array
    simulated_x: Array
    simulated: Array


@dataclass(frozen=True)
class StayDraws:
    """A mix is the values that replace some covariates of the model's population."""

    model: StayModel
    streams: Streams

    def _stays(self, mix: Mapping[str, Any], exit: str | None = None) -> Array:
        rng = self.streams("curves", str(mix))
        days, exits = self.model.draw(self.model.population_with(mix).draw(PATIENTS, rng), rng)
        return days if exit is None else days[exits == self.model.exits.index(exit)]

    def levels(self, covariate: str) -> list[Any]:
        """The values that a covariate takes."""
        return list(self.model.population_with({}).cases(points=1)[0][covariate].unique())

    def exits_taken(self) -> list[str]:
        """The exits that anyone takes."""
        return [exit for exit, share in self.model.law().exit_shares().items() if share > 0]

    def discharge(
        self, mixes: Sequence[Mapping[str, Any]], overall: Mapping[str, Any], exit: str | None, share: float
    ) -> list[ComparedCurve]:
        """For each mix, the chance of having left, up to the day by which `share` of `overall` have."""
        last = self.model.law(overall).given(exit=exit).quantile(share)
        days = np.linspace(0, last, 120)
        curves = []
        for mix in mixes:
            stays = np.sort(self._stays(mix, exit))
            marked = np.linspace(0, last, 11)[1:] if len(stays) else np.zeros(0)
            simulated = np.searchsorted(stays, marked, "right") / max(len(stays), 1)
            curves.append(
                ComparedCurve(days, self.model.law(mix).given(exit=exit).cdf(days), marked, simulated)
            )
        return curves

    def targets(
        self, fixed: Mapping[str, Any], along: str, at: Sequence[float], shares: Sequence[float]
    ) -> list[ComparedCurve]:
        """For each share, the target that it meets along a covariate, simulated `at` some values."""
        x = np.linspace(min(at), max(at), 15)
        exact = np.array([self.model.law({**fixed, along: value}).quantile(shares) for value in x])
        simulated = np.array([np.quantile(self._stays({**fixed, along: value}), shares) for value in at])
        return [ComparedCurve(x, exact[:, i], np.array(at), simulated[:, i]) for i in range(len(shares))]
