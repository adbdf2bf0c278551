"""Detects the pores of foam concrete, so abundant that the network reads them as stones."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from napari_aggregen._core.typing import Floats
from napari_aggregen.models.segmenter import PORE, STONE
from napari_aggregen.segmentation.classical.components import Labels, Mask, compute_axis_hull
from napari_aggregen.segmentation.classical.otsu import fit_otsu_classes
from napari_aggregen.segmentation.classical.polarity import compare_compactness
from napari_aggregen.segmentation.classical.sampling import get_sample_grid
from napari_aggregen.segmentation.classical.specimen import has_bright_air
from napari_aggregen.segmentation.classical.watershed import split_at_necks

_MAX_SIDE, _SMOOTHING_SIGMA, _NECK_RATIO = 1024, 0.7, 0.9
_MIN_SEPARABILITY = 0.75
_MIN_DARK_FRACTION, _MIN_AIR_FRACTION = 0.06, 0.05
_MIN_AIR_BORDER_FRACTION = 2 / 3
_MIN_COMPACTNESS = -0.05
"""Relative to the solid. Connected pores have about 0, and mortar around stones under -0.15."""
_MIN_BODY_PIXELS, _MIN_BODY_COUNT, _MIN_FOAM_COUNT = 12, 5, 20
_MIN_DARKNESS = 0.75
"""The contrast of the bodies to the solid, relative to that of the darkest pixels."""
_MAX_CIRCLE_ERROR = 0.05
"""The RMS distance of an outline from its circle, in radii. An ellipse of 1.15 : 1 has 0.05."""
_MAX_ELLIPSE_ERROR, _MIN_ELLIPSE_PIXELS = 0.025, 50
"""The same for a deformed bubble. An ellipse fits any body of fewer pixels."""
_MIN_ROUND_FRACTION, _MIN_ROUND_FRACTION_IF_FEW = 0.2, 0.6
"""Of the bodies' area. Separate pores reach 0.9, heavily merged ones 0.3, and pebbles 0.05."""


@dataclass(frozen=True)
class PoreRule:
    """The grey value beyond which a pixel is not a stone."""

    threshold: float
    is_inverted: bool
    """Whether the pores are bright."""

    def apply(self, logits: Tensor, planes: Tensor) -> None:
        """Convert stone to pore in the `logits` of (planes, rows, columns), in place."""
        is_pore = planes > self.threshold if self.is_inverted else planes < self.threshold
        stone, pore = logits[:, STONE], logits[:, PORE]
        pore.copy_(torch.where(is_pore, torch.maximum(stone, pore), pore))
        # The blurred rim of a pore would remain as a ring of stone.
        is_near_pore = functional.max_pool2d(is_pore[:, None].float(), 3, 1, 1)[:, 0] > 0
        stone.copy_(torch.where(is_near_pore, logits.amin(dim=1), stone))


@dataclass(frozen=True)
class FoamDecision:
    """How the darkest bodies of a scan are classified."""

    pore_rule: PoreRule | None = None
    """None leaves them to the network."""
    ambiguity: str = ""
    """A message for the user if they could be either pores or stones."""


