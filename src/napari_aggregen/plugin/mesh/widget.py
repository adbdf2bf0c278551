"""The Mesh widget."""

from functools import partial
from pathlib import Path
from typing import Any

from napari.layers import Surface
from qtpy.QtWidgets import QPushButton, QVBoxLayout, QWidget

from napari_aggregen.plugin.controls.dialogs import ask_save_path
from napari_aggregen.plugin.controls.forms import align_forms
from napari_aggregen.plugin.controls.message_label import MessageLabel
from napari_aggregen.plugin.controls.progress_bar import JobProgressBar
from napari_aggregen.plugin.jobs.calls import CALL_KEY, BoundValue, Call
from napari_aggregen.plugin.jobs.runner import JobRunner
from napari_aggregen.plugin.layers.arrangement import insert_layer
from napari_aggregen.plugin.layers.camera import zoom_to_layer
from napari_aggregen.plugin.mesh.form import DeckForm, MeshForm
from napari_aggregen.plugin.mesh.quality_plot import QualityPlot
from napari_aggregen.plugin.mesh.tasks import (
    MeshRun,
    describe_solver_refusal,
    estimate_size,
    run_meshing,
)
from napari_aggregen.plugin.specimen.widget import SpecimenWidget
from napari_aggregen.plugin.state.layer_tracker import preserve_layer_selection

_FORMATS = {
    ".inp": "Abaqus or CalculiX",
    ".msh": "gmsh 4.1",
    ".vtu": "ParaView",
    ".xdmf": "FEniCS",
}


