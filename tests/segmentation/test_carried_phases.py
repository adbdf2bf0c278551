import numpy as np
import pytest
from skimage import io

import napari_aggregen as ag
from napari_aggregen import sample_slice
from napari_aggregen._core.exceptions import emit_warning, suppress_thread_warnings


@pytest.fixture(scope="module")
def scan():
    return io.imread(sample_slice.GREY)[450::3, 450::3]


def test_labels_carry_the_phases_of_segment_scan(scan):
    expected = ag.segment_scan(scan)
    labels = ag.separate(scan, fill_holes=False)
    assert (expected.phases == ag.Phase.PORE).any()
    np.testing.assert_array_equal(ag.Mesostructure.from_labels(labels).phases, expected.phases)
    crop = np.s_[:60, :90]
    cropped = ag.Mesostructure.from_labels(labels[crop], kind="labels")
    np.testing.assert_array_equal(cropped.phases, expected.phases[crop])


def test_edited_labels_take_precedence_over_the_carried_phases(scan):
    labels = ag.separate(scan, fill_holes=False)
    labels[ag.Mesostructure.from_labels(labels).phases == ag.Phase.PORE] = 2
    labels[labels == 1] = 0
    structure = ag.Mesostructure.from_labels(labels, kind="labels")
    np.testing.assert_array_equal(structure.labels > 0, labels > 0)


def test_otsu_selects_thresholding_without_the_network(scan, monkeypatch):
    monkeypatch.delattr("napari_aggregen.segmentation.learned.pipeline.resolve_segmenter")
    labels = ag.separate(scan, threshold="otsu", smooth=1)
    np.testing.assert_array_equal(labels, ag.separate(scan, smooth=1))
    assert ag.separate(scan, threshold="otsu").any()


def test_suppressed_warnings_are_collected():
    with suppress_thread_warnings() as suppressed:
        emit_warning("text", ag.UncertainSegmentationWarning, 1)
    assert [(type(each), str(each)) for each in suppressed] == [
        (ag.UncertainSegmentationWarning, "text")
    ]
