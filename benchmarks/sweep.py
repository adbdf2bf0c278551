"""Time and peak memory of each public call and each widget's main button, first and warm.

Each call runs in a new process, so the first one includes its imports and cached numba kernels.
The widgets need a display, such as `xvfb-run -a`.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path
from timeit import timeit

from common import measure_extra_megabytes
from sweep_inputs import CALIBRATION, SIZES, Inputs

import napari_aggregen as ag

MAX_REPEAT_SECONDS = 15
"""A call that takes longer is not repeated: its warm time would be much the same."""
CALLS = {
    "separate": lambda inputs: ag.separate(inputs.grey),
    "segment_scan": lambda inputs: ag.segment_scan(inputs.grey),
    "measure": lambda inputs: ag.measure(inputs.labels, **CALIBRATION),
    "measure_shape_indices": lambda inputs: ag.measure_shape_indices(inputs.labels, **CALIBRATION),
    "summarize_specimen": lambda inputs: ag.summarize_specimen(inputs.labels, **CALIBRATION),
    "grading_curve": lambda inputs: ag.grading_curve(inputs.table),
    "depth_profile": lambda inputs: ag.depth_profile(inputs.sections),
    "edit elongation": lambda inputs: ag.edit(inputs.table, elongation=2),
    "edit triangularity": lambda inputs: ag.edit(inputs.table, triangularity=0.5),
    "generate": lambda inputs: ag.generate(inputs.table),
    "to_labels": lambda inputs: inputs.shapes.to_labels(),
    "sample": lambda inputs: ag.sample(inputs.table, inputs.stone_count),
    "scale_study": lambda inputs: ag.scale_study(inputs.labels, **CALIBRATION),
    "train, 1 epoch": lambda inputs: ag.train(inputs.labels, epochs=1),
    "load_model": lambda _: ag.load_model(next(Path(ag.__file__).parent.rglob("*2d.safetensors"))),
    "read_grading": lambda inputs: ag.read_grading(inputs.directory / "curve.csv").section(),
    "unfold_sections": lambda inputs: ag.unfold_sections(inputs.labels, **CALIBRATION),
    "pack 2D": lambda inputs: inputs.pack(2),
    "pack 3D": lambda inputs: inputs.pack(3),
    "compare_structures 2D to 3D": lambda inputs: ag.compare_structures(
        inputs.pack_2d, inputs.pack_3d
    ),
    "create_mesh 2D": lambda inputs: ag.create_mesh(inputs.pack_2d),
    "create_mesh 3D": lambda inputs: ag.create_mesh(inputs.pack_3d),
    "save 2D .dxf": lambda inputs: inputs.pack_2d.save(inputs.directory / "out.dxf"),
    "save 2D .msh": lambda inputs: inputs.pack_2d.save(inputs.directory / "out.msh"),
    "save 3D .tif": lambda inputs: inputs.pack_3d.save(inputs.directory / "out.tif"),
    "save 3D .vti": lambda inputs: inputs.pack_3d.save(inputs.directory / "out.vti"),
    "save 3D .inp": lambda inputs: inputs.pack_3d.save(inputs.directory / "out.inp"),
    "save 3D .stl": lambda inputs: inputs.pack_3d.save(inputs.directory / "out.stl"),
    "read_mesostructure": lambda inputs: ag.read_mesostructure(inputs.directory / "pack.tif"),
    "from_labels 3D": lambda inputs: ag.Mesostructure.from_labels(inputs.pack_3d.labels),
    "stiffness 3D": lambda inputs: ag.stiffness(inputs.pack_3d),
    "homogenize_elasticity 3D": lambda inputs: ag.homogenize_elasticity(inputs.pack_3d),
    "homogenize_diffusion 3D": lambda inputs: ag.homogenize_diffusion(inputs.pack_3d),
    "run_parameter_study, 4 runs": lambda inputs: ag.run_parameter_study(
        inputs.study, tempfile.mkdtemp(dir=inputs.directory)
    ),
    "analyze_parameter_study": lambda inputs: ag.analyze_parameter_study(inputs.runs).figure(),
    "write_table": lambda inputs: ag.write_table(inputs.table, inputs.directory / "out.csv"),
    "read_table": lambda inputs: ag.read_table(inputs.directory / "table.csv"),
    "write_labels": lambda inputs: ag.write_labels(inputs.labels, inputs.directory / "out.tif"),
    "read_image": lambda inputs: ag.read_image(inputs.directory / "labels.tif"),
    "stylize": lambda inputs: ag.stylize(
        inputs.labels[inputs.texture_region] > 0, inputs.grey[-224:, :224]
    ),
    "texturize": lambda inputs: ag.texturize(
        inputs.pack_2d.labels[inputs.texture_region],
        inputs.grey[:400, :400],
        inputs.labels[:400, :400],
    ),
}


def load_inputs(name, size, directory):
    """Load only the inputs that a call uses. Unpickling others would import its modules early."""
    inputs = Inputs(size, directory)
    return inputs.load(*CALLS[name].__code__.co_names, *["table"] * (name == "pack 2D"))


def time_call(name, size, directory):
    """Print a table cell: first and warm seconds, and megabytes."""
    inputs, seconds = load_inputs(name, size, directory), []

    def run_once():
        seconds.append(timeit(lambda: CALLS[name](inputs), number=1))

    memory = measure_extra_megabytes(run_once)
    while sum(seconds) < MAX_REPEAT_SECONDS and sum(seconds[1:]) < 1 and len(seconds) < 6:
        run_once()
    warm = f" / {min(seconds[1:]):.2g}" if seconds[1:] else ""
    print(f"{seconds[0]:.3g}{warm} s, {memory:,.0f} MB")


def run_script(script, *arguments):
    """Run a benchmark script in a new process, and return its output."""
    command = [sys.executable, Path(__file__).with_name(script), *map(str, arguments)]
    process = subprocess.run(command, capture_output=True, text=True)
    return (
        process.stdout.strip() if not process.returncode else f"failed: {process.stderr[-300:]!r}"
    )


def main():
    """Print both tables as Markdown."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", nargs="*", choices=CALLS, default=CALLS, metavar="NAME")
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=SIZES)
    parser.add_argument("--no-widgets", action="store_true")
    parser.add_argument("--single-call", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    os.environ |= {"TQDM_DISABLE": "1", "AGGREGEN_PRECOMPILE": "0"}
    if options.single_call:
        return time_call(*options.single_call)
    with tempfile.TemporaryDirectory() as temporary_directory:
        directories = {size: Path(temporary_directory, size) for size in options.sizes}
        for size, directory in directories.items():
            directory.mkdir()
            Inputs(size, directory).save_all()
        print("| Call", *directories, "", sep=" | ")
        for name in options.calls:
            cells = (
                run_script("sweep.py", "--single-call", name, *item) for item in directories.items()
            )
            print(f"| {name}", *cells, "", sep=" | ", flush=True)
        for item in () if options.no_widgets else directories.items():
            print(run_script("sweep_widgets.py", *item), flush=True)


if __name__ == "__main__":
    main()
