"""The bytes behind Arrow's text, where one look rules out slower work on millions of cells."""

import numpy as np
import pyarrow as pa

from sim.core.spec import Array


def _buffers(texts: pa.Array) -> tuple[Array, Array]:
    _, offsets, data = texts.buffers()
    bounds = np.frombuffer(offsets, np.int32)[texts.offset : texts.offset + len(texts) + 1]
    return bounds, np.frombuffer(data or b"\0", np.uint8)


def holds(texts: pa.Array, character: str) -> bool:
    """Whether any cell holds an ASCII character."""
    bounds, data = _buffers(texts)
    return len(texts) > 0 and bool((data[bounds[0] : bounds[-1]] == ord(character)).any())


def swapped(texts: pa.Array, old: str, new: str) -> pa.Array:
    """The cells, with one ASCII character in place of another."""
    data = pa.py_buffer(_buffers(texts)[1].tobytes().replace(old.encode(), new.encode()))
    return pa.Array.from_buffers(texts.type, len(texts), [*texts.buffers()[:2], data], offset=texts.offset)


def byte_at(texts: pa.Array, position: int) -> Array:
    """Each cell's byte at `position`, which may count back from its end; 0 where it is too short."""
    bounds, data = _buffers(texts)
    found = data.take((bounds[:-1] if position >= 0 else bounds[1:]) + position, mode="clip")
    return np.asarray(found * (np.diff(bounds) > max(position, -position - 1)))
