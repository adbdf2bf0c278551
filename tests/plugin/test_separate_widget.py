import numpy as np
import pytest
from qtpy.QtGui import QHideEvent, QShowEvent
from qtpy.QtWidgets import QApplication
from scipy import ndimage
from support import create_label_image

import napari_aggregen as ag
from napari_aggregen.plugin.state.calibration import assign_grid


def create_grey_scan(labels):
    return np.where(labels > 0, 170, 110) + np.random.default_rng(0).normal(0, 8, labels.shape)


def test_hint_is_shown_without_a_layer(separate):
    separate.wait_until_idle()
    assert "Open and select" in separate.widget.summary.text()
    assert not separate.widget.run_button.isEnabled()


def test_thresholded_result_is_aligned_with_a_grey_scan_and_measured(separate):
    transform = {"scale": (0.2, 0.1), "translate": (3, 5), "rotate": 30, "units": ("mm", "mm")}
    source = separate.add_layer(create_grey_scan(create_label_image()), **transform)
    separate.form.method.value = "threshold"
    assert separate.get_visible_rows() == ["method", "stones", "automatic", "split"]
    result = separate.run_separation()
    np.testing.assert_array_equal(result.data, ag.separate(source, threshold="otsu"))
    np.testing.assert_allclose(result.data_to_world((7, 9)), source.data_to_world((7, 9)))
    assert separate.driver.table["unit"].tolist() == ["mm"] * 6
    assert "6 stones" in separate.widget.message.text()
    assert separate.widget.tracker.layer is source
    assert "stones preview" not in separate.viewer.layers
    assert separate.run_separation().visible
    assert not result.visible


def test_preview_follows_the_threshold_and_equals_the_result(separate):
    separate.add_layer(create_grey_scan(create_label_image()))
    separate.form.method.value = "threshold"
    automatic_pixel_count = separate.get_preview_mask().sum()
    separate.form.slider.setValue(120)
    assert not separate.form.automatic.value
    assert separate.get_preview_mask().sum() < automatic_pixel_count
    separate.driver.type_text(separate.form.threshold, "150")
    separate.driver.type_text(separate.form.min_size, "0")
    separate.form.fill_holes.value = False
    np.testing.assert_array_equal(separate.get_preview_mask(), separate.run_separation().data > 0)


def test_preview_is_removed_while_hidden_and_on_close(separate):
    separate.add_layer(create_grey_scan(create_label_image()))
    separate.form.method.value = "threshold"
    assert separate.get_preview_mask().any()
    QApplication.sendEvent(separate.widget, QHideEvent())
    separate.wait_until_idle()
    assert "stones preview" not in separate.viewer.layers
    QApplication.sendEvent(separate.widget, QShowEvent())
    assert separate.get_preview_mask().any()
    separate.widget.setParent(None)
    assert "stones preview" not in separate.viewer.layers


def test_phases_are_listed_with_the_stone_phase_selected(separate):
    phases = np.where(
        create_label_image() > 0, 2, ndimage.binary_dilation(create_label_image(), iterations=3)
    )
    separate.add_layer(phases, "labels")
    assert separate.get_visible_rows() == ["phase", "split"]
    np.testing.assert_array_equal(separate.get_preview_mask(), phases == 2)
    separate.form.phase.native.setCurrentIndex(1)
    np.testing.assert_array_equal(separate.run_separation().data > 0, phases == 1)


def test_dark_stones_of_a_multiscale_layer_are_separated(separate):
    image = np.uint8(255) * (create_label_image() == 0)
    separate.add_layer([image, image[::2, ::2]], multiscale=True)
    assert "dark" in separate.form.stones.native.currentText()
    np.testing.assert_array_equal(separate.run_separation().data > 0, create_label_image() > 0)


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1)])
@pytest.mark.parametrize(
    ("extent", "slice_count", "stone_count"), [("volume", 5, 6), ("stack", 5, 30), ("slice", 1, 6)]
)
def test_each_extent_of_a_stack_is_separated_and_measured(
    separate, order, extent, slice_count, stone_count
):
    separate.add_layer(np.stack([create_label_image() > 0] * 5, order[0]))
    separate.viewer.dims.order = order
    separate.viewer.dims.set_point(order[0], 3)
    assert separate.get_visible_rows() == ["extent", "stones", "split"]
    separate.form.extent.value = extent
    result = separate.run_separation()
    np.testing.assert_array_equal(
        result.data > 0, np.stack([create_label_image() > 0] * slice_count, order[0])
    )
    assert result.data.max() == stone_count
    assert result.translate[order[0]] == (3 if slice_count == 1 else 0)
    assert len(separate.driver.table) == stone_count
    assert result.selected_label in np.take(result.data, 3 % slice_count, order[0])
    assert separate.driver.measure.form.extent.value == extent


def test_result_inherits_a_typed_pixel_size(separate):
    separate.add_layer(create_label_image() > 0, "labels")
    tracker = separate.driver.session.tracker
    assign_grid(tracker.layer, tracker.read_scan("slice"), ag.Grid((0.5, 0.5), "mm"))
    result = separate.run_separation()
    assert separate.driver.table["area"].sum() == np.count_nonzero(create_label_image()) / 4
    assert tracker.layer is result


def test_new_layer_data_updates_the_preview(separate):
    layer = separate.add_layer(create_grey_scan(create_label_image()))
    separate.form.method.value = "threshold"
    separate.wait_until_idle()
    layer.data = create_grey_scan(create_label_image()[::-1])
    assert np.mean(separate.get_preview_mask() == (create_label_image()[::-1] > 0)) > 0.98


def test_cancelled_job_adds_no_layer_and_job_survives_source_removal(separate):
    layer = separate.add_layer(create_grey_scan(create_label_image()), name="scan")
    separate.form.method.value = "threshold"
    separate.widget.run_button.click()
    with separate.driver.qtbot.waitSignal(separate.widget.jobs.stopped, timeout=120_000):
        separate.widget.jobs.cancel()
    assert "scan stones" not in separate.viewer.layers
    separate.widget.run_button.click()
    separate.viewer.layers.remove(layer)
    separate.wait_until_idle()
    assert separate.viewer.layers["scan stones"].data.max() == 6


def test_empty_result_and_invalid_option_are_reported(separate):
    separate.add_layer(np.zeros((30, 30), np.uint8))
    separate.run_separation()
    assert "No stones were found" in separate.widget.message.text()
    separate.driver.type_text(separate.form.min_size, "-3")
    separate.run_separation()
    assert "0 or more" in separate.widget.message.text()
