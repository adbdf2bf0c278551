"""The stones just inside an outline, which show whether it is sawn and how far it is too small."""

from collections.abc import Callable
from dataclasses import dataclass
from math import acos, log, pi, sin

from scipy.special import gammainccinv

from napari_aggregen.descriptors.derived import UNIT_BALL_SIZE

_SIGNIFICANCE = 0.01
"""A margin is air if stones would leave it empty with a lower probability."""
_MIN_AIR_PIXELS, _COVER_DISTANCES = 3, 0.55
_MISSING_STONE_FACTOR = 4
"""The hull of n random points in a rectangle omits the area of about 8/3 * log(n) points."""
_UNIFORM_RIM_RATIO = 0.2
"""The stone fraction within one radius of a wall over that of the bulk, for independent balls."""
_MAX_FRACTION = 0.7
_SAWN_RIM_PIXELS, _MIN_SAWN_RIM_RATIO = 2, 0.35
"""A surface is sawn if its rim has this ratio of the stone fraction. A cast one has mortar."""


@dataclass(frozen=True)
class Population:
    """The stones of a specimen. Lengths are in one unit."""

    stone_count: float
    radius: float
    """That of a stone of the mean size."""
    pixel_size: float
    ndim: int
    """3 for the stones of a volume, or the sections of several independent slices."""

    @property
    def is_resolved(self) -> bool:
        """Whether the stones are large enough for a cut face to differ from a contact."""
        return self.radius >= 2 * _SAWN_RIM_PIXELS * self.pixel_size

    def estimate_wall_count(self, fraction: float) -> float:
        """Return `Rim.stone_count` of hard discs at an area `fraction` (scaled particle theory)."""
        return self.stone_count / (1 - min(fraction, _MAX_FRACTION)) ** 2

    def is_wide_margin(self, depth: float, size_ratio: float, fraction: float) -> bool:
        """Return whether a margin around the stones' hull is too wide to be empty by chance.

        The rim alone would take a cover, a regular array or a few sparse stones for a surface.
        `size_ratio` is the size of the image over that of the hull, which `fraction` refers to.
        """
        distance = 2 * self.radius * (UNIT_BALL_SIZE[self.ndim] / fraction) ** (1 / self.ndim)
        min_count = _MISSING_STONE_FACTOR * log(self.stone_count)
        return depth > distance and (size_ratio - 1) * self.stone_count > min_count

    def measure_rim(
        self,
        measure_layer: Callable[[float], tuple[float, float]],
        fraction: float,
        contact_count: int,
    ) -> "Rim":
        """Measure the rim of an outline.

        Parameters
        ----------
        measure_layer : callable
            Takes a depth. Returns the fraction of the stones' area, and that of the outline's area,
            within that depth of the outline.
        fraction : float
            The area fraction of the stones in the outline.
        contact_count : int
            The number of stones that the outline was fitted to touch.

        Returns
        -------
        Rim
        """

        def count_stones(depth: float) -> tuple[float, float]:
            """Return the stone area in a layer and in as much of the bulk, in mean stones."""
            count, bulk_count = (self.stone_count * each for each in measure_layer(depth))
            # The contacts are there by construction. Each adds a circular segment.
            angle = 2 * acos(max(1 - depth / self.radius, -1))
            return max(count - contact_count * (angle - sin(angle)) / (2 * pi), 0), bulk_count

        count, bulk_count = count_stones(max(self.radius, self.pixel_size))
        # A rim has few stones, so the theory is added as a prior with the weight of one stone.
        weighted_count = self.stone_count * count + self.estimate_wall_count(fraction)
        stone_count = weighted_count / (_UNIFORM_RIM_RATIO * bulk_count + 1)
        count, bulk_count = count_stones(depth := _SAWN_RIM_PIXELS * self.pixel_size)
        # Whole stones of a few pixels fill some of that layer too.
        cast_ratio = _UNIFORM_RIM_RATIO * min(depth / self.radius, 1) ** 1.5
        is_sawn = bool(count > (_MIN_SAWN_RIM_RATIO + cast_ratio) * bulk_count)
        return Rim(self, fraction, stone_count, is_sawn)


@dataclass(frozen=True)
class Rim:
    """The stones just inside an outline."""

    population: Population
    fraction: float
    """The area fraction of the stones in the outline."""
    stone_count: float
    """The number of stones in the specimen, if all of it had their density."""
    is_sawn: bool

    def is_air(self, depth: float, size_ratio: float, parameter_count: int) -> bool:
        """Test a margin of `depth`, given the size of the image over that of the outline."""
        # Without air, about half the mean gap between stones covers those of a cast specimen.
        ndim, diameter = self.population.ndim, 2 * self.population.radius
        distance = diameter * (UNIT_BALL_SIZE[ndim] * size_ratio / self.fraction) ** (1 / ndim)
        cover = 0 if self.is_sawn else _COVER_DISTANCES * distance - self.population.radius
        if depth <= max(_MIN_AIR_PIXELS * self.population.pixel_size, cover):
            return False
        limit = gammainccinv(max(parameter_count, 1), _SIGNIFICANCE)
        return bool(self.stone_count * log(size_ratio) > limit)

    def compute_gap(self, length: float) -> float:
        """Return the expected depth of mortar beyond the outermost of the stones along `length`."""
        return 0 if self.is_sawn else max(length / self.stone_count, self.population.pixel_size)
