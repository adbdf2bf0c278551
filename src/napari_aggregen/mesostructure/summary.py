"""`summarize_specimen`: the figures that a paper reports of a specimen."""

from dataclasses import replace
from math import prod
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from napari_aggregen._core.exceptions import FusedStonesWarning, emit_warning
from napari_aggregen._core.progress import Progress
from napari_aggregen._core.scan import MAX_IMAGE_PIXELS, Scan, as_scan, resolve_stone_source
from napari_aggregen.descriptors.aggregate_properties import (
    REQUIRED_INDICES,
    compute_aggregate_properties,
)
from napari_aggregen.descriptors.api import build_scan_table, measure
from napari_aggregen.descriptors.blocks import split_into_blocks
from napari_aggregen.descriptors.identify import LabeledRuns
from napari_aggregen.descriptors.indices.api import build_index_table
from napari_aggregen.descriptors.indices.encoding import identify_scan_stones
from napari_aggregen.descriptors.labeling import LabelKind
from napari_aggregen.descriptors.population import get_fusion_hint
from napari_aggregen.descriptors.specimen_area import Coverage, estimate_specimen_fraction
from napari_aggregen.descriptors.specimen_extent import estimate_specimen_mask
from napari_aggregen.descriptors.specimen_input import apply_specimen_arguments, is_full_specimen
from napari_aggregen.descriptors.table import MIN_ORDER, SIZE_COLUMN, get_table_ndim
from napari_aggregen.mesostructure.phases import Phase
from napari_aggregen.mesostructure.structure import Mesostructure, find_source_structure


def summarize_specimen(
    labels: Any,
    *,
    spacing: ArrayLike | None = None,
    unit: str | None = None,
    kind: LabelKind = "auto",
    per_slice: bool = False,
    specimen: Any = "auto",
    phases: Any = None,
    table: pd.DataFrame | None = None,
    progress: Progress = True,
) -> "pd.Series[float]":
    """Compute the fractions, sizes and surface of the aggregate in a specimen.

    Sizes follow `grading_curve`, so they are corrected for cut stones. In 2D and per slice they
    are those of sections, which are finer than the stones. [Specimen summary](summary.md) defines
    each figure.

    Parameters
    ----------
    labels : Mesostructure, array of shape ([z,] y, x), napari layer, Scan or pandas.DataFrame
        As in `measure`. A table such as `table` gives all figures but the two fractions.
    spacing, unit, kind, per_slice
        As in `measure`.
    specimen, phases
        As in `measure`. `phases` also gives the pores. If "auto" finds no extent, it is
        estimated from the stones, as in `Mesostructure.from_labels`; the limit is then 2**30
        pixels.
    table : pandas.DataFrame, optional
        The result of `measure` for the same arguments, merged with that of
        `measure_shape_indices`, so that nothing is measured again. Only its rows count as
        aggregate. A figure that needs a missing index column is NaN.
    progress : bool or callable
        As in `measure`. It restarts for the shape indices.

    Returns
    -------
    pandas.Series
        Floats, with the unit of length in `attrs["unit"]`. What the input cannot tell is NaN.

        - `aggregate_fraction`, `porosity`: from 0 to 1, of the specimen without the air around it.
          `porosity` needs phases.
        - `d10`, `d50`, `d90`: the sieve sizes that 10, 50 and 90 % of the aggregate pass.
        - `fineness_modulus`: on the sieves of ASTM C136. It needs a pixel size.
        - `specific_surface`: the stones' surface per volume (2D: perimeter per area), in 1 / unit.
        - `stone_count`: the number of stones or sections, including the cut ones.
        - `flakiness_index` (3D): in per cent, after EN 933-3. It needs a pixel size.

    Examples
    --------
    >>> y, x = np.ogrid[-50:50, -50:50]
    >>> summary = summarize_specimen(np.hypot(x, y) < 30.2, spacing=0.1, unit="mm")
    >>> summary[["aggregate_fraction", "porosity", "d50", "specific_surface"]].round(1)
    aggregate_fraction    0.3
    porosity              NaN
    d50                   6.0
    specific_surface      0.7
    dtype: float64
    """
    if not (table is None or isinstance(table, pd.DataFrame)):
        raise TypeError(f"table must be a DataFrame from measure(), got {type(table).__name__}.")
    if isinstance(labels, pd.DataFrame):
        arguments = {"spacing": spacing, "unit": unit, "phases": phases, "table": table}
        if names := [name for name, value in arguments.items() if value is not None]:
            raise ValueError(f"labels is a table, but {names[0]} needs an image. Omit {names[0]}.")
        return _build_summary(labels, np.nan, np.nan)
    if isinstance(labels, Scan) and (stored := find_source_structure(labels)):
        # The file of a mesostructure also holds its phases.
        grid = as_scan(labels, spacing, unit, stack=per_slice).grid
        labels = replace(stored, domain=replace(stored.domain, grid=grid))
        spacing = unit = None
    labels, kind = resolve_stone_source(labels, kind)
    source = as_scan(labels, spacing, unit, stack=per_slice)
    scan, ndim = apply_specimen_arguments(source, specimen, phases), 2 if per_slice else source.ndim
    phase_map = _find_phase_map(phases, scan) if phases is not None else None
    phase_map = _find_phase_map(labels, source) if phase_map is None else phase_map
    pixel_count, pore_count = _count_specimen_pixels(scan, phase_map)
    if not pixel_count:
        raise ValueError("Every pixel is outside the specimen. Correct specimen or phases.")
    is_estimated = scan.outside is None and not (scan.periodic or is_full_specimen(specimen))
    if is_estimated:
        scan = replace(scan, data=scan.read())
    if is_estimated or table is None:
        stones = identify_scan_stones(scan, kind, per_slice, progress)
    if is_estimated:
        pixel_count *= _estimate_specimen_fraction(stones, scan)
    if table is None:
        table = _measure_stones(stones, scan, kind, progress)
    elif get_table_ndim(table) != ndim:
        raise ValueError(
            f"table has {get_table_ndim(table)}D stones, but labels with per_slice={per_slice} "
            f"gives {ndim}D ones. Pass the arguments that table was measured with."
        )
    specimen_size = pixel_count * prod(scan.spacing[-ndim:])
    summary = _build_summary(table, specimen_size, pore_count / pixel_count)
    if len(table) and summary.attrs["unit"] != scan.unit:
        raise ValueError(
            f"table is in {summary.attrs['unit']}, but labels is in {scan.unit}. Pass the spacing "
            "and unit that table was measured with."
        )
    summary.attrs["unit"] = scan.unit
    return summary


