"""One run of a study: edit the stones, pack them, summarise the pack and simulate it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import torch

from napari_aggregen._core.exceptions import USER_ERRORS, suppress_thread_warnings
from napari_aggregen.descriptors.aggregate_properties import REQUIRED_INDICES
from napari_aggregen.descriptors.api import measure
from napari_aggregen.descriptors.derived import HARMONIC_COLUMNS, RATIO_COLUMNS
from napari_aggregen.descriptors.indices.api import measure_shape_indices
from napari_aggregen.descriptors.surface_targets import SURFACE_COLUMNS
from napari_aggregen.generation.edit import edit
from napari_aggregen.generation.presets import resolve_preset
from napari_aggregen.homogenization.api import homogenize_diffusion, homogenize_elasticity
from napari_aggregen.mesostructure.packing.config import PackingConfig
from napari_aggregen.mesostructure.pipeline import pack_stones
from napari_aggregen.mesostructure.report import FRACTION_TOLERANCE, POROSITY_TOLERANCE
from napari_aggregen.mesostructure.structure import Mesostructure
from napari_aggregen.mesostructure.summary import summarize_specimen
from napari_aggregen.models.base import Model
from napari_aggregen.parameter_study.store import Outcome

ProgressCallback = Callable[[int, int], None]
_MEASURED_DESCRIPTORS = *RATIO_COLUMNS[3], *HARMONIC_COLUMNS, *SURFACE_COLUMNS


@dataclass(frozen=True, eq=False)
class RunInputs:
    """The large arguments, which many runs share."""

    stones: pd.DataFrame | str
    model: Model | None
    clustering: Any


@dataclass(frozen=True)
class RunSettings:
    """The other arguments."""

    config: PackingConfig
    descriptors: dict[str, float]
    simulations: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The arguments of the `homogenize_*` function of each property."""


def execute_run(
    settings: RunSettings, device: str, on_progress: ProgressCallback, inputs: RunInputs
) -> Outcome:
    """Return the results of a run. An exception becomes the outcome's `reason`."""
    # Runs are parallel already, and sums depend on the thread count in their last digits.
    torch.set_num_threads(1)
    outcome, options = Outcome(), {"device": device, "progress": on_progress}
    with suppress_thread_warnings() as warnings:
        try:
            structure = _pack_edited_stones(settings, inputs, options)
            outcome.results |= _summarize_pack(structure, settings.descriptors, on_progress)
            outcome.note = _check_report(structure)
            for name, arguments in settings.simulations.items():
                outcome.results |= _SIMULATIONS[name](structure, **arguments, **options)
        except Exception as error:
            outcome.reason = describe_error(error)
    outcome.note = " ".join([*map(str, warnings), outcome.note]).strip()
    return outcome


def describe_error(error: BaseException) -> str:
    """Return the `reason` of a run that raised `error`."""
    is_clear = isinstance(error, USER_ERRORS) and str(error)
    return str(error) if is_clear else f"{type(error).__name__}: {error}"


def _pack_edited_stones(
    settings: RunSettings, inputs: RunInputs, options: dict[str, Any]
) -> Mesostructure:
    stones, options = inputs.stones, options | {"model": inputs.model}
    if settings.descriptors:
        arguments: dict[str, Any] = options | settings.descriptors
        stones = edit(resolve_preset(stones, settings.config.ndim), **arguments)
    return pack_stones(stones, settings.config, clustering=inputs.clustering, **options)


def _check_report(structure: Mesostructure) -> str:
    """Return the pack's shortfalls. Raise if it jammed, which would pass for an effect."""
    report = structure.report
    assert report is not None
    is_jammed = report.not_placed and report.target_fraction - report.fraction > FRACTION_TOLERANCE
    if is_jammed or report.target_porosity - report.porosity > POROSITY_TOLERANCE:
        raise ValueError(report.shortfalls())
    return report.shortfalls()


def _summarize_pack(
    structure: Mesostructure, descriptors: dict[str, float], progress: ProgressCallback
) -> dict[str, float]:
    """Return the pack's summary, and the median of each edited shape descriptor as packed."""
    names = [*REQUIRED_INDICES[structure.labels.ndim], *descriptors.keys() & SURFACE_COLUMNS]
    indices = measure_shape_indices(structure, indices=names, progress=progress)
    table = measure(structure, order=4, progress=progress).join(indices[names])
    summary = summarize_specimen(structure, table=table, progress=progress)
    medians = {
        f"measured_{name}": table[name].dropna().median()
        for name in _MEASURED_DESCRIPTORS
        if name in descriptors
    }
    return {str(name): float(value) for name, value in (summary.to_dict() | medians).items()}


def _compute_stiffness(structure: Mesostructure, **options: Any) -> dict[str, float]:
    result = homogenize_elasticity(structure, **options)
    return {
        "youngs_modulus": float(result.youngs_modulus),
        "poisson_ratio": float(result.poisson_ratio),
        **{f"youngs_modulus_{axis}": float(v) for axis, v in result.directional_moduli.items()},
    }


def _compute_diffusivity(structure: Mesostructure, **options: Any) -> dict[str, float]:
    result = homogenize_diffusion(structure, **options)
    diagonal = zip("xyz", np.diag(result.tensor).tolist(), strict=False)
    return {
        "diffusivity": float(result.diffusivity),
        "tortuosity": float(result.tortuosity),
        **{f"diffusivity_{axis}": value for axis, value in diagonal},
    }


_SIMULATIONS: dict[str, Callable[..., dict[str, float]]] = {
    "stiffness": _compute_stiffness,
    "diffusivity": _compute_diffusivity,
}
