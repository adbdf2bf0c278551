"""The optional last step of `texturize`, which minimises each phase's Gram loss."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from napari_aggregen._core.progress import Progress, track_progress
from napari_aggregen._core.typing import PathLike
from napari_aggregen.texture.collage import SliceDecomposition
from napari_aggregen.texture.losses import LossWeights, Objective, gram_matrices
from napari_aggregen.texture.optimizers import Watch, iterate_lbfgs, run_optimizer
from napari_aggregen.texture.phase_map import Image, PhaseMap
from napari_aggregen.texture.runtime import load_network, run_deterministically, to_array, to_tensor
from napari_aggregen.texture.settings import STYLE_WEIGHT

_STAGE_COUNT = 3
"""Deeper VGG stages have receptive fields that cross outlines, and would add spurious stones."""
_FIRST_STEP_SIZE = 0.003


class GramRefiner:
    """Refines collages with VGG, whose weights it may download. Arguments are as in `stylize`."""

    def __init__(
        self, iterations: int, backbone: PathLike, draft: bool, device: str, progress: Progress
    ) -> None:
        self._iterations = iterations
        self._network = load_network(backbone, _STAGE_COUNT, draft, device, progress)
        self._cached_source: SliceDecomposition | None = None
        self._grams_by_phase: dict[int, list[Tensor]] = {}

    def refine_collage(
        self,
        collage: Image,
        target: PhaseMap,
        source: SliceDecomposition,
        postprocess: Callable[[Image], NDArray[Any]],
        progress: Progress,
        watch: Watch | None,
    ) -> NDArray[Any]:
        """Return `postprocess` of `collage`, optimised towards the Gram matrices of `source`."""
        network, phases = self._network, np.unique(target.phases)

        def optimize(tile_side: int) -> NDArray[Any]:
            initial = to_tensor(collage, network)
            regions = to_tensor(target.phases[..., None] == phases, network)
            objective = Objective(
                network, initial, regions, LossWeights(0, STYLE_WEIGHT), tile_side, target.periodic
            )
            total = self._iterations * len(objective.tiles)
            with track_progress(progress, total, "Refining") as counter:
                objective.targets = self._get_gram_matrices(
                    source, phases.tolist(), tile_side, partial(counter, 0)
                )
                return run_optimizer(
                    partial(
                        iterate_lbfgs, initial, bounded=False, first_step_size=_FIRST_STEP_SIZE
                    ),
                    objective,
                    self._iterations,
                    lambda image: postprocess(to_array(image)),
                    counter,
                    watch,
                )

        return run_deterministically(optimize, network)

    def _get_gram_matrices(
        self,
        source: SliceDecomposition,
        phases: list[int],
        tile_side: int,
        on_tile: Callable[[], None],
    ) -> list[list[Tensor]]:
        if source is not self._cached_source:
            self._cached_source, self._grams_by_phase = source, {}
        cache = self._grams_by_phase
        if missing := [phase for phase in phases if phase not in cache]:
            regions = to_tensor(source.phase_map.phases[..., None] == missing, self._network)
            unshaded = to_tensor(source.unshaded, self._network)
            grams = gram_matrices(self._network, unshaded, regions, tile_side, on_tile)
            cache.update(zip(missing, grams, strict=True))
        return [cache[phase] for phase in phases]
