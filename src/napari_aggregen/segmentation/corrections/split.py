"""Splits a stone along a drawn line, which is extruded along the view direction in a volume."""

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import null_space
from scipy.spatial import KDTree
from skimage.measure import approximate_polygon, points_in_poly

from napari_aggregen._core.typing import Floats, Integers
from napari_aggregen.descriptors.connectivity import group_components
from napari_aggregen.descriptors.table import format_labels
from napari_aggregen.segmentation.classical.components import label_components
from napari_aggregen.segmentation.corrections.correction import Correction, LabelImage, Mask
from napari_aggregen.segmentation.corrections.stroke import Stroke, pick_stone

_MIN_FRAGMENT_RATIO = 0.1
"""A part below this fraction of the second largest part is a sliver, and joins a neighbour."""
_MAX_LINE_DISTANCE_PIXELS = 1.5


def split_stone(image: LabelImage, stroke: Stroke) -> Correction:
    """Return the correction that splits the stone under `stroke`, without removing a pixel.

    A line that ends inside the stone continues to its boundary. The largest part, and any piece
    that the line does not cross, keeps the label.
    """
    if np.ptp(stroke.points, axis=0).max() < 1:
        raise ValueError("The line is shorter than one pixel. Drag across the stone.")
    label, anchor = pick_stone(image.labels, stroke)
    pixels = image.find_pixels(label)
    positions = _unwrap_pixels(image, pixels, anchor)
    basis = np.diag(image.spacing)
    if stroke.direction is not None:
        basis = basis @ null_space([stroke.direction * image.spacing])
    projected = positions @ basis
    sides = _compute_sides(projected, stroke.points @ basis, float(image.spacing.min()))
    pixel_to_piece, contacts = _label_pieces(positions, sides)

    max_distance = _MAX_LINE_DISTANCE_PIXELS * np.linalg.norm(basis, axis=1).max()
    is_drawn = (
        KDTree(stroke.sample_points() @ basis).query(projected[contacts[0]])[0] <= max_distance
    )
    if stroke.direction is not None and not stroke.is_projected:
        is_drawn &= np.abs((positions[contacts[0]] - anchor) @ stroke.direction) < 0.5
    pixel_to_part = _group_pieces(pixel_to_piece, pixel_to_piece[contacts], is_drawn)

    cut_parts = pixel_to_part[contacts]
    parts = np.unique(cut_parts[:, cut_parts[0] != cut_parts[1]])
    if not len(parts):
        raise ValueError(f"The line does not divide stone {label}. Draw it across the stone.")
    parts = parts[np.argsort(-np.bincount(pixel_to_part)[parts], kind="stable")][1:]
    new_labels = image.allocate_labels(len(parts)).tolist()
    return Correction.from_parts(
        [(pixels[pixel_to_part == part], new) for part, new in zip(parts, new_labels, strict=True)],
        f"Split stone {label} into {label}, {format_labels(new_labels)}.",
    )


def _unwrap_pixels(image: LabelImage, pixels: Integers, anchor: Integers) -> Integers:
    """Return positions in which a stone across a periodic face is contiguous around `anchor`."""
    positions = pixels.copy()
    for axis in np.flatnonzero(image.periodic):
        length = image.labels.shape[axis]
        is_occupied = np.bincount(pixels[:, axis], minlength=length) > 0
        gap_index = is_occupied.argmin()
        if anchor[axis] < gap_index:
            positions[pixels[:, axis] >= gap_index, axis] -= length
        else:
            positions[pixels[:, axis] < gap_index, axis] += length
    return positions


def _compute_sides(points: Floats, line: Floats, pixel_size: float) -> Mask:
    """Return on which side of a 2D polyline each point is. Its ends continue along its chord."""
    line = approximate_polygon(line, pixel_size / 2)
    chord = line[-1] - line[0]
    if np.linalg.norm(chord) < pixel_size:  # a closed loop
        return points_in_poly(points, line)
    reach = 4 * np.linalg.norm(np.ptp(np.vstack([points, line]), axis=0))
    along = chord * reach / np.linalg.norm(chord)
    across, start, end = along[::-1] * (1, -1), line[0] - along, line[-1] + along
    # The offset puts all pixel centres that are exactly on the line on one side.
    return points_in_poly(points + 1e-7 * across, [start, *line, end, end + across, start + across])


def _label_pieces(positions: Integers, sides: Mask) -> tuple[NDArray[np.int32], Integers]:
    """Return each pixel's connected piece of a side, and the (2, n) neighbours across the line."""
    indices = tuple((positions - positions.min(axis=0)).T)
    crop = np.zeros(np.ptp(positions, axis=0) + 2, np.uint8)
    crop[indices] = sides + np.uint8(1)
    offsets, flat_crop = np.ravel_multi_index(indices, crop.shape), crop.ravel()
    order, contacts = np.argsort(offsets, kind="stable"), []
    for stride in crop.strides:
        first = np.flatnonzero(flat_crop[offsets] + flat_crop[offsets + stride] == 3)
        second = order[np.searchsorted(offsets, offsets[first] + stride, sorter=order)]
        contacts.append(np.sort([first, second], axis=0))
    return label_components(crop)[0][indices] - 1, np.hstack(contacts)


def _group_pieces(
    pixel_to_piece: NDArray[np.int32], pairs: NDArray[np.int32], is_drawn: Mask
) -> Integers:
    """Return each pixel's part: pieces are joined where only the line's continuation cuts them."""
    piece_count = int(pixel_to_piece.max()) + 1
    pairs, inverse = np.unique(np.sort(pairs, axis=0), axis=1, return_inverse=True)
    is_cut = np.bincount(inverse.ravel(), is_drawn, pairs.shape[1]) > 0
    piece_to_part = group_components([pairs[:, ~is_cut].astype(np.int64)], piece_count)
    sizes = np.bincount(piece_to_part[pixel_to_piece])
    cuts = piece_to_part[pairs[:, is_cut]]
    cut_sizes = np.sort(sizes[np.unique(cuts)])
    if len(cut_sizes) < 3:
        return piece_to_part[pixel_to_piece]
    links = []
    for part in np.unique(cuts[sizes[cuts] < _MIN_FRAGMENT_RATIO * cut_sizes[-2]]):
        neighbors = cuts[::-1][cuts == part]
        links.append(np.array([[part], [neighbors[sizes[neighbors].argmax()]]]))
    return group_components(links, len(sizes))[piece_to_part[pixel_to_piece]]
