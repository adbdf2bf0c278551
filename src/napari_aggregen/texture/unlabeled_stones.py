"""Finds the stones of a real slice that its labels omit, by comparison with the labelled ones."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from napari_aggregen.mesostructure.phases import Phase
from napari_aggregen.segmentation.classical.components import Mask
from napari_aggregen.segmentation.classical.distance import compute_distance_map
from napari_aggregen.texture.phase_map import Image, PhaseMap, get_sampling_step, upsample_image
from napari_aggregen.texture.shading import WIDTH_FRACTION, apply_box_blur

Plane = NDArray[np.float32]
_SPACING = np.ones(2)
_OUTLINE_WIDTH = 2
"""The distance in pixels from an outline up to which a pixel mixes two phases."""
_MIN_RADIUS = 2.0
"""In pixels. A smaller grain cannot be distinguished from noise."""
_MIN_SAMPLED_RADIUS = 1.5
"""In samples of a subsampled slice. A disc of this radius covers 3 by 3 of them."""
_MAX_DENOISING_SIGMA = 2.0
_NORMAL_QUARTILE = 0.674
"""The upper quartile of the standard normal distribution."""
_ITERATION_COUNT = 6
_STONE_WEIGHT = 0.5
"""The weight of a stone's pixel in the mortar level, which is low as stones differ in level."""
_WIDTH_FACTORS = 4, 1, 1, 1
"""The sigma of each pass of `_fit_smooth_field`, as a multiple of the shading's width."""


def find_unlabeled_stones(image: Image, phase_map: PhaseMap) -> Mask:
    """Return the mortar pixels that belong to unlabelled stones.

    Such a stone differs from the local mortar level by at least half the contrast of the labelled
    stones, with the same sign, and is too wide to be sand. The mask is empty if the contrast is
    below the mortar's noise. It never covers all the mortar.
    """
    stones, mortar = phase_map.phases == Phase.AGGREGATE, phase_map.phases == Phase.MORTAR
    empty_mask = np.zeros_like(mortar)
    # One map gives the depth in the stones, and the mortar's distance from them and their ITZ.
    distance = compute_distance_map(
        np.where(phase_map.phases == Phase.ITZ, np.uint8(2), stones) + np.uint8(1), _SPACING
    )
    cores, unmixed_mortar = (mask & (distance > _OUTLINE_WIDTH) for mask in (stones, mortar))
    if not (cores.any() and unmixed_mortar.any()):
        return empty_mask
    radius = _estimate_max_sand_radius(phase_map.stones[stones], distance[stones])
    adjacent_mortar = unmixed_mortar & (distance <= _OUTLINE_WIDTH + radius)
    sigma = min(0.4 * radius, _MAX_DENOISING_SIGMA)
    denoised = phase_map.blur_within_mask(image, stones | mortar, sigma)
    # A large slice is subsampled, as long as the smallest stones stay resolved.
    step = min(get_sampling_step(mortar.shape), int(radius / _MIN_SAMPLED_RADIUS))
    samples = (
        np.ascontiguousarray(array[::step, ::step])
        for array in (denoised, cores, mortar, unmixed_mortar, adjacent_mortar)
    )
    grains = _find_grains(radius / step, *samples)
    if not grains.any():
        return empty_mask
    # Labelled stones also leave the outer part of their blur in the mortar.
    return mortar & upsample_image(ndimage.binary_dilation(grains), step, mortar.shape)


