"""The table of a study, a row a run. The columns before `seed` are the varied parameters."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from napari_aggregen.parameter_study.parameters import format_value

if TYPE_CHECKING:
    from napari_aggregen.parameter_study.plan import Run
    from napari_aggregen.parameter_study.store import Outcome

STATUS_OK, STATUS_FAILED = "ok", "failed"
_METADATA_COLUMNS = "seed", "status", "reason", "note", "ndim", "unit", "version"
_RESULT_ORDER = "youngs_modulus", "poisson_ratio", "diffusivity", "tortuosity"
"""The prefixes of the result columns that come first."""


def build_run_table(runs: Sequence["Run"], outcomes: Mapping[str, "Outcome"]) -> pd.DataFrame:
    """Return the table of `runs`, whose `outcomes` are given by key."""
    ordered = [outcomes[run.key] for run in runs]
    points = {name: _build_column(name, runs) for name in runs[0].point}
    results = pd.DataFrame([outcome.results for outcome in ordered], range(len(runs)), dtype=float)
    results = results[sorted(results.columns, key=_rank_result)]
    return pd.DataFrame(
        {
            **points,
            "seed": [run.settings.config.seed for run in runs],
            "status": [STATUS_FAILED if outcome.reason else STATUS_OK for outcome in ordered],
            **{"measured_" * (name in points) + name: results[name] for name in results.columns},
            "reason": [outcome.reason for outcome in ordered],
            "note": [outcome.note for outcome in ordered],
            "ndim": [run.settings.config.ndim for run in runs],
            "unit": [run.settings.config.unit for run in runs],
            "version": [outcome.version for outcome in ordered],
        }
    )


def split_columns(table: pd.DataFrame) -> tuple[list[str], list[str]]:
    """Return the names of the parameters and of the numeric results in `table`."""
    if not (isinstance(table, pd.DataFrame) and {"seed", "status"} <= set(table)):
        raise TypeError(
            "table must be a result of run_parameter_study, with the columns seed and status, got "
            f"{table!r:.60}."
        )
    names = list(table.columns)
    parameters = names[: names.index("seed")]
    numeric = table.drop(columns=parameters).select_dtypes("number")
    return parameters, [name for name in numeric.columns if name not in _METADATA_COLUMNS]


def _rank_result(name: str) -> int:
    return next((i for i, prefix in enumerate(_RESULT_ORDER) if name.startswith(prefix)), 99)


def _build_column(name: str, runs: Sequence["Run"]) -> list[Any]:
    """Return numbers if possible. For sizes of equal proportions, that is the shortest length."""
    values = [run.point[name] for run in runs]
    if name == "size":
        sizes = {run.settings.config.size for run in runs}
        if len({tuple(np.round(np.divide(size, min(size)), 6)) for size in sizes}) == 1:
            return [min(run.settings.config.size) for run in runs]
    if all(isinstance(value, int | float) for value in values):
        return values
    return list(map(format_value, values))
