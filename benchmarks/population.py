"""The bias of D50 in random crops a quarter as wide as a pack: python benchmarks/population.py.

The packs are periodic and the crops wrap around, so that every pixel is equally likely to be seen.
With the argument `cast`, it is the bias in round packs whose wall is passed as their surface.
The constants of the edge correction were chosen on other packs.
"""

import sys
from itertools import product

import numpy as np
import pandas as pd
from specimens import create_pack

import napari_aggregen as ag

GAP_GRADING = {1.9: 0, 2: 1, 4: 35, 8: 40, 12: 100}
PACKS = [  # preset, size, spacing, fraction, grading, shape
    ("crushed", (200, 200), 0.4, 0.45, ag.fuller(2, 16)),
    ("rounded gravel", (300, 300), 0.5, 0.5, ag.fuller(2, 20, 0.45)),
    ("rounded gravel", (150, 150), 0.3, 0.4, ag.fuller(4, 11)),
    ("crushed", (200, 200), 0.4, 0.4, ag.sieve_table(GAP_GRADING)),
    ("flaky", (200, 200), 0.3, 0.35, ag.fuller(2, 10)),
    ("crushed", (120, 120), 0.3, 0.45, ag.fuller(2, 16)),
    ("rounded gravel", (100, 100, 100), 0.8, 0.3, ag.fuller(4, 16)),
    ("crushed", (80, 80, 80), 0.6, 0.25, ag.fuller(3, 10)),
    ("flaky", (100, 100, 100), 0.7, 0.2, ag.fuller(5, 12)),
]
CAST_SIZES = [(2, 1000, 100), (2, 400, 50), (2, 120, 24), (3, 90, 24)]
"""The dimension, the diameter and the size of the largest stones, in pixels."""
SEEDS, CROP_COUNT = {2: range(21, 27), 3: range(21, 23)}, {2: 100, 3: 150}


def compute_d50(table, **options):
    """Return the median sieve size by area or volume."""
    curve = ag.grading_curve(table, **options)
    return np.interp(0.5, curve["passing"], curve["sieve_size"])


def compute_true_d50(table, particles):
    """Return the D50 of a crop as if the full size of each of its cut stones were known."""
    sizes = particles["sieve_size"].to_numpy()[table["label"] - 1]
    order = np.argsort(sizes)
    masses = table.filter(["area", "volume"]).to_numpy()[order].cumsum()
    return np.interp(0.5, masses / masses[-1], sizes[order])


def measure_errors(structure, rng):
    """Return the relative errors of D50, averaged over crops and for all crops in one table."""
    shape = np.array(structure.labels.shape)
    labels = np.pad(structure.labels, [(0, length // 4) for length in shape], "wrap")
    options = {"spacing": structure.spacing, "kind": "labels", "order": 2, "progress": False}
    corners = rng.integers(shape, size=(CROP_COUNT[len(shape)], len(shape)))
    crops = [labels[tuple(map(slice, corner, corner + shape // 4))] for corner in corners]
    tables = [ag.measure(crop, **options) for crop in crops]
    radius = shape[-1] // 4 / 2
    is_inside = np.hypot(*np.ogrid[0.5 - radius : radius, 0.5 - radius : radius]) < radius
    cores = [ag.measure(crop * is_inside, specimen=is_inside, **options) for crop in crops]
    corrected, pooled = [compute_d50(table) for table in tables], pd.concat(tables)
    estimates = {
        "uncorrected": np.mean([compute_d50(table, edge_correction=False) for table in tables]),
        "corrected": np.mean(corrected),
        "median": np.median(corrected),
        "round": np.mean([compute_d50(table) for table in cores if len(table)]),
        "true sizes": np.mean([compute_true_d50(table, structure.particles) for table in tables]),
        "pooled": compute_d50(pooled),
        "pooled, whole rows": compute_d50(pooled.query("not touches_border")),
    }
    expected = compute_d50(structure.particles)
    errors = pd.Series(estimates) / expected - 1
    errors["scatter"] = np.std(corrected) / expected
    return errors


def measure_cast_errors():
    """Print the error of D50 in per cent, and the flagged stones, which are all whole."""
    options = {"spacing": 1, "kind": "labels", "order": 2, "progress": False}
    for ndim, side, largest in CAST_SIZES:
        shape, rows = "disc" if ndim == 2 else "cylinder", []
        for preset, seed in product(("crushed", "rounded gravel"), range(4)):
            pack = create_pack(preset, ndim, side, 0.9 / ndim, largest, seed, shape=shape)
            margins = [(0, 0)] * (ndim - 2) + [(2, 2)] * 2
            labels, inside = (np.pad(each, margins) for each in (pack.labels, pack.phases != 4))
            table = ag.measure(labels, specimen=inside, **options)
            error = compute_d50(table) / compute_d50(table, edge_correction=False) - 1
            rows.append((error, table["touches_border"].mean()))
        error, flagged = np.mean(rows, axis=0)
        print(f"{ndim}D, {side} px, stones of {largest} px: {error:+.1%}, {flagged:.1%} flagged")


def main():
    """Print the errors in per cent."""
    rng, rows = np.random.default_rng(0), {}
    for preset, size, spacing, fraction, grading in PACKS:
        options = {"grading": grading, "periodic": True, "shapes": 16, "progress": False}
        packs = (
            ag.pack(preset, size, spacing, fraction, seed=seed, **options)
            for seed in SEEDS[len(size)]
        )
        name = f"{len(size)}D {preset}, {size[0]} mm, {grading.smallest:g}-{grading.largest:g} mm"
        rows[name] = 100 * pd.DataFrame([measure_errors(pack, rng) for pack in packs]).mean()
    print(pd.DataFrame(rows).T.round(1).to_string())


if __name__ == "__main__":
    measure_cast_errors() if sys.argv[1:] == ["cast"] else main()
