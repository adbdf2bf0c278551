"""The brushes with which the user paints strokes, and the button that trains on them."""

from functools import partial
from typing import Any

from qtpy.QtCore import QSignalBlocker, Qt, Signal
from qtpy.QtGui import QColor, QIcon, QPixmap
from qtpy.QtWidgets import QGridLayout, QLabel, QPushButton, QSlider, QWidget

from napari_aggregen.plugin.controls.forms import create_row
from napari_aggregen.plugin.controls.message_label import MessageLabel
from napari_aggregen.plugin.separate.colors import CLASS_COLORS
from napari_aggregen.plugin.separate.stroke_layer import add_stroke_layer, find_stroke_layer
from napari_aggregen.plugin.state.layer_tracker import LayerTracker, preserve_layer_selection

_BRUSHES = {
    "Stone": (1, "Paint inside a few stones, of each kind."),
    "Mortar": (2, "Paint between the stones, and over sand that is not to count as stone."),
    "Eraser": (0, "Removes strokes. Ctrl+Z undoes the last one."),
    "Pore": (3, "Optional: paint inside pores and cracks."),
    "Steel": (5, "Optional: paint inside bars and fibres."),
    "Outside": (4, "Optional: paint the air or the mount around the specimen."),
}
"""The annotation value and the tooltip of each button."""
_BUTTONS_PER_ROW, _ICON_SIDE, _MAX_BRUSH_SIZE = 3, 14, 60


class StrokePanel(QWidget):
    """Controls the brush of the tracked layer's stroke layer."""

    failed = Signal(str)

    def __init__(self, viewer: Any, tracker: LayerTracker) -> None:
        super().__init__(visible=False)
        self._viewer, self._tracker = viewer, tracker
        self._connected_layer: Any = None
        self.brush_buttons = {name: _create_brush_button(name) for name in _BRUSHES}
        self.brush_size = QSlider(
            Qt.Orientation.Horizontal,
            minimum=1,
            maximum=_MAX_BRUSH_SIZE,
            toolTip="Keep the brush narrower than the stones and the gaps between them.",
        )
        self.train_button = QPushButton(
            "Train on the strokes", toolTip="Fits the network to all strokes, on every slice."
        )
        self.train_button.setStyleSheet("QPushButton { font-weight: bold; padding: 6px 4px; }")
        hint = MessageLabel(
            "Paint a few strokes of Stone and of Mortar on the scan, above all where the preview "
            "is wrong, and then train. The other brushes are optional. Hold Space to pan."
        )
        layout = QGridLayout(self)
        layout.setContentsMargins(0, 6, 0, 6)
        layout.setSpacing(4)
        layout.addWidget(hint, 0, 0, 1, _BUTTONS_PER_ROW)
        for index, (name, button) in enumerate(self.brush_buttons.items()):
            layout.addWidget(button, *divmod(_BUTTONS_PER_ROW + index, _BUTTONS_PER_ROW))
            button.clicked.connect(partial(self.select_brush, name))
        size_row = create_row(QLabel("Brush size"), self.brush_size, stretch=(0, 1))
        for widget in (size_row.native, self.train_button):
            layout.addWidget(widget, layout.rowCount(), 0, 1, _BUTTONS_PER_ROW)
        self.brush_size.valueChanged.connect(self._set_brush_size)

    @property
    def layer(self) -> Any:
        """The stroke layer of the tracked layer, or None."""
        return find_stroke_layer(self._viewer, self._tracker.layer)

    def select_brush(self, name: str, *_: Any) -> None:
        """Make the mouse paint with a brush, on a stroke layer that is added if it is missing."""
        try:
            layer = self.layer or add_stroke_layer(self._viewer, self._tracker.layer)
        except ValueError as error:
            self.failed.emit(str(error))
            self.brush_buttons[name].setChecked(False)
            return
        self._connect_layer(layer)
        self._viewer.dims.ndisplay, layer.visible = 2, True
        self.move_layer_to_top()
        self._viewer.layers.selection.active = layer
        value = _BRUSHES[name][0]
        layer.mode = "paint" if value else "erase"
        layer.selected_label = value or layer.selected_label
        self._show_brush()

    def stop_painting(self, *, hide_strokes: bool) -> None:
        """Return the mouse to panning, and make the source the active layer again."""
        layer, selection = self._connected_layer, self._viewer.layers.selection
        self._connect_layer(None)
        if layer in self._viewer.layers:
            layer.mode, layer.visible = "pan_zoom", layer.visible and not hide_strokes
            if selection.active is layer and self._tracker.layer in self._viewer.layers:
                selection.active = self._tracker.layer
        self._show_brush()

    def move_layer_to_top(self) -> None:
        """Keep the strokes above the preview."""
        layers = self._viewer.layers
        if (layer := self._connected_layer) in layers and layer is not layers[-1]:
            with preserve_layer_selection(self._viewer):
                layers.move(layers.index(layer), len(layers))

    def _connect_layer(self, layer: Any) -> None:
        for event in self._get_events():
            event.disconnect(self._show_brush)
        self._connected_layer = layer
        for event in self._get_events():
            event.connect(self._show_brush)

    def _get_events(self) -> list[Any]:
        if self._connected_layer is None:
            return []
        events, active = self._connected_layer.events, self._viewer.layers.selection.events.active
        return [events.mode, events.selected_label, events.brush_size, active]

    def _show_brush(self) -> None:
        """Check the button of what the mouse paints, which napari's own controls can change."""
        layer, value = self._connected_layer, None
        if layer is not None and layer is self._viewer.layers.selection.active:
            value = {"paint": layer.selected_label, "erase": 0}.get(str(layer.mode))
            with QSignalBlocker(self.brush_size):
                self.brush_size.setValue(round(layer.brush_size))
        for name, button in self.brush_buttons.items():
            button.setChecked(bool(_BRUSHES[name][0] == value))

    def _set_brush_size(self, size: int) -> None:
        if self._connected_layer is not None:
            self._connected_layer.brush_size = size


def _create_brush_button(name: str) -> QPushButton:
    button = QPushButton(name, checkable=True, toolTip=_BRUSHES[name][1])
    color = CLASS_COLORS.get(name.lower())
    button.setStyleSheet(
        "QPushButton { padding: 4px; border: 2px solid transparent; } "
        f"QPushButton:checked {{ border-color: {color or 'gray'}; font-weight: bold; }}"
    )
    if color:
        swatch = QPixmap(_ICON_SIDE, _ICON_SIDE)
        swatch.fill(QColor(color))
        button.setIcon(QIcon(swatch))
    return button
