"""References to the scans that a project does not hold, and the detection of their changes."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any
from zlib import crc32

import numpy as np

from napari_aggregen._core.exceptions import USER_ERRORS
from napari_aggregen._core.layers import fill_scan_gaps
from napari_aggregen.io.images import read_image
from napari_aggregen.io.images.sources import ImageSource, get_source, is_referable, record_source
from napari_aggregen.plugin.project.arrays import ByteCounter, count_bytes, iterate_keys, read_block
from napari_aggregen.plugin.project.paths import format_relative_path, resolve_relative_path

_MAX_CHECKSUM_BYTES = 2**30
"""A larger scan is not read on saving, so only its files' sizes and times reveal a change."""
_READ_OPTIONS = {"channel", "time", "dataset", "axes", "shape", "dtype", "offset"}
_DETACHED_HEADER_SUFFIXES = ".mhd", ".nhdr"


def create_reference(
    array: Any, layer_path: str | None, directory: Path, count: ByteCounter, problems: list[str]
) -> dict[str, Any] | None:
    """Return the reference to a file that holds exactly `array`, or None to store the pixels.

    `layer_path` is the file that napari opened for the array's layer, if any.
    """
    if not is_referable(array):
        return None
    source = get_source(array)
    is_exact = source is not None and not isinstance(array, np.ndarray)
    if source is None:
        if not (path := layer_path or getattr(array, "filename", None)):
            return None
        source = ImageSource(Path(path).absolute())
    reference = {
        "path": format_relative_path(source.path, directory),
        "options": source.options,
        "part": source.part,
        "fills_gaps": source.fills_gaps,
    }
    try:
        signature, stored = _compute_file_signature(source.path), _read_source(source, count)
        _check_layout(stored, array.shape, array.dtype)
        if not (is_exact or _has_equal_bytes(array, stored, count)):
            return None
        return reference | {"signature": signature, "checksum": _compute_checksum(stored, count)}
    except USER_ERRORS as error:
        if not is_exact:
            return None
        # The lazy array cannot be read either, and the other layers must still be saved.
        problems.append(f"The project refers to {source.path}, which cannot be read: {error}")
        return reference | {"signature": None, "checksum": None}


def read_reference(
    entry: dict[str, Any], directory: Path, count: ByteCounter, problems: list[str]
) -> Any:
    """Return the array of a buffer's `entry`, or raise a ValueError that names its file."""
    reference = entry["reference"]
    path = resolve_relative_path(reference["path"], directory)
    if not path.exists():
        raise ValueError(
            f"The scan {path} is missing. Put it back at {reference['path']}, relative to the "
            "project, and open the project again before you save over it."
        )
    options = {name: reference["options"][name] for name in _READ_OPTIONS & {*reference["options"]}}
    source = ImageSource(path, options, reference["part"], reference["fills_gaps"])
    array = _read_source(source, count)
    try:
        _check_layout(array, entry["shape"], entry["dtype"])
    except ValueError as error:
        raise ValueError(f"The scan {path} has changed since it was saved: {error}") from None
    checksum, is_in_memory = reference["checksum"], isinstance(array, np.ndarray)
    if is_in_memory or reference["signature"] != _compute_file_signature(path):
        if checksum is None:
            problems.append(
                f"The scan {path} may have changed since the project was saved: its files have "
                "other sizes or modification times."
            )
        elif checksum != _compute_checksum(array, count):
            problems.append(
                f"The scan {path} has changed since the project was saved. Its layer shows the "
                "new pixels."
            )
    if entry["is_lazy"] and is_in_memory:
        import dask.array

        array = dask.array.from_array(array, name=False)
    record_source(array, source)
    return array


def _read_source(source: ImageSource, count: ByteCounter) -> Any:
    scan = read_image(source.path, progress=lambda *_: count(0), **source.options)
    scan = fill_scan_gaps(scan) if source.fills_gaps else scan
    if source.part == "data":
        return scan.data
    if scan.outside is None:
        raise ValueError(f"{source.path} no longer holds the extent of its specimen.")
    return scan.outside.sources[0]


def _check_layout(array: Any, shape: Iterable[int], dtype: Any) -> None:
    if (tuple(array.shape), array.dtype) != (tuple(shape), np.dtype(dtype)):
        raise ValueError(
            f"It has shape {array.shape} and dtype {array.dtype}, instead of {tuple(shape)} and "
            f"{np.dtype(dtype)}."
        )


def _has_equal_bytes(array: Any, stored: Any, count: ByteCounter) -> bool:
    for key in iterate_keys(stored):
        count(0)
        if not np.array_equal(read_block(array, key), read_block(stored, key)):
            return False
    return True


def _compute_checksum(array: Any, count: ByteCounter) -> int | None:
    if count_bytes(array) > _MAX_CHECKSUM_BYTES:
        return None
    checksum = 0
    for key in iterate_keys(array):
        block = read_block(array, key)
        checksum = crc32(block.data, checksum)
        count(len(block))
    return checksum


def _compute_file_signature(path: Path) -> int:
    """Return a checksum of the names, sizes and modification times of a scan's files."""
    if path.is_dir():
        files = list(path.rglob("*"))
    elif path.suffix.lower() in _DETACHED_HEADER_SUFFIXES:
        files = [file for file in path.parent.iterdir() if file.name.startswith(f"{path.stem}.")]
    else:
        files = [path]
    signature = 0
    for file in sorted(files):
        name = file.relative_to(path.parent).as_posix()
        # A project may be saved beside the slices, with its temporary files.
        if file.is_file() and ".saving-" not in name and file.suffix != ".aggregen":
            status = file.stat()
            text = f"{name} {status.st_size} {status.st_mtime_ns}"
            signature = crc32(text.encode(errors="replace"), signature)
    return signature
