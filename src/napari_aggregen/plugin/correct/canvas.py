"""Turns clicks and drags on the canvas into strokes in a layer's pixels."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from napari.layers import Vectors
from qtpy.QtCore import QObject, Signal

from napari_aggregen._core.placement import LayerView, Placement
from napari_aggregen._core.typing import Floats
from napari_aggregen.plugin.layers.overlays import Overlay
from napari_aggregen.plugin.state.selection import MAX_CLICK_DRAG_PIXELS
from napari_aggregen.plugin.state.slicing import world_to_data
from napari_aggregen.segmentation.corrections.stroke import Stroke

_LINE_COLOR = "#ff2a55"
_LINE_WIDTH_PIXELS = 3


@dataclass(frozen=True)
class Gesture:
    """A click or a drag, in world coordinates."""

    positions: list[Floats]
    view_direction: Floats | None
    """None in the 2D view."""

    def to_stroke(self, viewer: Any, layer: Any, view: LayerView) -> Stroke:
        """Return the gesture in the part `view` of `layer`."""
        points = np.array([world_to_data(viewer, layer, point) for point in self.positions])
        if self.view_direction is not None:
            target = world_to_data(viewer, layer, self.positions[0] + self.view_direction)
            return Stroke(points[:, view.axes], (target - points[0])[view.axes], is_projected=True)
        if len(view.axes) == 2:
            return Stroke(points[:, view.axes])
        is_normal = ~np.isin(
            np.add(view.axes, viewer.dims.ndim - layer.ndim), viewer.dims.displayed
        )
        points = points[:, view.axes]
        return Stroke(np.where(is_normal, np.rint(points), points), is_normal.astype(float))


class CanvasInput(QObject):
    """Reports the left button's clicks or, if `is_drawing`, its drags, which then do not pan."""

    dragged = Signal(object)
    """Carries the `Gesture` so far."""
    finished = Signal(object)

    def __init__(self, viewer: Any, parent: QObject) -> None:
        super().__init__(parent)
        self._viewer = viewer
        self.is_enabled = self.is_drawing = False
        viewer.mouse_drag_callbacks.append(self._on_mouse_drag)

    def close(self) -> None:
        """Disconnect from the viewer."""
        self._viewer.mouse_drag_callbacks.remove(self._on_mouse_drag)

    def _on_mouse_drag(self, viewer: Any, event: Any) -> Iterator[None]:
        # In a paint or fill mode, `mouse_pan` is off and the click belongs to the layer.
        is_available = getattr(viewer.layers.selection.active, "mouse_pan", True)
        if not (self.is_enabled and is_available and event.button == 1) or event.modifiers:
            return
        camera, is_drawing = viewer.scene.camera, self.is_drawing
        direction = None if viewer.dims.ndisplay == 2 else np.array(event.view_direction)
        gesture = Gesture([np.array(event.position)], direction)
        start, drag_distance = np.array(event.pos), 0.0
        try:
            camera.mouse_pan = not is_drawing
            yield
            while event.type == "mouse_move":
                drag_distance = max(drag_distance, float(np.abs(event.pos - start).max()))
                if is_drawing:
                    gesture.positions.append(np.array(event.position))
                    self.dragged.emit(gesture)
                    camera.mouse_pan = False  # napari resets it when the line's layer is added
                yield
        finally:
            camera.mouse_pan = True
        if is_drawing:
            gesture.positions.append(np.array(event.position))
        if is_drawing or drag_distance < MAX_CLICK_DRAG_PIXELS:
            self.finished.emit(gesture)


class LineOverlay(Overlay):
    """The line that is being drawn."""

    def show_line(self, stroke: Stroke, placement: Placement) -> None:
        """Draw `stroke` on top of all layers."""
        view = placement.layer
        vectors = np.zeros((len(stroke.points) - 1, 2, view.ndim))
        vectors[:, :, view.axes] = np.stack([stroke.points[:-1], np.diff(stroke.points, axis=0)], 1)
        style = {"edge_color": _LINE_COLOR, "vector_style": "line", "opacity": 1}
        self._update_layer(Vectors, vectors, placement, blending="translucent_no_depth", **style)
        pixel_size = np.linalg.norm(view.steps[-1]) * self._viewer.scene.camera.zoom
        self.layer.edge_width = _LINE_WIDTH_PIXELS / pixel_size
        self.layer.visible = True

    def hide_line(self) -> None:
        """Hide the layer. Removing it would run napari's garbage collection after every line."""
        if self.layer is not None:
            self.layer.visible = False
