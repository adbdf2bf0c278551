"""The specimen's grid: its shape, its walls or periodic faces, and neighbourhoods on it."""

from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np
from numpy.typing import ArrayLike, NDArray

from napari_aggregen._core.grid import Grid
from napari_aggregen._core.typing import Floats, Integers

MAX_PIXELS = 2**29
MAX_FOOTPRINT_RADIUS = 50
"""The limit of a gap or an ITZ, in pixels."""
_TOLERANCE = 1e-9


@dataclass(frozen=True)
class Domain:
    """The pixel grid of a mesostructure, with its walls or periodic faces."""

    shape: tuple[int, ...]
    """The pixel count along each axis."""
    grid: Grid
    """The pixel size and its unit."""
    periodic: tuple[bool, ...]
    """Whether each axis is periodic."""
    is_round: bool
    """Whether the specimen is the disc or cylinder that is inscribed in the last two axes."""

    @classmethod
    def from_outside_mask(
        cls, is_outside: NDArray[np.bool_], grid: Grid, periodic: tuple[bool, ...]
    ) -> "Domain":
        """Return a mask's domain, which is round if just a disc's or cylinder's corners are set."""
        domain = cls(is_outside.shape, grid, periodic, True)
        if is_outside.any() and (is_outside != domain.compute_section_mask()).all():
            return domain
        return cls(is_outside.shape, grid, periodic, False)

    @cached_property
    def spacing(self) -> Floats:
        """The pixel size along each axis."""
        return np.array(self.grid.spacing)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def pixel_count(self) -> int:
        """The number of pixels in the box, disc or cylinder, with any irregular outside."""
        return int(np.count_nonzero(self.compute_section_mask())) * prod(self.shape[:-2])

    def compute_section_mask(
        self, margin: ArrayLike = 0.0, cover: float = 0.0
    ) -> NDArray[np.bool_]:
        """Return the (y, x) mask of the pixels that lie within a round wall.

        Parameters
        ----------
        margin : float
            Added to each pixel's offset from the centre along both axes, in pixels.
        cover : float
            Subtracted from the wall's radius, in the grid's unit.

        Returns
        -------
        numpy.ndarray of bool
            All True for a box.
        """
        shape, spacing = np.array(self.shape[-2:]), self.spacing[-2:]
        if not self.is_round:
            return np.ones(tuple(shape), bool)
        y, x = (
            (np.abs(np.arange(count) - (count - 1) / 2) + margin) * step
            for count, step in zip(shape, spacing, strict=True)
        )
        return np.hypot(y[:, None], x) <= (shape * spacing).min() / 2 - cover + _TOLERANCE

    def compute_wall_mask(self) -> NDArray[np.bool_] | None:
        """Return a read-only mask of the pixels beyond a round wall, or None for a box."""
        return np.broadcast_to(~self.compute_section_mask(), self.shape) if self.is_round else None

    def compute_wall_margins(self, cover: float) -> Integers:
        """Return per axis the pixels that stay empty at a flat wall: at least 1, if it has one."""
        margins = np.ceil(cover / self.spacing - _TOLERANCE).clip(1, self.shape).astype(np.int64)
        return margins * np.logical_not(self.periodic)

    def compute_placeable_mask(self, cover: float) -> NDArray[np.bool_]:
        """Return the (y, x) mask of pixels at least `cover`, and a pixel, from a round wall."""
        return self.compute_section_mask(0.5, cover) & self.compute_section_mask(1.0)

    def create_gap_footprint(self, gap: float) -> NDArray[np.bool_]:
        """Return the pixels whose faces or corners touch the central one, or are under `gap`."""
        distances = self._compute_distances("gap", gap, pixel_width=1)
        return (distances < gap * (1 - _TOLERANCE)) | (distances == 0)

    def create_itz_footprint(self, itz: float) -> NDArray[np.bool_]:
        """Return the pixels whose centres are at most `itz` from that of the central one."""
        return self._compute_distances("itz", itz, pixel_width=0) <= itz * (1 + _TOLERANCE)

    def split_itz(self, itz: float) -> tuple[float, float]:
        """Return the rasterised and the sub-voxel thickness: one is `itz`, the other 0."""
        return (0.0, itz) if itz * (1 + _TOLERANCE) < self.spacing.max() else (itz, 0.0)

    def _compute_distances(self, name: str, length: float, pixel_width: int) -> Floats:
        """Return the distances to the central pixel, in a box that extends `length` from it."""
        radii = np.ceil(length / self.spacing * (1 - _TOLERANCE)).clip(1)
        if radii.max() > MAX_FOOTPRINT_RADIUS:
            raise ValueError(
                f"{name}={length:g} exceeds the limit of {MAX_FOOTPRINT_RADIUS} pixels. Reduce "
                f"{name}, or use a coarser spacing."
            )
        radii = radii.astype(int)
        offsets = np.moveaxis(np.indices(2 * radii + 1), 0, -1) - radii
        return np.linalg.norm((np.abs(offsets) - pixel_width).clip(0) * self.spacing, axis=-1)
