"""Reduces one block of an array to the data that `block_merge` needs. Runs on a worker."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_aggregen._core.outside import OutsideMask
from napari_aggregen._core.scan import read_pixels
from napari_aggregen._core.typing import Integers
from napari_aggregen.descriptors.blocks import Box, expand_box
from napari_aggregen.descriptors.connectivity import ComponentRuns
from napari_aggregen.descriptors.descriptor_arrays import MAX_STACK_ROWS
from napari_aggregen.descriptors.identify import encode_image
from napari_aggregen.descriptors.image_kind import Contacts, has_few_values
from napari_aggregen.descriptors.image_statistics import count_contacts
from napari_aggregen.descriptors.labeling import (
    LabelKind,
    check_stone_count,
    group_by_value,
    has_label_values,
)
from napari_aggregen.descriptors.runs import paint_face
from napari_aggregen.descriptors.specimen_area import Coverage
from napari_aggregen.descriptors.sums import MomentSums, sum_run_moments
from napari_aggregen.descriptors.surface import LAYER_COUNT, count_layer_pixels

FaceKey = tuple[int, ...]
"""The normal axis of a face, followed by the array index of the first pixel after it.

Both outer faces of the array have index 0 along that axis, as if the array were periodic.
"""


@dataclass(frozen=True)
class BlockSummary:
    """The components of a block, the moments of its parts, and its faces.

    A part is the intersection of a stone with the block.
    """

    box: Box
    value_range: NDArray[Any]
    values: NDArray[Any]
    pixel_counts: Integers
    first_pixels: Integers
    """The flat index, in the whole array, of each component's first pixel."""
    part_to_component: Integers
    """For each row of `sums`, one of its components."""
    sums: MomentSums
    faces: list[tuple[FaceKey, NDArray[np.int32]]]
    """The faces that may touch another face, as images of 1-based component indices."""
    contacts: Contacts
    coverage: Coverage | None


def get_outside_margins(ndim: int, per_slice: bool) -> list[int]:
    """Return per axis how far beyond a block the specimen's outside can flag a stone in it."""
    return [0] * per_slice + [LAYER_COUNT] * (ndim - per_slice)


def summarize_block(
    box: Box,
    data: Any,
    *outside_sources: Any,
    outside: OutsideMask | None,
    with_coverage: bool,
    shape: tuple[int, ...],
    order: int,
    kind: LabelKind,
    per_slice: bool,
    background: Any,
) -> BlockSummary:
    """Read and summarise `data`, the block at `box` of an array of `shape`.

    A non-zero `background` converts the block to the mask of all other values. `outside_sources`
    are the sources of `outside` in the block, with `get_outside_margins` around it.
    """
    pixels = read_pixels(data, len(shape))
    image = pixels != background if background else pixels
    encoded, value_range = encode_image(image, kind, per_slice=per_slice)
    runs, components = encoded.runs, encoded.components
    origin = np.array([axis_slice.start for axis_slice in box])
    check_stone_count(len(components.values), MAX_STACK_ROWS)
    # A block with one value may belong to a mask, so its components must stay separate parts.
    part_to_component = component_to_part = np.arange(len(components.values))
    if has_label_values(kind, value_range):
        component_to_part = group_by_value(components.values, components.slices).component_to_stone
        part_to_component = np.unique(component_to_part, return_index=True)[1]
    check_stone_count(len(part_to_component))

    axes = range(len(shape) - len(runs.shape), len(shape))
    border = np.array([(0, shape[axis] - 1) for axis in axes]) - origin[axes, None]
    run_to_part = component_to_part[encoded.run_to_component]
    sums = sum_run_moments(runs, run_to_part, len(part_to_component), order, border)
    air = None
    if outside:
        outside_box = expand_box(box, get_outside_margins(len(shape), per_slice))
        offset = origin - [axis_slice.start for axis_slice in outside_box]
        outside = replace(outside, sources=outside_sources)
        layer_counts = count_layer_pixels(
            runs, run_to_part, len(part_to_component), outside, offset
        )
        sums = replace(sums, layer_counts=layer_counts)
        if with_coverage:
            air = outside[tuple(map(slice, offset, offset + pixels.shape))].read_air()

    may_be_phases = kind == "auto" and pixels.dtype != bool and has_few_values(components.values)
    starts = runs.get_start_indices(encoded.first_runs) + origin
    return BlockSummary(
        box=box,
        value_range=value_range,
        values=components.values,
        pixel_counts=components.pixel_counts,
        first_pixels=np.array(np.ravel_multi_index(tuple(starts.T), shape)),
        part_to_component=part_to_component,
        sums=replace(sums, centroids=sums.centroids + origin[axes]),
        faces=_paint_faces(encoded, box, shape, axes, may_be_phases and pixels.size > 0),
        contacts=count_contacts(encoded) if may_be_phases else Contacts(),
        coverage=Coverage.from_runs(runs, air, shape, origin[-2:]) if with_coverage else None,
    )


def _paint_faces(
    encoded: ComponentRuns, box: Box, shape: tuple[int, ...], axes: range, include_outer: bool
) -> list[tuple[FaceKey, NDArray[np.int32]]]:
    """Return the faces shared with other blocks and, if `include_outer`, those of the array."""
    origin = [axis_slice.start for axis_slice in box]
    faces, run_values = [], None
    for axis in axes:
        for side, index in ((0, box[axis].start), (-1, box[axis].stop)):
            if include_outer or 0 < index < shape[axis]:
                if run_values is None:
                    run_values = encoded.run_to_component.astype(np.int32) + 1
                key = (axis, *origin[:axis], index % shape[axis], *origin[axis + 1 :])
                faces.append((key, paint_face(encoded.runs, run_values, axis, side)))
    return faces
