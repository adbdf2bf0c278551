"""The input and the result of a correction."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_aggregen._core.typing import Floats, Integers

MAX_CORRECTION_PIXELS = 2**24
_CHUNK_PIXELS = 2**18
Box = tuple[slice, ...]
Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Correction:
    """New labels for some pixels."""

    pixels: Integers
    """The index of each changed pixel, with shape (pixel_count, ndim)."""
    values: NDArray[np.uint64]
    """The new label of each pixel. It may exceed the range of the image's dtype."""
    description: str
    """A sentence that reports the change."""

    @classmethod
    def from_parts(cls, parts: Sequence[tuple[Integers, int]], description: str) -> "Correction":
        """Return the correction that assigns each part's label to its pixels."""
        values = [np.full(len(pixels), label, np.uint64) for pixels, label in parts]
        pixels = np.concatenate([pixels for pixels, _ in parts])
        return cls(pixels, np.concatenate(values), description)


@dataclass(frozen=True)
class LabelImage:
    """A 2D or 3D label image to correct."""

    labels: NDArray[np.integer]
    spacing: Floats
    max_label: int
    """The highest label in use, including other slices of the same layer."""
    periodic: tuple[bool, ...] = ()
    """Whether each axis is periodic, or empty if none is."""
    read_blocked_mask: Callable[[Box], Mask] | None = None
    """Returns the pixels of a box that no stone may take, such as pores."""

    def allocate_labels(self, label_count: int) -> NDArray[np.uint64]:
        """Return `label_count` unused labels."""
        if self.max_label + label_count >= 2**64:
            raise ValueError(
                f"The highest label is {self.max_label}, so no new label fits in 64 bits. "
                "Renumber the stones with Separate."
            )
        return np.arange(1, label_count + 1, dtype=np.uint64) + np.uint64(self.max_label)

    def find_pixels(self, label: int) -> Integers:
        """Return the pixels of `label`, with shape (pixel_count, ndim). It must have some."""
        # Chunks stay in the cache, and need no mask of the whole volume.
        step = max(_CHUNK_PIXELS * len(self.labels) // self.labels.size, 1)
        starts = range(0, len(self.labels), step)
        chunks = {start: self.labels[start : start + step] for start in starts}
        counts = {start: np.count_nonzero(chunk == label) for start, chunk in chunks.items()}
        if not (label and any(counts.values())):
            raise ValueError(f"label must be the label of a stone in the image, got {label}.")
        validate_pixel_count(int(sum(counts.values())))
        unit = np.eye(self.labels.ndim, dtype=np.int64)[0]
        return np.concatenate(
            [
                np.argwhere(chunks[start] == label) + start * unit
                for start in chunks
                if counts[start]
            ]
        )

    def compute_free_mask(self, box: Box) -> Mask:
        """Return the pixels of `box` that have no label and are not blocked."""
        is_free: Mask = self.labels[box] == 0
        return is_free & ~self.read_blocked_mask(box) if self.read_blocked_mask else is_free

    def get_box(self, first: Integers, last: Integers) -> Box:
        """Return the box from pixel `first` to pixel `last` inclusive, clipped to the image."""
        stops = np.minimum(last + 1, self.labels.shape)
        return tuple(map(slice, first.clip(0).tolist(), stops.tolist()))


def get_box_origin(box: Box) -> Integers:
    """Return the first pixel of `box`."""
    return np.array([part.start for part in box])


def validate_pixel_count(pixel_count: int) -> None:
    """Raise a ValueError if a correction of `pixel_count` pixels is too large to record."""
    if pixel_count > MAX_CORRECTION_PIXELS:
        raise ValueError(
            f"A correction of at least {pixel_count:,} pixels exceeds the limit of "
            f"{MAX_CORRECTION_PIXELS:,}. Correct fewer stones at once, or run Separate again."
        )


def compute_required_dtype(dtype: np.dtype[Any], max_label: int) -> np.dtype[Any]:
    """Return `dtype` if it can hold `max_label`, otherwise the narrowest wider dtype that can."""
    if max_label <= np.iinfo(dtype).max:
        return dtype
    candidates = np.uint16, np.int32, np.int64, np.uint64
    return next(np.dtype(wider) for wider in candidates if max_label <= np.iinfo(wider).max)
