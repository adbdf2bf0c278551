"""`train_segmenter`, on small images whose true stones are known."""

import dask.array
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import ndimage
from support import compute_iou

import napari_aggregen as ag
from napari_aggregen._core.scan import as_scan
from napari_aggregen.models.segmenter import Segmenter, SegmenterSettings
from napari_aggregen.segmentation.learned.color import convert_to_grey
from napari_aggregen.training.segmenter.strokes.annotations import Strokes, read_annotated_planes
from napari_aggregen.training.segmenter.strokes.tiles import select_tiles

pytestmark = pytest.mark.filterwarnings("ignore::napari_aggregen.UncertainSegmentationWarning")
ROWS, COLUMNS = np.indices((80, 80))
CENTERS = (18, 18), (18, 60), (42, 40), (64, 20), (62, 62)
LABELS = sum(
    label * (np.hypot(ROWS - row, COLUMNS - column) < 12)
    for label, (row, column) in enumerate(CENTERS, 1)
)


def render(values, noise=6, seed=0):
    """Return the uint8 image of a float one, with noise."""
    values = values + np.random.default_rng(seed).normal(0, noise, values.shape)
    return values.clip(0, 255).astype(np.uint8)


def paint_strokes(stones=LABELS > 0, mortar=LABELS == 0, rows=(18, 42, 63)):
    """Return horizontal strokes that keep 2 pixels from the outlines."""
    annotations = np.zeros(stones.shape, np.uint8)
    for value, mask in ((1, stones), (2, mortar)):
        annotations[rows, :] += (
            np.uint8(value) * ndimage.binary_erosion(mask, iterations=2)[rows, :]
        )
    return annotations


def train(scan, annotations, **options):
    return ag.train_segmenter(scan, annotations, **{"device": "cpu", "progress": False} | options)


def separate(scan, model, **options):
    return ag.separate(scan, model=model, device="cpu", progress=False, **options)


GREY, ANNOTATIONS = render(np.where(LABELS, 160.0, 110.0)), paint_strokes()


@pytest.fixture(scope="module")
def tiny_segmenter():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return Segmenter(SegmenterSettings(widths=(4, 4))).eval()


def test_strokes_decide_which_bodies_are_stones():
    stones, others = np.isin(LABELS, (2, 5)), np.isin(LABELS, (1, 3, 4))
    scan = render(np.select([stones, others], [85.0, 170.0], 120.0))
    is_stone = separate(scan, train(scan, paint_strokes(stones, ~stones), steps=25)) > 0
    assert is_stone[stones].mean() > 0.6
    assert is_stone[others].mean() < 0.2


def test_colors_of_equal_grey_are_separated_after_saving():
    colors = np.where(LABELS[..., None], [150.0, 110, 100], [100.0, 130, 130])
    train(render(colors), ANNOTATIONS, steps=10).save("segmenter.safetensors")
    other = render(colors[::-1], seed=1)
    labels = separate(other, "segmenter.safetensors")
    assert compute_iou(labels > 0, LABELS[::-1] > 0) > 0.85
    structure = ag.segment_scan(other / 255, model=ag.load_model("segmenter.safetensors"))
    assert compute_iou(structure.labels > 0, labels > 0) > 0.98
    with pytest.raises(ValueError, match="trained on a colour image"):
        separate(GREY, "segmenter.safetensors")


def test_dark_mortar_between_few_stones_is_not_taken_for_air():
    stones = np.hypot(ROWS % 40 - 20, COLUMNS % 40 - 20) < 14
    scan = render(np.where(stones, 220.0, 30.0))
    model = train(scan, paint_strokes(stones, ~stones, rows=(20, 40)), steps=10)
    structure = ag.segment_scan(scan, model=model, device="cpu", progress=False)
    assert compute_iou(structure.phases == ag.Phase.MORTAR, ~stones) > 0.85


def test_a_tinted_scan_is_read_as_grey(tiny_segmenter):
    tinted = render(GREY[..., None] * np.array([1.0, 0.9, 0.8]), noise=1)
    assert train(tinted, ANNOTATIONS, start=tiny_segmenter, steps=1).settings.color_weights == ()


