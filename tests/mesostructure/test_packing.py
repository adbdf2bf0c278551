import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial import KDTree
from support import create_label_image, create_label_volume

import napari_aggregen as ag

OPTIONS_2D = {"size": (60, 60), "spacing": 0.25, "fraction": 0.45, "grading": ag.fuller(1, 5)}
OPTIONS_3D = {"size": (32, 32, 32), "spacing": 0.5, "fraction": 0.25, "grading": ag.fuller(2, 8)}


def pack(table="crushed", defaults=OPTIONS_2D, **options):
    return ag.pack(table, **defaults | {"shapes": 6, "progress": False} | options)


def compute_min_gap(structure):
    """Compare all pairs of pixels of different stones, across the periodic faces too."""
    points, labels, shape = (
        np.argwhere(structure.labels),
        structure.labels[structure.labels > 0],
        structure.labels.shape,
    )
    periods = np.multiply(shape, np.where(structure.periodic, 1, 3))
    pairs = KDTree(points, boxsize=periods).query_pairs(5, p=np.inf, output_type="ndarray")
    first, second = pairs[labels[pairs[:, 0]] != labels[pairs[:, 1]]].T
    steps = np.abs(points[first] - points[second])
    steps = np.minimum(steps, periods - steps)
    return np.linalg.norm((steps - 1).clip(0) * structure.spacing, axis=1).min(initial=np.inf)


def iterate_unwrapped_stones(structure):
    for label, origin in enumerate(structure.origins, start=1):
        yield np.roll(structure.labels == label, -origin, range(len(origin)))


def compute_sieve_size(mask, spacing):
    axes = np.sqrt(np.linalg.eigvalsh(np.cov((np.argwhere(mask) * spacing).T, bias=True)))
    ball, size = (np.pi / 4, np.pi / 6)[mask.ndim - 2], mask.sum() * np.prod(spacing)
    return axes[-2] * (size / ball / axes.prod()) ** (1 / mask.ndim)


@settings(max_examples=25)
@given(
    st.sampled_from([(2, "box"), (2, "disc"), (3, "box"), (3, "cylinder")]),
    st.booleans(),
    st.floats(0, 2.5),
    st.sampled_from([1, 0.6]),
    st.integers(0, 1000),
)
def test_no_gap_is_violated(specimen, periodic, gap, last_spacing, seed):
    ndim, shape = specimen
    options = {"shape": shape, "periodic": periodic and shape != "disc", "gap": gap, "seed": seed}
    size, spacing = ((60, 60), (22, 24, 24))[ndim - 2], [1] * (ndim - 1) + [last_spacing]
    with warnings.catch_warnings(action="ignore", category=ag.TargetNotMetWarning):
        structure = pack(
            size=size, spacing=spacing, fraction=0.5 / ndim, grading=ag.fuller(3, 7), **options
        )
    actual_gap = compute_min_gap(structure)
    assert structure.report.stones > 5
    assert actual_gap > 0
    assert actual_gap >= gap - 1e-9
    if actual_gap < 4 * last_spacing:
        assert structure.report.smallest_gap == pytest.approx(actual_gap)


@pytest.mark.parametrize("periodic", [False, True])
@pytest.mark.parametrize(
    ("defaults", "stones"),
    [(OPTIONS_2D, create_label_image()), (OPTIONS_3D, create_label_volume())],
    ids=["2D", "3D"],
)
def test_fraction_and_grading_match_independent_measurement(defaults, stones, periodic):
    structure = pack(ag.measure(stones), defaults, gap=defaults["spacing"], periodic=periodic)
    masks = list(iterate_unwrapped_stones(structure))
    assert [ndimage.label(mask)[1] for mask in masks] == [1] * structure.report.stones
    sizes = np.array([compute_sieve_size(mask, structure.spacing) for mask in masks])
    pixels = np.array([mask.sum() for mask in masks])
    assert pixels.sum() / structure.labels.size == structure.report.fraction
    assert structure.report.fraction == pytest.approx(defaults["fraction"], abs=0.005)
    sieves = structure.report.grading["sieve_size"].to_numpy()
    passing = [pixels[sizes <= sieve].sum() / pixels.sum() for sieve in sieves]
    np.testing.assert_allclose(
        passing, (sieves**0.5 - sieves[0] ** 0.5) / np.ptp(sieves**0.5), atol=0.02
    )
    np.testing.assert_allclose(structure.report.grading["achieved"], passing, atol=1e-9)
    np.testing.assert_allclose(structure.particles["sieve_size"], sizes)
    assert structure.particles["wraps"].any() == periodic
    assert set(structure.particles["source"]) <= set(np.unique(stones))
    assert structure.report.met


