"""The image of `texturize`: a collage of patches of the real slice.

A slice is modelled as the sum of shading, a level per phase and per stone under the scanner's
blur, a halo along the stones' outlines, and detail.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from napari_aggregen.mesostructure.phases import Phase
from napari_aggregen.segmentation.classical.components import Mask, label_components
from napari_aggregen.texture.layouts import UNUSED_PHASE
from napari_aggregen.texture.phase_map import (
    Image,
    PhaseMap,
    compute_group_means,
    get_sampling_step,
    sample_smooth_noise,
)
from napari_aggregen.texture.shading import ShadingModel
from napari_aggregen.texture.whitening import WhiteningFilter

_BLUR_SIGMAS = 0.0, 0.5, 0.8, 1.2, 1.8, 2.7, 4.0
_MAX_PATCH_FRACTION = 1 / 5
"""The side of the largest patch, as a fraction of the real slice's longer side."""
_ROUNDS_PER_HALVING = 8
_CANDIDATE_COUNT = 8
"""The number of random positions per patch. The best fit is used, which gives fewer seams."""
_WARP_SIGMA = 5.0
"""The width in pixels of the warp of the patches' edges."""
_STRIP_HEIGHT, _STRIP_MARGIN = 64, 8
"""In pixels, for the strips of a large slice from which its blur is estimated."""
_PLACEMENT_ATTEMPTS = 30
_HALO_PRIOR_COUNT = 50
"""The pixel count of a distance bin at which its halo is halved."""


class SliceDecomposition:
    """The real slice, separated into shading, levels, blur, halo and whitened detail.

    `on_step` is called between the steps of the analysis, and may raise to cancel.
    """

    def __init__(self, image: Image, phase_map: PhaseMap, on_step: Callable[[], None]) -> None:
        self.phase_map, self.shading = phase_map, ShadingModel(image, phase_map)
        self.unshaded: Image = image - self.shading.measured_field
        on_step()
        # Pixels next to an outline mix the intensities of two phases.
        self._interior = ndimage.morphological_gradient(phase_map.phases, 5) == 0
        self._levels = _estimate_levels(self.unshaded, phase_map, self._interior)
        on_step()
        is_used = (phase_map.phases != UNUSED_PHASE)[..., None]
        levels = np.where(is_used, self._levels[phase_map.region_ids], self.unshaded)
        self._blur_sigma = _estimate_blur_sigma(self.unshaded, levels, is_used, phase_map)
        self._detail = self.unshaded - phase_map.blur_image(levels, self._blur_sigma)
        on_step()
        bins, solid = phase_map.distance_bins, phase_map.solid_mask[..., 0]
        self._halo = _estimate_halo(self._detail, bins, solid, self._interior)
        self._detail -= self._halo[bins] * phase_map.solid_mask
        on_step()
        self._whitening = WhiteningFilter(self._detail, solid & self._interior)
        self._whitened = self._whitening.apply(self._detail)

    def create_collage(
        self, target: PhaseMap, rng: np.random.Generator, on_phase: Callable[[], None]
    ) -> Image:
        """Return an unshaded image of `target`. Each stone gets a random real stone's level."""
        real_phases, levels = self.phase_map.phases, self._levels[: UNUSED_PHASE + 1]
        if (real_stones := real_phases == Phase.AGGREGATE).any():
            source_ids = rng.choice(self.phase_map.region_ids[real_stones], target.stones.max())
            levels = np.concatenate([levels, self._levels[source_ids]])
        image = target.blur_image(levels[target.region_ids], self._blur_sigma)
        image += self._halo[target.distance_bins] * target.solid_mask
        whitened = np.zeros_like(image)
        for phase in np.unique(target.phases):
            real_mask, mask = real_phases == phase, target.phases == phase
            inclusions = _find_inclusions(self._detail, real_mask)
            source = real_mask & self._interior & ~inclusions
            source = source if source.sum() > real_mask.sum() / 4 else real_mask
            whitened[mask] = self._whitened[_assign_patches(mask, source, rng)]
            area_ratio = mask.sum() / real_mask.sum()
            _scatter_inclusions(self._whitened, inclusions, whitened, mask, area_ratio, rng)
            on_phase()
        return image + self._whitening.invert(whitened, target.periodic)


def _estimate_blur_sigma(image: Image, levels: Image, is_used: Mask, phase_map: PhaseMap) -> float:
    """Return the sigma under which `levels` best fits `image`. A large one is sampled in strips."""
    if (step := get_sampling_step(image.shape)) > 1:
        strips, offsets = np.divmod(np.arange(len(image)), _STRIP_HEIGHT)
        rows = strips % step == 0
        is_inner = (offsets >= _STRIP_MARGIN) & (offsets < _STRIP_HEIGHT - _STRIP_MARGIN)
        image, levels = image[rows], levels[rows]
        is_used = is_used[rows] & is_inner[rows, None, None]
    return min(
        _BLUR_SIGMAS,
        key=lambda sigma: np.square(image - phase_map.blur_image(levels, sigma)).sum(where=is_used),
    )


def _estimate_halo(residual: Image, bins: NDArray[np.uint8], solid: Mask, interior: Mask) -> Image:
    """Return the mean residual per distance bin, shrunk towards 0 if the bin has few pixels."""
    # Unlabelled pores would dominate the few pixels that are far from any stone.
    is_sample = solid & ~(_find_inclusions(residual, solid) & interior) if solid.any() else solid
    halo = compute_group_means(residual, bins, is_sample)
    counts = np.bincount(bins[is_sample], minlength=len(halo)).astype(np.float32)[:, None]
    return halo * counts / (counts + _HALO_PRIOR_COUNT)


