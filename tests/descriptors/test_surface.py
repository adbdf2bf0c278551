"""`touches_border` for stones that the surface of a specimen cuts."""

import pickle
from unittest import mock

import dask.array
import numpy as np
import pytest
import tifffile
import zarr
from napari.components import ViewerModel
from scipy import ndimage
from support import create_cut_specimen, list_cut_labels, list_flagged_labels

import napari_aggregen as ag
from napari_aggregen._core.calibrated import Calibration, attach_calibration
from napari_aggregen._core.layers import add_labels
from napari_aggregen._core.outside import OutsideMask
from napari_aggregen._core.placement import SliceGaps
from napari_aggregen._core.scan import as_scan, read_layer_scan
from napari_aggregen.descriptors import blocks
from napari_aggregen.descriptors.api import measure_scan
from napari_aggregen.descriptors.runs import find_runs
from napari_aggregen.descriptors.surface import count_layer_pixels
from napari_aggregen.plugin import reader_writer

BOTH_DIMENSIONS = pytest.mark.parametrize("ndim", [2, 3])


def measure_flagged(source, **options):
    return list_flagged_labels(
        ag.measure(source, order=2, kind="labels", progress=False, **options)
    )


def list_cut_sections(labels, outside):
    return [label for pair in zip(labels, outside, strict=True) for label in list_cut_labels(*pair)]


def create_carrier(ndim, spacing=1, unit="px", gaps=None):
    """Return labels that carry their outside, as those of `separate` do, and that outside."""
    labels, phases = create_cut_specimen(ndim)
    calibration = Calibration(ag.Grid((spacing,) * ndim, unit), gaps=gaps)
    return attach_calibration(labels, calibration, phases == 4), phases == 4


@pytest.mark.parametrize(("rim_width", "expected"), [(0, [1]), (1, [1]), (2, [1]), (3, [])])
def test_rim_of_mortar_up_to_two_pixels_is_allowed(rim_width, expected):
    labels, specimen = np.zeros((12, 20), int), np.ones((12, 20), bool)
    specimen[:, :3] = False
    labels[4:8, 3 + rim_width : 10], labels[4:8, 12:18] = 1, 2
    assert measure_flagged(labels, specimen=specimen) == expected
    assert measure_flagged(labels.T, specimen=specimen.T) == expected


def create_cast_specimen(ndim):
    """Return five balls at the wall x = 4, and their specimen, whose far end halves a sixth."""
    shape = (30, 190, 60)[-ndim:]
    points, labels = np.moveaxis(np.indices(shape), 0, -1), np.zeros(shape, np.int32)
    centers = [(15, 20 + 30 * index, 14 + index / 3) for index in range(5)] + [(15, 170, 54)]
    for label, center in enumerate(centers, start=1):
        labels[np.linalg.norm(points - center[-ndim:], axis=-1) < 10.3] = label
    specimen = (points[..., -1] >= 4) & (points[..., -1] < 55)
    return labels * specimen, specimen


@BOTH_DIMENSIONS
def test_stone_that_only_touches_a_cast_surface_is_whole(ndim):
    labels, specimen = create_cast_specimen(ndim)
    assert list_cut_labels(labels, ~specimen) == [1, 2, 3, 4, 5, 6]
    assert measure_flagged(labels, specimen=specimen) == [6]
    with mock.patch.object(blocks, "BLOCK_PIXELS", 1):
        chunked = dask.array.from_array(labels, (16, 50, 6 if ndim == 2 else 53)[-ndim:])
        assert measure_flagged(chunked, specimen=specimen) == [6]


@BOTH_DIMENSIONS
def test_layer_counts_match_distance_transform(ndim):
    labels, phases = create_cut_specimen(ndim)
    runs, outside = find_runs(labels, ndim), OutsideMask((phases == 4,))
    distances = np.rint(ndimage.distance_transform_edt(phases != 4))
    expected = [np.bincount(labels[distances == layer], minlength=201) for layer in (1, 2, 3, 4)]
    actual = count_layer_pixels(runs, runs.values, 201, outside)
    np.testing.assert_array_equal(actual[1:], np.transpose(expected)[1:])


@BOTH_DIMENSIONS
@pytest.mark.parametrize("seed", range(3))
def test_flags_match_distance_transform(ndim, seed):
    rng, shape = np.random.default_rng(seed), (19, 23, 29)[-ndim:]
    labels = (1 + np.arange(np.prod(shape))).reshape(shape) * (rng.random(shape) < 0.2)
    outside = rng.random(shape) < 0.02 / 10 ** (ndim - 2)
    assert measure_flagged(labels, specimen=~outside) == list_cut_labels(labels, outside)
    if ndim == 3:
        actual = measure_flagged(labels, specimen=~outside, per_slice=True)
        assert actual == list_cut_sections(labels, outside)


