"""The Texture widget's inputs for `texturize`."""

from contextlib import suppress
from typing import Any

from magicgui.widgets import CheckBox
from napari.layers import Image
from qtpy.QtCore import QObject, Signal
from qtpy.QtWidgets import QComboBox

from napari_aggregen._core.grid import Grid, validate_spacing
from napari_aggregen._core.scan import Scan
from napari_aggregen._core.units import UNITS, is_length
from napari_aggregen.plugin.controls.forms import Form, create_row
from napari_aggregen.plugin.controls.layer_choice import (
    LayerChoice,
    is_mask,
    list_input_layers,
    list_user_images,
)
from napari_aggregen.plugin.controls.number_box import create_number_box
from napari_aggregen.plugin.state.calibration import assign_grid
from napari_aggregen.plugin.texture.default_layers import (
    find_last_generated,
    find_matching_mask,
    is_phase_layer,
)
from napari_aggregen.plugin.texture.layer_slice import read_layer_slice
from napari_aggregen.plugin.texture.network_form import create_iterations_box
from napari_aggregen.plugin.texture.tasks import StructureSlice, TextureRequest
from napari_aggregen.texture.settings import ITERATIONS


class SpecimenFields(QObject):
    """The labels, their kind and the pixel size of the generated or of the real specimen.

    Parameters
    ----------
    viewer : napari.Viewer
    name : str
        The specimen's name in tooltips and messages.
    *choices : LayerChoice
        The layers that share the pixel size. The last is the specimen's labels.
    """

    changed = Signal()

    def __init__(self, viewer: Any, name: str, *choices: LayerChoice) -> None:
        super().__init__()
        self.name, self.labels = name, choices[-1]
        self._viewer, self._choices = viewer, choices
        self._previous_labels: Any = None
        self.is_phase_map = CheckBox(
            text="phases",
            tooltip="Tick if the values are 0 mortar, 1 aggregate, 2 ITZ, 3 pore, 4 outside and "
            "5 steel.",
        )
        self.pixel_size = create_number_box(
            f"A pixel's width in the {name}. All widgets use it.", empty="unknown"
        )
        self.unit = QComboBox(toolTip="The pixel size's unit.")
        self.unit.addItems(UNITS[1:])
        self.labels_row = create_row(self.labels, self.is_phase_map, stretch=(1, 0))
        self.pixel_size_row = create_row(self.pixel_size, self.unit)
        self.pixel_size.entered.connect(self._assign_pixel_size)
        self.unit.activated.connect(self._assign_pixel_size)
        for choice in choices:
            choice.currentIndexChanged.connect(self.changed)

    def find_calibrated_scan(self) -> Scan | None:
        """Return the slice of the first selected layer that has a pixel size, or None."""
        with suppress(ValueError):  # the run reports why a layer cannot be read
            scans = (read_layer_slice(self._viewer, layer).scan for layer in self._layers)
            return next((scan for scan in scans if scan.grid.is_calibrated), None)
        return None

    def refresh(self) -> None:
        """Show the pixel size of the selected layers, and the kind of newly selected labels."""
        if self.labels.value is not self._previous_labels:
            self._previous_labels = self.labels.value
            self.is_phase_map.value = is_phase_layer(self.labels.value)
        scan = self.find_calibrated_scan()
        self.pixel_size.show_value(scan.spacing[-1] if scan else None)
        if scan and is_length(scan.unit):
            if self.unit.findText(scan.unit) < 0:
                self.unit.addItem(scan.unit)
            self.unit.setCurrentText(scan.unit)

    @property
    def _layers(self) -> list[Any]:
        return [choice.value for choice in self._choices if choice.value is not None]

    def _assign_pixel_size(self) -> None:
        """Assign the typed width to the layers, and keep their pixels' aspect ratio."""
        scan = self.find_calibrated_scan()
        aspect_ratio = scan.spacing[0] / scan.spacing[1] if scan else 1
        with suppress(ValueError):  # `refresh` then restores the layers' own pixel size
            width = float(validate_spacing(self.pixel_size.value or 0, 1)[0])
            grid = Grid((width * aspect_ratio, width), self.unit.currentText())
            for layer in self._layers:
                assign_grid(layer, read_layer_slice(self._viewer, layer).scan, grid)
        self.changed.emit()


