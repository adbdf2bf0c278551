"""The steps of a pack: resolve the defaults, generate shapes, place them, and measure."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from napari_aggregen._core.grid import DEFAULT_UNIT
from napari_aggregen._core.progress import Progress, track_progress
from napari_aggregen._core.typing import Floats, Integers
from napari_aggregen._core.units import PIXEL_UNIT
from napari_aggregen.descriptors.derived import compute_derived_descriptors
from napari_aggregen.descriptors.descriptor_arrays import DescriptorArrays, parse_table
from napari_aggregen.descriptors.population import grading_curve
from napari_aggregen.descriptors.surface_targets import read_surface_targets
from napari_aggregen.descriptors.table import SIZE_COLUMN
from napari_aggregen.generation.presets import resolve_preset
from napari_aggregen.generation.templates import (
    generate_refined_masks,
    generate_templates,
    sample_stratified,
    select_complete_rows,
    select_resolved_rows,
)
from napari_aggregen.mesostructure.clustering.matching import ClusteringTarget, match_clustering
from napari_aggregen.mesostructure.domain import Domain
from napari_aggregen.mesostructure.grading import Grading
from napari_aggregen.mesostructure.matrix import place_pores, rasterize_pack
from napari_aggregen.mesostructure.packing import validation
from napari_aggregen.mesostructure.packing.config import MAX_SHAPE_COUNT, PackingConfig
from napari_aggregen.mesostructure.packing.implicit_shape import (
    ImplicitShape,
    convert_refined_masks,
    convert_templates,
    sample_rotations,
)
from napari_aggregen.mesostructure.packing.metrics import measure_particles, measure_smallest_gap
from napari_aggregen.mesostructure.packing.placement import Packer, PackingAttempt
from napari_aggregen.mesostructure.packing.plan import Plan, estimate_stone_count, plan_stones
from napari_aggregen.mesostructure.packing.source_rows import (
    add_coarse_rows,
    compute_size_limits,
    sample_measured_rotations,
)
from napari_aggregen.mesostructure.phases import Phase
from napari_aggregen.mesostructure.report import Report, compare_grading
from napari_aggregen.mesostructure.sieve_table import sieve_table
from napari_aggregen.mesostructure.structure import Mesostructure
from napari_aggregen.models.loading import ModelLike

_MIN_SHAPE_COUNT, _STONES_PER_SHAPE = {2: 96, 3: 32}, {2: 6, 3: 50}
_PROGRESS_STEPS = 1000
_DEFAULT_PORE_PIXELS = 3, 4
"""The default minimum pore diameter, and the lower bound of the default maximum."""


@dataclass(frozen=True)
class _Target:
    """A configuration with the defaults that depend on the table resolved."""

    config: PackingConfig
    domain: Domain
    grading: Grading
    pore_sizes: tuple[float, float]
    clustering: ClusteringTarget | None = None

    @property
    def pixel_count(self) -> int:
        """The target pixel count of all stones."""
        return round(self.config.fraction * self.domain.pixel_count)


@dataclass(frozen=True)
class _ShapeRows:
    """The rows that supply the shapes, from the coarsest."""

    indices: Integers
    unit_areas: Floats
    """The pixel counts at a sieve size of 1."""
    size_limits: Floats
    """The maximum sieve sizes of the stones that may take the shapes."""

    def create_plan(self, target: _Target, pixel_count: int) -> Plan:
        """Return stones of these shapes and of the target's grading."""
        ndim = target.domain.ndim
        return plan_stones(target.grading, pixel_count, self.unit_areas, ndim, self.size_limits)


def pack_stones(
    table: pd.DataFrame | str,
    config: PackingConfig,
    model: ModelLike = None,
    device: str | torch.device = "auto",
    progress: Progress = True,
    clustering: Any = None,
) -> Mesostructure:
    """Pack stones as `pack` does, but without a warning if the target is not met.

    Parameters
    ----------
    table : pandas.DataFrame or str
        A descriptor table, or the name of a preset.
    config : PackingConfig
        The specimen and its targets.
    model, device, progress, clustering
        As in `pack`.

    Returns
    -------
    Mesostructure
        With a `report`.
    """
    stones, surface_targets, is_complete, target = _resolve_arguments(table, config, clustering)
    domain, rng, is_preset = (
        target.domain,
        np.random.default_rng(config.seed),
        isinstance(table, str),
    )
    shape_rows = _select_shape_rows(target, stones, is_complete, is_preset, rng)
    rows = shape_rows.indices
    shapes = _create_shapes(stones, rows, surface_targets[rows], model, device, progress)
    if config.orientation == "measured":
        rotations = sample_measured_rotations(stones, is_complete, rng)
    else:
        rotations = sample_rotations(domain.ndim, config.orientation, config.spread, rng)
    attempt, pore_runs = _place_stones_and_pores(
        target, shapes, shape_rows, rotations, rng, progress
    )

    rasterized_itz, interface_thickness = domain.split_itz(config.itz)
    labels, phases = rasterize_pack(domain, attempt.runs, pore_runs, rasterized_itz)
    origins = np.array(
        [runs[:, 3 - domain.ndim : 3].min(axis=0) for runs in attempt.runs], np.int64
    )
    return Mesostructure(
        labels,
        phases,
        domain,
        _create_report(target, attempt, shape_rows, labels, phases),
        origins.reshape(-1, domain.ndim) % domain.shape,
        stones.labels[rows[attempt.shape_indices]],
        interface_thickness,
        wall_mask=domain.compute_wall_mask(),
    )


