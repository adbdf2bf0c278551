"""Texture synthesis per phase: a collage, optionally refined by VGG, matched in intensity."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from skimage.transform import resize

from napari_aggregen._core.progress import Progress, ProgressCounter, track_progress
from napari_aggregen._core.scan import Scan
from napari_aggregen._core.typing import PathLike
from napari_aggregen._core.units import PIXEL_UNIT, get_unit_factor
from napari_aggregen._core.validation import validate_int
from napari_aggregen.mesostructure.phases import Phase
from napari_aggregen.models.devices import choose_device
from napari_aggregen.texture.collage import SliceDecomposition
from napari_aggregen.texture.images import as_2d_scan, cast_to_dtype, check_size, read_channels
from napari_aggregen.texture.intensity import Statistics, match_intensities
from napari_aggregen.texture.layouts import (
    CONSTANT_PHASES,
    UNUSED_PHASE,
    Layout,
    LayoutKind,
    classify_background,
    map_source_phases,
    read_layout,
)
from napari_aggregen.texture.optimizers import Watch
from napari_aggregen.texture.phase_map import Image, PhaseMap
from napari_aggregen.texture.refinement import GramRefiner
from napari_aggregen.texture.settings import DEFAULT_BACKBONE, ITERATIONS, MAX_ITERATIONS
from napari_aggregen.texture.unlabeled_stones import find_unlabeled_stones

_NORMALIZED_MEAN, _NORMALIZED_STD = 0.45, 0.15
"""The statistics of the slice at the network's input: about those of a photograph."""
_MAX_ZOOM = 20


@dataclass
class _Reference:
    """The real slice, prepared for targets of one pixel size."""

    original: Layout
    resampled: Layout
    decomposition: SliceDecomposition | None = None
    statistics: dict[int, list[Statistics]] = field(default_factory=dict)
    """By phase and channel."""


