"""Selects the reader for a file or directory."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from napari_aggregen._core.outside import OutsideMask, create_phase_outside
from napari_aggregen._core.progress import Progress
from napari_aggregen._core.scan import Scan
from napari_aggregen._core.typing import PathLike
from napari_aggregen.io.images.arrays import load_array, stack_planes
from napari_aggregen.io.images.binary import read_npy, read_raw
from napari_aggregen.io.images.containers import ZARR_METADATA_FILES, read_hdf5, read_zarr
from napari_aggregen.io.images.dicom import is_dicom, read_dicom
from napari_aggregen.io.images.directory import read_slices
from napari_aggregen.io.images.errors import ImageError, wrap_read_errors
from napari_aggregen.io.images.pillow import PILLOW_SUFFIXES, is_pillow_image, read_pillow_image
from napari_aggregen.io.images.record import ImageRecord, create_scan, rename_axes, select_pixels
from napari_aggregen.io.images.sources import ImageSource, record_scan_source
from napari_aggregen.io.images.tiff import TIFF_SUFFIXES, is_tiff, read_tiff
from napari_aggregen.io.images.volumes import read_metaimage, read_nifti, read_nrrd

_VOLUME_READERS: dict[str, Callable[[Path], ImageRecord]] = {
    **dict.fromkeys((".nrrd", ".nhdr"), read_nrrd),
    **dict.fromkeys((".mhd", ".mha"), read_metaimage),
    **dict.fromkeys((".nii", ".nii.gz"), read_nifti),
}
_READERS = _VOLUME_READERS | dict.fromkeys(PILLOW_SUFFIXES, read_pillow_image) | {".npy": read_npy}
_DATASET_READERS: dict[str, Callable[[Path, str | None], ImageRecord]] = {
    **dict.fromkeys(TIFF_SUFFIXES, read_tiff),
    **dict.fromkeys((".h5", ".hdf5", ".hdf", ".nxs"), read_hdf5),
}
_RAW_SUFFIXES = ".raw", ".vol", ".bin", ".dat"


def read_image(
    path: PathLike,
    *,
    channel: int | None = None,
    time: int | None = None,
    dataset: str | None = None,
    axes: str | None = None,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    offset: int = 0,
    progress: Progress = True,
) -> Scan:
    """Read an image, a volume or a directory of slices, with its stored pixel size.

    Parameters
    ----------
    path : str or pathlib.Path
        TIFF, PNG, JPEG, BMP, GIF, DICOM, NRRD, MetaImage, NIfTI, OME-Zarr, HDF5, .npy or raw
        data; or a directory of numbered slices or of DICOM files.
    channel, time : int, optional
        The index to read, from 0. Required if the file has several channels or time points,
        which are never interpreted as depth.
    dataset : str, optional
        The HDF5 dataset, Zarr image, or DICOM or TIFF series. Required if there are several.
        "all" stacks all pages of a TIFF.
    axes : str, optional
        Overrides the file's axes, with one letter of "TCZYXS" per dimension; S is RGB. For example,
        "ZYX" reads slices that were saved as channels or frames.
    shape : sequence of int, optional
        For raw data: (z, y, x) or (y, x). With `dtype` and `offset`, it must match the file size.
    dtype : numpy dtype, optional
        For raw data: such as "uint16", or ">u2" for big-endian.
    offset : int
        For raw data: the size of the header in bytes.
    progress : bool or callable
        True shows a progress bar. A callable receives (done, total) and may raise to cancel.

    Returns
    -------
    Scan
        Accepted wherever an array is. It has `.data` with axes (z, y, x), `.spacing`, `.unit`
        and `.gaps`. A stack of over 512 MiB is a dask array, which is read on demand.
    """
    path = Path(path).expanduser().absolute()
    if not path.exists():
        raise ValueError(
            f"{path} is not a file or directory. Pass an image or a directory of slices."
        )
    if path.name in ZARR_METADATA_FILES:
        path = path.parent

    def select_image(record: ImageRecord, source: Path, progress: Progress) -> ImageRecord:
        record = record if axes is None else rename_axes(record, axes, source)
        pixels, pixel_axes = select_pixels(record, source, channel, time, progress)
        if channel or axes:
            return ImageRecord(pixels, pixel_axes, record.sizes, record.gaps)
        return replace(record, data=pixels, axes=pixel_axes, default_channel=None)

    def read_slice(source: Path) -> ImageRecord:
        return select_image(_read_source(source, dataset), source, False)

    has_raw_options = shape is not None or dtype is not None or offset != 0
    has_header = path.is_dir() or _get_suffix(path) in {*_READERS, *_DATASET_READERS}
    if has_raw_options and has_header:
        raise ValueError(f"shape, dtype and offset are for raw files only. Omit them for {path}.")
    if not has_header and (has_raw_options or _is_raw(path)):
        image = select_image(read_raw(path, shape, dtype, offset), path, progress)
    elif len(sources := list_images(path) if path.is_dir() else [path]) == 1:
        image = select_image(_read_source(sources[0], dataset), sources[0], progress)
    else:
        stack = read_slices(sources, read_slice)
        pixels, pixel_axes = select_pixels(stack, path, None, None, progress)
        image = replace(stack, data=pixels, axes=pixel_axes, periodic=())
    scan = create_scan(image)
    is_lazy = not isinstance(scan.data, np.ndarray)
    if image.read_outside:
        planes = stack_planes(image.read_outside, scan.shape, np.dtype(bool))
        mask = load_array(planes, {}, path, False, lazy=is_lazy)
        scan = replace(scan, outside=OutsideMask((mask,)))
    elif image.phases is not None:
        phases = load_array(image.phases, {}, path, False, lazy=is_lazy).reshape(scan.shape)
        scan = replace(scan, outside=create_phase_outside(phases, None))
    options = {
        "channel": None if channel is None else int(channel),
        "time": None if time is None else int(time),
        "dataset": dataset,
        "axes": axes,
        "shape": None if shape is None else list(map(int, shape)),
        "dtype": None if dtype is None else np.dtype(dtype).str,
        "offset": int(offset),
    }
    record_scan_source(scan, ImageSource(path, options))
    # Only the stone ids of a mesostructure have periodic flags.
    is_structure = image.periodic and path.is_file()
    return replace(scan, structure_path=path if is_structure else None)


def list_images(directory: Path) -> list[Path]:
    """Return the image files in natural sort order, or `[directory]` for Zarr or DICOM."""
    if _is_zarr(directory):
        return [directory]
    files = _list_files(directory)
    suffixes = {*TIFF_SUFFIXES, *PILLOW_SUFFIXES, *_VOLUME_READERS}
    paths = [path for path in files if _get_suffix(path) in suffixes]
    if sum(map(is_dicom, set(files) - set(paths))) >= max(len(paths), 1):
        return [directory]
    # Beside other images, a .npy file is usually application data, not a slice.
    if not (paths := paths or [path for path in files if _get_suffix(path) == ".npy"]):
        raise ValueError(f"{directory} holds no images. Choose a directory of slices, or a file.")
    return paths


def get_scan_name(path: Path) -> str:
    """Return the name of a scan's layer and result files."""
    return path.resolve().stem.removesuffix(".aggregen").removesuffix(".nii")


