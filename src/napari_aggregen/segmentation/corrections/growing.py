"""Adds a missed stone at a click.

The stone's size is unknown, so a region is grown at several resolutions, each in a window of the
same pixel count. Each region is refined at full resolution, and the strongest edge wins.
"""

from dataclasses import replace
from math import prod
from typing import Any

import numpy as np
from scipy import ndimage

from napari_aggregen._core.alpha import split_alpha
from napari_aggregen._core.progress import Progress, track_progress
from napari_aggregen._core.typing import Integers
from napari_aggregen.segmentation.corrections.correction import (
    MAX_CORRECTION_PIXELS,
    Box,
    Correction,
    LabelImage,
    Mask,
    get_box_origin,
)
from napari_aggregen.segmentation.corrections.region import (
    MAX_SCORE,
    RIM_WIDTH,
    Values,
    Window,
    compute_median,
    compute_spread,
    grow_region,
    refine_region,
)
from napari_aggregen.segmentation.corrections.stroke import Stroke

_WINDOW_RADIUS = 24
_LEVEL_COUNT = 6
_MIN_LEVEL_COUNT = 3
_MAX_AIR_RATIO = 0.5
"""Air has less than this fraction of the intensity of both the mortar and the stones."""


def add_stone(
    image: LabelImage, scan: Any, stroke: Stroke, progress: Progress = False
) -> Correction:
    """Return the correction that labels the stone under a click.

    Parameters
    ----------
    image : LabelImage
        Labelled and blocked pixels are never taken.
    scan : array, shape ([z,] y, x[, channels])
        The grey or colour image. Only the neighbourhood of the click is read.
    stroke : Stroke
        The click. Along a ray, the seed is in the longest stone-like stretch before any label.
    progress : bool or callable
        Counts the resolutions.

    Returns
    -------
    Correction
        A ValueError is raised instead if no bounded stone is there.
    """
    shape = image.labels.shape
    if tuple(scan.shape[: len(shape)]) != shape:
        raise ValueError(f"scan must have the shape of the labels, {shape}, got {scan.shape}.")
    seed = _find_seed(image, scan, stroke)
    image = _block_air(image, scan, seed)
    best_pixels, best_strength, best_level = None, 0.0, 0
    with track_progress(progress, _LEVEL_COUNT, "Adding a stone") as counter:
        for level in range(_LEVEL_COUNT):
            if best_pixels is not None and level >= max(_MIN_LEVEL_COUNT, best_level + 2):
                break
            candidate = _find_candidate(image, scan, seed, 2**level)
            if candidate is not None and candidate[1] > best_strength:
                (best_pixels, best_strength), best_level = candidate, level
            counter(1)
    if best_pixels is None:
        raise ValueError(
            f"No stone stands out from the mortar at pixel {tuple(seed.tolist())}. Click nearer "
            "to the stone's centre, or paint it with the layer's brush."
        )
    (label,) = image.allocate_labels(1).tolist()
    description = f"Added stone {label}, of {len(best_pixels):,} pixels."
    return Correction.from_parts([(best_pixels, label)], description)


