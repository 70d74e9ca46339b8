"""Means over replications, sharpened by control variates, with errors that can be paired."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from sim.core.spec import Array

BATCHES_PER_CONTROL = 10
# A replication with more leverage than this would all but fix a coefficient alone.
MAX_LEVERAGE = 0.9
NEGLIGIBLE = 1e-12


@dataclass(frozen=True)
class Estimate:
    """A mean, or an array of them. Arithmetic carries the errors along, by the delta method."""

    value: Any
    errors: Array
    """Along the last axis, each batch's part in the error, so that sums and differences are paired."""
    df: int
    seen: Any = math.inf
    """For a measure of events that come in runs, such as waits, the batches that had any."""

    @property
    def se(self) -> Any:
        """The Monte Carlo standard error."""
        return np.sqrt(np.sum(self.errors**2, axis=-1))

    @property
    def margin(self) -> Any:
        """Half the width of the 95% t interval."""
        return special.stdtrit(self.df, 0.975) * self.se

    def __getitem__(self, index: Any) -> "Estimate":
        seen = self.seen[index] if np.ndim(self.seen) else self.seen
        return Estimate(self.value[index], self.errors[index], self.df, seen)

    def __add__(self, other: "Estimate") -> "Estimate":
        if self.errors.shape[-1] == other.errors.shape[-1]:
            errors = self.errors + other.errors
        else:
            # Failed replications have broken the pairing.
            errors = np.append(self.errors, other.errors, axis=-1)
        return Estimate(self.value + other.value, errors, min(self.df, other.df))

    def __mul__(self, factor: float) -> "Estimate":
        return Estimate(self.value * factor, self.errors * factor, self.df)

    def __sub__(self, other: "Estimate") -> "Estimate":
        return self + other * -1

    def __truediv__(self, other: "Estimate") -> "Estimate":
        """NaN where there is nothing to divide by."""
        divisor = np.where(other.value > NEGLIGIBLE, other.value, np.nan)
        ratio = self.value / divisor
        errors = (self.errors - ratio[..., None] * other.errors) / divisor[..., None]
        return Estimate(ratio[()], errors, min(self.df, other.df))

    def where(self, condition: Array, otherwise: "Estimate") -> "Estimate":
        """These estimates where `condition` holds, and the others elsewhere."""
        value = np.where(condition, self.value, otherwise.value)
        errors = np.where(np.expand_dims(condition, -1), self.errors, otherwise.errors)
        return Estimate(value[()], errors, min(self.df, otherwise.df), otherwise.seen)

    def complement(self) -> "Estimate":
        """1 less this share."""
        return Estimate(1 - self.value, -self.errors, self.df, self.seen)

    def of(self, total: "Estimate") -> "Estimate":
        """This share of a `total`; 0 where that is."""
        share = np.nan_to_num(self.value)
        errors = np.nan_to_num(self.errors) * total.value[..., None] + total.errors * share[..., None]
        return Estimate(share * total.value, errors, min(self.df, total.df))

    def rescaled(self, whole: "Estimate", total: "Estimate") -> "Estimate":
        """A count that is part of `whole`, as the same share of `total`, another estimate of that."""
        return (self / (whole / total)).where(np.minimum(whole.value, total.value) > NEGLIGIBLE, self)


class Averager:
    """The regression estimator of a mean, given control variates whose true means are 0.

    The jackknife removes its bias and gives its error, which needs neither normal nor equal errors.
    Without controls it is the plain mean, with the usual standard error.

    sizes: the replications in each batch.
    controls: each one's mean in each batch, most useful first. One is used for every 10 batches.
    """

    def __init__(self, sizes: Array, controls: Sequence[Array] = ()) -> None:
        root = np.sqrt(sizes)
        shares = sizes / sizes.sum()
        design = _design(root, controls)
        self.controls = design.shape[1] - 1
        self.df = max(len(sizes) - design.shape[1], 1)
        coefficients = np.linalg.pinv(design * root[:, None]) * root
        hat = design @ coefficients
        # Row g gives how far the estimate moves when batch g is left out.
        with np.errstate(invalid="ignore", divide="ignore"):
            moves = (coefficients[0] / (1 - hat.diagonal()))[:, None] * (np.eye(len(sizes)) - hat)
        self._weights = coefficients[0] + (1 - shares) @ moves
        self._errors = np.sqrt(1 - shares)[:, None] * (moves - shares @ moves)

    def __call__(self, batches: Array) -> Estimate:
        """The estimate from batch means along the last axis."""
        # Measured from the first batch, so that what never varies stays exact.
        spread = batches - batches[..., :1]
        return Estimate(batches[..., 0] + spread @ self._weights, spread @ self._errors.T, self.df)

    def ratio(self, events: Array, per: Array) -> Estimate:
        """The ratio of two means, of which the first is of events that come in runs."""
        return replace(self(events) / self(per), seen=np.count_nonzero(events, axis=-1))

    def share(self, part: Array, whole: Array) -> Estimate:
        """A ratio that is at most 1, so that either the part or the rest may be rare."""
        seen = np.minimum(np.count_nonzero(part, axis=-1), np.count_nonzero(whole - part, axis=-1))
        return replace(self(part) / self(whole), seen=seen)


def _design(root: Array, controls: Sequence[Array]) -> Array:
    """An intercept, and as many of the controls as the batches can bear."""
    design = np.ones((len(root), 1))
    for control in controls:
        if design.shape[1] > len(root) // BATCHES_PER_CONTROL or control.std() <= 1e-9:
            continue
        wider = np.column_stack([design, control / control.std()])
        basis, singular_values, _ = np.linalg.svd(wider * root[:, None], full_matrices=False)
        independent = singular_values[-1] > 1e-6 * singular_values[0]
        if independent and np.sum(basis**2, axis=1).max() < MAX_LEVERAGE:
            design = wider
    return design
