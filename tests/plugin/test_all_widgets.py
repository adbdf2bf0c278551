"""Properties of every widget: tooltips, console calls, and jobs that are interrupted.

Texture's jobs need weights, and are interrupted in its own tests.
"""

import gc
import threading
import weakref
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import torch
from fake_cuda import DEVICE_NAME
from napari.components import ViewerModel
from qtpy import QtWidgets
from qtpy.QtCore import Qt
from support import create_label_image

import napari_aggregen as ag
from napari_aggregen.plugin.controls.device_choice import DeviceChoice
from napari_aggregen.plugin.jobs.runner import THREAD_NAME, JobRunner
from napari_aggregen.plugin.panel import Panel
from napari_aggregen.plugin.state.model_registry import get_model_registry
from napari_aggregen.plugin.steps import STEPS

LAYER_JOBS = "separate", "generate", "sample", "study", "pack"
JOBS = *LAYER_JOBS, "train"
COMPOUND_TYPES = (
    QtWidgets.QAbstractSpinBox,
    QtWidgets.QComboBox,
    QtWidgets.QGroupBox,  # magicgui's RadioButtons
    QtWidgets.QTabBar,
    QtWidgets.QTableView,
)
"""Controls whose internal children, such as a spin box's line edit, need no tooltip."""
CONTROL_TYPES = (
    QtWidgets.QAbstractButton,
    QtWidgets.QAbstractSpinBox,
    QtWidgets.QComboBox,
    QtWidgets.QGroupBox,
    QtWidgets.QLineEdit,
    QtWidgets.QListWidget,
    QtWidgets.QPlainTextEdit,
    QtWidgets.QSlider,
    QtWidgets.QTextEdit,
)


@pytest.fixture
def driver(driver):
    """The driver with a source layer."""
    driver.source = driver.add_layer(
        create_label_image(3, 5), scale=(0.1, 0.1), units="mm", name="it's =1+1"
    )
    return driver


def prepare_job(driver, name):
    """Set inputs that make the job `name` short, and return its widget and its button."""
    if name == "separate":
        driver.qtbot.waitUntil(lambda: driver.separate.is_idle, timeout=120_000)
        return driver.separate, driver.separate.run_button
    if name == "generate":
        return driver.generate, driver.generate.generate_button
    if name == "sample":
        driver.generate.sample_form.count.value = 15
        return driver.generate, driver.generate.sample_button
    if name == "study":
        driver.study.form.factors.value = "0.5 1"
        return driver.study, driver.study.run_button
    if name == "train":
        driver.train.form.network.value = "reduced"
        driver.train.form.epochs.value = 1
        driver.train.form.file.value = "model"
        return driver.train, driver.train.train_button
    driver.type_text(driver.pack.form.pixel_size, "0.5")
    driver.type_text(driver.pack.form.grading.fraction, "30")
    return driver.pack, driver.pack.pack_button


@contextmanager
def pause_job(qtbot, widget, button):
    """Start a job, and block it at its first progress report until the context exits."""
    is_blocked, is_released = threading.Event(), threading.Event()

    def block_job(*_):
        is_blocked.set()
        is_released.wait(120)

    widget.jobs.progressed.connect(block_job, Qt.ConnectionType.DirectConnection)
    try:
        button.click()
        qtbot.waitUntil(is_blocked.is_set, timeout=120_000)
        yield
    finally:
        is_released.set()


def get_result_layers(driver):
    return [layer for layer in driver.viewer.layers if "call" in layer.metadata]


def get_job_threads():
    return {thread for thread in threading.enumerate() if thread.name.startswith(THREAD_NAME)}


def get_displayed_data(layer):
    """Return the data of a console layer. Of a study's, the factor 1 that the widget shows."""
    return layer.data[1] if "study" in layer.metadata else layer.data


def test_widgets_share_one_device_and_model(driver):
    ag.load_model().save("mine.safetensors")
    get_model_registry().add(Path("mine.safetensors"))
    driver.train.form.device.box.setCurrentText("CPU")
    widgets = driver.generate, driver.study, driver.train, driver.pack, driver.texture
    driver.wait_until_idle()
    choices = [widget.findChild(DeviceChoice) for widget in widgets]
    texts = [(choice.box.currentText(), choice.status.text()) for choice in choices]
    assert texts == [("CPU", "Runs on the CPU.")] * 5
    call = driver.click_button(prepare_job(driver, "pack")[1])[0].metadata["call"]
    assert "model='mine.safetensors', device='cpu'" in call
    driver.pack.form.model.box.setCurrentText("bundled")
    assert "model=None" in driver.generate_layer().metadata["call"]


def test_preview_follows_the_model_box(driver):
    Path("truncated.safetensors").write_bytes(b"truncated")
    get_model_registry().add(Path("truncated.safetensors"))
    for name in ("bundled", "truncated", "bundled"):
        driver.generate.form.model.box.setCurrentText(name)
        driver.wait_until_idle()
        assert ("cut off" in driver.generate.preview.status.text()) == (name == "truncated")


@pytest.mark.parametrize("name", [name for name in JOBS if name != "separate"])
def test_each_job_runs_on_the_chosen_device(fake_cuda, short_epochs, driver, name):
    widget, button = prepare_job(driver, name)
    for device in ("cpu", "cuda"):
        driver.generate.form.device.value = device
        if name == "train":
            widget.form.network.value = "fine-tune"
            widget.form.epochs.value = 1
            widget.form.file.value = device
        driver.wait_until_idle()
        fake_cuda.operation_count = 0
        driver.click_button(button)
        assert (fake_cuda.operation_count > 500) == (device == "cuda")
        # A sampled stone can miss the roundness that it inherits, on any device.
        text = widget.message.text()
        assert not widget.message.styleSheet() or "px of" in text or "nearest shape" in text
    assert widget.findChild(DeviceChoice).status.text() == f"Runs on {DEVICE_NAME}."