class ConcreteForm(Form):
    """The inputs of `texturize`."""

    changed = Signal()
    description = (
        "Gives each phase of generated concrete the texture of that phase in a real slice. The "
        "labels are then its exact ground truth."
    )
    verb = "texture"

    def __init__(self, viewer: Any) -> None:
        super().__init__()
        self._viewer, self._last_generated = viewer, None
        self.labels = LayerChoice("From Pack or Generate. Of a stack, the slice on display.")
        self.scan = LayerChoice("The grey slice whose texture is copied.")
        self.scan_labels = LayerChoice(
            "The stones of that slice, such as Separate finds. Some may be missing."
        )
        self.generated = SpecimenFields(viewer, "generated layer", self.labels)
        self.real = SpecimenFields(viewer, "real slice", self.scan, self.scan_labels)
        self.iterations = create_iterations_box(0, minimum=0)
        self.iterations.tooltip = (
            f"Optional refinement by a network; {ITERATIONS['texture']} is typical. It "
            "changes the image little, and takes minutes on a CPU."
        )
        self.set_fields(
            {
                "Generated": self.generated.labels_row,
                "Its pixel size": self.generated.pixel_size_row,
                "Real slice": self.scan,
                "Real stones": self.real.labels_row,
                "Real pixel size": self.real.pixel_size_row,
                "VGG passes": self.iterations,
            }
        )
        for specimen in (self.generated, self.real):
            specimen.changed.connect(self.changed)

    @property
    def missing_input_message(self) -> str:
        """What the user must do before the run can start, or an empty string."""
        if self.scan.value is None:
            return "Open a grey slice of real concrete, or try File > Open Sample > Aggregen."
        if self.scan_labels.value is None:
            return "Find the stones of the real slice with Separate, or open its mask."
        if self.labels.value is None:
            return "Make concrete with Pack or Generate, or choose any labels as Generated."
        specimens = self.generated, self.real
        uncalibrated = [each.name for each in specimens if each.pixel_size.value is None]
        if len(uncalibrated) == 1:
            return f"Type the pixel size of the {uncalibrated[0]}, so that the texture is to scale."
        return ""

    def refresh(self) -> None:
        """List the viewer's layers. A newly generated layer replaces the user's selection."""
        viewer = self._viewer
        grey_images = [layer for layer in list_user_images(viewer) if not is_mask(layer)]
        default_scan = max(
            grey_images, key=lambda layer: bool(find_matching_mask(viewer, layer)), default=None
        )
        self.scan.set_layers(list_input_layers(viewer, Image), default_scan)
        others = [layer for layer in list_input_layers(viewer) if layer is not self.scan.value]
        self.scan_labels.set_layers(others, find_matching_mask(viewer, self.scan.value))
        last_generated = find_last_generated(viewer, self.scan.value)
        if last_generated is not None and last_generated is not self._last_generated:
            self.labels.is_user_selected = False
        self._last_generated = last_generated
        self.labels.set_layers(others, last_generated)
        self.generated.refresh()
        self.real.refresh()

    def build_request(self) -> TextureRequest:
        """Return the request for `texturize`, without the network's options."""
        options: dict[str, Any] = {"iterations": self.iterations.value}
        for specimen, prefix in ((self.generated, ""), (self.real, "scan_")):
            if scan := specimen.find_calibrated_scan():
                unit = options.setdefault("unit", specimen.unit.currentText())
                height, width = scan.grid.apply_overrides(None, unit, stack=False).spacing
                options[f"{prefix}spacing"] = width if height == width else (height, width)
            if specimen.is_phase_map.value:
                options[f"{prefix}kind"] = "phases"
        slices = [read_layer_slice(self._viewer, each.value) for each in (self.labels, self.scan)]
        slices.append(read_layer_slice(self._viewer, self.scan_labels.value, prefer_phases=True))
        if isinstance(slices[-1], StructureSlice):
            options["scan_kind"] = "phases"
        style = {"contrast_limits": self.scan.value.contrast_limits, "gamma": self.scan.value.gamma}
        return TextureRequest("texturize", slices, options, "textured", style)
