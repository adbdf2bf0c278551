import threading

import numpy as np
import pytest
from napari.components import ViewerModel
from napari.layers import Image
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QWidget
from skimage import data
from small_vgg import create_synthetic_slice, save_weights
from support import create_label_image

import napari_aggregen as ag
from napari_aggregen.plugin.texture import tasks
from napari_aggregen.plugin.texture.widget import TextureWidget

GREY, STONES = create_synthetic_slice()
IN_MM = {"scale": (0.1, 0.1), "units": ("mm", "mm")}


@pytest.fixture(scope="module")
def structure():
    options = {"grading": ag.fuller(1, 3), "periodic": True, "shapes": 8, "progress": False}
    return ag.pack("rounded gravel", (19.2, 19.2), 0.1, 0.3, **options)


@pytest.fixture
def widget(qtbot, monkeypatch):
    monkeypatch.setattr(tasks, "find_cached_weights", lambda _: None)
    dock, widget = QWidget(), TextureWidget(ViewerModel())
    qtbot.addWidget(dock)
    widget.setParent(dock)
    widget.network_form.select_weights_file(str(save_weights("small.safetensors")))
    widget.network_form.device.value = "cpu"
    yield widget
    widget.setParent(None)


@pytest.fixture
def ready_widget(widget, qtbot, structure):
    widget.viewer.add_image(GREY, name="scan", **IN_MM)
    widget.viewer.add_labels(STONES.copy(), name="scan stones", **IN_MM)
    structure.add_to(widget.viewer)
    qtbot.waitUntil(widget.run_button.isEnabled)
    return widget


def get_image_layers(widget):
    return {layer for layer in widget.viewer.layers if isinstance(layer, Image)}


def run_job(widget, qtbot, iterations=3):
    """Run the job, check that its console call gives the same image, and return its layer."""
    qtbot.waitUntil(widget.run_button.isEnabled)
    previous_layers = get_image_layers(widget)
    widget.form.iterations.value = iterations
    widget.run_button.click()
    qtbot.waitUntil(lambda: not widget.jobs.busy, timeout=60_000)
    assert widget.message.text().startswith("Added")
    (layer,) = get_image_layers(widget) - previous_layers
    console = {"viewer": widget.viewer}
    exec(layer.metadata["call"], console)
    assert np.array_equal(console["image"], layer.data.squeeze())
    return layer


def test_job_runs_on_the_chosen_device(fake_cuda, ready_widget, qtbot):
    ready_widget.network_form.device.value = "cuda"
    assert "device='cuda'" in run_job(ready_widget, qtbot).metadata["call"]
    assert fake_cuda.operation_count > 500


def start_long_run(widget, qtbot):
    widget.form.iterations.value = 100_000
    widget.run_button.click()
    qtbot.waitUntil(lambda: "texture preview" in widget.viewer.layers, timeout=60_000)


def test_missing_input_is_reported_at_each_step(widget, qtbot, structure):
    viewer = widget.viewer
    for expected_message, step in (
        ("Open a grey slice", lambda: viewer.add_image(GREY)),
        ("Find the stones", lambda: viewer.add_image(STONES > 0)),
        ("Pack or Generate", lambda: structure.add_to(viewer)),
        (
            "pixel size of the real",
            lambda: qtbot.keyClicks(widget.concrete_form.real.pixel_size, "0.2"),
        ),
    ):
        qtbot.waitUntil(
            lambda expected_message=expected_message: (
                expected_message in widget.missing_input.text()
            )
        )
        assert not widget.run_button.isEnabled()
        step()
    qtbot.keyClick(widget.concrete_form.real.pixel_size, Qt.Key.Key_Return)
    assert "scan_spacing=0.2" in run_job(widget, qtbot).metadata["call"]


def test_button_announces_a_download(ready_widget, qtbot):
    ready_widget.concrete_form.iterations.value = 1
    assert ready_widget.run_button.text() == "Texture"
    ready_widget.network_form.backbone.setCurrentText("VGG16")
    qtbot.waitUntil(lambda: "VGG16 (553 MB)" in ready_widget.run_button.text())


def test_default_run_needs_no_network(ready_widget, qtbot):
    ready_widget.network_form.backbone.setCurrentText("VGG16")
    default = ready_widget.concrete_form.iterations.value
    assert "backbone" not in run_job(ready_widget, qtbot, default).metadata["call"]
    assert ready_widget.run_button.text() == "Texture"
    assert not ready_widget.network_form.backbone.isEnabled()


def test_last_pack_is_textured_in_place(ready_widget, qtbot, structure):
    phases, _ = structure.add_to(ready_widget.viewer, "last")
    phases.translate = 3, 40
    qtbot.waitUntil(lambda: ready_widget.concrete_form.labels.value is phases)
    layer = run_job(ready_widget, qtbot)
    assert (layer.name, layer.dtype, layer.units) == ("last phases textured", "u1", phases.units)
    np.testing.assert_allclose(layer.extent.world, phases.extent.world)
    assert layer.data[structure.labels > 0].mean() == pytest.approx(GREY[STONES > 0].mean(), abs=1)
    assert len(ready_widget.plot.figure.axes[0].lines[-1].get_ydata()) == 3
    ready_widget.refresh()
    assert ready_widget.concrete_form.scan.value.name == "scan"


