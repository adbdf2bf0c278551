"""The single store of a napari layer's calibration, for widgets, console calls and writers."""

from dataclasses import dataclass
from math import isnan, nan
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_aggregen._core.calibrated import get_calibration
from napari_aggregen._core.grid import Grid
from napari_aggregen._core.placement import LayerView
from napari_aggregen._core.units import PIXEL_UNIT, get_unit_factor, normalize_unit, round_size

GAPS_KEY = "aggregen slice gaps"
"""The `layer.metadata` key of the `SliceGaps` of a stack whose missing slices are zero-filled."""
_ASSIGNED_GRID_KEY = "aggregen pixel size"


@dataclass(frozen=True)
class _AssignedGrid:
    """A pixel size that overrides the layer's scale, until the scale or the units change."""

    grid: Grid
    """For all axes of the layer, with NaN where the size is unknown."""
    scale_and_units: tuple[Any, ...]


def is_layer(source: Any) -> bool:
    """Return whether `source` is a napari layer."""
    return hasattr(source, "data_to_world")


def read_layer_view(layer: Any, axes: tuple[int, ...], index: tuple[int, ...]) -> LayerView:
    """Return the view of the part of `layer` that spans `axes` and passes through `index`."""
    fixed_index = [None if axis in axes else index[axis] for axis in range(layer.ndim)]
    return LayerView(
        name=layer.name,
        axes=list(axes),
        index=fixed_index,
        is_multiscale=bool(layer.multiscale),
        corner=np.array(layer.data_to_world([position or 0 for position in fixed_index])).tolist(),
        steps=_compute_world_steps(layer, axes).tolist(),
        units=[str(unit) for unit in layer.units],
        affine=layer.affine.affine_matrix.tolist(),
        **{
            name: np.asarray(getattr(layer, name)).tolist() for name in ("scale", "rotate", "shear")
        },
    )


def read_layer_grid(layer: Any, axes: tuple[int, ...]) -> Grid:
    """Return the pixel size along `axes`: the assigned one, or else that of the transforms."""
    if assigned := _get_assigned_grid(layer):
        sizes = tuple(assigned.spacing[axis] for axis in axes)
        if not any(map(isnan, sizes[-2:])):
            return Grid(sizes, assigned.unit)
    return _compute_world_grid(layer, axes)


def assign_layer_grid(layer: Any, axes: tuple[int, ...], grid: Grid) -> None:
    """Store a pixel size along `axes` in `layer.metadata`, leaving the transforms unchanged."""
    all_axes = tuple(range(layer.ndim))
    current = _get_assigned_grid(layer)
    layer_units = {normalize_unit(str(unit)) for unit in layer.units}
    # The scale of the other axes is kept only if it is a length in the assigned unit.
    if current is None and grid.unit != PIXEL_UNIT and layer_units == {grid.unit}:
        current = _compute_world_grid(layer, all_axes)
    sizes = dict(enumerate(current.spacing)) if current and current.unit == grid.unit else {}
    sizes |= zip(axes, grid.spacing, strict=True)
    merged = Grid(tuple(sizes.get(axis, nan) for axis in all_axes), grid.unit)
    layer.metadata[_ASSIGNED_GRID_KEY] = _AssignedGrid(merged, _get_scale_and_units(layer))


def _get_assigned_grid(layer: Any) -> Grid | None:
    assigned = layer.metadata.get(_ASSIGNED_GRID_KEY)
    if assigned and assigned.scale_and_units == _get_scale_and_units(layer):
        return assigned.grid
    # `viewer.add_labels(separate(scan))` creates a layer where only the data is calibrated.
    if (calibration := get_calibration(layer.data)) is None or not calibration.has_geometry:
        return None
    grid, (scale, units) = calibration.grid, _get_scale_and_units(layer)
    # With `scale=scan.spacing`, the layer lacks only the unit.
    matches_scale = len(scale) == grid.ndim and np.allclose(scale, grid.spacing, rtol=1e-9, atol=0)
    if set(units) != {PIXEL_UNIT} or not (set(scale) == {1} or matches_scale):
        return None
    return Grid((nan, *grid.spacing[1:]), grid.unit) if calibration.gaps else grid


def _get_scale_and_units(layer: Any) -> tuple[tuple[float, ...], tuple[str, ...]]:
    lengths = np.linalg.norm(_compute_world_steps(layer, tuple(range(layer.ndim))), axis=1)
    units = tuple(normalize_unit(str(unit)) for unit in layer.units)
    return tuple(float(f"{length:.10g}") for length in lengths), units


def _compute_world_steps(layer: Any, axes: tuple[int, ...]) -> NDArray[np.float64]:
    # layer.scale omits the affine. Long steps make the translation's round-off negligible.
    length, identity = 2.0**30, np.eye(layer.ndim)
    ends = [layer.data_to_world(length * identity[axis]) for axis in axes]
    return (np.array(ends) - layer.data_to_world(0 * identity[0])) / length


def _compute_world_grid(layer: Any, axes: tuple[int, ...]) -> Grid:
    steps, units = _compute_world_steps(layer, axes), [normalize_unit(str(u)) for u in layer.units]
    unit = units[axes[-1]]
    # The first axis of a stack may be a slice index while the other two have a unit of length.
    is_z_uncalibrated = len(axes) == 3 and units[axes[0]] == PIXEL_UNIT != unit
    try:
        for axis in axes[is_z_uncalibrated:]:
            steps[:, axis] *= get_unit_factor(units[axis], unit)
    except ValueError:
        raise ValueError(
            f"The axes of the layer {layer.name!r} have the units {', '.join(units)}, which "
            "cannot be converted. Give each axis a unit of length."
        ) from None
    lengths = np.linalg.norm(steps, axis=1)
    if (np.abs(np.triu(steps @ steps.T, 1)) > 1e-6 * np.outer(lengths, lengths)).any():
        raise ValueError(
            f"The layer {layer.name!r} is sheared, so its pixels are not rectangles. "
            "Reset its shear and affine, or resample it."
        )
    lengths[:is_z_uncalibrated] = nan
    return Grid(tuple(map(round_size, lengths)), unit)
