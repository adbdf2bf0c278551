"""A batch of stones under refinement: what they must preserve, and the checks of their masks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage

from napari_aggregen._core.typing import Floats, Integers
from napari_aggregen.descriptors import algebra
from napari_aggregen.descriptors.crops import Crop
from napari_aggregen.descriptors.indices.pieces import stack_masks
from napari_aggregen.descriptors.runs import find_runs, label_runs
from napari_aggregen.descriptors.sums import sum_mask_moments
from napari_aggregen.generation.solver.attempt import Indices
from napari_aggregen.generation.solver.mask_batch import Masks
from napari_aggregen.generation.solver.moment_error import MomentErrorMetric
from napari_aggregen.generation.solver.request import SolverRequest
from napari_aggregen.generation.solver.retries import SolverResult
from napari_aggregen.generation.surface.band import compute_radius
from napari_aggregen.models.frame import Frames

_UNMATCHED_MISFIT_MARGIN = 0.5
"""How much the misfit may grow if the solver's own mask does not match the moments."""
_WINDOW_RADII, _MIN_OCCUPANCY = 0.2, {2: 0.19, 3: 0.08}
"""A spike fills less of a window of this half-width around its tip than a corner does."""


class Outline(NamedTuple):
    """A tight mask with its centroid in pixels and its moment vector at unit area."""

    mask: Masks
    centroid: Floats
    constants: Floats


class StoneBatch:
    """The solver's results for rows that share their spacing and their order.

    Attributes
    ----------
    outlines : list of Outline
        The solver's own, from which the refinement starts.
    frames : ndarray, shape (stones, ndim, ndim)
        The linear map from each stone at unit area to its principal frame.
    order : int
        The highest order of the requested moments.
    """

    def __init__(self, result: SolverResult, request: SolverRequest, rows: Indices) -> None:
        self.ndim = ndim = request.ndim
        self.spacing, self.pixel_counts = request.spacing[rows[0]], request.pixel_counts[rows]
        self.order = algebra.get_order(ndim, int(np.isfinite(request.constants[rows[0]]).sum()))
        masks, constants = [result.masks[row] for row in rows], result.constants[rows]
        centroids = result.centroids[rows] - result.origins[rows]
        self.outlines = list(map(Outline, masks, centroids, constants))
        third_order = algebra.resize_to_order(constants, ndim, 3)
        self.frames = Frames.from_moments(third_order, ndim).matrices
        self._table_order = algebra.get_order(ndim, constants.shape[1])
        self._metric = MomentErrorMetric(request[rows], self.order, torch.device("cpu"))
        misfits = result.misfits[rows]
        self._max_misfits = np.where(misfits <= 1, 1, misfits + _UNMATCHED_MISFIT_MARGIN)
        self._max_hole_counts = _count_holes(masks)
        radii = np.array([compute_radius(mask, self.spacing) for mask in masks])[:, None]
        self._windows = 2 * np.rint(_WINDOW_RADII * radii / self.spacing).astype(int).clip(1) + 1

    def validate_masks(self, rows: Indices, masks: Sequence[Masks]) -> dict[int, Outline]:
        """Return, by row, the deformed `masks` that match the moments and are not torn."""
        sums = sum_mask_moments(stack_masks(masks), self._table_order)
        constants = sums.compute_constants(self.spacing)
        misfits = self._metric.compute_misfits(rows, torch.from_numpy(constants)).numpy()
        is_valid = misfits <= self._max_misfits[rows]
        is_valid &= _count_holes(masks) <= self._max_hole_counts[rows]
        outlines = {}
        for index in np.flatnonzero(is_valid).tolist():
            mask, origin = Crop(masks[index], np.zeros(self.ndim, np.int64)).trim_margin()
            if not self._has_new_spike(row := int(rows[index]), mask):
                outlines[row] = Outline(mask, sums.centroids[index] - origin, constants[index])
        return outlines

    def _has_new_spike(self, row: int, mask: Masks) -> bool:
        """Return whether `mask` has a spike or a crack, and a thinner one than the solver's."""
        window = self._windows[row].tolist()
        occupancy = _compute_min_occupancy(mask, window)
        return occupancy < _MIN_OCCUPANCY[self.ndim] and (
            occupancy < _compute_min_occupancy(self.outlines[row].mask, window)
        )


def count_pieces(stack: Masks) -> tuple[Integers, Integers]:
    """Return the number of face-connected components of each mask, and of its pixels."""
    runs = find_runs(stack, stack.ndim - 1)
    _, first_runs, sizes = label_runs(runs)
    owners = runs.get_image_indices()[first_runs]
    pixel_counts = np.bincount(owners, sizes, len(stack)).astype(np.int64)
    return np.bincount(owners, minlength=len(stack)), pixel_counts


def _count_holes(masks: Sequence[Masks]) -> Integers:
    return count_pieces(~stack_masks(masks, margin=1))[0] - 1


def _compute_min_occupancy(mask: Masks, window: list[int]) -> float:
    """Return the least fraction of a `window` that has the value of its central pixel."""
    fractions = ndimage.uniform_filter(mask, window, np.float32, mode="constant")
    return 1 - float(np.abs(np.subtract(fractions, mask, out=fractions)).max())
