"""The Separate widget."""

from contextlib import suppress
from functools import partial
from typing import Any

from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QPushButton

from napari_aggregen._core.scan import Scan, read_layer_scan
from napari_aggregen.plugin.controls.message_label import MessageLabel
from napari_aggregen.plugin.controls.progress_bar import JobProgressBar
from napari_aggregen.plugin.controls.session_widget import SessionWidget
from napari_aggregen.plugin.jobs.calls import BoundValue, Call, bind_scan, build_scan_call
from napari_aggregen.plugin.jobs.runner import JobRunner
from napari_aggregen.plugin.separate.form import SeparateForm
from napari_aggregen.plugin.separate.layers import (
    PreviewOverlay,
    ResultSources,
    add_result_layers,
    select_largest_label,
)
from napari_aggregen.plugin.separate.messages import STROKES_HINT, format_result
from napari_aggregen.plugin.separate.preview import SlicePreview, SlicePreviewer
from napari_aggregen.plugin.separate.stroke_layer import align_stroke_layer
from napari_aggregen.plugin.separate.stroke_panel import StrokePanel
from napari_aggregen.plugin.separate.tasks import (
    LayerAnalysis,
    SeparationResult,
    analyze_layer,
    run_separation,
    run_training,
)
from napari_aggregen.plugin.state.layer_tracker import (
    DEBOUNCE_MS,
    LayerTracker,
    preserve_layer_selection,
)
from napari_aggregen.plugin.state.slicing import Extent
from napari_aggregen.plugin.state.state_store import State

_NO_LAYER_MESSAGE = (
    "Open and select a grey CT scan, a mask or a phase map, or try File > Open Sample > Aggregen."
)


