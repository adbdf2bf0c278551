"""Moves the camera and the sliders to a layer or a stone."""

from typing import Any

import numpy as np

from napari_aggregen._core.typing import Floats
from napari_aggregen.plugin.state.session import Session
from napari_aggregen.plugin.state.slicing import get_unit_factors, scan_to_world


def get_world_extent(viewer: Any, layer: Any) -> Floats:
    """Return the layer's minimum and maximum coordinates in the viewer's units, shape (2, ndim)."""
    return layer.extent.world / get_unit_factors(viewer, layer)


def zoom_to_layer(viewer: Any, layer: Any) -> None:
    """Fit a layer to the canvas. napari's own fit fails if other layers have more axes."""
    dims, camera, extent = viewer.dims, viewer.scene.camera, get_world_extent(viewer, layer)
    center, sizes = np.array(dims.point), np.zeros(dims.ndim)
    center[-layer.ndim :], sizes[-layer.ndim :] = extent.mean(axis=0), np.ptp(extent, axis=0)
    if dims.ndim > 2:  # a new point makes napari slice every layer again, even without a slider
        dims.point = tuple(center)
    displayed = list(dims.displayed)
    camera.center = tuple(center[displayed])
    displayed_size = sizes[displayed] if len(displayed) == 2 else np.linalg.norm(sizes)
    camera.zoom = 0.95 / np.max(displayed_size / np.array(viewer.canvas.size))


def pan_to_selection(session: Session) -> None:
    """Go to the selected stone's slice, and centre the stone if it is outside the canvas."""
    if (position := _get_selection_position(session)) is None:
        return
    viewer, camera = session.viewer, session.viewer.scene.camera
    if session.measurement and (session.measurement.ndim == 3 or session.measurement.is_stack):
        viewer.dims.current_step = [
            round((coordinate - axis_range.start) / axis_range.step)
            for coordinate, axis_range in zip(position, viewer.dims.range, strict=True)
        ]
    target = position[list(viewer.dims.displayed)]
    offset = np.abs(target[-2:] - camera.center[-2:]) * camera.zoom
    if (offset > np.array(viewer.canvas.size) / 2).any():
        camera.center = (camera.center[0], *target)[-3:]


def zoom_to_selection(session: Session) -> None:
    """Centre the selected stone, and fit it to the canvas."""
    center, corner = _get_selection_position(session), _get_selection_position(session, 1)
    if center is not None and corner is not None:
        viewer = session.viewer
        viewer.scene.camera.center = tuple(center[list(viewer.dims.displayed)])
        viewer.scene.camera.zoom = 0.65 * min(viewer.canvas.size) / np.linalg.norm(corner - center)


def _get_selection_position(session: Session, offset: float = 0) -> Floats | None:
    """Return the world position `offset` diameters from the centroid along each stone axis."""
    measurement, row = session.measurement, session.selection.row
    if measurement is None or measurement.placement is None or row is None:
        return None
    pixel, spacing = measurement.compute_centroids()[row], measurement.placement.spacing
    pixel[-len(spacing) :] += (
        offset * measurement.table["diameter"].to_numpy()[row] / np.array(spacing)
    )
    return scan_to_world(session.viewer, session.tracker.layer, pixel, measurement.placement)
