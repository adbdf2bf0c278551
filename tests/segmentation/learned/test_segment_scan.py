"""`segment_scan` on projected and reconstructed slices, which the simulator does not produce."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from skimage import transform
from support import compute_iou, read_real_image

import napari_aggregen as ag
from napari_aggregen import Phase
from napari_aggregen.models.loading import resolve_segmenter
from napari_aggregen.segmentation.learned import inference
from napari_aggregen.segmentation.learned.features import compute_features, estimate_statistics

SIDE = 176


@pytest.fixture(scope="module")
def specimen():
    """Return the phases of a core with pores and a bar."""
    options = {"grading": ag.fuller(10, 36), "gap": 1, "porosity": 0.02, "pore_sizes": (6, 12)}
    phases = ag.pack("crushed", (SIDE, SIDE), 1, 0.5, progress=False, **options).phases.copy()
    y, x = np.indices(phases.shape) - SIDE / 2
    phases[np.hypot(y - 30, x + 20) < 10] = Phase.STEEL
    phases[np.hypot(y, x) > 80] = Phase.OUTSIDE
    return phases


def reconstruct_slice(phases, stone_attenuation=1.15, noise=0.25):
    attenuation = np.array([1, stone_attenuation, 1, 0, 0, 4])[phases]
    sinogram = transform.radon(attenuation, np.arange(0, 180, 0.75))
    sinogram *= 1 - 3e-4 * sinogram  # beam hardening
    sinogram += np.random.default_rng(0).normal(0, noise, sinogram.shape)
    return transform.iradon(sinogram)


@pytest.fixture(scope="module")
def grey(specimen):
    return reconstruct_slice(specimen)


@pytest.mark.parametrize("stone_attenuation", [1.15, 0.85])
def test_every_phase_is_found(specimen, stone_attenuation):
    structure = ag.segment_scan(reconstruct_slice(specimen, stone_attenuation), spacing=0.5)
    min_ious = {Phase.AGGREGATE: 0.88, Phase.PORE: 0.8, Phase.STEEL: 0.9, Phase.OUTSIDE: 0.97}
    for phase, min_iou in min_ious.items():
        assert compute_iou(structure.phases == phase, specimen == phase) > min_iou, phase
    assert (structure.spacing, structure.unit) == ((0.5, 0.5), "mm")


def test_stones_at_the_surface_are_flagged(grey):
    table = ag.measure(ag.segment_scan(grey)).query("area > 100")
    radii = np.hypot(table["centroid_y"] - SIDE / 2, table["centroid_x"] - SIDE / 2)
    assert table["touches_border"][radii > 73].all()
    assert table["touches_border"].sum() > 5
    assert not table["touches_border"][radii < 50].any()


@pytest.mark.parametrize("zoom", [0.5, 4])
def test_scale_is_found(specimen, grey, zoom):
    resized = transform.rescale(grey, zoom)
    stones = transform.resize(ag.segment_scan(resized).labels > 0, grey.shape, order=0)
    assert compute_iou(stones, specimen == Phase.AGGREGATE) > 0.78


def test_several_cores_and_a_hot_pixel(specimen, grey):
    image = np.hstack([grey, grey[::-1]])
    image[5, 5] = image[90, 90] = 500
    expected = np.hstack([specimen, specimen[::-1]]) == Phase.AGGREGATE
    assert compute_iou(ag.segment_scan(image).labels > 0, expected) > 0.88


def test_specimen_without_stones_has_none(specimen):
    phases = np.where(specimen == Phase.AGGREGATE, 0, specimen)
    structure = ag.segment_scan(reconstruct_slice(phases))
    assert not structure.labels.any()
    assert compute_iou(structure.phases == Phase.PORE, phases == Phase.PORE) > 0.75


@pytest.mark.parametrize("shape", [(1, 1), (3, 70), (40, 40), (2, 9, 9)])
def test_constant_image_has_no_stones(shape):
    assert not ag.segment_scan(np.full(shape, 7)).labels.any()


def test_stones_hidden_by_noise_give_a_warning(specimen):
    with pytest.warns(ag.UncertainSegmentationWarning, match="train_segmenter"):
        ag.segment_scan(reconstruct_slice(specimen, 1.035, noise=1.5))


def test_generator_and_segmenter_are_not_interchangeable(grey):
    with pytest.raises(ValueError, match="cannot segment"):
        ag.segment_scan(grey, model=ag.load_model())
    with pytest.raises(ValueError, match="cannot generate"):
        ag.generate(ag.measure(grey > 1.1), model=resolve_segmenter(None, "cpu"))


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.floats(-6, 6), st.floats(-50, 50), st.booleans())
def test_features_are_invariant_to_affine_grey_values(grey, exponent, offset, is_inverted):
    planes, gain = np.float32(grey[None]), 10**exponent
    expected = compute_features(torch.from_numpy(planes), estimate_statistics(planes))
    converted = np.float32((planes + offset) * gain)
    statistics = estimate_statistics(converted)
    if is_inverted:
        converted, statistics = -converted, statistics.negate_levels()
    actual = compute_features(torch.from_numpy(converted), statistics)
    torch.testing.assert_close(actual, expected, atol=0.02, rtol=0)


def test_tiles_agree_with_the_whole_plane(grey, monkeypatch):
    planes = np.float32(np.tile(grey, (1, 4))[None])
    statistics = replace(estimate_statistics(planes), polarity=1.0)
    arguments = resolve_segmenter(None, "cpu"), torch.from_numpy(planes), statistics
    expected = inference.predict_logits(*arguments)[:, :5].argmax(dim=1)
    monkeypatch.setattr(inference, "_TILE_SIDE", 192)
    actual = inference.predict_logits(*arguments)[:, :5].argmax(dim=1)
    assert (actual == expected).float().mean() > 0.999


def test_central_stone_of_a_real_slice_is_whole_and_has_no_lobes():
    labels = ag.segment_scan(read_real_image("concrete-ct-stack/grey/bl_top0056.tif")).labels
    stone = labels == labels[360, 295]
    assert stone.sum() > 7000
    assert compute_iou(stone, ndimage.binary_opening(stone, np.ones((15, 15)))) > 0.95


@pytest.mark.filterwarnings("ignore::napari_aggregen.UncertainSegmentationWarning")
def test_real_mortar_has_pores_but_no_stones():
    structure = ag.segment_scan(read_real_image("grey-unlabelled/mortar-with-pores-only.tif"))
    assert not structure.labels.any()
    assert (structure.phases == Phase.PORE).sum() > 500
