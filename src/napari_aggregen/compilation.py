"""Fills numba's cache ahead of the first calls. As a program, it does so at low priority."""

import os
import platform
import sys
from collections.abc import Callable
from functools import cache, partial
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np

import napari_aggregen as ag
from napari_aggregen._core.exceptions import suppress_thread_warnings
from napari_aggregen._core.progress import Progress, track_progress


def compile_kernels(*, progress: Progress = True) -> None:
    """Compile the numba kernels now, so that the first calls after installing need not.

    This runs each step on a small specimen, and takes one to two minutes. numba keeps the machine
    code on disk, per CPU model, in `NUMBA_CACHE_DIR` if that is set. If the cache is already
    filled, this returns at once. Other processes may use the cache meanwhile.

    Parameters
    ----------
    progress : bool or callable
        As in `measure`.

    Raises
    ------
    OSError
        If numba has no writable cache directory.

    Examples
    --------
    >>> import napari_aggregen as ag
    >>> ag.compile_kernels(progress=False)  # doctest: +SKIP
    """
    marker_path, fingerprint = _get_marker_path(), _compute_fingerprint()
    if marker_path.exists() and marker_path.read_text() == fingerprint:
        return
    calls = _list_calls()
    with suppress_thread_warnings(), track_progress(progress, len(calls), "Compiling") as counter:
        for call in calls:
            call(progress=False)
            counter(1)
    marker_path.write_text(fingerprint)


def _get_marker_path() -> Path:
    """Return the file, among the cached kernels, that marks them complete for this CPU."""
    from napari_aggregen.descriptors.runs import find_root

    if (directory := find_root.stats.cache_path) is None:
        raise OSError("numba has no writable cache directory. Set NUMBA_CACHE_DIR to one.")
    target = find_root.targetctx.codegen().magic_tuple(), platform.python_version()
    return Path(directory, f"compiled-{sha256(repr(target).encode()).hexdigest()[:16]}.txt")


def _compute_fingerprint() -> str:
    """Return a hash that changes whenever numba would discard its cache."""
    from numba import __version__ as numba_version

    paths = sorted(Path(__file__).parent.rglob("*.py"))
    stamps = [(status.st_mtime, status.st_size) for status in map(Path.stat, paths)]
    return sha256(repr((numba_version, stamps)).encode()).hexdigest()


def _list_calls() -> list[Callable[..., Any]]:
    """Return calls that together use the kernels' usual signatures, in workflow order."""
    from napari_aggregen.sample_slice import SPACING, UNIT, layer_data

    grey, labels = (data[:400, :400] for data, _, _ in layer_data())
    calibration: dict[str, Any] = {"spacing": SPACING, "unit": UNIT}
    get_table = cache(partial(ag.measure, labels, **calibration, progress=False))

    def get_pack(ndim: int, size: int = 16, **options: Any) -> Any:
        specimen, grading = ((size,) * ndim, 0.5, 0.2), ag.fuller(2, 4)
        options |= {"grading": grading, "itz": 0.05, "device": "cpu", "progress": False}
        return ag.pack("crushed", *specimen, **options)

    get_disc = cache(partial(get_pack, 2, shape="disc"))
    get_square = cache(partial(get_pack, 2, periodic=True))
    get_cube = cache(partial(get_pack, 3, periodic=True))

    def bind_pack(function: Callable[..., Any], get: Callable[[], Any], **options: Any) -> Any:
        return lambda progress: function(get(), **options, progress=progress)

    return [
        partial(ag.segment_scan, grey, **calibration, device="cpu"),
        *(partial(ag.measure, labels.astype(dtype)) for dtype in ("u1", "u2", "u4", "u8")),
        partial(ag.measure, labels.clip(0, 1), specimen=np.tri(len(labels), dtype=bool)),
        partial(ag.summarize_specimen, labels, **calibration),
        partial(ag.measure_shape_indices, labels),
        lambda progress: ag.generate(get_table(), device="cpu", progress=progress),
        bind_pack(ag.measure, get_disc),
        bind_pack(ag.summarize_specimen, get_disc),
        bind_pack(ag.summarize_specimen, get_cube),
        bind_pack(ag.homogenize_elasticity, get_disc, device="cpu"),
        bind_pack(ag.homogenize_elasticity, get_square, device="cpu"),
        bind_pack(ag.homogenize_elasticity, get_cube, device="cpu"),
        bind_pack(ag.homogenize_diffusion, get_disc, device="cpu"),
        bind_pack(ag.homogenize_diffusion, get_cube, device="cpu"),
        bind_pack(ag.stiffness, get_cube, device="cpu"),
        bind_pack(ag.create_mesh, get_disc),
        lambda progress: get_pack(2, clustering=get_pack(2, size=32)),
    ]


def _run_in_background() -> None:
    """Compile at the lowest priority, and stop if the parent process crashes."""
    parent_id = os.getppid()

    def exit_if_orphaned(*_: int) -> None:
        if os.getppid() != parent_id:
            sys.exit()

    if sys.platform != "win32":  # there, the parent sets the priority
        os.nice(19)
    compile_kernels(progress=exit_if_orphaned)


if __name__ == "__main__":
    _run_in_background()
