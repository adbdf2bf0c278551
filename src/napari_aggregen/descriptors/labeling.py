"""Groups connected components into stones: by value in labels, one per component in a mask."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from napari_aggregen._core.exceptions import GreyImageError
from napari_aggregen._core.scan import SEPARATE_HINT
from napari_aggregen._core.typing import Integers
from napari_aggregen.descriptors.descriptor_arrays import MAX_ROWS

LabelKind = Literal["auto", "labels", "mask"]


@dataclass(frozen=True)
class Components:
    """The face-connected components of equal non-zero value, in row-major order."""

    values: NDArray[Any]
    pixel_counts: Integers
    slices: Integers | None
    """The slice index of each component, if a stack is measured per slice."""


@dataclass(frozen=True)
class LabelIndex:
    """The identity of each stone, sorted by slice and then by label."""

    component_to_stone: Integers
    labels: NDArray[Any]
    slices: Integers | None
    pieces: Integers
    """The number of connected components of each stone."""
    is_mask: bool
    """Whether `labels` were numbered consecutively instead of read from the image."""


def assign_labels(components: Components, kind: LabelKind, value_range: NDArray[Any]) -> LabelIndex:
    """Group components into stones, and label those.

    `value_range` holds the image's minimum and maximum non-zero value, without duplicates. In a
    mask, the only component of an image or a slice keeps its value as its label.
    """
    count, slices = len(components.values), components.slices
    if has_label_values(kind, value_range):
        return group_by_value(_convert_to_labels(components.values), slices)
    rows = np.arange(count)
    groups = np.zeros(count, np.int64) if slices is None else slices
    starts, stops = (np.searchsorted(groups, groups, side) for side in ("left", "right"))
    labels = rows - starts + 1
    is_integer_mask = len(value_range) == 1 and float(value_range[0]).is_integer()
    keeps_value = (stops - starts == 1) & is_integer_mask
    if keeps_value.any():
        mask_label = _convert_to_labels(value_range)
        labels = np.where(keeps_value, mask_label, labels.astype(mask_label.dtype))
    is_mask = not (count and keeps_value.all())
    return LabelIndex(rows, labels, slices, np.ones(count, np.int64), is_mask)


def has_label_values(kind: LabelKind, value_range: NDArray[Any]) -> bool:
    """Return whether the image's values are stone ids, as opposed to a mask's foreground."""
    return kind == "labels" or (kind == "auto" and len(value_range) > 1)


def group_by_value(values: NDArray[Any], slices: Integers | None) -> LabelIndex:
    """Return one stone per distinct component value, or per slice and value."""
    labels, inverse, piece_counts = np.unique(values, return_inverse=True, return_counts=True)
    if slices is not None:
        keys = slices * len(labels) + inverse
        keys, inverse, piece_counts = np.unique(keys, return_inverse=True, return_counts=True)
        slices, ranks = np.divmod(keys, max(len(labels), 1))
        labels = labels[ranks]
    return LabelIndex(inverse, labels, slices, piece_counts, is_mask=False)


def check_stone_count(stone_count: int, limit: int = MAX_ROWS) -> None:
    """Raise a ValueError if `stone_count` exceeds `limit`."""
    if stone_count > limit:
        raise ValueError(
            f"The image has at least {stone_count:,} stones, which exceeds the limit of {limit:,}. "
            f"Crop it, or remove the noise. {SEPARATE_HINT}"
        )


def _convert_to_labels(values: NDArray[Any]) -> NDArray[Any]:
    if values.dtype.kind == "f" and (
        (values % 1 != 0).any() or float(values.max(initial=0)) > 2**53
    ):
        raise GreyImageError(
            "The image has values that are not whole numbers, so it looks like a grey image. "
            + SEPARATE_HINT
        )
    return values.astype(np.int64 if int(values.max(initial=0)) < 2**63 else np.uint64)
