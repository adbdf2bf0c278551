import numpy as np
import pytest
from scipy import ndimage
from support import create_label_image, create_label_volume

from napari_aggregen.segmentation.corrections.correction import (
    LabelImage,
    compute_required_dtype,
)
from napari_aggregen.segmentation.corrections.growing import add_stone
from napari_aggregen.segmentation.corrections.label_kind import is_labeled_per_slice
from napari_aggregen.segmentation.corrections.merge import delete_stone, merge_stones
from napari_aggregen.segmentation.corrections.pieces import relabel_pieces
from napari_aggregen.segmentation.corrections.split import split_stone
from napari_aggregen.segmentation.corrections.stroke import Stroke, pick_stone


def apply_correction(function, labels, *arguments, spacing=1.0, periodic=(), **options):
    labels = np.array(labels)
    labels.flags.writeable = False
    image = LabelImage(labels, np.ones(labels.ndim) * spacing, int(labels.max()), periodic)
    correction, result = function(image, *arguments, **options), labels.astype(np.int64)
    result[tuple(correction.pixels.T)] = correction.values
    return result


def create_stroke(*points, direction=None, is_projected=False):
    direction = None if direction is None else np.array(direction, float)
    return Stroke(np.array(points, float), direction, is_projected)


def assert_same_partition(actual, expected):
    pairs = np.unique([actual.ravel(), expected.ravel()], axis=1)
    assert pairs.shape[1] == len(np.unique(actual)) == len(np.unique(expected))
    np.testing.assert_array_equal(actual == 0, expected == 0)


def get_center(mask):
    return np.unravel_index(ndimage.distance_transform_edt(mask).argmax(), mask.shape)


def test_delete_removes_every_piece_of_the_label():
    assert apply_correction(delete_stone, [[7, 0, 2, 7]], 7).tolist() == [[0, 0, 2, 0]]
    with pytest.raises(ValueError, match="label must be"):
        apply_correction(delete_stone, [[7, 0]], 3)


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ([1, 2, 0, 3], [1, 1, 0, 3]),
        ([0, 1, 0, 0, 2, 0], [0, 1, 1, 1, 1, 0]),
        ([1, 0, 0, 0, 2], [1, 0, 0, 0, 1]),
        ([1, 3, 2], [1, 3, 1]),
    ],
)
def test_merge_fills_only_a_narrow_free_gap(row, expected):
    assert apply_correction(merge_stones, [row], 1, 2).tolist() == [expected]


@pytest.mark.parametrize("ndim", [2, 3])
@pytest.mark.parametrize("seed", range(3))
def test_relabel_equals_scipy_components_of_each_label(ndim, seed):
    labels = np.random.default_rng(seed).integers(0, 4, (7,) * ndim)
    expected = sum((ndimage.label(labels == i)[0] * 4 + i) * (labels == i) for i in (1, 2, 3))
    assert_same_partition(apply_correction(relabel_pieces, labels), expected)


def test_relabel_keeps_the_largest_piece_other_labels_and_periodic_stones():
    row = [[5, 0, 2, 0, 2, 2, 0, 5, 5]]
    assert apply_correction(relabel_pieces, row, 5).tolist() == [[6, 0, 2, 0, 2, 2, 0, 5, 5]]
    result = apply_correction(relabel_pieces, row, periodic=(False, True))
    assert result.tolist() == [[5, 0, 6, 0, 2, 2, 0, 5, 5]]
    stack = [[[1, 1, 0, 1]], [[0, 0, 1, 0]]]
    result = apply_correction(relabel_pieces, stack, per_slice=True)
    assert result.tolist() == [[[1, 1, 0, 2]], [[0, 0, 1, 0]]]


@pytest.mark.parametrize("seed", range(8))
def test_split_of_a_convex_stone_equals_the_half_plane(seed):
    rng, labels = np.random.default_rng(seed), create_label_image()
    center, along = np.add(get_center(labels == 2), rng.uniform(-3, 3, 2)), rng.normal(size=2)
    along *= rng.uniform(4, 30) / np.linalg.norm(along)
    stroke = create_stroke(center - along, center + along)
    actual = apply_correction(split_stone, labels, stroke, spacing=rng.uniform(0.5, 2, 2))
    is_left = (np.moveaxis(np.indices(labels.shape), 0, -1) - center) @ (along[::-1] * (1, -1)) > 0
    assert_same_partition(actual, np.where((labels == 2) & is_left, 99, labels))
    assert (actual == 2).sum() >= (actual == 7).sum()


def test_split_cuts_only_the_drawn_arm_and_keeps_a_stray_piece():
    labels = np.zeros((12, 12), int)
    labels[:10, :2] = labels[:10, 7:9] = labels[8:10, :9] = labels[0, 11] = 1
    expected = labels.copy()
    expected[:4, :2] = 2
    actual = apply_correction(split_stone, labels, create_stroke((3.5, -1), (3.5, 3)))
    np.testing.assert_array_equal(actual, expected)


def test_split_follows_a_bent_line():
    expected = np.ones((10, 10), int)
    expected[:4, :4] = 2
    stroke = create_stroke((-1, 3.5), (3.5, 3.5), (3.5, -1))
    np.testing.assert_array_equal(apply_correction(split_stone, expected * 0 + 1, stroke), expected)


