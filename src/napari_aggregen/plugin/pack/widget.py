"""The Pack widget."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from napari.layers import Labels
from qtpy.QtWidgets import QPushButton

from napari_aggregen._core.scan import MESOSTRUCTURE_KEY
from napari_aggregen.io.images import AGGREGEN_TIFF_SUFFIX
from napari_aggregen.plugin.controls.dialogs import ask_save_path
from napari_aggregen.plugin.controls.materials_form import MaterialsForm
from napari_aggregen.plugin.controls.message_label import MessageLabel
from napari_aggregen.plugin.controls.progress_bar import JobProgressBar
from napari_aggregen.plugin.jobs.calls import CALL_KEY
from napari_aggregen.plugin.jobs.runner import JobRunner, ResultSteps
from napari_aggregen.plugin.layers.arrangement import place_beside_in_steps
from napari_aggregen.plugin.pack.form import PackForm
from napari_aggregen.plugin.pack.form_widget import PackFormWidget
from napari_aggregen.plugin.pack.grading_plot import GradingPlot
from napari_aggregen.plugin.pack.tasks import run_pack, save_layer
from napari_aggregen.plugin.state.layer_tracker import OVERLAY_KEY
from napari_aggregen.plugin.state.materials import PHASE_LABELS
from napari_aggregen.plugin.state.mesostructure_layers import get_structure_axes, is_structure_layer

if TYPE_CHECKING:
    from napari_aggregen.mesostructure.structure import Mesostructure

_FORMATS = {
    AGGREGEN_TIFF_SUFFIX: "TIFF, which opens here again",
    ".inp": "Abaqus or CalculiX voxel mesh",
    ".msh": "gmsh mesh; the Mesh step has its options",
    ".vti": "ParaView",
    ".dxf": "Smooth outlines",
    ".stl": "Smooth surfaces",
    ".csv": "Table of the stones",
    ".xlsx": "Table of the stones for Excel",
}
_UNSUPPORTED_SUFFIX_BY_NDIM = {2: ".stl", 3: ".dxf"}


class PackWidget(PackFormWidget):
    """Packs stones into a specimen, and saves or exports it or any other labels."""

    stored_attributes = "layer", *PackFormWidget.stored_attributes

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.jobs = JobRunner(self)
        self.layer: Any = None
        """The layer to save: that of the last pack, or the Labels layer that was selected since."""
        self.structure: Mesostructure | None = None
        """The mesostructure that `layer` was created from, without any painting."""
        self._create_controls()
        self.pack_button.clicked.connect(lambda: self.session.run_when_current(self._request_pack))
        self.save_button.clicked.connect(self._ask_to_save)
        self.jobs.failed.connect(self.message.set_alert)
        self.jobs.busy_changed.connect(self._update_buttons)
        self.viewer.layers.selection.events.active.connect(self._on_active_layer_changed)
        self._on_active_layer_changed()
        self.connect_session()

    def _create_controls(self) -> None:
        self.form, self.materials = PackForm(self.session), MaterialsForm(self.session.materials)
        self.shortfalls, self.summary, self.export_notice = (MessageLabel() for _ in range(3))
        self.plot = GradingPlot(self.viewer)
        self.pack_button = QPushButton("Pack", toolTip="Adds the phases and the stones as layers.")
        self.save_button = QPushButton(
            "Save or export…", toolTip="TIFF, Abaqus, CalculiX, gmsh, VTK, DXF, STL or a table."
        )
        report_widgets = self.shortfalls, self.summary, self.plot
        for widget in (self.form, *report_widgets, self.export_notice, self.materials):
            self.column.addWidget(widget, int(widget is self.plot))
        self.column.addStretch()
        self.plot.hide()
        self.materials.hide()
        progress_bars = map(JobProgressBar, (self.jobs, self.form.scan.estimator.runner))
        self.set_footer([self.pack_button, self.save_button], *progress_bars)

    def show_table(self) -> None:
        """Update the choice of stones, and the buttons."""
        super().show_table()
        self._update_buttons()

    def show_restored_state(self) -> None:
        """Show the report of the layer to save."""
        if self.layer is not None:
            self._set_layer(self.layer)

    def release_viewer(self) -> None:
        """Stop following the layer selection."""
        self.viewer.layers.selection.events.active.disconnect(self._on_active_layer_changed)

    def save(self, path: Path) -> None:
        """Write what `layer` holds now, in the format of the suffix of `path`."""
        if (layer := self.layer) is None:
            return
        try:
            is_deck = path.suffix.lower() == ".inp"
            options = self.session.materials.get_elastic_options(self._ndim) if is_deck else {}
        except ValueError as error:
            self.message.set_alert(str(error))
            return
        self.message.set_message(f"Saving {path.name}…")
        work = partial(save_layer, layer, list(self.viewer.layers), path, options)
        self.jobs.submit(work, partial(self._on_saved, layer, path))

    @property
    def _ndim(self) -> int:
        """The number of dimensions of the mesostructure in `layer`."""
        is_structure = is_structure_layer(self.layer)
        return len(get_structure_axes(self.layer)) if is_structure else int(self.layer.ndim)

    def _on_saved(self, layer: Any, path: Path, structure: "Mesostructure") -> None:
        text = f"Saved {layer.name!r} as {path.name}"
        if not is_structure_layer(layer):
            text += f". {repr(structure).splitlines()[1]}"
        elif structure is layer.metadata[MESOSTRUCTURE_KEY]:
            text += "."
        else:
            text += ", with the changes on its layers."
        self.message.set_message(text)

    def _request_pack(self) -> None:
        self.form.scan.estimator.run_when_ready(self._start_pack)

    def _start_pack(self) -> None:
        try:
            call = self.form.build_call()
        except ValueError as error:
            self.message.set_alert(str(error))
            return
        self.message.set_message("")
        code = self.form.format_console_code(call)
        self.jobs.submit(partial(run_pack, call), partial(self._add_layers, code))

    def _add_layers(self, code: str, layer_data: list[Any]) -> ResultSteps:
        layers = [Labels(data, **options) for data, options, _ in layer_data]
        for layer in layers:
            layer.metadata[CALL_KEY] = code
        yield
        yield from place_beside_in_steps(self.viewer, layers)
        yield
        self._set_layer(layers[-1])
        self.scroll_to(self.plot)

    def _on_active_layer_changed(self) -> None:
        layer = self.viewer.layers.selection.active
        if isinstance(layer, Labels) and OVERLAY_KEY not in layer.metadata:
            self.message.set_message("")
            self._set_layer(layer)

    def _set_layer(self, layer: Any) -> None:
        self.layer = layer
        self.structure = structure = layer.metadata.get(MESOSTRUCTURE_KEY)
        report = structure.report if structure else None
        self.shortfalls.set_alert(report.shortfalls() if report else "")
        self.summary.set_message(report.summary() if report else "")
        if report:
            self.plot.show_grading(report.grading, structure.unit, structure.labels.ndim)
        self.plot.setVisible(report is not None)
        self.export_notice.set_message(
            f"Save or export writes {layer.name!r}, with any painting. To save other labels, "
            "select their layer. An .inp file gets these materials, which Simulate shares:"
        )
        self.materials.set_specimen(PHASE_LABELS, self._ndim)
        self.materials.show()
        self._update_buttons()

    def _update_buttons(self) -> None:
        is_idle = not self.jobs.busy
        self.pack_button.setEnabled(is_idle)
        self.save_button.setEnabled(self.layer is not None and is_idle)
        if is_idle and self.message.text().endswith("…"):
            self.message.set_message("")

    def _ask_to_save(self) -> None:
        if self.layer is not None:
            unsupported = _UNSUPPORTED_SUFFIX_BY_NDIM.get(self._ndim)
            formats = {suffix: text for suffix, text in _FORMATS.items() if suffix != unsupported}
            if path := ask_save_path(self, f"Save {self.layer.name!r}", "specimen", formats):
                self.save(path)
