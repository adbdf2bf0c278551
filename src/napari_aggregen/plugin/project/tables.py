"""Converts pandas objects to and from arrays and plain values, with their dtypes."""

import re
from typing import Any

import numpy as np
import pandas as pd

_EXTENSION_DTYPES = re.compile(r"str|string|boolean|U?Int\d+|Float\d+|datetime64\[\w+, [\w/+:-]+\]")
Parts = dict[str, Any]


def split_frame(frame: pd.DataFrame) -> Parts:
    """Return the arguments of `build_frame`."""
    values = [_split_column(column.array) for _, column in frame.items()]
    return {"index": frame.index, "columns": frame.columns, "values": values, "attrs": frame.attrs}


def build_frame(index: Any, columns: Any, values: list[Any], attrs: Any) -> pd.DataFrame:
    """Return the table of a result of `split_frame`."""
    frame = pd.DataFrame(dict(enumerate(map(_build_column, values))), pd.RangeIndex(len(index)))
    frame.index, frame.columns, frame.attrs = index, columns, attrs
    return frame


def split_series(series: "pd.Series[Any]") -> Parts:
    """Return the arguments of `build_series`."""
    values = _split_column(series.array)
    return {"index": series.index, "name": series.name, "values": values, "attrs": series.attrs}


def build_series(index: Any, name: Any, values: Any, attrs: Any) -> "pd.Series[Any]":
    """Return the series of a result of `split_series`."""
    series = _build_column(values)
    series.index, series.name, series.attrs = index, name, attrs
    return series


def split_index(index: "pd.Index[Any]") -> Parts:
    """Return the arguments of `build_index`."""
    if isinstance(index, pd.RangeIndex):
        return {"names": [index.name], "levels": range(index.start, index.stop, index.step)}
    levels = [_split_column(index.get_level_values(level).array) for level in range(index.nlevels)]
    return {"names": list(index.names), "levels": levels}


def build_index(names: list[Any], levels: Any) -> "pd.Index[Any]":
    """Return the index of a result of `split_index`."""
    if isinstance(levels, range):
        return pd.RangeIndex.from_range(levels, names[0])
    columns = list(map(_build_column, levels))
    if len(columns) > 1:
        return pd.MultiIndex.from_arrays(columns, names=names)
    return pd.Index(columns[0], dtype=columns[0].dtype).rename(names[0])


def _split_column(column: Any) -> Any:
    """Return a NumPy array, or a tuple that starts with the name of an extension dtype."""
    if isinstance(column, pd.Categorical):
        return "category", column.codes, column.categories, column.ordered
    if isinstance(column.dtype, np.dtype) or type(column) is pd.arrays.NumpyExtensionArray:
        return np.asarray(column)
    if not _EXTENSION_DTYPES.fullmatch(name := str(column.dtype)):
        raise TypeError(f"A column of dtype {name} cannot be stored.")
    return name, np.where(column.isna(), np.array(None), column.astype(object)).tolist()


def _build_column(column: Any) -> "pd.Series[Any]":
    if isinstance(column, np.ndarray):
        return pd.Series(column, dtype=column.dtype, copy=True)
    name, *parts = column
    if name == "category":
        return pd.Series(pd.Categorical.from_codes(*parts))
    if not _EXTENSION_DTYPES.fullmatch(name):
        raise ValueError(f"The dtype {name!r} is not allowed in a project.")
    return pd.Series(parts[0], dtype=name)
