from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import create_cut_specimen, create_label_image, create_label_volume

import napari_aggregen as ag
from napari_aggregen.plugin.reader_writer import get_reader

IN_MM = {"scale": (0.1, 0.1), "units": "mm"}


@pytest.fixture
def form(driver):
    """The Pack widget's inputs, set for a small specimen."""
    form = driver.pack.form
    values = {form.pixel_size: 0.25, form.grading.min_size: 1.5, form.grading.max_size: 6}
    for box, value in (
        dict.fromkeys(form.sides, 60) | values | {form.grading.fraction: 45}
    ).items():
        driver.type_text(box, str(value))
    return form


def test_with_no_layer_a_preset_is_packed_in_mm(driver, form):
    assert not driver.pack.save_button.isEnabled()
    driver.type_text(form.sides[0], "80")
    driver.type_text(form.itz, "0.25")
    driver.type_text(form.porosity, "2")
    phases, stones = driver.click_button(driver.pack.pack_button)
    assert stones.data.shape == (240, 320)
    assert (*stones.scale, str(stones.units[0])) == (0.25, 0.25, "millimeter")
    assert (stones.data > 0).mean() == pytest.approx(0.45, abs=0.005)
    assert (phases.data == ag.Phase.PORE).mean() == pytest.approx(0.02, abs=0.001)
    assert (
        f"{stones.data.max()} stones cover {(stones.data > 0).mean():.2%}"
        in driver.pack.summary.text()
    )
    assert not driver.pack.shortfalls.text()
    target, achieved = (line.get_ydata() for line in driver.pack.plot.figure.axes[0].lines)
    np.testing.assert_allclose(achieved, target, atol=2)
    np.testing.assert_array_equal(driver.replay_call(stones)[1].data, stones.data)
    driver.pack.plot.export(Path("grading.csv"))
    np.testing.assert_allclose(100 * pd.read_csv("grading.csv")["achieved"], achieved)


def test_from_a_slice_through_new_stones_to_a_stiffness(driver, form):
    source = driver.add_layer(
        np.stack([create_label_image(3, 5)] * 3), scale=(0.1,) * 3, units="mm"
    )
    driver.generate.sample_form.count.value = 20
    (gallery,) = driver.click_button(driver.generate.sample_button)
    assert len(np.unique(gallery.data)) == 21
    assert form.stones.currentText() == "20 last made in Generate"
    driver.type_text(form.pixel_size, "0.5")
    _, stones = driver.click_button(driver.pack.pack_button)
    assert stones.extent.world[0, -1] > gallery.extent.world[1, -1] > source.extent.world[1, -1]
    assert driver.viewer.scene.camera.center[1:] == pytest.approx(stones.extent.world.mean(axis=0))
    driver.type_text(driver.pack.materials.boxes["modulus", "aggregate"], "25000")
    driver.click_button(driver.simulate.run_button)
    assert driver.simulate.result_view.headline.text() == "Young's modulus: 25,000 MPa"
    for layer in (gallery, stones):
        np.testing.assert_array_equal(driver.replay_call(layer)[-1].data, layer.data)


def test_pack_beside_a_layer_in_pixels_keeps_its_pixel_size(driver, form):
    driver.add_layer(create_label_image(3, 5))
    driver.type_text(driver.measure.form.size_x, "0.1")
    _, stones = driver.click_button(driver.pack.pack_button)
    assert driver.viewer.layers.extent.units is not None
    assert ag.measure(stones)["area"].sum() == pytest.approx(0.45 * 60**2, rel=0.02)


def test_unreachable_target_is_an_alert(driver, form):
    driver.type_text(form.pixel_size, "0.5")
    driver.type_text(form.grading.fraction, "95")
    assert driver.click_button(driver.pack.pack_button)
    assert driver.pack.shortfalls.text().startswith("TARGET NOT MET")


@pytest.mark.parametrize(
    ("kind", "size_range"), [("typed", (2, 8)), ("file", (3, 6)), ("measured", None)]
)
def test_each_kind_of_grading(driver, form, kind, size_range):
    driver.add_layer(create_label_image(3, 5), **IN_MM)
    Path("curve.csv").write_text("size;passing\n3;0\n4,5;40\n6;100")
    form.grading.kind.value = kind
    form.grading.table.value = "2 0\n4 50\n8 100"
    form.grading.file.set_file(Path("curve.csv"))
    driver.click_button(driver.pack.pack_button)
    sieves = driver.pack.structure.report.grading["sieve_size"].iloc[[0, -1]]
    np.testing.assert_allclose(
        sieves, size_range or driver.table["sieve_size"].agg(["min", "max"]), 0.02
    )


def test_measured_grading_omits_cut_stones(driver, form):
    phases, _ = ag.Mesostructure.from_labels(*create_cut_specimen(2), 0.5).add_to(driver.viewer)
    driver.wait_until_idle()
    form.grading.kind.value = "measured"
    whole_stones = driver.table.query("not touches_border")
    assert 0 < len(whole_stones) < len(driver.table)
    expected = ag.sieve_table(ag.grading_curve(whole_stones))
    actual, sizes = form.grading._build_table_call().run(False), whole_stones["sieve_size"]
    np.testing.assert_allclose(actual.passing(sizes), expected.passing(sizes))
    driver.viewer.layers.selection.active = phases
    driver.wait_until_idle()
    assert "Select the layer of its stones" in driver.session.unavailable_reason


