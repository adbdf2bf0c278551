"""The live preview of the selected stone: its close-up, its sliders and its outline."""

from functools import partial

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QPushButton, QVBoxLayout, QWidget
from superqt import QElidingLabel

from napari_aggregen._core.placement import Placement
from napari_aggregen.descriptors.table import STATUS_OK, STATUS_UNCORRECTED
from napari_aggregen.plugin.controls.forms import create_row
from napari_aggregen.plugin.controls.isolate_button import IsolateButton
from napari_aggregen.plugin.controls.message_label import MessageLabel
from napari_aggregen.plugin.controls.stone_view import StoneView
from napari_aggregen.plugin.generate.descriptor_editor import DescriptorEditor
from napari_aggregen.plugin.generate.tasks import StonePreview, compute_preview, get_row_values
from napari_aggregen.plugin.jobs.runner import JobRunner
from napari_aggregen.plugin.layers.colors import GENERATED_COLOR
from napari_aggregen.plugin.layers.overlays import StoneOverlay
from napari_aggregen.plugin.state.model_registry import get_model_registry
from napari_aggregen.plugin.state.session import Session
from napari_aggregen.plugin.state.stone_geometry import StoneGeometry

_FRAME_SECONDS = 0.03
_NO_SELECTION_MESSAGE = "Click a stone on the canvas, or a row in Measure."


class PreviewView(QWidget):
    """Stores the selected stone's edits in the session, and regenerates it after each one."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self.runner = JobRunner(self)
        self._overlay = StoneOverlay(session.viewer, "generated outline", GENERATED_COLOR)
        self._original: StoneGeometry | None = None
        self._is_displayed = True
        self.title, self.status = QElidingLabel(), MessageLabel()
        self.title.setTextFormat(Qt.TextFormat.PlainText)
        self.stone_view, self.editor = StoneView(), DescriptorEditor()
        self.isolate_button = IsolateButton(session)
        self.reset_button = QPushButton("Reset", toolTip="Discards the edits of this stone.")
        # A status of varying height would move the slider under the mouse.
        self.status.reserve_lines(2)
        heading = create_row(self.title, self.isolate_button, self.reset_button, stretch=(1, 0, 0))
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(heading.native)
        layout.addWidget(self.stone_view, 1)
        layout.addWidget(self.status)
        layout.addWidget(self.editor)

        self.editor.show_constants.toggled.connect(
            lambda is_expanded: layout.setStretchFactor(self.editor, 3 * is_expanded)
        )
        self.editor.edited.connect(self._on_edited)
        self.editor.refused.connect(self.status.set_alert)
        self.reset_button.clicked.connect(self.reset_edits)
        self.runner.failed.connect(self._on_failure)

    def show_selection(self) -> None:
        """Show the selected stone with its edits, and start its preview."""
        session = self._session
        measurement, row = session.measurement, session.selection.row
        self.runner.cancel()
        self.editor.setEnabled(row is not None)
        is_3d = measurement is not None and measurement.ndim == 3
        self.isolate_button.setVisible(is_3d or self.isolate_button.isChecked())
        self._original = session.selection.geometry
        if measurement is None or row is None:
            self.title.setText("No stone is selected")
            self.status.set_message(session.unavailable_reason or _NO_SELECTION_MESSAGE)
            self.editor.show_values({}, {})
            if not session.is_initializing:  # the next table can reuse the layer
                self._overlay.remove()
        else:
            stone = get_row_values(measurement.table, row)
            self.editor.set_ndim(measurement.ndim)
            names = list(self.editor.rows)
            headings = dict(zip(names, measurement.format_headings(names), strict=True))
            self.title.setText(f"Stone {stone['label']} in {measurement.title}")
            edits = session.edits.get_edits(measurement).get(row, {})
            self.editor.show_stone(stone, headings, edits)
            self.status.set_message("Generating…")
        self.title.setToolTip(self.title.text())
        self.stone_view.show_stones(self._original, None)
        self.start_preview()

    def start_preview(self) -> None:
        """Generate the selected stone with its edits, in the background."""
        measurement, row = self._session.measurement, self._session.selection.row
        self.reset_button.setEnabled(row is not None and bool(self.editor.edits))
        if measurement is None or row is None or not self._is_displayed:
            return
        edits, options = dict(self.editor.edits), get_model_registry().get_options()
        original, is_draft = self._original, self.editor.is_dragging

        def compute(_: object) -> tuple[StoneGeometry, StonePreview]:
            # A loaded table has no pixels, so its unedited stone is generated as the original.
            geometry = original or compute_preview(measurement, row, {}, options).geometry
            return geometry, compute_preview(measurement, row, edits, options, is_draft)

        self.runner.submit(compute, partial(self._show_preview, measurement.get_placement(row)))

    def set_displayed(self, is_displayed: bool) -> None:
        """Preview only while displayed. In another step, the outline would be unexplained."""
        self._is_displayed = is_displayed
        if is_displayed:
            self.start_preview()
        else:
            self.runner.cancel()
            self._overlay.remove()

    def reset_edits(self) -> None:
        """Discard the edits of the selected stone."""
        self.editor.edits = {}
        self._store_edits()
        self.show_selection()

    def release_viewer(self) -> None:
        """Remove the outline, and restore any hidden layers."""
        self.isolate_button.setChecked(False)
        self._overlay.remove()

    def _store_edits(self) -> None:
        measurement, row = self._session.measurement, self._session.selection.row
        if measurement is not None and row is not None:
            self._session.edits.set_edits(measurement, row, self.editor.edits)

    def _on_edited(self) -> None:
        self._store_edits()
        was_idle = not self.runner.busy
        self.start_preview()
        if was_idle:
            self.runner.wait_for_result(_FRAME_SECONDS)

    def _show_preview(
        self, placement: Placement | None, result: tuple[StoneGeometry, StonePreview]
    ) -> None:
        self._original, preview = result
        self.stone_view.show_stones(self._original, preview.geometry)
        self._overlay.show_stone(preview.geometry, placement)
        self.editor.show_values(preview.requested, preview.achieved)
        if preview.status == STATUS_UNCORRECTED:
            self.status.set_message(
                "This is the network's raw output: area and moments are not corrected."
            )
        elif preview.status != STATUS_OK:
            self.status.set_alert(f"{preview.status.capitalize()}.")
        elif self.editor.edits:
            self.status.set_message(
                "Blue values are held, and the others follow. To release one, slide it to its mark."
            )
        else:
            self.status.set_message("Drag a slider, or type a requested value.")

    def _on_failure(self, message: str) -> None:
        self.status.set_alert(message)
        self.stone_view.show_stones(self._original, None)
        self.editor.show_values({}, {})
        self._overlay.remove()
