"""The closed loop that deforms stones until their measured values are at their targets.

The measurement is noisy and has no derivatives. Each round fits a local linear model to its trials.
The next round continues from the best outline, with new facets and a new texture. The stones of a
batch advance in lockstep, so that they share each NumPy call, but none affects another's result.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import count

import numpy as np
from numpy.typing import NDArray

from napari_aggregen._core.typing import Floats
from napari_aggregen.descriptors.blocks import get_local_thread_count
from napari_aggregen.descriptors.indices.compute import measure_masks
from napari_aggregen.descriptors.indices.pieces import stack_masks
from napari_aggregen.descriptors.surface_targets import SURFACE_COLUMNS
from napari_aggregen.generation.solver.attempt import Indices
from napari_aggregen.generation.solver.mask_batch import Masks
from napari_aggregen.generation.surface.band import Values
from napari_aggregen.generation.surface.deformer import (
    VALUE_OFFSETS,
    OutlineDeformer,
    StoneGeometry,
    compute_control_bounds,
)
from napari_aggregen.generation.surface.stone import StoneBatch, count_pieces
from napari_aggregen.generation.surface.trials import Trials

_TOLERANCES = {2: np.array([0.05, 0.05]), 3: np.array([0.008, 0.015])}
"""Of the two residuals. A 3D value averages more pixels, so it is less noisy."""
_TOLERANCE_GROWTH = {2: 0.05, 3: 0.02}
"""Per trial, from the next round on. A stone that misses narrow tolerances often is too noisy."""
_MAX_DEVIATIONS = np.array([0.03, 0.0007])
"""No tolerance is wider than these differences in value."""
_MAX_TRIALS, _MAX_DRAFT_TRIALS, _TRIALS_PER_ROUND = {2: 40, 3: 24}, {2: 2, 3: 1}, {2: 6, 3: 12}
_MIN_PROGRESS, _MAX_STALLS = 0.01, 4
"""A target is unreachable if the strongest deformation repeatedly reduces the error by less."""
_BACKOFF = 0.6
"""The factor on the bounds of the controls, after a trial has torn the stone."""
_MAX_ROUGHNESS = 0.04
"""A rougher texture no longer looks like a stone's."""
_JITTERS = np.random.default_rng(0).standard_normal((max(_MAX_TRIALS.values()), 2))
"""By the number of a stone's trials so far."""
_MIN_THREADED_PIXELS = 10_000
"""The arrays of a smaller stone are so short that threads would mostly wait for the GIL."""
_is_draft = ContextVar("is_draft", default=False)


@contextmanager
def use_draft_search(is_draft: bool) -> Iterator[None]:
    """If `is_draft`, end this thread's searches after their first trials, for a preview."""
    token = _is_draft.set(is_draft)
    try:
        yield
    finally:
        _is_draft.reset(token)


def measure_surfaces(masks: list[Masks], spacing: Floats) -> Floats:
    """Return the `SURFACE_COLUMNS` of each mask, with shape (masks, 2)."""
    columns = measure_masks(masks, spacing, SURFACE_COLUMNS)
    return np.column_stack([columns[name] for name in SURFACE_COLUMNS])


