"""Time and peak memory of segmenting simulated zarr volumes block by block."""

import argparse
import multiprocessing
import tempfile
import time
from contextlib import nullcontext, suppress
from pathlib import Path

import numpy as np
import psutil
import zarr
from scipy import ndimage

import napari_aggregen as ag

TILE_SIDE, CHUNK_SIDE, SPACING = 128, 64, 0.25
AIR, MORTAR, STONE, NOISE = 4000, 20000, 26000, 1500


def create_tile():
    """Return the blurred grey values of a periodic pack with pores."""
    size = (TILE_SIDE * SPACING,) * 3
    options = {"grading": ag.fuller(4, 10), "porosity": 0.01, "periodic": True, "progress": False}
    pack = ag.pack("crushed", size, SPACING, 0.35, **options)
    is_stone, is_pore = pack.phases == ag.Phase.AGGREGATE, pack.phases == ag.Phase.PORE
    return ndimage.gaussian_filter(
        np.select([is_stone, is_pore], [STONE, AIR], MORTAR).astype(np.float32), 0.8, mode="wrap"
    )


def write_core(path, tile, side):
    """Write a cube that holds a cylinder of repeated tiles in air, with noise."""
    volume = zarr.create_array(path, shape=(side,) * 3, dtype=np.uint16, chunks=(CHUNK_SIDE,) * 3)
    rng, indices = np.random.default_rng(0), np.arange(side) % TILE_SIDE
    is_air = np.hypot(*(np.indices((side, side)) - side / 2)) > 0.48 * side
    for start in range(0, side, CHUNK_SIDE):
        slab = tile[np.ix_(indices[start : start + CHUNK_SIDE], indices, indices)]
        slab[:, is_air] = AIR
        slab += NOISE * rng.standard_normal(slab.shape, np.float32)
        volume[start : start + CHUNK_SIDE] = slab.clip(0).astype(np.uint16)


def segment_core(source, output, worker_count, model):
    """Segment the volume, on a local cluster if `worker_count` is not 0."""
    context = nullcontext()
    if worker_count:
        from distributed import Client

        context = Client(n_workers=worker_count, threads_per_worker=1, dashboard_address=None)
    with context:
        ag.segment_scan(zarr.open_array(source), output=output, model=model, progress=False)


def measure_process_tree(target, *arguments):
    """Run `target` in a new process. Return its seconds, CPU seconds and peak resident GB."""
    process = multiprocessing.get_context("spawn").Process(None, target, args=arguments)
    started, peak_bytes, cpu_seconds = time.perf_counter(), 0, {}
    process.start()
    root = psutil.Process(process.pid)
    while process.is_alive():
        with suppress(psutil.NoSuchProcess):
            members = [root, *root.children(recursive=True)]
            peak_bytes = max(peak_bytes, sum(member.memory_info().rss for member in members))
            cpu_seconds |= {member.pid: sum(member.cpu_times()[:2]) for member in members}
        process.join(0.05)
    if process.exitcode:
        raise RuntimeError(f"The segmentation failed with the exit code {process.exitcode}.")
    return time.perf_counter() - started, sum(cpu_seconds.values()), peak_bytes / 1e9


def count_differences(source, output, model):
    """Return the number of voxels whose label or phase differs from the result in memory."""
    expected = ag.segment_scan(zarr.open_array(source), model=model, progress=False)
    labels, phases = (ag.read_image(output, dataset=name).data for name in (None, "phases"))
    return int(((labels != expected.labels) | (phases != expected.phases)).sum())


def main():
    """Print one row per volume. Times include the start of Python and the imports."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sides", type=int, nargs="+", default=[256, 512])
    parser.add_argument("--workers", type=int, default=0, help="of a local cluster; 0 for none")
    parser.add_argument("--model", help="a segmenter's file, instead of the bundled one")
    parser.add_argument("--compare", action="store_true", help="also segment it in memory")
    options, tile = parser.parse_args(), create_tile()
    print("| Volume | Stones | Time | CPU time | Per voxel | Peak memory | Differing voxels |")
    print("| --- " * 7 + "|", flush=True)
    for side in options.sides:
        with tempfile.TemporaryDirectory() as directory:
            source, output = Path(directory, "core.zarr"), Path(directory, "stones.zarr")
            write_core(source, tile, side)
            seconds, cpu_seconds, peak = measure_process_tree(
                segment_core, source, output, options.workers, options.model
            )
            stone_count = int(ag.read_image(output, progress=False).data.max())
            differences = (
                count_differences(source, output, options.model) if options.compare else ""
            )
            print(
                f"| {side}³ | {stone_count:,} | {seconds:.0f} s | {cpu_seconds:.0f} s | "
                f"{1e6 * seconds / side**3:.2f} µs | {peak:.2f} GB | {differences} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
