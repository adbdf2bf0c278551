import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from support import (
    compute_mean_label_iou,
    compute_reference_etas,
    create_label_image,
    get_eta_names,
)

import napari_aggregen as ag
from napari_aggregen.sample_slice import layer_data

LABELS = create_label_image()
SHAPE_COLUMNS = ["orientation", "elongation", "triangularity", "squareness"]
FIXED_COLUMNS = ["area", "centroid_x", "centroid_y"]


@pytest.fixture(scope="module")
def table():
    return ag.measure(LABELS, spacing=0.1, unit="mm")


def measure_generated_masks(table):
    """Return the descriptors measured on stones of 10,000 px generated from `table`."""
    shapes = ag.generate(table, factor=100 / table["area"])
    return pd.concat([ag.measure(mask) for mask in shapes.masks], ignore_index=True)


@pytest.mark.parametrize(
    "targets",
    [
        {"elongation": 2.5},
        {"orientation": -30},
        {"triangularity": 0.55},
        {"triangularity": 0},
        {"squareness": 0.6},
        {"elongation": 1.8, "orientation": 20, "triangularity": 0.1, "squareness": 0.7},
    ],
)
def test_masks_have_the_targets_and_preserve_other_descriptors(table, targets):
    edited = ag.edit(table, **targets)
    expected = table.assign(**targets)
    np.testing.assert_allclose(
        edited[SHAPE_COLUMNS + FIXED_COLUMNS], expected[SHAPE_COLUMNS + FIXED_COLUMNS], atol=1e-4
    )
    actual = measure_generated_masks(edited)
    np.testing.assert_allclose(actual[SHAPE_COLUMNS[1:]], expected[SHAPE_COLUMNS[1:]], atol=0.03)
    # Orientation is ill-defined for a round stone, so weight its error by the elongation.
    angle = np.radians(actual["orientation"] - expected["orientation"])
    np.testing.assert_allclose(2 * angle * (expected["elongation"] - 1), 0, atol=0.02)


@pytest.mark.parametrize("name", ["area", "diameter", "sieve_size"])
def test_setting_a_size_preserves_the_shape(table, name):
    edited = ag.edit(table, **{name: np.arange(3, 9)})
    np.testing.assert_allclose(edited[name], np.arange(3, 9))
    pd.testing.assert_frame_equal(edited[get_eta_names()], table[get_eta_names()])


def test_two_sizes_set_the_elongation(table):
    np.testing.assert_allclose(ag.edit(table, diameter=6, sieve_size=3)["elongation"], 4)
    np.testing.assert_allclose(ag.edit(table, sieve_size=3, elongation=4)["diameter"], 6)


def test_rotating_by_90_degrees_equals_rotating_the_mask(table):
    rotated = ag.edit(table, orientation=table["orientation"] + 90)
    expected = [compute_reference_etas(np.rot90(label == LABELS, -1)) for label in table["label"]]
    np.testing.assert_allclose(rotated[get_eta_names()], expected, atol=1e-12)


@given(st.floats(1.01, 20), st.floats(-89, 89))
def test_a_stretch_is_invertible(table, elongation, angle):
    stretched = ag.edit(table, elongation=elongation, orientation=angle)
    restored = ag.edit(stretched, elongation=table["elongation"], orientation=table["orientation"])
    np.testing.assert_allclose(restored[get_eta_names()], table[get_eta_names()], atol=1e-9)


@pytest.mark.parametrize(
    "name", ["eta_2_0", "eta_1_1", "eta_2_1", "eta_0_4", "eta_3_2", "eta_4_2", "eta_7_0"]
)
def test_masks_have_a_single_target_constant(table, name):
    population = ag.measure(create_label_image(6, 6))[name]
    step = population.quantile(0.75) - population.quantile(0.25)
    edited = ag.edit(table, **{name: table[name] + step})
    assert edited[name].equals(table[name] + step)
    pd.testing.assert_frame_equal(edited[FIXED_COLUMNS], table[FIXED_COLUMNS])
    np.testing.assert_allclose(measure_generated_masks(edited)[name], edited[name], atol=step / 10)


