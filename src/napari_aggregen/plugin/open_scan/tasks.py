"""The background work of the Open scan widget."""

from dataclasses import dataclass
from math import isnan
from pathlib import Path
from typing import Any

from napari_aggregen._core.scan import Scan
from napari_aggregen._core.units import PIXEL_UNIT
from napari_aggregen.io.images import OptionRequiredError, get_scan_name, read_image
from napari_aggregen.plugin.jobs.runner import ProgressCallback
from napari_aggregen.plugin.reader_writer import LayerData, create_scan_layers


@dataclass(frozen=True)
class OpenedScan:
    """A scan as layer data tuples, with a description of its shape and calibration."""

    layers: list[LayerData]
    description: str


def open_scan(
    path: Path, options: dict[str, Any], progress: ProgressCallback
) -> OpenedScan | OptionRequiredError:
    """Read a scan. If `options` lacks one that the file needs, return the error that lists it."""
    try:
        scan = read_image(path, progress=progress, **options)
    except OptionRequiredError as error:
        return error
    return OpenedScan(create_scan_layers(scan, get_scan_name(path)), _describe_scan(scan))


def _describe_scan(scan: Scan) -> str:
    sizes = " × ".join("unknown" if isnan(size) else f"{size:g}" for size in scan.spacing)
    calibration = f"pixel size {sizes} {scan.unit}"
    if scan.unit == PIXEL_UNIT:
        calibration = "no pixel size in the file (type it above)"
    text = f"Shape {' × '.join(map(str, scan.shape))}, {calibration}."
    return text + (f" Missing slices are blank: {scan.gaps.description}." if scan.gaps else "")
