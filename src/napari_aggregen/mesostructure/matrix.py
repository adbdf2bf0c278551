"""The matrix between the stones: its pores and ITZ, and the images of all phases."""

from math import prod

import numpy as np
from numpy.typing import NDArray

from napari_aggregen._core.typing import Integers
from napari_aggregen.descriptors.derived import UNIT_BALL_SIZE
from napari_aggregen.descriptors.runs import find_runs
from napari_aggregen.mesostructure.domain import Domain
from napari_aggregen.mesostructure.grading import fuller
from napari_aggregen.mesostructure.packing import _kernels
from napari_aggregen.mesostructure.packing.implicit_shape import ImplicitShape, sample_rotations
from napari_aggregen.mesostructure.packing.occupancy import OccupancyGrid, pad_to_3d
from napari_aggregen.mesostructure.packing.placement import RANDOM_BUDGET, Packer
from napari_aggregen.mesostructure.packing.plan import plan_stones
from napari_aggregen.mesostructure.phases import Phase
from napari_aggregen.mesostructure.progress import FractionCallback


def place_pores(
    domain: Domain,
    pore_sizes: tuple[float, float],
    porosity: float,
    stone_runs: list[Integers],
    rng: np.random.Generator,
    on_progress: FractionCallback,
) -> list[Integers]:
    """Return the runs of round pores, which touch neither the stones nor each other.

    Pores that fit nowhere between the stones are replaced by smaller ones within `pore_sizes`.
    """
    ndim = domain.ndim
    unit_areas = np.array([UNIT_BALL_SIZE[ndim] / prod(domain.spacing)])
    (min_size, max_size), pixel_count = pore_sizes, round(porosity * domain.pixel_count)
    plan = plan_stones(fuller(min_size, max_size), pixel_count, unit_areas, ndim)
    rotations = sample_rotations(ndim, None, 0, rng)
    packer = Packer(domain, 0, 0, [ImplicitShape.create_ball(ndim)], rotations, rng, on_progress)
    attempt = packer.place_stones(plan, RANDOM_BUDGET, 1, obstacles=stone_runs)
    runs = list(attempt.runs)
    last_max_size = 1.1 * min_size  # a grading needs two different sizes
    while attempt.missing_pixel_count and max_size > last_max_size:
        max_size = max(max_size / 2, last_max_size)
        curve = fuller(min_size, max_size)
        plan = plan_stones(curve, attempt.missing_pixel_count, unit_areas, ndim)
        attempt = packer.place_stones(plan, RANDOM_BUDGET, 1, obstacles=stone_runs + runs)
        runs += attempt.runs
    return runs


def _compute_itz_mask(domain: Domain, stone_runs: list[Integers], itz: float) -> NDArray[np.bool_]:
    """Return the pixels whose centres are at most `itz` from a stone's, with the stones."""
    occupancy = OccupancyGrid(domain, domain.create_itz_footprint(itz), 0)
    for runs in stone_runs:
        occupancy.occupy_runs(runs)
    return occupancy.get_occupied_mask()


def add_itz(phases: NDArray[np.uint8], domain: Domain, itz: float) -> None:
    """Turn the mortar within `itz` of the aggregate into ITZ, in place."""
    runs = find_runs(phases == Phase.AGGREGATE.value, domain.ndim)
    lines = np.repeat(np.arange(len(runs.line_starts) - 1), np.diff(runs.line_starts))
    stone_runs = np.column_stack([*np.divmod(lines, domain.shape[-2]), runs.spans])
    is_near = _compute_itz_mask(domain, [stone_runs], itz)
    phases[is_near & (phases == Phase.MORTAR.value)] = Phase.ITZ


def rasterize_pack(
    domain: Domain, stone_runs: list[Integers], pore_runs: list[Integers], itz: float
) -> tuple[NDArray[np.int32], NDArray[np.uint8]]:
    """Return the label image and the phase map."""
    labels, phases = np.zeros(domain.shape, np.int32), np.zeros(domain.shape, np.uint8)
    if itz:
        phases[_compute_itz_mask(domain, stone_runs, itz)] = Phase.ITZ
    labels_3d, phases_3d = (image.reshape(pad_to_3d(domain.shape, 1)) for image in (labels, phases))
    for label, runs in enumerate(stone_runs, start=1):
        _kernels.fill_runs(labels_3d, runs, label)
        _kernels.fill_runs(phases_3d, runs, Phase.AGGREGATE.value)
    for runs in pore_runs:
        _kernels.fill_runs(phases_3d, runs, Phase.PORE.value)
    phases[..., ~domain.compute_section_mask()] = Phase.OUTSIDE
    return labels, phases