def test_stones_keep_the_shapes_of_their_rows():
    table = ag.measure(create_label_image(), spacing=0.1, unit="mm")
    structure = pack(table, spacing=0.1, grading=ag.fuller(3, 7), fraction=0.4)
    sources = table.set_index("label").loc[structure.particles["source"]]
    for name, tolerance in {"elongation": 0.03, "triangularity": 0.03, "squareness": 0.06}.items():
        np.testing.assert_allclose(structure.particles[name], sources[name], atol=tolerance)


def test_gap_graded_curve_has_no_stones_in_its_gap():
    sizes = pack(spacing=0.1, grading={1.5: 0, 2: 40, 4: 40, 6: 100}).particles["sieve_size"]
    assert not sizes.between(2.3, 3.7).any()


def test_grading_and_unit_default_to_those_of_table():
    table = ag.measure(create_label_image(5, 6), spacing=0.01, unit="cm")
    structure = ag.pack(table, (8, 8), 0.01, 0.3)
    assert structure.unit == "cm"
    assert structure.particles["sieve_size"].mean() == pytest.approx(
        table["sieve_size"].mean(), rel=0.05
    )


@pytest.mark.parametrize(
    ("defaults", "shape"),
    [(OPTIONS_2D, "box"), (OPTIONS_2D, "disc"), (OPTIONS_3D, "box"), (OPTIONS_3D, "cylinder")],
)
def test_cover_is_kept_at_every_wall(defaults, shape):
    fraction, side = defaults["fraction"] * 0.8, defaults["size"][0]
    structure = pack(defaults=defaults, shape=shape, cover=1.2, fraction=fraction)
    offsets = (
        np.abs((np.argwhere(structure.labels) + 0.5) * structure.spacing - side / 2)
        + structure.spacing[0] / 2
    )
    max_offset = (
        offsets.max() if shape == "box" else max(offsets.max(), np.hypot(*offsets.T[-2:]).max())
    )
    assert 1.2 <= side / 2 - max_offset < 1.2 + structure.spacing[0]
    specimen = structure.phases != ag.Phase.OUTSIDE
    assert specimen.mean() == pytest.approx(1 if shape == "box" else np.pi / 4, abs=0.01)
    assert (structure.labels > 0)[specimen].mean() == pytest.approx(fraction, abs=0.005)


def test_orientation_is_uniform_or_as_preferred():
    def compute_alignment(angle, **options):
        angles = pack("flaky", fraction=0.3, **options).particles["orientation"]
        return np.cos(2 * np.radians(angles - angle)).mean()

    assert abs(compute_alignment(30)) < 0.15
    assert compute_alignment(30, orientation=30, spread=0) > 0.99
    assert compute_alignment(-60, orientation=-60, spread=20) == pytest.approx(
        np.exp(-2 * 0.349**2), abs=0.06
    )
    particles = pack("flaky", OPTIONS_3D, fraction=0.15, orientation=40, spread=0).particles
    assert particles["azimuth"].median() == pytest.approx(40, abs=2)
    assert (particles["eta_0_0_2"] < particles[["eta_2_0_0", "eta_0_2_0"]].min(axis=1)).all()


@pytest.mark.parametrize("defaults", [OPTIONS_2D, OPTIONS_3D], ids=["2D", "3D"])
def test_itz_and_pores_replace_only_mortar(defaults):
    itz = 2 * defaults["spacing"]
    structure = pack(defaults=defaults, periodic=True, itz=itz, porosity=0.02)
    np.testing.assert_array_equal(structure.labels, pack(defaults=defaults, periodic=True).labels)
    np.testing.assert_array_equal(structure.phases == ag.Phase.AGGREGATE, structure.labels > 0)
    distance = ndimage.distance_transform_edt(
        np.pad(structure.labels == 0, 3, "wrap"), structure.spacing
    )
    distance, pores = distance[(slice(3, -3),) * distance.ndim], structure.phases == ag.Phase.PORE
    np.testing.assert_array_equal(
        structure.phases == ag.Phase.ITZ, (distance > 0) & (distance <= itz) & ~pores
    )
    assert pores.mean() == structure.report.porosity == pytest.approx(0.02, abs=0.001)


def test_unreachable_fraction_keeps_grading_and_warns():
    with pytest.warns(ag.TargetNotMetWarning, match="TARGET NOT MET.*were not placed"):
        structure = pack(size=(40, 40), fraction=0.95, gap=0.25, periodic=True)
    assert 0.5 < structure.report.fraction < 0.8
    assert structure.report.not_placed > 20
    assert structure.report.grading_error < 0.03
    assert repr(structure.report).startswith("TARGET NOT MET")


def test_search_budget_exceeds_random_jamming_limit():
    assert pack(size=(40, 40), spacing=0.1, fraction=0.72, periodic=True).report.met


def test_zero_fraction_gives_only_mortar():
    structure = pack(fraction=0)
    assert not structure.phases.any()
    assert structure.report.met
    assert structure.particles.empty


