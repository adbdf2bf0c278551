"""The random geometry of a simulated scan: specimens, stones, pores, cracks and steel."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from napari_aggregen.models.segmenter import MORTAR, OUTSIDE, PORE, STEEL, STONE
from napari_aggregen.segmentation.classical.components import Mask
from napari_aggregen.training.segmenter.simulator.layouts import Layout
from napari_aggregen.training.segmenter.simulator.random_fields import (
    Image,
    create_random_field,
    sample_log_uniform,
)

ScanKind = Literal["typical", "plain", "silhouette", "mottled", "porous"]
"""The kinds are described in `simulate_scan`."""
PLAIN_KINDS = "plain", "silhouette"
OVERSAMPLING = 2
"""The geometry has this many pixels along each side of a scan's pixel."""
_MAX_3D_STONE_SIZE = 30 * OVERSAMPLING
"""A section of a 3D pack that is enlarged further shows its voxels."""


@dataclass(frozen=True)
class Geometry:
    """A square specimen section. Lengths are in its own pixels."""

    classes: NDArray[np.uint8]
    """The class of each pixel, as the network numbers them."""
    stones: NDArray[np.uint16]
    sand: NDArray[np.uint16]
    """The labels of grains that belong to the mortar."""
    depth: Image
    """The distance below the specimen's surface; negative outside."""
    stone_size: float
    is_loose: bool
    """Whether the stones lie on a plain background, with no specimen, pores or steel."""


def create_geometry(
    rng: np.random.Generator,
    layouts: Sequence[Layout],
    side: int,
    stone_size: float,
    kind: ScanKind,
) -> Geometry:
    """Return a random geometry of `side` pixels."""
    is_loose = rng.random() < 0.06
    has_surface = not is_loose and rng.random() < 0.68
    depth = np.full((side, side), side, np.float32)
    if has_surface:
        depth = _create_specimens(rng, side, stone_size)
    stones = _select_layout(rng, layouts, stone_size).sample_section(
        rng, side, stone_size, rng.uniform(0, 1.5)
    )
    is_kept = np.arange(int(stones.max()) + 1) > 0
    if rng.random() < (0.6 if is_loose or kind not in ("typical", "porous") else 0.16):
        is_kept &= rng.random(len(is_kept)) < rng.uniform(0.05, 0.9)
    if not is_loose and rng.random() < (0.25 if kind == "mottled" else 0.06):
        is_kept[:] = False
    if rng.random() < 0.3:  # a cast surface cuts no stone
        is_kept[stones[np.abs(depth) < 1]] = False
    stones = stones * is_kept[stones]
    classes = np.where(stones > 0, np.uint8(STONE), np.uint8(MORTAR))
    if not is_loose and (kind not in PLAIN_KINDS or rng.random() < 0.25):
        classes[_create_pores(rng, stones > 0, stone_size)] = PORE
        classes[_create_steel(rng, depth, stone_size)] = STEEL
    if kind == "porous":
        is_void = is_kept & (rng.random(len(is_kept)) < sample_log_uniform(rng, 0.01, 0.1))
        classes[is_void[stones]] = PORE
    classes[depth < 0] = OUTSIDE
    sand_size = max(stone_size / sample_log_uniform(rng, 5.5, 16), 2.5)
    sand = _select_layout(rng, layouts, sand_size).sample_section(rng, side, sand_size, 1.0)
    return Geometry(classes, stones * (classes == STONE), sand, depth, stone_size, is_loose)


def _select_layout(
    rng: np.random.Generator, layouts: Sequence[Layout], stone_size: float
) -> Layout:
    weight_3d = 3.0 if stone_size < _MAX_3D_STONE_SIZE else 0.5
    weights = np.array([weight_3d if len(layout.labels) > 1 else 1.0 for layout in layouts])
    return layouts[rng.choice(len(layouts), p=weights / weights.sum())]


