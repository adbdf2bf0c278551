"""Measure the accuracy and the speed of `segment_scan`.

Usage: segment.py [DIRECTORY ...]. A directory has images/ and labels/ with TIFFs of the same names,
and optionally phases/, or valid/ with the pixels that count.
"""

import sys
import warnings
from pathlib import Path
from time import perf_counter

import numpy as np
import pandas as pd
import tifffile
from common import measure_extra_megabytes, measure_median_seconds
from separate import create_ball_mask, match_stones, simulate_scan
from skimage import transform

import napari_aggregen as ag
from napari_aggregen import sample_slice

MIN_PIXEL_COUNT, MIN_MATCH_IOU = 100, 0.75


def compute_f1(expected, actual):
    """Return the harmonic mean of the recall and the precision of the larger stones."""
    rates = []
    for pair in ((expected, actual), (actual, expected)):
        sizes, _, best_iou = match_stones(*pair)
        rates.append(np.mean(best_iou[sizes >= MIN_PIXEL_COUNT] >= MIN_MATCH_IOU))
    return 2 * np.prod(rates) / max(sum(rates), 1e-12)


def compute_percentage(phases, phase):
    """Return a phase's percentage of the specimen."""
    return 100 * np.count_nonzero(phases == phase) / np.count_nonzero(phases != ag.Phase.OUTSIDE)


def score_image(directory, name):
    """Return the scores that the directory's references allow."""
    structure = ag.segment_scan(tifffile.imread(directory / "images" / name), progress=False)
    expected, actual = tifffile.imread(directory / "labels" / name), structure.labels
    if (directory / "valid").exists():
        is_valid = tifffile.imread(directory / "valid" / name) > 0
        expected, actual = expected * is_valid, actual * is_valid
    scores = {"iou": np.logical_and(expected, actual).sum() / np.logical_or(expected, actual).sum()}
    if expected.max() > 1:
        scores["f1"] = compute_f1(expected, actual)
    if (directory / "phases").exists():
        phases = tifffile.imread(directory / "phases" / name)
        for phase in (ag.Phase.AGGREGATE, ag.Phase.PORE):
            error = compute_percentage(structure.phases, phase) - compute_percentage(phases, phase)
            scores[f"{phase.name.lower()} error"] = error
    return scores


def report_accuracy(directory):
    """Print a row per image, and the mean of the absolute values."""
    names = sorted(path.name for path in (directory / "images").iterdir())
    table = pd.DataFrame({name: score_image(directory, name) for name in names}).T
    table.loc["mean"] = table.abs().mean()
    print(directory.name, table.round(3).to_string(), sep="\n", flush=True)


def report_speed():
    """Print the time of the first call, and the warm time and memory by size."""
    grey = ag.read_image(sample_slice.GREY).read()
    images = [transform.resize(grey, (566, 584)), np.tile(grey[128:-128, 128:-128], (6, 6))]
    images += [simulate_scan(create_ball_mask((side,) * 3)) for side in (100, 215)]
    start = perf_counter()
    ag.segment_scan(images[0], progress=False)
    print(f"first call: {perf_counter() - start:.1f} s")
    for image in images:

        def segment(image=image):
            ag.segment_scan(image, progress=False)

        seconds = measure_median_seconds({"": segment}, 7 if image.size < 1e6 else 1)[""]
        print(f"{image.shape}: {seconds:.2f} s, {measure_extra_megabytes(segment):.0f} MB")


if __name__ == "__main__":
    warnings.simplefilter("ignore", ag.UncertainSegmentationWarning)
    report_speed()
    for argument in sys.argv[1:]:
        report_accuracy(Path(argument))
