"""Reads the displayed part of a layer, and converts between viewer and layer coordinates."""

from typing import Any, Literal

import numpy as np

from napari_aggregen._core.placement import Placement
from napari_aggregen._core.scan import Scan, read_layer_scan
from napari_aggregen._core.typing import Floats, Integers
from napari_aggregen._core.units import get_unit_factor

Extent = Literal["slice", "stack", "volume"]
"""The displayed slice, every slice along the slider as 2D sections, or the 3D volume."""


def read_scan(viewer: Any, layer: Any, extent: Extent = "slice") -> Scan:
    """Return an extent of `layer` at the viewer's slider positions, with its calibration.

    Raises a ValueError if a slider is outside the layer.
    """
    axes = _get_scan_axes(viewer, layer, extent)
    index = world_to_index(viewer, layer, viewer.dims.point).tolist()
    shape = layer.level_shapes[0]
    if not all(0 <= index[axis] < shape[axis] for axis in range(layer.ndim) if axis not in axes):
        raise ValueError(
            f"{layer.name!r} has no slice at this slider position. Move the slider into the layer."
        )
    return read_layer_scan(layer, tuple(axes), tuple(index))


def has_multiple_slices(layer: Any) -> bool:
    """Return whether more than two of the layer's axes are longer than one pixel."""
    return bool((np.array(layer.level_shapes[0][: layer.ndim]) > 1).sum() > 2)


def get_unit_factors(viewer: Any, layer: Any) -> Floats:
    """Return the factors from the viewer's units to the layer's, which `world_to_data` omits."""
    units = zip((viewer.dims.units or layer.units)[-layer.ndim :], layer.units, strict=True)
    return np.array([get_unit_factor(str(source), str(target)) for source, target in units])


def world_to_index(viewer: Any, layer: Any, position: Any) -> Integers:
    """Return the index of the layer's pixel that is nearest to a world position."""
    return np.rint(world_to_data(viewer, layer, position)).astype(int)


def scan_to_world(viewer: Any, layer: Any, pixel: Floats, placement: Placement) -> Floats:
    """Return the world position of a scan's `pixel`. Other axes keep their slider positions."""
    position = np.array(viewer.dims.point)
    coordinates = world_to_data(viewer, layer, position)
    coordinates[placement.layer.axes] = pixel
    position[-layer.ndim :] = layer.data_to_world(coordinates) / get_unit_factors(viewer, layer)
    return position


def world_to_data(viewer: Any, layer: Any, position: Any) -> Floats:
    """Return a world position in the layer's pixel coordinates."""
    return np.array(layer.world_to_data(position[-layer.ndim :] * get_unit_factors(viewer, layer)))


def _get_scan_axes(viewer: Any, layer: Any, extent: Extent) -> list[int]:
    offset = viewer.dims.ndim - layer.ndim
    order = [axis - offset for axis in viewer.dims.order if axis >= offset]
    if extent == "volume":
        return sorted(order[-3:])
    return (order[-3:-2] if extent == "stack" else []) + sorted(order[-2:])
