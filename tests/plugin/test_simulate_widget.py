from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from qtpy.QtWidgets import QApplication
from support import create_label_image

import napari_aggregen as ag
from napari_aggregen._core.grid import Grid
from napari_aggregen.homogenization import api
from napari_aggregen.plugin.layers.arrangement import place_beside_layers

LABELS = create_label_image(2, 3, 6)
IN_MM = {"scale": (0.5, 0.5), "units": "mm"}
DIFFUSION, UNIAXIAL_TEST = "homogenize_diffusion", "stiffness"


@pytest.fixture
def widget(driver):
    return driver.simulate


@pytest.fixture(scope="module")
def structure():
    options = {"grading": ag.fuller(2, 4), "periodic": True, "itz": 0.05, "progress": False}
    return ag.pack("crushed", (40, 48), 0.5, 0.3, shapes=8, **options)


def simulate(driver, function_name=None):
    if function_name:
        driver.simulate.property_form.function_name.value = function_name
    driver.click_button(driver.simulate.run_button)
    assert driver.simulate.run, driver.simulate.message.text()
    return driver.simulate.run.result


def show_field(driver, text=None, load_text=None):
    form = driver.simulate.field_form
    for box, item in ((form.field_name, text), (form.load, load_text)):
        if item:
            box.setCurrentText(item)
    (layer,) = driver.click_button(driver.simulate.field_button)
    return layer


def get_box(driver, quantity, phase):
    return driver.simulate.property_form.materials.boxes[quantity, phase]


def get_shown_phases(driver):
    return [
        name
        for name, row in driver.simulate.property_form.materials.rows.items()
        if not row.native.isHidden()
    ]


def test_without_a_layer_it_says_where_to_get_one(widget):
    assert "Pack" in widget.specimen_form.description.text()
    assert not widget.run_button.isEnabled()
    assert not widget.field_button.isEnabled()


def test_stiffness_is_shown_copied_and_exported(driver, widget):
    layer = driver.add_layer(LABELS, **IN_MM)
    driver.type_text(get_box(driver, "modulus", "mortar"), "30,5")
    assert get_box(driver, "modulus", "aggregate").placeholderText() == "85.4"
    assert get_shown_phases(driver) == ["mortar", "aggregate"]
    widget.property_form.materials.plane.setCurrentIndex(1)
    simulate(driver)
    expected = ag.homogenize_elasticity(layer, {"mortar": (30.5, 0.2)}, plane="strain")
    view = widget.result_view
    assert view.headline.text() == f"Young's modulus: {expected.youngs_modulus:.4g}"
    assert f"{expected.bounds.lower:.4g} to {expected.bounds.upper:.4g}" in view.bounds.text()
    assert f"stones {(LABELS > 0).mean():.1%}" in view.conditions.text()
    assert f">{expected.tensor[0, 1]:.2f}<" in view.tensor.text()
    plotted = [line.get_xdata()[0] for line in view.plot.figure.axes[0].lines]
    assert plotted == pytest.approx(
        [expected.youngs_modulus, *expected.directional_moduli.values()]
    )

    view.plot.export(Path("result.csv"))
    table = pd.read_csv("result.csv", index_col="quantity")
    assert table.loc["Tensor xx yy", "value"] == pytest.approx(expected.tensor[0, 1])
    assert "Plane strain" in table.loc["Boundary conditions", "note"]
    view.plot.copy_button.click()
    assert f"Upper bound\t{expected.bounds.upper}" in QApplication.clipboard().text()


def test_tiny_diffusivities_keep_their_digits(driver, widget):
    layer = driver.add_layer(LABELS, **IN_MM)
    driver.type_text(widget.specimen_form.itz, "0,05")
    assert get_shown_phases(driver) == ["mortar", "aggregate", "itz"]
    driver.type_text(get_box(driver, "diffusivity", "mortar"), "2,5e-12")
    assert get_box(driver, "diffusivity", "itz").placeholderText() == "2.5e-12"
    driver.type_text(get_box(driver, "diffusivity", "itz"), "1e-11")
    simulate(driver, DIFFUSION)
    expected = ag.homogenize_diffusion(
        ag.Mesostructure.from_labels(layer, itz=0.05), {"mortar": 2.5e-12, "itz": 1e-11}
    )
    assert widget.result_view.headline.text() == f"Diffusivity: {expected.diffusivity:.3e}"
    assert "10<sup>-12</sup>" in widget.result_view.tensor.text()
    assert 1e-12 < show_field(driver).contrast_limits[1] < 1e-10


