"""Converts grey values of any range to the network's input channels."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from napari_aggregen.segmentation.classical.components import Mask
from napari_aggregen.segmentation.classical.otsu import fit_otsu_classes

_DETAIL_CHANNEL = 2
_MAX_SAMPLE_COUNT = 2**16
_MAX_STEEL_FRACTION = 0.12
_BACKGROUND_CELL, _BACKGROUND_SIGMA, _BACKGROUND_RADIUS = 4, 3.0, 7
"""The cell is in pixels, and the other two are in cells."""


@dataclass(frozen=True)
class IntensityStatistics:
    """The grey levels of a whole scan, at the resolution at which the network reads it.

    In a scan with bright air, `low` is the brightest level, and the deviations are negative.
    """

    low: float
    """The darkest level: that of air, if the scan shows any."""
    center: float
    """The median of the stones and mortar."""
    spread: float
    """Their typical deviation from `center`, including the bias field."""
    detail: float
    """Their typical deviation from the local mean."""
    polarity: float = 0.0
    """From -1 for stones clearly darker than the mortar to 1 for brighter ones; 0 if unknown."""

    @property
    def is_inverted(self) -> bool:
        """Whether the features are those of the negated grey values."""
        return self.spread < 0

    def negate_levels(self) -> "IntensityStatistics":
        """Return the statistics that give the same features for the negated grey values."""
        return IntensityStatistics(
            -self.low, -self.center, -self.spread, -self.detail, self.polarity
        )


def estimate_statistics(planes: NDArray[Any], solid: Mask | None = None) -> IntensityStatistics:
    """Return the statistics of (planes, rows, columns), without a polarity.

    `solid` marks the stones and mortar. By default it is estimated from the histogram.
    """
    step = max(int(np.sqrt(planes.size / _MAX_SAMPLE_COUNT)), 1)
    smoothed, local_mean = (
        ndimage.uniform_filter(planes, (1, size, size))[:, ::step, ::step] for size in (3, 15)
    )
    is_solid = None if solid is None else solid[:, ::step, ::step]
    if is_solid is None or not is_solid.any():
        is_solid = _estimate_solid(smoothed)
    low, high = np.quantile(smoothed, [0.002, 0.998]).tolist()
    center, min_deviation = float(np.median(smoothed[is_solid])), 0.002 * (high - low) or 1.0
    spread, detail = (
        max(float(np.quantile(np.abs(deviations[is_solid]), 0.6)), min_deviation)
        for deviations in (smoothed - center, smoothed - local_mean)
    )
    return IntensityStatistics(min(low, center - 3 * spread), center, spread, min(detail, spread))


def _estimate_solid(values: NDArray[Any]) -> Mask:
    """Return the brightest class of grey values that is not steel."""
    is_bright = values >= fit_otsu_classes(values.ravel(), 0.02).threshold
    if 0 < is_bright.mean() < _MAX_STEEL_FRACTION:
        remainder = fit_otsu_classes(values[~is_bright], 0.02)
        if remainder.separability > 0.8:
            return ~is_bright & (values >= remainder.threshold)
    return is_bright


def compute_features(planes: Tensor, statistics: IntensityStatistics) -> Tensor:
    """Map (planes, rows, columns) to (planes, 4, rows, columns). Sides are multiples of 4.

    Low-contrast stones span a few per cent of the range from air to steel, so the grey values are
    given three times: relative to air, to the specimen's median, and to the local mean.
    """
    centered = planes[:, None] - statistics.center
    normalized = centered / statistics.spread
    # Air, pores and steel are excluded from the local mean, unless nothing else is near.
    weights = (normalized / 4).square_().square_().add_(1).reciprocal_().add_(1e-4)
    sums = _blur_coarsely(torch.cat([centered * weights, weights], dim=1))
    background = functional.interpolate(
        sums[:, :1] / sums[:, 1:], size=planes.shape[1:], mode="bilinear"
    )
    channels = [
        centered * (3 / (statistics.center - statistics.low)),
        normalized / 2,
        (centered - background) / (2 * statistics.detail),
    ]
    values = torch.cat(channels, dim=1)
    compressed = values.abs().log1p_().copysign_(values)
    return torch.cat([compressed, torch.full_like(centered, statistics.polarity)], dim=1)


def _blur_coarsely(images: Tensor) -> Tensor:
    """Return the Gaussian blur of (planes, channels, rows, columns), with one value per cell."""
    offsets = torch.arange(-_BACKGROUND_RADIUS, _BACKGROUND_RADIUS + 1, device=images.device)
    kernel = torch.exp(-0.5 * (offsets / _BACKGROUND_SIGMA) ** 2).repeat(images.shape[1], 1, 1, 1)
    cells = functional.avg_pool2d(images, _BACKGROUND_CELL)
    for weight in (kernel, kernel.transpose(2, 3)):
        cells = functional.conv2d(cells, weight, padding="same", groups=images.shape[1])
    return cells


def measure_polarity(features: Tensor, stones: Tensor, mortar: Tensor) -> float:
    """Return `IntensityStatistics.polarity`, from two (planes, rows, columns) masks."""
    if not (stones.any() and mortar.any()):
        return 0.0
    detail = features[:, _DETAIL_CHANNEL]
    return float((2 * (detail[stones].mean() - detail[mortar].mean())).clamp(-1, 1))