def test_seed_determines_pack_and_table_is_unchanged():
    table = ag.measure(create_label_image())
    original = table.copy()
    first, repeated, other = (pack(table, seed=seed).labels for seed in (1, 1, 2))
    assert (first == repeated).all()
    assert (first != other).any()
    pd.testing.assert_frame_equal(table, original)


def test_progress_can_cancel():
    def cancel(done, total):
        if total == 1000 and done > 100:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        pack(progress=cancel)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"grading": ag.fuller(0.25, 5)}, "under 2 pixels across. Use a spacing of 0.125"),
        ({"grading": ag.fuller(2, 64)}, "larger than the domain"),
        ({"cover": 29}, "larger than the domain"),
        ({"itz": 20}, "itz=20 exceeds the limit"),
        ({"fraction": 60}, "give 0.6"),
        ({"fraction": 0.9, "porosity": 0.2}, "more than 1"),
        ({"porosity": 0.1, "pore_sizes": (0.1, 1)}, "pore_sizes must be from 0.5"),
        ({"grading": {2: 0, 4: 60, 8: 50}}, "not monotonic"),
        ({"gap": -1}, "gap"),
        ({"gap": 20}, "limit of 50 pixels"),
        ({"size": (1e6, 1e6)}, "exceeds the limit"),
        ({"size": (5000, 5000)}, "stones, which exceeds the limit"),
        ({"size": 60}, "two or three lengths"),
        ({"shape": "cylinder"}, "shape must be 'box' or 'disc' in 2D"),
        ({"shape": "disc", "periodic": True}, "cannot be periodic"),
        ({"orientation": "flat"}, "angle in degrees"),
        ({"table": "gravel"}, "no preset"),
        (
            {"defaults": OPTIONS_3D, "grading": ag.fuller(2, 6).section()},
            "grading is of 2D sections",
        ),
    ],
)
def test_pack_rejects_invalid_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        pack(**options)


def test_table_and_grading_must_match_dimension():
    sections = ag.measure(create_label_image(), spacing=0.1, unit="mm")
    with pytest.raises(ValueError, match=r"holds 2D stones, but the pack is 3D.*unfold_sections"):
        pack(sections, OPTIONS_3D)
    with pytest.raises(ValueError, match="grading is of 2D sections"):
        pack(defaults=OPTIONS_3D, grading=ag.grading_curve(sections))
    with pytest.raises(ValueError, match="no stones"):
        pack(sections.iloc[:0])


@pytest.mark.parametrize(
    ("size", "spacing", "fraction"),
    [((100, 100), 0.25, 0.4), ((50, 50), 0.5, 0.3), ((30, 30, 30), (1, 0.5, 0.5), 0.2)],
)
def test_monodisperse_pack_meets_target(size, spacing, fraction):
    structure = pack(size=size, spacing=spacing, fraction=fraction, grading=ag.fuller(7.9, 8))
    sizes = [
        compute_sieve_size(mask, structure.spacing) for mask in iterate_unwrapped_stones(structure)
    ]
    assert 7.9 < min(sizes) <= max(sizes) <= 8
    assert (structure.labels > 0).mean() == pytest.approx(fraction, abs=0.005)
    assert structure.report.met


@pytest.mark.parametrize(("stone_count", "overshoots"), [(2.7, True), (3.3, False)])
def test_fraction_between_stone_counts_advises_larger_size(stone_count, overshoots):
    table = ag.measure(np.hypot(*np.indices((50, 50)) - 24.5) < 20)
    fraction = stone_count * np.pi * 4**2 / 30**2
    with pytest.warns(ag.TargetNotMetWarning, match="Use a larger size"):
        structure = pack(table, size=(30, 30), fraction=fraction, grading=ag.fuller(7.9, 8))
    assert (structure.report.fraction > fraction) == overshoots
    assert "Lower" not in structure.report.shortfalls()


@pytest.mark.parametrize(("itz", "expected"), [(0.05, 0.05), (0.22, 0.22), (0.25, 0)])
def test_itz_below_max_spacing_becomes_interface_thickness(itz, expected):
    structure = pack(size=(30, 30), spacing=(0.25, 0.2), grading=ag.fuller(1, 3), itz=itz)
    assert structure.interface_thickness == expected
    assert (structure.phases == ag.Phase.ITZ).any() == (not expected)


@pytest.mark.parametrize("min_size", [0.6, 1.2])
def test_pores_that_do_not_fit_are_replaced_by_smaller_ones(min_size):
    options = {"grading": ag.fuller(1, 4), "porosity": 0.03, "pore_sizes": (min_size, 8)}
    structure = ag.pack("crushed", (40, 40), 0.2, 0.45, shapes=8, progress=False, **options)
    assert (structure.phases == ag.Phase.PORE).mean() == pytest.approx(0.03, abs=0.002)
