"""The style that distinguishes generated stones from the originals below them."""

from math import isqrt, prod
from typing import Any

from napari_aggregen._core.contours import set_contour_width
from napari_aggregen.plugin.layers.colors import GENERATED_COLOR
from napari_aggregen.plugin.layers.overlays import compute_line_width

_MAX_CONTOUR_COST = 2 * 10**8
"""Pixels times the squared width. For a copy of the layer, napari erodes for a second at this."""


def apply_outline_style(layer: Any) -> None:
    """Draw a Labels layer in `GENERATED_COLOR`: as outlines in the 2D view, filled in 3D."""
    layer.colormap, layer.opacity = ["transparent", GENERATED_COLOR], 1
    shape = layer.data.shape[-2:]
    max_width = max(isqrt(_MAX_CONTOUR_COST // prod(shape)), 1)
    set_contour_width(layer, min(round(compute_line_width(shape)), max_width))
