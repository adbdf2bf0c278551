"""A rectilinear partition of an image into blocks."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise, product

from napari_aggregen.descriptors.blocks import Box


@dataclass(frozen=True)
class BlockGrid:
    """The blocks of an image, in row-major order."""

    edges: tuple[tuple[int, ...], ...]
    """Per axis, the start of each block, and then the length of the axis."""

    @classmethod
    def from_block_shape(cls, shape: Sequence[int], block_shape: Sequence[int]) -> "BlockGrid":
        """Return blocks of `block_shape`. The last one of each axis may be smaller."""
        pairs = zip(shape, block_shape, strict=True)
        return cls(tuple((*range(0, length, side), length) for length, side in pairs))

    @classmethod
    def from_boxes(cls, boxes: Sequence[Box]) -> "BlockGrid":
        """Return the grid whose `list_boxes` is `boxes`."""
        axes = zip(*boxes, strict=True)
        return cls(tuple((0, *sorted({side.stop for side in sides})) for sides in axes))

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the image."""
        return tuple(edges[-1] for edges in self.edges)

    @property
    def block_shape(self) -> tuple[int, ...]:
        """The shape of the first block."""
        return tuple(edges[1] for edges in self.edges)

    @property
    def block_counts(self) -> tuple[int, ...]:
        """The number of blocks along each axis."""
        return tuple(len(edges) - 1 for edges in self.edges)

    def clip_box(self, box: Box) -> Box:
        """Return `box` with an explicit start and stop, within the image."""
        pairs = zip(box, self.shape, strict=True)
        return tuple(slice(*side.indices(length)[:2]) for side, length in pairs)

    def list_boxes(self, region: Box | None = None) -> list[Box]:
        """Return the boxes of all blocks, or of those that intersect `region`."""
        region = self.clip_box(region or (slice(None),) * len(self.edges))
        selected_edges = (
            edges[bisect_right(edges, side.start) - 1 : bisect_left(edges, side.stop) + 1]
            for edges, side in zip(self.edges, region, strict=True)
        )
        return list(product(*([slice(*p) for p in pairwise(edges)] for edges in selected_edges)))


def get_box_shape(box: Box) -> tuple[int, ...]:
    """Return the side lengths of `box`."""
    return tuple(side.stop - side.start for side in box)


def locate_box(box: Box, outer_box: Box) -> Box:
    """Return the index, in an array that covers `outer_box`, of its intersection with `box`."""
    return tuple(
        slice(max(side.start - outer.start, 0), min(side.stop, outer.stop) - outer.start)
        for side, outer in zip(box, outer_box, strict=True)
    )
