"""Band-limited surface texture, as a fixed sum of plane waves in a stone's principal axes."""

from functools import cache
from math import tau

import numpy as np

from napari_aggregen._core.typing import Floats
from napari_aggregen.generation.surface.band import OutlineBand, Values

_WAVE_COUNT, _WAVENUMBER_RANGE = 32, (9.0, 30.0)
"""Wavenumbers are per stone radius."""
_SPECTRAL_EXPONENT = 0.7
_SKEW = 0.15
"""Makes the valleys deeper than the peaks are high, so that few peaks become corners."""
_MIN_WAVELENGTH_CELLS = 3.0


def compute_texture(band: OutlineBand, directions: Floats, seed: int) -> Values:
    """Return noise of about unit variance on the band, from the waves that its cells resolve.

    `directions` holds the principal axes as rows, so the texture rotates with the stone.
    """
    vectors, phases = _sample_waves(len(directions), seed)
    wavenumbers = np.linalg.norm(vectors, axis=1)
    count = max(
        np.count_nonzero(wavenumbers * band.grid.cell_size * _MIN_WAVELENGTH_CELLS < tau), 1
    )
    amplitudes = wavenumbers[:count] ** -_SPECTRAL_EXPONENT
    amplitudes *= 2**0.5 / np.linalg.norm(amplitudes)
    angles = (vectors[:count] @ directions).astype(np.float32) @ band.points
    angles += phases[:count, None]
    noise = amplitudes.astype(np.float32) @ np.cos(angles, out=angles)
    return np.asarray(noise - _SKEW * (noise**2 - 1))


@cache
def _sample_waves(ndim: int, seed: int) -> tuple[Floats, Values]:
    """Return the wave vectors by ascending length, and the phases."""
    rng = np.random.default_rng(seed)
    vectors = rng.standard_normal((_WAVE_COUNT, ndim))
    lengths = np.geomspace(*_WAVENUMBER_RANGE, _WAVE_COUNT)
    vectors *= (lengths / np.linalg.norm(vectors, axis=1))[:, None]
    return vectors, rng.uniform(0, tau, _WAVE_COUNT).astype(np.float32)
