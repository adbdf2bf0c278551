"""Measures the sections in labelled slices, and the specimen that contains them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil, prod
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from napari_aggregen._core.exceptions import FusedStonesWarning, emit_warning
from napari_aggregen._core.grid import Grid
from napari_aggregen._core.scan import MAX_IMAGE_PIXELS, Scan, as_scan, resolve_stone_source
from napari_aggregen._core.typing import Floats
from napari_aggregen._core.units import is_length
from napari_aggregen.descriptors.api import measure_scan
from napari_aggregen.descriptors.derived import UNIT_BALL_SIZE
from napari_aggregen.descriptors.identify import LabeledRuns
from napari_aggregen.descriptors.labeling import LabelKind
from napari_aggregen.descriptors.population import get_fusion_hint
from napari_aggregen.descriptors.specimen_extent import estimate_stack_mask
from napari_aggregen.descriptors.specimen_input import apply_specimen_arguments, is_full_specimen
from napari_aggregen.descriptors.surface import find_surface_runs
from napari_aggregen.stereology.orientation import measure_depth_ratio

MIN_SHAPE_PIXELS = 30
"""The elongation of a smaller section is dominated by pixelation, and is ignored."""
_MIN_SECTION_PIXELS = 3.5
_STACK_PIXEL_BUDGET, _STACK_SLICE_RANGE = 2**25, (8, 256)
"""A larger stack is read at evenly spaced slices. Those between them add little information."""
_SAMPLE_SIDE = 120
"""Each slice is sampled on a square grid of this many points per axis."""
_MOMENT_ORDER = 3
_COLUMNS = ["area", "diameter", "elongation", "orientation", "triangularity", "touches_border"]


@dataclass(frozen=True)
class SectionSet:
    """The sections of one or more slices, in one unit."""

    table: pd.DataFrame
    """Columns of `measure`, `compactness`, `image_index`, and `x` and `y` from 0 to 1."""
    stone_samples: NDArray[np.bool_]
    """Shape (slices, side, side): which points of a regular grid lie in a stone."""
    specimen_samples: NDArray[np.bool_]
    """The same for the specimen."""
    image_sizes: Floats
    """Shape (slices, 2): the height and width."""
    specimen_area: float
    pixel_area: float
    """The largest among the images."""
    unit: str
    has_cut_surface: bool
    """Whether a surface within an image cuts stones."""
    margin_area: float
    """The area that counts as air only because it is an empty margin around the stones."""
    depth_ratios: tuple[float, ...]
    """From `measure_depth_ratio`, per stack that has one."""
    min_diameter: float = 0
    """The resolution limit. `table` has no smaller sections."""

    @cached_property
    def shapes(self) -> pd.DataFrame:
        """The rows whose shape is measurable: uncut, and of `MIN_SHAPE_PIXELS` or more."""
        is_resolved = self.table["area"] >= MIN_SHAPE_PIXELS * self.pixel_area
        return self.table[is_resolved & ~self.table["touches_border"]]

    @cached_property
    def independent_fraction(self) -> float:
        """The variance of the mean of independent slices, relative to that of these slices."""
        counts = self.specimen_samples.sum(axis=0)
        fraction = self.stone_samples.sum() / max(counts.sum(), 1)
        deviations = self.stone_samples.sum(axis=0) - fraction * counts
        variance_ratio = (deviations**2).sum() / max(counts.sum() * fraction * (1 - fraction), 1e-9)
        return float(1 / np.clip(variance_ratio, 1, len(self.image_sizes)))


def compute_compactness(variances: Floats, covariance: Floats) -> Floats:
    """Return the area relative to that of the moment ellipse, from second moments at unit area."""
    determinant = (variances[0] * variances[1] - covariance**2).clip(1 / 200)
    return 1 / (4 * np.pi * np.sqrt(determinant))


def resolve_scans(
    slices: Any, spacing: ArrayLike | None, unit: str | None, kind: LabelKind, specimen: Any
) -> list[tuple[Scan, LabelKind, bool]]:
    """Return each image in one unit, its kind, and whether the specimen is known to fill it."""
    if isinstance(slices, pd.DataFrame):
        raise TypeError(
            "slices must be label images, got a table, which lacks the specimen's extent. Pass "
            "the images that the table was measured on."
        )
    sources = list(slices) if isinstance(slices, list | tuple) else [slices]
    if not sources:
        raise ValueError("slices is empty. Pass a label image, a stack or a list of them.")
    specimens = list(specimen) if isinstance(specimen, list | tuple) else [specimen] * len(sources)
    if len(specimens) != len(sources):
        raise ValueError(
            f"specimen has {len(specimens)} masks, but slices has {len(sources)} images. Pass one "
            "mask per image, or one for all."
        )
    scans: list[tuple[Scan, LabelKind, bool]] = []
    for index, (source, extent) in enumerate(zip(sources, specimens, strict=True)):
        source, source_kind = resolve_stone_source(source, kind)
        scan = as_scan(source, spacing, unit, stack=True)
        if scans and scan.unit != (first_unit := scans[0][0].unit):
            if not (is_length(scan.unit) and is_length(first_unit)):
                raise ValueError(
                    f"slices[0] is in {first_unit}, but slices[{index}] is in {scan.unit}. "
                    "Calibrate every image, or pass spacing= and unit= for all."
                )
            scan = replace(scan, grid=scan.grid.convert(first_unit))
        scan = apply_specimen_arguments(scan, extent, None)
        scans.append((scan, source_kind, is_full_specimen(extent)))
    return scans


def measure_sections(
    scans: list[tuple[Scan, LabelKind, bool]], progress_counter: Callable[[int], None]
) -> SectionSet:
    """Measure the result of `resolve_scans`, and count each image on `progress_counter`."""
    parts = []
    for scan, kind, is_full in scans:
        parts.append(_measure_stack(scan, kind, is_full))
        progress_counter(1)
    tables = [part.table.assign(image_index=index) for index, part in enumerate(parts)]
    return SectionSet(
        pd.concat(tables, ignore_index=True),
        np.concatenate([part.stone_samples for part in parts]),
        np.concatenate([part.specimen_samples for part in parts]),
        np.concatenate([part.image_sizes for part in parts]),
        sum(part.specimen_area for part in parts),
        max(part.pixel_area for part in parts),
        parts[0].unit,
        any(part.has_cut_surface for part in parts),
        sum(part.margin_area for part in parts),
        tuple(ratio for part in parts for ratio in part.depth_ratios),
    )


def select_resolved_sections(
    sections: SectionSet, min_size: float, rng: np.random.Generator
) -> SectionSet:
    """Drop the sections below `min_size`, the pixel limit, or the segmentation's own limit."""
    table, pixel_area = sections.table, sections.pixel_area
    min_area = max(UNIT_BALL_SIZE[2] * min_size**2, _MIN_SECTION_PIXELS * pixel_area)
    if len(whole_areas := table["area"][~table["touches_border"]]):
        min_area = max(min_area, whole_areas.quantile(0.01, "lower") - pixel_area / 2)
    # Whole pixel counts would alias with the size classes.
    areas = table["area"] + pixel_area * rng.uniform(-0.5, 0.5, len(table))
    table = table.assign(diameter=np.sqrt(areas.clip(0) / UNIT_BALL_SIZE[2]))[areas >= min_area]
    return replace(sections, table=table, min_diameter=(min_area / UNIT_BALL_SIZE[2]) ** 0.5)


