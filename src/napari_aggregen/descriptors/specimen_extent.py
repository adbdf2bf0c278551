"""Estimates the extent of a specimen from its stones, where no image marks the air around it.

An outline that k of n uniformly placed stones determine is too small by the area of about k stones
(Ripley and Rasson). So the simplest outline that fits is chosen, and expanded by that area. For n,
it takes the density of stones just inside the outline. A sawn outline is not expanded.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import log, pi, sqrt

import numpy as np
from numpy.typing import NDArray

from napari_aggregen._core.typing import Floats, Integers
from napari_aggregen.descriptors.specimen_outlines import (
    Outline,
    compute_hull_vertices,
    fit_disc,
    fit_hull,
    fit_rectangle,
)
from napari_aggregen.descriptors.specimen_rim import Population, Rim

_MIN_STONE_COUNT = 10
"""With fewer stones, an empty margin is as likely to be the matrix around a few inclusions."""
_PARAMETER_PENALTY = 2.0
"""The gain in log-likelihood that justifies one more parameter of a disc or a rectangle."""
_MIN_HULL_PARAMETERS, _MAX_HULL_CONTACTS = 6, 8
"""A sawn hull touches all stones at the surface, so not all contacts are due to the fit."""
_SAWN_DENSITY_RATIO = 6
"""Cut stones locate a surface as well as this many times as many whole ones."""
_Z_PREFERENCE = 0.98
"""A box is a prism along every axis. Within this ratio of volumes, z is chosen."""


def compute_hull_mask(solid: NDArray[np.bool_], spacing: Floats) -> NDArray[np.bool_]:
    """Return the smallest convex prism along an array axis that contains `solid`, or all True."""
    if not solid.any():
        return np.ones(solid.shape, bool)
    axis, hull, is_spanned = _fit_prism(solid, spacing)
    return _extrude_section(hull.rasterize(), is_spanned, axis).reshape(solid.shape)


def estimate_specimen_mask(
    solid: NDArray[np.bool_], spacing: Floats, stone_count: int
) -> NDArray[np.bool_]:
    """Return the specimen of a 2D image or a volume: a convex prism along an array axis.

    Parameters
    ----------
    solid : 2D or 3D array of bool
        The pixels of the stones.
    spacing : array of float
        The pixel size per axis.
    stone_count : int
        The number of stones in `solid`.

    Returns
    -------
    numpy.ndarray of bool
        In the shape of `solid`, which it contains. It is all True if no margin is evidently air.
    """
    if stone_count < _MIN_STONE_COUNT:
        return np.ones(solid.shape, bool)
    if solid.ndim == 2:
        return estimate_section_mask(solid, spacing, stone_count)[0]
    axis, hull, is_spanned = _fit_prism(solid, spacing)
    slices, slice_count = np.moveaxis(solid, axis, 0), np.count_nonzero(is_spanned)
    profile = np.array([np.count_nonzero(each) for each in slices])
    radius = np.cbrt(profile.sum() * spacing.prod() / stone_count / (4 / 3 * pi)) / spacing[axis]
    coverage = slices.sum(axis=0, dtype=np.float32) / slice_count
    section_count = stone_count * min(2 * radius / slice_count, 1)
    section = estimate_section_mask(coverage, hull.spacing, section_count)[0]
    population = Population(stone_count, radius, pixel_size=1, ndim=3)
    extent = _estimate_length(profile, population, float(coverage[section].mean()), section.all())
    return _extrude_section(section, extent, axis)


def estimate_section_mask(
    coverage: NDArray[np.floating | np.bool_], spacing: Floats, section_count: float
) -> tuple[NDArray[np.bool_], bool]:
    """Estimate the outline that all slices of a stack share.

    Parameters
    ----------
    coverage : 2D array
        Per pixel, the fraction of the slices in which it is stone. Slices without stones are
        omitted.
    spacing : array of float
        The pixel size in y and x.
    section_count : float
        The mean number of sections in those slices.

    Returns
    -------
    mask : numpy.ndarray of bool
        In the shape of `coverage`. It is all True if no margin is evidently air.
    is_sawn : bool
        Whether the outline cuts the stones.
    """
    if coverage.any() and (fit := _Section(coverage, spacing, section_count).select_outline()):
        outline, rim = fit
        area, depth = outline.compute_area(), outline.compute_margin_depth()
        if rim.is_air(depth, coverage.size * spacing.prod() / area, outline.parameter_count):
            if rim.is_sawn:
                return outline.shrink_to_pixel_centers().rasterize(), True
            step = rim.population.radius
            perimeter = (area - outline.expand(-step).compute_area()) / step
            gap = rim.compute_gap(area * outline.parameter_count / perimeter)
            return outline.expand(gap).rasterize(), False
    return np.ones(coverage.shape, bool), False


def estimate_stack_mask(
    solid: NDArray[np.bool_], spacing: Floats, section_count: int
) -> tuple[NDArray[np.bool_], bool]:
    """Return `estimate_section_mask` of a stack whose slices have `section_count` in all."""
    slice_count = max(int(np.count_nonzero(solid.any(axis=(1, 2)))), 1)
    coverage = solid.sum(axis=0, dtype=np.float32) / slice_count
    return estimate_section_mask(coverage, spacing, section_count / slice_count)


@dataclass(frozen=True)
class _Section:
    """The arguments of `estimate_section_mask`, with at least one stone."""

    coverage: NDArray[np.floating | np.bool_]
    spacing: Floats
    section_count: float

    @cached_property
    def stone_area(self) -> float:
        """The mean area of the stones in a slice."""
        return float(self.coverage.sum(dtype=float) * self.spacing.prod())

    def select_outline(self) -> tuple[Outline, Rim] | None:
        """Return the simplest outline that fits and its rim, or None if no air is evident."""
        solid = self.coverage.astype(bool, copy=False)
        vertices = compute_hull_vertices(solid, self.spacing)
        hull = fit_hull(vertices, solid, self.spacing)
        stone_count = self.section_count * self._count_independent_slices(hull)
        if round(stone_count) < _MIN_STONE_COUNT:
            return None
        radius = sqrt(self.stone_area / self.section_count / pi)
        ndim = 3 if stone_count >= 2 * self.section_count else 2
        population = Population(stone_count, radius, self.spacing.max(), ndim)
        hull_area, depth = hull.compute_area(), hull.compute_margin_depth()
        size_ratio = solid.size * self.spacing.prod() / hull_area
        if not population.is_wide_margin(depth, size_ratio, self.stone_area / hull_area):
            return None
        max_contacts = _MAX_HULL_CONTACTS if population.is_resolved else hull.parameter_count
        hull_rim = self._measure_rim(hull, population, max_contacts)
        weight = stone_count * (_SAWN_DENSITY_RATIO if hull_rim.is_sawn else 1)

        def compute_cost(outline: Outline) -> float:
            penalty = _PARAMETER_PENALTY * outline.parameter_count
            return weight * log(outline.compute_area()) + penalty

        arguments = vertices, solid.shape, self.spacing
        rectangles = (fit_rectangle(*arguments, is_rotated=flag) for flag in (False, True))
        outline = min((*rectangles, fit_disc(*arguments)), key=compute_cost)
        # Each side of a hull misses about one stone's share of the true outline.
        gain = weight * log(outline.compute_area() / hull_area)
        if gain <= max(hull.parameter_count, _MIN_HULL_PARAMETERS):
            return outline, self._measure_rim(outline, population, outline.parameter_count)
        # A hull follows its stones, so its own rim overstates their density.
        wall_count = population.estimate_wall_count(self.stone_area / hull_area)
        return hull, replace(hull_rim, stone_count=max(weight, wall_count))

    def _count_independent_slices(self, hull: Outline) -> float:
        """Return the number of independent slices whose mean has the variance of `coverage`."""
        if self.coverage.dtype == bool:
            return 1
        values = self.coverage[hull.rasterize()]
        mean = float(values.mean(dtype=float))
        return max(mean * (1 - mean) / max(float(values.var(dtype=float)), 1e-9), 1)

    def _measure_rim(self, outline: Outline, population: Population, max_contacts: int) -> Rim:
        return population.measure_rim(
            partial(self._measure_layer, outline),
            self.stone_area / outline.compute_area(),
            min(outline.parameter_count, max_contacts),
        )

    def _measure_layer(self, outline: Outline, depth: float) -> tuple[float, float]:
        core = outline.expand(-depth)
        stone_area = self.coverage[core.rasterize()].sum(dtype=float) * self.spacing.prod()
        return 1 - stone_area / self.stone_area, 1 - core.compute_area() / outline.compute_area()


def _estimate_length(
    profile: Integers, population: Population, fraction: float, fills_section: bool | np.bool_
) -> NDArray[np.bool_]:
    """Return which slices are in the specimen, from the stone area of each.

    Air beside the specimen makes air at its ends likely, so a narrow margin may then be air too.
    """
    start, stop = np.flatnonzero(profile)[[0, -1]] + (0, 1)
    margins, length = np.array([start, len(profile) - stop]), stop - start
    ends = np.array([profile[start:stop], profile[start:stop][::-1]])[margins > 0]

    def measure_layer(depth: float) -> tuple[float, float]:
        layer = ends[:, : round(depth)]
        return layer.sum() / profile.sum(), layer.size / length

    rim = population.measure_rim(measure_layer, fraction, len(ends))
    depth, size_ratio = margins.max(), len(profile) / length
    is_wide = not fills_section or population.is_wide_margin(depth, size_ratio, fraction)
    if not (is_wide and rim.is_air(depth, size_ratio, len(ends))):
        return np.ones(len(profile), bool)
    indices, gap = np.arange(len(profile)), round(rim.compute_gap(length))
    return (indices >= start - gap) & (indices < stop + gap)


def _fit_prism(solid: NDArray[np.bool_], spacing: Floats) -> tuple[int, Outline, NDArray[np.bool_]]:
    """Return the axis, the hull and the slices of the smallest convex prism around `solid`."""
    volume, steps = solid.reshape(-1, *solid.shape[-2:]), np.r_[1, spacing][-3:]
    prisms = []
    for axis in range(3 if solid.ndim == 3 else 1):
        projection, plane_steps = np.asarray(volume.any(axis=axis)), np.delete(steps, axis)
        hull = fit_hull(compute_hull_vertices(projection, plane_steps), projection, plane_steps)
        is_occupied = np.asarray(volume.any(axis=tuple({0, 1, 2} - {axis})))
        is_spanned = (is_occupied.cumsum() > 0) & (is_occupied[::-1].cumsum() > 0)[::-1]
        size = hull.compute_area() * is_spanned.sum() * steps[axis]
        prisms.append((size * (1 if axis else _Z_PREFERENCE), axis, hull, is_spanned))
    return min(prisms)[1:]


def _extrude_section(
    section: NDArray[np.bool_], extent: NDArray[np.bool_], axis: int
) -> NDArray[np.bool_]:
    return np.moveaxis(extent[:, None, None] & section, 0, axis)
