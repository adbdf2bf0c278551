import subprocess
import sys
from unittest.mock import Mock

import psutil

from napari_aggregen.plugin.jobs.precompilation import start_precompilation

SCRIPT = """
import psutil
from napari_aggregen.plugin.jobs.precompilation import start_precompilation
start_precompilation()
start_precompilation()
print(*(child.pid for child in psutil.Process().children()))
"""


def test_one_process_starts_and_ends_with_its_parent(tmp_path, monkeypatch):
    monkeypatch.delenv("AGGREGEN_PRECOMPILE")
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    (process_id,) = subprocess.check_output([sys.executable, "-c", SCRIPT], timeout=60).split()
    assert not psutil.pid_exists(int(process_id))


def test_environment_variable_disables_the_process(monkeypatch):
    monkeypatch.setattr(subprocess, "Popen", popen := Mock())
    start_precompilation.__wrapped__()
    popen.assert_not_called()
