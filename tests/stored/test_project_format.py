"""A released format: the project is never written again, and must always open."""

from pathlib import Path

import numpy as np
import pytest
from napari.components import ViewerModel

import napari_aggregen as ag
from napari_aggregen.plugin.state.model_registry import get_model_registry


def test_project_format_1():
    viewer = ViewerModel()
    project = ag.load_project(viewer, Path(__file__).with_name("project-format-1.aggregen"))
    model = ag.load_model(get_model_registry().paths["mine"])
    get_model_registry.cache_clear()
    assert model.architecture == "field"
    scan, stones, pack = (
        viewer.layers[name] for name in ("project-scan", "project-scan stones", "pack stones")
    )
    assert (scan.data.shape, scan.scale.tolist()) == ((144, 144), [0.5, 0.5])
    assert scan.data[stones.data > 0].mean() > 160
    assert "ag.separate(" in stones.metadata["call"]
    assert viewer.layers["cracks"].features["width"].tolist() == [0.1, 0.3]
    assert viewer.scene.camera.zoom == 7.5

    results, structure = project.results, pack.metadata["mesostructure"]
    areas = 0.25 * np.bincount(stones.data.ravel())[1:]
    assert results["table"]["area"].tolist() == pytest.approx(areas)
    assert structure.report.fraction == pytest.approx((pack.data > 0).mean())
    assert results["mesh"].volumes.sum() == pytest.approx(32 * 32)
    for name, quantity in (("elasticity", "youngs_modulus"), ("diffusion", "diffusivity")):
        lower, upper = results[name].bounds
        assert 0.9 * lower <= getattr(results[name], quantity) <= upper
    assert results["study"].table["factor"].unique().tolist() == [1, 2]
    assert results["comparison"].stone_counts[0] == results["unfolding"].section_count == 81
