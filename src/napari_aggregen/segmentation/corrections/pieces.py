"""Corrections on the run-length encoding of a whole image. Importing this module loads numba."""

import numpy as np

from napari_aggregen._core.typing import Integers
from napari_aggregen.descriptors.connectivity import (
    find_components,
    group_components,
    link_opposite_faces,
)
from napari_aggregen.descriptors.identify import LabeledRuns
from napari_aggregen.descriptors.runs import Runs, find_runs
from napari_aggregen.descriptors.table import format_labels
from napari_aggregen.segmentation.corrections.correction import (
    Correction,
    LabelImage,
    validate_pixel_count,
)


def relabel_pieces(
    image: LabelImage, label: int | None = None, *, per_slice: bool = False
) -> Correction:
    """Return the correction that gives each face-connected piece of a label its own label.

    The largest piece keeps the label. Pieces that touch across a periodic face count as one.

    Parameters
    ----------
    image : LabelImage
        Labels or a mask.
    label : int, optional
        The only label to relabel. By default, all are.
    per_slice : bool
        Treat each slice along the first axis as a separate 2D image.

    Returns
    -------
    Correction
        A ValueError is raised instead if there is nothing to relabel.
    """
    runs = find_runs(image.labels, 2 if per_slice else image.labels.ndim)
    encoded = find_components(runs, per_slice=per_slice)
    components = encoded.components
    axes = [axis for axis, flag in enumerate(image.periodic) if flag and axis >= per_slice]
    links = link_opposite_faces(runs, encoded.run_to_component, axes)
    component_to_piece = group_components(links, len(components.values), components.values)
    first_components = np.unique(component_to_piece, return_index=True)[1]
    values = components.values[first_components]
    slices = 0 * values if components.slices is None else components.slices[first_components]
    sizes = np.bincount(component_to_piece, components.pixel_counts)
    order = np.lexsort((-sizes, values, slices))
    is_repeated = (np.diff(values[order]) == 0) & (np.diff(slices[order]) == 0)
    pieces = order[1:][is_repeated]
    if label is not None:
        pieces = pieces[values[pieces] == label]
    if not len(pieces):
        subject = "Every label" if label is None else f"Label {label}"
        raise ValueError(f"{subject} is in one piece, so nothing was relabelled.")
    new_labels = np.zeros(len(values), np.uint64)
    new_labels[pieces] = image.allocate_labels(len(pieces))
    run_labels = new_labels[component_to_piece[encoded.run_to_component]]
    pixels, run_indices = _expand_runs(runs, np.flatnonzero(run_labels))
    description = (
        f"Relabelled the pieces of label {format_labels(np.unique(values[pieces]))}. "
        f"New: {format_labels(new_labels[pieces])}."
    )
    return Correction(pixels, run_labels[run_indices], description)


def delete_measured_stones(stones: LabeledRuns, stone_indices: Integers) -> Correction:
    """Return the correction that deletes rows of a descriptor table, also of a mask or a stack."""
    pixels, _ = _expand_runs(
        stones.runs, np.flatnonzero(np.isin(stones.run_to_stone, stone_indices))
    )
    count = len(stone_indices)
    return Correction.from_parts([(pixels, 0)], f"Deleted {count:,} stone{'s' * (count != 1)}.")


def _expand_runs(runs: Runs, run_indices: Integers) -> tuple[Integers, Integers]:
    """Return the pixels of these runs, and the index of each pixel's run."""
    lengths = np.diff(runs.spans[run_indices])[:, 0].astype(np.int64)
    validate_pixel_count(int(lengths.sum()))
    pixels = np.repeat(runs.get_start_indices(run_indices), lengths, axis=0)
    pixels[:, -1] += np.arange(len(pixels)) - np.repeat(lengths.cumsum() - lengths, lengths)
    return pixels, np.repeat(run_indices, lengths)
