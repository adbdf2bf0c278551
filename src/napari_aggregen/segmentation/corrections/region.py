"""Finds the stone around a seed in one window of a scan.

The values of the stone and of the mortar around it are estimated in turn with the region. A pixel
belongs to the stone if its denoised value is nearer to the stone's. The region is cut at its necks,
where it would leak into sand and neighbours.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from napari_aggregen._core.typing import Floats
from napari_aggregen.segmentation.classical.components import label_components
from napari_aggregen.segmentation.classical.watershed import split_at_necks
from napari_aggregen.segmentation.corrections.correction import Mask

Values = NDArray[np.float32]
_ITERATION_COUNT = 3
_MAD_TO_SIGMA = 1.4826
_MAX_SAMPLE_COUNT = 2**15
_CORE_RADIUS = 2.5
_NECK_RATIO = 0.75
_CONTRAST_TO_NOISE = 6
"""The ratio that denoising aims for."""
_MIN_SIGMA, _MAX_SIGMA = 0.6, 2
_PRIOR_WEIGHT = 1.5
"""The weight of the blurred region against the scan. Above 1, thin protrusions are removed."""
_PRIOR_SIGMA_RATIO = 0.2
"""The blur of the region, as a fraction of its volume-to-surface radius."""
_EDGE_SIGMA = 1.5
_MIN_Z_SCORE = 5
"""A region whose mean differs from the mortar by fewer standard errors is noise."""
RIM_WIDTH = 4
MAX_SCORE = 3
"""On a scale from mortar (0) to stone (1), a higher score is another material."""


@dataclass(frozen=True)
class Window:
    """The neighbourhood of a seed."""

    values: Values
    """With a last axis of channels."""
    is_free: Mask
    is_labeled: Mask
    seed: tuple[int, ...]
    spacing: Floats
    """In units of the smallest pixel side."""

    def compute_core_mask(self) -> Mask:
        """Return the free pixels near the seed."""
        ranges = zip(self.seed, self.is_free.shape, self.spacing, strict=True)
        offsets = np.ix_(*((np.arange(length) - index) * size for index, length, size in ranges))
        return self.is_free & (sum(offset**2 for offset in offsets) <= _CORE_RADIUS**2)


@dataclass(frozen=True)
class _Scores:
    """A window's values on a scale from mortar (0) to stone (1)."""

    values: Values
    is_pore: Mask
    """Far darker than both the stone and the mortar."""
    contrast: float
    """The distance between stone and mortar, in the scan's units."""
    noise: float

    def denoise(self, spacing: Floats) -> Values:
        """Return `values`, blurred as little as `_CONTRAST_TO_NOISE` allows."""
        # A Gaussian divides the standard deviation of white noise by (2 sqrt(pi) sigma)^(ndim / 2).
        sigma = (_CONTRAST_TO_NOISE * self.noise) ** (2 / len(spacing)) / (2 * np.pi**0.5)
        return ndimage.gaussian_filter(
            self.values, np.clip(sigma, _MIN_SIGMA, _MAX_SIGMA) / spacing
        )


def grow_region(window: Window) -> Mask | None:
    """Return the stone at the seed, or None if it has no contrast to the mortar."""
    is_free, is_core = window.is_free, window.compute_core_mask()
    # What surrounds the labelled stones is mortar, even if the missed stone fills the window.
    is_mortar = _find_rim(window.is_labeled) & is_free
    if is_mortar.sum() < is_free.sum() / 20:
        is_mortar = is_free
    region: Mask | None = is_core
    for _ in range(_ITERATION_COUNT):
        if region is None or (scores := _compute_scores(window, region, is_mortar)) is None:
            return None
        is_stone = ndimage.binary_fill_holes(scores.denoise(window.spacing) > 0.5) & is_free
        region = _select_part(split_at_necks(is_stone, _NECK_RATIO, window.spacing), is_core)
        if region is not None:
            is_mortar = _find_rim(region) & is_free
    return region


