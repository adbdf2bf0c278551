"""An invertible filter that removes the correlation between neighbouring pixels.

Patches of a whitened texture can be joined at any edge, as their pixels are almost independent.
The inverse filter then restores each patch, and correlates the pixels across the seams too.
"""

from math import ceil, sqrt

import numpy as np
from scipy import ndimage

from napari_aggregen.segmentation.classical.components import Mask
from napari_aggregen.texture.phase_map import Image, get_sampling_step

_MIN_STRENGTH, _MAX_STRENGTH = 0.01, 16.0
"""In pixels². The inverse of a stronger filter would turn the seams into blotches."""
_KERNEL_DECAY_LENGTHS = 10


class WhiteningFilter:
    """The filter `1 - strength * second difference` per axis, fitted to `texture` in `mask`."""

    def __init__(self, texture: Image, mask: Mask) -> None:
        self._strengths = [
            _estimate_strength(texture.swapaxes(0, 1), mask.T),
            _estimate_strength(texture, mask),
        ]

    def apply(self, image: Image) -> Image:
        """Return `image`, whitened."""
        for axis, strength in enumerate(self._strengths):
            image = ndimage.correlate1d(image, [-strength, 1 + 2 * strength, -strength], axis)
        return image

    def invert(self, image: Image, periodic: tuple[bool, ...]) -> Image:
        """Return the inverse of `apply`, an exponential blur that wraps along `periodic` axes."""
        for axis, strength in enumerate(self._strengths):
            decay_rate = 2 * np.arcsinh(0.5 / sqrt(strength))
            radius = ceil(_KERNEL_DECAY_LENGTHS / decay_rate)
            kernel = np.exp(-decay_rate * np.abs(np.arange(-radius, radius + 1)))
            mode = "wrap" if periodic[axis] else "reflect"
            image = ndimage.correlate1d(image, kernel / kernel.sum(), axis, mode=mode)
        return image


def _estimate_strength(texture: Image, mask: Mask) -> float:
    """Return the squared correlation length along the rows, in pixels²."""
    step = get_sampling_step(mask.shape)
    rows, mask = texture[::step], mask[::step]
    slope, curvature = (
        np.abs(ndimage.correlate1d(rows, stencil, 1)[mask]).sum(dtype=float)
        for stencil in ([-1, 1], [1, -2, 1])
    )
    return float(np.clip((slope / (curvature or 1)) ** 2, _MIN_STRENGTH, _MAX_STRENGTH))
