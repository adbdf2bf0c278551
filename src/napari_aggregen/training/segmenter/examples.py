"""Batches of crops from simulated scans, with their targets."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from napari_aggregen.models.segmenter import MORTAR, OUTSIDE, STONE
from napari_aggregen.segmentation.classical.components import Labels
from napari_aggregen.segmentation.classical.distance import compute_distance_map
from napari_aggregen.segmentation.learned.features import (
    compute_features,
    estimate_statistics,
    measure_polarity,
)
from napari_aggregen.training.loop import Batch
from napari_aggregen.training.segmenter.simulator.api import SimulatedScan, simulate_scan
from napari_aggregen.training.segmenter.simulator.geometry import ScanKind
from napari_aggregen.training.segmenter.simulator.layouts import Layout
from napari_aggregen.training.segmenter.simulator.random_fields import sample_log_uniform

BATCHES_PER_GROUP = 32
"""The crops of a group's scans are shuffled among this many batches."""
_CROP_SHAPES = (10, 96), (10, 96), (6, 128), (4, 160)
"""The batch size and the side of a group's crops. Larger crops show more context."""
_MAX_DEPTH = 4.0


class _Stage(NamedTuple):
    first_group: int
    stone_sizes: tuple[float, float]
    kind_weights: dict[ScanKind, float]


_STAGES = (
    _Stage(0, (17, 40), {"typical": 1}),
    _Stage(300, (23, 48), {"typical": 0.77, "silhouette": 0.13, "mottled": 0.1}),
    # The last stage has no silhouettes, since they make large pores look like stones.
    _Stage(428, (23, 48), {"typical": 0.66, "plain": 0.12, "mottled": 0.1, "porous": 0.12}),
)


def create_batch_group(layouts: Sequence[Layout], seed: int, index: int) -> list[Batch]:
    """Return `BATCHES_PER_GROUP` batches. The targets have two channels: class and depth."""
    rng = np.random.default_rng([seed, 1, index])
    batch_size, crop_side = _CROP_SHAPES[index % len(_CROP_SHAPES)]
    crop_count, crops = batch_size * BATCHES_PER_GROUP, list[Tensor]()
    stage = next(stage for stage in reversed(_STAGES) if index >= stage.first_group)
    kinds, weights = zip(*stage.kind_weights.items(), strict=True)
    while len(crops) < crop_count:
        # Mostly the sizes that scans are resampled to; the others occur in the search for scale.
        size_range = stage.stone_sizes if rng.random() < 0.72 else (7, 64)
        stone_size = sample_log_uniform(rng, *size_range)
        side = max(16 * round(np.clip(stone_size * rng.uniform(4, 13), 96, 288) / 16), crop_side)
        kind = kinds[rng.choice(len(kinds), p=weights) if len(kinds) > 1 else 0]
        scan = simulate_scan(rng, layouts, side, stone_size, kind)
        channels = torch.cat([_compute_inputs(rng, scan), _compute_targets(scan)])
        for _ in range(min(round(1.8 * (side / crop_side) ** 2), 8)):
            crops.append(_sample_crop(rng, channels, crop_side))
    shuffled = torch.stack([crops[index] for index in rng.permutation(len(crops))[:crop_count]])
    return [(batch[:, :-2], batch[:, -2:]) for batch in shuffled.split(batch_size)]


def compute_depth_target(labels: Labels) -> NDArray[np.float64]:
    """Return a ramp from 0 at each stone's outline to 1, which small stones reach sooner."""
    distances = compute_distance_map(labels, np.ones(2)).astype(float)
    peaks = np.zeros(labels.max() + 1)
    np.maximum.at(peaks, labels.ravel(), distances.ravel())
    return ((distances - 0.5) / (0.7 * peaks - 0.5).clip(0.7, _MAX_DEPTH - 0.5)[labels]).clip(0, 1)


def _compute_inputs(rng: np.random.Generator, scan: SimulatedScan) -> Tensor:
    """Return the features of a first pass, or of a later one that knows the solid and polarity."""
    planes, classes, is_first_pass = scan.image[None], scan.classes[None], rng.random() < 0.25
    statistics = estimate_statistics(planes, None if is_first_pass else classes <= STONE)
    gain = sample_log_uniform(rng, 0.8, 1.25)
    statistics = replace(
        statistics, spread=statistics.spread * gain, detail=statistics.detail * gain
    )
    features = compute_features(torch.from_numpy(planes), statistics)
    if not is_first_pass and rng.random() < 0.8:
        stones, mortar = (torch.from_numpy(classes == value) for value in (STONE, MORTAR))
        # A first pass can find stones where there are none.
        polarity = (
            measure_polarity(features, stones, mortar) if stones.any() else rng.uniform(-1, 1)
        )
        features[:, -1] = float(np.clip(polarity + rng.normal(0, 0.15), -1, 1))
    return features[0]


def _compute_targets(scan: SimulatedScan) -> Tensor:
    return torch.from_numpy(np.stack([scan.classes, compute_depth_target(scan.labels)])).float()


def _sample_crop(rng: np.random.Generator, channels: Tensor, side: int) -> Tensor:
    """Return a randomly flipped crop, preferring those that are mostly specimen."""
    for _ in range(3):
        row, column = rng.integers(-8, channels.shape[-1] - side + 9, size=2).clip(
            0, channels.shape[-1] - side
        )
        crop = channels[:, row : row + side, column : column + side]
        if (crop[-2] == OUTSIDE).float().mean() < rng.uniform(0.3, 1):
            break
    crop = crop.flip([axis for axis in (1, 2) if rng.random() < 0.5])
    return crop.transpose(1, 2) if rng.random() < 0.5 else crop
