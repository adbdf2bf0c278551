"""Writes labels as TIFF with ImageJ's calibration."""

from collections.abc import Iterator
from fractions import Fraction
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from numpy.typing import ArrayLike, NDArray

from napari_aggregen._core.atomic_write import atomic_write
from napari_aggregen._core.grid import Grid
from napari_aggregen._core.scan import as_scan, read_pixels
from napari_aggregen._core.typing import PathLike
from napari_aggregen._core.units import PIXEL_UNIT
from napari_aggregen.io.images.outside_tag import encode_outside_tags
from napari_aggregen.io.images.tiff import TIFF_SUFFIXES

AGGREGEN_TIFF_SUFFIX = ".aggregen.tif"
"""napari selects a reader by file name only; this suffix leaves other TIFFs to other plugins."""
_IMAGEJ_UNITS = {PIXEL_UNIT: "pixel", "µm": "micron", "in": "inch"}


def write_labels(
    labels: Any, path: PathLike, *, spacing: ArrayLike | None = None, unit: str | None = None
) -> None:
    """Write labels as a compressed TIFF with the pixel size and unit in ImageJ's format.

    Fiji and `read_image` read that calibration, and so does napari if the file name ends in
    ".aggregen.tif". The specimen's extent is stored too, if `labels` carries one.

    Parameters
    ----------
    labels : ([slices,] rows, columns) array, Scan or napari layer
        Non-negative whole numbers or booleans. They are stored as uint16, or wider if the ids
        require it. A layer's translation and rotation are not stored.
    path : str or pathlib.Path
        Ends in .tif, .tiff, .btf or .tf8. A failed write leaves an existing file unchanged.
    spacing : float or sequence of float, optional
        The pixel size in array-axis order. By default, that of `labels`.
    unit : str, optional
        The unit of `spacing`, as in `measure`.
    """
    if Path(path).suffix.lower() not in TIFF_SUFFIXES:
        raise ValueError(
            f"Labels are written as TIFF, so path must end in .tif, got {str(path)!r}."
        )
    scan = as_scan(labels, spacing, unit, stack=True)
    if scan.gaps:
        raise ValueError(
            f"The stack has a gap ({scan.gaps.description}), but a TIFF holds evenly spaced "
            "slices. Write a range of slices without a gap."
        )
    if scan.data.dtype.kind not in "biuf" or not prod(scan.shape):
        raise ValueError(
            "labels must be a non-empty array of whole numbers or booleans, "
            f"got shape {scan.shape} and dtype {scan.data.dtype}."
        )
    page_indices = range(scan.shape[0]) if scan.ndim == 3 else [...]

    def read_pages() -> Iterator[NDArray[Any]]:
        return (_validate_ids(read_pixels(scan.data[index], 2)) for index in page_indices)

    minima, maxima = zip(*((page.min(), int(page.max())) for page in read_pages()), strict=True)
    if min(minima) < 0:
        raise ValueError(
            f"labels must not be negative, got a minimum of {min(minima)}. Set the background to 0."
        )
    tags = encode_outside_tags(scan.outside)
    with atomic_write(path) as temporary_path:
        write_pages(temporary_path, read_pages(), scan.shape, max(maxima), scan.grid, tags=tags)


def _validate_ids(page: NDArray[Any]) -> NDArray[Any]:
    """Return `page`, or raise a ValueError if it has floats that no integer dtype represents."""
    if (
        page.dtype.kind == "f"
        and not ((page == np.rint(page)) & (abs(page) < np.float64(2**64))).all()
    ):
        raise ValueError("labels must be whole numbers, but contain fractions, NaN or infinity.")
    return page


def write_pages(
    path: Path,
    pages: Iterator[NDArray[Any]],
    shape: tuple[int, ...],
    max_value: int,
    grid: Grid,
    metadata: dict[str, Any] | None = None,
    tags: list[Any] | None = None,
) -> None:
    """Write integer pages of total `shape` ([z,] [channel,] y, x) as an ImageJ TIFF.

    `max_value` selects the dtype. `metadata` extends ImageJ's description, and `tags` are
    tifffile's `extratags`.
    """
    dtype = np.promote_types(np.uint16, np.min_scalar_type(max_value))
    axes = "Z" * (grid.ndim - 2) + "C" * (len(shape) - grid.ndim) + "YX"
    tifffile.imwrite(
        path,
        (page.astype(dtype) for page in pages),
        shape=shape,
        dtype=dtype,
        compression="zlib",
        compressionargs={"level": 1},
        extratags=tags,
        **_get_imagej_options(shape, axes, grid, metadata or {}),
    )


def write_plane(path: Path, pixels: NDArray[Any], grid: Grid) -> None:
    """Write a 2D grey or RGB image with its pixel size."""
    tifffile.imwrite(
        path, pixels, **_get_imagej_options(pixels.shape, "YXS"[: pixels.ndim], grid, {})
    )


def _get_imagej_options(
    shape: tuple[int, ...], axes: str, grid: Grid, metadata: dict[str, Any]
) -> dict[str, Any]:
    """Return `imwrite`'s options. Its `imagej=True` rejects ids over 16 bits, which Fiji reads."""
    unit = _IMAGEJ_UNITS.get(grid.unit, grid.unit).encode("unicode_escape").decode()
    z_spacing = {"spacing": grid.spacing[0]} if grid.ndim == 3 and grid.is_complete else {}
    entries: dict[str, Any] = {
        "rgb": "S" in axes,
        "unit": unit.replace("=", r"\u003d"),
        **z_spacing,
        **metadata,
    }
    return {
        "photometric": "rgb" if "S" in axes else "minisblack",
        "resolution": tuple(map(_invert_to_rational, grid.spacing[:-3:-1])),
        "resolutionunit": "none",
        "description": tifffile.imagej_description(shape, axes, **entries),
        "metadata": None,
    }


def _invert_to_rational(size: float) -> tuple[int, int]:
    """Return `1 / size` in 32-bit integers. The conversion in older tifffile loses digits."""
    ratio = Fraction(size).limit_denominator(max(int((2**32 - 1) / max(size, 1)), 1))
    return ratio.denominator, max(ratio.numerator, 1)