def detect_foam(plane: NDArray[Any], spacing: Floats, bright: bool | None) -> FoamDecision:
    """Decide whether a plane has many round pores. `bright` is the stones' polarity, if known."""
    steps = np.maximum(np.array(plane.shape) // _MAX_SIDE, 1)
    values, spacing = plane[:: steps[0], :: steps[1]].astype(np.float32), spacing * steps
    values = ndimage.gaussian_filter(values, _SMOOTHING_SIGMA)
    is_inverted = _is_in_bright_air(values[get_sample_grid(values, 2**14)])
    if bright == is_inverted:
        return FoamDecision()
    sign = -1 if is_inverted else 1
    bodies = _measure_dark_bodies(sign * values, spacing)
    if bodies is None:
        return FoamDecision()
    is_numerous, fraction = bodies.count >= _MIN_FOAM_COUNT, bodies.round_fraction
    is_round = fraction >= (_MIN_ROUND_FRACTION if is_numerous else _MIN_ROUND_FRACTION_IF_FEW)
    is_in_air = is_numerous and bodies.has_air
    if not (is_round or is_numerous):
        return FoamDecision()
    pore_rule = PoreRule(sign * bodies.threshold, is_inverted)
    if bright is not None or (is_round and is_in_air):
        return FoamDecision(pore_rule)
    side, other_side = ("bright", "dark") if is_inverted else ("dark", "bright")
    if is_round:
        return FoamDecision(
            pore_rule,
            f"The {side} bodies in this scan are round, so they were classified as pores, as in "
            f'foam concrete. If they are stones, set stones to "{side}".',
        )
    cause = (
        "have the grey value of the air but are not round"
        if is_in_air
        else "are not round, and no air around the specimen shows whether they are empty"
    )
    return FoamDecision(
        None,
        f"The {side} bodies in this scan {cause}, so they can be pores or stones. Set stones to "
        f'"{other_side}" if they are pores, as in foam concrete, or else to "{side}".',
    )


def _is_in_bright_air(values: NDArray[np.float32]) -> bool:
    """Tell bright air from the solid around a network of merged pores, by the image's border."""
    if not has_bright_air(values):
        return False
    border = np.concatenate([values[[0, -1]].ravel(), values[:, [0, -1]].ravel()])
    threshold = fit_otsu_classes(values.ravel(), 0.02).threshold
    return bool(np.mean(border >= threshold) > _MIN_AIR_BORDER_FRACTION)


@dataclass(frozen=True)
class _DarkBodies:
    """The compact regions of a specimen that have the image's lowest grey value."""

    threshold: float
    count: int
    round_fraction: float
    """The fraction of their area that is in circular or elliptical bodies."""
    has_air: bool
    """Whether air surrounds the specimen, which shows that they are as dark as air."""


def _measure_dark_bodies(values: NDArray[np.float32], spacing: Floats) -> _DarkBodies | None:
    """Return None unless such bodies are a substantial part of the specimen."""
    classes = fit_otsu_classes(values[get_sample_grid(values, 2**16)].ravel(), 0.02)
    if classes.separability < _MIN_SEPARABILITY:
        return None
    is_solid = values >= classes.threshold
    specimen = compute_axis_hull(is_solid)
    is_body = specimen & ~is_solid
    if is_body.sum() < _MIN_DARK_FRACTION * specimen.sum():
        return None
    # Blur lightens small bodies, so their level is taken from their darker pixels.
    solid_level, body_level = np.median(values[is_solid]), np.quantile(values[is_body], 0.3)
    darkness = (solid_level - body_level) / (solid_level - np.quantile(values, 0.002))
    if darkness < _MIN_DARKNESS or compare_compactness(is_body, specimen) <= _MIN_COMPACTNESS:
        return None
    labels = split_at_necks(is_body, _NECK_RATIO, spacing)
    sizes = np.bincount(labels.ravel())
    sizes[0], sizes[sizes < _MIN_BODY_PIXELS] = 0, 0
    if (count := int(np.count_nonzero(sizes))) < _MIN_BODY_COUNT:
        return None
    outline_labels, points = _find_outlines(labels, is_solid, values - classes.threshold)
    is_round = _fit_circles(outline_labels, points * spacing, len(sizes)) < _MAX_CIRCLE_ERROR
    ellipse_errors = _fit_ellipses(outline_labels, points * spacing, len(sizes))
    is_round |= (ellipse_errors < _MAX_ELLIPSE_ERROR) & (sizes >= _MIN_ELLIPSE_PIXELS)
    round_fraction = float(sizes[is_round].sum() / sizes.sum())
    has_air = bool(np.mean(~specimen) > _MIN_AIR_FRACTION)
    return _DarkBodies(classes.threshold, count, round_fraction, has_air)


def _find_outlines(
    labels: Labels, is_solid: Mask, deviations: NDArray[np.float32]
) -> tuple[Labels, Floats]:
    """Return the label and the sub-pixel position of each crossing from a body to the solid.

    Contacts between bodies are omitted, so the outline of a merged pore is still a circular arc.
    """
    outline_labels, points = [], []
    for step in ((0, 1), (0, -1), (1, 0), (-1, 0)):
        is_neighbor_solid = np.roll(np.pad(is_solid, 1), np.negative(step), (0, 1))[1:-1, 1:-1]
        indices = np.argwhere((labels > 0) & is_neighbor_solid)
        inner, outer = deviations[*indices.T], deviations[*(indices + step).T]
        outline_labels.append(labels[*indices.T])
        points.append(indices + np.outer(inner / (inner - outer), step))
    return np.concatenate(outline_labels), np.concatenate(points)


def _average_by_label(labels: Labels, label_count: int, values: Floats) -> Floats:
    counts = np.bincount(labels, minlength=label_count)
    return np.bincount(labels, values, label_count) / counts.clip(1)


def _fit_circles(labels: Labels, points: Floats, label_count: int) -> Floats:
    """Return, per label, the RMS distance of its points from Kåsa's circle, in radii."""
    average_by_label = partial(_average_by_label, labels, label_count)
    y, x = (axis - average_by_label(axis)[labels] for axis in points.T)
    squares = y * y + x * x
    yy, xx, xy, ys, xs = map(average_by_label, (y * y, x * x, x * y, y * squares, x * squares))
    with np.errstate(divide="ignore", invalid="ignore"):  # NaN for collinear points
        center_y, center_x = np.array([xx * ys - xy * xs, yy * xs - xy * ys]) / (
            2 * (yy * xx - xy**2)
        )
        distances = np.hypot(y - center_y[labels], x - center_x[labels])
        return np.sqrt(average_by_label((distances / average_by_label(distances)[labels] - 1) ** 2))


def _fit_ellipses(labels: Labels, points: Floats, label_count: int) -> Floats:
    """Return, per label, the RMS radial distance of its points from their ellipse, in radii."""
    average_by_label = partial(_average_by_label, labels, label_count)
    y, x = (axis - average_by_label(axis)[labels] for axis in points.T)
    # The centroid is inside, so the ellipse has an equation terms @ coefficients = 1.
    terms = np.array([y * y, y * x, x * x, y, x])
    matrices = np.array([[average_by_label(a * b) for a in terms] for b in terms]).T
    means = np.array(list(map(average_by_label, terms))).T
    coefficients = (np.linalg.pinv(matrices, hermitian=True) @ means[..., None])[..., 0]
    residuals = (terms.T * coefficients[labels]).sum(axis=1) - 1
    is_ellipse = 4 * coefficients[:, 0] * coefficients[:, 2] > coefficients[:, 1] ** 2
    return np.where(is_ellipse, np.sqrt(average_by_label(residuals**2)) / 2, np.inf)