class OutlineSearch:
    """The search for outlines of `stones` at the `targets`, given the `values` of their own.

    Attributes
    ----------
    outlines : list of Outline
        The best valid outline of each stone so far.
    values : ndarray, shape (stones, 2)
        The roundness and the roughness of `outlines`.
    """

    def __init__(self, stones: StoneBatch, values: Floats, targets: Floats) -> None:
        self._stones, self.outlines, self.values = stones, list(stones.outlines), values.copy()
        self._targets = targets.copy()
        self._targets[:, 1] = np.minimum(targets[:, 1], np.maximum(values[:, 1], _MAX_ROUGHNESS))
        self._max_trial_count = (_MAX_DRAFT_TRIALS if _is_draft.get() else _MAX_TRIALS)[stones.ndim]
        self._trial_counts = np.zeros(len(values), np.int64)
        self._error_scales = self._compute_tolerances(np.arange(len(values)))
        self._stall_counts = np.zeros(len(values), np.int64)
        self._bound_scales = np.isfinite(targets).astype(float)
        self._geometries: dict[int, StoneGeometry] = {}
        self._deformers: dict[int, OutlineDeformer] = {}

    def run_rounds(self, progress_counter: Callable[[int], None]) -> None:
        """Run all searches to their end. `progress_counter` receives the number that finish."""
        rows = np.arange(len(self.values))
        for seed in count():
            is_active = self._find_active(rows)
            for row in rows[~is_active].tolist():
                self._deformers.pop(row, None)
            progress_counter(int(np.count_nonzero(~is_active)))
            if not len(rows := rows[is_active]):
                return
            self._accept_trials(rows, self._run_round(rows, seed, progress_counter))

    def _find_active(self, rows: Indices) -> NDArray[np.bool_]:
        residuals = self._compute_residuals(rows, self.values[rows])
        is_missed = (np.abs(residuals) > self._compute_tolerances(rows)).any(axis=1)
        has_trials = self._trial_counts[rows] < self._max_trial_count
        return np.asarray(is_missed & has_trials & (self._stall_counts[rows] < _MAX_STALLS))

    def _run_round(
        self, rows: Indices, seed: int, progress_counter: Callable[[int], None]
    ) -> Trials:
        ndim, values = self._stones.ndim, self.values[rows]
        bounds = compute_control_bounds(values[:, 1], ndim) * self._bound_scales[rows]
        residuals, length = self._compute_residuals(rows, values), _TRIALS_PER_ROUND[ndim]
        tolerances = self._compute_tolerances(rows)
        trials = Trials(values, residuals, tolerances, self._error_scales[rows], bounds, length)
        active, controls = np.arange(len(rows)), residuals.clip(*bounds)
        for step in range(1, length + 1):
            progress_counter(0)  # lets the caller cancel
            masks = self._deform_masks(rows[active], controls, seed)
            values = measure_surfaces(masks, self._stones.spacing)
            residuals = self._compute_residuals(rows[active], values)
            trials.record(active, step, controls, masks, values, residuals)
            self._trial_counts[rows[active]] += 1
            trial_counts = self._trial_counts[rows[active]]
            is_running = (trial_counts < self._max_trial_count) & ~trials.is_final(active, step)
            if step == length or not len(active := active[is_running]):
                break
            controls = trials.propose_controls(active, step, _JITTERS[trial_counts[is_running]])
        return trials

    def _deform_masks(self, rows: Indices, controls: Floats, seed: int) -> list[Masks]:
        """Return the connected mask of each stone's size for its `controls`."""

        def deform_mask(row: int, pair: list[float]) -> tuple[Masks, Values]:
            deformer = self._get_deformer(row)
            field = deformer.compute_field(pair, seed)
            return deformer.band.rasterize_field(field), field

        is_large = self._stones.pixel_counts[rows].mean() >= _MIN_THREADED_PIXELS
        with ThreadPoolExecutor(get_local_thread_count()) as pool:
            map_rows = pool.map if is_large and len(rows) > 1 else map
            results = list(map_rows(deform_mask, rows.tolist(), controls.tolist()))
        masks = [mask for mask, _ in results]
        piece_counts, pixel_counts = count_pieces(stack_masks(masks))
        is_broken = (piece_counts != 1) | (pixel_counts != self._stones.pixel_counts[rows])
        for index in np.flatnonzero(is_broken).tolist():
            masks[index] = self._deformers[rows[index]].band.repair_mask(*results[index])
        return masks

    def _get_deformer(self, row: int) -> OutlineDeformer:
        if row not in self._geometries:
            self._geometries[row] = StoneGeometry(self._stones, row)
        if row not in self._deformers:
            geometry, roughness = self._geometries[row], self.values[row, 1]
            self._deformers[row] = OutlineDeformer(geometry, self.outlines[row], roughness)
        return self._deformers[row]

    def _accept_trials(self, rows: Indices, trials: Trials) -> None:
        """Continue each stone from its nearest valid trial, and limit its next round."""
        ranking, indices = trials.errors.argsort(axis=1, kind="stable"), np.arange(len(rows))
        accepted, is_pending = np.zeros(len(rows), np.intp), np.ones(len(rows), bool)
        for steps in ranking.T:
            is_pending &= steps > 0  # step 0 is the outline that the round started from
            if not len(pending := np.flatnonzero(is_pending)):
                break
            masks = list(trials.masks[pending, steps[pending]])
            outlines = self._stones.validate_masks(rows[pending], masks)
            for row, outline in outlines.items():
                self.outlines[row] = outline
                del self._deformers[row]
            valid = pending[np.isin(rows[pending], list(outlines))]
            accepted[valid], is_pending[valid] = steps[valid], False
        self.values[rows] = trials.values[indices, accepted]
        is_torn = accepted != ranking[:, 0]
        self._bound_scales[rows[is_torn]] *= _BACKOFF
        is_stalled = trials.errors[:, 0] - trials.errors[indices, accepted] < _MIN_PROGRESS
        self._stall_counts[rows] += is_stalled & ~is_torn & trials.is_saturated(indices, accepted)

    def _compute_tolerances(self, rows: Indices) -> Floats:
        factors = 1 + _TOLERANCE_GROWTH[self._stones.ndim] * self._trial_counts[rows, None]
        limits = _MAX_DEVIATIONS / (self._targets[rows] + VALUE_OFFSETS)
        return np.asarray(np.fmin(_TOLERANCES[self._stones.ndim] * factors, limits))

    def _compute_residuals(self, rows: Indices, values: Floats) -> Floats:
        """Return the controls that reach the targets if the gains are exact, or 0 for no target."""
        expected = np.where(np.isnan(self._targets[rows]), values, self._targets[rows])
        return np.asarray(np.log((expected + VALUE_OFFSETS) / (values + VALUE_OFFSETS)))
