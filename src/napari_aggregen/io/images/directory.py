"""A directory with one file for each slice."""

import filecmp
import re
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_aggregen.io.images.arrays import stack_planes
from napari_aggregen.io.images.errors import ImageError, format_names
from napari_aggregen.io.images.numbering import get_name_pattern, index_slices, parse_slice_numbers
from napari_aggregen.io.images.record import ImageRecord, Sizes
from napari_aggregen.io.images.tiff import TIFF_SUFFIXES

SliceReader = Callable[[Path], ImageRecord]
"""Returns the selected channel of a file, with axes ([Z,] Y, X [, S])."""
_PREVIEW_NAME = re.compile(r"preview|_spr$", re.IGNORECASE)  # NRecon writes NAME_rec_spr.bmp


def read_slices(paths: list[Path], read_slice: SliceReader) -> ImageRecord:
    """Read the one series among a directory's image files, in the order of its numbers."""
    paths = _remove_format_copies(_select_series(paths), read_slice)
    first = read_slice(paths[0])
    if len(paths) == 1:
        return first
    if "Z" in first.axes:
        raise ImageError(f"{paths[0]} is already a stack. Open that file, not its directory.")
    numbers = parse_slice_numbers(paths)
    first_name, paths = paths[0].name, [paths[index] for index in np.argsort(numbers)]
    are_integers = not (numbers % 1).any()
    step, gaps = index_slices(np.sort(numbers), [path.name for path in paths], exact=are_integers)
    expected = _describe_slice(first)

    def read_plane(index: int) -> NDArray[Any]:
        record = read_slice(paths[index])
        if (actual := _describe_slice(record)) != expected:
            raise ImageError(
                f"{paths[index]} is {actual}, but {first_name} is {expected}. "
                "Keep only the slices of one scan in the directory."
            )
        return np.asarray(record.data)

    def read_outside(index: int) -> NDArray[np.bool_]:
        read_mask = read_slice(paths[index]).read_outside
        return read_mask(0) if read_mask else np.zeros(first.data.shape, bool)

    data = stack_planes(
        read_plane, (len(paths), *first.data.shape), first.data.dtype, len(first.axes)
    )
    # A file's z size may be that of the original scan or of this subset, unless the step is 1.
    sizes = first.sizes if step == 1 else _get_plane_sizes(first)
    return ImageRecord(
        data,
        "Z" + first.axes,
        sizes,
        gaps,
        read_outside=read_outside if first.read_outside else None,
    )


def _get_plane_sizes(record: ImageRecord) -> Sizes:
    return {axis: size for axis, size in record.sizes.items() if axis in "YX"}


def _describe_slice(record: ImageRecord) -> str:
    sizes = " × ".join(f"{size:.5g} {unit}" for size, unit in _get_plane_sizes(record).values())
    return f"{record.data.dtype} of shape {record.data.shape}, pixel size {sizes or 'unknown'}"


def _select_series(paths: list[Path]) -> list[Path]:
    """Return the files with the most common name pattern. The rest must be previews or copies."""
    by_pattern = defaultdict(list)
    for path in paths:
        by_pattern[get_name_pattern(path)].append(path)
    series = max(
        by_pattern.values(),
        key=lambda group: (
            len(group),
            not _PREVIEW_NAME.search(group[0].stem),
            -len(group[0].name),
        ),
    )
    extra_names = [
        path.name
        for path in sorted(set(paths) - set(series))
        if not (_PREVIEW_NAME.search(path.stem) or _is_copy(path, series))
    ]
    if extra_names:
        raise ImageError(
            f"{paths[0].parent} holds images that are not numbered like {series[0].name}: "
            f"{format_names(extra_names)}. Move them to another directory, or open one file."
        )
    return series


def _is_copy(path: Path, series: list[Path]) -> bool:
    """Return whether a file such as "6 - Copy.tif" is identical to the slice in its name."""
    name = path.stem
    return any(each.stem in name and filecmp.cmp(each, path, shallow=False) for each in series)


def _remove_format_copies(paths: list[Path], read_slice: SliceReader) -> list[Path]:
    """Return one file for each name, by preference the TIFF, which can hold a calibration."""
    by_stem = defaultdict(list)
    for path in sorted(paths, key=lambda path: path.suffix.lower() not in TIFF_SUFFIXES):
        by_stem[path.stem.casefold()].append(path)
    if duplicated := [group for group in by_stem.values() if len(group) > 1]:
        # The formats could also be a scan and its masks. The ends of a stack are often empty.
        original, *copies = duplicated[len(duplicated) // 2]
        for copy in copies:
            if not np.array_equal(read_slice(original).data, read_slice(copy).data):
                raise ImageError(
                    f"{original.parent} holds two series: {original.name} and {copy.name} differ. "
                    f"Move the {copy.suffix} files or the {original.suffix} files elsewhere."
                )
    return [group[0] for group in by_stem.values()]