@pytest.mark.parametrize("name", [step.name for step in STEPS])
def test_every_control_has_its_own_tooltip(qtbot, name):
    dock, panel = QtWidgets.QWidget(), Panel(ViewerModel())
    qtbot.addWidget(dock)
    panel.setParent(dock)
    page = panel.show_step(name)
    controls = [
        child
        for child in panel.findChildren(QtWidgets.QWidget)
        if isinstance(child, CONTROL_TYPES) and not isinstance(child.parent(), COMPOUND_TYPES)
    ]
    page_control_count = sum(map(page.isAncestorOf, controls))
    missing = [control for control in controls if not control.toolTip()]
    panel.setParent(None)
    assert page_control_count >= 5
    assert [(control, control.property("text")) for control in missing] == []


@pytest.mark.parametrize("name", LAYER_JOBS)
def test_console_call_reproduces_the_result(driver, name):
    driver.click_button(prepare_job(driver, name)[1])
    layers = get_result_layers(driver)
    for layer, replayed in zip(layers, driver.replay_call(layers[0]), strict=True):
        np.testing.assert_array_equal(layer.data, get_displayed_data(replayed))
        np.testing.assert_allclose(layer.scale, replayed.scale[-layer.ndim :])


@pytest.mark.parametrize("name", JOBS)
def test_cancelled_job_adds_nothing_and_can_be_run_again(driver, qtbot, name):
    widget, button = prepare_job(driver, name)
    with qtbot.waitSignal(widget.jobs.stopped, timeout=120_000), pause_job(qtbot, widget, button):
        widget.jobs.cancel()
    assert not get_result_layers(driver)
    assert get_model_registry().get_options()["model"] is None
    driver.click_button(button)
    assert get_result_layers(driver) or get_model_registry().get_options()["model"]


@pytest.mark.parametrize("name", JOBS)
def test_closing_during_a_job_leaves_no_layer_and_no_thread(driver, qtbot, name):
    with pause_job(qtbot, *prepare_job(driver, name)):
        threads = get_job_threads()
        driver.close_widgets()
    assert threads
    qtbot.waitUntil(lambda: not threads & get_job_threads(), timeout=120_000)
    qtbot.wait(100)
    assert list(driver.viewer.layers) == [driver.source]


@pytest.mark.parametrize("name", LAYER_JOBS)
def test_job_outlives_its_layer(driver, qtbot, name):
    with pause_job(qtbot, *prepare_job(driver, name)):
        driver.viewer.layers.clear()
    driver.wait_until_idle()
    assert {bool(layer.data.any()) for layer in get_result_layers(driver)} == {True}


def test_simulation_can_be_cancelled_and_runs_on_the_chosen_device(fake_cuda, driver, qtbot):
    widget = driver.simulate
    driver.add_layer(create_label_image(1, 2, 6))
    with (
        qtbot.waitSignal(widget.jobs.stopped, timeout=120_000),
        pause_job(qtbot, widget, widget.run_button),
    ):
        widget.progress_bar.cancel_button.click()
    assert (widget.run, widget.message.text()) == (None, "Cancelled.")
    widget.property_form.device.value = "cuda"
    fake_cuda.operation_count = 0
    driver.click_button(widget.run_button)
    assert widget.run is not None
    assert fake_cuda.operation_count > 500


def test_training_outlives_its_layer(driver, qtbot):
    widget, button = prepare_job(driver, "train")
    with pause_job(qtbot, widget, button):
        driver.viewer.layers.clear()
    driver.wait_until_idle()
    actual = ag.load_model(get_model_registry().get_options()["model"])
    driver.viewer.add_layer(driver.source)
    widget.form.file.value = "undisturbed"
    driver.click_button(button)
    expected = ag.load_model("undisturbed.safetensors")
    torch.testing.assert_close(actual.state_dict(), expected.state_dict(), rtol=0, atol=0)


def test_concurrent_jobs_give_the_results_of_separate_ones(driver, qtbot):
    jobs = [prepare_job(driver, name) for name in ("generate", "study", "pack")]
    with pause_job(qtbot, *jobs[0]), pause_job(qtbot, *jobs[1]), pause_job(qtbot, *jobs[2]):
        driver.move_slider_async("elongation", 30)
    driver.wait_until_idle()
    layers = get_result_layers(driver)
    assert len(layers) == 5
    for layer in layers:
        replayed = map(get_displayed_data, driver.replay_call(layer))
        assert any(np.array_equal(layer.data, data) for data in replayed)


def test_long_drag_ends_on_its_last_value_and_leaks_nothing(driver):
    geometries, show = weakref.WeakValueDictionary(), driver.generate.preview.stone_view.show_stones

    def record_geometry(original, generated):
        geometries[id(generated)] = generated
        show(original, generated)

    driver.generate.preview.stone_view.show_stones = record_geometry
    driver.move_slider("elongation", 1)
    threads, layers = get_job_threads(), len(driver.viewer.layers)
    for tick in np.random.default_rng(0).integers(2, 80, 150).tolist():
        driver.move_slider_async("elongation", tick)
        driver.qtbot.wait(1)
    driver.wait_until_idle()
    row = driver.generate.preview.editor.rows["elongation"]
    assert float(row.achieved.text()) == pytest.approx(row.requested.value, rel=0.02)
    gc.collect()
    assert len(geometries) <= 2
    assert get_job_threads() <= threads
    assert len(driver.viewer.layers) == layers
    assert not any(runner.busy for runner in driver.generate.findChildren(JobRunner))
