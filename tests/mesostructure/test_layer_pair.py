import numpy as np
import pytest
from napari.components import ViewerModel
from support import create_label_image, create_label_volume

import napari_aggregen as ag
from napari_aggregen import Phase
from napari_aggregen._core.scan import read_layer_scan
from napari_aggregen.mesostructure.structure import as_mesostructure

from_labels = ag.Mesostructure.from_labels
ONE_PACK = pytest.mark.parametrize("structure", ["2D"], indirect=True)


@pytest.fixture
def viewer():
    return ViewerModel()


def paint_pixels(layer, mask, value):
    layer.data_setitem(np.nonzero(mask), int(value))


def test_unchanged_layers_give_original_object(structure, viewer):
    for layer in structure.add_to(viewer):
        layer.translate = np.full(layer.ndim, 7)
        assert as_mesostructure(layer) is as_mesostructure(layer, viewer.layers) is structure


def test_painting_on_stones_layer_updates_phases(structure, viewer):
    phases, stones = structure.add_to(viewer)
    is_erased, is_new = structure.labels == 2, structure.phases == Phase.PORE
    paint_pixels(stones, is_erased, 0)
    paint_pixels(stones, is_new, 999)
    expected = np.select([is_erased, is_new], [0, 1], structure.phases.astype(int))
    for actual in (as_mesostructure(phases), from_labels(stones), from_labels(stones, phases)):
        np.testing.assert_array_equal(actual.phases, expected)
        np.testing.assert_array_equal(np.r_[0, actual.sources][actual.labels], stones.data)
        assert (actual.report, actual.domain) == (None, structure.domain)
    stones.undo()
    stones.undo()
    assert as_mesostructure(stones) is structure


@ONE_PACK
@pytest.mark.parametrize("phase", list(Phase))
def test_painting_on_phases_layer_updates_stones(structure, viewer, phase):
    phases, stones = structure.add_to(viewer)
    is_painted = np.zeros(structure.labels.shape, bool)
    is_painted[40:70] = True
    paint_pixels(phases, is_painted, phase)
    actual = as_mesostructure(stones)
    np.testing.assert_array_equal(actual.phases, phases.data)
    np.testing.assert_array_equal(actual.labels > 0, phases.data == Phase.AGGREGATE)
    expected = np.where(is_painted & (phase != Phase.AGGREGATE), 0, structure.labels)
    np.testing.assert_array_equal(np.r_[0, actual.sources][actual.labels], expected)


def test_replaced_data_keeps_original_ids_and_interface(viewer):
    image = create_label_image().astype(np.int64) * 10**12
    phases, stones = from_labels(image, spacing=0.1, itz=0.05).add_to(viewer)
    stones.data = np.where(stones.data == 1, 0, stones.data)
    actual = as_mesostructure(phases, viewer.layers)
    assert actual.sources.tolist() == np.unique(image)[2:].tolist()
    assert actual.interface_thickness == 0.05


@ONE_PACK
def test_rescaled_layer_changes_spacing_and_invalid_phase_is_rejected(structure, viewer):
    phases, stones = structure.add_to(viewer)
    stones.scale = (0.5, 0.5)
    assert as_mesostructure(stones).spacing == (0.5, 0.5)
    paint_pixels(phases, structure.labels == 1, 9)
    with pytest.raises(ValueError, match=r"phases layer .* values 9"):
        as_mesostructure(stones)


@pytest.mark.parametrize("options", [{}, {"spacing": 0.09, "unit": "mm"}])
def test_layers_lie_on_source_layer(viewer, options):
    source = viewer.add_labels(
        create_label_image(), scale=(2, 3), translate=(5, -8), rotate=30, units="mm"
    )
    structure = from_labels(source, **options)
    structure.save("structure.tif")
    field = viewer.add_image(np.zeros(create_label_image().shape), **structure.get_layer_options())
    layers = [*structure.add_to(viewer), *ag.read_mesostructure("structure.tif").add_to(viewer)]
    for layer in (field, *layers):
        for index in ((0, 0), (17, 40)):
            np.testing.assert_allclose(layer.data_to_world(index), source.data_to_world(index))
    assert as_mesostructure(layers[1]) is structure
    assert ag.measure(layers[1])["area"].tolist() == pytest.approx(structure.particles["area"])


def test_slice_of_volume_is_added_in_its_plane_and_can_be_painted(viewer):
    volume = create_label_volume()
    source, row = viewer.add_labels(volume, scale=(1, 2, 3), units="mm"), volume.shape[1] // 4
    structure = from_labels(read_layer_scan(source, (2, 0), (0, row, 0)))
    phases, stones = structure.add_to(viewer)
    np.testing.assert_array_equal(stones.data[:, 0], volume[:, row])
    np.testing.assert_allclose(stones.data_to_world((4, 0, 5)), source.data_to_world((4, row, 5)))
    paint_pixels(stones, stones.data == 1, 0)
    actual = as_mesostructure(phases)
    np.testing.assert_array_equal(actual.labels, structure.labels == 2)
    assert actual.spacing == (3, 1)


def test_only_a_pack_is_named_pack(structure):
    for source, name in ((structure, "pack"), (from_labels(create_label_image()), "scan")):
        actual = [options["name"] for _, options, _ in source.layer_data()]
        assert actual == [f"{name} phases", f"{name} stones"]


def test_outside_of_a_cylinder_is_transparent(viewer):
    options = {"grading": ag.fuller(3, 4), "shapes": 2, "progress": False}
    phases, _ = ag.pack("crushed", (12,) * 3, 1, 0.1, shape="cylinder", **options).add_to(viewer)
    assert [phases.get_color(int(phase))[3] for phase in (Phase.OUTSIDE, Phase.PORE)] == [0, 1]
