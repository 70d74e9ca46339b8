"""The phase in which a phase-type stay starts."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from pydantic import model_validator

from sim.core.errors import InputError, suggest
from sim.core.spec import Array, Shares, Spec
from sim.core.terms import Effects, labels, linear
from sim.models.model import Slot


class Entry(Spec):
    """The phase in which a stay starts. `"S1"` and `{ S1 = 0.7, S2 = 0.3 }` are short for `shares`."""

    shares: Shares | None = None
    """The share of patients who start in each phase."""
    cloglog: dict[str, Effects] | None = None
    """In turn, each phase takes 1 - exp(-exp(its predictor)) of those left."""
    rest: str | None = None
    """The phase that takes those whom `cloglog` leaves."""
    by: str | None = None
    """The covariate whose values name the `cases`."""
    cases: dict[str, "Entry"] | None = None
    """An entry for each value of the covariate `by`."""

    @classmethod
    def from_shorthand(cls, data: Any) -> Any:
        if isinstance(data, dict) and data and all(isinstance(p, int | float) for p in data.values()):
            return {"shares": data}
        return {"shares": {data: 1}} if isinstance(data, str) else data

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        given = {name for name in type(self).model_fields if getattr(self, name)}
        if given not in ({"shares"}, {"cloglog", "rest"}, {"by", "cases"}):
            remedy = "Give a share for each phase, or `cloglog` with `rest`, or `by` with `cases`."
            raise InputError("this is no way to enter.", remedy)
        if any(case.by for case in (self.cases or {}).values()):
            raise InputError("a case cannot have cases of its own.", "Combine the two covariates into one.")
        return self

    def phases(self) -> list[str]:
        """The phases in which somebody can start, in order."""
        if self.cases:
            return [phase for case in self.cases.values() for phase in case.phases()]
        if self.shares:
            return [phase for phase, share in self.shares.items() if share]
        return [*(self.cloglog or ()), str(self.rest)]

    def terms(self) -> list[str]:
        """The terms of every predictor."""
        own = [term for effects in (self.cloglog or {}).values() for term in effects]
        return own + [term for case in (self.cases or {}).values() for term in case.terms()]

    def chances(self, phases: Sequence[str], table: pd.DataFrame) -> Array:
        """For each row, the chance of starting in each of `phases`."""
        chances = np.zeros((len(table), len(phases)))
        if self.by and self.cases:
            codes, names = labels(table[self.by])
            for code, name in enumerate(names):
                if name not in self.cases:
                    raise InputError(
                        f"The model's entry has no {self.by} '{name}'.", suggest(name, self.cases)
                    )
                chances[codes == code] = self.cases[name].chances(phases, table)[codes == code]
            return chances
        for phase, share in (self.shares or {}).items():
            chances[:, phases.index(phase)] = share
        left = np.ones(len(table))
        for phase, effects in (self.cloglog or {}).items():
            hazard = np.exp(np.minimum(linear(effects, table), 700))
            chances[:, phases.index(phase)] += left * -np.expm1(-hazard)
            left = left * np.exp(-hazard)
        if self.rest:
            chances[:, phases.index(self.rest)] += left
        return chances

    def slots(self, name: str, *path: str) -> dict[str, Slot]:
        """This entry's parameters, given its name and its place in a model."""
        slots: dict[str, Slot] = {}
        for value, case in (self.cases or {}).items():
            slots |= case.slots(f"{name}[{value}]", *path, "cases", value)
        for phase, effects in (self.cloglog or {}).items():
            slots |= {f"{name}->{phase}.{term}": Slot((*path, "cloglog", phase, term)) for term in effects}
        if self.shares and len(self.shares) > 1:
            slots |= {f"{name}->{phase}": Slot((*path, "shares", phase), "logit") for phase in self.shares}
        return slots
