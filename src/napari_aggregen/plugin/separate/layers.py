"""The layers of the Separate widget: its preview, its results, and the source of each result."""

from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary, WeakSet, ref

import numpy as np
from napari.layers import Labels

from napari_aggregen._core.grid import Grid
from napari_aggregen._core.layers import (
    add_labels,
    expand_to_layer_axes,
    get_grid_options,
    inherit_grid,
)
from napari_aggregen._core.scan import Scan
from napari_aggregen.plugin.jobs.calls import CALL_KEY, VIEWER, Call, format_script
from napari_aggregen.plugin.layers.overlays import Overlay
from napari_aggregen.plugin.separate.colors import create_colormap
from napari_aggregen.plugin.separate.preview import SlicePreview
from napari_aggregen.plugin.separate.tasks import SeparationResult, build_structure_call
from napari_aggregen.plugin.state.layer_tracker import OVERLAY_KEY
from napari_aggregen.plugin.state.slicing import read_scan

_TINT_OPACITY, _STONE_OPACITY = 0.35, 0.5


class PreviewOverlay(Overlay):
    """A tint over the stones, and over the network's other phases."""

    def show_preview(self, preview: SlicePreview) -> None:
        """Tint `preview.pixels`."""
        data = expand_to_layer_axes(preview.pixels.astype(np.uint8), preview.placement)
        style = {"colormap": create_colormap(), "opacity": _TINT_OPACITY}
        self._update_layer(Labels, data, preview.placement, **style)


def add_result_layers(
    viewer: Any, result: SeparationResult, scan: Scan, call: Call, name: str
) -> list[Any]:
    """Add the phases, if there are any, and then the stones that `call` found in `scan`."""
    # The stones layer shows the aggregate, and the scan stays visible under both.
    phase_style: dict[str, Any] = {"colormap": create_colormap("stone"), "opacity": _TINT_OPACITY}
    layers, placement = [], scan.placement
    if result.layer_data:
        styles = phase_style, {"opacity": _STONE_OPACITY}
        for (data, options, _), style in zip(result.layer_data, styles, strict=True):
            layers.append(viewer.add_labels(data, **options | style))
            inherit_grid(layers[-1], placement)
        replay = build_structure_call(call).chain_method("add_to", VIEWER, name)
    else:
        if result.phases is not None:
            # Only for display: the other steps read the phases that the labels carry.
            options = phase_style | {"name": f"{name} phases", "metadata": {OVERLAY_KEY: True}}
            layers.append(add_labels(viewer, result.phases, placement, **options))
            layers[-1].editable = False
        options = {"name": f"{name} stones"}
        layers.append(add_labels(viewer, result.labels, placement, **options))
        if result.phases is not None:
            layers[-1].opacity = _STONE_OPACITY
        # The console's layer holds only the slices that exist, so it gets no slice distance.
        grid = Grid((np.nan, *scan.spacing[1:]), scan.unit) if scan.gaps else scan.grid
        replay = Call("add_labels", call, owner=VIEWER, **options, **get_grid_options(grid))
    for layer in layers:
        if OVERLAY_KEY not in layer.metadata:
            layer.metadata[CALL_KEY] = format_script(replay)
    return layers


def select_largest_label(viewer: Any, layer: Any) -> None:
    """Select the largest stone of the displayed slice. Label 1 is often a sliver at the border."""
    with suppress(ValueError):  # a slider is outside the layer
        labels = np.asarray(read_scan(viewer, layer).data)
        # A subsample is enough to find a large stone.
        sizes = np.bincount(labels.ravel()[:: 1 + labels.size // 2**20], minlength=2)[1:]
        layer.selected_label = int(sizes.argmax()) + 1


class ResultSources:
    """Maps each result layer to its source, which stays the input while the result is active."""

    def __init__(self, viewer: Any) -> None:
        self._viewer = viewer
        self._sources: WeakKeyDictionary[Any, ref[Any]] = WeakKeyDictionary()
        self._hidden: WeakSet[Any] = WeakSet()

    def add_results(self, results: list[Any], source: Any) -> None:
        """Record layers, and hide the source's earlier results, which would show through them."""
        self.hide_results(source)
        self._hidden.clear()
        self._sources.update(dict.fromkeys(results, ref(source)))

    def hide_results(self, source: Any) -> None:
        """Hide every result of `source`."""
        for result, result_source in self._sources.items():
            if result_source() is source and result.visible:
                result.visible = False
                self._hidden.add(result)

    def restore_results(self) -> None:
        """Show the results that `hide_results` hid, unless newer ones have replaced them."""
        for result in self._hidden:
            result.visible = True
        self._hidden.clear()

    def resolve_layer(self, layer: Any) -> Any:
        """Return the source of a result if it is still in the viewer, otherwise `layer`."""
        source = self._sources[layer]() if layer in self._sources else None
        return source if source in self._viewer.layers else layer
