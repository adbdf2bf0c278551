"""TIFF, with the axes and calibration that ImageJ and OME define."""

import json
from math import isclose, prod
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import tifffile
from numpy.typing import NDArray

from napari_aggregen.io.images import arrays
from napari_aggregen.io.images.binary import open_contiguous
from napari_aggregen.io.images.errors import select_dataset
from napari_aggregen.io.images.outside_tag import decode_outside_tag
from napari_aggregen.io.images.record import AXES, ImageRecord, Sizes, infer_axes

TIFF_SUFFIXES = ".tif", ".tiff", ".btf", ".tf8"
MESOSTRUCTURE_VERSION_KEY = "mesostructure"
"""The ImageJ metadata key for a mesostructure's format version. Channel 0 holds its ids."""
MESOSTRUCTURE_TAG = 65000
"""The TIFF tag that holds the other metadata of a mesostructure, as JSON."""
_ALL_PAGES = "all"
_SCREEN_DPI = 72, 96
_UNITS_PER_INCH = {"inch": 1, "inches": 1, "in": 1, "cm": 2.54}
_ALPHA = tifffile.EXTRASAMPLE.ASSOCALPHA, tifffile.EXTRASAMPLE.UNASSALPHA


def is_tiff(path: Path) -> bool:
    """Return whether a file starts with the signature of TIFF or BigTIFF."""
    with path.open("rb") as file:
        return file.read(4) in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def read_tiff(path: Path, dataset: str | None = None) -> ImageRecord:
    """Read one series of a TIFF file. Individually appended pages of one shape form a stack."""
    with tifffile.TiffFile(path) as file:
        metadata, ome_images = file.imagej_metadata or {}, _parse_ome_images(file)
        if len(file.pages) < metadata.get("images", 1) and file.series[0].dataoffset is None:
            raise ValueError("it is truncated")
        names = [str(i) for i, each in enumerate(file.series) if not each.keyframe.is_reduced]
        has_only_planes = all(each.size == each.keyframe.size for each in file.series)
        pages = _find_uniform_pages(file) if has_only_planes or len(names) > 1 else []
        if pages and dataset is None and has_only_planes and len(ome_images) < 2:
            dataset = _ALL_PAGES
        name = select_dataset(path, (names or ["0"]) + [_ALL_PAGES] * bool(pages), dataset)
        if name == _ALL_PAGES:
            image_index, page = 0, pages[0]
            data, axes = _stack_pages(pages, (len(pages), *page.shape)), "Z" + page.axes
        else:
            image_index, series = int(name), file.series[int(name)]
            page, data = series.keyframe, _open_series(series, path)
            axes = _get_axes(series, data)
        default_channel, periodic = None, ()
        if MESOSTRUCTURE_VERSION_KEY in metadata:
            structure_metadata = json.loads(file.pages.first.tags.valueof(MESOSTRUCTURE_TAG, "{}"))
            default_channel, periodic = 0, tuple(structure_metadata.get("periodic", ()))
        if "S" in axes and (sample_count := data.shape[axes.index("S")]) not in (3, 4):
            axes = axes.replace("S", "C")
            if sample_count == 2 and set(page.extrasamples) & set(_ALPHA):
                default_channel = 0
        sizes = _get_ome_sizes(ome_images[image_index]) if ome_images else {}
        sizes = sizes or _get_imagej_sizes(metadata, page)
        slice_count = dict(zip(axes, data.shape, strict=True)).get("Z", 1)
        read_outside = decode_outside_tag(file.pages.first, slice_count) if metadata else None
    return ImageRecord(data, axes, sizes, None, default_channel, periodic, read_outside)


def _find_uniform_pages(file: tifffile.TiffFile) -> list[Any]:
    """Return the full-resolution pages if there are several, all of one shape and dtype."""
    all_pages = (file.pages.get(index).aspage() for index in range(len(file.pages)))
    pages = [page for page in all_pages if not page.is_reduced]
    is_uniform = len({(page.shape, page.dtype) for page in pages}) == 1
    return pages if is_uniform and len(pages) > 1 else []


def _get_axes(series: Any, data: Any) -> str:
    # Without axes in its metadata, tifffile stores any dimension of 3 or 4 as samples.
    if series.kind == "shaped" and set(series.axes) <= set("QSYX"):
        return infer_axes(data)
    axes = series.axes
    for letter in [letter for letter in reversed(axes) if letter not in AXES]:
        candidates = "ZCT" if letter in "QI" else "CT"  # Q and I are unnamed sequences
        unused = next((axis for axis in candidates if axis not in axes), letter)
        axes = unused.join(axes.rsplit(letter, 1))
    return axes


def _open_series(series: Any, path: Path) -> Any:
    if series.dataoffset is None and any(page is None for page in series.pages):
        raise ValueError("planes that its metadata declares are missing")
    if series.nbytes <= arrays.MAX_EAGER_BYTES or series.size == series.keyframe.size:
        return series.asarray()
    if series.dataoffset is None:
        return _stack_pages(list(series.pages), series.shape)
    dtype = series.dtype.newbyteorder(series.parent.byteorder)
    return open_contiguous(
        path, series.dataoffset, series.shape, dtype, 2 + (series.axes[-1] == "S")
    )


def _stack_pages(pages: list[Any], shape: tuple[int, ...]) -> arrays.LazyArray:
    # Reading a page by its index would traverse all earlier pages, for each page.
    locations = [(page.parent.filehandle.path, page.offset) for page in pages]

    def read_page(index: int) -> NDArray[Any]:
        path, offset = locations[index]
        with tifffile.TiffFile(path) as file:
            file.filehandle.seek(offset)
            return tifffile.TiffPage(file, index).asarray()

    plane_ndim = next(ndim for ndim in range(2, 6) if prod(shape[-ndim:]) == pages[0].size)
    return arrays.stack_planes(read_page, shape, pages[0].dtype, plane_ndim)


def _parse_ome_images(file: tifffile.TiffFile) -> list[dict[str, str]]:
    """Return the attributes of each image's Pixels element."""
    if not (xml := file.ome_metadata):
        return []
    return [pixels.attrib for pixels in ElementTree.fromstring(xml).findall("{*}Image/{*}Pixels")]


def _get_ome_sizes(attributes: dict[str, str]) -> Sizes:
    return {
        axis: (float(size), attributes.get(f"PhysicalSize{axis}Unit", "µm"))  # OME's default unit
        for axis in "ZYX"
        if (size := attributes.get(f"PhysicalSize{axis}"))
    }


def _get_imagej_sizes(metadata: dict[str, Any], page: Any) -> Sizes:
    # Without ImageJ's unit, a resolution is nearly always a printer's 72 or 300 dpi.
    if not metadata.get("unit") or "XResolution" not in page.tags or not all(page.resolution):
        return {}
    x_unit, y_unit, z_unit = (
        str(metadata.get(key, metadata["unit"]))
        .encode("latin-1", "backslashreplace")
        .decode("unicode_escape")
        for key in ("unit", "yunit", "zunit")
    )
    x_resolution, y_resolution = page.resolution
    dpi = x_resolution * _UNITS_PER_INCH.get(x_unit, 0)
    if any(isclose(dpi, screen_dpi, rel_tol=1e-3) for screen_dpi in _SCREEN_DPI):
        return {}
    sizes = {"Y": (1 / y_resolution, y_unit), "X": (1 / x_resolution, x_unit)}
    return sizes | ({"Z": (float(metadata["spacing"]), z_unit)} if "spacing" in metadata else {})
