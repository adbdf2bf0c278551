"""Layers of every type and the values in their metadata survive a save."""

import datetime
from pathlib import Path

import dask.array
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from napari.components import ViewerModel
from numpy.testing import assert_array_equal
from project_support import describe, describe_layer

import napari_aggregen as ag
from napari_aggregen.plugin.project.archive import open_archive, write_archive
from napari_aggregen.plugin.project.decoder import Decoder
from napari_aggregen.plugin.project.encoder import Encoder


def reopen(viewer):
    ag.save_project(viewer, "test.aggregen")
    ag.load_project(reopened := ViewerModel(), "test.aggregen")
    return reopened


def round_trip(value):
    path = Path("value.aggregen").absolute()
    encoder = Encoder([], path.parent)
    content = {"layers": [], "states": [encoder.encode(value)], "objects": encoder.objects}
    write_archive(path, content, encoder.buffers, False)
    with open_archive(path, False) as reader:
        return Decoder(reader).decode(reader.manifest["states"][0])


def test_every_layer_type_keeps_its_data_style_and_placement():
    viewer, rng = ViewerModel(), np.random.default_rng(0)
    volume = rng.integers(0, 900, (4, 12, 14)).astype(">u2")
    placement = {"scale": (2, 0.1, 0.3), "translate": (1, -5, 7), "rotate": 30, "units": "µm"}
    affine = np.eye(4) + np.diag([0, 0, 0.25], 1)
    viewer.add_image(volume, colormap="magma", contrast_limits=(5, 700), gamma=0.6, **placement)
    viewer.add_image(rng.random((12, 14, 3)), rgb=True, name="../a\n'b'", visible=False, units="µm")
    viewer.add_image([volume, volume[:, ::2, ::2]], colormap=["red", "blue"][0], units="µm")
    viewer.add_image(dask.array.from_array(volume) + 1, affine=affine, opacity=0.3, units="µm")
    features = pd.DataFrame({"index": [1, 7], "rock": pd.Categorical(["basalt", "granite"])})
    labels = viewer.add_labels(volume.astype(np.uint8) % 8, features=features, units="µm")
    labels.new_colormap(seed=3)
    labels.contour, labels.brush_size, labels.editable = 2, 4, False
    options = {"features": {"width": [0.1, 0.5]}, "text": "{width:.1f}", "units": "µm"}
    viewer.add_points([[1, 2], [3, 4]], face_color="width", symbol=["x", "star"], **options)
    outlines = [np.array([[0, 0], [4, 5]]), np.array([[0, 0], [3, 1], [1, 6]])]
    viewer.add_shapes(outlines, shape_type=["line", "polygon"], edge_color="width", **options)
    viewer.add_points(ndim=3, units="µm")
    viewer.add_surface((np.eye(3), np.array([[0, 1, 2]]), np.arange(3.0)), units="µm")
    viewer.add_vectors(rng.random((3, 2, 2)), edge_color="cyan", length=3, units="µm")
    viewer.add_tracks([[1, 0, 1, 1], [1, 1, 2, 2], [2, 2, 0, 0]], graph={2: [1]}, units="µm")
    viewer.layers.selection = {labels, viewer.layers[0]}
    viewer.dims.set_current_step(0, 3)
    viewer.scene.camera.center, viewer.scene.camera.zoom = (0, 3, 4), 11

    reopened = reopen(viewer)
    for actual, expected in zip(reopened.layers, viewer.layers, strict=True):
        assert describe_layer(actual) == describe_layer(expected)
    assert isinstance(reopened.layers[3].data, dask.array.Array)
    assert reopened.layers["Points"].face_color_mode == "colormap"
    assert {layer.name for layer in reopened.layers.selection} == {"volume", labels.name}
    assert describe([reopened.dims.point, reopened.scene.camera]) == describe(
        [viewer.dims.point, viewer.scene.camera]
    )


def test_painting_on_reopened_phases_reaches_the_stones_layer():
    phases = np.zeros((12, 12), np.uint8)
    phases[2:5, 2:5] = phases[7:10, 6:11] = ag.Phase.AGGREGATE
    viewer = ViewerModel()
    ag.Mesostructure.from_labels(phases, kind="phases", spacing=0.5).add_to(viewer)
    phases_layer, stones_layer = reopen(viewer).layers
    phases_layer.fill((3, 3), ag.Phase.PORE)
    structure = ag.Mesostructure.from_labels(stones_layer)
    assert np.bincount(structure.phases.ravel()).tolist() == [120, 15, 0, 9]
    assert (structure.spacing, structure.unit) == ((0.5, 0.5), "mm")


def test_unsupported_metadata_is_named_and_the_rest_is_saved():
    cycle = []
    cycle.append(cycle)
    viewer = ViewerModel()
    metadata = {"other plugin": {"worker": object()}, "cycle": cycle, "run": print, "dose": 3}
    viewer.add_image(np.eye(3), name="scan", metadata=metadata)
    with pytest.warns(ag.IncompleteProjectWarning) as records:
        reopened = reopen(viewer)
    for key in ("other plugin", "cycle", "run"):
        assert f"{key!r} of the metadata of 'scan' was not saved" in str(records[0].message)
    assert reopened.layers[0].metadata == {"dose": 3}


def test_tables_keep_their_dtypes_index_and_attributes():
    columns = {
        "text": ["a", None],
        "mixed": [1, "b"],
        "count": pd.array([1, None], "Int32"),
        "class": pd.Categorical(["rod", None], ["rod", "disc"], ordered=True),
        "time": pd.to_datetime(["2020-01-02", None]),
        "zoned": pd.to_datetime(["2020-01-02", None], utc=True),
        3: np.array([np.inf, np.nan], np.float32),
    }
    table = pd.DataFrame(columns).set_axis(pd.MultiIndex.from_tuples([("a", 1), ("b", 2)]))
    table.attrs["unit"] = "mm"
    for expected in (table, table.iloc[:0], table[[]], table[["text", "text"]]):
        pd.testing.assert_frame_equal(actual := round_trip(expected), expected, check_exact=True)
        assert actual.attrs == expected.attrs
    pd.testing.assert_series_equal(round_trip(table["count"]), table["count"])


SCALARS = st.one_of(
    *(st.none(), st.booleans(), st.integers(), st.floats(), st.text(), st.binary(), st.dates()),
    st.sampled_from([ag.Phase.PORE, np.float32(0.1), np.uint64(2**63), slice(1, None), 1j, pd.NA]),
    st.just(datetime.datetime(2020, 1, 2, 3, tzinfo=datetime.UTC)),
)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(
    st.recursive(
        SCALARS,
        lambda values: (
            st.lists(values)
            | st.tuples(values, values)
            | st.dictionaries(st.text() | st.tuples(st.integers()) | st.none(), values)
        ),
    )
)
def test_nested_values_are_equal(value):
    assert repr(round_trip(value)) == repr(value)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(
    st.data(), arrays.arrays(arrays.scalar_dtypes(), arrays.array_shapes(min_dims=0, min_side=0))
)
def test_arrays_and_their_views_are_equal(data, array):
    transposed = array.transpose(data.draw(st.permutations(range(array.ndim))))
    part = np.asarray(array[data.draw(arrays.basic_indices(array.shape))])
    actual = round_trip([transposed, array, part])
    for actual_array, expected in zip(actual, [transposed, array, part], strict=True):
        assert_array_equal(actual_array, expected, strict=True)
    assert np.shares_memory(actual[0], actual[1]) == bool(array.size)
