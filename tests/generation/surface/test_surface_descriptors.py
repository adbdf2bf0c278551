import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from skimage.measure import regionprops
from support import (
    compute_mean_label_iou,
    compute_reference_etas,
    create_constant_paper_model,
    create_label_image,
    create_label_volume,
)

import napari_aggregen as ag
from napari_aggregen.generation.surface import band, search

NAMES = ["roundness", "roughness"]
LABELS = create_label_image(3, 4, radius=30)


@pytest.fixture(scope="module")
def table():
    return ag.measure(LABELS)


@pytest.fixture(scope="module")
def indexed_table(table):
    return table.merge(ag.measure_shape_indices(LABELS, indices=NAMES))


def measure_masks(masks, spacing=None):
    """Return the roundness and roughness of each mask, by the public function."""
    options = {"indices": NAMES, "spacing": spacing, "progress": False}
    tables = [ag.measure_shape_indices(np.pad(mask, 1), **options) for mask in masks]
    return pd.concat(tables)[NAMES].to_numpy()


def assert_connected_with_size(masks, pixel_counts):
    assert [mask.sum() for mask in masks] == list(pixel_counts)
    assert all(ndimage.label(mask)[1] == 1 for mask in masks)


def assert_equal_masks(actual, expected):
    for actual_mask, expected_mask in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(actual_mask, expected_mask)


@pytest.mark.parametrize(("roundness", "roughness"), [(0.3, 0.016), (0.55, 0.011)])
def test_targets_are_met_at_constant_size_and_moments(table, roundness, roughness):
    rows = table.head(4)
    shapes = ag.generate(ag.edit(rows, roundness=roundness, roughness=roughness))
    assert_connected_with_size(shapes.masks, rows["area"])
    measured = measure_masks(shapes.masks)
    np.testing.assert_allclose(shapes.table[NAMES], measured, rtol=1e-6)
    np.testing.assert_allclose(measured[:, 0], roundness, atol=0.05)
    np.testing.assert_allclose(measured[:, 1], roughness, rtol=0.15)
    assert set(shapes.table["status"]) == {"ok"}
    etas = [compute_reference_etas(mask) for mask in shapes.masks]
    np.testing.assert_allclose(shapes.table.filter(like="eta_"), etas, atol=1e-12)
    np.testing.assert_allclose(shapes.table["elongation"], rows["elongation"], rtol=0.04)
    centroids = ["centroid_y", "centroid_x"]
    np.testing.assert_allclose(shapes.table[centroids], rows[centroids], atol=0.5)
    labels = LABELS * (LABELS <= 4)
    assert compute_mean_label_iou(labels, shapes.to_labels(LABELS.shape)) > 0.9


def test_3d_targets_are_met_on_anisotropic_voxels():
    table = ag.measure(create_label_volume(1, 1, radius=18), spacing=1.0)
    shapes = ag.generate(ag.edit(table, roundness=0.36, roughness=0.012), spacing=(1.25, 1, 0.8))
    assert_connected_with_size(shapes.masks, table["volume"])
    measured = measure_masks(shapes.masks, (1.25, 1, 0.8))
    np.testing.assert_allclose(measured, [[0.36, 0.012]], rtol=0.1)


@pytest.mark.filterwarnings("ignore::napari_aggregen.NearestShapeWarning")
def test_single_columns_change_independent_measures_of_the_outline(table):
    circle = pd.DataFrame({"area": [6000], "eta_2_0": 0.08, "eta_1_1": 0, "eta_0_2": 0.08})

    def generate_region(**targets):
        shapes = ag.generate(ag.edit(circle, **targets))
        assert shapes.table.columns.intersection(NAMES).tolist() == list(targets)
        return regionprops(shapes.masks[0].astype(int))[0]

    angular, rounded = generate_region(roundness=0.3), generate_region(roundness=0.9)
    assert angular.feret_diameter_max > 1.02 * rounded.feret_diameter_max
    assert angular.solidity > 0.9
    smooth, rough = generate_region(roughness=0.002), generate_region(roughness=0.025)
    assert rough.perimeter_crofton > 1.08 * smooth.perimeter_crofton


