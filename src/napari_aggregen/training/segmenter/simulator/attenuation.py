"""Random grey values for a geometry, on a scale where air is 0 and mortar is 1."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from napari_aggregen.models.segmenter import MORTAR, PORE, STEEL, STONE
from napari_aggregen.training.segmenter.simulator.geometry import (
    OVERSAMPLING,
    PLAIN_KINDS,
    Geometry,
    ScanKind,
)
from napari_aggregen.training.segmenter.simulator.random_fields import (
    Image,
    create_random_field,
    sample_log_uniform,
)


@dataclass(frozen=True)
class Attenuation:
    """An ideal image, at the resolution of the scan."""

    values: Image
    contrast: float
    """The magnitude of what distinguishes stones from mortar, to which the noise is scaled."""
    is_noisy: bool = True


def create_attenuation(rng: np.random.Generator, geometry: Geometry, kind: ScanKind) -> Attenuation:
    """Return the grey values of stones, sand, paste, dense minerals, steel and any tube."""
    if kind in PLAIN_KINDS:
        return _create_plain_attenuation(rng, geometry, 0.98 if kind == "silhouette" else 0.6)
    contrast = sample_log_uniform(rng, 0.015, 0.55)
    signed_contrast = contrast * (1 if rng.random() < 0.62 else -1)
    is_texture_only = not geometry.is_loose and rng.random() < 0.07
    stone_levels = _sample_grain_levels(rng, int(geometry.stones.max()) + 1, signed_contrast)
    sand_levels = _sample_grain_levels(rng, int(geometry.sand.max()) + 1, signed_contrast)
    sand_levels *= 0 if geometry.is_loose else rng.choice([0, rng.random(), 1], p=[0.2, 0.5, 0.3])
    has_smooth_stones = rng.random() < 0.75
    if is_texture_only:
        stone_levels *= rng.uniform(0, 0.3)
        sand_levels = rng.normal(0, 1.5 * contrast * has_smooth_stones, len(sand_levels))
    sand_levels[0] = 0
    sand = sand_levels.astype(np.float32)[geometry.sand]
    # Stones and sand are often one rock, so the sand reduces the contrast; but only in part.
    sand -= sand.mean() * rng.uniform(0.3, 1)
    class_levels = np.zeros(5, np.float32)
    class_levels[[MORTAR, STONE, STEEL]] = 1, 1, rng.uniform(2.6, 6)
    if rng.random() < 0.12:  # filled with water or resin
        class_levels[PORE] = rng.uniform(0, max(0.6 - contrast, 0))
    values = class_levels[geometry.classes] + sand * (geometry.classes == MORTAR)
    stone_levels[0] = 0
    values += stone_levels.astype(np.float32)[geometry.stones]
    if rng.random() < 0.22:
        gap, wall = rng.choice([0, rng.uniform(1, 24)], p=[0.3, 0.7]), rng.uniform(4, 26)
        is_tube = (geometry.depth < -gap) & (geometry.depth > -gap - wall)
        values[is_tube] = rng.uniform(0.15, 0.7) if rng.random() < 0.7 else rng.uniform(0.8, 1.6)
    values = _downsample(values)

    side, stone_size = len(values), geometry.stone_size / OVERSAMPLING
    stones = geometry.stones[::OVERSAMPLING, ::OVERSAMPLING]
    is_mortar = geometry.classes[::OVERSAMPLING, ::OVERSAMPLING] == MORTAR
    for max_length in (1.6, max(stone_size / 3, 2)):
        amplitude = sample_log_uniform(rng, 0.02, 0.3)
        amplitudes = (amplitude * rng.lognormal(0, rng.uniform(0.2, 1), len(stone_levels))).clip(
            0, 1
        )
        if is_texture_only and not has_smooth_stones and max_length < 2:
            amplitudes += 1
        amplitudes[0] = 0
        texture = create_random_field(rng, side, sample_log_uniform(rng, 0.6, max_length))
        values += (contrast * amplitudes).astype(np.float32)[stones] * texture
    if geometry.is_loose:
        return Attenuation(values, contrast)
    for length, amplitude in (
        (sample_log_uniform(rng, 0.5, 1.5), sample_log_uniform(rng, 0.04, 0.6)),
        (stone_size * rng.uniform(0.15, 1.5), sample_log_uniform(rng, 0.02, 0.25)),
    ):
        values += is_mortar * create_random_field(rng, side, length) * (contrast * amplitude)
    if kind == "mottled":  # moisture, carbonation or segregation
        field = create_random_field(rng, side, stone_size * sample_log_uniform(rng, 0.4, 2))
        values += is_mortar * field * min(contrast * rng.uniform(0.1, 0.6), 0.15)
    if rng.random() < 0.15:  # a porous interfacial zone
        rim = ndimage.gaussian_filter((stones > 0).astype(np.float32), rng.uniform(0.7, 1.5))
        values -= is_mortar * rim * min(contrast * rng.uniform(0.5, 2.5), 0.5)
    for sign, probability in ((1, 0.5), (-1, 0.35)):  # dense minerals, and unresolved pores
        if rng.random() < probability:
            field = create_random_field(rng, side, rng.uniform(0.7, 3 if sign > 0 else 1.2))
            specks = (4 * (field - rng.uniform(2.5, 3.6))).clip(0, 1)
            amplitude = sample_log_uniform(rng, 0.1, 1.8 if sign > 0 else 0.45)
            values += specks * (is_mortar | (stones > 0) & (rng.random() < 0.5)) * sign * amplitude
    return Attenuation(values, contrast)


def _create_plain_attenuation(
    rng: np.random.Generator, geometry: Geometry, max_dark_contrast: float
) -> Attenuation:
    """Return uniform phases. Where no pore or steel competes, the contrast can be higher."""
    has_inclusions = np.isin(geometry.classes, (PORE, STEEL)).any()
    contrast = sample_log_uniform(rng, 0.15, 0.6 if has_inclusions else 1.5)
    signed_contrast = contrast if rng.random() < 0.55 else -min(contrast, max_dark_contrast)
    variations = rng.uniform(0, 0.15) * rng.standard_normal(int(geometry.stones.max()) + 1)
    stone_levels = (signed_contrast * (1 + variations)).clip(-1).astype(np.float32)
    stone_levels[0] = 0
    class_levels = np.zeros(5, np.float32)
    class_levels[[MORTAR, STONE, STEEL]] = 1, 1, rng.uniform(2.6, 6)
    values = class_levels[geometry.classes] + stone_levels[geometry.stones]
    return Attenuation(_downsample(values), contrast * rng.uniform(0.1, 0.6), rng.random() < 0.85)


def _sample_grain_levels(rng: np.random.Generator, count: int, contrast: float) -> Image:
    """Return each grain's difference from the paste. Some grains are of other rocks."""
    levels = contrast * (1 + rng.uniform(0.03, 0.55) * rng.standard_normal(count))
    if rng.random() < 0.09:
        levels[rng.random(count) < rng.uniform(0.1, 0.5)] *= -1
    if rng.random() < 0.4:
        is_outlier = rng.random(count) < rng.uniform(0.01, 0.08)
        levels[is_outlier] = abs(contrast) * rng.uniform(-2.5, 5, count)[is_outlier]
    return levels.clip(-0.62, 1.0).astype(np.float32)


def _downsample(values: Image) -> Image:
    """Average around the even pixels, which are those that the labels are taken from."""
    for _ in range(2):
        odd = values[1::2]
        values = (values[::2] / 2 + (odd + np.concatenate([odd[:1], odd[:-1]])) / 4).T
    return np.ascontiguousarray(values)
