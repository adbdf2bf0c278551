"""`segment_scan` with `output`: block by block, into an OME-Zarr store."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import dask.array
import numpy as np
import pandas as pd
import pytest
import zarr
from distributed import Client
from napari.components import ViewerModel
from scipy import ndimage

import napari_aggregen as ag
from napari_aggregen import sample_slice
from napari_aggregen.descriptors import blocks
from napari_aggregen.models.loading import resolve_segmenter
from napari_aggregen.models.segmenter import Segmenter
from napari_aggregen.segmentation.learned import scores
from napari_aggregen.segmentation.learned.chunked import pipeline

pytestmark = pytest.mark.filterwarnings("ignore::napari_aggregen.UncertainSegmentationWarning")
OPTIONS = {"spacing": 80, "unit": "µm", "device": "cpu", "progress": False}


def create_model(**settings):
    """Return the bundled network with a fixed scale, which skips the search for it."""
    bundled = resolve_segmenter(None, "cpu")
    model = Segmenter(replace(bundled.settings, zoom=1.0, polarity=1.0, **settings))
    model.load_state_dict(bundled.state_dict())
    return model.eval()


def create_core(shape, seed=0):
    """Return a noisy scan of bright balls in a cylinder, whose surface cuts some of them."""
    rng = np.random.default_rng(seed)
    points = np.moveaxis(np.indices(shape), 0, -1)
    image = np.full(shape, 1000.0)
    for cell in np.ndindex(*(side // 24 + 1 for side in shape)):
        center = 24 * np.array(cell) + 8 + rng.uniform(-2, 2, len(shape))
        image[np.linalg.norm(points - center, axis=-1) < rng.uniform(8, 11)] = 1400
    radii = np.linalg.norm(points[..., -2:] - np.divide(shape[-2:], 2), axis=-1)
    image[radii > 0.44 * shape[-1]] = 100
    return (ndimage.gaussian_filter(image, 0.7) + rng.normal(0, 20, shape)).astype(np.uint16)


def assert_same_result(result, expected):
    assert expected.labels.max() >= 3
    np.testing.assert_array_equal(result.labels, expected.labels)
    np.testing.assert_array_equal(result.phases, expected.phases)


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.fixture(autouse=True, scope="module")
def _use_small_blocks():
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(pipeline, "BLOCK_PIXELS", 2**15)
        monkeypatch.setattr(blocks, "BLOCK_PIXELS", 2**14)
        yield


@pytest.fixture(scope="module")
def options():
    return OPTIONS | {"model": create_model()}


@pytest.fixture(scope="module")
def image():
    return create_core((200, 200))


@pytest.fixture(scope="module")
def expected(image, options):
    return ag.segment_scan(image, **options)


@pytest.fixture(scope="module")
def result(image, options, tmp_path_factory):
    return ag.segment_scan(image, output=tmp_path_factory.mktemp("run") / "result.zarr", **options)


@pytest.fixture
def output(result, tmp_path):
    """Return the path of a copy of `result`."""
    return shutil.copytree(result.path, tmp_path / "result.zarr")


def test_volume_equals_the_result_in_memory_and_is_read_once(tmp_path, options):
    volume, read_sizes = create_core((34, 60, 60)), []

    def record_read(chunk):
        read_sizes.append(chunk.size)
        return chunk

    lazy = dask.array.from_array(volume, (5, 25, 60)).map_blocks(record_read, meta=volume[:0])
    result = ag.segment_scan(lazy, output=tmp_path / "result.zarr", **options)
    assert sum(read_sizes) == volume.size
    assert min(result.labels.numblocks) > 1
    assert_same_result(result, ag.segment_scan(volume, **options))
    assert [path.name for path in tmp_path.iterdir()] == ["result.zarr"]


def test_default_options_equal_the_result_in_memory(tmp_path):
    source = zarr.array(ag.read_image(sample_slice.GREY).data[:300, :300], chunks=(64, 64))
    result = ag.segment_scan(source, output=tmp_path / "result.zarr", progress=False)
    assert_same_result(result, ag.segment_scan(source, progress=False))
    assert ag.read_image(result.path).grid == ag.Grid((1, 1))


def test_cluster_gives_the_same_result(tmp_path, image, options, expected):
    cluster = {"processes": False, "protocol": "tcp", "n_workers": 2, "threads_per_worker": 1}
    with Client(**cluster, host="127.0.0.1", dashboard_address=None) as client:
        lazy = dask.array.from_array(image, 64)
        result = ag.segment_scan(lazy, output=tmp_path / "result.zarr", **options)
        assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) > 30
    assert_same_result(result, expected)


def test_tiles_of_a_huge_plane_leave_no_seams(tmp_path, monkeypatch, image, options, expected):
    monkeypatch.setattr(scores, "_TILE_SIDE", 64)
    monkeypatch.setattr(scores, "_TILE_MARGIN", 48)
    result = ag.segment_scan(image, output=tmp_path / "result.zarr", **options)
    assert_same_result(result, ag.segment_scan(image, **options))
    assert np.mean(np.asarray(result.phases) == expected.phases) > 0.98


@pytest.mark.parametrize("variant", ["non-finite", "grey RGB", "colour"])
def test_pixel_types_equal_the_result_in_memory(tmp_path, image, options, variant):
    if variant == "non-finite":
        pixels = np.where(image < 110, np.nan, image - 5000.0)
    else:
        pixels = np.stack([image // 8] * 3, axis=-1).astype(np.uint8)
    if variant == "colour":
        pixels[..., 2] //= 2
        with pytest.raises(ValueError, match=r"colour image.*one channel"):
            ag.segment_scan(pixels, output=tmp_path / "result.zarr", **options)
        options = options | {"model": create_model(color_weights=(1, 0.5, 0.2, *[0] * 6))}
    result = ag.segment_scan(pixels, output=tmp_path / "result.zarr", **options)
    assert_same_result(result, ag.segment_scan(pixels, **options))


def test_result_and_store_measure_like_the_mesostructure(result, expected):
    table = ag.measure(expected)
    assert 0 < table["touches_border"].sum() < len(table)
    layers = result.add_to(ViewerModel())
    for source in (result, ag.read_image(result.path), layers[1]):
        pd.testing.assert_frame_equal(ag.measure(source), table, atol=1e-8)
    assert [layer.name for layer in layers] == ["scan phases", "scan stones"]
    assert isinstance(layers[1].data, dask.array.Array)
    phases = ag.read_image(result.path, dataset="phases")
    assert phases.grid == expected.grid
    np.testing.assert_array_equal(phases.data, expected.phases)
    assert_same_result(ag.Mesostructure.from_labels(result), expected)


def test_store_is_ome_zarr(result, expected):
    root = zarr.open_group(result.path, mode="r")
    assert root["labels"].attrs["ome"]["labels"] == ["stones"]
    assert "image-label" in root["labels/stones"].attrs["ome"]
    for group, pixels in ((root, expected.phases), (root["labels/stones"], expected.labels)):
        (multiscale,) = group.attrs["ome"]["multiscales"]
        (level,) = multiscale["datasets"]
        assert multiscale["axes"][-1] == {"name": "x", "type": "space", "unit": "micrometer"}
        assert level["coordinateTransformations"] == [{"type": "scale", "scale": [80, 80]}]
        np.testing.assert_array_equal(group[level["path"]], pixels)


@pytest.mark.parametrize("cancel_at", [1, 50, 86, 100])
def test_cancelled_run_keeps_the_earlier_result(tmp_path, image, options, output, cancel_at):
    def cancel(done, total):
        if done >= cancel_at:
            raise KeyboardInterrupt

    files = read_files(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        ag.segment_scan(image[::-1], output=output, **options | {"progress": cancel})
    assert read_files(tmp_path) == files
    assert list(tmp_path.iterdir()) == [output]


def test_earlier_result_is_replaced_with_progress(tmp_path, image, options, output):
    reports = []
    progress = {"progress": lambda done, total: reports.append(done / total)}
    ag.segment_scan(image[:100], output=output, **options | progress)
    assert ag.read_image(output).shape == (100, 200)
    assert list(tmp_path.iterdir()) == [output]
    assert reports == sorted(reports)
    assert reports[-1] == 1


def test_other_data_is_not_replaced(tmp_path, image, options, output):
    scan = zarr.create_array(tmp_path / "scan.zarr", data=image)
    (tmp_path / "file.zarr").write_text("notes")
    zarr.create_array(output / "labels" / "cracks", data=image)
    files = read_files(tmp_path)
    for name in ("scan.zarr", "file.zarr", "result.zarr"):
        with pytest.raises(ValueError, match="did not write"):
            ag.segment_scan(scan, output=tmp_path / name, **options)
    assert read_files(tmp_path) == files


def test_newer_format_is_refused(tmp_path):
    path = tmp_path / "result.zarr"
    shutil.copytree(Path(__file__).parents[2] / "stored" / "segmentation-format-1.zarr", path)
    metadata = json.loads((path / "zarr.json").read_text())
    metadata["attributes"]["aggregen_segmentation_version"] = 2
    (path / "zarr.json").write_text(json.dumps(metadata))
    with pytest.raises(ValueError, match=r"format version 2.*Upgrade"):
        ag.read_image(path)


def test_bad_input_is_refused_and_leaves_no_files(tmp_path, monkeypatch, image):
    output, huge = tmp_path / "result.zarr", dask.array.zeros((1024,) * 3, dtype=np.uint8)
    with pytest.raises(ValueError, match=r"exceeds the limit of.*output="):
        ag.segment_scan(huge)
    with pytest.raises(ValueError, match=r"output must .* '\.zarr'"):
        ag.segment_scan(image, output=tmp_path / "result.tif")
    with pytest.raises(TypeError, match="output must be a path"):
        ag.segment_scan(image, output=True)
    with pytest.raises(ValueError, match="is empty"):
        ag.segment_scan(image[:0], output=output)
    with pytest.raises(TypeError, match="complex"):
        ag.segment_scan(image * 1j, output=output)
    usage = shutil.disk_usage(tmp_path)._replace(free=10**9)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    with pytest.raises(ValueError, match=r"21\.5 GB of temporary files.*limit of 1\.0 GB"):
        ag.segment_scan(huge, output=output)
    assert not list(tmp_path.iterdir())


def test_cuda_equals_its_result_in_memory(cuda, tmp_path, image, options):
    options = options | {"device": "cuda"}
    result = ag.segment_scan(image, output=tmp_path / "result.zarr", **options)
    assert_same_result(result, ag.segment_scan(image, **options))
