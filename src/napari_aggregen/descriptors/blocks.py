"""Splits an array into blocks of whole chunks, and maps a function over them in batches."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import pairwise, product
from math import prod
from typing import Any, TypeVar

import numpy as np

Box = tuple[slice, ...]
Result = TypeVar("Result")
BLOCK_PIXELS = 2**25
_BLOCK_BYTES = 2**26
_MAX_THREAD_COUNT = 4
"""Each thread holds one block, so this bounds the memory on a machine with many cores."""


def split_into_blocks(data: Any, ndim: int) -> list[Box]:
    """Return the boxes that tile `data`, in row-major order. No chunk spans two boxes."""
    shape = data.shape[:ndim]
    chunks = getattr(data, "chunks", None) or (1,) * (ndim - 1) + shape[-1:]
    edges = [
        np.cumsum([0, *chunk])
        if isinstance(chunk, tuple)
        else np.r_[0 : length : max(chunk, 1), length]
        for chunk, length in zip(chunks, shape, strict=False)
    ]
    edges = [np.unique(axis_edges) if axis_edges[-1] else np.zeros(2, int) for axis_edges in edges]
    block_shape = [max(int(np.diff(axis_edges).max()), 1) for axis_edges in edges]
    pixel_bytes = data.dtype.itemsize * prod(data.shape[ndim:])
    max_pixels = min(BLOCK_PIXELS, _BLOCK_BYTES // pixel_bytes)
    for axis in reversed(range(ndim)):
        chunks_per_block = max(max_pixels // prod(block_shape), 1)
        edges[axis] = np.r_[edges[axis][:-1:chunks_per_block], shape[axis]]
        block_shape[axis] = max(int(np.diff(edges[axis]).max()), 1)
    spans = [[slice(*pair) for pair in pairwise(axis_edges.tolist())] for axis_edges in edges]
    return list(product(*spans))


def expand_box(box: Box, margins: Sequence[int]) -> Box:
    """Return `box` with a margin per axis. It starts at 0 or later, but may exceed the array."""
    return tuple(
        slice(max(side.start - margin, 0), side.stop + margin)
        for side, margin in zip(box, margins, strict=True)
    )


def map_blocks(
    function: Callable[..., Result],
    data: Any,
    boxes: list[Box],
    extra_arrays: Sequence[Any] = (),
    margins: Sequence[int] = (),
) -> Iterator[Result]:
    """Yield `function(box, data[box], *extra_blocks)` in order.

    Each of `extra_arrays` gives its block at `expand_box(box, margins)`. Lazy `data` uses dask's
    scheduler or cluster.
    """

    def list_regions(box: Box) -> list[_Region]:
        extra_regions = [_Region(array, expand_box(box, margins)) for array in extra_arrays]
        return [_Region(data, box), *extra_regions]

    def apply_in_memory(box: Box) -> Result:
        return _apply_to_regions(function, box, *list_regions(box))

    is_in_memory = isinstance(data, np.ndarray)
    batch_size = (
        get_local_thread_count()
        if is_in_memory
        else get_cluster_thread_count() or get_local_thread_count()
    )
    for start in range(0, len(boxes), batch_size):
        batch = boxes[start : start + batch_size]
        if is_in_memory:
            with ThreadPoolExecutor(batch_size) as pool:
                results = list(pool.map(apply_in_memory, batch))
        else:
            results = _compute_with_dask(function, batch, list_regions)
        while results:
            yield results.pop(0)


class _Region:
    """A block that a task has yet to read. dask would traverse a tuple or a dataclass."""

    def __init__(self, array: Any, box: Box) -> None:
        self.array, self.box = array, box


def _compute_with_dask(
    function: Callable[..., Result], boxes: list[Box], list_regions: Callable[[Box], list[_Region]]
) -> list[Result]:
    from dask.base import compute, is_dask_collection
    from dask.delayed import delayed

    def create_task(box: Box) -> Any:
        # Only a zarr array is read inside the task: a worker must not receive a whole NumPy array.
        blocks = [
            region.array[region.box]
            if is_dask_collection(region.array) or isinstance(region.array, np.ndarray)
            else region
            for region in list_regions(box)
        ]
        return delayed(partial(_apply_to_regions, function, box))(*blocks)

    return list(compute(*map(create_task, boxes)))


def _apply_to_regions(function: Callable[..., Result], box: Box, *blocks: Any) -> Result:
    return function(
        box, *(block.array[block.box] if isinstance(block, _Region) else block for block in blocks)
    )


def get_local_thread_count() -> int:
    """Return the number of blocks to process at once without a cluster."""
    return min(os.cpu_count() or 1, _MAX_THREAD_COUNT)


def get_cluster_client() -> Any:
    """Return the open `dask.distributed` client, or None."""
    if distributed := sys.modules.get("distributed"):
        with suppress(ValueError):  # no client is open
            return distributed.default_client()
    return None


def get_cluster_thread_count() -> int:
    """Return the number of threads of all workers, or 0 without a cluster."""
    client = get_cluster_client()
    return int(sum(client.nthreads().values())) if client else 0
