"""Writes textured images with their ground truth, as training data."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import count
from operator import length_hint
from pathlib import Path
from typing import Any

import numpy as np
from filelock import Timeout
from numpy.typing import ArrayLike, NDArray

from napari_aggregen._core.atomic_write import atomic_write, remove_stale_files, reserve_name
from napari_aggregen._core.progress import Progress, track_progress
from napari_aggregen._core.scan import Scan
from napari_aggregen._core.typing import PathLike
from napari_aggregen.io.images import write_labels, write_plane
from napari_aggregen.texture.layouts import Layout, LayoutKind, read_layout
from napari_aggregen.texture.synthesizer import TextureSynthesizer

_SUBDIRECTORIES = "images", "labels", "phases"


def write_pairs(
    targets: Iterable[Any],
    scan: Any,
    scan_labels: Any,
    folder: PathLike,
    *,
    spacing: ArrayLike | None = None,
    scan_spacing: ArrayLike | None = None,
    unit: str | None = None,
    kind: LayoutKind = "auto",
    scan_kind: LayoutKind = "auto",
    iterations: int | None = None,
    backbone: PathLike | None = None,
    draft: bool = False,
    device: str = "auto",
    seed: int | None = 0,
    progress: Progress = True,
) -> list[Path]:
    """Texture many mesostructures or label images, and write each with its ground truth.

    Parameters
    ----------
    targets : iterable
        Each item is as `labels` of `texturize`. It may be a generator.
    scan, scan_labels
        As in `texturize`.
    folder : str or path
        The output directory. Each target gives the calibrated files `images/0000.tif`,
        `labels/0000.tif` and `phases/0000.tif`. Indices continue after any existing files, and
        concurrent calls never use the same index.
    seed : int or None
        Combined with the index, so that each pair has its own random texture.
    spacing, scan_spacing, unit, kind, scan_kind, iterations, backbone, draft, device, progress
        As in `texturize`.

    Returns
    -------
    list of Path
        The files written to `images/`.
    """
    if not isinstance(targets, Iterable) or getattr(targets, "ndim", 3) < 3:
        raise TypeError(
            f"targets must be an iterable of 2D images or mesostructures, got a single "
            f"{type(targets).__name__}. Put a single one in a list."
        )
    synthesizer = TextureSynthesizer(scan, scan_labels, scan_spacing, unit, scan_kind)
    output_directory = Path(folder).expanduser()
    directories = [output_directory / name for name in _SUBDIRECTORIES]
    stems = (path.stem for directory in directories for path in directory.glob("*.tif"))
    indices = count(max((int(stem) for stem in stems if stem.isdecimal()), default=-1) + 1)
    image_paths: list[Path] = []
    with track_progress(progress, length_hint(targets), "Pairs") as counter:
        for source in targets:
            target = read_layout(source, kind, spacing, unit)
            synthesizer.check_target(target)
            if not image_paths:
                for directory in directories:
                    directory.mkdir(parents=True, exist_ok=True)
                remove_stale_files(output_directory)
                synthesizer.configure_refinement(iterations, backbone, draft, device, progress)
            with _reserve_index(output_directory, indices) as (index, paths):
                rng = np.random.default_rng(None if seed is None else [seed, index])
                image = synthesizer.synthesize_image(target, rng, lambda *_: counter(0), None)
                _write_pair(paths, image, target)
            image_paths.append(paths[0])
            counter(1)
    return image_paths


@contextmanager
def _reserve_index(
    output_directory: Path, indices: Iterator[int]
) -> Iterator[tuple[int, list[Path]]]:
    """Yield the next index that has no files and that no other call is writing, with its paths."""
    for index in indices:
        paths = [output_directory / name / f"{index:04}.tif" for name in _SUBDIRECTORIES]
        with ExitStack() as stack:
            try:
                stack.enter_context(reserve_name(output_directory, f"pair-{index}"))
            except Timeout:
                continue
            if not any(path.exists() for path in paths):
                yield index, paths
                return


def _write_pair(paths: list[Path], image: NDArray[Any], target: Layout) -> None:
    """Write the three files, or none."""
    with ExitStack() as stack:
        image_path, labels_path, phases_path = (
            stack.enter_context(atomic_write(path)) for path in paths
        )
        write_plane(image_path, image, target.scan.grid)
        write_labels(Scan(target.ids, target.scan.grid), labels_path)
        write_labels(Scan(target.phases, target.scan.grid), phases_path)
