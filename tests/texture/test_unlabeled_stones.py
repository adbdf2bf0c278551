import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from napari.components import ViewerModel
from scipy import ndimage
from support import create_label_image

import napari_aggregen as ag
from napari_aggregen import sample_slice
from napari_aggregen._core.grid import Grid
from napari_aggregen._core.outside import OutsideMask
from napari_aggregen._core.scan import Scan
from napari_aggregen.texture.phase_map import PhaseMap
from napari_aggregen.texture.unlabeled_stones import find_unlabeled_stones

STONES = create_label_image(4, 4, 16)
TARGET = create_label_image(2, 2, 16)


def create_sandy_slice(contrast, seed=0, shading=0):
    """Return a grey slice of `STONES`, and the mask of its sand, which has their grey value."""
    rng = np.random.default_rng(seed)
    centers = (rng.random(STONES.shape) < 0.004) & (ndimage.distance_transform_edt(STONES == 0) > 7)
    sand = ndimage.distance_transform_edt(~centers) <= 2
    rim = np.square(np.indices(STONES.shape) / len(STONES) * 2 - 1).mean(0)
    solids = ndimage.gaussian_filter(1.0 * ((STONES > 0) | sand), 0.7)
    return 120 + contrast * solids + shading * rim + rng.normal(0, 5, STONES.shape), sand


def remove_labels(seed, count=8):
    removed_ids = np.random.default_rng(seed).permutation(STONES.max())[:count] + 1
    return np.where(np.isin(STONES, removed_ids), 0, STONES)


def find_in_slice(image, labels):
    phase_map = PhaseMap((labels > 0).astype(np.uint8), labels)
    return find_unlabeled_stones(np.atleast_3d(image).astype(np.float32), phase_map)


def compute_contrast(image, labels):
    return image[labels > 0].mean() - image[labels == 0].mean()


@settings(max_examples=6)
@given(st.sampled_from([-40, -20, 20, 40]), st.sampled_from([0, 30]), st.integers(0, 99))
def test_omitted_stones_are_found_and_sand_is_not(contrast, shading, seed):
    (grey, sand), labels = create_sandy_slice(contrast, seed, shading), remove_labels(seed)
    found = find_in_slice(grey, labels)
    assert found[(STONES > 0) & (labels == 0)].mean() > 0.95
    assert found[sand].mean() < 0.1
    assert not found[labels > 0].any()
    assert find_in_slice(grey, STONES).mean() < 0.01


def test_stones_that_differ_only_in_hue_are_found():
    (grey, _), labels = create_sandy_slice(30), remove_labels(0)
    found = find_in_slice(np.dstack([grey, 240 - grey, 0 * grey]), labels)
    assert found[(STONES > 0) & (labels == 0)].mean() > 0.95


def test_mottled_mortar_is_kept_if_the_stones_have_no_contrast():
    mottling = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=STONES.shape), 4)
    assert not find_in_slice(mottling, STONES).any()


@pytest.mark.parametrize(
    "labels",
    [
        0 * STONES,
        0 * STONES + 1,
        np.eye(len(STONES), dtype=int),
        np.pad(STONES[1:] * 0 + 1, [(1, 0), (0, 0)]),
    ],
)
def test_labels_without_stone_or_mortar_interior_give_an_empty_mask(labels):
    assert not find_in_slice(create_sandy_slice(40)[0], labels).any()


@pytest.mark.parametrize("contrast", [40, -40])
@pytest.mark.parametrize("removed_count", [0, 8])
def test_texturize_keeps_contrast_and_sand(texture_options, contrast, removed_count):
    grey, _ = create_sandy_slice(contrast)
    image = ag.texturize(TARGET, grey, remove_labels(0, removed_count), **texture_options)
    expected = compute_contrast(grey, STONES)
    assert compute_contrast(image, TARGET) == pytest.approx(expected, rel=0.05)
    assert image[TARGET == 0].std() == pytest.approx(grey[STONES == 0].std(), rel=0.1)
    is_grain = ((image - 120) / contrast > 0.5) & (ndimage.distance_transform_edt(TARGET == 0) > 2)
    assert is_grain.mean() > 0.005
    assert ndimage.distance_transform_edt(is_grain).max() < 5


def test_sample_slice_keeps_contrast_without_small_and_border_stones(texture_options):
    grey, stones = (
        ag.read_image(path).data[::2, ::2] for path in (sample_slice.GREY, sample_slice.LABELS)
    )
    labels = np.asarray(ag.separate(grey, min_size=50, clear_border=True, progress=False))
    assert (labels > 0).sum() < 0.8 * (stones > 0).sum()
    actual, expected = (
        compute_contrast(ag.texturize(TARGET, grey, each, **texture_options), TARGET)
        for each in (labels, stones)
    )
    assert actual == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize("source", ["object", "file", "phases layer", "stones layer"])
def test_phases_of_a_real_mesostructure_are_used_as_given(texture_options, source):
    # No threshold could guess these: the outside is as bright as a stone, and the steel is dark.
    grey, phases = create_sandy_slice(40)[0], np.zeros(STONES.shape, np.uint8)
    target = (TARGET > 0).astype(np.uint8)
    levels = {ag.Phase.OUTSIDE: 160, ag.Phase.PORE: 90, ag.Phase.STEEL: 60}
    for index, (phase, level) in enumerate(levels.items()):
        rows = slice(12 * index, 12 * index + 12)
        phases[rows] = target[rows] = phase
        grey[rows] = np.random.default_rng(index).normal(level, 2, grey[rows].shape)
    real = ag.Mesostructure.from_labels(remove_labels(0), phases, 0.1, "mm")
    real.save("real.aggregen.tif")
    sources = {"object": real, "file": ag.read_image("real.aggregen.tif")}
    sources["phases layer"], sources["stones layer"] = real.add_to(ViewerModel())
    options = {"kind": "phases", "spacing": 0.1, "unit": "mm"} | texture_options
    image = ag.texturize(target, grey, sources[source], **options)
    levels[ag.Phase.MORTAR] = grey[(phases == 0) & (STONES == 0)].mean()
    for phase, level in levels.items():
        assert image[target == phase].mean() == pytest.approx(level, abs=1.5)


def test_outside_that_the_labels_carry_is_not_mortar(texture_options):
    grey, outside = create_sandy_slice(40)[0], np.zeros(STONES.shape, bool)
    outside[80:112] = True  # between two specimens
    stones = STONES * ~outside
    labels = Scan(stones, Grid((1, 1)), outside=OutsideMask((outside,)))
    image = ag.texturize(TARGET, grey * ~outside, labels, **texture_options)
    assert image[TARGET == 0].mean() == pytest.approx(grey[STONES == 0].mean(), abs=1.5)