def test_3d_stones_choose_a_3d_specimen(driver):
    form = driver.pack.form
    driver.add_layer(create_label_volume(), scale=(0.2,) * 3, units="mm")
    driver.session.set_extent("volume")
    driver.wait_until_idle()
    assert form.specimen.value == "3D box"
    assert "changed from 2D box to 3D box" in form.notice.text()
    form.specimen.value = "3D cylinder"
    assert not form.notice.text()
    form.grading.kind.value = "fuller"
    for box, text in {form.sides[0]: "20", form.sides[1]: "30", form.grading.max_size: "5"}.items():
        driver.type_text(box, text)
    driver.type_text(form.grading.fraction, "20")
    phases, _ = driver.click_button(driver.pack.pack_button)
    assert phases.data.shape == (60, 40, 40)
    assert phases.data[0, 0, 0] == ag.Phase.OUTSIDE


def test_selected_3d_specimen_is_kept_when_2d_stones_arrive(driver):
    form = driver.pack.form
    form.specimen.value = "3D box"
    driver.type_text(form.sides[0], "20")
    driver.add_layer(create_label_image(3, 5), **IN_MM)
    assert (form.specimen.value, form.sides[0].value) == ("3D box", 20)
    assert "needs at least 50" in form.scan.note.text()
    assert not driver.click_button(driver.pack.pack_button)
    assert "could not be unfolded: slices has" in driver.pack.message.text()
    form.stones.setCurrentText("preset: crushed")
    assert not form.scan.note.isVisibleTo(form)


def test_3d_stones_are_refused_for_a_selected_2d_specimen(driver):
    form = driver.pack.form
    form.specimen.value = "2D disc"
    driver.add_layer(create_label_volume(), scale=(0.2,) * 3, units="mm")
    driver.session.set_extent("volume")
    driver.wait_until_idle()
    assert not driver.click_button(driver.pack.pack_button)
    assert "stones are 3D, but the specimen is a 2D disc" in form.notice.text()
    assert driver.pack.message.text() == form.notice.text()


@pytest.mark.parametrize(
    ("box", "text", "cause"),
    [("itz", "-1", "itz"), ("pixel_size", "", "empty"), ("porosity", "200", "cent")],
)
def test_bad_input_is_a_message(driver, form, box, text, cause):
    driver.type_text(getattr(form, box), text)
    assert not driver.click_button(driver.pack.pack_button)
    assert cause in driver.pack.message.text()


def test_structure_without_a_report_can_be_saved_but_has_no_plot(driver, form):
    driver.click_button(driver.pack.pack_button)
    replace(driver.pack.structure, report=None).add_to(driver.viewer)
    assert driver.pack.structure.report is None
    assert driver.pack.save_button.isEnabled()
    assert driver.pack.plot.isHidden()
    assert not driver.pack.summary.text()


def test_saved_pack_opens_as_layers_that_become_the_current_pack(driver, form):
    _, stones = driver.click_button(driver.pack.pack_button)
    driver.pack.save(Path("pack.aggregen.tif"))
    driver.wait_until_idle()
    original = driver.pack.structure
    for data, options, _ in get_reader("pack.aggregen.tif")("pack.aggregen.tif"):
        opened = driver.add_layer(data, **options)
    np.testing.assert_array_equal(opened.data, stones.data)
    assert driver.pack.structure is not original
    driver.type_text(driver.pack.materials.boxes["modulus", "mortar"], "12345")
    driver.pack.save(Path("pack.inp"))
    driver.wait_until_idle()
    assert "NAME=MORTAR\n*ELASTIC\n12345, 0.2" in Path("pack.inp").read_text()


def test_sub_voxel_itz_is_accepted_and_explained(driver, form):
    assert not form.thin_itz_notice.isVisibleTo(form)
    driver.type_text(form.itz, "0,05")
    assert form.thin_itz_notice.isVisibleTo(form)
    driver.click_button(driver.pack.pack_button)
    assert driver.pack.structure.interface_thickness == 0.05


def save_and_read(driver):
    driver.pack.save(Path("saved.aggregen.tif"))
    driver.wait_until_idle()
    return ag.read_mesostructure("saved.aggregen.tif")


def test_painting_on_either_layer_is_saved(driver, form):
    phases, stones = driver.click_button(driver.pack.pack_button)
    assert save_and_read(driver).report is not None
    is_erased = stones.data == 1
    stones.fill(tuple(np.argwhere(is_erased)[0]), 0)
    phases.data[0, :5] = ag.Phase.STEEL
    saved = save_and_read(driver)
    assert (saved.phases[is_erased] == ag.Phase.MORTAR).all()
    assert (saved.phases == ag.Phase.STEEL).sum() == 5
    assert "with the changes" in driver.pack.message.text()


def test_any_selected_labels_are_saved_with_their_typed_pixel_size(driver, form):
    layer = driver.add_layer(create_label_image(2, 3), name="scan")
    driver.session.set_grid(ag.Grid((0.2, 0.2), "mm"))
    assert "'scan'" in driver.pack.export_notice.text()
    saved = save_and_read(driver)
    np.testing.assert_array_equal(saved.labels, layer.data)
    assert (saved.spacing, saved.unit) == ((0.2, 0.2), "mm")
