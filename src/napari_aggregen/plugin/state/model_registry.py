"""The available models, and the choice of model and device that all widgets share."""

from functools import cache
from pathlib import Path
from typing import Any

from qtpy.QtCore import QObject, Signal

from napari_aggregen.plugin.state.state_store import EmbeddedFile, State

BUNDLED_MODEL = "bundled"
MODEL_FILE_FILTER = "Models (*.safetensors)"


class ModelRegistry(QObject):
    """Stores only paths, so that no widget has to import torch. It outlives the widgets."""

    model_changed = Signal(str)
    device_changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.paths: dict[str, Path | None] = {BUNDLED_MODEL: None}
        self.model_name, self.device = BUNDLED_MODEL, "auto"

    def add(self, path: Path) -> None:
        """Register a model file under a unique name, and select it."""
        name, suffix = path.stem, 1
        while self.paths.setdefault(name, path) != path:
            name = f"{path.stem} {(suffix := suffix + 1)}"
        self.select_model(name)

    def select_model(self, name: str) -> None:
        """Select a key of `paths` in every widget."""
        self.model_name = name
        self.model_changed.emit(name)

    def select_device(self, device: str) -> None:
        """Select "auto", "cpu" or "cuda" in every widget."""
        if device != self.device:
            self.device = device
            self.device_changed.emit()

    def get_state(self) -> State:
        """Return each model file under "model " and its name, and the selection."""
        files = {f"model {name}": EmbeddedFile(path) for name, path in self.paths.items() if path}
        return files | {"selected": self.model_name, "device": self.device}

    def set_state(self, state: State) -> None:
        """Add the models of a result of `get_state`, and select its model and device."""
        selected = BUNDLED_MODEL
        for key, value in state.items():
            if isinstance(value, EmbeddedFile):
                self.add(value.path)
                selected = self.model_name if key == f"model {state.get('selected')}" else selected
        self.select_model(selected)
        self.select_device(state.get("device", self.device))

    def get_options(self) -> dict[str, Any]:
        """Return the keyword arguments `model` and `device`."""
        return {"model": self.paths[self.model_name], "device": self.device}


@cache
def get_model_registry() -> ModelRegistry:
    """Return the process-wide registry."""
    return ModelRegistry()
