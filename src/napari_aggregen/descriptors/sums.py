"""The moments of stones, accumulated from their runs."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_aggregen._core.jit import compile_kernel
from napari_aggregen._core.typing import Floats, Integers
from napari_aggregen.descriptors import algebra
from napari_aggregen.descriptors.runs import Runs, find_runs

_STONE_BATCH_SIZE = 32


@dataclass(frozen=True)
class MomentSums:
    """The moments of each stone's pixel centres, in pixel units."""

    pixel_counts: Integers
    """The pixel count, with shape (stones,)."""
    centroids: Floats
    """With shape (stones, ndim)."""
    moments: Floats
    """The mean of each monomial about the centroid, with shape (stones, terms)."""
    touches_border: NDArray[np.bool_]
    """Whether the stone is at the edge of the image."""
    layer_counts: Integers
    """From `count_layer_pixels`, with shape (stones, layers). There are no layers by default."""

    def compute_constants(self, spacing: Floats) -> Floats:
        """Return the moment vectors at unit area, for pixels of size `spacing`."""
        ndim = self.centroids.shape[1]
        order = algebra.get_order(ndim, self.moments.shape[1])
        scale = spacing / (self.pixel_counts[:, None] * spacing.prod(-1, keepdims=True)) ** (
            1 / ndim
        )
        constants = algebra.evaluate_monomials(scale, order)
        constants *= self.moments
        return constants


def sum_run_moments(
    runs: Runs, run_to_stone: Integers, stone_count: int, order: int, border: Integers | None = None
) -> MomentSums:
    """Compute the moments of stones from their runs.

    Parameters
    ----------
    runs : Runs
        The run-length encoded image.
    run_to_stone : array of int, shape (runs,)
        The stone index of each run, from 0 to `stone_count` - 1.
    stone_count : int
        The number of stones.
    order : int
        The highest moment order.
    border : array of int, shape (ndim, 2), optional
        For a block of a larger image: that image's first and last index per axis, relative to
        the block.

    Returns
    -------
    MomentSums
        One row per stone.
    """
    ndim = len(runs.shape)
    border = np.array([(0, length - 1) for length in runs.shape]) if border is None else border
    arguments = runs.spans, runs.line_starts, run_to_stone, np.array(runs.shape)
    pixel_counts, touches_border = np.zeros(stone_count, np.int64), np.zeros(stone_count, np.bool_)
    position_sums, index = np.zeros((stone_count, ndim)), np.zeros(ndim - 1, np.int64)
    _sum_positions(*arguments, index, border, pixel_counts, position_sums, touches_border)
    centroids = position_sums / pixel_counts[:, None]
    # A tuple's length is fixed at compile time, which lets the inner loop be vectorised.
    lanes = (0,) * (8 if order < 8 else 16)
    parent, axes = algebra.get_parent_terms(ndim - 1, order)
    integrals = np.zeros((stone_count, len(parent), len(lanes)))
    buffers = np.empty(len(lanes)), np.ones(len(parent)), np.empty(ndim - 1)
    _integrate_runs(*arguments, index, centroids, parent, axes, lanes, buffers, integrals)
    leading, weights, lower_bounds = _build_integral_to_sum_map(ndim, order)
    moments = np.empty((len(leading), stone_count)).T
    _compute_means(integrals, pixel_counts, leading, weights, lower_bounds, moments.T)
    moments[:, 0], moments[:, 1 : ndim + 1] = 1, 0
    layer_counts = np.zeros((stone_count, 0), np.int64)
    return MomentSums(pixel_counts, centroids, moments, touches_border, layer_counts)


def sum_mask_moments(masks: NDArray[np.bool_], order: int) -> MomentSums:
    """Return the moments of a stack of masks, with one stone per mask."""
    runs = find_runs(masks, masks.ndim - 1)
    return sum_run_moments(runs, runs.get_image_indices(), len(masks), order)


def merge_moments(parts: list[MomentSums], part_to_stone: Integers, stone_count: int) -> MomentSums:
    """Return the moments of stones, by translating those of their parts exactly and summing."""
    part_sizes = np.concatenate([part.pixel_counts for part in parts])
    centroids = np.concatenate([part.centroids for part in parts])
    touches_border = np.concatenate([part.touches_border for part in parts])

    def sum_by_stone(values: NDArray[Any]) -> Floats:
        return np.bincount(part_to_stone, values, stone_count).astype(float)

    stone_sizes, ndim, term_count = (
        sum_by_stone(part_sizes),
        centroids.shape[1],
        parts[0].moments.shape[1],
    )
    stone_centroids = np.column_stack(
        [sum_by_stone(part_sizes * coordinates) / stone_sizes for coordinates in centroids.T]
    )
    offsets, fractions = (
        centroids - stone_centroids[part_to_stone],
        part_sizes / stone_sizes[part_to_stone],
    )
    order = algebra.get_order(ndim, term_count)
    powers = algebra.get_exponents(ndim, order)
    lowered = algebra.get_term_indices(
        np.maximum(powers - np.eye(ndim, dtype=np.int64)[:, None], 0)
    )
    moments, start = np.zeros((stone_count, term_count)), 0
    for part in parts:
        rows = slice(start, start := start + len(part.pixel_counts))
        part_moments = np.ascontiguousarray(part.moments)
        _accumulate_shifted(
            part_moments,
            offsets[rows],
            fractions[rows],
            part_to_stone[rows],
            powers,
            lowered,
            order,
            np.empty(term_count),
            moments,
        )
    moments[:, 0], moments[:, 1 : ndim + 1] = 1, 0
    lower_bounds = _build_integral_to_sum_map(ndim, order)[2]
    np.maximum(moments, lower_bounds, out=moments)
    layer_counts = np.zeros((stone_count, parts[0].layer_counts.shape[1]), np.int64)
    np.add.at(layer_counts, part_to_stone, np.concatenate([part.layer_counts for part in parts]))
    return MomentSums(
        stone_sizes.astype(np.int64),
        stone_centroids,
        moments,
        sum_by_stone(touches_border) > 0,
        layer_counts,
    )