def _select_slices(scan: Scan) -> Scan:
    """Return evenly spaced slices of a stack, or a 2D image, without a layer."""
    if scan.ndim == 2:
        return replace(scan, layer=None)
    count = np.clip(_STACK_PIXEL_BUDGET // max(prod(scan.shape[1:]), 1), *_STACK_SLICE_RANGE)
    step = max(ceil(scan.shape[0] / count), 1)
    key = slice((scan.shape[0] - 1) % step // 2, None, step)
    distance = np.nan if scan.gaps else scan.spacing[0] * step
    grid, outside = Grid((distance, *scan.spacing[1:]), scan.unit), scan.outside
    return Scan(scan.data[key], grid, periodic=scan.periodic, outside=outside and outside[key])


def _measure_stack(source: Scan, kind: LabelKind, is_full: bool) -> SectionSet:
    scan = _select_slices(source)
    if not prod(scan.shape):
        raise ValueError(f"slices has an image of shape {scan.shape}, without pixels. Omit it.")
    scan = replace(scan, data=scan.read())
    table, is_mask, stones = measure_scan(
        scan, _MOMENT_ORDER, kind, True, False, MAX_IMAGE_PIXELS, is_full=True
    )
    assert stones is not None
    if hint := get_fusion_hint(table, is_mask):
        emit_warning(hint, FusedStonesWarning, stacklevel=4)
    shape, spacing = np.array(scan.shape[-2:]), np.array(scan.spacing[-2:])
    solid = stones.paint(np.ones(len(stones), bool)).reshape(-1, *shape)
    inside, has_cut_surface = np.broadcast_to(True, solid.shape), False
    if scan.outside is not None:
        inside = solid | ~scan.outside.read_air().reshape(solid.shape)
        has_cut_surface = bool(scan.outside.read().any())
    elif not (is_full or scan.periodic) and len(table):
        section, has_cut_surface = estimate_stack_mask(solid, spacing, len(table))
        inside = np.broadcast_to(section, solid.shape)
        if has_cut_surface:
            table["touches_border"] |= _find_cut_rows(stones, np.broadcast_to(~section, scan.shape))
    moments = table[["eta_2_0", "eta_0_2", "eta_1_1"]].to_numpy().T
    positions = (table[["centroid_y", "centroid_x"]].to_numpy() / spacing + 0.5) / shape % 1
    table = table[_COLUMNS].assign(
        compactness=compute_compactness(moments[:2], moments[2]),
        y=positions[:, 0],
        x=positions[:, 1],
    )
    rows, columns = ((np.arange(_SAMPLE_SIDE) + 0.5) / _SAMPLE_SIDE * shape[:, None]).astype(int)
    # An uncalibrated stack may hold slices at any distance.
    is_volume = scan.ndim == 3 and source.grid.is_calibrated and scan.grid.is_complete
    depth_ratio = measure_depth_ratio(solid, inside, scan.spacing) if is_volume else None
    return SectionSet(
        table,
        solid[:, rows[:, None], columns],
        inside[:, rows[:, None], columns],
        np.tile(shape * spacing, (len(solid), 1)),
        float(np.count_nonzero(inside) * spacing.prod()),
        float(spacing.prod()),
        scan.unit,
        has_cut_surface,
        float(np.count_nonzero(~inside) * spacing.prod()) if scan.outside is None else 0,
        () if depth_ratio is None else (depth_ratio,),
    )


def _find_cut_rows(stones: LabeledRuns, outside: NDArray[np.bool_]) -> NDArray[np.bool_]:
    is_near = find_surface_runs(stones.runs, outside)
    return np.isin(np.arange(len(stones)), stones.run_to_stone[is_near])
