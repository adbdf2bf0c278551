"""Means over the seeds with confidence intervals, and the test of each parameter's effect."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from napari_aggregen.parameter_study.table import STATUS_OK, split_columns

CONFIDENCE = 0.95
EFFECT, WITHIN_SCATTER, TOO_FEW_RUNS = "effect", "within the scatter", "too few runs"
_MIN_RELATIVE_DEVIATION = 1e-5
"""The solvers' precision. It stands in for the scatter of a result that has none."""


def compute_t_quantile(degrees_of_freedom: np.ndarray | float) -> np.ndarray:
    """Return the half-width of a two-sided interval at `CONFIDENCE`, in standard errors."""
    return special.stdtrit(degrees_of_freedom, (1 + CONFIDENCE) / 2)


def compute_means(table: pd.DataFrame) -> pd.DataFrame:
    """Return a row per grid point and result, over the finite values of the successful runs."""
    parameters, results = split_columns(table)
    values = table[results].astype(float)
    values = values.where(np.isfinite(values)).where(table["status"] == STATUS_OK, axis=0)
    values = values.dropna(axis=1, how="all").rename_axis(columns="result")
    keys: list[Any] = [table[name] for name in parameters] or [np.zeros(len(table))]
    groups = values.groupby(keys, sort=False, dropna=False)
    statistics = {"count": groups.count(), "mean": groups.mean(), "std": groups.std()}
    means = pd.DataFrame({name: frame.stack() for name, frame in statistics.items()}).reset_index()
    counts = means["count"].to_numpy(float)
    half_width = compute_t_quantile(counts - 1) * means["std"] / np.sqrt(counts.clip(1))
    means = means.assign(lower=means["mean"] - half_width, upper=means["mean"] + half_width)
    return means[[*parameters, "result", *statistics, "lower", "upper"]]


def compute_effects(means: pd.DataFrame, parameters: list[str]) -> pd.DataFrame:
    """Return a row per parameter, result, and combination of the other parameters."""
    frames = [
        _test_parameter(means, name, [other for other in parameters if other != name])
        for name in parameters
        if means[name].nunique() > 1
    ]
    columns = ["parameter", *parameters, "result", "change", "range", "p_value", "verdict"]
    return pd.concat(frames or [pd.DataFrame()], ignore_index=True).reindex(columns=columns)


def _test_parameter(means: pd.DataFrame, name: str, others: list[str]) -> pd.DataFrame:
    """Apply Welch's one-way ANOVA to every series at once. It allows unequal variances."""
    keys = [means[column] for column in (*others, "result")]

    def group(values: "pd.Series[float]") -> Any:
        return values.groupby(keys, sort=False, dropna=False)

    mean = means["mean"].where(means["count"] > 1)
    scale = group(mean.abs()).transform("max").replace(0, 1)
    weight = means["count"] / (means["std"] / scale).clip(lower=_MIN_RELATIVE_DEVIATION) ** 2
    share, level_count = weight / group(weight).transform("sum"), group(mean).count()
    deviation = (mean - group(share * mean).transform("sum")) / scale
    # Levels with under two runs have a NaN weight, which the sums skip.
    count = level_count.where(level_count > 1)
    correction = group((1 - share) ** 2 / (means["count"] - 1)).sum() / (count**2 - 1)
    statistic = (
        group(weight * deviation**2).sum() / (count - 1) / (1 + 2 * (count - 2) * correction)
    )
    p_value = special.fdtrc(count - 1, 1 / (3 * correction), statistic)
    all_means = group(means["mean"])
    first = all_means.first().abs().replace(0, np.nan)
    verdict = np.where(p_value < 1 - CONFIDENCE, EFFECT, WITHIN_SCATTER)
    return pd.DataFrame(
        {
            "parameter": name,
            "change": (all_means.last() - all_means.first()) / first,
            "range": (all_means.max() - all_means.min()) / first,
            "p_value": p_value,
            "verdict": np.where(p_value.isna(), TOO_FEW_RUNS, verdict),
        }
    ).reset_index()
