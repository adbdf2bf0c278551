"""Samples new stones from the population of a descriptor table."""

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from napari_aggregen._core.defaults import MIN_SAMPLE_SOURCE_ROWS
from napari_aggregen._core.progress import Progress, track_progress
from napari_aggregen._core.typing import Floats
from napari_aggregen._core.validation import validate_int
from napari_aggregen.descriptors import algebra
from napari_aggregen.descriptors.derived import compute_whitening_matrix
from napari_aggregen.descriptors.descriptor_arrays import MAX_ROWS, DescriptorArrays, parse_table
from napari_aggregen.descriptors.surface_targets import assign_surface_columns, read_surface_targets
from napari_aggregen.descriptors.table import CENTROID_COLUMNS, DEFAULT_ORDER, build_table
from napari_aggregen.generation.blending import TemplateBlender
from napari_aggregen.generation.presets import resolve_preset
from napari_aggregen.generation.surface_matching import match_surface_values
from napari_aggregen.generation.templates import (
    generate_templates,
    sample_stratified,
    select_complete_rows,
    select_resolved_rows,
)
from napari_aggregen.models.loading import ModelLike

_MAX_PARENTS, _BATCH_CELLS = {2: 2000, 3: 256}, 2**21


def sample(
    table: pd.DataFrame | str,
    number: int,
    *,
    seed: int = 0,
    ndim: int | None = None,
    model: ModelLike = None,
    device: str | torch.device = "auto",
    progress: Progress = True,
) -> pd.DataFrame:
    """Return new stones that follow the distribution of a population, without copying any.

    Parameters
    ----------
    table : pandas.DataFrame, or {"rounded gravel", "crushed", "flaky"}
        A descriptor table of at least 12 stones, or the name of a preset with sieve sizes of 4 to
        16 mm. Stones that are disconnected or touch the border are excluded, unless all are.
    number : int
        The number of stones to return, at most 500,000.
    seed : int
        The same seed gives the same stones.
    ndim : {2, 3}, optional
        The number of dimensions of a preset. The default is 2.
    model, device, progress
        As in `generate`, except that the paper's network is not supported.

    Returns
    -------
    pandas.DataFrame
        A descriptor table of `number` rows in the units of `table`, for a gallery or `pack`. It has
        no centroid columns. If `table` has `roundness` or `roughness`, each new stone has the
        values of a source stone of similar size, axis ratios and outline. An empty `table` gives an
        empty one.

    Examples
    --------
    >>> new = sample("flaky", 20, seed=1)
    >>> len(new), bool(new["elongation"].median() > 2)
    (20, True)
    """
    number = validate_int("number", number, 0, MAX_ROWS)
    rng = np.random.default_rng(validate_int("seed", seed, 0, 2**32))
    table = resolve_preset(table, 2 if ndim is None else validate_int("ndim", ndim, 2, 3))
    stones, complete = parse_table(table), select_complete_rows(table)
    surface_targets = read_surface_targets(table)
    if ndim not in (None, stones.ndim):
        raise ValueError(f"ndim={ndim}, but the table's stones are {stones.ndim}D. Omit ndim.")
    ndim, order = stones.ndim, algebra.get_order(stones.ndim, stones.constants.shape[1])
    rows = np.flatnonzero(complete)
    if not len(table):
        number = 0
    elif len(rows) < MIN_SAMPLE_SOURCE_ROWS:
        raise ValueError(
            f"The table has {len(rows)} stone(s) that are connected and do not touch the border, "
            f"but sampling needs {MIN_SAMPLE_SOURCE_ROWS}. Measure more stones, or use a preset "
            "such as 'crushed'."
        )
    deviations = algebra.compute_principal_axes(stones.constants, ndim)[0]
    aspect_ratios = deviations[:, -1] / deviations[:, 0]
    reference_rows = rows[sample_stratified(aspect_ratios[rows], number, rng)]
    area, constants = (
        np.zeros(0),
        np.zeros((0, algebra.count_terms(ndim, max(order, DEFAULT_ORDER)))),
    )
    spacing, surface_values = stones.spacing[reference_rows], surface_targets[reference_rows]
    if number:
        parents, first_parents = _select_parents(
            reference_rows, select_resolved_rows(stones, complete), ndim, rng
        )
        needs_matching = len(np.unique(np.nan_to_num(surface_values, nan=-1), axis=0)) > 1
        step_count = len(parents) + number * (1 + needs_matching)
        with track_progress(progress, step_count, "Sampling") as counter:
            templates = generate_templates(stones, parents, model, device, counter)
            blender, parts = TemplateBlender(templates, max(order, DEFAULT_ORDER), rng), []
            batch_count = -(-number * templates.masks[0].size // _BATCH_CELLS)
            for batch in np.array_split(first_parents, batch_count):
                parts.append(blender.sample_constants(batch))
                counter(len(batch))
            area, stretches = _sample_sizes_and_stretches(stones, rows, reference_rows, rng)
            constants = np.concatenate(parts)
            constants = algebra.transform_moments(
                constants, stretches @ compute_whitening_matrix(constants, ndim)
            )
            if needs_matching:
                surface_values = match_surface_values(
                    surface_values, area, constants, spacing, model, device, counter
                )
    sampled = build_table(
        np.arange(1, number + 1),
        area,
        np.zeros((number, ndim)),
        constants,
        spacing,
        unit=stones.units[reference_rows],
    )
    sampled = assign_surface_columns(sampled, surface_values, table)
    return sampled.drop(columns=list(CENTROID_COLUMNS[ndim]))


def _select_parents(
    reference_rows: NDArray[np.intp],
    resolved_rows: NDArray[np.intp],
    ndim: int,
    rng: np.random.Generator,
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return the rows to generate templates of, and each new stone's first parent among them.

    The first parent is the stone's reference row if that has a template, and otherwise random.
    """
    resolved_references = pd.unique(reference_rows[np.isin(reference_rows, resolved_rows)])
    other_rows = rng.permutation(np.setdiff1d(resolved_rows, resolved_references))
    parent_count = np.clip(len(reference_rows), MIN_SAMPLE_SOURCE_ROWS, _MAX_PARENTS[ndim])
    parents = np.concatenate([resolved_references, other_rows])[:parent_count]
    first_parents = pd.Index(parents).get_indexer(pd.Index(reference_rows))
    random_parents = rng.integers(len(parents), size=len(reference_rows))
    return parents, np.where(first_parents < 0, random_parents, first_parents)


def _sample_sizes_and_stretches(
    stones: DescriptorArrays,
    rows: NDArray[np.intp],
    reference_rows: NDArray[np.intp],
    rng: np.random.Generator,
) -> tuple[Floats, Floats]:
    """Return an area and a stretch near each reference row's, within the population's range."""
    deviations, directions = algebra.compute_principal_axes(stones.constants, stones.ndim)
    log_ratios = np.diff(np.log(deviations), axis=1)
    jittered_ratios = [
        _jitter_ranks(values[rows], values[reference_rows], rng) for values in log_ratios.T
    ]
    log_lengths = np.cumsum([np.zeros(len(reference_rows)), *jittered_ratios], axis=0).T
    factors = np.exp(log_lengths - log_lengths.mean(axis=1, keepdims=True))
    area = stones.area[reference_rows]
    for unit in set(stones.units[reference_rows]):
        unit_rows, has_unit = rows[stones.units[rows] == unit], stones.units[reference_rows] == unit
        area[has_unit] = np.exp(
            _jitter_ranks(np.log(stones.area[unit_rows]), np.log(area[has_unit]), rng)
        )
    # Only reflections in a stone's principal axes preserve every distribution of orientations.
    signs = rng.choice([-1, 1], factors.shape)
    return area, algebra.build_stretch_matrix(directions[reference_rows], factors * signs)


def _jitter_ranks(population: Floats, values: Floats, rng: np.random.Generator) -> Floats:
    """Shift each value by a few ranks in `population`, which preserves the distribution."""
    sorted_values, max_rank = np.sort(population), len(population) - 1
    ranks = np.searchsorted(sorted_values, values) + rng.normal(0, 0.5 * max_rank**0.5, len(values))
    reflected = max_rank - np.abs(max_rank - np.abs(ranks))
    return np.interp(reflected, np.arange(max_rank + 1), sorted_values)
