"""The Measure widget."""

import re
from functools import partial
from pathlib import Path
from typing import Any

from qtpy.QtWidgets import QFileDialog, QPushButton, QTabWidget, QToolButton

from napari_aggregen.plugin.controls.dialogs import ask_save_path
from napari_aggregen.plugin.controls.forms import create_row
from napari_aggregen.plugin.controls.message_label import MessageLabel
from napari_aggregen.plugin.controls.progress_bar import JobProgressBar
from napari_aggregen.plugin.controls.session_widget import SessionWidget
from napari_aggregen.plugin.jobs.runner import JobRunner
from napari_aggregen.plugin.layers.camera import pan_to_selection
from napari_aggregen.plugin.layers.selection_outline import attach_selection_outline
from napari_aggregen.plugin.measure.form import MeasureForm
from napari_aggregen.plugin.measure.plot_view import PlotView
from napari_aggregen.plugin.measure.summary_view import SummaryView
from napari_aggregen.plugin.measure.table_view import StoneTable
from napari_aggregen.plugin.measure.tasks import delete_rows, save_rows
from napari_aggregen.plugin.state.label_editor import LabelEditor
from napari_aggregen.plugin.state.measurement import Measurement


class MeasureWidget(SessionWidget):
    """The descriptor table of the selected layer, with filters, plots and a summary."""

    shows_indices = True
    unstored_controls = (
        *(f"form.{name}" for name in ("size_x", "size_y", "size_z", "unit", "kind", "extent")),
        *(f"form.{name}" for name in ("min_diameter", "max_diameter", "include_border")),
        *(f"form.indices.{name}" for name in ("minimum", "maximum", "classes")),
    )

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        attach_selection_outline(self.session)
        self._file_jobs = JobRunner(self, needs_torch=False)
        self._editor = LabelEditor(self.viewer, self)
        self._create_controls()
        self.reload_button.clicked.connect(self.session.reload_layer)
        # Cancelling a stack or a volume falls back to the displayed slice.
        self._progress_bar.cancel_button.clicked.connect(self._measure_slice)
        self.form.validated.connect(self.message.set_alert)
        self.table.row_selected.connect(self._on_row_selected)
        self.table.selection_changed.connect(self._update_delete_button)
        self.table.delete_pressed.connect(self.delete_selected_stones)
        self.delete_button.clicked.connect(self.delete_selected_stones)
        self._editor.applied.connect(self._on_stones_deleted)
        self._editor.failed.connect(self.message.set_alert)
        self.save_button.clicked.connect(self._ask_to_save)
        self.load_button.clicked.connect(self._ask_to_load)
        self._file_jobs.failed.connect(self.message.set_alert)
        self.plots.colors.runner.failed.connect(self.message.set_alert)
        self.plots.zingg.row_clicked.connect(self._on_row_selected)
        self.indices_button.clicked.connect(self.session.measure_indices)
        for runner in (self.session.runner, self.session.index_runner):
            runner.busy_changed.connect(self._update_index_status)
        self.connect_session()

    def _create_controls(self) -> None:
        self.summary, self.warning = MessageLabel(), MessageLabel()
        self.form, self.table = MeasureForm(self.session, self), StoneTable()
        self.plots, self.specimen = PlotView(self.session), SummaryView(self.session)
        self.index_status = MessageLabel()
        self.indices_button = QPushButton(
            "Measure them", toolTip="Computes the shape indices of the table's stones."
        )
        self._index_status_row = create_row(self.index_status, self.indices_button, stretch=(1, 0))
        self._progress_bar = JobProgressBar(self.session.runner)
        self.reload_button = QPushButton(
            "Measure the layer again", toolTip="Closes the loaded table."
        )
        self.save_button = QPushButton(
            "Save table…",
            toolTip="Saves the stones that pass the filter, and the summary beside them.",
        )
        self.load_button = QPushButton(
            "Load table…", toolTip="Shows a saved table instead of the layer's."
        )
        self.delete_button = QPushButton(
            toolTip="Erases the selected rows' stones from the layer (Delete key). Select several "
            "with Shift or Ctrl. Ctrl+Z restores them."
        )
        self._create_tabs()
        for widget in (self.summary, self.reload_button, self._index_status_row.native):
            self.column.addWidget(widget)
        self.column.addWidget(self.form.container.native)
        self.column.addWidget(self.tabs, 1)
        self.column.addWidget(self.warning)
        self.set_footer(
            [self.save_button, self.load_button, self.delete_button],
            self._progress_bar,
            JobProgressBar(self._file_jobs),
            JobProgressBar(self._editor.runner),
            JobProgressBar(self.specimen.runner, "Summary"),
        )

    def _create_tabs(self) -> None:
        self.tabs = QTabWidget()
        for page, title, tooltip in (
            (self.table, "Table", "A row per stone, with its moments and its shape indices."),
            (self.plots, "Plots and colours", "Histograms, curves and the Zingg diagram."),
            (self.specimen, "Specimen summary", "The fractions, sizes and surface of all stones."),
        ):
            self.tabs.setTabToolTip(self.tabs.addTab(page, title), tooltip)
        for button in self.tabs.tabBar().findChildren(QToolButton):
            button.setToolTip("Scrolls the tabs.")

    def show_table(self) -> None:
        """Update the widget after a change of the table or the filter."""
        session, measurement = self.session, self.session.measurement
        rows = session.get_filtered_rows()
        self.table.set_table(measurement, rows, session.selection.row)
        self.save_button.setEnabled(measurement is not None)
        self.reload_button.setVisible(session.is_from_file)
        self._progress_bar.cancel_button.setVisible(session.extent != "slice")
        self.warning.set_alert("" if measurement is None else measurement.warning)
        if measurement is None:
            is_error = session.tracker.layer is not None and not session.is_initializing
            self.summary.set_message(session.unavailable_reason, alert=is_error)
        else:
            self.summary.set_message(_format_summary(measurement, len(rows)))
        self.form.refresh()
        self.plots.show_table()
        self.specimen.show_table()
        self._update_index_status()

    def show_selection(self) -> None:
        """Update the widget after a change of the selected stone."""
        self.table.show_row(self.session.selection.row)
        self.plots.show_selection()

    def show_restored_state(self) -> None:
        """Show the session's filter."""
        form, stone_filter = self.form, self.session.filter
        form.min_diameter.show_value(stone_filter.min_diameter)
        form.max_diameter.show_value(stone_filter.max_diameter)
        form.include_border.value = stone_filter.include_border

    def release_viewer(self) -> None:
        """Remove the layers that colour the stones."""
        self.plots.release_viewer()

    def save_table(self, path: Path) -> None:
        """Write the stones that pass the filter, in the displayed order, and the summary."""
        session, measurement = self.session, self.session.measurement
        has_limits = measurement and session.filter.list_limited_indices(measurement.table)
        if session.is_current and not has_limits:
            self._start_saving(path)  # cancelled shape indices stay cancelled
        else:
            self.message.set_message(f"{path.name} is saved once the stones are measured.")
            session.run_when_current(partial(self._start_saving, path))

    def load_table(self, path: Path) -> None:
        """Show a saved table instead of the layer's."""
        extent = self.session.extent
        scans = self.session.tracker.read_available_scans(
            "slice", "stack" if extent == "stack" else "volume"
        )
        self.message.set_message("")
        self._file_jobs.submit(
            lambda _: Measurement.from_file(path, scans), self.session.set_loaded_table
        )

    def delete_selected_stones(self) -> None:
        """Erase the stones of the selected rows from the layer, as one step of undo."""
        session, rows = self.session, self.table.get_selected_rows()
        measurement = session.measurement
        if measurement is None or not len(rows):
            return
        if measurement.runs is None or session.scan is None:
            self.message.set_alert(
                "This table has no pixels, since it is from a file or a very large layer. Click "
                "the stones with Delete in the Correct step."
            )
        elif session.is_measuring or self._editor.runner.busy:
            self.message.set_alert("Nothing was deleted: the table is being updated. Try again.")
        else:
            view, gaps = session.scan.placement.layer, session.scan.gaps
            task = partial(delete_rows, measurement.runs, rows, view, gaps)
            self._editor.submit(session.tracker.layer, view, task)

    def _on_stones_deleted(self, description: str) -> None:
        self.message.set_message(f"{description} Press Ctrl+Z to undo.")

    def _update_delete_button(self) -> None:
        row_count = len(self.table.get_selected_rows())
        self.delete_button.setText(
            f"Delete {row_count:,} stones" if row_count > 1 else "Delete stone"
        )
        self.delete_button.setEnabled(row_count > 0 and not self.session.is_from_file)

    def _start_saving(self, path: Path) -> None:
        if self.session.measurement is None:
            self.message.set_alert(f"{path.name} was not saved: there is no table.")
            return
        self.message.set_message("")
        self._file_jobs.submit(
            partial(save_rows, self.session.measurement, self.table.get_sorted_rows(), path),
            lambda result: self.message.set_message(result[0], alert=result[1]),
        )

    def _update_index_status(self) -> None:
        session = self.session
        is_cancelled = session.needs_indices and session.is_current
        if session.index_error:
            self.index_status.set_alert(f"There are no shape indices. {session.index_error}")
        else:
            self.index_status.set_alert("The shape indices were cancelled." * is_cancelled)
        self.indices_button.setVisible(is_cancelled)
        self._index_status_row.native.setVisible(bool(self.index_status.text()))

    def _ask_to_save(self) -> None:
        title = self.session.measurement.title if self.session.measurement else ""
        words = re.findall(r"\w+", title.removesuffix(".csv'").removesuffix(".xlsx'"))
        formats = {".csv": "CSV", ".xlsx": "Excel"}
        if path := ask_save_path(self, "Save the table", "_".join(words) or "stones", formats):
            self.save_table(path)

    def _ask_to_load(self) -> None:
        path, _ = QFileDialog.getOpenFileName(
            self, "Load a table", "", "Tables (*.csv *.tsv *.txt *.xlsx)"
        )
        if path:
            self.load_table(Path(path))

    def _measure_slice(self) -> None:
        self.session.set_extent("slice")

    def _on_row_selected(self, row: int) -> None:
        self.session.selection.select_row(row)
        pan_to_selection(self.session)


def _format_summary(measurement: Measurement, filtered_count: int) -> str:
    total = len(measurement.table)
    count = f"{filtered_count:,} of {total:,}" if filtered_count < total else f"{total:,}"
    hint = " Click a stone or a row." if total else ""
    return f"{count} stone{'s' * (total != 1)} in {measurement.title}.{hint}"
