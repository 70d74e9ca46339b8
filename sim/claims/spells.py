"""Spells: stretches of a person's follow-up with one state, one contact rate and one set of covariates."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sim.core.spec import Array

INDEX_EVENT = -1.0
LAST_CLAIM = -2.0
"""In place of a spell's rate: the spell is an instant, with one certain contact."""


@dataclass
class Spells:
    """Some spells, in order of time for each person."""

    person: Array
    start: Array
    end: Array
    state: Array
    rate: Array
    ongoing: Array
    """Whether the spell goes on past `end`, which is then only the present."""
    covariates: dict[str, Array]
    """Those on which the marks depend."""

    def __len__(self) -> int:
        return len(self.person)

    def _columns(self) -> list[Array]:
        return [self.person, self.start, self.end, self.state, self.rate, self.ongoing]

    @classmethod
    def _from_columns(cls, columns: list[Array], covariates: dict[str, Array]) -> "Spells":
        person, start, end, state, rate, ongoing = columns
        return cls(person, start, end, state, rate, ongoing, covariates)

    def __getitem__(self, rows: Any) -> "Spells":
        covariates = {name: values[rows] for name, values in self.covariates.items()}
        return self._from_columns([column[rows] for column in self._columns()], covariates)

    @classmethod
    def join(cls, parts: list["Spells"]) -> "Spells":
        """The spells of all the parts, which follow each other in time, sorted by person."""
        columns = [
            np.concatenate(pieces) for pieces in zip(*(part._columns() for part in parts), strict=True)
        ]
        covariates = {
            name: np.concatenate([part.covariates[name] for part in parts]) for name in parts[0].covariates
        }
        joined = cls._from_columns(columns, covariates)
        return joined[np.argsort(joined.person, kind="stable")]
