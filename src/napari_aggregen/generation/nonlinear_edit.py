"""The edits that are not linear maps: single constants, triangularity and squareness."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from napari_aggregen._core.typing import Floats, Integers
from napari_aggregen.descriptors import algebra
from napari_aggregen.generation.constraints import EditConstraints, Targets
from napari_aggregen.generation.flow import compute_cloud_moments, deform_clouds
from napari_aggregen.generation.solver.request import SolverRequest
from napari_aggregen.generation.solver.retries import solve_with_retries
from napari_aggregen.generation.templates import whiten_moments
from napari_aggregen.models.field import FieldModel

CLOUD_POINTS = {2: 1200, 3: 5000}
_GENERATION_BATCH_SIZE, _FLOW_BATCH_SIZE = {2: 512, 3: 64}, {2: 16, 3: 2}


def apply_nonlinear_edit(
    constants: Floats,
    errors: Floats,
    targets: Targets,
    orders: Integers,
    model: FieldModel,
    progress_counter: Callable[[int], None],
) -> tuple[Floats, NDArray[np.bool_], NDArray[np.bool_]]:
    """Return the new constants, which input rows are feasible, and which satisfy `targets`.

    A row is feasible if a connected stone has its moments. Each output row has all constants up to
    its entry in `orders`.
    """
    result, ndim = np.full_like(constants, np.nan), model.ndim
    generation_batch_size, flow_batch_size = _GENERATION_BATCH_SIZE[ndim], _FLOW_BATCH_SIZE[ndim]
    is_feasible, is_satisfied = np.zeros((2, len(constants)), bool)
    for order in np.unique(orders):
        order_rows, term_count = np.flatnonzero(orders == order), algebra.count_terms(ndim, order)
        for rows in np.split(
            order_rows, range(generation_batch_size, len(order_rows), generation_batch_size)
        ):
            whitened, whitened_errors, whitening = whiten_moments(
                constants[rows, :term_count], errors[rows, :term_count], ndim
            )
            from_whitened = np.linalg.inv(whitening).astype(np.float64)
            packed_moments = np.stack([whitened, whitened_errors])
            points, is_feasible[rows] = _generate_clouds(
                packed_moments.tobytes(), term_count, model
            )
            whitened[~is_feasible[rows], ndim + 1 :] = np.nan
            for start in range(0, len(rows), flow_batch_size):
                batch = slice(start, start + flow_batch_size)
                batch_targets = {name: values[rows[batch]] for name, values in targets.items()}
                deformed = _deform_to_targets(
                    points[batch], whitened[batch], from_whitened[batch], batch_targets
                )
                result[rows[batch], :term_count], is_satisfied[rows[batch]] = deformed
                progress_counter(len(rows[batch]))
    return result, is_feasible, is_satisfied


@lru_cache(maxsize=1)
def _generate_clouds(
    packed_moments: bytes, term_count: int, model: FieldModel
) -> tuple[Floats, NDArray[np.bool_]]:
    """Return the pixel centres of the generated stones, at unit area about their centroids.

    Also returns which rows were matched. `packed_moments` holds the constants and errors as bytes,
    which are hashable, so that repeated edits of one stone (a slider's steps) hit the cache.
    """
    constants, errors = np.frombuffer(packed_moments).reshape(2, -1, term_count).copy()
    point_count = CLOUD_POINTS[model.ndim]
    request = SolverRequest.from_moments(constants, errors, point_count, model.ndim)
    result = solve_with_retries(request, model)
    scale = point_count ** (1 / model.ndim)
    points = np.array([np.argwhere(mask) for mask in result.masks]) / scale
    return points - points.mean(axis=1, keepdims=True), result.is_matched


def _deform_to_targets(
    points: Floats, whitened: Floats, from_whitened: Floats, targets: Targets
) -> tuple[Floats, NDArray[np.bool_]]:
    ndim, weights = points.shape[-1], np.full(points.shape[:2], 1 / points.shape[1])
    cloud_moments = compute_cloud_moments(
        points, weights, algebra.get_order(ndim, whitened.shape[1])
    )
    start = np.where(np.isnan(whitened), cloud_moments, whitened)
    moments, is_satisfied = deform_clouds(
        points, start, EditConstraints(start, from_whitened, targets)
    )
    moments[:, : ndim + 1] = np.eye(1, ndim + 1)
    return algebra.transform_moments(moments, from_whitened), is_satisfied
