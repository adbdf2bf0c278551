"""Measure what strokes on 1 % of the pixels gain, against no strokes and against Convpaint.

Each set has images/NAME and labels/NAME, and phases/NAME or valid/NAME. Its slices with the lowest
IoU are trained on, with brush strokes and with scattered pixels. Only stone and mortar are painted,
and Convpaint's stones in other phases are not counted against it. Times are processor time.
"""

import argparse
import hashlib
import subprocess
import warnings
from dataclasses import dataclass
from pathlib import Path
from time import process_time

import numpy as np
import pandas as pd
import tifffile
from scipy import ndimage

import napari_aggregen as ag

PAINTED_FRACTION = 0.01


@dataclass(frozen=True)
class Case:
    """A slice with its true stones."""

    name: str
    image: np.ndarray
    stones: np.ndarray
    solid: np.ndarray
    """The stones and the mortar, where strokes may lie."""
    valid: np.ndarray
    """The pixels that count."""

    def compute_iou(self, stones):
        """Return the IoU of a mask with the true stones."""
        return (stones & self.stones & self.valid).sum() / (
            (stones | self.stones) & self.valid
        ).sum()

    def score_model(self, model):
        """Return the IoU of `separate` with `model`."""
        return self.compute_iou(ag.separate(self.image, model=model, progress=False) > 0)


def read_cases(directory):
    """Yield the slices of a set."""
    for path in sorted((directory / "images").iterdir()):
        if (image := tifffile.imread(path)).ndim == 2:
            valid_path, phases_path = (directory / name / path.name for name in ("valid", "phases"))
            valid = np.ones(image.shape, bool)
            valid = tifffile.imread(valid_path) > 0 if valid_path.exists() else valid
            solid = tifffile.imread(phases_path) <= 1 if phases_path.exists() else valid
            stones = tifffile.imread(directory / "labels" / path.name) > 0
            yield Case(f"{directory.name}/{path.stem}", image, stones, solid, valid)


def paint_scattered(case, rng):
    """Return annotations at random pixels."""
    annotations = np.zeros(case.image.shape, np.uint8)
    count = int(PAINTED_FRACTION * annotations.size)
    indices = rng.choice(np.flatnonzero(case.solid), count, replace=False)
    annotations.flat[indices] = 2 - case.stones.flat[indices]
    return annotations


def paint_brush(case, rng):
    """Return curved strokes that keep away from the outlines, half in stones and half in mortar."""
    annotations = np.zeros(case.stones.shape, np.uint8)
    radius, length = int(min(annotations.shape) >= 256), min(annotations.shape) // 10
    count = int(PAINTED_FRACTION * annotations.size / 2) - (2 * radius + 1) ** 2 + 1
    for value, region in ((1, case.stones), (2, ~case.stones)):
        interior = ndimage.binary_erosion(region & case.solid, iterations=2 + 2 * radius)
        starts, step = np.argwhere(interior), length
        while np.count_nonzero(annotations == value) < count:
            if step == length:
                point, angle, step = rng.choice(starts) + 0.5, rng.uniform(0, 2 * np.pi), 0
            row, column = point.astype(int)
            if not interior[row, column]:
                step = length
                continue
            annotations[row - radius : row + radius + 1, column - radius : column + radius + 1] = (
                value
            )
            angle += rng.normal(0, 0.15)
            point, step = point + np.array([np.sin(angle), np.cos(angle)]), step + 1
    return annotations


def run_convpaint(jobs, python, cache_directory):
    """Return Convpaint's stones for each (image, annotations). Only new ones are computed."""
    cache_directory.mkdir(parents=True, exist_ok=True)
    paths = []
    for image, annotations in jobs:
        digest = hashlib.sha256(image.tobytes() + annotations.tobytes()).hexdigest()
        paths.append(cache_directory / f"{digest[:16]}.npz")
        if not paths[-1].exists():
            np.savez(paths[-1], image=image, annotations=annotations)
    if missing := [path for path in paths if "stones" not in np.load(path)]:
        script = Path(__file__).with_name("strokes_peer.py")
        subprocess.run([python, script, *missing], check=True, stdout=subprocess.DEVNULL)
    return [np.load(path)["stones"] for path in paths]


def main():
    """Print a row per slice and kind of strokes."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+", type=Path)
    parser.add_argument("--count", type=int, default=2, help="the number of slices per set")
    parser.add_argument("--seed", type=int, default=0, help="seeds the strokes")
    parser.add_argument("--start", help="a model file; the default is the bundled segmenter")
    parser.add_argument("--convpaint", help="a Python with napari-convpaint and timm")
    parser.add_argument("--cache", type=Path, default=Path("convpaint-cache"))
    options = parser.parse_args()
    warnings.simplefilter("ignore", ag.UncertainSegmentationWarning)

    rows, jobs = [], []
    for directory in options.sets:
        scored = [(case.score_model(options.start), case) for case in read_cases(directory)]
        for iou, case in sorted(scored, key=lambda pair: pair[0])[: options.count]:
            for name, paint in (("brush", paint_brush), ("scattered", paint_scattered)):
                annotations = paint(case, np.random.default_rng(options.seed))
                start_time = process_time()
                model = ag.train_segmenter(
                    case.image, annotations, start=options.start, device="cpu", progress=False
                )
                seconds = process_time() - start_time
                rows.append((case.name, name, seconds, iou, case.score_model(model)))
                jobs.append((case, annotations))
    table = pd.DataFrame(rows, columns=["slice", "strokes", "seconds", "before", "after"])
    if options.convpaint:
        inputs = [(case.image, annotations) for case, annotations in jobs]
        results = run_convpaint(inputs, options.convpaint, options.cache)
        table["convpaint"] = [
            case.compute_iou(stones & case.solid)
            for (case, _), stones in zip(jobs, results, strict=True)
        ]
    print(table.round(3).to_string(index=False))


if __name__ == "__main__":
    main()
