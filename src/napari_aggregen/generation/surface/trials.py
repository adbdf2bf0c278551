"""The trials of one round of the search, and the Newton step that follows from them."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from napari_aggregen._core.typing import Floats
from napari_aggregen.generation.solver.attempt import Indices
from napari_aggregen.generation.solver.mask_batch import Masks

_FIT_RADIUS, _PRIOR_WEIGHT, _MIN_SLOPE, _MAX_COUPLING = 0.05, 0.2, 0.3, 0.7
_JITTER = 0.3
"""After a trial that failed to improve, the next step varies by this fraction."""


class Trials:
    """Arrays by stone and step. Step 0 is the outline that the round starts from.

    Attributes
    ----------
    masks : ndarray of object, shape (stones, steps)
    values : ndarray, shape (stones, steps, 2)
        The measured roundness and roughness.
    errors : ndarray, shape (stones, steps)
        Infinite for a step that was not run, or whose mask is too thin to measure.
    """

    def __init__(
        self,
        values: Floats,
        residuals: Floats,
        tolerances: Floats,
        error_scales: Floats,
        bounds: Floats,
        length: int,
    ) -> None:
        """Start a round of `length` trials. `bounds` holds the lowest and the highest controls.

        The error is quadratic in a residual below its entry of `error_scales`, and linear above.
        """
        shape = len(values), length + 1
        self._tolerances, self._error_scales, self._bounds = tolerances, error_scales, bounds
        self._controls, self.values, self._residuals = np.zeros((3, *shape, 2))
        self.masks, self.errors = np.empty(shape, object), np.full(shape, np.inf)
        self.record(np.arange(len(values)), 0, np.zeros_like(values), [], values, residuals)

    def record(
        self,
        rows: Indices,
        step: int,
        controls: Floats,
        masks: Sequence[Masks],
        values: Floats,
        residuals: Floats,
    ) -> None:
        """Store one trial for each of `rows`."""
        for index, mask in enumerate(masks):
            self.masks[rows[index], step] = mask
        # Unlike a sum of squares, this error does not trade one target for an unreachable other.
        errors = np.hypot(residuals, self._error_scales[rows]).sum(axis=1)
        is_measured = np.isfinite(errors)
        self._controls[rows, step], self.values[rows, step] = controls, values
        self._residuals[rows[is_measured], step] = residuals[is_measured]
        self.errors[rows[is_measured], step] = errors[is_measured]

    def is_final(self, rows: Indices, step: int) -> NDArray[np.bool_]:
        """Return which trials met the targets, or came closer and then reached a bound."""
        is_converged = (np.abs(self._residuals[rows, step]) <= self._tolerances[rows]).all(axis=1)
        is_closer = self.errors[rows, step] < self.errors[rows, 0]
        is_converged &= np.isfinite(self.errors[rows, step])
        return np.asarray(is_converged | is_closer & self.is_saturated(rows, step))

    def is_saturated(self, rows: Indices, steps: Indices | int) -> NDArray[np.bool_]:
        """Return which trials miss a target that needs a control beyond its bound."""
        residuals, (lower, upper) = self._residuals[rows, steps], self._bounds[:, rows]
        is_at_bound = self._controls[rows, steps] == np.where(residuals > 0, upper, lower)
        return np.asarray((is_at_bound & (np.abs(residuals) > self._tolerances[rows])).any(axis=1))

    def propose_controls(self, rows: Indices, last_step: int, noise: Floats) -> Floats:
        """Return a Newton step from each row's best trial. `noise` has unit variance."""
        best = self.errors[rows].argmin(axis=1)
        start, residuals = self._controls[rows, best], self._residuals[rows, best]
        jacobians, (lower, upper) = self._fit_jacobians(rows, best), self._bounds[:, rows]
        residuals += (_JITTER * (best != last_step) * np.hypot(*residuals.T))[:, None] * noise
        # Each control serves only its own target, so one at its bound does not mislead the other.
        controls = start.copy()
        for axis, other in ((1, 0), (0, 1)) * 2:
            couplings = jacobians[:, other, axis].clip(-_MAX_COUPLING, _MAX_COUPLING)
            changes = residuals[:, axis] - couplings * (controls[:, other] - start[:, other])
            values = start[:, axis] + changes / np.maximum(jacobians[:, axis, axis], _MIN_SLOPE)
            controls[:, axis] = values.clip(lower[:, axis], upper[:, axis])
        is_measured = np.isfinite(self.errors[rows, last_step, None])
        return np.where(is_measured, controls, self._controls[rows, last_step] / 2)

    def _fit_jacobians(self, rows: Indices, centers: Indices) -> Floats:
        """Return the slope of each value (columns) by each control, shrunk to the identity."""
        steps = self._controls[rows] - self._controls[rows, centers, None]
        changes = self._residuals[rows, centers, None] - self._residuals[rows]
        weights = np.isfinite(self.errors[rows]) / (_FIT_RADIUS**2 + (steps**2).sum(axis=2))
        weighted, identity = steps.swapaxes(1, 2) * weights[:, None], np.eye(2)
        gram = weighted @ steps + _PRIOR_WEIGHT * identity
        return np.asarray(identity + np.linalg.solve(gram, weighted @ (changes - steps)))
