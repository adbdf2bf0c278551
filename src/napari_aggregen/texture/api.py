"""`texturize`: gives each phase of a label image the texture of that phase in a real slice."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from napari_aggregen._core.calibrated import attach_calibration
from napari_aggregen._core.progress import Progress
from napari_aggregen._core.typing import PathLike
from napari_aggregen.texture.layouts import LayoutKind, read_layout
from napari_aggregen.texture.optimizers import Watch
from napari_aggregen.texture.synthesizer import TextureSynthesizer


def texturize(
    labels: Any,
    scan: Any,
    scan_labels: Any,
    *,
    spacing: ArrayLike | None = None,
    scan_spacing: ArrayLike | None = None,
    unit: str | None = None,
    kind: LayoutKind = "auto",
    scan_kind: LayoutKind = "auto",
    iterations: int | None = None,
    backbone: PathLike | None = None,
    draft: bool = False,
    device: str = "auto",
    seed: int | None = 0,
    progress: Progress = True,
    watch: Watch | None = None,
) -> NDArray[Any]:
    """Synthesise a scan of generated concrete, with each phase textured after a real slice.

    If the real slice lacks a phase, the ITZ takes the texture of mortar, and pores and outside air
    take each other's; failing that, outside air gets the slice's lowest value, and steel its
    highest. Any other missing phase is an error. If neither `labels` nor `scan_labels` has pores,
    those of the real slice count as mortar and appear in it, unlabelled.

    Parameters
    ----------
    labels : Mesostructure, array or layer, 2D
        The labels, mask or phases to texture, up to 2²⁵ pixels. A periodic mesostructure gives a
        periodic image. For a volume, pass one slice. Either layer of a mesostructure gives its
        phases, with the painting on both layers.
    scan : array or layer, 2D
        A real slice, grey or RGB.
    scan_labels : Mesostructure, array or layer, 2D
        The stones or phases of `scan`. Stones that it omits are detected and not counted as
        mortar; sand is. A mesostructure or a phase map gives the pores, steel and outside. For
        stones alone, the air and any burnt-in text are detected.
    spacing, scan_spacing, unit : optional
        The pixel sizes of `labels` and `scan`, if they carry none, and their unit, such as "mm".
        The slice is resampled to the pixel size of `labels`. Both sizes must be known, or neither,
        in which case they are assumed equal.
    kind, scan_kind : {"auto", "labels", "mask", "phases"}
        How to interpret `labels` and `scan_labels`: as in `measure`, or as the values of `Phase`.
    iterations : int, optional
        The number of L-BFGS iterations that refine the collage on the Gram loss of VGG. The
        default is 0, which needs no network, or 10 if `backbone` or `draft` is given.
    seed : int or None
        Seeds the collage and the shading.
    backbone, draft, device, watch
        As in `stylize`. They apply to the refinement, whose default `backbone` is "vgg16".
    progress
        As in `stylize`.

    Returns
    -------
    ndarray, shape (rows, columns) or (rows, columns, 3)
        With the size of `labels`, and the dtype and value range of `scan`.
    """
    target = read_layout(labels, kind, spacing, unit)
    synthesizer = TextureSynthesizer(scan, scan_labels, scan_spacing, unit, scan_kind)
    synthesizer.check_target(target)
    synthesizer.configure_refinement(iterations, backbone, draft, device, progress)
    image = synthesizer.synthesize_image(target, np.random.default_rng(seed), progress, watch)
    return attach_calibration(image, target.scan.calibration) if image.ndim == 2 else image
