"""`analyze_parameter_study`: the statistics, the figures and the summary of a table of runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from napari_aggregen._core.validation import check_choice, validate_float
from napari_aggregen.parameter_study.figures import draw_result, get_title
from napari_aggregen.parameter_study.parameters import format_parameters, format_value
from napari_aggregen.parameter_study.representative_size import (
    SIZE_RESULTS,
    compute_representative_sizes,
)
from napari_aggregen.parameter_study.statistics import (
    EFFECT,
    WITHIN_SCATTER,
    compute_effects,
    compute_means,
)
from napari_aggregen.parameter_study.table import STATUS_OK, split_columns

_PANEL_INCHES = 4.2, 3.2
_SUMMARY_RESULTS = "specific_surface", "stone_count"
"""Shown by default if nothing was simulated."""
_MAX_LISTED_SIZES = 6
_MIN_ANISOTROPY = 0.005


@dataclass(frozen=True, eq=False, repr=False)
class ParameterStudy:
    """The statistics of a parameter study. Printing it gives `describe()`."""

    table: pd.DataFrame
    """The runs, as `run_parameter_study` returned them."""
    means: pd.DataFrame
    """A row per grid point and `result`: `count`, `mean`, `std`, and the 95 % confidence interval
    of the mean from `lower` to `upper`. Failed runs are left out."""
    effects: pd.DataFrame
    """A row per `parameter`, `result` and combination of the other parameters: the relative
    `change` from the first value to the last, the `range` of the means relative to the first, the
    `p_value`, and the `verdict`: "effect", "within the scatter" or "too few runs"."""
    sizes: pd.DataFrame
    """If `size` was varied, a row for Young's modulus and for the diffusivity: the `limit` at
    infinite size, the relative `bias` and `scatter` at the largest size, the
    `representative_size`, and whether that `is_extrapolated`."""
    tolerance: float
    """The relative error that `representative_size` allows."""

    @property
    def parameters(self) -> list[str]:
        """The names of the varied parameters."""
        return split_columns(self.table)[0]

    @property
    def results(self) -> list[str]:
        """The names of the results that have values."""
        return list(self.means["result"].unique())

    @property
    def unit(self) -> str:
        """The unit of all lengths."""
        return str(self.table["unit"].iloc[0])

    def __repr__(self) -> str:
        return self.describe()

    def describe(self) -> str:
        """Return a line for the runs, for each effect, and for each representative size."""
        lines = [self._describe_runs()]
        for result in self._get_main_results():
            effects = self.effects[self.effects["result"] == result]
            for parameter, rows in effects.groupby("parameter", sort=False):
                lines.append(self._describe_effect(str(parameter), result, rows))
            if len(means := self.means[self.means["result"] == result]) == 1:
                mean, upper = means[["mean", "upper"]].iloc[0]
                interval = f" ± {upper - mean:,.2g}" * bool(pd.notna(upper))
                lines.append(f"{_capitalize(get_title(result))}: {mean:,.5g}{interval}.")
        sizes = self.sizes.sort_values("representative_size").tail(_MAX_LISTED_SIZES).sort_index()
        return "\n".join([*lines, *map(self._describe_size, sizes.to_dict("records"))])

    def figure(self, parameter: str | None = None, results: Sequence[str] | None = None) -> Figure:
        """Plot the means with their confidence intervals, and each run as a dot.

        Parameters
        ----------
        parameter : str, optional
            The horizontal axis. The default is the first of `parameters`. Each combination of the
            others is a series, which is dotted unless its effect exceeds the scatter.
        results : sequence of str, optional
            A panel for each of these columns. The default is Young's modulus and the diffusivity,
            and their values along x if the packs are anisotropic.

        Returns
        -------
        matplotlib.figure.Figure
        """
        if not (self.parameters and self.results):
            raise ValueError("The study has no varied parameter, or no successful run, to plot.")
        parameter = self.parameters[0] if parameter is None else parameter
        check_choice("parameter", parameter, self.parameters)
        names = [results] if isinstance(results, str) else results or self._get_main_results()
        width, height = _PANEL_INCHES
        row_count, column_count = -(-len(names) // 2), min(len(names), 2)
        figure = Figure((width * column_count, height * row_count), layout="constrained")
        for index, name in enumerate(names, 1):
            check_choice("results", name, self.results)
            axes = figure.add_subplot(row_count, column_count, index)
            draw_result(axes, (self.table, self.means, self.effects), parameter, name)
        return figure

    def _get_main_results(self) -> list[str]:
        results, names = self.results, []
        for name in (name for name in SIZE_RESULTS if name in results):
            # The average over all directions hides the effects of aligned stones.
            names += [name, f"{name}_x"] if self._is_anisotropic(name) else [name]
        return names or [name for name in _SUMMARY_RESULTS if name in results] or results[:1]

    def _is_anisotropic(self, result: str) -> bool:
        """Return whether the axes differ, at any point, by more than their intervals allow."""
        means = self.means[self.means["result"].isin([f"{result}_{axis}" for axis in "xyz"])]
        points = means.groupby(self.parameters or np.zeros(len(means)))
        gaps = points["lower"].max() - points["upper"].min()
        return bool((gaps > _MIN_ANISOTROPY * points["mean"].mean()).any())

    def _describe_runs(self) -> str:
        failed = self.table[self.table["status"] != STATUS_OK]
        text = f"{len(self.table) - len(failed):,} of {len(self.table):,} runs succeeded."
        for row in failed.head(1).to_dict("records"):
            point = format_parameters({name: row[name] for name in (*self.parameters, "seed")})
            text += f" The means omit the others. The first failed at {point}: {row['reason']}"
        if notes := list(filter(None, self.table["note"].dropna())):
            text += f" Warnings in {len(notes):,}, such as: {notes[0]}"
        return text

    def _describe_effect(self, parameter: str, result: str, rows: pd.DataFrame) -> str:
        subject = f"{_capitalize(get_title(result))} against {get_title(parameter)}"
        counts, largest = rows["verdict"].value_counts(), f"{100 * rows['range'].max():.2g} %"
        if EFFECT not in counts:
            if WITHIN_SCATTER not in counts:
                return f"{subject}: too few runs to tell an effect from the scatter."
            return f"{subject}: within the scatter. The means differ by up to {largest}."
        if len(rows) > 1:
            return (
                f"{subject}: beyond the scatter in {counts[EFFECT]} of {len(rows)} series. The "
                f"means differ by up to {largest}."
            )
        values = self.means[self.means["result"] == result].dropna(subset="mean")[parameter]
        first, last = map(format_value, values.iloc[[0, -1]].tolist())
        change = f"{100 * rows['change'].iloc[0]:+.2g} %"
        suffix = f" The means differ by up to {largest}." * (change[1:] != largest)
        return f"{subject}: {change} from {first} to {last}, beyond the scatter.{suffix}"

    def _describe_size(self, row: dict[Any, Any]) -> str:
        point = format_parameters({name: row[name] for name in self.parameters if name != "size"})
        size = row["representative_size"]
        remark = " or less" * bool(size <= self.table["size"].min() * (1 + 1e-9))
        remark += ", extrapolated beyond the sizes studied" * row["is_extrapolated"]
        return (
            f"{_capitalize(get_title(row['result']))}{point and f' at {point}'}: one specimen is "
            f"within {100 * self.tolerance:g} % from a size of {size:.3g} {self.unit}{remark}."
        )


def analyze_parameter_study(table: pd.DataFrame, *, tolerance: float = 0.01) -> ParameterStudy:
    """Compute the means, the effects and the representative size from a study's runs.

    [Parameter studies](parameter-study.md#statistics) gives the methods.

    Parameters
    ----------
    table : pandas.DataFrame
        The result of `run_parameter_study`, or some of its rows. The columns before `seed` are the
        parameters, and the numeric ones after it the results, including any that you add.
    tolerance : float
        The relative error within which one specimen of the representative size lies, with a
        probability of 95 %.

    Returns
    -------
    ParameterStudy

    Examples
    --------
    >>> runs = pd.DataFrame({"gap": [1, 1, 2, 2], "seed": [0, 1, 0, 1], "status": "ok"})
    >>> runs = runs.assign(diffusivity=[0.60, 0.62, 0.63, 0.61], note="", ndim=3, unit="mm")
    >>> analyze_parameter_study(runs)
    4 of 4 runs succeeded.
    Diffusivity against gap: within the scatter. The means differ by up to 1.6 %.
    """
    tolerance = validate_float("tolerance", tolerance, 1e-6, 1)
    parameters, _ = split_columns(table)
    means, ndim = compute_means(table), int(table["ndim"].iloc[0])
    sizes = compute_representative_sizes(means, parameters, ndim, tolerance)
    return ParameterStudy(table, means, compute_effects(means, parameters), sizes, tolerance)


def _capitalize(text: str) -> str:
    return text[0].upper() + text[1:]
