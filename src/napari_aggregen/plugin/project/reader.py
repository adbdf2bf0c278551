"""napari's reader of projects, for File > Open and drag and drop."""

from collections.abc import Callable
from functools import partial
from typing import Any

import napari

from napari_aggregen.plugin.project.api import resolve_project_path, warn_of_problems
from napari_aggregen.plugin.project.archive import PROJECT_SUFFIX
from napari_aggregen.plugin.project.loading import Project, is_redrawn, read_project, restore_states


def get_reader(path: str | list[str]) -> Callable[[str], list[Any]] | None:
    """Return napari's reader function if `path` is one project, otherwise None."""
    is_project = isinstance(path, str) and path.lower().endswith(PROJECT_SUFFIX)
    return _read_layers if is_project else None


def _read_layers(path: str) -> list[Any]:
    """Return the layers of a project. Its states follow once a window has received them."""
    project = read_project(resolve_project_path(path), False)
    if project.layers and napari.current_viewer() is not None:
        from qtpy.QtCore import QTimer

        names = [layer.name for layer in project.layers]
        QTimer.singleShot(0, partial(_restore_in_receiver, project, names))
    else:
        warn_of_problems(project.problems)
    return list(project.layers) or [(None,)]  # napari's value for a file without layers


def _restore_in_receiver(project: Project, names: list[str]) -> None:
    # napari tells a reader nothing of the viewer, and a drop need not go to the current one.
    for viewer in napari.Viewer._instances:
        if project.layers[0] in viewer.layers:
            for layer, name in zip(project.layers, names, strict=True):
                if is_redrawn(layer) and layer.name != name:  # the viewer has that overlay
                    viewer.layers.remove(layer)
            restore_states(viewer, project)
    warn_of_problems(project.problems)
