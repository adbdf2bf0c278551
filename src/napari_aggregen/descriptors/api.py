"""`measure`: computes the descriptor table of a label image or a mask."""

from dataclasses import replace
from functools import partial
from itertools import starmap
from math import prod
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from napari_aggregen._core.exceptions import FusedStonesWarning, emit_warning
from napari_aggregen._core.layers import fill_scan_gaps
from napari_aggregen._core.progress import Progress, track_progress
from napari_aggregen._core.scan import Scan, as_scan, resolve_stone_source
from napari_aggregen._core.validation import validate_int
from napari_aggregen.descriptors.block_merge import LateSecondValueError, measure_blocks
from napari_aggregen.descriptors.blocks import split_into_blocks
from napari_aggregen.descriptors.canvas import SPECIMEN_AREA, add_stack_columns, set_placement
from napari_aggregen.descriptors.edge_correction import EDGE_WEIGHT, compute_edge_weights
from napari_aggregen.descriptors.identify import LabeledRuns, identify_stones
from napari_aggregen.descriptors.labeling import LabelIndex, LabelKind
from napari_aggregen.descriptors.periodic import count_periodic_pieces, sum_periodic_moments
from napari_aggregen.descriptors.population import get_fusion_hint
from napari_aggregen.descriptors.specimen_area import Coverage, compute_specimen_areas
from napari_aggregen.descriptors.specimen_input import apply_specimen_arguments, is_full_specimen
from napari_aggregen.descriptors.sums import MomentSums, sum_run_moments
from napari_aggregen.descriptors.surface import (
    classify_contacts,
    count_layer_pixels,
    select_cut_stones,
)
from napari_aggregen.descriptors.table import (
    DEFAULT_ORDER,
    MAX_ORDER,
    MIN_ORDER,
    build_table,
    concatenate_tables,
)

_MAX_IN_MEMORY_PIXELS = 2**26
_CONTACT = "contact"
"""A temporary column: which contacts are cuts depends on the rows of all batches."""


def measure(
    labels: Any,
    *,
    spacing: ArrayLike | None = None,
    unit: str | None = None,
    order: int = DEFAULT_ORDER,
    kind: LabelKind = "auto",
    per_slice: bool = False,
    specimen: Any = "auto",
    phases: Any = None,
    progress: Progress = True,
) -> pd.DataFrame:
    """Measure every stone of a label image or a mask.

    Parameters
    ----------
    labels : array of shape ([z,] y, x), napari layer, Scan or Mesostructure
        A label image or a mask, with 0 as the background. Every type but a plain array carries
        its own pixel size. A dask or zarr array is read in blocks of whole chunks, on the
        `dask.distributed` cluster if a client is open. The limit is 2**39 pixels, and 500,000
        stones or, with `per_slice`, 10,000,000 sections. Both layers of a mesostructure give its
        stones.
    spacing : float or sequence of float, optional
        The pixel size in `unit`: one number, or (y, x) or (z, y, x). With `per_slice`, a stack
        may omit z. Defaults to the pixel size of `labels`, or else results are in pixels.
    unit : str, optional
        The unit of `spacing`. Defaults to "mm", but is required with `spacing` if `labels` is
        calibrated in another unit. Without `spacing`, the pixel size of `labels` is converted
        to it.
    order : int
        The highest order of the shape constants, 2 to 12. Order 7 gives 33 constants in 2D and
        116 in 3D.
    kind : {"auto", "labels", "mask"}
        "labels" gives one row per id, and "mask" one per face-connected component. "auto"
        classifies the image, and raises a ValueError for a phase map or a grey image.
    per_slice : bool
        Measure the 2D sections in each slice along the first axis instead of 3D stones. Adds
        the column `slice` and the columns that describe the stack.
    specimen : {"auto", "full"}, or a mask
        The extent of the specimen. A stone that its surface [cuts](table.md#cut-stones) has
        `touches_border`. "auto" is the extent that `labels` carries, as the result of `separate`
        and a mesostructure do. "full" is the whole image. A mask is non-zero inside, and a 2D one
        applies to every slice. A dask or zarr mask is read in blocks, like `labels`. With
        `per_slice`, it also gives `specimen_area`; if "auto" finds no extent, that area is
        estimated from the stones.
    phases : array, napari layer or Scan, optional
        Instead of `specimen`: a `Phase` per pixel, of which only `Phase.OUTSIDE` is used. It may
        be a dask or zarr array too.
    progress : bool or callable
        True for a progress bar, False for none, or a callback `(done, total)` that may raise to
        cancel.

    Returns
    -------
    pandas.DataFrame
        The descriptor table, with one row per stone, sorted by slice and label. Lengths, areas
        and volumes are in the row's `unit`, and angles in degrees.

    Examples
    --------
    >>> mask = np.zeros((40, 60), bool)
    >>> mask[10:20, 10:50] = True
    >>> table = measure(mask, spacing=0.5, unit="mm")
    >>> table[["area", "centroid_x", "elongation"]].round(1)
        area  centroid_x  elongation
    0  100.0        14.8         4.0
    """
    order = validate_int("order", order, MIN_ORDER, MAX_ORDER)
    labels, kind = resolve_stone_source(labels, kind)
    scan = as_scan(labels, spacing, unit, stack=per_slice)
    scan = apply_specimen_arguments(scan, specimen, phases)
    is_2d_array = isinstance(scan.data, np.ndarray) and scan.ndim == 2
    max_pixels = _MAX_IN_MEMORY_PIXELS if is_2d_array else 0
    result = measure_scan(
        scan, order, kind, per_slice, progress, max_pixels, is_full_specimen(specimen)
    )
    if hint := get_fusion_hint(result.table, result.is_mask):
        emit_warning(hint, FusedStonesWarning, stacklevel=2)
    return result.table


