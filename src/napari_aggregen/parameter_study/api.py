"""`run_parameter_study`: from a study file to a table with a row per run."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from napari_aggregen._core.progress import Progress, ProgressCounter, track_progress
from napari_aggregen._core.typing import PathLike
from napari_aggregen._core.validation import validate_int
from napari_aggregen.descriptors.blocks import get_cluster_client
from napari_aggregen.models.devices import choose_device
from napari_aggregen.parameter_study.analysis import analyze_parameter_study
from napari_aggregen.parameter_study.definition import parse_definition, read_study_file
from napari_aggregen.parameter_study.output import check_same_study, delete_report, write_report
from napari_aggregen.parameter_study.plan import Run, plan_runs
from napari_aggregen.parameter_study.scheduling import execute_runs
from napari_aggregen.parameter_study.store import Outcome, RunStore
from napari_aggregen.parameter_study.table import build_run_table

_MAX_WORKERS = 1024


def run_parameter_study(
    study: PathLike | Mapping[str, Any],
    output_directory: PathLike,
    *,
    overwrite: bool = False,
    workers: int | None = None,
    device: str | torch.device = "auto",
    progress: Progress = True,
) -> pd.DataFrame:
    """Pack and simulate a specimen for each point of a grid of parameters, and each seed.

    Runs are dask tasks. They use the open `dask.distributed` client, or else the local cores. Each
    is stored as it finishes, so the same call resumes a stopped study, and repeats only the runs
    that failed. [Parameter studies](parameter-study.md) describes the file and the columns.

    Parameters
    ----------
    study : path or dict
        A TOML file, or a dict of the same structure. A mistake in it raises a `ValueError` before
        anything runs or is written. The limit is 100,000 runs.
    output_directory : path
        It is created if necessary, and receives the runs, the tables and the figures.
    overwrite : bool
        Whether to delete the results of another study in `output_directory`. Otherwise they raise
        a `FileExistsError`. Adding seeds or values to a study does not need it.
    workers : int, optional
        The number of simultaneous local runs. The default is the number of cores, or fewer if the
        runs would not fit in memory.
    device, progress
        As in `generate`. `progress` counts runs.

    Returns
    -------
    pandas.DataFrame
        A row per run: the varied parameters, `seed`, `status` ("ok" or "failed"), the results, and
        the `reason` for a failure. `analyze_parameter_study` gives its statistics and figures.

    Examples
    --------
    >>> pack = {"size": [40, 40], "spacing": 0.5, "grading": {"smallest": 2, "largest": 5}}
    >>> study = {"stones": "crushed", "seeds": 1, "pack": pack, "vary": {"fraction": [0.1, 0.4]}}
    >>> run_parameter_study(study, "results")[["fraction", "status", "diffusivity"]].round(1)
       fraction status  diffusivity
    0       0.1     ok          0.8
    1       0.4     ok          0.4
    """
    if workers is not None:
        workers = validate_int("workers", workers, 1, _MAX_WORKERS)
    if not get_cluster_client():  # a cluster's workers may have devices that this machine lacks
        choose_device(device, is_small_job=True)
    runs = load_runs(study, partial(ProgressCounter(callable(progress) and progress, 1, ""), 0))
    directory, keys = Path(output_directory).expanduser(), {run.key for run in runs}
    store = RunStore(directory)
    stored = store.read_outcomes()
    if not overwrite:
        check_same_study(directory, stored, keys)
    outcomes = {key: stored[key] for key in keys & stored.keys() if not stored[key].reason}
    store.directory.mkdir(parents=True, exist_ok=True)
    if other_keys := stored.keys() - keys:
        delete_report(directory)
        store.delete_outcomes(other_keys)
    with track_progress(progress, len(keys), "Runs") as counter:

        def record_outcome(run: Run, outcome: Outcome) -> None:
            store.write_outcome(run.key, run.description, outcome)
            outcomes[run.key] = outcome
            counter(1)

        counter(len(outcomes))
        if pending := list({run.key: run for run in runs if run.key not in outcomes}.values()):
            execute_runs(pending, str(device), workers, record_outcome, partial(counter, 0))
        table = build_run_table(runs, outcomes)
        write_report(analyze_parameter_study(table), directory, partial(counter, 0))
    return table


def load_runs(study: PathLike | Mapping[str, Any], on_poll: Callable[[], None]) -> list[Run]:
    """Return the validated runs of `study`. `on_poll` is called periodically, and may raise."""
    if isinstance(study, Mapping):
        return plan_runs(parse_definition(study, Path()), on_poll)
    path = Path(study).expanduser()
    try:
        return plan_runs(parse_definition(read_study_file(path), path.parent), on_poll)
    except ValueError as error:
        raise ValueError(f"{path.name}: {error}") from None
