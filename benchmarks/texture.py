"""Benchmark `texturize` on a real slice: grey statistics, value as training data, and cost.

Usage: texture.py {greys,training,cost} DIRECTORY, where the directory has grey/ and masks/ of
concrete-ct-stack. The first slice supplies the texture and the stones, and the others test the
classifiers.
"""

import argparse
from pathlib import Path
from time import process_time

import numpy as np
from common import get_peak_gigabytes
from scipy import ndimage
from skimage import feature, filters, io

import napari_aggregen as ag

SPACING = 0.09
TRAINING_PIXELS = 100_000


def read_slices(directory):
    """Yield the name, grey image and phases of each slice. The surrounding air is phase 4."""
    for path in sorted((directory / "grey").glob("*.tif")):
        grey = io.imread(path)[..., 0]
        stones = io.imread(directory / "masks" / f"{path.stem}_post.png") > 0
        specimen = ndimage.binary_fill_holes(grey > filters.threshold_minimum(grey))
        yield path.stem, grey, np.where(ndimage.binary_erosion(specimen, iterations=2), stones, 4)


def generate_similar_packs(phases, count, shape="box", side=512):
    """Yield periodic boxes, or discs in air, with a slice's stones, grading and fraction."""
    table = ag.measure(phases == 1, spacing=SPACING, unit="mm")
    fraction, size = np.mean(phases[phases < 4]), (side * SPACING,) * 2
    options = {"shape": shape, "periodic": shape == "box", "progress": False}
    for seed in range(100, 100 + count):
        yield ag.pack(table, size, SPACING, fraction, seed=seed, **options)


def texturize_pack(structure, grey, phases, **options):
    """Return a pack textured like a slice. Only the slice's stone mask is passed on."""
    return ag.texturize(
        structure, grey, phases == 1, scan_spacing=SPACING, unit="mm", progress=False, **options
    )


def report_grey_statistics(slices, output_directory, **options):
    """Print each phase's mean, deviation and grain, for each of three slices."""
    print(
        "| Slice | Phase | Real mean, deviation | Error of the mean | Deviation | Grain | Seconds |"
    )
    print("| --- " * 7 + "|")
    for name, grey, phases in slices[:1] + slices[-2:]:
        (structure,) = generate_similar_packs(phases, 1)
        start = process_time()
        image = texturize_pack(structure, grey, phases, **options)
        seconds = process_time() - start
        # The masks omit stones, which are no reference for the mortar.
        phases = np.where((phases == 0) & (ag.separate(grey, progress=False) > 0), 4, phases)
        for phase in (ag.Phase.MORTAR, ag.Phase.AGGREGATE):
            real, generated = grey[phases == phase], image[structure.phases == phase]
            grains = (
                compute_grain(image)[structure.phases == phase],
                compute_grain(grey)[phases == phase],
            )
            print(
                f"| {name} | {phase.name.lower()} | {real.mean():.1f}, {real.std():.1f} "
                f"| {(generated.mean() - real.mean()) / real.std():+.3f} deviations "
                f"| {generated.std() / real.std() - 1:+.1%} "
                f"| {np.median(grains[0]) / np.median(grains[1]) - 1:+.0%} | {seconds:.1f} |",
                flush=True,
            )
        if output_directory:
            io.imsave(output_directory / f"{name}.png", np.hstack([grey[:512], image]))


def compute_grain(image):
    """Return each pixel's difference from the blurred image. `texturize` does not fit this."""
    return np.abs(image - ndimage.gaussian_filter(image.astype(float), 2))


def report_training(slices, pack_count, **options):
    """Print the stones' IoU on the test slices for a classifier per training set."""
    (_, grey, phases), *test_slices = slices
    training_sets = {"the real slice": [(grey, phases)]}
    for shape, name in (("box", "textured periodic boxes"), ("disc", "textured discs")):
        structures = enumerate(generate_similar_packs(phases, pack_count, shape), start=100)
        training_sets[name] = [
            (texturize_pack(m, grey, phases, seed=n, **options), m.phases) for n, m in structures
        ]
    rng = np.random.default_rng(0)
    training_sets["discs of shuffled real pixels"] = [
        (
            np.choose(truth, [rng.choice(grey[phases == n], truth.shape) for n in (0, 1, 0, 0, 4)]),
            truth,
        )
        for _, truth in training_sets["textured discs"]
    ]
    tests = [
        (compute_features(image)[truth < 4], truth[truth < 4] == 1)
        for _, image, truth in test_slices
    ]
    print(
        f"| Trained on | {' | '.join(name for name, *_ in test_slices)} | Mean | Relative to real |"
    )
    print("| --- " * (len(test_slices) + 3) + "|")
    scores = {}
    for name, pairs in training_sets.items():
        model = fit_classifier(pairs)
        predictions = [(model.predict(x) == 1, truth) for x, truth in tests]
        scores[name] = [(a & b).sum() / (a | b).sum() for a, b in predictions]
        mean, cells = np.mean(scores[name]), " | ".join(f"{iou:.3f}" for iou in scores[name])
        ratio = mean / np.mean(scores["the real slice"])
        print(f"| {name} | {cells} | {mean:.3f} | {ratio:.0%} |", flush=True)


def compute_features(image):
    """Return scikit-image's usual features for trainable segmentation, with their defaults."""
    return feature.multiscale_basic_features(image.astype(np.float32) / 255, workers=1)


def fit_classifier(pairs):
    """Return a small random forest, fitted to TRAINING_PIXELS pixels of the given images."""
    from sklearn.ensemble import RandomForestClassifier

    x = np.concatenate([compute_features(image)[truth < 4] for image, truth in pairs])
    y = np.concatenate([truth[truth < 4] for _, truth in pairs])
    indices = np.random.default_rng(0).choice(len(y), TRAINING_PIXELS, replace=False)
    forest = RandomForestClassifier(
        50, max_depth=10, max_samples=0.2, class_weight="balanced", random_state=0
    )
    return forest.fit(x[indices], y[indices])


def report_cost(slices, **options):
    """Print the time to texture 1500² pixels, and the process's peak memory with the packing."""
    _, grey, phases = slices[0]
    (structure,) = generate_similar_packs(phases, 1, side=1500)
    start = process_time()
    texturize_pack(structure, grey, phases, **options)
    print(f"1500²: {process_time() - start:.1f} s, {get_peak_gigabytes():.2f} GB")


def main():
    """Run the part that the command line selects."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["greys", "training", "cost"])
    parser.add_argument("directory", type=Path)
    parser.add_argument("--packs", type=int, default=6, help="for training")
    parser.add_argument("--output-directory", type=Path, help="for greys: save the images")
    parser.add_argument("--iterations", type=int, default=0, help="of the VGG refinement")
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    slices = list(read_slices(arguments.directory))
    options = {"device": arguments.device, "iterations": arguments.iterations}
    if arguments.part == "greys":
        report_grey_statistics(slices, arguments.output_directory, **options)
    elif arguments.part == "training":
        report_training(slices, arguments.packs, **options)
    else:
        report_cost(slices, **options)


if __name__ == "__main__":
    main()
