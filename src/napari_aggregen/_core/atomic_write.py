"""Atomic file replacement: a failed or killed save leaves the existing file intact."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

from filelock import FileLock

from napari_aggregen._core.typing import PathLike

_PREFIX, _LOCK_SUFFIX = ".saving-", ".lock"


@contextmanager
def atomic_write(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` when the block exits without an exception.

    A directory that is created at that path replaces a directory with all of its contents.
    """
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"The directory {target.parent} does not exist. Create it first.")
    remove_stale_files(target.parent)
    # Another save's cleanup may hold the new lock file briefly, so wait for it.
    with reserve_name(target.parent, uuid4().hex[:12], timeout=-1) as temporary_directory:
        temporary_directory.mkdir(mode=0o700)
        temporary_path = temporary_directory / target.name
        yield temporary_path
        for written_path in filter(Path.is_file, [temporary_path, *temporary_path.rglob("*")]):
            with written_path.open("rb+") as file:
                os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, temporary_path)
        if temporary_path.is_dir() and target.is_dir():
            _replace_directory(temporary_path, target)
        else:
            temporary_path.replace(target)


def _replace_directory(source: Path, target: Path) -> None:
    """Rename `source` to `target`, whose contents move beside `source`: no rename replaces them."""
    backup = source.with_name(f"{source.name}.old")
    try:
        target.rename(backup)
        source.rename(target)
    except BaseException:
        if not target.exists():
            backup.rename(target)
        raise


@contextmanager
def reserve_name(directory: Path, name: str, timeout: float = 0) -> Iterator[Path]:
    """Lock a name against other threads and processes, and yield its temporary path.

    The path and its lock file are deleted on exit. The operating system releases the lock of a
    killed process, which is how `remove_stale_files` recognises its files.

    Raises
    ------
    filelock.Timeout
        If the name is still reserved after `timeout` seconds; -1 waits without limit.
    """
    path = directory / f"{_PREFIX}{name}"
    lock_path = path.with_name(path.name + _LOCK_SUFFIX)
    with FileLock(lock_path, timeout=timeout):
        try:
            yield path
        finally:
            shutil.rmtree(path, ignore_errors=True)
            with suppress(OSError):  # on Windows, the release deletes it
                lock_path.unlink()


def remove_stale_files(directory: Path) -> None:
    """Delete the temporary directories and lock files that killed processes left in `directory`."""
    for path in list(directory.glob(f"{_PREFIX}*")):
        name = path.name.removeprefix(_PREFIX).removesuffix(_LOCK_SUFFIX)
        # A running save raises Timeout, and another user's files PermissionError.
        with suppress(OSError), reserve_name(directory, name):
            pass
