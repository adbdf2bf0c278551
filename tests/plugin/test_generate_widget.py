from pathlib import Path

import numpy as np
import pytest
import torch
from matplotlib.colors import to_hex
from support import compute_mean_label_iou, create_label_image

import napari_aggregen as ag
from napari_aggregen.plugin.layers.colors import GENERATED_COLOR


@pytest.fixture
def layer(driver):
    return driver.add_layer(create_label_image(), scale=(0.1, 0.1), units="mm")


def get_outline(driver):
    return driver.viewer.layers["generated outline"].data.copy()


def get_displayed_values(driver, name):
    row = driver.generate.preview.editor.rows[name]
    return float(row.requested.text()), float(row.achieved.text())


def test_sliders_combine_and_do_not_drift(driver, layer):
    initial_outline = get_outline(driver)
    driver.move_slider("elongation", 40)
    elongated_outline, elongation = (
        get_outline(driver),
        get_displayed_values(driver, "elongation")[0],
    )
    assert elongation > 1.2 * driver.table["elongation"][0]
    for name in ("triangularity", "eta_3_1", "area"):
        driver.move_slider(name, 20)
        assert get_displayed_values(driver, "elongation") == pytest.approx(
            (elongation, elongation), rel=0.02
        )
        # eta_3_1 is near zero, and its interquartile range here is about 0.002.
        assert get_displayed_values(driver, name)[1] == pytest.approx(
            get_displayed_values(driver, name)[0], rel=0.05, abs=1e-4
        )
    for name in ("eta_3_1", "triangularity", "area"):
        driver.move_slider(name, 0)
    np.testing.assert_array_equal(get_outline(driver), elongated_outline)
    driver.move_slider("elongation", 0)
    np.testing.assert_array_equal(get_outline(driver), initial_outline)


def test_roundness_and_roughness_sliders_hold_each_other(driver, layer):
    roundness, roughness = driver.table.loc[0, ["roundness", "roughness"]]
    driver.move_slider("roughness", 40)
    requested, achieved = get_displayed_values(driver, "roughness")
    assert requested > 1.4 * roughness
    assert achieved == pytest.approx(requested, rel=0.15)
    assert get_displayed_values(driver, "roundness") == pytest.approx((roundness,) * 2, abs=0.05)
    result = driver.generate_layer("change")
    expected = driver.table["roughness"] + requested - roughness
    np.testing.assert_allclose(result.features["roughness"], expected, rtol=0.15)
    np.testing.assert_array_equal(driver.replay_call(result)[0].data, result.data)


def test_drag_shows_a_draft_and_its_release_the_final_stone(driver, layer):
    slider = driver.generate.preview.editor.rows["roundness"].slider
    driver.move_slider("roundness", slider.maximum())
    expected_outline = get_outline(driver)
    driver.move_slider("roundness", 0)
    slider.setSliderDown(True)
    driver.move_slider("roundness", slider.maximum())
    assert get_displayed_values(driver, "roundness")[1] > driver.table["roundness"][0] + 0.1
    assert "Nearest shape" not in driver.generate.preview.status.text()
    slider.setSliderDown(False)
    driver.wait_until_idle()
    assert "Nearest shape" in driver.generate.preview.status.text()
    np.testing.assert_array_equal(get_outline(driver), expected_outline)


def test_every_slider_generates_a_stone_at_both_limits(driver, layer):
    assert len(driver.generate.preview.editor.rows) == 9 + 33
    for name, row in driver.generate.preview.editor.rows.items():
        row.slider.setSliderDown(True)
        for tick in (row.slider.minimum(), row.slider.maximum()):
            driver.move_slider(name, tick)
            assert driver.generate.preview.stone_view.generated, (
                driver.generate.preview.status.text()
            )
        driver.generate.preview.reset_button.click()


def test_tiny_and_negative_values_can_be_typed_and_reset(driver, layer):
    initial_outline = get_outline(driver)
    driver.type_text(driver.generate.preview.editor.rows["eta_7_0"].requested, "-1e-5")
    assert driver.generate.preview.editor.edits == {"eta_7_0": -1e-5}
    driver.generate.preview.reset_button.click()
    driver.wait_until_idle()
    np.testing.assert_array_equal(get_outline(driver), initial_outline)


def test_invalid_and_unreachable_values_are_reported(driver, layer):
    driver.type_text(driver.generate.preview.editor.rows["elongation"].requested, "0.5")
    assert "longer axis over a shorter" in driver.generate.preview.status.text()
    driver.type_text(driver.generate.preview.editor.rows["elongation"].requested, "")
    driver.type_text(driver.generate.preview.editor.rows["squareness"].requested, "500")
    assert "Nearest shape" in driver.generate.preview.status.text()
    driver.generate_layer()
    assert "nearest shape (label 1)" in driver.generate.message.text()


