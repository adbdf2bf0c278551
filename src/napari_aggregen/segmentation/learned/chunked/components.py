"""Connected components that span blocks.

Each block is labelled with one more layer of pixels at its far sides, so that two adjacent blocks
share a face. Both number the components within that face alike, which joins their labels.
"""

from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from napari_aggregen._core.typing import Integers
from napari_aggregen.descriptors.blocks import Box
from napari_aggregen.descriptors.runs import find_runs, label_runs, paint_runs
from napari_aggregen.segmentation.classical.components import Labels, Mask, count_pixels
from napari_aggregen.segmentation.learned.block_grid import BlockGrid, get_box_shape


@dataclass(frozen=True)
class BlockComponents:
    """What `join_components` needs of one block. The arrays are indexed by its own labels."""

    first_pixels: Integers
    """Flat indices in the whole image; -1 for the background."""
    sizes: Integers
    """Without the shared layer."""
    faces: list[tuple[Labels, Labels]]
    """Per axis, the labels of the components within the first and within the last layer."""


@dataclass(frozen=True)
class Components:
    """The components of a whole image, numbered as by `label_components`."""

    lookup_tables: list[Labels]
    """Per block, the component of each of its own labels."""
    sizes: Integers
    touches_border: Mask
    """As in `get_border_pixels`."""


def add_shared_layer(box: Box, grid: BlockGrid) -> Box:
    """Return `box` with the first layer of the following block along each axis."""
    return grid.clip_box(tuple(slice(side.start, side.stop + 1) for side in box))


def label_block(values: NDArray[Any], box: Box, grid: BlockGrid) -> tuple[Labels, BlockComponents]:
    """Label the components of equal non-zero `values`, which cover `add_shared_layer(box)`."""
    labels, first_points = _label_with_first_points(values)
    first_points += [side.start for side in box]
    first_pixels = np.r_[-1, np.ravel_multi_index(tuple(first_points.T), grid.shape)]
    counts = count_pixels(find_runs(remove_shared_layer(labels, box), labels.ndim))
    sizes = np.pad(counts.astype(np.int64), (0, len(first_pixels) - len(counts)))

    def list_face_labels(axis: int, index: int) -> Labels:
        first_points = _label_with_first_points(values.take([index], axis))[1]
        return labels.take([index], axis)[*first_points.T]

    faces = [(list_face_labels(axis, 0), list_face_labels(axis, -1)) for axis in range(values.ndim)]
    return labels, BlockComponents(first_pixels, sizes, faces)


def remove_shared_layer(values: NDArray[Any], box: Box) -> NDArray[Any]:
    """Return the part of `values` that covers `box`."""
    return values[tuple(map(slice, get_box_shape(box)))]


def join_components(blocks: list[BlockComponents], grid: BlockGrid) -> Components:
    """Join the components of all blocks of `grid`, given in row-major order."""
    offsets = np.cumsum([0, *(len(block.sizes) for block in blocks)])
    edges = [np.stack([offsets[:-1], np.zeros(len(blocks), int)])]  # the backgrounds
    border_nodes = [np.zeros(0, int)]
    for index, cell in enumerate(np.ndindex(grid.block_counts)):
        for axis, (first_face, last_face) in enumerate(blocks[index].faces):
            if cell[axis] == 0 and grid.shape[axis] > 1:
                border_nodes.append(offsets[index] + first_face)
            if cell[axis] + 1 < grid.block_counts[axis]:
                neighbor = index + prod(grid.block_counts[axis + 1 :])
                neighbor_nodes = offsets[neighbor] + blocks[neighbor].faces[axis][0]
                edges.append(np.stack([offsets[index] + last_face, neighbor_nodes]))
            elif grid.shape[axis] > 1:
                border_nodes.append(offsets[index] + last_face)
    rows, columns = np.hstack(edges)
    graph = coo_array((np.ones(len(rows), bool), (rows, columns)), (int(offsets[-1]),) * 2)
    count, components = connected_components(graph, directed=False)
    first_pixels = np.full(count, prod(grid.shape))
    np.minimum.at(first_pixels, components, np.concatenate([b.first_pixels for b in blocks]))
    components = first_pixels.argsort().argsort().astype(np.int32)[components]
    sizes = np.bincount(components, np.concatenate([block.sizes for block in blocks]))
    touches_border = np.zeros(count, bool)
    touches_border[components[np.concatenate(border_nodes)]] = True
    return Components(np.split(components, offsets[1:-1]), sizes.astype(np.int64), touches_border)


def _label_with_first_points(values: NDArray[Any]) -> tuple[Labels, Integers]:
    """Return the labels of `label_components`, and the array index of each one's first pixel."""
    runs = find_runs(values, values.ndim)
    component_of_run, first_runs, _ = label_runs(runs)
    labels = paint_runs(runs, component_of_run.astype(np.int32) + 1)
    return labels, runs.get_start_indices(first_runs)
