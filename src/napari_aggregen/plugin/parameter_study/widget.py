"""The Parameter study widget."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from qtpy.QtWidgets import QFileDialog, QMessageBox, QPushButton, QTabBar, QWidget

import napari_aggregen as ag
from napari_aggregen._core.exceptions import OtherStudyError
from napari_aggregen.parameter_study.parameters import MATERIAL_PROPERTIES, PHASE_NAMES
from napari_aggregen.plugin.controls.materials_form import MaterialsForm
from napari_aggregen.plugin.controls.message_label import MessageLabel
from napari_aggregen.plugin.controls.progress_bar import JobProgressBar
from napari_aggregen.plugin.jobs.runner import JobRunner
from napari_aggregen.plugin.pack.form_widget import PackFormWidget
from napari_aggregen.plugin.parameter_study.form import GridForm
from napari_aggregen.plugin.parameter_study.result_view import ResultView
from napari_aggregen.plugin.parameter_study.specimen_form import StudyPackForm
from napari_aggregen.plugin.parameter_study.tasks import (
    StudyRequest,
    StudySettings,
    process_request,
)
from napari_aggregen.plugin.state.model_registry import get_model_registry
from napari_aggregen.plugin.state.state_store import get_state_store

if TYPE_CHECKING:
    from napari_aggregen.parameter_study.analysis import ParameterStudy

_TABS = "Grid", "Specimen", "Materials", "Results"
_CONSTANT_NAMES = dict(zip(("modulus", "ratio", "diffusivity"), MATERIAL_PROPERTIES, strict=True))
"""Maps the widgets' name of each material constant to the study file's."""


class ParameterStudyWidget(PackFormWidget):
    """Writes a study's TOML file, runs it, and plots the means."""

    stored_attributes = "table", *PackFormWidget.stored_attributes
    form: StudyPackForm

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.jobs = JobRunner(self)
        self.table: pd.DataFrame | None = None
        """The runs of the last study."""
        self._create_controls()
        self.run_button.clicked.connect(lambda: self._request_study(should_run=True))
        self.save_button.clicked.connect(lambda: self._request_study(should_run=False))
        self.copy_button.clicked.connect(self.copy_pack_settings)
        self.tabs.currentChanged.connect(self._update_controls)
        self.grid.from_file.changed.connect(self._update_controls)
        self.jobs.failed.connect(self.message.set_alert)
        self.jobs.busy_changed.connect(self._update_controls)
        self.jobs.stopped.connect(self._on_stopped)
        self.form.scan.estimator.changed.connect(self._update_controls)
        self.copy_pack_settings()
        self.connect_session()

    def show_table(self) -> None:
        """Update the choice of stones."""
        super().show_table()
        self._update_controls()

    def show_restored_state(self) -> None:
        """Show the results of the stored runs."""
        if self.table is not None:
            self.results.show_study(ag.analyze_parameter_study(self.table))

    def copy_pack_settings(self) -> None:
        """Give the specimen the settings of the Pack widget, if that has been opened."""
        if state := get_state_store(self.viewer).collect_states().get("PackWidget"):
            self.set_state(state)
        self._update_controls()

    def _create_controls(self) -> None:
        self.tabs = QTabBar(toolTip="The settings of the study, and its results.", drawBase=False)
        self.tabs.setUsesScrollButtons(False)
        for name in _TABS:
            self.tabs.addTab(name)
        self.intro, self.grid, self.form = MessageLabel(), GridForm(), StudyPackForm(self.session)
        self.copy_button = QPushButton(
            "Copy the settings of Pack", toolTip="Replaces the settings below."
        )
        self.materials = [MaterialsForm(self.session.materials) for _ in range(2)]
        self.materials[1].set_diffusion(True)
        self.results = ResultView(self.viewer)
        self._pages: tuple[Sequence[QWidget], ...] = (
            [self.intro, self.grid],
            [self.copy_button, self.form],
            self.materials,
            [self.results],
        )
        self.column.addWidget(self.tabs)
        for page in self._pages:
            for widget in page:
                self.column.addWidget(widget, int(widget is self.results))
        self.column.addStretch()
        self.run_button = QPushButton(
            "Run study", toolTip="Runs on all cores. Finished runs in the folder are kept."
        )
        self.save_button = QPushButton(
            "Save study.toml", toolTip="Writes the study without running it, for aggregen study."
        )
        self.progress_bar = JobProgressBar(self.jobs)
        self.progress_bar.cancel_button.setToolTip("Stops the study. Run study resumes it.")
        estimate_bar = JobProgressBar(self.form.scan.estimator.runner)
        self.set_footer([self.run_button, self.save_button], self.progress_bar, estimate_bar)

    def _update_controls(self) -> None:
        from_file, is_idle = self.grid.from_file.value, not self.jobs.busy
        self.intro.set_message(
            "The file defines the specimen and the materials."
            if from_file
            else f"Each run packs a {self.form.describe_specimen()}, as set in Specimen, and "
            "simulates it. All combinations of the values below are run."
        )
        for form in self.materials:
            form.set_specimen(PHASE_NAMES, self.form.ndim)
        for index, page in enumerate(self._pages):
            self.tabs.setTabEnabled(index, not (from_file and index in (1, 2)))
            for widget in page:
                widget.setVisible(index == self.tabs.currentIndex())
        self.run_button.setEnabled(is_idle)
        self.save_button.setEnabled(is_idle and not from_file)

    def _request_study(self, *, should_run: bool) -> None:
        if (directory := self.grid.get_directory()) is None:
            if not (path := QFileDialog.getExistingDirectory(self, "A folder for the results")):
                return
            self.grid.directory.value = directory = Path(path)
        start = partial(self._start_study, directory, should_run)
        if self.grid.from_file.value:
            start()
        else:
            self.session.run_when_current(lambda: self.form.scan.estimator.run_when_ready(start))

    def _start_study(self, directory: Path, should_run: bool) -> None:
        try:
            source = self.grid.get_file() if self.grid.from_file.value else self._get_settings()
        except ValueError as error:
            self.message.set_alert(str(error))
            return
        device = get_model_registry().device
        self._submit_request(StudyRequest(source, directory, device, should_run), overwrite=False)

    def _get_settings(self) -> StudySettings:
        store, grid = self.session.materials, self.grid.get_contents()
        store.get_elastic_options(self.form.ndim)  # raises for moduli in different units
        # A modulus that is varied must not move the defaults, which follow the mortar.
        values = {
            (quantity, name): store.get_default(quantity, name)
            for quantity in ("modulus", "ratio", "diffusivity")
            for name in PHASE_NAMES[:2]
        } | store.values
        materials: dict[str, dict[str, float]] = {}
        for (quantity, name), value in values.items():
            if name in PHASE_NAMES:
                materials.setdefault(name, {})[_CONSTANT_NAMES[quantity]] = value
        fuller = self.form.get_fuller_parameters()
        return StudySettings(grid, self.form.build_call(), fuller, materials, store.plane)

    def _submit_request(self, request: StudyRequest, *, overwrite: bool) -> None:
        self.message.set_message("")
        work = partial(process_request, request, overwrite)
        self.jobs.submit(work, partial(self._on_finished, request))

    def _on_finished(
        self, request: StudyRequest, result: "ParameterStudy | OtherStudyError | None"
    ) -> None:
        if isinstance(result, OtherStudyError):
            question = f"{result.cause} Replace that study? Only the runs that both share are kept."
            answer = QMessageBox.question(self, "Replace the study?", question)
            if answer == QMessageBox.StandardButton.Yes:
                self._submit_request(request, overwrite=True)
        elif result is None:
            self.message.set_message(f"Saved {request.path}. The command aggregen study runs it.")
        else:
            self.table = result.table
            self.results.show_study(result)
            self.tabs.setCurrentIndex(_TABS.index("Results"))
            text = f"The tables and figures are in {request.output_directory}."
            if failed_count := int((result.table["status"] != "ok").sum()):
                text = f"{failed_count:,} of {len(result.table):,} runs failed. {text}"
            self.message.set_message(text, alert=bool(failed_count))

    def _on_stopped(self) -> None:
        self.message.set_message("Stopped. The finished runs are stored, and Run study resumes.")