def test_measured_values_are_reproduced_independently_of_the_batch(indexed_table):
    shapes = ag.generate(indexed_table, factor=1.5)
    np.testing.assert_allclose(shapes.table["roundness"], indexed_table["roundness"], atol=0.05)
    subset = ag.generate(indexed_table.iloc[[7, 2]].drop(columns="label"), factor=1.5)
    assert_equal_masks(subset.masks, [shapes.masks[7], shapes.masks[2]])


def test_threads_and_other_stones_do_not_change_a_refined_stone(table, monkeypatch):
    rows = ag.edit(table.head(4), roundness=0.45, roughness=0.014, area=[6000, 700, 2500, 1200])
    expected = [ag.generate(rows.iloc[[row]]).masks[0] for row in range(len(rows))]
    monkeypatch.setattr(search, "_MIN_THREADED_PIXELS", 0)
    assert_equal_masks(ag.generate(rows).masks, expected)


def test_empty_cells_are_no_target_and_are_measured(table):
    plain = ag.generate(table.head(3))
    assert plain.table.columns.intersection(NAMES).empty
    shapes = ag.generate(ag.edit(table.head(3), roughness=[np.nan, 0.02, np.nan]))
    assert_equal_masks(shapes.masks[::2], plain.masks[::2])
    np.testing.assert_allclose(shapes.table["roughness"], measure_masks(shapes.masks)[:, 1])
    assert shapes.table["roughness"][1] == pytest.approx(0.02, rel=0.15)
    assert ag.generate(shapes.table.head(0)).table.columns.equals(shapes.table.columns)


def test_large_stone_is_refined_on_a_coarser_grid(table, monkeypatch):
    monkeypatch.setitem(band._MAX_CELL_COUNT, 2, 3000)
    shapes = ag.generate(ag.edit(table.head(1), roundness=0.45, roughness=0.015), factor=9)
    assert_connected_with_size(shapes.masks, 9 * table["area"][:1])
    np.testing.assert_allclose(measure_masks(shapes.masks), [[0.45, 0.015]], rtol=0.15)


@pytest.mark.filterwarnings("ignore::napari_aggregen.NearestShapeWarning")
@settings(max_examples=12)
@given(st.floats(0, 1), st.floats(0, 1), st.floats(1, 6), st.floats(0.01, 1))
def test_any_targets_give_a_sane_stone(table, roundness, roughness, elongation, factor):
    row = ag.edit(table.head(1), roundness=roundness, roughness=roughness**3, elongation=elongation)
    (mask,) = ag.generate(ag.edit(row, area=round(factor * 2500))).masks
    assert_connected_with_size([mask], [round(factor * 2500)])
    assert regionprops(mask.astype(int))[0].solidity > 0.7
    assert ndimage.binary_fill_holes(mask).sum() == mask.sum()


def test_unreachable_and_unresolved_targets_get_a_status(table):
    rows = ag.edit(table.head(3), roundness=[0.01, np.nan, 0.5], area=[2000, 30, 30])
    with pytest.warns(ag.NearestShapeWarning, match=r"2 of 3 rows \(label 1, 3\).*roundness"):
        result = ag.generate(rows).table
    assert result["status"][0].startswith("nearest shape: no stone was found with this roundness")
    assert result["status"][1] == "ok"
    assert result["status"][2].startswith("nearest shape: too few pixels")
    assert result["roundness"].isna().tolist() == [False, True, True]


@pytest.mark.parametrize("has_paper_model", [False, True])
def test_uncorrected_output_is_measured_but_not_refined(table, has_paper_model):
    options = {"model": create_constant_paper_model()} if has_paper_model else {"project": False}
    shapes = ag.generate(table.head(1).assign(roughness=0.03), **options)
    assert_equal_masks(shapes.masks, ag.generate(table.head(1), **options).masks)
    assert shapes.table["roughness"][0] == pytest.approx(measure_masks(shapes.masks)[0, 1])
    assert shapes.table["status"][0].startswith("uncorrected")


def test_edits_preserve_the_other_descriptors(indexed_table):
    edited = ag.edit(indexed_table, roundness=0.5)
    assert (edited["roundness"] == 0.5).all()
    assert (indexed_table["roundness"] != 0.5).all()
    pd.testing.assert_frame_equal(
        edited.drop(columns=["roundness", "status"]), indexed_table.drop(columns="roundness")
    )
    stretched = ag.edit(indexed_table, elongation=2, area=900)
    pd.testing.assert_frame_equal(stretched[NAMES], indexed_table[NAMES])


