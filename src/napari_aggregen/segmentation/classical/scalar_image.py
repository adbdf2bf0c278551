"""Interprets a single-channel or colour image as a mask, a phase map or labels."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_aggregen._core.alpha import remove_alpha
from napari_aggregen.descriptors.image_kind import ImageKind
from napari_aggregen.descriptors.image_statistics import classify_image
from napari_aggregen.descriptors.runs import find_runs, label_runs, paint_runs
from napari_aggregen.segmentation.classical.components import Labels, Mask, label_components
from napari_aggregen.segmentation.classical.sampling import get_sample_grid

PhaseValue = float | tuple[int, ...]
"""The pixel value, or the (red, green, blue) colour, of one phase of a phase map."""
_MAX_LISTED_PHASES = 16


@dataclass(frozen=True)
class ScalarImage:
    """An image with one scalar per pixel."""

    values: NDArray[Any]
    """Colours are packed as 0xRRGGBB."""
    grey_values: NDArray[Any]
    """The mean of the colour channels, or the same array as `values`."""

    @classmethod
    def from_array(cls, pixels: NDArray[Any], is_color: bool) -> "ScalarImage":
        """Convert an array, whose last axis is RGB or RGBA if `is_color`."""
        validate_image_dtype(pixels.dtype)
        if pixels.dtype.kind == "b":
            pixels = pixels.view(np.uint8) != 0  # some readers store True as the byte 255
        elif pixels.dtype.kind == "f":
            pixels = _replace_non_finite(pixels)
        if not is_color:
            return cls(pixels, pixels)
        pixels = remove_alpha(pixels)
        is_chromatic = (pixels[..., 0] != pixels[..., 1]) | (pixels[..., 1] != pixels[..., 2])
        if not is_chromatic.any():
            return cls.from_array(np.ascontiguousarray(pixels[..., 0]), False)
        if pixels.dtype != np.uint8:
            pixels = np.rint(pixels.clip(0) * (255 / float(pixels.max() or 1))).astype(np.uint8)
        red, green, blue = (pixels[..., channel].astype(np.int32) for channel in range(3))
        grey_values = ((red + green + blue) // 3).astype(np.uint8)
        if is_chromatic.mean() < 0.02:
            # Saturate coloured text on a greyscale scan, so that it is excluded like white text.
            grey_values[is_chromatic] = 255
        return cls(red << 16 | green << 8 | blue, grey_values)

    @property
    def is_color(self) -> bool:
        """Whether `values` are packed colours."""
        return self.values is not self.grey_values

    def classify_kind(self, *, per_slice: bool = False) -> ImageKind:
        """Return the kind of image. An antialiased mask is a "mask"."""
        kind = classify_image(self.values, per_slice=per_slice, is_color=self.is_color).kind
        if kind in ("grey", "soft_mask"):
            # A threshold at the midpoint is correct only between two constant levels.
            return (
                "mask"
                if _is_nearly_binary(self.grey_values, 0.1 if kind == "grey" else 1)
                else "grey"
            )
        return kind

    def to_mask(self, threshold: float | None = None) -> Mask:
        """Return the bright pixels of a mask, which may have JPEG artefacts."""
        if threshold is not None:
            return self.grey_values > threshold
        image = self.values if self.is_color and _is_binary(self.values) else self.grey_values
        low, high = float(image.min()), float(image.max())
        if low == high or image.dtype == bool:
            return image != 0
        if _is_binary(image):
            return image != (0 if high == 0 else image.min())
        is_soft = _is_nearly_binary(image, 0.1) or classify_image(image).kind == "soft_mask"
        return image > (low + high) / 2 if is_soft else image != 0

    def compute_phase_fractions(self) -> dict[PhaseValue, float]:
        """Return the fraction of the pixels that each of the most frequent values covers."""
        sample = self.values[get_sample_grid(self.values, 2**22)]
        values, counts = np.unique(sample, return_counts=True)
        fractions: dict[PhaseValue, float] = {}
        for index in np.sort(np.argsort(-counts)[:_MAX_LISTED_PHASES]):
            value = tuple(int(values[index]).to_bytes(3)) if self.is_color else values[index].item()
            fractions[value] = float(counts[index] / sample.size)
        return fractions

    def format_phases(self) -> str:
        """Return the phases and their percentages, for an error message."""
        return ", ".join(
            f"{value} ({fraction:.0%})"
            for value, fraction in self.compute_phase_fractions().items()
        )

    def select_phase(self, phase: Any) -> Mask:
        """Return the mask of a phase, or of a list of phases."""
        selected = np.asarray(phase)
        if selected.dtype.kind not in "biuf" or (self.is_color and selected.shape[-1:] != (3,)):
            expected = "a colour (red, green, blue)" if self.is_color else "a value of the image"
            raise ValueError(
                f"phase must be {expected} or a list of these, got {phase!r}. "
                f"The image has the phases {self.format_phases()}."
            )
        if self.is_color:
            selected = selected @ [1 << 16, 1 << 8, 1]
        elif self.values.dtype.kind == "f":
            selected = selected.astype(self.values.dtype)
        return np.isin(self.values, selected)

    def to_labels(self) -> Labels:
        """Return the stones of a label image, renumbered from 1 in the order of their ids."""
        image = self.values
        if self.is_color and image.min() > 0:
            values, counts = np.unique(image[get_sample_grid(image, 2**20)], return_counts=True)
            image = image * (image != values[counts.argmax()])
        if image.min() < 0:
            raise ValueError(
                f"Labels must not be negative, but the image's minimum is {image.min()}. Set the "
                "background to 0 or, for a greyscale scan, pass kind='grey'."
            )
        runs = find_runs(image, image.ndim)
        if self.is_color:
            component_counts = np.unique(runs.values[label_runs(runs)[1]], return_counts=True)[1]
            # A short palette assigns the same colour to many stones.
            if (component_counts > 1).sum() > 0.1 * len(component_counts):
                return label_components(image)[0]
        return paint_runs(runs, np.unique(runs.values, return_inverse=True)[1].astype(np.int32) + 1)


def validate_image_dtype(dtype: np.dtype[Any]) -> None:
    """Raise a TypeError unless `dtype` is boolean, integer or floating point."""
    if dtype.kind not in "biuf":
        raise TypeError(f"image must hold real numbers or booleans, got dtype {dtype}.")


def get_non_finite_fill(finite: NDArray[Any]) -> float:
    """Return the replacement for NaN and infinity: the minimum, or 0 if `finite` is constant.

    Scanners write NaN outside their field of view.
    """
    return float(finite.min()) if finite.size and finite.min() < finite.max() else 0.0


def _replace_non_finite(pixels: NDArray[Any]) -> NDArray[Any]:
    """Return a copy with `get_non_finite_fill` instead of NaN and infinity."""
    is_finite = np.isfinite(pixels)
    pixels = pixels.astype(np.float32 if pixels.itemsize <= 4 else float)
    pixels += 0  # converts -0.0, whose bit pattern differs from the background's
    if not is_finite.all():
        pixels[~is_finite] = get_non_finite_fill(pixels[is_finite])
    return pixels


def _is_binary(image: NDArray[Any]) -> bool:
    extremes = {image.min(), image.max()}
    return sum(np.count_nonzero(image == extreme) for extreme in extremes) == image.size


def _is_nearly_binary(image: NDArray[Any], max_intermediate_fraction: float) -> bool:
    """Return whether the values cluster at both ends of their range."""
    sample = image[get_sample_grid(image, 2**20)].astype(float)
    sample = (sample - sample.min()) / (np.ptp(sample) or 1)
    deviations, is_upper = np.minimum(sample, 1 - sample), sample > 0.5
    is_clustered = (
        is_upper.any()
        and max(np.median(deviations[is_upper]), np.median(deviations[~is_upper])) < 0.03
    )
    return bool(is_clustered and (deviations > 0.15).mean() <= max_intermediate_fraction)