@pytest.mark.parametrize("targets", [{"triangularity": 0.1}, {"squareness": 0.02}])
def test_edit_toward_an_ellipse_gives_large_stones_without_holes(targets):
    table = ag.measure(layer_data()[1][0]).nlargest(8, "area")
    masks = ag.generate(ag.edit(table, **targets)).masks
    assert [int((ndimage.binary_fill_holes(mask) & ~mask).sum()) for mask in masks] == [0] * 8


def test_enlarged_stones_rarely_have_holes():
    table = ag.measure(layer_data()[1][0]).query("300 < area < 900").head(40)
    masks = ag.generate(table, factor=20).masks
    assert sum(ndimage.label(~np.pad(mask, 1), np.ones((3, 3)))[1] > 1 for mask in masks) <= 1


def test_constants_and_derived_descriptors_can_be_set_together(table):
    targets = {"eta_3_0": 0.004, "eta_0_3": -0.002, "elongation": 1.7, "squareness": 0.3}
    actual = measure_generated_masks(ag.edit(table, **targets))
    interquartile_ranges = (
        ag.measure(create_label_image(6, 6))[list(targets)].quantile([0.25, 0.75]).diff().iloc[1]
    )
    errors = ((actual[list(targets)] - pd.Series(targets)).abs() / interquartile_ranges).to_numpy()
    # The documented rate of edits that are within a tenth is 90 %.
    assert (errors < 0.1).mean() >= 0.9
    assert errors.max() < 0.2


def test_setting_the_current_value_changes_nothing(table):
    edited = ag.edit(table, eta_3_1=table["eta_3_1"])
    np.testing.assert_allclose(edited[get_eta_names()], table[get_eta_names()], atol=1e-12)


def test_setting_all_constants_copies_another_shape(table):
    edited = ag.edit(table, **table.loc[0, get_eta_names()])
    np.testing.assert_allclose(edited[SHAPE_COLUMNS], table.loc[[0] * 6, SHAPE_COLUMNS], atol=1e-6)


def test_missing_orders_are_filled_in():
    table = ag.measure(LABELS, order=3)
    edited = ag.edit(table, squareness=0.2)
    assert edited[get_eta_names()].notna().all(axis=None)
    np.testing.assert_allclose(edited["triangularity"], table["triangularity"], atol=1e-4)
    assert compute_mean_label_iou(LABELS, ag.generate(edited).to_labels()) > 0.85


def test_an_infeasible_target_gives_the_nearest_shape_and_warns(table):
    targets = table["eta_4_0"].where(table.index != 3, 1e-9)
    with pytest.warns(ag.NearestShapeWarning, match="label 4"):
        edited = ag.edit(table, eta_4_0=targets, eta_2_0=table["eta_2_0"])
    assert (edited["status"] != "ok").tolist() == list(table.index == 3)
    assert (ag.generate(edited).table["status"] == "ok").all()


def test_edit_returns_a_copy_with_the_index_and_user_columns(table):
    subset = table.assign(note="core 7").iloc[[4, 1]]
    original = subset.copy()
    edited = ag.edit(subset, triangularity=0.2, centroid_x=3)
    pd.testing.assert_frame_equal(subset, original)
    assert list(edited) == [*subset, "status"]
    assert list(edited[["note", "centroid_x"]].itertuples()) == [(4, "core 7", 3), (1, "core 7", 3)]


@pytest.mark.parametrize(
    ("targets", "message"),
    [
        ({"elongaton": 2}, "Did you mean elongation"),
        ({"eta_13_0": 0}, "cannot be edited"),
        ({"elongation": 0.5}, "longer axis over a shorter"),
        ({"area": -1}, "above 0"),
        ({"area": "large"}, "must be a number"),
        ({"eta_2_2": -1}, "cannot be negative"),
        ({"orientation": np.nan}, "finite"),
        ({"area": 10, "diameter": 10}, "only one"),
        ({"diameter": 3, "sieve_size": 4}, "cannot much exceed"),
        ({"diameter": 4, "sieve_size": 3, "elongation": 9}, "only two"),
    ],
)
def test_invalid_targets_are_rejected(table, targets, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ag.edit(table, **targets)