def test_uniaxial_test_has_no_fields(driver, widget):
    layer = driver.add_layer(LABELS, **IN_MM)
    widget.property_form.test_axis.value = "y"
    assert simulate(driver, UNIAXIAL_TEST) == ag.stiffness(layer, load="y")
    assert "along y" in widget.result_view.headline.text()
    assert not widget.field_button.isEnabled()


@pytest.mark.parametrize("role", ["phases", "stones"])
def test_pack_is_simulated_with_the_painting_on_either_layer(driver, widget, structure, role):
    driver.add_layer(LABELS, **IN_MM)
    simulate(driver)
    layers = structure.add_to(driver.viewer)
    place_beside_layers(driver.viewer, layers)
    driver.wait_until_idle()
    assert widget.specimen_form.layer.value is layers[1]
    original = simulate(driver)
    np.testing.assert_allclose(original.tensor, ag.homogenize_elasticity(structure).tensor)
    field = show_field(driver)
    np.testing.assert_allclose(field.extent.world, layers[0].extent.world)

    layer = driver.viewer.layers[f"pack {role}"]
    layer.fill(tuple(np.argwhere(structure.labels == 1)[0]), 0)
    driver.wait_until_idle()
    assert widget.result_view.isHidden()
    assert not field.visible
    layer.undo()
    driver.wait_until_idle()
    assert widget.run.result is original
    assert field.visible
    layer.redo()
    assert simulate(driver).fractions["aggregate"] < original.fractions["aggregate"]
    field = show_field(driver)
    np.testing.assert_array_equal(driver.replay_call(field)[0].data, field.data)


def test_result_is_shown_only_with_its_own_inputs(driver, widget):
    layer = driver.add_layer(LABELS, **IN_MM)
    elastic, field = simulate(driver), show_field(driver)
    box = get_box(driver, "modulus", "aggregate")
    driver.type_text(box, "50000")
    assert widget.result_view.isHidden()
    assert "other inputs" in widget.outdated_notice.text()
    assert (field.visible, field.name) == (False, "von_mises (load x) (other inputs)")
    driver.type_text(box, "")
    simulate(driver, DIFFUSION)
    layer.name, layer.opacity = "renamed", 0.1
    widget.property_form.function_name.value = "homogenize_elasticity"
    driver.wait_until_idle()
    assert widget.run.result is elastic
    assert (field.visible, field.name) == (True, "von_mises (load x)")
    assert "'renamed'" in show_field(driver).metadata["call"]

    driver.session.set_grid(Grid((1, 0.5), "mm"))
    driver.wait_until_idle()
    assert widget.run is None
    expected = ag.homogenize_elasticity(ag.Mesostructure.from_labels(LABELS, spacing=(1, 0.5)))
    np.testing.assert_allclose(simulate(driver).tensor, expected.tensor)


def test_inputs_that_change_during_a_job_outdate_its_result(driver, widget):
    driver.add_layer(LABELS, **IN_MM)
    widget.run_button.click()
    driver.type_text(get_box(driver, "ratio", "mortar"), "0.3")
    assert widget.result_view.isHidden()
    assert "other inputs" in widget.outdated_notice.text()


def test_fields_replace_each_other_and_share_a_solve(driver, widget, monkeypatch):
    source, loads = driver.add_layer(LABELS, **IN_MM), []
    result, compute_fields = simulate(driver), ag.Elasticity.compute_fields

    def record_load(self, load, **options):
        loads.append(load)
        return compute_fields(self, load, **options)

    monkeypatch.setattr(ag.Elasticity, "compute_fields", record_load)
    show_field(driver)
    assert show_field(driver, "stress xx").data.mean() == pytest.approx(1, rel=1e-3)
    field = show_field(driver, "strain xy", "shear xy")
    assert loads == ["x", "xy"]
    np.testing.assert_array_equal(field.data, result.compute_fields("xy")["strain_xy"])
    assert field.colorbar.visible
    assert [layer for layer in driver.viewer.layers if "call" in layer.metadata] == [field]
    assert driver.viewer.layers.selection.active is source


