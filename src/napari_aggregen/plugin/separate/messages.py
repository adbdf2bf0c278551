"""The text that reports a result of the Separate widget."""

from napari_aggregen.plugin.separate.tasks import SeparationResult

STROKES_HINT = "Press 'Improve with strokes' to show the network what is stone and what is mortar."


def format_result(result: SeparationResult, layer_name: str) -> str:
    """Return the stone count, the fractions, any warning, and the next steps."""
    text = f"{result.stone_count:,} stone{'s' * (result.stone_count != 1)} in {layer_name!r}"
    if result.phases is None:
        text += f", covering {result.stone_fraction:.0%} of the image."
    else:
        text += (
            f". With these stones, the specimen has an aggregate fraction of "
            f"{result.stone_fraction:.1%}. Its porosity is {result.porosity:.1%}."
        )
    if result.warning:
        text += f" {result.warning} {STROKES_HINT}"
    return f"{text} Fix single stones in Correct, or continue with Measure."
