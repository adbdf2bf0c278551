"""Fits the conversion from colour to grey that best separates the painted stones and mortar."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from napari_aggregen._core.typing import Floats
from napari_aggregen.models.segmenter import CLASS_COUNT, STONE
from napari_aggregen.segmentation.learned.color import generate_color_terms
from napari_aggregen.training.segmenter.strokes.annotations import Strokes
from napari_aggregen.training.segmenter.strokes.prediction import Prediction

_GREY_OF_CLASS = np.array([0.0, 1.0, -2.0, -2.0, 3.0])
"""Mortar, stone, pore, outside and steel, ordered as in an X-ray scan."""
_PAINTED_WEIGHT_OF_CLASS = np.array([0.5, 0.5, 0.1, 0.1, 0.1])
_MAX_PREDICTED_WEIGHT, _MAX_PREDICTED_COUNT = 0.03, 2**12
_WINDOW_SIDE = 3
_RIDGE = 5e-4
_MAX_RESIDUAL_RATIO = 0.8


def fit_color_weights(
    planes: NDArray[Any], strokes: Strokes, grey_prediction: Prediction
) -> tuple[float, ...]:
    """Return `SegmenterSettings.color_weights` for (planes, rows, columns, channels).

    The quadratic terms let stones of several colours all differ from the mortar in one direction.
    The phases that `grey_prediction` finds in the channels' mean keep their order of brightness.
    """
    predicted, predicted_weights = _sample_other_phases(grey_prediction)
    predicted = predicted.resample(strokes.shape[1:])
    indices = tuple(map(np.concatenate, zip(strokes.indices, predicted.indices, strict=True)))
    targets = _GREY_OF_CLASS[np.r_[strokes.classes, predicted.classes]]
    counts = np.bincount(strokes.classes)[strokes.classes]
    weights = np.r_[_PAINTED_WEIGHT_OF_CLASS[strokes.classes] / counts, predicted_weights]
    # The network averages over neighbours, so the noise of single pixels matters little.
    terms = np.column_stack(
        [
            ndimage.uniform_filter(term, (1, _WINDOW_SIDE, _WINDOW_SIDE))[indices].astype(float)
            for term in generate_color_terms(planes)
        ]
    )
    solid = np.flatnonzero(strokes.classes <= STONE)
    grey_terms = np.column_stack([terms[solid, :3].mean(axis=1), terms[solid, 3:].mean(axis=1)])
    color_residual, grey_residual = (
        _fit_ridge(values, targets[solid], weights[solid])[1]
        for values in (terms[solid], grey_terms)
    )
    if color_residual > _MAX_RESIDUAL_RATIO * grey_residual:
        return ()  # a tinted scan, which the network reads best as it is
    return tuple(_fit_ridge(terms, targets, weights)[0].tolist())


def _sample_other_phases(prediction: Prediction) -> tuple[Strokes, Floats]:
    """Return pixels of pores, outside and steel that no stroke contradicts, and their weights."""
    pixels = np.flatnonzero(~prediction.solid)
    step = len(pixels) // _MAX_PREDICTED_COUNT + 1
    indices = np.unravel_index(pixels[::step], prediction.solid.shape)
    classes = prediction.classes[indices]
    counts = np.bincount(classes, minlength=CLASS_COUNT)[classes]
    weights = np.minimum(step / prediction.solid.size, _MAX_PREDICTED_WEIGHT / counts)
    return Strokes(prediction.solid.shape, indices, classes), weights


def _fit_ridge(terms: Floats, targets: Floats, weights: Floats) -> tuple[Floats, float]:
    """Return the coefficients of a weighted fit with an intercept, and its residual variance."""
    covariance = np.cov(np.column_stack([terms, targets]), rowvar=False, ddof=0, aweights=weights)
    gram, moments = covariance[:-1, :-1], covariance[:-1, -1]
    ridge = _RIDGE * np.trace(gram) + 1e-12
    coefficients = np.linalg.solve(gram + ridge * np.eye(len(gram)), moments)
    return coefficients, float(covariance[-1, -1] - coefficients @ moments)
