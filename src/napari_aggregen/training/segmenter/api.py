"""`train_segmenter`: from brush strokes to a segmenter."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from napari_aggregen._core.progress import Progress, track_progress
from napari_aggregen._core.scan import as_scan
from napari_aggregen._core.validation import validate_int
from napari_aggregen.models.base import Model
from napari_aggregen.models.devices import wrap_out_of_memory
from napari_aggregen.models.loading import ModelLike, resolve_segmenter
from napari_aggregen.segmentation.classical.scalar_image import ScalarImage
from napari_aggregen.segmentation.learned.color import convert_to_grey
from napari_aggregen.segmentation.learned.stored_settings import get_zoom_reference
from napari_aggregen.training.loop import fit_model
from napari_aggregen.training.segmenter.strokes.annotations import read_annotated_planes
from napari_aggregen.training.segmenter.strokes.color import fit_color_weights
from napari_aggregen.training.segmenter.strokes.schedule import StrokeSchedule
from napari_aggregen.training.segmenter.strokes.search import SettingsSearch

_MAX_STEPS = 100_000


@wrap_out_of_memory()
def train_segmenter(
    scan: Any,
    annotations: Any,
    *,
    start: ModelLike = None,
    steps: int = 120,
    spacing: ArrayLike | None = None,
    unit: str | None = None,
    seed: int = 0,
    device: str | torch.device = "auto",
    progress: Progress = True,
) -> Model:
    """Fine-tune the segmentation network on a few brush strokes.

    The strokes also set the scale at which the network reads the scan, whether the stones are
    bright or dark and, in a photograph, which colours are stone. The model stores these, so it
    suits scans of a similar material at a similar pixel size.

    Parameters
    ----------
    scan : ([slices,] rows, columns[, channels]) array, Scan or napari layer
        A greyscale scan or a colour photograph. Only slices with strokes are read: the 16 with
        the most, along one axis.
    annotations : ([slices,] rows, columns) array or Labels layer
        0 is unpainted, 1 stone and 2 mortar. 3 (pore), 4 (outside) and 5 (steel) are optional.
    start : Model or path, optional
        The segmenter to start from, which is not modified. The default is the bundled one.
    steps : int
        The number of optimiser steps. The default takes about ten seconds on a CPU.
    spacing, unit : optional
        The pixel size, as in `measure`. The model depends only on the ratios between the axes.
    seed : int
        Seeds the order of the training examples.
    device, progress
        As in `generate`.

    Returns
    -------
    Model
        On the CPU. Pass it as `model=` to `segment_scan` or `separate`, or `save` it.

    Examples
    --------
    >>> from napari_aggregen import read_image, sample_slice, separate
    >>> scan = read_image(sample_slice.GREY).data[200:300, 200:300]
    >>> is_stone = read_image(sample_slice.LABELS).data[200:300, 200:300] > 0
    >>> annotations = np.zeros(scan.shape, np.uint8)
    >>> annotations[50] = np.where(is_stone[50], 1, 2)
    >>> segmenter = train_segmenter(scan, annotations, steps=3)
    >>> separate(scan, model=segmenter).shape
    (100, 100)
    """
    steps = validate_int("steps", steps, 1, _MAX_STEPS)
    validate_int("seed", seed, 0, 2**32)
    source = as_scan(scan, spacing, unit, stack=True)
    model = copy.deepcopy(resolve_segmenter(start, device))
    with track_progress(progress, steps, "Training") as counter:

        def on_step() -> None:
            counter(0)

        on_step()
        pixels, plane_spacing, strokes = read_annotated_planes(source, annotations, on_step)
        image = ScalarImage.from_array(pixels, source.colour)
        search = SettingsSearch(model, image.grey_values, plane_spacing, strokes, on_step)
        color_weights = (
            fit_color_weights(pixels, strokes, search.overview) if image.is_color else ()
        )
        if color_weights:
            search = replace(search, planes=convert_to_grey(pixels, source.colour, color_weights))
        prediction = search.find_best_prediction()
        model.settings = replace(
            model.settings,
            zoom=get_zoom_reference(np.array(source.spacing)) / prediction.settings.pixel_size,
            polarity=prediction.settings.statistics.polarity,
            is_inverted=prediction.settings.statistics.is_inverted,
            air_fraction=search.find_air_fraction(),
            color_weights=color_weights,
        )
        # In evaluation mode the batch normalisation keeps its statistics.
        with torch.enable_grad():
            fit_model(model, StrokeSchedule(model, prediction, steps, seed), lambda _: counter(1))
    return model.cpu()
