"""The record that every format reader returns, and its conversion to a `Scan`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from math import isclose, isfinite, nan
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from napari_aggregen._core.grid import Grid, validate_spacing
from napari_aggregen._core.placement import SliceGaps
from napari_aggregen._core.progress import Progress
from napari_aggregen._core.scan import Scan, is_color
from napari_aggregen._core.units import (
    PIXEL_UNIT,
    get_unit_factor,
    is_length,
    normalize_unit,
    round_size,
)
from napari_aggregen.io.images.arrays import load_array
from napari_aggregen.io.images.errors import ImageError, OptionRequiredError
from napari_aggregen.io.images.outside_tag import PlaneReader

AXES = "TCZYXS"
"""Time, channel, the spatial axes, and the samples of an RGB or RGBA pixel."""
Sizes = dict[str, tuple[float, str]]
_MAX_SHEAR_COSINE = 1e-3


@dataclass(frozen=True)
class ImageRecord:
    """An image as its file stores it."""

    data: Any
    """A numpy array, or an object with the interface of `LazyArray`."""
    axes: str
    """One letter of `AXES` for each dimension of the data."""
    sizes: Sizes = field(default_factory=dict)
    """For each of Z, Y and X that the file calibrates: the size, and the unit as spelled there."""
    gaps: SliceGaps | None = None
    default_channel: int | None = None
    periodic: tuple[bool, ...] = ()
    """For the stone ids of a mesostructure, whether each spatial axis is periodic."""
    read_outside: PlaneReader | None = None
    """For labels whose file holds the extent of their specimen."""
    phases: Any = None
    """For labels whose store holds their phases: a zarr array of the same shape."""


def infer_axes(data: Any) -> str:
    """Return the axes of an array whose file does not name them."""
    ndim = len(data.shape)
    if is_color(data):
        return "ZYXS"[-ndim:]
    return "TZYXC"[-ndim:] if ndim > 3 and data.shape[-1] <= 4 else "TCZYX"[-ndim:]


def assume_millimeters(axes: Iterable[str], sizes: Iterable[float]) -> Sizes:
    """Return sizes that lack a unit in mm, as ITK defines them. All ones means uncalibrated."""
    pairs = {axis: float(size) for axis, size in zip(axes, sizes, strict=False) if isfinite(size)}
    is_default = all(isclose(size, 1) for size in pairs.values())
    return {} if is_default else {axis: (size, "mm") for axis, size in pairs.items()}


def check_orthogonal(directions: ArrayLike, path: Path) -> None:
    """Raise unless the rows, which are the directions of the array's axes, are orthogonal."""
    vectors = np.asarray(directions, float)
    lengths = np.linalg.norm(vectors, axis=1)
    products = np.abs(np.triu(vectors @ vectors.T, 1))
    if (products > _MAX_SHEAR_COSINE * np.outer(lengths, lengths)).any():
        raise ImageError(
            f"{path} has a sheared grid (as from a gantry tilt), so its voxels are not cuboids. "
            "Resample it on an orthogonal grid."
        )


def rename_axes(record: ImageRecord, axes: str, path: Path) -> ImageRecord:
    """Return the record with the caller's axes in place of those of the file."""
    letters = str(axes).upper()
    if len(letters) != len(record.axes) or not _are_valid_axes(letters, record.data.shape):
        raise OptionRequiredError(
            f"axes must be {len(record.axes)} distinct letters of {AXES} that include Y and X, "
            f"got {axes!r}. {_describe_axes(record, path)}.",
            {"axes": ()},
        )
    axis_pairs = zip(record.axes, letters, strict=True)
    sizes = record.sizes | {
        new: record.sizes[old] for old, new in axis_pairs if old in record.sizes
    }
    return replace(record, axes=letters, sizes=sizes)


