"""The Compare widget."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qtpy.QtWidgets import QComboBox, QPushButton

from napari_aggregen.comparison.quantities import OVERVIEW, QUANTITIES
from napari_aggregen.plugin.compare.form import CompareForm
from napari_aggregen.plugin.compare.plot import ComparePlot
from napari_aggregen.plugin.controls.dialogs import ask_output_directory
from napari_aggregen.plugin.controls.forms import (
    Form,
    align_forms,
    allow_narrow_width,
    create_format_box,
    create_row,
)
from napari_aggregen.plugin.controls.message_label import MessageLabel
from napari_aggregen.plugin.controls.progress_bar import JobProgressBar
from napari_aggregen.plugin.controls.session_widget import SessionWidget
from napari_aggregen.plugin.jobs.runner import JobRunner

if TYPE_CHECKING:
    from napari_aggregen.comparison.result import Comparison


class CompareWidget(SessionWidget):
    """Compares two layers, and shows and saves the result."""

    stored_attributes = "result", "_names"

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.jobs = JobRunner(self)
        self.result: Comparison | None = None
        self._names: Any = None
        """The names of the two layers of `result`."""
        self._create_controls()
        self.run_button.clicked.connect(self._start_comparison)
        self.save_button.clicked.connect(self._ask_to_save)
        self.panel_choice.currentIndexChanged.connect(self._show_panel)
        self.form.reference.activated.connect(self._refresh)
        self.form.other.currentIndexChanged.connect(self._update_controls)
        self.jobs.failed.connect(self.message.set_alert)
        self.jobs.busy_changed.connect(self._update_controls)
        for event in self._get_viewer_events():
            event.connect(self._refresh)
        self._refresh()
        self.connect_session()

    def show_restored_state(self) -> None:
        """Show the verdict and the plot that was selected."""
        if self.result is not None:
            panel = self.panel_choice.currentData()
            self._show_result(self._names, self.result)
            self.panel_choice.setCurrentIndex(max(self.panel_choice.findData(panel), 0))
        self._refresh()

    def release_viewer(self) -> None:
        """Disconnect from the layer list."""
        for event in self._get_viewer_events():
            event.disconnect(self._refresh)

    def save(self, output_directory: Path) -> None:
        """Write the tables and the figure to `output_directory`, replacing earlier ones."""
        if (result := self.result) is not None:
            options = {"format": self.figure_format.value, "names": self._names, "overwrite": True}
            self.jobs.submit(
                lambda progress: result.save(output_directory, progress=progress, **options),
                lambda paths: self.message.set_message(
                    f"Saved {len(paths)} files to {output_directory}."
                ),
            )

    def _create_controls(self) -> None:
        self.intro, self.form = MessageLabel(), CompareForm(self.viewer)
        self.run_button = QPushButton(
            "Compare", toolTip="Tests whether the two could be samples of one material."
        )
        self.panel_choice = QComboBox(toolTip="All distances, or the curves of one quantity.")
        allow_narrow_width(self.panel_choice)
        self.verdict, self.plot = MessageLabel(), ComparePlot(self.viewer)
        self.figure_format = create_format_box()
        self.save_button = QPushButton(
            "Save to a folder…", toolTip="Writes the table, the curves and a figure of all plots."
        )
        self._results = Form(visible=False)
        plot_row = create_row(self.panel_choice, self.figure_format, stretch=(5, 4))
        self._results.set_fields({"Plot": plot_row}, self.plot)
        align_forms(self.form, self._results)
        for widget in (self.intro, self.form, self.verdict, self._results):
            self.column.addWidget(widget, int(widget is self._results))
        self.column.addStretch()
        self.set_footer([self.run_button, self.save_button], JobProgressBar(self.jobs))

    def _get_viewer_events(self) -> list[Any]:
        events = self.viewer.layers.events
        return [events.inserted, events.removed, events.renamed]

    def _refresh(self) -> None:
        self.form.refresh_layers()
        self._update_controls()

    def _update_controls(self) -> None:
        reference, other = self.form.layers
        is_ready = reference is not None and other is not None and reference is not other
        self.intro.set_message(
            "Tests fractions, grading, shapes and spacing against the scatter within the reference."
            if is_ready
            else "Choose two different layers of stones, such as the results of Separate and Pack."
        )
        self.intro.setVisible(self.result is None or not is_ready)
        self.run_button.setEnabled(is_ready and not self.jobs.busy)
        self.save_button.setEnabled(self.result is not None and not self.jobs.busy)

    def _start_comparison(self) -> None:
        reference, other = self.form.layers
        self.result = None
        self._results.hide()
        for label in (self.message, self.verdict):
            label.set_message("")
        show_result = partial(self._show_result, (reference.name, other.name))
        self.jobs.submit(self.form.build_call().run, show_result)

    def _show_result(self, names: tuple[str, str], result: "Comparison") -> None:
        self.result, self._names = result, names
        self.verdict.set_message(f"{names[1]!r} against {names[0]!r}. {result.describe_verdict()}")
        self.panel_choice.clear()
        self.panel_choice.addItem("Overview", OVERVIEW)
        for name, verdict in result.table[["quantity", "verdict"]].to_numpy().tolist():
            self.panel_choice.addItem(f"{QUANTITIES[name].title}: {verdict}", name)
        self.scroll_to(self._results)

    def _show_panel(self) -> None:
        if self.result is not None and (panel := self.panel_choice.currentData()):
            self.plot.show_panel(self.result, self._names, panel)

    def _ask_to_save(self) -> None:
        if self.result is not None:
            names = self.result.get_file_names(self.figure_format.value)
            if directory := ask_output_directory(self, "Save the comparison to a folder", names):
                self.save(directory)