class TextureSynthesizer:
    """Textures any number of targets from one real slice.

    The arguments are `scan`, `scan_labels`, `scan_spacing`, `unit` and `scan_kind` of `texturize`.
    """

    def __init__(
        self,
        scan: Any,
        labels: Any,
        spacing: ArrayLike | None,
        unit: str | None,
        kind: LayoutKind,
    ) -> None:
        self._refiner: GramRefiner | None = None
        self._reference_cache: dict[tuple[tuple[int, ...], bool], _Reference] = {}
        self._unit = unit
        self._layout = read_layout(labels, kind, prefix="scan_")
        # The pixel size may come from either the scan or its labels.
        calibrated = as_2d_scan(scan, "scan")
        calibrated = calibrated if calibrated.grid.is_calibrated else self._layout.scan
        self._scan = as_2d_scan(calibrated, "scan", spacing, unit)
        pixels = read_channels(scan, "scan")
        is_grey = pixels.shape[2] < 3 or (pixels[..., 1:3] == pixels[..., :1]).all()
        self._pixels = pixels[..., : 1 if is_grey else 3]
        if pixels.shape[:2] != self._layout.phases.shape:
            raise ValueError(
                f"The scan has shape {pixels.shape[:2]}, but scan_labels has shape "
                f"{self._layout.phases.shape}. Use the labels of the same slice."
            )
        if pixels.dtype == bool or (self._pixels == self._pixels[0, 0]).all():
            raise ValueError(
                "The scan is boolean or constant, so it has no texture. Choose the greyscale slice."
            )
        self._mean = self._pixels.mean(dtype=float)
        self._scale = self._pixels.std(dtype=float) / _NORMALIZED_STD
        normalized = (self._pixels - self._mean) / self._scale + _NORMALIZED_MEAN
        self._normalized = normalized.astype(np.float32)

    def check_target(self, target: Layout) -> None:
        """Raise if `target` cannot be textured. This needs no network, and so no download."""
        if not self._scan.grid.is_calibrated:
            # Raises for a `unit` without a `spacing`.
            target.scan.grid.apply_overrides(None, self._unit, stack=False)
        map_source_phases(target, self._get_reference(target).resampled)

    def configure_refinement(
        self,
        iterations: int | None,
        backbone: PathLike | None,
        draft: bool,
        device: str,
        progress: Progress,
    ) -> None:
        """Load VGG if these arguments of `texturize` request it."""
        if iterations is None:
            iterations = ITERATIONS["texture"] if draft or backbone is not None else 0
        if iterations := validate_int("iterations", iterations, 0, MAX_ITERATIONS):
            backbone = DEFAULT_BACKBONE if backbone is None else backbone
            self._refiner = GramRefiner(iterations, backbone, draft, device, progress)
        elif device != "auto":
            choose_device(device)  # Raises for an invalid device.

    def synthesize_image(
        self, target: Layout, rng: np.random.Generator, progress: Progress, watch: Watch | None
    ) -> NDArray[Any]:
        """Return an image with the shape of `target`, and the scan's dtype and value range."""
        reference = self._get_reference(target)
        source_phases = map_source_phases(target, reference.resampled)
        phase_map = PhaseMap(source_phases, target.stones, target.periodic)

        def postprocess(image: Image) -> NDArray[Any]:
            pixels = self._restore_intensities(
                image + shading, phase_map, reference, decomposition.shading.width
            )
            for phase, reduce in CONSTANT_PHASES.items():
                is_constant = (target.phases == phase) & (source_phases == Phase.MORTAR)
                pixels[is_constant] = reduce(self._pixels, axis=(0, 1))
            return pixels

        # The steps are the analysis, each phase's collage and the postprocessing.
        with track_progress(progress, len(np.unique(source_phases)) + 2, "Texturing") as counter:
            # The refinement takes far longer and has its own count, which must start from 0.
            on_step = partial(counter, int(self._refiner is None))
            decomposition = self._get_decomposition(reference, counter)
            on_step()
            shading = decomposition.shading.sample_field(
                replace(phase_map, phases=target.phases), rng
            )
            collage = decomposition.create_collage(phase_map, rng, on_step)
            if self._refiner is None:
                image = postprocess(collage)
                on_step()
                return image
        return self._refiner.refine_collage(
            collage, phase_map, decomposition, postprocess, progress, watch
        )

    def _get_reference(self, target: Layout) -> _Reference:
        """Return the reference for `target`. Only the most recent one is cached."""
        shape = _compute_resampled_shape(self._scan, target.scan)
        original = self._classified_layout
        needs_pores = Phase.PORE in target.present_phases or (
            Phase.OUTSIDE in target.present_phases and Phase.OUTSIDE not in original.present_phases
        )
        if (key := (shape, needs_pores)) not in self._reference_cache:
            if not (needs_pores or original.has_phases):
                phases = original.phases.copy()
                phases[phases == Phase.PORE] = Phase.MORTAR
                original = replace(original, phases=phases)
            resampled = original
            if shape != original.phases.shape:
                resize_labels = partial(resize, output_shape=shape, order=0, anti_aliasing=False)
                phases, stones = resize_labels(original.phases), resize_labels(original.stones)
                resampled = replace(original, phases=phases, stones=stones)
            self._reference_cache = {key: _Reference(original, resampled)}
        return self._reference_cache[key]

    def _get_decomposition(
        self, reference: _Reference, counter: ProgressCounter
    ) -> SliceDecomposition:
        if reference.decomposition is None:
            counter(0)
            values, layout = self._normalized, reference.resampled
            if layout is not reference.original:
                values = resize(values, layout.phases.shape, order=3, anti_aliasing=True)
            phase_map = PhaseMap(layout.phases, layout.stones)
            reference.decomposition = SliceDecomposition(values, phase_map, partial(counter, 0))
        return reference.decomposition

    @cached_property
    def _classified_layout(self) -> Layout:
        """The real slice's layout, without air, pores or unlabelled stones in its mortar."""
        layout = classify_background(self._layout, self._normalized.mean(2))
        is_stone = find_unlabeled_stones(self._normalized, PhaseMap(layout.phases, layout.stones))
        # Their outlines are approximate, so they are not used as aggregate either.
        return replace(layout, phases=np.where(is_stone, np.uint8(UNUSED_PHASE), layout.phases))

    def _restore_intensities(
        self, normalized: Image, phase_map: PhaseMap, reference: _Reference, width: float
    ) -> NDArray[Any]:
        """Undo the normalisation, and match each phase's statistics to the real slice."""
        image = (normalized.astype(float) - _NORMALIZED_MEAN) * self._scale + self._mean
        phases, cache = np.unique(phase_map.phases).tolist(), reference.statistics
        for phase in set(phases) - set(cache):
            mask, channels = reference.original.phases == phase, np.moveaxis(self._pixels, 2, 0)
            cache[phase] = [Statistics.from_pixels(channel[mask]) for channel in channels]
        for channel in range(image.shape[2]):
            real = {phase: cache[phase][channel] for phase in phases}
            image[..., channel] = match_intensities(image[..., channel], phase_map, real, width)
        return cast_to_dtype(image[..., 0] if image.shape[2] == 1 else image, self._pixels.dtype)


def _compute_resampled_shape(scan: Scan, target: Scan) -> tuple[int, ...]:
    """Return the shape of the real slice at the target's pixel size."""
    if scan.grid.is_calibrated != target.grid.is_calibrated:
        name, prefix = (
            ("labels to texture", "") if scan.grid.is_calibrated else ("real slice", "scan_")
        )
        raise ValueError(
            f"The pixel size of the {name} is not known, so the texture cannot be scaled. "
            f"Pass it as {prefix}spacing=."
        )
    # A pixel size without a unit is taken to be in the other image's unit.
    factor = (
        1 if PIXEL_UNIT in (scan.unit, target.unit) else get_unit_factor(scan.unit, target.unit)
    )
    zoom = np.divide(scan.spacing, target.spacing) * factor
    if not 1 / _MAX_ZOOM <= zoom.min() <= zoom.max() <= _MAX_ZOOM:
        raise ValueError(
            f"The pixel sizes of the real slice ({scan.spacing[-1]:g} {scan.unit}) and the labels "
            f"({target.spacing[-1]:g} {target.unit}) differ by a factor of more than {_MAX_ZOOM}. "
            "Check scan_spacing and spacing."
        )
    shape = tuple(np.rint(zoom * scan.shape).clip(1).astype(int).tolist())
    check_size(shape, "real slice, at the labels' pixel size,")
    return shape
