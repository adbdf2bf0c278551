"""Finds the stones that the surface of a specimen cuts.

A cut stone has a face that follows the surface. A whole one that touches it has only a narrow cap
there. The two differ in their pixel counts per layer of depth below the surface.
"""

from functools import cache
from itertools import product
from math import isqrt
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from napari_aggregen._core.jit import compile_kernel
from napari_aggregen._core.outside import OutsideMask
from napari_aggregen._core.typing import Integers
from napari_aggregen.descriptors.derived import UNIT_BALL_SIZE
from napari_aggregen.descriptors.runs import Runs, find_runs

LAYER_COUNT = 4
"""Layer i has the pixels whose distance from an outside one rounds to i + 1.

A stone in any layer but the last is in contact with the surface, because partial volume makes a
segmentation leave up to two pixels of mortar between a cut face and the air.
"""
_MAX_SQUARE = LAYER_COUNT * (LAYER_COUNT + 1)
"""The largest squared distance in a layer."""
_NO_CONTACT, _UNRESOLVED, _CAP, _WIDE_CAP, _FACE = range(5)
_WIDE_CAP_DEPTH, _FACE_DEPTH = 3.0, 4.0
"""In pixels. A contact is compared with the section there of a ball of the stone's size."""
_MIN_SAWN_FRACTION = 1 / 3
"""The fraction of wide contacts is up to 0.2 at a mould, 0.4 to 0.9 at a cut."""


def find_cut_stones(
    runs: Runs, run_to_stone: Integers, pixel_counts: Integers, outside: OutsideMask | None
) -> NDArray[np.bool_]:
    """Return whether the surface cuts each stone, given the stones' `pixel_counts`."""
    layer_counts = count_layer_pixels(runs, run_to_stone, len(pixel_counts), outside)
    return select_cut_stones(classify_contacts(layer_counts, pixel_counts, len(runs.shape)))


def count_layer_pixels(
    runs: Runs,
    run_to_stone: Integers,
    stone_count: int,
    outside: OutsideMask | None,
    origin: ArrayLike = 0,
) -> Integers:
    """Return each stone's pixel count per layer. `origin` is as in `find_surface_runs`."""
    if outside is None or not len(run_to_stone) or not (mask := outside.read()).any():
        return np.zeros((stone_count, LAYER_COUNT), np.int64)
    run_indices, layers = _find_layer_pixels(runs, mask, origin)
    keys = run_to_stone[run_indices].astype(np.int64) * LAYER_COUNT + layers
    return np.bincount(keys, minlength=stone_count * LAYER_COUNT).reshape(-1, LAYER_COUNT)


def classify_contacts(
    layer_counts: Integers, pixel_counts: Integers, ndim: int
) -> NDArray[np.int8]:
    """Return the kind of each stone's contact with the surface, for `select_cut_stones`."""
    kinds = np.full(len(pixel_counts), _NO_CONTACT, np.int8)
    rows = np.flatnonzero(layer_counts[:, :-1].any(axis=1))
    first_layers = (layer_counts[rows] > 0).argmax(axis=1)
    # The first layer of a face may be only partly filled.
    sizes = np.maximum(layer_counts[rows, first_layers], layer_counts[rows, first_layers + 1])
    contact_radii = sizes / 2 if ndim == 2 else np.sqrt(sizes / np.pi)
    radii = (pixel_counts[rows] / UNIT_BALL_SIZE[ndim]) ** (1 / ndim) / 2
    # The depth at which the ball has a section of the contact's size.
    depths = radii - np.sqrt((radii**2 - contact_radii**2).clip(0))
    kinds[rows] = np.select(
        [radii < _WIDE_CAP_DEPTH, depths >= radii.clip(max=_FACE_DEPTH), depths >= _WIDE_CAP_DEPTH],
        [_UNRESOLVED, _FACE, _WIDE_CAP],
        _CAP,
    )
    return kinds


def select_cut_stones(kinds: NDArray[np.int8]) -> NDArray[np.bool_]:
    """Return which stones of a specimen are cut: all at a sawn surface, else those with a face."""
    contact_count, resolved_count, wide_count = (
        np.count_nonzero(kinds >= kind) for kind in (_UNRESOLVED, _CAP, _WIDE_CAP)
    )
    # Where most stones are too small to show a face, a cut is the safer assumption.
    is_sawn = (
        wide_count >= _MIN_SAWN_FRACTION * resolved_count or resolved_count < contact_count / 2
    )
    return np.not_equal(kinds, _NO_CONTACT) if is_sawn else np.equal(kinds, _FACE)


