"""Repairs a disconnected mask to one connected component of an exact size, on the host."""

import heapq
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from napari_aggregen._core.jit import compile_kernel

_INSIDE_COST = 1e-3
"""The cost of a step within a piece. A step outside costs at least 1."""


def join_pieces(
    field: NDArray[np.float32], mask: NDArray[np.bool_], pixel_count: int
) -> NDArray[np.bool_]:
    """Connect the pieces to the largest, and regrow `pixel_count` pixels from its maximum.

    A piece is a face-connected component. One that is small for its distance is dropped.
    """
    # A border that is never entered makes bounds checks in the kernels unnecessary.
    padded, inside = np.pad(field, 1, constant_values=-np.inf), np.pad(mask, 1)
    values, cells = padded.ravel(), np.flatnonzero(inside)
    pieces = ndimage.label(inside)[0].ravel()
    sizes = np.bincount(pieces[cells])
    largest = cells[pieces[cells] == sizes.argmax()]
    seed = int(largest[values[largest].argmax()])
    strides = np.array(padded.strides) // padded.itemsize
    neighbor_offsets = np.concatenate([strides, -strides])
    threshold = values[cells].min()
    _bridge_pieces(values, pieces, sizes, neighbor_offsets, seed, float(threshold))
    unsorted_above = np.partition(values[values >= threshold], -pixel_count)[-pixel_count]
    region = grow_region(values, neighbor_offsets, seed, pixel_count, float(unsorted_above))
    return region.reshape(padded.shape)[(slice(1, -1),) * field.ndim]


@compile_kernel()
def _bridge_pieces(
    field: Any, pieces: Any, sizes: Any, neighbor_offsets: Any, seed: int, threshold: float
) -> None:
    """Raise `field` along the cheapest path to each piece of more than twice the gap's length."""
    predecessors = np.zeros(len(field), np.int32)  # cell 0 is in the border, so 0 means unvisited
    predecessors[seed] = seed
    # A gap is at least one cell, so a piece of two cells is never bridged.
    is_visited = sizes <= 2
    is_visited[pieces[seed]] = True
    remaining, seed_value = np.count_nonzero(~is_visited), field[seed]
    # Steps inside all cost the same, so a queue keeps them sorted without a heap.
    queue, head, heap = [(0.0, seed, 0)], 0, [(np.inf, seed, 0)]
    while remaining:
        if head < len(queue) and queue[head] < heap[0]:
            (cost, cell, gap_length), head = queue[head], head + 1
        else:
            cost, cell, gap_length = heapq.heappop(heap)
        if cost == np.inf:
            return
        if not is_visited[pieces[cell]]:
            is_visited[pieces[cell]] = True
            remaining -= 1
            if sizes[pieces[cell]] > 2 * gap_length:
                path_cell = cell
                while path_cell != seed:
                    field[path_cell] = seed_value
                    path_cell = predecessors[path_cell]
        for offset in neighbor_offsets:
            neighbor = cell + offset
            if not predecessors[neighbor] and field[neighbor] > -np.inf:
                predecessors[neighbor] = cell
                if pieces[neighbor]:
                    queue.append((cost + _INSIDE_COST, neighbor, gap_length))
                else:
                    heapq.heappush(
                        heap, (cost + 1 + threshold - field[neighbor], neighbor, gap_length + 1)
                    )


@compile_kernel()
def grow_region(
    field: Any, neighbor_offsets: Any, seed: int, pixel_count: int, unsorted_above: float
) -> Any:
    """Return a region of `pixel_count` cells, grown from `seed` by its highest neighbour first.

    `field` is flat, with a border of -inf. At most `pixel_count` values may exceed
    `unsorted_above`; those are added without being sorted.
    """
    region = np.zeros(len(field), np.bool_)
    visited = np.zeros(len(field), np.bool_)
    visited[seed] = True
    stack, heap = [seed][:0], [(-field[seed], seed)]
    for _ in range(pixel_count):
        cell = stack.pop() if stack else heapq.heappop(heap)[1]
        region[cell] = True
        for offset in neighbor_offsets:
            neighbor = cell + offset
            if not visited[neighbor] and field[neighbor] > -np.inf:
                visited[neighbor] = True
                if field[neighbor] > unsorted_above:
                    stack.append(neighbor)
                else:
                    heapq.heappush(heap, (-field[neighbor], neighbor))
    return region
