"""Segmentation of masks, phase maps and label images."""

import dask.array
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from napari.layers import Image
from scipy import ndimage
from skimage import color, io, measure
from support import REAL_DATA_DIRECTORY, create_label_image, read_real_image

import napari_aggregen as ag

PALETTE = np.random.default_rng(0).uniform(0.1, 0.9, (50, 3))
masks = arrays(bool, array_shapes(min_dims=2, max_dims=3, max_side=12), fill=st.nothing())
spacings = st.lists(st.floats(0.2, 5), min_size=3, max_size=3)


def create_ball(shape, center, radius, spacing=1):
    offsets = (np.moveaxis(np.indices(shape), 0, -1) * spacing) - center
    return np.linalg.norm(offsets, axis=-1) < radius


def create_ball_pair(distance, ndim=2):
    shape, center = (45,) * (ndim - 1) + (90,), (22,) * (ndim - 1)
    return [create_ball(shape, (*center, 44.5 + side * distance / 2), 20) for side in (-1, 1)]


def is_same_partition(first, second):
    pair_count = len(np.unique(first.astype(np.int64) << 32 | second))
    is_bijective = pair_count == len(np.unique(first)) == len(np.unique(second))
    return is_bijective and np.array_equal(first > 0, second > 0)


@given(masks)
def test_without_splitting_labels_match_scipy_components(mask):
    actual = ag.separate(mask, split=False, stones="bright")
    np.testing.assert_array_equal(actual, ndimage.label(mask)[0])


@given(st.integers(0, 999), st.sampled_from([(60, 70), (18, 20, 22), (1, 40, 40)]), spacings)
def test_splitting_preserves_foreground_and_connectivity(seed, shape, spacing):
    rng = np.random.default_rng(seed)
    mask = ndimage.gaussian_filter(rng.normal(size=shape), 2) > 0
    mask &= rng.random(shape) > 0.01
    mask.flags.writeable = False
    actual = ag.separate(mask, split=rng.random(), spacing=spacing[: len(shape)], stones="bright")
    np.testing.assert_array_equal(actual > 0, mask)
    assert measure.label(actual, connectivity=1).max() == actual.max() == len(np.unique(actual)) - 1


@pytest.mark.parametrize("ndim", [2, 3])
def test_fused_balls_are_split_at_midplane(ndim):
    left, right = create_ball_pair(33, ndim)
    actual = ag.separate(left | right)
    assert is_same_partition(actual, (left | right) * np.where(np.arange(90) < 45, 1, 2))


@pytest.mark.parametrize(("split", "count"), [(False, 1), (0.7, 1), (None, 1), (0.9, 2)])
def test_split_is_the_maximum_neck_ratio(split, count):
    left, right = create_ball_pair(24)  # the neck is 16 / 20 as wide as the discs
    assert ag.separate(left | right, split=split).max() == count


def test_neck_width_depends_on_spacing():
    spacing = (4, 1)
    fused = sum(create_ball((22, 45), (y, 22), 20, spacing) for y in (26, 60)) > 0
    assert ag.separate(fused, spacing=spacing).max() == 2
    assert ag.separate(Image(fused, scale=spacing)).max() == 2
    assert ag.separate(fused).max() == 1


@pytest.mark.parametrize("zoom", [1, 2, 6])
def test_single_stones_are_not_split_at_any_scale(zoom):
    labels = create_label_image(radius=12 * zoom)
    assert is_same_partition(ag.separate(labels > 0), labels)


def test_pore_causes_no_split_and_fill_holes_fills_it():
    stone = create_ball((50, 120), (25, 30), 22, (1, 0.5))
    porous = stone & ~create_ball((50, 120), (25, 60), 5)
    np.testing.assert_array_equal(ag.separate(porous), porous)
    np.testing.assert_array_equal(ag.separate(porous, fill_holes=True), stone)


def test_gap_between_three_stones_is_not_filled():
    mask = sum(create_ball((90, 90), center, 20) for center in ((25, 26), (25, 64), (58, 45))) > 0
    actual = ag.separate(mask, fill_holes=True)
    assert actual.max() == 3
    assert ndimage.binary_fill_holes(mask)[36, 45]
    assert actual[36, 45] == 0


