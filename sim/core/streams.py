"""Random streams keyed by seed, replication and name, never by order of use."""

import functools
import hashlib
from dataclasses import dataclass

import numpy as np
from numpy.random import PCG64, Generator
from numpy.typing import NDArray

from sim.core.seeds import BLOCK, KnownSeed, block_of_states


@functools.lru_cache(maxsize=2048, typed=True)
def _key_and_states(seed: int, block: int, *name: str | int) -> tuple[int, NDArray[np.uint64]]:
    digest = hashlib.blake2b(repr([str(part) for part in name]).encode(), digest_size=16)
    key = int.from_bytes(digest.digest())
    return key, block_of_states(seed, block, key)


@dataclass(frozen=True)
class Streams:
    """`streams("arrivals", "stroke")` is a fresh generator, the same whenever it is asked for."""

    seed: int
    replication: int = 0
    scope: tuple[str | int, ...] = ()

    def __call__(self, *name: str | int) -> np.random.Generator:
        seed, replication = self.seed, self.replication
        key, states = _key_and_states(seed, replication // BLOCK, *self.scope, *name)
        return Generator(PCG64(KnownSeed(seed, replication, key, states[replication % BLOCK])))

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
