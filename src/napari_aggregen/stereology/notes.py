"""The sentences of an unfolding's summary, on what limits it."""

from napari_aggregen.mesostructure.grading import Grading
from napari_aggregen.stereology.estimator import PopulationEstimator
from napari_aggregen.stereology.orientation import describe_alignment, describe_depth_ratios
from napari_aggregen.stereology.sections import SectionSet

_MAX_MISFIT, _MISFIT_NOISE_FACTOR = 0.05, 1.63
"""The factor is the 1 % critical value of the Kolmogorov-Smirnov test."""


def describe_orientation(sections: SectionSet) -> str:
    """Return what shows that the stones have a preferred orientation, or ""."""
    findings = (
        describe_alignment(sections.shapes, sections.independent_fraction),
        describe_depth_ratios(sections.depth_ratios),
    )
    if not any(findings):
        return ""
    return " ".join(filter(None, findings)) + (
        " Unfolding assumes random orientations, so shapes and sizes are biased beyond their "
        "intervals; the fraction is not. Pass equal areas of slices in three perpendicular planes "
        "to reduce the bias."
    )


def describe_limits(
    sections: SectionSet,
    estimator: PopulationEstimator,
    flatness: float | None,
    grading: Grading | None,
) -> list[str]:
    """Return the notes on a poor fit, on what was given, and on the resolution limit."""
    notes, (distance, noise) = [], estimator.compute_misfit()
    if distance > max(_MAX_MISFIT, _MISFIT_NOISE_FACTOR * noise):
        notes.append(
            f"The fitted sections' sizes differ from the measured ones by {100 * distance:.0f} "
            f"points. Check {'grading, and ' * (grading is not None)}the segmentation for fused or "
            "missing stones. If it misses small ones, raise min_size."
        )
    if sections.margin_area:
        margin_fraction = sections.margin_area / (sections.margin_area + sections.specimen_area)
        notes.append(
            f"An empty margin of {100 * margin_fraction:.0f} % of the images counts as air, as "
            "estimated from the stones. For an exact fraction, pass a mask as specimen."
        )
    if grading is not None:
        notes.append("The grading was given, not estimated.")
    notes.append(
        "Sections barely tell rods from plates. A known flatness narrows the intervals."
        if flatness is None
        else "The flatness was given, not estimated."
    )
    notes.append(
        f"Stones under {sections.min_diameter:.3g} {sections.unit} are not resolved, and count as "
        "mortar."
    )
    return notes
