"""The Labels layer on which the user paints the strokes for one source layer."""

from typing import Any
from weakref import ref

import numpy as np
from napari.layers import Labels

from napari_aggregen._core.layer_grid import GAPS_KEY
from napari_aggregen.plugin.separate.colors import create_colormap
from napari_aggregen.plugin.state.layer_tracker import OVERLAY_KEY, preserve_layer_selection
from napari_aggregen.segmentation.limits import validate_image_size

_SOURCE_KEY = "aggregen stroke source"
_TRANSFORMS = "scale", "translate", "rotate", "shear", "affine", "units"
_BRUSHES_PER_SIDE, _MIN_BRUSH_SIZE = 100, 3


def find_stroke_layer(viewer: Any, source: Any) -> Any:
    """Return the stroke layer of `source`, or None. It outlives the widget, as user input."""
    matches = (
        layer
        for layer in viewer.layers
        if source is not None and _SOURCE_KEY in layer.metadata
        if layer.metadata[_SOURCE_KEY]() is source and layer.data.shape == _get_shape(source)
    )
    return next(matches, None)


def add_stroke_layer(viewer: Any, source: Any) -> Any:
    """Add an empty stroke layer on the pixels of `source`."""
    shape = _get_shape(source)
    validate_image_size(shape, per_slice=len(shape) > 2)
    # As an overlay it is no input of any step, and `source` stays tracked while it is active.
    metadata = {OVERLAY_KEY: True, _SOURCE_KEY: ref(source)}
    if GAPS_KEY in source.metadata:
        metadata[GAPS_KEY] = source.metadata[GAPS_KEY]
    layer = Labels(
        np.zeros(shape, np.uint8),
        name=f"{source.name} strokes",
        metadata=metadata,
        colormap=create_colormap(),
        opacity=1,
        **{name: getattr(source, name) for name in _TRANSFORMS},
    )
    layer.brush_size = max(max(shape[-2:]) // _BRUSHES_PER_SIDE, _MIN_BRUSH_SIZE)
    with preserve_layer_selection(viewer):
        viewer.add_layer(layer)
    return layer


def align_stroke_layer(viewer: Any, source: Any) -> None:
    """Give the stroke layer of `source`, if there is one, the current transforms of `source`."""
    if (layer := find_stroke_layer(viewer, source)) is not None:
        for name in _TRANSFORMS:
            if not np.array_equal(getattr(layer, name), getattr(source, name)):
                setattr(layer, name, getattr(source, name))


def _get_shape(layer: Any) -> tuple[int, ...]:
    return tuple(map(int, layer.level_shapes[0][: layer.ndim]))
