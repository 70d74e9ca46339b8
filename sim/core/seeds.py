"""The states of NumPy's `SeedSequence(seed, spawn_key=(replication, key))`, for many replications at once.

NumPy works out one at a time, which takes as long as a small replication does. Its algorithm, Melissa
O'Neill's seed_seq_fe, is fixed by its promise that a seed always gives the same bits.
"""

import operator
from functools import cached_property
from typing import Any

import numpy as np
from numpy.random.bit_generator import ISpawnableSeedSequence
from numpy.typing import NDArray

BLOCK = 256
"""Replications that are worked out together. A power of 2, so they differ in their lowest word alone."""
POOL = 4
"""The 32-bit words into which the seed and the keys are mixed."""
_ABSORBING = (0x43B0D7E5, 0x931E8875)
_SQUEEZING = (0x8B51F9DD, 0x58F38DED)
"""Each is a hash's first constant, and what it is multiplied by after every word."""
_MIX_POOL = np.uint32(0xCA01F9DD)
_MIX_WORD = np.uint32(0x4973F715)

Words = NDArray[np.uint32]


def _words(number: int) -> list[int]:
    """A whole number's 32-bit words, the lowest first."""
    number = operator.index(number)
    if number < 0:
        raise ValueError("expected non-negative integer")
    return [(number >> shift) & 0xFFFFFFFF for shift in range(0, number.bit_length() or 1, 32)]


def _hashed(words: Words, constants: tuple[int, int], done: int = 0) -> Words:
    """Each row of `words` hashed with the next constant in turn, after `done` of them."""
    first, factor = constants
    series = np.full((len(words) + 1, 1), factor, np.uint32)
    series[0] = first * pow(factor, done, 2**32) % 2**32
    series = series.cumprod(axis=0, dtype=np.uint32)
    return _folded((words ^ series[:-1]) * series[1:])


def _folded(words: Words) -> Words:
    return words ^ (words >> np.uint32(16))


def block_of_states(seed: int, block: int, key: int) -> NDArray[np.uint64]:
    """A row for each replication from `block * BLOCK`: the four numbers with which PCG64 is seeded."""
    spawn_key = np.array([*_words(block * BLOCK), *_words(key)], np.uint32)[:, None].repeat(BLOCK, axis=1)
    spawn_key[0] += np.arange(BLOCK, dtype=np.uint32)
    # NumPy mixes in the seed, padded to fill the pool. Each of its words uses a constant for each place.
    pool = np.asarray(np.random.SeedSequence(seed).pool, np.uint32)[:, None]
    done = POOL * max(POOL, len(_words(seed)))
    for word in _hashed(spawn_key.repeat(POOL, axis=0), _ABSORBING, done).reshape(-1, POOL, BLOCK):
        pool = _folded(_MIX_POOL * pool - _MIX_WORD * word)
    halves = _hashed(np.concatenate([pool, pool]), _SQUEEZING)
    states = np.ascontiguousarray(halves.T, "<u4").view("<u8").astype(np.uint64, copy=False)
    states.flags.writeable = False
    return states


class KnownSeed(ISpawnableSeedSequence):
    """A `SeedSequence` whose state for PCG64 is known. NumPy's own is made only if more is asked of it."""

    def __init__(self, seed: int, replication: int, key: int, state: NDArray[np.uint64]) -> None:
        self.entropy = seed
        self.spawn_key = (replication, key)
        self._state = state

    @cached_property
    def _numpys(self) -> np.random.SeedSequence:
        return np.random.SeedSequence(self.entropy, spawn_key=self.spawn_key)

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> NDArray[Any]:
        if n_words == 4 and dtype is np.uint64:
            return self._state
        return self._numpys.generate_state(n_words, dtype)

    def spawn(self, n_children: int) -> Any:
        return self._numpys.spawn(n_children)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._numpys, name)

    def __reduce__(self) -> Any:
        return self._numpys.__reduce__()
