"""The size of a scan's pores, for the Pack widget's defaults."""

import numpy as np
from scipy import ndimage

from napari_aggregen._core.scan import Scan
from napari_aggregen._core.units import is_length
from napari_aggregen.mesostructure.phases import Phase

_MAX_SLICE_COUNT = 16
_QUANTILES = 0.1, 0.9


def measure_pore_sizes(scan: Scan) -> tuple[float, ...]:
    """Return D10 and D90 of the pores' sections in mm, by area, or () if they are unknown."""
    phases = scan.outside.phases if scan.outside else None
    if phases is None or not is_length(scan.unit):
        return ()
    slices = phases[None] if scan.ndim == 2 else phases
    step = -(-len(slices) // _MAX_SLICE_COUNT)
    masks = (np.asarray(slices[index]) == Phase.PORE for index in range(0, len(slices), step))
    areas = np.concatenate([np.bincount(ndimage.label(mask)[0].ravel())[1:] for mask in masks])
    if not len(areas):
        return ()
    diameters = np.sqrt(4 / np.pi * areas * np.prod(scan.grid.plane.convert("mm").spacing))
    return tuple(np.quantile(diameters, _QUANTILES, weights=areas, method="inverted_cdf").tolist())
