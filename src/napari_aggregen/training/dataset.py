"""Datasets of stones: read from arrays, layers and files or generated, and split for testing."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from napari_aggregen._core.scan import Scan, as_scan, iterate_slices, resolve_stone_source
from napari_aggregen._core.typing import Floats, Integers
from napari_aggregen.descriptors.crops import Crop, extract_crops
from napari_aggregen.descriptors.derived import UNIT_BALL_SIZE
from napari_aggregen.descriptors.identify import identify_stones
from napari_aggregen.descriptors.labeling import LabelKind
from napari_aggregen.descriptors.sums import sum_mask_moments, sum_run_moments
from napari_aggregen.descriptors.surface import find_cut_stones
from napari_aggregen.descriptors.table import DEFAULT_ORDER, build_table
from napari_aggregen.generation.procedural import generate_procedural_masks
from napari_aggregen.generation.solver.request import RowIndexable
from napari_aggregen.generation.templates import is_complete
from napari_aggregen.io.images import list_images, read_image
from napari_aggregen.models.paper import CANVAS_MM, compute_ellipse_extent

MIN_STONE_PIXELS = 50
MIN_STONE_COUNT, MAX_STONE_COUNT = 10, 200_000
_PROCEDURAL_DIAMETERS_MM = 4.0, 28.0
_PROCEDURAL_INDEX = -1


@dataclass(frozen=True)
class StoneDataset(RowIndexable):
    """Tightly cropped stone masks and their descriptors. Each array has a row per stone."""

    masks: NDArray[np.object_]
    centroids: Floats
    """In the pixel coordinates of each mask."""
    area: Floats
    constants: Floats
    spacing: Floats
    units: NDArray[np.object_]
    image_indices: Integers
    """The index of the image or slice of each stone, in reading order; -1 if procedural."""

    def __len__(self) -> int:
        return len(self.masks)

    @property
    def ndim(self) -> int:
        """The number of axes of each mask."""
        return int(self.centroids.shape[1])

    @property
    def is_procedural(self) -> NDArray[np.bool_]:
        """Whether each stone was generated, as opposed to read from an image."""
        return self.image_indices == _PROCEDURAL_INDEX

    @classmethod
    def concatenate(cls, parts: list["StoneDataset"]) -> "StoneDataset":
        """Return the concatenation of several datasets."""
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    def subsample(self, max_count: int, seed: int) -> "StoneDataset":
        """Return at most `max_count` randomly chosen stones, in their original order."""
        return self[np.sort(np.random.default_rng(seed).permutation(len(self))[:max_count])]

    def to_table(self) -> pd.DataFrame:
        """Return the descriptor table, with every mask positioned at the origin."""
        labels, centroids = np.arange(1, len(self) + 1), self.centroids * self.spacing
        return build_table(
            labels, self.area, centroids, self.constants, self.spacing, unit=self.units
        )

    def compute_half_extents(self) -> Floats:
        """Return half the side of the centred square that holds a stone and its moment ellipse."""
        shapes = np.array([mask.shape for mask in self.masks])
        pixel_extents = np.maximum(self.centroids, shapes - 1 - self.centroids) + 0.5
        extents = (pixel_extents * self.spacing).max(axis=1)
        return np.maximum(extents, compute_ellipse_extent(self.area, self.constants, self.ndim))


def list_sources(source: Any) -> list[Any]:
    """Flatten the `source` of `train` to a list of arrays, layers and image paths."""
    if isinstance(source, list | tuple):
        return [item for part in source for item in list_sources(part)]
    if isinstance(source, pd.DataFrame):
        raise TypeError("source is a table, which has no outlines. Pass the label image instead.")
    if not isinstance(source, str | os.PathLike):
        return [] if source is None else [source]
    path = Path(source).expanduser()
    if not path.exists():
        raise ValueError(
            f"The source {path} does not exist. Pass a directory of masks or an image."
        )
    return list_images(path) if path.is_dir() else [path]


def read_sources(
    sources: list[Any],
    spacing: ArrayLike | None,
    unit: str | None,
    kind: LabelKind,
    ndim: int | None,
    counter: Callable[[int], None],
) -> Iterator[StoneDataset]:
    """Yield the usable stones of each slice or volume, and call `counter(1)` after each source.

    With `ndim=2`, stacks are read slice by slice. With None, the first source determines `ndim`.
    """
    per_slice = ndim == 2
    image_index = stone_count = 0
    for source in sources:
        pixels = read_image(source) if isinstance(source, Path) else source
        try:
            pixels, source_kind = resolve_stone_source(pixels, kind)
            scan = as_scan(pixels, spacing, unit, stack=per_slice)
            ndim = ndim or scan.ndim
            if scan.ndim != ndim and not per_slice:
                raise ValueError(
                    f"This image is {scan.ndim}D, but the training is on {ndim}D stones. Pass "
                    "only volumes, or train on the slices of all images with per_slice=True."
                )
            for image in iterate_slices(scan) if per_slice else [scan]:
                stones = _extract_stones(image, source_kind, image_index)
                image_index, stone_count = image_index + 1, stone_count + len(stones)
                if stone_count > MAX_STONE_COUNT:
                    raise ValueError(
                        f"Training takes at most {MAX_STONE_COUNT:,} stones, but source has "
                        f"{stone_count:,} or more. Use fewer images."
                    )
                yield stones
                counter(0)
        except ValueError as error:
            name = (
                source.placement.layer.name
                if isinstance(source, Scan)
                else getattr(source, "name", None)
            )
            raise ValueError(f"{name}: {error}" if name else str(error)) from None
        counter(1)


def generate_procedural_dataset(
    count: int, seed: int, sides: tuple[int, int], ndim: int, counter: Callable[[int], None]
) -> Iterator[StoneDataset]:
    """Yield `count` procedural stones in batches, in mm, all of which fit the paper's canvas.

    `sides` is the range of the masks' canvas sides in pixels. `counter` gets each batch's size.
    """
    rng, (low, high) = np.random.default_rng(seed), np.log(_PROCEDURAL_DIAMETERS_MM)
    for masks in generate_procedural_masks(count, seed=seed, sides=sides, ndim=ndim):
        sums, ones = sum_mask_moments(masks, DEFAULT_ORDER), np.ones((len(masks), ndim))
        crops = [Crop(mask, np.zeros(ndim, np.int64)).trim_margin() for mask in masks]
        build = partial(
            _build_from_crops,
            crops,
            sums.centroids,
            sums.pixel_counts,
            sums.compute_constants(ones),
        )
        diameters = np.exp(rng.uniform(low, high, len(masks)))
        spacing = diameters / (sums.pixel_counts / UNIT_BALL_SIZE[ndim]) ** (1 / ndim)
        max_spacing = 0.48 * CANVAS_MM / build(ones, "mm", _PROCEDURAL_INDEX).compute_half_extents()
        yield build(ones * np.minimum(spacing, max_spacing)[:, None], "mm", _PROCEDURAL_INDEX)
        counter(len(masks))


def split_dataset(
    stones: StoneDataset, fraction: float, seed: int
) -> tuple[StoneDataset, StoneDataset, str]:
    """Return the training set, about `fraction` as a held-out set, and a description of the split.

    Adjacent slices show the same stones, so the last contiguous block of images is held out.
    Procedural stones are held out only if there are no others.
    """
    is_measured = ~stones.is_procedural
    candidates = np.flatnonzero(is_measured if is_measured.any() else ~is_measured)
    images, starts = np.unique(stones.image_indices[candidates], return_index=True)
    target_count = min(max(round(fraction * len(candidates)), 1), len(candidates) - 1)
    if 1 < len(images) < len(candidates):
        first_image = 1 + np.abs(len(candidates) - starts[1:] - target_count).argmin()
        held_out = candidates[starts[first_image] :]
        description = f"the last {len(images) - first_image:,} of {len(images):,} images or slices"
    else:
        held_out = np.random.default_rng(seed).permutation(candidates)[:target_count]
        description = "files at random" if len(images) > 1 else "stones at random"
    is_training = np.ones(len(stones), bool)
    is_training[held_out] = False
    return stones[is_training], stones[~is_training], description


def _extract_stones(image: Scan, kind: LabelKind, image_index: int) -> StoneDataset:
    stones = identify_stones(image.read(), kind)
    sums = sum_run_moments(stones.runs, stones.run_to_stone, len(stones), DEFAULT_ORDER)
    is_large = sums.pixel_counts >= MIN_STONE_PIXELS
    # The image of a single stone may be cropped to its bounding box.
    is_cut = sums.touches_border & (is_large.sum() != 1)
    is_cut |= find_cut_stones(stones.runs, stones.run_to_stone, sums.pixel_counts, image.outside)
    rows = np.flatnonzero(is_large & is_complete(stones.label_index.pieces, is_cut))
    spacing = np.tile(image.spacing, (len(rows), 1))
    constants = sums.compute_constants(np.array(image.spacing))[rows]
    crops = list(extract_crops(stones, rows))
    return _build_from_crops(
        crops,
        sums.centroids[rows],
        sums.pixel_counts[rows],
        constants,
        spacing,
        image.unit,
        image_index,
    )


def _build_from_crops(
    crops: list[Crop],
    centroids: Floats,
    pixel_counts: Integers,
    constants: Floats,
    spacing: Floats,
    unit: str,
    image_index: int,
) -> StoneDataset:
    masks = np.fromiter((crop.mask for crop in crops), object, len(crops))
    origins = np.array([crop.origin for crop in crops]).reshape(centroids.shape)
    units, image_indices = np.full(len(crops), unit, object), np.full(len(crops), image_index)
    area = pixel_counts * spacing.prod(axis=1)
    return StoneDataset(masks, centroids - origins, area, constants, spacing, units, image_indices)