def _find_grains(
    radius: float,
    denoised: Image,
    cores: Mask,
    mortar: Mask,
    unmixed_mortar: Mask,
    adjacent_mortar: Mask,
) -> Mask:
    """Return the regions of `mortar` that are wider than `radius`, and resemble the `cores`."""
    empty_mask = np.zeros_like(mortar)
    if not (cores.any() and adjacent_mortar.any()):
        return empty_mask
    # In a colour image, use the direction in which the stones differ from the mortar.
    direction = np.median(denoised[cores], 0) - np.median(denoised[adjacent_mortar], 0)
    grey = denoised @ (direction / (np.linalg.norm(direction) or 1))

    # Only the labelled stones are certain, so they give the initial shape of the mortar level.
    level = _fit_smooth_field(grey, cores.astype(np.float32))
    level += np.median((grey - level)[adjacent_mortar])
    excluded, reference = empty_mask, adjacent_mortar
    for _ in range(_ITERATION_COUNT):
        contrast = np.median((grey - level)[cores])
        if contrast == 0:
            return empty_mask
        scores = (grey - level) / contrast  # 0 in mortar and 1 in stones, for either polarity
        # The lower half of the distribution contains no stones.
        quartile, median = np.quantile(scores[adjacent_mortar & ~excluded], [0.25, 0.5])
        noise = (median - quartile) / _NORMAL_QUARTILE
        grains = _select_wide_regions(mortar & (scores > max(0.5, noise)), radius)
        excluded = mortar & ndimage.maximum_filter(grains, 2 * _OUTLINE_WIDTH + 1)
        if excluded[adjacent_mortar].all():
            return empty_mask
        # `grains` has no weight: a shaded area that was mistaken for a stone would confirm itself.
        is_mortar = reference & ~excluded & (np.abs(scores) < 1)
        weights = np.where(cores, np.float32(_STONE_WEIGHT), is_mortar)
        level = _fit_smooth_field(level + contrast * (scores - cores).clip(-0.5, 0.5), weights)
        reference = unmixed_mortar
    return grains if noise < 1 else empty_mask


def _estimate_max_sand_radius(stone_ids: NDArray[np.int32], depths: Plane) -> float:
    """Return the inscribed radius that separates sand from stones, given each stone pixel."""
    radii = np.zeros(stone_ids.max() + 1, np.float32)
    np.maximum.at(radii, stone_ids, depths)
    # Quantiles by area, so that specks and slivers in the labels do not count.
    small, large = np.quantile(radii[stone_ids], [0.03, 0.75])
    # A narrow range of sizes suggests that only the coarse stones are labelled.
    return max(0.8 * float(np.clip(large / 4, small / 2, small)), _MIN_RADIUS)


def _select_wide_regions(mask: Mask, radius: float) -> Mask:
    """Return the opening of `mask` by a disc of `radius`, with the corners that it would cut."""
    centers = compute_distance_map(mask, _SPACING) > radius
    if not centers.any():
        return centers
    is_near = compute_distance_map(~centers, _SPACING) <= 2.5 * radius
    return ndimage.binary_propagation(centers, mask=mask & is_near)


def _fit_smooth_field(values: Plane, weights: Plane) -> Plane:
    """Return the weighted low-pass component of `values`, extrapolated to zero `weights`.

    Each pass fits the residual of the previous one. A single blur would flatten a bright rim.
    """
    width = WIDTH_FRACTION * max(values.shape)
    step = max(int(width / 8), 1)
    samples, sample_weights = values[::step, ::step], weights[::step, ::step]
    field = np.full_like(samples, np.average(values, weights=weights))
    field += _fit_quadratic(samples - field, sample_weights)
    for factor in _WIDTH_FACTORS:
        sigma = factor * width / step
        residual = apply_box_blur((samples - field) * sample_weights, sigma)
        # The constant keeps the previous estimate where there are almost no samples.
        field += residual / (apply_box_blur(sample_weights, sigma) + 0.02)
    return upsample_image(field, step, values.shape)


def _fit_quadratic(values: Plane, weights: Plane) -> Plane:
    """Return the weighted least-squares quadratic of `values`, which models beam hardening."""
    y, x = np.meshgrid(*(np.linspace(-1, 1, side) for side in values.shape), indexing="ij")
    basis = np.stack([np.ones_like(x), x, y, x * x, x * y, y * y]).reshape(6, -1)
    weighted = basis * weights.ravel() / max(weights.sum(), 1)
    # The ridge term limits the extrapolation from a few clustered samples.
    coefficients = np.linalg.solve(weighted @ basis.T + 1e-3 * np.eye(6), weighted @ values.ravel())
    return (coefficients @ basis).reshape(values.shape).astype(np.float32)
