"""A segmenter file in each released format. It is never written again, and must always open."""

from pathlib import Path

import numpy as np
import torch

import napari_aggregen as ag
from napari_aggregen.segmentation.learned.color import convert_to_grey

PATH = Path(__file__).parent / "segmenter-format-1.safetensors"


def test_segmenter_format_1_reproduces_its_recorded_output():
    model = ag.load_model(PATH)
    with torch.no_grad():
        logits = model(torch.linspace(-3, 3, 4 * 8 * 8).view(1, 4, 8, 8))
    expected = [-1.833194, 2.190387, 2.242481, -1.479148, 0.896919, -2.471332]
    np.testing.assert_allclose(logits[0, :, 3, 4], expected, atol=1e-4)


def test_segmenter_format_1_keeps_its_input_settings():
    settings = ag.load_model(PATH).settings
    assert (settings.zoom, settings.polarity, settings.is_inverted) == (0.5, -0.75, True)
    assert settings.air_fraction == 0.25
    # r - 2 g + b / 2 + 3 r² - g b, of the channels less 0.5
    grey = convert_to_grey(np.array([[[255, 0, 255]]], np.uint8), True, settings.color_weights)
    assert grey.tolist() == [[2.75]]
