"""The output of `aggregen --out`: the measurements, their report, and the generated stones."""

from collections.abc import Iterator
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from napari_aggregen._core.atomic_write import atomic_write
from napari_aggregen._core.exceptions import suppress_thread_warnings
from napari_aggregen._core.layers import fill_scan_gaps
from napari_aggregen._core.scan import MAX_IMAGE_PIXELS, Scan, as_scan, read_pixels
from napari_aggregen.batch.comparison_figure import create_comparison_figure
from napari_aggregen.batch.report_figure import write_report_figure
from napari_aggregen.descriptors.api import measure_scan
from napari_aggregen.descriptors.crops import Crop, extract_crops
from napari_aggregen.descriptors.identify import identify_stones
from napari_aggregen.descriptors.indices.api import measure_shape_indices
from napari_aggregen.descriptors.labeling import LabelKind
from napari_aggregen.descriptors.population import get_fusion_hint
from napari_aggregen.descriptors.table import DEFAULT_ORDER, STATUS_OK, format_labels
from napari_aggregen.generation.api import generate
from napari_aggregen.io.images import AGGREGEN_TIFF_SUFFIX, write_labels
from napari_aggregen.io.tables import write_table
from napari_aggregen.mesostructure.summary import summarize_specimen
from napari_aggregen.models.loading import resolve_model
from napari_aggregen.segmentation.api import separate
from napari_aggregen.study.api import scale_study

_LABELS_SUFFIX = f"labels{AGGREGEN_TIFF_SUFFIX}"
_OUTPUT_SUFFIXES = (
    "stones.csv",
    "indices.csv",
    "summary.csv",
    "report.pdf",
    f"generated{AGGREGEN_TIFF_SUFFIX}",
    "comparison.png",
    "study",
)


def list_report_paths(output_directory: Path, stem: str) -> list[Path]:
    """Return the paths of all outputs, in the order in which they are written."""
    return [output_directory / f"{stem}_{suffix}" for suffix in _OUTPUT_SUFFIXES]


def check_report_absent(output_directory: Path, stem: str, has_labels: bool) -> None:
    """Raise a FileExistsError if a report, with any labels, would replace existing files."""
    paths = list_report_paths(output_directory, stem)
    paths += [output_directory / f"{stem}_{_LABELS_SUFFIX}"] * has_labels
    if names := [path.name for path in paths if path.exists()]:
        raise FileExistsError(
            f"{output_directory} already contains {', '.join(names)}. Add --overwrite to replace "
            "them, or choose another --out."
        )


def write_segmentation(
    scan: Scan, output_directory: Path, stem: str, *, per_slice: bool, **options: Any
) -> tuple[Scan, list[str]]:
    """Label the stones with `separate`, and write them. Return them, and lines for the user."""
    with suppress_thread_warnings() as warnings:
        labels = separate(scan, per_slice=per_slice, **options)
    if not labels.any():
        raise ValueError("--segment found no stones. Open the scan in the Separate widget.")
    result = as_scan(labels, stack=per_slice and labels.ndim == 3)
    output_directory.mkdir(parents=True, exist_ok=True)
    write_labels(fill_scan_gaps(result), path := output_directory / f"{stem}_{_LABELS_SUFFIX}")
    return result, [*map(str, warnings), str(path)]


def write_report(
    scan: Scan,
    kind: LabelKind,
    per_slice: bool,
    models: list[Path],
    device: str,
    output_directory: Path,
    stem: str,
) -> Iterator[str]:
    """Measure a scan, generate its stones and run the scale study, writing each result.

    Parameters
    ----------
    scan : Scan
        Labels or a mask. Above `MAX_IMAGE_PIXELS`, only the table is written.
    kind, per_slice
        As in `measure`. With `per_slice`, the study uses the slice with the largest stone area.
    models : list of Path
        Model files to include in the study besides the bundled model.
    device : str
        The torch device, or "auto".
    output_directory : Path
        Created if it does not exist.
    stem : str
        The prefix of each file name.

    Yields
    ------
    str
        Lines for the user: written paths, the summary and warnings.
    """
    per_slice &= scan.ndim == 3
    scan = as_scan(scan, stack=per_slice)
    for model in (None, *models):  # an invalid model must fail before any work is done
        resolve_model(model, device, scan.ndim - per_slice)
    table, is_mask, _ = measure_scan(scan, DEFAULT_ORDER, kind, per_slice, progress=True)
    if table.empty:
        raise ValueError("The image has no stones: every pixel is 0.")
    output_directory.mkdir(parents=True, exist_ok=True)
    paths = list_report_paths(output_directory, stem)
    table_path, *shape_paths, labels_path, figure_path, study_path = paths
    write_table(table, table_path)
    yield from filter(None, (get_fusion_hint(table, is_mask), str(table_path)))
    if scan.gaps:
        yield f"The stack has a gap ({scan.gaps.description}). Each slice keeps its true index."
    if prod(scan.placement.shape) > MAX_IMAGE_PIXELS:
        yield f"{len(table):,} stones. An image of over {MAX_IMAGE_PIXELS:,} px is only measured."
        return
    _write_shape_outputs(scan, table, kind, stem, *shape_paths)
    yield from map(str, shape_paths)

    scan = fill_scan_gaps(scan)
    shapes = generate(table, device=device)
    painting = shapes.paint()
    write_labels(Scan(painting.labels, scan.grid, outside=scan.outside), labels_path)
    originals = extract_crops(identify_stones(scan.read(), kind, per_slice=per_slice), table.index)
    mean_iou = np.mean(list(map(Crop.compute_iou, shapes.crops(), originals)))
    summary = f"{len(table):,} stones, mean IoU {mean_iou:.3f}"
    title = f"{stem}: {summary}"
    section_index: tuple[int, ...] = ()
    if scan.ndim == 3:  # show the slice with the largest stone area
        section_index = (int(np.count_nonzero(painting.labels, axis=(1, 2)).argmax()),)
        title += f". Slice {section_index[0]}"
    section = Scan(read_pixels(scan.data[section_index], 2), scan.grid.plane)
    masks = section.data != 0, painting.labels[section_index] > 0
    with atomic_write(figure_path) as temporary_path:
        create_comparison_figure(*masks, section.grid, title).savefig(temporary_path)
    yield f"{summary}."
    if len(unmet_labels := table["label"][shapes.table["status"] != STATUS_OK]):
        yield f"Only the nearest shape was found for label {format_labels(unmet_labels)}."
    yield from filter(None, (painting.describe_losses(), str(labels_path), str(figure_path)))

    study_source = section if per_slice else scan
    study = scale_study(study_source, model=[None, *models], kind=kind, device=device)
    study.save(study_path)
    remarks = study.remarks() and f"In the scale study: {study.remarks()}"
    yield from filter(None, (remarks, str(study_path)))


def _write_shape_outputs(
    scan: Scan,
    table: pd.DataFrame,
    kind: LabelKind,
    title: str,
    indices_path: Path,
    summary_path: Path,
    report_path: Path,
) -> None:
    """Write the shape indices, the summary and the one-page report of a measured scan."""
    per_slice = "slice" in table
    indices = measure_shape_indices(scan, kind=kind, per_slice=per_slice)
    # They get their own file because `generate` would honour their roundness and roughness.
    write_table(indices.assign(unit=scan.unit), indices_path)
    table = table.merge(indices)
    summary = summarize_specimen(scan, kind=kind, per_slice=per_slice, table=table)
    summary_row = summary.to_frame().T.astype({"stone_count": int}).assign(unit=scan.unit)
    write_table(summary_row, summary_path)
    write_report_figure(table, summary, title, report_path)
