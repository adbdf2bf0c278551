"""The project file: a ZIP archive of one JSON manifest, and a member per buffer."""

import json
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from math import prod
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile

import numpy as np
from numpy.typing import NDArray

from napari_aggregen._core.atomic_write import atomic_write
from napari_aggregen._core.progress import Progress, ProgressCounter, track_progress
from napari_aggregen.io.images.arrays import MAX_EAGER_BYTES
from napari_aggregen.plugin.project.arrays import (
    BLOCK_BYTES,
    ByteCounter,
    count_bytes,
    get_memory_order,
    iterate_keys,
    read_block,
)
from napari_aggregen.plugin.project.references import create_reference, read_reference

PROJECT_SUFFIX = ".aggregen"
FORMAT_NAME, FORMAT_VERSION = "napari-aggregen project", 1
ARRAY_KINDS = "biufcmMSU"
"""The kinds of dtype whose elements are plain bytes, without pointers."""
_MANIFEST = "project.json"
_PROBE_BYTES, _MAX_COMPRESSED_RATIO = 2**16, 0.7
_MAX_IN_MEMORY_BYTES = 2**32
"""A larger NumPy array may have been a memory map, and is restored as one."""
_DAMAGE_ERRORS = BadZipFile, EOFError, zlib.error, NotImplementedError


class DamagedProjectError(ValueError):
    """The archive is cut off or corrupt, so that none of it is opened."""


class _Cancellation(BaseException):
    """Carries a progress callback's exception past the handlers of a single scan or entry."""


@dataclass(frozen=True)
class Buffer:
    """An array to store, in memory or lazy."""

    array: Any
    layer_path: str | None = None
    """The file that napari opened for the layer whose data this is."""


def check_replaceable(path: Path) -> None:
    """Raise a ValueError if saving as `path` would destroy a file that is not a project."""
    if path.is_dir():
        raise ValueError(f"path={str(path)!r} is a directory. Name a {PROJECT_SUFFIX} file.")
    if path.is_file() and path.stat().st_size and path.suffix.lower() != PROJECT_SUFFIX:
        try:
            with ZipFile(path) as archive:
                archive.getinfo(_MANIFEST)
        except (BadZipFile, KeyError):
            raise ValueError(
                f"path={str(path)!r} exists and is not a project. Name a {PROJECT_SUFFIX} file."
            ) from None


