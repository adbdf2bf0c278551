"""CPU seconds that numba compiles in each public call, after installing.

The calls run in order in one process with an empty cache, so each pays only for the kernels that
no earlier call has used. With --precompile, `compile_kernels` runs first in a process of its own.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from time import thread_time

from sweep import CALLS as SWEEP_CALLS
from sweep_inputs import CALIBRATION, Inputs

import napari_aggregen as ag

CALLS = {
    "segment_scan": lambda inputs: ag.segment_scan(inputs.grey, **CALIBRATION),
    **{name: SWEEP_CALLS[name] for name in ("separate", "measure", "measure_shape_indices")},
    **{name: SWEEP_CALLS[name] for name in ("summarize_specimen", "generate", "scale_study")},
    "generate with indices": lambda inputs: ag.generate(
        inputs.table.merge(ag.measure_shape_indices(inputs.labels, **CALIBRATION))
    ),
    "pack 2D": lambda inputs: inputs.pack_2d,
    "pack 3D": lambda inputs: inputs.pack_3d,
    "summarize_specimen 3D": lambda inputs: ag.summarize_specimen(inputs.pack_3d),
    "measure_shape_indices 3D": lambda inputs: ag.measure_shape_indices(inputs.pack_3d),
    "unfold_sections": lambda inputs: ag.unfold_sections(Inputs("usual", ".").pack_2d),
    "compare_structures": SWEEP_CALLS["compare_structures 2D to 3D"],
    "homogenize_elasticity 2D": lambda inputs: ag.homogenize_elasticity(inputs.pack_2d),
    **{name: call for name, call in SWEEP_CALLS.items() if name.startswith(("homog", "stiff"))},
    "create_mesh 2D": lambda inputs: ag.create_mesh(inputs.pack_2d),
    "create_mesh 3D": lambda inputs: ag.create_mesh(inputs.pack_3d),
}


def record_compile_seconds():
    """Return a Counter that receives the CPU seconds of each compilation, without its callees."""
    from numba.core import event  # numba reads NUMBA_CACHE_DIR on import

    seconds, stack = Counter(), []

    class Listener(event.Listener):
        def on_start(self, _):
            stack.append([thread_time(), 0])

        def on_end(self, compilation):
            start, nested_seconds = stack.pop()
            elapsed, function = thread_time() - start, compilation.data["dispatcher"].py_func
            name = f"{function.__module__}.{function.__name__}{compilation.data['args']}"
            # numba's own implementations, such as that of np.sort, count for the calling kernel.
            if not stack or name.startswith(ag.__name__):
                seconds[name.removeprefix(f"{ag.__name__}.")] += elapsed - nested_seconds
                nested_seconds = elapsed
            if stack:
                stack[-1][1] += nested_seconds

    event.register("numba:compile", Listener())
    return seconds


def main():
    """Print a Markdown table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", nargs="*", choices=CALLS, default=CALLS, metavar="NAME")
    parser.add_argument("--kernels", action="store_true", help="list each compiled signature")
    parser.add_argument("--precompile", action="store_true")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as directory:
        os.environ.update(NUMBA_CACHE_DIR=directory, TQDM_DISABLE="1")
        if options.precompile:
            code = "import napari_aggregen; napari_aggregen.compile_kernels()"
            subprocess.run([sys.executable, "-c", code], check=True)
            print(f"compile_kernels: {sum(os.times()[2:4]):.1f} s of CPU\n")
        seconds, inputs, total = record_compile_seconds(), Inputs("small", directory), 0
        print("| Call | Compiled signatures | Compiling (CPU s) |\n| --- | --- | --- |")
        for name in options.calls:
            seconds.clear()
            CALLS[name](inputs)
            total += seconds.total()
            print(f"| {name} | {len(seconds)} | {seconds.total():.1f} |", flush=True)
            for kernel, kernel_seconds in seconds.most_common() if options.kernels else ():
                print(f"    {kernel_seconds:.2f} {kernel}")
        print(f"| All | | {total:.1f} |")


if __name__ == "__main__":
    main()
