"""Runs the network on planes of any size, at the resolution that it was trained for."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from napari_aggregen._core.typing import Floats
from napari_aggregen.models.devices import copy_to_device, retry_with_smaller_batches
from napari_aggregen.models.segmenter import DEPTH, Segmenter
from napari_aggregen.segmentation.learned.features import IntensityStatistics, compute_features

_TILE_SIDE, _TILE_MARGIN = 768, 96
"""In the network's pixels. Both are multiples of its stride."""
_BATCH_PIXELS = {"cpu": 2**17, "cuda": 2**23}
"""A CPU is fastest while the activations fit its cache."""


@dataclass(frozen=True)
class InputSettings:
    """What is decided once for a whole scan, so that all of its planes are read alike."""

    pixel_size: float
    """The size of the network's square pixels, in the unit of the scan's spacing."""
    statistics: IntensityStatistics
    stone_bias: float = 0.0
    """Added to the logit of stone. It is negative if the stones of a sample are unclear."""
    has_faint_stones: bool = False
    """Whether the sample has only a faint texture, all of which `stone_bias` suppresses."""
    pore_bias: float = 0.0
    """Added to the logit of pore. It is negative if the stones are as dark as the pores."""


def resample_planes(planes: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Return (..., channels, rows, columns) floats with `shape` as their last two lengths."""
    if planes.shape[-2:] == shape:
        return planes
    is_reduced = shape[0] < planes.shape[-2] or shape[1] < planes.shape[-1]
    return functional.interpolate(planes, shape, mode="bilinear", antialias=is_reduced)


def get_network_shape(
    shape: tuple[int, ...], spacing: Floats, pixel_size: float
) -> tuple[int, ...]:
    """Return the shape of a plane with pixels of `spacing`, after resampling to `pixel_size`."""
    return tuple(np.rint(shape * spacing / pixel_size).clip(1).astype(int).tolist())


def get_batch_size(model: Segmenter, shape: tuple[int, ...]) -> int:
    """Return the number of planes to pass to `predict_logits` at once, for their network shape."""
    return max(_BATCH_PIXELS[model.device.type] // (shape[0] * shape[1]), 1)


def convert_planes(planes: NDArray[Any], shape: tuple[int, ...], device: torch.device) -> Tensor:
    """Return (planes, rows, columns) grey values as a float32 tensor, resampled to `shape`."""
    tensor = copy_to_device(torch.from_numpy(np.array(planes, np.float32, order="C")), device)
    return resample_planes(tensor[:, None], shape)[:, 0]


def compute_padded_features(
    model: Segmenter, planes: Tensor, statistics: IntensityStatistics
) -> Tensor:
    """Return the network's input, padded at the far sides to a multiple of its stride."""
    rows, columns = (-side % model.stride for side in planes.shape[1:])
    padded = functional.pad(planes[:, None], (0, columns, 0, rows), "replicate")
    return compute_features(padded[:, 0], statistics)


@torch.no_grad()
def predict_logits(
    model: Segmenter,
    planes: Tensor,
    statistics: IntensityStatistics,
    on_step: Callable[[], None] = lambda: None,
) -> Tensor:
    """Map (planes, rows, columns) in the network's pixels to (planes, 6, rows, columns)."""
    logits = planes.new_empty((len(planes), DEPTH + 1, *planes.shape[1:]))

    def predict_tiles(divisor: int) -> None:
        batch_size = -(-len(planes) // divisor)
        for start, (outer_y, inner_y, core_y), (outer_x, inner_x, core_x) in product(
            range(0, len(planes), batch_size), *map(_split_axis, planes.shape[1:])
        ):
            batch = slice(start, start + batch_size)
            tile = model(
                compute_padded_features(model, planes[batch, outer_y, outer_x], statistics)
            )
            logits[batch, :, core_y, core_x] = tile[:, :, inner_y, inner_x]
            on_step()

    retry_with_smaller_batches(predict_tiles)
    return logits


def _split_axis(length: int) -> Iterator[tuple[slice, slice, slice]]:
    """Yield each tile's extent with its margin, and its core within the tile and the axis."""
    side = length if length <= _TILE_SIDE + 4 * _TILE_MARGIN else _TILE_SIDE
    for start in range(0, length, side):
        first, stop = max(start - _TILE_MARGIN, 0), min(start + side, length)
        yield (
            slice(first, stop + _TILE_MARGIN),
            slice(start - first, stop - first),
            slice(start, stop),
        )
