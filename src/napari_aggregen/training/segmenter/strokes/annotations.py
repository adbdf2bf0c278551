"""Validates annotations, and reads the planes of a scan that have strokes."""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_aggregen._core.scan import Scan, as_scan
from napari_aggregen._core.typing import Floats, Integers
from napari_aggregen.models.segmenter import CLASS_COUNT, MORTAR, OUTSIDE, PORE, STEEL, STONE

_CLASS_OF_ANNOTATION = np.array([-1, STONE, MORTAR, PORE, OUTSIDE, STEEL])
_LEGEND = "0 (unpainted), 1 (stone), 2 (mortar), 3 (pore), 4 (outside) or 5 (steel)"
_MAX_PLANE_COUNT, _MAX_TOTAL_PIXELS = 16, 2**24
_MAX_PLANE_PIXELS = 2**26
_SLAB_PIXELS = 2**24


@dataclass(frozen=True)
class Strokes:
    """The annotated pixels of a stack of planes."""

    shape: tuple[int, ...]
    """(planes, rows, columns)."""
    indices: tuple[Integers, ...]
    """The plane, row and column of each pixel."""
    classes: Integers
    """The class of each pixel, as the network numbers them."""

    @property
    def weights(self) -> Floats:
        """The weight of each pixel, with a sum of 1. Rarely painted classes weigh more."""
        weights: Floats = np.bincount(self.classes)[self.classes].astype(float) ** -0.5
        return weights / weights.sum()

    def resample(self, plane_shape: tuple[int, ...]) -> "Strokes":
        """Return the same strokes on planes that were resampled to `plane_shape`."""
        shape = (self.shape[0], *plane_shape)
        indices = tuple(
            ((index + 0.5) * new / old).astype(np.int64)
            for index, old, new in zip(self.indices, self.shape, shape, strict=True)
        )
        return Strokes(shape, indices, self.classes)


def read_annotated_planes(
    scan: Scan, annotations: Any, on_step: Callable[[], None]
) -> tuple[NDArray[Any], Floats, Strokes]:
    """Return the painted (planes, rows, columns[, channels]), their spacing and the strokes."""
    data = _get_annotation_data(scan, annotations)
    # The planes of a stack are not connected, so it has no side planes.
    axis_count = 3 if scan.ndim == 3 and scan.grid.is_complete and not scan.gaps else 1
    if scan.ndim == 2:
        _check_plane_size(scan.shape)
        values, axis = _validate_values(np.asarray(data)[None]), 0
        _check_classes(np.isin([1, 2], values))
        planes = np.asarray(scan.data)[None]
    else:
        _check_plane_size(scan.shape[1:])
        axis, indices = _select_planes(_count_annotations(data, axis_count, on_step), scan.shape)
        values, planes = (
            np.stack([np.asarray(array[(*(slice(None),) * axis, index)]) for index in indices])
            for array in (data, scan.data)
        )
    painted = np.nonzero(values)
    strokes = Strokes(values.shape, painted, _CLASS_OF_ANNOTATION[values[painted].astype(int)])
    return planes, np.delete(np.r_[1.0, scan.spacing][-3:], axis), strokes


def _get_annotation_data(scan: Scan, annotations: Any) -> Any:
    if annotations is None or np.isscalar(annotations):
        raise TypeError(
            f"annotations must be an array or a Labels layer of shape {scan.shape}, "
            f"got {annotations!r}."
        )
    data = as_scan(annotations, stack=True).data
    if scan.gaps and tuple(data.shape) == scan.placement.shape:
        data = data[list(scan.gaps.slice_indices)]
    if tuple(data.shape) != scan.shape:
        raise ValueError(
            f"annotations must have the spatial shape of scan, {scan.shape}, "
            f"got {tuple(data.shape)}."
        )
    return data


def _check_plane_size(shape: tuple[int, ...]) -> None:
    if prod(shape) > _MAX_PLANE_PIXELS:
        raise ValueError(
            f"A slice of shape {shape} exceeds the limit of {_MAX_PLANE_PIXELS:,} pixels for "
            "training a segmenter. Crop scan and annotations; the model applies to the whole scan."
        )


def _validate_values(values: NDArray[Any]) -> NDArray[Any]:
    painted = values[values != 0]
    if (invalid := painted[~np.isin(painted, range(1, CLASS_COUNT + 1))]).size:
        raise ValueError(f"annotations must hold {_LEGEND}, got the value {invalid[0]}.")
    return values


def _check_classes(is_painted: NDArray[np.bool_]) -> None:
    """Raise a ValueError unless both of (stone, mortar) are painted."""
    if not is_painted.all():
        raise ValueError(
            f"annotations has no pixel of {'mortar (2)' if is_painted[0] else 'stone (1)'}. "
            "Paint some stones with 1 and some mortar with 2."
        )


def _count_annotations(data: Any, axis_count: int, on_step: Callable[[], None]) -> list[Integers]:
    """Return for each axis the (planes, annotation values 1 to 5) pixel counts."""
    counts = [np.zeros((length, CLASS_COUNT), np.int64) for length in data.shape[:axis_count]]
    thickness = max(_SLAB_PIXELS // max(prod(data.shape[1:]), 1), 1)
    for start in range(0, data.shape[0], thickness):
        slab = np.asarray(data[start : start + thickness])
        planes, rows, columns = np.nonzero(slab)
        values = _validate_values(slab[planes, rows, columns]).astype(int)
        for axis_counts, indices in zip(counts, (planes + start, rows, columns), strict=False):
            np.add.at(axis_counts, (indices, values - 1), 1)
        on_step()
    _check_classes(counts[0].sum(axis=0)[:2] > 0)
    return counts


def _select_planes(counts: list[Integers], shape: tuple[int, ...]) -> tuple[int, list[int]]:
    """Return the axis and the indices of the fewest parallel planes that hold the most strokes."""
    selections = []
    for axis, axis_counts in enumerate(counts):
        max_count = min(_MAX_TOTAL_PIXELS * shape[axis] // prod(shape), _MAX_PLANE_COUNT)
        indices = select_most_painted(axis_counts, max_count)
        coverage = (axis_counts[indices].sum(axis=0) / axis_counts.sum(axis=0).clip(1)).sum()
        selections.append((-round(float(coverage), 1), len(indices), axis, indices.tolist()))
    return min(selections)[2:]


def select_most_painted(counts: Integers, max_count: int) -> Integers:
    """Return the sorted indices of the regions to keep, from (regions, classes) pixel counts.

    The best region of each painted class is kept even beyond `max_count`.
    """
    fractions = counts / counts.sum(axis=0).clip(1)
    required = np.unique(fractions.argmax(axis=0)[fractions.any(axis=0)])
    priorities = fractions.sum(axis=1)
    priorities[required] += CLASS_COUNT
    indices = np.argsort(-priorities, kind="stable")[: max(max_count, len(required))]
    return np.sort(indices[priorities[indices] > 0])
