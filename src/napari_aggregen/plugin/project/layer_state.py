"""Converts a napari layer to plain values, and back."""

from enum import Enum
from inspect import signature
from operator import attrgetter
from typing import Any

import numpy as np
from napari import layers
from napari.utils.colormaps import CyclicLabelColormap, DirectLabelColormap

from napari_aggregen._core.contours import set_contour_width

_LAYER_CLASSES = {
    name.lower(): getattr(layers, name)
    for name in ("Image", "Labels", "Points", "Shapes", "Surface", "Tracks", "Vectors")
}
_OMITTED_OPTIONS = "metadata", "properties", "property_choices"
"""The metadata is stored by entry, and the others are older forms of `features`."""
_ATTRIBUTES = (
    *("contrast_limits_range", "contrast_limits", "colorbar.visible", "bounding_box.visible"),
    *("contour", "brush_size", "selected_label", "show_selected_label", "preserve_labels"),
    *("contiguous", "n_edit_dimensions", "editable", "locked"),
)
"""What the constructors do not take. A layer has only some of them."""
_COLOR_NAMES = "face_color", "border_color", "edge_color"


def split_layer(layer: Any) -> tuple[str, Any, dict[str, Any], dict[str, Any]]:
    """Return the layer's type, data, constructor options and other attributes."""
    data, options, layer_type = layer.as_layer_data_tuple()
    if layer_type not in _LAYER_CLASSES:
        raise TypeError(f"A project cannot hold a layer of type {layer_type!r}.")
    options = {
        name: _convert_to_plain(value)
        for name, value in options.items()
        if name not in _OMITTED_OPTIONS
    }
    options["units"] = [str(unit) for unit in layer.units]
    attributes = {
        path: _convert_to_plain(attrgetter(path)(layer))
        for path in _ATTRIBUTES
        if _has_attribute(layer, path)
    }
    for name in _COLOR_NAMES:
        if (mode := getattr(layer, f"{name}_mode", "direct")) != "direct":
            attributes[name] = _get_color_feature(layer, name), str(mode)
    return layer_type, list(data) if options.get("multiscale") else data, options, attributes


def build_layer(
    layer_type: str, data: Any, options: dict[str, Any], attributes: dict[str, Any]
) -> Any:
    """Return the layer of a result of `split_layer`, without its metadata."""
    layer_class = _LAYER_CLASSES[layer_type]
    if layer_type == "labels" and (colormap := options.get("colormap")):
        is_direct = "color_dict" in colormap
        colormap_class = DirectLabelColormap if is_direct else CyclicLabelColormap
        options = options | {"colormap": colormap_class(**colormap)}
    # Another release of napari may lack an option.
    parameters = signature(layer_class).parameters
    layer = layer_class(data, **{name: options[name] for name in options.keys() & parameters})
    if isinstance(layer, layers.Labels):
        set_contour_width(layer, attributes.get("contour", 0))
    for path in _ATTRIBUTES:
        if path in attributes and _has_attribute(layer, path):
            owner_path, _, name = path.rpartition(".")
            owner = getattr(layer, owner_path) if owner_path else layer
            if not np.array_equal(getattr(owner, name), attributes[path]):
                setattr(owner, name, attributes[path])
    for name in filter(attributes.__contains__, _COLOR_NAMES):
        _map_colors(layer, name, *attributes[name])
    return layer


def _has_attribute(layer: Any, path: str) -> bool:
    return hasattr(layer, path.partition(".")[0])


def _get_color_feature(layer: Any, name: str) -> str:
    # napari has no public getter for the feature that the colours follow.
    if isinstance(layer, layers.Shapes):
        return str(getattr(layer, f"_{name}_property"))
    return str(getattr(layer, f"_{name.removesuffix('_color')}").color_properties.name)


def _map_colors(layer: Any, name: str, feature: str, mode: str) -> None:
    """Let the colours `name` follow `feature` again, unless that would change them."""
    colors = np.array(getattr(layer, name))
    setattr(layer, name, feature)
    setattr(layer, f"{name}_mode", mode)
    if not np.allclose(getattr(layer, name), colors, atol=1e-6):
        setattr(layer, name, colors)


def _convert_to_plain(value: Any) -> Any:
    """Replace napari's models by dictionaries, and its enumerations by their values."""
    if isinstance(value, Enum):
        return value.value
    if hasattr(value, "model_dump"):
        value = value.model_dump()
    if isinstance(value, dict):
        return {_convert_to_plain(key): _convert_to_plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_convert_to_plain, value))
    if isinstance(value, np.ndarray) and value.dtype == object:
        return _convert_to_plain(value.tolist())
    return value
