"""The rules that classify an image as a mask, labels, a phase map or a grey image.

They use only statistics that can be merged across blocks, so chunking does not change the result.
`image_statistics` collects them; this module does not import numba.
"""

from collections import Counter
from dataclasses import dataclass, field
from math import pi
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from napari_aggregen._core.exceptions import GreyImageError
from napari_aggregen._core.scan import SEPARATE_HINT
from napari_aggregen._core.typing import Integers
from napari_aggregen.descriptors.labeling import Components, LabelIndex, group_by_value

ImageKind = Literal["mask", "soft_mask", "phases", "labels", "grey"]
"""A "soft_mask" has intermediate values at its edges, from antialiasing or JPEG compression."""
Contacts = Counter[tuple[float, float]]
"""The number of transitions from one value to another along the last axis."""

_MAX_PHASE_COUNT = 8
_NOISE_PIXEL_COUNT = 4
_MIN_MAJOR_RATIO = 0.05
"""A component under this fraction of the largest of its value is a fragment."""
_MIN_SCATTERED_COUNT = 24
_MIN_ENCLOSURE_PIXEL_COUNT = 128
_OUTSIDE_VALUE, _OUTSIDE_FRACTION = 4, 1 - pi / 4
"""`Phase.OUTSIDE`, and the fraction of the array that is outside a disc or a cylinder."""


class PhaseMapError(ValueError):
    """A phase map was passed where labels or a mask are required."""


@dataclass(frozen=True)
class Regions:
    """Statistics of each non-zero value; with `per_slice`, of each value in each slice."""

    values: NDArray[Any]
    slices: Integers
    pixel_counts: Integers
    component_counts: Integers
    largest_sizes: Integers
    """The pixel count of the largest component."""
    major_counts: Integers
    """The number of components without fragments, joined across opposite faces of the image."""


@dataclass
class ImageStatistics:
    """The input of the classifier, accumulated in scan order."""

    pixel_count: int = 0
    contacts: Contacts = field(default_factory=Counter)
    parts: list[Regions] = field(default_factory=list)
    first_value: Any = None

    def add_components(
        self,
        components: Components,
        label_index: LabelIndex,
        periodic_groups: Integers | None = None,
    ) -> None:
        """Add the components of an image, or of its next slices.

        Parameters
        ----------
        components : Components
            The connected components.
        label_index : LabelIndex
            The components grouped by value.
        periodic_groups : array of int, optional
            An index per component, shared by the components that continue across a periodic face.
        """
        component_to_region, region_count = label_index.component_to_stone, len(label_index.labels)
        largest_sizes, pixel_counts = np.zeros((2, region_count), np.int64)
        np.maximum.at(largest_sizes, component_to_region, components.pixel_counts)
        np.add.at(pixel_counts, component_to_region, components.pixel_counts)
        major_counts = label_index.pieces
        if periodic_groups is not None:
            min_sizes = np.maximum(_MIN_MAJOR_RATIO * largest_sizes, _NOISE_PIXEL_COUNT)
            is_major = components.pixel_counts > min_sizes[component_to_region]
            indices = np.unique(periodic_groups[is_major], return_index=True)[1]
            major_counts = np.bincount(
                component_to_region[is_major][indices], minlength=region_count
            )
        slices = (
            np.zeros(region_count, np.int64) if label_index.slices is None else label_index.slices
        )
        self.parts.append(
            Regions(
                label_index.labels,
                slices,
                pixel_counts,
                label_index.pieces,
                largest_sizes,
                major_counts,
            )
        )
        if self.first_value is None and region_count:
            self.first_value = components.values[0]

    def merge_regions(self) -> Regions:
        """Return the regions of all slices."""
        if len(self.parts) > 1:
            columns = zip(*(vars(part).values() for part in self.parts), strict=True)
            self.parts = [Regions(*map(np.concatenate, columns))]
        return self.parts[0]


@dataclass(frozen=True)
class Classification:
    """The kind of an image."""

    kind: ImageKind
    background: Any = 0
    """Non-zero only where no pixel is 0: the value of the matrix in a mask or in labels."""

    def validate_measurable(self) -> None:
        """Raise a ValueError unless the image is labels or a mask with sharp edges."""
        remedy = f"{SEPARATE_HINT} If each value is one stone, pass kind='labels'."
        if self.kind == "phases":
            raise PhaseMapError(
                f"The image looks like a phase map: its values are materials, not stones. {remedy}"
            )
        if self.kind == "labels" and self.background:
            raise ValueError(
                f"No pixel is 0, and the label {self.background} looks like the background. Set it "
                "to 0, as separate() and the Separate widget do, or pass kind='labels' to keep it."
            )
        if self.kind in ("grey", "soft_mask"):
            raise GreyImageError(
                "The image looks like a grey image or a mask with grey edges: its values form "
                f"many small or scattered regions. {remedy}"
            )


