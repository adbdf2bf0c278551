"""Runs `compile_kernels` in a background process, while the user opens a scan."""

import atexit
import os
import subprocess
import sys
from contextlib import suppress
from functools import cache

ENVIRONMENT_VARIABLE = "AGGREGEN_PRECOMPILE"
"""The value 0 disables the process."""


@cache
def start_precompilation() -> None:
    """Start the process, once. A thread would hold the GIL and numba's compiler lock."""
    if os.environ.get(ENVIRONMENT_VARIABLE) == "0" or getattr(sys, "frozen", False):
        return
    windows_flags = ("IDLE_PRIORITY_CLASS", "CREATE_NO_WINDOW")
    with suppress(OSError):  # each call then compiles its own kernels
        process = subprocess.Popen(
            # -P keeps the user's working directory off the module search path.
            [sys.executable, "-P", "-m", "napari_aggregen.compilation"],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"OMP_NUM_THREADS": "1", "NUMBA_NUM_THREADS": "1"},
            creationflags=sum(getattr(subprocess, name, 0) for name in windows_flags),
        )
        atexit.register(_stop_process, process)


def _stop_process(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    process.wait()
