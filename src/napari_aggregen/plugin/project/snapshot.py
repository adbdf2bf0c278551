"""Saving in two stages: a quick snapshot in the GUI thread, which any thread can then write."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from napari_aggregen._core.progress import Progress
from napari_aggregen.plugin.project.archive import Buffer, check_replaceable, write_archive
from napari_aggregen.plugin.project.encoder import ENCODING_ERRORS, Encoder, Node
from napari_aggregen.plugin.project.layer_state import split_layer
from napari_aggregen.plugin.project.view_state import get_view_state
from napari_aggregen.plugin.state.state_store import get_state_store

VIEW_STATE, MODEL_STATE = "Viewer", "ModelRegistry"


@dataclass(frozen=True)
class Snapshot:
    """A project that is ready to be written. It shares its arrays with the viewer."""

    path: Path
    content: dict[str, Any]
    buffers: list[Buffer]
    problems: list[str]

    def write(self, progress: Progress) -> list[str]:
        """Write the file, and return a message for everything that it lacks."""
        return self.problems + write_archive(self.path, self.content, self.buffers, progress)


def take_snapshot(viewer: Any, path: Path) -> Snapshot:
    """Return the project of `viewer`, for the absolute `path`."""
    check_replaceable(path)
    layers = list(viewer.layers)
    encoder = Encoder(layers, path.parent)
    # The data comes first, since the first view of a buffer is the one compared with its file.
    entries = [_encode_layer(encoder, layer) for layer in layers]
    for entry, layer in zip(entries, layers, strict=True):
        if entry is not None:
            entry["metadata"] = encoder.encode_entries(
                layer.metadata, f"the metadata of {layer.name!r}"
            )
    states = {VIEW_STATE: get_view_state(viewer)}
    # The registry needs Qt, and is empty unless a widget or a project has imported it.
    if registry := sys.modules.get("napari_aggregen.plugin.state.model_registry"):
        states[MODEL_STATE] = registry.get_model_registry().get_state()
    states |= get_state_store(viewer).collect_states()
    pairs = [[name, encoder.encode_entries(state, name)] for name, state in states.items()]
    content = {"layers": entries, "states": pairs, "objects": encoder.objects}
    return Snapshot(path, content, encoder.buffers, encoder.problems)


def _encode_layer(encoder: Encoder, layer: Any) -> dict[str, Node] | None:
    owner = f"the layer {layer.name!r}"
    try:
        layer_type, data, options, attributes = split_layer(layer)
        data_node = encoder.encode(data, layer.source.path)
    except ENCODING_ERRORS as error:
        encoder.problems.append(f"The layer {layer.name!r} was not saved. {error}")
        return None
    return {
        "type": layer_type,
        "name": layer.name,
        "data": data_node,
        "options": encoder.encode_entries(options, owner),
        "attributes": encoder.encode_entries(attributes, owner),
    }