class ScanMeasurement(NamedTuple):
    """A scan's descriptor table and, if the scan was measured in memory, its stones' pixels."""

    table: pd.DataFrame
    is_mask: bool
    stones: LabeledRuns | None


def measure_scan(
    scan: Scan,
    order: int,
    kind: LabelKind,
    per_slice: bool,
    progress: Progress,
    max_pixels: int = 0,
    is_full: bool = False,
) -> ScanMeasurement:
    """Measure a scan in memory or block by block.

    Parameters
    ----------
    scan : Scan
        The image with its effective grid, from `as_scan`.
    order, kind, per_slice, progress
        As in `measure`.
    max_pixels : int
        The largest scan that is measured in memory. A periodic scan always is.
    is_full : bool
        Whether the specimen is known to fill the image, as with `specimen="full"`.

    Returns
    -------
    ScanMeasurement
        Its `stones` is None if the scan was measured block by block.
    """
    if prod(scan.placement.shape) > max_pixels and not any(scan.periodic):
        stones, coverage = None, Coverage.create_empty(scan.shape) if per_slice else None
        table, is_mask = _measure_blockwise(scan, order, kind, coverage, progress)
    else:
        # With its gaps filled, a stack has the indices of its layer.
        filled = fill_scan_gaps(scan)
        stones = identify_stones(filled.read(), kind, per_slice=per_slice)
        table = build_scan_table(stones, replace(scan, outside=filled.outside), order)
        is_mask, coverage = stones.label_index.is_mask, None
        if per_slice:
            air = filled.outside.read_air() if filled.outside else None
            coverage = Coverage.from_runs(stones.runs, air, scan.shape)
        if callable(progress):
            progress(1, 1)
    if coverage:
        table[SPECIMEN_AREA] = compute_specimen_areas(table, coverage, scan, not is_full)
    return ScanMeasurement(table, is_mask, stones)


def build_scan_table(stones: LabeledRuns, scan: Scan, order: int = DEFAULT_ORDER) -> pd.DataFrame:
    """Return the descriptor table of `stones`, identified in `scan` with its gaps filled.

    `scan.outside` must have the shape of `stones`.
    """
    label_index, arguments = stones.label_index, (stones.runs, stones.run_to_stone, len(stones))
    if any(periodic := scan.periodic[-len(stones.runs.shape) :]) and len(stones):
        sums = sum_periodic_moments(*arguments, order, periodic)[0]
        label_index = replace(label_index, pieces=count_periodic_pieces(*arguments, periodic))
    else:
        sums = sum_run_moments(*arguments, order)
    sums = replace(sums, layer_counts=count_layer_pixels(*arguments, scan.outside))
    return _add_window_metadata(_build_rows(label_index, sums, scan), scan)


def _measure_blockwise(
    scan: Scan, order: int, kind: LabelKind, coverage: Coverage | None, progress: Progress
) -> tuple[pd.DataFrame, bool]:
    """Return the table of a scan of any size, and whether the scan is a mask.

    With a `coverage`, the scan is measured per slice, and `coverage` is filled in.
    """
    per_slice = coverage is not None
    is_stack, boxes = per_slice and scan.ndim == 3, split_into_blocks(scan.data, scan.ndim)
    mask_flags = []

    def build_batch(label_index: LabelIndex, sums: MomentSums) -> pd.DataFrame:
        stone_count, slices = len(label_index.labels), label_index.slices
        mask_flags.append(label_index.is_mask and stone_count > 0)
        if per_slice and not is_stack:
            slices = np.zeros(stone_count, np.int64)
        elif scan.gaps and slices is not None:
            slices = np.take(scan.gaps.slice_indices, slices)
        return _build_rows(replace(label_index, slices=slices), sums, scan)

    with track_progress(progress, len(boxes), "Measuring") as counter:
        iterate_batches = partial(
            measure_blocks, scan, boxes, order, kind, is_stack, counter, coverage=coverage
        )
        try:
            table = concatenate_tables(starmap(build_batch, iterate_batches()))
        except LateSecondValueError as error:
            counter.set_completed(0)
            mask_flags.clear()
            table = concatenate_tables(starmap(build_batch, iterate_batches(error.value_range)))
    return _add_window_metadata(table, scan), any(mask_flags)


def _build_rows(label_index: LabelIndex, sums: MomentSums, scan: Scan) -> pd.DataFrame:
    spacing = np.array(scan.spacing[-sums.centroids.shape[1] :])
    table = build_table(
        label_index.labels,
        sums.pixel_counts * spacing.prod(),
        sums.centroids * spacing,
        sums.compute_constants(spacing),
        spacing,
        label_index.slices,
        unit=np.array([scan.unit], object).repeat(len(label_index.labels)),
        pieces=label_index.pieces,
        touches_border=sums.touches_border,
    )
    if scan.outside is not None:
        table[_CONTACT] = classify_contacts(sums.layer_counts, sums.pixel_counts, len(spacing))
    return table


def _add_window_metadata(table: pd.DataFrame, scan: Scan) -> pd.DataFrame:
    if _CONTACT in table:
        table["touches_border"] |= select_cut_stones(table.pop(_CONTACT).to_numpy())
    table[EDGE_WEIGHT] = compute_edge_weights(table, scan, 2 if "slice" in table else scan.ndim)
    placement = scan.placement
    if "slice" in table:
        placement = replace(placement, is_stack=scan.ndim == 3)
        add_stack_columns(table, placement)
    set_placement(table, placement)
    return table
