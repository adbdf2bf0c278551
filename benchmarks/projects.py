"""Times `save_project` and `load_project` on a grey volume, its labels and a mesostructure.

    python benchmarks/projects.py [DIRECTORY]

The usual project has 256^3 voxels per layer, and the tenfold one ten times as many. The grey
volume is saved twice: unchanged, which is a reference, and after an edit, which stores its pixels.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import tifffile
from napari.components import ViewerModel

import napari_aggregen as ag

SIDE, CELL = 256, 16


def build_viewer(directory, factor):
    """Return a viewer with a noisy scan of balls, and the two layers of its mesostructure."""
    rng = np.random.default_rng(0)
    offsets = np.indices((CELL,) * 3) - (CELL - 1) / 2
    counts = factor * SIDE // CELL, SIDE // CELL, SIDE // CELL
    distances = np.tile(np.linalg.norm(offsets, axis=0).astype(np.float16), counts)
    radii = rng.uniform(4, 7, counts).astype(np.float16)
    mask = distances < radii.repeat(CELL, 0).repeat(CELL, 1).repeat(CELL, 2)
    grey = rng.integers(9000, 12_000, mask.shape, np.uint16) + mask * np.uint16(8000)
    tifffile.imwrite(directory / "scan.tif", grey, imagej=True, metadata={"axes": "ZYX"})
    viewer = ViewerModel()
    scan = ag.read_image(directory / "scan.tif", progress=False)
    viewer.add_image(scan.data, name="scan", scale=(0.2,) * 3, units="mm")
    ag.Mesostructure.from_labels(mask, spacing=0.2, specimen="full").add_to(viewer)
    return viewer


def time_call(function, *arguments):
    """Return the wall-clock and CPU seconds of a call, as text."""
    wall, cpu = time.perf_counter(), time.process_time()
    function(*arguments, progress=False)
    return f"{time.perf_counter() - wall:.2f} s ({time.process_time() - cpu:.2f} s of CPU)"


def main():
    """Print a line per size and kind of scan."""
    for factor in (1, 10):
        with tempfile.TemporaryDirectory(dir=next(iter(sys.argv[1:]), None)) as name:
            viewer, path = build_viewer(Path(name), factor), Path(name, "test.aggregen")
            for kind in ("referenced", "edited"):
                viewer.layers["scan"].data[0, 0, 0] += kind == "edited"
                saving = time_call(ag.save_project, viewer, path)
                loading = time_call(ag.load_project, ViewerModel(), path)
                size = path.stat().st_size / 1e6
                print(f"{factor}×, scan {kind}: save {saving}, load {loading}, {size:.0f} MB")


if __name__ == "__main__":
    main()