@pytest.mark.parametrize("is_inverted", [False, True])
def test_unpainted_phases_and_contacts_are_kept(is_inverted):
    rows, columns = np.indices((96, 96))
    first, second, third, pore, specimen = (
        np.hypot(rows - row, columns - column) < radius
        for row, column, radius in [
            (34, 36, 13),
            (34, 60, 13),
            (68, 36, 12),
            (66, 66, 6),
            (48, 48, 44),
        ]
    )
    stones, air = first | second | third, pore | ~specimen
    scan = render(ndimage.gaussian_filter(np.select([stones, air], [180.0, 20.0], 130.0), 0.7))
    scan = 255 - scan if is_inverted else scan
    model = train(scan, paint_strokes(stones, ~stones & ~air, rows=(28, 52, 68)), steps=8)
    structure = ag.segment_scan(scan, model=model, device="cpu", progress=False)
    assert compute_iou(structure.labels > 0, stones) > 0.85
    assert len({0, *structure.labels[[34, 34, 68], [36, 60, 36]]}) == 4
    assert compute_iou(structure.phases == ag.Phase.PORE, pore) > 0.6
    assert compute_iou(structure.phases == ag.Phase.OUTSIDE, ~specimen) > 0.9


def test_strokes_set_the_scale_of_large_mottled_stones():
    stones = np.kron(LABELS, np.ones((4, 4))) > 0
    grains = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=stones.shape), 3) > 0
    scan = render(np.where(stones, 130.0 + 70 * grains, 110.0))
    model = train(scan, paint_strokes(stones, ~stones, rows=(72, 168, 252)), steps=12)
    assert model.settings.zoom < 0.7
    assert compute_iou(separate(scan, model) > 0, stones) > 0.8


def test_only_painted_slices_are_read(tiny_segmenter):
    read_indices = []

    def read_slice(block_id=None):
        read_indices.append(block_id[0])
        return GREY[None]

    stack = dask.array.map_blocks(
        read_slice, chunks=((1,) * 50, (80,), (80,)), meta=np.empty((0, 0, 0), np.uint8)
    )
    annotations = np.zeros(stack.shape, np.uint8)
    annotations[7], annotations[31] = ANNOTATIONS == 1, 2 * (ANNOTATIONS == 2)
    model = train(stack, annotations, start=tiny_segmenter, steps=1)
    assert read_indices == [7, 31]
    assert separate(stack[:2], model, per_slice=True).shape == (2, 80, 80)


@given(st.integers(0, 2), st.integers(0, 2**16))
def test_strokes_keep_their_pixels_on_any_axis(axis, seed):
    rng = np.random.default_rng(seed)
    volume, annotations = rng.random((20, 21, 22)), np.zeros((20, 21, 22), np.uint8)
    planes = np.moveaxis(annotations, axis, 0)
    planes[rng.choice(20, 3, replace=False)] = rng.integers(0, 6, (3, *planes.shape[1:]))
    scan = as_scan(volume, (1, 2, 3))
    pixels, spacing, strokes = read_annotated_planes(scan, annotations, lambda: None)
    assert (len(pixels), spacing.tolist()) == (3, np.delete([1, 2, 3], axis).tolist())
    for value, network_class in {1: 1, 2: 0, 3: 2, 4: 3, 5: 4}.items():
        actual = pixels[strokes.indices][strokes.classes == network_class]
        np.testing.assert_array_equal(np.sort(actual), np.sort(volume[annotations == value]))


def test_a_class_on_one_slice_survives_the_limit_on_slices():
    annotations = np.full((40, 50, 50), 2, np.uint8)
    annotations[:39, 0, :2], annotations[39], annotations[39, 0, 0] = 1, 0, 3
    pixels, _, strokes = read_annotated_planes(as_scan(annotations), annotations, lambda: None)
    assert (len(pixels), set(strokes.classes)) == (16, {0, 1, 2})


