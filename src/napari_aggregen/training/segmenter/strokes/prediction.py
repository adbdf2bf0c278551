"""The start network's output on the annotated planes, and how well it agrees with the strokes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax
from torch import Tensor

from napari_aggregen._core.typing import Floats
from napari_aggregen.models.segmenter import CLASS_COUNT, MORTAR, PORE, STONE
from napari_aggregen.segmentation.classical.components import Mask
from napari_aggregen.segmentation.learned.inference import InputSettings
from napari_aggregen.training.segmenter.strokes.annotations import Strokes

_MIN_CLASS_PIXELS = 20
_MIN_RELIABILITY = 0.1
_CROSS_ENTROPY_SCALE = 0.5


@dataclass(frozen=True)
class Prediction:
    """All members are in the network's pixels and on the CPU."""

    settings: InputSettings
    planes: Tensor
    """(planes, rows, columns) grey values."""
    logits: Tensor
    """(planes, 6, rows, columns)."""
    strokes: Strokes

    @property
    def error(self) -> float:
        """The mean probability of a wrong class at the strokes."""
        return self._average_over_classes(1 - self.stroke_probabilities)

    @property
    def agreement(self) -> float:
        """From 1 if the network predicts the strokes, to 0 if it makes many confident errors."""
        cross_entropy = self._average_over_classes(-np.log(self.stroke_probabilities.clip(1e-3)))
        return float(np.exp(-((cross_entropy / _CROSS_ENTROPY_SCALE) ** 2)))

    @cached_property
    def stroke_probabilities(self) -> NDArray[np.float32]:
        """The predicted probability of the painted class, for each painted pixel."""
        logits = self.logits.permute(0, 2, 3, 1).numpy()[self.strokes.indices][:, :CLASS_COUNT]
        return np.asarray(softmax(logits, axis=1)[np.arange(len(logits)), self.strokes.classes])

    def _average_over_classes(self, values: NDArray[Any]) -> float:
        """Average a value per painted pixel. Classes weigh alike, unless barely painted."""
        counts = np.bincount(self.strokes.classes)[self.strokes.classes]
        return float(np.average(values, weights=1 / counts.clip(_MIN_CLASS_PIXELS)))

    @cached_property
    def reliabilities(self) -> Floats:
        """For each class, 1 if no stroke contradicts it, down to 0. Stone and mortar count as one.

        If the network takes dark stones for pores, about as many strokes per area lie on its pores
        as elsewhere. A stroke that slips across a true pore gives a much lower density.
        """
        phases = _merge_solid(self.classes)
        predicted = phases[self.strokes.indices]
        is_wrong = predicted != _merge_solid(self.strokes.classes)
        wrong = np.bincount(predicted, self.strokes.weights * is_wrong, CLASS_COUNT)
        areas = np.bincount(phases.ravel(), minlength=CLASS_COUNT) / phases.size
        reliabilities: Floats = (1 - 2 * wrong / areas.clip(1e-9)).clip(0, 1) ** 2
        reliabilities[STONE] = reliabilities[MORTAR]
        return reliabilities

    @cached_property
    def false_classes(self) -> list[int]:
        """Those of pore, outside and steel that are predicted, but are stone or mortar."""
        values = self.planes.numpy()
        mortar = values[self.strokes.indices][self.strokes.classes == MORTAR]
        low, high = np.quantile(mortar, [0.2, 0.8])
        return [
            index
            for index in range(PORE, CLASS_COUNT)
            if index in self.classes
            and index not in self.strokes.classes
            and (
                self.reliabilities[index] < _MIN_RELIABILITY
                or low <= np.median(values[self.classes == index]) <= high
            )
        ]

    @cached_property
    def solid(self) -> Mask:
        """The stones and mortar, including the `false_classes`."""
        return np.isin(self.classes, [MORTAR, STONE, *self.false_classes])

    @cached_property
    def classes(self) -> NDArray[np.int64]:
        """The most probable class of each pixel."""
        return self.logits[:, :CLASS_COUNT].max(dim=1).indices.numpy()


def _merge_solid(classes: NDArray[np.int64]) -> NDArray[np.int64]:
    return np.where(classes == STONE, MORTAR, classes)
