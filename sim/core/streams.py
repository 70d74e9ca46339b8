"""Random streams keyed by seed, replication and name, never by order of use."""

import hashlib
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Streams:
    """`streams("arrivals", "stroke")` is a fresh generator, the same whenever it is asked for."""

    seed: int
    replication: int = 0
    scope: tuple[str | int, ...] = ()

    def __call__(self, *name: str | int) -> np.random.Generator:
        digest = hashlib.blake2b(repr([str(part) for part in (*self.scope, *name)]).encode(), digest_size=16)
        key = (self.replication, int.from_bytes(digest.digest()))
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=key))

    def within(self, *scope: str | int) -> "Streams":
        """Streams that are independent of these, for a second cohort in the same replication."""
        return Streams(self.seed, self.replication, (*self.scope, *scope))


RngLike = Streams | np.random.Generator | int | None


def as_streams(rng: RngLike) -> Streams:
    """The streams that an `rng=` argument stands for: None is fresh entropy, and a number is a seed."""
    if isinstance(rng, Streams):
        return rng
    if isinstance(rng, int | np.integer):
        return Streams(int(rng))
    return Streams(int(np.random.default_rng(rng).integers(2**63)))
