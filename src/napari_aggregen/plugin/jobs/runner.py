"""Runs jobs off the GUI thread, with progress and cancellation."""

import logging
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from typing import Any, TypeVar

from qtpy.QtCore import QCoreApplication, QObject, Qt, QTimer, Signal

from napari_aggregen._core.exceptions import USER_ERRORS, suppress_thread_warnings

ProgressCallback = Callable[[int, int], None]
"""Takes (completed, total), and raises CancelledError once the job is cancelled."""
Result = TypeVar("Result")
ResultSteps = Iterator[None]
"""A generator that shows a result. The window handles its events at each `yield`."""
THREAD_NAME = "aggregen job"
_STEP_INTERVAL_MS = 20


@dataclass
class _Job:
    work: Callable[[ProgressCallback], Any]
    on_result: Callable[[Any], ResultSteps | None]
    cancelled: bool = False
    future: Future[Any] | None = None


class JobRunner(QObject):
    """Runs one job at a time. Of the pending jobs, only the newest is kept.

    Each runner has its own thread: in Qt's pool, long jobs would starve the live preview.

    Parameters
    ----------
    parent : QObject
        The owner. A `SessionWidget` closes the runners among its descendants.
    needs_torch : bool
        Whether to import torch in the job's thread before the job starts.
    """

    progressed = Signal(int, int)
    failed = Signal(str)
    busy_changed = Signal(bool)
    stopped = Signal()
    """Emitted when the function of a cancelled job has returned or raised."""
    _finished = Signal()

    def __init__(self, parent: QObject, *, needs_torch: bool = True) -> None:
        super().__init__(parent)
        self._needs_torch, self._is_closed = needs_torch, False
        self._executor = ThreadPoolExecutor(1, THREAD_NAME)
        self._running: _Job | None = None
        self._pending: _Job | None = None
        self._result_steps: ResultSteps | None = None
        self._step_timer = QTimer(self, singleShot=True, interval=_STEP_INTERVAL_MS)
        self._step_timer.timeout.connect(self._continue_result)
        self._finished.connect(self._deliver_result, Qt.ConnectionType.QueuedConnection)
        QCoreApplication.instance().aboutToQuit.connect(self.cancel)

    @property
    def busy(self) -> bool:
        """Whether a job that is not cancelled is running, pending, or showing its result."""
        is_running = not (self._running is None or self._running.cancelled)
        return is_running or self._pending is not None or self._result_steps is not None

    def submit(
        self,
        work: Callable[[ProgressCallback], Result],
        on_result: Callable[[Result], ResultSteps | None],
    ) -> None:
        """Run `work` in the background, then `on_result` with its result in the GUI thread.

        If `on_result` is a generator, only `close` stops it, so that no result is partial.
        """
        if not self._is_closed:
            self._pending = _Job(work, on_result)
            self._start_pending_job()

    def cancel(self) -> None:
        """Discard all jobs. The running job stops at its next progress report."""
        self._pending = None
        if self._running is not None:
            self._running.cancelled = True
        self.busy_changed.emit(self.busy)

    def close(self) -> None:
        """Cancel all jobs, ignore further ones, and shut the thread down."""
        self._is_closed, self._result_steps = True, None
        self.cancel()
        self._executor.shutdown(wait=False)

    def wait_for_result(self, timeout: float) -> None:
        """Block for up to `timeout` seconds, so that a quick result is drawn in the same frame."""
        if self._running is not None and self._running.future is not None:
            wait([self._running.future], timeout)
            self._deliver_result()

    def _start_pending_job(self) -> None:
        is_idle = self._running is None and self._result_steps is None
        if is_idle and (job := self._pending) is not None:
            self._running, self._pending = job, None
            job.future = self._executor.submit(self._run_job, job)
            job.future.add_done_callback(lambda _: self._emit_finished())
        self.busy_changed.emit(self.busy)

    def _run_job(self, job: _Job) -> Any:
        def report_progress(completed: int, total: int) -> None:
            if job.cancelled:
                raise CancelledError
            self.progressed.emit(completed, total)

        if self._needs_torch:
            # Parts of scipy fail while another thread is halfway through importing torch.
            import_module("torch")
        with suppress_thread_warnings():
            return job.work(report_progress)

    def _emit_finished(self) -> None:
        with suppress(RuntimeError):  # Qt has deleted the runner with its window
            self._finished.emit()

    def _deliver_result(self) -> None:
        job = self._running
        if job is None or job.future is None or not job.future.done():
            return
        self._running, error = None, job.future.exception()
        try:
            if job.cancelled:
                self.stopped.emit()
            elif error is None:
                steps = job.on_result(job.future.result())
                if isinstance(steps, Generator):
                    self._result_steps = steps
                    self._run_result_step()
            elif isinstance(error, USER_ERRORS):
                self.failed.emit(str(error))
            else:
                logging.getLogger(__name__).error("A job failed", exc_info=error)
                self.failed.emit(f"{type(error).__name__}: {error}")
        finally:
            self._start_pending_job()

    def _continue_result(self) -> None:
        try:
            self._run_result_step()
        finally:
            self._start_pending_job()

    def _run_result_step(self) -> None:
        has_yielded = False
        try:
            has_yielded = next(self._result_steps or iter(()), False) is None
        finally:
            if has_yielded:
                self._step_timer.start()
            else:
                self._result_steps = None
