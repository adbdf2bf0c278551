"""The base class of the widgets that work on a specimen."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from qtpy.QtCore import QTimer

from napari_aggregen.plugin.controls.session_widget import SessionWidget
from napari_aggregen.plugin.jobs.runner import JobRunner
from napari_aggregen.plugin.specimen.cache import LoadedSpecimen
from napari_aggregen.plugin.specimen.form import SpecimenForm
from napari_aggregen.plugin.specimen.loader import SpecimenLoader
from napari_aggregen.plugin.specimen.overlay import SpecimenOverlay, compute_preview
from napari_aggregen.plugin.specimen.source import SpecimenSource
from napari_aggregen.plugin.state.layer_tracker import MODIFICATION_EVENTS
from napari_aggregen.plugin.state.state_store import State


class SpecimenWidget(SessionWidget):
    """Keeps the specimen of `specimen_form` loaded. A subclass calls `refresh` once it is built.

    Attributes
    ----------
    source : SpecimenSource or None
        None if the form selects no valid source.
    jobs : JobRunner
        For the subclass's own work. Its failures are shown in `message`.
    """

    def __init__(self, viewer: Any) -> None:
        super().__init__(viewer)
        self.jobs, self._previews = JobRunner(self), JobRunner(self)
        self.specimen_form, self.loader = SpecimenForm(self.viewer), SpecimenLoader(self)
        self.source: SpecimenSource | None = None
        self._overlay = SpecimenOverlay(self.viewer, "specimen preview")
        self._previewed_specimen: LoadedSpecimen | None = None
        self._layer_events: list[Any] = []
        # Deferred, since layers arrive in pairs, and napari emits `paint` before it paints.
        self._refresh_timer = QTimer(self, singleShot=True, interval=0, timeout=self.refresh)
        for event in self._get_viewer_events():
            event.connect(self._schedule_refresh)
        for signal in (self.specimen_form.changed, self.displayed_changed):
            signal.connect(self._schedule_refresh)
        self.loader.changed.connect(self._update_view)
        self.jobs.failed.connect(self.message.set_alert)

    @property
    def is_idle(self) -> bool:
        """Whether no refresh, loading or job is scheduled or running."""
        is_busy = any(runner.busy for runner in self.findChildren(JobRunner))
        return self.loader.is_idle and not (is_busy or self._refresh_timer.isActive())

    @property
    def follows_when_hidden(self) -> bool:
        """Whether the widget builds the specimen even while it is hidden."""
        return False

    def show_specimen(self) -> None:
        """Update the widget after a change of `source` or of `loader.specimen`."""
        raise NotImplementedError

    def refresh(self) -> None:
        """Read the form's source again, and check in the background whether its pixels changed."""
        self.specimen_form.refresh()
        try:
            self.source = self.specimen_form.build_source()
        except ValueError as error:
            self.source = None
            self.specimen_form.description.set_alert(str(error))
        self._follow_layers(self.source.layers if self.source else [self.specimen_form.layer.value])
        self.loader.set_source(self.source)
        self._update_view()

    def set_state(self, state: State) -> None:
        """List the layers, and restore a result of `get_state`."""
        self.specimen_form.refresh()
        # The layers that can outline the specimen depend on the selected one.
        self.apply_settings(state)
        self.specimen_form.refresh()
        super().set_state(state)

    def restore_specimen(self, specimen: LoadedSpecimen | None) -> None:
        """Refresh, and use a stored `specimen` if it is the source's, until its pixels differ."""
        self.specimen_form.refresh()
        with suppress(ValueError):  # `refresh` reports it
            source = self.specimen_form.build_source()
            if specimen is not None and specimen.source == source:
                self.loader.set_source(source)
                self.loader.specimen = replace(specimen, source=source)
        self.refresh()

    def release_viewer(self) -> None:
        """Remove the preview, and stop following the layers. The result's layers stay."""
        for event in self._get_viewer_events():
            event.disconnect(self._schedule_refresh)
        self._follow_layers([])
        self._refresh_timer.stop()
        self.loader.set_source(None)
        self._overlay.remove()

    def _get_viewer_events(self) -> list[Any]:
        layers, dims = self.viewer.layers.events, self.viewer.dims.events
        return [layers.inserted, layers.removed, layers.renamed, dims.point, dims.order]

    def _follow_layers(self, layers: Any) -> None:
        for event in self._layer_events:
            event.disconnect(self._schedule_refresh)
        # Undo emits only `set_data`.
        self._layer_events = [
            emitter
            for layer in layers
            if layer is not None
            for name, emitter in layer.events.emitters.items()
            if name in (*MODIFICATION_EVENTS, "set_data")
        ]
        for event in self._layer_events:
            event.connect(self._schedule_refresh)

    def _schedule_refresh(self) -> None:
        if self.is_displayed or self.follows_when_hidden:
            self._refresh_timer.start()
        else:
            self._update_preview()

    def _update_view(self) -> None:
        specimen, form = self.loader.specimen, self.specimen_form
        if specimen is not None:
            form.show_specimen(specimen)
        elif self.source is not None:
            error_message = self.loader.error_message
            form.description.set_message(
                error_message or "Reading the layer…", alert=bool(error_message)
            )
        self._update_preview()
        self.show_specimen()

    def _update_preview(self) -> None:
        is_enabled = self.is_displayed and self.specimen_form.shows_preview
        specimen = self.loader.specimen if is_enabled else None
        if specimen is not self._previewed_specimen:
            self._previewed_specimen = specimen
            self._previews.cancel()
            if specimen is None:
                self._overlay.remove()
            else:
                structure, placement = specimen.structure, specimen.source.scans[0].placement
                self._previews.submit(
                    lambda _: compute_preview(structure),
                    lambda preview: self._overlay.show_preview(preview, placement),
                )
