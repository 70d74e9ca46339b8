"""The rows of events or measurements: whose each is, and when."""

import numpy as np
import pandas as pd

from scenarios.extracts.people import Register
from scenarios.extracts.request import Window
from scenarios.files.stack import Stack
from sim.core.errors import Option
from sim.core.spec import Array

RECORD_COLUMNS = ("id", "time")
MANY_ROWS = 20
SAMPLE_ROWS = 100_000


class Records:
    """The events or measurements in `stack`. Their people are those of `register`, or else their ids."""

    def __init__(self, table: str, stack: Stack, register: Register | None, window: Window) -> None:
        for name in RECORD_COLUMNS:
            stack.need(name)
        self.table = table
        self.stack = stack
        self.register = register
        self.ids: pd.Categorical = stack.column("id", "id")
        title = stack.title_of("id")
        stack.refuse(self.ids.isna(), f"'{title}' is empty.", "Fill it in, or remove the row.", "id")
        times = stack.times("time")
        # First, since `days` may be a further copy, and this is the peak of memory.
        stack.release(*RECORD_COLUMNS)
        self.time = times.days
        if np.isnan(np.fmin.reduce(self.time)):
            raise stack.error(f"'{stack.title_of('time')}' is empty in every row.", "Fill it in.", "time")
        self.bounds = window.bounds({"time": times, **(register.times if register else {})}, stack)
        self.people: pd.Index = register.ids if register else self.ids.categories
        if not register and len(self.people) == len(self.ids) > MANY_ROWS:
            raise stack.error(
                f"no two rows share an '{title}', so it numbers the rows and not the people.",
                f"Name the right column with {Option('columns', 'id=YOURS')}.",
                "id",
            )
        self.person: Array = self.ids.codes
        """Each record's position among the people; -1 for an unknown id, which the estimator refuses."""
        if register:
            self.person = self.people.get_indexer(self.ids.categories).astype(np.int32)[self.ids.codes]

    def of_their_person(self, values: Array) -> Array:
        """For each record, its person's entry in `values`; NaN for an unknown id."""
        return np.asarray(np.append(values, np.nan)[self.person])

    def counts(self) -> Array:
        """How many records each person has."""
        known = self.person[self.person >= 0] if self.register else self.person
        return np.bincount(known, minlength=len(self.people))

    def sample(self) -> slice | Array:
        """The rows of some of the people: all, if they are few."""
        if len(self.time) <= SAMPLE_ROWS:
            return slice(None)
        return np.flatnonzero(self.ids.codes <= len(self.ids.categories) * SAMPLE_ROWS // len(self.time))

    def each(self, reduce: np.ufunc) -> Array:
        """Each person's first time, with `np.fmin`, or last, with `np.fmax`."""
        result = np.full(len(self.people) + 1, np.nan)
        reduce.at(result, self.person, self.time)
        return result[:-1]

    @property
    def account(self) -> Stack:
        """The files in whose account people who are left out are counted."""
        return self.register.stack if self.register else self.stack

    def first_rows(self) -> Array:
        """The label of each person's first row in those files."""
        if self.register:
            return self.register.index
        return np.asarray(self.stack.index[np.unique(self.person, return_index=True)[1]])
