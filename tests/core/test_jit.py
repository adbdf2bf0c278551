import runpy

import numba
import pytest

SOURCE = """
from napari_aggregen._core.jit import compile_kernel

@compile_kernel(allocates=False)
def add_offset(value):
    return value + {offset}
"""


@pytest.fixture
def load_kernel(tmp_path, monkeypatch):
    """Return a function that creates the kernel as a new process would, from `kernel.py`."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    (tmp_path / "kernel.py").write_text(SOURCE.format(offset=1))
    return lambda: runpy.run_path(str(tmp_path / "kernel.py"), run_name=__name__)["add_offset"]


def test_kernel_is_loaded_from_the_cache(load_kernel):
    assert load_kernel()(1) == 2
    kernel = load_kernel()
    assert kernel(1) == 2
    assert (kernel.stats.cache_hits.total(), kernel.stats.cache_misses.total()) == (1, 0)


def test_data_file_of_another_signature_is_replaced(load_kernel, tmp_path):
    kernel = load_kernel()
    kernel(1), kernel(0.5)
    integer_file, float_file = sorted(tmp_path.rglob("*.nbc"))
    float_file.write_bytes(integer_file.read_bytes())  # as after two concurrent saves
    assert load_kernel()(0.5) == 1.5
    assert float_file.read_bytes() != integer_file.read_bytes()


def test_data_file_of_an_older_source_is_ignored(load_kernel, tmp_path):
    load_kernel()(1)
    (data_file,) = tmp_path.rglob("*.nbc")
    old_data = data_file.read_bytes()
    (tmp_path / "kernel.py").write_text(SOURCE.format(offset=10))
    load_kernel()(1)
    data_file.write_bytes(old_data)  # as if the process was killed after writing the index
    assert load_kernel()(1) == 11
