"""The selected stone."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from qtpy.QtCore import QObject, Signal

from napari_aggregen.plugin.state.layer_tracker import LayerTracker
from napari_aggregen.plugin.state.measurement import Measurement, StoneKey
from napari_aggregen.plugin.state.slicing import world_to_index
from napari_aggregen.plugin.state.stone_geometry import StoneGeometry

MAX_CLICK_DRAG_PIXELS = 4


class Selection(QObject):
    """The selected stone. It follows canvas clicks and the layer's `selected_label`."""

    changed = Signal()

    def __init__(self, viewer: Any, tracker: LayerTracker, parent: QObject) -> None:
        super().__init__(parent)
        self._viewer, self._tracker = viewer, tracker
        self._measurement: Measurement | None = None
        self._key: StoneKey | None = None
        self.row: int | None = None
        self.geometry: StoneGeometry | None = None
        """None unless the stone's pixels are known."""
        tracker.label_selected.connect(self._on_label_selected)
        viewer.mouse_drag_callbacks.append(self._on_mouse_drag)

    @property
    def key(self) -> StoneKey | None:
        """Identifies the selected stone in any measurement of its layer."""
        return self._key

    def close(self) -> None:
        """Disconnect from the viewer, and select nothing."""
        self._viewer.mouse_drag_callbacks.remove(self._on_mouse_drag)
        self.set_measurement(None, keep_stone=False)
        self.changed.emit()

    def set_measurement(self, measurement: Measurement | None, *, keep_stone: bool) -> None:
        """Find the selected stone in a new table or, without `keep_stone`, select a default one.

        The caller emits `changed`, after it has announced the table.
        """
        self._measurement = measurement
        if not keep_stone:
            self._key = None
        if self._key is None and measurement is not None and len(measurement.table):
            self._key = measurement.get_key(self._find_default_row(measurement))
        self._resolve_key()

    def select_row(self, row: int) -> None:
        """Select the stone in a row of the table, and its label in the layer."""
        if self._measurement is not None and row != self.row:
            self._select_key(self._measurement.get_key(row))
            if self._measurement.has_unique_labels and hasattr(
                self._tracker.layer, "selected_label"
            ):
                self._tracker.layer.selected_label = self._key

    def _select_key(self, key: StoneKey) -> None:
        self._key = key
        self._resolve_key()
        self.changed.emit()

    def _resolve_key(self) -> None:
        self.row = self.geometry = None
        if self._measurement is not None:
            self.row = self._measurement.find_row(self._key)
            if self.row is not None:
                self.geometry = self._measurement.extract_geometry(self.row)

    def _find_default_row(self, measurement: Measurement) -> int:
        """Return the row of the layer's selected label, or the largest stone near the slice."""
        if measurement.has_unique_labels:
            row = measurement.find_row(getattr(self._tracker.layer, "selected_label", None))
            if row is not None:
                return row
        diameters = measurement.table["diameter"].to_numpy()
        if measurement.placement is not None and len(axes := measurement.placement.layer.axes) > 2:
            for scan in self._tracker.read_available_scans("slice"):
                index = np.array([scan.placement.layer.index[axis] for axis in axes], float)
                distances = np.nansum(np.abs(measurement.compute_centroids() - index), axis=1)
                max_distance = max(distances.min(), 0.5 if measurement.is_stack else 3)
                diameters = diameters * (distances <= max_distance)
        return int(diameters.argmax())

    def _on_label_selected(self, label: int) -> None:
        has_unique_labels = self._measurement is not None and self._measurement.has_unique_labels
        if has_unique_labels and label not in (0, self._key):  # label 0 is the eraser
            self._select_key(label)

    def _on_mouse_drag(self, viewer: Any, event: Any) -> Iterator[None]:
        start, drag_distance = np.array(event.pos), 0.0
        # In a paint or fill mode, `mouse_pan` is off and the click belongs to the layer.
        is_pick = event.button == 1 and getattr(viewer.layers.selection.active, "mouse_pan", True)
        yield
        while event.type == "mouse_move":
            drag_distance = max(drag_distance, float(np.abs(event.pos - start).max()))
            yield
        if is_pick and drag_distance < MAX_CLICK_DRAG_PIXELS and viewer.dims.ndisplay == 2:
            self._select_at(event.position)

    def _select_at(self, position: Any) -> None:
        measurement, layer = self._measurement, self._tracker.layer
        if layer is not None and measurement is not None and measurement.placement is not None:
            index = world_to_index(self._viewer, layer, position)[measurement.placement.layer.axes]
            if (row := measurement.find_row_at_pixel(tuple(index.tolist()))) is not None:
                self.select_row(row)
