"""The pores of foam concrete are not stones."""

import numpy as np
import pytest
from scipy import ndimage
from support import compute_iou, create_label_image, create_stone_mask

import napari_aggregen as ag
from napari_aggregen.plugin.jobs.calls import Call
from napari_aggregen.plugin.separate.tasks import compute_labels
from napari_aggregen.segmentation.learned.foam import FoamDecision, detect_foam

SIDE = 160


def render_scan(dark_bodies, stones=False, air_margin=0, dark_value=15):
    grey = np.where(dark_bodies, dark_value, np.where(stones, 175.0, 130.0))
    grey = ndimage.gaussian_filter(np.pad(grey, air_margin, constant_values=15), 0.8)
    return np.random.default_rng(0).normal(grey, 5)


def create_pores(stones=False, porosity=0.3, gap=1.5, aspect_ratio=1, seed=0):
    """Return the mask of random pores. With a negative `gap`, they overlap."""
    rng, (y, x) = np.random.default_rng(seed), np.indices((SIDE, SIDE))
    pores = np.zeros((SIDE, SIDE), bool)
    while pores.mean() < porosity:
        radius, (row, column) = rng.uniform(3, 9), rng.uniform(0, SIDE, 2)
        distances = np.hypot((y - row) * aspect_ratio, x - column)
        if not (pores | stones)[distances < radius + gap].any():
            pores |= distances < radius
    return pores


def create_irregular_pores(porosity=0.25):
    field = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(SIDE, SIDE)), 3)
    return field < np.quantile(field, porosity)


def test_foam_in_air_gives_only_its_stones():
    stones = np.zeros((SIDE, SIDE), bool)
    stones[10:73, 10:73], stones[80:143, 80:143] = (create_stone_mask(i, 18) for i in (0, 1))
    pores = create_pores(stones)
    labels = ag.separate(render_scan(pores, stones, air_margin=16))
    assert np.count_nonzero(np.bincount(labels[labels > 0]) > 50) == 2
    assert compute_iou(labels > 0, np.pad(stones, 16)) > 0.9
    phases = ag.Mesostructure.from_labels(labels).phases
    assert compute_iou(phases == ag.Phase.PORE, np.pad(pores, 16)) > 0.8


def test_foam_without_air_has_no_stones_and_the_stated_remedy_reverses_that():
    pores = create_pores()
    with pytest.warns(ag.UncertainSegmentationWarning, match='round.*set stones to "dark"'):
        assert not ag.separate(render_scan(pores)).any()
    assert compute_iou(ag.separate(render_scan(pores), stones="dark") > 0, pores) > 0.8


def test_elliptical_pores_without_air_are_pores():
    pores = create_pores(aspect_ratio=1.5)
    with pytest.warns(ag.UncertainSegmentationWarning, match="classified as pores"):
        structure = ag.segment_scan(render_scan(pores), progress=False)
    assert not structure.labels.any()


def test_irregular_bodies_without_air_are_reported_and_the_stated_remedy_makes_them_pores():
    scan = render_scan(create_irregular_pores())
    with pytest.warns(ag.UncertainSegmentationWarning, match='no air.*Set stones to "bright"'):
        ag.segment_scan(scan, progress=False)
    assert not ag.segment_scan(scan, stones="bright", progress=False).labels.any()


@pytest.mark.parametrize(
    "create_mask",
    [
        lambda: create_irregular_pores(0.45),
        lambda: create_pores(porosity=0.5, gap=-4, aspect_ratio=1.4),
    ],
    ids=["bicontinuous", "merged"],
)
def test_connected_pores_without_air_are_reported(create_mask):
    assert "dark bodies" in detect_foam(render_scan(create_mask()), np.ones(2), None).ambiguity


def test_angular_black_stones_are_not_pores():
    scan = render_scan(create_label_image(6, 6, radius=12) > 0)
    assert detect_foam(scan, np.ones(2), None).pore_rule is None
    assert detect_foam(scan, np.ones(2), bright=False) == FoamDecision()


def test_widget_reports_ambiguous_pores():
    scan = render_scan(create_irregular_pores(), air_margin=16)
    message = compute_labels(Call("separate", scan), lambda *_: None)[2]
    assert 'not round, so they can be pores or stones. Set stones to "bright"' in message
    assert detect_foam(scan, np.ones(2), bright=True).pore_rule


@pytest.mark.parametrize("seed", range(6))
def test_detection_is_invariant_to_grey_scale_sign_and_pixel_aspect_ratio(seed):
    rng, pores = np.random.default_rng(seed), create_pores(gap=(1.5, -2)[seed % 2], seed=seed)
    scale, offset = rng.choice([-1, 1]) * 10 ** rng.uniform(-3, 3), rng.uniform(-500, 500)
    row_step = 1 + seed % 3 // 2
    plane = scale * (render_scan(pores, air_margin=16)[::row_step] + offset)
    decision = detect_foam(plane, np.array([row_step, 1.0]), None)
    assert not decision.ambiguity
    assert decision.pore_rule.is_inverted == (scale < 0)
    assert decision.pore_rule.threshold / scale - offset == pytest.approx((15 + 130) / 2, abs=10)


@pytest.mark.parametrize(
    "plane",
    [
        render_scan(create_pores(), air_margin=16, dark_value=60),
        255 - render_scan(create_pores()),
    ],
    ids=["balls that are brighter than air", "bright balls"],
)
def test_stones_are_not_foam(plane):
    assert detect_foam(plane, np.ones(2), None) == FoamDecision()
