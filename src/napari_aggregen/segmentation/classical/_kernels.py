"""Numba kernels of the distance transform and the watershed.

scipy's distance transform and a flooding watershed are slower.
"""

from typing import Any

import numpy as np

from napari_aggregen._core.jit import compile_kernel
from napari_aggregen.descriptors.runs import find_root

_TILE_WIDTH = 16
_UNBOUNDED = 1e30
"""The squared distance of a pixel for which no boundary has been found yet."""


# The `edt` package (3.1.2) gives the same distances to float32 rounding, but on one thread it takes
# 1.5 to 1.7 times as long on masks, which are the usual input, and it is licensed under the LGPL.
@compile_kernel()
def compute_row_distances(ids: Any, step: float) -> Any:
    """Return the squared distance to the nearest different value within each row of `ids`."""
    squares, length = np.zeros(ids.shape, np.float32), ids.shape[1]
    for row in range(len(ids)):
        line, stop = ids[row], 0
        while stop < length:
            start, stop = stop, stop + 1
            while stop < length and line[np.uint64(stop)] == line[np.uint64(start)]:
                stop += 1
            if line[start]:
                left = start - 1.0 if start else -np.inf
                right = float(stop) if stop < length else np.inf
                for index in range(start, stop):
                    distance = step * min(index - left, right - index)
                    squares[row, np.uint64(index)] = min(distance * distance, _UNBOUNDED)
    return squares


@compile_kernel()
def propagate_distances(ids: Any, squares: Any, step: float) -> None:
    """Apply one pass of the squared distance transform, in place, along axis 1 of three."""
    outer_count, length, inner_count = ids.shape
    tile_ids = np.empty((_TILE_WIDTH, length), ids.dtype)
    tile = np.empty((_TILE_WIDTH, length), np.float32)
    sites, heights, starts = np.empty((3, length + 2))
    for outer in range(outer_count):
        # Lines are copied a tile at a time, since a long stride would cause cache misses.
        for first in range(0, inner_count, _TILE_WIDTH):
            width = min(_TILE_WIDTH, inner_count - first)
            for index in range(length):
                for line in range(width):
                    tile_ids[line, index] = ids[outer, index, first + line]
                    tile[line, index] = squares[outer, index, first + line]
            for line in range(width):
                _apply_envelope(tile_ids[line], tile[line], step * step, sites, heights, starts)
            for index in range(length):
                for line in range(width):
                    squares[outer, index, first + line] = tile[line, index]


@compile_kernel(error_model="numpy", no_cpython_wrapper=True)
def _apply_envelope(
    ids: Any, squares: Any, weight: float, sites: Any, heights: Any, starts: Any
) -> None:
    """Replace each run by the lower envelope of its parabolas (Felzenszwalb and Huttenlocher).

    `sites`, `heights` and `starts` are buffers for the stack of parabolas.
    """
    stop = 0
    while stop < len(ids):
        start, stop = stop, stop + 1
        if ids[start] == 0:
            continue
        while stop < len(ids) and ids[stop] == ids[start]:
            stop += 1
        top = -1
        for site in range(max(start - 1, 0), min(stop + 1, len(ids))):
            height = squares[site] if start <= site < stop else 0.0
            if height >= _UNBOUNDED / 2:
                continue
            intersection = -np.inf
            while top >= 0:
                offset = site - sites[top]
                intersection = ((height - heights[top]) / (weight * offset) + site + sites[top]) / 2
                if intersection > starts[top]:
                    break
                top -= 1
            top += 1
            sites[top], heights[top], starts[top] = site, height, intersection
        if top >= 0:
            for index in range(stop - 1, start - 1, -1):
                while starts[top] > index:
                    top -= 1
                squares[index] = heights[top] + weight * (index - sites[top]) ** 2


@compile_kernel()
def find_ascent_steps(ids: Any, distances: Any, offsets: Any, inverse_lengths: Any) -> Any:
    """Return the index of each pixel's neighbour of steepest ascent, or its own at a maximum.

    `ids` and `distances` are padded and flattened. `offsets` are the flat offsets of the
    neighbours, and `inverse_lengths` the reciprocals of the distances to them.
    """
    targets = np.zeros(len(ids), np.int32)
    for pixel in range(len(ids)):
        if ids[pixel]:
            target, max_slope = pixel, np.float32(-1e-30)
            for direction in range(len(offsets)):
                neighbor = np.uint64(pixel + offsets[direction])
                slope = (distances[neighbor] - distances[pixel]) * inverse_lengths[direction]
                # Plateaus are crossed only toward higher indices, so no path has a cycle.
                if (
                    slope > max_slope
                    and (slope > 0 or offsets[direction] > 0)
                    and ids[neighbor] == ids[pixel]
                ):
                    target, max_slope = pixel + offsets[direction], slope
            targets[pixel] = target
    return targets


@compile_kernel(allocates=False)
def compress_paths(targets: Any) -> None:
    """Replace each index in `targets` by the fixed point that its path leads to, in place."""
    for pixel in range(len(targets)):
        root = targets[pixel]
        while targets[root] != root:
            root = targets[root]
        node = pixel
        while targets[node] != root:
            targets[node], node = root, targets[node]


@compile_kernel()
def find_saddles(
    ids: Any, basins: Any, distances: Any, strides: Any, peaks: Any, capacity: int
) -> Any:
    """Return the pairs of face-adjacent basins and their saddle heights; write `peaks` in place.

    A result of length `capacity` is truncated.
    """
    pairs, heights = np.empty((capacity, 2), np.int32), np.empty(capacity, np.float32)
    # A hash collision only lists a pair twice, so each slot keeps just its latest pair.
    slots, pair_count = np.zeros(1 << 16, np.int64), 1
    pairs[0], heights[0] = 0, 0
    for pixel in range(len(ids)):
        basin = basins[pixel]
        if basin == 0:
            continue
        peaks[basin] = max(peaks[basin], distances[pixel])
        for axis in range(len(strides)):
            neighbor = pixel + strides[axis]
            if basins[neighbor] != basin and ids[neighbor] == ids[pixel]:
                low, high = min(basin, basins[neighbor]), max(basin, basins[neighbor])
                slot = (low * 40503 + high) & (len(slots) - 1)
                if pairs[slots[slot], 0] != low or pairs[slots[slot], 1] != high:
                    if pair_count == capacity:
                        return pairs, heights
                    pairs[pair_count, 0], pairs[pair_count, 1], heights[pair_count] = low, high, 0
                    slots[slot], pair_count = pair_count, pair_count + 1
                height = min(distances[pixel], distances[neighbor])
                heights[slots[slot]] = max(heights[slots[slot]], height)
    return pairs[:pair_count], heights[:pair_count]


@compile_kernel()
def merge_basins(peaks: Any, pairs: Any, heights: Any, neck_ratio: float, tolerance: float) -> Any:
    """Return each basin's root after merging across every saddle that is not a neck.

    `pairs` are sorted by descending `heights`. A neck is lower than `neck_ratio` times the lower
    peak, and more than `tolerance` below it.
    """
    parent = np.arange(len(peaks))
    for index in range(len(pairs)):
        low, high = find_root(parent, pairs[index, 0]), find_root(parent, pairs[index, 1])
        if peaks[low] > peaks[high]:
            low, high = high, low
        if heights[index] >= min(neck_ratio * peaks[low], peaks[low] - tolerance):
            parent[low] = high
    for basin in range(len(parent)):
        parent[basin] = find_root(parent, basin)
    return parent
