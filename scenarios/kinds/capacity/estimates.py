"""Means over replications, sharpened by control variates, with errors that can be paired."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from scenarios.kinds.capacity.tally import BLOCK, ROW, Block
from sim.core.spec import Array

MAX_BATCHES = 200
BATCHES_PER_CONTROL = 10
# A replication with more leverage than this would all but fix a coefficient alone.
MAX_LEVERAGE = 0.9


class Sums:
    """Totals by key. Replication r is added to batch r modulo `batches`, which bounds the memory."""

    def __init__(self, batches: int = MAX_BATCHES) -> None:
        self._keys, self._totals, self._sizes = np.empty(0, int), np.zeros((0, batches)), np.zeros(batches)

    def add(self, rows: pd.DataFrame, replications: Array) -> None:
        """Fold in the `replication`, `key` and `value` of these replications."""
        keys, batches = rows["key"].to_numpy(), len(self._sizes)
        known = np.union1d(self._keys, keys)
        if len(known) > len(self._keys):
            totals = np.zeros((len(known), batches))
            totals[np.searchsorted(known, self._keys)] = self._totals
            self._keys, self._totals = known, totals
        at = np.searchsorted(known, keys), rows["replication"].to_numpy() % batches
        np.add.at(self._totals, at, rows["value"].to_numpy())
        np.add.at(self._sizes, replications % batches, 1)

    @property
    def sizes(self) -> Array:
        """The replications in each batch that has any."""
        return self._sizes[self._sizes > 0]

    def row(self, block: Block, row: int, columns: int = 1) -> Array:
        """Each column's mean in each batch, for at least `columns` columns."""
        first = block * BLOCK + row * ROW
        low, high = np.searchsorted(self._keys, [first, first + ROW])
        found = self._keys[low:high] - first
        means = np.zeros((max(columns, found.max(initial=0) + 1), len(self.sizes)))
        means[found] = self._totals[low:high, self._sizes > 0] / self.sizes
        return means


@dataclass(frozen=True)
class Estimate:
    """The last axis of `errors` has each batch's part in the error, which pairs sums and differences."""

    value: Any
    errors: Array
    df: int

    @property
    def se(self) -> Any:
        return np.sqrt(np.sum(self.errors**2, axis=-1))

    @property
    def reach(self) -> Any:
        """Half the width of the 95% interval."""
        return special.stdtrit(self.df, 0.975) * self.se

    @property
    def reaches(self) -> tuple[float, float]:
        """How far the 95% interval of one estimate goes below and above it.

        A run that missed the rare long waits has a low mean and a low spread at once, so the side to which
        the errors are skewed is lengthened, by inverting Hall's cubic transformation of t.
        """
        se, t = float(self.se), special.stdtrit(self.df, 0.975)
        skew = np.sum((self.errors / se) ** 3) / 6 if se > 0 else 0
        if not abs(skew) > 1e-8:
            return t * se, t * se
        below, above = ((np.cbrt(1 + 6 * skew * (end - skew)) - 1) / (2 * skew) for end in (t, -t))
        # From a handful of batches the skew is mostly chance, and the cube root would magnify it.
        return min(max(t, below), 1.75 * t) * se, min(max(t, -above), 1.75 * t) * se

    def __getitem__(self, index: Any) -> "Estimate":
        return Estimate(self.value[index], self.errors[index], self.df)

    def __add__(self, other: "Estimate") -> "Estimate":
        df = min(self.df, other.df)
        if self.errors.shape[-1] != other.errors.shape[-1]:
            # Failed replications have broken the pairing.
            return Estimate(self.value + other.value, np.append(self.errors, other.errors, axis=-1), df)
        return Estimate(self.value + other.value, self.errors + other.errors, df)

    def __mul__(self, factor: float) -> "Estimate":
        return Estimate(self.value * factor, self.errors * factor, self.df)

    def __sub__(self, other: "Estimate") -> "Estimate":
        return self + other * -1

    def __truediv__(self, other: "Estimate") -> "Estimate":
        """A ratio of means, by the delta method; NaN where there is nothing to divide by."""
        below = np.where(other.value > 1e-12, other.value, np.nan)
        ratio = self.value / below
        errors = (self.errors - ratio[..., None] * other.errors) / below[..., None]
        return Estimate(ratio[()], errors, min(self.df, other.df))

    def rescaled(self, whole: "Estimate", total: "Estimate") -> "Estimate":
        """A count that is part of `whole`, as the same share of `total`, another estimate of that."""
        return self / (whole / total) if min(whole.value, total.value) > 1e-12 else self


class Averager:
    """The regression estimator of a mean, given controls whose true means are 0.

    The jackknife removes its bias and gives its error, which needs neither normal nor equal errors.
    Without controls it is the plain mean, with the usual standard error.
    """

    def __init__(self, sizes: Array, controls: list[Array] | None = None) -> None:
        root, shares = np.sqrt(sizes), sizes / sizes.sum()
        design = np.ones((len(sizes), 1))
        for control in controls or ():
            if control.std() > 1e-9 and design.shape[1] <= len(sizes) // BATCHES_PER_CONTROL:
                wider = np.column_stack([design, control / control.std()])
                basis, spreads, _ = np.linalg.svd(wider * root[:, None], full_matrices=False)
                if spreads[-1] > 1e-6 * spreads[0] and np.sum(basis**2, axis=1).max() < MAX_LEVERAGE:
                    design = wider
        solver = np.linalg.pinv(design * root[:, None]) * root
        fitted = design @ solver
        self.controls, self.df = design.shape[1] - 1, max(len(sizes) - design.shape[1], 1)
        # Row g gives how far the estimate moves when batch g is left out.
        with np.errstate(invalid="ignore", divide="ignore"):
            moves = (solver[0] / (1 - fitted.diagonal()))[:, None] * (np.eye(len(sizes)) - fitted)
        self._weights = solver[0] + (1 - shares) @ moves
        self._errors = np.sqrt(1 - shares)[:, None] * (moves - shares @ moves)

    def __call__(self, batches: Array) -> Estimate:
        """From batch means along the last axis."""
        # Measured from the first batch, so that what never varies stays exact.
        spread = batches - batches[..., :1]
        return Estimate(batches[..., 0] + spread @ self._weights, spread @ self._errors.T, self.df)
