"""What a scanner and an export add to an ideal image."""

import numpy as np
import torch
from scipy import fft, ndimage

from napari_aggregen.models.segmenter import STEEL
from napari_aggregen.segmentation.learned.inference import resample_planes
from napari_aggregen.training.segmenter.simulator.attenuation import Attenuation
from napari_aggregen.training.segmenter.simulator.geometry import OVERSAMPLING, Geometry
from napari_aggregen.training.segmenter.simulator.random_fields import (
    Image,
    create_random_field,
    sample_log_uniform,
)


def apply_artefacts(rng: np.random.Generator, geometry: Geometry, ideal: Attenuation) -> Image:
    """Return the image with a bias field, blur, streaks, rings, noise, masking and clipping."""
    depth = geometry.depth[::OVERSAMPLING, ::OVERSAMPLING] / OVERSAMPLING
    side, contrast, stone_size = len(depth), ideal.contrast, geometry.stone_size / OVERSAMPLING
    y, x = np.indices(depth.shape, np.float32)
    center_y, center_x = (side * rng.normal(0.5, 0.03 if rng.random() < 0.7 else 0.5, 2)).tolist()
    radii = np.hypot(y - center_y, x - center_x)

    image = ideal.values * _create_bias_field(rng, depth, radii, contrast, stone_size)
    blur = sample_log_uniform(rng, 0.3, float(np.clip(stone_size / 9, 0.9, 2.2)))
    image = ndimage.gaussian_filter(image, (blur, blur * sample_log_uniform(rng, 0.8, 1.25)))
    if rng.random() < 0.2:  # phase contrast, or a sharpening filter
        image += rng.uniform(0.2, 1.2) * (image - ndimage.gaussian_filter(image, blur + 0.7))
    if rng.random() < 0.4:  # scattered radiation
        halo = ndimage.uniform_filter(image, int(sample_log_uniform(rng, 5, 30)) | 1)
        image += rng.uniform(0.03, 0.3) * (halo - image)
    is_steel = geometry.classes[::OVERSAMPLING, ::OVERSAMPLING] == STEEL
    if is_steel.any():
        index = rng.choice(np.flatnonzero(is_steel))
        offsets = (y - y.flat[index]) + 1j * (x - x.flat[index])
        profile = ndimage.gaussian_filter1d(
            rng.standard_normal(360), rng.uniform(1, 8), mode="wrap"
        )
        streaks = (profile / profile.std())[np.angle(offsets, deg=True).astype(int)]
        image += streaks * contrast * rng.uniform(0, 0.8) / (1 + np.abs(offsets) / 30)
        halo = ndimage.gaussian_filter(is_steel.astype(np.float32), rng.uniform(2, 8))
        image += halo * min(contrast * rng.uniform(-3, 3), 0.6)
    if rng.random() < 0.25:
        profile = rng.standard_normal(int(radii.max()) + 2) * (
            rng.random(int(radii.max()) + 2) < rng.uniform(0.1, 1)
        )
        profile = ndimage.gaussian_filter1d(profile, rng.uniform(0.3, 1.5))
        rings = np.interp(radii, np.arange(len(profile)), profile / (profile.std() or 1))
        image += rings * contrast * rng.uniform(0.1, 1.2) / np.sqrt(1 + radii / 15)
    max_noise = float(np.clip(stone_size / 16, 0.5, 1.6))
    noise_level = (
        contrast
        * max_noise
        * (sample_log_uniform(rng, 0.03, 1) if rng.random() < 0.5 else rng.uniform(0.2, 1))
    )
    noise_level *= ideal.is_noisy
    # Scans with small stones are enlarged before the network reads them.
    zoom = sample_log_uniform(rng, 1, max(min(stone_size / 8, 3.2), 1)) if rng.random() < 0.4 else 1
    image = _resize(image, round(side / zoom))
    image = _resize(
        image + _create_noise(rng, len(image)) * min(noise_level / zoom**0.5, 0.35), side
    )
    return _export_image(rng, image, depth, radii, contrast)


