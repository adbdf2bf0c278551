"""Layers given to `measure`, the layers that `add_to` makes, and their arrangement."""

import numpy as np
import pandas as pd
import pytest
from mesh_support import create_balls
from napari.components import ViewerModel
from napari.layers import Image, Labels, Points
from support import compute_mean_label_iou, create_label_image

import napari_aggregen as ag
from napari_aggregen._core.layer_grid import assign_layer_grid
from napari_aggregen.plugin.layers.arrangement import insert_layer, place_beside_layers

ROTATED = {"scale": (0.2, 0.1), "translate": (30, -5), "rotate": 25, "units": "mm"}
AFFINE = {
    "scale": (0.1, 0.05),
    "translate": (3, 1),
    "affine": [[0, 2, 7], [-2, 0, 9], [0, 0, 1]],
    "units": "mm",
}


def compute_world_centroid(layer, label):
    return layer.data_to_world(np.argwhere(layer.data == label).mean(axis=0))


@pytest.mark.parametrize("options", [ROTATED, AFFINE, {"scale": (-0.2, 0.1), "units": "mm"}])
@pytest.mark.parametrize("spacing", [None, 0.04])
def test_values_are_physical_and_result_is_aligned_with_source(options, spacing):
    viewer = ViewerModel()
    source = viewer.add_labels(create_label_image(), **options)
    table = ag.measure(source)
    pd.testing.assert_frame_equal(
        table, ag.measure(create_label_image(), spacing=(0.2, 0.1), unit="mm")
    )
    result = ag.generate(
        ag.edit(table[table["label"] > 1], elongation=1.5), spacing=spacing
    ).add_to(viewer)
    assert result.units == source.units
    assert result.features["index"].tolist() == [2, 3, 4, 5, 6]
    for label in (2, 6):
        np.testing.assert_allclose(
            compute_world_centroid(result, label), compute_world_centroid(source, label), atol=0.03
        )


def test_units_are_converted():
    layer = Labels(create_label_image(), scale=(200, 0.1), units=("um", "mm"))
    assert ag.measure(layer).loc[0, ["spacing_y", "spacing_x", "unit"]].tolist() == [0.2, 0.1, "mm"]
    assert ag.measure(layer, unit="um")["spacing_x"][0] == pytest.approx(100)


def test_multiscale_layer_is_measured_at_its_finest_level():
    layer = Labels([create_label_image(), create_label_image()[::2, ::2]], multiscale=True)
    pd.testing.assert_frame_equal(ag.measure(layer), ag.measure(create_label_image()))


def test_mask_in_an_image_layer_is_measured():
    assert len(ag.measure(Image((create_label_image() > 0).astype(np.uint8) * 255))) == 6


@pytest.mark.parametrize(("unit", "expected_unit"), [("mm", "millimeter"), ("my voxels", "pixel")])
def test_spacing_of_an_array_becomes_the_layer_scale(unit, expected_unit):
    layer = ag.generate(ag.measure(create_label_image(), spacing=0.5, unit=unit)).add_to(
        ViewerModel()
    )
    assert (list(layer.scale), str(layer.units[0])) == ([0.5, 0.5], expected_unit)
    assert compute_mean_label_iou(create_label_image(), layer.data) > 0.98


def test_gallery_is_placed_beside_its_source():
    viewer = ViewerModel()
    source = viewer.add_labels(create_label_image(), scale=(0.1, 0.1), translate=(0, 50))
    gallery = ag.generate(ag.measure(source)).add_to(viewer, gallery=True)
    assert gallery.extent.world[0, 1] > source.extent.world[1, 1]


@pytest.mark.parametrize(
    ("create_layer", "message"),
    [
        (lambda: Labels(create_label_image(), shear=[0.5]), "sheared"),
        (lambda: Labels(np.zeros((2, 4, 5, 6), int)), "2D or 3D"),
        (lambda: Points([[1, 2]]), "holds no pixels"),
    ],
)
def test_unsupported_layers_are_rejected(create_layer, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ag.measure(create_layer())


@pytest.mark.parametrize("options", [ROTATED, AFFINE, {"scale": (90, 90), "units": "um"}])
def test_place_beside_layers_shifts_a_group_along_x_only(options):
    viewer = ViewerModel()
    other = viewer.add_labels(
        create_label_image(), scale=(0.1, 0.1), translate=(0, 100), units="mm"
    )
    group = [
        viewer.add_labels(data, **options)
        for data in (create_label_image(), create_label_image()[:50, :50])
    ]
    previous = np.array([layer.data_to_world((0, 0)) for layer in group])
    place_beside_layers(viewer, group)
    shifts = [layer.data_to_world((0, 0)) for layer in group] - previous
    np.testing.assert_allclose(shifts, [[0, shifts[0, 1]]] * 2, atol=1e-6)
    start = group[0].extent.world[0, 1] * (1 * group[0].units[1]).to("mm").magnitude
    assert 0 < start - other.extent.world[1, 1] < 2


def test_place_beside_layers_converts_lengths_to_the_pixels_of_the_other_layers():
    viewer = ViewerModel()
    other = viewer.add_labels(create_label_image(), scale=(2, 2))
    assign_layer_grid(other, (0, 1), ag.Grid((100, 100), "µm"))
    layer = Labels(create_label_image(), scale=(0.5, 0.5), units="mm")
    expected = ag.measure(layer)
    place_beside_layers(viewer, [layer])
    assert list(viewer.layers) == [other, layer]
    assert layer.units == other.units
    np.testing.assert_allclose(layer.scale, (10, 10))
    pd.testing.assert_frame_equal(ag.measure(layer), expected)


def test_insert_layer_emits_no_selection_event():
    viewer, events = ViewerModel(), []
    selected = viewer.add_labels(create_label_image())
    viewer.layers.selection.events.active.connect(events.append)
    insert_layer(viewer, Labels(create_label_image()))
    assert (len(viewer.layers), viewer.layers.selection.active, events) == (2, selected, [])
    assert viewer.add_labels(create_label_image()) is viewer.layers.selection.active


def test_status_of_labels_with_features_in_3d_before_a_mouse_event(driver):
    phases, _ = create_balls(3).add_to(driver.viewer)
    driver.viewer.dims.ndisplay = 3
    status = phases.get_status(
        (5, 1, 1),
        view_direction=driver.viewer.cursor._view_direction,
        dims_displayed=[0, 1, 2],
        world=True,
    )
    assert "phase: AGGREGATE" in status["coordinates"]
