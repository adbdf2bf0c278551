"""Draws a study's means and their confidence intervals against one parameter."""

import re
from typing import Any

import numpy as np
import pandas as pd

from napari_aggregen.parameter_study.parameters import format_parameters
from napari_aggregen.parameter_study.statistics import CONFIDENCE, EFFECT
from napari_aggregen.parameter_study.table import STATUS_OK, split_columns

_TITLES = {"youngs_modulus": "Young's modulus", "poisson_ratio": "Poisson's ratio"}
_LENGTHS = {"size", "spacing", "gap", "cover", "itz", "diameter", "sieve_size", "d10", "d50", "d90"}
_LENGTHS |= {"grading.smallest", "grading.largest"}
_MAX_LEGEND_ENTRIES = 8
_MARKERS = "osD^v<>"


def get_title(name: str, unit: str = "") -> str:
    """Return the name of a parameter or a result for display, with `unit` if it is a length."""
    name = re.sub(r"^(youngs_modulus|diffusivity)_([xyz])$", r"\1 along \2", name)
    for column, title in _TITLES.items():
        name = name.replace(column, title)
    return name.replace("_", " ").replace(".", " ") + f" ({unit})" * bool(unit and name in _LENGTHS)


def draw_result(axes: Any, tables: tuple[pd.DataFrame, ...], parameter: str, result: str) -> None:
    """Plot a series for each combination of the other parameters, and each run as a dot.

    `tables` are the `table`, `means` and `effects` of a `ParameterStudy`.
    """
    table, means, effects = tables
    others = [name for name in split_columns(table)[0] if name != parameter]
    runs, means = table[table["status"] == STATUS_OK], means[means["result"] == result]
    effects = _select_rows(effects, {"parameter": parameter, "result": result})
    levels, unit = pd.Index(table[parameter].unique()), table["unit"].iloc[0]
    is_numeric = levels.dtype.kind in "iuf"

    def get_positions(rows: pd.DataFrame) -> Any:
        return rows[parameter] if is_numeric else levels.get_indexer(pd.Index(rows[parameter]))

    points: list[Any] = means[others].drop_duplicates().to_dict("records") if others else [{}]
    for index, point in enumerate(points):
        series, values = _select_rows(means, point), _select_rows(runs, point)
        series = series.sort_values(parameter) if is_numeric else series
        verdict = "".join(_select_rows(effects, point)["verdict"])
        color = f"C{index}"
        axes.plot(get_positions(values), values[result], ".", color=color, alpha=0.4, markersize=4)
        axes.errorbar(
            get_positions(series),
            series["mean"],
            series["upper"] - series["mean"],
            color=color,
            marker=_MARKERS[index % len(_MARKERS)],
            markersize=4,
            capsize=3,
            linestyle=("-" if verdict == EFFECT else ":") if is_numeric else "none",
            label=_escape(format_parameters(point)) + f" ({verdict})" * (verdict != EFFECT),
        )
    if not is_numeric:
        axes.set_xticks(np.arange(len(levels)), [_escape(str(level)) for level in levels])
        axes.set_xlim(-0.5, len(levels) - 0.5)
    axes.set_xlabel(get_title(parameter, unit))
    has_material_unit = result.startswith(("youngs_modulus", "diffusivity"))
    axes.set_ylabel(get_title(result, unit) + "\n(in the materials' unit)" * has_material_unit)
    axes.ticklabel_format(axis="y", useOffset=False)
    axes.spines[["top", "right"]].set_visible(False)
    title = f"Mean and {100 * CONFIDENCE:g} % interval"
    if 1 < len(points) <= _MAX_LEGEND_ENTRIES:
        axes.legend(frameon=False, fontsize="small")
    elif len(effects) == 1 and (verdict := effects["verdict"].iloc[0]) != EFFECT:
        title += f": {verdict}"
    axes.set_title(title, fontsize="medium", loc="left")


def _select_rows(table: pd.DataFrame, point: dict[Any, Any]) -> pd.DataFrame:
    for name, value in point.items():
        table = table[table[name] == value]
    return table


def _escape(text: str) -> str:
    """Keep a file name from being parsed as mathematics."""
    return text.replace("$", r"\$")