def _resize(image: Image, side: int) -> Image:
    return resample_planes(torch.from_numpy(image)[None, None], (side, side))[0, 0].numpy()


def _create_bias_field(
    rng: np.random.Generator, depth: Image, radii: Image, contrast: float, stone_size: float
) -> Image:
    """Return a factor for beam hardening and for other slow changes of brightness."""
    side, max_amplitude = len(depth), min(7 * contrast, 0.7)
    exponent = np.zeros_like(depth)
    if rng.random() < 0.6:
        length = sample_log_uniform(rng, 2, side / 3)
        amplitude = max_amplitude * rng.uniform(-0.3, 1) * np.sqrt(rng.random())
        exponent += np.exp(-depth.clip(0) / length) * amplitude
    if rng.random() < 0.5:
        exponent += (radii / radii.max()) ** 2 * (max_amplitude * rng.uniform(-0.5, 1))
    if rng.random() < 0.6:
        length = max(side * rng.uniform(0.15, 0.6), 2 * stone_size)
        exponent += create_random_field(rng, side, length) * (max_amplitude * rng.uniform(0, 0.25))
    return np.exp(exponent)


def _create_noise(rng: np.random.Generator, side: int) -> Image:
    """Return white, smoothed or ramp-filtered noise, as filtered back-projection leaves it."""
    y, x = fft.fftfreq(side)[:, None], fft.rfftfreq(side)
    frequencies = np.hypot(y, x)
    length = sample_log_uniform(rng, 0.15, 1.3)
    gain = np.exp(-2 * (np.pi * length * frequencies) ** 2)
    gain *= (frequencies + 0.01) ** rng.choice([0, 0.5, rng.uniform(-0.2, 0.6)])
    if rng.random() < 0.25:  # few projections, or an elongated specimen
        angles = np.arctan2(y, x) * rng.choice([2, 2 * int(rng.integers(2, 60))])
        gain *= 1 + rng.random() * np.cos(angles + rng.uniform(0, 2 * np.pi))
    noise = fft.irfft2(
        fft.rfft2(rng.standard_normal((side, side), np.float32)) * gain, (side, side)
    )
    # Noise with a long correlation hides stones at a lower amplitude.
    return (noise / noise.std() / (1 + length**2)).astype(np.float32)


def _export_image(
    rng: np.random.Generator, image: Image, depth: Image, radii: Image, contrast: float
) -> Image:
    """Apply a mask, hot pixels, a scale bar, a display window and quantisation."""
    side, masking = len(image), rng.random()
    if masking < 0.3:  # the corners that the reconstruction does not cover
        is_masked = (radii > radii[depth > 0].max(initial=0) + rng.uniform(0, 25)) & (depth < 0)
        image[is_masked] = rng.choice([0, rng.uniform(-0.6, 0.7)]) + image[is_masked] * (
            masking < 0.08
        )
    elif masking < 0.38:
        image[depth < 0] = rng.choice([0, rng.uniform(-1.5, 0)])
    if rng.random() < 0.3:
        image += create_random_field(rng, side, side / 6) * (depth < -2) * rng.uniform(0, 0.06)
    if rng.random() < 0.15:
        count = int(sample_log_uniform(rng, 1, 80))
        image.flat[rng.integers(image.size, size=count)] = rng.choice([-1, 2, 5, 20], count)
    if rng.random() < 0.04:
        row, column = rng.integers(side, size=2)
        image[row : row + rng.integers(1, 5), column : column + rng.integers(15, 90)] = rng.uniform(
            1.5, 3
        )
    if rng.random() < 0.35:
        low = rng.uniform(-0.1, max(1 - 4 * contrast - 0.15, 0))
        high = 1 + max(rng.uniform(2.5, 10) * contrast, 0.3)
        image = ((image - low) / (high - low)).clip(0, 1) ** sample_log_uniform(rng, 0.7, 1.5)
        image = np.rint(255 * image)
    return image.astype(np.float32)