def _build_summary(table: pd.DataFrame, specimen_size: float, porosity: float) -> "pd.Series[Any]":
    properties, unit = compute_aggregate_properties(table)
    stone_size = table[SIZE_COLUMN[get_table_ndim(table)]].sum()
    fractions = {"aggregate_fraction": np.minimum(stone_size / specimen_size, 1)}
    summary = pd.Series(fractions | {"porosity": porosity} | properties, dtype=float)
    summary.attrs["unit"] = unit
    return summary


def _find_phase_map(source: Any, scan: Scan) -> Any:
    """Return the `Phase` of each pixel if `source` or its `scan` has them, or None."""
    if isinstance(source, Mesostructure):
        return source.phases
    return scan.outside.sources[0] if scan.outside and scan.outside.has_phases else None


def _count_specimen_pixels(scan: Scan, phase_map: Any) -> tuple[float, float]:
    """Return the number of pixels that are not known air, and that of the pores among them."""
    pixel_count, pore_count = prod(scan.shape), np.nan if phase_map is None else 0.0
    for box in split_into_blocks(scan.data, scan.ndim):
        air = scan.outside[box].read_air() if scan.outside else np.array(False)
        pixel_count -= int(np.count_nonzero(air))
        if phase_map is not None:
            pore_count += np.count_nonzero((np.asarray(phase_map[box]) == Phase.PORE.value) & ~air)
    return float(pixel_count), pore_count


def _measure_stones(
    stones: LabeledRuns, scan: Scan, kind: LabelKind, progress: Progress
) -> pd.DataFrame:
    """Return the descriptors and the shape indices that the summary requires."""
    if scan.outside is not None and prod(scan.shape) > MAX_IMAGE_PIXELS:
        # Only `measure` reads the outside in blocks.
        per_slice = stones.label_index.slices is not None
        table = measure(scan, order=MIN_ORDER, kind=kind, per_slice=per_slice, progress=progress)
    else:
        table = build_scan_table(stones, scan, MIN_ORDER)
        if hint := get_fusion_hint(table, stones.label_index.is_mask):
            emit_warning(hint, FusedStonesWarning, stacklevel=3)
    names = REQUIRED_INDICES[len(stones.runs.shape)]
    return table.join(build_index_table(stones, scan, names, progress)[list(names)])


def _estimate_specimen_fraction(stones: LabeledRuns, scan: Scan) -> float:
    """Return the fraction of the image that is not air around its stones."""
    if (slices := stones.label_index.slices) is not None:
        coverage = Coverage.from_runs(stones.runs, None, scan.shape)
        return estimate_specimen_fraction(coverage, scan, slices)
    solid = stones.paint(np.ones(len(stones), bool))
    mask = estimate_specimen_mask(solid, np.array(scan.spacing), len(stones))
    return np.count_nonzero(mask) / mask.size
