"""The choice of the segmentation network: bundled, trained on strokes, or from a file."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from qtpy.QtCore import QSignalBlocker, Signal
from qtpy.QtWidgets import QComboBox, QHBoxLayout, QPushButton, QWidget

from napari_aggregen.plugin.controls.dialogs import ask_save_path
from napari_aggregen.plugin.controls.forms import allow_narrow_width
from napari_aggregen.plugin.controls.model_choice import ModelFileButton
from napari_aggregen.plugin.jobs.calls import BoundValue
from napari_aggregen.plugin.jobs.runner import JobRunner
from napari_aggregen.plugin.state.model_registry import BUNDLED_MODEL


@dataclass(frozen=True)
class SegmenterEntry:
    """A network, with the console code that evaluates to it. None is the bundled one."""

    name: str
    model: BoundValue | None
    start: BoundValue | None
    """The start of the next training. That reads all strokes, so it replaces the previous one."""


class SegmenterChoice(QWidget):
    """Lists the segmenters. They stay out of the model registry, which holds the generators."""

    changed = Signal()
    saved = Signal(str)
    failed = Signal(str)

    def __init__(self) -> None:
        super().__init__()
        self._entries = {BUNDLED_MODEL: SegmenterEntry(BUNDLED_MODEL, None, None)}
        self._jobs = JobRunner(self)
        self._layer: Any = None
        self._layer_keys: WeakKeyDictionary[Any, str] = WeakKeyDictionary()
        self.box = QComboBox(toolTip="The bundled network, or one that was trained on strokes.")
        allow_narrow_width(self.box)
        self.box.addItem(BUNDLED_MODEL, BUNDLED_MODEL)
        self.open_button = ModelFileButton(for_segmenter=True)
        self.save_button = QPushButton(
            "Save…", enabled=False, toolTip="Writes the trained model to a file, for other scans."
        )
        layout = QHBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self.box, 1)
        layout.addWidget(self.open_button)
        layout.addWidget(self.save_button)
        self.box.currentIndexChanged.connect(self._on_entry_changed)
        self.open_button.opened.connect(self._on_opened)
        self.save_button.clicked.connect(self._ask_to_save)
        self._jobs.failed.connect(self.failed)

    @property
    def entry(self) -> SegmenterEntry:
        """The selected segmenter."""
        return self._entries[self.box.currentData()]

    def set_layer(self, layer: Any) -> None:
        """Select the last choice for `layer`, or the bundled model, which suits any scan."""
        self._layer = layer
        key = None if layer is None else self._layer_keys.get(layer)
        self.box.setCurrentIndex(self.box.findData(key or BUNDLED_MODEL))

    def add_trained(self, layer: Any, model: BoundValue, start: BoundValue | None) -> None:
        """Choose for `layer` a model that was trained on it. It replaces the previous such one."""
        self._layer_keys[layer] = key = layer.unique_id.hex
        entry = SegmenterEntry(f"trained on {layer.name!r}", model, start)
        self._add_entry(key, entry, select=layer is self._layer)

    def save(self, path: Path) -> None:
        """Write the selected model to `path`, in the background."""
        if (model := (entry := self.entry).model) is not None:
            self._jobs.submit(
                lambda _: model.value.save(path), partial(self._on_saved, path, entry)
            )

    def _add_entry(self, key: str, entry: SegmenterEntry, *, select: bool = True) -> None:
        self._entries[key] = entry
        with QSignalBlocker(self.box):
            if self.box.findData(key) < 0:
                self.box.addItem(entry.name, key)
            if select:
                self.box.setCurrentIndex(self.box.findData(key))
        if select:
            self._on_entry_changed()

    def _on_entry_changed(self) -> None:
        if self._layer is not None:
            self._layer_keys[self._layer] = self.box.currentData()
        self.save_button.setEnabled(self.entry.model is not None)
        self.changed.emit()

    def _on_opened(self, path: Path, model: Any) -> None:
        bound_model = BoundValue(model, repr(str(path)))
        self._add_entry(str(path), SegmenterEntry(path.name, bound_model, bound_model))

    def _on_saved(self, path: Path, entry: SegmenterEntry, _: None) -> None:
        assert entry.model is not None
        saved = SegmenterEntry(
            path.name, BoundValue(entry.model.value, repr(str(path))), entry.start
        )
        self._add_entry(str(path), saved, select=entry is self.entry)
        self.saved.emit(f"Saved the model as {path}. Open… loads it for another scan.")

    def _ask_to_save(self) -> None:
        if path := ask_save_path(self, "Save the model", "segmenter", {".safetensors": "Model"}):
            self.save(path)
