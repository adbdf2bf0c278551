"""The materials of the phases, which all widgets share."""

from collections.abc import Collection
from functools import partial

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QComboBox, QLabel

from napari_aggregen.plugin.controls.forms import Form, allow_narrow_width, create_row
from napari_aggregen.plugin.controls.number_box import NumberBox
from napari_aggregen.plugin.state.materials import PHASE_LABELS, MaterialProperty, MaterialStore

_HEADINGS: dict[MaterialProperty, str] = {
    "modulus": "Young's modulus",
    "ratio": "Poisson's ratio",
    "diffusivity": "Diffusivity",
}
_TOOLTIP_ENDINGS: dict[MaterialProperty, str] = {
    "modulus": ", in any unit that all phases share. The defaults are in MPa.",
    "ratio": ", between -1 and 0.5.",
    "diffusivity": ", in any unit that all phases share, such as 1e-12 for m²/s.",
}
_PLANES = {"stress": "plane stress (a thin plate)", "strain": "plane strain (a long prism)"}
_DIGITS = 12


class MaterialsForm(Form):
    """A row per phase. An empty box shows the value that it gets, which follows the mortar."""

    def __init__(self, store: MaterialStore) -> None:
        super().__init__()
        self._store, self._is_diffusion = store, False
        self._phase_names: Collection[str] = ("mortar", "aggregate")
        self._ndim = 2
        self._headings = {
            quantity: QLabel(text, alignment=Qt.AlignmentFlag.AlignCenter)
            for quantity, text in _HEADINGS.items()
        }
        self.boxes = {
            (quantity, name): self._create_box(quantity, name)
            for name in PHASE_LABELS
            for quantity in _HEADINGS
        }
        self.rows = {
            name: create_row(*(self.boxes[quantity, name] for quantity in _HEADINGS))
            for name in PHASE_LABELS
        }
        self.plane = QComboBox(toolTip="What a 2D specimen stands for in three dimensions.")
        allow_narrow_width(self.plane)
        for plane, text in _PLANES.items():
            self.plane.addItem(text, plane)
        self._plane_row = create_row(self.plane)
        self.set_fields(
            {
                "Materials": create_row(*self._headings.values()),
                **{f"   {PHASE_LABELS[name]}": row for name, row in self.rows.items()},
                "2D model": self._plane_row,
            }
        )
        self.plane.currentIndexChanged.connect(self._select_plane)
        store.changed.connect(self._refresh)
        self._refresh()

    def set_diffusion(self, is_diffusion: bool) -> None:
        """Show the diffusivities instead of the elastic constants."""
        self._is_diffusion = is_diffusion
        self._refresh()

    def set_specimen(self, phase_names: Collection[str], ndim: int) -> None:
        """Show the rows of `phase_names`, and the choice of plane if `ndim` is 2."""
        self._phase_names, self._ndim = phase_names, ndim
        self._refresh()

    def _create_box(self, quantity: MaterialProperty, name: str) -> NumberBox:
        box = NumberBox(digits=_DIGITS)
        note = "" if name == "mortar" else ", which follows the mortar"
        box.setToolTip(
            f"{_HEADINGS[quantity]} of the {PHASE_LABELS[name]}{_TOOLTIP_ENDINGS[quantity]} An "
            f"empty box gets the grey value{note}."
        )
        box.entered.connect(partial(self._store.set_value, quantity, name))
        return box

    def _select_plane(self) -> None:
        self._store.set_plane(self.plane.currentData())

    def _refresh(self) -> None:
        store = self._store
        quantities = [name for name in _HEADINGS if (name == "diffusivity") == self._is_diffusion]
        for quantity, heading in self._headings.items():
            heading.setVisible(quantity in quantities)
        unit = "" if ("modulus", "mortar") in store.values else " (MPa)"
        self._headings["modulus"].setText(_HEADINGS["modulus"] + unit)
        for key, box in self.boxes.items():
            box.setVisible(key[0] in quantities)
            box.show_value(store.values.get(key))
            try:
                box.setPlaceholderText(f"{store.get_default(*key):g}")
            except ValueError:  # the mortar's value is invalid, which a run reports
                box.setPlaceholderText("")
        for name, row in self.rows.items():
            # The mortar sets the unit, and a typed value may be invalid, so both stay reachable.
            is_typed = any((quantity, name) in store.values for quantity in quantities)
            row.visible = name == "mortar" or name in self._phase_names or is_typed
        self.plane.setCurrentIndex(self.plane.findData(store.plane))
        self._plane_row.visible = self._ndim == 2 and not self._is_diffusion
