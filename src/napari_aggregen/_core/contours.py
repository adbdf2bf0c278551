"""Draws the contours of a Labels layer, about ten times faster than napari's scipy filters."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

_BLOCK_PIXELS = 2**17
"""The pixels per block of rows, so that all passes over a block run in the CPU's cache."""


def set_contour_width(layer: Any, width: int) -> None:
    """Set `layer.contour`, and replace the method by which this layer computes its contours.

    napari calls that method on the GUI thread, on the whole slice, whenever the layer is added,
    moved or sliced. If napari renames the method, it uses its own again.
    """

    def calculate_contour(labels: NDArray[Any], region: tuple[slice, ...]) -> NDArray[Any] | None:
        if layer.contour < 1 or labels.ndim != 2:  # napari fills the labels in its 3D view
            return None
        return compute_contours(labels, region, layer.contour, layer.colormap.background_value)

    layer._calculate_contour = calculate_contour
    if width != layer.contour:
        layer.contour = width


def compute_contours(
    labels: NDArray[Any], region: tuple[slice, ...], width: int, background: int
) -> NDArray[Any]:
    """Return the 2D `labels[region]`, with `background` where napari draws no contour of `width`.

    That is where the dilation by a cross equals the erosion by a diamond of radius `width`.
    """
    rows, columns = (range(length)[part] for length, part in zip(labels.shape, region, strict=True))
    contours = np.array(labels[region])
    left, block_height = max(columns.start - width, 0), _BLOCK_PIXELS // (len(columns) + 1)
    block_height = max(block_height, 8 * width)
    for start in range(0, len(rows), block_height):
        block_rows = rows[start : start + block_height]
        top = max(block_rows.start - width, 0)
        eroded = block = labels[top : block_rows.stop + width, left : columns.stop + width]
        for _ in range(width):
            eroded = _filter_by_cross(eroded, np.minimum)
        is_flat = _filter_by_cross(block, np.maximum) == eroded
        is_flat = is_flat[block_rows.start - top :, columns.start - left :]
        target = contours[start : start + block_height]
        np.copyto(target, background, "unsafe", is_flat[: len(block_rows), : len(columns)])
    return contours


def _filter_by_cross(image: NDArray[Any], combine: Callable[..., Any]) -> NDArray[Any]:
    """Return each pixel combined with its four neighbours, as far as `image` has them."""
    result = np.array(image)
    for source, target in ((image, result), (image.T, result.T)):
        combine(target[1:], source[:-1], out=target[1:])
        combine(target[:-1], source[1:], out=target[:-1])
    return result
