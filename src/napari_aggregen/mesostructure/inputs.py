"""Reads the arguments of `Mesostructure.from_labels` as stones and phases on a grid."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import prod
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from napari_aggregen._core.scan import Scan, as_matching_scan, as_scan
from napari_aggregen._core.units import get_unit_factor, is_length
from napari_aggregen._core.validation import check_choice
from napari_aggregen.descriptors.image_kind import PhaseMapError
from napari_aggregen.descriptors.specimen_extent import compute_hull_mask, estimate_specimen_mask
from napari_aggregen.mesostructure.domain import MAX_PIXELS
from napari_aggregen.mesostructure.label_image import StoneLabels, number_stones
from napari_aggregen.mesostructure.phase_map import (
    PhaseNames,
    parse_phase_map,
    validate_phase_convention,
)
from napari_aggregen.mesostructure.phases import Phase

InputKind = Literal["auto", "labels", "mask", "phases"]
_MIN_AIR_FACE_FRACTION = 1 / 3


@dataclass(frozen=True)
class StructureInput:
    """Stones and phases that may still contradict each other."""

    scan: Scan
    """Supplies the grid, the placement and a periodic flag per axis."""
    stones: StoneLabels | None
    """None if only phases were given."""
    phases: NDArray[np.uint8] | None
    """None if only stones were given."""
    interface_thickness: float = 0.0
    wall_mask: NDArray[np.bool_] | None = None
    """As in `Mesostructure`."""

    def recalibrate(self, scan: Scan) -> "StructureInput":
        """Return the input on another grid, with `interface_thickness` in that grid's unit."""
        units = self.scan.unit, scan.unit
        factor = get_unit_factor(*units) if all(map(is_length, units)) else 1
        return replace(self, scan=scan, interface_thickness=self.interface_thickness * factor)


def read_input_scan(
    source: Any, spacing: ArrayLike | None, unit: str | None, periodic: ArrayLike | None
) -> Scan:
    """Return `source` as a scan with a periodic flag per axis."""
    scan = as_scan(source, spacing, unit)
    if not 0 < (pixel_count := prod(scan.shape)) <= MAX_PIXELS:
        problem = f"exceeds the limit of {MAX_PIXELS:,} pixels. Crop it"
        raise ValueError(f"labels of shape {scan.shape} {problem if pixel_count else 'is empty'}.")
    flags = np.asarray((scan.periodic or False) if periodic is None else periodic)
    if flags.shape not in ((), (scan.ndim,)) or flags.dtype.kind not in "biu":
        raise ValueError(
            f"periodic must be True, False, or {scan.ndim} of those in array-axis order, got "
            f"{periodic!r}."
        )
    return replace(scan, periodic=tuple(np.broadcast_to(flags.astype(bool), scan.ndim).tolist()))


def read_label_input(scan: Scan, kind: InputKind, phase_names: PhaseNames | None) -> StructureInput:
    """Classify the only image, and return it as stones or as phases."""
    check_choice("kind", kind, get_args(InputKind))
    pixels = scan.read()
    if kind == "phases" or (kind == "auto" and phase_names is not None):
        return StructureInput(scan, None, parse_phase_map(pixels, "labels", phase_names))
    if phase_names is not None:
        raise ValueError(f"phase_names needs a phase map, but kind={kind!r} and phases is None.")
    try:
        return StructureInput(scan, number_stones(pixels, kind, scan.periodic), None)
    except PhaseMapError:
        pass
    phases = parse_phase_map(pixels, "labels")
    validate_phase_convention(phases)
    return StructureInput(scan, None, phases)


def read_stone_input(scan: Scan, kind: InputKind) -> StructureInput:
    """Return an image that must be labels or a mask, because the phases are a second image."""
    if kind == "phases":
        raise ValueError("kind='phases' makes labels the phase map, so phases must be None.")
    return StructureInput(scan, number_stones(scan.read(), kind, scan.periodic), None)


def read_phases(source: Any, shape: tuple[int, ...], names: PhaseNames | None) -> NDArray[np.uint8]:
    """Return the `phases` argument as `Phase` values."""
    if isinstance(source, Mapping):
        raise TypeError(f"phases must be an image, got {source!r}. Pass a dict as phase_names.")
    pixels = as_matching_scan(getattr(source, "phases", source), "phases", [shape]).read()
    return parse_phase_map(pixels, "phases", names)


def apply_specimen(
    data: StructureInput, specimen: Any
) -> tuple[StoneLabels, NDArray[np.uint8], NDArray[np.bool_] | None]:
    """Return the stones, the phases with `Phase.OUTSIDE` beyond `specimen`, and the wall mask."""
    shape, spacing = data.scan.shape, np.array(data.scan.spacing)
    stones = data.stones or StoneLabels(np.zeros(shape, np.int32), np.zeros(0, np.int64))
    phases = np.zeros(shape, np.uint8) if data.phases is None else data.phases
    known_outside = data.scan.outside
    carried_phases = known_outside.phases if known_outside and data.phases is None else None
    if carried_phases is not None:
        carried_phases = np.asarray(carried_phases)
        for phase in (Phase.PORE, Phase.STEEL):
            phases[(carried_phases == phase.value) & (stones.image == 0)] = phase
    is_inside: Any = True
    wall_mask, is_fitted = data.wall_mask, False
    if not isinstance(specimen, str):
        is_inside = as_matching_scan(specimen, "specimen", [shape, shape[-2:]]).read() != 0
        wall_mask = None if wall_mask is None else wall_mask & is_inside
    else:
        check_choice("specimen", specimen, ("auto", "full", "hull"))
        is_unknown = specimen == "auto" and data.phases is None
        outside = known_outside.read() if is_unknown and known_outside else None
        if outside is not None and (carried_phases is not None or _is_air(outside)):
            is_inside = ~outside | (stones.image > 0)
        elif is_unknown and not all(data.scan.periodic):
            is_inside = estimate_specimen_mask(stones.image > 0, spacing, len(stones.sources))
            is_fitted = True
        elif specimen == "hull":
            is_solid = np.isin(phases, [Phase.AGGREGATE, Phase.ITZ, Phase.STEEL])
            is_inside, is_fitted = compute_hull_mask(is_solid | (stones.image > 0), spacing), True
    if is_fitted:
        # An outline that is fitted to the stones does not show which are cut, so it flags none.
        is_added = ~is_inside & (phases != Phase.OUTSIDE.value)
        wall_mask = is_added if wall_mask is None else wall_mask | is_added
    phases = np.where(is_inside, phases, np.uint8(Phase.OUTSIDE))
    if (phases == Phase.OUTSIDE.value).all():
        raise ValueError("Every pixel is outside the specimen. Correct specimen or phases.")
    return stones, phases, wall_mask if wall_mask is not None and wall_mask.any() else None


def _is_air(outside: NDArray[np.bool_]) -> bool:
    """Tell air from the pores that the edge of a crop cuts, by how much of a face it covers."""
    axes = [axis for axis, length in enumerate(outside.shape) if length > 1]
    faces = (outside.take(side, axis) for axis in axes for side in (0, -1))
    return any(face.mean() > _MIN_AIR_FACE_FRACTION for face in faces)
