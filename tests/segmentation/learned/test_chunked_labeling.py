"""The passes over blocks, on synthetic scores, against the same rules in memory and scipy."""

import numpy as np
import pytest
from scipy import ndimage

from napari_aggregen._core.progress import ProgressCounter
from napari_aggregen.models.segmenter import DEPTH, OUTSIDE, PORE, STONE
from napari_aggregen.segmentation.learned.block_grid import BlockGrid
from napari_aggregen.segmentation.learned.chunked.classes import correct_stored_outside
from napari_aggregen.segmentation.learned.chunked.components import (
    add_shared_layer,
    join_components,
    label_block,
    remove_shared_layer,
)
from napari_aggregen.segmentation.learned.chunked.store import BlockStore
from napari_aggregen.segmentation.learned.chunked.tasks import TaskRunner
from napari_aggregen.segmentation.learned.chunked.watershed import label_stored_stones
from napari_aggregen.segmentation.learned.labeling import correct_outside, label_stones

RUNNER = TaskRunner(ProgressCounter(False, 100, ""))
PARTITIONS = [
    ((61, 73), (20, 18)),
    ((30, 90), (29, 45)),
    ((25, 31, 37), (12, 16, 13)),
    ((1, 50, 40), (1, 13, 40)),
    ((4, 30, 30), (1, 30, 17)),
]


def create_field(rng, shape, sigma):
    field = ndimage.gaussian_filter(rng.normal(size=shape), sigma)
    return (field - field.mean()) / field.std()


def create_store(directory, image, block_shape, major_axis=0):
    grid = BlockGrid.from_block_shape(image.shape, block_shape)
    store = BlockStore(directory, grid, image.dtype, major_axis=major_axis)
    for box in grid.list_boxes():
        store.write_block(box, image[box])
    return store


@pytest.mark.parametrize("major_axis", range(3))
def test_store_returns_any_box_and_any_points(tmp_path, major_axis):
    rng = np.random.default_rng(major_axis)
    image = rng.integers(0, 1000, (9, 11, 13)).astype(">u2")
    store = create_store(tmp_path / "store", image, (4, 5, 13), major_axis)
    for starts, sides in rng.integers(0, 9, (20, 2, 3)):
        box = tuple(map(slice, starts, starts + sides + 1))
        np.testing.assert_array_equal(store[box], image[box])
    indices = rng.integers(0, image.size, 200)
    np.testing.assert_array_equal(store.read_points(indices), image.ravel()[indices])


@pytest.mark.parametrize(("shape", "block_shape"), PARTITIONS)
def test_joined_components_equal_those_of_scipy(shape, block_shape):
    mask = create_field(np.random.default_rng(0), shape, 1) > 0.6
    grid = BlockGrid.from_block_shape(shape, block_shape)
    boxes = grid.list_boxes()
    blocks = [label_block(mask[add_shared_layer(box, grid)], box, grid) for box in boxes]
    components = join_components([block for _, block in blocks], grid)
    labels = np.zeros(shape, int)
    for box, (block, _), table in zip(boxes, blocks, components.lookup_tables, strict=True):
        labels[box] = table[remove_shared_layer(block, box)]
    expected = ndimage.label(mask)[0]
    np.testing.assert_array_equal(labels, expected)
    np.testing.assert_array_equal(components.sizes[1:], np.bincount(expected.ravel())[1:])
    is_interior = ndimage.binary_erosion(np.ones(shape).squeeze())
    border_labels = set(expected.squeeze()[~is_interior]) - {0}
    assert set(np.flatnonzero(components.touches_border)) == border_labels


@pytest.mark.parametrize(("shape", "block_shape"), PARTITIONS)
def test_pores_and_debris_equal_those_in_memory(tmp_path, shape, block_shape):
    rng, spacing = np.random.default_rng(1), np.full(len(shape), 8.0)
    is_air = create_field(rng, shape, 1) + np.linspace(-2.5, 2.5, shape[-1]) > 0
    classes = np.where(is_air, OUTSIDE, STONE).astype(np.uint8)
    store = create_store(tmp_path / "classes", classes, block_shape)
    corrected = correct_stored_outside(store, spacing, RUNNER)[(slice(None),) * len(shape)]
    correct_outside(classes, spacing)
    assert (classes == PORE).any()
    assert (classes[~is_air] == OUTSIDE).any()
    np.testing.assert_array_equal(corrected, classes)


@pytest.mark.parametrize(("shape", "block_shape"), PARTITIONS)
@pytest.mark.parametrize(("zoom", "depth_step"), [(1.0, 1), (5.0, 20)])
def test_stones_equal_those_in_memory(tmp_path, shape, block_shape, zoom, depth_step):
    """A high zoom saturates the distances, and a large step makes plateaus and equal saddles."""
    rng = np.random.default_rng(2)
    spacing = zoom * np.array([1.5, 1.0, 0.8])[-len(shape) :]
    classes = np.where(create_field(rng, shape, 3) > -0.4, STONE, 0).astype(np.uint8)
    scores = np.zeros((DEPTH + 1, *shape), np.int8)
    scores[DEPTH] = (30 * create_field(rng, shape, 1.5)).clip(-99, 99) // depth_step * depth_step
    class_store = create_store(tmp_path / "classes", classes, block_shape)
    depth_store = create_store(tmp_path / "depth", scores[DEPTH], block_shape)
    basins, tables = label_stored_stones(class_store, depth_store, spacing, RUNNER)
    labels = np.zeros(shape, int)
    for box, table in zip(basins.grid.list_boxes(), tables, strict=True):
        labels[box] = table[basins[box]]
    expected = label_stones(classes, scores, spacing)
    assert expected.max() > ndimage.label(expected)[1]
    np.testing.assert_array_equal(labels, expected)
