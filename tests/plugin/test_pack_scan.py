"""The Pack widget's defaults from measured stones."""

import numpy as np
import pytest

import napari_aggregen as ag
from napari_aggregen.plugin.jobs.calls import BoundValue


def create_scan():
    """Return 64 ellipses along x, with 4 % of pores, and air beside the specimen."""
    y, x = np.mgrid[:192, :256]
    radii = np.linspace(4, 6.5, 64).reshape(8, 8)[y // 24, x % 192 // 24]
    phases = np.where(np.hypot(y % 24 - 13, (x % 24 - 11.5) / 1.6) < radii, 1, 0)
    phases[(y % 24 < 3) & (x % 24 < 8)] = ag.Phase.PORE
    phases[:, 192:] = ag.Phase.OUTSIDE
    return ag.Mesostructure.from_labels(phases, kind="phases", spacing=0.4)


@pytest.fixture
def scan(driver):
    structure = create_scan()
    structure.add_to(driver.viewer)
    driver.pack.form.stones.refresh()
    driver.wait_until_idle()
    return structure


def type_lengths(driver, side, pixel_size):
    form = driver.pack.form
    for box, value in (dict.fromkeys(form.sides, side) | {form.pixel_size: pixel_size}).items():
        driver.type_text(box, str(value))


def test_defaults_are_those_of_the_specimen_without_its_air(driver, scan):
    form, fraction = driver.pack.form, (scan.labels[:, :192] > 0).mean()
    assert "grading, fraction, porosity, orientation." in form.scan.note.text()
    type_lengths(driver, 50, 0.4)
    assert "stones under 1.2 mm in the mortar" in form.scan.note.text()
    form.scan.clustering.value = True
    _, stones = driver.click_button(driver.pack.pack_button)
    structure = driver.pack.structure
    assert (stones.data > 0).mean() == pytest.approx(fraction, abs=0.005)
    assert structure.report.porosity == pytest.approx(1 / 24, abs=0.002)
    assert structure.particles["sieve_size"].between(2.9, 5.5).all()
    assert structure.particles["orientation"].abs().max() < 15
    assert structure.report.smallest_gap >= 0.8
    np.testing.assert_array_equal(driver.replay_call(stones)[1].data, stones.data)


def test_typed_values_are_kept_and_presets_get_their_defaults(driver, scan):
    form, grading = driver.pack.form, driver.pack.form.grading
    scan_percent = grading.fraction.value
    form.stones.setCurrentText("preset: crushed")
    actual = grading.kind.value, grading.fraction.value, form.gap.value, form.porosity.value
    assert actual == ("fuller", 60, 0.2, None)
    for box, text in {grading.fraction: "33", grading.max_size: "8", form.porosity: "1"}.items():
        driver.type_text(box, text)
    form.stones.setCurrentIndex(0)
    driver.wait_until_idle()
    actual = grading.kind.value, grading.fraction.value, grading.max_size.value, form.porosity.value
    assert actual == ("fuller", 33, 8, 1)
    assert "From the scan: orientation." in form.scan.note.text()
    driver.type_text(grading.fraction, "")
    assert grading.fraction.value == scan_percent


def test_default_lengths_follow_the_stones_and_need_a_pixel_size(driver):
    form = driver.pack.form
    driver.add_layer(create_scan().labels)
    assert (form.grading.kind.value, form.scan.clustering.enabled) == ("fuller", False)
    assert "set a pixel size" in form.scan.note.text()
    driver.session.set_grid(ag.Grid((0.04, 0.04), "mm"))
    driver.wait_until_idle()
    assert form.grading.kind.value == "measured"
    assert (form.sides[0].value, form.pixel_size.value) == (15, 0.01)


def test_3d_specimen_unfolds_the_sections_and_restarts_after_cancel(driver, scan):
    form = driver.pack.form
    type_lengths(driver, 24, 0.8)
    form.specimen.value = "3D box"
    assert form.scan.note.text() == "Unfolding the sections…"
    form.scan.estimator.runner.cancel()
    assert "cancelled" in form.scan.note.text()
    _, stones = driver.click_button(driver.pack.pack_button)
    assert "3D, from 64 sections (90 % intervals)" in form.scan.note.text()
    assert stones.data.shape == (30, 30, 30)
    expected = form.scan.estimate.unfolding.fraction
    assert (stones.data > 0).mean() == pytest.approx(expected, abs=0.01)
    assert "unfolding = ag.unfold_sections(viewer.layers[" in stones.metadata["call"]
    assert "ag.pack(unfolding.table" in stones.metadata["call"]


def test_stones_edited_before_pack_opens_replace_only_the_shapes(driver):
    structure = create_scan()
    structure.add_to(driver.viewer)
    driver.wait_until_idle()
    edited = ag.edit(driver.table, elongation=2.5, progress=False)
    driver.session.set_generated_table(BoundValue(edited, "edited"))
    type_lengths(driver, 50, 0.4)
    assert driver.pack.form.stones.currentText() == "64 last made in Generate"
    _, stones = driver.click_button(driver.pack.pack_button)
    particles = driver.pack.structure.particles
    assert particles["elongation"].median() == pytest.approx(2.5, abs=0.1)
    assert particles["sieve_size"].between(2.9, 5.5).all()
    expected = (structure.labels[:, :192] > 0).mean()
    assert (stones.data > 0).mean() == pytest.approx(expected, abs=0.005)
    driver.pack.form.specimen.value = "3D box"
    assert "The stones are 2D" in driver.pack.form.notice.text()


@pytest.mark.parametrize(("diameter", "expected_side"), [(2.5, 10), (3.6, 20), (16, 50), (30, 100)])
def test_default_cube_is_three_times_the_coarsest_stone(driver, diameter, expected_side):
    ball = np.linalg.norm(np.indices((24, 24, 24)) - 11.5, axis=0) < 10
    driver.add_layer(ball, scale=[diameter / 20] * 3, units=["mm"] * 3)
    driver.session.set_extent("volume")
    form = driver.pack.form
    driver.wait_until_idle()
    assert (form.sides[0].value, form.pixel_size.value) == (expected_side, expected_side / 100)


def test_pore_sizes_are_those_of_the_scan_within_the_range_of_the_pack(driver, scan):
    boxes, expected = driver.pack.form.pore_sizes, 0.4 * np.sqrt(4 * 24 / np.pi)
    assert [box.value for box in boxes] == pytest.approx([expected] * 2, abs=0.05)
    type_lengths(driver, 20, 0.4)
    assert [box.value for box in boxes] == [2, 2]
    type_lengths(driver, 100, 1)
    assert [box.value for box in boxes] == [None, None]
