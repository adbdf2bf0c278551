from concurrent.futures import CancelledError
from unittest.mock import Mock

import pytest

import napari_aggregen as ag
from napari_aggregen import compilation


@pytest.fixture
def marker_path(tmp_path, monkeypatch):
    path = tmp_path / compilation._get_marker_path().name
    monkeypatch.setattr(compilation, "_get_marker_path", lambda: path)
    return path


def test_all_calls_run_without_warnings(marker_path):
    progress = Mock()
    ag.compile_kernels(progress=progress)
    completed_count, total = progress.call_args.args
    assert completed_count == total == progress.call_count
    assert marker_path.exists()


def test_calls_are_repeated_only_after_a_cancellation_or_an_upgrade(marker_path, monkeypatch):
    call = Mock()
    monkeypatch.setattr(compilation, "_list_calls", lambda: [call])
    with pytest.raises(CancelledError):
        ag.compile_kernels(progress=Mock(side_effect=CancelledError))
    for _ in range(2):
        ag.compile_kernels(progress=False)
    assert call.call_count == 2
    monkeypatch.setattr("numba.__version__", "99.0")
    ag.compile_kernels(progress=False)
    assert call.call_count == 3
