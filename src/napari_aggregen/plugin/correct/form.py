"""The inputs of the Correct widget: the layers, and whether stones are 2D or 3D."""

from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from magicgui.widgets import RadioButtons
from napari.layers import Labels

from napari_aggregen._core.scan import Scan, read_layer_scan
from napari_aggregen.plugin.controls.forms import Form
from napari_aggregen.plugin.controls.layer_choice import (
    LayerChoice,
    list_input_layers,
    list_user_images,
)
from napari_aggregen.plugin.correct.tasks import Target
from napari_aggregen.plugin.state.mesostructure_layers import find_phases_layer, get_layer_role
from napari_aggregen.plugin.state.session import Session
from napari_aggregen.plugin.state.slicing import (
    Extent,
    has_multiple_slices,
    read_scan,
    world_to_data,
)
from napari_aggregen.segmentation.corrections.label_kind import is_labeled_per_slice

_EXTENTS = [("this slice", "slice"), ("whole 3D stones", "volume")]


class CorrectForm(Form):
    """Chooses the layer to correct, the scan under it, and the extent of a correction."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session, self._viewer = session, session.viewer
        self._chosen_extents: WeakKeyDictionary[Any, Extent] = WeakKeyDictionary()
        self._detected_extents: WeakKeyDictionary[Any, Extent] = WeakKeyDictionary()
        self.stones = LayerChoice("The Labels layer that the tools change.")
        self.scan = LayerChoice("The grey or colour image in which Add finds a stone's outline.")
        self.extent = RadioButtons(choices=_EXTENTS, orientation="horizontal")
        self.extent.native.layout().setContentsMargins(0, 0, 0, 0)
        self.extent.tooltip = "Choose 'this slice' if each slice has its own labels."
        self.set_fields({"Stones": self.stones, "Scan": self.scan, "Change": self.extent})
        self.extent.changed.connect(self._on_extent_chosen)

    def refresh(self) -> None:
        """List the viewer's layers, and select the tracked one if it holds stones."""
        layers = list_input_layers(self._viewer, Labels)
        layers = [layer for layer in layers if get_layer_role(layer) != "phases"]
        candidates = self._session.tracker.layer, self.stones.value, *layers
        layer = next((candidate for candidate in candidates if candidate in layers), None)
        self.stones.is_user_selected = False
        self.stones.set_layers(layers, layer)
        images = list_user_images(self._viewer)
        matching = (image for image in images if layer and _has_same_plane(image, layer))
        self.scan.set_layers(images, next(matching, None))
        self.extent.visible = is_stack = layer is not None and has_multiple_slices(layer)
        with self.extent.changed.blocked():
            self.extent.value = self._get_extent(layer) if is_stack else "slice"

    def read_target(self, extent: Extent) -> Target:
        """Return an extent of the stones layer at the slider positions."""
        layer = self.stones.value
        phases = find_phases_layer(self._viewer, layer)
        scan = read_scan(self._viewer, layer, extent)
        if scan.gaps and extent == "volume":
            raise ValueError(f"{layer.name!r} has missing slices. Choose 'this slice'.")
        return Target(scan, None if phases is None else np.asarray(phases.data))

    def read_image(self, target: Target) -> Scan:
        """Return the scan under `target`, or raise a ValueError unless their pixels coincide."""
        if (image := self.scan.value) is None:
            raise ValueError("Add needs the grey image. Open it, and choose it as Scan.")
        scan = read_scan(self._viewer, image, self.extent.value)
        corners = [
            world_to_data(self._viewer, layer, position)[source.placement.layer.axes][-2:]
            for layer, source in ((image, scan), (self.stones.value, target.scan))
            for position in np.array(self._viewer.dims.range)[:, :2].T
        ]
        if scan.shape != target.scan.shape or not np.allclose(corners[:2], corners[2:], atol=0.5):
            raise ValueError(
                f"The pixels of {image.name!r} do not coincide with those of the stones. Choose "
                "the scan that was separated, with the same scale and position."
            )
        return scan

    def _get_extent(self, layer: Any) -> Extent:
        if layer in self._chosen_extents:
            return self._chosen_extents[layer]
        if layer is self._session.tracker.layer and self._session.extent == "stack":
            return "slice"
        if layer not in self._detected_extents:
            self._detected_extents[layer] = _detect_extent(layer)
        return self._detected_extents[layer]

    def _on_extent_chosen(self, extent: Extent) -> None:
        self._chosen_extents[self.stones.value] = extent


def _has_same_plane(image: Any, layer: Any) -> bool:
    """Test whether each side of `layer` that is longer than a pixel equals that of `image`."""
    shapes = (each.level_shapes[0][: each.ndim][::-1] for each in (image, layer))
    return all(side in (1, image_side) for image_side, side in zip(*shapes, strict=False))


def _detect_extent(layer: Any) -> Extent:
    """Return "volume" if the labels continue from slice to slice."""
    with suppress(ValueError):  # the layer has no valid volume
        scan = read_layer_scan(layer, tuple(range(layer.ndim))[-3:], (0,) * layer.ndim)
        if not (scan.gaps or is_labeled_per_slice(scan.data)):
            return "volume"
    return "slice"