def test_min_size_and_clear_border_remove_stones():
    mask = np.zeros((20, 30), bool)
    mask[:5, 2:7] = mask[8:10, 8:10] = mask[12:17, 12:17] = True
    assert np.bincount(ag.separate(mask, min_size=4).ravel())[1:].tolist() == [25, 4, 25]
    assert np.bincount(ag.separate(mask, min_size=5).ravel())[1:].tolist() == [25, 25]
    assert np.bincount(ag.separate(mask, clear_border=True).ravel())[1:].tolist() == [4, 25]


def round_trip_jpeg(image):
    io.imsave("mask.jpg", image)
    return io.imread("mask.jpg")


@pytest.mark.parametrize(
    "convert",
    [
        lambda mask: mask.astype(">u2"),
        lambda mask: mask * 0.5,
        lambda mask: np.where(mask, 1.0, np.nan),
        lambda mask: mask.tolist(),
        lambda mask: dask.array.from_array(mask, 50),
        lambda mask: np.uint8(255) * ~mask,
        lambda mask: color.gray2rgba(np.uint8(255) * mask),
        lambda mask: np.uint8([0, 0, 0, 255]) * mask[..., None],
        lambda mask: np.uint8([200, 30, 0]) * mask[..., None],
        lambda mask: round_trip_jpeg(color.gray2rgb(np.uint8(255) * ~mask)),
    ],
)
def test_result_is_invariant_to_mask_encoding(convert):
    assert is_same_partition(ag.separate(convert(create_label_image() > 0)), create_label_image())


def test_inverted_boolean_mask_warns_and_keeps_polarity():
    with pytest.warns(UserWarning, match="stones='dark'"):
        np.testing.assert_array_equal(
            ag.separate(create_label_image() == 0) > 0, create_label_image() == 0
        )
    assert is_same_partition(
        ag.separate(create_label_image() == 0, stones="dark"), create_label_image()
    )


@pytest.mark.parametrize(
    "convert",
    [
        lambda labels: labels.astype(np.uint64) * 10**12,
        lambda labels: labels.astype(float),
        color.label2rgb,  # floats, in ten colours that repeat
        lambda labels: np.uint8(255 * color.label2rgb(labels, bg_color="white", colors=PALETTE)),
    ],
)
def test_touching_labels_are_preserved(convert):
    labels = create_label_image(5, 6, 8)
    labels[:14][labels[:14] == 2] = 35
    assert is_same_partition(ag.separate(convert(labels)), labels)


def test_split_and_fill_holes_apply_to_labels():
    left, right = create_ball_pair(33)
    labels = np.where(left | right, 7, 0)
    labels[20:24, 20:24], labels[:5, :5] = 0, 9
    assert ag.separate(labels).max() == 2
    assert ag.separate(labels, split=True).max() == 3
    assert ag.separate(labels, split=True)[21, 21] == 0
    assert ag.separate(labels, fill_holes=True)[21, 21] == 1
    assert labels[21, 21] == 0


def test_phase_map_requires_phase():
    phases = np.where(create_label_image() > 0, 2, 1) * (np.arange(87 * 3) > 3)
    with pytest.raises(ValueError, match=r"phase map.* 0 \(2%\), 1 \(\d+%\), 2 \("):
        ag.separate(phases)
    with pytest.raises(ValueError, match="No pixel has the phase 5"):
        ag.separate(phases, phase=5)
    assert is_same_partition(ag.separate(phases, phase=2), create_label_image())
    assert ag.separate(phases, phase=[0, 2]).max() == 7
    rgb_image = np.uint8([[0, 0, 0], [90, 90, 90], [255, 0, 0]])[phases]
    assert is_same_partition(ag.separate(rgb_image, phase=(255, 0, 0)), create_label_image())


def test_per_slice_labels_are_unique_across_slices():
    stack = np.stack(
        [
            create_label_image() > 0,
            np.zeros_like(create_label_image(), bool),
            create_label_image() > 0,
        ]
    )
    actual = ag.separate(stack, per_slice=True, spacing=(1, 1))
    assert [np.unique(plane[plane > 0]).tolist() for plane in actual] == [
        [1, 2, 3, 4, 5, 6],
        [],
        [7, 8, 9, 10, 11, 12],
    ]