class SeparateWidget(SessionWidget):
    """Adds a layer with one label per stone of the selected layer."""

    stored_attributes = ("_sources._sources",)
    unstored_controls = "form.segmenter", "form.slider", "strokes"

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.jobs, self._analyses, self._previews = (JobRunner(self) for _ in range(3))
        self._analysis: LayerAnalysis | None = None
        self._restored_settings: State = {}
        """Applied again after the layer's analysis, which sets defaults and lists the phases."""
        self._previewer = SlicePreviewer()
        self._overlay = PreviewOverlay(self.viewer, "stones preview")
        self._sources = ResultSources(self.viewer)
        self.tracker = LayerTracker(self.viewer, self, self._sources.resolve_layer)
        self._create_controls()
        self._analysis_timer = QTimer(
            self, singleShot=True, interval=DEBOUNCE_MS, timeout=self._start_analysis
        )
        # The preview's layer cannot be added while napari is still dispatching an event.
        self._preview_timer = QTimer(self, singleShot=True, interval=0, timeout=self._start_preview)
        self.tracker.layer_switched.connect(self._on_layer_switched)
        self.tracker.layer_modified.connect(self._analysis_timer.start)
        self.tracker.view_changed.connect(self._schedule_preview)
        self.displayed_changed.connect(self._on_displayed_changed)
        self.form.kind.native.activated.connect(self._start_analysis)
        self.form.mask_changed.connect(self._on_mask_changed)
        self.form.preview.changed.connect(self._schedule_preview)
        self.run_button.clicked.connect(self._start_separation)
        self.improve_button.toggled.connect(self._on_improve_toggled)
        self.strokes.train_button.clicked.connect(self._start_training)
        self.progress_bar.cancel_button.clicked.connect(self._on_cancel)
        self.form.segmenter.saved.connect(self.message.set_message)
        self.jobs.busy_changed.connect(self._update_buttons)
        self._previews.busy_changed.connect(self.form.show_preview_status)
        for sender in (self.jobs, self.strokes, self.form.segmenter):
            sender.failed.connect(self.message.set_alert)
        self._analyses.failed.connect(self._disable_form)
        self._previews.failed.connect(self._on_preview_failed)
        self._on_layer_switched()
        self.connect_session()

    def _create_controls(self) -> None:
        self.summary, self.form = MessageLabel(), SeparateForm(self)
        self.run_button = QPushButton(
            "Separate", toolTip="Adds a Labels layer with a label per stone. Yours stays as it is."
        )
        self.improve_button = QPushButton(
            "Improve with strokes",
            checkable=True,
            toolTip="Teaches the network this scan or photograph, from a few brush strokes.",
        )
        self.strokes = StrokePanel(self.viewer, self.tracker)
        self.progress_bar, self.preview_warning = JobProgressBar(self.jobs), MessageLabel()
        self.column.addWidget(self.summary)
        self.column.addWidget(self.form.container.native)
        self.column.addStretch()
        buttons = [self.run_button, self.improve_button]
        self.set_footer(buttons, self.strokes, self.progress_bar, self.preview_warning)

    @property
    def is_idle(self) -> bool:
        """Whether no analysis, preview or separation is scheduled or running."""
        is_scheduled = self._analysis_timer.isActive() or self._preview_timer.isActive()
        return not (is_scheduled or any(runner.busy for runner in self.findChildren(JobRunner)))

    def get_state(self) -> State:
        """Return the settings, the tracked layer and the segmenters."""
        choice = self.form.segmenter
        # The key of a trained model is its layer's id, which is new in each process.
        layers = {layer.unique_id.hex: layer for layer in self.viewer.layers}
        return super().get_state() | {
            **self._restored_settings,
            "tracker": self.tracker.get_selection(),
            "segmenters": {
                entry: layers.get(key, key) for key, entry in choice._entries.items() if entry.model
            },
            "layer_segmenters": {
                layer: layers.get(key, key) for layer, key in choice._layer_keys.items()
            },
        }

    def set_state(self, state: State) -> None:
        """Restore a result of `get_state`."""
        choice = self.form.segmenter
        for entry, key in state.get("segmenters", {}).items():
            choice._add_entry(_get_segmenter_key(key or entry.name), entry, select=False)
        for layer, key in state.get("layer_segmenters", {}).items():
            if key is not None and _get_segmenter_key(key) in choice._entries:
                choice._layer_keys[layer] = _get_segmenter_key(key)
        layer, active_layer = state.get("tracker", (None, None))
        super().set_state(state)
        self.tracker.restore_selection(layer, active_layer)
        if layer is not None and layer is self.tracker.layer:
            self.apply_settings(state)
            self._restored_settings = {
                path: value for path, value in state.items() if path.startswith("form.")
            }

    def release_viewer(self) -> None:
        """Remove the preview, and stop tracking the active layer."""
        self.tracker.close()
        self.strokes.stop_painting(hide_strokes=False)
        self._analysis_timer.stop()
        self._overlay.remove()

    def _update_buttons(self) -> None:
        for button in (self.run_button, self.strokes.train_button):
            button.setEnabled(self._analysis is not None and not self.jobs.busy)
        self.improve_button.setEnabled(self._analysis is not None and self._analysis.kind == "grey")
        if self._analysis is None or not self.form.uses_network:
            self.improve_button.setChecked(False)

    def _on_cancel(self) -> None:
        self.message.set_message("Cancelled.")

    def _read_all_slices(self) -> Scan:
        return self.tracker.read_scan("stack" if self.tracker.layer.ndim > 2 else "slice")

    def _set_analysis(self, analysis: LayerAnalysis | None, summary: str) -> None:
        self._analysis = analysis
        self.summary.set_message(summary)
        self.form.container.enabled = analysis is not None
        self._update_buttons()
        self._schedule_preview()

    def _disable_form(self, reason: str) -> None:
        self._analyses.cancel()
        self._previews.cancel()
        self._set_analysis(None, reason)

    def _on_layer_switched(self) -> None:
        self._restored_settings = {}
        self.form.reset()
        self.form.segmenter.set_layer(self.tracker.layer)
        self.message.set_message("")
        has_layer = self.tracker.layer is not None
        self._disable_form("Analysing the layer…" if has_layer else _NO_LAYER_MESSAGE)
        self._analysis_timer.start()

    def _start_analysis(self) -> None:
        if (layer := self.tracker.layer) is None:
            return
        align_stroke_layer(self.viewer, layer)
        try:
            scan = self._read_all_slices()
        except ValueError as error:
            self._disable_form(str(error))
        else:
            kind = self.form.kind.value
            self._analyses.submit(
                lambda _: analyze_layer(scan, kind), partial(self._show_analysis, scan)
            )

    def _show_analysis(self, scan: Scan, analysis: LayerAnalysis) -> None:
        size = " × ".join(map(str, scan.shape))
        summary = f"Gives each stone of {scan.placement.layer.name!r} ({size} px) its own label."
        if analysis.kind == "labels":
            summary += " It has labels already, and can be cleaned here."
        if self._analysis is None and self.form.extent.value == "volume" and scan.gaps:
            self.form.extent.value = "stack"
        self.form.show_analysis(analysis, is_stack=scan.ndim > 2)
        self._set_analysis(analysis, summary)
        settings, self._restored_settings = self._restored_settings, {}
        self.apply_settings(settings)

    def _on_mask_changed(self) -> None:
        self.message.set_message("")
        self.form.preview.value = True
        self._update_buttons()
        self._schedule_preview()

    def _schedule_preview(self) -> None:
        self._preview_timer.start()

    def _start_preview(self) -> None:
        is_enabled = self.form.preview.value and self.is_displayed
        if self._analysis is not None and is_enabled and self.viewer.dims.ndisplay == 2:
            with suppress(ValueError):  # a slider is outside the layer
                scan, analysis = self.tracker.read_scan("slice"), self._analysis
                options = self.form.get_options(analysis)
                task = partial(self._previewer.compute_preview, scan, analysis, options)
                self._previews.submit(task, self._show_preview)
                return
        self._previews.cancel()
        self._overlay.remove()
        self.preview_warning.set_message("")

    def _on_preview_failed(self, reason: str) -> None:
        self._overlay.remove()
        self.preview_warning.set_alert(reason)

    def _show_preview(self, preview: SlicePreview) -> None:
        if (image := preview.image) is not None:
            classes = image.classes
            self.form.show_automatic_values(classes.threshold, classes.contrast, image.smooth)
        self._overlay.show_preview(preview)
        self.strokes.move_layer_to_top()
        hint = "" if self.improve_button.isChecked() else f" {STROKES_HINT}"
        self.preview_warning.set_alert(preview.warning and preview.warning + hint)

    def _start_separation(self) -> None:
        if self._analysis is None:
            return
        source = self.tracker.layer
        extent: Extent = self.form.extent.value if source.ndim > 2 else "slice"
        try:
            scan = self.tracker.read_scan(extent)
        except ValueError as error:
            self.message.set_alert(str(error))
            return
        self.message.set_message("")
        call = self.form.build_call(scan, self._analysis, extent)
        add_result = partial(self._add_result, source, scan, extent, call)
        task = partial(run_separation, call, source.name, per_slice=extent == "stack")
        self.jobs.submit(task, add_result)

    def _add_result(
        self, source: Any, scan: Scan, extent: Extent, call: Call, result: SeparationResult
    ) -> None:
        if not result.stone_count:
            advice = result.warning or "Check the preview and the smallest size."
            self.message.set_alert(
                f"No stones were found. {advice} {STROKES_HINT * self.form.uses_network}".strip()
            )
            return
        if source is self.tracker.layer:
            self.improve_button.setChecked(False)
            self.form.preview.value = False
            self._start_preview()
        with preserve_layer_selection(self.viewer):
            layers = add_result_layers(self.viewer, result, scan, call, source.name)
            self._sources.add_results(layers, source)
        layer = layers[-1]
        select_largest_label(self.viewer, layer)
        # The layer may be active already, and the session reacts only to a change.
        self.viewer.layers.selection.active = None
        self.viewer.layers.selection.active = layer
        if extent != "slice":
            self.session.set_extent(extent)
        self.message.set_message(format_result(result, layer.name), alert=bool(result.warning))

    def _on_improve_toggled(self, is_checked: bool) -> None:
        self.strokes.setVisible(is_checked)
        if not is_checked:
            self.strokes.stop_painting(hide_strokes=True)
            return
        self.form.method.value = "network"
        self._sources.hide_results(self.tracker.layer)
        self.preview_warning.set_message("")
        self._on_mask_changed()
        self.strokes.select_brush("Stone")

    def _on_displayed_changed(self, is_displayed: bool) -> None:
        if not is_displayed:
            self._sources.restore_results()
            # A click in another step must not paint.
            self.strokes.stop_painting(hide_strokes=False)
        self._schedule_preview()

    def _start_training(self) -> None:
        source, start = self.tracker.layer, self.form.segmenter.entry.start
        try:
            if (layer := self.strokes.layer) is None:
                raise ValueError("There are no strokes. Press Stone or Mortar, and paint a few.")
            scan = self._read_all_slices()
            view = scan.placement.layer
            index = tuple(step or 0 for step in view.index)
            strokes = read_layer_scan(layer, tuple(view.axes), index)
        except ValueError as error:
            self.message.set_alert(str(error))
            return
        options = {"annotations": bind_scan(strokes), "start": start}
        call = build_scan_call("train_segmenter", scan, **options, device=self.form.device.value)
        self.preview_warning.set_message("")
        self.message.set_message("Training on the strokes…")
        self.jobs.submit(
            partial(run_training, call, strokes), partial(self._use_model, source, start)
        )

    def _use_model(self, source: Any, start: BoundValue | None, model: BoundValue) -> None:
        self.form.segmenter.add_trained(source, model, start)
        self.message.set_message(
            "Trained. Where the new preview is still wrong, paint more and train again. Then "
            "press Separate. Save… keeps the model for other scans."
        )


def _get_segmenter_key(key: Any) -> str:
    return key if isinstance(key, str) else str(key.unique_id.hex)
