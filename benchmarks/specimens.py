"""Simulated cast and sawn specimens with a known extent, for extent.py and population.py."""

import numpy as np
from scipy import ndimage

import napari_aggregen as ag

SHAPES = "disc", "square", "rotated square", "ellipse", "half disc"


def create_outline(shape, side):
    """Return the mask of one of `SHAPES` that spans an image of `side` pixels."""
    y, x = np.meshgrid(*2 * [(np.arange(side) + 0.5) / side * 2 - 1], indexing="ij")
    cos, sin = np.cos(0.3), np.sin(0.3)
    return {
        "disc": np.hypot(y, x) < 1,
        "square": np.maximum(abs(y), abs(x)) < 1,
        "rotated square": np.maximum(abs(cos * y + sin * x), abs(cos * x - sin * y)) < 0.8,
        "ellipse": np.hypot(y / 0.7, x) < 1,
        "half disc": (np.hypot(y, x) < 1) & (y < 0.1),
    }[shape]


def create_pack(preset, ndim, side, fraction, largest, seed, **options):
    """Return a pack of `side` pixels, whose stones are up to `largest` pixels in size."""
    grading = ag.fuller(largest / (4 if ndim == 2 else 2.5), largest)
    options |= {"grading": grading, "shapes": 12, "seed": seed, "progress": False}
    return ag.pack(preset, (side,) * ndim, 1, fraction, **options)


def remove_cut_stones(labels, inside):
    """Return the stones that lie wholly in `inside`: a cast specimen without a denser rim."""
    is_outer = ~ndimage.binary_erosion(np.broadcast_to(inside, labels.shape))
    return np.where(np.isin(labels, labels[is_outer]), 0, labels)
