"""One stone's outline, as a function of a control for roundness and a control for roughness.

A control is the expected change in the logarithm of its value plus `VALUE_OFFSETS`. Each of its
two signs scales a displacement of the outline. The gains between the two are only first estimates.
"""

from functools import cached_property
from math import exp, tanh

import numpy as np

from napari_aggregen._core.typing import Floats
from napari_aggregen.descriptors.derived import UNIT_BALL_SIZE
from napari_aggregen.generation.surface.band import BandGrid, OutlineBand, Values
from napari_aggregen.generation.surface.facets import compute_facet_displacement
from napari_aggregen.generation.surface.moment_filter import MomentFilter
from napari_aggregen.generation.surface.stone import Outline, StoneBatch
from napari_aggregen.generation.surface.texture import compute_texture

VALUE_OFFSETS = 0.15, 0.003
"""They keep the pixel noise of a small roundness or roughness from dominating its logarithm."""
_FACET_GAIN, _ABRASION_GAIN, _FILLING_GAIN, _TEXTURE_GAIN = 0.27, 0.3, 0.15, 0.5
_MAX_FACET, _MAX_ABRASION, _MAX_FILLING, _MAX_TEXTURE = 1.7, 1.6, 1.5, 0.05
"""The largest amplitudes, which keep the outline within its band."""
_FACET_POWER = {2: 2.0, 3: 1.0}
"""The roundness falls with this power of the facets' amplitude."""
_BLUR_SIGMAS, _MIN_BLUR_CELLS = (0.24, 0.4), 1.5
"""In half-thicknesses, and at least in cells."""
_SMOOTHING_BLUR, _ABRASION_BLUR = range(2)
_MAX_KEPT_CURVATURE = 0.8
"""Abrasion spares the outline up to this curvature, relative to that of a rounded tip."""
_MAX_PEAK_REMOVAL = 0.01
"""In radii. Filling also removes peaks this low, but spares the corners."""
_MAX_DEEPENING = {2: 1.0, 3: 2.0}
"""The network's valleys are in the right positions but too shallow, so they deepen before noise is
added. This is relative to their depth. A larger factor gives grooves in a smooth surface."""
_DITHER_CELLS = {2: 0.09, 3: 0.02}
"""Varies which pixels the outline takes, since one pixel changes the values of a small stone."""
_TIGHT_SLACK, _LOOSE_SLACK = 0.1, 10.0
"""Removing a corner or a concavity changes the moments. Undoing all of that would restore it."""


def compute_control_bounds(roughness: Floats, ndim: int) -> Floats:
    """Return the lowest and the highest controls per `roughness`, with shape (2, stones, 2)."""
    bounds, offset = np.empty((2, len(roughness), 2)), VALUE_OFFSETS[1]
    bounds[0] = -_FACET_GAIN * _MAX_FACET ** _FACET_POWER[ndim], -_FILLING_GAIN * _MAX_FILLING
    max_roughness = np.hypot(roughness, _TEXTURE_GAIN * _MAX_TEXTURE)
    bounds[1, :, 0] = _ABRASION_GAIN * _MAX_ABRASION
    bounds[1, :, 1] = np.log((max_roughness + offset) / (roughness + offset))
    return bounds


class StoneGeometry:
    """What all outlines of one stone share: the principal axes, the grid and the blurs."""

    def __init__(self, stones: StoneBatch, row: int) -> None:
        ndim, self.order = stones.ndim, stones.order
        self.whitening = stones.frames[row] / (2 * UNIT_BALL_SIZE[ndim] ** (1 / ndim))
        axis_scales = np.linalg.norm(self.whitening, axis=1, keepdims=True)
        self.stretch, self.directions = np.linalg.inv(self.whitening), self.whitening / axis_scales
        self.thickness = float((ndim + 2) ** 0.5 / axis_scales.max())
        self.grid = BandGrid(stones.outlines[row].mask, stones.spacing, self.thickness)
        min_sigma = _MIN_BLUR_CELLS * self.grid.cell_size
        self.blur_sigmas = [max(sigma * self.thickness, min_sigma) for sigma in _BLUR_SIGMAS]
        self.rng = np.random.default_rng(0)


