"""A stone's signed distance, on a narrow band of cells around its outline, in any dimension.

Lengths are in radii of the ball of the stone's size. Distances are positive inside.
"""

from collections.abc import Sequence
from math import tau
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri

from napari_aggregen._core.jit import compile_kernel
from napari_aggregen._core.typing import Floats
from napari_aggregen.descriptors.derived import UNIT_BALL_SIZE
from napari_aggregen.generation.solver.mask_batch import Masks
from napari_aggregen.generation.solver.raster import resample_affine
from napari_aggregen.generation.solver.repair import join_pieces

Values = NDArray[np.float32]
_MAX_CELL_COUNT, _MAX_SIDE = {2: 40_000, 3: 60_000}, {2: 768, 3: 160}
"""A stone with more pixels, or a longer side, is refined on a coarser grid and then resampled."""
_BLUR_CELLS, _BLUR_RADII, _MAX_BLUR_THICKNESS = 0.9, 0.05, 0.15
"""The blur that removes the pixel steps, in cells, radii and half-thicknesses."""
_HALF_WIDTH = 3.0
"""Half the width of the band, in standard deviations of that blur."""
_OUTER_OCCUPANCY, _CORE_OCCUPANCY = float(ndtr(-_HALF_WIDTH)), float(ndtr(_HALF_WIDTH))
_MIN_OCCUPANCY = 1e-6
_MAX_FLIPPED_DISTANCE = 0.1
"""In cells. A crack that the blur removes must close before its mouth does, or leave a hole."""


def compute_radius(mask: Masks, spacing: Floats) -> float:
    """Return the radius of the ball of the mask's size, in the unit of `spacing`."""
    size = np.count_nonzero(mask) * spacing.prod()
    return float(size / UNIT_BALL_SIZE[mask.ndim]) ** (1 / mask.ndim) / 2


class BandGrid:
    """The cells on which all outlines of one stone are sampled. Arrays have an entry per axis.

    Attributes
    ----------
    pixel_sizes, steps : ndarray
        The sides of a pixel, and those of a cell.
    cell_size : float
        The longest side of a cell.
    sigmas : ndarray
        The blur that removes the pixel steps.
    margins : ndarray of int
        The pixels that the grid extends beyond a mask.
    """

    def __init__(self, mask: Masks, spacing: Floats, thickness: float) -> None:
        """Fit the grid to `mask`, whose half-`thickness` is in radii."""
        ndim, self.pixel_count = mask.ndim, int(np.count_nonzero(mask))
        self.pixel_sizes = pixel_sizes = spacing / compute_radius(mask, spacing)
        self.steps = steps = np.maximum(
            pixel_sizes * np.maximum(np.divide(mask.shape, _MAX_SIDE[ndim]), 1),
            2 * (UNIT_BALL_SIZE[ndim] / _MAX_CELL_COUNT[ndim]) ** (1 / ndim),
        )
        self.cell_size, self.is_coarse = float(steps.max()), bool((steps > pixel_sizes).any())
        self.sigmas = np.maximum(
            _BLUR_CELLS * steps, min(_BLUR_RADII, _MAX_BLUR_THICKNESS * thickness)
        )
        self.margins = np.ceil((_HALF_WIDTH * self.sigmas + steps) / pixel_sizes).astype(np.int64)

    def blur_mask(self, mask: Masks, wide_sigmas: Sequence[float]) -> Values:
        """Return `mask` on the grid under the blur `sigmas`, and under each of `wide_sigmas`."""
        values, shape = mask.astype(np.float32)[None], []
        for axis, side in enumerate(mask.shape):
            size, margin = self.pixel_sizes[axis].item(), self.margins[axis].item()
            zoom = self.steps[axis].item() / size
            centers = np.arange(-margin, side + margin - 1 + zoom / 2, zoom, dtype=np.float32)
            offsets = np.arange(side, dtype=np.float32)[:, None] - centers
            scales = size / np.array([self.sigmas[axis], *wide_sigmas], np.float32)[:, None, None]
            weights = np.square(offsets) * (np.square(scales) / -2)
            # The floor keeps products of weights clear of denormal numbers, which are slow.
            np.exp(np.maximum(weights, -20, out=weights), out=weights)
            weights *= scales / tau**0.5
            values = values.reshape(len(values), side, -1).swapaxes(1, 2) @ weights
            shape.append(len(centers))
        return values.reshape(-1, *shape)


