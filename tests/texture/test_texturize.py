import re
from concurrent.futures import CancelledError
from pathlib import Path

import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from napari.components import ViewerModel
from scipy import ndimage
from small_vgg import create_synthetic_slice
from support import create_label_image, read_real_image

import napari_aggregen as ag
from napari_aggregen.texture import hub, phase_map, tiles

GREY, STONES = create_synthetic_slice()
TARGET = create_label_image(2, 3, 16)[::-1]
IN_MM = {"scan_spacing": 0.1, "unit": "mm"}


@pytest.fixture(scope="module")
def structure():
    options = {"grading": ag.fuller(1, 3), "periodic": True, "itz": 0.1, "progress": False}
    return ag.pack("rounded gravel", (19.2, 19.2), 0.1, 0.3, shapes=8, **options)


@pytest.fixture(scope="module", params=["collage", "refined"])
def options(request, texture_options):
    return texture_options if request.param == "refined" else {"progress": False}


def assert_same_intensities(actual, expected):
    actual, expected = actual.astype(float), expected.astype(float)
    assert abs(actual.mean() - expected.mean()) < 0.1 * expected.std()
    assert actual.std() == pytest.approx(expected.std(), rel=0.15)
    assert expected.min() <= actual.min() <= actual.max() <= expected.max()


@settings(max_examples=8)
@given(
    st.sampled_from([("u1", 1, 0), ("u2", 16, 9000), ("i2", 20, -3000), ("f4", 1e-5, 0)]),
    st.integers(0, 99),
)
def test_each_phase_matches_real_intensities_and_dtype(options, dtype_gain_offset, seed):
    grey = create_synthetic_slice(*dtype_gain_offset)[0]
    image = ag.texturize(TARGET, grey, STONES, seed=seed, **options)
    assert (image.shape, image.dtype) == (TARGET.shape, grey.dtype)
    for stone in (False, True):
        assert_same_intensities(image[(TARGET > 0) == stone], grey[(STONES > 0) == stone])


def test_intensities_do_not_leak_across_outlines():
    image, stones = ag.texturize(TARGET, GREY, STONES, progress=False), TARGET > 0
    for phase in (stones, ~stones):
        rim = phase & ~ndimage.binary_erosion(phase, border_value=1)
        assert image[rim].mean() == pytest.approx(image[phase].mean(), abs=3)  # of a step of 60


def test_pores_far_from_the_real_stones_give_no_contour_lines():
    rows, columns = np.indices((140, 140)) % 28 - 14
    stones = np.hypot(rows, columns) < 9
    grey = 110 + 60 * stones + np.random.default_rng(0).normal(0, 3, stones.shape)
    distance = ndimage.distance_transform_edt(~stones)
    grey[distance >= 10] = 0
    image = ag.texturize(TARGET, grey, stones, scan_kind="phases", progress=False)
    target_distance = ndimage.distance_transform_edt(TARGET == 0).astype(int)
    assert np.ptp(ndimage.median(image, target_distance, range(3, 14))) < 6


@pytest.mark.parametrize(("spacing", "period"), [(0.1, 8), (0.05, 16), (0.2, 4)])
def test_texture_period_scales_with_spacing(spacing, period):
    stone = np.pad(np.ones((128, 128), bool), 2)
    image = ag.texturize(stone, GREY, STONES, spacing=spacing, **IN_MM, progress=False)[2:-2, 2:-2]
    power = np.abs(np.fft.rfft(image - image.mean())).mean(0)
    assert 128 / (3 + power[3:].argmax()) == pytest.approx(period, rel=0.15)


def test_tiled_periodic_pack_has_no_seam(options, structure, monkeypatch):
    monkeypatch.setattr(tiles, "TILE_SIDE", 64)
    image = ag.texturize(structure, GREY, STONES, **IN_MM, **options).astype(float)
    for grey, mortar in ((image, structure.phases != 1), (image.T, structure.phases.T != 1)):
        steps = np.abs(grey - np.roll(grey, 1, 0))
        within = mortar & np.roll(mortar, 1, 0)
        assert steps[::64][within[::64]].mean() < 1.15 * steps[within].mean()
        assert steps[0][within[0]].mean() < 1.25 * steps[within].mean()
    assert_same_intensities(image[structure.phases != 1], GREY[STONES == 0])  # with the ITZ