@pytest.mark.parametrize("per_slice", [False, True])
@pytest.mark.parametrize(
    ("label_type", "phase_type"), [("dask", "zarr"), ("zarr", "numpy"), ("numpy", "dask")]
)
def test_blocks_see_outside_in_neighboring_blocks(label_type, phase_type, per_slice):
    labels, phases = create_cut_specimen(3, seed=2)
    converters = {
        "dask": lambda array: dask.array.from_array(array, (17, 19, 7)),
        "zarr": lambda array: zarr.array(array, chunks=(17, 19, 36)),
        "numpy": np.asarray,
    }
    lazy_labels, lazy_phases = converters[label_type](labels), converters[phase_type](phases)
    with mock.patch.object(blocks, "BLOCK_PIXELS", 1 if label_type != "numpy" else 5000):
        actual = measure_flagged(lazy_labels, phases=lazy_phases, per_slice=per_slice)
    assert actual == (list_cut_sections if per_slice else list_cut_labels)(labels, phases == 4)


def test_2d_specimen_applies_to_every_slice():
    labels, phases = create_cut_specimen(3)
    outside = np.broadcast_to(phases[17] == 4, labels.shape)
    actual = measure_flagged(labels, specimen=255 * ~outside[0])
    assert actual == list_cut_labels(labels, outside)


@pytest.mark.parametrize(
    ("create_options", "message"),
    [
        (lambda phases: {"specimen": phases}, "specimen must be a mask.*phases="),
        (lambda phases: {"specimen": phases[1:] != 4}, r"specimen must have the shape.*\(89, 100"),
        (lambda phases: {"specimen": "hull"}, "specimen.*'hull'"),
        (lambda phases: {"phases": 50 * phases}, "phases has the value 200"),
        (lambda phases: {"phases": phases, "specimen": "full"}, "only one"),
    ],
)
def test_invalid_specimen_raises(create_options, message):
    labels, phases = create_cut_specimen(2)
    with pytest.raises(ValueError, match=message):
        ag.measure(labels, **create_options(phases))


@pytest.mark.parametrize("unit", ["px", "mm"])
@pytest.mark.parametrize(
    "operation",
    [
        lambda array: array.copy(),
        lambda array: array.astype(np.uint16),
        lambda array: pickle.loads(pickle.dumps(array)),
        lambda array: array * np.ones(array.shape, bool),
        lambda array: array[2:, ::-1, ::2],
        lambda array: array[:, 20].T,
    ],
)
def test_array_operations_keep_outside(operation, unit):
    labels, outside = create_carrier(3, unit=unit)
    expected = list_cut_labels(operation(np.asarray(labels)), operation(outside) > 0)
    assert measure_flagged(operation(labels)) == expected != []


def test_uncalibrated_carrier_acts_as_plain_array():
    labels, calibrated = create_carrier(2)[0], create_carrier(2, 0.5, "mm")[0]
    plain_table = ag.measure(np.asarray(labels)[::2])
    assert ag.measure(labels[::2], specimen="full").equals(plain_table)
    assert (labels * (calibrated > 0)).grid == calibrated.grid


def test_layer_keeps_outside_through_painting():
    labels, outside = create_carrier(3)
    layer = ViewerModel().add_labels(labels, scale=(2, 1, 1))
    layer.brush_size = 3
    layer.paint((17, 19, 7), 500)
    layer.paint((17, 19, 21), 501)
    assert measure_flagged(layer) == list_cut_labels(layer.data, outside)
    assert {500, 501} & set(measure_flagged(layer)) == {500}
    section = read_layer_scan(layer, (2, 0), (0, 19, 0))
    assert measure_flagged(section) == list_cut_labels(layer.data[:, 19], outside[:, 19])


def test_result_layer_of_stack_with_gaps_keeps_outside():
    labels, outside = create_carrier(3, gaps=SliceGaps((*range(10), *range(15, 39)), "a gap"))
    layer = add_labels(ViewerModel(), labels, as_scan(labels, stack=True).placement)
    layer.data = np.array(layer.data)
    expected = list_cut_sections(np.asarray(labels), outside)
    assert measure_flagged(layer, per_slice=True) == expected
    in_memory = measure_scan(as_scan(layer, stack=True), 2, "labels", True, False, 10**6)
    assert list_flagged_labels(in_memory.table) == expected


@BOTH_DIMENSIONS
@pytest.mark.parametrize("max_eager_bytes", [0, 2**20])
def test_label_file_keeps_outside(ndim, max_eager_bytes, tmp_path):
    labels, outside = create_carrier(ndim)
    path, expected = tmp_path / "core.aggregen.tif", list_cut_labels(labels, outside)
    ag.write_labels(labels, path, spacing=0.5)
    np.testing.assert_array_equal(tifffile.imread(path), labels)
    with mock.patch("napari_aggregen.io.images.arrays.MAX_EAGER_BYTES", max_eager_bytes):
        scan = ag.read_image(path)
    assert measure_flagged(scan) == expected
    opened = reader_writer.create_layer_data(scan, "core")
    for data, options, _ in (opened, *reader_writer.get_reader(str(path))(str(path))):
        assert measure_flagged(ViewerModel().add_labels(data, **options)) == expected


def test_directory_of_label_slices_keeps_outside(tmp_path):
    labels, outside = create_carrier(3)
    for index in range(5):
        ag.write_labels(labels[15 + index], tmp_path / f"{index}.tif")
    actual = measure_flagged(ag.read_image(tmp_path), per_slice=True)
    assert actual == list_cut_sections(labels[15:20], outside[15:20])
