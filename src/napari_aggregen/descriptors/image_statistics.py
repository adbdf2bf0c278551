"""Collects the statistics that `image_kind` classifies, from the runs of an image."""

from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_aggregen._core.jit import compile_kernel
from napari_aggregen.descriptors.connectivity import (
    ComponentRuns,
    find_components,
    group_components,
    link_opposite_faces,
)
from napari_aggregen.descriptors.image_kind import (
    Classification,
    Contacts,
    ImageStatistics,
    classify_statistics,
    has_few_values,
)
from napari_aggregen.descriptors.labeling import LabelIndex, group_by_value
from napari_aggregen.descriptors.runs import find_runs

_SAMPLE_PIXEL_COUNT = 2**20


def classify_image(
    image: NDArray[Any], *, per_slice: bool = False, is_color: bool = False
) -> Classification:
    """Classify a 2D or 3D array of finite values.

    Parameters
    ----------
    image : array
        One value per pixel.
    per_slice : bool
        Components are not connected between slices.
    is_color : bool
        The values are packed colours.

    Returns
    -------
    Classification
        The kind of the image, and its background value.
    """
    if image.size > _SAMPLE_PIXEL_COUNT and _is_noisy(image):
        return Classification("grey")
    runs = find_runs(image, 2 if per_slice else image.ndim)
    if not len(runs.values) or runs.values.min() == runs.values.max():
        return Classification("mask")
    encoded = find_components(runs, per_slice=per_slice)
    label_index = group_by_value(encoded.components.values, encoded.components.slices)
    statistics = collect_statistics(encoded, label_index, image.size)
    return classify_statistics(statistics, is_color=is_color)


def collect_statistics(
    encoded: ComponentRuns, label_index: LabelIndex, pixel_count: int
) -> ImageStatistics:
    """Return the statistics of a whole image. `label_index` groups its components by value."""
    statistics, periodic_groups = ImageStatistics(pixel_count), None
    if has_few_values(label_index.labels):
        runs, values = encoded.runs, encoded.components.values
        statistics.contacts = count_contacts(encoded)
        axes = range(len(runs.stack), len(runs.stack + runs.shape))
        links = link_opposite_faces(runs, encoded.run_to_component, axes)
        periodic_groups = group_components(links, len(values), values)
    statistics.add_components(encoded.components, label_index, periodic_groups)
    return statistics


def count_contacts(encoded: ComponentRuns) -> Contacts:
    """Count the transitions between values, zero included, in an image that has few values."""
    runs, run_to_component = encoded.runs, encoded.run_to_component
    values, value_indices = np.unique(encoded.components.values, return_inverse=True)
    counts, keys = np.zeros((len(values) + 1,) * 2, np.int64), [0, *values.tolist()]
    _count_transitions(
        runs.spans, runs.line_starts, run_to_component, value_indices + 1, runs.shape[-1], counts
    )
    return Counter({(keys[i], keys[j]): int(counts[i, j]) for i, j in np.argwhere(counts)})


def _is_noisy(image: NDArray[Any]) -> bool:
    """Detect a grey scan from a sample of its rows; all its runs would take 40 bytes a pixel."""
    step = int(np.ceil((image.size / _SAMPLE_PIXEL_COUNT) ** (1 / (image.ndim - 1))))
    rows = image[(slice(None, None, step),) * (image.ndim - 1)]
    values = find_runs(rows, rows.ndim).values
    foreground_count = max(int(np.count_nonzero(rows)), rows.size // 4)
    return 2 * len(values) > foreground_count and not has_few_values(values)


@compile_kernel(allocates=False)
def _count_transitions(
    spans: Any, line_starts: Any, run_to_component: Any, value_indices: Any, width: int, counts: Any
) -> None:
    for line in range(len(line_starts) - 1):
        previous, stop = -1, 0
        for run in range(line_starts[line], line_starts[line + 1]):
            if spans[run, 0] > stop:
                if previous > 0:
                    counts[previous, 0] += 1
                previous = 0
            current = value_indices[run_to_component[run]]
            if previous >= 0:
                counts[previous, current] += 1
            previous, stop = current, spans[run, 1]
        if previous > 0 and stop < width:
            counts[previous, 0] += 1
