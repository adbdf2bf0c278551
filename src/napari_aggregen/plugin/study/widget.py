"""The Scale study widget."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qtpy.QtCore import QSignalBlocker
from qtpy.QtWidgets import QPushButton

from napari_aggregen._core.defaults import STUDY_PANELS
from napari_aggregen.plugin.controls.dialogs import ask_output_directory
from napari_aggregen.plugin.controls.forms import (
    Form,
    align_forms,
    create_combo_box,
    create_format_box,
    create_row,
)
from napari_aggregen.plugin.controls.message_label import MessageLabel
from napari_aggregen.plugin.controls.progress_bar import JobProgressBar
from napari_aggregen.plugin.controls.session_widget import SessionWidget
from napari_aggregen.plugin.jobs.calls import VIEWER, BoundValue, Call, format_script
from napari_aggregen.plugin.jobs.runner import JobRunner, ResultSteps
from napari_aggregen.plugin.state.state_store import State
from napari_aggregen.plugin.study.factor_slider import FactorSlider
from napari_aggregen.plugin.study.form import StudyForm
from napari_aggregen.plugin.study.plot import StudyPlot
from napari_aggregen.plugin.study.tasks import StudyImages, format_scores, paint_study

if TYPE_CHECKING:
    from napari_aggregen.study.result import Study


class StudyWidget(SessionWidget):
    """Runs the scale study on the stones that pass the filter, and shows and saves it."""

    stored_attributes = "study", "_title", "_code", "factor_slider._images", "factor_slider._layers"
    unstored_controls = ("factor_slider",)

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.jobs = JobRunner(self)
        self.study: Study | None = None
        self._title: str | None = None
        self._code: str | None = None
        self._create_controls()
        self.run_button.clicked.connect(lambda: self.session.run_when_current(self._start_study))
        self.panel_choice.changed.connect(self._show_panel)
        self.layers_button.clicked.connect(self.add_layers)
        self.save_button.clicked.connect(self._ask_to_save)
        self.jobs.failed.connect(self.message.set_alert)
        self.jobs.busy_changed.connect(self.show_table)
        self.connect_session()

    def _create_controls(self) -> None:
        self.intro, self.form = MessageLabel(), StudyForm(self.session)
        self.run_button = QPushButton(toolTip="Replaces the plots and layers of the last study.")
        self.panel_choice = create_combo_box(
            {title: name for name, title in STUDY_PANELS.items()},
            "Which of the study's figures to show.",
        )
        self.panel_choice.value = "iou"
        self.plot, self.factor_slider = StudyPlot(self.viewer), FactorSlider(self.viewer)
        self.is_gallery = create_combo_box(
            {"as a gallery": True, "in place": False},
            "All stones side by side, or each at its centroid.",
        )
        self.layers_button = QPushButton(
            "Show stones as layers",
            toolTip="Outlines over the grey, rescaled originals. The Factor slider sets the size.",
        )
        self.figure_format = create_format_box()
        self.save_button = QPushButton(
            "Save to a folder…", toolTip="Writes a CSV with a row per stone, a summary and figures."
        )
        self._results = Form(visible=False)
        self._results.set_fields({"Plot": self.panel_choice}, self.plot)
        align_forms(self.form, self._results)
        for widget in (
            self.intro,
            self.form,
            self._results,
            create_row(self.layers_button, self.is_gallery).native,
            create_row(self.save_button, self.figure_format).native,
        ):
            self.column.addWidget(widget, int(widget is self._results))
        self.column.addStretch()
        self.set_footer([self.run_button], JobProgressBar(self.jobs), self.factor_slider)

    def show_table(self) -> None:
        """Update the introduction and the buttons."""
        session, reason, is_idle = self.session, self.form.disabled_reason, not self.jobs.busy
        stone_count = 0 if reason else len(session.get_filtered_rows())
        if session.measurement is None or reason:
            self.intro.set_message(reason)
        else:
            self.intro.set_message(
                f"Generates each stone of {session.measurement.title} at several times its size, "
                "and compares it with the original rescaled. The filters in Measure apply."
            )
        self.run_button.setText(f"Study {stone_count:,} stone{'s' * (stone_count != 1)}")
        self.run_button.setEnabled(stone_count > 0 and is_idle)
        for button in (self.layers_button, self.save_button):
            button.setEnabled(self.study is not None and is_idle)

    def get_state(self) -> State:
        """Return the settings, the study and the factor that its layers show."""
        return super().get_state() | {"factor_index": self.factor_slider.slider.value()}

    def set_state(self, state: State) -> None:
        """Restore a result of `get_state`."""
        super().set_state(state)
        if (images := state.get("factor_slider._images")) and all(self.factor_slider._layers):
            slider, factors = self.factor_slider.slider, images.study.factors
            with QSignalBlocker(slider):
                slider.setMaximum(len(factors) - 1)
                slider.setValue(state["factor_index"])
            self.factor_slider.readout.value = f"× {factors[slider.value()]:g}"
            self.factor_slider.show()

    def show_restored_state(self) -> None:
        """Show the study's scores and plot."""
        if self.study is not None:
            self._show_scores(self.study)
            self.show_table()

    def add_layers(self) -> None:
        """Show the study's stones as layers, which replace those of an earlier study."""
        if self.study is not None:
            work = partial(paint_study, self.study, self.is_gallery.value)
            self.jobs.submit(work, self._show_images)

    def save(self, output_directory: Path) -> None:
        """Write the study's tables and figures to `output_directory`."""
        if (study := self.study) is not None:
            save = partial(study.save, output_directory, format=self.figure_format.value)
            self.jobs.submit(
                lambda progress: save(progress=progress),
                lambda paths: self.message.set_message(
                    f"Saved {len(paths)} files to {output_directory}."
                ),
            )

    def _start_study(self) -> None:
        try:
            call = self.form.build_call()
        except ValueError as error:
            self.message.set_alert(str(error))
            return
        if (measurement := self.session.measurement) is not None:
            self.message.set_message("")
            self.jobs.submit(call.run, partial(self._show_study, measurement.title, call))

    def _show_study(self, title: str, call: Call, study: "Study") -> None:
        self.study, self._title, self._code = study, title, str(call)
        self._show_scores(study)
        self.add_layers()

    def _show_scores(self, study: "Study") -> None:
        self.message.set_message(format_scores(study, str(self._title)))
        self._show_panel()
        self._results.show()

    def _show_panel(self) -> None:
        if self.study is not None:
            self.plot.show_panel(self.study, self.panel_choice.value)

    def _show_images(self, images: StudyImages) -> ResultSteps:
        study = BoundValue(images.study, str(self._code))
        call = Call("add_to", VIEWER, owner=study, gallery=images.is_gallery)
        yield from self.factor_slider.show_images(images, format_script(call))
        self.scroll_to(self._results)  # the slider has shrunk the scroll area

    def _ask_to_save(self) -> None:
        if self.study is not None:
            names = self.study.get_file_names(self.figure_format.value)
            if directory := ask_output_directory(self, "Save the study to a folder", names):
                self.save(directory)
