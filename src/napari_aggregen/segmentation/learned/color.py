"""Converts colours to the grey values that a segmenter reads."""

from collections.abc import Iterator
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_aggregen._core.alpha import remove_alpha
from napari_aggregen.models.loading import ModelLike, resolve_segmenter
from napari_aggregen.segmentation.classical.scalar_image import ScalarImage


def get_color_weights(model: ModelLike) -> tuple[float, ...]:
    """Return the `color_weights` of a segmenter. The bundled one has none."""
    return () if model is None else resolve_segmenter(model, "cpu").settings.color_weights


def convert_to_grey(
    pixels: NDArray[Any], is_color: bool, color_weights: tuple[float, ...] = ()
) -> NDArray[Any]:
    """Return one finite value per pixel. The last axis is RGB or RGBA if `is_color`."""
    if not color_weights:
        return ScalarImage.from_array(pixels, is_color).grey_values
    if not is_color:
        raise ValueError(
            f"model was trained on a colour image, but the scan of shape {pixels.shape} has no "
            "colour channels. Pass an RGB image, or train a model on this scan."
        )
    grey_values = np.zeros(pixels.shape[:-1], np.float32)
    for weight, term in zip(color_weights, generate_color_terms(pixels), strict=True):
        grey_values += weight * term
    return grey_values


def generate_color_terms(pixels: NDArray[Any]) -> Iterator[NDArray[np.float32]]:
    """Yield the three channels, from -0.5 to 0.5, and then their six products."""
    colors = np.moveaxis(remove_alpha(pixels), -1, 0).astype(np.float32, order="C")
    np.nan_to_num(colors, copy=False, posinf=0, neginf=0)
    if pixels.dtype.kind == "u" and pixels.itemsize <= 2:
        colors /= np.iinfo(pixels.dtype).max
    elif (maximum := colors.max()) > 2:
        colors /= 255 if maximum < 512 else 65535
    colors -= 0.5
    yield from colors
    for first, second in combinations_with_replacement(colors, 2):
        yield first * second
