"""A click or a drawn line, and the stones under it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from napari_aggregen._core.typing import Floats, Integers

_SAMPLE_STEP = 0.5
_END_LABEL_WEIGHT = 0.25


@dataclass(frozen=True)
class Stroke:
    """A polyline in an image's pixel coordinates. A click has one point."""

    points: Floats
    """With shape (point_count, ndim)."""
    direction: Floats | None = None
    """The view direction, which only a volume has."""
    is_projected: bool = False
    """Whether the points stand for rays along `direction`, instead of pixels of one slice."""

    def sample_points(self) -> Floats:
        """Return points along the polyline, at most `_SAMPLE_STEP` pixels apart."""
        distances = np.r_[0, np.linalg.norm(np.diff(self.points, axis=0), axis=1).cumsum()]
        samples = np.linspace(0, distances[-1], int(np.ceil(distances[-1] / _SAMPLE_STEP)) + 1)
        return np.column_stack([np.interp(samples, distances, axis) for axis in self.points.T])

    def trace_pixels(self, point: Floats, shape: tuple[int, ...]) -> Integers:
        """Return the pixels under `point` that are inside `shape`, from front to back."""
        points = point[None]
        if self.is_projected and self.direction is not None:
            direction = self.direction / np.linalg.norm(self.direction)
            center, radius = (np.array(shape) - 1) / 2, np.linalg.norm(shape) / 2
            offsets = np.arange(-radius, radius, _SAMPLE_STEP) + (center - point) @ direction
            points = point + offsets[:, None] * direction
        pixels = np.rint(points).astype(np.int64)
        return pixels[((pixels >= 0) & (pixels < shape)).all(axis=1)]


def pick_stone(labels: Any, stroke: Stroke) -> tuple[int, Integers]:
    """Return the label that `stroke` aims at, and one of its pixels under the stroke.

    A line often overshoots into neighbours, so its middle and the stones that it crosses
    completely have the most weight. A ValueError is raised if it hits no stone.
    """
    points = stroke.sample_points()
    hit_labels, hit_pixels = np.zeros(len(points), labels.dtype), np.zeros(points.shape, np.int64)
    for index, point in enumerate(points):
        pixels = stroke.trace_pixels(point, labels.shape)
        # A lazy array needs `vindex` to index single pixels.
        values = np.asarray(getattr(labels, "vindex", labels)[tuple(pixels.T)])
        for first in np.flatnonzero(values)[:1]:
            hit_labels[index], hit_pixels[index] = values[first], pixels[first]
    if not hit_labels.any():
        raise ValueError(f"There is no stone under the {'line' if len(points) > 1 else 'cursor'}.")
    weights = np.bartlett(len(points) + 2)[1:-1] * (hit_labels != 0)
    weights[np.isin(hit_labels, hit_labels[[0, -1]])] *= _END_LABEL_WEIGHT
    candidates, inverse = np.unique(hit_labels, return_inverse=True)
    label = candidates[np.bincount(inverse, weights).argmax()]
    return int(label), hit_pixels[np.argmax(weights * (hit_labels == label))]
