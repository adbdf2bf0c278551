"""Tracks the active layer, and signals when its pixels or calibration may have changed."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from napari.layers import Image, Labels
from qtpy.QtCore import QObject, Signal

from napari_aggregen._core.scan import MESOSTRUCTURE_KEY, Scan
from napari_aggregen.plugin.state.slicing import Extent, read_scan
from napari_aggregen.plugin.state.state_store import OVERLAY_KEY as OVERLAY_KEY

DEBOUNCE_MS = 60
"""The delay before a modified layer is read: napari emits `paint` before it writes the array."""
MODIFICATION_EVENTS = (
    *("data", "paint", "labels_update", "name", "metadata"),
    *("scale", "translate", "rotate", "shear", "affine", "units"),
)
_suspended_viewers: list[Any] = []


@contextmanager
def preserve_layer_selection(viewer: Any) -> Iterator[None]:
    """Suspend tracking while layers are added or removed, then restore the layer selection."""
    selected = set(viewer.layers.selection)
    _suspended_viewers.append(viewer)
    try:
        yield
        if remaining := {layer for layer in selected if layer in viewer.layers}:
            viewer.layers.selection = remaining
    finally:
        _suspended_viewers.pop()


def is_generated(layer: Any) -> bool:
    """Return whether a layer is a result of Generate or Pack, unlike a segmentation of a layer."""
    if not hasattr(structure := layer.metadata.get(MESOSTRUCTURE_KEY), "report"):
        return "shapes" in layer.metadata
    has_source_layer = structure.placement is not None and structure.placement.layer.name
    return structure.report is not None or not has_source_layer


class LayerTracker(QObject):
    """Holds the last active Labels or Image layer that is not an overlay.

    Parameters
    ----------
    viewer : napari.Viewer
    parent : QObject
    resolve_layer : callable, optional
        Maps the active layer to the layer to track.
    """

    layer_switched = Signal()
    layer_modified = Signal()
    view_changed = Signal()
    """A slider moved, the axes were reordered, or the view changed between 2D and 3D."""
    label_selected = Signal(object)

    def __init__(
        self,
        viewer: Any,
        parent: QObject,
        resolve_layer: Callable[[Any], Any] = lambda layer: layer,
    ) -> None:
        super().__init__(parent)
        self._viewer, self._resolve_layer = viewer, resolve_layer
        self.layer: Any = None
        self._fallback_layer: Any = None
        self._view_state: Any = None
        for event, slot in self._get_viewer_connections():
            event.connect(slot)
        candidates = [layer for layer in viewer.layers if _is_measurable(layer)]
        labels = [layer for layer in candidates if isinstance(layer, Labels)]
        self._set_layer(next(reversed(labels or candidates), None))
        self._on_active_layer()

    def close(self) -> None:
        """Disconnect from the viewer and the layer."""
        for event, slot in self._get_viewer_connections():
            event.disconnect(slot)
        self._set_layer(None)

    def get_selection(self) -> tuple[Any, Any]:
        """Return the tracked layer and the viewer's active layer."""
        return self.layer, self._viewer.layers.selection.active

    def restore_selection(self, layer: Any, active_layer: Any) -> None:
        """Restore a result of `get_selection`, unless another layer has become active since."""
        self._fallback_layer = None
        self._set_layer(layer if layer in self._viewer.layers else self.layer)
        active = self._viewer.layers.selection.active
        if active is not active_layer or self.layer is not layer:
            self._on_active_layer()

    def revert_to_fallback(self) -> bool:
        """Track the previous layer instead of an Image without a mask. Return whether it did."""
        if not isinstance(self.layer, Image) or self._fallback_layer not in self._viewer.layers:
            return False
        self._set_layer(self._fallback_layer)
        return True

    def confirm_layer(self) -> None:
        """Record that the layer is measurable, which makes it the fallback of the next one."""
        self._fallback_layer = None

    def read_scan(self, extent: Extent) -> Scan:
        """Return an extent of the tracked layer."""
        return read_scan(self._viewer, self.layer, extent)

    def read_available_scans(self, *extents: Extent) -> list[Scan]:
        """Return those of `extents` that the tracked layer has at the slider positions."""
        scans = []
        for extent in extents if self.layer is not None else ():
            with suppress(ValueError):
                scans.append(self.read_scan(extent))
        return scans

    def _get_viewer_connections(self) -> list[tuple[Any, Any]]:
        layers, dims = self._viewer.layers, self._viewer.dims.events
        return [
            (layers.selection.events.active, self._on_active_layer),
            (layers.events.removed, self._on_layer_removed),
            *((event, self._on_view_changed) for event in (dims.point, dims.order, dims.ndisplay)),
        ]

    def _get_layer_connections(self) -> list[tuple[Any, Any]]:
        if self.layer is None:
            return []
        slots = dict.fromkeys(MODIFICATION_EVENTS, self._on_layer_modified)
        slots |= {"selected_label": self._on_label_selected, "set_data": self._on_set_data}
        emitters = self.layer.events.emitters
        return [(emitters[name], slot) for name, slot in slots.items() if name in emitters]

    def _get_view_state(self) -> Any:
        dims = self._viewer.dims
        return dims.point, dims.order, dims.ndisplay

    def _set_layer(self, layer: Any) -> None:
        for event, slot in self._get_layer_connections():
            event.disconnect(slot)
        self.layer, self._view_state = layer, self._get_view_state()
        for event, slot in self._get_layer_connections():
            event.connect(slot)
        self.layer_switched.emit()

    def _on_active_layer(self) -> None:
        active = self._viewer.layers.selection.active
        if not _is_measurable(active) or _suspended_viewers:
            return
        if (layer := self._resolve_layer(active)) is not self.layer:
            self._fallback_layer = self._fallback_layer or self.layer
            self._set_layer(layer)

    def _on_layer_removed(self) -> None:
        if self.layer is not None and self.layer not in self._viewer.layers:
            self._set_layer(None)
        if self.layer is None:
            self._on_active_layer()

    def _on_layer_modified(self) -> None:
        self.layer_modified.emit()

    def _on_view_changed(self) -> None:
        # A slider step that does not reslice the layer must not hide the next undo.
        self._view_state = self._get_view_state()
        self.view_changed.emit()

    def _on_set_data(self) -> None:
        # Undo emits only `set_data`, but so does every slider step.
        previous, self._view_state = self._view_state, self._get_view_state()
        if previous == self._view_state and self.layer.visible and not self.layer.multiscale:
            self.layer_modified.emit()

    def _on_label_selected(self) -> None:
        self.label_selected.emit(int(self.layer.selected_label))


def _is_measurable(layer: Any) -> bool:
    return isinstance(layer, Labels | Image) and OVERLAY_KEY not in layer.metadata