def test_loss_decreases_and_seed_determines_result(texture_options):
    statuses, options = [], texture_options | {"iterations": 6}
    image = ag.texturize(TARGET, GREY, STONES, watch=statuses.append, **options)
    assert statuses[-1].losses[-1, 1] < 0.8 * statuses[-1].losses[0, 1]
    assert (statuses[-1].image() == image).all()
    assert (ag.texturize(TARGET, GREY, STONES, **options) == image).all()
    assert (ag.texturize(TARGET, GREY, STONES, seed=1, **options) != image).mean() > 0.5


@pytest.mark.parametrize(
    ("arguments", "iteration_count"),
    [
        ({}, 0),
        ({"backbone": "vgg19", "iterations": 0}, 0),
        ({"iterations": 2}, 2),
        ({"backbone": "vgg19"}, 10),
        ({"draft": True}, 10),
    ],
)
def test_weights_are_loaded_only_on_request(
    texture_options, monkeypatch, arguments, iteration_count
):
    names, statuses = [], []
    monkeypatch.setattr(
        hub, "find_cached_weights", lambda name: names.append(name) or texture_options["backbone"]
    )
    ag.texturize(TARGET[:32, :32], GREY, STONES, watch=statuses.append, progress=False, **arguments)
    assert len(statuses) == iteration_count
    assert names == ([arguments.get("backbone", "vgg16")] if iteration_count else [])


def test_progress_increases_to_its_total(options):
    reports = []
    ag.texturize(TARGET, GREY, STONES, **options | {"progress": lambda *pair: reports.append(pair)})
    fractions = [done / total for done, total in reports]
    assert fractions == sorted(fractions)
    assert (fractions[0], fractions[-1]) == (0, 1)


@pytest.mark.parametrize("sigmas", [(1, 1), (2.5, 2.5), (1, 2.5)])
def test_smooth_texture_has_no_steps_at_the_seams(sigmas):
    noise = np.random.default_rng(0).normal(size=STONES.shape)
    grey = ndimage.gaussian_filter(noise, sigmas, mode="wrap")
    image = ag.texturize(TARGET, grey, STONES, progress=False)
    for axis in (0, 1):
        actual, expected = (np.quantile(np.abs(np.diff(x, 2, axis)), 0.99) for x in (image, grey))
        assert actual == pytest.approx(expected, rel=0.5)


