"""The study's layers, and the slider that selects the factor that they show."""

from types import SimpleNamespace
from typing import Any

import numpy as np
from magicgui.widgets import Label
from napari.layers import Labels
from qtpy.QtCore import QSignalBlocker, Qt
from qtpy.QtWidgets import QSlider

from napari_aggregen._core.layers import expand_to_layer_axes
from napari_aggregen.plugin.controls.forms import Form, create_row
from napari_aggregen.plugin.jobs.calls import CALL_KEY
from napari_aggregen.plugin.jobs.runner import ResultSteps
from napari_aggregen.plugin.layers.arrangement import insert_layers, place_beside_in_steps
from napari_aggregen.plugin.layers.camera import zoom_to_layer
from napari_aggregen.plugin.state.layer_tracker import OVERLAY_KEY, preserve_layer_selection
from napari_aggregen.plugin.study.tasks import StudyImages


class FactorSlider(Form):
    """Shows one factor at a time, in layers with the axes of the source layer.

    napari aligns layers by their last axes, so a factor axis would become the z axis of every
    3D layer in the viewer.
    """

    def __init__(self, viewer: Any) -> None:
        super().__init__(visible=False)
        self._viewer = viewer
        self._images: StudyImages | None = None
        self._layers: list[Any] = []
        self.slider = QSlider(Qt.Orientation.Horizontal, pageStep=1)
        self.slider.setToolTip("The factor that the study's layers show.")
        self.readout = Label()
        self.readout.min_width = 40
        self.set_fields({"Factor": create_row(self.slider, self.readout, stretch=(1, 0))})
        self.slider.valueChanged.connect(self._show_factor)

    def show_images(self, images: StudyImages, code: str) -> ResultSteps:
        """Replace the previous study's layers, and select the factor nearest to 1.

        `code` is the console code for the layers' metadata.
        """
        from napari_aggregen.study.stacks import add_stack_layers  # loads torch

        viewer, study = self._viewer, images.study
        index = int(np.abs(np.log(study.factors)).argmin())
        selected_images = [(name, stack[index]) for name, stack in images.stacks]
        self._images = None  # the slider has no effect between the steps
        for layer in self._layers:
            if layer in viewer.layers:
                with preserve_layer_selection(viewer):
                    viewer.layers.remove(layer)
                yield
        factory = SimpleNamespace(add_labels=Labels, dims=viewer.dims)
        self._layers = add_stack_layers(factory, study, selected_images, images.is_gallery)
        for layer in self._layers:
            layer.metadata.update({OVERLAY_KEY: True, CALL_KEY: code})
        yield
        if images.is_gallery:
            yield from place_beside_in_steps(viewer, self._layers)
        else:
            yield from insert_layers(viewer, self._layers)
            zoom_to_layer(viewer, self._layers[0])
        yield
        self._images = images
        with QSignalBlocker(self.slider):
            self.slider.setMaximum(len(study.factors) - 1)
            self.slider.setValue(index)
        self.readout.value = f"× {study.factors[index]:g}"
        self.show()

    def _show_factor(self, index: int) -> None:
        if self._images is not None:
            study = self._images.study
            self.readout.value = f"× {study.factors[index]:g}"
            for layer, (_, stack) in zip(self._layers, self._images.stacks, strict=True):
                layer.data = expand_to_layer_axes(stack[index], study.originals.placement)
