"""Reads the two arguments of `compare_structures` as regions of one dimension and pixel size."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from math import ceil, prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from napari_aggregen._core.grid import Grid
from napari_aggregen._core.scan import Scan, as_scan
from napari_aggregen._core.units import PIXEL_UNIT
from napari_aggregen.comparison.region import Region
from napari_aggregen.descriptors.specimen_extent import estimate_stack_mask
from napari_aggregen.mesostructure.inputs import InputKind
from napari_aggregen.mesostructure.layer_pair import get_layer_pair
from napari_aggregen.mesostructure.phases import Phase
from napari_aggregen.mesostructure.structure import (
    Mesostructure,
    as_mesostructure,
    find_source_structure,
)

MAX_REGION_PIXELS = 2**25
"""Larger images are compared on a coarser grid."""
_MAX_SECTION_COUNT, _MIN_SECTION_COUNT = 48, 3
_MIN_DEPTH_RATIO = 0.25
"""A volume that is thinner than this, relative to its shorter side, is compared in sections."""
_RIM_WIDTH, _MIN_CUT_RIM_RATIO = 2, 0.5


@dataclass(frozen=True)
class Source:
    """An image of a specimen. Lazy pixels have not been read."""

    scan: Scan
    kind: InputKind
    structure: Mesostructure | None

    @property
    def is_volume(self) -> bool:
        """Whether it can be measured in 3D."""
        return self.scan.ndim == 3 and self.scan.grid.is_complete and not self.scan.gaps

    @property
    def is_thin(self) -> bool:
        """Whether a volume is a thin stack of slices, whose faces cut most stones."""
        depth, *sides = np.multiply(self.scan.shape, self.scan.spacing)
        return bool(depth < _MIN_DEPTH_RATIO * min(sides))

    @property
    def is_pack(self) -> bool:
        """Whether it is known to have no pores but those that it shows."""
        return self.structure is not None and self.structure.report is not None


def open_sources(argument: Any, name: str, kind: InputKind) -> list[Source]:
    """Return the source of the argument `name`, or one per element of a list of slices."""
    is_list = isinstance(argument, list | tuple)
    if is_list and not argument:
        raise ValueError(f"{name} is an empty list. Pass at least one slice.")
    is_list = is_list and not isinstance(argument[0], list | tuple)
    try:
        return [_open_source(each, kind) for each in (argument if is_list else [argument])]
    except (TypeError, ValueError) as error:
        raise type(error)(f"{name}: {error}") from None


def calibrate_sources(
    sources: dict[str, list[Source]], spacing: ArrayLike | None, unit: str | None
) -> dict[str, list[Source]]:
    """Apply `spacing` to the sources that are in pixels, and convert all to one unit."""
    if spacing is not None and not any(map(_is_in_pixels, chain(*sources.values()))):
        raise ValueError(
            f"spacing={spacing!r} applies to images without a pixel size, but reference and other "
            "both have one. Omit spacing."
        )

    def calibrate(source: Source) -> Source:
        sizes = spacing if _is_in_pixels(source) else None
        return replace(source, scan=as_scan(source.scan, sizes, unit, stack=True))

    sources = {name: list(map(calibrate, group)) for name, group in sources.items()}
    units = {each.scan.unit: name for name, group in sources.items() for each in group}
    if PIXEL_UNIT in units and len(units) > 1:
        raise ValueError(
            f"{units.pop(PIXEL_UNIT)} has no pixel size, but is compared with an image in "
            f"{next(iter(units))}. Pass spacing= and unit=, or type the pixel size in Measure."
        )
    spacing, unit = None, next(iter(units))
    return {name: list(map(calibrate, group)) for name, group in sources.items()}


def choose_dimension(sources: dict[str, list[Source]], per_slice: bool | None) -> int:
    """Return 3 to compare volumes, or 2 to compare sections."""
    for name, (source, *others) in sources.items():
        if per_slice is False and (others or not source.is_volume):
            if all(each.scan.ndim == 2 for each in chain(*sources.values())):
                return 2
            raise ValueError(
                f"per_slice=False compares 3D stones, but {name} is not one volume with a known "
                "distance between its slices. Omit per_slice."
            )
        if per_slice or others or not source.is_volume or (per_slice is None and source.is_thin):
            return 2
    return 3


def choose_grid(sources: list[Source], ndim: int) -> Grid:
    """Return the coarsest spacing per axis, or its least multiple within `MAX_REGION_PIXELS`."""
    spacing = np.max([each.scan.spacing[-ndim:] for each in sources], axis=0)
    size = max(prod(each.scan.shape[-ndim:] + each.scan.spacing[-ndim:]) for each in sources)
    factor = ceil((size / spacing.prod() / MAX_REGION_PIXELS) ** (1 / ndim) - 1e-9)
    return Grid(tuple(spacing * max(factor, 1)), sources[0].scan.unit)


def read_regions(sources: list[Source], grid: Grid, check: Callable[[], None]) -> list[Region]:
    """Return the volume or the sections on `grid`. `check` is called between them."""
    regions = []
    for source in sources:
        is_sectioned = source.scan.ndim > grid.ndim
        for region in _read_sections(source) if is_sectioned else [_read_region(source)]:
            check()
            if (region := region.resample(grid)).phases.min() != Phase.OUTSIDE.value:
                regions.append(region.split_pieces() if grid.ndim == 2 else region)
    return regions


def _is_in_pixels(source: Source) -> bool:
    return source.scan.unit == PIXEL_UNIT


def _open_source(source: Any, kind: InputKind) -> Source:
    if get_layer_pair(source) or isinstance(source, Mesostructure):
        structure = as_mesostructure(source)
        return Source(structure.to_scan(), kind, structure)
    scan = as_scan(source, stack=True)
    if not prod(scan.shape):
        raise ValueError(f"The image of shape {scan.shape} is empty.")
    return Source(
        scan, "labels" if hasattr(source, "to_scan") else kind, find_source_structure(scan)
    )


def _read_region(source: Source, specimen: str = "auto") -> Region:
    structure = source.structure or Mesostructure.from_labels(
        source.scan, specimen=specimen, kind=source.kind
    )
    region = Region(
        structure.labels,
        structure.phases,
        structure.wall_mask,
        source.scan.grid,
        structure.periodic,
    )
    if source.is_pack:
        return replace(region, shape_ids=np.r_[0, structure.sources])
    return _check_wall(region)


def _read_sections(source: Source) -> Iterator[Region]:
    """Yield evenly spaced slices. Of a lazy stack, no others are read."""
    scan, candidates = source.scan, np.arange(source.scan.shape[0])
    # A slice without labels is unlabelled or air, so it says nothing about the fractions.
    if source.structure is None and isinstance(scan.data, np.ndarray):
        candidates = candidates[[each.any() for each in scan.data]]
    count = max(MAX_REGION_PIXELS // 2 // prod(scan.shape[1:]), _MIN_SECTION_COUNT)
    count = min(count, _MAX_SECTION_COUNT, len(candidates))
    indices = candidates[(2 * np.arange(count) + 1) * len(candidates) // (2 * count or 1)].tolist()
    if source.structure is not None:
        yield from map(_read_region(source).get_section, indices)
    if source.structure is not None or not indices:
        return

    def select_slices(data: Any) -> Any:
        return np.stack([np.asarray(data[index]) for index in indices])

    # The slices are classified together, since one alone may have too few labels to tell.
    grid = Grid((scan.spacing[1], *scan.spacing[1:]), scan.unit)
    outside = scan.outside and scan.outside.map_sources(select_slices)
    stack = Scan(select_slices(scan.data), grid, periodic=scan.periodic, outside=outside)
    volume = _read_region(replace(source, scan=stack), "auto" if outside else "full")
    sections = [volume.get_section(index) for index in range(count)]
    if outside is None and volume.window.inside is None and not any(scan.periodic):
        section_count = sum(section.split_pieces().labels.max() for section in sections)
        spacing = np.array(grid.spacing[1:])
        air = ~estimate_stack_mask(volume.labels > 0, spacing, section_count)[0]
        volume.phases[:, air] = Phase.OUTSIDE
        wall_mask = np.broadcast_to(air, volume.labels.shape) if air.any() else None
        volume = _check_wall(replace(volume, wall_mask=wall_mask))
    yield from (volume.get_section(index) for index in range(count) if volume.labels[index].any())


def _check_wall(region: Region) -> Region:
    """Treat an estimated outline as a sawn surface if stones fill its rim, unlike a cast one's."""
    if region.wall_mask is None:
        return region
    inside, is_stone = region.phases != Phase.OUTSIDE.value, region.labels > 0
    rim = inside & ndimage.maximum_filter(region.wall_mask, 2 * _RIM_WIDTH + 1)
    is_sawn = is_stone[rim].sum() > _MIN_CUT_RIM_RATIO * is_stone[inside].mean() * rim.sum()
    return replace(region, wall_mask=None) if is_sawn else region
