"""Converts scores to classes and to one label per stone. `chunked/` applies the same rules."""

from collections.abc import Callable
from dataclasses import dataclass
from math import ceil

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from napari_aggregen._core.typing import Floats, Integers
from napari_aggregen.models.segmenter import CLASS_COUNT, DEPTH, MORTAR, OUTSIDE, PORE, STONE
from napari_aggregen.segmentation.classical.components import (
    Labels,
    Mask,
    get_border_pixels,
    label_components,
)
from napari_aggregen.segmentation.classical.distance import compute_distance_map
from napari_aggregen.segmentation.classical.watershed import (
    BasinGraph,
    Heights,
    StepCallback,
    label_basins,
)
from napari_aggregen.segmentation.learned.scores import SCORE_SCALE, Scores

Classes = NDArray[np.uint8]
"""The class of each pixel, as the network numbers them."""

# Lengths are in the network's pixels.
_MAX_PORE_SIDE = 60
_MIN_STONE_SIDE = 4.0
_MAX_DISTANCE = 12.0
_DISTANCE_EXPONENT = 0.5
_SADDLE_RATIO, _SADDLE_TOLERANCE = 0.8, 0.1
_MIN_PEAK_HEIGHT = 1.0
"""A region that is nowhere this high is a doubtful speck."""
_MIN_SPECIMEN_RATIO = 0.01
"""A solid component under this fraction of the largest one is debris, or part of a mount."""
_DEPTH_OF_SCORE = expit(np.arange(256).astype(np.int8) / SCORE_SCALE).astype(np.float32)


def select_classes(scores: Scores) -> Classes:
    """Return the class with the highest score at each pixel."""
    classes, best = np.zeros(scores.shape[1:], np.uint8), scores[0].copy()
    for index in range(1, CLASS_COUNT):
        np.putmask(classes, scores[index] > best, index)
        np.maximum(best, scores[index], out=best)
    return classes


@dataclass(frozen=True)
class ComponentRule:
    """Assigns `new_class` to some of the connected components of a mask."""

    select_pixels: Callable[[Classes], Mask]
    select_components: Callable[[Integers, Mask, Floats], Mask]
    """Takes each component's pixel count, whether it is at the image border, and the spacing."""
    new_class: int


def _select_air(classes: Classes) -> Mask:
    return np.equal(classes, OUTSIDE)


def _select_specimen(classes: Classes) -> Mask:
    return np.not_equal(classes, OUTSIDE)


def _select_pores(sizes: Integers, touches_border: Mask, spacing: Floats) -> Mask:
    return (sizes > 0) & (sizes < np.prod(_MAX_PORE_SIDE / spacing)) & ~touches_border


def _select_debris(sizes: Integers, _touches_border: Mask, _spacing: Floats) -> Mask:
    return np.less(sizes, _MIN_SPECIMEN_RATIO * sizes.max())


OUTSIDE_RULES = (
    ComponentRule(_select_air, _select_pores, PORE),
    ComponentRule(_select_specimen, _select_debris, OUTSIDE),
)
"""What depends on connectivity, which the network cannot see. They apply in this order."""


def correct_outside(classes: Classes, spacing: Floats) -> None:
    """Apply `OUTSIDE_RULES` in place. `spacing` is in the network's pixels."""
    if not _select_air(classes).any():
        return
    for rule in OUTSIDE_RULES:
        components, sizes = label_components(rule.select_pixels(classes))
        touches_border = np.zeros(len(sizes), bool)
        touches_border[get_border_pixels(components)] = True
        classes[rule.select_components(sizes, touches_border, spacing)[components]] = rule.new_class


def compute_heights(is_stone: Mask, depth_scores: NDArray[np.int8], spacing: Floats) -> Heights:
    """Return the heights of the watershed. A pixel depends only on those in `get_height_margins`.

    They are the product of the predicted depth and a power of the distance to the mortar, so that
    a faint contact and a slight neck together split two stones.
    """
    heights = compute_distance_map(is_stone, spacing)
    np.minimum(heights, _MAX_DISTANCE, out=heights)
    heights **= _DISTANCE_EXPONENT
    heights *= _DEPTH_OF_SCORE[depth_scores.view(np.uint8)]
    return heights


def get_height_margins(spacing: Floats) -> list[int]:
    """Return, per axis, the number of pixels around a block that affect its `compute_heights`."""
    return [ceil(_MAX_DISTANCE / size) for size in spacing]


def merge_into_stones(graph: BasinGraph, basin_sizes: Integers, spacing: Floats) -> Labels:
    """Return the stone of each basin, from 1 without gaps, or 0 for a speck."""
    stones = graph.merge_basins(_SADDLE_RATIO, _SADDLE_TOLERANCE)
    is_kept = np.bincount(stones, basin_sizes) >= np.prod((_MIN_STONE_SIDE / spacing).clip(1))
    is_kept &= np.bincount(stones, graph.peaks >= _MIN_PEAK_HEIGHT) > 0
    return (is_kept.cumsum() * is_kept).astype(np.int32)[stones]


def remove_specks(classes: Classes, labels: Labels) -> None:
    """Set the stone pixels without a label to mortar, in place."""
    classes[(classes == STONE) & (labels == 0)] = MORTAR


def label_stones(
    classes: Classes, scores: Scores, spacing: Floats, on_step: StepCallback = lambda: None
) -> Labels:
    """Return the stones, and set specks in `classes` to mortar. `spacing` is in network pixels."""
    is_stone = classes == STONE
    basins, sizes, graph = label_basins(
        is_stone, compute_heights(is_stone, scores[DEPTH], spacing), spacing, on_step
    )
    labels = merge_into_stones(graph, sizes, spacing)[basins]
    remove_specks(classes, labels)
    return labels
