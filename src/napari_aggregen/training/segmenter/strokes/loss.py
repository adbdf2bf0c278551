"""The targets and the loss that fit a segmenter to strokes, and keep its output elsewhere."""

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from napari_aggregen.models.segmenter import CLASS_COUNT, DEPTH, PORE, STONE
from napari_aggregen.training.segmenter.strokes.prediction import Prediction

STROKE_CHANNELS = slice(-CLASS_COUNT, None)
_PHASE_CHANNEL, _STONE_CHANNEL = DEPTH + 1, DEPTH + 2
_PHASE_WEIGHT, _DEPTH_WEIGHT = 2.0, 1.5
_MAX_STONE_WEIGHT, _MIN_CELL_COUNT = 8.0, 10
_CELL_SIDE, _OUTLINE_WIDTH = 8, 5
_CORRECTION_SIDE, _CORRECTION_PROBABILITY = 13, 0.2
_ABSENT_LOGIT = -100.0
_RAMP_SIDE = 9


def create_targets(prediction: Prediction) -> Tensor:
    """Return (planes, 13, rows, columns) targets.

    The channels are the start network's 6 logits, the weight of its phases, the weight of its
    choice between stone and mortar, and the strokes' weight for each class.
    """
    strokes = prediction.strokes
    stroke_weights = np.zeros((*strokes.shape, CLASS_COUNT), np.float32)
    np.add.at(stroke_weights, (*strokes.indices, strokes.classes), strokes.weights)
    # Only strokes near outlines show where these lie. Without many, the start network decides.
    cell_count = max(_count_outline_cells(prediction), _MIN_CELL_COUNT)
    stone_weight = prediction.agreement * _MAX_STONE_WEIGHT * _MIN_CELL_COUNT / cell_count
    # Around a stroke that corrects a confident error, the start network does not count.
    is_corrected = np.zeros(strokes.shape, bool)
    is_wrong = prediction.stroke_probabilities < _CORRECTION_PROBABILITY
    is_corrected[tuple(index[is_wrong] for index in strokes.indices)] = True
    is_kept = ~ndimage.maximum_filter(is_corrected, (1, _CORRECTION_SIDE, _CORRECTION_SIDE))
    phase_weights = _PHASE_WEIGHT * prediction.reliabilities
    phase_weights[prediction.false_classes] = _PHASE_WEIGHT
    weights = np.stack([phase_weights[prediction.classes], stone_weight * is_kept], axis=1)
    channels = [weights.astype(np.float32), np.moveaxis(stroke_weights, -1, 1)]
    targets = torch.cat([prediction.logits, *map(torch.from_numpy, channels)], dim=1)
    targets[:, prediction.false_classes] = _ABSENT_LOGIT
    return targets


def _count_outline_cells(prediction: Prediction) -> int:
    """Return the number of grid cells in which a stroke comes near a predicted stone's outline."""
    is_stone, indices = (prediction.classes == STONE).astype(np.uint8), prediction.strokes.indices
    is_near = ndimage.morphological_gradient(is_stone, (1, _OUTLINE_WIDTH, _OUTLINE_WIDTH)) > 0
    cells = np.column_stack(indices)[is_near[indices]] // (1, _CELL_SIDE, _CELL_SIDE)
    return len(np.unique(cells, axis=0))


def compute_stroke_loss(outputs: Tensor, targets: Tensor) -> Tensor:
    """Return the sum of the cross-entropies with the strokes and with the start network."""
    log_probabilities = outputs[:, :CLASS_COUNT].log_softmax(dim=1)
    stroke_loss = -(targets[:, STROKE_CHANNELS] * log_probabilities).sum(dim=1)

    # The start network's cross-entropy splits into that of the phases, where stone and mortar
    # are one, and that of stone against mortar.
    start = targets[:, :CLASS_COUNT].softmax(dim=1)
    solid_term = start[:, :PORE].sum(dim=1) * log_probabilities[:, :PORE].logsumexp(dim=1)
    terms = start * log_probabilities
    phase_loss = -solid_term - terms[:, PORE:].sum(dim=1)
    stone_loss = solid_term - terms[:, :PORE].sum(dim=1)
    kept_loss = targets[:, _PHASE_CHANNEL] * phase_loss + targets[:, _STONE_CHANNEL] * stone_loss

    # The depth follows the new outlines, and keeps the contacts between stones.
    stones = torch.stack([log_probabilities[:, STONE].detach().exp(), start[:, STONE]], dim=1)
    ramp, start_ramp = _compute_ramp(stones > 0.5).unbind(dim=1)
    depth = (targets[:, DEPTH].sigmoid() + ramp - start_ramp).clamp(0, 1)
    depth_loss = functional.binary_cross_entropy_with_logits(outputs[:, DEPTH], depth)
    return (stroke_loss + kept_loss).mean() + _DEPTH_WEIGHT * depth_loss


def _compute_ramp(masks: Tensor) -> Tensor:
    """Return an approximation of the depth in the stones, without the contacts between them."""
    means = masks.float()
    for size in ((_RAMP_SIDE, 1), (1, _RAMP_SIDE)):
        padding = size[0] // 2, size[1] // 2
        means = functional.avg_pool2d(means, size, 1, padding, count_include_pad=False)
    return (2 * means - 1).clamp(0, 1)