def classify_statistics(statistics: ImageStatistics, *, is_color: bool = False) -> Classification:
    """Classify an image from its statistics.

    Parameters
    ----------
    statistics : ImageStatistics
        Contacts and periodic groups are needed only where `has_few_values`.
    is_color : bool
        The values are packed colours, which a small palette may repeat for different stones.

    Returns
    -------
    Classification
        The kind of the image, and its background value.
    """
    if not statistics.parts:
        return Classification("mask")
    regions = statistics.merge_regions()
    if (regions.values == regions.values[:1]).all():
        return Classification("mask")
    foreground_fraction = regions.pixel_counts.sum() / statistics.pixel_count
    if _has_soft_edges(regions, has_zero=foreground_fraction < 1):
        return Classification("soft_mask")
    if not has_few_values(regions.values):
        if _is_grey(regions, foreground_fraction, is_color):
            return Classification("grey")
        return Classification(
            "labels", _find_matrix_value(regions) if foreground_fraction == 1 else 0
        )
    values = np.unique(regions.values)
    # In a colour image the matrix is the background, and a colour that occurs once is one stone.
    if is_color and foreground_fraction == 1 and _has_distinct_stones(regions):
        return Classification("labels")
    has_matrix = _has_enclosed_values(statistics, regions, values)
    if len(values) == 2 and foreground_fraction == 1:
        if has_matrix or regions.component_counts.max() > 1:
            return Classification("mask", _select_background(regions, statistics.first_value))
        return Classification("labels")
    is_round = _has_outside_phase(regions, statistics.pixel_count)
    is_phase_map = has_matrix or is_round or _has_repeated_values(regions, values)
    return Classification("phases" if is_phase_map else "labels")


def classify_thumbnail(pixels: NDArray[Any]) -> ImageKind:
    """Classify a small 2D array, without the contact rules, whose kernels may have to compile."""
    from skimage.measure import label

    values, indices = np.unique(pixels, return_inverse=True)
    component_image = label((indices + 1) * (pixels != 0), connectivity=1)
    labels, first_pixels, sizes = np.unique(component_image, return_index=True, return_counts=True)
    components = Components(
        values[indices.ravel()[first_pixels[labels > 0]]], sizes[labels > 0], None
    )
    statistics = ImageStatistics(pixels.size)
    statistics.add_components(components, group_by_value(components.values, None))
    return classify_statistics(statistics).kind


def has_few_values(values: NDArray[Any]) -> bool:
    """Test for no more distinct values than a phase map has."""
    # For a label image, the first 64 values usually exceed the count, which avoids the sort.
    is_possible = len(set(values[:64].tolist())) <= _MAX_PHASE_COUNT
    return is_possible and len(np.unique(values)) <= _MAX_PHASE_COUNT


def _has_non_integers(values: NDArray[Any]) -> bool:
    return values.dtype.kind == "f" and bool((values % 1).any())


def _has_soft_edges(regions: Regions, has_zero: bool) -> bool:
    """Test for two plateaus at the ends of an intensity range, with tiny components between."""
    values, max_value = regions.values, regions.values.max()
    is_between = (values < max_value) & (has_zero | (values > values.min()))
    pixel_count = regions.pixel_counts[is_between].sum()
    if pixel_count > regions.pixel_counts[values == max_value].sum():
        return False
    component_count = regions.component_counts[is_between].sum()
    return bool(
        component_count >= 6
        and pixel_count <= 2 * _NOISE_PIXEL_COUNT * component_count
        and (max_value >= 100 or _has_non_integers(values))
        and values[is_between].min() < values[is_between].max()
    )