def test_only_a_missed_surface_value_that_was_set_is_reported(driver, layer):
    rows, status = driver.generate.preview.editor.rows, driver.generate.preview.status
    driver.type_text(rows["area"].requested, "0.5")
    assert "Nearest shape" not in status.text()
    assert "too few pixels" in driver.generate_layer("one").features["status"].iloc[0]
    assert "nearest shape" not in driver.generate.message.text()
    driver.viewer.layers.selection.active = layer
    driver.type_text(rows["roundness"].requested, "0.5")
    assert "too few pixels" in status.text()
    driver.generate_layer("one")
    assert "nearest shape (label 1)" in driver.generate.message.text()


def test_edits_are_stored_per_stone(driver, layer):
    for label, text in ((1, "2"), (4, "1.1")):
        layer.selected_label = label
        driver.type_text(driver.generate.preview.editor.rows["elongation"].requested, text)
    result = driver.generate_layer()
    expected = driver.table["elongation"].copy()
    expected[[0, 3]] = 2, 1.1
    np.testing.assert_allclose(ag.measure(result)["elongation"], expected, rtol=0.02)
    np.testing.assert_array_equal(layer.data, create_label_image())
    assert driver.viewer.layers.selection.active is layer


def test_edited_size_scales_with_a_new_pixel_size(driver, layer):
    driver.type_text(driver.generate.preview.editor.rows["diameter"].requested, "3")
    driver.type_text(driver.measure.form.size_x, "0.2")
    assert get_displayed_values(driver, "diameter")[0] == pytest.approx(6)


def test_each_scope_applies_the_edits(driver, layer):
    assert compute_mean_label_iou(create_label_image(), driver.generate_layer().data) > 0.98
    areas = driver.table["area"]
    driver.type_text(driver.generate.preview.editor.rows["area"].requested, f"{areas[0] / 2}")
    assert ag.measure(driver.generate_layer("one"))["area"].tolist() == pytest.approx(
        [areas[0] / 2], abs=0.011
    )
    np.testing.assert_allclose(
        ag.measure(driver.generate_layer("change"))["area"], areas / 2, atol=0.011
    )
    np.testing.assert_allclose(
        ag.measure(driver.generate_layer("values", gallery=True))["area"], areas[0] / 2, atol=0.011
    )


def test_lost_pixels_are_reported(driver, layer):
    driver.type_text(driver.generate.preview.editor.rows["diameter"].requested, "15")
    driver.generate_layer()
    assert "outside the canvas" in driver.generate.message.text()


def test_infeasible_moments_in_a_file_are_reported(driver):
    ag.measure(create_label_image()).filter(regex="area|eta").assign(eta_6_0=0).to_csv(
        "impossible.csv"
    )
    driver.measure.load_table(Path("impossible.csv"))
    driver.wait_until_idle()
    assert "Nearest shape" in driver.generate.preview.status.text()
    assert len(np.unique(driver.generate_layer(gallery=True).data)) == 7


def test_sliders_add_the_surface_columns_to_a_table_without_them(driver):
    ag.write_table(ag.measure(create_label_image()), "stones.csv")
    driver.measure.load_table(Path("stones.csv"))
    driver.wait_until_idle()
    assert driver.generate.preview.editor.rows["roundness"].slider.isEnabled()
    driver.move_slider("roundness", 30)
    requested, achieved = get_displayed_values(driver, "roundness")
    assert achieved == pytest.approx(requested, abs=0.05)
    features = driver.generate_layer().features
    assert features["roundness"][driver.session.selection.row] == pytest.approx(achieved, abs=1e-3)


def test_cancelled_job_adds_no_layer_and_job_survives_source_removal(driver, layer):
    previous_layers = list(driver.viewer.layers)
    driver.generate.generate_button.click()
    driver.generate.jobs.cancel()
    assert list(driver.viewer.layers) == previous_layers
    driver.generate.generate_button.click()
    driver.viewer.layers.remove(layer)
    driver.wait_until_idle()
    assert [layer.name for layer in driver.viewer.layers] == [
        f"{previous_layers[0].name} generated"
    ]


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_missing_gpu_is_reported(driver, layer):
    driver.generate.form.device.value = "cuda"
    driver.wait_until_idle()
    assert "no CUDA GPU" in driver.generate.preview.status.text()


def test_stones_in_place_are_outlined_in_one_color_over_the_originals(driver, layer):
    result = driver.generate_layer()
    assert {to_hex(result.get_color(label)) for label in range(1, 7)} == {GENERATED_COLOR}
    assert result.contour > 0
    assert (layer.visible, layer.contour) == (True, 0)


def test_galleries_do_not_overlap(driver, layer):
    galleries = [driver.generate_layer("one", gallery=True) for _ in range(2)]
    x_limits = np.concatenate([each.extent.world[:, -1] for each in (layer, *galleries)])
    assert (np.diff(x_limits) > 0).all()


def test_generated_outline_is_only_on_the_canvas_while_generate_is_displayed(driver):
    driver.add_layer(create_label_image())
    driver.dock.show()
    driver.generate.hide()
    driver.session.selection.select_row(1)
    driver.wait_until_idle()
    assert "generated outline" not in driver.viewer.layers
    driver.generate.show()
    driver.wait_until_idle()
    assert "generated outline" in driver.viewer.layers
