"""The Simulate widget."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from qtpy.QtWidgets import QPushButton

from napari_aggregen.plugin.controls.forms import align_forms
from napari_aggregen.plugin.controls.message_label import MessageLabel
from napari_aggregen.plugin.controls.progress_bar import JobProgressBar
from napari_aggregen.plugin.simulate.form import FieldForm, PropertyForm
from napari_aggregen.plugin.simulate.layers import FieldLayer
from napari_aggregen.plugin.simulate.result_view import ResultView
from napari_aggregen.plugin.simulate.summary import ResultSummary
from napari_aggregen.plugin.simulate.tasks import (
    FieldSolution,
    SimulationRun,
    compute_field,
    run_simulation,
)
from napari_aggregen.plugin.specimen.widget import SpecimenWidget


class SimulateWidget(SpecimenWidget):
    """Computes the stiffness or diffusivity of a layer, and shows its fields on the specimen."""

    stored_attributes = (
        "_last_runs",
        *(f"field_layer.{name}" for name in ("layer", "_run", "_is_current")),
    )

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.field_layer = FieldLayer(self.viewer)
        self.run: SimulationRun | None = None
        """The run that belongs to the current inputs, which is the only one ever shown."""
        self._last_runs: dict[str, SimulationRun] = {}
        """By function name, so that switching the property does not discard a long solve."""
        self._solution: FieldSolution | None = None
        self._create_controls()
        self.property_form.changed.connect(self.show_specimen)
        self.run_button.clicked.connect(self._start_simulation)
        self.field_button.clicked.connect(self._start_field)
        self.progress_bar.cancel_button.clicked.connect(
            lambda: self.message.set_message("Cancelled.")
        )
        self.jobs.busy_changed.connect(self._update_buttons)
        self.connect_session()
        self.refresh()

    def _create_controls(self) -> None:
        self.property_form, self.field_form = PropertyForm(self.session.materials), FieldForm()
        align_forms(self.specimen_form, self.property_form, self.property_form.device_form)
        self.outdated_notice = MessageLabel()
        self.result_view = ResultView(self.viewer, self.field_form)
        self.run_button = QPushButton(
            "Simulate", toolTip="Computes the property, with one finite element per pixel."
        )
        self.field_button = QPushButton(
            "Show field",
            toolTip="Shows the stress, strain or flux of a simulated stiffness or diffusivity on "
            "the specimen. It replaces the previous field's layer.",
        )
        self.progress_bar = JobProgressBar(self.jobs)
        for widget in (self.specimen_form, self.property_form, self.result_view):
            self.column.addWidget(widget)
        self.column.addStretch()
        self.result_view.hide()
        self.set_footer(
            [self.run_button, self.field_button], self.progress_bar, self.outdated_notice
        )

    @property
    def follows_when_hidden(self) -> bool:
        """Whether there is a field's layer, which could become outdated."""
        return self.field_layer.layer in self.viewer.layers

    def show_specimen(self) -> None:
        """Show the inputs and the result that belong to the specimen."""
        self.property_form.update_rows(self.loader.specimen)
        self._update_result()
        self._update_buttons()

    def show_restored_state(self) -> None:
        """Show the last run of the selected property."""
        run = self._last_runs.get(self.property_form.function_name.value)
        self.restore_specimen(run.specimen if run else None)

    def _update_result(self) -> None:
        """Show the property's last run if its inputs and pixels are the current ones."""
        last_run, run = self._last_runs.get(self.property_form.function_name.value), None
        if last_run and self.source and last_run.specimen == self.loader.specimen:
            with suppress(ValueError):  # no run had invalid materials
                is_current = last_run.request == self.property_form.build_request(self.source)
                run = last_run if is_current else None
        notice = ""
        if last_run and not (run or self.jobs.busy):
            headline = ResultSummary.from_run(last_run).headline
            notice = f"The last result ({headline}) belongs to other inputs. Press Simulate."
        self.outdated_notice.set_message(notice)
        self.field_layer.set_current_run(run)
        if run is self.run:
            return
        self.run = run
        if not self.jobs.busy:
            self.message.set_message("")
        if run is None:
            self.result_view.hide_run()
        else:
            self.result_view.show_run(run)
            self.field_form.show_choices(run)
            self.field_form.setVisible(run.request.function_name != "stiffness")
            self.result_view.show()

    def _update_buttons(self) -> None:
        has_fields = self.run is not None and self.run.request.function_name != "stiffness"
        self.run_button.setEnabled(self.source is not None and not self.jobs.busy)
        self.field_button.setEnabled(has_fields and not self.jobs.busy)

    def _start_simulation(self) -> None:
        self.refresh()
        try:
            request = self.property_form.build_request(self.specimen_form.build_source())
        except ValueError as error:
            self.message.set_alert(str(error))
            return
        self.specimen_form.layer.is_user_selected = True
        self.jobs.submit(partial(run_simulation, request, self.loader.cache), self._on_simulated)
        self.message.set_message("Solving. A specimen that is not a box needs several passes.")
        self._update_result()

    def _on_simulated(self, run: SimulationRun) -> None:
        self._last_runs[run.request.function_name] = run
        self.message.set_message("")
        self.refresh()
        if run is self.run:
            self.scroll_to(self.result_view)

    def _start_field(self) -> None:
        if (run := self.run) is None or self.source is None:
            return
        name, load = self.field_form.field_name.currentData(), self.field_form.load.currentData()
        # The current source has the current layer names.
        script = replace(run.request, source=self.source).format_field_script(name, load)
        self.message.set_message("Computing the field.")
        self.jobs.submit(
            partial(compute_field, run, name, load, self._solution),
            lambda result: self._add_field(script, *result),
        )

    def _add_field(self, script: str, solution: FieldSolution, layer_data: Any) -> None:
        self._solution = solution
        self.specimen_form.preview.value = False
        self.field_layer.show_field(solution.run, layer_data, script)
        self.field_layer.set_current_run(self.run)
        is_diffusion = solution.run.request.function_name == "homogenize_diffusion"
        scale = "a gradient of 1 per unit length" if is_diffusion else "a mean stress of 1"
        self.message.set_message(f"Added {self.field_layer.layer.name!r}, for {scale}.")
