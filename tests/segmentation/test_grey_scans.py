"""Segmentation of greyscale scans."""

import numpy as np
import pytest
from scipy import ndimage
from skimage import io
from support import compute_iou, create_label_image, read_real_image

import napari_aggregen as ag
from napari_aggregen import sample_slice


def compute_recall(expected, labels, min_size=200):
    """Return the fraction of the stones over `min_size` pixels that match at IoU >= 0.8."""
    matches = []
    for label in np.flatnonzero(np.bincount(expected.ravel()) > min_size)[1:]:
        best_label = np.bincount(labels[expected == label]).argmax()
        matches.append(
            best_label > 0 and compute_iou(expected == label, labels == best_label) >= 0.8
        )
    return np.mean(matches)


def simulate_scan(expected, mortar=110, stones=170, noise=8, hardening=0.3, air_margin=30):
    """Return a scan and the labels of a square specimen in air, with beam hardening."""
    y, x = np.ogrid[-1 : 1 : expected.shape[-2] * 1j, -1 : 1 : expected.shape[-1] * 1j]
    grey = np.where(expected > 0, stones, mortar) * (1 + hardening * (x * x + y * y))
    margins = [(0, 0)] * (expected.ndim - 2) + [(air_margin, air_margin)] * 2
    grey = ndimage.gaussian_filter(np.pad(grey, margins, constant_values=10), 0.8)
    return grey + np.random.default_rng(0).normal(0, noise, grey.shape), np.pad(expected, margins)


@pytest.mark.parametrize("air_margin", [0, 30])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"mortar": 170, "stones": 110},
        {"stones": 140, "noise": 12},  # mortar in the corners is brighter than central stones
        {"noise": 30},
        {"noise": 0, "hardening": 0},
        {"mortar": 170, "stones": 20, "hardening": 0.1},  # as dark as air
    ],
)
def test_all_stones_are_found_without_false_positives(options, air_margin):
    grey, expected = simulate_scan(create_label_image(4, 4), air_margin=air_margin, **options)
    labels = ag.separate(grey)
    assert (compute_recall(expected, labels), labels.max()) == (1, 16)


@pytest.mark.parametrize(
    "convert",
    [
        lambda grey: (grey * 20 - 1000).astype(np.int16),
        lambda grey: (grey * 1e-6).astype(np.float32),
        lambda grey: 300 - grey,
        lambda grey: np.where(grey < 50, np.nan, grey),
        lambda grey: np.uint8(grey.clip(0) * 0.7)[..., None].repeat(3, -1),
    ],
)
def test_result_is_invariant_to_scale_sign_and_dtype(convert):
    grey, expected = simulate_scan(create_label_image(3, 3))
    labels = ag.separate(convert(grey))
    assert (compute_recall(expected, labels), labels.max()) == (1, 9)


@pytest.mark.parametrize("text_color", [(255, 255, 255), (255, 255, 0)])
def test_burned_in_text_is_excluded(text_color):
    grey, expected = simulate_scan(create_label_image(4, 4))
    image = np.uint8(grey.clip(0) * 0.7)[..., None].repeat(3, -1)
    image[8:14, 20:120] = image[114:120, 60:160] = text_color
    labels = ag.separate(image)
    assert (compute_recall(expected, labels), labels.max()) == (1, 16)


def test_explicit_threshold_without_filters_equals_comparison():
    grey, _ = simulate_scan(create_label_image(), air_margin=0)
    options = {"smooth": 0, "even": False, "split": False, "fill_holes": False, "min_size": 0}
    for stones, expected in (("bright", grey > 160), ("dark", grey < 160)):
        labels = ag.separate(grey, threshold=160, stones=stones, **options)
        np.testing.assert_array_equal(labels, ndimage.label(expected)[0])


def test_clear_border_removes_stones_at_specimen_surface():
    grey, _ = simulate_scan(create_label_image(3, 3)[40:])
    assert ag.separate(grey).max() == 9
    assert ag.separate(grey, clear_border=True).max() == 6


def test_anisotropic_volume():
    z, y, x = np.indices((26, 104, 104)) * np.reshape([2, 1, 1], (3, 1, 1, 1))
    inside = (z % 26 - 12.5) ** 2 + (y % 26 - 12.5) ** 2 + (x % 26 - 12.5) ** 2 < 10**2
    grey, expected = simulate_scan(ndimage.label(inside)[0], air_margin=8)
    labels = ag.separate(grey, spacing=(2, 1, 1))
    assert (compute_recall(expected, labels), labels.max()) == (1, 32)


def test_air_only_slice_has_no_stones():
    grey, expected = simulate_scan(create_label_image(3, 3))
    air_slice = np.random.default_rng(1).normal(10, 8, grey.shape)
    labels = ag.separate(np.stack([air_slice, grey, grey]), per_slice=True)
    assert not labels[0].any()
    assert (compute_recall(expected, labels[2]), labels.max()) == (1, 18)


def test_recall_on_bundled_sample():
    labels = ag.separate(io.imread(sample_slice.GREY))
    assert compute_recall(io.imread(sample_slice.LABELS), labels) >= 0.9


@pytest.mark.parametrize("name", ["bl_top0056", "bl_top0090"])
def test_real_slices_cover_their_reference_masks(name):
    grey = read_real_image(f"concrete-ct-stack/grey/{name}.tif")
    stones = ag.separate(grey) > 0
    assert stones[read_real_image(f"concrete-ct-stack/masks/{name}_post.png")].mean() > 0.85
    assert stones.mean() < 0.5
    assert stones[grey[..., 0] < 20].mean() < 0.01


def test_real_neutron_volume_finds_dark_stones_and_excludes_platens():
    volume = read_real_image("as-users-bring-them/grey-neutron-volume.tif")[-32:]
    labels = ag.separate(volume)
    sizes = np.bincount(labels[labels > 0])
    assert 30_000 < np.median(volume[labels > 0]) < 40_000
    assert sizes.max() < 0.06 * sizes.sum()
    assert not labels[-3:, 30:70, 30:70].any()
