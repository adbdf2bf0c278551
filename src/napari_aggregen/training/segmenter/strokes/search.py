"""Selects the resolution and polarity at which the start network best predicts the strokes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from math import prod
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from napari_aggregen._core.typing import Floats
from napari_aggregen.models.segmenter import MORTAR, STEEL, STONE, Segmenter
from napari_aggregen.segmentation.learned.features import measure_polarity
from napari_aggregen.segmentation.learned.inference import (
    InputSettings,
    compute_padded_features,
    convert_planes,
    get_network_shape,
    predict_logits,
)
from napari_aggregen.segmentation.learned.scale import find_input_settings
from napari_aggregen.segmentation.learned.stored_settings import measure_statistics
from napari_aggregen.training.segmenter.strokes.annotations import Strokes
from napari_aggregen.training.segmenter.strokes.prediction import Prediction
from napari_aggregen.training.segmenter.strokes.tiles import select_tiles

_OVERVIEW_PIXELS, _MAX_TRIAL_PIXELS, _MAX_PIXELS = 2**18, 2**20, 2**21
"""The network's pixels: of the overview, at an alternative scale, and at the selected scale."""
_MAX_SAMPLE_COUNT = 3
_MIN_SIDE, _MIN_PREFERRED_SIDE, _MAX_ZOOM = 48, 160, 3.0
_OCTAVES = -2, -1, -0.5, 0.5, 1, 1.5, 2, 3, 4, 5
"""The candidate pixel sizes, as base-2 logarithms of their ratio to the initial one."""
_PENALTY_PER_OCTAVE, _COARSER_PENALTY = 0.03, 0.1
"""Strokes avoid outlines and small stones, so they do not show what a coarser resolution loses."""
_ORIENTATIONS = tuple(product(((), (-2, -1), (-1,), (-2,)), (False, True)))
"""The flipped axes, and whether the planes are transposed."""


@dataclass(frozen=True)
class SettingsSearch:
    """Runs the start network on annotated (planes, rows, columns) with pixels of `spacing`."""

    model: Segmenter
    planes: NDArray[Any]
    spacing: Floats
    strokes: Strokes
    on_step: Callable[[], None]

    @cached_property
    def _initial_settings(self) -> InputSettings:
        """The settings that are found without strokes, from a few of the planes."""
        sample = self.planes[:: -(-len(self.planes) // _MAX_SAMPLE_COUNT)]
        return find_input_settings(self.model, sample, self.spacing, self.on_step)

    @cached_property
    def overview(self) -> Prediction:
        """A prediction of the whole planes, without the strokes' help, that locates the phases."""
        min_size = np.sqrt(self.planes.size * self.spacing.prod() / _OVERVIEW_PIXELS)
        settings = self._initial_settings
        settings = replace(settings, pixel_size=max(settings.pixel_size, float(min_size)))
        planes = self._resample(settings.pixel_size)
        strokes = self.strokes.resample(planes.shape[1:])
        return Prediction(settings, planes, self._compute_logits(planes, settings), strokes)

    def find_best_prediction(self) -> Prediction:
        """Return the prediction with the least error, preferring the initial scale."""
        initial = self._initial_settings
        # A few large stones need more pixels than the usual scale gives, for accurate outlines.
        extent = np.sqrt(np.prod(self.planes.shape[1:] * self.spacing))
        preferred_size = min(initial.pixel_size, extent / _MIN_PREFERRED_SIDE)

        def compute_cost(prediction: Prediction) -> float:
            pixel_size = prediction.settings.pixel_size
            penalty = _PENALTY_PER_OCTAVE * abs(float(np.log2(pixel_size / preferred_size)))
            return prediction.error + penalty + _COARSER_PENALTY * (pixel_size > initial.pixel_size)

        candidates = (initial.pixel_size * np.exp2(_OCTAVES)).clip(self.spacing.min() / _MAX_ZOOM)
        sizes = sorted({initial.pixel_size, *filter(self._is_valid_size, candidates.tolist())})
        return self._average_flips(min(map(self._run_trial, sizes), key=compute_cost))

    def find_air_fraction(self) -> float | None:
        """Return `SegmenterSettings.air_fraction`: None unless the histogram misleads.

        It does if the stones are so much brighter than the mortar that this looks like air.
        """
        overview, is_inverted = self.overview, self._initial_settings.statistics.is_inverted
        estimated, actual = (
            measure_statistics(overview.planes, solid, 0.0, is_inverted)
            for solid in (None, overview.solid)
        )
        if abs(estimated.center - actual.center) < abs(estimated.spread):
            return None
        return float(np.mean(~overview.solid & (overview.classes != STEEL)))

    def _is_valid_size(self, pixel_size: float) -> bool:
        area = prod(get_network_shape(self.planes.shape[1:], self.spacing, pixel_size))
        return _MIN_SIDE**2 <= area <= _MAX_TRIAL_PIXELS / len(self.planes)

    def _resample(self, pixel_size: float) -> Tensor:
        shape = get_network_shape(self.planes.shape[1:], self.spacing, pixel_size)
        return convert_planes(self.planes, shape, torch.device("cpu"))

    def _compute_logits(self, planes: Tensor, settings: InputSettings) -> Tensor:
        return torch.cat(
            [
                predict_logits(
                    self.model, plane.to(self.model.device), settings.statistics, self.on_step
                ).cpu()
                for plane in planes.split(1)
            ]
        )

    def _run_trial(self, pixel_size: float) -> Prediction:
        """Predict with the statistics of the overview's solid, and the strokes' polarity."""
        planes = self._resample(pixel_size)
        solid = torch.from_numpy(self.overview.solid)[None].byte()
        solid = functional.interpolate(solid, planes.shape[1:])[0].bool()
        is_inverted = self._initial_settings.statistics.is_inverted
        statistics = measure_statistics(planes, solid.numpy(), 0.0, is_inverted)
        planes, strokes = select_tiles(planes, self.strokes.resample(planes.shape[1:]), _MAX_PIXELS)
        features = compute_padded_features(self.model, planes, statistics).permute(0, 2, 3, 1)
        stones, mortar = (torch.from_numpy(strokes.classes == value) for value in (STONE, MORTAR))
        painted = torch.from_numpy(features.numpy()[strokes.indices])
        statistics = replace(statistics, polarity=measure_polarity(painted, stones, mortar))
        settings = InputSettings(pixel_size, statistics)
        return Prediction(settings, planes, self._compute_logits(planes, settings), strokes)

    def _average_flips(self, prediction: Prediction) -> Prediction:
        """Return the mean over mirror images, which is a more accurate target than one pass."""
        orientations = _ORIENTATIONS[: max(_MAX_PIXELS // prediction.planes.numel(), 1)]
        total = prediction.logits.clone()
        for axes, is_transposed in orientations[1:]:
            planes = prediction.planes.flip(axes)
            logits = self._compute_logits(
                planes.mT if is_transposed else planes, prediction.settings
            )
            total += (logits.mT if is_transposed else logits).flip(axes)
        return replace(prediction, logits=total / len(orientations))
