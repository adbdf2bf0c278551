"""The Generate widget."""

from functools import partial
from types import SimpleNamespace
from typing import Any

from napari.layers import Labels
from qtpy.QtCore import QEvent
from qtpy.QtWidgets import QPushButton

from napari_aggregen.plugin.controls.progress_bar import JobProgressBar
from napari_aggregen.plugin.controls.session_widget import SessionWidget
from napari_aggregen.plugin.generate.form import GenerateForm, SampleForm
from napari_aggregen.plugin.generate.preview_view import PreviewView
from napari_aggregen.plugin.generate.tasks import GenerationResult, generate_stones
from napari_aggregen.plugin.jobs.calls import CALL_KEY, VIEWER, BoundValue, Call, format_script
from napari_aggregen.plugin.jobs.runner import JobRunner, ResultSteps
from napari_aggregen.plugin.layers.arrangement import insert_layer, place_beside_layers
from napari_aggregen.plugin.layers.generated_style import apply_outline_style
from napari_aggregen.plugin.layers.selection_outline import attach_selection_outline
from napari_aggregen.plugin.state.model_registry import get_model_registry

_LAYER_FACTORY = SimpleNamespace(add_labels=Labels)
"""Passed as `viewer`, it creates a layer without adding it, so that its units can be changed."""


class GenerateWidget(SessionWidget):
    """Edits the selected stone with a live preview, and adds generated stones as a layer."""

    unstored_controls = ("preview.editor.rows",)

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        attach_selection_outline(self.session)
        self.jobs, self.preview = JobRunner(self), PreviewView(self.session)
        self.form, self.sample_form = GenerateForm(self.session), SampleForm(self.session)
        self.generate_button = QPushButton(
            toolTip="Adds the generated stones as a new layer. Yours stays as it is."
        )
        self.sample_button = QPushButton(
            "Sample new stones",
            toolTip="Adds a gallery of new stones that follow the population under 'Sample like'. "
            "Pack then uses them.",
        )
        self.column.addWidget(self.preview, 1)
        self.column.addWidget(self.form.container.native)
        self.column.addWidget(self.sample_form.container.native)
        self.set_footer([self.generate_button, self.sample_button], JobProgressBar(self.jobs))

        for choice in (self.form.model, self.form.device):
            choice.box.currentIndexChanged.connect(self.preview.start_preview)
        self.displayed_changed.connect(self.preview.set_displayed)
        self.form.scope.changed.connect(self._update_buttons)
        self.generate_button.clicked.connect(
            lambda: self.session.run_when_current(self._start_generating)
        )
        self.sample_button.clicked.connect(
            lambda: self.session.run_when_current(self._start_sampling)
        )
        self.jobs.failed.connect(self.message.set_alert)
        self.jobs.busy_changed.connect(self._update_buttons)
        self.connect_session()

    def show_table(self) -> None:
        """Update the widget after a change of the table or the filter."""
        self.sample_form.source.refresh()
        self._update_buttons()

    def show_selection(self) -> None:
        """Update the widget after a change of the selected stone."""
        self.preview.show_selection()
        self._update_buttons()

    def release_viewer(self) -> None:
        """Remove the preview from the viewer."""
        self.preview.release_viewer()

    def event(self, event: QEvent) -> bool:
        """Stop the preview of a page that is created behind another, which gets no hide event."""
        if event.type() in (QEvent.Type.HideToParent, QEvent.Type.ShowToParent):
            self._set_displayed(not self.isHidden())
        return super().event(event)

    def _update_buttons(self) -> None:
        count = len(self.form.get_rows())
        self.generate_button.setText(f"Generate {count:,} stone{'s' * (count != 1)}")
        self.generate_button.setEnabled(count > 0 and not self.jobs.busy)
        self.sample_button.setEnabled(not self.jobs.busy)

    def _start_generating(self) -> None:
        try:
            table = self.form.build_table(get_model_registry().get_options())
        except ValueError as error:
            self.message.set_alert(str(error))
        else:
            self._submit_job(table, gallery=self.form.gallery.value)

    def _start_sampling(self) -> None:
        call = self.sample_form.build_call(get_model_registry().get_options())
        self._submit_job(call, gallery=True, name="new stones")

    def _submit_job(
        self, stones: Call | BoundValue, *, gallery: bool, name: str | None = None
    ) -> None:
        self.message.set_message("")
        options = get_model_registry().get_options()
        call = Call("generate", stones, **options).chain_method("add_to", VIEWER, gallery=gallery)
        # A loaded table may hold values that the user typed into the file.
        is_measured = self.session.measurement is None or self.session.measurement.path is None
        task = partial(generate_stones, stones, options, gallery, is_measured=is_measured)
        self.jobs.submit(task, partial(self._add_result, call, gallery, name))

    def _add_result(
        self, call: Call, gallery: bool, name: str | None, result: GenerationResult
    ) -> ResultSteps:
        self.preview.isolate_button.setChecked(False)
        layer = result.shapes.add_painted(_LAYER_FACTORY, result.labels, gallery=gallery, name=name)
        layer.metadata[CALL_KEY] = format_script(call)
        self.session.set_generated_table(result.table)
        if gallery:
            place_beside_layers(self.viewer, [layer])
        else:
            apply_outline_style(layer)
            yield
            insert_layer(self.viewer, layer)
        style = "" if gallery else ", in blue over the originals"
        message = f"Added the layer '{layer.name}'{style}. {result.warning}"
        self.message.set_message(message.strip(), alert=bool(result.warning))
