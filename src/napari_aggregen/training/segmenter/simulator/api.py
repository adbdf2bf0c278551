"""The entry point of the scan simulator."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from napari_aggregen.segmentation.classical.components import Labels, label_components
from napari_aggregen.training.segmenter.simulator.artefacts import apply_artefacts
from napari_aggregen.training.segmenter.simulator.attenuation import create_attenuation
from napari_aggregen.training.segmenter.simulator.geometry import (
    OVERSAMPLING,
    ScanKind,
    create_geometry,
)
from napari_aggregen.training.segmenter.simulator.layouts import Layout
from napari_aggregen.training.segmenter.simulator.random_fields import Image


@dataclass(frozen=True)
class SimulatedScan:
    """A square slice with its exact segmentation."""

    image: Image
    classes: NDArray[np.uint8]
    """The class of each pixel, as the network numbers them."""
    labels: Labels
    """The connected stone sections, numbered from 1."""


def simulate_scan(
    rng: np.random.Generator,
    layouts: Sequence[Layout],
    side: int,
    stone_size: float,
    kind: ScanKind = "typical",
) -> SimulatedScan:
    """Return a slice of a random concrete in a random scanner.

    Parameters
    ----------
    rng : numpy.random.Generator
        The source of every random choice.
    layouts : sequence of Layout
        The arrangements, from `create_layout`, that supply the stones and the sand.
    side : int
        The number of rows and of columns.
    stone_size : float
        The approximate diameter of a typical stone in pixels, as in `measure_stone_size`.
    kind : {"typical", "plain", "silhouette", "mottled", "porous"}
        A plain scan has uniform phases at a high contrast, and in a silhouette the stones can be
        as dark as air. A mottled one has an uneven mortar. These three often have few stones.
        A porous one has large, angular voids.

    Returns
    -------
    SimulatedScan
        Its grey values have an arbitrary range.
    """
    geometry = create_geometry(rng, layouts, side * OVERSAMPLING, stone_size * OVERSAMPLING, kind)
    image = apply_artefacts(rng, geometry, create_attenuation(rng, geometry, kind))
    pixels = np.s_[::OVERSAMPLING, ::OVERSAMPLING]
    classes, stones = geometry.classes[pixels].copy(), geometry.stones[pixels].copy()
    return SimulatedScan(image, classes, label_components(stones)[0])
