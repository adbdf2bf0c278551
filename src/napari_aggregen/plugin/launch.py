"""Opens napari with the panel, for the `aggregen` command."""

import gc
from pathlib import Path
from typing import Any

import napari
from qtpy.QtCore import QTimer

from napari_aggregen.plugin.panel import Panel
from napari_aggregen.plugin.reader_writer import LayerData, add_layer_data
from napari_aggregen.plugin.state.model_registry import get_model_registry

PLUGIN = "napari-aggregen"
PANEL = "All steps"
"""The panel's display name in napari.yaml."""


def run_viewer(
    layers: list[LayerData],
    kind: str,
    models: list[Path],
    *,
    per_slice: bool = False,
    project: Path | None = None,
) -> None:
    """Register the files `models`, open a window with `layers` or a `project`, and run napari."""
    for path in models:
        get_model_registry().add(path)
    viewer = napari.Viewer(title="Aggregen")
    # A full garbage collection blocks the window, and napari runs one for each removed layer. This
    # excludes the imported modules from it, but no layer, whose memory would never be freed.
    gc.freeze()
    panel = configure_viewer(viewer, layers, kind, per_slice)
    if project is not None:
        panel.project.open_path(project)
    napari.run()


def configure_viewer(
    viewer: Any, layers: list[LayerData], kind: str = "auto", per_slice: bool = False
) -> Panel:
    """Add layers and the panel to a viewer, and fill the screen with its window.

    Parameters
    ----------
    viewer : napari.Viewer
        A viewer with a window.
    layers : list of tuple
        napari's layer data tuples: (data, options, layer type).
    kind : {"auto", "labels", "mask"}
        How Measure reads the selected layer.
    per_slice : bool
        Whether Measure starts with every slice of a stack, instead of the displayed one.

    Returns
    -------
    Panel
        The docked panel.
    """
    for layer_data in layers:
        add_layer_data(viewer, *layer_data)
    viewer.canvas.overlays.scale_bar.visible = any(options.get("units") for _, options, _ in layers)
    _, panel = viewer.window.add_plugin_dock_widget(PLUGIN, PANEL)
    measure = panel.get_page("Measure")
    measure.form.kind.value = kind
    measure.session.set_extent("stack" if per_slice else "slice")
    window = panel.window()
    window.setGeometry(window.screen().availableGeometry())
    QTimer.singleShot(0, viewer.reset_view)
    return panel