@pytest.mark.parametrize(
    ("name", "value"), [("roundness", 45), ("roughness", -0.1), ("roundness", "angular")]
)
def test_invalid_values_are_rejected(table, name, value):
    invalid = table.assign(**{name: [0.5, value, *[0.5] * 10]})
    for call in (
        ag.generate,
        ag.edit,
        lambda table: ag.sample(table, 1),
        lambda table: ag.pack(table, (300, 300), 1, 0.1),
    ):
        with pytest.raises(ValueError, match=rf"Row 1 \(label 2\), column '{name}' holds '{value}"):
            call(invalid)
    with pytest.raises((ValueError, TypeError), match=f"{name} must be .*{value}"):
        ag.edit(table, **{name: value})
    assert (ag.edit(invalid, **{name: 0.5})[name] == 0.5).all()


def test_values_survive_a_file(indexed_table, tmp_path):
    table, path = indexed_table.copy(), tmp_path / "stones.csv"
    table.loc[3, NAMES] = np.nan
    ag.write_table(table.rename(columns={"roundness": " Roundness"}), path)
    pd.testing.assert_frame_equal(ag.read_table(path)[NAMES], table[NAMES], check_exact=True)
    ag.write_table(table.assign(roundness="angular"), path)
    assert set(ag.read_table(path)["roundness"]) == {"angular"}


def test_sampled_stones_keep_the_relation_of_the_values_to_the_shape(table):
    is_long = table["elongation"] > table["elongation"].median()
    source = table.assign(roughness=np.where(is_long, 0.02, 0.01))
    sampled = ag.sample(source, 48)
    pd.testing.assert_frame_equal(sampled.drop(columns="roughness"), ag.sample(table, 48))
    assert sampled["roughness"].value_counts().to_dict() == {0.01: 24, 0.02: 24}
    elongations = sampled.groupby("roughness")["elongation"].mean()
    assert elongations[0.02] > 1.1 * elongations[0.01]


@pytest.mark.filterwarnings("ignore::napari_aggregen.NearestShapeWarning")
def test_sampled_stones_get_source_values_that_their_outlines_nearly_have():
    labels = create_label_image(6, 6, radius=22)
    source = ag.measure(labels).merge(ag.measure_shape_indices(labels, indices=NAMES))
    # Shuffled values are unrelated to the moments, so only matching can make them agree.
    source[NAMES] = source[NAMES].sample(frac=1, random_state=0).to_numpy()
    sampled = ag.sample(source, 4 * len(source))
    expected_pairs = sorted(4 * source[NAMES].to_numpy().tolist())
    assert sorted(sampled[NAMES].to_numpy().tolist()) == expected_pairs
    own_values = measure_masks(ag.generate(sampled.drop(columns=NAMES)).masks)
    assert np.corrcoef(own_values[:, 0], sampled["roundness"])[0, 1] > 0.4


def test_sampled_stones_with_too_few_pixels_get_the_empty_cells(table):
    source = ag.edit(table, area=np.geomspace(20, 2000, len(table)))
    source["roundness"] = np.where(source["area"] > 250, 0.5, np.nan)
    sampled = ag.sample(source, 60)
    assert sampled["roundness"].isna().sum() == 5 * source["roundness"].isna().sum()
    assert sampled.query("area < 120")["roundness"].isna().all()


def test_packed_stones_have_the_values_of_their_source_rows(table):
    # Resampling changes one shape's roundness by up to 0.1, so each target gets four shapes.
    targets = np.tile([[0.55, 0.01], [0.3, 0.022], [np.nan, np.nan]], (4, 1))
    source = ag.edit(table, roundness=targets[:, 0], roughness=targets[:, 1])
    structure = ag.pack(source, (500, 500), 1, 0.25, grading=ag.fuller(40, 70))
    indices = ag.measure_shape_indices(structure, indices=NAMES)
    medians = indices[NAMES].groupby((structure.sources - 1) % 3).median()
    np.testing.assert_allclose(medians.loc[[0, 1]], targets[:2], rtol=0.2)
    assert medians.loc[2, "roughness"] < 0.015
