"""Executes runs as dask tasks, on local threads or on the open `dask.distributed` client."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from queue import Empty, SimpleQueue
from threading import Event
from typing import Any

import psutil
import torch
from dask.base import compute
from dask.delayed import delayed
from dask.system import CPU_COUNT

from napari_aggregen.descriptors.blocks import get_cluster_client
from napari_aggregen.parameter_study.plan import Run
from napari_aggregen.parameter_study.run import RunInputs, describe_error, execute_run
from napari_aggregen.parameter_study.store import Outcome

_POLL_SECONDS = 0.2
_BYTES_PER_VOXEL, _BYTES_PER_RUN = 200, 2**28
"""The peak memory of a run: the elastic solver's vectors, and the generator's batches."""
_Queue = SimpleQueue[tuple[Run, Outcome]]


def execute_runs(
    runs: Sequence[Run],
    device: str,
    workers: int | None,
    on_outcome: Callable[[Run, Outcome], None],
    on_poll: Callable[[], None],
) -> None:
    """Call `on_outcome` as each run finishes, and `on_poll` periodically, in this thread.

    An exception in either cancels the remaining runs.
    """
    finished: _Queue = SimpleQueue()
    remaining_count, thread_count = len(runs), torch.get_num_threads()
    if client := get_cluster_client():
        scheduler = _submit_to_cluster(runs, device, client, finished)
    else:
        scheduler = _submit_to_threads(runs, device, workers or _count_workers(runs), finished)
    try:
        with scheduler as check_scheduler:
            while remaining_count:
                with suppress(Empty):
                    on_outcome(*finished.get(timeout=_POLL_SECONDS))
                    remaining_count -= 1
                check_scheduler()
                on_poll()
    finally:
        # A run's thread count is also the default of each thread that starts after it.
        torch.set_num_threads(thread_count)


def _count_workers(runs: Sequence[Run]) -> int:
    """Return the number of cores, or fewer if the largest runs would not fit in memory."""
    run_bytes = _BYTES_PER_RUN + _BYTES_PER_VOXEL * max(run.voxel_count for run in runs)
    return max(min(CPU_COUNT, psutil.virtual_memory().available // run_bytes), 1)


def _create_tasks(runs: Sequence[Run], bind: Callable[[Run], Callable[..., Any]]) -> list[Any]:
    """Return a task per run. Shared inputs are one node each, so a worker receives them once."""
    # dask would traverse a dataclass, but not a partial.
    nodes = {
        inputs: delayed(partial(_get_inputs, inputs))() for inputs in {run.inputs for run in runs}
    }
    return [delayed(bind(run))(nodes[run.inputs]) for run in runs]


def _get_inputs(inputs: RunInputs) -> RunInputs:
    return inputs


def _ignore_progress(completed: int, total: int) -> None:
    """Stand for the `progress` callback on a cluster."""


@contextmanager
def _submit_to_threads(
    runs: Sequence[Run], device: str, worker_count: int, finished: _Queue
) -> Iterator[Callable[[], None]]:
    """Start the runs, and yield a function that raises any error of dask's."""
    is_cancelled = Event()

    def check_cancelled(completed: int = 0, total: int = 0) -> None:
        if is_cancelled.is_set():
            raise CancelledError

    def execute(run: Run, inputs: RunInputs) -> None:
        check_cancelled()
        finished.put((run, execute_run(run.settings, device, check_cancelled, inputs)))

    tasks = _create_tasks(runs, lambda run: partial(execute, run))
    with ThreadPoolExecutor(worker_count) as pool, ThreadPoolExecutor(1) as driver:
        future = driver.submit(compute, *tasks, scheduler="threads", pool=pool)
        try:
            yield lambda: future.result() if future.done() else None
        finally:
            is_cancelled.set()


@contextmanager
def _submit_to_cluster(
    runs: Sequence[Run], device: str, client: Any, finished: _Queue
) -> Iterator[Callable[[], None]]:
    """Start the runs, and yield a function that raises once the client is disconnected."""

    def record_outcome(run: Run, future: Any) -> None:
        try:
            outcome = future.result()
        except BaseException as error:  # such as a worker that ran out of memory
            outcome = Outcome(reason=describe_error(error))
        finished.put((run, outcome))

    def check_client() -> None:
        if client.status == "closed":
            raise ConnectionError("The dask client has closed. Run the study again to resume it.")

    tasks = _create_tasks(
        runs, lambda run: partial(execute_run, run.settings, device, _ignore_progress)
    )
    futures = client.compute(tasks)
    for run, future in zip(runs, futures, strict=True):
        future.add_done_callback(partial(record_outcome, run))
    try:
        yield check_client
    finally:
        if client.status != "closed":
            client.cancel(futures)
