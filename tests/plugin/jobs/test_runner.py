import threading

import pytest
from qtpy.QtCore import QObject, QTimer

from napari_aggregen.plugin.jobs.runner import JobRunner


@pytest.fixture
def runner(qtbot):
    owner = QObject()
    runner = JobRunner(owner)
    yield runner
    runner.close()


def test_only_the_newest_pending_job_runs(runner, qtbot):
    release_event, results = threading.Event(), []
    for index in range(4):
        runner.submit(lambda _, index=index: release_event.wait() and index, results.append)
    release_event.set()
    qtbot.waitUntil(lambda: not runner.busy)
    assert results == [0, 3]


def test_cancel_stops_the_work_and_discards_its_result(runner, qtbot):
    results = []

    def run_until_cancelled(report_progress):
        while not threading.Event().wait(0.005):
            report_progress(1, 2)

    with qtbot.waitSignal(runner.progressed):
        runner.submit(run_until_cancelled, results.append)
    runner.cancel()
    runner.submit(lambda _: "next", results.append)
    qtbot.waitUntil(lambda: results == ["next"])


def test_runtime_error_is_reported(runner, qtbot):
    def raise_error(_):
        raise RuntimeError("CUDA out of memory")

    with qtbot.waitSignal(runner.failed) as failure:
        runner.submit(raise_error, print)
    assert "out of memory" in failure.args[0]
    assert not runner.busy


def test_result_steps_outlast_a_cancel_and_precede_the_next_job(runner, qtbot):
    calls = []

    def show_result(_):
        QTimer.singleShot(0, lambda: calls.append("event"))
        runner.cancel()
        runner.submit(lambda _: "next", calls.append)
        yield
        calls.append(runner.busy)

    runner.submit(lambda _: None, show_result)
    qtbot.waitUntil(lambda: not runner.busy)
    assert calls == ["event", True, "next"]


def test_error_in_a_result_step_leaves_the_runner_idle(runner, qtbot):
    def show_result(_):
        yield
        raise KeyError

    with qtbot.captureExceptions() as exceptions:
        runner.submit(lambda _: None, show_result)
        qtbot.waitUntil(lambda: not runner.busy)
    assert [error_type for error_type, *_ in exceptions] == [KeyError]


def test_close_stops_the_result_steps(runner, qtbot):
    calls = []

    def show_result(_):
        runner.close()
        yield
        calls.append("second step")

    runner.submit(lambda _: None, show_result)
    qtbot.waitUntil(lambda: not runner.busy)
    qtbot.wait(60)
    assert calls == []
