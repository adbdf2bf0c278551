"""Refines the solver's masks to their target roundness and roughness, in batches."""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from napari_aggregen._core.typing import Floats
from napari_aggregen.descriptors.derived import UNIT_BALL_SIZE
from napari_aggregen.descriptors.surface_targets import SURFACE_COLUMNS
from napari_aggregen.descriptors.table import STATUS_NEAREST, STATUS_OK
from napari_aggregen.generation.solver.attempt import Indices
from napari_aggregen.generation.solver.mask_batch import Masks
from napari_aggregen.generation.solver.request import SolverRequest
from napari_aggregen.generation.solver.retries import SolverResult
from napari_aggregen.generation.surface.search import OutlineSearch, measure_surfaces
from napari_aggregen.generation.surface.stone import StoneBatch

FAILURE_REASON = "cannot take the target roundness or roughness, and got the nearest shape"
_ABSOLUTE_TOLERANCES, _RELATIVE_TOLERANCES, _PIXEL_TOLERANCES = (0.05, 0.001), (0, 0.15), (2, 0.04)
"""A row is `ok` if each value is within the largest. The last is divided by the diameter in px."""
_UNRESOLVED_STATUS = f"{STATUS_NEAREST}: too few pixels to have a roundness or roughness"
_BATCH_ROWS, _BATCH_PIXELS = 256, 2**22
"""The second limits the masks of a batch, padded to a common shape."""


def refine_surfaces(
    result: SolverResult,
    request: SolverRequest,
    targets: Floats,
    progress_counter: Callable[[int], None],
) -> Floats:
    """Deform the masks of `result` in place, and return the values measured on them.

    Parameters
    ----------
    result, request
        The output and the input of the solver. Each mask keeps its size and stays connected, and
        one that matches the requested moments still does.
    targets : ndarray, shape (stones, 2)
        The `SURFACE_COLUMNS`. NaN is no target, and a row without any is only measured.
    progress_counter : callable
        Called with the number of rows finished since the previous call.

    Returns
    -------
    ndarray, shape (stones, 2)
        NaN for a mask with too few pixels, which is not deformed.
    """
    values = np.full(targets.shape, np.nan)
    for batch in _split_into_batches(result.masks, request):
        spacing = request.spacing[batch[0]]
        values[batch] = measure_surfaces([result.masks[row] for row in batch], spacing)
        rows = batch[np.isfinite(targets[batch] + values[batch]).any(axis=1)]
        progress_counter(len(batch) - len(rows))
        if not len(rows):
            continue
        search = OutlineSearch(StoneBatch(result, request, rows), values[rows], targets[rows])
        search.run_rounds(progress_counter)
        values[rows] = search.values
        for row, outline in zip(rows, search.outlines, strict=True):
            if outline.mask is not result.masks[row]:
                result.masks[row], result.constants[row] = outline.mask, outline.constants
                result.origins[row] = np.rint(request.centroids[row] - outline.centroid)
                result.centroids[row] = result.origins[row] + outline.centroid
    return values


def compute_surface_status(
    values: Floats, targets: Floats, request: SolverRequest
) -> NDArray[np.object_]:
    """Return the `status` of each row, given its measured and its target `SURFACE_COLUMNS`."""
    tolerances = np.maximum(_ABSOLUTE_TOLERANCES, targets * _RELATIVE_TOLERANCES)
    diameters = (request.pixel_counts[:, None] / UNIT_BALL_SIZE[request.ndim]) ** (1 / request.ndim)
    is_missed = np.abs(values - targets) > np.maximum(tolerances, _PIXEL_TOLERANCES / diameters)
    status = np.full(len(values), STATUS_OK, object)
    for row in np.flatnonzero(is_missed.any(axis=1)):
        names = " and ".join(np.compress(is_missed[row], SURFACE_COLUMNS))
        status[row] = f"{STATUS_NEAREST}: no stone was found with this {names} and these moments"
    status[(np.isnan(values) & np.isfinite(targets)).any(axis=1)] = _UNRESOLVED_STATUS
    return status


def _split_into_batches(masks: list[Masks], request: SolverRequest) -> Iterator[Indices]:
    """Yield rows of similar size that share their spacing and their order."""
    keys = np.column_stack([request.spacing, np.isfinite(request.constants).sum(axis=1)])
    groups = np.unique(keys, axis=0, return_inverse=True)[1].ravel()
    rows, shapes = np.lexsort((request.pixel_counts, groups)), np.array([m.shape for m in masks])
    while len(rows):
        candidates = rows[:_BATCH_ROWS]
        candidates = candidates[groups[candidates] == groups[rows[0]]]
        sizes = np.maximum.accumulate(shapes[candidates]).prod(axis=1)
        row_count = np.count_nonzero(sizes * np.arange(1, len(sizes) + 1) <= _BATCH_PIXELS)
        batch, rows = np.split(rows, [max(int(row_count), 1)])
        yield batch
