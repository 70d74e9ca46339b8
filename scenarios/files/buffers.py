"""The bytes behind Arrow's text, where one look rules out slower work on millions of cells."""

import numpy as np
import pyarrow as pa

from sim.core.spec import Array


def _offsets_and_bytes(texts: pa.Array) -> tuple[Array, Array]:
    _, offsets, data = texts.buffers()
    bounds = np.frombuffer(offsets, np.int32)[texts.offset : texts.offset + len(texts) + 1]
    return bounds, np.frombuffer(data or b"\0", np.uint8)


def holds(texts: pa.Array, character: str) -> bool:
    """Whether any cell holds an ASCII character."""
    if not len(texts):
        return False
    bounds, data = _offsets_and_bytes(texts)
    data = data[bounds[0] : bounds[-1]]
    return bool(data.min(initial=255) <= ord(character) and (data == ord(character)).any())


def all_digits(texts: pa.Array) -> bool:
    """Whether every cell is one or more digits."""
    bounds, data = _offsets_and_bytes(texts)
    data = data[bounds[0] : bounds[-1]]
    return bool(len(data) and ord("0") <= data.min() <= data.max() <= ord("9") and np.diff(bounds).min())


def swapped(texts: pa.Array, old: str, new: str) -> pa.Array:
    """The cells, with one ASCII character in place of another."""
    validity, offsets, _ = texts.buffers()
    data = _offsets_and_bytes(texts)[1].tobytes().replace(old.encode(), new.encode())
    buffers = [validity, offsets, pa.py_buffer(data)]
    return pa.Array.from_buffers(texts.type, len(texts), buffers, offset=texts.offset)


def cut_before_times(texts: pa.Array) -> pa.Array:
    """Two cells for each: what comes before a time such as ` 14:30` or `T9:05`, and the rest, if any."""
    bounds, data = _offsets_and_bytes(texts)
    own = data[bounds[0] : bounds[-1]]
    gaps = bounds[0] + np.flatnonzero((own == ord(" ")) | (own == ord("T")))
    second, third = (data.take(gaps + ahead, mode="clip") for ahead in (2, 3))
    gaps = gaps[(second == ord(":")) | (third == ord(":")) | (third == ord("."))]
    halves = np.repeat(bounds, 2)[1:]
    halves[2 * np.searchsorted(bounds, gaps, "right") - 1] = gaps
    return pa.Array.from_buffers(texts.type, 2 * len(texts), [None, pa.py_buffer(halves), pa.py_buffer(data)])


def lengths(texts: pa.Array) -> Array:
    """Each cell's length in bytes."""
    return np.diff(_offsets_and_bytes(texts)[0])


def byte_at(texts: pa.Array, position: int) -> Array:
    """Each cell's byte at `position`, which may count back from its end; 0 where it is too short."""
    bounds, data = _offsets_and_bytes(texts)
    anchors = bounds[:-1] if position >= 0 else bounds[1:]
    long_enough = np.diff(bounds) > max(position, -position - 1)
    return np.asarray(data.take(anchors + position, mode="clip") * long_enough)


def is_digit(codes: Array) -> Array:
    """Which bytes are the digits 0 to 9."""
    return np.asarray((codes >= ord("0")) & (codes <= ord("9")))
