"""One varied parameter and its values."""

from typing import Any, NamedTuple

from qtpy.QtWidgets import QLineEdit

from napari_aggregen._core.defaults import STONE_PRESETS
from napari_aggregen.io.delimited import parse_number_list
from napari_aggregen.plugin.controls.forms import create_combo_box, create_row
from napari_aggregen.plugin.pack.grading_form import convert_percent


class _Choice(NamedTuple):
    label: str
    example: str
    """The values that are filled in when the parameter is chosen."""


_CHOICES = {
    "": _Choice("nothing else", ""),
    "elongation": _Choice("elongation", "1 1.5 2 2.5 3"),
    "flatness": _Choice("flatness (3D)", "1 1.5 2 3"),
    "roundness": _Choice("roundness", "0.3 0.5 0.7"),
    "roughness": _Choice("roughness", "0.005 0.015 0.03"),
    "triangularity": _Choice("triangularity (2D)", "0 0.1 0.2"),
    "squareness": _Choice("squareness (2D)", "0 0.1 0.2"),
    "stones": _Choice("stones (presets)", ", ".join(STONE_PRESETS)),
    "size": _Choice("specimen size (mm)", "40 50 65 80"),
    "fraction": _Choice("covered by stones (%)", "20 30 40"),
    "grading.smallest": _Choice("finest sieve (mm)", "2 3 4"),
    "grading.largest": _Choice("coarsest sieve (mm)", "8 12 16"),
    "grading.exponent": _Choice("Fuller's exponent", "0.3 0.5 0.7"),
    "spacing": _Choice("pixel size (mm)", "1 0.5 0.25"),
    "gap": _Choice("gap (mm)", "0 0.5 1"),
    "orientation": _Choice("angle (°)", "0 45 90"),
    "spread": _Choice("spread (°)", "5 20 45"),
    "itz": _Choice("ITZ (mm)", "0 0.025 0.05"),
    "porosity": _Choice("porosity (%)", "0 1 2 4"),
    "mortar.youngs_modulus": _Choice("modulus of mortar", "20000 25000 30000"),
    "aggregate.youngs_modulus": _Choice("modulus of stones", "40000 70000 100000"),
    "itz.youngs_modulus": _Choice("modulus of ITZ", "6000 12000 18000"),
    "aggregate.diffusivity": _Choice("diffusivity of stones", "0 0.1 0.5"),
    "itz.diffusivity": _Choice("diffusivity of ITZ", "1 5 10"),
}


class VariedRow:
    """Provides `field` for a form. An empty `name` stands for no parameter."""

    def __init__(self, name: str) -> None:
        self.parameter = create_combo_box(
            {choice.label: key for key, choice in _CHOICES.items()},
            "It replaces the value in Specimen or Materials. Specimen size is the shortest length, "
            "and gives the representative size. A TOML file can vary more.",
        )
        self.values = QLineEdit(toolTip="The values, with spaces between them.")
        self.field = create_row(self.parameter, self.values)
        self.parameter.value = name
        self.parameter.changed.connect(self._show_example)
        self._show_example()

    def parse_values(self) -> list[Any]:
        """Return the values as the TOML file has them, or raise a ValueError."""
        name, text = self.parameter.value, self.values.text()
        label = _CHOICES[name].label
        if name == "stones":
            return [item.strip() for item in text.split(",") if item.strip()]
        try:
            numbers = parse_number_list(text, "value")
        except ValueError as error:
            raise ValueError(f"{label}: {error}") from None
        if label.endswith("(%)"):
            return [convert_percent(name, number) for number in numbers]
        return [int(number) if number.is_integer() else number for number in numbers]

    def _show_example(self) -> None:
        self.values.setText(_CHOICES[self.parameter.value].example)
        self.values.setEnabled(bool(self.parameter.value))
