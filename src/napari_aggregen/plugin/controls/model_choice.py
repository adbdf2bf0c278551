"""The choice of model, which all widgets share."""

from functools import partial
from pathlib import Path
from typing import Any

from qtpy.QtCore import Signal
from qtpy.QtWidgets import QComboBox, QFileDialog, QHBoxLayout, QPushButton, QWidget

from napari_aggregen.plugin.jobs.runner import JobRunner
from napari_aggregen.plugin.state.model_registry import MODEL_FILE_FILTER, get_model_registry


class ModelFileButton(QPushButton):
    """Loads a generator or a segmenter in the background, and refuses the other kind."""

    opened = Signal(object, object)
    """Carries the path and the model."""
    refused = Signal(str)

    def __init__(self, *, for_segmenter: bool) -> None:
        super().__init__("Open…", toolTip="Adds a model from a .safetensors file.")
        self._for_segmenter, self._jobs = for_segmenter, JobRunner(self)
        self._jobs.failed.connect(self.refused)
        self.clicked.connect(self._open_model)

    def open_path(self, path: Path) -> None:
        """Load a file, and emit `opened` or `refused`."""
        for_segmenter = self._for_segmenter
        self._jobs.submit(
            lambda _: _load_model_of_kind(path, for_segmenter), partial(self.opened.emit, path)
        )

    def _open_model(self) -> None:
        path, _ = QFileDialog.getOpenFileName(self, "Open a model", "", MODEL_FILE_FILTER)
        if path:
            self.open_path(Path(path))


class OpenModelButton(ModelFileButton):
    """Adds the file of a generator to the registry."""

    def __init__(self) -> None:
        super().__init__(for_segmenter=False)
        self.opened.connect(lambda path, _: get_model_registry().add(path))


class ModelChoice(QWidget):
    """Selects the shared model."""

    def __init__(self) -> None:
        super().__init__()
        self._registry = get_model_registry()
        self.box = QComboBox(
            toolTip="The bundled model, or one that was trained or opened. All widgets use it.",
            minimumContentsLength=8,
        )
        self.box.setSizeAdjustPolicy(
            QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon
        )
        layout = QHBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self.box, 1)
        layout.addWidget(OpenModelButton())
        self.box.addItems(list(self._registry.paths))
        self.box.setCurrentText(self._registry.model_name)
        # Connected first, so that a widget's own slot on this signal reads the new model.
        self.box.currentIndexChanged.connect(self._select_model)
        self._registry.model_changed.connect(self._show_model)

    def _select_model(self) -> None:
        if (name := self.box.currentText()) != self._registry.model_name:
            self._registry.select_model(name)

    def _show_model(self, name: str) -> None:
        if self.box.findText(name) < 0:
            self.box.addItem(name)
        self.box.setCurrentText(name)


def _load_model_of_kind(path: Path, for_segmenter: bool) -> Any:
    from napari_aggregen.models.loading import load_model
    from napari_aggregen.models.segmenter import Segmenter

    model = load_model(path)
    if isinstance(model, Segmenter) == for_segmenter:
        return model
    if for_segmenter:
        raise ValueError(
            f"{path.name} generates stones, and cannot segment a scan. Open it in Generate. Here, "
            "open a model that was trained on strokes."
        )
    raise ValueError(
        f"{path.name} segments scans, and cannot generate stones. Open it in Separate. Here, open "
        "a model from Train."
    )