class OutlineDeformer:
    """Deforms one outline of a stone. Each displacement is computed at its first use."""

    def __init__(self, geometry: StoneGeometry, outline: Outline, roughness: float) -> None:
        self._geometry, self._ndim, self._roughness = geometry, outline.mask.ndim, float(roughness)
        self.band = OutlineBand(geometry.grid, outline.mask, outline.centroid, geometry.blur_sigmas)
        self._field = self.band.compute_exact_field()
        self._filter = MomentFilter(self.band, geometry.whitening, geometry.order)
        self._is_dithered = False  # until the second trial
        self._facets: dict[int, Values] = {}
        self._textures: dict[int, Values] = {}

    def compute_field(self, controls: list[float], seed: int) -> Values:
        """Return the field of `controls` (roundness, roughness), with this `seed`'s patterns."""
        (rounding, roughening), field = controls, self._field.copy()
        if rounding < 0:
            amplitude = (-rounding / _FACET_GAIN) ** (1 / _FACET_POWER[self._ndim])
            field += amplitude * self._get_facets(seed)
        elif rounding > 0:
            field += rounding / _ABRASION_GAIN * self._abrasion
        if roughening < 0:
            field += -roughening / _FILLING_GAIN * self._filling
        elif roughening > 0:
            # Independent textures add in quadrature.
            expected = (self._roughness + VALUE_OFFSETS[1]) * exp(roughening) - VALUE_OFFSETS[1]
            amplitude = abs(expected**2 - self._roughness**2) ** 0.5 / _TEXTURE_GAIN
            valleys, limit = self._valleys
            depth = limit * tanh(amplitude / limit)
            field += depth / limit * valleys
            field += abs(amplitude**2 - depth**2) ** 0.5 * self._get_texture(seed)
        if self._is_dithered:
            dither = _DITHER_CELLS[self._ndim] * self.band.grid.cell_size
            field += dither * self._geometry.rng.standard_normal(len(field), np.float32)
        self._is_dithered = True
        return field

    def _get_facets(self, seed: int) -> Values:
        if seed not in self._facets:
            stretch = self._geometry.stretch
            displacement = compute_facet_displacement(self.band, _SMOOTHING_BLUR, stretch, seed)
            self._facets = {seed: self._filter.remove_moments(displacement, _TIGHT_SLACK)}
        return self._facets[seed]

    def _get_texture(self, seed: int) -> Values:
        if seed not in self._textures:
            noise = compute_texture(self.band, self._geometry.directions, seed)
            self._textures = {seed: self._filter.remove_moments(noise, _TIGHT_SLACK)}
        return self._textures[seed]

    @cached_property
    def _abrasion(self) -> Values:
        sigma, thickness = self._geometry.blur_sigmas[_ABRASION_BLUR], self._geometry.thickness
        # A blur moves the outline inward by its curvature times half the variance.
        curvature = _MAX_KEPT_CURVATURE * (self._ndim - 1) / thickness ** (1 / (self._ndim - 1))
        displacement = self.band.compute_blur_displacement(_ABRASION_BLUR)
        displacement += curvature * sigma**2 / 2
        return self._filter.remove_moments(np.minimum(displacement, 0), _LOOSE_SLACK)

    @cached_property
    def _filling(self) -> Values:
        displacement = np.maximum(self._smoothing, -_MAX_PEAK_REMOVAL)
        return self._filter.remove_moments(displacement, _LOOSE_SLACK)

    @cached_property
    def _valleys(self) -> tuple[Values, float]:
        """The largest deepening of the existing valleys, and its RMS on the outline."""
        depths = np.maximum(self._smoothing, 0) * np.float32(_MAX_DEEPENING[self._ndim])
        valleys = self._filter.remove_moments(-depths, _TIGHT_SLACK)
        samples = valleys[self.band.surface]
        return valleys, float(samples @ samples / len(samples)) ** 0.5 + 1e-9

    @cached_property
    def _smoothing(self) -> Values:
        return self.band.compute_blur_displacement(_SMOOTHING_BLUR)
