"""Reads the displayed slice of a layer as an input of the Texture widget."""

from typing import Any

from napari.layers import Image

from napari_aggregen._core.scan import as_scan
from napari_aggregen.plugin.jobs.calls import BoundValue, Call
from napari_aggregen.plugin.state.mesostructure_layers import get_structure_axes, is_structure_layer
from napari_aggregen.plugin.state.slicing import read_scan
from napari_aggregen.plugin.texture.default_layers import is_phase_layer
from napari_aggregen.plugin.texture.tasks import LayerSlice, StructureSlice
from napari_aggregen.texture.images import is_grey_alpha_layer


def read_layer_slice(viewer: Any, layer: Any, *, prefer_phases: bool = False) -> LayerSlice:
    """Return a 2D layer, or the displayed slice of a stack, with its console code.

    With `prefer_phases`, the stones layer of a 3D mesostructure gives a slice of its phases.
    """
    code = f"viewer.layers[{layer.name!r}]"
    if is_grey_alpha_layer(layer):
        return LayerSlice(layer, code, layer, as_scan(Image(layer.data[..., 0], name=layer.name)))
    scan = read_scan(viewer, layer)
    if layer.ndim == 2:
        return LayerSlice(layer, code, layer, scan)
    index = ", ".join(":" if step is None else str(step) for step in scan.placement.layer.index)
    if is_structure_layer(layer):
        call = Call("Mesostructure.from_labels", BoundValue(layer, code))
        attribute = "phases" if prefer_phases or is_phase_layer(layer) else "labels"
        steps = [scan.placement.layer.index[axis] for axis in get_structure_axes(layer)]
        text = ", ".join(":" if step is None else str(step) for step in steps)
        key = tuple(slice(None) if step is None else step for step in steps)
        return StructureSlice(call, f"{call}.{attribute}[{text}]", layer, scan, attribute, key)
    return LayerSlice(scan.data, f"{code}.data{'[0]' * layer.multiscale}[{index}]", layer, scan)
