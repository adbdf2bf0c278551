"""Which stones of a mesostructure have `touches_border`, along every route to a table."""

import numpy as np
import pytest
from napari.components import ViewerModel
from support import create_cut_specimen, list_cut_labels, list_flagged_labels

import napari_aggregen as ag
from napari_aggregen import Phase
from napari_aggregen.training.dataset import MIN_STONE_PIXELS, read_sources

from_labels = ag.Mesostructure.from_labels
ROUND_PACKS = pytest.mark.parametrize("structure", ["disc", "cylinder"], indirect=True)


def measure_flagged(source, **options):
    return list_flagged_labels(ag.measure(source, order=2, progress=False, **options))


def assert_flagged_everywhere(structure, expected, path):
    structure.save(path, progress=False)
    layers, reread = structure.add_to(ViewerModel()), ag.read_mesostructure(path)
    rebuilt = from_labels(structure), from_labels(layers[1]), from_labels(ag.read_image(path))
    for source in (structure, *layers, layers[1].data, reread, ag.read_image(path), *rebuilt):
        assert measure_flagged(source) == expected
    assert list_flagged_labels(rebuilt[0].particles) == expected


@pytest.mark.parametrize(("ndim", "seed"), [(2, 0), (2, 2), (3, 1)])
def test_stones_at_outside_are_flagged(ndim, seed, tmp_path):
    structure = from_labels(*create_cut_specimen(ndim, seed))
    expected = list_cut_labels(structure.labels, structure.phases == Phase.OUTSIDE)
    assert 0 < len(expected) < len(structure.sources)
    assert_flagged_everywhere(structure, expected, tmp_path / "core.tif")


@ROUND_PACKS
def test_packed_stones_are_never_flagged(structure, tmp_path):
    assert list_cut_labels(structure.labels, structure.phases == Phase.OUTSIDE)
    assert_flagged_everywhere(structure, [], tmp_path / "pack.tif")
    assert measure_flagged(from_labels(structure.labels, structure.phases)) == []


@ROUND_PACKS
def test_cut_through_pack_flags_only_stones_at_cut(structure, tmp_path):
    phases, stones = structure.add_to(ViewerModel())
    is_cut = structure.phases != Phase.OUTSIDE
    is_cut[..., : is_cut.shape[-1] // 2] = False
    phases.data_setitem(np.nonzero(is_cut), int(Phase.OUTSIDE))
    assert measure_flagged(stones) == list_cut_labels(structure.labels, is_cut)
    half = from_labels(phases)
    expected = list_cut_labels(half.labels, is_cut)
    assert measure_flagged(phases) == expected != []
    assert_flagged_everywhere(half, expected, tmp_path / "half.tif")
    phases.undo()
    assert measure_flagged(stones) == []


def test_estimated_hull_flags_no_stones_until_specimen_is_given(tmp_path):
    labels, phases = (
        np.pad(image, 40, constant_values=value)
        for image, value in zip(create_cut_specimen(2), (0, 4), strict=True)
    )
    for specimen in ("auto", "hull"):
        hull = from_labels(labels, specimen=specimen)
        assert (hull.phases == Phase.OUTSIDE).any()
        assert_flagged_everywhere(hull, [], tmp_path / "hull.tif")
    expected = list_cut_labels(hull.labels, phases == 4)
    assert measure_flagged(from_labels(hull, specimen=phases != 4)) == expected
    assert measure_flagged(from_labels(hull, phases)) == expected


@pytest.mark.parametrize(("ndim", "stone_ndim"), [(2, 2), (3, 2), (3, 3)])
def test_training_reads_only_unflagged_stones(ndim, stone_ndim):
    structure = from_labels(*create_cut_specimen(ndim))
    table = ag.measure(structure, per_slice=ndim > stone_ndim).query("pieces == 1")
    sizes = table["area" if stone_ndim == 2 else "volume"]
    expected = sizes[~table["touches_border"] & (sizes >= MIN_STONE_PIXELS)].tolist()
    for source in (structure, *structure.add_to(ViewerModel())):
        parts = read_sources([source], None, None, "auto", stone_ndim, lambda count: None)
        assert [area for part in parts for area in part.area] == expected != []


def test_generated_table_keeps_flags():
    table = ag.measure(from_labels(*create_cut_specimen(2))).nlargest(20, "area")
    table = table.drop_duplicates("touches_border")
    generated = ag.generate(table, progress=False).table
    assert len(table) == 2
    assert generated["touches_border"].equals(table["touches_border"])
