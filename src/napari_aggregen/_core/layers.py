"""Adds results to a napari viewer, aligned with the measured scan. The viewer is duck-typed."""

from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from napari_aggregen._core.calibrated import Calibration, attach_calibration, get_calibration
from napari_aggregen._core.grid import Grid
from napari_aggregen._core.layer_grid import GAPS_KEY, assign_layer_grid, read_layer_grid
from napari_aggregen._core.outside import OUTSIDE_KEY, OutsideMask
from napari_aggregen._core.placement import LayerView, Placement, SliceGaps
from napari_aggregen._core.scan import Scan

_MAX_FILLED_BYTES = 2**30


def get_layer_options(
    placement: Placement, spacing: ArrayLike | None = None, column_offset: float = 0
) -> dict[str, Any]:
    """Return the transform arguments of a layer that is aligned with `placement`.

    `spacing` is the layer's pixel size, if it differs from the scan's. `column_offset` translates
    the layer along x, in pixels of the scan.
    """
    view = placement.layer
    scale, affine = np.array(view.scale, float), np.array(view.affine)
    translate = np.linalg.solve(affine, [*view.corner, 1])[:-1]
    translate += column_offset * np.linalg.solve(affine[:-1, :-1], view.steps[-1])
    if spacing is not None:
        zoom = np.asarray(spacing) / placement.spacing
        scale[view.axes[-len(zoom) :]] *= zoom
    unchanged = {name: getattr(view, name) for name in ("rotate", "shear", "affine", "units")}
    return {"scale": scale.tolist(), "translate": translate.tolist(), **unchanged}


def get_grid_options(grid: Grid) -> dict[str, Any]:
    """Return the scale and units of a new layer at the origin."""
    view = LayerView.from_grid(grid)
    return {"scale": view.scale} | ({} if view.units[-1] == "pixel" else {"units": view.units})


def downcast_labels(labels: NDArray[np.integer]) -> NDArray[np.integer]:
    """Return a copy, as uint16 if the ids fit. napari JIT-compiles code to draw wider dtypes."""
    return labels.astype(np.uint16 if labels.max(initial=0) < 2**15 else labels.dtype)


def fill_gaps(data: Any, gaps: SliceGaps) -> Any:
    """Return `data` with each slice at its true index, and zeros for the missing slices."""
    indices = list(gaps.slice_indices)
    shape = (gaps.slice_count, *data.shape[1:])
    if isinstance(data, np.ndarray) and prod(shape) * data.itemsize <= _MAX_FILLED_BYTES:
        filled = np.zeros(shape, data.dtype)
        filled[indices] = data
        return filled
    import dask.array

    source_indices = np.full(shape[0], len(indices))
    source_indices[indices] = np.arange(len(indices))
    slices = dask.array.asarray(data, name=False).rechunk({0: 1})
    return dask.array.concatenate([slices, dask.array.zeros_like(slices[:1])])[source_indices]


def fill_scan_gaps(scan: Scan) -> Scan:
    """Return `scan` with blank slices in its gaps."""
    if scan.gaps is None:
        return scan
    fill = partial(fill_gaps, gaps=scan.gaps)
    outside = scan.outside and scan.outside.map_sources(fill)
    return replace(scan, data=fill(scan.data), gaps=None, outside=outside)


def attach_layer_outside(data: Any, outside: OutsideMask | None, options: dict[str, Any]) -> Any:
    """Return the data of a new layer with `outside`, and store that in the layer's `options`.

    The data's copy reaches `layer.data[index]`. That of the metadata outlives replaced data.
    """
    if outside is None:
        return data
    options["metadata"] = options.get("metadata", {}) | {OUTSIDE_KEY: outside}
    if not isinstance(data, np.ndarray) or data.shape != outside.shape:
        return data
    return attach_calibration(data, Calibration(Grid((1,) * data.ndim), outside=outside))


def expand_to_layer_axes(image: NDArray[Any], placement: Placement) -> NDArray[Any]:
    """Return `image` in the source layer's axis order, with length 1 along its other axes.

    Leading axes that the scan does not have stay first.
    """
    axes = placement.layer.axes
    leading_count = image.ndim - len(axes)
    image = image.transpose((*range(leading_count), *(leading_count + np.argsort(axes))))
    missing_axes = set(range(placement.layer.ndim)) - set(axes)
    return np.expand_dims(image, [axis + leading_count for axis in missing_axes])


def add_labels(
    viewer: Any,
    labels: NDArray[np.integer],
    placement: Placement,
    spacing: ArrayLike | None = None,
    *,
    beside: bool = False,
    **options: Any,
) -> Any:
    """Add a Labels layer that is aligned with a scan.

    Parameters
    ----------
    viewer : napari.Viewer
        The viewer to add the layer to.
    labels : array of int, shape ([n,] [z,] y, x)
        A leading axis that the scan does not have becomes the first slider.
    placement : Placement
        The placement of the scan.
    spacing : array_like, optional
        The pixel size of `labels`, in the scan's unit. Defaults to that of the scan.
    beside : bool
        Translate the layer to the right of the scan instead of overlaying it.
    **options
        Passed to `viewer.add_labels`.

    Returns
    -------
    napari.layers.Labels
        The new layer.
    """
    gaps, calibration = placement.gaps, get_calibration(labels)

    def convert_to_layer_array(image: Any) -> NDArray[Any]:
        image = fill_gaps(image, gaps) if gaps and len(image) == len(gaps.slice_indices) else image
        return expand_to_layer_axes(np.asarray(image), placement)

    if gaps:
        options["metadata"] = options.get("metadata", {}) | {GAPS_KEY: gaps}
    transforms = get_layer_options(placement, spacing, 1.05 * placement.shape[-1] * beside)
    outside = calibration.outside if calibration else None
    outside = outside and outside.map_sources(convert_to_layer_array)
    labels = attach_layer_outside(convert_to_layer_array(labels), outside, options)
    if labels.ndim > placement.layer.ndim:
        slider_axis = {"scale": 1, "translate": 0, "units": "pixel"}
        transforms |= {name: [value, *transforms[name]] for name, value in slider_axis.items()}
    layer = viewer.add_labels(labels, **transforms, **options)
    inherit_grid(layer, placement, spacing)
    return layer


def inherit_grid(layer: Any, placement: Placement, spacing: ArrayLike | None = None) -> None:
    """Assign the scan's pixel size to `layer`, unless its transforms already give that size."""
    grid, leading_count = placement.grid, layer.ndim - placement.layer.ndim
    if spacing is not None:
        grid = Grid((*grid.spacing[: placement.is_stack], *np.asarray(spacing)), grid.unit)
    axes = tuple(axis + leading_count for axis in placement.layer.axes)
    layer_grid = read_layer_grid(layer, axes)
    is_equal = np.allclose(layer_grid.spacing, grid.spacing, rtol=1e-12, atol=0, equal_nan=True)
    if layer_grid.unit != grid.unit or not is_equal:
        assign_layer_grid(layer, axes, grid)