@given(arrays(np.uint8, (2, 2, 3)), arrays(float, 9, elements=st.floats(-1, 1)))
def test_color_conversion_is_the_same_polynomial_for_each_dtype(pixels, weights):
    r, g, b = np.moveaxis(pixels / 255 - 0.5, -1, 0)
    expected = np.stack([r, g, b, r * r, r * g, r * b, g * g, g * b, b * b], axis=-1) @ weights
    for image in (pixels, pixels.astype(np.uint16) * 257, pixels / 255):
        np.testing.assert_allclose(convert_to_grey(image, True, (*weights,)), expected, atol=1e-5)


def test_training_is_seeded_and_modifies_no_argument(tiny_segmenter):
    scan, annotations, before = GREY.copy(), ANNOTATIONS.copy(), tiny_segmenter.head.weight.clone()
    with torch.no_grad():
        first, second, third = (
            train(scan, annotations, start=tiny_segmenter, steps=2, seed=seed).head.weight
            for seed in (0, 0, 1)
        )
    assert torch.equal(first, second)
    assert not torch.equal(first, third)
    assert torch.equal(tiny_segmenter.head.weight, before)
    assert tiny_segmenter.settings.zoom is None
    np.testing.assert_array_equal([scan, annotations], [GREY, ANNOTATIONS])


@pytest.mark.parametrize("shape", [(1, 2), (5, 70), (40, 40, 3)])
def test_tiny_and_constant_images_give_a_model(tiny_segmenter, shape):
    scan, annotations = np.zeros(shape, np.uint8), np.zeros(shape[:2], np.uint8)
    scan[..., 0], annotations[0, :2] = 9, (1, 2)
    model = train(scan, annotations, start=tiny_segmenter, steps=2)
    assert separate(scan, model).shape == shape[:2]


def test_progress_counts_steps_and_cancels(tiny_segmenter):
    reports = []
    train(GREY, ANNOTATIONS, start=tiny_segmenter, steps=2, progress=lambda *x: reports.append(x))
    assert sorted(set(reports)) == [(0, 2), (1, 2), (2, 2)]
    with pytest.raises(ZeroDivisionError):
        train(GREY, ANNOTATIONS, progress=lambda *_: 1 / 0)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"annotations": None}, TypeError, "annotations must be an array"),
        ({"annotations": ANNOTATIONS[1:]}, ValueError, r"shape of scan, \(80, 80\), got \(79, 80"),
        ({"annotations": ANNOTATIONS * 3}, ValueError, "got the value 6"),
        ({"annotations": ANNOTATIONS / 2}, ValueError, "got the value 0.5"),
        ({"annotations": ANNOTATIONS == 1}, ValueError, r"no pixel of mortar \(2\)"),
        ({"annotations": ANNOTATIONS & 2}, ValueError, r"no pixel of stone \(1\)"),
        ({"steps": 0}, ValueError, "steps must be"),
        ({"seed": -1}, ValueError, "seed must be"),
    ],
)
def test_invalid_arguments(options, error, message):
    with pytest.raises(error, match=message):
        train(**{"scan": GREY, "annotations": ANNOTATIONS} | options)


@given(st.integers(0, 2**16), st.integers(1, 12))
def test_tiles_keep_each_class_and_the_values_under_the_strokes(seed, tile_count):
    rng, planes = np.random.default_rng(seed), torch.arange(2 * 300 * 700).view(2, 300, 700)
    indices = tuple(rng.integers(planes.shape, size=(60, 3)).T)
    strokes = Strokes(planes.shape, indices, np.r_[2, np.arange(59) % 2])
    tiles, kept = select_tiles(planes, strokes, tile_count * 256**2)
    expected = set(zip(planes[indices].tolist(), strokes.classes, strict=True))
    assert set(zip(tiles[kept.indices].tolist(), kept.classes, strict=True)) <= expected
    assert set(kept.classes) == {0, 1, 2}
    assert tiles.numel() <= max(tile_count, 3) * 256**2
