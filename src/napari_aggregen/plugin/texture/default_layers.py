"""The input layers that the Texture widget starts with."""

from typing import Any

import numpy as np
from napari.layers import Labels
from numpy.typing import NDArray

from napari_aggregen._core.scan import IS_PHASES_KEY, MESOSTRUCTURE_KEY
from napari_aggregen.plugin.controls.layer_choice import is_mask, list_input_layers
from napari_aggregen.plugin.state.layer_tracker import is_generated
from napari_aggregen.texture.images import is_grey_alpha_layer


def find_last_generated(viewer: Any, image: Any) -> Any:
    """Return the uppermost layer from Generate or Pack, or None. Of a pack, prefer its phases.

    A segmentation of the real slice `image` does not count.
    """
    layers = [
        layer
        for layer in list_input_layers(viewer)
        if is_generated(layer) and not _is_segmentation(layer, image)
    ]
    if not layers:
        return None
    structure = layers[0].metadata.get(MESOSTRUCTURE_KEY)
    return max(
        layers,
        key=lambda layer: (
            is_phase_layer(layer) and layer.metadata.get(MESOSTRUCTURE_KEY) is structure
        ),
    )


def find_matching_mask(viewer: Any, image: Any) -> Any:
    """Return the uppermost Labels layer, else mask, with the slice shape of `image`, or None."""
    candidates = [
        layer
        for layer in list_input_layers(viewer)
        if _has_slice_shape(layer, image) and layer is not image and is_mask(layer)
        if not is_generated(layer) or _is_segmentation(layer, image)
    ]
    return max(candidates, key=lambda layer: isinstance(layer, Labels), default=None)


def _has_slice_shape(layer: Any, image: Any) -> bool:
    """Return whether the slices of `layer` have the shape of those of `image`, if there is one."""
    if image is None:
        return False
    slice_shape = list(image.level_shapes[0][: image.ndim - is_grey_alpha_layer(image)][-2:])
    return list(layer.level_shapes[0][: layer.ndim][-2:]) == slice_shape


def _is_segmentation(layer: Any, image: Any) -> bool:
    """Return whether `layer` shows a mesostructure that is not a pack, in the shape of `image`."""
    structure = layer.metadata.get(MESOSTRUCTURE_KEY)
    return structure is not None and structure.report is None and _has_slice_shape(layer, image)


def is_phase_layer(layer: Any) -> bool:
    """Return whether `layer` holds the phases of a mesostructure."""
    return isinstance(layer, Labels) and bool(layer.metadata.get(IS_PHASES_KEY))


def has_colors(layer: Any) -> bool:
    """Return whether an image has colours, as opposed to grey values stored as RGB."""
    return bool(layer.rgb and np.ptp(_sample_pixels(layer)[..., :3], axis=-1).any())


def _sample_pixels(layer: Any) -> NDArray[Any]:
    """Return at most 64 pixels per axis or, for lazy data, the layer's thumbnail."""
    if not isinstance(data := layer.data, np.ndarray):
        return layer.thumbnail
    return data[tuple(slice(None, None, side // 64 + 1) for side in data.shape)]
