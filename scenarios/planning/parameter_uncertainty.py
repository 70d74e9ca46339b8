"""Carries the uncertainty of fitted inputs into the measures.

Some replications are run again, each with its own draw of every uncertain input and with the same
random numbers. The part of their change that follows the draws is the error that the inputs cause.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from scenarios.planning.replication import Run
from scenarios.planning.uncertain_inputs import (
    FittedStay,
    ShiftedStays,
    UncertainScales,
    fitted_stays,
    stays_used,
)
from sim.core.spec import Array
from sim.core.streams import Streams
from sim.wards.plan import Plan

MAX_REDRAWN = 40
"""The most replications that are run again."""
SHARE_REDRAWN = 0.6


@dataclass(frozen=True)
class ParameterDraws:
    """The uncertain inputs of a scenario, and their draws in each replication that is run again."""

    stays: Sequence[FittedStay]
    scales: UncertainScales
    replications: int
    seed: int

    @classmethod
    def of(
        cls, runs: Iterable[Run], scales: UncertainScales, replications: int, seed: int
    ) -> "ParameterDraws | None":
        """For the fitted stays of these runs and for `scales`; None if nothing is uncertain."""
        stays = fitted_stays(runs)
        return cls(stays, scales, replications, seed) if stays or scales.paths else None

    @cached_property
    def design(self) -> Array:
        """By replication and parameter, standard normal in mean and variance.

        The rows come in opposite pairs and are of equal length, and the columns are as near to orthogonal
        as their number allows. So the draws add next to no noise of their own.
        """
        pairs = max(int(min(SHARE_REDRAWN * self.replications, MAX_REDRAWN)) // 2, 1)
        parameters = sum(len(stay.determined) for stay in self.stays) + len(self.scales.paths)
        rows = Streams(self.seed)("parameters").standard_normal((pairs, parameters))
        for _ in range(50):
            left, _, right = np.linalg.svd(rows, full_matrices=False)
            rows = left @ right
            rows *= np.sqrt(parameters) / np.linalg.norm(rows, axis=1, keepdims=True)
        return np.stack([rows, -rows], axis=1).reshape(-1, parameters)

    def drawn(self, run: Run, replication: int) -> Run:
        """The run with one replication's draw of every input."""
        ends = np.cumsum([len(stay.determined) for stay in self.stays])
        *of_stays, of_scales = np.split(self.design[replication], ends.astype(int))
        plan = run.plan
        if self.scales.paths:
            plan = Plan(self.scales.applied(plan.network, of_scales), plan.days, plan.warm_up)
        adjust = ShiftedStays(list(zip(self.stays, of_stays, strict=True)))
        return replace(run, plan=plan, adjust=adjust, detailed=False, plain_queues=None)

    def standard_error(self, changes: Array) -> Array:
        """The standard error that the inputs cause, from a measure's change in each replication.

        Its square is the sum of the squared slopes on the parameters. Only products of different
        replications enter, so the simulation's own noise adds no bias.
        """
        products = self.design @ self.design.T
        np.fill_diagonal(products, 0)
        variance = (
            np.sum((changes @ products) * changes, axis=-1) * self.design.shape[1] / np.sum(products**2)
        )
        return np.asarray(np.sqrt(np.maximum(variance, 0)))

    def lacks_a_mean(self, run: Run) -> bool:
        """Whether a run uses a fitted stay whose mean the data leave open."""
        used = [model for model, _, _ in stays_used(run)]
        return any(not stay.determined[0] and stay.model in used for stay in self.stays)


@dataclass(frozen=True)
class Redrawn:
    """The runner's task of a replication with its own draw of the inputs."""

    run: Run
    draws: ParameterDraws

    def __call__(self, streams: Streams) -> dict[str, Array]:
        return self.draws.drawn(self.run, streams.replication)(streams)
