"""The finished runs of a study: a JSON file each, named after the run's key."""

import json
from collections.abc import Collection
from dataclasses import asdict, dataclass, field
from importlib.metadata import version
from math import isfinite
from pathlib import Path
from typing import Any

from napari_aggregen._core.atomic_write import atomic_write

FORMAT_VERSION = 1
RUN_DIRECTORY_NAME = "runs"
_FILE_PATTERN = "[0-9a-f]" * 20 + ".json"


@dataclass
class Outcome:
    """What a run returned."""

    results: dict[str, float] = field(default_factory=dict)
    reason: str = ""
    """Why the run failed. It is empty for a successful one."""
    note: str = ""
    """The warnings of the run."""
    version: str = field(default_factory=lambda: version("napari-aggregen"))


class RunStore:
    """Reads and writes the run files in a study's `output_directory`."""

    def __init__(self, output_directory: Path) -> None:
        self.directory = output_directory / RUN_DIRECTORY_NAME

    def read_outcomes(self) -> dict[str, Outcome]:
        """Return the stored outcomes by key."""
        return {path.stem: _read_outcome(path) for path in self.directory.glob(_FILE_PATTERN)}

    def write_outcome(self, key: str, description: dict[str, Any], outcome: Outcome) -> None:
        """Store `outcome` atomically, with the `description` of its run."""
        results = {name: v if isfinite(v) else str(v) for name, v in outcome.results.items()}
        record = {"format": FORMAT_VERSION, **description, **asdict(outcome), "results": results}
        with atomic_write(self.directory / f"{key}.json") as temporary_path:
            temporary_path.write_text(json.dumps(record, indent=1), encoding="utf-8")

    def delete_outcomes(self, keys: Collection[str]) -> None:
        """Delete the files of `keys`."""
        for key in keys:
            (self.directory / f"{key}.json").unlink(missing_ok=True)


def _read_outcome(path: Path) -> Outcome:
    try:
        record = json.loads(path.read_bytes())
        if (file_format := record["format"]) == FORMAT_VERSION:
            results = {name: float(value) for name, value in record["results"].items()}
            return Outcome(results, record["reason"], record["note"], record["version"])
    except (AttributeError, KeyError, TypeError, ValueError):
        raise ValueError(f"{path} is damaged. Delete it, and its run is repeated.") from None
    raise ValueError(
        f"{path} has format {file_format!r}, but this release reads format {FORMAT_VERSION}. "
        "Upgrade napari-aggregen."
    )
