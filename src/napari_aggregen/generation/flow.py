"""Deforms a stone by the smoothest flow that satisfies constraints on its moments.

The stone is a cloud of weighted points in any dimension. A flow preserves its topology, so the
final moments are always those of a connected shape.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.typing import NDArray

from napari_aggregen._core.typing import Floats, Integers
from napari_aggregen.descriptors import algebra

Constraints = Callable[[NDArray[np.intp], Floats], tuple[Floats, Floats]]
"""Maps rows and their moments to the residuals, and their Jacobian with respect to the moments."""

_FLOW_DEGREE = 4
"""The degree of a flow's polynomials."""
_BENDING_WEIGHT = 0.02
"""The weight of the bending energy, relative to the stretching energy."""
_MAX_STEP_STRAIN = 0.3
"""Well below 1, at which a step could make the stone intersect itself."""
_MAX_TOTAL_STRAIN = 4.0
"""Above this, the constraints count as infeasible for the stone."""
_SMALL_EDIT_STRAIN = 0.03
"""The strain of the first step from which an edit has only the moments of its cloud."""
_BLUR_PIXELS = 1.15
_MAX_STEPS = 40
_TOLERANCE = 1e-8


def compute_cloud_moments(points: Floats, weights: Floats, order: int) -> Floats:
    """Return the weighted sum of each monomial, for points (stones, points, ndim)."""
    powers = algebra.get_exponents(points.shape[-1], order)
    leading = algebra.evaluate_monomials(points[..., :-1], order) * weights[..., None]
    sums = leading.swapaxes(1, 2) @ algebra.evaluate_monomials(points[..., -1:], order)
    return sums[:, algebra.get_term_indices(powers[:, :-1]), powers[:, -1]]


def deform_clouds(
    points: Floats, start: Floats, constraints: Constraints
) -> tuple[Floats, NDArray[np.bool_]]:
    """Return the moments that best satisfy `constraints`, and whether they do within tolerance.

    The points are the pixel centres of stones of unit area, whose moments are close to `start`.
    Area and centroid are preserved.

    The difference from `start` belongs to the undeformed outline. Added to another shape, it gives
    moments that no shape has, and so slits in the generated stone. It is therefore kept only in a
    small edit, which must not change the stone abruptly.
    """
    ndim = points.shape[-1]
    order = algebra.get_order(ndim, start.shape[1])
    sum_order = max(order + _FLOW_DEGREE - 1, 2 * _FLOW_DEGREE)
    rows = np.arange(len(points))
    weights = np.full(points.shape[:2], 1 / points.shape[1])
    blur = _build_blur_map(ndim, order, points.shape[1])
    moment_offsets = start - compute_cloud_moments(points, weights, order) @ blur.T
    best, best_distance, strain = start.copy(), np.full(len(rows), np.inf), np.zeros(len(rows))
    initial_scales = None
    for step_index in range(_MAX_STEPS):
        sums = compute_cloud_moments(points, weights, sum_order)
        moments = sums[:, : start.shape[1]] @ blur.T + moment_offsets[rows]
        residuals, moment_jacobian = constraints(rows, moments)
        rates = _compute_moment_rates(sums, ndim, order)
        jacobian = np.concatenate([rates[:, : ndim + 1], moment_jacobian @ rates], axis=1)
        residuals = np.pad(residuals, ((0, 0), (ndim + 1, 0)))
        min_energy_flows = (
            np.linalg.inv(_compute_stiffness(sums, ndim))[:, None] @ _split_by_axis(jacobian, ndim)
        ).reshape(len(rows), -1, jacobian.shape[1])
        coupling = jacobian @ min_energy_flows
        scales = np.sqrt(np.einsum("nii->ni", coupling)) + 1e-30
        # Residuals are scaled by the strain that they would cost in the initial cloud.
        initial_scales = scales if initial_scales is None else initial_scales
        distance = np.linalg.norm(residuals / initial_scales[rows], axis=1)
        is_closer = distance < best_distance[rows]
        best[rows[is_closer]] = moments[is_closer]
        best_distance[rows[is_closer]] = distance[is_closer]

        is_active = (distance > _TOLERANCE) & (strain[rows] < _MAX_TOTAL_STRAIN)
        if not is_active.any():
            break
        coupling = coupling / scales[:, :, None] / scales[:, None] + 1e-9 * np.eye(scales.shape[1])
        step = -min_energy_flows @ (
            np.linalg.solve(coupling, (residuals / scales)[..., None]) / scales[..., None]
        )
        rows, step = rows[is_active], step[is_active].reshape(is_active.sum(), ndim, -1)
        points, weights, step_strain = _advect_clouds(points[is_active], weights[is_active], step)
        strain[rows] += step_strain
        if not step_index:
            moment_offsets *= (1 - strain[:, None] / _SMALL_EDIT_STRAIN).clip(0)
    return best, best_distance <= _TOLERANCE


