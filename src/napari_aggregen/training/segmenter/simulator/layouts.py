"""Periodic arrangements of stones, and random plane sections through them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation
from skimage.draw import polygon
from skimage.segmentation import expand_labels

from napari_aggregen._core.defaults import STONE_PRESETS
from napari_aggregen._core.jit import compile_kernel
from napari_aggregen.mesostructure.grading import fuller
from napari_aggregen.mesostructure.packing.config import GradingConfig, PackingConfig
from napari_aggregen.mesostructure.pipeline import pack_stones
from napari_aggregen.segmentation.learned.scale import measure_stone_size
from napari_aggregen.training.segmenter.simulator.random_fields import (
    create_random_field,
    sample_log_uniform,
)

_SIDES = {2: 640, 3: 160}
_MAX_DIAMETERS = {2: (70, 130), 3: (44, 64)}
_MAX_FRACTIONS = {2: 0.66, 3: 0.54}
_PLACEMENT_ATTEMPTS = 40


@dataclass(frozen=True)
class Layout:
    """A periodic label image, with a first axis of length 1 if it is 2D."""

    labels: NDArray[np.uint16]
    stone_size: float
    """That of a plane section, as in `measure_stone_size`."""

    def sample_section(
        self, rng: np.random.Generator, side: int, stone_size: float, thickness: float = 0.0
    ) -> NDArray[np.uint16]:
        """Return the labels of a random, slightly distorted square section.

        `stone_size` and `thickness` are in its pixels. Odd rows and columns are displaced out of
        the plane by `thickness`, so that their mean shows the partial volume effect.
        """
        if len(self.labels) > 1:
            rotation = Rotation.random(rng=rng).as_matrix()
        else:
            rotation = Rotation.from_euler("x", rng.uniform(0, 2 * np.pi)).as_matrix()
        stretch = sample_log_uniform(rng, 0.85, 1.18)
        axes = rotation * [thickness, stretch, 1 / stretch] * self.stone_size / stone_size
        amplitude = rng.uniform(0, 0.03) * stone_size
        field = create_random_field(rng, side, max(0.4 * stone_size, 12))
        warp = np.stack([field, field.T[::-1]])
        origin = rng.uniform(0, self.labels.shape) + 1024 * np.array(self.labels.shape)
        return _sample_plane(self.labels, origin, axes, warp * np.float32(amplitude))


def create_layout(seed: int, index: int) -> Layout:
    """Return a 3D pack, a 2D pack or an arrangement of polygons, depending on `index`."""
    rng = np.random.default_rng([seed, index])
    labels = _place_polygons(rng) if index % 4 == 3 else _pack_presets(rng, 2 if index % 4 else 3)
    # Packed stones never touch, whereas real ones do.
    if rng.random() < 0.6:
        labels = expand_labels(labels, rng.uniform(1, 2.5 if labels.ndim == 2 else 1.5))
    labels = labels.astype(np.uint16).reshape(-1, *labels.shape[-2:])
    return Layout(labels, measure_stone_size(labels[::8]))


def _pack_presets(rng: np.random.Generator, ndim: int) -> NDArray[Any]:
    max_diameter = rng.uniform(*_MAX_DIAMETERS[ndim])
    min_diameter = max_diameter / sample_log_uniform(rng, 2.5, 12 if ndim == 2 else 8)
    config = PackingConfig(
        size=(_SIDES[ndim],) * ndim,
        spacing=(1.0,) * ndim,
        fraction=_MAX_FRACTIONS[ndim] * rng.uniform(0.5, 1),
        grading=GradingConfig.from_argument(fuller(min_diameter, max_diameter)),
        periodic=True,
        seed=int(rng.integers(2**31)),
    )
    preset = str(rng.choice(list(STONE_PRESETS), p=[0.4, 0.48, 0.12]))
    return pack_stones(preset, config, None, "cpu", False).labels


def _place_polygons(rng: np.random.Generator) -> NDArray[Any]:
    """Return convex polygons, since generated stones lack straight faces and sharp corners."""
    side, max_diameter = _SIDES[2], rng.uniform(*_MAX_DIAMETERS[2])
    labels = np.zeros((side, side), np.uint16)
    diameters = max_diameter * rng.uniform(rng.uniform(0.02, 0.1), 1, 4000) ** -0.7
    diameters *= max_diameter / diameters.max()
    is_needed = np.cumsum(0.45 * diameters**2) < rng.uniform(0.35, 0.7) * labels.size
    for label, diameter in enumerate(np.sort(diameters[is_needed])[::-1], 1):
        angles = rng.uniform(0, 2 * np.pi, rng.integers(6, 14))
        points = np.exp(1j * angles) * rng.uniform(0.75, 1.1, len(angles)) * diameter / 2
        points = (points.real + 1j * points.imag * rng.uniform(0.4, 1)) * np.exp(1j * angles[0])
        vertices = np.column_stack([points.real, points.imag]) + diameter
        rows, columns = polygon(*vertices[ConvexHull(vertices).vertices].T)
        for row, column in rng.integers(side, size=(_PLACEMENT_ATTEMPTS, 2)):
            indices = (rows + row) % side, (columns + column) % side
            if np.count_nonzero(existing := labels[indices]) <= 0.02 * len(rows):
                labels[indices] = np.where(existing, existing, label)
                break
    return labels


@compile_kernel(fastmath=True, error_model="numpy")
def _sample_plane(
    labels: NDArray[np.uint16], origin: NDArray[Any], axes: NDArray[Any], warp: NDArray[Any]
) -> NDArray[np.uint16]:
    """Give each pixel the label with the largest trilinear weight, which smooths the outlines."""
    section = np.empty((warp.shape[1], warp.shape[2]), np.uint16)
    candidates, weights = np.empty(8, np.uint16), np.empty(8)
    depth, height, width = labels.shape
    for row in range(section.shape[0]):
        for column in range(section.shape[1]):
            u, v, w = (
                row % 2 - column % 2,
                row + warp[0, row, column],
                column + warp[1, row, column],
            )
            z0, z1, dz = _wrap(origin[0] + axes[0, 0] * u + axes[0, 1] * v + axes[0, 2] * w, depth)
            y0, y1, dy = _wrap(origin[1] + axes[1, 0] * u + axes[1, 1] * v + axes[1, 2] * w, height)
            x0, x1, dx = _wrap(origin[2] + axes[2, 0] * u + axes[2, 1] * v + axes[2, 2] * w, width)
            best, is_uniform = labels[z0, y0, x0], True
            for corner in range(8):
                label = labels[
                    z1 if corner & 4 else z0, y1 if corner & 2 else y0, x1 if corner & 1 else x0
                ]
                candidates[corner] = label
                is_uniform &= label == best
            if not is_uniform:
                for corner in range(8):
                    weight = (dz if corner & 4 else 1 - dz) * (dy if corner & 2 else 1 - dy)
                    weights[corner] = weight * (dx if corner & 1 else 1 - dx)
                best = _select_majority(candidates, weights)
            section[row, column] = best
    return section


@compile_kernel(inline="always")
def _wrap(position: float, length: int) -> tuple[int, int, float]:
    """Return the periodic indices on both sides of a positive position, and its fractional part."""
    floor = int(position)
    index = floor - length * int((floor + 0.5) * (1 / length))
    return index, index + 1 if index + 1 < length else 0, position - floor


@compile_kernel(inline="always")
def _select_majority(candidates: NDArray[np.uint16], weights: NDArray[Any]) -> int:
    best, best_weight = candidates[0], 0.0
    for index in range(8):
        weight = 0.0
        for other in range(8):
            weight += weights[other] if candidates[other] == candidates[index] else 0.0
        if weight > 0.5:
            return candidates[index]
        if weight > best_weight:
            best, best_weight = candidates[index], weight
    return best