def find_surface_runs(
    runs: Runs, outside: NDArray[np.bool_], origin: ArrayLike = 0
) -> NDArray[np.bool_]:
    """Return whether each run is in contact with the surface: within 3.5 pixels of the outside.

    Parameters
    ----------
    runs : Runs
        Of an image, or of a stack of images. Distances do not extend along a stack's first axis.
    outside : array of bool
        True outside the specimen. It covers the image, and may extend beyond it.
    origin : int or sequence of int
        The index in `outside` of the image's first pixel.

    Returns
    -------
    numpy.ndarray of bool, shape (runs,)
    """
    run_indices, layers = _find_layer_pixels(runs, outside, origin)
    return np.bincount(run_indices[layers < LAYER_COUNT - 1], minlength=len(runs.spans)) > 0


def _find_layer_pixels(
    runs: Runs, outside: NDArray[np.bool_], origin: ArrayLike
) -> tuple[Integers, Integers]:
    """Return the run index and the layer of each pixel of `runs` that is in a layer."""
    outside_runs, shape = find_runs(outside, outside.ndim), runs.stack + runs.shape
    pixel_starts = np.r_[0, np.diff(runs.spans)[:, 0].cumsum(dtype=np.int64)]
    proximities = _compute_proximities(
        pixel_starts,
        runs.spans,
        runs.line_starts,
        np.array((1, *shape)[-3:]),
        outside_runs.spans,
        outside_runs.line_starts,
        outside.shape[-2],
        np.r_[0, np.broadcast_to(origin, len(shape))][-3:],
        _get_ball_lines(len(runs.shape)),
    )
    indices = np.flatnonzero(proximities)
    distances = np.sqrt(_MAX_SQUARE + 1.0 - proximities[indices])
    layers = np.rint(distances).astype(np.int64).clip(1) - 1
    return np.searchsorted(pixel_starts, indices, side="right") - 1, layers


@cache
def _get_ball_lines(ndim: int) -> Integers:
    """Return (z offset, y offset, half width) for each line of the ball of `_MAX_SQUARE`."""
    offsets = range(-LAYER_COUNT, LAYER_COUNT + 1)
    return np.array(
        [
            (dz, dy, isqrt(remainder))
            for dz, dy in product(offsets if ndim == 3 else [0], offsets)
            if (remainder := _MAX_SQUARE - dz**2 - dy**2) >= 0
        ]
    )


@compile_kernel()
def _compute_proximities(
    pixel_starts: Any,
    spans: Any,
    line_starts: Any,
    shape: Any,
    outside_spans: Any,
    outside_line_starts: Any,
    outside_height: int,
    origin: Any,
    ball_lines: Any,
) -> Any:
    """Return `_MAX_SQUARE` + 1 - (distance to the outside)², or 0, for the pixels of all runs."""
    proximities = np.zeros(pixel_starts[-1], np.uint8)
    for outside_line in range(len(outside_line_starts) - 1):
        outside_z, outside_y = divmod(outside_line, outside_height)
        for index in range(
            outside_line_starts[outside_line], outside_line_starts[outside_line + 1]
        ):
            for offset in range(len(ball_lines)):
                z = outside_z - origin[0] + ball_lines[offset, 0]
                y = outside_y - origin[1] + ball_lines[offset, 1]
                if not (0 <= z < shape[0] and 0 <= y < shape[1]):
                    continue
                start = outside_spans[index, 0] - origin[2] - ball_lines[offset, 2]
                stop = outside_spans[index, 1] - origin[2] + ball_lines[offset, 2]
                line_square = ball_lines[offset, 0] ** 2 + ball_lines[offset, 1] ** 2
                run, stop_run = line_starts[z * shape[1] + y], line_starts[z * shape[1] + y + 1]
                upper = stop_run
                while run < upper:  # bisect for the first run that ends after `start`
                    middle = (run + upper) // 2
                    if spans[middle, 1] <= start:
                        run = middle + 1
                    else:
                        upper = middle
                while run < stop_run and spans[run, 0] < stop:
                    for x in range(max(spans[run, 0], start), min(spans[run, 1], stop)):
                        dx = max(ball_lines[offset, 2] - min(x - start, stop - 1 - x), 0)
                        pixel = pixel_starts[run] + x - spans[run, 0]
                        proximity = _MAX_SQUARE + 1 - line_square - dx * dx
                        proximities[pixel] = max(proximities[pixel], proximity)
                    run += 1
    return proximities
