"""The phases of a mesostructure."""

from enum import IntEnum
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

PHASE_COLORS = "transparent", "#c9c3b6", "#e8710a", "#3fa7ff", "#30343c", "#d6336c"
"""Indexed by phase. For a dict of colours, napari would block the window to compile code."""


class Phase(IntEnum):
    """The values of `Mesostructure.phases`.

    MORTAR is 0, AGGREGATE 1, ITZ 2, PORE 3, OUTSIDE 4 and STEEL 5. OUTSIDE marks the pixels that
    are not part of the specimen, such as the air around a core.
    """

    MORTAR = 0
    AGGREGATE = 1
    ITZ = 2
    PORE = 3
    OUTSIDE = 4
    STEEL = 5


def compute_phase_fractions(phases: NDArray[np.uint8]) -> tuple[dict[str, float], float]:
    """Return the specimen's fraction of each phase that it has, and its fraction of the image."""
    counts = {phase: int(np.count_nonzero(phases == phase.value)) for phase in Phase}
    total = phases.size - counts.pop(Phase.OUTSIDE)
    fractions = {phase.name.lower(): count / total for phase, count in counts.items() if count}
    return fractions, total / phases.size


def create_layer_styles(*, show_outside: bool = True) -> dict[str, dict[str, Any]]:
    """Return the display options of the "phases" and the "stones" Labels layer."""
    features = pd.DataFrame({"index": list(map(int, Phase)), "phase": [p.name for p in Phase]})
    colors = list(PHASE_COLORS)
    if not show_outside:
        colors[Phase.OUTSIDE] = "transparent"
    return {
        "phases": {"colormap": colors, "opacity": 1, "features": features},
        "stones": {"opacity": 0.6},
    }
