"""The bundled synthetic CT slice, which `scripts/make_sample.py` draws."""

from pathlib import Path
from typing import Any

from numpy.typing import NDArray
from skimage.io import imread

SPACING, UNIT = 0.08, "mm"
GREY, LABELS = (Path(__file__).with_name(name) for name in ("grey.png", "labels.png"))


def layer_data() -> list[tuple[NDArray[Any], dict[str, Any], str]]:
    """Return the grey image and the labels, as napari takes sample data."""
    grid = {"scale": (SPACING, SPACING), "units": (UNIT, UNIT)}
    return [
        (imread(GREY), {"name": "concrete CT", **grid}, "image"),
        (imread(LABELS), {"name": "aggregates", "opacity": 0.35, **grid}, "labels"),
    ]