def validate_pack(table: pd.DataFrame | str, config: PackingConfig, clustering: Any) -> None:
    """Raise as `pack_stones` does for invalid arguments, without generating or placing stones."""
    stones, _, is_complete, target = _resolve_arguments(table, config, clustering)
    rng = np.random.default_rng(config.seed)
    _select_shape_rows(target, stones, is_complete, isinstance(table, str), rng)


def _resolve_arguments(
    table: pd.DataFrame | str, config: PackingConfig, clustering: Any
) -> tuple[DescriptorArrays, Floats, NDArray[np.bool_], _Target]:
    """Return the stones, their surface targets, which rows are complete, and the pack's target."""
    if isinstance(table, str) and config.orientation == "measured":
        raise ValueError(
            f"orientation='measured' needs a table of measured stones, but table={table!r} is a "
            "preset. Pass an angle, or None for random."
        )
    table = resolve_preset(table, config.ndim)
    stones, surface_targets = parse_table(table), read_surface_targets(table)
    validation.validate_stones(stones, config.ndim)
    is_complete = select_complete_rows(table)
    target = _resolve_target(config, table[is_complete], config.unit or _infer_unit(stones))
    if clustering is not None:
        validation.validate_clustered_gap(config.gap)
        measured = ClusteringTarget.from_specimen(clustering, target.domain, target.grading)
        target = replace(target, clustering=measured)
    return stones, surface_targets, is_complete, target


def _infer_unit(stones: DescriptorArrays) -> str:
    units = set(stones.units) - {PIXEL_UNIT}
    if len(units) > 1:
        raise ValueError(
            f"The table's rows have different units ({', '.join(sorted(units))}). Pass unit=, the "
            "unit of the pack's lengths."
        )
    return units.pop() if units else DEFAULT_UNIT


def _resolve_target(config: PackingConfig, complete_rows: pd.DataFrame, unit: str) -> _Target:
    domain, max_spacing = config.create_domain(unit), max(config.spacing)
    if config.grading is not None:
        grading = config.grading.to_grading().in_unit(domain.grid.unit)
    else:
        grading = sieve_table(grading_curve(complete_rows)).in_unit(domain.grid.unit)
    min_size = validation.MIN_DIAMETER_PIXELS * max_spacing
    if (config.grading is None or grading.is_estimated) and min_size < grading.largest:
        grading = grading.between(min_size)
    validation.validate_resolution_and_size(grading, domain, config)
    low, high = (pixels * max_spacing for pixels in _DEFAULT_PORE_PIXELS)
    low, high = config.pore_sizes or (low, max(grading.smallest, high))
    pore_sizes = low, max(high, low * (1 + 1e-6))  # a grading needs a range
    if config.porosity:
        validation.validate_pores(pore_sizes, config.porosity, domain)
    return _Target(config, domain, grading, pore_sizes)


