"""Prepares a greyscale scan for thresholding: masks the air, corrects the bias field, smooths."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from napari_aggregen._core.typing import Floats
from napari_aggregen.descriptors.derived import UNIT_BALL_SIZE
from napari_aggregen.segmentation.classical.bias_field import fit_bias_field
from napari_aggregen.segmentation.classical.components import Mask
from napari_aggregen.segmentation.classical.distance import compute_distance_map
from napari_aggregen.segmentation.classical.otsu import OtsuClasses, fit_otsu_classes
from napari_aggregen.segmentation.classical.polarity import compare_compactness
from napari_aggregen.segmentation.classical.sampling import get_sample_grid
from napari_aggregen.segmentation.classical.specimen import (
    find_background_candidates,
    find_burned_in_annotations,
)
from napari_aggregen.segmentation.classical.watershed import StepCallback

_PARTIAL_VOLUME_MARGIN = 2
"""Pixels within this distance of air are partly air, and would be classified as dark stone."""
_CANDIDATE_SIGMAS = 0.5, 0.7, 1.0, 1.4, 2.0, 2.8
_CLIP_FRACTION = 0.02
_MAX_TRIAL_PIXELS = 2**20


@dataclass(frozen=True)
class PreprocessedImage:
    """A scan in which a threshold separates stones from mortar."""

    values: NDArray[np.float32]
    solid: Mask
    outside: Mask | None
    """The air around the specimen, or None if there is none."""
    classes: OtsuClasses
    smooth: float
    """The sigma of the applied Gaussian filter, in pixels of the finest axis."""
    axis_scales: Floats
    """`min(spacing) / spacing`: converts a length in pixels of the finest axis to each axis."""

    def apply_threshold(self, threshold: float | None, bright: bool) -> Mask:
        """Return the stones' side of `threshold`, or of Otsu's threshold if it is None."""
        if threshold is None and not self.classes.contrast:
            return np.zeros_like(self.solid)
        level = self.classes.threshold if threshold is None else threshold
        return self.solid & (self.values > level if bright else self.values < level)

    def score_polarity(self, threshold: float | None = None) -> float:
        """Return a score that is positive if the stones are bright, and negative if dark."""
        level = self.classes.threshold if threshold is None else threshold
        return compare_compactness(self.values > level, self.solid)

    def estimate_noise_size(self) -> int:
        """Return the pixel count below which a connected component may be smoothed noise."""
        radii = ((1 + 2 * self.smooth) * self.axis_scales).clip(0.6)
        return round(UNIT_BALL_SIZE[self.values.ndim] * (2 * radii).prod())


def preprocess_image(
    pixels: NDArray[Any],
    spacing: Floats,
    *,
    smooth: float | None = None,
    even: bool = True,
    value_range: float | None = None,
    on_step: StepCallback = lambda: None,
) -> PreprocessedImage:
    """Prepare a greyscale scan for thresholding.

    Parameters
    ----------
    pixels : ([slices,] rows, columns) array
        The grey values. They are not modified.
    spacing : (ndim,) array
        The pixel size in array-axis order.
    smooth, even : optional
        As in `separate`.
    value_range : float, optional
        For a slice, the maximum minus the minimum of its stack. It identifies a slice of only air.
    on_step : callable
        Called between the steps.

    Returns
    -------
    PreprocessedImage
        Its `classes.contrast` is zero if the scan shows no stones.
    """
    image, axis_scales = np.asarray(pixels, np.float32), spacing.min() / spacing
    denoised = ndimage.gaussian_filter(image, 0.7 * axis_scales)
    blurred = ndimage.gaussian_filter(image, 3 / image.ndim * axis_scales)
    # A candidate that mistakes mortar or stones for air leaves a featureless solid; try the next.
    candidates = _generate_solid_candidates(
        denoised, blurred, ~find_burned_in_annotations(image), axis_scales
    )
    attempts = ((*each, fraction) for each in candidates for fraction in (_CLIP_FRACTION, 0))
    for solid, voids, depth, clip_fraction in attempts:
        on_step()
        if even:
            values = image - fit_bias_field(blurred, solid, depth, clip_fraction)
        else:
            values = image.copy()
        has_voids = voids is not None and voids.mean() > 0.01
        void_level = np.median(values[voids]) if has_voids else np.inf
        # At the threshold, excluded pixels bias their neighbours toward neither class.
        values[~solid] = _fit_solid_classes(values, solid, clip_fraction).threshold
        trials = _evaluate_sigmas(values, solid, axis_scales, clip_fraction)
        has_stones = _has_stones(trials, value_range or float(np.ptp(blurred)), depth is not None)
        # Voids that are no darker than the stones are stones whose level beam hardening shifted.
        if has_stones and abs(void_level - trials[1.0].threshold) > trials[1.0].contrast:
            break
    del image, denoised, blurred, candidates, attempts
    on_step()
    if smooth is None:
        min_separability = max(trial.separability for trial in trials.values()) - 0.003
        smooth = max(sigma for sigma in trials if trials[sigma].separability > min_separability)
    ndimage.gaussian_filter(values, smooth * axis_scales, output=values)
    outside = None if depth is None else depth == 0
    classes = _fit_solid_classes(values, solid, clip_fraction)
    classes = classes if has_stones else replace(classes, contrast=0.0)
    return PreprocessedImage(values, solid, outside, classes, smooth, axis_scales)


def _generate_solid_candidates(
    denoised: NDArray[np.float32], blurred: NDArray[np.float32], valid: Mask, axis_scales: Floats
) -> Iterator[tuple[Mask, Mask | None, NDArray[np.float32] | None]]:
    """Yield (solid, voids, depth below the surface) for each background, and last for none."""
    for background in find_background_candidates(blurred):
        solid, filled = background.segment_specimen(denoised)
        yield (
            valid & (compute_distance_map(solid, np.ones(solid.ndim)) > _PARTIAL_VOLUME_MARGIN),
            ~solid & filled if background.surrounds_specimen else ~solid,
            None if filled.all() else compute_distance_map(filled, 1 / axis_scales),
        )
    yield valid, None, None


def _fit_solid_classes(
    values: NDArray[np.float32], solid: Mask, clip_fraction: float
) -> OtsuClasses:
    """Return the classes of a sample of the solid pixels, or of all pixels if it is empty."""
    grid = get_sample_grid(values, 2**17)
    sample = values[grid][solid[grid]] if solid[grid].any() else values[grid].ravel()
    return fit_otsu_classes(sample, clip_fraction)


def _evaluate_sigmas(
    values: NDArray[np.float32], solid: Mask, axis_scales: Floats, clip_fraction: float
) -> dict[float, OtsuClasses]:
    """Return the classes after smoothing with each candidate sigma.

    Noise reduces their separability below the optimal sigma, and blur does above it.
    """
    # Sample three tiles along each axis, since a central crop may lie inside one stone.
    sample_shape = np.array(values.shape)
    while sample_shape.prod() > _MAX_TRIAL_PIXELS:
        sample_shape[sample_shape.argmax()] *= 0.9
    indices = [
        np.unique(np.linspace(0, length - tile_size, 7)[1::2, None].astype(int) + range(tile_size))
        if 3 * tile_size < length - 2
        else np.arange(length)
        for length, tile_size in zip(values.shape, sample_shape // 3, strict=True)
    ]
    values, solid = values[np.ix_(*indices)], solid[np.ix_(*indices)]
    return {
        sigma: _fit_solid_classes(
            ndimage.gaussian_filter(values, sigma * axis_scales), solid, clip_fraction
        )
        for sigma in _CANDIDATE_SIGMAS
    }


def _has_stones(trials: dict[float, OtsuClasses], value_range: float, has_surface: bool) -> bool:
    """Distinguish low-contrast stones from noise.

    Noise has a separability of 0.66, and its contrast decays quickly with sigma.
    """
    fine, coarse = trials[1.0], trials[_CANDIDATE_SIGMAS[-1]]
    is_persistent = coarse.contrast > 0.55 * fine.contrast or fine.separability > 0.69
    return coarse.contrast > (0.01 if is_persistent and has_surface else 0.025) * value_range
