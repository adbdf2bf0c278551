"""What the Pack widget takes from the measured layer, and the job that computes it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from math import nan
from typing import TYPE_CHECKING

import pandas as pd
from qtpy.QtCore import QObject, Signal

from napari_aggregen._core.progress import Progress
from napari_aggregen.plugin.jobs.calls import Call, build_scan_call
from napari_aggregen.plugin.jobs.runner import JobRunner
from napari_aggregen.plugin.pack.pore_sizes import measure_pore_sizes
from napari_aggregen.plugin.state.measurement import Measurement
from napari_aggregen.plugin.state.session import Session

if TYPE_CHECKING:
    from napari_aggregen.stereology.result import Unfolding


@dataclass(frozen=True, eq=False)
class ScanEstimate:
    """Fractions are of the specimen, from 0 to 1, and NaN if the input does not give them."""

    fraction: float = nan
    porosity: float = nan
    unfolding: "Unfolding | None" = None
    unfolding_call: Call | None = None
    error: str = ""
    """Why the summary or the unfolding failed."""
    pore_sizes: tuple[float, ...] = ()
    """The result of `measure_pore_sizes`."""


def compute_estimate(
    measurement: Measurement, table: pd.DataFrame, unfolding_call: Call | None, progress: Progress
) -> ScanEstimate:
    """Summarise the stones in `table` of a layer's `measurement`, and run any unfolding."""
    estimate = ScanEstimate()
    try:
        summary = measurement.summarize_rows(table, progress)
        estimate = ScanEstimate(summary["aggregate_fraction"], summary["porosity"])
        if measurement.source is not None:
            estimate = replace(estimate, pore_sizes=measure_pore_sizes(measurement.source[0]))
        if unfolding_call is None:
            return estimate
        unfolding = unfolding_call.run(progress)
    except ValueError as error:
        return replace(estimate, error=str(error))
    return replace(
        estimate, fraction=unfolding.fraction, unfolding=unfolding, unfolding_call=unfolding_call
    )


class ScanEstimator(QObject):
    """Keeps `estimate` in step with the session's stones, in a cancellable job."""

    changed = Signal()

    def __init__(self, session: Session, parent: QObject) -> None:
        super().__init__(parent)
        self.runner = JobRunner(self)
        self.estimate: ScanEstimate | None = None
        """None while the job runs, after it was cancelled, or if no estimate is requested."""
        self._session, self._is_paused = session, False
        self._measurement: Measurement | None = None
        self._rows: list[int] = []
        self._needs_unfolding = False
        self._pending_action: Callable[[], None] | None = None
        self.runner.failed.connect(lambda error: self._set_estimate(ScanEstimate(error=error)))
        self.runner.busy_changed.connect(self._on_busy_changed)

    def set_request(self, is_needed: bool, needs_unfolding: bool) -> None:
        """Start an estimate of the session's stones, unless the present one is for the same."""
        measurement, rows = self._session.measurement if is_needed else None, []
        if measurement is not None and not needs_unfolding:
            # Cut stones are part of the fraction, even if they supply no shapes.
            stone_filter = replace(self._session.filter, include_border=True)
            rows = stone_filter.compute_mask(measurement.table).nonzero()[0].tolist()
        if not (
            measurement is not None
            and measurement.has_same_stones(self._measurement)
            and (rows, needs_unfolding) == (self._rows, self._needs_unfolding)
        ):
            self._measurement, self._rows = measurement, rows
            self._needs_unfolding, self.estimate = needs_unfolding, None
            self.runner.cancel()
            if not self._is_paused:
                self._start_job()

    def set_paused(self, is_paused: bool) -> None:
        """Start no job while the widget is hidden, and catch up afterwards."""
        self._is_paused = is_paused
        if not is_paused:
            self._start_job()

    def run_when_ready(self, action: Callable[[], None]) -> None:
        """Run `action` once any requested estimate exists. A cancelled job is restarted."""
        if self._measurement is None or self.estimate is not None:
            action()
        else:
            self._start_job()
            self._pending_action = action

    def _start_job(self) -> None:
        measurement = self._measurement
        if measurement is None or self.estimate is not None or self.runner.busy:
            return
        table, call = measurement.base_table, None
        if not self._needs_unfolding:
            table = table.iloc[self._rows]
        elif measurement.source is not None:
            scan, kind = measurement.source
            call = build_scan_call("unfold_sections", self._session.scan or scan, kind=kind)
        self.runner.submit(partial(compute_estimate, measurement, table, call), self._set_estimate)

    def _set_estimate(self, estimate: ScanEstimate) -> None:
        self.estimate = estimate
        action, self._pending_action = self._pending_action, None
        self.changed.emit()
        if action is not None:
            action()

    def _on_busy_changed(self, is_busy: bool) -> None:
        if not is_busy:
            self._pending_action = None
        self.changed.emit()
