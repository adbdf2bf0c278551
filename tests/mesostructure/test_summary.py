import numpy as np
import pandas as pd
import pytest
from napari.components import ViewerModel
from support import create_cut_specimen, create_label_image, create_separated_balls

import napari_aggregen as ag

FRACTIONS = ["aggregate_fraction", "porosity"]


def create_ellipsoid_table(axes, unit="mm"):
    """Return the rows of ellipsoids with the given (length, width, thickness)."""
    axes = np.array(axes, float)
    volumes = np.pi / 6 * axes.prod(axis=1)
    etas = axes**2 / 20 / volumes[:, None] ** (2 / 3)
    columns = dict(zip(["eta_2_0_0", "eta_0_2_0", "eta_0_0_2"], etas.T, strict=True))
    columns |= dict.fromkeys(["eta_1_1_0", "eta_1_0_1", "eta_0_1_1"], 0.0)
    return pd.DataFrame({"volume": volumes, "thickness": axes[:, 2], "unit": unit} | columns)


@pytest.mark.parametrize(("unit", "factor"), [("mm", 1), ("µm", 1000), ("in", 1 / 25.4)])
def test_fineness_modulus_and_flakiness_match_sieving_by_hand(unit, factor):
    # The bar sieves of the fractions 8/10 and 16/20 are 5 and 10 mm. The 3 mm stone is discarded.
    axes = np.array([(12, 9, 4.9), (12, 9, 5.1), (20, 17, 9.9), (19, 18, 15), (3, 3, 1)])
    summary = ag.summarize_specimen(create_ellipsoid_table(axes * factor, unit))
    masses = axes.prod(axis=1)
    assert summary["flakiness_index"] == pytest.approx(100 * masses[[0, 2]].sum() / sum(masses[:4]))
    assert summary["fineness_modulus"] == pytest.approx(np.average([6, 6, 7, 7, 5], weights=masses))
    assert summary[[*FRACTIONS, "specific_surface"]].isna().all()
    assert summary.attrs["unit"] == unit


def test_uncalibrated_labels_give_no_guess():
    labels = create_label_image()
    summary = ag.summarize_specimen(labels)
    assert summary.index[summary.isna()].tolist() == ["porosity", "fineness_modulus"]
    assert summary["aggregate_fraction"] == pytest.approx(np.mean(labels > 0))
    assert summary["stone_count"] == 6
    grading = ag.sieve_table(ag.grading_curve(ag.measure(labels)))
    np.testing.assert_allclose(grading.passing(summary[["d50", "d90"]]), [0.5, 0.9])
    in_pixels = ag.summarize_specimen(create_ellipsoid_table([(12, 9, 4)], "px"))
    assert in_pixels[["fineness_modulus", "flakiness_index"]].isna().all()


@pytest.mark.parametrize("per_slice", [False, True])
def test_fractions_omit_the_air_for_every_input_type(per_slice):
    labels, phases = create_cut_specimen(3)
    phases[(phases == 0) & (np.arange(len(phases))[:, None, None] < 10)] = ag.Phase.PORE
    expected = np.bincount(phases.ravel())[[1, 3]] / np.count_nonzero(phases != 4)
    structure = ag.Mesostructure.from_labels(labels, phases, 0.5)
    structure.save("specimen.tif")
    options = {"per_slice": per_slice, "table": ag.measure(structure, per_slice=per_slice)}
    for source in (structure, ag.read_image("specimen.tif"), *structure.add_to(ViewerModel())):
        np.testing.assert_allclose(ag.summarize_specimen(source, **options)[FRACTIONS], expected)
    summary = ag.summarize_specimen(labels, phases=phases, spacing=0.5, **options)
    np.testing.assert_allclose(summary[FRACTIONS], expected)
    summary = ag.summarize_specimen(labels, specimen=phases != 4, spacing=0.5, **options)
    np.testing.assert_allclose(summary[FRACTIONS], [expected[0], np.nan])


def test_empty_margin_is_omitted_as_in_from_labels():
    labels = np.pad(create_label_image(4, 4, 10), 60)
    phases, table = ag.Mesostructure.from_labels(labels).phases, ag.measure(labels)
    fraction = ag.summarize_specimen(labels, table=table)["aggregate_fraction"]
    assert fraction == pytest.approx(np.mean(phases[phases != 4] == 1))
    full = ag.summarize_specimen(labels, table=table, specimen="full")["aggregate_fraction"]
    assert full == pytest.approx(np.mean(labels > 0))
    assert full < fraction / 2


def test_specific_surface_counts_no_cut_faces():
    labels, diameters = create_separated_balls(2)
    expected = 4 * diameters.sum() / (diameters**2).sum()
    periodic = ag.summarize_specimen(ag.Mesostructure.from_labels(labels, periodic=True))
    assert periodic["specific_surface"] == pytest.approx(expected, rel=0.015)
    assert periodic["stone_count"] == len(diameters)
    tiles = labels.reshape(4, 160, 4, 160).swapaxes(1, 2).reshape(16, 160, 160)
    summary = ag.summarize_specimen(tiles, per_slice=True, kind="labels")
    assert summary["specific_surface"] == pytest.approx(expected, rel=0.03)
    table = ag.measure(tiles, per_slice=True).merge(
        ag.measure_shape_indices(tiles, per_slice=True, indices="perimeter")
    )
    assert table["perimeter"].sum() / table["area"].sum() > 1.06 * expected
    actual = ag.summarize_specimen(tiles, per_slice=True, table=table)
    pd.testing.assert_series_equal(actual, summary)


@pytest.mark.parametrize("shape", [(8, 8), (8, 8, 8)])
def test_empty_image_has_no_sizes(shape):
    summary = ag.summarize_specimen(np.zeros(shape, int), spacing=1)
    assert summary.dropna().to_dict() == {"aggregate_fraction": 0, "stone_count": 0}
    assert ("flakiness_index" in summary) == (len(shape) == 3)


def test_invalid_arguments_raise():
    labels = create_label_image()
    with pytest.raises(ValueError, match="table is in px, but labels is in mm"):
        ag.summarize_specimen(labels, spacing=0.1, table=ag.measure(labels))
    with pytest.raises(ValueError, match="table has 3D stones"):
        ag.summarize_specimen(labels, table=create_ellipsoid_table([(3, 2, 1)]))
    with pytest.raises(ValueError, match="Omit spacing"):
        ag.summarize_specimen(ag.measure(labels), spacing=0.1)
    with pytest.raises(ValueError, match="Every pixel is outside"):
        ag.summarize_specimen(labels, specimen=labels < 0)


@pytest.mark.parametrize(("count", "pitch", "radius"), [(4, 60, 10), (6, 40, 10), (12, 80, 30)])
def test_border_of_a_regular_array_is_mortar(count, pitch, radius):
    y, x = np.mgrid[: count * pitch, : count * pitch] % pitch - pitch / 2 + 0.3
    mask = np.hypot(y, x) < radius
    assert ag.summarize_specimen(mask)["aggregate_fraction"] == pytest.approx(mask.mean())
