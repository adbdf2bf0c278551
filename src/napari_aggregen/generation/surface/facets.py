"""The displacement that turns a stone into a polytope, with sharp corners and flat faces."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_aggregen._core.jit import compile_kernel
from napari_aggregen._core.typing import Floats
from napari_aggregen.generation.surface.band import OutlineBand, Values

_CANDIDATE_COUNT, _MAX_SAMPLE_COUNT = {2: 64, 3: 192}, 384
_MAX_GAP = {2: 0.08, 3: 0.12}
"""The root mean square gap between the polytope and the convex hull, in standard deviations."""
_GAP_FACTORS = 1.0, 1.6, 1.25, 2.0
"""By seed. Fewer faces fit less well, but meet at sharper corners."""
_MAX_FACE_COUNT = 40
_MAX_FILLED_DEPTH = 0.06
"""A shallower concavity becomes part of a face, and a deeper one is kept. In radii."""


def compute_facet_displacement(
    band: OutlineBand, blur_index: int, stretch: Floats, seed: int
) -> Values:
    """Return the field of a polytope that encloses the stone, minus the stone's own.

    The candidate faces have the normals of the band's blur `blur_index`. They are selected after
    undoing the linear map `stretch`, so that the tips of a long stone get faces too.
    """
    points = band.surface_points
    ndim, samples = len(points), _sample_indices(points.shape[1], seed)
    normals = band.compute_normals(blur_index, band.surface[samples[: _CANDIDATE_COUNT[ndim]]])
    heights = normals @ points
    offsets = heights.max(axis=1, keepdims=True)
    gaps = offsets - heights
    costs = gaps.take(samples, axis=1)
    costs /= np.sqrt(np.square(normals @ stretch).sum(axis=1, keepdims=True) + 1e-24, dtype="f4")
    costs -= costs.min(axis=0)
    max_gap = _MAX_GAP[ndim] * _GAP_FACTORS[seed % len(_GAP_FACTORS)]
    faces = np.empty(_MAX_FACE_COUNT, np.int64)
    faces = faces[: _select_faces(costs**2, max_gap**2, np.empty_like(costs[0]), faces)]

    displacement = (offsets[faces] - normals[faces] @ band.points).min(axis=0) - band.distances
    # Inside a concavity, the outline moves in parallel, as far as its rim does.
    depths = gaps.min(axis=0) / _MAX_FILLED_DEPTH
    parallel = gaps[faces].min(axis=0) - _MAX_FILLED_DEPTH * (depths - np.tanh(depths))
    weights = 1 - np.exp(-((depths / 1.5) ** 2))
    displacement += weights[band.nearest] * (parallel[band.nearest] - displacement)
    return np.asarray(displacement)


@lru_cache(maxsize=2048)
def _sample_indices(point_count: int, seed: int) -> NDArray[np.int64]:
    return np.random.default_rng(seed).permutation(point_count)[:_MAX_SAMPLE_COUNT].copy()


@compile_kernel(fastmath=True)
def _select_faces(costs: Any, max_cost: float, remaining: Any, faces: Any) -> int:
    """Write to `faces` few rows of `costs` (planes, samples) whose minimum has a low mean.

    The first pass adds faces until that mean is at most `max_cost`. The second selects each face
    again, given all the others. Returns the face count. `remaining` is a buffer for one row.
    """
    face_count = slot = 0
    is_adding = True
    while is_adding or slot < face_count:
        for sample in range(len(remaining)):
            remaining[sample] = 1
        for other in range(face_count):
            for sample in range(len(remaining) if other != slot else 0):
                remaining[sample] = min(remaining[sample], costs[faces[other], sample])
        best_total = np.float32(0)
        for plane in range(len(costs)):
            total = np.float32(0)
            for sample in range(len(remaining)):
                total += min(remaining[sample], costs[plane, sample])
            if total < best_total or not plane:
                best_total, faces[slot] = total, plane
        slot += 1
        if is_adding:
            face_count = slot
            if best_total <= max_cost * len(remaining) or face_count == len(faces):
                is_adding, slot = False, 0
    return face_count
