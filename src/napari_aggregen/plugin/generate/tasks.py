"""The background work of the Generate widget: the preview, the edits and the result layer."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

import napari_aggregen as ag
from napari_aggregen._core.layers import downcast_labels
from napari_aggregen._core.progress import Progress
from napari_aggregen.descriptors.derived import HARMONIC_COLUMNS, RATIO_COLUMNS
from napari_aggregen.descriptors.surface_targets import SURFACE_COLUMNS
from napari_aggregen.descriptors.table import (
    SIZE_COLUMN,
    STATUS_NEAREST,
    STATUS_OK,
    STATUS_UNCORRECTED,
    format_labels,
    is_even,
)
from napari_aggregen.plugin.jobs.calls import BoundValue, Call
from napari_aggregen.plugin.jobs.runner import ProgressCallback
from napari_aggregen.plugin.state.edits import SIZE_EXPONENTS, Edits
from napari_aggregen.plugin.state.measurement import Measurement
from napari_aggregen.plugin.state.stone_geometry import StoneGeometry

if TYPE_CHECKING:
    from napari_aggregen.generation.shapes import Shapes

EditGroup = tuple[pd.DataFrame, Mapping[str, Any]]
"""Rows of a table, and the keyword arguments of `edit` for them."""
ModelOptions = Mapping[str, Any]
"""The keyword arguments `model` and `device`."""
_MAX_PREVIEW_PIXELS = {2: 12_000, 3: 30_000}
_BOUNDS: dict[str, dict[str, Any]] = {
    **{name: {"lower": 1} for name in RATIO_COLUMNS[3]},
    **{name: {"lower": 0} for name in HARMONIC_COLUMNS},
    **{name: {"lower": 0, "upper": 1} for name in SURFACE_COLUMNS},
}


@dataclass(frozen=True)
class StonePreview:
    """One generated stone, with its requested and its achieved descriptors."""

    requested: dict[Any, Any]
    achieved: dict[Any, Any]
    geometry: StoneGeometry
    status: str


@dataclass(frozen=True)
class GenerationResult:
    """Generated stones, painted into `labels` for a layer."""

    table: BoundValue
    shapes: "Shapes"
    labels: NDArray[np.integer]
    warning: str


class EditedTable(BoundValue):
    """A table whose groups of rows each get their own edits when it is run."""

    def __init__(self, table: BoundValue, groups: list[EditGroup], options: ModelOptions) -> None:
        parts: list[Call | BoundValue] = []
        for rows, edits in groups:
            code = f"table.loc[{rows.index.tolist()}]"
            if 2 * len(rows) > len(table.value):  # the complement is the shorter list
                others = table.value.index.difference(rows.index).tolist()
                code = f"table.drop({others})" if others else "table"
            part = BoundValue(rows, code)
            parts.append(Call("edit", part, **options, **edits) if edits else part)
        code = ", ".join(map(str, parts))
        code = code if len(parts) == 1 else f"pd.concat([{code}]).sort_index()"
        pipe = "" if code == "table" else f".pipe(lambda table: {code})"
        super().__init__(parts, f"{table}{pipe}")
        self.edited_names = {row: edits.keys() for rows, edits in groups for row in rows.index}

    def run(self, progress: Progress) -> pd.DataFrame:
        """Return the edited rows in the table's order."""
        return pd.concat([part.run(progress) for part in self.value]).sort_index()


def build_relative_targets(
    edits: Edits, stone: "pd.Series[Any]", table: pd.DataFrame
) -> dict[str, Call]:
    """Return arguments of `edit` that change every row of `table` as `edits` changes `stone`.

    Sizes, axis ratios and even constants change by the same factor, the rest by the same offset.
    A stone that is too small to have a roundness or roughness still has none.
    """
    targets = {}
    for name, value in edits.items():
        is_surface = name in SURFACE_COLUMNS
        if name not in table or np.any(pd.isna(stone[name] if is_surface else table[name])):
            raise ValueError(
                f"Not every stone has {name} to change. Apply the same values instead."
            )
        is_multiplicative = name in SIZE_EXPONENTS or name in RATIO_COLUMNS[3] or is_even(name)
        if is_multiplicative and stone[name] > 0:
            method, operand = "mul", float(value / stone[name])
        else:
            method, operand = "add", float(value - stone[name])
        call = Call(method, operand, owner=BoundValue(table[name], f"table[{name!r}]"))
        targets[name] = call.chain_method("clip", **_BOUNDS[name]) if name in _BOUNDS else call
    return targets


