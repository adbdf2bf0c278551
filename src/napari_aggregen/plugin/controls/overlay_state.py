"""Hands the display-only layers of a project back to the overlays that draw them."""

from typing import Any

from napari_aggregen.plugin.layers.overlays import Overlay
from napari_aggregen.plugin.state.state_store import State, get_state_store


def get_overlay_states(overlays: list[Overlay]) -> State:
    """Return, by name, what each overlay compares to decide whether it can reuse its layer."""
    return {
        overlay._name: (overlay._type_and_options[1], overlay._source_name)
        for overlay in overlays
        if overlay.layer is not None and overlay._type_and_options is not None
    }


def adopt_overlay_layers(viewer: Any, overlays: list[Overlay], states: State) -> None:
    """Give each overlay its restored layer, so that it draws no second one."""
    layers = get_state_store(viewer).restored_overlays
    for overlay in overlays:
        for layer in [layer for layer in layers if layer.name == overlay._name]:
            layers.remove(layer)
            if layer in viewer.layers:
                overlay.remove()
                overlay.layer, overlay._type_and_options = layer, None
        is_adopted = overlay.layer is not None and overlay._type_and_options is None
        if is_adopted and overlay._name in states:
            options, overlay._source_name = states[overlay._name]
            overlay._type_and_options = type(overlay.layer), options
