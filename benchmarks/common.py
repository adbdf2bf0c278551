"""Timing and memory helpers, and procedural test images that nothing was tuned on."""

import threading
from itertools import islice
from timeit import default_timer, timeit

import numpy as np


def measure_median_seconds(calls, repeats, timer=default_timer):
    """Return the median seconds of each call in a dict, after one warm-up round.

    The calls alternate, so that other load on the machine affects them equally.
    """
    seconds = {name: [] for name in calls}
    for _ in range(repeats + 1):
        for name, call in calls.items():
            seconds[name].append(timeit(call, timer=timer, number=1))
    return {name: float(np.median(times[1:])) for name, times in seconds.items()}


def measure_extra_megabytes(call):
    """Return the peak growth of the process's resident memory during `call`."""
    import psutil  # gpu.py must run without it

    process, done = psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss]

    def sample_memory():
        while not done.wait(0.002):
            sizes.append(process.memory_info().rss)

    threading.Thread(target=sample_memory, daemon=True).start()
    call()
    done.set()
    return (max(sizes) - sizes[0]) / 1e6


def get_peak_gigabytes():
    """Return the peak resident memory of this process, on Linux."""
    import resource  # Windows lacks it

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def _generate_masks(stone_count, side, ndim):
    # Imported late, so that `sweep.py` can time a call's own imports.
    from napari_aggregen.generation.procedural import generate_procedural_masks

    return generate_procedural_masks(stone_count, seed=99, sides=(side, side), ndim=ndim)


def create_tiled_labels(stone_count, side, canvas_side=None, ndim=2):
    """Return labels with one procedural stone per tile. A 2D stone fills about a sixth of it."""
    tiles_per_axis = int(np.ceil(stone_count ** (1 / ndim) - 1e-9))
    labels = np.zeros((canvas_side or tiles_per_axis * side,) * ndim, np.int32)
    batches = _generate_masks(stone_count, side, ndim)
    masks = (mask for batch in batches for mask in batch)
    for label, tile in enumerate(
        islice(np.ndindex((tiles_per_axis,) * ndim), stone_count), start=1
    ):
        labels[tuple(slice(side * index, side * (index + 1)) for index in tile)] = (
            next(masks) * label
        )
    return labels


def create_random_volume(stone_count, shape, side=48):
    """Return uint16 labels of stones at random positions. The lower label wins an overlap."""
    rng, labels = np.random.default_rng(0), np.zeros(shape, np.uint16)
    masks = np.concatenate(list(_generate_masks(128, side, 3)))
    for label in range(1, stone_count + 1):
        corner = rng.integers(0, np.subtract(shape, side) + 1)
        box = labels[tuple(slice(start, start + side) for start in corner)]
        box[masks[label % len(masks)] & (box == 0)] = label
    return labels
