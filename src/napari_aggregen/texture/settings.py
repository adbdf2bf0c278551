"""Defaults and limits. This module does not import torch, so that the widget can use it."""

ITERATIONS = {"fast": 100, "paper": 1600, "texture": 10}
CONTENT_WEIGHT, STYLE_WEIGHT = 1e-3, 5e5
COLOR_WEIGHTS = {"fast": 10.0, "paper": 100.0}
"""Applied within a mask and run to convergence, the paper's weight would erase the drawing."""
PAPER_SIDE = 224
VARIANTS = "global", "masked", "colour"
MAX_ITERATIONS = 100_000
DEFAULT_BACKBONE = "vgg16"
BACKBONE_MEGABYTES = {"vgg16": 553, "vgg19": 575}
"""The download size of each backbone."""