def select_pixels(
    record: ImageRecord, path: Path, channel: int | None, time: int | None, progress: Progress
) -> tuple[Any, str]:
    """Return one channel at one time point, and its axes: ([Z,] Y, X [, S])."""
    axes, shape = record.axes, record.data.shape
    if record.data.dtype.kind not in "biuf" or 0 in shape or not _are_valid_axes(axes, shape):
        raise ImageError(
            f"{_describe_axes(record, path)} of dtype {record.data.dtype}, which is not a 2D or 3D "
            "image of real numbers."
        )
    lengths = dict(zip(axes, shape, strict=True))
    channel = record.default_channel if channel is None else channel
    channel_axis = "S" if channel is not None and lengths.get("C", 1) == 1 else "C"
    indices = {axis: 0 for axis in "TCZ" if lengths.get(axis) == 1}
    required = {}
    for name, axis, index in (("channel", channel_axis, channel), ("time", "T", time)):
        valid = range(lengths.get(axis, 1))
        if isinstance(index, Integral) and index in valid:
            indices[axis] = int(index)
        elif index is not None or len(valid) > 1:
            required[name] = valid, index
    if required:
        raise _create_selection_error(record, path, required)
    by_position = {axes.index(axis): index for axis, index in indices.items() if axis in axes}
    pixels = load_array(record.data, by_position, path, progress)
    remaining_axes = [axis for axis in axes if axis not in indices]
    ordered = sorted(remaining_axes, key=AXES.index)
    return pixels.transpose([remaining_axes.index(axis) for axis in ordered]), "".join(ordered)


def create_scan(record: ImageRecord) -> Scan:
    """Return a record of one channel and time point as a scan, with every size in the unit of x."""
    spatial_axes = record.axes.removesuffix("S")
    known = {
        axis: (abs(size), normalize_unit(unit))
        for axis, (size, unit) in record.sizes.items()
        if axis in spatial_axes and isfinite(size) and size
    }
    spacing, unit = [1.0] * len(spatial_axes), PIXEL_UNIT
    if {"Y", "X"} <= known.keys() and set(known.values()) != {(1, PIXEL_UNIT)}:
        unit = known["X"][1]
        spacing = [_convert_size(*known.get(axis, (nan, unit)), unit) for axis in spatial_axes]
        validate_spacing(spacing[-2:], 2)
    gaps = record.gaps if "Z" in spatial_axes else None
    return Scan(record.data, Grid(tuple(spacing), unit), gaps=gaps, periodic=record.periodic)


def _are_valid_axes(axes: str, shape: Sequence[int]) -> bool:
    return (
        len(set(axes)) == len(axes) == len(shape)
        and set("YX") <= set(axes) <= set(AXES)
        and ("S" not in axes or shape[axes.index("S")] in (3, 4))
    )


def _describe_axes(record: ImageRecord, path: Path) -> str:
    return f"{path} has axes {record.axes} with shape {tuple(record.data.shape)}"


def _create_selection_error(
    record: ImageRecord, path: Path, required: dict[str, tuple[range, Any]]
) -> OptionRequiredError:
    remedies = [
        f"Select one index of the {name} axis with {name}=, from 0 to {valid[-1]}"
        + f", not {index!r}" * (index is not None)
        for name, (valid, index) in required.items()
    ]
    options: dict[str, Sequence[Any]] = {name: valid for name, (valid, _) in required.items()}
    lengths = dict(zip(record.axes, record.data.shape, strict=True))
    leading_axes = [axis for axis in "TCZ" if lengths.get(axis, 1) > 1]
    if leading_axes in (["T"], ["C"]):
        swapped = record.axes.translate(str.maketrans(f"{leading_axes[0]}Z", f"Z{leading_axes[0]}"))
        remedies.append(f"If that axis holds slices, pass axes={swapped!r} instead")
        options["axes"] = ()
    return OptionRequiredError(". ".join([_describe_axes(record, path), *remedies]) + ".", options)


def _convert_size(size: float, unit: str, target_unit: str) -> float:
    """Return a size in `target_unit`, or NaN if the units are not convertible."""
    is_convertible = unit == target_unit or (is_length(unit) and is_length(target_unit))
    return round_size(size * get_unit_factor(unit, target_unit)) if is_convertible else nan
