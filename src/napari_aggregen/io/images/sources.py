"""Records which file a large array was read from, so that a project can refer to that file."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from napari_aggregen._core.scan import Scan

MIN_REFERENCED_BYTES = 2**25
"""A project holds the pixels of a smaller array in memory."""
_sources: dict[Hashable, "ImageSource"] = {}


@dataclass(frozen=True)
class ImageSource:
    """The call of `read_image` that gave an array."""

    path: Path
    options: dict[str, Any] = field(default_factory=dict)
    part: Literal["data", "outside"] = "data"
    """Whether the array is the scan's data, or the first source of its outside mask."""
    fills_gaps: bool = False
    """Whether the array has blank slices in the scan's gaps."""


def is_referable(array: Any) -> bool:
    """Return whether `array` is lazy, or has at least `MIN_REFERENCED_BYTES`."""
    return not isinstance(array, np.ndarray) or array.nbytes >= MIN_REFERENCED_BYTES


def record_source(array: Any, source: ImageSource) -> None:
    """Record the source of a NumPy or dask array."""
    if is_referable(array) and (key := _get_key(array)) is not None:
        _sources[key] = source


def record_scan_source(scan: Scan, source: ImageSource) -> None:
    """Record the source of the data of `scan`, and of its outside mask."""
    record_source(scan.data, source)
    if scan.outside is not None:
        record_source(scan.outside.sources[0], replace(source, part="outside"))


def get_source(array: Any) -> ImageSource | None:
    """Return the recorded source of `array`, or None.

    That of a dask array is exact, since an assignment changes its name. A NumPy array may have
    been modified, or may reuse the address of another, so compare it with the file.
    """
    return _sources.get(_get_key(array))


def _get_key(array: Any) -> Hashable:
    if isinstance(array, np.ndarray):
        return array.ctypes.data, array.shape
    return array.name if hasattr(array, "dask") else None
