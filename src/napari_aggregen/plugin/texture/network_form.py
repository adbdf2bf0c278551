"""The Texture widget's inputs that `texturize` and `stylize` share."""

from pathlib import Path
from typing import Any

from magicgui.widgets import CheckBox, SpinBox
from qtpy.QtWidgets import QComboBox, QFileDialog

from napari_aggregen.plugin.controls.device_choice import DeviceChoice
from napari_aggregen.plugin.controls.forms import Form, allow_narrow_width, create_row
from napari_aggregen.plugin.controls.number_box import create_seed_box
from napari_aggregen.texture.settings import BACKBONE_MEGABYTES, MAX_ITERATIONS


class NetworkForm(Form):
    """The network, the device and the seed."""

    def __init__(self) -> None:
        super().__init__()
        self.backbone = QComboBox(toolTip="Its weights are downloaded once, or read from a file.")
        allow_narrow_width(self.backbone)
        for name in BACKBONE_MEGABYTES:
            self.backbone.addItem(name.upper(), name)
        self.backbone.addItem("from a file…")
        self.draft = CheckBox(
            text="draft", tooltip="Generalized convolutions: faster, and rougher."
        )
        self.device, self.seed = DeviceChoice(), create_seed_box()
        self.set_fields(
            {
                "Network": create_row(self.backbone, self.draft, stretch=(1, 0)),
                "Device": self.device,
                "Seed": self.seed,
            }
        )
        self.backbone.activated.connect(self._on_backbone_activated)

    def select_weights_file(self, path: str) -> None:
        """Add a file of weights to the networks, and select it."""
        self.backbone.insertItem(0, Path(path).name, path)
        self.backbone.setCurrentIndex(0)

    def set_network_enabled(self, is_enabled: bool) -> None:
        """Enable or disable all inputs except the seed."""
        for widget in (self.backbone, self.draft.native, self.device):
            widget.setEnabled(is_enabled)

    def get_options(self, uses_network: bool) -> dict[str, Any]:
        """Return the argument `seed` and, if `uses_network`, `backbone`, `draft` and `device`."""
        network_options = {
            "backbone": self.backbone.currentData(),
            "draft": self.draft.value,
            "device": self.device.value,
        }
        return (network_options if uses_network else {}) | {"seed": self.seed.value}

    def _on_backbone_activated(self) -> None:
        if self.backbone.currentData() is None:
            self.backbone.setCurrentIndex(0)
            title = "Choose the weights of VGG16 or VGG19"
            if path := QFileDialog.getOpenFileName(self, title, "", "Weights (*.safetensors)")[0]:
                self.select_weights_file(path)


def create_iterations_box(default: int, minimum: int = 1) -> SpinBox:
    """Return a box for the argument `iterations`."""
    tooltip = "Passes through the network. The time is proportional to them."
    return SpinBox(value=default, min=minimum, max=MAX_ITERATIONS, step=1, tooltip=tooltip)
