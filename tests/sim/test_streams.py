"""Streams give the bits of NumPy's own seeding, as they did in the first release."""

import copy
import hashlib

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from scipy.stats import qmc

from sim import Streams
from sim.core.seeds import BLOCK, block_of_states


def numpys(seed, replication, *name):
    digest = hashlib.blake2b(repr([str(part) for part in name]).encode(), digest_size=16).digest()
    return np.random.default_rng(
        np.random.SeedSequence(seed, spawn_key=(replication, int.from_bytes(digest)))
    )


@given(st.integers(0, 2**200), st.integers(0, 2**70), st.integers(0, 2**128 - 1))
@example(0, 0, 0)
@example(2**128 - 1, 2**32 - 1, 2**96 - 1)
@example(2**128, 2**32, 2**96)
def test_a_state_is_numpys(seed, replication, key):
    expected = np.random.SeedSequence(seed, spawn_key=(replication, key)).generate_state(4, np.uint64)
    assert (block_of_states(seed, replication // BLOCK, key)[replication % BLOCK] == expected).all()


def test_every_replication_and_name_has_numpys_numbers():
    for replication in range(2 * BLOCK + 1):
        for name in (1, 1.0, True, "a"):
            ours = Streams(np.int64(7), replication).within("s")(name)
            assert ours.random() == numpys(7, replication, "s", name).random()


def test_a_generator_that_is_kept_is_not_disturbed():
    kept = [Streams(1, replication % 2)("data") for replication in range(4)]
    for replication, rng in enumerate(kept):
        assert (rng.random(3) == numpys(1, replication % 2, "data").random(3)).all()


@pytest.mark.parametrize(
    "use",
    [
        lambda rng: [child.random() for _ in range(2) for child in rng.spawn(2)],
        lambda rng: [rng.spawn(1)[0].random(), copy.deepcopy(rng).spawn(1)[0].random()],
        lambda rng: rng.bit_generator.seed_seq.generate_state(3).tolist(),
        lambda rng: rng.bit_generator.seed_seq.state,
        lambda rng: np.random.Generator(np.random.MT19937(rng.bit_generator.seed_seq)).random(),
        lambda rng: rng.bit_generator.jumped().random_raw(),
        lambda rng: qmc.Sobol(2, seed=rng).random(2).tolist(),
    ],
)
def test_a_generator_does_all_that_numpys_does(use):
    assert use(Streams(3, 300)("data")) == use(numpys(3, 300, "data"))


@pytest.mark.parametrize("streams", [Streams(-1), Streams(1, -1)])
def test_negative_keys_are_refused(streams):
    with pytest.raises(ValueError, match="non-negative"):
        streams("data")
