"""A released format: the store is never written again, and must always open."""

from pathlib import Path

import numpy as np

import napari_aggregen as ag


def test_segmentation_format_1():
    path = Path(__file__).with_name("segmentation-format-1.zarr")
    scan = ag.read_image(path)
    assert (scan.shape, scan.spacing, scan.unit) == ((5, 7, 25), (50, 40, 30), "µm")
    assert ag.measure(scan)["touches_border"].tolist() == [True, False, False]
    phases = ag.read_image(path, dataset="phases").data
    assert np.bincount(phases.ravel()).tolist() == [696, 108, 0, 1, 70]
