"""The project file: atomic saves, bad files, and references to scans."""

import json
import shutil
import zipfile
from pathlib import Path

import dask.array
import numpy as np
import pytest
import tifffile
from napari.components import ViewerModel
from napari.layers._source import layer_source
from numpy.testing import assert_array_equal

import napari_aggregen as ag
from napari_aggregen.io.images.segmentation_store import open_segmentation_arrays
from napari_aggregen.plugin.reader_writer import add_layer_data, create_scan_layers

PIXELS = np.random.default_rng(0).integers(0, 2**16, (6, 100, 100), np.uint16)
PATH = Path("work/test.aggregen")


@pytest.fixture
def viewer(monkeypatch):
    monkeypatch.setattr("napari_aggregen.io.images.sources.MIN_REFERENCED_BYTES", 50_000)
    Path("work/scans").mkdir(parents=True)
    tifffile.imwrite("work/scans/core.tif", PIXELS, imagej=True, metadata={"axes": "ZYX"})
    viewer = ViewerModel()
    viewer.add_points([[1, 2]], name="cracks", metadata={"grid": ag.Grid((1, 1))})
    return viewer


@pytest.fixture(params=[False, True], ids=["in memory", "lazy"])
def scan_layer(request, viewer, monkeypatch):
    if request.param:
        monkeypatch.setattr("napari_aggregen.io.images.arrays.MAX_EAGER_BYTES", 0)
    layer = viewer.add_image(ag.read_image("work/scans/core.tif").data, name="core")
    assert isinstance(layer.data, dask.array.Array) == request.param
    return layer


def load_layers(path=PATH):
    ag.load_project(viewer := ViewerModel(), path)
    return viewer.layers


def rewrite_manifest(old, new):
    with zipfile.ZipFile(PATH) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    assert old.encode() in members["project.json"]
    members["project.json"] = members["project.json"].replace(old.encode(), new.encode())
    with zipfile.ZipFile(PATH, "w") as archive:
        for name, content in (members | {"../extracted": b""}).items():
            archive.writestr(name, content)


def test_moved_project_refers_to_its_scan_also_after_saving_over_it(viewer, scan_layer):
    ag.save_project(viewer, PATH)
    shutil.copytree("work", "moved", copy_function=shutil.copyfile)  # with new times
    shutil.rmtree("work")
    ag.load_project(reopened := ViewerModel(), path := Path("moved/test.aggregen"))
    ag.save_project(reopened, path)
    assert path.stat().st_size < PIXELS.nbytes / 10
    data = load_layers(path)["core"].data
    assert type(data) is type(scan_layer.data)
    assert_array_equal(data, PIXELS)


def test_edited_scan_is_stored(viewer, scan_layer):
    scan_layer.data[5, 99, 99] = 7
    expected = PIXELS.copy()
    expected[5, 99, 99] = 7
    ag.save_project(viewer, PATH)
    shutil.rmtree("work/scans")
    assert_array_equal(load_layers()["core"].data, expected)


def test_missing_and_changed_scans_are_named(viewer, scan_layer):
    ag.save_project(viewer, PATH)
    changed = PIXELS.copy()
    changed[1, 2, 3] += 1
    for pixels, expected_names in ((changed, ["cracks", "core"]), (PIXELS[1:], ["cracks"])):
        tifffile.imwrite("work/scans/core.tif", pixels, imagej=True, metadata={"axes": "ZYX"})
        with pytest.warns(ag.IncompleteProjectWarning, match=r"core\.tif has changed"):
            assert [layer.name for layer in load_layers()] == expected_names
    shutil.rmtree("work/scans")
    with pytest.warns(ag.IncompleteProjectWarning, match=r"'core' .*core\.tif is missing"):
        assert [layer.name for layer in load_layers()] == ["cracks"]


