"""`save_project` and `load_project`."""

import os
import warnings
from pathlib import Path
from typing import Any

from napari_aggregen._core.exceptions import IncompleteProjectWarning
from napari_aggregen._core.progress import Progress
from napari_aggregen._core.typing import PathLike
from napari_aggregen.plugin.project.loading import (
    Project,
    discard_duplicate_overlays,
    read_project,
    restore_states,
)
from napari_aggregen.plugin.project.snapshot import take_snapshot


def save_project(viewer: Any, path: PathLike, *, progress: Progress = True) -> None:
    """Save a viewer's layers and view, with the widgets' tables, edits, results and settings.

    Large scans that are unchanged are referenced by relative path. An `IncompleteProjectWarning`
    names everything that a project cannot hold, such as another plugin's object in metadata.

    Parameters
    ----------
    viewer : napari.Viewer or napari.components.ViewerModel
        No widget needs to be open.
    path : str or path
        The file to write, by convention with the suffix ".aggregen". An existing project is
        replaced only once the write has succeeded. Any other file is refused.
    progress : bool or callable
        True shows a progress bar. A callable receives (done, total) and may raise to cancel.

    Examples
    --------
    >>> import tempfile
    >>> import numpy as np
    >>> from napari.components import ViewerModel
    >>> viewer = ViewerModel()
    >>> _ = viewer.add_labels(np.eye(8, dtype=np.uint8), name="stones", scale=(0.1, 0.1))
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     save_project(viewer, f"{directory}/core.aggregen")
    ...     load_project(ViewerModel(), f"{directory}/core.aggregen")
    <Project: 1 layer>
    """
    snapshot = take_snapshot(_unwrap_viewer(viewer), resolve_project_path(path))
    warn_of_problems(snapshot.write(progress))


def load_project(viewer: Any, path: PathLike, *, progress: Progress = True) -> Project:
    """Add the layers of a project to a viewer, and restore its view and its widgets' state.

    The viewer keeps its own layers. A widget that is opened later gets its state then. An
    `IncompleteProjectWarning` names each scan that is missing or has changed; the rest opens.

    Parameters
    ----------
    viewer : napari.Viewer or napari.components.ViewerModel
        It stays unchanged if the file is damaged or too new, or if the call is cancelled.
    path : str or path
        A file that `save_project` wrote.
    progress : bool or callable
        True shows a progress bar. A callable receives (done, total) and may raise to cancel.

    Returns
    -------
    Project
        The added layers, and the results for use in the console.

    Examples
    --------
    >>> import tempfile
    >>> from napari.components import ViewerModel
    >>> viewer = ViewerModel()
    >>> _ = viewer.add_points([[2, 3]], name="cracks")
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     save_project(viewer, f"{directory}/core.aggregen")
    ...     project = load_project(ViewerModel(), f"{directory}/core.aggregen")
    >>> project.layers[0].name, project.problems
    ('cracks', [])
    """
    viewer = _unwrap_viewer(viewer)
    project = read_project(resolve_project_path(path), progress)
    discard_duplicate_overlays(viewer, project)
    for layer in project.layers:
        viewer.add_layer(layer)
    restore_states(viewer, project)
    warn_of_problems(project.problems)
    return project


def resolve_project_path(path: PathLike) -> Path:
    """Return the absolute path of a project, to whose directory its stored paths are relative."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path must be a string or a path such as 'core.aggregen', got {path!r}.")
    return Path(path).expanduser().resolve()


def warn_of_problems(problems: list[str]) -> None:
    """Issue one `IncompleteProjectWarning` with all `problems`, if there are any."""
    if problems:
        warnings.warn("\n".join(problems), IncompleteProjectWarning, stacklevel=3)


def _unwrap_viewer(viewer: Any) -> Any:
    if not (hasattr(viewer, "layers") and hasattr(viewer, "dims")):
        raise TypeError(f"viewer must be a napari viewer, got {type(viewer).__name__}.")
    # napari's proxy wraps each layer anew on every access, which breaks identity checks.
    return getattr(viewer, "__wrapped__", viewer)
