"""The input settings of a segmenter that was trained on strokes, which fix scale and polarity."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from napari_aggregen._core.typing import Floats
from napari_aggregen.models.devices import copy_to_host
from napari_aggregen.models.segmenter import CLASS_COUNT, STONE, Segmenter, SegmenterSettings
from napari_aggregen.segmentation.classical.components import Mask
from napari_aggregen.segmentation.classical.sampling import get_sample_grid
from napari_aggregen.segmentation.learned.features import IntensityStatistics, estimate_statistics
from napari_aggregen.segmentation.learned.inference import (
    InputSettings,
    convert_planes,
    get_network_shape,
    predict_logits,
)


def get_zoom_reference(spacing: Floats) -> float:
    """Return the scan's pixel size that `SegmenterSettings.zoom` refers to."""
    return float(spacing[-2:].min())


def measure_statistics(
    planes: Tensor, solid: Mask | None, polarity: float, is_inverted: bool
) -> IntensityStatistics:
    """Return the statistics of (planes, rows, columns), as in `estimate_statistics`."""
    statistics = estimate_statistics(copy_to_host(-planes if is_inverted else planes), solid)
    return replace(statistics.negate_levels() if is_inverted else statistics, polarity=polarity)


def measure_initial_statistics(planes: Tensor, settings: SegmenterSettings) -> IntensityStatistics:
    """Return the statistics with which the network first locates the solid."""
    solid = None
    if settings.air_fraction is not None:
        values = copy_to_host(-planes if settings.is_inverted else planes)
        solid = values >= np.quantile(values[get_sample_grid(values, 2**16)], settings.air_fraction)
    return measure_statistics(planes, solid, settings.polarity, settings.is_inverted)


def apply_stored_settings(
    model: Segmenter,
    planes: NDArray[Any],
    spacing: Floats,
    axis: int,
    on_step: Callable[[], None] = lambda: None,
) -> InputSettings:
    """Return the model's scale and polarity, with the grey levels of `planes` normal to `axis`."""
    settings = model.settings
    assert settings.zoom is not None
    pixel_size = get_zoom_reference(spacing) / settings.zoom
    shape = get_network_shape(planes.shape[1:], np.delete(spacing, axis), pixel_size)
    inputs = convert_planes(planes, shape, model.device)
    statistics = measure_initial_statistics(inputs, settings)
    logits = predict_logits(model, inputs, statistics, on_step)
    solid = copy_to_host(logits[:, :CLASS_COUNT].max(dim=1).indices <= STONE)
    statistics = measure_statistics(inputs, solid, settings.polarity, settings.is_inverted)
    return InputSettings(pixel_size, statistics)
