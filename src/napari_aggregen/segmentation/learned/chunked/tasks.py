"""Runs a function on every block, on threads or on a `dask.distributed` cluster."""

from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from napari_aggregen._core.progress import ProgressCounter
from napari_aggregen.descriptors.blocks import (
    get_cluster_client,
    get_cluster_thread_count,
    get_local_thread_count,
)

Result = TypeVar("Result")
_POLL_SECONDS = 0.2


@dataclass(frozen=True)
class TaskRunner:
    """Runs one pass over the blocks after another, and reports their progress."""

    counter: ProgressCounter

    def create_progress_callback(self, weight: int) -> Callable[[float], None]:
        """Return a callback for the completed fraction of a pass, which counts as `weight`."""
        start = self.counter.completed_count
        return lambda fraction: self.counter.set_completed(start + int(weight * fraction))

    def map_tasks(
        self,
        function: Callable[..., Result],
        *iterables: Iterable[Any],
        weight: int,
        max_local_threads: int | None = None,
    ) -> list[Result]:
        """Return `list(map(function, *iterables))`. No task runs on after an exception."""
        # dask would traverse tuples and dataclasses that are passed as arguments.
        tasks = [partial(function, *arguments) for arguments in zip(*iterables, strict=True)]
        if client := get_cluster_client():
            # Queued tasks hide the latency of the scheduler.
            max_running = 2 * max(get_cluster_thread_count(), 1)
            executor = client.get_executor(pure=False)
        else:
            max_running = min(get_local_thread_count(), max_local_threads or len(tasks))
            executor = ThreadPoolExecutor(max_running)
        on_progress = self.create_progress_callback(weight)
        futures: list[Future[Result]] = []
        running: set[Future[Result]] = set()
        with executor:  # waits for the running tasks, so that their files can be deleted
            while running or len(futures) < len(tasks):
                while len(running) < max_running and len(futures) < len(tasks):
                    futures.append(executor.submit(tasks[len(futures)]))
                    running.add(futures[-1])
                completed, running = wait(running, _POLL_SECONDS, FIRST_COMPLETED)
                for future in completed:
                    future.result()
                on_progress((len(futures) - len(running)) / len(tasks))
        return [future.result() for future in futures]
