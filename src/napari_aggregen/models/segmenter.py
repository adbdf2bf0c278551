"""The network that maps a plane of a scan to its phases and to the depth within each stone."""

from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from napari_aggregen.models.base import Model

CLASS_COUNT = 5
"""The first outputs are the logits of mortar, stone, pore, outside and steel, in that order."""
MORTAR, STONE, PORE, OUTSIDE, STEEL = range(CLASS_COUNT)
DEPTH = CLASS_COUNT
"""The last output: the logit of a value that rises from 0 at a stone's outline to 1 inside it."""
_STEM_STRIDE = 2


@dataclass(frozen=True)
class SegmenterSettings:
    """The hyperparameters of a `Segmenter`."""

    input_channels: int = 4
    widths: tuple[int, ...] = (32, 48, 64, 96)
    """The channel count of each level. The first level has half the resolution of the input."""
    zoom: float | None = None
    """The network's pixels per pixel of a scan, or None to estimate it for each scan."""
    polarity: float = 0.0
    """The stones' polarity, from -1 (dark) to 1 (bright). It applies only with a `zoom`."""
    is_inverted: bool = False
    """Whether air is brighter than the specimen. It applies only with a `zoom`."""
    air_fraction: float | None = None
    """With a `zoom`, the initial estimate of the air's share; None to use a scan's histogram."""
    color_weights: tuple[float, ...] = ()
    """The coefficients of the polynomial from colour to grey. Empty for the channels' mean."""

    def __post_init__(self) -> None:
        for name in ("widths", "color_weights"):  # a model file holds lists
            object.__setattr__(self, name, tuple(getattr(self, name)))


class Segmenter(Model):
    """A 2D U-Net that segments scans. Pass it as `model=` to `segment_scan` or `separate`."""

    architecture = "segmenter"
    settings: SegmenterSettings

    def __init__(self, settings: SegmenterSettings) -> None:
        super().__init__()
        self.settings, widths = settings, settings.widths
        # No layer runs at full resolution, where a CPU is limited by memory bandwidth.
        self.stem = nn.Sequential(
            _create_convolution(settings.input_channels, widths[0], 4, _STEM_STRIDE),
            _create_convolution(widths[0], widths[0]),
        )
        self.encoders = nn.ModuleList(
            nn.Sequential(_create_convolution(fine, coarse, 3, 2), _ResidualBlock(coarse))
            for fine, coarse in pairwise(widths)
        )
        self.bottleneck = _ResidualBlock(widths[-1])
        self.projections = nn.ModuleList(
            nn.Conv2d(coarse, fine, 1, bias=False) for fine, coarse in pairwise(widths)
        )
        self.decoders = nn.ModuleList(_ResidualBlock(width) for width in widths[:-1])
        self.head = nn.Conv2d(widths[0], (CLASS_COUNT + 1) * _STEM_STRIDE**2, 1)

    @property
    def stride(self) -> int:
        """The number of pixels that the sides of an input must be a multiple of."""
        return _STEM_STRIDE * 2 ** len(self.encoders)

    def forward(self, features: Tensor) -> Tensor:
        """Map (planes, input_channels, rows, columns) to (planes, 6, rows, columns) logits."""
        levels = [self.stem(features.contiguous(memory_format=torch.channels_last))]
        for encoder in self.encoders:
            levels.append(encoder(levels[-1]))
        hidden = self.bottleneck(levels.pop())
        for index in reversed(range(len(levels))):
            coarse = functional.interpolate(self.projections[index](hidden), scale_factor=2.0)
            hidden = self.decoders[index](coarse + levels.pop())
        return functional.pixel_shuffle(self.head(hidden), _STEM_STRIDE)


class _ResidualBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            _create_convolution(width, width), _create_convolution(width, width)[:2]
        )

    def forward(self, hidden: Tensor) -> Tensor:
        return self.layers(hidden).add_(hidden).relu_()


def _create_convolution(
    input_count: int, output_count: int, kernel_size: int = 3, stride: int = 1
) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(input_count, output_count, kernel_size, stride, padding=1, bias=False),
        nn.BatchNorm2d(output_count),
        nn.ReLU(inplace=True),
    )
