"""The colours of the classes, which the preview, the strokes and the phases layer share."""

from napari_aggregen.plugin.layers.colors import GENERATED_COLOR

CLASS_COLORS = {
    "stone": GENERATED_COLOR,
    "mortar": "#ffb000",
    "pore": "#2fe04a",
    "outside": "#9a70ff",
    "steel": "#ff2d6f",
}
"""In the order of the annotation values 1 to 5, which equal those of `Phase` except for mortar."""


def create_colormap(*hidden_classes: str) -> list[str]:
    """Return a Labels colormap. For a dict, napari would block the window to compile code."""
    colors = CLASS_COLORS | dict.fromkeys(hidden_classes, "transparent")
    return ["transparent", *colors.values()]


def format_legend() -> str:
    """Return rich text that names the colours of a phase map."""
    return " &nbsp; ".join(
        f'<span style="color: {color}">■</span> {name}'
        for name, color in CLASS_COLORS.items()
        if name != "mortar"
    )
