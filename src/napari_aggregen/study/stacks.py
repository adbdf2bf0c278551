"""The study's stones as label stacks, with the factor along the first axis."""

from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_aggregen._core.contours import set_contour_width
from napari_aggregen._core.layers import add_labels
from napari_aggregen._core.progress import Progress, track_progress
from napari_aggregen._core.scan import MAX_IMAGE_PIXELS
from napari_aggregen.generation.shapes import compute_gallery_layout
from napari_aggregen.study.figures import get_model_color
from napari_aggregen.study.protocol import StudyData

_ORIGINALS_NAME = "originals rescaled"
NamedLabelStacks = list[tuple[str, NDArray[np.integer]]]


def rasterize_stacks(
    study: StudyData, gallery: bool, progress: Progress = True
) -> NamedLabelStacks:
    """Rasterize the study's stones.

    Parameters
    ----------
    study : Study
        The result to rasterise.
    gallery : bool
        Whether to arrange the stones in a grid, instead of at their measured positions.
    progress : bool or callable
        As in `generate`.

    Returns
    -------
    list of (str, ndarray)
        The name and the labels, of shape (factors, ...), of the originals and then of each model.
    """
    table = study.originals.table
    if gallery:
        shifts, shape = _compute_gallery_shifts(study)
    else:
        shifts = np.zeros((len(table), study.originals.ndim), int)
        shape = study.originals.placement.shape
    if len(study.factors) * prod(shape) > MAX_IMAGE_PIXELS:
        raise ValueError(
            f"{len(study.factors)} images of shape {tuple(shape)} exceed the limit of "
            f"{MAX_IMAGE_PIXELS:,} pixels for a layer. Study fewer stones or factors."
        )

    dtype = np.min_scalar_type(table["label"].max())
    stacks: NamedLabelStacks = []
    with track_progress(progress, len(study.shapes) + len(study.factors), "Painting") as counter:
        for name in (None, *study.models):
            images = np.zeros((len(study.factors), *shape), dtype)
            for image, factor in zip(images, study.factors, strict=True):
                shapes = study.shapes[name, factor] if name else study.originals.rescale_all(factor)
                corners = shapes.origins + shifts[shapes.table.index]
                image[:] = shapes.paint_at(corners, shape).labels
                counter(1)
            stacks.append((name or _ORIGINALS_NAME, images))
    return stacks


def add_stack_layers(
    viewer: Any, study: StudyData, stacks: NamedLabelStacks, gallery: bool
) -> list[Any]:
    """Add the result of `rasterize_stacks` as layers: originals in grey, models in colour."""
    # napari draws no contours in its 3D view.
    is_2d = study.originals.ndim == viewer.dims.ndisplay == 2
    layers = []
    for index, (name, images) in enumerate(stacks):
        color = get_model_color(index - 1) if index else "#b0b0b0"
        has_contour = is_2d and index > 0
        layer = add_labels(
            viewer,
            images,
            study.originals.placement,
            beside=gallery,
            name=f"study: {name}",
            colormap=["transparent", color],
            opacity=1 if has_contour else 0.6,
            metadata={"study": study},
        )
        set_contour_width(layer, 2 * has_contour)
        layers.append(layer)
    return layers


def _compute_gallery_shifts(study: StudyData) -> tuple[NDArray[np.int64], tuple[int, ...]]:
    """Return each stone's shift to a cell that holds it at every factor, and the image shape."""
    centroids = study.originals.centroids
    crops, zoom = study.originals.crops, max(study.factors) ** (1 / study.originals.ndim)
    starts = np.array([crop.origin for crop in crops])
    stops = starts + [crop.mask.shape for crop in crops]
    low = np.floor(centroids + (starts - 1 - centroids) * zoom).astype(np.int64)
    high = np.ceil(centroids + (stops - centroids) * zoom).astype(np.int64)
    for shapes in study.shapes.values():
        rows = shapes.table.index
        low[rows] = np.minimum(low[rows], shapes.origins)
        high[rows] = np.maximum(high[rows], shapes.origins + shapes.sizes())
    order = np.argsort((low - high)[:, -2], kind="stable")
    corners = np.empty_like(low)
    corners[order], shape = compute_gallery_layout((high - low)[order])
    return corners - low, shape
