"""The phase of each pixel, in the labels to texture and in the real slice."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from napari_aggregen._core.scan import Scan
from napari_aggregen._core.validation import check_choice
from napari_aggregen.descriptors.identify import identify_stones
from napari_aggregen.descriptors.image_kind import PhaseMapError
from napari_aggregen.descriptors.labeling import LabelKind
from napari_aggregen.mesostructure.layer_pair import get_layer_pair
from napari_aggregen.mesostructure.phases import Phase
from napari_aggregen.mesostructure.structure import as_mesostructure, find_source_structure
from napari_aggregen.segmentation.classical.components import Mask, label_components
from napari_aggregen.segmentation.classical.specimen import (
    find_background_candidates,
    find_burned_in_annotations,
)
from napari_aggregen.texture.images import as_2d_scan, check_size

LayoutKind = Literal[LabelKind, "phases"]
UNUSED_PHASE = 255
"""The phase of the real slice's pixels that are not used as a texture source."""
_PHASE_LEGEND = "0 mortar, 1 aggregate, 2 ITZ, 3 pore, 4 outside, 5 steel"
CONSTANT_PHASES = {Phase.OUTSIDE: np.min, Phase.STEEL: np.max}
"""If the real slice has no texture for one of these, it gets the slice's extreme value instead."""
_SURFACE_WIDTH = 7
"""The width in pixels of a specimen's blurred surface, which is neither solid nor air."""


@dataclass(frozen=True)
class Layout:
    """The phases and stones of a 2D image."""

    scan: Scan
    """The input image, with its calibration."""
    ids: NDArray[np.integer]
    """The stones' original labels or, for a mask or a phase map, consecutive ones."""
    phases: NDArray[np.uint8]
    stones: NDArray[np.int32]
    """Consecutive stone indices from 1, and 0 elsewhere."""
    has_phases: bool
    """Whether the phases were given. If not, every pixel outside the stones is mortar."""
    periodic: tuple[bool, ...] = (False, False)

    @property
    def present_phases(self) -> list[Phase]:
        """The phases that have pixels."""
        counts = np.bincount(self.phases.ravel(), minlength=len(Phase))
        return [phase for phase in Phase if counts[phase]]


def read_layout(
    source: Any, kind: LayoutKind, spacing: Any = None, unit: str | None = None, prefix: str = ""
) -> Layout:
    """Read a mesostructure, labels, a mask or phases. `prefix` starts the names in errors."""
    name = f"{prefix}labels"
    check_choice(f"{prefix}kind", kind, get_args(LayoutKind))
    scan = as_2d_scan(source, name, spacing, unit)
    check_size(scan.shape, name)
    pixels = scan.read()
    scan, periodic = replace(scan, data=pixels), scan.periodic or (False, False)
    structure = (
        as_mesostructure(source) if get_layer_pair(source) else find_source_structure(source)
    )
    if structure is not None:
        return Layout(scan, structure.labels, structure.phases, structure.labels, True, periodic)
    if kind == "phases":
        if not np.isin(pixels, list(Phase)).all():
            raise ValueError(f"With {prefix}kind='phases', {name} must hold only {_PHASE_LEGEND}.")
        stones = label_components(pixels == Phase.AGGREGATE)[0]
        return Layout(scan, stones, pixels.astype(np.uint8), stones, True, periodic)
    try:
        identified = identify_stones(pixels, kind)
    except PhaseMapError:
        raise PhaseMapError(
            f"The {name} look like phases, not stones. If the values of this phase map are "
            f"{_PHASE_LEGEND}, pass {prefix}kind='phases'. If each value is a stone, pass "
            f"{prefix}kind='labels'."
        ) from None
    stones = identified.paint(np.arange(1, len(identified) + 1, dtype=np.int32))
    ids = identified.paint(identified.label_index.labels)
    return Layout(scan, ids, (stones > 0).astype(np.uint8), stones, False, periodic)


def classify_background(real: Layout, grey: NDArray[np.float32]) -> Layout:
    """Reclassify the mortar pixels that are air around the specimen, pores or burnt-in text.

    A layout with given phases is returned unchanged.
    """
    if real.has_phases:
        return real
    phases, unlabeled = real.phases.copy(), real.phases == Phase.MORTAR
    outside = np.zeros_like(unlabeled)
    for solid, specimen in _generate_specimen_masks(grey):
        # Reject a candidate that classifies the stones, or nearly all the mortar, as air.
        if specimen[~unlabeled].sum() >= 0.9 * (~unlabeled).sum() and (
            solid[unlabeled].mean() > 0.2
        ):
            outside = ~specimen
            phases[unlabeled & specimen & ~solid] = Phase.PORE
            break
    # The labels of `separate` carry the specimen's extent, which takes precedence.
    if real.scan.outside and (known_outside := real.scan.outside.read()).any():
        outside = known_outside
    phases[unlabeled & outside] = Phase.OUTSIDE
    surface = ndimage.morphological_gradient(outside.view(np.uint8), _SURFACE_WIDTH) > 0
    phases[unlabeled & surface] = UNUSED_PHASE
    phases[find_burned_in_annotations(grey)] = UNUSED_PHASE
    return replace(real, phases=phases)


def _generate_specimen_masks(grey: NDArray[np.float32]) -> Iterator[tuple[Mask, Mask]]:
    """Yield the solid mask and the specimen mask for each candidate background."""
    lightly_smoothed = ndimage.gaussian_filter(grey, 0.7)
    return (
        candidate.segment_specimen(lightly_smoothed)
        for candidate in find_background_candidates(ndimage.gaussian_filter(grey, 1.5))
    )


def map_source_phases(target: Layout, real: Layout) -> NDArray[np.uint8]:
    """Return, for each pixel of the target, the real phase that supplies its texture.

    One of `CONSTANT_PHASES` without a counterpart maps to mortar, and is filled afterwards.
    """
    # A scan does not resolve the ITZ, and pores and outside are both air.
    substitutes = {Phase.ITZ: Phase.MORTAR, Phase.PORE: Phase.OUTSIDE, Phase.OUTSIDE: Phase.PORE}
    source_phases, available = np.arange(len(Phase), dtype=np.uint8), real.present_phases
    for phase in set(target.present_phases) - set(available):
        if phase in CONSTANT_PHASES and substitutes.get(phase) not in available:
            substitutes[phase] = Phase.MORTAR
        if substitutes.get(phase) not in available:
            raise ValueError(
                f"The labels to texture have {phase.name.lower()} pixels, but the real slice has "
                f"none to supply their texture. Choose another slice, or mark some in its labels "
                f"(as phases: {_PHASE_LEGEND})."
            )
        source_phases[phase] = substitutes[phase]
    return source_phases[target.phases]