class OutlineBand:
    """The cells near the outline of one mask. A field has one value per such cell.

    Attributes
    ----------
    distances : ndarray, shape (cells,)
        The field of the unchanged stone.
    points : ndarray, shape (ndim, cells)
        The positions relative to the centroid.
    surface : ndarray of int, shape (samples,)
        The indices of the cells on the outline.
    nearest : ndarray of int, shape (cells,)
        For each cell, the index in `surface` of the nearest point of the outline.
    surface_points : ndarray, shape (ndim, samples)
        The sub-pixel positions of the outline at those cells.
    """

    def __init__(
        self, grid: BandGrid, mask: Masks, centroid: Floats, wide_sigmas: Sequence[float]
    ) -> None:
        """Sample the band. `centroid` is in pixels. A `blur_index` refers to `wide_sigmas`."""
        self.grid, self._mask, self._wide_sigmas = grid, mask, wide_sigmas
        blurred = grid.blur_mask(mask, wide_sigmas)
        occupancy, self._blurred = blurred[0], blurred[1:]
        self._core = occupancy >= _CORE_OCCUPANCY
        self._cells = cells = np.flatnonzero((occupancy > _OUTER_OCCUPANCY) ^ self._core)
        core_count = int(np.count_nonzero(self._core))
        self._free_count = min(max(grid.pixel_count - core_count, 1), len(cells))
        self._strides = np.array(occupancy.strides) // occupancy.itemsize
        self.distances = self._compute_quantiles(occupancy)
        self.points, feet = np.empty((2, mask.ndim, len(cells)), np.float32)
        targets, origin = np.empty_like(cells), -(grid.margins + centroid) * grid.pixel_sizes
        geometry = self._strides, grid.steps, grid.sigmas, origin
        _project_cells(
            occupancy.ravel(), cells, *geometry, self.distances, self.points, feet, targets
        )
        self.surface, self.nearest = self._find_surface(targets)
        self.surface_points = feet.take(self.surface, axis=1)

    def compute_blur_displacement(self, blur_index: int) -> Values:
        """Return how far a blur moves the outline: outward at a valley, inward at a corner."""
        quantiles = self._compute_quantiles(self._blurred[blur_index])
        return self._wide_sigmas[blur_index] * quantiles - self.distances

    def compute_normals(self, blur_index: int, selection: NDArray[np.intp]) -> Values:
        """Return the outward unit normals of a blurred mask, with shape (selection, ndim)."""
        occupancy, cells = self._blurred[blur_index], self._cells[selection, None]
        slopes = occupancy.take(cells - self._strides, mode="clip")
        slopes -= occupancy.take(cells + self._strides, mode="clip")
        slopes /= self.grid.steps
        return np.asarray(slopes / np.sqrt(np.square(slopes).sum(axis=1, keepdims=True) + 1e-24))

    def compute_exact_field(self) -> Values:
        """Return `distances`, negated at the single pixels that the blur adds or removes."""
        if self.grid.is_coarse:
            return self.distances
        is_inside = np.zeros(self._core.shape, bool)
        is_inside[*(slice(margin, -margin) for margin in self.grid.margins.tolist())] = self._mask
        is_flipped = is_inside.take(self._cells) != (self.distances > 0)
        limit = _MAX_FLIPPED_DISTANCE * self.grid.cell_size
        return np.where(is_flipped, -self.distances.clip(-limit, limit), self.distances)

    def rasterize_field(self, field: Values) -> Masks:
        """Return the mask in which `field` is highest. It may need `repair_mask`."""
        if self.grid.is_coarse:
            dense, count = self._resample_field(field), self.grid.pixel_count
            return np.asarray(dense >= np.partition(dense, -count, axis=None)[-count])
        mask, count = self._core.copy(), self._free_count
        mask.put(self._cells[field.argpartition(-count)[-count:]], True)
        return mask

    def repair_mask(self, mask: Masks, field: Values) -> Masks:
        """Return the `mask` of `field` in one piece, and with the stone's exact size."""
        dense = self._resample_field(field) if self.grid.is_coarse else self._expand_field(field)
        return join_pieces(dense, mask, self.grid.pixel_count)

    def _compute_quantiles(self, occupancy: Values) -> Values:
        """Return the distance from a flat outline, in standard deviations of its blur."""
        values = occupancy.take(self._cells).clip(_MIN_OCCUPANCY, 1 - _MIN_OCCUPANCY)
        return np.asarray(ndtri(values), np.float32)

    def _expand_field(self, field: Values) -> Values:
        """Return `field` on the whole grid. It is constant on either side of the band."""
        limit = np.float32(np.abs(field).max() + self.grid.cell_size)
        dense = np.where(self._core, limit, -limit)
        dense.put(self._cells, field)
        return dense

    def _resample_field(self, field: Values) -> Values:
        grid, fields = self.grid, torch.from_numpy(self._expand_field(field)[None])
        matrices = np.diag(grid.pixel_sizes / grid.steps)[None]
        shape = tuple((self._mask.shape + 2 * grid.margins).tolist())
        return resample_affine(fields, matrices, np.zeros((1, len(shape))), shape)[0].numpy()

    def _find_surface(self, targets: NDArray[np.intp]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Return `surface` and `nearest`, given the grid index of each cell's outline point."""
        own = np.arange(len(self._cells))
        lookup = np.full(self._core.size, -1, np.int32)
        lookup[self._cells] = own
        targets = lookup.take(targets, mode="clip")
        targets = np.where(targets < 0, own, targets)
        is_surface = np.zeros(len(own), bool)
        is_surface[targets] = True
        return is_surface.nonzero()[0], (is_surface.cumsum() - 1)[targets]


@compile_kernel(error_model="numpy")
def _project_cells(
    occupancy: Any,
    cells: Any,
    strides: Any,
    steps: Any,
    sigmas: Any,
    origin: Any,
    distances: Any,
    points: Any,
    feet: Any,
    targets: Any,
) -> None:
    """Write each cell's position, its nearest point of the outline, and that point's grid index.

    `distances` is scaled in place, by the width of the blur along the normal.
    """
    for index in range(len(cells)):
        cell = remainder = target = cells[index]
        squared_norm, squared_width = 1e-24, 0.0
        for axis in range(len(strides)):
            stride = strides[axis]
            coordinate = int((remainder + 0.5) / stride)
            remainder -= coordinate * stride
            points[axis, index] = origin[axis] + coordinate * steps[axis]
            low, high = max(cell - stride, 0), min(cell + stride, len(occupancy) - 1)
            feet[axis, index] = slope = (occupancy[low] - occupancy[high]) / steps[axis]
            squared_norm += slope * slope
            squared_width += slope * slope * sigmas[axis] * sigmas[axis]
        distances[index] *= np.sqrt(squared_width / squared_norm)
        scale = distances[index] / np.sqrt(squared_norm)
        for axis in range(len(strides)):
            offset = scale * feet[axis, index]
            feet[axis, index] = points[axis, index] + offset
            target += strides[axis] * int(np.rint(offset / steps[axis]))
        targets[index] = target
