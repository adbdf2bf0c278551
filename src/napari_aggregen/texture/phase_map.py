"""The phase and stone of each pixel, and the fields derived from them."""

from dataclasses import dataclass
from functools import cached_property
from math import prod, sqrt
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage

from napari_aggregen.mesostructure.phases import Phase
from napari_aggregen.segmentation.classical.components import Mask
from napari_aggregen.segmentation.classical.distance import compute_distance_map
from napari_aggregen.texture.layouts import UNUSED_PHASE

Image = NDArray[np.float32]
"""Of shape (rows, columns, channels)."""
SOLID_PHASES = Phase.MORTAR, Phase.AGGREGATE, Phase.ITZ
_HALO_WIDTH = 16
"""The distance in pixels up to which a stone's outline affects the intensity."""
_SAMPLE_PIXELS = 2**18
"""The number of pixels that suffices to estimate a smooth field or a statistic."""


@dataclass(frozen=True)
class PhaseMap:
    """The phase of each pixel, its stone or 0, and which axes are periodic."""

    phases: NDArray[np.uint8]
    stones: NDArray[np.int32]
    periodic: tuple[bool, ...] = (False, False)

    @cached_property
    def solid_mask(self) -> Mask:
        """The solid pixels, to which shading applies, with shape (rows, columns, 1)."""
        return np.any([self.phases == int(phase) for phase in SOLID_PHASES], 0)[..., None]

    @property
    def region_ids(self) -> NDArray[np.int32]:
        """An id per pixel: `UNUSED_PHASE` plus the stone's index in a stone, else the phase."""
        return np.where(self.phases == Phase.AGGREGATE, UNUSED_PHASE + self.stones, self.phases)

    @property
    def depth(self) -> NDArray[np.intp]:
        """The distance in pixels from the air around the specimen, or 0 if there is none."""
        inside = self.phases != Phase.OUTSIDE
        if inside.all() or not inside.any():
            return np.zeros(inside.shape, np.intp)
        return self._compute_distance(inside.view(np.uint8)).astype(np.intp)

    @property
    def distance_bins(self) -> NDArray[np.uint8]:
        """The signed distance in pixels from the stones' outlines, clipped and offset to >= 0."""
        stones = self.phases == Phase.AGGREGATE
        distance = self._compute_distance(stones + np.uint8(1)).clip(max=_HALO_WIDTH)
        steps = distance.astype(np.uint8)
        return np.where(stones, _HALO_WIDTH + steps, _HALO_WIDTH - steps)

    def blur_image(self, image: Image, sigma: float) -> Image:
        """Return `image` under a Gaussian blur, which wraps along periodic axes."""
        modes = ["wrap" if is_periodic else "nearest" for is_periodic in self.periodic]
        return ndimage.gaussian_filter(image, sigma, mode=modes, axes=(0, 1))

    def blur_within_mask(self, image: Image, mask: Mask, sigma: float) -> Image:
        """Return `blur_image` of only the pixels in `mask`, normalised by their weight."""
        weights = mask[..., None].astype(np.float32)
        return self.blur_image(image * weights, sigma) / self.blur_image(weights, sigma).clip(1e-3)

    def _compute_distance(self, ids: NDArray[np.uint8]) -> NDArray[np.float32]:
        """Return `compute_distance_map` in pixels, which wraps along periodic axes."""
        padding = [(_HALO_WIDTH * is_periodic,) * 2 for is_periodic in self.periodic]
        distance = compute_distance_map(np.pad(ids, padding, "wrap"), np.ones(2))
        return distance[tuple(slice(pad_width, -pad_width or None) for pad_width, _ in padding)]


def get_sampling_step(shape: tuple[int, ...]) -> int:
    """Return the largest step along both axes that leaves `_SAMPLE_PIXELS`, or else 1."""
    return max(int(sqrt(prod(shape[:2]) / _SAMPLE_PIXELS)), 1)


def upsample_image(samples: NDArray[Any], step: int, shape: tuple[int, ...]) -> NDArray[Any]:
    """Return an image of `shape` from its `[::step, ::step]`, by repeating each sample."""
    return samples.repeat(step, 1)[:, : shape[1]].repeat(step, 0)[: shape[0]]


def compute_group_means(
    image: Image, groups: NDArray[np.integer], weights: NDArray[np.generic]
) -> Image:
    """Return the weighted mean of each group id and channel, and 0 for an empty group."""
    group_ids = groups.astype(np.intp, copy=False).ravel()
    group_count = max(int(groups.max()), UNUSED_PHASE) + 1
    flat_weights = weights.astype(float).ravel()
    sums = [
        np.bincount(group_ids, channel.ravel() * flat_weights, group_count)
        for channel in np.moveaxis(image, 2, 0)
    ]
    totals = np.bincount(group_ids, flat_weights, group_count).clip(1e-9)
    return (np.transpose(sums) / totals[:, None]).astype(np.float32)


def sample_smooth_noise(shape: tuple[int, ...], sigma: float, rng: np.random.Generator) -> Image:
    """Return periodic, Gaussian-blurred white noise with a standard deviation of 1."""
    noise = fft.rfft2(rng.standard_normal(shape, np.float32))
    noise[0, 0] = 0
    field = fft.irfft2(ndimage.fourier_gaussian(noise, min(sigma, max(shape) / 4), shape[1]), shape)
    return field / (field.std() or 1)
