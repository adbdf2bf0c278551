"""Time a study on the local cores, on a cluster, and with a kill. The tables must be equal.

Each is a new `aggregen study` process, so the times include its imports.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path
from time import perf_counter

from distributed import LocalCluster

EXAMPLE = Path(__file__).parents[1] / "examples" / "elongation.toml"


def run_command(path, output_directory, *options, kill_after=None):
    """Run the command to its end, or kill it after that many runs. Return its output."""
    code = "import sys; from napari_aggregen.cli import main; sys.exit(main())"
    command = [sys.executable, "-c", code, "study", path, "--out", output_directory, *options]
    lines = []
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        for line in process.stdout:
            lines.append(line)
            if len(lines) == kill_after:
                process.kill()
                break
    return "".join(line for line in lines if "runs finished" not in line)


def main():
    """Print the study's summary, and a table row for each way of running it."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", nargs="?", type=Path, default=EXAMPLE)
    parser.add_argument("--workers", type=int, default=2)
    options = parser.parse_args()
    workers = "--workers", str(options.workers)

    def run_locally(directory):
        print(run_command(options.path, directory, *workers))

    def run_on_cluster(directory):
        arguments = {"n_workers": options.workers, "threads_per_worker": 1}
        with LocalCluster(**arguments, dashboard_address=None) as cluster:
            run_command(options.path, directory, "--scheduler", cluster.scheduler_address)

    def kill_and_resume(directory):
        run_command(options.path, directory, *workers, kill_after=10)
        run_command(options.path, directory, *workers)

    with tempfile.TemporaryDirectory() as parent:
        for function in (run_locally, kill_and_resume, run_on_cluster):
            start = perf_counter()
            function(directory := Path(parent, function.__name__))
            seconds = perf_counter() - start
            expected = Path(parent, run_locally.__name__, "results.csv").read_bytes()
            is_equal = (directory / "results.csv").read_bytes() == expected
            print(f"| {function.__name__} | {seconds:.0f} s | equal: {is_equal} |", flush=True)


if __name__ == "__main__":
    main()