def _list_files(directory: Path) -> list[Path]:
    paths = (path for path in directory.iterdir() if path.name[0] != "." and path.is_file())
    return sorted(paths, key=_get_natural_sort_key)


def _get_natural_sort_key(path: Path) -> tuple[str, str]:
    """Return a key that sorts slice_2 before slice_10."""
    return re.sub(r"\d+", lambda match: match[0].zfill(20), path.name), path.name


def _get_suffix(path: Path) -> str:
    return "".join(path.suffixes[-2 if path.suffix.lower() == ".gz" else -1 :]).lower()


def _is_zarr(directory: Path) -> bool:
    return any((directory / name).is_file() for name in ZARR_METADATA_FILES)


def _is_raw(path: Path) -> bool:
    with wrap_read_errors(path):
        if is_dicom(path) or is_tiff(path):
            return False
        return _get_suffix(path) in _RAW_SUFFIXES or not is_pillow_image(path)


def _read_source(path: Path, dataset: str | None) -> ImageRecord:
    """Read a file, a Zarr store or a DICOM directory."""
    suffix = _get_suffix(path)
    with wrap_read_errors(path):
        if path.is_dir():
            if _is_zarr(path):
                return read_zarr(path, dataset)
            return read_dicom(path, list(filter(is_dicom, _list_files(path))), dataset)
        if suffix in _DATASET_READERS:
            return _DATASET_READERS[suffix](path, dataset)
        if suffix not in _READERS and is_dicom(path):
            return read_dicom(path, [path], dataset)
        if is_tiff(path):
            return read_tiff(path, dataset)
        if dataset is not None:
            raise ImageError(f"{path} holds a single image. Omit dataset={dataset!r}.")
        return _READERS.get(suffix, read_pillow_image)(path)
