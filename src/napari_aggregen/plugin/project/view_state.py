"""The state of the viewer itself: the sliders, the camera and the selected layers."""

from enum import Enum
from operator import attrgetter
from typing import Any

from napari_aggregen.plugin.state.state_store import State

_AXIS_PATHS = (
    "dims.order",
    "dims.axis_labels",
    "dims.point",
    "dims.margin_left",
    "dims.margin_right",
)
_PATHS = (
    "dims.ndisplay",
    *_AXIS_PATHS,
    *(f"canvas.grid.{name}" for name in ("enabled", "shape", "stride")),
    "canvas.overlays.scale_bar.visible",
    # Last, since napari moves the camera when the view above changes.
    *(
        f"scene.camera.{name}"
        for name in ("orientation", "perspective", "angles", "center", "zoom")
    ),
)


def get_view_state(viewer: Any) -> State:
    """Return the view's values by attribute path, and the selected layers."""
    state = {path: attrgetter(path)(viewer) for path in _PATHS}
    state["scene.camera.orientation"] = tuple(
        each.value if isinstance(each, Enum) else each for each in state["scene.camera.orientation"]
    )
    return state | {"selection": list(viewer.layers.selection)}


def set_view_state(viewer: Any, state: State) -> None:
    """Restore a result of `get_view_state`. The viewer may have gained or lost leading axes."""
    for path in filter(state.__contains__, _PATHS):
        owner_path, _, name = path.rpartition(".")
        owner, value = attrgetter(owner_path)(viewer), state[path]
        if path in _AXIS_PATHS and len(value) != viewer.dims.ndim:
            if name == "order":
                continue
            value = (*getattr(owner, name)[: -len(value)], *value)[-viewer.dims.ndim :]
        setattr(owner, name, value)
    if "selection" in state:
        viewer.layers.selection = {layer for layer in state["selection"] if layer in viewer.layers}
