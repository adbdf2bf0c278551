"""Runs the network on a scan that is larger than memory, and stores its scores block by block."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from napari_aggregen._core.scan import Scan, read_pixels
from napari_aggregen.descriptors.blocks import (
    Box,
    get_cluster_client,
    map_blocks,
    split_into_blocks,
)
from napari_aggregen.models.devices import wrap_out_of_memory
from napari_aggregen.models.loading import resolve_segmenter
from napari_aggregen.models.segmenter import DEPTH
from napari_aggregen.segmentation.classical.scalar_image import get_non_finite_fill
from napari_aggregen.segmentation.learned.block_grid import BlockGrid
from napari_aggregen.segmentation.learned.chunked.store import BlockStore
from napari_aggregen.segmentation.learned.chunked.tasks import TaskRunner
from napari_aggregen.segmentation.learned.color import convert_to_grey
from napari_aggregen.segmentation.learned.scores import Scorer

SCORE_CHANNELS = (DEPTH + 1,)


@dataclass(frozen=True)
class GreyVolume:
    """A copy of the scan as a volume, whose slabs along one axis are fast to read."""

    store: BlockStore
    non_finite_fill: float

    def __getitem__(self, key: tuple[Any, ...]) -> NDArray[Any]:
        box = tuple(side if isinstance(side, slice) else slice(side, side + 1) for side in key)
        values = self.store[box]
        if values.dtype.kind == "f":
            values[~np.isfinite(values)] = self.non_finite_fill
        return values[tuple(slice(None) if isinstance(side, slice) else 0 for side in key)]


def expand_box_to_volume(box: Box) -> Box:
    """Return the box of a 2D image in the volume of that one slice, or a 3D box itself."""
    return (slice(0, 1), *box)[-3:]


def copy_scan(
    scan: Scan,
    color_weights: tuple[float, ...],
    axes: tuple[int, ...],
    directory: Path,
    on_progress: Callable[[float], None],
) -> list[GreyVolume]:
    """Read each chunk of `scan` once, and return a copy for each of `axes`."""
    boxes = split_into_blocks(scan.data, scan.ndim)
    grid = BlockGrid.from_boxes(list(map(expand_box_to_volume, boxes)))
    dtype = np.float32 if color_weights else scan.data.dtype
    stores = [BlockStore(directory / f"grey-{axis}", grid, dtype, major_axis=axis) for axis in axes]
    copy_block = partial(_copy_block, stores, color_weights)
    finite_extremes: list[float] = []
    for index, extremes in enumerate(map_blocks(copy_block, scan.data, boxes)):
        finite_extremes += extremes
        on_progress((index + 1) / len(boxes))
    fill = get_non_finite_fill(np.array(finite_extremes))
    return [GreyVolume(store, fill) for store in stores]


def _convert_block(
    block: NDArray[Any], ndim: int, color_weights: tuple[float, ...]
) -> NDArray[Any]:
    """Return the grey values, in the cases in which a pixel's does not depend on other pixels."""
    is_color = block.ndim > ndim
    if not color_weights:
        with suppress(ValueError):  # the channels differ
            return read_pixels(block, ndim)
    elif not is_color or block.dtype in (np.uint8, np.uint16):
        return convert_to_grey(block, is_color, color_weights)
    raise ValueError(
        f"scan is a colour image of dtype {block.dtype}. With output, it must be uint8 or uint16, "
        "and model must be trained on colours by train_segmenter(). Otherwise pass one channel, as "
        "in data[..., 0]."
    )


def _copy_block(
    stores: list[BlockStore], color_weights: tuple[float, ...], box: Box, block: Any
) -> list[float]:
    """Write a block to each store, and return its finite minimum and maximum, if it has any."""
    values = _convert_block(np.asarray(block), len(box), color_weights)
    for store in stores:
        store.write_block(expand_box_to_volume(box), values.reshape(-1, *values.shape[-2:]))
    finite = values[np.isfinite(values)] if values.dtype.kind == "f" else values
    return [float(finite.min()), float(finite.max())] if finite.size else []


def score_axis(
    scorer: Scorer,
    volume: GreyVolume,
    device: str | torch.device,
    runner: TaskRunner,
    weight: int,
) -> BlockStore:
    """Return the term of the scores for the major axis of `volume`, and delete `volume`."""
    axis = volume.store.major_axis
    grid = scorer.split_into_slabs(volume.store.grid.shape, axis)
    directory = volume.store.directory.with_name(f"scores-{axis}")
    store, boxes = BlockStore(directory, grid, np.int8, SCORE_CHANNELS, axis), grid.list_boxes()
    if get_cluster_client():
        runner.map_tasks(partial(_score_slab, scorer, device, volume, store), boxes, weight=weight)
    else:
        # torch has its own threads, and this one can be cancelled within a slab.
        on_progress = runner.create_progress_callback(weight)
        for index, box in enumerate(boxes):
            on_step = partial(on_progress, index / len(boxes))
            _score_slab(scorer, device, volume, store, box, on_step)
        on_progress(1)
    volume.store.delete_files()
    return store


def _score_slab(
    scorer: Scorer,
    device: str | torch.device,
    volume: GreyVolume,
    store: BlockStore,
    box: Box,
    on_step: Callable[[], None] = lambda: None,
) -> None:
    with wrap_out_of_memory():
        scorer = replace(scorer, model=resolve_segmenter(scorer.model, device))
        store.write_block(box, scorer.score_box(volume, box, store.major_axis, on_step))