def test_subsampled_analysis_agrees_with_the_full_one(monkeypatch):
    stones = np.tile(STONES > 0, (2, 2))
    radius = np.hypot(*np.indices(stones.shape) - 140) / 135
    noise = np.random.default_rng(0).normal(0, 3, stones.shape)
    grey = ndimage.gaussian_filter(100 + 60.0 * stones, 1.2) + 30 * radius**2 + noise
    real = np.where(radius < 1, stones, ag.Phase.OUTSIDE)
    target = real.T.copy()
    real[80:130, 80:130] = ag.Phase.MORTAR  # An unlabelled stone
    arguments = {"kind": "phases", "scan_kind": "phases", "progress": False}
    images = [ag.texturize(target, grey * (radius < 1), real, **arguments)]
    monkeypatch.setattr(phase_map, "_SAMPLE_PIXELS", stones.size // 10)
    images.append(ag.texturize(target, grey * (radius < 1), real, **arguments))
    assert not np.array_equal(*images)
    outline_distance = ndimage.distance_transform_edt(target != 1).clip(max=5).astype(int)
    for groups in (outline_distance, (5 * radius).astype(int)):
        expected, actual = (
            ndimage.mean(image, np.where(radius < 1, groups, -1), range(5)) for image in images
        )
        np.testing.assert_allclose(actual, expected, atol=2.5)


def test_outside_air_is_excluded_from_mortar_and_textures_pores():
    phases = (TARGET > 0).astype(np.uint8)
    phases[:6, :6] = ag.Phase.PORE
    grey = np.pad(GREY, 20, constant_values=5)
    image = ag.texturize(phases, grey, np.pad(STONES, 20), kind="phases", progress=False)
    assert_same_intensities(image[phases == 0], GREY[STONES == 0])
    assert image[phases == ag.Phase.PORE].mean() < 10


def test_shading_variance_does_not_amplify_fine_texture():
    # The mortar extends into a shaded area, which raises its variance but not its fine texture.
    stones, noise = (
        np.pad(STONES, [(0, 0), (0, 140)]),
        np.random.default_rng(0).normal(size=(140, 280)),
    )
    grey = 60 * (stones > 0) + 4 * noise + 20 * np.sin((np.arange(280) - 140).clip(0) / 22)
    image = ag.texturize(TARGET, grey, stones > 0, scan_kind="phases", progress=False)
    actual, expected = (
        np.median(np.abs(np.diff(x, axis=0))[labels[1:] == 0])
        for x, labels in ((image, TARGET), (grey, stones))
    )
    assert actual == pytest.approx(expected, rel=0.15)
    assert_same_intensities(image[TARGET == 0], grey[stones == 0])


def test_radial_shading_of_a_disc_is_reproduced():
    radius = np.hypot(*np.indices(GREY.shape) - 70) / 64
    stones = (STONES > 0) & (radius < 1)
    grey = np.where(radius < 1, GREY + 40 * radius**2, 0)
    phases = np.where(radius < 1, stones.T, ag.Phase.OUTSIDE)
    image = ag.texturize(phases, grey, stones, kind="phases", progress=False)
    core, rim = (
        image[(phases == 0) & (abs(radius - target_radius) < 0.1)].mean()
        for target_radius in (0.2, 0.8)
    )
    assert rim - core == pytest.approx(40 * (0.8**2 - 0.2**2), rel=0.35)


@pytest.mark.parametrize("labels", [[[1]], [[0]], np.eye(3, 40), np.zeros((30, 30))])
def test_tiny_and_empty_labels_get_intensities_in_range(options, labels):
    image = ag.texturize(np.array(labels, int), GREY, STONES, **options)
    assert image.shape == np.shape(labels)
    assert GREY.min() <= image.min() <= image.max() <= GREY.max()


def test_rgb_scan_is_matched_per_channel(options):
    photograph = np.dstack([GREY, GREY // 2, 255 - GREY])
    image = ag.texturize(TARGET, photograph, STONES, **options)
    for channel in range(3):
        assert_same_intensities(image[TARGET > 0, channel], photograph[STONES > 0, channel])


def test_real_ct_slice_without_preprocessing():
    grey = read_real_image("concrete-ct-stack/grey/bl_top0075.tif")
    stones = read_real_image("concrete-ct-stack/masks/bl_top0075_post.png")
    image = ag.texturize(create_label_image(4, 4), grey, stones, progress=False)
    assert_same_intensities(image[create_label_image(4, 4) > 0], grey[stones, 0])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"scan_labels": STONES * 0}, "have aggregate pixels, but the real slice has none"),
        ({"labels": np.eye(9, dtype=int) * 3, "kind": "phases"}, "have pore pixels, but the real"),
        ({"scan_labels": STONES[1:]}, "Use the labels of the same slice"),
        ({"scan": GREY * 0}, "boolean or constant"),
        ({"labels": np.ones((9, 9, 9), int)}, "Pass one slice"),
        ({"labels": np.ones((0, 9), int)}, "must have from 1 to"),
        ({"labels": np.broadcast_to(True, (10**5, 10**5))}, "Crop it"),
        ({"labels": np.tile([[0, 1], [2, 0]], (9, 9))}, "look like phases"),
        ({"kind": "phases"}, "must hold only 0 mortar"),
        ({"spacing": 0.1, "unit": "mm"}, "pixel size of the real slice is not known"),
        ({"iterations": -1}, "iterations"),
        ({"iterations": 0, "device": "abacus"}, "abacus"),
        ({"spacing": 100, **IN_MM}, "factor of more than 20"),
    ],
)
def test_invalid_arguments_raise_before_weights_are_loaded(change, message):
    arguments = {"labels": TARGET, "scan": GREY, "scan_labels": STONES, "backbone": "missing"}
    with pytest.raises(ValueError, match=message):
        ag.texturize(**arguments | change)


