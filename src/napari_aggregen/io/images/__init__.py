"""Image files and directories of slices, with their calibration."""

from napari_aggregen.io.images.api import get_scan_name, list_images, read_image
from napari_aggregen.io.images.binary import parse_shape
from napari_aggregen.io.images.errors import OptionRequiredError, wrap_read_errors
from napari_aggregen.io.images.outside_tag import decode_outside_tag, encode_outside_tags
from napari_aggregen.io.images.tiff import MESOSTRUCTURE_TAG, MESOSTRUCTURE_VERSION_KEY
from napari_aggregen.io.images.writer import (
    AGGREGEN_TIFF_SUFFIX,
    write_labels,
    write_pages,
    write_plane,
)

__all__ = [
    "AGGREGEN_TIFF_SUFFIX",
    "MESOSTRUCTURE_TAG",
    "MESOSTRUCTURE_VERSION_KEY",
    "OptionRequiredError",
    "decode_outside_tag",
    "encode_outside_tags",
    "get_scan_name",
    "list_images",
    "parse_shape",
    "read_image",
    "wrap_read_errors",
    "write_labels",
    "write_pages",
    "write_plane",
]
