"""The segmentation pipeline: threshold, split, fill pores, and filter the stones."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_aggregen._core.typing import Floats
from napari_aggregen.descriptors.runs import find_runs, paint_runs
from napari_aggregen.descriptors.surface import find_surface_runs
from napari_aggregen.segmentation.classical.components import (
    Labels,
    Mask,
    count_pixels,
    get_border_pixels,
    label_components,
)
from napari_aggregen.segmentation.classical.holes import find_holes
from napari_aggregen.segmentation.classical.preprocessing import PreprocessedImage, preprocess_image
from napari_aggregen.segmentation.classical.sampling import select_slice_indices
from napari_aggregen.segmentation.classical.watershed import StepCallback, split_at_necks


@dataclass(frozen=True)
class ThresholdConfig:
    """The options that convert a greyscale scan to a mask. None means automatic."""

    threshold: float | None = None
    bright: bool | None = None
    smooth: float | None = None
    even: bool = True
    value_range: float | None = None
    """The maximum minus the minimum of the stack that a slice belongs to."""

    def preprocess(
        self, pixels: NDArray[Any], spacing: Floats, on_step: StepCallback
    ) -> PreprocessedImage:
        """Call `preprocess_image` with these options."""
        return preprocess_image(
            pixels,
            spacing,
            smooth=self.smooth,
            even=self.even,
            value_range=self.value_range,
            on_step=on_step,
        )

    def resolve_for_stack(
        self, stack: NDArray[Any], spacing: Floats, on_step: StepCallback = lambda: None
    ) -> "ThresholdConfig":
        """Return a copy with the value range and the polarity that all slices of `stack` share."""
        value_range = float(stack.max()) - float(stack.min())
        config = ThresholdConfig(self.threshold, self.bright, self.smooth, self.even, value_range)
        if self.bright is not None:
            return config
        polarity = sum(
            config.preprocess(stack[index], spacing, on_step).score_polarity(self.threshold)
            for index in select_slice_indices(len(stack))
        )
        return replace(config, bright=polarity >= 0)


@dataclass(frozen=True)
class SegmentationConfig:
    """The resolved options of `separate` for one 2D or 3D image."""

    spacing: Floats
    neck_ratio: float
    """As in `split_at_necks`. Zero disables splitting."""
    fill_holes: bool
    min_size: float | None
    clear_border: bool
    thresholding: ThresholdConfig | None
    """None if the input is already a mask or a label image."""

    def resolve_for_stack(self, stack: NDArray[Any], on_step: StepCallback) -> "SegmentationConfig":
        """Return the configuration that all slices of `stack` share."""
        if self.thresholding is None:
            return self
        thresholding = self.thresholding.resolve_for_stack(stack, self.spacing, on_step)
        return replace(self, thresholding=thresholding)


def segment_image(
    pixels: NDArray[Any], outside: Mask | None, config: SegmentationConfig, on_step: StepCallback
) -> tuple[Labels, Mask | None]:
    """Return the stones of a greyscale scan, a boolean mask or labels, and the air around them.

    The stones are numbered from 1. Labels in `pixels` may be modified in place. `outside` is the
    air that the input carries; if it is None, that of a greyscale scan is detected.
    """
    noise_size = 0
    if (thresholding := config.thresholding) is not None:
        image = thresholding.preprocess(pixels, config.spacing, on_step)
        if (bright := thresholding.bright) is None:
            bright = image.score_polarity(thresholding.threshold) >= 0
        pixels = image.apply_threshold(thresholding.threshold, bright)
        outside = image.outside if outside is None else outside
        noise_size = image.estimate_noise_size()
        del image
        on_step()
    labels = _split_and_fill(pixels, config, on_step)
    min_size = noise_size if config.min_size is None else config.min_size
    if min_size > 1 or config.clear_border or pixels.dtype != bool:
        labels = _filter_stones(labels, min_size, config.clear_border, outside)
    return labels, outside


def _split_and_fill(ids: NDArray[Any], config: SegmentationConfig, on_step: StepCallback) -> Labels:
    """Split a mask or labels at necks, with the pores filled so that they cause no split."""

    def split_stones(image: NDArray[Any]) -> Labels:
        return split_at_necks(image, config.neck_ratio, config.spacing, on_step)

    is_mask = ids.dtype == bool
    labels = split_stones(ids) if is_mask else ids
    if not (config.neck_ratio or config.fill_holes):
        return labels
    holes = find_holes(labels)
    on_step()
    is_pore = holes.is_pore if is_mask else holes.neighbor_counts == 1
    is_pore_pixel = is_pore[holes.hole_of_pixel]
    pore_indices = holes.pixel_indices[is_pore_pixel]
    adjacent_holes, adjacent_stones = holes.adjacency
    stones_split_at_pores = adjacent_stones[(is_pore & (holes.neighbor_counts > 1))[adjacent_holes]]
    needs_split = len(stones_split_at_pores) > 0 if is_mask else config.neck_ratio > 0
    if config.fill_holes or needs_split:
        labels.flat[pore_indices] = holes.largest_neighbors[holes.hole_of_pixel[is_pore_pixel]]
    if not needs_split:
        return labels
    if is_mask:
        runs = find_runs(labels, labels.ndim)
        region = paint_runs(runs, np.isin(runs.values, stones_split_at_pores))
        # Negative labels cannot collide with those outside the region.
        np.negative(split_stones(region), out=labels, where=region)
    else:
        labels = split_stones(labels)
    if not config.fill_holes:
        labels.flat[pore_indices] = 0
    return label_components(labels)[0]


def _filter_stones(
    labels: Labels, min_size: float, clear_border: bool, outside: Mask | None
) -> Labels:
    """Remove small stones and, optionally, those that `measure` flags; renumber the rest."""
    runs = find_runs(labels, labels.ndim)
    is_kept = count_pixels(runs) >= max(min_size, 1)
    if clear_border:
        is_kept[get_border_pixels(labels)] = False
        if outside is not None:
            is_kept[runs.values[find_surface_runs(runs, outside)]] = False
    return paint_runs(runs, (is_kept.cumsum() * is_kept).astype(np.int32)[runs.values])