@cache
def _build_integral_to_sum_map(ndim: int, order: int) -> tuple[Integers, Floats, Floats]:
    """Return the exact map from integrals along runs to sums over their pixel centres.

    Per monomial: the index of its leading-axes factor, its lane weights, and its lower bound.
    """
    powers = algebra.get_exponents(ndim, order)
    deconvolution = np.linalg.inv(
        algebra.build_convolution_map(algebra.compute_box_moments(1.0, order))
    )
    weights = (np.tril(deconvolution) / np.arange(1, order + 2))[powers[:, -1]]
    lower_bounds = np.where(algebra.get_even_mask(ndim, order), 0, -np.inf)
    return algebra.get_term_indices(powers[:, :-1]), weights, lower_bounds


@compile_kernel(inline="always")
def _unravel_line(line: int, shape: Any, index: Any) -> None:
    """Write the leading coordinates of a line to `index`."""
    for axis in range(len(shape) - 2, -1, -1):
        line, index[axis] = divmod(line, shape[axis])


@compile_kernel(allocates=False)
def _sum_positions(
    spans: Any,
    line_starts: Any,
    run_to_stone: Any,
    shape: Any,
    index: Any,
    border: Any,
    pixel_counts: Any,
    position_sums: Any,
    touches_border: Any,
) -> None:
    """Add up each stone's pixel count, coordinate sums and border flag. `index` is a buffer."""
    for line in range(len(line_starts) - 1):
        _unravel_line(line, shape, index)
        on_border = False
        for axis in range(len(index)):
            on_border |= index[axis] == border[axis, 0] or index[axis] == border[axis, 1]
        for run in range(line_starts[line], line_starts[line + 1]):
            stone, start, stop = run_to_stone[run], spans[run, 0], spans[run, 1]
            pixel_counts[stone] += stop - start
            for axis in range(len(index)):
                position_sums[stone, axis] += (stop - start) * index[axis]
            position_sums[stone, len(index)] += (stop - start) * (start + stop - 1) / 2
            touches_border[stone] |= on_border or start == border[-1, 0] or stop > border[-1, 1]


@compile_kernel(allocates=False, fastmath={"contract"})
def _integrate_runs(
    spans: Any,
    line_starts: Any,
    run_to_stone: Any,
    shape: Any,
    index: Any,
    centroids: Any,
    parent: Any,
    axes: Any,
    lanes: Any,
    buffers: Any,
    integrals: Any,
) -> None:
    """Sum, per stone, each leading monomial times stop**k - start**k about the centroid."""
    run_integrals, leading_terms, offsets = buffers
    for line in range(len(line_starts) - 1):
        _unravel_line(line, shape, index)
        for run in range(line_starts[line], line_starts[line + 1]):
            stone = np.uint64(run_to_stone[run])
            low = spans[run, 0] - 0.5 - centroids[stone, len(index)]
            high = spans[run, 1] - 0.5 - centroids[stone, len(index)]
            low_power, high_power = low, high
            for lane in range(len(lanes)):
                run_integrals[lane] = high_power - low_power
                low_power, high_power = low_power * low, high_power * high
            for axis in range(len(index)):
                offsets[axis] = index[axis] - centroids[stone, axis]
            weight = 1.0
            for term in range(len(parent)):
                if term:
                    # Reusing the previous weight from a register avoids a memory load.
                    if parent[term] != term - 1:
                        weight = leading_terms[np.uint64(parent[term])]
                    leading_terms[term] = weight = weight * offsets[np.uint64(axes[term])]
                for lane in range(len(lanes)):
                    integrals[stone, term, lane] += weight * run_integrals[lane]


@compile_kernel(allocates=False, fastmath={"contract", "reassoc"})
def _compute_means(
    integrals: Any, pixel_counts: Any, leading: Any, weights: Any, lower_bounds: Any, means: Any
) -> None:
    """Apply `_build_integral_to_sum_map`, and fill `means` of shape (terms, stones).

    A matrix product is avoided because BLAS would leave its threads busy-waiting.
    """
    for first in range(0, len(integrals), _STONE_BATCH_SIZE):
        for term in range(len(leading)):
            for stone in range(first, min(first + _STONE_BATCH_SIZE, len(integrals))):
                total = 0.0
                for lane in range(weights.shape[1]):
                    total += (
                        weights[term, lane]
                        * integrals[np.uint64(stone), np.uint64(leading[term]), lane]
                    )
                means[term, np.uint64(stone)] = max(
                    total / pixel_counts[np.uint64(stone)], lower_bounds[term]
                )


@compile_kernel(allocates=False)
def _accumulate_shifted(
    moments: Any,
    offsets: Any,
    fractions: Any,
    part_to_stone: Any,
    powers: Any,
    lowered: Any,
    order: int,
    shifted: Any,
    totals: Any,
) -> None:
    """Translate each part's moments by the binomial recurrence, and add them to `totals`."""
    # Array expressions would take several times as long to compile as these loops.
    for part in range(len(moments)):
        for term in range(len(powers)):
            shifted[term] = moments[part, term] * fractions[part]
        for axis in range(len(lowered)):
            for step in range(order if offsets[part, axis] else 0):
                for term in range(len(powers) - 1, 0, -1):
                    if powers[term, axis] > step:
                        shifted[term] += offsets[part, axis] * shifted[lowered[axis, term]]
        for term in range(len(powers)):
            totals[part_to_stone[part], term] += shifted[term]
