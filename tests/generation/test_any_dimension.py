"""The projection, the rasteriser and the flow are written once for 2D and 3D."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from support import compute_iou

from napari_aggregen.descriptors import algebra
from napari_aggregen.descriptors.runs import find_runs
from napari_aggregen.descriptors.sums import sum_run_moments
from napari_aggregen.generation.flow import compute_cloud_moments, deform_clouds
from napari_aggregen.generation.solver.raster import rasterize_fields
from napari_aggregen.generation.solver.request import SolverRequest
from napari_aggregen.generation.solver.retries import solve_with_retries
from napari_aggregen.models.field import FieldModel, FieldSettings


@given(
    st.integers(0, 10**6),
    st.sampled_from([(12, 15), (6, 7, 8)]),
    st.integers(1, 150),
    st.booleans(),
)
def test_any_field_gives_one_component_of_the_exact_size(seed, shape, pixel_count, has_ties):
    field = np.random.default_rng(seed).normal(size=(1, *shape)).astype(np.float32)
    field = torch.from_numpy(field.round() if has_ties else field)
    masks = rasterize_fields(field, np.array([pixel_count])).masks.numpy()
    assert masks.sum() == pixel_count
    assert ndimage.label(masks[0])[1] == 1


@given(st.integers(0, 10**6), st.integers(1, 180), st.floats(-200, 200))
def test_the_highest_pixels_are_kept_at_any_level_and_padding_never(seed, pixel_count, level):
    increments = np.random.default_rng(seed).uniform(0.1, 1, 12 * 15)
    field = (increments.cumsum() + level).astype(np.float32).reshape(12, 15)
    field = np.pad(field, (0, 3), constant_values=-np.inf)
    expected = field >= np.sort(field, axis=None)[-pixel_count]
    actual = rasterize_fields(torch.from_numpy(field[None]), np.array([pixel_count])).masks
    np.testing.assert_array_equal(actual[0], expected)


def test_projection_reconstructs_a_volume_from_a_spherical_prior():
    z, y, x = np.mgrid[-16:17, -16:17, -16:17]
    expected = (abs(x + 0.3 * y) < 11) & (abs(y) < 9) & (abs(z - 0.2 * x) < 7) & (x + y + z < 12)
    runs = find_runs(expected, 3)
    sums = sum_run_moments(runs, runs.get_image_indices(), 1, 7)
    constants = sums.compute_constants(np.ones(3))
    model = FieldModel(FieldSettings(ndim=3, side=16, width=4, depth=1, modes=2))
    axis = torch.linspace(-model.settings.window, model.settings.window, 16)
    with torch.no_grad():
        model.exit.weight.zero_()
        model.exit.bias.copy_(5**0.5 - torch.cartesian_prod(axis, axis, axis).norm(dim=1))
    request = SolverRequest(
        sums.pixel_counts, sums.centroids, constants, 0 * constants, np.ones((1, 3))
    )
    result = solve_with_retries(request, model)
    actual = np.zeros_like(expected)
    actual[tuple((np.argwhere(result.masks[0]) + result.origins[0]).T)] = True
    assert result.is_matched[0]
    assert compute_iou(actual, expected) > 0.92


@pytest.mark.parametrize("ndim", [2, 3])
def test_the_flow_satisfies_a_constraint(ndim):
    axis = (np.arange(10) - 4.5) / 10
    points = np.stack(np.meshgrid(*[axis] * ndim), axis=-1).reshape(1, -1, ndim)
    weights = np.full(points.shape[:2], 0.1**ndim)
    start, skew = compute_cloud_moments(points, weights, 4), algebra.count_terms(ndim, 2)
    jacobian = np.eye(start.shape[1])[None, [skew]]
    moments, is_satisfied = deform_clouds(
        points, start, lambda _, current: (current[:, [skew]] - 0.004, jacobian)
    )
    assert is_satisfied[0]
    assert moments[0, skew] == pytest.approx(0.004)
    np.testing.assert_allclose(moments[0, : ndim + 1], start[0, : ndim + 1], atol=1e-12)
