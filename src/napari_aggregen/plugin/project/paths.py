"""Paths relative to a project's directory, so that a project can move with its files."""

import os
from pathlib import Path


def format_relative_path(path: Path, directory: Path) -> str:
    """Return `path` relative to `directory` with forward slashes, or absolute on another drive."""
    try:
        return Path(os.path.relpath(path.parent.resolve() / path.name, directory)).as_posix()
    except ValueError:
        return path.absolute().as_posix()


def resolve_relative_path(text: str, directory: Path) -> Path:
    """Return the absolute path of a result of `format_relative_path`."""
    return Path(os.path.normpath(directory / text))
