"""The extent of a specimen, estimated from its stones."""

from unittest import mock

import dask.array
import numpy as np
import pytest
from support import create_separated_balls

import napari_aggregen as ag
from napari_aggregen.descriptors import blocks, identify, specimen_area
from napari_aggregen.descriptors.specimen_extent import estimate_specimen_mask

Y, X = np.mgrid[-1:1:300j, -1:1:300j]
SHAPES = {
    "disc": np.hypot(Y, X) < 0.9,
    "rectangle": (abs(Y) < 0.7) & (abs(X) < 0.85),
    "rotated square": np.maximum(abs(0.8 * Y + 0.6 * X), abs(0.8 * X - 0.6 * Y)) < 0.7,
}


def create_cast_section(inside, seed, stone_count=70):
    """Return separate discs at random positions in `inside`."""
    rng, labels, label = np.random.default_rng(seed), np.zeros(inside.shape, np.int32), 1
    y, x = np.ogrid[-12:12, -12:12]
    while label <= stone_count:
        window = tuple(slice(start, start + 24) for start in rng.integers(0, len(inside) - 24, 2))
        distances = np.hypot(y, x) - rng.uniform(6, 10)
        if inside[window][distances < 0].all() and not labels[window][distances < 2].any():
            labels[window][distances < 0], label = label, label + 1
    return labels


def estimate_mask(labels, spacing=1.0):
    spacing = np.broadcast_to(spacing, labels.ndim)
    return estimate_specimen_mask(labels > 0, spacing, len(np.unique(labels)) - 1)


@pytest.mark.parametrize("shape", SHAPES)
def test_area_of_cast_specimen_includes_the_mortar_at_the_surface(shape):
    sections = [create_cast_section(SHAPES[shape], seed) for seed in range(6)]
    masks = list(map(estimate_mask, sections))
    assert all(mask[labels > 0].all() for mask, labels in zip(masks, sections, strict=True))
    assert np.mean(masks) == pytest.approx(SHAPES[shape].mean(), rel=0.05)


@pytest.mark.parametrize("inside", [*SHAPES.values(), np.hypot(Y / 0.6, X) < 0.95])
def test_sawn_specimen_is_not_expanded(inside):
    labels = create_separated_balls(2)[0][::2, ::2][:300, :300] * inside
    mask = estimate_mask(labels)
    assert mask[labels > 0].all()
    assert mask.sum() == pytest.approx(inside.sum(), rel=0.03)


@pytest.mark.parametrize("axis", range(3))
def test_sawn_cylinder_along_any_axis_has_its_ends(axis):
    z, y, x = np.ogrid[-64:64, -64:64, -64:64]
    inside = np.moveaxis((np.hypot(y, x) < 58) & (abs(z) < 50), 0, axis)
    mask = estimate_mask(create_separated_balls(3)[0] * inside)
    assert np.count_nonzero(mask ^ inside) < 0.02 * inside.sum()


def test_rectangular_pixels_give_the_same_disc():
    labels = create_cast_section(SHAPES["disc"], 0)
    assert estimate_mask(labels[::2], (2.0, 1.0)).mean() == pytest.approx(
        estimate_mask(labels).mean(), rel=0.03
    )


def test_crop_and_lattice_fill_the_image():
    assert estimate_mask(create_separated_balls(2)[0][:200, :300]).all()
    distances, radii = (
        np.hypot(*np.ogrid[-20:20, -20:20]),
        np.random.default_rng(0).uniform(4, 9, 36),
    )
    tiles = [[distances < radius for radius in row] for row in radii.reshape(6, 6)]
    assert estimate_specimen_mask(np.block(tiles), np.ones(2), 36).all()


def test_functions_agree_on_the_fraction_of_a_stack():
    stack = np.stack([create_cast_section(SHAPES["disc"], seed) for seed in range(4)])
    expected = pytest.approx((stack > 0).mean() / SHAPES["disc"].mean(), rel=0.03)
    options = {"per_slice": True, "progress": False}
    table = ag.measure(stack, order=2, **options)
    assert ag.depth_profile(table)["fraction"].mean() == expected
    assert ag.summarize_specimen(stack, table=table, **options)["aggregate_fraction"] == expected


def test_subsampled_outline_is_independent_of_the_blocks():
    stack = np.stack([create_cast_section(SHAPES["disc"], seed) for seed in range(2)])
    options = {"per_slice": True, "order": 2, "progress": False}
    with mock.patch.object(specimen_area, "_MAX_OUTLINE_SIDE", 128):
        expected = ag.measure(stack, **options)["specimen_area"]
        with mock.patch.object(blocks, "BLOCK_PIXELS", 1):
            actual = ag.measure(dask.array.from_array(stack, (1, 101, 131)), **options)
    assert actual["specimen_area"].equals(expected)
    assert expected[0] == pytest.approx(SHAPES["disc"].sum(), rel=0.1)


def test_summary_identifies_the_stones_once():
    labels = create_cast_section(SHAPES["disc"], 0)
    with mock.patch.object(identify, "assign_labels", wraps=identify.assign_labels) as spy:
        ag.summarize_specimen(labels, progress=False)
    assert spy.call_count == 1
