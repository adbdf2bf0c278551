"""The labels of `separate` carry the extent of the specimen."""

import numpy as np
import pytest
from support import create_cut_specimen, list_cut_labels, list_flagged_labels

import napari_aggregen as ag


@pytest.mark.parametrize("per_slice", [False, True])
def test_clear_border_removes_exactly_flagged_stones(per_slice):
    truth, phases = (np.kron(image, np.ones((3, 3), int)) for image in create_cut_specimen(2))
    grey = np.choose(phases, [120, 200, 0, 0, 10]) + np.random.default_rng(0).normal(
        0, 3, truth.shape
    )
    grey = np.stack([grey, grey]) if per_slice else grey
    options = {"threshold": 160, "even": False, "stones": "bright", "per_slice": per_slice}
    labels = ag.separate(grey, **options)
    flagged = list_flagged_labels(ag.measure(labels, per_slice=per_slice))
    is_whole = (labels > 0) & ~np.isin(labels, flagged)
    np.testing.assert_array_equal(ag.separate(grey, clear_border=True, **options) > 0, is_whole)
    is_cut = np.isin(truth, list_cut_labels(truth, phases == 4))
    assert is_whole.any()
    assert (is_whole & is_cut).sum() < 0.02 * is_whole.sum()


def test_outside_reaches_separate_and_from_labels():
    structure = ag.Mesostructure.from_labels(*create_cut_specimen(2))
    labels, outside = ag.separate(structure), structure.phases == 4
    assert list_flagged_labels(ag.measure(labels)) == list_cut_labels(labels, outside) != []
    np.testing.assert_array_equal(ag.Mesostructure.from_labels(labels).phases == 4, outside)


def test_pore_at_edge_of_crop_leaves_specimen_a_box():
    labels, phases = (image[25:65, 30:70] for image in create_cut_specimen(2))
    phases[:3, 10:16] = 4
    separated = ag.separate(ag.Mesostructure.from_labels(labels, phases))
    assert (ag.Mesostructure.from_labels(separated).phases != 4).all()
