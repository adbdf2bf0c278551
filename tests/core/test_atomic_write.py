"""Saves that are killed, or that run at the same time."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

import napari_aggregen
from napari_aggregen._core.atomic_write import atomic_write

SAVE_SCRIPT = """
import sys
sys.path.insert(0, sys.argv[1])
from napari_aggregen._core.atomic_write import atomic_write
with atomic_write("child.txt") as path:
    path.write_text("child")
    print("writing", flush=True)
    sys.stdin.readline()
"""


@contextmanager
def start_save():
    """Yield a process that is inside `atomic_write` until its input is closed."""
    command = [sys.executable, "-c", SAVE_SCRIPT, Path(napari_aggregen.__file__).parents[1]]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline().strip() == b"writing"
        yield process


def save_text(name):
    with atomic_write(name) as path:
        path.write_text(name)


def read_directory():
    return {path.name: path.is_file() and path.read_text() for path in Path().iterdir()}


def test_next_save_removes_temporary_files_of_killed_process():
    save_text("child.txt")
    with start_save() as process:
        process.kill()
    assert any(path.is_dir() for path in Path().iterdir())
    save_text("next.txt")
    assert read_directory() == {"child.txt": "child.txt", "next.txt": "next.txt"}


def test_cleanup_skips_running_save_of_another_process():
    with start_save() as process:
        save_text("next.txt")
    assert process.returncode == 0
    assert read_directory() == {"child.txt": "child", "next.txt": "next.txt"}


def test_cleanup_skips_running_saves_of_other_threads():
    names = [f"{index}.txt" for index in range(200)]
    with atomic_write("outer.txt") as path, ThreadPoolExecutor(8) as pool:
        path.write_text("outer.txt")
        list(pool.map(save_text, names))
    assert read_directory() == {name: name for name in [*names, "outer.txt"]}


def test_failed_rename_restores_the_replaced_directory(tmp_path, monkeypatch):
    target, rename = tmp_path / "store", Path.rename
    target.mkdir()
    (target / "old").touch()

    def rename_unless_new(source, destination):
        if (source / "new").exists():
            raise PermissionError
        return rename(source, destination)

    def save():
        with atomic_write(target) as path:
            path.mkdir()
            (path / "new").touch()

    monkeypatch.setattr(Path, "rename", rename_unless_new)
    with pytest.raises(PermissionError):
        save()
    assert sorted(tmp_path.rglob("*")) == [target, target / "old"]
