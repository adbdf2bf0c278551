"""Templates: a table's stones normalised in size and stretch, as input to sampling and packing."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage

from napari_aggregen._core.typing import Floats
from napari_aggregen.descriptors import algebra
from napari_aggregen.descriptors.derived import compute_whitening_matrix
from napari_aggregen.descriptors.descriptor_arrays import DescriptorArrays
from napari_aggregen.descriptors.sums import sum_mask_moments
from napari_aggregen.generation.generators.factory import create_generator
from napari_aggregen.generation.solver.mask_batch import Masks
from napari_aggregen.generation.solver.request import SolverRequest
from napari_aggregen.generation.solver.retries import SolverResult, solve_with_retries
from napari_aggregen.generation.surface.refine import refine_surfaces
from napari_aggregen.models.devices import wrap_out_of_memory
from napari_aggregen.models.loading import ModelLike, resolve_model

TEMPLATE_PIXELS = {2: 3000, 3: 4000}
REFINED_PIXELS = {2: 5000, 3: 20_000}
_MIN_RESOLVED_PIXELS = {2: 100, 3: 500}
"""The outline of a smaller stone is dominated by pixelation."""
_MARGIN = 4


@dataclass(frozen=True)
class ShapeTemplates:
    """Masks on canvases of one shape, each with an isotropic covariance and without holes."""

    masks: Masks
    centroids: Floats
    """Shape (stones, ndim): the centroids, in pixels."""
    constants: Floats
    """As measured on the masks, to order 2."""


def is_complete(piece_counts: ArrayLike, touches_border: ArrayLike) -> NDArray[np.bool_]:
    """Return which stones are connected and do not touch the border. A NaN count passes."""
    return ~(np.greater(piece_counts, 1) | np.asarray(touches_border, bool))


def select_complete_rows(table: pd.DataFrame) -> NDArray[np.bool_]:
    """Return a mask of the rows that pass `is_complete`, or of all rows if none does."""
    columns = table.reindex(columns=["pieces", "touches_border"])
    piece_counts = pd.to_numeric(columns["pieces"], errors="coerce").to_numpy(
        float, na_value=np.nan
    )
    complete = is_complete(piece_counts, columns["touches_border"].isin([True]))
    return complete if complete.any() else ~complete


def select_resolved_rows(stones: DescriptorArrays, complete: NDArray[np.bool_]) -> NDArray[np.intp]:
    """Return the indices of the `complete` rows with enough pixels to resolve their shape.

    If there are fewer than two, return those of the 12 largest `complete` rows.
    """
    pixel_counts = stones.area / np.nan_to_num(stones.spacing.prod(axis=1), nan=1e-60)
    twelfth_largest = np.sort(pixel_counts[complete])[-12:][0]
    is_resolved = pixel_counts >= _MIN_RESOLVED_PIXELS[stones.ndim]
    return np.flatnonzero(
        complete
        & (is_resolved | (pixel_counts >= twelfth_largest) & ((complete & is_resolved).sum() < 2))
    )


def sample_stratified(keys: Floats, count: int, rng: np.random.Generator) -> NDArray[np.intp]:
    """Return `count` shuffled indices, stratified by the quantiles of `keys`."""
    ranks = ((np.arange(count) + rng.random()) * len(keys) / max(count, 1)).astype(np.intp)
    return rng.permutation(np.argsort(keys, kind="stable")[ranks])


def generate_templates(
    stones: DescriptorArrays,
    rows: NDArray[np.intp],
    model: ModelLike,
    device: str | torch.device,
    progress_counter: Callable[[int], None],
) -> ShapeTemplates:
    """Generate a template of about `TEMPLATE_PIXELS` pixels for each of `rows`.

    Parameters
    ----------
    stones : DescriptorArrays
        The parsed table.
    rows : ndarray of int
        Indices into `stones`.
    model, device
        As in `generate`. A model that does not support projection raises a `ValueError`.
    progress_counter : callable
        Called with the number of templates finished since the previous call.

    Returns
    -------
    ShapeTemplates
        In the order of `rows`.
    """
    ndim = stones.ndim
    constants, errors, _ = whiten_moments(stones.constants[rows], stones.errors[rows], ndim)
    request = SolverRequest.from_moments(constants, errors, TEMPLATE_PIXELS[ndim], ndim)
    result = solve_request(request, model, device, progress_counter)
    side = max(max(mask.shape) for mask in result.masks) + 2 * _MARGIN
    masks = np.zeros((len(rows), *[side] * ndim), bool)
    for canvas, mask in zip(masks, result.masks, strict=True):
        box = tuple(
            slice((side - mask_side) // 2, (side + mask_side) // 2) for mask_side in mask.shape
        )
        canvas[box] = ndimage.binary_fill_holes(mask)
    sums = sum_mask_moments(masks, 2)
    return ShapeTemplates(masks, sums.centroids, sums.compute_constants(request.spacing))


def generate_refined_masks(
    stones: DescriptorArrays,
    rows: NDArray[np.intp],
    targets: Floats,
    model: ModelLike,
    device: str | torch.device,
    progress_counter: Callable[[int], None],
) -> SolverResult:
    """Generate `rows` at `REFINED_PIXELS`, with the roundness and roughness `targets` (rows, 2).

    Both values change under a stretch, so these masks are not whitened as templates are. The other
    parameters are those of `generate_templates`. Each row counts as two steps of progress.
    """
    request = SolverRequest.from_moments(
        stones.constants[rows], stones.errors[rows], REFINED_PIXELS[stones.ndim], stones.ndim
    )
    result = solve_request(request, model, device, progress_counter)
    refine_surfaces(result, request, targets, progress_counter)
    return result


def solve_request(
    request: SolverRequest,
    model: ModelLike,
    device: str | torch.device,
    progress_counter: Callable[[int], None],
) -> SolverResult:
    """Return the masks of `request`. The other parameters are those of `generate_templates`."""
    with wrap_out_of_memory():
        network = resolve_model(model, device, request.ndim, request.pixel_counts)
        if not (generator := create_generator(network)).supports_projection:
            raise ValueError(
                f"model has architecture={network.architecture!r}, which cannot be used "
                "to sample or pack stones. Use the bundled model, or a 'field' model."
            )
        return solve_with_retries(request, generator.get_field_model(), progress_counter)


def whiten_moments(constants: Floats, errors: Floats, ndim: int) -> tuple[Floats, Floats, Floats]:
    """Return the constants and errors at isotropic covariance, and the whitening matrices."""
    whitening = compute_whitening_matrix(constants, ndim)
    if errors.any():
        maps = algebra.build_moment_transform(
            whitening, algebra.get_order(ndim, constants.shape[1])
        )
        errors = np.linalg.norm(maps * errors[:, None], axis=2)
    return algebra.transform_moments(constants, whitening), errors, whitening
