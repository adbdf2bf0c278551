"""The files of a study's output directory, beside its runs."""

from collections.abc import Callable, Collection, Mapping
from pathlib import Path

from napari_aggregen._core.atomic_write import atomic_write
from napari_aggregen._core.exceptions import OtherStudyError
from napari_aggregen.io.tables import write_table
from napari_aggregen.parameter_study.analysis import ParameterStudy
from napari_aggregen.parameter_study.store import RUN_DIRECTORY_NAME, Outcome

_TABLE_NAMES = "results.csv", "means.csv", "effects.csv", "representative_size.csv"
_SUMMARY_NAME, _FIGURE_NAME = "summary.txt", "figures.pdf"
_FILE_NAMES = *_TABLE_NAMES, _SUMMARY_NAME, _FIGURE_NAME


def check_same_study(directory: Path, stored: Mapping[str, Outcome], keys: Collection[str]) -> None:
    """Raise unless `directory` has no results, or only results of the runs `keys`."""
    if count := sum(key not in keys and not outcome.reason for key, outcome in stored.items()):
        raise OtherStudyError(
            f"{directory} holds {count:,} finished runs that are not part of this study: their "
            "parameters, seeds or input files differ."
        )
    existing = [name for name in _FILE_NAMES if (directory / name).exists()]
    if existing and not (directory / RUN_DIRECTORY_NAME).is_dir():
        raise OtherStudyError(f"{directory} already has {', '.join(existing)}.")


def delete_report(directory: Path) -> None:
    """Delete the files that `write_report` writes."""
    for name in _FILE_NAMES:
        (directory / name).unlink(missing_ok=True)


def write_report(study: ParameterStudy, directory: Path, on_poll: Callable[[], None]) -> None:
    """Write the tables that have rows, the summary, and a page of figures per parameter."""
    from matplotlib.backends.backend_pdf import PdfPages

    tables = study.table, study.means, study.effects, study.sizes
    for table, name in zip(tables, _TABLE_NAMES, strict=True):
        if len(table):
            write_table(table, directory / name, progress=lambda *_: on_poll())
    with atomic_write(directory / _SUMMARY_NAME) as temporary_path:
        temporary_path.write_text(study.describe() + "\n", encoding="utf-8")
    if study.parameters and study.results:
        with atomic_write(directory / _FIGURE_NAME) as path, PdfPages(path) as pages:
            for parameter in study.parameters:
                on_poll()
                pages.savefig(study.figure(parameter))
