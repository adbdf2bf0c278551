"""Finds the two layers of a mesostructure in a viewer.

`layer_pair` is imported on use, since it loads numba.
"""

from typing import Any

from napari_aggregen._core.scan import MESOSTRUCTURE_KEY, read_layer_scan


def is_structure_layer(layer: Any) -> bool:
    """Return whether `layer` is the phases or the stones of a mesostructure, in their shape."""
    return _get_pair(layer) is not None


def list_pair_layers(viewer: Any, layer: Any) -> list[Any]:
    """Return a mesostructure's `layer`, then the other one of its pair if the viewer has it."""
    from napari_aggregen.mesostructure.layer_pair import PAIR_KEY

    role, pair = layer.metadata[PAIR_KEY]
    partners = [
        other
        for other in viewer.layers
        if _get_pair(other) is pair and other.metadata[PAIR_KEY][0] != role
    ]
    return [layer, *partners[:1]]


def get_structure_axes(layer: Any) -> tuple[int, ...]:
    """Return the axes of a mesostructure's `layer` that the mesostructure spans."""
    placement = layer.metadata[MESOSTRUCTURE_KEY].placement
    return tuple(placement.layer.axes if placement else range(layer.ndim))


def get_layer_role(layer: Any) -> str | None:
    """Return "phases" or "stones" for a layer of a mesostructure, otherwise None."""
    if not is_structure_layer(layer):
        return None
    from napari_aggregen.mesostructure.layer_pair import PAIR_KEY

    return str(layer.metadata[PAIR_KEY][0])


def find_phases_layer(viewer: Any, layer: Any) -> Any:
    """Return the phases layer that belongs to a stones `layer`, or None."""
    layers = list_pair_layers(viewer, layer) if get_layer_role(layer) == "stones" else []
    return layers[1] if len(layers) > 1 else None


def update_pair_image(layer: Any) -> None:
    """Let the other layer of a mesostructure see the `data` of `layer` after it was replaced."""
    if (pair := _get_pair(layer)) is not None:
        scan = read_layer_scan(layer, get_structure_axes(layer), (0,) * layer.ndim)
        pair.images[get_layer_role(layer)] = scan.data


def _get_pair(layer: Any) -> Any:
    if layer is None or MESOSTRUCTURE_KEY not in layer.metadata:
        return None
    from napari_aggregen.mesostructure.layer_pair import get_layer_pair

    return get_layer_pair(layer)
