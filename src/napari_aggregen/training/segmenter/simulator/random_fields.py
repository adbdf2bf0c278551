"""Random numbers and random fields that the parts of the simulator share."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

Image = NDArray[Any]
"""A square array of floats, mostly float32."""


def sample_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    """Return a number whose logarithm is uniform."""
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def create_random_field(rng: np.random.Generator, side: int, length: float) -> Image:
    """Return a square Gaussian field of variance about 1, correlated over `length` pixels."""
    if length < 2:
        field = ndimage.gaussian_filter(rng.standard_normal((side, side), np.float32), length)
        return field / field.std()
    # Summing Gaussian bumps on a grid, one axis at a time, is far cheaper than a wide filter.
    centers = np.arange(-2 * length - rng.uniform(0, length), side + 2 * length, 1.3 * length)
    basis = np.exp(-0.5 * ((np.arange(side)[:, None] - centers) / length).clip(-6, 6) ** 2)
    basis = (basis / np.linalg.norm(basis, axis=1, keepdims=True)).astype(np.float32)
    return basis @ rng.standard_normal((len(centers),) * 2, np.float32) @ basis.T
