"""Splits fused stones at their necks, by a watershed of the distance map."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_aggregen._core.typing import Floats, Integers
from napari_aggregen.segmentation.classical._kernels import (
    compress_paths,
    find_ascent_steps,
    find_saddles,
    merge_basins,
)
from napari_aggregen.segmentation.classical.components import (
    Labels,
    Mask,
    compute_compactness,
    label_components,
)
from napari_aggregen.segmentation.classical.distance import compute_distance_map

Heights = NDArray[np.float32]
StepCallback = Callable[[], None]
"""Called between the steps of a computation. It may raise to cancel."""
DEFAULT_NECK_RATIO = 0.75
_SADDLE_TOLERANCE = 0.9
"""A saddle less than this many pixels below its peak may be a discretisation artefact."""


@dataclass(frozen=True)
class BasinGraph:
    """The basins of a watershed and the saddles between them. Basin 0 is the background."""

    peaks: Heights
    """The maximum height of each basin."""
    pairs: Labels
    """Of shape (saddles, 2): face-adjacent basins, the lower id first. A pair may be repeated."""
    saddles: Heights

    @classmethod
    def from_basins(
        cls, ids: NDArray[Any], heights: Heights, basins: Labels, basin_count: int
    ) -> "BasinGraph":
        """Build the graph of images that are padded by `pad_image`."""
        peaks, capacity, pairs = np.zeros(basin_count, np.float32), 0, np.zeros((0, 2), np.int32)
        while len(pairs) == capacity:
            capacity = 2 * capacity + 8 * basin_count
            pairs, saddles = find_saddles(
                ids.ravel(), basins.ravel(), heights.ravel(), _get_strides(ids), peaks, capacity
            )
        return cls(peaks, pairs, saddles)

    def merge_basins(self, saddle_ratio: float, tolerance: float) -> Labels:
        """Return each basin's label, from 1 without gaps, as the kernel `merge_basins` joins them.

        Equal saddles are taken in the order of their basins, so the order of `pairs` has no effect.
        """
        order = np.argsort(self.pairs[:, 0].astype(np.int64) << 32 | self.pairs[:, 1])
        order = order[np.argsort(-self.saddles[order], kind="stable")]
        pairs, saddles = self.pairs[order], self.saddles[order]
        roots = merge_basins(self.peaks, pairs, saddles, saddle_ratio, tolerance)
        return np.unique(roots, return_inverse=True)[1].astype(np.int32)


def split_at_necks(
    ids: NDArray[Any], neck_ratio: float, spacing: Floats, on_step: StepCallback = lambda: None
) -> Labels:
    """Label the connected components of a mask or label image, split at their necks.

    A neck is narrower than `neck_ratio` times the thinner of its two sides. Each resulting label
    is face-connected.
    """
    if not neck_ratio:
        return label_components(ids)[0]
    spacing = spacing / spacing.min()
    tolerance = _SADDLE_TOLERANCE * spacing.max()
    basins, _, graph = label_basins(ids, compute_distance_map(ids, spacing), spacing, on_step)
    return graph.merge_basins(neck_ratio, tolerance)[basins]


def label_basins(
    ids: NDArray[Any], heights: Heights, spacing: Floats, on_step: StepCallback
) -> tuple[Labels, Integers, BasinGraph]:
    """Return the basins, numbered by their first pixel, and their pixel counts and graph."""
    ids, heights = pad_image(ids), pad_image(heights)
    on_step()
    # The ascent takes diagonal steps, so the pixels of one maximum need not be face-connected.
    basins, sizes = label_components(find_maxima(ids, heights, spacing))
    on_step()
    graph = BasinGraph.from_basins(ids, heights, basins, len(sizes))
    on_step()
    return basins[(slice(1, -1),) * ids.ndim], sizes, graph


def pad_image(image: NDArray[Any]) -> NDArray[Any]:
    """Return a C-contiguous copy with a border of one zero, as the kernels require."""
    return np.pad(np.ascontiguousarray(image.view(np.uint8) if image.dtype == bool else image), 1)


def find_maxima(
    ids: NDArray[Any], heights: Heights, spacing: Floats, is_terminal: Mask | None = None
) -> NDArray[np.int32]:
    """Return the flat index of the local maximum that each pixel reaches by steepest ascent.

    The images are padded by `pad_image`. A path also ends at a pixel of `is_terminal`. The
    background has the index 0.
    """
    directions = np.array([step for step in product((-1, 0, 1), repeat=ids.ndim) if any(step)])
    inverse_lengths = (1 / np.linalg.norm(directions * spacing, axis=1)).astype(np.float32)
    offsets = directions @ _get_strides(ids)
    targets = find_ascent_steps(ids.ravel(), heights.ravel(), offsets, inverse_lengths)
    if is_terminal is not None:
        terminals = np.flatnonzero(is_terminal & (ids != 0))
        targets[terminals] = terminals
    compress_paths(targets)
    return targets.reshape(ids.shape)


def _get_strides(image: NDArray[Any]) -> Integers:
    return np.cumprod([1, *image.shape[:0:-1]])[::-1].copy()


def compute_split_compactness(plane: Mask) -> float:
    """Return the compactness of a 2D mask after splitting at the default neck ratio."""
    return compute_compactness(split_at_necks(plane, DEFAULT_NECK_RATIO, np.ones(2)))
