"""Deletes a stone, or merges two."""

import numpy as np
from scipy import ndimage

from napari_aggregen._core.typing import Integers
from napari_aggregen.segmentation.corrections.correction import (
    Correction,
    LabelImage,
    get_box_origin,
)

_MAX_GAP_PIXELS = 2


def delete_stone(image: LabelImage, label: int) -> Correction:
    """Return the correction that sets all pixels of `label` to 0."""
    return Correction.from_parts([(image.find_pixels(label), 0)], f"Deleted stone {label}.")


def merge_stones(image: LabelImage, label: int, other_label: int) -> Correction:
    """Return the correction that assigns `label` to the pixels of `other_label`.

    If the stones do not touch, a gap of up to `_MAX_GAP_PIXELS` between them is filled.
    """
    if label == other_label:
        raise ValueError(f"Both stones have the label {label}. Choose two different stones.")
    pixels, other_pixels = image.find_pixels(label), image.find_pixels(other_label)
    gap_pixels, is_connected = _find_gap_pixels(image, (label, other_label), (pixels, other_pixels))
    description = f"Merged stone {other_label} into stone {label}."
    if not (is_connected or any(image.periodic)):
        description += " They do not touch, so the label is in several pieces."
    return Correction.from_parts([(other_pixels, label), (gap_pixels, label)], description)


def _find_gap_pixels(
    image: LabelImage, labels: tuple[int, int], stones: tuple[Integers, Integers]
) -> tuple[Integers, bool]:
    """Return the free pixels that connect two stones, and whether those are connected then."""
    no_pixels, margin = stones[0][:0], _MAX_GAP_PIXELS + 1
    first = np.maximum(*(pixels.min(axis=0) for pixels in stones)) - margin
    last = np.minimum(*(pixels.max(axis=0) for pixels in stones)) + margin
    if (first > last).any():
        return no_pixels, False
    box = image.get_box(first, last)
    masks, is_free = [image.labels[box] == label for label in labels], image.compute_free_mask(box)
    if (ndimage.binary_dilation(masks[0]) & masks[1]).any():
        return no_pixels, True
    # A pixel is in the gap if a path of at most _MAX_GAP_PIXELS free pixels leads through it.
    is_gap = np.zeros_like(is_free)
    for step_count in range(1, margin):
        is_gap |= ndimage.binary_dilation(
            masks[0], iterations=step_count, mask=is_free
        ) & ndimage.binary_dilation(masks[1], iterations=margin - step_count, mask=is_free)
    return np.argwhere(is_gap) + get_box_origin(box), bool(is_gap.any())
