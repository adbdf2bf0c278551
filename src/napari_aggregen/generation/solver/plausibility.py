"""Plausibility constraints on the nearest shape, for moments that no shape has."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from napari_aggregen.descriptors import algebra
from napari_aggregen.generation.solver.mask_batch import Masks
from napari_aggregen.generation.solver.request import SolverRequest

MAX_DISPERSION = 16.0
"""Dispersion is the product of a shape's principal deviations over that of a box of equal area."""
_MIN_DISPERSION, _MAX_PLAUSIBLE_DISPERSION = 0.9, 1.3
_MAX_PLAUSIBLE_ASPECT_RATIO = 8.0
_MIN_RELATIVE_THICKNESS = 0.3
"""As a fraction of the stone's maximum thickness."""
_MAX_THIN_FRACTION = 0.06


def clamp_covariance(request: SolverRequest, max_dispersion: float) -> SolverRequest:
    """Return `request` with each covariance limited to that of a connected mask of its size."""
    ndim, second_terms = request.ndim, algebra.get_covariance_indices(request.ndim)
    deviations, directions = algebra.compute_principal_axes(request.constants, ndim)
    dispersion = deviations.prod(axis=1, keepdims=True) * 12 ** (ndim / 2)
    correction = dispersion.clip(_MIN_DISPERSION, max_dispersion) / dispersion
    clamped = deviations * correction ** (1 / ndim)

    # Limit the aspect ratio only if the covariance is invalid: a valid needle is generated as is.
    min_variance = np.linalg.eigvalsh(request.constants[:, second_terms])[:, 0]
    is_invalid = (min_variance < -0.01 * deviations[:, -1] ** 2) | (
        dispersion[:, 0] > MAX_DISPERSION
    )
    aspect_excess = (clamped[:, -1] / clamped[:, 0] / _MAX_PLAUSIBLE_ASPECT_RATIO) ** (1 - 1 / ndim)
    max_deviation = (
        request.pixel_counts * request.compute_normalized_spacing().max(axis=1) / 12**0.5
    )
    excess = np.maximum(clamped[:, -1] / max_deviation, aspect_excess * is_invalid).clip(1)
    clamped *= excess[:, None] ** np.r_[[1 / (ndim - 1)] * (ndim - 1), -1]

    rows = np.flatnonzero((clamped != deviations).any(axis=1) | (min_variance < -1e-9))
    if not len(rows):
        return request
    clamped, directions, constants = clamped[rows], directions[rows], request.constants.copy()
    stretch = algebra.build_stretch_matrix(directions, clamped / deviations[rows])
    constants[rows] = algebra.transform_moments(constants[rows], stretch)
    constants[rows[:, None, None], second_terms] = algebra.build_stretch_matrix(
        directions, clamped**2
    )
    return replace(request, constants=constants)


def has_hole(mask: Masks) -> bool:
    """Return whether `mask` encloses background that no path through corners leaves."""
    return bool(ndimage.label(~np.pad(mask, 1), np.ones((3,) * mask.ndim))[1] > 1)


def is_plausible_stone(mask: Masks) -> bool:
    """Return whether a connected mask is compact, without holes, necks or thin protrusions."""
    mask, full_connectivity = np.pad(mask, 1), np.ones((3,) * mask.ndim)
    points = np.argwhere(mask)
    dispersion = np.linalg.det(12 * np.cov(points.T, bias=True) + np.eye(mask.ndim)) ** 0.5
    if dispersion > _MAX_PLAUSIBLE_DISPERSION * len(points) or has_hole(mask):
        return False
    distance = ndimage.distance_transform_edt(mask)
    radius = _MIN_RELATIVE_THICKNESS * distance.max()
    core = distance > radius
    core_distance = ndimage.distance_transform_edt(~core)[mask]
    return bool(
        ndimage.label(core, full_connectivity)[1] == 1
        and np.mean(core_distance > radius + 1) <= _MAX_THIN_FRACTION
        and core_distance.max() <= 3 * radius + 1
    )
