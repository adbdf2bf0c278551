"""The size at which one specimen represents the material, from a study that varies `size`."""

import numpy as np
import pandas as pd
from scipy import optimize

from napari_aggregen.parameter_study.statistics import compute_t_quantile

SIZE_RESULTS = "youngs_modulus", "diffusivity"
_COLUMNS = "result", "limit", "bias", "scatter", "representative_size", "is_extrapolated"
_MAX_SIZE_RATIO = 1e6


def compute_representative_sizes(
    means: pd.DataFrame, parameters: list[str], ndim: int, tolerance: float
) -> pd.DataFrame:
    """Return a row per result in `SIZE_RESULTS` and combination of the other parameters."""
    others, rows = [name for name in parameters if name != "size"], []
    if "size" in parameters and pd.api.types.is_numeric_dtype(means["size"]):
        usable = means[means["result"].isin(SIZE_RESULTS) & (means["count"] > 1)]
        for key, series in usable.groupby([*others, "result"], sort=False):
            if len(series) > 1 and (series["mean"] > 0).all():
                rows.append((*key, *_fit_series(series, ndim, tolerance)))
    return pd.DataFrame(rows, columns=[*others, *_COLUMNS])


def _fit_series(series: pd.DataFrame, ndim: int, tolerance: float) -> tuple[float | bool, ...]:
    """Fit a bias in 1 / size, as walls cause, and a variance in 1 / volume."""
    largest = float(series["size"].max())
    sizes, counts, means, deviations = series[["size", "count", "mean", "std"]].to_numpy(float).T
    sizes = sizes / largest
    volumes, degrees_of_freedom = sizes**ndim, (counts - 1).sum()
    slope, limit = np.polyfit(1 / sizes, means, 1, w=np.sqrt(counts * volumes))
    variance = ((counts - 1) * deviations**2 * volumes).sum() / degrees_of_freedom
    bias, scatter = slope / limit, np.sqrt(variance) / abs(limit)
    half_width = compute_t_quantile(degrees_of_freedom) * scatter

    def compute_excess(size: float) -> float:
        return abs(bias) / size + half_width / size ** (ndim / 2) - tolerance

    # The model does not hold below the sizes that were studied.
    size = sizes.min()
    if compute_excess(_MAX_SIZE_RATIO) > 0:
        size = np.inf
    elif compute_excess(size) > 0:
        size = optimize.brentq(compute_excess, size, _MAX_SIZE_RATIO)
    return limit, bias, scatter, size * largest, bool(size > 1)
