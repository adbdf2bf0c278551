"""The schedule that fine-tunes a segmenter on crops of the annotated planes."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from napari_aggregen.models.segmenter import Segmenter
from napari_aggregen.segmentation.learned.inference import compute_padded_features
from napari_aggregen.segmentation.learned.stored_settings import measure_initial_statistics
from napari_aggregen.training.loop import Batch, TrainingSchedule
from napari_aggregen.training.segmenter.strokes.loss import (
    STROKE_CHANNELS,
    compute_stroke_loss,
    create_targets,
)
from napari_aggregen.training.segmenter.strokes.prediction import Prediction

_BATCH_SIZE, _CROP_SIDE = 3, 96
_MIN_LEARNING_RATE, _MAX_LEARNING_RATE, _WARMUP_STEPS = 3e-4, 2e-3, 5
_FIRST_PASS_FRACTION, _UNIFORM_CROP_FRACTION = 0.2, 0.3


class StrokeSchedule(TrainingSchedule):
    """One epoch of mirrored crops, most of them around a painted pixel."""

    def __init__(self, model: Segmenter, prediction: Prediction, steps: int, seed: int) -> None:
        super().__init__(1, steps)
        self._seed, self._strokes = seed, prediction.strokes
        # A network that contradicts the strokes has much to relearn, and little to preserve.
        disagreement = (1 - prediction.agreement) ** 4
        self._peak_rate = _MIN_LEARNING_RATE + disagreement * (
            _MAX_LEARNING_RATE - _MIN_LEARNING_RATE
        )
        planes, final = prediction.planes, prediction.settings.statistics
        # Inference locates the solid with the initial statistics, so both must work.
        first_pass = measure_initial_statistics(planes, model.settings)
        self._features = [
            compute_padded_features(model, planes, statistics) for statistics in (final, first_pass)
        ]
        self._shape = np.array(self._features[0].shape[2:])
        self._crop_shape = self._shape.clip(max=_CROP_SIDE + -_CROP_SIDE % model.stride)
        rows, columns = (self._shape - planes.shape[1:]).tolist()
        self._targets = functional.pad(create_targets(prediction), (0, columns, 0, rows))

    def create_optimizer(self, model: nn.Module) -> torch.optim.Optimizer:
        """Return a new optimiser for the model's parameters."""
        return torch.optim.Adam(model.parameters(), betas=(0.8, 0.99))

    def get_learning_rate(self, step: int) -> float:
        """Return a linear warm-up, then a linear decay."""
        return self._peak_rate * min((step + 1) / _WARMUP_STEPS, 1) * (1 - step / self.steps)

    def generate_batches(self, epoch: int) -> Iterator[Batch]:
        """Yield batches in which the strokes' weights have a mean of 1."""
        rng, channel_count = np.random.default_rng([self._seed, epoch]), self._targets.shape[1]
        weights = self._strokes.weights
        for indices in rng.choice(len(weights), (self.steps, _BATCH_SIZE), p=weights):
            is_uniform = rng.random(_BATCH_SIZE) < _UNIFORM_CROP_FRACTION
            is_uniform[0] = False  # every batch has a stroke
            batch = torch.stack(
                [self._sample_crop(rng, *pair) for pair in zip(indices, is_uniform, strict=True)]
            )
            batch = batch.mT if rng.random() < 0.5 else batch
            batch[:, STROKE_CHANNELS] /= batch[:, STROKE_CHANNELS].sum(dim=1).mean()
            yield batch[:, :-channel_count], batch[:, -channel_count:]

    def compute_loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Return the loss for the targets of `create_targets`."""
        return compute_stroke_loss(outputs, targets)

    def _sample_crop(self, rng: np.random.Generator, index: int, is_uniform: bool) -> Tensor:
        """Return the features and targets around the painted pixel `index`, or in its plane."""
        plane, *painted = (indices[index] for indices in self._strokes.indices)
        start = (rng.integers(self._shape) if is_uniform else np.array(painted)) - rng.integers(
            self._crop_shape
        )
        start = start.clip(0, self._shape - self._crop_shape)
        rows, columns = map(slice, start, start + self._crop_shape)
        features = self._features[int(rng.random() < _FIRST_PASS_FRACTION)]
        crop = torch.cat([array[plane, :, rows, columns] for array in (features, self._targets)])
        return crop.flip([axis for axis in (1, 2) if rng.random() < 0.5])
