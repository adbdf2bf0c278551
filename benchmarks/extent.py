"""The error of the aggregate fraction of plain labels: python benchmarks/extent.py [SCAN].

The specimens are simulated, with air around them. The constants of the estimate were chosen on
other seeds. SCAN is a grey volume with dark stones, whose segmentation supplies the true extent.
"""

import sys
import warnings
from itertools import product

import numpy as np
import pandas as pd
from specimens import SHAPES, create_outline, create_pack, remove_cut_stones

import napari_aggregen as ag

FRACTIONS = {2: (0.3, 0.45), 3: (0.2, 0.3)}
SIZES = [(2, 400, 100), (2, 400, 60), (2, 400, 25), (2, 100, 10), (3, 90, 32), (3, 90, 14)]
"""The dimension, the side of the specimen and the size of the largest stones, in pixels."""
PRESETS, SEEDS, MARGIN = ("crushed", "rounded gravel"), range(3), 0.1


def compute_error(labels, inside, specimen):
    """Return the relative error of the aggregate fraction in per cent."""
    phases = ag.Mesostructure.from_labels(labels, specimen=specimen, kind="labels").phases
    return 100 * (inside.sum() / np.count_nonzero(phases != ag.Phase.OUTSIDE) - 1)


def generate_specimens(preset, ndim, side, fraction, largest, seed):
    """Yield the name, the labels and the true extent of each specimen."""
    arguments, margin = (preset, ndim, side, fraction, largest, seed), round(MARGIN * side)

    def add_air(labels, inside):
        return np.pad(labels, margin), np.pad(np.broadcast_to(inside, labels.shape), margin)

    for name, shape in {"disc": "disc" if ndim == 2 else "cylinder", "square": "box"}.items():
        pack = create_pack(*arguments, shape=shape)
        yield f"cast {name}", *add_air(pack.labels, pack.phases != ag.Phase.OUTSIDE)
    yield "cast square, no air", pack.labels, np.ones(pack.labels.shape, bool)
    labels = create_pack(*arguments, periodic=True).labels
    yield "crop, no air", labels, np.ones(labels.shape, bool)
    for shape in SHAPES:
        inside = create_outline(shape, side)
        yield f"sawn {shape}", *add_air(labels * inside, inside)
        if shape in ("rotated square", "ellipse"):
            yield f"cast {shape}", *add_air(remove_cut_stones(labels, inside), inside)


def measure_scan_slices(path):
    """Print the aggregate fraction of five slices of a scan, with and without its phases."""
    structure = ag.segment_scan(ag.read_image(path), stones="dark", progress=False)
    indices = ((np.arange(5) + 0.5) * len(structure.labels) / 5).astype(int)
    labels, phases = structure.labels[indices], structure.phases[indices]
    print(f"With phases: {(labels > 0).sum() / (phases != ag.Phase.OUTSIDE).sum():.1%}")
    options = {"kind": "labels", "progress": False}
    stack = ag.summarize_specimen(labels, per_slice=True, **options)["aggregate_fraction"]
    singles = [ag.summarize_specimen(each, **options)["aggregate_fraction"] for each in labels]
    print(f"Plain labels: {stack:.1%} as a stack, {np.mean(singles):.1%} one by one")


def main():
    """Print the mean and the standard deviation of the errors, with those of the hull."""
    warnings.simplefilter("ignore", ag.TargetNotMetWarning)
    rows = []
    for (ndim, side, largest), preset, index, seed in product(SIZES, PRESETS, (0, 1), SEEDS):
        arguments = preset, ndim, side, FRACTIONS[ndim][index], largest, seed
        for name, labels, inside in generate_specimens(*arguments):
            errors = [compute_error(labels, inside, specimen) for specimen in ("auto", "hull")]
            rows.append((name, ndim, largest, len(np.unique(labels)) - 1, *errors))
    table = pd.DataFrame(rows, columns=["specimen", "ndim", "largest", "stones", "auto", "hull"])
    statistics = {"stones": "mean", "auto": ["mean", "std"], "hull": "mean"}
    print(table.groupby(["specimen", "ndim", "largest"]).agg(statistics).round(1).to_string())


if __name__ == "__main__":
    measure_scan_slices(sys.argv[1]) if sys.argv[1:] else main()
