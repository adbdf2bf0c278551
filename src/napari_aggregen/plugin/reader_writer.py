"""Converts scans to layers, and reads and writes calibrated label TIFFs for napari."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from napari.layers import Labels
from tifffile import TiffFile

import napari_aggregen as ag
from napari_aggregen._core.layer_grid import GAPS_KEY
from napari_aggregen._core.layers import attach_layer_outside, fill_scan_gaps, get_grid_options
from napari_aggregen._core.scan import PERIODIC_KEY, Scan, read_pixels
from napari_aggregen.io.images import (
    AGGREGEN_TIFF_SUFFIX,
    MESOSTRUCTURE_VERSION_KEY,
    read_image,
    wrap_read_errors,
    write_labels,
)
from napari_aggregen.io.images.sources import get_source, record_scan_source

LayerData = tuple[Any, dict[str, Any], str]
"""napari's layer data tuple: the array, the layer's options, and its type."""
_CALIBRATION_OPTIONS = ("multiscale", "scale", "rotate", "shear", "affine", "units", "metadata")


def create_layer_data(scan: Scan, name: str, kind: Any = "auto") -> LayerData:
    """Return a scan as a layer data tuple.

    Parameters
    ----------
    scan : Scan
        The missing slices of a stack become blank slices at their true index.
    name : str
        The layer's name.
    kind : {"auto", "labels", "mask"}
        How to interpret the pixel values.

    Returns
    -------
    tuple
        Of type "labels" if the scan holds labels or a mask, otherwise "image".
    """
    filled, options = fill_scan_gaps(scan), {"name": name, **get_grid_options(scan.grid)}
    if scan.gaps:
        if source := get_source(scan.data):
            record_scan_source(filled, replace(source, fills_gaps=True))
        options["metadata"] = {GAPS_KEY: scan.gaps}
    elif any(scan.periodic):
        options["metadata"] = {PERIODIC_KEY: (scan.shape, scan.periodic)}
    data = attach_layer_outside(filled.data, filled.outside, options)
    if _is_label_image(scan, kind):
        return data, options, "labels"
    return data, options | {"rgb": scan.colour}, "image"


def create_scan_layers(scan: Scan, name: str, kind: Any = "auto") -> list[LayerData]:
    """Return the layer of `create_layer_data`, or both layers if the file is a mesostructure."""
    if scan.structure_path is None:
        return [create_layer_data(scan, name, kind)]
    structure = ag.read_mesostructure(scan.structure_path)
    if structure.grid != scan.grid:
        structure = ag.Mesostructure.from_labels(scan)
    return structure.layer_data(name)


def add_layer_data(viewer: Any, data: Any, options: dict[str, Any], layer_type: str) -> Any:
    """Add a layer and return it. In a stack with gaps, show a slice that exists."""
    layer = getattr(viewer, f"add_{layer_type}")(data, **options)
    if gaps := layer.metadata.get(GAPS_KEY):
        index = gaps.slice_indices[len(gaps.slice_indices) // 2]
        viewer.dims.set_point(viewer.dims.ndim - layer.ndim, index * layer.scale[0])
    return layer


def get_reader(path: str | list[str]) -> Callable[[str], list[Any]] | None:
    """Return napari's reader function if `path` ends in `.aggregen.tif`, otherwise None."""
    return (
        _read_layers
        if isinstance(path, str) and path.lower().endswith(AGGREGEN_TIFF_SUFFIX)
        else None
    )


def write_layer(path: str, data: Any, meta: dict[str, Any]) -> list[str]:
    """Write the finest level of a Labels layer. The signature is that of a napari writer."""
    # napari passes the data and the options apart, but the pixel size is read from a layer.
    layer = Labels(data, **{name: meta[name] for name in _CALIBRATION_OPTIONS})
    write_labels(layer, path)
    return [path]


def _is_label_image(scan: Scan, kind: Any) -> bool:
    """Return whether the middle slice holds labels or a mask."""
    from napari_aggregen.descriptors.identify import identify_stones

    if scan.data.dtype.kind not in "biu" or scan.colour:
        return False
    middle_index = tuple(size // 2 for size in scan.shape[:-2])
    try:
        identify_stones(read_pixels(scan.data[middle_index], 2), kind)
    except ValueError:
        return False
    return True


def _read_layers(path: str) -> list[Any]:
    with wrap_read_errors(Path(path)), TiffFile(path) as file:
        is_mesostructure = MESOSTRUCTURE_VERSION_KEY in (file.imagej_metadata or {})
    if is_mesostructure:
        return ag.read_mesostructure(path).layer_data(Path(path).name[: -len(AGGREGEN_TIFF_SUFFIX)])
    scan = read_image(path)
    options = get_grid_options(scan.grid)
    return [(attach_layer_outside(scan.data, scan.outside, options), options, "labels")]