def _select_shape_rows(
    target: _Target,
    stones: DescriptorArrays,
    is_complete: NDArray[np.bool_],
    is_preset: bool,
    rng: np.random.Generator,
) -> _ShapeRows:
    ndim, rows = target.domain.ndim, select_resolved_rows(stones, is_complete)
    sieve_sizes = compute_derived_descriptors(stones.area, stones.constants, ndim)["sieve_size"]
    unit_areas = stones.area / sieve_sizes**ndim / prod(target.domain.spacing)
    stone_count = validation.validate_count(
        estimate_stone_count(target.grading, target.pixel_count, unit_areas[rows].mean(), ndim),
        "stones",
    )
    shape_count = target.config.shapes or max(
        _MIN_SHAPE_COUNT[ndim], min(stone_count // _STONES_PER_SHAPE[ndim], MAX_SHAPE_COUNT)
    )
    shape_count = min(shape_count, len(rows), stone_count + 1)
    sample = rows[sample_stratified(unit_areas[rows], shape_count, rng)]

    def sort_rows(selected: Integers, limits: Floats) -> _ShapeRows:
        # The coarsest stones take the first shapes.
        selected = selected[np.argsort(-sieve_sizes[selected], kind="stable")]
        return _ShapeRows(selected, unit_areas[selected], limits[selected])

    unlimited = sort_rows(sample, np.full(len(sieve_sizes), np.inf))
    limits = compute_size_limits(stones, sieve_sizes, rows, target.domain.grid)
    # A preset's shapes are all resolved alike, whatever the sizes of its rows.
    if is_preset or limits[sample].min() >= target.grading.largest:
        return unlimited
    plan = unlimited.create_plan(target, target.pixel_count)
    planned_rows = unlimited.indices[plan.shape_indices]
    if (plan.pixel_counts <= (unit_areas * limits**ndim)[planned_rows]).all():
        return unlimited
    return sort_rows(add_coarse_rows(sample, rows, limits, rng), limits)


def _create_shapes(
    stones: DescriptorArrays,
    rows: Integers,
    surface_targets: Floats,
    model: ModelLike,
    device: str | torch.device,
    progress: Progress,
) -> list[ImplicitShape]:
    """Return the shape of each of `rows`, with its target roundness and roughness, if any."""
    has_target, shapes = np.isfinite(surface_targets).any(axis=1), np.empty(len(rows), object)
    plain_rows, refined_rows = rows[~has_target], rows[has_target]
    with track_progress(progress, len(rows) + len(refined_rows), "Shaping") as counter:
        if len(plain_rows):
            templates = generate_templates(stones, plain_rows, model, device, counter)
            shapes[~has_target] = convert_templates(templates, stones.constants[plain_rows])
        if len(refined_rows):
            refined = generate_refined_masks(
                stones, refined_rows, surface_targets[has_target], model, device, counter
            )
            shapes[has_target] = convert_refined_masks(refined)
    return list(shapes)


def _place_stones_and_pores(
    target: _Target,
    shapes: list[ImplicitShape],
    shape_rows: _ShapeRows,
    rotations: Iterator[Floats],
    rng: np.random.Generator,
    progress: Progress,
) -> tuple[PackingAttempt, list[Integers]]:
    config, domain = target.config, target.domain
    with track_progress(progress, _PROGRESS_STEPS, "Packing") as counter:

        def on_progress(fraction: float) -> None:
            if (step := int(_PROGRESS_STEPS * fraction)) != counter.completed_count:
                counter.set_completed(step)

        cover, allow_contact = config.wall_distance, target.clustering is not None
        packer = Packer(
            domain, config.gap, cover, shapes, rotations, rng, on_progress, allow_contact
        )
        create_plan = partial(shape_rows.create_plan, target)
        attempt = packer.find_densest_pack(create_plan, target.pixel_count)
        if target.clustering:
            attempt.runs = match_clustering(
                target.clustering, domain, cover, attempt.runs, rng, on_progress
            )
        pore_runs = []
        if config.porosity:
            pore_runs = place_pores(
                domain, target.pore_sizes, config.porosity, attempt.runs, rng, on_progress
            )
        on_progress(1)
    return attempt, pore_runs


def _create_report(
    target: _Target,
    attempt: PackingAttempt,
    shape_rows: _ShapeRows,
    labels: NDArray[np.int32],
    phases: NDArray[np.uint8],
) -> Report:
    config, domain, stone_count = target.config, target.domain, len(attempt.runs)
    particles = measure_particles(labels, stone_count, domain, order=2)
    sieve_sizes, areas = particles[["sieve_size", SIZE_COLUMN[domain.ndim]]].to_numpy().T
    planned_count = stone_count
    if attempt.pixel_count < target.pixel_count:
        planned_count = len(shape_rows.create_plan(target, target.pixel_count).pixel_counts)
    return Report(
        fraction=int(np.count_nonzero(labels)) / domain.pixel_count,
        target_fraction=config.fraction,
        grading=compare_grading(target.grading, sieve_sizes, areas),
        smallest_gap=measure_smallest_gap(labels, domain),
        stones=stone_count,
        not_placed=max(planned_count - stone_count, 0),
        porosity=int(np.count_nonzero(phases == Phase.PORE.value)) / domain.pixel_count,
        target_porosity=config.porosity,
        seed=config.seed,
        unit=domain.grid.unit,
    )
