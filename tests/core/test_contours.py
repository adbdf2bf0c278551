import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from napari.components import ViewerModel

from napari_aggregen._core import contours
from napari_aggregen._core.contours import compute_contours, set_contour_width


def create_labels(seed, shape, dtype=np.uint8):
    blocks = np.random.default_rng(seed).integers(0, 3, [1 + length // 9 for length in shape])
    return np.kron(blocks, np.ones((9,) * len(shape), int))[tuple(map(slice, shape))].astype(dtype)


@given(
    st.integers(0, 99),
    st.tuples(st.integers(1, 90), st.integers(1, 40)),
    st.integers(1, 4),
    st.sampled_from([np.uint8, np.uint16, np.int32]),
    st.integers(0, 1),
    st.data(),
)
def test_contours_of_a_region_equal_those_of_napari(seed, shape, width, dtype, background, data):
    from napari.layers.labels._labels_utils import get_contours

    labels = create_labels(seed, shape, dtype)
    starts = [data.draw(st.integers(0, length - 1)) for length in shape]
    region = tuple(slice(start, start + data.draw(st.integers(0, 90))) for start in starts)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(contours, "_BLOCK_PIXELS", 1)
        actual = compute_contours(labels, region, width, background)
    np.testing.assert_array_equal(actual, get_contours(labels, width, background)[region])


def test_layer_displays_the_same_contours_without_the_filters_of_napari(monkeypatch):
    viewer = ViewerModel()
    expected, actual = (viewer.add_labels(create_labels(0, (3, 40, 50))) for _ in range(2))
    expected.contour = 2
    expected.paint((1, 20, 20), 2)
    expected.refresh()
    expected.visible = False
    monkeypatch.delattr("napari.layers.labels.labels.get_contours")
    set_contour_width(actual, 2)
    actual.paint((1, 20, 20), 2)
    np.testing.assert_array_equal(actual._slice.image.view, expected._slice.image.view)
    assert (actual._slice.image.view != actual.data[1]).any()
    viewer.dims.ndisplay = 3
    np.testing.assert_array_equal(actual._slice.image.view, actual.data)