def _create_specimens(rng: np.random.Generator, side: int, stone_size: float) -> Image:
    """Return the depth below the surface of one or several cores, prisms or fragments."""
    radius, centers = side * rng.uniform(0.36, 0.53), side * rng.normal(0.5, 0.02, (1, 2))
    if (arrangement := rng.random()) < 0.12 and side > 7 * stone_size:
        radius, count = side * rng.uniform(0.19, 0.25), rng.integers(1, 5)
        corners = rng.permutation([[0.25, 0.25], [0.25, 0.75], [0.75, 0.25], [0.75, 0.75]])
        centers = side * (corners[:count] + rng.normal(0, 0.01, (count, 2)))
    elif arrangement > 0.75 or radius < 1.8 * stone_size:  # part of a larger specimen
        radius, angle = side * rng.uniform(0.6, 1.5), rng.uniform(0, 2 * np.pi)
        offset = radius - side * rng.uniform(0.15, 0.5)
        centers = side / 2 + offset * np.array([[np.cos(angle), np.sin(angle)]])
    shape, axis = rng.random(), np.arange(side, dtype=np.float32)
    depth = np.full((side, side), -np.inf, np.float32)
    for center_y, center_x in centers.tolist():
        y, x = axis[:, None] - center_y, axis - center_x
        if shape < 0.55:
            specimen = radius - np.sqrt(y * y + x * x)
            if shape < 0.04:  # a hollow cylinder
                specimen = np.minimum(specimen, radius * rng.uniform(0.55, 0.75) - specimen)
        else:
            tilt = rng.normal(0, 0.03) if rng.random() < 0.6 else rng.uniform(0, np.pi)
            face_count = 4 if shape < 0.88 else int(rng.integers(5, 9))
            specimen = np.full((side, side), np.inf, np.float32)
            for angle in tilt + 2 * np.pi * np.arange(face_count) / face_count:
                height = y * float(np.cos(angle)) + x * float(np.sin(angle))
                specimen = np.minimum(specimen, radius * rng.uniform(0.8, 1) - height)
        depth = np.maximum(depth, specimen)
    if rng.random() < 0.5:
        length = sample_log_uniform(rng, 4, 40)
        depth += create_random_field(rng, side, length) * (length * rng.uniform(0.02, 0.25))
    return depth


def _create_pores(rng: np.random.Generator, is_stone: Mask, stone_size: float) -> Mask:
    """Return round voids, irregular voids and cracks."""
    side, pores = len(is_stone), np.zeros_like(is_stone)
    if rng.random() < 0.1:
        return pores
    max_radius = max(stone_size * sample_log_uniform(rng, 0.12, 1.0), 4)
    radii = max_radius * rng.uniform(1, sample_log_uniform(rng, 3, 60), 400) ** -0.55
    radii *= np.sqrt(rng.uniform(0.1, 1, len(radii)))
    count = np.searchsorted(
        np.cumsum(np.pi * radii**2), sample_log_uniform(rng, 0.003, 0.08) * side**2
    )
    roughness = create_random_field(rng, side, max(0.4 * max_radius, 4))
    for radius in radii[: count + 1]:
        irregularity = rng.uniform(0.1, 0.4) if rng.random() < 0.25 else rng.uniform(0, 0.05)
        _draw_capsule(pores, rng.uniform(0, side, 2), radius, roughness, irregularity)
    if rng.random() < 0.8:
        pores &= ~is_stone
    if rng.random() < 0.12:
        path = create_random_field(rng, side, side / 4) + 0.03 * create_random_field(rng, side, 7)
        width = rng.uniform(0.5, 2.5) * (create_random_field(rng, side, side / 5) + 0.4)
        pores |= np.abs(path) < width * np.hypot(*np.gradient(path))
    return pores


def _create_steel(rng: np.random.Generator, depth: Image, stone_size: float) -> Mask:
    """Return reinforcing bars, across or along the plane, or fibres."""
    side, steel, kind = len(depth), np.zeros(depth.shape, bool), rng.random()
    if kind < 0.11:
        radius = min(max(stone_size * rng.uniform(0.3, 1.5), 9), side / 9)
        length, ribs = side * (kind < 0.025), create_random_field(rng, side, radius / 3)
        for center in rng.uniform(0.15 * side, 0.85 * side, (rng.choice([1, 1, 2, 4]), 2)):
            offset = length * np.exp(1j * rng.uniform(0, np.pi))
            _draw_capsule(steel, center, radius / (1 + (length > 0)), ribs, 0.02, offset)
    elif kind < 0.135:
        radius = rng.uniform(1.5, 4)
        for center in rng.uniform(0, side, (int(side**2 * rng.uniform(1e-4, 4e-4)), 2)):
            offset = radius * min(rng.pareto(1), 15) * np.exp(1j * rng.uniform(0, np.pi))
            _draw_capsule(steel, center, radius, depth, 0.0, offset)
    return steel


def _draw_capsule(
    mask: Mask,
    center: NDArray[np.float64],
    radius: float,
    roughness: Image,
    irregularity: float,
    offset: complex = 0,
) -> None:
    """Set the pixels within `radius` of the segment from `center - offset` to `center + offset`."""
    extent = radius * (1 + 3 * irregularity) + abs(offset) + 1
    window = tuple(
        slice(max(int(c - extent), 0), min(int(c + extent) + 1, len(mask))) for c in center
    )
    y, x = (np.arange(s.start, s.stop) - c for s, c in zip(window, center, strict=True))
    points = y[:, None] + 1j * x
    if offset:
        points -= (points / offset).real.clip(-1, 1) * offset
    mask[window] |= np.abs(points) < radius * (1 + irregularity * roughness[window])