def compute_preview(
    measurement: Measurement, row: int, edits: Edits, options: ModelOptions, is_draft: bool = False
) -> StonePreview:
    """Edit and generate one stone. Past `_MAX_PREVIEW_PIXELS`, it gets a coarser grid.

    A draft meets an edited roundness or roughness only roughly, and ignores an unedited one.
    """
    # Importing torch takes a second, so it happens in the job's thread.
    from napari_aggregen.generation.surface.search import use_draft_search

    stone, spacing = measurement.table.iloc[[row]], measurement.get_spacing(row)
    # An empty column sets no target, but makes `generate` report the achieved value.
    stone = stone.assign(**{name: np.nan for name in SURFACE_COLUMNS if name not in stone})
    if edits:
        targets: dict[str, Any] = dict(edits)
        stone = ag.edit(stone, progress=False, **options, **targets)
    requested, ndim = get_row_values(stone, 0), measurement.ndim
    pixel_count = requested[SIZE_COLUMN[ndim]] / spacing.prod()
    coarsening = max((pixel_count / _MAX_PREVIEW_PIXELS[ndim]) ** (1 / ndim), 1)
    spacing = spacing * coarsening
    if is_draft:
        stone = stone.assign(**{name: np.nan for name in SURFACE_COLUMNS if name not in edits})
    with use_draft_search(is_draft):
        shapes = ag.generate(
            stone, spacing=spacing if coarsening > 1 else None, progress=False, **options
        )
    geometry = StoneGeometry(shapes.masks[0], shapes.origins[0] * spacing, spacing)
    status = _merge_statuses(stone, shapes.table)[0]
    # The full search may still attain what a draft misses.
    set_names = () if is_draft else edits if measurement.path is None else SURFACE_COLUMNS
    if _is_unset_miss(status, set_names):
        status = STATUS_OK
    return StonePreview(requested, get_row_values(shapes.table, 0), geometry, status)


def generate_stones(
    stones: Call | BoundValue,
    options: ModelOptions,
    gallery: bool,
    progress: ProgressCallback,
    *,
    is_measured: bool,
) -> GenerationResult:
    """Run `stones` for a table, then generate and paint its rows.

    If `is_measured`, the warning omits a missed roundness or roughness that no edit has set.
    """
    table = stones.run(progress)
    shapes = ag.generate(table, progress=progress, **options)
    shapes.table["status"] = statuses = _merge_statuses(table, shapes.table)
    painting = None if gallery else shapes.paint()

    warnings, is_inexact = [], ~np.isin(statuses, [STATUS_OK, STATUS_UNCORRECTED])
    for index in np.flatnonzero(is_inexact & is_measured).tolist():
        names = stones.edited_names[table.index[index]] if isinstance(stones, EditedTable) else ()
        is_inexact[index] = not _is_unset_miss(statuses[index], names)
    if len(inexact := shapes.table["label"][is_inexact]):
        warnings.append(
            f"{len(inexact):,} stone(s) are only the nearest shape "
            f"(label {format_labels(inexact)})."
        )
    if painting is not None and (losses := painting.describe_losses()):
        warnings.append(f"{losses} A gallery shows every stone whole.")
    labels = shapes.to_gallery() if painting is None else painting.labels
    return GenerationResult(
        BoundValue(table, str(stones)), shapes, downcast_labels(labels), " ".join(warnings)
    )


def get_row_values(table: pd.DataFrame, row: int) -> dict[Any, Any]:
    """Return a row by column name. Unlike in a Series, integers are not converted to floats."""
    return dict(zip(table.columns.tolist(), table.iloc[[row]].to_numpy(object)[0], strict=True))


def _is_unset_miss(status: str, set_names: Collection[str]) -> bool:
    """Return whether `status` reports only a roundness or roughness that is not in `set_names`."""
    missed_names = {name for name in SURFACE_COLUMNS if name in status}
    return bool(missed_names) and missed_names.isdisjoint(set_names)


def _merge_statuses(edited: pd.DataFrame, achieved: pd.DataFrame) -> NDArray[Any]:
    """Return each row's status from `edit` if that is a nearest shape, else from `generate`."""
    generate_statuses = achieved["status"].to_numpy(object)
    if "status" not in edited:
        return generate_statuses
    edit_statuses = edited["status"].to_numpy(object, na_value=STATUS_OK)
    is_nearest = [str(status).startswith(STATUS_NEAREST) for status in edit_statuses]
    return np.where(is_nearest, edit_statuses, generate_statuses)
