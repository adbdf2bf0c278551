"""Bounds the cost of large planes, by keeping only the tiles with the most strokes."""

import numpy as np
import torch
from torch import Tensor

from napari_aggregen.models.segmenter import CLASS_COUNT
from napari_aggregen.training.segmenter.strokes.annotations import Strokes, select_most_painted

_TILE_SIDE = 256


def select_tiles(planes: Tensor, strokes: Strokes, max_pixels: int) -> tuple[Tensor, Strokes]:
    """Return (planes, rows, columns) and their strokes, cut into tiles if over `max_pixels`."""
    if planes.numel() <= max_pixels:
        return planes, strokes
    shape = np.array(planes.shape)
    tile_shape = shape.clip(max=(1, _TILE_SIDE, _TILE_SIDE))
    pixels = np.column_stack(strokes.indices)
    # The last tile of an axis overlaps its neighbour, so that all have one shape.
    corners = np.minimum(pixels - pixels % tile_shape, shape - tile_shape)
    flat_corners, tile_indices = np.unique(
        np.ravel_multi_index(tuple(corners.T), planes.shape), return_inverse=True
    )
    counts = np.zeros((len(flat_corners), CLASS_COUNT), np.int64)
    np.add.at(counts, (tile_indices, strokes.classes), 1)
    selected = select_most_painted(counts, max_pixels // int(tile_shape.prod()))
    starts = np.column_stack(np.unravel_index(flat_corners[selected], planes.shape))
    tiles = torch.cat([planes[*map(slice, start, start + tile_shape)] for start in starts])
    is_kept = np.isin(tile_indices, selected)
    indices = np.searchsorted(selected, tile_indices[is_kept]), *(pixels - corners)[is_kept, 1:].T
    return tiles, Strokes(tuple(tiles.shape), indices, strokes.classes[is_kept])
