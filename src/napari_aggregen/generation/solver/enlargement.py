"""Closes the slits of stones that are generated on finer pixels than they were measured on.

Sums over pixel centres lack the variance within each pixel. Near an ellipse, no shape on a finer
grid has such moments, and the nearest one has slits. Sheppard's correction adds that variance. It
also moves the constants away from the row's, so only the stones with a hole get it.
"""

from collections.abc import Callable
from dataclasses import fields, replace

import numpy as np

from napari_aggregen._core.typing import Floats
from napari_aggregen.descriptors import algebra
from napari_aggregen.generation.solver.plausibility import has_hole
from napari_aggregen.generation.solver.request import SolverRequest
from napari_aggregen.generation.solver.retries import SolverResult, solve_with_retries
from napari_aggregen.models.field import FieldModel

_MIN_ENLARGEMENT = 1.1
_MAX_MAP_ELEMENTS = 2**22


def close_slits(
    result: SolverResult,
    request: SolverRequest,
    source_sizes: Floats,
    model: FieldModel,
    on_poll: Callable[[], None],
) -> None:
    """Replace in `result` each enlarged stone that has a hole, if its correction has none.

    `source_sizes` are the pixel sizes of the measurement at unit area, or NaN if unknown.
    """
    output_sizes = request.compute_normalized_spacing()
    is_enlarged = (source_sizes > _MIN_ENLARGEMENT * output_sizes).any(axis=1)
    candidates = np.flatnonzero(is_enlarged & result.is_matched)
    widths = np.sqrt((source_sizes**2 - output_sizes**2).clip(0))
    batch_size = _MAX_MAP_ELEMENTS // request.constants.shape[1] ** 2
    for batch in np.split(candidates, range(batch_size, len(candidates), batch_size)):
        on_poll()
        if not (rows := [row for row in batch if has_hole(result.masks[row])]):
            continue
        blurred = _blur_request(request[rows], widths[rows])
        corrected = solve_with_retries(blurred, model, lambda _: on_poll())
        for index in np.flatnonzero(corrected.is_matched):
            if not has_hole(corrected.masks[index]):
                for field in fields(result):
                    getattr(result, field.name)[rows[index]] = getattr(corrected, field.name)[index]


def _blur_request(request: SolverRequest, widths: Floats) -> SolverRequest:
    """Convolve each stone with a box of its row of `widths`."""
    order = algebra.get_order(request.ndim, request.constants.shape[1])
    boxes = algebra.compute_box_moments(widths.T, order)
    maps = algebra.combine_axis_maps(list(algebra.build_convolution_map(boxes)))
    blurred = (maps @ np.nan_to_num(request.constants)[..., None])[..., 0]
    return replace(request, constants=np.where(np.isnan(request.constants), np.nan, blurred))
