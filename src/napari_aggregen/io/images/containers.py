"""HDF5 and Zarr, including OME-Zarr 0.4 and 0.5: hierarchies of chunked arrays."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_aggregen.io.images.arrays import Box, LazyArray
from napari_aggregen.io.images.errors import import_library, select_dataset
from napari_aggregen.io.images.record import AXES, ImageRecord, infer_axes
from napari_aggregen.io.images.segmentation_store import (
    PHASES_DATASET,
    STONES_DATASET,
    is_segmentation_store,
)

ZARR_METADATA_FILES = "zarr.json", ".zgroup", ".zarray"
_NGFF_TYPE_AXES = {"time": "T", "channel": "C"}


def read_hdf5(path: Path, dataset: str | None = None) -> ImageRecord:
    """Read a dataset, with the attribute `element_size_um` of Fiji's HDF5 plugin and ilastik."""
    h5py = import_library("h5py", "HDF5")

    def read_box(box: Box) -> NDArray[Any]:
        with h5py.File(path, "r") as file:
            return file[name][box]

    with h5py.File(path, "r") as file:
        names: list[str] = []
        file.visit(names.append)
        name = select_dataset(path, [name for name in names if _is_image(file[name])], dataset)
        array = file[name]
        axes = _get_hdf5_axes(array)
        plane_shape = tuple(
            side if axis in "YXS" else 1 for axis, side in zip(axes, array.shape, strict=False)
        )
        data = LazyArray(array.shape, array.dtype, array.chunks or plane_shape, read_box)
        attributes = {**file.attrs, **array.parent.attrs, **array.attrs}
    element_size = np.ravel(attributes.get("element_size_um", []))
    # The attribute is (z, y, x), and often float32, whose shortest decimal is the intended value.
    pairs = zip("XYZ", element_size[::-1], strict=False)
    return ImageRecord(data, axes, {axis: (float(str(size)), "um") for axis, size in pairs})


def _is_image(node: Any) -> bool:
    return len(getattr(node, "shape", None) or ()) >= 2 and node.dtype.kind in "biuf"


def _get_hdf5_axes(array: Any) -> str:
    labels = [dimension.label for dimension in array.dims]
    if "axistags" in array.attrs:  # ilastik
        labels = [axis["key"] for axis in json.loads(array.attrs["axistags"])["axes"]]
    axes = "".join(labels).upper()
    return axes if len(axes) == array.ndim and set(axes) <= set(AXES) else infer_axes(array)


def read_zarr(path: Path, dataset: str | None = None) -> ImageRecord:
    """Read the finest level of an OME-Zarr image, or a plain Zarr array."""
    node = import_library("zarr", "Zarr").open(path, mode="r")
    if is_segmentation_store(node.attrs, path):
        names = [PHASES_DATASET, *sorted(_find_zarr_images(node))]
        name = select_dataset(path, names, STONES_DATASET if dataset is None else dataset)
        if name == STONES_DATASET:
            return replace(_read_zarr_node(node[name]), phases=_read_zarr_node(node).data)
        return _read_zarr_node(node if name == PHASES_DATASET else node[name])
    if dataset is not None or not (_is_image(node) or _get_multiscale(node)):
        node = node[select_dataset(path, sorted(_find_zarr_images(node)), dataset)]
    return _read_zarr_node(node)


def _read_zarr_node(node: Any) -> ImageRecord:
    if not (multiscale := _get_multiscale(node)):
        return ImageRecord(node, infer_axes(node))
    level = multiscale["datasets"][0]
    array = node[level["path"]]
    scale = np.ones(array.ndim)
    for metadata in (level, multiscale):
        for transformation in metadata.get("coordinateTransformations", []):
            scale *= transformation.get("scale", 1)
    # Before version 0.4, an axis is only a name.
    descriptions = [
        {"name": axis} if isinstance(axis, str) else axis
        for axis in multiscale.get("axes", "tczyx")
    ]
    axes = "".join(_NGFF_TYPE_AXES.get(axis.get("type", ""), axis["name"]) for axis in descriptions)
    sizes = {
        axis: (size, description.get("unit") or "")
        for axis, size, description in zip(axes.upper(), scale, descriptions, strict=True)
    }
    return ImageRecord(array, axes.upper(), sizes)


def _get_multiscale(node: Any) -> Any:
    multiscales = node.attrs.get("ome", node.attrs).get("multiscales")  # 0.5 nests it in "ome"
    return multiscales and multiscales[0]


def _find_zarr_images(node: Any) -> Iterator[str]:
    """Yield the paths of the images below a group, without the levels of each."""
    if not hasattr(node, "groups"):
        return
    if not _get_multiscale(node):
        yield from (array.path for _, array in node.arrays() if _is_image(array))
    for _, group in node.groups():
        if _get_multiscale(group):
            yield group.path
        yield from _find_zarr_images(group)
