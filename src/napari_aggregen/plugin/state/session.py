"""The descriptor table that the widgets of one viewer share."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

import numpy as np
from numpy.typing import NDArray
from qtpy.QtCore import QObject, QTimer, Signal

from napari_aggregen._core.grid import Grid
from napari_aggregen._core.scan import IS_PHASES_KEY, Scan
from napari_aggregen.descriptors.labeling import LabelKind
from napari_aggregen.plugin.jobs.calls import BoundValue, Call, build_scan_call
from napari_aggregen.plugin.jobs.runner import JobRunner
from napari_aggregen.plugin.state.calibration import assign_grid
from napari_aggregen.plugin.state.edits import EditStore
from napari_aggregen.plugin.state.layer_tracker import DEBOUNCE_MS, LayerTracker
from napari_aggregen.plugin.state.materials import MaterialStore
from napari_aggregen.plugin.state.measurement import Measurement
from napari_aggregen.plugin.state.selection import Selection
from napari_aggregen.plugin.state.slicing import Extent, has_multiple_slices
from napari_aggregen.plugin.state.state_store import State, get_state_store
from napari_aggregen.plugin.state.stone_filter import StoneFilter

_MEASURING_MESSAGE = "Measuring…"
_NO_LAYER_MESSAGE = "Select a Labels layer or a mask, or try File > Open Sample > Aggregen."
_sessions: WeakValueDictionary[int, "Session"] = WeakValueDictionary()


class Session(QObject):
    """Measures the tracked layer again whenever it changes, while any widget is open.

    One job computes the moments, and a second one the slower shape indices of the same pixels.
    """

    table_changed = Signal()
    """The table or the filter changed."""
    generated_table_changed = Signal()
    waiting_changed = Signal(bool)
    """Carries whether any action of `run_when_current` is pending."""
    actions_discarded = Signal(str)
    """Carries the reason why the pending actions will not run."""

    @classmethod
    def acquire(cls, viewer: Any) -> "Session":
        """Return the viewer's session. Each call must be paired with one of `release`."""
        session = _sessions.get(id(viewer)) or _sessions.setdefault(id(viewer), cls(viewer))
        session._reference_count += 1
        return session

    def __init__(self, viewer: Any) -> None:
        super().__init__()
        self.viewer = viewer
        self.tracker = LayerTracker(viewer, self)
        self.selection = Selection(viewer, self.tracker, self)
        self.edits = EditStore(self.tracker)
        self.materials = MaterialStore(self)
        self.runner = JobRunner(self, needs_torch=False)
        self.index_runner = JobRunner(self, needs_torch=False)
        self.index_error = ""
        """Why the job of the shape indices failed for `measurement`."""
        self.filter = StoneFilter()
        self.kind: LabelKind = "auto"
        self.scan: Scan | None = None
        self.measurement: Measurement | None = None
        self.unavailable_reason = ""
        """Why `measurement` is None."""
        self.generated_table: BoundValue | None = None
        """The table of the stones that Generate made last."""
        self._extent: Extent = "slice"
        self._layer_extents: WeakKeyDictionary[Any, Extent] = WeakKeyDictionary()
        self._reference_count = 0
        self._restored_table: State = {}
        """The stored table of a layer, until that layer has been measured again."""
        self._pending_actions: list[Callable[[], None]] = []
        self._timer = QTimer(self, singleShot=True, interval=DEBOUNCE_MS, timeout=self._measure)
        self.tracker.layer_switched.connect(self._on_layer_switched)
        self.tracker.layer_modified.connect(self._schedule_measurement)
        self.tracker.view_changed.connect(self._on_view_changed)
        self.runner.failed.connect(self._on_failure)
        self.index_runner.failed.connect(self._on_index_failure)
        for runner in (self.runner, self.index_runner):
            runner.busy_changed.connect(self._run_pending_actions)
        self.reload_layer()
        get_state_store(viewer).attach(self)

    def get_state(self) -> State:
        """Return the filter, the edits, the materials and the tables."""
        state = {
            "tracker": self.tracker.get_selection(),
            "filter": self.filter,
            "kind": self.kind,
            "extent": self._extent,
            "layer_extents": dict(self._layer_extents),
            "edits": self.edits.get_all_edits(),
            "materials": (dict(self.materials.values), self.materials.plane),
            **self._restored_table,
        }
        if self.generated_table is not None:
            state["generated_table"] = self.generated_table
        if (measurement := self.measurement) is not None:
            state["loaded_table"] = measurement if measurement.is_from_file else None
            state["table"] = measurement.base_table, measurement.indices, self.selection.key
        return state

    def set_state(self, state: State) -> None:
        """Restore a result of `get_state`. A layer's moments are measured again, for its pixels."""
        self.filter, self.kind = state.get("filter", self.filter), state.get("kind", self.kind)
        self._extent = state.get("extent", self._extent)
        self._layer_extents.update(state.get("layer_extents", {}))
        self.edits.add_edits(state.get("edits", {}))
        if "materials" in state:
            values, plane = state["materials"]
            self.materials.values = dict(values)
            self.materials.set_plane(plane)
        if "generated_table" in state:
            self.set_generated_table(state["generated_table"])
        if "tracker" in state:
            self.tracker.restore_selection(*state["tracker"])
        self._restored_table = {"table": state["table"]} if "table" in state else {}
        if (measurement := state.get("loaded_table")) is not None:
            self.set_loaded_table(measurement)
            self._apply_restored_table(measurement)

    def release(self) -> None:
        """Drop one reference. The last one disconnects the session from the viewer."""
        self._reference_count -= 1
        if not self._reference_count:
            del _sessions[id(self.viewer)]
            get_state_store(self.viewer).detach(self)
            self.tracker.close()
            self._timer.stop()
            self._pending_actions.clear()
            self.runner.close()
            self.index_runner.close()
            self.unavailable_reason = _NO_LAYER_MESSAGE
            self.selection.close()

    @property
    def extent(self) -> Extent:
        """The extent that is measured, which is "slice" for a 2D layer."""
        return self._extent if self.has_multiple_slices else "slice"

    @property
    def has_multiple_slices(self) -> bool:
        """Whether the tracked layer is a stack or a volume."""
        return self.tracker.layer is not None and has_multiple_slices(self.tracker.layer)

    @property
    def is_from_file(self) -> bool:
        """Whether a loaded table replaces that of the layer."""
        return self.measurement is not None and self.measurement.is_from_file

    @property
    def is_measuring(self) -> bool:
        """Whether the job of the moments is scheduled or running, so that the rows may change."""
        return self._timer.isActive() or self.runner.busy

    @property
    def is_current(self) -> bool:
        """Whether neither the moments nor the shape indices are being measured."""
        return not (self.is_measuring or self.index_runner.busy)

    @property
    def needs_indices(self) -> bool:
        """Whether the table lacks its shape indices, and their job has not failed."""
        return bool(self.measurement and self.measurement.lacks_indices and not self.index_error)

    @property
    def is_initializing(self) -> bool:
        """Whether the first table of a newly tracked layer is pending."""
        return self.unavailable_reason == _MEASURING_MESSAGE

    def run_when_current(self, action: Callable[[], None]) -> None:
        """Run `action` once the table is up to date and has its shape indices.

        A cancelled job of the indices is restarted, since `generate` uses two of them.
        """
        if action not in self._pending_actions:
            self._pending_actions.append(action)
        if self.is_current:
            self.measure_indices()
        self._run_pending_actions()

    def measure_indices(self) -> None:
        """Start the job of the shape indices, unless it is running or not needed."""
        if self.measurement is not None and self.needs_indices and not self.index_runner.busy:
            self.index_runner.submit(self.measurement.measure_indices, self._on_indices_measured)

    def cancel_indices(self) -> None:
        """Stop the job of the shape indices, and discard the actions that wait for it."""
        self._discard_pending_actions("Cancelled.")
        self.index_runner.cancel()

    def get_filtered_rows(self) -> NDArray[np.intp]:
        """Return the indices of the rows that pass the filter."""
        if self.measurement is None:
            return np.zeros(0, np.intp)
        return np.flatnonzero(self.filter.compute_mask(self.measurement.table))

    def get_filtered_table(self, *, filtered: bool = True) -> BoundValue:
        """Return the rows that pass the filter (all, without `filtered`) and their code."""
        measurement = self.measurement
        if measurement is None:
            raise ValueError(f"No stones are measured. {self.unavailable_reason}")
        if measurement.path is None and self.scan is not None:
            options = {"kind": self.kind, "per_slice": self.extent == "stack"}
            code = str(build_scan_call("measure", self.scan, **options))
            if not measurement.lacks_indices:
                # Unlike `merge`, `assign` keeps the table's placement.
                indices = build_scan_call("measure_shape_indices", self.scan, **options)
                code += f".assign(**{indices})"
        else:
            code = str(Call("read_table", measurement.path))
        if filtered and (query := self.filter.format_query(measurement.table)):
            table = measurement.table.iloc[self.get_filtered_rows()]
            return BoundValue(table, f"{code}.query({query!r})")
        return BoundValue(measurement.table, code)

    def set_generated_table(self, table: BoundValue) -> None:
        """Publish the stones that Generate made to the other widgets."""
        self.generated_table = table
        self.generated_table_changed.emit()

    def set_filter(self, stone_filter: StoneFilter) -> None:
        """Set the filter of all widgets."""
        self.filter = stone_filter
        self.table_changed.emit()

    def set_kind(self, kind: LabelKind) -> None:
        """Read the layer as labels, as a mask, or as whichever is detected."""
        self.kind = kind
        self._schedule_measurement()

    def set_grid(self, grid: Grid) -> None:
        """Assign a pixel size to the tracked layer."""
        if self.scan is not None:
            self.scan = replace(self.scan, grid=grid)
            assign_grid(self.tracker.layer, self.scan, grid)

    def set_extent(self, extent: Extent) -> None:
        """Set the extent of the tracked layer, and the default for layers that have none set."""
        if self.tracker.layer is not None:
            self._layer_extents[self.tracker.layer] = extent
        if extent != self._extent:
            self._extent = extent
            self.reload_layer()

    def reload_layer(self) -> None:
        """Discard the table, and measure the tracked layer."""
        self._timer.start()
        self.runner.cancel()
        self.scan = None
        self._set_measurement(None, _MEASURING_MESSAGE, keep_stone=False)

    def set_loaded_table(self, measurement: Measurement) -> None:
        """Replace the layer's table with one from a file."""
        self._timer.stop()
        self._set_measurement(measurement, keep_stone=False)
        self.runner.cancel()

    def _on_layer_switched(self) -> None:
        if self.index_runner.busy and not self.is_measuring:
            self._discard_pending_actions("Cancelled, because another layer was selected.")
        if self.tracker.layer is not None:
            self._extent = self._layer_extents.get(self.tracker.layer, self._extent)
        self.reload_layer()

    def _schedule_measurement(self) -> None:
        if not self._timer.isActive() and not self.is_from_file:
            self._timer.start()
        if self.measurement is not None and self.measurement.runs is None:
            self.index_runner.cancel()  # without `runs`, it reads the layer that is being modified

    def _on_view_changed(self) -> None:
        if self.viewer.dims.ndisplay == 3 and self.has_multiple_slices and self._extent == "slice":
            self._extent = self._layer_extents[self.tracker.layer] = "volume"
            if not self.is_from_file:
                self.reload_layer()
        elif self.extent == "slice" or self.scan is None:
            self._schedule_measurement()
        else:
            # A slider step does not change a stack's table, but reordering the axes does.
            scans = self.tracker.read_available_scans(self.extent)
            if [scan.placement for scan in scans] != [self.scan.placement]:
                self._schedule_measurement()

    def _measure(self) -> None:
        try:
            if self.tracker.layer is None:
                raise ValueError(_NO_LAYER_MESSAGE)
            self.scan = self.tracker.read_scan(self.extent)
        except ValueError as error:
            self.scan = None
            self._set_measurement(None, str(error))
            self.runner.cancel()
        else:
            task = partial(Measurement.from_scan, self.scan, self.kind, self.extent == "stack")
            self.runner.submit(task, self._on_measured)

    def _on_measured(self, measurement: Measurement) -> None:
        self.tracker.confirm_layer()
        if not measurement.is_equivalent(self.measurement):
            self._set_measurement(measurement)
        self._apply_restored_table(measurement)
        self.measure_indices()

    def _apply_restored_table(self, measurement: Measurement) -> None:
        """Take the stored shape indices and selected stone, if the stones are the stored ones."""
        table, indices, key = self._restored_table.pop("table", (None, None, None))
        if measurement.base_table.equals(table):
            if indices is not None:
                self._set_measurement(replace(measurement, indices=indices))
            if (row := measurement.find_row(key)) is not None:
                self.selection.select_row(row)

    def _on_indices_measured(self, measurement: Measurement) -> None:
        if measurement.has_same_stones(self.measurement):
            self._set_measurement(measurement)

    def _on_index_failure(self, message: str) -> None:
        self.index_error = message

    def _on_failure(self, message: str) -> None:
        if not self.tracker.revert_to_fallback():
            if self.tracker.layer.metadata.get(IS_PHASES_KEY):
                message = "This layer holds phases. Select the layer of its stones to measure them."
            self._set_measurement(None, f"{self.tracker.layer.name}: {message}")

    def _set_measurement(
        self, measurement: Measurement | None, reason: str = "", *, keep_stone: bool = True
    ) -> None:
        self.measurement, self.unavailable_reason, self.index_error = measurement, reason, ""
        self.selection.set_measurement(measurement, keep_stone=keep_stone)
        self.table_changed.emit()
        self.selection.changed.emit()
        self.index_runner.cancel()

    def _run_pending_actions(self) -> None:
        while self._pending_actions and self.is_current and not self.needs_indices:
            self._pending_actions.pop(0)()
        self.waiting_changed.emit(bool(self._pending_actions))

    def _discard_pending_actions(self, reason: str) -> None:
        if self._pending_actions:
            self._pending_actions.clear()
            self.waiting_changed.emit(False)
            self.actions_discarded.emit(reason)
