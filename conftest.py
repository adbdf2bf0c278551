"""Configuration shared by the tests and the doctests."""

import gc
import os

import pytest
from hypothesis import settings

os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
os.environ["AGGREGEN_PRECOMPILE"] = "0"
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40)
settings.load_profile("seeded")


def pytest_collection_finish():
    """Exclude the imported modules from garbage collection, which takes a second to scan them."""
    gc.freeze()


@pytest.fixture(autouse=True)
def _use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
