"""`Scan`, and the conversion of arrays, layers and packs to it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from napari_aggregen._core.alpha import remove_alpha
from napari_aggregen._core.calibrated import Calibration, get_calibration
from napari_aggregen._core.grid import Grid
from napari_aggregen._core.layer_grid import GAPS_KEY, is_layer, read_layer_grid, read_layer_view
from napari_aggregen._core.outside import OUTSIDE_KEY, OutsideMask
from napari_aggregen._core.placement import LayerView, Placement, SliceGaps

MAX_IMAGE_PIXELS = 2**30
_MAX_LAZY_PIXELS = 2**39
SEPARATE_HINT = "Segment its stones first, with separate() or the Separate widget."
MESOSTRUCTURE_KEY = "mesostructure"
"""The `layer.metadata` key of the pack that a layer displays."""
PERIODIC_KEY = "aggregen periodic axes"
"""The `layer.metadata` key of the shape and periodic flags of a pack that was read as labels."""
IS_PHASES_KEY = "aggregen is phases"
"""The `layer.metadata` key that is True for the phases layer of a mesostructure."""


@dataclass(frozen=True)
class Scan:
    """A 2D or 3D image with its calibration. It is accepted wherever an array is.

    Examples
    --------
    >>> scan = Scan(np.zeros((40, 60), np.uint8), Grid((0.09, 0.09), "mm"))
    >>> scan.shape, scan.spacing, scan.unit
    ((40, 60), (0.09, 0.09), 'mm')
    """

    data: Any
    """The pixels, with shape ([z,] y, x[, channels]). A lazy array is not read until needed."""
    grid: Grid
    """The spacing and unit."""
    layer: LayerView | None = None
    """The region of the napari layer that the pixels come from, or None."""
    gaps: SliceGaps | None = None
    """The slice indices if slices are missing, or None. `data` holds only the existing slices."""
    periodic: tuple[bool, ...] = ()
    """For a pack, whether each axis is periodic. Otherwise empty."""
    structure_path: Path | None = None
    """The file of a mesostructure whose stone ids these are, which also holds its phases."""
    outside: OutsideMask | None = None
    """The pixels outside the specimen, whose surface may cut stones, or None if unknown."""

    @property
    def spacing(self) -> tuple[float, ...]:
        """The pixel size per axis, (y, x) or (z, y, x), in `unit`. z is NaN if it is unknown."""
        return self.grid.spacing

    @property
    def unit(self) -> str:
        """The unit of `spacing`."""
        return self.grid.unit

    @property
    def ndim(self) -> int:
        """The number of spatial axes, 2 or 3."""
        return self.grid.ndim

    @property
    def shape(self) -> tuple[int, ...]:
        """The spatial shape in pixels, without colour channels."""
        return tuple(self.data.shape[: self.ndim])

    @property
    def colour(self) -> bool:
        """Whether the data has a last axis of colour channels."""
        return len(self.data.shape) > self.ndim

    @property
    def calibration(self) -> Calibration:
        """The grid, layer and gaps, which a result on the same pixels inherits."""
        return Calibration(self.grid, self.layer, self.gaps)

    @property
    def placement(self) -> Placement:
        """The position in a viewer: that of the source layer, or else the origin."""
        shape = (self.gaps.slice_count, *self.shape[1:]) if self.gaps else self.shape
        layer = self.layer or LayerView.from_grid(self.grid)
        return Placement(tuple(map(int, shape)), self.grid, layer, gaps=self.gaps)

    def read(self) -> NDArray[Any]:
        """Load all pixels into memory, and reduce identical colour channels to one.

        Returns
        -------
        numpy.ndarray
            The pixels, with shape `shape`. A ValueError is raised if the colour channels differ,
            or if there are more than 2**30 pixels.
        """
        if prod(self.shape) > MAX_IMAGE_PIXELS:
            raise ValueError(
                f"The image of shape {self.shape} exceeds the limit of {MAX_IMAGE_PIXELS:,} "
                "pixels in memory. Crop it; only measure() processes an image in chunks."
            )
        return read_pixels(self.data, self.ndim)


def read_pixels(data: Any, ndim: int) -> NDArray[Any]:
    """Load `data` as an `ndim`-dimensional array. Colour channels must be identical."""
    pixels = np.asarray(data)
    if pixels.ndim == ndim:
        return pixels
    pixels = remove_alpha(pixels)
    if (pixels[..., 1:] != pixels[..., :1]).any():
        raise ValueError(f"Expected labels or a mask, got a colour image. {SEPARATE_HINT}")
    return pixels[..., 0]


def is_color(data: Any) -> bool:
    """Return whether `data` is an RGB or RGBA image or a stack of them, not a thin volume."""
    shape = data.shape
    if len(shape) not in (3, 4) or shape[-1] not in (3, 4) or data.dtype == bool:
        return False
    return len(shape) == 4 or min(shape[:2]) > (shape[2] + 1 if data.dtype == np.uint8 else 30)


def as_scan(
    source: Any, spacing: ArrayLike | None = None, unit: str | None = None, *, stack: bool = False
) -> Scan:
    """Convert an image argument of a public function to a `Scan`.

    Parameters
    ----------
    source : 2D or 3D array, napari layer, Scan or Mesostructure
        The image. Lazy data is not read.
    spacing, unit : optional
        Override the calibration of `source`, as in `Grid.override`.
    stack : bool
        Accept missing slices and an unknown slice distance, for processing slice by slice.

    Returns
    -------
    Scan
        The image with its effective grid.
    """
    if isinstance(source, Scan):
        scan = source
    elif is_layer(source):
        _check_shape(_get_finest_level(source).shape[: source.ndim])
        scan = read_layer_scan(source, tuple(range(source.ndim)), (0,) * source.ndim)
    elif hasattr(source, "to_scan"):
        scan = source.to_scan()
    elif calibration := get_calibration(source):
        grid, outside = calibration.grid, calibration.outside
        scan = Scan(np.asarray(source), grid, calibration.layer, calibration.gaps, outside=outside)
    else:
        data = source if hasattr(source, "shape") else np.asarray(source)
        shape = tuple(data.shape[: len(data.shape) - is_color(data)])
        _check_shape(shape)
        scan = Scan(data, Grid((1,) * len(shape)))
    grid = scan.grid.apply_overrides(spacing, unit, stack=stack)
    if not stack and scan.gaps:
        raise scan.gaps.create_error()
    if not (stack or grid.is_complete):
        raise ValueError(
            "The distance between the slices is unknown. Specify the spacing of all three axes, "
            "or process each slice separately (per_slice=True)."
        )
    return replace(scan, grid=grid)


def as_matching_scan(source: Any, name: str, shapes: list[tuple[int, ...]]) -> Scan:
    """Convert the argument `name`, an image beside `labels`, which must have one of `shapes`."""
    if np.isscalar(source) or source is None:
        raise TypeError(f"{name} must be an image of shape {shapes[0]}, got {source!r}.")
    scan = as_scan(source, stack=True)
    if scan.shape not in shapes:
        raise ValueError(f"{name} must have the shape of labels, {shapes[0]}, got {scan.shape}.")
    return scan


def resolve_stone_source(source: Any, kind: Any) -> tuple[Any, Any]:
    """Return the image that holds the stones of `source`, and `kind` for that image.

    With `kind="auto"`, a phases layer stands for its mesostructure, whose ids are always labels.
    """
    if kind == "auto" and is_layer(source) and source.metadata.get(IS_PHASES_KEY):
        source = source.metadata[MESOSTRUCTURE_KEY].from_labels(source)
    return source, "labels" if kind == "auto" and hasattr(source, "to_scan") else kind


def iterate_slices(scan: Scan) -> Iterator[Scan]:
    """Yield each slice of a 3D scan, without its layer, or a 2D scan itself."""
    if scan.ndim == 2:
        yield scan
        return
    for index in range(scan.shape[0]):
        yield Scan(scan.data[index], scan.grid.plane, outside=scan.outside and scan.outside[index])


def read_layer_scan(layer: Any, axes: tuple[int, ...], index: tuple[int, ...]) -> Scan:
    """Return the part of `layer` that spans `axes`, in that order, and passes through `index`."""
    data = _get_finest_level(layer)
    _check_shape(tuple(data.shape[axis] for axis in axes))
    pack_shape, flags = layer.metadata.get(PERIODIC_KEY, (None, ()))
    if hasattr(pack := layer.metadata.get(MESOSTRUCTURE_KEY), "labels"):
        pack_shape, flags = pack.labels.shape, pack.periodic
    periodic = tuple(flags[axis] for axis in axes) if pack_shape == data.shape else ()
    gaps = layer.metadata.get(GAPS_KEY)
    if not gaps or 0 not in axes or data.shape[0] != gaps.slice_count:
        gaps = None  # one slice, or a layer whose data was replaced
    elif axes[0] != 0 or len(axes) != 3:
        raise gaps.create_error()

    def select_region(data: Any) -> Any:
        data = data[list(gaps.slice_indices)] if gaps else data
        if axes == tuple(range(layer.ndim)):
            return data
        if len(axes) > 2 and not hasattr(data, "transpose"):
            import dask.array  # a zarr array would be loaded entirely by the indexing below

            data = dask.array.from_array(data, getattr(data, "chunks", "auto"), name=False)
        data = data[
            tuple(slice(None) if axis in axes else index[axis] for axis in range(layer.ndim))
        ]
        order = np.argsort(np.argsort(axes)).tolist()
        return data.transpose([*order, *range(len(axes), data.ndim)])

    grid, view = read_layer_grid(layer, axes), read_layer_view(layer, axes, index)
    outside = _get_layer_outside(layer, data)
    outside = outside and outside.map_sources(select_region)
    return Scan(select_region(data), grid, view, gaps, periodic, outside=outside)


def _get_layer_outside(layer: Any, data: Any) -> OutsideMask | None:
    """Return the outside that the layer's `data` carries, or else that of its metadata."""
    if (calibration := get_calibration(data)) and calibration.outside is not None:
        return calibration.outside
    outside: OutsideMask | None = layer.metadata.get(OUTSIDE_KEY)
    return outside if outside and outside.shape == data.shape else None


def _get_finest_level(layer: Any) -> Any:
    if not hasattr(layer, "dtype"):
        raise TypeError(
            f"The layer {layer.name!r} holds no pixels. Choose a Labels or an Image layer."
        )
    return layer.data[0] if layer.multiscale else layer.data


def _check_shape(shape: tuple[int, ...]) -> None:
    if len(shape) not in (2, 3):
        raise ValueError(
            f"Expected a 2D or 3D image, got shape {tuple(shape)}. Pass an array or a layer "
            "(not a file name), and index any additional axis, as in series[0]."
        )
    if prod(shape) > _MAX_LAZY_PIXELS or shape[-1] >= 2**31:
        raise ValueError(
            f"The image of shape {tuple(shape)} exceeds the limit of {_MAX_LAZY_PIXELS:,} pixels. "
            "Crop it."
        )
