from pathlib import Path

import h5py
import numpy as np
import pytest
import tifffile
from napari.components import ViewerModel
from numpy.testing import assert_array_equal
from qtpy.QtWidgets import QWidget
from support import create_label_image, create_label_volume

import napari_aggregen as ag
from napari_aggregen._core.layers import add_labels
from napari_aggregen._core.scan import as_scan, read_layer_scan
from napari_aggregen.io.images import arrays
from napari_aggregen.plugin.open_scan.widget import OpenScanWidget
from napari_aggregen.plugin.reader_writer import add_layer_data, create_layer_data, write_layer

GAP_INDICES = [0, 1, 2, 7, 11]


@pytest.fixture
def widget(qtbot):
    widget = OpenScanWidget(ViewerModel())
    dock = QWidget()
    qtbot.addWidget(dock)
    widget.setParent(dock)
    yield widget
    widget.setParent(None)


@pytest.fixture
def open_scan(widget, qtbot):
    def click_open(path=None):
        if path:
            widget.path.setText(path)
        widget.open_button.click()
        qtbot.waitUntil(lambda: not widget.jobs.busy, timeout=60_000)
        return widget.viewer.layers

    return click_open


def get_visible_fields(widget):
    return {name for name, field in widget.form.fields.items() if not field.native.isHidden()}


def test_labels_and_grey_images_open_with_their_calibration(widget, open_scan):
    ag.write_labels(create_label_volume(), "core.tif", spacing=(110, 90, 90), unit="µm")
    (layer,) = open_scan("core.tif")
    assert (type(layer).__name__, layer.name) == ("Labels", "core")
    assert (as_scan(layer).spacing, as_scan(layer).unit) == ((110, 90, 90), "µm")
    widget.viewer.layers.clear()
    np.save("grey.npy", np.random.default_rng(0).integers(0, 255, (80, 80), np.uint8))
    assert type(open_scan("grey.npy")[0]).__name__ == "Image"


def test_dataset_and_then_channel_are_requested(widget, open_scan):
    with h5py.File("a.h5", "w") as file:
        file["a"], file["b"] = (
            create_label_image(),
            np.stack([create_label_volume() * 0, create_label_volume()]),
        )
    assert not open_scan("a.h5")
    assert get_visible_fields(widget) == {"dataset"}
    widget.form.fields["dataset"].value = "b"
    assert not open_scan()
    assert get_visible_fields(widget) == {"dataset", "channel"}
    widget.form.fields["channel"].value = 1
    assert_array_equal(open_scan()[0].data, create_label_volume())
    open_scan("missing.tif")
    assert not get_visible_fields(widget)
    assert "not a file" in widget.message.text()


def test_a_time_axis_can_be_declared_as_slices(widget, open_scan):
    tifffile.imwrite("a.tif", create_label_volume(), imagej=True, metadata={"axes": "TYX"})
    assert not open_scan("a.tif")
    widget.form.fields["axes"].value = "zyx"
    assert_array_equal(open_scan()[0].data, create_label_volume())


def test_layout_of_raw_data_is_requested(widget, open_scan):
    create_label_volume().astype(">u2").tofile("a.raw")
    assert not open_scan("a.raw")
    widget.form.fields["shape"].value = "36, 72 x 72"
    assert not open_scan()
    assert "need 186,624" in widget.message.text()
    widget.form.fields["dtype"].native.setCurrentText("16-bit unsigned, big-endian")
    assert_array_equal(open_scan()[0].data, create_label_volume())


@pytest.mark.parametrize("max_eager_bytes", [0, 2**29])
def test_a_layer_and_its_results_keep_a_gap(max_eager_bytes, widget, open_scan, monkeypatch):
    monkeypatch.setattr(arrays, "MAX_EAGER_BYTES", max_eager_bytes)
    labels = create_label_volume(1, 2)[12:24]
    labels[np.setdiff1d(range(12), GAP_INDICES)] = 0
    Path("core").mkdir()
    for index in GAP_INDICES:
        tifffile.imwrite(f"core/{index}.tif", labels[index])
    (layer,) = open_scan("core")
    assert_array_equal(layer.data, labels)
    assert widget.viewer.dims.current_step[0] in GAP_INDICES
    table = ag.measure(layer, per_slice=True)
    assert ag.depth_profile(table)["slice"].tolist() == GAP_INDICES
    placement = as_scan(layer, stack=True).placement
    separated = add_labels(widget.viewer, labels[GAP_INDICES], placement, None, beside=False)
    assert_array_equal(separated.data, labels)
    for call in (
        lambda: ag.measure(layer),
        lambda: ag.measure(separated),
        lambda: read_layer_scan(layer, (0, 2), (0, 9, 0)),
        lambda: write_layer("a.aggregen.tif", *layer.as_layer_data_tuple()[:2]),
    ):
        with pytest.raises(ValueError, match=r"between 2\.tif and 7\.tif"):
            call()


def test_a_click_selects_the_section_in_a_stack_with_a_gap(driver):
    Path("core").mkdir()
    for index in GAP_INDICES:
        tifffile.imwrite(f"core/{index}.tif", create_label_image(1, 2))
    add_layer_data(driver.viewer, *create_layer_data(ag.read_image("core"), "core"))
    driver.session.set_extent("stack")
    table = driver.table
    row = driver.session.measurement.find_row_at_pixel((7, 43, 130))
    assert table.loc[row, ["slice", "label"]].tolist() == [7, 2]


def test_pixel_size_is_typed_for_the_opened_layer(widget, open_scan, qtbot):
    np.save("grey.npy", np.random.default_rng(0).integers(0, 255, (6, 40, 40), np.uint8))
    assert not widget.pixel_size.size_x.isVisibleTo(widget)
    (layer,) = open_scan("grey.npy")
    for box, text in ((widget.pixel_size.size_x, "0.09"), (widget.pixel_size.size_z, "0.11")):
        box.selectAll()
        qtbot.keyClicks(box, text + "\r")
    assert as_scan(layer).grid == ag.Grid((0.11, 0.09, 0.09), "mm")
    widget.path.setText("other.npy")
    assert not widget.pixel_size.size_x.isVisibleTo(widget)
