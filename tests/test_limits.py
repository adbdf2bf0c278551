"""Input just beyond a documented limit is refused for that limit, before memory is allocated.

The calls run in a subprocess whose memory is capped.
"""

import json
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from small_vgg import create_synthetic_slice, save_weights
from support import create_label_image

import napari_aggregen as ag
from napari_aggregen.segmentation.corrections.correction import LabelImage
from napari_aggregen.segmentation.corrections.merge import delete_stone

MEMORY_HEADROOM_BYTES = 2**28
LIMITS_PAGE = Path(__file__).parents[1] / "docs" / "console.md"
SUPERSCRIPT_DIGITS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹", "0123456789")


def create_cases():
    """Return pairs of a row of the docs' table of limits and a call that just exceeds it."""
    import dask.array

    labels, (grey, stones), weights = (
        create_label_image(3, 4),
        create_synthetic_slice(),
        save_weights("vgg.safetensors"),
    )
    table, curve = ag.measure(labels), ag.fuller(2, 4)
    one_row, shapes = table.iloc[:1], ag.generate(table)
    large_pack = ag.pack("crushed", (600, 600), 0.1, 0, grading=curve)
    long_table = ag.measure(labels, order=2).iloc[np.zeros(500_001, int)]
    huge_array = dask.array.ones((2**13, 2**13, 2**13 + 1), dtype="u1")
    study = {"stones": "flaky", "pack": {"size": [50, 50], "spacing": 1, "fraction": 0.3}}

    def broadcast_image(*shape):
        return np.broadcast_to(np.uint8(1), shape)

    def create_sparse_file(name, size):
        with Path(name).open("wb") as file:
            file.truncate(size)
        return name

    def pack(size=(100, 100), **options):
        return ag.pack(table, size, 0.1, 0.5, **{"grading": curve} | options)

    calls_by_row = {
        "Pixels of an image held in memory": [
            lambda: ag.scale_study(broadcast_image(2**15, 2**15 + 1)),
            lambda: shapes.to_labels((2**15, 2**15 + 1)),
        ],
        "Pixels of an array given to `measure`": [
            lambda: ag.measure(huge_array),
            lambda: ag.segment_scan(huge_array, output="result.zarr"),
        ],
        "Pixels of the bounding box of a stone in": [
            lambda: ag.measure_shape_indices(broadcast_image(2**13, 2**14 + 1))
        ],
        "Pixels given to `separate` without": [
            lambda: ag.separate(broadcast_image(813, 813, 813)),
            lambda: ag.segment_scan(broadcast_image(813, 813, 813)),
        ],
        "Pixels given to `separate` with `": [
            lambda: ag.separate(broadcast_image(1025, 1024, 1024), per_slice=True)
        ],
        "Pixels of a slice given to `train_segmenter`": [
            lambda: ag.train_segmenter(*[broadcast_image(2**13, 2**13 + 1)] * 2)
        ],
        "Steps of `train_segmenter`": [lambda: ag.train_segmenter(grey, stones, steps=100_001)],
        "Pixels of one correction": [
            lambda: delete_stone(LabelImage(broadcast_image(4097, 4096), np.ones(2), 1), 1)
        ],
        "Order": [lambda: ag.measure(labels, order=13)],
        "Stones in one image": [
            lambda: ag.edit(long_table, elongation=2),
            lambda: ag.generate(long_table),
        ],
        "Elongation": [lambda: ag.edit(one_row, elongation=1001)],
        "Pixels of one generated stone": [lambda: ag.generate(ag.edit(one_row, area=2**24 + 1))],
        "Pixels of all stones": [
            lambda: ag.generate(ag.edit(one_row.iloc[[0] * 200], area=2**24 - 1))
        ],
        "Bytes of a table": [lambda: ag.read_table(create_sparse_file("table.csv", 2**34 + 1))],
        "Factors in a scale study": [lambda: ag.scale_study(labels, factors=np.linspace(1, 2, 65))],
        "Value of a factor": [lambda: ag.scale_study(labels, factors=[101])],
        "Stones in a training run": [lambda: ag.train(procedural=200_001)],
        "Stones in one call of `sample`": [
            lambda: ag.sample(table, 500_001),
            lambda: pack((400, 400), grading=ag.fuller(0.2, 0.3)),
        ],
        "Bytes of a sieve": [lambda: ag.read_grading(create_sparse_file("curve.csv", 2**24 + 1))],
        "Pixels of a pack |": [lambda: pack((2318, 2318))],
        "Width of the gap": [lambda: pack(gap=5.1)],
        "Elements of an `.inp`": [lambda: large_pack.save("pack.inp")],
        "Estimated elements of `create_mesh`": [
            lambda: ag.create_mesh(
                ag.Mesostructure.from_labels(np.zeros((64, 64), int), spacing=(1, 2400)), 1
            )
        ],
        "Pixels of a pack that is exported": [lambda: large_pack.save("pack.dxf")],
        "Voxels of a simulation": [
            lambda: ag.homogenize_elasticity(
                replace(large_pack, phases=broadcast_image(2**14, 2**13 + 1))
            )
        ],
        "Elements that CalculiX solves in 2D": [
            lambda: ag.stiffness(large_pack, element_size=0.8, ccx=sys.executable)
        ],
        "Runs of a parameter study": [
            lambda: ag.run_parameter_study(
                study | {"seeds": 50_001, "vary": {"gap": [0, 1]}}, "out"
            )
        ],
        "Bytes of a study file": [
            lambda: ag.run_parameter_study(create_sparse_file("study.toml", 2**20 + 1), "out")
        ],
        "Pixels of an image to texture": [
            lambda: ag.stylize(broadcast_image(5800, 5800), grey, backbone=weights),
            lambda: ag.texturize(broadcast_image(5800, 5800), grey, stones, backbone=weights),
        ],
        "Iterations": [lambda: ag.texturize(labels, grey, stones, iterations=100_001)],
    }
    return [(row, call) for row, calls in calls_by_row.items() for call in calls]


