"""Computes corrections in the background, and writes them to a Labels layer's own history."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from napari.layers import Labels
from numpy.typing import NDArray
from qtpy.QtCore import QObject, Signal

from napari_aggregen._core.calibrated import attach_calibration, get_calibration
from napari_aggregen._core.placement import LayerView
from napari_aggregen._core.scan import MAX_IMAGE_PIXELS
from napari_aggregen.plugin.jobs.runner import JobRunner, ProgressCallback
from napari_aggregen.plugin.state.mesostructure_layers import (
    find_phases_layer,
    get_layer_role,
    update_pair_image,
)
from napari_aggregen.segmentation.corrections.correction import Correction, compute_required_dtype

ComputeCorrection = Callable[[NDArray[np.integer], ProgressCallback], Correction]
"""Takes all pixels of the layer, and returns a correction of its `LayerView`."""


@dataclass(frozen=True)
class _Edit:
    """A correction in the axes of its layer."""

    source: Any
    """The layer's data when the job started."""
    data: NDArray[np.integer]
    """`source`, or a copy that is writable and wide enough."""
    indices: tuple[NDArray[np.int32], ...]
    values: NDArray[np.integer]
    description: str


class LabelEditor(QObject):
    """Applies corrections in the order of their submission, each as one step of undo."""

    applied = Signal(str)
    """Carries the description of a correction."""
    failed = Signal(str)

    def __init__(self, viewer: Any, parent: QObject) -> None:
        super().__init__(parent)
        self._viewer = viewer
        self.runner = JobRunner(self, needs_torch=False)
        self._queue: deque[tuple[Any, LayerView, ComputeCorrection]] = deque()
        self.runner.failed.connect(self._on_failure)
        self.runner.stopped.connect(self._discard_queue)

    def submit(self, layer: Any, view: LayerView, compute: ComputeCorrection) -> None:
        """Queue a correction of the part `view` of `layer`."""
        if reason := get_read_only_reason(layer):
            self.failed.emit(reason)
            return
        self._queue.append((layer, view, compute))
        if not self.runner.busy:
            self._start_next_job()

    def activate_layer(self, layer: Any) -> None:
        """Show `layer`, and select it, since Ctrl+Z applies to the selected layer."""
        # A phases layer would still show the stones as they were.
        if (phases := find_phases_layer(self._viewer, layer)) is not None and phases.visible:
            phases.visible = False
        if not layer.visible:
            layer.visible = True
        self._viewer.layers.selection.active = layer

    def step_history(self, layer: Any, *, is_undo: bool) -> bool:
        """Undo or redo the last correction or brush stroke. Return whether there was one."""
        last_step = _get_last_step(layer)
        self.activate_layer(layer)  # a hidden layer emits no event on undo
        (layer.undo if is_undo else layer.redo)()
        return last_step is not _get_last_step(layer)

    def _start_next_job(self) -> None:
        if self._queue:
            layer, view, compute = self._queue.popleft()
            task = partial(_compute_edit, layer.data, view, compute)
            self.runner.submit(task, partial(self._apply_edit, layer, _get_last_step(layer)))

    def _discard_queue(self) -> None:
        self._queue.clear()

    def _on_failure(self, message: str) -> None:
        self.failed.emit(message)
        self._start_next_job()

    def _apply_edit(self, layer: Any, last_step: Any, edit: _Edit) -> None:
        is_modified = last_step is not _get_last_step(layer)
        if is_modified or layer.data is not edit.source or layer not in self._viewer.layers:
            self._on_failure(f"{layer.name!r} changed during the correction, which was discarded.")
            return
        self.activate_layer(layer)
        if edit.data is not edit.source:
            layer.data = edit.data
            layer.set_view_slice()  # `data_setitem` casts to the dtype of the current slice
            update_pair_image(layer)
        layer.data_setitem(edit.indices, edit.values)
        self.applied.emit(edit.description)
        self._start_next_job()


def get_read_only_reason(layer: Any) -> str:
    """Return why `layer` cannot be corrected, or an empty string."""
    if not isinstance(layer, Labels):
        return "Only a Labels layer can be corrected. Run Separate first."
    if get_layer_role(layer) == "phases":
        return f"{layer.name!r} holds phases. Select its stones layer."
    if layer.multiscale or not layer.editable:
        return f"{layer.name!r} is multiscale or locked, so napari cannot edit it. Run Separate."
    if not _is_writable(layer.data) and layer.data.size > MAX_IMAGE_PIXELS:
        return (
            f"{layer.name!r} exceeds the limit of {MAX_IMAGE_PIXELS:,} pixels in memory. Crop it."
        )
    return ""


def get_view_array(data: NDArray[Any], view: LayerView) -> NDArray[Any]:
    """Return the part `view` of a layer's `data`, in the order of `view.axes`, without a copy."""
    index = tuple(slice(None) if position is None else position for position in view.index)
    return data[index].transpose(np.argsort(np.argsort(view.axes)))


def _get_last_step(layer: Any) -> Any:
    """Return the newest item of the layer's undo history, or None. Compare it by identity."""
    # Undo emits no event of its own, and napari has no public access to the history.
    return layer._undo_history[-1] if layer._undo_history else None


def _is_writable(data: Any) -> bool:
    """Test for an array in memory. A file must not change, and a bool array holds no labels."""
    if not isinstance(data, np.ndarray) or not (data.flags.writeable and data.dtype.isnative):
        return False
    while isinstance(data, np.ndarray):
        if isinstance(data, np.memmap) or data.dtype == bool:
            return False
        data = data.base
    return True


def _compute_edit(
    source: Any, view: LayerView, compute: ComputeCorrection, progress: ProgressCallback
) -> _Edit:
    data = source
    if not _is_writable(source):
        data = np.array(source, np.dtype(source.dtype).newbyteorder("="))
        data = attach_calibration(data, get_calibration(source))
    correction = compute(np.asarray(data), progress)
    dtype = compute_required_dtype(data.dtype, int(correction.values.max()))
    if dtype != data.dtype:
        data = data.astype(dtype)
    columns = dict(zip(view.axes, correction.pixels.T, strict=True))
    indices = tuple(
        np.full(len(correction.values), columns.get(axis, index), np.int32)
        for axis, index in enumerate(view.index)
    )
    return _Edit(source, data, indices, correction.values.astype(dtype), correction.description)
