import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from napari_aggregen.descriptors.indices.pieces import stack_masks
from napari_aggregen.generation.surface.stone import count_pieces


@settings(max_examples=30)
@given(st.integers(0, 2**32), st.sampled_from([2, 3]), st.integers(0, 1))
def test_stacked_masks_have_the_components_that_scipy_finds(seed, ndim, margin):
    rng = np.random.default_rng(seed)
    masks = [rng.random(rng.integers(1, 8, ndim)) < rng.random() for _ in range(5)]
    piece_counts, pixel_counts = count_pieces(stack_masks(masks, margin))
    assert piece_counts.tolist() == [ndimage.label(mask)[1] for mask in masks]
    assert pixel_counts.tolist() == [mask.sum() for mask in masks]