class MeshWidget(SpecimenWidget):
    """Meshes a layer, shows the mesh and its quality, and saves it or solves it in CalculiX."""

    stored_attributes = "run", "layers"
    unstored_controls = ("deck_form.ccx",)  # a project must not choose a program to run

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.run: MeshRun | None = None
        self.layers: list[Surface] = []
        self._estimates = JobRunner(self)
        self._estimated_inputs: tuple[Any, ...] = ()
        self._create_controls()
        self.form.changed.connect(self.show_specimen)
        self.mesh_button.clicked.connect(self._start_meshing)
        self.save_button.clicked.connect(self._ask_to_save)
        self.solve_button.clicked.connect(self._start_solver)
        self.progress_bar.cancel_button.clicked.connect(
            lambda: self.message.set_message("Cancelled.")
        )
        self._estimates.failed.connect(self.form.estimate.set_alert)
        self.jobs.busy_changed.connect(self._update_buttons)
        self.connect_session()
        self.refresh()

    def _create_controls(self) -> None:
        self.form, self.deck_form = MeshForm(), DeckForm(self.session.materials)
        deck_forms = self.deck_form, self.deck_form.fracture, self.deck_form.materials
        align_forms(self.specimen_form, self.form, *deck_forms)
        self.summary, self.outdated_notice, deck_heading = (MessageLabel() for _ in range(3))
        deck_heading.set_message("For an .inp file and for Run CalculiX:")
        self.deck_form.layout().insertWidget(0, deck_heading)
        self.plot = QualityPlot(self.viewer)
        self._result_view = QWidget()
        layout = QVBoxLayout(self._result_view)
        layout.setContentsMargins(0, 0, 0, 0)
        for widget in (self.summary, self.plot):
            layout.addWidget(widget)
        self.mesh_button = QPushButton(
            "Mesh", toolTip="Makes the mesh, and shows it in place of the previous one."
        )
        self.save_button = QPushButton(
            "Save…", toolTip="For Abaqus, CalculiX, gmsh, ParaView or FEniCS."
        )
        self.solve_button = QPushButton(
            "Run CalculiX", toolTip="Solves a tension test on the mesh, and reports the modulus."
        )
        self.progress_bar = JobProgressBar(self.jobs)
        for widget in (self.specimen_form, self.form, self._result_view, self.deck_form):
            self.column.addWidget(widget)
        self.column.addStretch()
        self._result_view.hide()
        self.deck_form.hide()
        buttons = [self.mesh_button, self.save_button, self.solve_button]
        self.set_footer(buttons, self.progress_bar, self.outdated_notice)

    def show_specimen(self) -> None:
        """Estimate the number of elements for the current inputs, in the background."""
        specimen, options = self.loader.specimen, self.form.get_options()
        if (specimen, options) != self._estimated_inputs:
            self._estimated_inputs = specimen, options
            self._estimates.cancel()
            self.form.estimate.set_message("")
            if specimen is not None:
                self.form.unit.value = specimen.structure.unit
                self._estimates.submit(
                    partial(estimate_size, specimen, options), self.form.show_estimate
                )
        self._update_buttons()

    def show_restored_state(self) -> None:
        """Show the mesh's summary and quality."""
        self.restore_specimen(self.run.specimen if self.run else None)
        if self.run is not None:
            self._show_summary(self.run)

    def save(self, path: Path) -> None:
        """Write the mesh in the format of the suffix of `path`."""
        if self.run is None:
            return
        options: dict[str, Any] | None = {}
        if path.suffix.lower() == ".inp":
            options = self._get_deck_options(self.run, is_file=True)
        if options is None:
            return
        self.message.set_message(f"Saving {path.name}…")
        self.jobs.submit(
            self.run.build_call("save", path, **options).run,
            lambda _: self.message.set_message(f"Saved {path.name}."),
        )

    def _update_buttons(self) -> None:
        run, is_idle = self.run, not self.jobs.busy
        is_current = run is not None and (run.specimen, run.options) == self._estimated_inputs
        self.mesh_button.setEnabled(self.source is not None and is_idle)
        notice = ""
        if run is not None and is_idle:
            outdated = "The mesh belongs to other inputs. Press Mesh."
            notice = describe_solver_refusal(run.mesh) if is_current else outdated
        self.save_button.setEnabled(is_current and is_idle)
        self.solve_button.setEnabled(is_current and is_idle and not notice)
        self.outdated_notice.set_message(notice)

    def _start_meshing(self) -> None:
        self.refresh()
        if self.source is not None:
            self.specimen_form.layer.is_user_selected = True
            self.message.set_message("")
            work = partial(run_meshing, self.source, self.form.get_options(), self.loader.cache)
            self.jobs.submit(work, self._show_run)

    def _show_run(self, run: MeshRun) -> None:
        self.run, self.specimen_form.preview.value = run, False
        with preserve_layer_selection(self.viewer):
            for layer in self.layers:
                if layer in self.viewer.layers:
                    self.viewer.layers.remove(layer)
        metadata = {CALL_KEY: run.script}
        self.layers = [
            Surface(data, **options, metadata=metadata) for data, options, _ in run.layer_data
        ]
        for layer in self.layers:
            insert_layer(self.viewer, layer)
        if run.mesh.ndim == 3:
            # The voxels would poke through the surfaces.
            for layer in run.specimen.source.layers:
                layer.visible = False
            self.viewer.dims.ndisplay = 3
            self.message.set_message("Hide the layer 'mesh surface' to see the stones.")
        zoom_to_layer(self.viewer, self.layers[-1])
        self._show_summary(run)

    def _show_summary(self, run: MeshRun) -> None:
        self.summary.set_message(run.description)
        self.plot.show_mesh(run.mesh)
        self.deck_form.show_mesh(run.mesh)
        self.deck_form.show()
        self.scroll_to(self._result_view)

    def _get_deck_options(self, run: MeshRun, *, is_file: bool = False) -> dict[str, Any] | None:
        try:
            file_options = self.deck_form.get_file_options(run.mesh) if is_file else {}
            return self.deck_form.get_options(run.mesh) | file_options
        except ValueError as error:
            self.message.set_alert(str(error))
            return None

    def _ask_to_save(self) -> None:
        if path := ask_save_path(self, "Save the mesh", "mesh", _FORMATS):
            self.save(path)

    def _start_solver(self) -> None:
        if self.run is None or (options := self._get_deck_options(self.run)) is None:
            return
        mesh, ccx = BoundValue(self.run.mesh, "mesh"), self.deck_form.ccx.line_edit.value
        self.scroll_to(self.deck_form)
        self.message.set_message("CalculiX is solving a tension test.")
        self.jobs.submit(
            Call("stiffness", mesh, **options, ccx=ccx).run,
            lambda result: self.message.set_message(f"CalculiX: {result!r}"),
        )
