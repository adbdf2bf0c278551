"""The Parameter study widget's background work."""

import hashlib
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import numpy as np
import tomli_w

import napari_aggregen as ag
from napari_aggregen._core.atomic_write import atomic_write
from napari_aggregen._core.exceptions import OtherStudyError
from napari_aggregen.mesostructure.grading import Grading
from napari_aggregen.parameter_study.definition import FORMAT_VERSION, parse_definition
from napari_aggregen.plugin.jobs.calls import Call
from napari_aggregen.plugin.jobs.runner import ProgressCallback

if TYPE_CHECKING:
    from napari_aggregen.parameter_study.analysis import ParameterStudy

STUDY_FILE_NAME = "study.toml"
_MAX_SIEVE_COUNT = 65


@dataclass(frozen=True)
class StudySettings:
    """The widget's inputs."""

    grid: dict[str, Any]
    pack_call: Call
    fuller: dict[str, Any] | None
    """The parameters of the grading, if it is Fuller's curve."""
    materials: dict[str, dict[str, float]]
    plane: str


@dataclass(frozen=True)
class StudyRequest:
    """What a button asks for."""

    source: StudySettings | Path
    output_directory: Path
    device: str
    should_run: bool

    @property
    def path(self) -> Path:
        """The TOML file."""
        source = self.source
        return source if isinstance(source, Path) else self.output_directory / STUDY_FILE_NAME


def process_request(
    request: StudyRequest, overwrite: bool, progress: ProgressCallback
) -> "ParameterStudy | OtherStudyError | None":
    """Write any settings as TOML, and run the file. Return the error that `overwrite` avoids."""
    try:
        if isinstance(request.source, StudySettings):
            _write_study_file(request.source, request.path, overwrite, progress)
        if not request.should_run:
            return None
        options: dict[str, Any] = {"overwrite": overwrite, "device": request.device}
        table = ag.run_parameter_study(
            request.path, request.output_directory, progress=progress, **options
        )
    except OtherStudyError as error:
        return error
    return ag.analyze_parameter_study(table)


def _write_study_file(
    settings: StudySettings, path: Path, overwrite: bool, progress: ProgressCallback
) -> None:
    from napari_aggregen.parameter_study.plan import plan_runs

    path.parent.mkdir(parents=True, exist_ok=True)
    contents = _build_contents(settings, path.parent, progress)
    plan_runs(parse_definition(contents, path.parent), lambda: progress(0, 1))
    data = _format_toml(contents).encode()
    if path.exists() and path.read_bytes() != data and not overwrite:
        raise OtherStudyError(f"{path} has other settings.")
    with atomic_write(path) as temporary_path:
        temporary_path.write_bytes(data)


def _format_toml(contents: dict[str, Any]) -> str:
    """Return TOML with each list on one line. tomli_w gives each item a line of its own."""
    text = re.sub(r"(?<=\[)\n    |,\n(?=\]$)", "", tomli_w.dumps(contents), flags=re.MULTILINE)
    return text.replace(",\n    ", ", ")


def _build_contents(
    settings: StudySettings, directory: Path, progress: ProgressCallback
) -> dict[str, Any]:
    """Return the TOML data. Stones and a specimen to match become files in `directory`."""
    (stones,), pack = settings.pack_call.evaluate_arguments(progress)
    model, grid = pack.pop("model"), dict(settings.grid)
    del pack["device"], pack["seed"]
    if not isinstance(table := stones, str):
        stones = _write_input(
            directory, "stones.csv", lambda path: ag.write_table(table, path, progress=progress)
        )
    if (specimen := pack.get("clustering")) is not None:
        write = getattr(specimen, "save", lambda path: ag.write_labels(specimen, path))
        pack["clustering"] = _write_input(directory, "clustering.tif", write)
    pack["grading"] = settings.fuller or _describe_grading(pack["grading"])
    return {
        "format": FORMAT_VERSION,
        "stones": stones,
        **({"model": model.as_posix()} if model else {}),
        **({"plane": settings.plane} if len(pack["size"]) == 2 else {}),
        "pack": {name: list(v) if isinstance(v, tuple) else v for name, v in pack.items()},
        "materials": settings.materials,
        **grid,
    }


def _describe_grading(grading: Grading) -> dict[str, list[float]]:
    sizes = grading.knots()
    if len(sizes) > _MAX_SIEVE_COUNT:
        sizes = np.geomspace(grading.smallest, grading.largest, _MAX_SIEVE_COUNT)
    return {"sizes": sizes.tolist(), "passing": (100 * grading.passing(sizes)).tolist()}


def _write_input(directory: Path, name: str, write: Callable[[Path], Any]) -> str:
    """Write a file under a name that includes its digest, so that it replaces no other input."""
    with TemporaryDirectory() as temporary_directory:
        write(source := Path(temporary_directory, name))
        data = source.read_bytes()
    target = directory / f"{source.stem}-{hashlib.sha256(data).hexdigest()[:8]}{source.suffix}"
    with atomic_write(target) as temporary_path:
        temporary_path.write_bytes(data)
    return target.name