def test_split_of_a_periodic_stone_keeps_the_part_beyond_the_face_attached():
    labels, stroke = [[1, 1, 1, 1, 0, 0, 1, 1]] * 3, create_stroke((-1, 2.5), (3, 2.5))
    actual = apply_correction(split_stone, labels, stroke, periodic=(False, True))
    assert actual.tolist() == [[1, 1, 1, 2, 0, 0, 1, 1]] * 3


@pytest.mark.parametrize("direction", [(1, 0, 0), (1, 0.3, -0.2)])
def test_split_in_3d_extrudes_the_line_along_the_view_direction(direction):
    labels, along = create_label_volume(), np.array([0, 9, 4])
    center = np.add(get_center(labels == 3), (0, 0.137, 0.071))
    stroke = create_stroke(
        center - along, center + along, direction=direction, is_projected=direction[1] != 0
    )
    actual = apply_correction(split_stone, labels, stroke, spacing=(2, 1, 1))
    offsets = np.moveaxis(np.indices(labels.shape), 0, -1) - center
    expected = np.where((labels == 3) & (offsets @ np.cross(direction, along) > 0), 9, labels)
    assert_same_partition(actual, expected)


def test_a_ray_picks_the_front_stone_and_a_line_the_crossed_one():
    volume = np.array([0, 4, 0, 9]).reshape(4, 1, 1)
    for sign, expected in ((1, 4), (-1, 9)):
        ray = create_stroke((50, 0, 0), direction=(sign, 0, 0), is_projected=True)
        assert pick_stone(volume, ray)[0] == expected
    row = np.array([[1] * 9 + [0, 2, 2, 2, 2, 0]])
    assert pick_stone(row, create_stroke((0, 0), (0, 14)))[0] == 2
    with pytest.raises(ValueError, match="no stone under"):
        pick_stone(row, create_stroke((0, -1)))


def render_scan(labels, contrast, noise):
    blurred = ndimage.gaussian_filter(1000.0 + contrast * (labels > 0), 0.6)
    return blurred + np.random.default_rng(0).normal(0, noise, labels.shape)


@pytest.mark.parametrize(
    ("labels", "contrast", "noise", "is_color"),
    [
        (create_label_image(radius=12), 60, 30, False),
        (create_label_image(), -60, 60, False),
        (create_label_image(1, 2, 110), 60, 30, False),
        (create_label_image(), 60, 30, True),
        (create_label_volume(1, 2), 60, 40, False),
    ],
)
def test_add_recovers_a_stone_of_any_size_and_polarity(labels, contrast, noise, is_color):
    scan, expected = render_scan(labels, contrast, noise), labels == 2
    if is_color:  # only the hue differs
        scan = np.stack([scan, 2000 - scan, scan * 0 + 1000], axis=-1)
    click = create_stroke(get_center(expected))
    actual = apply_correction(add_stone, labels * ~expected, scan, click)
    is_added = actual != labels * ~expected
    assert (is_added & expected).sum() / (is_added | expected).sum() > 0.85
    assert ndimage.label(is_added)[1] == 1


def test_add_takes_no_label_pore_or_stone_beyond_a_neck():
    stones = np.zeros((60, 90), int)
    stones[10:34, 30:54], stones[10:34, 6:30], stones[10:34, 60:84] = 1, 2, 3
    stones[20:24, 54:60] = 3
    scan, labels = render_scan(stones, -100, 15), stones * (stones == 2)
    scan[34:42, 36:48] = scan[14:18, 34:38] = 0
    is_added = apply_correction(add_stone, labels, scan, create_stroke((24, 42))) == 3
    assert is_added[stones == 1].mean() > 0.85
    assert not is_added[(stones == 2) | (scan == 0)].any()
    assert not is_added[:, 60:].any()
    for point, message in (((38, 42), "a pore"), ((52, 70), "No stone"), ((20, 20), "already")):
        with pytest.raises(ValueError, match=message):
            apply_correction(add_stone, labels, scan, create_stroke(point))


def test_add_along_a_ray_finds_the_depth_of_the_stone():
    labels = create_label_volume(1, 2)
    scan, expected = render_scan(labels, 100, 20), labels == 1
    point = np.add(get_center(expected), (100, 0, 0))
    ray = create_stroke(point, direction=(-1, 0, 0), is_projected=True)
    is_added = apply_correction(add_stone, labels * ~expected, scan, ray) == 3
    assert (is_added & expected).sum() / (is_added | expected).sum() > 0.85


def test_per_slice_labels_are_distinguished_from_3d_labels():
    volume = np.repeat(create_label_image(3, 4, 6)[None], 6, axis=0)
    assert not is_labeled_per_slice(volume)
    assert is_labeled_per_slice((volume + np.arange(6)[:, None, None]) * (volume > 0))


def test_new_labels_never_overflow():
    assert compute_required_dtype(np.dtype("u1"), 255) == np.uint8
    assert compute_required_dtype(np.dtype("u1"), 256) == np.uint16
    assert compute_required_dtype(np.dtype("i4"), 2**31) == np.int64
    with pytest.raises(ValueError, match="64 bits"):
        apply_correction(relabel_pieces, np.array([[2**64 - 1, 0, 2**64 - 1]], np.uint64))