def read_documented_limit(row_prefix):
    """Return the upper limit in the one row of the docs' table that starts with `row_prefix`."""
    table = LIMITS_PAGE.read_text("utf-8").partition("## Limits")[2]
    (row,) = (line for line in table.splitlines() if line.startswith(f"| {row_prefix}"))
    limit = row.split("|")[2].split(" to ")[-1].split()[0]
    if limit.isascii():
        return int(limit.replace(",", ""))
    return 2 ** int(limit[1:].translate(SUPERSCRIPT_DIGITS))


def parse_numbers(message):
    """Return the numbers in a message, with sizes in MiB or GiB converted to bytes."""
    multipliers = {"": 1, " MiB": 2**20, " GiB": 2**30}
    matches = re.findall(r"(\d+(?:,\d{3})*(?:\.\d+)?)( [MG]iB)?", message)
    return {float(digits.replace(",", "")) * multipliers[unit] for digits, unit in matches}


@pytest.mark.skipif(sys.platform != "linux", reason="the memory cap needs Linux")
def test_each_limit_is_refused_with_its_documented_value_under_a_memory_cap():
    process = subprocess.run(
        [sys.executable, __file__], capture_output=True, text=True, timeout=600
    )
    assert process.returncode == 0, process.stderr
    outcomes = [json.loads(line) for line in process.stdout.splitlines()]
    assert len(outcomes) > 20
    failures = [
        (row, error_type, message)
        for row, error_type, message in outcomes
        if error_type != "ValueError" or read_documented_limit(row) not in parse_numbers(message)
    ]
    assert failures == []


def run_cases_under_memory_cap():
    """Print a line of JSON per case: its row, and the type and message of its error."""
    import resource

    cases = create_cases()
    for name in ag.__all__:  # Lazy imports must not count against the cap.
        getattr(ag, name)
    status = Path("/proc/self/status").read_text().split()
    cap = 1024 * int(status[status.index("VmData:") + 1]) + MEMORY_HEADROOM_BYTES
    resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
    for row, call in cases:
        try:
            call()
            print(json.dumps([row, None, "The call was accepted."]))
        except Exception as error:
            print(json.dumps([row, type(error).__name__, str(error)]))


if __name__ == "__main__":
    run_cases_under_memory_cap()
