"""The Correct widget."""

from contextlib import suppress
from functools import partial
from typing import Any

from qtpy.QtWidgets import QButtonGroup, QGridLayout, QLabel, QPushButton

from napari_aggregen.plugin.controls.message_label import MessageLabel
from napari_aggregen.plugin.controls.progress_bar import JobProgressBar
from napari_aggregen.plugin.controls.session_widget import SessionWidget
from napari_aggregen.plugin.correct import tasks
from napari_aggregen.plugin.correct.canvas import CanvasInput, Gesture, LineOverlay
from napari_aggregen.plugin.correct.form import CorrectForm
from napari_aggregen.plugin.layers.selection_outline import attach_selection_outline
from napari_aggregen.plugin.state.label_editor import (
    ComputeCorrection,
    LabelEditor,
    get_read_only_reason,
)
from napari_aggregen.plugin.state.slicing import has_multiple_slices
from napari_aggregen.segmentation.corrections.stroke import Stroke, pick_stone

_TOOLS = {
    "Navigate": "Pan, zoom and rotate without changing anything.",
    "Split": "Drag a line across a stone.",
    "Merge": "Click one stone, and then the other.",
    "Delete": "Click a stone.",
    "Add": "Click the centre of a stone that has no label.",
    "Relabel": "Click a label that is in several pieces, to give each piece its own.",
}
_STROKE_TASKS = {"Split": tasks.run_split, "Delete": tasks.run_delete, "Relabel": tasks.run_relabel}
_NO_LAYER_MESSAGE = "There is no Labels layer to correct. Run Separate first."


