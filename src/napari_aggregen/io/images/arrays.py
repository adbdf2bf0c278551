"""On-disk arrays, and their conversion to numpy or dask arrays.

Nothing is memory-mapped: mapped pages count as resident memory once they are read.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_aggregen._core.progress import Progress, track_progress
from napari_aggregen.io.images.errors import wrap_read_errors

Box = tuple[slice, ...]
MAX_EAGER_BYTES = 2**29
_MIN_CHUNK_BYTES, _MERGED_CHUNK_BYTES = 2**20, 2**23


@dataclass(frozen=True)
class LazyArray:
    """An array that is read by boxes, each with an explicit start and stop on every axis."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    chunks: tuple[int, ...]
    """The shape of the smallest box that is efficient to read."""
    read_box: Callable[[Box], NDArray[Any]]

    def __getitem__(self, box: Box) -> NDArray[Any]:
        return self.read_box(box)


def stack_planes(
    read_plane: Callable[[int], NDArray[Any]],
    shape: Sequence[int],
    dtype: np.dtype[Any],
    plane_ndim: int = 2,
) -> LazyArray:
    """Return an array whose last `plane_ndim` axes are read by their flat index, in C order."""
    leading_shape, plane_shape = tuple(shape[:-plane_ndim]), tuple(shape[-plane_ndim:])
    indices = np.arange(prod(leading_shape)).reshape(leading_shape)

    def read_box(box: Box) -> NDArray[Any]:
        planes = [
            read_plane(index).reshape(plane_shape)[box[-plane_ndim:]]
            for index in indices[box[:-plane_ndim]].ravel().tolist()
        ]
        pixels = planes[0] if len(planes) == 1 else np.stack(planes)  # one plane needs no copy
        return pixels.reshape([side.stop - side.start for side in box])

    return LazyArray(tuple(shape), dtype, (1,) * len(leading_shape) + plane_shape, read_box)


def rescale_values(
    data: LazyArray, slopes: Any, intercepts: Any, value_range: tuple[int, int] | None = None
) -> LazyArray:
    """Return `data * slopes + intercepts`; both broadcast against the data.

    With integer factors and a known `value_range` of the stored values, the result is integer.
    """
    factors = np.array([slopes, intercepts], float)
    if (factors[0] == 1).all() and not factors[1].any():
        return data
    dtype = np.result_type(data.dtype, np.float32)
    if value_range is not None and not (factors % 1).any():
        magnitude = max(np.abs(factors[0] * bound + factors[1]).max() for bound in value_range)
        dtype = np.promote_types(np.int16, np.min_scalar_type(-int(magnitude) - 1))

    def read_box(box: Box) -> NDArray[Any]:
        slope, intercept = (np.broadcast_to(factor, data.shape)[box] for factor in factors)
        return (data[box] * slope + intercept).astype(dtype)

    return LazyArray(data.shape, dtype, data.chunks, read_box)


def load_array(
    data: Any, indices: dict[int, int], path: Path, progress: Progress, *, lazy: bool = False
) -> Any:
    """Return the data at an index of some axes: in memory or, if large or `lazy`, through dask."""
    dtype = data.dtype.newbyteorder("=")
    selection = tuple(indices.get(axis, slice(None)) for axis in range(len(data.shape)))
    if isinstance(data, np.ndarray) or hasattr(data, "dask"):
        return data[selection].astype(dtype, copy=False)
    shape = tuple(1 if axis in indices else side for axis, side in enumerate(data.shape))
    chunks = tuple(np.minimum(data.chunks, shape).tolist())

    def read_box(box: Box) -> NDArray[Any]:
        source_box = tuple(
            slice(indices[axis], indices[axis] + 1) if axis in indices else side
            for axis, side in enumerate(box)
        )
        with wrap_read_errors(path):
            return np.asarray(data[source_box], dtype)

    selected = LazyArray(shape, dtype, _merge_chunks(shape, chunks, dtype.itemsize), read_box)
    is_large = lazy or prod(shape) * dtype.itemsize > MAX_EAGER_BYTES
    pixels = _create_dask_array(selected) if is_large else _read_all(selected, progress)
    return pixels.squeeze(tuple(indices))


def _merge_chunks(
    shape: tuple[int, ...], chunks: tuple[int, ...], itemsize: int
) -> tuple[int, ...]:
    """Return multiples of small chunks, whose overhead would otherwise dominate the read."""
    merged = list(chunks)
    if prod(chunks) * itemsize < _MIN_CHUNK_BYTES:
        for axis in reversed(range(len(shape))):
            factor = max(_MERGED_CHUNK_BYTES // (prod(merged) * itemsize), 1)
            merged[axis] = min(merged[axis] * factor, shape[axis])
    return tuple(merged)


def _read_all(data: LazyArray, progress: Progress) -> NDArray[Any]:
    ranges = (
        [slice(start, min(start + step, side)) for start in range(0, side, step)]
        for side, step in zip(data.shape, data.chunks, strict=True)
    )
    boxes, pixels = list(product(*ranges)), np.empty(data.shape, data.dtype)
    with track_progress(progress, len(boxes), "Reading") as counter:
        for box in boxes:
            pixels[box] = data[box]
            counter(1)
    return pixels


def _create_dask_array(data: LazyArray) -> Any:
    import dask.array

    # With its default getitem, dask would fuse later indexing (integers, steps) into the box.
    return dask.array.from_array(
        data,
        data.chunks,
        name=False,
        getitem=LazyArray.__getitem__,
        meta=np.empty((0,) * len(data.shape), data.dtype),
    )
