"""The background jobs of the Correct widget. Modules that load numba are imported on use."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_aggregen._core.scan import Scan
from napari_aggregen.mesostructure.phases import Phase
from napari_aggregen.plugin.jobs.runner import ProgressCallback
from napari_aggregen.plugin.state.label_editor import get_view_array
from napari_aggregen.segmentation.corrections import merge
from napari_aggregen.segmentation.corrections.correction import Box, Correction, LabelImage, Mask
from napari_aggregen.segmentation.corrections.label_kind import is_mask
from napari_aggregen.segmentation.corrections.stroke import Stroke, pick_stone

Data = NDArray[np.integer]
"""All pixels of the layer."""


@dataclass(frozen=True)
class Target:
    """The slice, stack or volume that a tool corrects."""

    scan: Scan
    """Supplies the view of the layer, the spacing, the periodic axes and the outside."""
    phases: Any = None
    """The data of the phases layer, for the stones of a mesostructure."""

    def read_image(self, data: Data) -> LabelImage:
        """Return the part of `data` to correct."""
        spacing = np.array(self.scan.spacing)
        return LabelImage(
            get_view_array(data, self.scan.placement.layer),
            np.nan_to_num(spacing, nan=spacing[-1]),
            int(data.max()),
            self.scan.periodic,
            self._read_blocked_mask,
        )

    def read_stones(self, data: Data) -> LabelImage:
        """Return `read_image`, but refuse a mask, in which one value stands for all stones."""
        image = self.read_image(data)
        if self.phases is None and is_mask(data, image.labels):
            raise ValueError(
                "The layer is a mask: all stones have one value. Press Relabel all first, or "
                "run Separate."
            )
        return image

    def _read_blocked_mask(self, box: Box) -> Mask:
        if self.phases is None:
            return self.scan.outside[box].read() if self.scan.outside else np.array(False)
        phases = get_view_array(self.phases, self.scan.placement.layer)[box]
        return np.isin(phases, [Phase.PORE, Phase.OUTSIDE, Phase.STEEL])


def run_split(target: Target, stroke: Stroke, data: Data, _: ProgressCallback) -> Correction:
    """Split the stone under a line."""
    from napari_aggregen.segmentation.corrections.split import split_stone

    return split_stone(target.read_stones(data), stroke)


def run_merge(
    target: Target, label: int, stroke: Stroke, data: Data, _: ProgressCallback
) -> Correction:
    """Merge the stone under a click into the stone `label`."""
    image = target.read_stones(data)
    return merge.merge_stones(image, label, pick_stone(image.labels, stroke)[0])


def run_delete(target: Target, stroke: Stroke, data: Data, _: ProgressCallback) -> Correction:
    """Delete the stone under a click."""
    image = target.read_stones(data)
    return merge.delete_stone(image, pick_stone(image.labels, stroke)[0])


def run_add(
    target: Target, scan: Scan, stroke: Stroke, data: Data, progress: ProgressCallback
) -> Correction:
    """Add the stone that `scan` shows under a click."""
    from napari_aggregen.segmentation.corrections.growing import add_stone

    return add_stone(target.read_stones(data), scan.data, stroke, progress)


def run_relabel(target: Target, stroke: Stroke, data: Data, _: ProgressCallback) -> Correction:
    """Relabel the pieces of the label under a click."""
    from napari_aggregen.segmentation.corrections.pieces import relabel_pieces

    image = target.read_stones(data)
    return relabel_pieces(image, pick_stone(image.labels, stroke)[0])


def run_relabel_all(target: Target, per_slice: bool, data: Data, _: ProgressCallback) -> Correction:
    """Relabel the pieces of every label."""
    from napari_aggregen.segmentation.corrections.pieces import relabel_pieces

    return relabel_pieces(target.read_image(data), per_slice=per_slice)
