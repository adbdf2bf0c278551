"""The area of the specimen in each slice of a stack, accumulated block by block."""

from dataclasses import dataclass
from math import prod

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from napari_aggregen._core.scan import Scan
from napari_aggregen._core.typing import Floats, Integers
from napari_aggregen.descriptors.runs import Runs

_MAX_OUTLINE_SIDE = 2048
"""The outline of a larger slice is estimated on a subsampled grid."""


@dataclass(frozen=True)
class Coverage:
    """Where the stones and the air lie in a stack, or in a block of it."""

    stone_counts: NDArray[np.int32]
    """Per point of a subsampled slice, the number of slices in which it is stone."""
    origin: tuple[int, ...]
    """The index of the first of those points among the points of the whole slice."""
    air_counts: Integers
    """Per slice, the number of pixels that are known to lie outside the specimen."""

    @classmethod
    def create_empty(cls, shape: tuple[int, ...]) -> "Coverage":
        """Return the coverage of an image or a stack without stones or air."""
        point_counts = -(-np.array(shape[-2:]) // _get_steps(shape))
        return cls(np.zeros(point_counts, np.int32), (0, 0), np.zeros((1, *shape)[-3], int))

    @classmethod
    def from_runs(
        cls,
        runs: Runs,
        air: NDArray[np.bool_] | None,
        shape: tuple[int, ...],
        origin: ArrayLike = (0, 0),
    ) -> "Coverage":
        """Return the coverage of the 2D `runs`, which start at `origin` in a slice of `shape`."""
        steps, corner = _get_steps(shape), np.asarray(origin)
        first, stop = -(-np.array([corner, corner + runs.shape]) // steps)
        lines = np.repeat(np.arange(len(runs.line_starts) - 1), np.diff(runs.line_starts))
        rows, remainders = np.divmod(lines % max(runs.shape[0], 1) + corner[0], steps[0])
        columns = -(-(runs.spans[remainders == 0] + corner[1]) // steps[1]) - first[1]
        height, width = stop - first + (0, 1)
        indices = (rows[remainders == 0] - first[0]) * width + columns.T
        starts, stops = (np.bincount(each, minlength=height * width) for each in indices)
        counts = (starts - stops).reshape(height, width).cumsum(axis=1, dtype=np.int32)[:, :-1]
        air_counts = np.zeros(prod(runs.stack), int)
        if air is not None:
            air_counts[:] = list(map(np.count_nonzero, air if runs.stack else [air]))
        return cls(counts, tuple(first), air_counts)

    def clear(self) -> None:
        """Discard all blocks."""
        self.stone_counts[:], self.air_counts[:] = 0, 0

    def add_block(self, block: "Coverage", box: tuple[slice, ...]) -> None:
        """Include the coverage of the block at `box`."""
        points = map(slice, block.origin, np.add(block.origin, block.stone_counts.shape))
        self.stone_counts[tuple(points)] += block.stone_counts
        self.air_counts[(slice(None), *box)[-3]] += block.air_counts


def compute_specimen_areas(
    table: pd.DataFrame, coverage: Coverage, scan: Scan, estimate_outline: bool
) -> Floats:
    """Return the specimen's area in the slice of each row of a per-slice table.

    Parameters
    ----------
    table : pandas.DataFrame
        All sections of `scan`.
    coverage : Coverage
        Of `scan`, with or without its missing slices.
    scan : Scan
        The stack, or a 2D image.
    estimate_outline : bool
        Whether to exclude an empty margin around the stones, if `scan` does not locate the air.

    Returns
    -------
    numpy.ndarray, shape (rows,)
        In the square of the scan's unit.
    """
    slices, section_areas = table["slice"].to_numpy(), table["area"].to_numpy()
    pixel_counts = float(prod(scan.shape[-2:])) - coverage.air_counts
    if estimate_outline and scan.outside is None and not scan.periodic and len(table):
        pixel_counts *= estimate_specimen_fraction(coverage, scan, slices)
    indices = slices
    if scan.gaps and len(pixel_counts) < scan.gaps.slice_count:
        indices = np.searchsorted(scan.gaps.slice_indices, slices)
    # A mask may omit stones, but a fraction cannot exceed 1.
    stone_areas = np.bincount(slices, section_areas)[slices]
    areas: Floats = np.maximum(pixel_counts[indices] * prod(scan.spacing[-2:]), stone_areas)
    return areas


def estimate_specimen_fraction(coverage: Coverage, scan: Scan, slices: Integers) -> float:
    """Return the fraction of a slice in the outline of all sections, given the slice of each."""
    from napari_aggregen.descriptors.specimen_extent import estimate_section_mask  # loads Qhull

    slice_count = max(len(np.unique(slices)), 1)
    spacing = np.array(scan.spacing[-2:]) * _get_steps(scan.shape)
    fractions = coverage.stone_counts / np.float32(slice_count)
    mask = estimate_section_mask(fractions, spacing, len(slices) / slice_count)[0]
    return np.count_nonzero(mask) / mask.size


def _get_steps(shape: tuple[int, ...]) -> Integers:
    """Return the distance in pixels between the points of a `Coverage`, in y and x."""
    return np.maximum(-(-np.array(shape[-2:]) // _MAX_OUTLINE_SIDE), 1)
