"""Loads the files that a study names, once each, so that workers need no shared file system."""

import hashlib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from napari_aggregen._core.defaults import STONE_PRESETS
from napari_aggregen.io.images import read_image
from napari_aggregen.io.sieve_tables import read_grading
from napari_aggregen.io.tables import read_table
from napari_aggregen.mesostructure.grading import Grading, fuller
from napari_aggregen.mesostructure.sieve_table import sieve_table
from napari_aggregen.mesostructure.structure import find_source_structure
from napari_aggregen.models.loading import load_model
from napari_aggregen.parameter_study.parameters import SHEET_OPTIONS, Parameters


def _read_specimen(path: Path) -> Any:
    scan = read_image(path)
    return find_source_structure(scan) or replace(scan, data=scan.read())


_READERS: dict[str, Callable[..., Any]] = {
    "stones": read_table,
    "model": load_model,
    "clustering": _read_specimen,
    "grading.file": read_grading,
}


class InputLoader:
    """Caches the contents and the SHA-256 digest of each file. Paths start at `directory`."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._contents: dict[tuple[Any, ...], Any] = {}
        self._digests: dict[str, str] = {}

    def load_input(self, parameters: Parameters, name: str, **options: Any) -> Any:
        """Return the contents of the file that `name` gives, a preset's name, or None if unset."""
        if not _is_file_parameter(parameters, name):
            return parameters.get(name)
        if (key := (name, parameters[name], *options.items())) not in self._contents:
            self._contents[key] = _READERS[name](self._find_file(parameters, name), **options)
        return self._contents[key]

    def compute_digests(self, parameters: Parameters) -> dict[str, str]:
        """Return the digest of each file among `parameters`, by the parameter's name."""
        names = [name for name in _READERS if _is_file_parameter(parameters, name)]
        for name in names:
            if parameters[name] not in self._digests:
                with self._find_file(parameters, name).open("rb") as file:
                    digest = hashlib.file_digest(file, "sha256").hexdigest()
                self._digests[parameters[name]] = digest
        return {name: self._digests[parameters[name]] for name in names}

    def build_grading(self, parameters: Parameters) -> Grading | None:
        """Return the curve that the `grading.*` parameters define, or None without any."""
        options = {
            name.removeprefix("grading."): value
            for name, value in parameters.items()
            if name.startswith("grading.")
        }
        if not options:
            return None
        bounds = options.pop("smallest", None), options.pop("largest", None)
        if options.keys() <= {"exponent"} and None not in bounds:
            return fuller(*bounds, **options)
        if options.keys() == {"sizes", "passing"}:
            sizes, passing = options["sizes"], options["passing"]
            if len(sizes) != len(passing):
                raise ValueError(
                    f"grading has {len(sizes)} sizes, but {len(passing)} values of passing."
                )
            return sieve_table(list(zip(sizes, passing, strict=True))).between(*bounds)
        if options.pop("file", None) is not None and options.keys() <= set(SHEET_OPTIONS):
            curve = self.load_input(parameters, "grading.file", **options)
            return curve.in_unit(parameters["unit"]).between(*bounds)
        raise ValueError(
            "grading must be Fuller's curve, as {smallest = 4, largest = 16}, a sieve table, as "
            '{sizes = [4, 8, 16], passing = [0, 45, 100]}, or a sieve sheet, as {file = "a.csv"}.'
        )

    def _find_file(self, parameters: Parameters, name: str) -> Path:
        path = self._directory / Path(parameters[name]).expanduser()
        if not path.is_file():
            presets = f" The presets are {', '.join(map(repr, STONE_PRESETS))}."
            raise ValueError(
                f"{name} = {parameters[name]!r}, but there is no file {path}."
                + presets * (name == "stones")
            )
        return path


def _is_file_parameter(parameters: Parameters, name: str) -> bool:
    return name in parameters and not (name == "stones" and parameters[name] in STONE_PRESETS)
