"""The Texture widget."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray
from qtpy.QtCore import QTimer, Signal
from qtpy.QtWidgets import QComboBox, QPushButton

from napari_aggregen._core.layers import inherit_grid
from napari_aggregen.plugin.controls.forms import align_forms
from napari_aggregen.plugin.controls.layer_choice import list_user_images
from napari_aggregen.plugin.controls.message_label import MessageLabel
from napari_aggregen.plugin.controls.progress_bar import JobProgressBar
from napari_aggregen.plugin.controls.session_widget import SessionWidget
from napari_aggregen.plugin.jobs.calls import format_script
from napari_aggregen.plugin.jobs.runner import JobRunner
from napari_aggregen.plugin.state.layer_tracker import is_generated
from napari_aggregen.plugin.state.state_store import State
from napari_aggregen.plugin.texture.concrete_form import ConcreteForm
from napari_aggregen.plugin.texture.default_layers import has_colors
from napari_aggregen.plugin.texture.drawing_form import DrawingForm
from napari_aggregen.plugin.texture.loss_plot import TextureLossPlot
from napari_aggregen.plugin.texture.network_form import NetworkForm
from napari_aggregen.plugin.texture.preview import TexturePreview
from napari_aggregen.plugin.texture.tasks import (
    TextureRequest,
    list_uncached_backbones,
    run_request,
)
from napari_aggregen.texture.settings import BACKBONE_MEGABYTES

if TYPE_CHECKING:
    from napari_aggregen.texture.optimizers import Status


class TextureWidget(SessionWidget):
    """Makes generated concrete look scanned, or redraws an image in the style of another."""

    stored_attributes = ("_is_task_selected",)
    unstored_controls = tuple(
        f"concrete_form.{specimen}.{name}"
        for specimen in ("generated", "real")
        for name in ("pixel_size", "unit")
    )
    _status_received = Signal(object, object, object)

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.jobs, self._cache_checks = JobRunner(self), JobRunner(self, needs_torch=False)
        self.preview = TexturePreview(self.viewer, "texture preview")
        self._request: TextureRequest | None = None
        self._uncached_backbones: list[str] = []
        self._is_task_selected = False
        self._create_controls()
        # Deferred, since layers arrive in pairs and get their names and metadata after insertion.
        self._refresh_timer = QTimer(self, singleShot=True, interval=0, timeout=self.refresh)
        for event in self._get_layer_events():
            event.connect(self._schedule_refresh)
        for form in (self.concrete_form, self.drawing_form):
            form.changed.connect(self._schedule_refresh)
        self.task.activated.connect(self._on_task_selected)
        self.task.currentIndexChanged.connect(self._on_task_changed)
        self.network_form.backbone.currentIndexChanged.connect(self._update_controls)
        self.concrete_form.iterations.native.valueChanged.connect(self._update_controls)
        self.run_button.clicked.connect(self.start_job)
        self.progress_bar.cancel_button.clicked.connect(
            lambda: self.message.set_message("Cancelled.")
        )
        self._status_received.connect(self._show_status)
        self.jobs.failed.connect(self.message.set_alert)
        self.jobs.busy_changed.connect(self._on_busy_changed)
        self.connect_session()
        self.refresh()
        self._check_weights_cache()

    def _create_controls(self) -> None:
        self.intro, self.missing_input = MessageLabel(), MessageLabel()
        self.task = QComboBox(toolTip="What to do.")
        self.task.addItems(["Make generated concrete look scanned", "Style a drawing by a pattern"])
        self.concrete_form, self.drawing_form = ConcreteForm(self.viewer), DrawingForm(self.viewer)
        self.network_form, self.plot = NetworkForm(), TextureLossPlot(self.viewer)
        self.run_button = QPushButton(toolTip="Adds an Image layer. Yours stay as they are.")
        self.progress_bar = JobProgressBar(self.jobs)
        forms = self.concrete_form, self.drawing_form, self.network_form
        align_forms(*forms)
        for widget in (self.task, self.intro, *forms, self.plot):
            self.column.addWidget(widget, int(widget is self.plot))
        self.column.addStretch()
        self.plot.hide()
        self.set_footer([self.run_button], self.progress_bar, self.missing_input)

    @property
    def form(self) -> ConcreteForm | DrawingForm:
        """The form of the selected task."""
        return self.drawing_form if self.task.currentIndex() else self.concrete_form

    def show_table(self) -> None:
        """Show any pixel size that was typed in Measure. The table itself is not used."""
        self._schedule_refresh()

    def refresh(self) -> None:
        """Update the forms from the viewer's layers, and guess the task until one is selected."""
        self._cancel_if_input_removed()
        self.concrete_form.refresh()
        self.drawing_form.refresh()
        if not (self._is_task_selected or self.jobs.busy):
            has_generated = any(map(is_generated, self.viewer.layers))
            has_pattern = any(map(has_colors, list_user_images(self.viewer)))
            self.task.setCurrentIndex(int(has_pattern and not has_generated))
        self._update_controls()

    def set_state(self, state: State) -> None:
        """List the layers and any file of weights, and restore a result of `get_state`."""
        backbone = state.get("network_form.backbone")
        if backbone and self.network_form.backbone.findData(backbone) < 0:
            self.network_form.select_weights_file(backbone)
        # The listed layers, and the default of a specimen's kind, follow the other choices.
        self.refresh()
        self.apply_settings(state)
        self.refresh()
        super().set_state(state)

    def release_viewer(self) -> None:
        """Remove the preview, and stop following the layer list."""
        for event in self._get_layer_events():
            event.disconnect(self._schedule_refresh)
        self._refresh_timer.stop()
        self.preview.remove()

    def start_job(self) -> None:
        """Run the selected task with the forms' inputs."""
        self.refresh()
        try:
            if self.form.missing_input_message:
                raise ValueError(self.form.missing_input_message)
            request = self.form.build_request()
        except ValueError as error:
            self.message.set_alert(str(error))
            return
        options = request.options | self.network_form.get_options(self.form.iterations.value > 0)
        self._request = request = replace(request, options=options)
        needs_download = options.get("backbone") in self._uncached_backbones
        self.message.set_message(
            "Downloading the weights…" if needs_download else "Reading the images…"
        )
        self.plot.hide()
        work = partial(run_request, request, partial(self._status_received.emit, request))
        self.jobs.submit(work, partial(self._add_layer, request))

    def _get_layer_events(self) -> list[Any]:
        events = self.viewer.layers.events
        return [events.inserted, events.removed, events.renamed]

    def _schedule_refresh(self) -> None:
        self._refresh_timer.start()

    def _cancel_if_input_removed(self) -> None:
        for source in self._request.input_slices if self._request else []:
            if source.layer not in self.viewer.layers:
                self.jobs.cancel()
                self.message.set_alert(f"Stopped, since {source.layer.name!r} was removed.")
                return

    def _on_task_selected(self) -> None:
        self._is_task_selected = True

    def _on_task_changed(self) -> None:
        self.message.set_message("")
        self.plot.hide()
        self._update_controls()

    def _check_weights_cache(self) -> None:
        self._cache_checks.submit(lambda _: list_uncached_backbones(), self._on_cache_checked)

    def _on_cache_checked(self, uncached_backbones: list[str]) -> None:
        self._uncached_backbones = uncached_backbones
        self._update_controls()

    def _on_busy_changed(self, busy: bool) -> None:
        if not busy:
            self._request = None
            self.preview.remove()
            if self._uncached_backbones:
                self._check_weights_cache()
        self._update_controls()

    def _update_controls(self) -> None:
        form, backbone = self.form, self.network_form.backbone.currentData()
        self.concrete_form.setVisible(form is self.concrete_form)
        self.drawing_form.setVisible(form is self.drawing_form)
        for widget in (self.task, form, self.network_form):
            widget.setEnabled(not self.jobs.busy)
        self.intro.set_message(form.description)
        self.missing_input.set_alert(form.missing_input_message)
        uses_network = form.iterations.value > 0
        self.network_form.set_network_enabled(uses_network)
        if uses_network and backbone in self._uncached_backbones:
            download = f"Download {backbone.upper()} ({BACKBONE_MEGABYTES[backbone]} MB)"
            self.run_button.setText(f"{download} and {form.verb}")
        else:
            self.run_button.setText(form.verb.capitalize())
        self.run_button.setEnabled(not (self.jobs.busy or form.missing_input_message))

    def _show_status(
        self, request: TextureRequest, status: "Status", image: NDArray[Any] | None
    ) -> None:
        if request is not self._request:
            return
        self.message.set_message(f"Iteration {len(status.losses)} of {status.iterations}.")
        if image is not None:
            self.preview.show_image(image, request.placement, **request.layer_style)
        if status.losses.any():
            self.plot.show_losses(status.losses, status.iterations)
            if self.plot.isHidden():
                self.scroll_to(self.plot)

    def _add_layer(self, request: TextureRequest, image: NDArray[Any]) -> None:
        self._cancel_if_input_removed()
        if request is not self._request:
            return
        source_name = request.placement.layer.name
        self.preview.show_image(image, request.placement, **request.layer_style)
        layer = self.preview.detach_layer(
            f"{source_name} {request.name_suffix}", format_script(f"image = {request.build_call()}")
        )
        inherit_grid(layer, request.placement)
        self.message.set_message(f"Added {layer.name!r}, on top of {source_name!r}.")