def write_archive(
    path: Path, content: dict[str, Any], buffers: Sequence[Buffer], progress: Progress
) -> list[str]:
    """Write `content` and `buffers` atomically, and return the problems with referenced scans."""
    problems: list[str] = []
    total = sum(count_bytes(buffer.array) for buffer in buffers)
    with (
        _track_bytes(progress, total, "Saving") as counter,
        atomic_write(path) as temporary_path,
        ZipFile(temporary_path, "w", ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        entries = []
        for index, buffer in enumerate(buffers):
            array, end = buffer.array, counter.completed_count + count_bytes(buffer.array)
            entry = {
                "dtype": np.dtype(array.dtype).str,
                "shape": list(map(int, array.shape)),
                "axes": get_memory_order(array) or list(range(len(array.shape))),
                "is_lazy": not isinstance(array, np.ndarray),
            }
            reference = create_reference(array, buffer.layer_path, path.parent, counter, problems)
            if reference is None:
                is_dense = isinstance(array, np.ndarray)
                ordered = np.asarray(array).transpose(entry["axes"]) if is_dense else array
                _write_member(archive, _get_member_name(index), ordered, counter)
            entries.append(entry | {"reference": reference})
            counter.set_completed(end)
        header = {"format": FORMAT_NAME, "version": FORMAT_VERSION}
        manifest = header | content | {"buffers": entries}
        archive.compression = ZIP_DEFLATED
        archive.writestr(_MANIFEST, json.dumps(manifest, allow_nan=False, separators=(",", ":")))
        counter(0)
    return problems


class ArchiveReader:
    """Reads the buffers of an open archive on demand. No member is extracted under its name.

    Attributes
    ----------
    manifest : dict
    directory : Path
        The directory that stored paths are relative to.
    problems : list of str
        A message for each referenced scan that has changed.
    """

    def __init__(
        self, path: Path, archive: ZipFile, manifest: dict[str, Any], count: ByteCounter
    ) -> None:
        self.manifest, self.directory = manifest, path.parent
        self.problems: list[str] = []
        self._path, self._archive, self._count = path, archive, count
        self.read_buffer: Callable[[int], Any] = cache(self._read_buffer)
        """Returns the same array for each use of an index, so that views share their memory."""

    def _read_buffer(self, index: int) -> Any:
        entry = self.manifest["buffers"][index]
        if entry["reference"] is not None:
            array = read_reference(entry, self.directory, self._count, self.problems)
            if not isinstance(array, np.ndarray):
                return array
            ordered = np.asarray(array.transpose(entry["axes"]), order="C")
        else:
            shape = [entry["shape"][axis] for axis in entry["axes"]]
            ordered = self._read_member(index, shape, parse_dtype(entry["dtype"]), entry["is_lazy"])
        if entry["is_lazy"]:
            import dask.array

            return dask.array.from_array(ordered, name=False)
        return ordered

    def _read_member(
        self, index: int, shape: list[int], dtype: np.dtype[Any], is_lazy: bool
    ) -> NDArray[Any]:
        size, name = prod(shape) * dtype.itemsize, _get_member_name(index)
        max_bytes = MAX_EAGER_BYTES if is_lazy else _MAX_IN_MEMORY_BYTES
        with _wrap_damage(self._path, KeyError), self._archive.open(name) as member:
            if self._archive.getinfo(name).file_size != size:
                raise BadZipFile(f"{name} does not have {size:,} bytes")
            data = _allocate_bytes(size, is_on_disk=size > max_bytes)
            for start in range(0, size, BLOCK_BYTES):
                block = data[start : start + BLOCK_BYTES]
                if len(content := member.read(len(block))) != len(block):
                    raise EOFError(f"{name} ends early")
                block[:] = np.frombuffer(content, np.uint8)
                self._count(len(block))
        return data.view(dtype).reshape(shape)


@contextmanager
def open_archive(path: Path, progress: Progress) -> Iterator[ArchiveReader]:
    """Yield the reader of a project, or raise a ValueError that says why `path` is none."""
    if not path.is_file():
        raise ValueError(f"path={str(path)!r} is not a file. Choose a {PROJECT_SUFFIX} file.")
    with _wrap_damage(path):
        archive = ZipFile(path)
    with archive:
        with _wrap_damage(path, KeyError, ValueError, RuntimeError):
            manifest = json.loads(archive.read(_MANIFEST))
        _check_version(path, manifest)
        with _wrap_damage(path, LookupError, TypeError, ValueError):
            total = sum(
                prod(entry["shape"]) * parse_dtype(entry["dtype"]).itemsize
                for entry in manifest["buffers"]
            )
            if not all(isinstance(manifest[key], list) for key in ("layers", "objects", "states")):
                raise TypeError("layers, objects and states must be lists")
        with _track_bytes(progress, total, "Opening") as counter:
            yield ArchiveReader(path, archive, manifest, counter)
            counter.set_completed(total)


def parse_dtype(text: str) -> np.dtype[Any]:
    """Return the dtype of `text`, or raise a ValueError unless it is of `ARRAY_KINDS`."""
    if (dtype := np.dtype(text)).kind not in ARRAY_KINDS:
        raise ValueError(f"The dtype {text!r} is not allowed in a project.")
    return dtype


@cache
def get_temporary_directory() -> TemporaryDirectory[str]:
    """Return the directory of the files that projects hold. It is deleted when Python exits."""
    return TemporaryDirectory(prefix="aggregen-")


def _check_version(path: Path, manifest: Any) -> None:
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT_NAME:
        raise ValueError(f"{path} is not a project. Choose a file that save_project wrote.")
    if manifest.get("version") not in range(1, FORMAT_VERSION + 1):
        raise ValueError(
            f"{path} has project format version {manifest.get('version')!r}, and this release "
            f"reads up to {FORMAT_VERSION}. Upgrade napari-aggregen."
        )


@contextmanager
def _wrap_damage(path: Path, *error_types: type[Exception]) -> Iterator[None]:
    damage_errors: tuple[type[Exception], ...] = (*_DAMAGE_ERRORS, *error_types)
    try:
        yield
    except damage_errors as error:
        raise DamagedProjectError(
            f"{path} is cut off or damaged, or is not a project ({error}). Copy or save it again."
        ) from error


@contextmanager
def _track_bytes(progress: Progress, total: int, title: str) -> Iterator[ProgressCounter]:
    def report(completed_count: int, total: int) -> None:
        assert callable(progress)
        try:
            progress(min(completed_count, total), total)
        except Exception as error:
            raise _Cancellation(error) from None

    try:
        with track_progress(report if callable(progress) else progress, total, title) as counter:
            yield counter
    except _Cancellation as cancellation:
        raise cancellation.args[0] from None


def _get_member_name(index: int) -> str:
    return f"buffers/{index:d}"


def _write_member(archive: ZipFile, name: str, array: Any, count: ByteCounter) -> None:
    archive.compression = ZIP_DEFLATED if _is_compressible(array) else ZIP_STORED
    with archive.open(name, "w", force_zip64=count_bytes(array) > 2**30) as member:
        for key in iterate_keys(array):
            count(member.write(read_block(array, key).data))


def _is_compressible(array: Any) -> bool:
    """Test a sample from the middle. Deflating noise takes twenty times as long as storing it."""
    if count_bytes(array) <= BLOCK_BYTES // 8:
        return True
    keys = list(iterate_keys(array))
    block = read_block(array, keys[len(keys) // 2])
    sample = block[len(block) // 2 :][:_PROBE_BYTES].tobytes()
    return len(zlib.compress(sample, 1)) < _MAX_COMPRESSED_RATIO * len(sample)


def _allocate_bytes(size: int, *, is_on_disk: bool) -> NDArray[np.uint8]:
    if not is_on_disk:
        return np.empty(size, np.uint8)
    # The mapping outlives the nameless file, and does not depend on the project's file.
    with TemporaryFile() as file:
        return np.asarray(np.memmap(file, np.uint8, "w+", shape=size))
