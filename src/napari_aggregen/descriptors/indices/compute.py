"""Computes the shape indices of pieces or masks, as arrays."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from napari_aggregen._core.typing import Floats, Integers
from napari_aggregen.descriptors.blocks import get_local_thread_count
from napari_aggregen.descriptors.indices.calculator import IndexCalculator
from napari_aggregen.descriptors.indices.columns import (
    CURVATURE_INDICES,
    LENGTH_POWERS,
    MIN_CURVATURE_DIAMETER,
    MIN_DIAMETER,
)
from napari_aggregen.descriptors.indices.outlines import Outlines, extract_outlines
from napari_aggregen.descriptors.indices.pieces import Pieces, extract_mask_pieces

_BATCH_PIXELS, _MAX_BATCH_SIZE = 2**19, 2000


def measure_masks(
    masks: Sequence[NDArray[np.bool_]],
    spacing: ArrayLike = 1.0,
    names: Sequence[str] = ("roundness", "roughness"),
) -> dict[str, NDArray[Any]]:
    """Return the indices `names` of one stone per mask, as `measure_shape_indices` gives them.

    Parameters
    ----------
    masks : sequence of arrays of bool
        All 2D or all 3D. They are padded to a common shape, and need no margin.
    spacing : float or sequence of float
        The pixel size of all masks. It is not validated.
    names : sequence of str
        Columns of `INDEX_COLUMNS`.

    Returns
    -------
    dict of str to array
        One value per mask, or NaN if the mask is empty or too small.
    """
    columns = _create_columns(names, len(masks))
    if rows := [row for row, mask in enumerate(masks) if mask.any()]:
        pieces = extract_mask_pieces([masks[row] for row in rows])
        sizes = np.full(masks[0].ndim, spacing, float)
        for name, values in measure_pieces(pieces, sizes, names).items():
            columns[name][rows] = values
    return columns


def measure_pieces(
    pieces: Pieces,
    spacing: Floats,
    names: Sequence[str],
    report_count: Callable[[int], None] | None = None,
) -> dict[str, NDArray[Any]]:
    """Return the indices `names` of each piece. `report_count` receives the size of each batch."""
    columns = _create_columns(names, len(pieces.shapes))
    batches = list(_split_into_batches(pieces.shapes))

    def measure_batch(batch: Integers) -> int:
        outlines = extract_outlines(pieces.select(batch), spacing / spacing.max())
        for name, values in _measure_outlines(outlines, names).items():
            columns[name][batch] = values
        return len(batch)

    pool = ThreadPoolExecutor(get_local_thread_count())
    try:
        for count in (pool.map if len(batches) > 1 else map)(measure_batch, batches):
            if report_count:
                report_count(count)
    finally:
        pool.shutdown(cancel_futures=True)
    for name in columns.keys() & LENGTH_POWERS:
        columns[name] *= spacing.max() ** LENGTH_POWERS[name]
    return columns


def _create_columns(names: Sequence[str], count: int) -> dict[str, NDArray[Any]]:
    return {
        name: np.full(count, np.nan, object if name == "zingg_class" else float) for name in names
    }


def _split_into_batches(shapes: Integers) -> Iterator[Integers]:
    """Yield the indices of pieces of similar width, whose common canvas fits the CPU's cache."""
    order = np.lexsort(shapes.T)
    while len(order):
        candidates = shapes[order[:_MAX_BATCH_SIZE]] + 6
        sizes = candidates[:, 0].cumsum() * np.maximum.accumulate(candidates[:, 1:]).prod(axis=1)
        batch, order = np.split(order, [max(int(sizes.searchsorted(_BATCH_PIXELS)), 1)])
        yield batch


def _measure_outlines(outlines: Outlines, names: Sequence[str]) -> dict[str, NDArray[Any]]:
    columns = _create_columns(names, len(outlines.volumes))
    limits = [
        MIN_CURVATURE_DIAMETER if name in CURVATURE_INDICES else MIN_DIAMETER for name in names
    ]
    diameters = 2 * outlines.hydraulic_radii
    if (is_resolved := diameters >= min(limits, default=np.inf)).any():
        calculator = IndexCalculator(outlines.select(is_resolved))
        for name, limit in zip(names, limits, strict=True):
            columns[name][is_resolved] = calculator.compute_index(name)
            columns[name][diameters < limit] = np.nan
    return columns
