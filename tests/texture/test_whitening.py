import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from napari_aggregen.texture.whitening import WhiteningFilter


@settings(max_examples=20)
@given(st.tuples(st.floats(0, 8), st.floats(0, 8)), st.integers(1, 40), st.integers(0, 99))
def test_inverse_restores_the_image(sigmas, row_count, seed):
    noise = np.random.default_rng(seed).standard_normal((row_count, 50, 3), np.float32)
    image = ndimage.gaussian_filter(noise, sigmas, axes=(0, 1))
    whitening = WhiteningFilter(image, np.ones(image.shape[:2], bool))
    restored = whitening.invert(whitening.apply(image), (False, False))
    np.testing.assert_allclose(restored, image, atol=2e-3 * np.abs(image).max())


def test_empty_mask_gives_a_finite_filter():
    image = np.ones((5, 5, 1), np.float32)
    whitened = WhiteningFilter(image, np.zeros((5, 5), bool)).apply(image)
    np.testing.assert_allclose(whitened, image, rtol=1e-6)
