"""Mask generation with a field network, whose output the solver projects onto the moments."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from napari_aggregen._core.typing import Floats
from napari_aggregen.descriptors.descriptor_arrays import DescriptorArrays
from napari_aggregen.descriptors.table import STATUS_NEAREST, STATUS_OK, STATUS_UNCORRECTED
from napari_aggregen.generation.generators.base import GeneratorOutput, MaskGenerator
from napari_aggregen.generation.solver.enlargement import close_slits
from napari_aggregen.generation.solver.request import SolverRequest
from napari_aggregen.generation.solver.retries import (
    DEFAULT_ATTEMPTS,
    UNPROJECTED_ATTEMPTS,
    solve_with_retries,
)
from napari_aggregen.models.field import FieldModel

_UNMATCHED_STATUS = f"{STATUS_NEAREST}: no one-piece stone was found with these moments"


class FieldGenerator(MaskGenerator[FieldModel]):
    """Generates connected masks of the exact area."""

    supports_projection = True
    failure_reason = "have moments that no connected stone matches, and got the nearest shape"

    def generate_masks(
        self,
        request: SolverRequest,
        stones: DescriptorArrays,
        area: Floats,
        *,
        project: bool,
        progress_counter: Callable[[int], None],
    ) -> GeneratorOutput:
        """Run the solver. A row fails if the projection does not match its moments."""
        attempts = DEFAULT_ATTEMPTS if project else UNPROJECTED_ATTEMPTS
        result = solve_with_retries(request, self.model, progress_counter, attempts)
        if project:
            source_sizes = stones.spacing / stones.area[:, None] ** (1 / request.ndim)
            close_slits(result, request, source_sizes, self.model, lambda: progress_counter(0))
        is_failed = ~result.is_matched & project
        status = np.where(
            is_failed, _UNMATCHED_STATUS, STATUS_OK if project else STATUS_UNCORRECTED
        )
        return GeneratorOutput(result, request.pixel_counts, status, is_failed)

    def find_generatable_rows(self, table: pd.DataFrame, factor: float) -> NDArray[np.bool_]:
        """Accept every row, since the field is independent of size."""
        return np.ones(len(table), bool)

    def get_field_model(self) -> FieldModel:
        """Return the model itself."""
        return self.model