def refine_region(window: Window, region: Mask, min_sigma: float) -> tuple[Mask, float] | None:
    """Fit a coarse region to the scan, and return it with the strength of its edge.

    `min_sigma` is the least distance, in pixels, that the boundary is allowed to move.
    """
    is_free = window.is_free
    if (scores := _compute_scores(window, region & is_free, _find_rim(region) & is_free)) is None:
        return None
    denoised = scores.denoise(window.spacing).clip(0, 1)
    radius = region.ndim * region.sum() / _count_faces(region)
    sigmas = max(min_sigma, _PRIOR_SIGMA_RATIO * radius) / window.spacing
    for _ in range(_ITERATION_COUNT):
        prior = ndimage.gaussian_filter(region.astype(np.float32), sigmas, truncate=2.5)
        region = (denoised - 0.5 + _PRIOR_WEIGHT * (prior - 0.5) > 0) & is_free
    parts = label_components(ndimage.binary_fill_holes(region) & is_free & ~scores.is_pore)[0]
    if (stone := _select_part(parts, window.compute_core_mask())) is None:
        return None
    if scores.values[stone].sum() < _MIN_Z_SCORE * scores.noise * stone.sum() ** 0.5:
        return None
    edges = ndimage.gaussian_filter(scores.values, _EDGE_SIGMA / window.spacing)
    face_count = _count_faces(stone)
    mean_step = scores.contrast * _sum_edge_steps(edges, stone, is_free) / face_count
    # Noise and sand have strong edges too, but small or ragged ones.
    return stone, mean_step * float(stone.sum() / face_count) ** 0.5


def compute_median(samples: Values) -> Values:
    """Return the median along the first axis, of a subsample if there are many."""
    return np.median(samples[:: 1 + len(samples) // _MAX_SAMPLE_COUNT], axis=0)


def compute_spread(deviations: Values) -> float:
    """Return a robust standard deviation of samples whose centre is 0."""
    return _MAD_TO_SIGMA * float(compute_median(np.abs(deviations)))


def _find_rim(mask: Mask) -> Mask:
    """Return the pixels around `mask`, without the adjacent ones, which the blur mixes with it."""
    return ndimage.maximum_filter(mask, 2 * RIM_WIDTH + 1) & ~ndimage.binary_dilation(mask)


def _compute_scores(window: Window, is_stone: Mask, is_mortar: Mask) -> _Scores | None:
    """Return the scores for samples of stone and mortar, or None if their medians are equal."""
    if not (is_stone.any() and is_mortar.any()):
        return None
    values, is_free = window.values, window.is_free
    mortar = compute_median(values[is_mortar])
    difference = compute_median(values[is_stone]) - mortar
    if not (contrast := float(np.linalg.norm(difference))):
        return None
    scores = ((values - mortar) * (difference / contrast / contrast)).sum(axis=-1)
    steps = (scores[..., 2:] - scores[..., :-2])[is_free[..., 2:] & is_free[..., :-2]]
    noise = compute_spread(steps) / 2**0.5 if steps.size else 0
    deviations = np.abs(scores - 1) - (MAX_SCORE - 1)
    is_pore = (deviations > 4 * noise) & (scores * difference.sum() < 0)
    # Pores, steel and labelled stones count as mortar, so that denoising does not spread them.
    scores[~is_free | (deviations > 3 * noise)] = 0
    return _Scores(scores, is_pore, contrast, noise)


def _select_part(parts: NDArray[np.int32], is_core: Mask) -> Mask | None:
    """Return the part that covers most of `is_core`, or None if none covers any."""
    counts = np.bincount(parts[is_core], minlength=2)[1:]
    return parts == counts.argmax() + 1 if counts.any() else None


def _count_faces(region: Mask) -> float:
    """Return the number of pixel faces on the boundary of `region`, and at least 1."""
    padded = np.pad(region, 1)
    return max(_sum_edge_steps(padded, padded, ~padded), 1)


def _sum_edge_steps(image: NDArray[np.generic], region: Mask, is_counted: Mask) -> float:
    """Return the sum of inner minus outer value over the faces of `region` to counted pixels."""
    total = 0.0
    for axis in range(region.ndim):
        values = np.moveaxis(image, axis, 0)
        inside, counted = np.moveaxis(region, axis, 0), np.moveaxis(is_counted, axis, 0)
        for inner, outer in ((np.s_[1:], np.s_[:-1]), (np.s_[:-1], np.s_[1:])):
            is_face = inside[inner] & ~inside[outer] & counted[outer]
            total += float(values[inner][is_face].sum()) - float(values[outer][is_face].sum())
    return total
