"""Measure how well `generate` and `sample` reproduce roundness and roughness.

Usage: surface_descriptors.py DATA [--count N] [--sets crushed-stone stones-3d]

DATA is the directory that holds the real data sets. Times are CPU times.
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import ndimage
from scipy.stats import ks_2samp

import napari_aggregen as ag
from napari_aggregen.descriptors.crops import Crop
from napari_aggregen.generation.surface.search import use_draft_search

NAMES = ["roundness", "roughness"]
MAX_STEP_STONES, SAMPLE_COUNT, PREVIEW_COUNT = 200, {2: 1000, 3: 60}, 8
OPTIONS = {"device": "cpu", "progress": False}


def read_stones(directory, count):
    """Return the table of `count` random stones that have both indices, and their crops."""
    tables, crops = [], []
    for path in sorted(directory.glob("*.tif")):
        labels = np.asarray(ag.read_image(path).data).astype(np.int32)
        options = {"kind": "labels", "progress": False}
        indices = ag.measure_shape_indices(labels, indices=NAMES, **options)
        tables.append(ag.measure(labels, **options).merge(indices))
        boxes = ndimage.find_objects(labels)
        for label in tables[-1]["label"]:
            box = boxes[label - 1]
            crops.append(Crop(labels[box] == label, np.array([side.start for side in box])))
    table = pd.concat(tables, ignore_index=True).dropna(subset=NAMES)
    # The stones of a volume each fill their image, so they all touch its border.
    table = table.query("pieces == 1").drop(columns="touches_border")
    table = table.sample(frac=1, random_state=0).head(count)
    return table, [crops[row] for row in table.index]


def generate_timed(table):
    """Return the generated stones, and the CPU milliseconds per stone."""
    start = time.process_time()
    shapes = ag.generate(table, **OPTIONS)
    return shapes, 1000 * (time.process_time() - start) / len(table)


def print_distances(table, crops):
    """Print the Kolmogorov-Smirnov distances from the real stones, the IoU and the time."""
    ndim, unset = crops[0].mask.ndim, dict.fromkeys(NAMES, np.nan)
    sampled = ag.sample(table, min(SAMPLE_COUNT[ndim], 4 * len(table)), **OPTIONS)
    print("| Stones | KS roundness | KS roughness | IoU | Status ok | Time (ms a stone) |")
    print("| --- | --- | --- | --- | --- | --- |")
    for title, rows in {"generated": table, "sampled": sampled}.items():
        plain_milliseconds = generate_timed(rows.drop(columns=NAMES))[1]
        plain = ag.generate(rows.assign(**unset), **OPTIONS), plain_milliseconds
        for suffix, (shapes, milliseconds) in {
            " without the columns": plain,
            "": generate_timed(rows),
        }.items():
            distances = [ks_2samp(table[n], shapes.table[n].dropna()).statistic for n in NAMES]
            ious = map(Crop.compute_iou, shapes.crops(), crops)
            iou = f"{np.mean(list(ious)):.3f}" if rows is table else ""
            print(
                f"| {title}{suffix} | {distances[0]:.3f} | {distances[1]:.3f} | {iou} "
                f"| {(shapes.table['status'] == 'ok').mean():.0%} | {milliseconds:.1f} |"
            )


def print_sampling_times(table):
    """Print the time per stone of `sample` and then `generate`, as the Sample button runs them."""
    for title, rows in {"without": table.drop(columns=NAMES), "with": table}.items():
        start = time.process_time()
        shapes = ag.generate(ag.sample(rows, 2 * len(table), **OPTIONS), **OPTIONS)
        milliseconds = 1000 * (time.process_time() - start) / len(shapes.masks)
        print(f"Sampling and generating {title} the columns: {milliseconds:.1f} ms a stone")


def print_steps(table):
    """Print the share of stones that meet a step of one interquartile range, within a fifth."""
    steps = table[NAMES].quantile(0.75) - table[NAMES].quantile(0.25)
    rows = table.head(MAX_STEP_STONES)
    print("| Step | Up | Down | Possible targets | Within the real range | Other one held |")
    print("| --- | --- | --- | --- | --- | --- |")
    for name, other in (NAMES, NAMES[::-1]):
        is_met, is_held, is_possible, is_in_range = [], [], [], []
        for sign in (1, -1):
            targets = rows[name] + sign * steps[name]
            edited = ag.edit(rows, **{name: targets.clip(0, 1)})
            achieved = ag.generate(edited, **OPTIONS).table
            is_met.append(abs(achieved[name] - targets) <= steps[name] / 5)
            is_held.append(abs(achieved[other] - rows[other]) <= steps[other] / 5)
            is_possible.append(targets.between(0, 1))
            is_in_range.append(targets.between(*table[name].quantile([0.05, 0.95])))
        subsets = (np.array(is_met)[np.array(each)] for each in (is_possible, is_in_range))
        groups = *is_met, *subsets, is_held
        shares = " | ".join(f"{np.mean(group):.0%}" for group in groups)
        print(f"| {name} by {steps[name]:.2g} | {shares} |")


def print_slider_times(table):
    """Print the median time to generate one edited stone, as the preview does during a drag."""
    rows = table.head(PREVIEW_COUNT)
    for name in ("elongation", *NAMES):
        edited = ag.edit(rows, **{name: rows[name] * (0.8 if name == "roundness" else 1.2)})
        edited = edited.assign(**{other: np.nan for other in NAMES if other != name})
        with use_draft_search(True):
            milliseconds = [generate_timed(edited.loc[[row]])[1] for row in rows.index]
        print(f"A draft with its {name} changed by 20 %: {np.median(milliseconds):.0f} ms")
    milliseconds = [generate_timed(rows.drop(columns=NAMES).loc[[row]])[1] for row in rows.index]
    print(f"One stone without the columns: {np.median(milliseconds):.0f} ms")


def main():
    """Print the tables of each data set."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--count", type=int, default=10**6, help="the stones to use per set")
    parser.add_argument("--sets", nargs="+", default=["crushed-stone", "stones-3d"])
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", ag.NearestShapeWarning)
    for name in arguments.sets:
        table, crops = read_stones(arguments.data / name, arguments.count)
        ag.generate(table.head(2), **OPTIONS)
        print(f"\n{name}: {len(table):,} stones\n")
        print_distances(table, crops)
        print()
        print_steps(table)
        print()
        print_slider_times(table)
        print_sampling_times(table)


if __name__ == "__main__":
    main()
