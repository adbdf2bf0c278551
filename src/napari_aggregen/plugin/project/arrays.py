"""Reads arrays in blocks, whether they are in memory or lazy."""

from collections.abc import Callable, Iterator
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

ByteCounter = Callable[[int], None]
"""Takes a number of processed bytes, and may raise to cancel."""
BLOCK_BYTES = 2**23
_MAX_CHUNK_ROW_BYTES = 2**28


def count_bytes(array: Any) -> int:
    """Return the size of the elements of `array`."""
    return prod(map(int, array.shape)) * np.dtype(array.dtype).itemsize


def get_memory_order(array: Any) -> list[int] | None:
    """Return the axes that make `array` C-contiguous, or None if it is lazy or has holes."""
    if not isinstance(array, np.ndarray):
        return None
    axes = list(range(array.ndim))
    if not array.flags.c_contiguous:
        axes.sort(key=lambda axis: -array.strides[axis])
    return axes if np.asarray(array).transpose(axes).flags.c_contiguous else None


def iterate_keys(array: Any) -> Iterator[Any]:
    """Yield the indices of consecutive blocks of `array` in C order, along its chunks."""
    if not count_bytes(array):
        return
    if len(array.shape) == 0:
        yield ()
        return
    row_bytes = count_bytes(array) // array.shape[0]
    chunks = getattr(array, "chunksize", None) or getattr(array, "chunks", None) or (1,)
    step = chunks[0] if chunks[0] * row_bytes <= _MAX_CHUNK_ROW_BYTES else 1
    step *= max(BLOCK_BYTES // (step * row_bytes), 1)
    for start in range(0, array.shape[0], step):
        yield slice(start, start + step)


def read_block(array: Any, key: Any) -> NDArray[np.uint8]:
    """Return the bytes of `array[key]` in C order: a copy, since the user may be painting."""
    block = np.asarray(array)[key] if isinstance(array, np.ndarray) else array[key]
    return np.array(np.asarray(block), array.dtype, order="C").reshape(-1).view(np.uint8)