def test_write_pairs_stores_ground_truth_and_never_overwrites(options, structure):
    paths = ag.write_pairs((structure for _ in "ab"), GREY, STONES, "set", **IN_MM, **options)
    paths += ag.write_pairs([structure], GREY, STONES, "set", **IN_MM, **options)
    assert [path.name for path in paths] == ["0000.tif", "0001.tif", "0002.tif"]
    images = [tifffile.imread(path) for path in paths]
    assert len({image.tobytes() for image in images}) == 3
    assert images[2].dtype == GREY.dtype
    assert_same_intensities(images[2][structure.labels > 0], GREY[STONES > 0])
    for name in ("labels", "phases"):
        ground_truth = ag.read_image(f"set/{name}/0002.tif")
        assert (ground_truth.data == getattr(structure, name)).all()
        assert (ground_truth.spacing, ground_truth.unit) == ((0.1, 0.1), "mm")


def test_cancelled_write_pairs_leaves_complete_pairs(texture_options):
    def cancel(done, _):
        if done == 1:
            raise CancelledError

    with pytest.raises(CancelledError):
        ag.write_pairs([TARGET] * 3, GREY, STONES, "set", **texture_options | {"progress": cancel})
    assert [path.name for path in Path("set").glob("*/*")] == ["0000.tif"] * 3
    with pytest.raises(TypeError, match="single one in a list"):
        ag.write_pairs(TARGET, GREY, STONES, "set", **texture_options)


def test_docs_examples_run(texture_options, monkeypatch):
    monkeypatch.setattr(hub, "find_cached_weights", lambda _: texture_options["backbone"])
    docs_page, namespace = Path(__file__).parents[2] / "docs" / "texture.md", {}
    exec(
        "\n".join(re.findall(r"```python\n(.*?)```", docs_page.read_text("utf-8"), re.S)), namespace
    )
    assert namespace["image"].shape == namespace["mix"].labels.shape
    assert namespace["styled"].shape[2] == 3
    assert len(list(Path("training", "images").iterdir())) == 2


@pytest.mark.parametrize("role", [0, 1], ids=["phases", "stones"])
def test_either_layer_has_the_painting_on_both(structure, role):
    layers = phases, stones = structure.add_to(ViewerModel())
    stones.data[stones.data == 1] = 0
    phases.data[:20, :20] = ag.Phase.AGGREGATE
    image = ag.texturize(layers[role], GREY, STONES, **IN_MM, progress=False)
    midpoint = (GREY[STONES > 0].mean() + GREY[STONES == 0].mean()) / 2
    assert image[structure.labels == 1].mean() < midpoint < image[:20, :20].mean()


@pytest.mark.parametrize("has_real_steel", [False, True])
def test_steel_and_outside_without_a_counterpart_get_extreme_values(has_real_steel):
    phases, real_phases, grey = (TARGET > 0).astype("u1"), (STONES > 0).astype("u1"), GREY * 1.0
    phases[:8], phases[-12:, :12] = ag.Phase.OUTSIDE, ag.Phase.STEEL
    if has_real_steel:
        real_phases[:30, :30] = ag.Phase.STEEL
        grey[:30, :30] += 300
    target = ag.Mesostructure.from_labels(phases, kind="phases")
    image = ag.texturize(target, grey, real_phases, scan_kind="phases", progress=False)
    assert (image[:8] == grey.min()).all()
    assert_same_intensities(image[phases == 0], grey[real_phases == 0])
    if has_real_steel:
        assert_same_intensities(image[-12:, :12], grey[:30, :30])
    else:
        assert (image[-12:, :12] == grey.max()).all()