def _find_inclusions(detail: Image, mask: Mask) -> Mask:
    """Return the unlabelled pores and dense grains in `mask`, which patch edges would cut."""
    magnitude = np.abs(detail.mean(2))
    threshold = max(6 * np.median(magnitude[mask]), 2 * np.sqrt(np.square(magnitude[mask]).mean()))
    return mask & ndimage.binary_dilation(mask & (magnitude > threshold), iterations=3)


def _scatter_inclusions(
    source: Image,
    inclusions: Mask,
    target: Image,
    mask: Mask,
    mean_copy_count: float,
    rng: np.random.Generator,
) -> None:
    """Copy each inclusion of `source` into `mask` of `target`, where most of its pixels fit."""
    positions, is_free = np.argwhere(mask), mask.copy()
    for pixels in ndimage.value_indices(label_components(inclusions)[0], ignore_value=0).values():
        offsets = np.transpose(pixels) - np.mean(pixels, 1).astype(int)
        for _ in range(int(mean_copy_count + rng.random())):
            # `rng.choice` would copy all of `positions`, which is not contiguous.
            centers = positions[rng.integers(len(positions), size=_PLACEMENT_ATTEMPTS)][:, None]
            candidates = (centers + rng.choice([-1, 1]) * offsets) % mask.shape
            best = candidates[is_free[candidates[..., 0], candidates[..., 1]].sum(1).argmax()]
            fits = is_free[tuple(best.T)]
            indices = tuple(best[fits].T)
            target[indices], is_free[indices] = source[pixels][fits], False


def _assign_patches(
    mask: Mask, source: Mask, rng: np.random.Generator
) -> tuple[NDArray[np.intp], ...]:
    """Return the index of a `source` pixel for each pixel of `mask`, in contiguous patches.

    Each cell of a warped grid is mapped to a random position, and its pixels that fall in `source`
    are assigned. The rest are retried with smaller cells. A cell's pivot always falls in `source`.
    """
    anchors, pixels = np.flatnonzero(source), np.argwhere(mask)
    assigned, pending = np.empty_like(pixels), np.arange(len(pixels))
    noise = [sample_smooth_noise(mask.shape, _WARP_SIGMA, rng)[mask] for _ in range(2)]
    warp = np.transpose(noise) * _WARP_SIGMA
    side = _MAX_PATCH_FRACTION * max(source.shape)
    while len(pending):
        # A cyclic shift of the grid avoids seams at the edges of a periodic image.
        shifted = (pixels[pending] + rng.integers(mask.shape)) % mask.shape
        warped = shifted + warp[pending] * min(side / _WARP_SIGMA / 4, 1)
        grid = (warped // max(side, 1)).astype(int)
        cells, cell_indices = np.unique(grid @ [2 * mask.shape[1], 1], return_inverse=True)
        pivots, order = np.empty((len(cells), 2), np.intp), rng.permutation(len(pending))
        pivots[cell_indices[order]] = shifted[order]
        # A rotation by 180° preserves the texture's orientation; a reflection would not.
        signs = rng.choice([-1, 1], (len(cells), 1))
        offsets = signs[cell_indices] * (shifted - pivots[cell_indices])
        candidates = np.unravel_index(
            rng.choice(anchors, (_CANDIDATE_COUNT, len(cells))), source.shape
        )
        probes = order[: len(order) // _CANDIDATE_COUNT]
        origins = _select_origins(
            np.stack(candidates, -1), cell_indices[probes], offsets[probes], source
        )
        mapped = origins[cell_indices] + offsets
        is_inside = _is_in_mask(mapped, source)
        assigned[pending[is_inside]], pending = mapped[is_inside], pending[~is_inside]
        side /= 2 ** (1 / _ROUNDS_PER_HALVING)
    return tuple(assigned.T)


def _select_origins(
    candidates: NDArray[np.intp], cells: NDArray[np.intp], offsets: NDArray[np.intp], source: Mask
) -> NDArray[np.intp]:
    """Return each cell's candidate origin that maps the most of its `offsets` into `source`.

    `candidates` has shape (candidates, cells, 2), and `cells` gives the cell of each offset.
    """
    cell_count = candidates.shape[1]
    fit_counts = [
        np.bincount(cells, _is_in_mask(origins[cells] + offsets, source), cell_count)
        for origins in candidates
    ]
    return candidates[np.argmax(fit_counts, 0), np.arange(cell_count)]


def _is_in_mask(points: NDArray[np.intp], mask: Mask) -> Mask:
    """Return whether each (row, column) is a pixel of `mask`. It may be out of bounds."""
    rows, columns = points.T
    is_in_bounds = (rows >= 0) & (rows < mask.shape[0]) & (columns >= 0) & (columns < mask.shape[1])
    return is_in_bounds & mask.take(rows * mask.shape[1] + columns, mode="clip")


def _estimate_levels(unshaded: Image, phase_map: PhaseMap, interior: Mask) -> Image:
    """Return a robust mean per region id, which down-weights outlines, pores and dense grains."""
    weights, region_ids = interior + np.float32(0.05), phase_map.region_ids.astype(np.intp)
    estimate = compute_group_means(unshaded, phase_map.phases, weights)[phase_map.phases]
    for _ in range(3):
        residuals = np.abs(unshaded - estimate).mean(2)
        robust_weights = weights / (1 + np.square(residuals / (3 * residuals.mean() + 1e-9)) ** 2)
        levels = compute_group_means(unshaded, region_ids, robust_weights)
        estimate = levels.take(region_ids, 0)
    return levels
