"""Matches each phase's mean, standard deviation and range to those in the real slice."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage

from napari_aggregen._core.typing import Floats
from napari_aggregen.texture.phase_map import PhaseMap

_BLUR_WEIGHTS = {1: 1.0, 1 / 4: 0.1}
"""The weight of each Gaussian in an update, by its sigma as a fraction of the shading's."""
_UNBLURRED_WEIGHT = 0.01
_ITERATION_COUNT = 4


class Statistics(NamedTuple):
    """The intensities of one phase in one channel."""

    mean: float
    std: float
    low: float
    high: float

    @classmethod
    def from_pixels(cls, pixels: NDArray[Any]) -> "Statistics":
        """Summarise a non-empty array of any dtype."""
        values = pixels.astype(float)
        return cls(values.mean(), values.std(), values.min(), values.max())


def match_intensities(
    channel: Floats, phase_map: PhaseMap, statistics: dict[int, Statistics], width: float
) -> Floats:
    """Return `channel` with the smoothest update that matches the real `statistics` by phase.

    Much of a real phase's variance is shading, whose width in pixels is `width`. A constant gain
    would amplify the fine texture instead, and a constant offset would change the outline contrast.
    """
    masks, solid = [phase_map.phases == phase for phase in statistics], phase_map.solid_mask[..., 0]
    ones = np.ones((len(channel), channel.shape[1] // 2 + 1), np.float32)
    transfer_function = sum(
        weight * ndimage.fourier_gaussian(ones, fraction * width, channel.shape[1])
        for fraction, weight in _BLUR_WEIGHTS.items()
    )

    def smooth_update(update: NDArray[np.float32]) -> NDArray[np.float32]:
        smoothed = fft.irfft2(fft.rfft2(update * solid) * transfer_function, channel.shape)
        return smoothed * solid + _UNBLURRED_WEIGHT * update

    # Gauss-Newton, along the gradients of each phase's mean and standard deviation.
    for _ in range(_ITERATION_COUNT):
        directions, residuals = np.zeros((len(masks), 2, *channel.shape), np.float32), []
        for (shift, stretch), mask, real in zip(
            directions, masks, statistics.values(), strict=True
        ):
            values, norm = channel[mask], np.sqrt(mask.sum())
            mean, std = values.mean(), values.std()
            shift[mask], stretch[mask] = 1 / norm, (values - mean) / (std or 1) / norm
            residuals += [norm * (real.mean - mean), norm * (real.std - std)]
        rows = directions.reshape(len(residuals), -1)
        updates = np.stack([smooth_update(row.reshape(channel.shape)).ravel() for row in rows])
        coefficients = np.linalg.lstsq(rows @ updates.T, np.array(residuals, np.float32), 1e-5)[0]
        channel = channel + (coefficients @ updates).reshape(channel.shape)
        for mask, real in zip(masks, statistics.values(), strict=True):
            channel[mask] = channel[mask].clip(real.low, real.high)
    return channel
