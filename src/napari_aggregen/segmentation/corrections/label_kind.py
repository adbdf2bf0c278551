"""Quick tests of what the values of a label image stand for."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

_SLICE_PAIR_COUNT = 3
_MAX_SAMPLE_SIDE = 512
_MIN_AGREEMENT = 0.6


def is_mask(data: NDArray[np.integer], labels: NDArray[np.integer]) -> bool:
    """Return whether `data` has one non-zero value, and its part `labels` several components."""
    value = 0
    # For labels, the first slice or row with stones usually ends the loop.
    for part in data:
        if len(values := part[part != 0]):
            value = value or values[0]
            if (values != value).any():
                return False
    return bool(ndimage.label(labels)[1] > 1)


def is_labeled_per_slice(volume: Any) -> bool:
    """Return whether overlapping stones of adjacent slices mostly have different labels.

    Only a few slices of `volume`, which may be lazy, are read.
    """
    step = 1 + max(volume.shape[1:]) // _MAX_SAMPLE_SIDE
    pairs = set()
    for index in np.linspace(0, volume.shape[0] - 2, _SLICE_PAIR_COUNT + 2)[1:-1].astype(int):
        sample = np.asarray(volume[index : index + 2, ::step, ::step]).reshape(2, -1)
        pairs |= set(zip(*sample[:, sample.all(axis=0)].tolist(), strict=True))
    continued = {first for first, second in pairs if first == second}
    return len(continued) < _MIN_AGREEMENT * len({first for first, _ in pairs})