@cache
def _build_blur_map(ndim: int, order: int, point_count: int) -> Floats:
    """Return the map from the moments of pixel centres to those of a slightly blurred shape.

    A box of one pixel would be exact. A wider one keeps the moments feasible in a strained cloud.
    """
    box = algebra.compute_box_moments(_BLUR_PIXELS * point_count ** (-1 / ndim), order)
    return algebra.combine_axis_maps([algebra.build_convolution_map(box)] * ndim)


def _split_by_axis(jacobian: Floats, ndim: int) -> Floats:
    return jacobian.swapaxes(1, 2).reshape(len(jacobian), ndim, -1, jacobian.shape[1])


def _advect_clouds(points: Floats, weights: Floats, flow: Floats) -> tuple[Floats, Floats, Floats]:
    """Move the clouds along `flow` (stones, ndim, terms), by at most `_MAX_STEP_STRAIN`."""
    stone_count, _, ndim = points.shape
    terms = algebra.evaluate_monomials(points, _FLOW_DEGREE).swapaxes(1, 2)
    flow_derivatives = flow[:, None] @ algebra.build_derivative_maps(ndim, _FLOW_DEGREE)
    gradients = flow_derivatives.reshape(stone_count, ndim**2, -1) @ terms
    strain = np.sqrt(np.einsum("nkp,nkp->np", gradients, gradients).max(axis=1))
    step_fraction = _MAX_STEP_STRAIN / np.maximum(strain, _MAX_STEP_STRAIN)[:, None, None]
    step_gradients = (step_fraction * gradients).reshape(stone_count, ndim, ndim, -1)
    weights = weights * _compute_determinants(step_gradients + np.eye(ndim)[:, :, None])
    moved = points.swapaxes(1, 2) + (step_fraction * flow) @ terms
    area = weights.sum(axis=1)[:, None, None]
    moved -= moved @ weights[..., None] / area
    return (
        (moved / area ** (1 / ndim)).swapaxes(1, 2),
        weights / area[:, 0],
        strain * step_fraction[:, 0, 0],
    )


def _compute_determinants(matrices: Floats) -> Floats:
    """Expand determinants along axes 1 and 2: LAPACK is far slower on so many small ones."""
    if matrices.shape[1] == 1:
        return matrices[:, 0, 0]
    minors = (np.delete(matrices[:, 1:], column, axis=2) for column in range(matrices.shape[1]))
    cofactors = ((-1) ** k * _compute_determinants(minor) for k, minor in enumerate(minors))
    return sum(matrices[:, 0, k] * cofactor for k, cofactor in enumerate(cofactors))  # type: ignore[return-value]


def _compute_moment_rates(sums: Floats, ndim: int, order: int) -> Floats:
    """Return how fast each moment changes under each monomial flow along each axis.

    By the divergence theorem, the flow x^b along axis i changes the moment a at the rate
    (a_i + b_i) times the moment a + b - e_i.
    """
    factors, indices = _build_rate_terms(ndim, order)
    return sums[:, indices] * factors


@cache
def _build_rate_terms(ndim: int, order: int) -> tuple[Integers, Integers]:
    exponent_sums = algebra.get_exponents(ndim, order)[:, None] + algebra.get_exponents(
        ndim, _FLOW_DEGREE
    )
    lowered = [
        algebra.get_term_indices((exponent_sums - unit) * (exponent_sums[..., [axis]] > 0))
        for axis, unit in enumerate(np.eye(ndim, dtype=int))
    ]
    factors = np.concatenate(np.moveaxis(exponent_sums, -1, 0), axis=1)
    return factors, np.concatenate(lowered, axis=1)


def _compute_stiffness(sums: Floats, ndim: int) -> Floats:
    """Return the energy matrix of one flow component: stretching plus weighted bending."""
    gram = sums[:, None, _build_pair_indices(ndim, _FLOW_DEGREE)]
    derivatives = algebra.build_derivative_maps(ndim, _FLOW_DEGREE)
    stretching = (derivatives @ gram @ derivatives.swapaxes(1, 2)).sum(axis=1)
    bending = (derivatives @ stretching[:, None] @ derivatives.swapaxes(1, 2)).sum(axis=1)
    return stretching + _BENDING_WEIGHT * bending + 1e-3 * gram[:, 0]


@cache
def _build_pair_indices(ndim: int, order: int) -> Integers:
    powers = algebra.get_exponents(ndim, order)
    return algebra.get_term_indices(powers[:, None] + powers)