@pytest.mark.parametrize("shape", [(0, 5), (1, 1), (20, 20), (4, 0, 5), (5, 6, 7)])
@pytest.mark.parametrize("kind", ["auto", "grey", "labels"])
def test_empty_image_has_no_stones(shape, kind):
    actual = ag.separate(np.zeros(shape), kind=kind, clear_border=True, fill_holes=True)
    np.testing.assert_array_equal(actual, np.zeros(shape, np.int32), strict=True)


def test_progress_is_monotonic_and_can_cancel():
    calls = []
    stack = np.stack([create_label_image() > 0] * 3)
    ag.separate(stack, per_slice=True, progress=lambda *step: calls.append(step))
    assert calls == sorted(calls)
    assert calls[-1][0] == calls[-1][1]
    with pytest.raises(ZeroDivisionError):
        ag.separate(stack, progress=lambda done, _: 1 / (done == 0))


@pytest.mark.parametrize(
    ("image", "options", "message"),
    [
        (np.broadcast_to(True, (1000, 1000, 1000)), {}, "exceeds the limit"),
        (np.broadcast_to(True, (1000, 2048, 2048)), {"per_slice": True}, "exceeds the limit"),
        ("scan.tif", {}, "not a file name"),
        (np.eye(5, dtype=complex), {}, "numbers or booleans"),
        (create_label_image() - 2, {"kind": "labels"}, "negative"),
        (np.eye(5), {"split": 2}, "from 0 to 1"),
        (np.eye(5), {"threshold": "high"}, "threshold must be a number"),
        (np.eye(5), {"threshold": np.nan}, "threshold must be a number"),
        (np.eye(5), {"min_size": -1}, "0 or more"),
        (np.eye(5), {"stones": "white"}, "'bright', 'dark'"),
        (np.eye(5), {"phase": "grain"}, "a value of the image"),
        (np.eye(5), {"phase": 1, "threshold": 1}, "only one"),
        (np.eye(5), {"spacing": (1, 2, 3)}, "spacing"),
    ],
)
def test_invalid_input_error_names_cause(image, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ag.separate(image, **options)


def test_real_phase_map():
    phases = read_real_image("as-users-bring-them/three-phase-mask.png")
    with pytest.raises(ValueError, match="looks like a phase map"):
        ag.separate(phases)
    assert ag.separate(phases, phase=1, split=False).max() == 472


def test_real_dark_stones_in_a_jpeg():
    image = read_real_image("as-users-bring-them/dark-stones-jpeg-mask.jpg")
    assert ag.separate(image, split=False).max() == 228
    assert 228 <= ag.separate(image).max() <= 237


def test_real_color_labels():
    labels = read_real_image("as-users-bring-them/label-with-stray-piece.tif")
    palette = np.random.default_rng(0).integers(1, 256, (136, 3), np.uint8)
    palette[0] = 0
    assert is_same_partition(ag.separate(palette[labels]), labels)


def test_real_gravel_is_not_split():
    mask = read_real_image("gravel")
    components, count = ndimage.label(mask)
    actual, ids = ag.separate(mask), range(1, count + 1)
    assert (
        np.mean(
            ndimage.minimum(actual, components, ids) == ndimage.maximum(actual, components, ids)
        )
        >= 0.95
    )


def read_real_directory(directory):
    read_real_image(directory)
    return [io.imread(path) for path in sorted((REAL_DATA_DIRECTORY / directory).iterdir())]


def test_real_3d_stones_are_not_split():
    assert sum(ag.separate(stone).max() == 1 for stone in read_real_directory("stones-3d")) >= 13


def test_real_fused_stack_is_split():
    actual = ag.separate(
        np.stack(read_real_directory("concrete-ct-stack/masks")), spacing=(0.11, 0.09, 0.09)
    )
    sizes = np.bincount(actual[actual > 0])
    assert sizes.max() < 0.15 * sizes.sum()
