"""Low-frequency intensity variation across a slice, such as beam hardening."""

from math import sqrt

import numpy as np
from scipy import ndimage

from napari_aggregen.texture.phase_map import (
    SOLID_PHASES,
    Image,
    PhaseMap,
    compute_group_means,
    get_sampling_step,
    sample_smooth_noise,
    upsample_image,
)

WIDTH_FRACTION = 1 / 28
"""The width of the shading's blur, as a fraction of the real slice's longer side."""


class ShadingModel:
    """A real slice's shading: quadratic in the depth below its surface, plus smooth noise."""

    def __init__(self, image: Image, phase_map: PhaseMap) -> None:
        self.width = WIDTH_FRACTION * max(image.shape[:2])
        step = get_sampling_step(image.shape)
        sampled = PhaseMap(phase_map.phases[::step, ::step], phase_map.stones[::step, ::step])
        field = _estimate_field(image[::step, ::step], sampled, self.width / step)
        # A box blur of the repeated samples interpolates them linearly.
        interpolated = ndimage.uniform_filter(
            upsample_image(field, step, image.shape), step, axes=(0, 1)
        )
        self.measured_field = interpolated * phase_map.solid_mask
        depth, solid = phase_map.depth[::step, ::step], sampled.solid_mask[..., 0]
        powers = np.vander(np.linspace(-1, 1, depth.max() + 1, dtype=np.float32), 3)
        self._depth_profile = powers @ np.linalg.lstsq(powers[depth[solid]], field[solid])[0]
        self._total_noise = _estimate_noise_parameters(field, sampled, step)
        self._residual_noise = _estimate_noise_parameters(
            field - self._depth_profile[depth], sampled, step
        )

    def sample_field(self, target: PhaseMap, rng: np.random.Generator) -> Image:
        """Return random shading for `target`. If that has no surface, the shading is all noise."""
        depth = target.depth.clip(max=len(self._depth_profile) - 1)
        amplitude, sigma = self._residual_noise if depth.any() else self._total_noise
        noise = sample_smooth_noise(depth.shape, sigma, rng)[..., None] * amplitude
        return (noise + self._depth_profile[depth] * depth.any()) * target.solid_mask


def apply_box_blur(image: Image, sigma: float) -> Image:
    """Approximate a zero-padded Gaussian blur, at a cost independent of `sigma`."""
    for _ in range(3):
        image = ndimage.uniform_filter(image, 2 * int(sigma) + 1, mode="constant", axes=(0, 1))
    return image


def _estimate_field(image: Image, phase_map: PhaseMap, width: float) -> Image:
    """Return the low-pass residual of the solid pixels from the mean of their phase."""
    solid, field = phase_map.solid_mask, np.zeros_like(image)
    support = apply_box_blur(solid.astype(np.float32), width).clip(1e-3)
    # Iterate, since stones that cluster in a dark area bias the plain mean of their phase.
    for _ in range(4):
        levels = compute_group_means(image - field, phase_map.phases, solid)
        residual = (image - levels[phase_map.phases]) * solid
        limit = 2 * np.sqrt(np.square(residual).sum((0, 1)) / max(int(solid.sum()), 1))
        field = apply_box_blur(residual.clip(-limit, limit), width) / support
    return field


def _estimate_noise_parameters(field: Image, phase_map: PhaseMap, step: int) -> tuple[Image, float]:
    """Return the lowest standard deviation of a phase, and the sigma of equally smooth noise."""
    masks = [mask for phase in SOLID_PHASES if (mask := phase_map.phases == phase).any()]
    if not masks:
        return np.zeros(field.shape[2], np.float32), 0.0
    amplitude = np.min([field[mask].std(0) for mask in masks], 0)
    grey, solid = field.mean(2), phase_map.solid_mask[..., 0]
    gradient_energy = sum(
        np.square(ndimage.correlate1d(grey, [-1, 1], axis)[solid]).mean() for axis in (0, 1)
    )
    return amplitude, step * float(grey[solid].std()) / sqrt(gradient_energy or 1)
