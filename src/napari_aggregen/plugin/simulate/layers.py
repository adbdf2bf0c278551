"""The Simulate widget's field layer."""

from typing import Any

import numpy as np

from napari_aggregen.plugin.jobs.calls import CALL_KEY
from napari_aggregen.plugin.layers.arrangement import move_below_outlines
from napari_aggregen.plugin.layers.camera import get_world_extent, zoom_to_layer
from napari_aggregen.plugin.simulate.tasks import SimulationRun
from napari_aggregen.plugin.state.layer_tracker import preserve_layer_selection

_OUTDATED_SUFFIX = " (other inputs)"


class FieldLayer:
    """The one field that the widget shows. Its layer is hidden while its inputs are not current."""

    def __init__(self, viewer: Any) -> None:
        self._viewer = viewer
        self.layer: Any = None
        self._run: SimulationRun | None = None
        self._is_current = True

    def show_field(self, run: SimulationRun, layer_data: Any, script: str) -> None:
        """Replace the layer by a result of `Fields.layer_data`, with its console code."""
        from napari_aggregen.homogenization.fields import add_field_layer

        data, options, layer_type = layer_data
        options = options | {"metadata": {CALL_KEY: script}}
        with preserve_layer_selection(self._viewer):
            if self.layer in self._viewer.layers:
                self._viewer.layers.remove(self.layer)
            self.layer = add_field_layer(
                self._viewer, run.specimen.structure, (data, options, layer_type)
            )
            move_below_outlines(self._viewer)
        self._run, self._is_current = run, True
        if not _is_centered_on(self._viewer, self.layer):
            zoom_to_layer(self._viewer, self.layer)

    def set_current_run(self, run: SimulationRun | None) -> None:
        """Hide and rename the layer if it does not belong to `run`, and restore it if it does."""
        if self.layer in self._viewer.layers and (run is self._run) != self._is_current:
            self._is_current = self.layer.visible = run is self._run
            name = self.layer.name.removesuffix(_OUTDATED_SUFFIX)
            self.layer.name = name if self._is_current else name + _OUTDATED_SUFFIX


def _is_centered_on(viewer: Any, layer: Any) -> bool:
    """Return whether the centre of the view is within the extent of `layer`."""
    point, displayed = np.array(viewer.dims.point), list(viewer.dims.displayed)
    point[displayed] = viewer.scene.camera.center[-len(displayed) :]
    low, high = get_world_extent(viewer, layer)
    point = point[-layer.ndim :]
    return bool(((low <= point) & (point <= high) | (low == high)).all())
