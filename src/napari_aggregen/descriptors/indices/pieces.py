"""The largest connected piece of each stone, as runs in its own bounding box."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from napari_aggregen._core.typing import Integers
from napari_aggregen.descriptors.periodic import find_wrapped_runs, label_periodic_pieces
from napari_aggregen.descriptors.runs import Runs, find_runs

MAX_BOX_PIXELS = 2**27


class Pieces(NamedTuple):
    """Face-connected sets of pixels, each with its runs in row-major order."""

    starts: Integers
    """The index of each run's first pixel in its bounding box, with shape (runs, ndim)."""
    lengths: Integers
    offsets: Integers
    """The index of each piece's first run, followed by the run count."""
    shapes: Integers
    """The shape of each bounding box."""

    def select(self, indices: Integers) -> "Pieces":
        """Return the pieces at `indices`."""
        counts = self.offsets[indices + 1] - self.offsets[indices]
        offsets = np.concatenate([[0], counts.cumsum()])
        runs = np.arange(offsets[-1]) + (self.offsets[indices] - offsets[:-1]).repeat(counts)
        return Pieces(self.starts.take(runs, 0), self.lengths[runs], offsets, self.shapes[indices])


def extract_largest_pieces(
    runs: Runs, run_to_stone: Integers, stone_count: int, periodic: tuple[bool, ...] = ()
) -> Pieces:
    """Return the largest piece of each stone, joined across the `periodic` faces."""
    lengths = (runs.spans[:, 1] - runs.spans[:, 0]).astype(np.int64)
    run_to_piece = label_periodic_pieces(runs, run_to_stone, periodic)
    selected = _select_largest_pieces(run_to_piece, run_to_stone, lengths)
    starts = runs.get_start_indices(selected)[:, -len(runs.shape) :]
    if any(periodic):
        is_wrapped = find_wrapped_runs(
            runs, run_to_piece, run_to_piece.max(initial=0) + 1, periodic
        )
        starts += is_wrapped[selected] * runs.shape
    owners = run_to_stone[selected]
    order = np.lexsort((*starts.T[::-1], owners) if any(periodic) else (owners,))
    starts, lengths, owners = starts.take(order, 0), lengths[selected[order]], owners[order]
    offsets = np.searchsorted(owners, np.arange(stone_count + 1))
    starts -= np.minimum.reduceat(starts, offsets[:-1]).take(owners, 0)
    shapes = np.maximum.reduceat(starts, offsets[:-1]) + 1
    shapes[:, -1] = np.maximum.reduceat(starts[:, -1] + lengths, offsets[:-1])
    _check_box_sizes(shapes)
    return Pieces(starts, lengths, offsets, shapes)


def extract_mask_pieces(masks: Sequence[NDArray[np.bool_]]) -> Pieces:
    """Return the largest piece of each of one or more masks, none of which is empty."""
    runs = find_runs(stack_masks(masks), masks[0].ndim)
    return extract_largest_pieces(runs, runs.get_image_indices(), len(masks))


def stack_masks(masks: Sequence[NDArray[np.bool_]], margin: int = 0) -> NDArray[np.bool_]:
    """Return one or more masks padded to a common shape, each starting at the index `margin`."""
    shape = np.max([mask.shape for mask in masks], axis=0) + 2 * margin
    stack = np.zeros((len(masks), *shape), bool)
    interior = stack[:, *[slice(margin, None)] * len(shape)]
    for row, mask in enumerate(masks):
        interior[row][tuple(map(slice, mask.shape))] = mask
    return stack


def _select_largest_pieces(
    run_to_piece: Integers, run_to_stone: Integers, lengths: Integers
) -> Integers:
    """Return the indices of the runs that belong to the largest piece of their stone."""
    sizes = np.bincount(run_to_piece, lengths)
    piece_to_stone = np.empty(len(sizes), np.int64)
    piece_to_stone[run_to_piece] = run_to_stone
    order = np.lexsort((-sizes, piece_to_stone))
    is_largest = np.zeros(len(sizes), bool)
    is_largest[order[np.unique(piece_to_stone[order], return_index=True)[1]]] = True
    return np.flatnonzero(is_largest[run_to_piece])


def _check_box_sizes(shapes: Integers) -> None:
    if len(too_large := shapes[shapes.prod(axis=1) > MAX_BOX_PIXELS].tolist()):
        raise ValueError(
            f"A stone has a bounding box of shape {tuple(too_large[0])}, which exceeds the "
            f"limit of {MAX_BOX_PIXELS:,} pixels. Split fused stones with separate(), or "
            "downsample labels."
        )
