"""The Train widget's inputs, and the call of `train` that they define."""

import os
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from magicgui.types import FileDialogMode
from magicgui.widgets import CheckBox, FileEdit, LineEdit, SpinBox
from napari.layers import Labels
from qtpy.QtCore import Signal
from qtpy.QtWidgets import QFileDialog, QPushButton

from napari_aggregen._core.defaults import (
    DEFAULT_EPOCHS,
    FULL_PAPER_SETTINGS,
    HELD_OUT_FRACTION,
    PAPER_STONE_COUNT,
    REDUCED_PAPER_SETTINGS,
)
from napari_aggregen._core.scan import IS_PHASES_KEY, as_scan
from napari_aggregen._core.units import UNITS
from napari_aggregen.plugin.controls.device_choice import DeviceChoice
from napari_aggregen.plugin.controls.forms import Form, create_combo_box, create_row
from napari_aggregen.plugin.controls.number_box import create_number_box
from napari_aggregen.plugin.jobs.calls import Call
from napari_aggregen.plugin.state.layer_tracker import OVERLAY_KEY, is_generated
from napari_aggregen.plugin.state.model_registry import MODEL_FILE_FILTER
from napari_aggregen.plugin.state.session import Session


class _Network(NamedTuple):
    text: str
    options: dict[str, Any]
    default_epochs: int


_SOURCES = {
    "the selected layer": "layer",
    "all Labels layers": "layers",
    "a folder of masks": "directory",
    "procedural stones": "procedural",
}
_PAPER = {"architecture": "paper"}
_NETWORKS = {
    "fine-tune": _Network("the bundled model, fine-tuned", {}, DEFAULT_EPOCHS["fine-tune"]),
    "scratch": _Network("its network, from scratch", {"start": "scratch"}, DEFAULT_EPOCHS["field"]),
    "paper": _Network(
        "the paper's network", {**_PAPER, **FULL_PAPER_SETTINGS}, DEFAULT_EPOCHS["paper"]
    ),
    "reduced": _Network(
        "the paper's network, reduced",
        {**_PAPER, **REDUCED_PAPER_SETTINGS},
        DEFAULT_EPOCHS["paper"],
    ),
}


