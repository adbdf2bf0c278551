"""Temporary arrays on disk, with one uncompressed file per block.

Any box can be read without decoding whole blocks, which zarr's chunks would require. Each block is
written once, so tasks need no locks, and a cluster may repeat one.
"""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from napari_aggregen._core.typing import Integers
from napari_aggregen.descriptors.blocks import Box
from napari_aggregen.segmentation.learned.block_grid import BlockGrid, get_box_shape, locate_box


@dataclass(frozen=True)
class BlockStore:
    """An array of shape (*channel_shape, *grid.shape). Boxes index only the axes of `grid`."""

    directory: Path
    grid: BlockGrid
    dtype: DTypeLike
    channel_shape: tuple[int, ...] = ()
    major_axis: int = 0
    """The axis of `grid` that varies slowest in a file. Thin slabs along it are contiguous."""

    def __post_init__(self) -> None:
        self.directory.mkdir()

    def write_block(self, box: Box, block: NDArray[Any]) -> None:
        """Write one of the blocks of `grid`."""
        offset = len(self.channel_shape)
        stored = np.moveaxis(block, offset + self.major_axis, offset)
        self._get_path(box).write_bytes(np.ascontiguousarray(stored, self.dtype).data)

    def __getitem__(self, box: Box) -> NDArray[Any]:
        box = self.grid.clip_box(box)
        values = np.empty((*self.channel_shape, *get_box_shape(box)), self.dtype)
        channels = (slice(None),) * len(self.channel_shape)
        for block_box in self.grid.list_boxes(box):
            block = self._map_block(block_box)
            part = block[channels + locate_box(box, block_box)]
            values[channels + locate_box(block_box, box)] = part
        return values

    def read_points(self, flat_indices: Integers) -> NDArray[Any]:
        """Return the values at flat indices of an array without channels."""
        points = np.array(np.unravel_index(flat_indices, self.grid.shape))
        cells = [
            np.searchsorted(edges, coordinates, side="right") - 1
            for edges, coordinates in zip(self.grid.edges, points, strict=True)
        ]
        block_indices = np.ravel_multi_index(cells, self.grid.block_counts)
        values = np.empty(len(flat_indices), self.dtype)
        for block_index, first in zip(*np.unique(block_indices, return_index=True), strict=True):
            (box,) = self.grid.list_boxes(tuple(slice(i, i + 1) for i in points[:, first]))
            is_inside = block_indices == block_index
            local_points = points[:, is_inside] - [[side.start] for side in box]
            values[is_inside] = self._map_block(box)[*local_points]
        return values

    def delete_files(self) -> None:
        """Free the disk space."""
        shutil.rmtree(self.directory)

    def _get_path(self, box: Box) -> Path:
        return self.directory / "-".join(str(side.start) for side in box)

    def _map_block(self, box: Box) -> NDArray[Any]:
        """Return a block's memory map. Its pages count as resident only while it is referenced."""
        offset, sides = len(self.channel_shape), list(get_box_shape(box))
        sides.insert(0, sides.pop(self.major_axis))
        stored = np.memmap(
            self._get_path(box), self.dtype, "r", shape=(*self.channel_shape, *sides)
        )
        return np.moveaxis(stored, offset, offset + self.major_axis)
