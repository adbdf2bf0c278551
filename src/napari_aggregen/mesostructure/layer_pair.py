"""Reads a mesostructure back from its "phases" and "stones" layers, with any painting on them."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from napari_aggregen._core.grid import Grid
from napari_aggregen._core.layer_grid import is_layer
from napari_aggregen._core.layers import expand_to_layer_axes
from napari_aggregen._core.scan import read_layer_scan
from napari_aggregen._core.units import PIXEL_UNIT, normalize_unit
from napari_aggregen.mesostructure.inputs import StructureInput
from napari_aggregen.mesostructure.label_image import StoneLabels, number_stones
from napari_aggregen.mesostructure.phase_map import parse_phase_map
from napari_aggregen.mesostructure.phases import Phase

Role = Literal["phases", "stones"]
PAIR_KEY = "aggregen layer pair"
"""The key in `layer.metadata` of the layer's `Role` and its `LayerPair`."""


@dataclass(frozen=True, eq=False, repr=False)
class LayerPair:
    """What the two layers of a mesostructure share, so that either one gives access to both."""

    structure: Any
    """The `Mesostructure` that the layers were created from."""
    images: dict[Role, NDArray[np.integer]]
    """In the structure's axes. napari paints in place, so these arrays show the painting."""


def get_layer_pair(source: Any) -> LayerPair | None:
    """Return the pair of a layer, unless `source` is none of ours or has changed its shape."""
    if not is_layer(source) or PAIR_KEY not in source.metadata:
        return None
    pair: LayerPair = source.metadata[PAIR_KEY][1]
    labels, placement = pair.structure.labels, pair.structure.placement
    shape = expand_to_layer_axes(labels, placement).shape if placement else labels.shape
    return pair if source.data.shape == shape else None


def read_layer_pair(
    pair: LayerPair, layer: Any, layers: Iterable[Any]
) -> tuple[StructureInput, bool]:
    """Return the current content of a pair, and whether it differs from `pair.structure`.

    `layer` belongs to `pair`. Its partner is read from `layers` if it is among them, which also
    covers a partner whose `data` was replaced.
    """
    structure, images = pair.structure, dict(pair.images)
    axes = structure.placement.layer.axes if structure.placement else range(structure.labels.ndim)
    # A duplicated layer has the same role: the first in `layers` counts, and `layer` above all.
    for member in [*reversed(list(layers)), layer]:
        if get_layer_pair(member) is pair:
            layer_scan = read_layer_scan(member, tuple(axes), (0,) * member.ndim)
            images[member.metadata[PAIR_KEY][0]] = layer_scan.read()
    stones, phases = StoneLabels(structure.labels, structure.sources), structure.phases
    is_painted = not (
        np.array_equal(images["stones"], stones.image) and np.array_equal(images["phases"], phases)
    )
    if is_painted:
        stones, phases = _merge_painting(structure, images["stones"], images["phases"])
    scan = replace(structure.to_scan(), layer=layer_scan.layer)
    data = StructureInput(scan, stones, phases, structure.interface_thickness, structure.wall_mask)
    if _is_recalibrated(structure, layer_scan.grid):
        return data.recalibrate(replace(scan, grid=layer_scan.grid)), True
    return data, is_painted


def _merge_painting(
    structure: Any, ids: NDArray[Any], phase_values: NDArray[Any]
) -> tuple[StoneLabels, NDArray[np.uint8]]:
    """Apply each layer's changes to the other. Where both changed, the phases take precedence."""
    phases = parse_phase_map(phase_values, "The phases layer")
    is_phase_painted = phases != structure.phases
    # `reconcile_phases` turns the labelled ones of these pixels into aggregate.
    phases[(ids != structure.labels) & ~is_phase_painted] = Phase.MORTAR
    is_removed = is_phase_painted & (phases != Phase.AGGREGATE.value)
    stones = number_stones(np.where(is_removed, 0, ids), "labels", structure.periodic)
    if structure.report is not None:
        return stones, phases
    # The layer shows consecutive labels, which stand for the ids of the original image.
    sources = stones.sources.astype(structure.sources.dtype)
    is_known = stones.sources <= len(structure.sources)
    sources[is_known] = structure.sources[stones.sources[is_known] - 1]
    return replace(stones, sources=sources), phases


def _is_recalibrated(structure: Any, grid: Grid) -> bool:
    """Test whether a layer's `grid` is neither the structure's nor that of its transforms."""
    spacings, units = [structure.spacing], {structure.unit, PIXEL_UNIT}
    if structure.placement:
        spacings.append(np.linalg.norm(structure.placement.layer.steps, axis=1))
        units.update(map(normalize_unit, structure.placement.layer.units))
    has_same_spacing = np.isclose(spacings, grid.spacing, rtol=1e-6, atol=0).all(axis=1).any()
    return grid.is_complete and not (has_same_spacing and grid.unit in units)