class TrainForm(Form):
    """Shows only the fields that the chosen source and network need."""

    changed = Signal()

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self.source = create_combo_box(
            _SOURCES, "Where the stones come from. Procedural ones need no scan."
        )
        self.ndim = create_combo_box(
            {"2D: the sections in every slice": 2, "3D: whole stones": 3},
            "A model generates either 2D or 3D stones.",
        )
        self.directory = FileEdit(mode=FileDialogMode.EXISTING_DIRECTORY)
        self.directory.line_edit.tooltip = "Slices, TIFF volumes, or images of one stone each."
        self.directory.choose_btn.text = "…"
        self.directory.choose_btn.tooltip = "Chooses the folder."
        self.pixel_size = create_number_box(
            "In the unit beside it. The paper's network needs it.", empty="unknown"
        )
        self.unit = create_combo_box({unit: unit for unit in UNITS[1:]}, "The pixel size's unit.")
        self.stone_count = SpinBox(value=PAPER_STONE_COUNT, min=10, max=200_000, step=500)
        self.stone_count.tooltip = "The number of procedural stones, of 4 to 28 mm."
        self.network = create_combo_box(
            {network.text: name for name, network in _NETWORKS.items()},
            "Fine-tuning takes minutes; the paper's network needs a GPU.",
        )
        self.scale_augmentation = CheckBox(
            text="Scale augmentation",
            tooltip="Shows each stone at 0.25 to 2 times its area. The paper's method does not.",
        )
        self.epochs = SpinBox(min=1, max=10_000, step=1, tooltip="Passes over all the stones.")
        self.held_out = SpinBox(value=round(100 * HELD_OUT_FRACTION), min=1, max=50, step=1)
        self.held_out.tooltip = "Reserved to score the result. Of several slices, the last block."
        self.device = DeviceChoice()
        # FileEdit's dialog would ask to overwrite the checkpoint that is to be resumed.
        self.file = LineEdit(
            tooltip="Holds the checkpoint, and then the model. No other file is replaced."
        )
        browse_button = QPushButton("…", toolTip="Chooses the file, or a run to resume.")
        self._pixel_size_row = create_row(self.pixel_size, self.unit)
        self._augmentation_row = create_row(self.scale_augmentation)
        self.set_fields(
            {
                "Learn from": self.source,
                "Dimension": self.ndim,
                "Folder": self.directory,
                "Pixel size": self._pixel_size_row,
                "Stones": self.stone_count,
                "Train": self.network,
                "": self._augmentation_row,
                "Epochs": self.epochs,
                "Hold out (%)": self.held_out,
                "Device": self.device,
                "Save as": create_row(self.file, browse_button, stretch=(1, 0)),
            }
        )
        self.suggest_file()
        browse_button.clicked.connect(self._ask_for_file)
        self.source.changed.connect(self._update_rows)
        self.network.changed.connect(self._on_network_changed)
        self.file.native.textChanged.connect(self.changed)
        self._on_network_changed()

    @property
    def checkpoint_path(self) -> Path:
        """The file of the checkpoint and the model."""
        stem = self.file.value.strip().removesuffix(".safetensors")
        return Path(os.path.expanduser(f"{stem}.safetensors"))  # noqa: PTH111

    @property
    def has_checkpoint(self) -> bool:
        """Whether there is a run to resume."""
        # Unlike pathlib, os.path does not raise for partly typed text that is no valid path.
        return os.path.isfile(self.checkpoint_path)  # noqa: PTH113

    def suggest_file(self) -> None:
        """Fill in a new file name in the home directory."""
        self.file.value = str(Path.home() / f"stones-{datetime.now():%m%d-%H%M%S}.safetensors")

    def select_reduced_network(self) -> None:
        """Select the paper's network at the reduced size, and keep the epochs."""
        epochs = self.epochs.value
        self.network.value = "reduced"
        self.epochs.value = epochs

    def build_call(self, *, allow_days: bool) -> Call:
        """Return the call of `train`, or raise a ValueError for a missing input."""
        if not self.file.value.strip():
            raise ValueError("'Save as' is empty. Name the file to save the model as.")
        return Call(
            "train",
            **self._get_source_options(),
            **_NETWORKS[self.network.value].options,
            ndim=self.ndim.value,
            scale_augmentation=self.scale_augmentation.value and self._is_paper_network,
            epochs=self.epochs.value,
            held_out=self.held_out.value / 100,
            device=self.device.value,
            checkpoint=self.checkpoint_path,
            allow_days=allow_days,
        )

    @property
    def _is_paper_network(self) -> bool:
        return self.network.value in ("paper", "reduced")

    def _get_source_options(self) -> dict[str, Any]:
        source, session = self.source.value, self._session
        if source == "procedural":
            return {"procedural": self.stone_count.value}
        if source == "directory":
            if not (directory := self.directory.line_edit.value.strip().strip('"')):
                raise ValueError("'Folder' is empty. Choose the folder of masks.")
            spacing = self.pixel_size.value
            grid = {} if spacing is None else {"spacing": spacing, "unit": self.unit.value}
            return {"source": directory, **grid}
        if source == "layer":
            layers = [] if session.tracker.layer is None else [session.tracker.layer]
        else:
            # The plugin's own output is not training data.
            layers = [
                layer
                for layer in session.viewer.layers
                if isinstance(layer, Labels)
                and not layer.metadata.get(IS_PHASES_KEY)
                and not (is_generated(layer) or {OVERLAY_KEY, "study"} & layer.metadata.keys())
            ]
        if not layers:
            raise ValueError("There is no layer to learn from. Open labels or a mask.")
        return {"source": [as_scan(layer, stack=True) for layer in layers], "kind": session.kind}

    def _on_network_changed(self) -> None:
        self.epochs.value = _NETWORKS[self.network.value].default_epochs
        self._update_rows()

    def _update_rows(self) -> None:
        self.directory.visible = self._pixel_size_row.visible = self.source.value == "directory"
        self.stone_count.visible = self.source.value == "procedural"
        self._augmentation_row.visible = self._is_paper_network
        self.changed.emit()

    def _ask_for_file(self) -> None:
        path, _ = QFileDialog.getSaveFileName(
            self,
            "Save as, or choose a run to resume",
            str(self.checkpoint_path),
            MODEL_FILE_FILTER,
            options=QFileDialog.Option.DontConfirmOverwrite,
        )
        if path:
            self.file.value = path
