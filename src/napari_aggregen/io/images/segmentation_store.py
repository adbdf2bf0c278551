"""Writes the OME-Zarr 0.5 store of a segmentation: the phases, with the stones as their labels."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from napari_aggregen._core.atomic_write import atomic_write
from napari_aggregen._core.grid import Grid
from napari_aggregen._core.units import PIXEL_UNIT
from napari_aggregen.io.images.errors import ImageError, import_library
from napari_aggregen.io.images.sources import ImageSource, record_source

VERSION_KEY, FORMAT_VERSION = "aggregen_segmentation_version", 1
STONES_DATASET, PHASES_DATASET = "labels/stones", "phases"
"""The values of `dataset` in `read_image`. The phases are the image at the root."""
_LEVEL = "0"
_OWN_ENTRIES = {".": {"zarr.json", _LEVEL, "labels"}, "labels": {"zarr.json", "stones"}}
_OME_UNITS = {
    "mm": "millimeter",
    "µm": "micrometer",
    "nm": "nanometer",
    "cm": "centimeter",
    "m": "meter",
    "in": "inch",
}


@dataclass(frozen=True)
class SegmentationStore:
    """The zarr arrays of a store that is being written."""

    labels: Any
    phases: Any
    temporary_directory: Path
    """An empty directory on the same disk, which is deleted afterwards."""


@contextmanager
def create_segmentation_store(
    path: Path, shape: tuple[int, ...], chunks: tuple[int, ...], grid: Grid
) -> Iterator[SegmentationStore]:
    """Yield an empty store, which replaces `path` when the block exits without an exception."""
    zarr = import_library("zarr", "Zarr")
    _check_replaceable(path)
    image = {"version": "0.5", "multiscales": [_describe_multiscale(grid)]}
    with atomic_write(path) as temporary_path:
        attributes = {"ome": image, VERSION_KEY: FORMAT_VERSION}
        root = zarr.create_group(temporary_path, zarr_format=3, attributes=attributes)
        labels = root.create_group(
            "labels", attributes={"ome": {"version": "0.5", "labels": ["stones"]}}
        )
        label_image = image | {"image-label": {"source": {"image": "../../"}}}
        stones = labels.create_group("stones", attributes={"ome": label_image})
        options = {"shape": shape, "chunks": chunks, "dimension_names": tuple("zyx"[-len(shape) :])}
        directory = temporary_path.with_name(temporary_path.name + ".work")
        directory.mkdir()
        yield SegmentationStore(
            stones.create_array(_LEVEL, dtype=np.int32, **options),
            root.create_array(_LEVEL, dtype=np.uint8, **options),
            directory,
        )
        _check_replaceable(path)  # hours may have passed


def open_segmentation_arrays(path: Path) -> tuple[Any, Any]:
    """Return the labels and the phases of a store as dask arrays."""
    import dask.array

    root = import_library("zarr", "Zarr").open_group(path, mode="r")
    labels, phases = (
        # The default name derives from the path, so caches would outlive a replaced store.
        dask.array.from_array(root[name], root[name].chunks, name=False)
        for name in (f"{STONES_DATASET}/{_LEVEL}", _LEVEL)
    )
    for array, dataset in ((labels, STONES_DATASET), (phases, PHASES_DATASET)):
        record_source(array, ImageSource(path.absolute(), {"dataset": dataset}))
    return labels, phases


def is_segmentation_store(attributes: Any, path: Path) -> bool:
    """Return whether the root of a store has these attributes. A newer format raises an error."""
    version = attributes.get(VERSION_KEY)
    if version not in (None, *range(1, FORMAT_VERSION + 1)):
        raise ImageError(
            f"{path} has format version {version}, and this napari-aggregen reads up to "
            f"{FORMAT_VERSION}. Upgrade it."
        )
    return version is not None


def _check_replaceable(path: Path) -> None:
    """Raise unless `path` is absent, an empty directory, or a store with nothing added to it."""
    if not path.exists() or (path.is_dir() and not any(path.iterdir())):
        return
    with suppress(OSError, json.JSONDecodeError):
        attributes = json.loads((path / "zarr.json").read_bytes()).get("attributes", {})
        if is_segmentation_store(attributes, path) and all(
            entry.name in names or entry.name == ".DS_Store"
            for directory, names in _OWN_ENTRIES.items()
            for entry in (path / directory).iterdir()
        ):
            return
    raise ValueError(
        f"output={str(path)!r} exists and holds data that segment_scan did not write. Choose "
        "another path, or delete it first."
    )


def _describe_multiscale(grid: Grid) -> dict[str, Any]:
    unit = {} if grid.unit == PIXEL_UNIT else {"unit": _OME_UNITS.get(grid.unit, grid.unit)}
    transformation = {"type": "scale", "scale": list(grid.spacing)}
    return {
        "axes": [{"name": name, "type": "space", **unit} for name in "zyx"[-grid.ndim :]],
        "datasets": [{"path": _LEVEL, "coordinateTransformations": [transformation]}],
    }