def test_scans_with_gaps_and_those_of_naparis_reader_are_referenced(viewer):
    Path("work/slices").mkdir()
    for index in (0, 1, 2, 5):
        tifffile.imwrite(f"work/slices/{index}.tif", PIXELS[index])
    add_layer_data(viewer, *create_scan_layers(ag.read_image("work/slices"), "slices")[0])
    with layer_source(path="work/scans/core.tif"):  # as in `viewer.open`
        viewer.add_image(tifffile.imread("work/scans/core.tif"), name="core")
    ag.save_project(viewer, PATH)
    assert PATH.stat().st_size < PIXELS.nbytes / 10
    layers = load_layers()
    assert_array_equal(layers["core"].data, PIXELS)
    assert_array_equal(layers["slices"].data, PIXELS * np.array([1, 1, 1, 0, 0, 1])[:, None, None])
    assert layers["slices"].metadata == viewer.layers["slices"].metadata


def test_chunked_segmentation_is_referenced(viewer):
    path = Path("work/stones.zarr")
    shutil.copytree(Path(__file__).parents[2] / "stored/segmentation-format-1.zarr", path)
    labels, phases = open_segmentation_arrays(path)
    ag.LazySegmentation(path, phases, ag.Scan(labels, ag.Grid((1, 1, 1)))).add_to(viewer)
    ag.save_project(viewer, PATH)
    assert_array_equal(load_layers()["scan stones"].data, labels)
    shutil.rmtree(path)
    with pytest.warns(ag.IncompleteProjectWarning, match=r"stones\.zarr is missing"):
        assert len(load_layers()) == 1


def test_cancelled_save_and_load_change_nothing(viewer, scan_layer):
    def cancel(completed, total):
        if completed > 1000:
            raise ValueError("cancelled")

    ag.save_project(viewer, PATH)
    content = PATH.read_bytes()
    viewer.layers["cracks"].name = "renamed"
    with pytest.raises(ValueError, match=r"^cancelled$"):
        ag.save_project(viewer, PATH, progress=cancel)
    assert PATH.read_bytes() == content
    assert sorted(path.name for path in PATH.parent.iterdir()) == ["scans", PATH.name]
    with pytest.raises(ValueError, match=r"^cancelled$"):
        ag.load_project(viewer, PATH, progress=cancel)
    assert len(viewer.layers) == 2


def test_opening_keeps_the_present_layers(viewer):
    ag.save_project(viewer, PATH)
    viewer.layers[0].add([5, 6])
    project = ag.load_project(viewer, PATH)
    assert [len(layer.data) for layer in viewer.layers] == [2, 1]
    assert project.layers == [viewer.layers[1]]


def test_invalid_arguments_are_refused(viewer):
    with pytest.raises(ValueError, match=r"core\.tif' exists and is not a project"):
        ag.save_project(viewer, "work/scans/core.tif")
    with pytest.raises(ValueError, match="is a directory"):
        ag.save_project(viewer, "work")
    with pytest.raises(TypeError, match="viewer must be"):
        ag.save_project(PATH, viewer)
    with pytest.raises(ValueError, match="is not a file"):
        ag.load_project(viewer, PATH)


def test_damaged_and_newer_files_are_refused(viewer):
    viewer.add_image(~PIXELS)  # no file has these pixels, so the project holds them
    ag.save_project(viewer, PATH)
    content = PATH.read_bytes()
    flipped = content[:60_000] + bytes([content[60_000] ^ 1]) + content[60_001:]
    for damaged in (b"", content[:-30], content[:60_000], flipped):
        PATH.write_bytes(damaged)
        with pytest.raises(ValueError, match=r"test\.aggregen is cut off or damaged"):
            ag.load_project(viewer, PATH)
    PATH.write_bytes(content)
    rewrite_manifest('"version":1', '"version":2')
    with pytest.raises(ValueError, match=r"format version 2.*Upgrade"):
        ag.load_project(viewer, PATH)
    assert len(viewer.layers) == 2


@pytest.mark.parametrize("node_type", ["instance", "function"])
def test_only_allowed_types_are_constructed_and_no_member_is_extracted(viewer, node_type):
    ag.save_project(viewer, PATH)
    node = {"type": node_type, "name": "os:mkdir", "class": "os:mkdir"}
    rewrite_manifest('"type":"instance","class":"Grid"', json.dumps(node)[1:-1])
    with pytest.warns(ag.IncompleteProjectWarning, match="'grid' .* 'os:mkdir' is not one"):
        assert load_layers()["cracks"].metadata == {}
    assert not list(Path().rglob("extracted"))