@pytest.mark.parametrize("function_name", ["homogenize_elasticity", DIFFUSION])
def test_volume_and_displayed_slice(driver, widget, function_name):
    stack = np.stack([np.roll(LABELS[:18, :18], shift, 1) for shift in range(4)])
    layer = driver.add_layer(stack, scale=(1, 0.5, 0.5), units="mm")
    fields = simulate(driver, function_name).compute_fields()
    box = widget.field_form.field_name
    assert [box.itemData(index) for index in range(box.count())] == list(fields)
    assert show_field(driver).data.shape == stack.shape

    widget.specimen_form.extent.value = "slice"
    driver.viewer.dims.set_current_step(0, 3)
    expected = getattr(ag, function_name)(stack[3])
    np.testing.assert_allclose(simulate(driver).tensor, expected.tensor)
    field = show_field(driver)
    assert field.extent.world[0, 0] == layer.extent.world[1, 0]
    np.testing.assert_array_equal(driver.replay_call(field)[0].data, field.data[0])
    driver.viewer.dims.set_current_step(0, 1)
    driver.wait_until_idle()
    assert widget.run is None


def test_preview_shows_the_pixels_that_count_as_specimen(driver, widget):
    labels, form = np.pad(LABELS, 4), widget.specimen_form
    driver.add_layer(labels, **IN_MM)
    form.layer.value = form.layer.value
    is_inside = np.pad(np.ones(LABELS.shape, np.uint8), 4)
    form.outline.value = driver.add_layer(is_inside, name="outline", **IN_MM)
    form.preview.value = True
    driver.wait_until_idle()
    np.testing.assert_array_equal(driver.viewer.layers["specimen preview"].data > 0, is_inside)
    assert f"fills {is_inside.mean():.0%}" in form.description.text()
    assert simulate(driver).fractions["aggregate"] == pytest.approx((LABELS > 0).mean())
    field = show_field(driver)
    np.testing.assert_array_equal(np.isfinite(field.data), is_inside)
    np.testing.assert_array_equal(driver.replay_call(field)[0].data, field.data)
    driver.wait_until_idle()
    assert "specimen preview" not in driver.viewer.layers


def test_only_the_air_around_a_volume_gets_the_transparent_color(driver, widget):
    phases = np.stack([(LABELS[:18, :18] > 0).astype(np.uint8)] * 3)
    phases[:, :3, :3] = ag.Phase.OUTSIDE
    widget.specimen_form.kind.value = "phases"
    driver.add_layer(phases)
    simulate(driver, DIFFUSION)
    field = show_field(driver)
    assert field.contrast_limits[0] < np.nanmin(field.data) == 0
    assert field.colormap.low_color[3] == 0


def test_errors_are_messages(driver, widget, monkeypatch):
    layer = driver.add_layer(np.stack([LABELS] * 2), scale=(1, 1, 1), units=("pixel", "mm", "mm"))
    assert "distance between the slices" in widget.specimen_form.description.text()
    driver.viewer.layers.remove(layer)
    driver.add_layer(LABELS)
    driver.type_text(get_box(driver, "ratio", "mortar"), "0.7")
    driver.click_button(widget.run_button)
    assert "Poisson's ratio between" in widget.message.text()
    driver.type_text(get_box(driver, "ratio", "mortar"), "")
    build_rule = api._build_rule
    monkeypatch.setattr(api, "_build_rule", lambda tolerance, _: build_rule(tolerance, 1))
    driver.click_button(widget.run_button)
    assert "max_iterations" in widget.message.text()
    assert widget.run is None


def test_default_materials_have_a_unit(driver, widget):
    driver.add_layer(LABELS, **IN_MM)
    simulate(driver)
    assert widget.result_view.headline.text().endswith(" MPa")
    simulate(driver, DIFFUSION)
    assert widget.result_view.headline.text().endswith(" × the mortar's")


def test_view_moves_to_a_field_only_if_it_is_elsewhere(driver, widget):
    driver.add_layer(LABELS, **IN_MM)
    simulate(driver)
    camera = driver.viewer.scene.camera
    camera.center = 0, 5, 5000
    field = show_field(driver)
    np.testing.assert_allclose(camera.center[1:], field.extent.world.mean(axis=0))
    camera.center = 0, 5, 5
    show_field(driver)
    assert camera.center == (0, 5, 5)