def _find_candidate(
    image: LabelImage, scan: Any, seed: Integers, bin_size: int
) -> tuple[Integers, float] | None:
    """Return the pixels and the edge strength of the region that is grown at one resolution."""
    shape, spacing = image.labels.shape, image.spacing / image.spacing.min()
    steps = np.maximum(bin_size / spacing, 1).astype(np.int64)
    radii = np.ceil(_WINDOW_RADIUS * bin_size / spacing / steps).astype(np.int64) * steps
    box = image.get_box(seed - np.minimum(radii, seed // steps * steps), seed + radii)
    window = _read_window(image, scan, box, seed, steps)
    region = grow_region(window)
    if region is None or _touches_inner_face(region, seed - radii, seed + radii, shape):
        return None
    origin, indices = get_box_origin(box), np.argwhere(region)
    margin = 2 * steps + RIM_WIDTH
    box = image.get_box(
        origin + indices.min(axis=0) * steps - margin, origin + indices.max(axis=0) * steps + margin
    )
    if image.labels[box].size > MAX_CORRECTION_PIXELS:
        return None
    nearest = [
        ((np.arange(part.start, part.stop) - start + step // 2) // step + 1).clip(0, length + 1)
        for part, start, step, length in zip(box, origin, steps, region.shape, strict=True)
    ]
    window = _read_window(image, scan, box, seed, np.ones_like(steps))
    result = refine_region(window, np.pad(region, 1)[np.ix_(*nearest)], bin_size)
    return result and (np.argwhere(result[0]) + get_box_origin(box), result[1])


def _read_values(scan: Any, box: Box) -> Values:
    values = np.asarray(scan[box], np.float32)
    return split_alpha(values)[0] if values.ndim > len(box) else values[..., None]


def _read_window(image: LabelImage, scan: Any, box: Box, seed: Integers, steps: Integers) -> Window:
    """Return every `steps`-th pixel of `box`. The values are local means, which have less noise."""
    # Reading 2 pixels per step bounds the cost in 3D.
    ratios = np.where(steps % 2, 1, 2 if len(box) == 3 else steps)
    fine_box, coarse_box = (
        tuple(slice(part.start, part.stop, step) for part, step in zip(box, strides, strict=True))
        for strides in ((steps // ratios).tolist(), steps.tolist())
    )
    values = _read_values(scan, fine_box)
    is_finite = np.asarray(np.isfinite(values).all(axis=-1))
    values = ndimage.uniform_filter(
        np.where(is_finite[..., None], values, np.float32(0)), (*ratios, 1)
    )
    grid = tuple(slice(None, None, ratio) for ratio in ratios)
    spacing = image.spacing * steps
    return Window(
        values[grid],
        image.compute_free_mask(coarse_box) & is_finite[grid],
        (image.labels[coarse_box] != 0) & is_finite[grid],
        tuple(((seed - get_box_origin(box)) // steps).tolist()),
        spacing / spacing.min(),
    )


def _compute_air_levels(image: LabelImage, scan: Any, seed: Integers) -> tuple[float, float]:
    """Return the intensity below which a pixel is air, and that of the darker solid phase.

    The nearest labelled stones supply them. Without any, or with negative values, nothing is air.
    """
    for level in range(_LEVEL_COUNT):
        steps = np.full_like(seed, 2**level)
        radii = _WINDOW_RADIUS * steps
        window = _read_window(image, scan, image.get_box(seed - radii, seed + radii), seed, steps)
        is_rim = ndimage.binary_dilation(window.is_labeled, iterations=2) & window.is_free
        if is_rim.any():
            means = ndimage.uniform_filter(window.values.mean(axis=-1), 3)
            solid = float(min(compute_median(means[mask]) for mask in (is_rim, window.is_labeled)))
            spread = compute_spread(means[is_rim] - compute_median(means[is_rim]))
            threshold = min(_MAX_AIR_RATIO * solid, solid - 4 * spread)
            return threshold if solid > 0 else -np.inf, solid
    return -np.inf, 0


def _block_air(image: LabelImage, scan: Any, seed: Integers) -> LabelImage:
    """Return `image` with pores and the outside blocked, as far as their intensity shows them."""
    threshold, solid = _compute_air_levels(image, scan, seed)

    def read_air_mask(box: Box) -> Mask:
        values = np.nan_to_num(_read_values(scan, box).mean(axis=-1))
        is_air = ndimage.uniform_filter(values, 3) < threshold
        # The blurred edge of air would pass for a dark stone.
        return is_air | (ndimage.maximum_filter(is_air, 3) & (values < solid))

    def read_blocked_mask(box: Box) -> Mask:
        return read_air_mask(box) | ~image.compute_free_mask(box)

    if read_air_mask(image.get_box(seed - 1, seed + 1)).mean() > 0.5:
        raise ValueError(
            f"Pixel {tuple(seed.tolist())} is a pore or outside the specimen: it is far darker "
            "than the mortar and the stones. To label it anyway, use the layer's brush."
        )
    return replace(image, read_blocked_mask=read_blocked_mask)


def _find_seed(image: LabelImage, scan: Any, stroke: Stroke) -> Integers:
    pixels = stroke.trace_pixels(stroke.points[0], image.labels.shape)
    if not len(pixels):
        raise ValueError("The click is outside the image.")
    labels = image.labels[tuple(pixels.T)]
    if labels[0]:
        raise ValueError(f"Stone {labels[0]} is there already. Click a stone without a label.")
    pixels = pixels[labels.cumsum() == 0]
    seed = pixels[0] if len(pixels) == 1 else _find_seed_on_ray(image, scan, pixels)
    if not image.compute_free_mask(image.get_box(seed, seed)).all():
        raise ValueError(
            f"Pixel {tuple(seed.tolist())} is a pore, steel or outside the specimen. If that is "
            "wrong, paint it as mortar in the phases layer, or paint the stone with the brush."
        )
    return seed


def _find_seed_on_ray(image: LabelImage, scan: Any, pixels: Integers) -> Integers:
    """Return the middle of the longest stretch of `pixels` that resembles the labelled stones."""
    step = max(round((prod(image.labels.shape) / 2**18) ** (1 / 3)), 1)
    grid = (slice(None, None, step),) * 3
    values, is_labeled = _read_values(scan, grid).mean(axis=-1), image.labels[grid] != 0
    is_rim = ndimage.binary_dilation(is_labeled) & image.compute_free_mask(grid)
    if not is_rim.any():
        raise ValueError("The 3D view needs labelled stones as examples. Click in the 2D view.")
    stone, mortar = np.nanmedian(values[is_labeled]), np.nanmedian(values[is_rim])
    boxes = [image.get_box(pixel - 1, pixel + 1) for pixel in pixels]
    profile = ndimage.gaussian_filter1d([_read_values(scan, box).mean() for box in boxes], 2)
    offsets, contrast = (profile - mortar) * np.sign(stone - mortar), abs(stone - mortar)
    stretches, count = ndimage.label((offsets > contrast / 2) & (offsets < MAX_SCORE * contrast))
    if not count:
        raise ValueError("No unlabelled stone is under the cursor. Click it in the 2D view.")
    longest = np.flatnonzero(stretches == np.bincount(stretches)[1:].argmax() + 1)
    seed: Integers = pixels[longest[len(longest) // 2]]
    return seed


def _touches_inner_face(
    region: Mask, first: Integers, last: Integers, shape: tuple[int, ...]
) -> bool:
    """Return whether `region` reaches a face of its window that is inside the image."""
    return any(
        (first[axis] > 0 and region.take(0, axis).any())
        or (last[axis] < length - 1 and region.take(-1, axis).any())
        for axis, length in enumerate(shape)
    )