def _is_grey(regions: Regions, foreground_fraction: float, is_color: bool) -> bool:
    """Test for a grey image rather than labels, given too many values for a phase map."""
    pixel_counts, component_counts = regions.pixel_counts, regions.component_counts
    half_foreground = pixel_counts.sum() / 2
    # A small 16-bit scan repeats few values, but nearly every pixel differs from its neighbours.
    if component_counts.sum() > max(half_foreground, 500):
        return True
    is_noise = pixel_counts <= 2 * _NOISE_PIXEL_COUNT * component_counts
    is_mostly_noise = component_counts[is_noise].sum() > max(component_counts.sum() / 2, 50)
    # Labels of thresholded noise are tiny too, but on a background of zeros.
    if is_color or (is_mostly_noise and foreground_fraction > 0.9):
        return bool(is_mostly_noise)
    # A periodic corner cuts a stone into 8 components at most.
    is_diffuse = (2 * regions.largest_sizes <= pixel_counts) & (is_noise | (component_counts > 8))
    return bool(
        3 * is_diffuse.sum() > len(is_diffuse)
        or pixel_counts[component_counts >= _MIN_SCATTERED_COUNT].sum() > half_foreground
        or _has_non_integers(regions.values)
    )


def _has_repeated_values(regions: Regions, values: NDArray[Any]) -> bool:
    """Test for more components in one image or slice than cuts and fragments explain."""
    is_scattered = regions.component_counts >= _MIN_SCATTERED_COUNT
    if (is_scattered & (2 * regions.largest_sizes < regions.pixel_counts)).any():
        return True
    # The sections near the tip of a stone may have several components.
    value_indices, max_sizes = np.searchsorted(values, regions.values), np.zeros(len(values))
    np.maximum.at(max_sizes, value_indices, regions.largest_sizes)
    is_major = regions.largest_sizes > _MIN_MAJOR_RATIO * max_sizes[value_indices]
    counts = np.where(is_major, regions.major_counts, 1)
    is_dense = np.bincount(regions.slices, counts)[regions.slices] >= 2 * len(values)
    return bool((is_dense & (counts >= 3)).any())


def _find_matrix_value(regions: Regions) -> Any:
    """Return the label that covers over a third of the image and 3 times any other, or 0."""
    values, indices = np.unique(regions.values, return_inverse=True)
    sizes = np.bincount(indices, regions.pixel_counts)
    second, largest = np.sort(sizes)[-2:]
    return values[sizes.argmax()] if largest > max(sizes.sum() / 3, 3 * second) else 0


def _has_distinct_stones(regions: Regions) -> bool:
    """Test for three or more values of one component each, besides the most frequent value."""
    component_counts = np.delete(regions.component_counts, regions.pixel_counts.argmax())
    return len(component_counts) >= 3 and bool((component_counts == 1).all())


def _has_enclosed_values(
    statistics: ImageStatistics, regions: Regions, values: NDArray[Any]
) -> bool:
    """Test whether half the values enclose or are enclosed, as mortar or an ITZ encloses stones."""
    if statistics.pixel_count < _MIN_ENCLOSURE_PIXEL_COUNT:
        return False
    contacts, enclosure_values = statistics.contacts, set()
    for inner in values.tolist():
        total = sum(count for pair, count in contacts.items() if inner in pair)
        for outer in values.tolist():
            # A touching stone lies on one side only; an enclosure has half the contacts on each.
            if min(contacts[outer, inner], contacts[inner, outer]) > max(0.35 * total, 5):
                enclosure_values |= {inner, outer}
    # A label may fill a hole of another, so with one component per value, all must be involved.
    min_fraction = 1 if regions.component_counts.max() == 1 else 0.5
    return len(enclosure_values) >= min_fraction * len(values)


def _has_outside_phase(regions: Regions, pixel_count: int) -> bool:
    """Test for the four corners around a round specimen, which resemble one periodic stone."""
    is_outside = regions.values == _OUTSIDE_VALUE
    fraction = regions.pixel_counts[is_outside].sum() / pixel_count
    return bool(
        regions.values.max() == _OUTSIDE_VALUE
        and abs(fraction - _OUTSIDE_FRACTION) < 0.015
        and (regions.component_counts[is_outside] == 4).all()
    )


def _select_background(regions: Regions, corner_value: Any) -> Any:
    """Return which of two values is the matrix: the connected one, or else that of the corner."""
    min_value, max_value = regions.values.min(), regions.values.max()
    is_min_connected, is_max_connected = (
        regions.largest_sizes[rows].sum() > 0.9 * regions.pixel_counts[rows].sum()
        for rows in (regions.values == min_value, regions.values == max_value)
    )
    if is_min_connected and is_max_connected:
        return corner_value
    return max_value if is_max_connected else min_value
