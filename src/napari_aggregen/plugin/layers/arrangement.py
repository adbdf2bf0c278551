"""Positions result layers, in the layer list and in world coordinates."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from napari.layers import Image, Labels

from napari_aggregen._core.layer_grid import assign_layer_grid, read_layer_grid
from napari_aggregen._core.units import get_unit_factor, is_length
from napari_aggregen.plugin.layers.camera import get_world_extent, zoom_to_layer
from napari_aggregen.plugin.state.layer_tracker import OVERLAY_KEY, preserve_layer_selection
from napari_aggregen.plugin.state.slicing import get_unit_factors

ON_TOP = "on top"
"""The value of `layer.metadata[OVERLAY_KEY]` for a stone's outline, which results stay below."""
_GAP_FRACTION = 0.05


def is_stone_outline(layer: Any) -> bool:
    """Return whether a layer is the outline or the surface of one stone."""
    return bool(layer.metadata.get(OVERLAY_KEY) == ON_TOP)


def move_below_outlines(viewer: Any) -> None:
    """Move the top layer below the stone outlines that are directly under it."""
    layers = viewer.layers
    index = len(layers) - 1
    while index and is_stone_outline(layers[index - 1]):
        index -= 1
    if index < len(layers) - 1:
        with preserve_layer_selection(viewer):
            layers.move(len(layers) - 1, index)


def append_layer(viewer: Any, layer: Any) -> None:
    """Add a layer at the top, without changing the layer selection."""
    with preserve_layer_selection(viewer):
        # Activating the layer and then the previous one would update all controls twice.
        viewer.layers._activate_on_insert = not viewer.layers.selection
        try:
            viewer.add_layer(layer)
        finally:
            viewer.layers._activate_on_insert = True


def insert_layer(viewer: Any, layer: Any) -> None:
    """Add a layer below the stone outlines, without changing the layer selection."""
    append_layer(viewer, layer)
    move_below_outlines(viewer)


def insert_layers(viewer: Any, layers: list[Any]) -> Iterator[None]:
    """Insert those of `layers` that the viewer lacks, and yield before each: it takes 0.2 s."""
    for layer in layers:
        if layer not in viewer.layers:
            yield
            insert_layer(viewer, layer)


def place_beside_layers(viewer: Any, layers: list[Any]) -> None:
    """Run all steps of `place_beside_in_steps` at once."""
    for _ in place_beside_in_steps(viewer, layers):
        pass


def place_beside_in_steps(viewer: Any, layers: list[Any]) -> Iterator[None]:
    """Shift `layers` along x, by one offset, to the right of all others, and zoom to the first.

    If all other layers are in pixels, so are `layers` afterwards: napari cannot mix pixels with
    lengths. Their pixel size is kept, as one that was typed. Layers that are not in the viewer
    are added after that conversion, which avoids napari's warning about inconsistent units.
    """
    others = [layer for layer in viewer.layers if layer not in layers]
    images = [layer for layer in others if isinstance(layer, Image | Labels)]
    images = [layer for layer in images if OVERLAY_KEY not in layer.metadata]
    if images and _has_length_unit(layers[0]) and not any(map(_has_length_unit, others)):
        factor = _compute_world_pixels_per_unit(layers[0], images)
        for layer in layers:
            _convert_to_pixels(layer, factor)
    if layers[0] not in viewer.layers:
        insert_layer(viewer, layers[0])  # this can change the viewer's units and axes
    bounds = np.ravel([get_world_extent(viewer, layer)[:, -1] for layer in others])
    if len(bounds := bounds[np.isfinite(bounds)]):  # the extent of an empty layer is NaN
        start = min(get_world_extent(viewer, layer)[0, -1] for layer in layers)
        offset = bounds.max() + _GAP_FRACTION * np.ptp(bounds) - start
        for layer in layers:
            shift = offset * get_unit_factors(viewer, layer) * np.eye(layer.ndim)[-1]
            # napari applies `affine` after `translate`.
            layer.translate = layer.translate + np.linalg.solve(layer.affine.linear_matrix, shift)
    zoom_to_layer(viewer, layers[0])
    yield from insert_layers(viewer, layers[1:])


def _has_length_unit(layer: Any) -> bool:
    return is_length(str(layer.units[-1]))


def _compute_world_pixels_per_unit(layer: Any, references: list[Any]) -> float:
    """Return the factor on `layer.scale` that matches the top reference with a typed pixel size.

    Without such a reference, a pixel of `layer` becomes one pixel of the world.
    """
    for reference in reversed(references):
        with suppress(ValueError):  # a sheared layer has no pixel size
            grid = read_layer_grid(reference, (reference.ndim - 2, reference.ndim - 1))
            if is_length(grid.unit):
                size = grid.spacing[-1] * get_unit_factor(grid.unit, str(layer.units[-1]))
                return float(abs(reference.scale[-1]) / size)
    return float(1 / abs(layer.scale[-1]))


def _convert_to_pixels(layer: Any, factor: float) -> None:
    axes = tuple(range(layer.ndim))[-3:]
    grid = read_layer_grid(layer, axes)
    factors = np.array([factor if is_length(str(unit)) else 1 for unit in layer.units])
    layer.scale, layer.translate = layer.scale * factors, layer.translate * factors
    layer.units = ("pixel",) * layer.ndim
    assign_layer_grid(layer, axes, grid)
