"""Distributes a population's roundness and roughness over sampled stones.

A sampled stone is a blend of two others, so its outline can be far from the values of either. Each
pair of values goes to a stone that nearly has it already. That is a permutation, so it preserves
the distribution of the pairs.
"""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from napari_aggregen._core.typing import Floats
from napari_aggregen.descriptors import algebra
from napari_aggregen.generation.solver.request import SolverRequest
from napari_aggregen.generation.surface.deformer import VALUE_OFFSETS
from napari_aggregen.generation.surface.refine import refine_surfaces
from napari_aggregen.generation.templates import REFINED_PIXELS, solve_request
from napari_aggregen.models.loading import ModelLike

_BATCH_ROWS = 512
"""The stones that exchange values. An assignment takes up to cubic time in this."""
_FORM_WEIGHT = 0.15
"""The cost of a standard deviation in size or in an axis ratio, as a squared log of a value."""
_UNRESOLVED_COST = 1e3
"""For a value on a stone with too few pixels to have it."""


def match_surface_values(
    values: Floats,
    area: Floats,
    constants: Floats,
    spacing: Floats,
    model: ModelLike,
    device: str | torch.device,
    progress_counter: Callable[[int], None],
) -> Floats:
    """Return the rows of `values` (stones, 2), exchanged among stones of similar size and form.

    The stones are in random order, and `spacing` is NaN where it is unknown. The other parameters
    are those of `generate_templates`.
    """
    ndim, matched = spacing.shape[1], values.copy()
    pixel_counts = np.fmin(np.rint(area / spacing.prod(axis=1)), REFINED_PIXELS[ndim]).clip(1)
    spacing = np.nan_to_num(spacing, nan=1.0)
    request = SolverRequest(
        pixel_counts.astype(np.int64),
        np.zeros_like(spacing),
        constants,
        np.zeros_like(constants),
        spacing,
    )
    log_ratios = np.diff(np.log(algebra.compute_principal_axes(constants, ndim)[0]), axis=1)
    forms = np.column_stack([np.log(area / spacing.prod(axis=1)), log_ratios])
    forms /= forms.std(axis=0) + 1e-9
    for rows in np.array_split(np.arange(len(values)), -(-len(values) // _BATCH_ROWS)):
        result = solve_request(request[rows], model, device, progress_counter)
        no_targets = np.full((len(rows), 2), np.nan)  # so the masks are only measured
        own_values = refine_surfaces(result, request[rows], no_targets, lambda _: None)
        matched[rows] = values[rows[_assign_values(own_values, values[rows], forms[rows])]]
    return matched


def _assign_values(own_values: Floats, values: Floats, forms: Floats) -> NDArray[np.intp]:
    """Return, for each stone, the row of `values` that the assignment of least cost gives it."""
    residuals = np.log(own_values + VALUE_OFFSETS)[:, None] - np.log(values + VALUE_OFFSETS)
    costs = np.where(np.isnan(values), 0, np.nan_to_num(residuals**2, nan=_UNRESOLVED_COST))
    distances = np.square(forms[:, None] - forms).sum(axis=2)
    return np.asarray(linear_sum_assignment(costs.sum(axis=2) + _FORM_WEIGHT * distances)[1])