def test_displayed_slices_of_stacks_are_used(widget, qtbot):
    viewer = widget.viewer
    viewer.add_image(np.stack([GREY * 0, GREY // 2, GREY]))
    viewer.add_labels(np.stack([STONES] * 3))
    target = viewer.add_labels(
        np.stack([create_label_image() * 0, create_label_image(), create_label_image() * 0])
    )
    viewer.dims.set_point(0, 1)
    widget.refresh()
    widget.concrete_form.labels.value = target
    layer = run_job(widget, qtbot)
    assert layer.translate[0] == 1
    assert layer.data[0][create_label_image() > 0].mean() == pytest.approx(
        GREY[STONES > 0].mean() / 2, abs=1
    )


@pytest.mark.parametrize("channels", [2, 4])
def test_drawing_in_alpha_and_a_pattern_are_stylized(widget, qtbot, channels):
    drawing = np.zeros((40, 50, channels), np.uint8)
    drawing[10:30, 10:40, -1] = 255
    drawing[12:28, 12:38, -1] = 0
    widget.viewer.add_image(data.astronaut()[::8, ::8])
    widget.viewer.add_image(drawing)
    qtbot.waitUntil(lambda: widget.form is widget.drawing_form)
    widget.drawing_form.working_size.value = 48
    image = run_job(widget, qtbot).data
    assert (image[:10] == 255).all()
    assert (image[12:28, 12:38] != 255).mean() > 0.9


def test_error_is_shown(ready_widget, qtbot):
    ready_widget.viewer.layers["scan stones"].data = STONES * 0
    ready_widget.run_button.click()
    qtbot.waitUntil(
        lambda: "the real slice has none" in ready_widget.message.text(), timeout=60_000
    )
    assert ready_widget.run_button.isEnabled()


@pytest.mark.parametrize("action", ["cancel", "close", "scan", "pack phases", "all"])
def test_stopped_run_leaves_nothing(ready_widget, qtbot, action):
    layers = ready_widget.viewer.layers
    previous_layers = get_image_layers(ready_widget)
    workers = set()
    ready_widget.jobs.progressed.connect(
        lambda *_: workers.add(threading.current_thread()), Qt.ConnectionType.DirectConnection
    )
    start_long_run(ready_widget, qtbot)
    assert workers
    stop_functions = {
        "cancel": ready_widget.progress_bar.cancel_button.click,
        "close": lambda: ready_widget.setParent(None),
    }
    with qtbot.waitSignal(ready_widget.jobs.stopped, timeout=20_000):
        (stop_functions | {"all": layers.clear}).get(action, lambda: layers.remove(action))()
    qtbot.wait(20)
    assert get_image_layers(ready_widget) <= previous_layers
    assert action in stop_functions or "was removed" in ready_widget.message.text()
    if action == "cancel":
        run_job(ready_widget, qtbot)
    ready_widget.setParent(None)
    qtbot.waitUntil(lambda: not any(thread.is_alive() for thread in workers))


@pytest.mark.parametrize("action", ["paint", "replace"])
def test_labels_changed_during_the_run_give_no_result(ready_widget, qtbot, action):
    layer, previous_layers = (
        ready_widget.viewer.layers["pack phases"],
        get_image_layers(ready_widget),
    )

    def modify_layer(*_):
        if action == "paint":
            layer.data[:5] = 1
        else:
            layer.data = layer.data[::-1]

    ready_widget.jobs.progressed.connect(modify_layer, Qt.ConnectionType.BlockingQueuedConnection)
    ready_widget.run_button.click()
    qtbot.waitUntil(lambda: not ready_widget.jobs.busy, timeout=60_000)
    assert "was changed during the run" in ready_widget.message.text()
    assert get_image_layers(ready_widget) == previous_layers


@pytest.mark.parametrize("ndim", [2, 3])
def test_segmented_mesostructure_supplies_the_real_phases(widget, qtbot, structure, ndim):
    grey, stones, phases = GREY.copy(), STONES.copy(), np.zeros_like(GREY)
    grey[:20], stones[:20], phases[:20] = 60, 0, ag.Phase.STEEL
    shape = (3, *GREY.shape)[-ndim:]
    real = ag.Mesostructure.from_labels(
        np.broadcast_to(stones, shape), np.broadcast_to(phases, shape), 0.1, "mm"
    )
    widget.viewer.add_image(np.broadcast_to(grey, shape), **real.get_layer_options())
    structure.add_to(widget.viewer)
    real.add_to(widget.viewer, "real")
    widget.refresh()
    form = widget.concrete_form
    assert (form.labels.value.name, form.scan_labels.value.name) == ("pack phases", "real stones")
    mortar = run_job(widget, qtbot).data[structure.labels == 0]
    assert mortar.mean() == pytest.approx(GREY[STONES == 0].mean(), abs=1)
    assert mortar.min() > 60


def test_slice_of_a_volume_has_the_painting_on_its_other_layer(ready_widget, qtbot):
    volume = np.stack([create_label_image(1, 2, 16)] * 3)
    structure = ag.Mesostructure.from_labels(volume, spacing=0.1, unit="mm")
    _, stones = structure.add_to(ready_widget.viewer, "volume")
    stones.data[volume == 1] = 0
    qtbot.waitUntil(lambda: ready_widget.form.labels.value.name == "volume phases")
    image = run_job(ready_widget, qtbot).data[0]
    midpoint = (GREY[STONES > 0].mean() + GREY[STONES == 0].mean()) / 2
    assert image[volume[0] == 1].mean() < midpoint < image[volume[0] == 2].mean()
