"""The watershed of `label_stones`, block by block.

A path of steepest ascent can be longer than any overlap. Each block therefore stores where its
paths end or leave it, and a second pass follows them through the stored blocks.
"""

from functools import partial
from math import prod

import numpy as np

from napari_aggregen._core.typing import Floats, Integers
from napari_aggregen.descriptors.blocks import Box, expand_box
from napari_aggregen.descriptors.runs import find_runs, paint_runs
from napari_aggregen.models.segmenter import STONE
from napari_aggregen.segmentation.classical.components import Labels
from napari_aggregen.segmentation.classical.watershed import BasinGraph, find_maxima, pad_image
from napari_aggregen.segmentation.learned.block_grid import locate_box
from napari_aggregen.segmentation.learned.chunked.components import (
    BlockComponents,
    add_shared_layer,
    join_components,
    label_block,
    remove_shared_layer,
)
from napari_aggregen.segmentation.learned.chunked.store import BlockStore
from napari_aggregen.segmentation.learned.chunked.tasks import TaskRunner
from napari_aggregen.segmentation.learned.labeling import (
    compute_heights,
    get_height_margins,
    merge_into_stones,
)

_MAX_OVERLAPPING_PIXELS = 2**27
"""Of the blocks whose heights are computed at once. Coarse stones need wide margins."""


def label_stored_stones(
    classes: BlockStore, depth_scores: BlockStore, spacing: Floats, runner: TaskRunner
) -> tuple[BlockStore, list[Labels]]:
    """Return the basins, numbered per block, and each block's lookup table of their stones."""
    grid, boxes = classes.grid, classes.grid.list_boxes()
    heights = BlockStore(classes.directory.with_name("heights"), grid, np.float32)
    targets = BlockStore(classes.directory.with_name("targets"), grid, np.int64)
    basins = BlockStore(classes.directory.with_name("basins"), grid, np.int32)
    sides = np.minimum(grid.block_shape + 2 * np.array(get_height_margins(spacing)), grid.shape)
    runner.map_tasks(
        partial(_ascend_block, classes, depth_scores, spacing, heights, targets),
        boxes,
        weight=5,
        max_local_threads=max(_MAX_OVERLAPPING_PIXELS // prod(sides.tolist()), 1),
    )
    results = runner.map_tasks(partial(_label_basins, heights, targets, basins), boxes, weight=4)
    for store in (heights, targets):
        store.delete_files()
    components = join_components([block for block, _ in results], grid)
    graph = _join_graphs([graph for _, graph in results], components.lookup_tables)
    del results
    stones = merge_into_stones(graph, components.sizes, spacing)
    return basins, [stones[table] for table in components.lookup_tables]


def _ascend_block(
    classes: BlockStore,
    depth_scores: BlockStore,
    spacing: Floats,
    heights: BlockStore,
    targets: BlockStore,
    box: Box,
) -> None:
    """Write a block's heights, and the target of each stone pixel.

    A target is 1 + the flat index of the pixel's maximum, or of its path's first pixel in another
    block. It is 0 for other pixels.
    """
    grid = classes.grid
    ascent_box = grid.clip_box(expand_box(box, [1] * len(box)))
    outer_box = expand_box(ascent_box, get_height_margins(spacing))
    is_stone, inner = classes[outer_box] == STONE, locate_box(ascent_box, outer_box)
    block_heights = pad_image(compute_heights(is_stone, depth_scores[outer_box], spacing)[inner])
    padded_box = tuple(slice(side.start - 1, side.stop + 1) for side in ascent_box)
    core, is_halo = locate_box(box, padded_box), np.ones(block_heights.shape, bool)
    is_halo[core] = False
    maxima = find_maxima(pad_image(is_stone[inner]), block_heights, spacing, is_halo)
    runs = find_runs(maxima[core], len(box))
    points = np.add(np.unravel_index(runs.values, maxima.shape), [[s.start] for s in padded_box])
    heights.write_block(box, block_heights[core])
    targets.write_block(box, paint_runs(runs, np.ravel_multi_index(tuple(points), grid.shape) + 1))


def _label_basins(
    heights: BlockStore, targets: BlockStore, basins: BlockStore, box: Box
) -> tuple[BlockComponents, BasinGraph]:
    outer_box = add_shared_layer(box, basins.grid)
    runs = find_runs(targets[outer_box], len(box))
    maxima = paint_runs(runs, _follow_targets(targets, runs.values))
    labels, components = label_block(maxima, box, basins.grid)
    del maxima
    basins.write_block(box, remove_shared_layer(labels, box))
    labels, block_heights = pad_image(labels), pad_image(heights[outer_box])
    is_stone = (labels > 0).view(np.uint8)
    graph = BasinGraph.from_basins(is_stone, block_heights, labels, len(components.sizes))
    # The copies free the unused capacity of the lists.
    return components, BasinGraph(graph.peaks, graph.pairs.copy(), graph.saddles.copy())


def _follow_targets(targets: BlockStore, starts: Integers) -> Integers:
    """Return the maximum that each target leads to, which is its own target."""
    current, inverse = np.unique(starts, return_inverse=True)
    active = np.arange(len(current))
    while len(active):
        following = targets.read_points(current[active] - 1)
        has_moved = following != current[active]
        current[active], active = following, active[has_moved]
    return current[inverse]


def _join_graphs(graphs: list[BasinGraph], lookup_tables: list[Labels]) -> BasinGraph:
    """Return the graph of the whole image, given the image's basin for each one of a block."""
    basins = np.concatenate(lookup_tables)
    peaks = np.zeros(basins.max() + 1, np.float32)
    np.maximum.at(peaks, basins, np.concatenate([graph.peaks for graph in graphs]))
    pairs = [
        np.sort(table[g.pairs], axis=1) for g, table in zip(graphs, lookup_tables, strict=True)
    ]
    return BasinGraph(peaks, np.concatenate(pairs), np.concatenate([g.saddles for g in graphs]))