class CorrectWidget(SessionWidget):
    """Tools that change the stones of a Labels layer in place, with the layer's own undo."""

    stored_attributes = ("form._chosen_extents",)
    unstored_controls = "form.stones", "form.extent"

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        attach_selection_outline(self.session)
        self.editor = LabelEditor(self.viewer, self)
        self._canvas = CanvasInput(self.viewer, self)
        self._line = LineOverlay(self.viewer, "split line")
        self._first_stone: tuple[Any, list[int | None], int] | None = None
        """The layer, the slice and the label of the first click of a merge."""
        self._create_controls()
        self._tool_group.buttonClicked.connect(self._on_tool_clicked)
        self.form.stones.activated.connect(self._activate_layer)
        self.relabel_button.clicked.connect(self._relabel_all)
        self.undo_button.clicked.connect(partial(self._step_history, is_undo=True))
        self.redo_button.clicked.connect(partial(self._step_history, is_undo=False))
        self._canvas.dragged.connect(self._show_line)
        self._canvas.finished.connect(self._apply_tool)
        self.editor.applied.connect(self.message.set_message)
        self.editor.failed.connect(self.message.set_alert)
        self.displayed_changed.connect(self._reset_tool)
        for event in self._get_viewer_events():
            event.connect(self._refresh)
        self.connect_session()

    def _create_controls(self) -> None:
        self.form, self.summary = CorrectForm(self.session), MessageLabel()
        self.tool_buttons = {
            name: QPushButton(name, checkable=True, toolTip=hint) for name, hint in _TOOLS.items()
        }
        self._tool_group, grid = QButtonGroup(self), QGridLayout()
        for row, (name, button) in enumerate(self.tool_buttons.items()):
            button.setStyleSheet("QPushButton { padding: 6px 12px; }")
            self._tool_group.addButton(button)
            grid.addWidget(button, row, 0)
            grid.addWidget(QLabel(_TOOLS[name], wordWrap=True), row, 1)
        self.tool_buttons["Navigate"].setChecked(True)
        self.relabel_button = QPushButton(
            "Relabel all", toolTip="Applies to all slices. It also converts a mask to labels."
        )
        grid.setRowMinimumHeight(len(_TOOLS), 8)
        grid.addWidget(self.relabel_button, len(_TOOLS) + 1, 0)
        hint = QLabel("Gives every piece of every label its own label.", wordWrap=True)
        grid.addWidget(hint, len(_TOOLS) + 1, 1)
        grid.setColumnStretch(1, 1)
        self.undo_button = QPushButton("Undo", toolTip="Reverts the last correction (Ctrl+Z).")
        self.redo_button = QPushButton("Redo", toolTip="Repeats what was undone (Ctrl+Shift+Z).")
        self.column.addWidget(self.summary)
        self.column.addWidget(self.form)
        self.column.addLayout(grid)
        self.column.addStretch()
        self.set_footer([self.undo_button, self.redo_button], JobProgressBar(self.editor.runner))

    @property
    def tool(self) -> str:
        """The name of the selected tool."""
        return str(self._tool_group.checkedButton().text())

    def show_table(self) -> None:
        """Follow the tracked layer, and show its stone count."""
        self._refresh()

    def show_restored_state(self) -> None:
        """Show the extent that was chosen for the layer."""
        self._refresh()

    def release_viewer(self) -> None:
        """Remove the line, and disconnect from the viewer."""
        for event in self._get_viewer_events():
            event.disconnect(self._refresh)
        self._canvas.close()
        self._line.remove()

    def _get_viewer_events(self) -> list[Any]:
        events = self.viewer.layers.events
        return [events.inserted, events.removed, events.renamed]

    def _refresh(self) -> None:
        self.form.refresh()
        layer, measurement = self.form.stones.value, self.session.measurement
        reason = _NO_LAYER_MESSAGE if layer is None else get_read_only_reason(layer)
        for button in (*self.tool_buttons.values(), self.relabel_button, *self.main_buttons):
            button.setEnabled(not reason)
        if reason:
            self.tool_buttons["Navigate"].setChecked(True)
            self._canvas.is_enabled = False
            self.summary.set_message(reason)
            return
        summary = "Choose a tool, and use it on the canvas."
        is_tracked = layer is self.session.tracker.layer and not self.session.is_from_file
        if measurement is not None and is_tracked:
            count = len(measurement.table)
            summary = f"{count:,} stone{'s' * (count != 1)} in {measurement.title}. {summary}"
        self.summary.set_message(summary)

    def _reset_tool(self) -> None:
        """Select Navigate, so that a click in another step cannot change the layer."""
        self.tool_buttons["Navigate"].setChecked(True)
        self._on_tool_clicked()

    def _on_tool_clicked(self) -> None:
        self._canvas.is_enabled = self.tool != "Navigate"
        self._canvas.is_drawing = self.tool == "Split"
        self._first_stone = None
        self.message.set_message("")
        self._line.remove()
        if self._canvas.is_enabled:
            self._activate_layer()
            self.form.stones.value.mode = "pan_zoom"

    def _activate_layer(self) -> None:
        self.editor.activate_layer(self.form.stones.value)

    def _step_history(self, *_: Any, is_undo: bool) -> None:
        self._first_stone = None
        if self.editor.step_history(self.form.stones.value, is_undo=is_undo):
            self.message.set_message("Undone." if is_undo else "Redone.")
        else:
            self.message.set_message(f"There is nothing to {'undo' if is_undo else 'redo'}.")

    def _read_gesture(self, gesture: Gesture) -> tuple[tasks.Target, Stroke]:
        layer, extent = self.form.stones.value, self.form.extent.value
        if gesture.view_direction is not None:
            if extent == "slice":
                raise ValueError("These stones are 2D sections. Correct them in the 2D view.")
            if layer.show_selected_label or any(
                plane.enabled for plane in layer.experimental_clipping_planes
            ):
                raise ValueError(
                    "A click could hit a hidden stone. Turn off the layer's 'show selected' and "
                    "its clipping planes, or use the 2D view."
                )
        target = self.form.read_target(extent)
        return target, gesture.to_stroke(self.viewer, layer, target.scan.placement.layer)

    def _show_line(self, gesture: Gesture) -> None:
        with suppress(ValueError):  # `_apply_tool` reports it
            target, stroke = self._read_gesture(gesture)
            self._line.show_line(stroke, target.scan.placement)

    def _apply_tool(self, gesture: Gesture) -> None:
        self._line.hide_line()
        try:
            target, stroke = self._read_gesture(gesture)
            if self.tool == "Merge":
                self._pick_or_merge(target, stroke)
            elif self.tool == "Add":
                image = self.form.read_image(target)
                self._submit(target, partial(tasks.run_add, target, image, stroke))
            else:
                self._submit(target, partial(_STROKE_TASKS[self.tool], target, stroke))
        except ValueError as error:
            self.message.set_alert(str(error))

    def _pick_or_merge(self, target: tasks.Target, stroke: Stroke) -> None:
        layer, index = self.form.stones.value, target.scan.placement.layer.index
        first_stone, self._first_stone = self._first_stone, None
        if first_stone is not None and first_stone[:2] == (layer, index):
            self._submit(target, partial(tasks.run_merge, target, first_stone[2], stroke))
            return
        label, _ = pick_stone(target.scan.data, stroke)
        self._first_stone, layer.selected_label = (layer, index, label), label
        self.message.set_message(f"Now click the stone to merge with stone {label}.")

    def _relabel_all(self) -> None:
        per_slice = self.form.extent.value == "slice" and has_multiple_slices(
            self.form.stones.value
        )
        try:
            target = self.form.read_target("stack" if per_slice else self.form.extent.value)
        except ValueError as error:
            self.message.set_alert(str(error))
        else:
            self._submit(target, partial(tasks.run_relabel_all, target, per_slice))

    def _submit(self, target: tasks.Target, compute: ComputeCorrection) -> None:
        self.message.set_message("")
        self.editor.submit(self.form.stones.value, target.scan.placement.layer, compute)
