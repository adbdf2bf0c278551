"""Released formats: the files are never written again, and must always open."""

from pathlib import Path

import numpy as np

import napari_aggregen as ag


def test_labels_format_2():
    scan = ag.read_image(Path(__file__).with_name("labels-format-2.aggregen.tif"))
    assert (scan.shape, scan.spacing, scan.unit) == ((5, 7, 25), (50, 40, 30), "µm")
    assert np.flatnonzero(scan.outside.read().any(axis=(0, 1))).tolist() == [0, 1]
    assert ag.measure(scan)["touches_border"].tolist() == [True, False, False]


def test_mesostructure_format_3():
    structure = ag.read_mesostructure(Path(__file__).with_name("mesostructure-format-3.tif"))
    assert np.bincount(structure.phases.ravel()).tolist() == [627, 108, 0, 0, 140]
    assert np.flatnonzero(structure.wall_mask.any(axis=(0, 1))).tolist() == [23, 24]
    assert structure.particles["touches_border"].tolist() == [True, False, False]
