"""Opening in two stages: any thread reads the file, and the GUI thread then fills a viewer."""

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from napari_aggregen._core.progress import Progress
from napari_aggregen.plugin.project.archive import open_archive
from napari_aggregen.plugin.project.decoder import Decoder
from napari_aggregen.plugin.project.encoder import Node
from napari_aggregen.plugin.project.layer_state import build_layer
from napari_aggregen.plugin.project.snapshot import MODEL_STATE, VIEW_STATE
from napari_aggregen.plugin.project.view_state import set_view_state
from napari_aggregen.plugin.state.state_store import OVERLAY_KEY, State, get_state_store

_RESULT_CLASSES = (
    *("Study", "Unfolding", "Comparison", "Mesh"),
    *("Elasticity", "Diffusion", "Stiffness"),
)


@dataclass(frozen=True, eq=False, repr=False)
class Project:
    """What `load_project` has opened."""

    layers: list[Any]
    """The project's napari layers, from the bottom up."""
    results: dict[str, Any]
    """Those of the widgets' results that exist, under "table" (Measure's, without its filter),
    "study", "unfolding", "comparison", "mesh", "elasticity", "diffusion" and "stiffness", and
    "runs" for the table of a parameter study."""
    problems: list[str]
    """A message for each part that is missing, and for each scan that has changed."""
    _states: dict[str, State] = field(default_factory=dict)

    def __repr__(self) -> str:
        count, results = len(self.layers), "".join(f", {name}" for name in self.results)
        return "\n".join([f"<Project: {count} layer{'s' * (count != 1)}{results}>", *self.problems])


def read_project(path: Path, progress: Progress) -> Project:
    """Read the project at the absolute `path`. Its layers belong to no viewer yet."""
    with open_archive(path, progress) as reader:
        decoder, manifest = Decoder(reader), reader.manifest
        for index, entry in enumerate(manifest["layers"]):
            if isinstance(entry, dict):
                decode = partial(_decode_layer, decoder, entry)
                layer = decoder.run_or_report(decode, f"The layer {entry.get('name')!r}")
                decoder.layers |= {} if layer is None else {index: layer}
        # Metadata can refer to any layer.
        for index, layer in decoder.layers.items():
            decode = partial(_decode_metadata, decoder, manifest["layers"][index], layer)
            decoder.run_or_report(decode, f"The metadata of {layer.name!r}")
        states: dict[str, State] = {}
        for pair in manifest["states"]:
            states |= decoder.run_or_report(partial(_decode_state, decoder, pair), "A state") or {}
    results = _find_results(states, list(decoder.objects.values()))
    return Project(list(decoder.layers.values()), results, reader.problems, states)


def discard_duplicate_overlays(viewer: Any, project: Project) -> None:
    """Remove from `project` the overlays that a widget of `viewer` already draws."""
    project.layers[:] = [
        layer for layer in project.layers if not (is_redrawn(layer) and layer.name in viewer.layers)
    ]


def restore_states(viewer: Any, project: Project) -> None:
    """Restore the view, the models and the widgets, once the viewer has the project's layers."""
    states, store = dict(project._states), get_state_store(viewer)
    try:
        set_view_state(viewer, states.pop(VIEW_STATE, {}))
    except (TypeError, ValueError) as error:
        project.problems.append(f"The view was not restored. {error}")
    if MODEL_STATE in states:
        try:
            from napari_aggregen.plugin.state.model_registry import get_model_registry
        except ImportError:  # without Qt, the store keeps the models for the next save
            pass
        else:
            get_model_registry().set_state(states.pop(MODEL_STATE))
    store.restored_overlays += filter(is_redrawn, project.layers)
    project.problems.extend(store.restore_states(states))


def is_redrawn(layer: Any) -> bool:
    """Test for an overlay without other metadata, such as the outline of the selected stone."""
    return list(layer.metadata) == [OVERLAY_KEY] and layer.editable


def _decode_layer(decoder: Decoder, entry: Node) -> Any:
    data, owner = decoder.decode(entry["data"]), f"the layer {entry['name']!r}"
    parts = (decoder.decode_entries(entry[key], owner) for key in ("options", "attributes"))
    return build_layer(entry["type"], data, *parts)


def _decode_metadata(decoder: Decoder, entry: Node, layer: Any) -> None:
    layer.metadata = decoder.decode_entries(entry["metadata"], f"the metadata of {layer.name!r}")


def _decode_state(decoder: Decoder, pair: Node) -> dict[str, State]:
    name, entries = pair
    return {name: decoder.decode_entries(entries, name)}


def _find_results(states: dict[str, State], objects: list[Any]) -> dict[str, Any]:
    results = {}
    match states.get("Session", {}).get("table"):
        case table, indices, _ if hasattr(table, "assign"):
            results["table"] = table if indices is None else table.assign(**dict(indices))
    if (runs := states.get("ParameterStudyWidget", {}).get("table")) is not None:
        results["runs"] = runs
    # The widgets' objects are decoded after those of the layers, and so replace them.
    names = ((type(value).__name__, value) for value in objects)
    return results | {name.lower(): value for name, value in names if name in _RESULT_CLASSES}
