"""The Mesh widget's inputs: the elements, and the options of an input deck."""

from collections.abc import Iterable
from pathlib import Path
from shutil import which
from typing import TYPE_CHECKING, Any

from magicgui.widgets import FileEdit, Label
from qtpy.QtCore import Qt, Signal
from qtpy.QtWidgets import QLabel

from napari_aggregen.plugin.controls.forms import Form, create_combo_box, create_row
from napari_aggregen.plugin.controls.materials_form import MaterialsForm
from napari_aggregen.plugin.controls.message_label import MessageLabel
from napari_aggregen.plugin.controls.number_box import create_number_box
from napari_aggregen.plugin.state.materials import MaterialStore

if TYPE_CHECKING:
    from napari_aggregen.mesostructure.meshing.mesh import Mesh

_COHESIVE_MORTAR = "cohesive mortar"
_INTERFACES = {
    "automatic: a layer if there is an ITZ": "auto",
    "shared nodes, without an ITZ": "shared",
    "a layer of ITZ elements": "layer",
    "cohesive, around the stones": "cohesive",
    "cohesive, also within the mortar": _COHESIVE_MORTAR,
}


class MeshForm(Form):
    """The arguments of `create_mesh`."""

    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.element_size = create_number_box(
            "The length of the elements' edges at the stones' surfaces. They grow away from those.",
            empty="automatic",
        )
        self.interface = create_combo_box(
            _INTERFACES,
            "How the stones are joined to the mortar. Cohesive elements have no thickness, and can "
            "crack. A layer has the thickness of the ITZ above.",
        )
        self.order = create_combo_box(
            {"first (linear)": 1, "second (quadratic)": 2},
            "Second-order elements are far more accurate, and have a node on every edge.",
        )
        self.unit, self.estimate = Label(), MessageLabel()
        self.set_fields(
            {
                "Element size": create_row(self.element_size, self.unit, stretch=(1, 0)),
                "Interface": self.interface,
                "Order": self.order,
            },
            self.estimate,
        )
        self.element_size.entered.connect(self.changed)
        for control in (self.interface, self.order):
            control.changed.connect(self._emit_changed)

    def get_options(self) -> dict[str, Any]:
        """Return the keyword arguments of `create_mesh`."""
        options = {
            "element_size": self.element_size.value,
            "interface": self.interface.value,
            "order": self.order.value,
        }
        if options["interface"] == _COHESIVE_MORTAR:
            options |= {"interface": "cohesive", "cohesive_mortar": True}
        return options

    def show_estimate(self, estimate: tuple[float, int]) -> None:
        """Show the default element size, and the number of elements to two digits."""
        self.element_size.setPlaceholderText(f"{estimate[0]:.3g}")
        self.estimate.set_message(f"About {float(f'{estimate[1]:.2g}'):,.0f} elements.")

    def _emit_changed(self) -> None:
        self.changed.emit()


class FractureForm(Form):
    """The argument `fracture` of an Abaqus deck: a row for each kind of cohesive element."""

    def __init__(self) -> None:
        super().__init__()
        self.strengths, self.energies, self._rows = {}, {}, {}
        for name in ("interface", "mortar"):
            self.strengths[name] = create_number_box(
                f"The traction at which the {name} starts to crack, in the unit of the moduli. If "
                "this row is empty, its elements stay elastic.",
                empty="no cracking",
            )
            self.energies[name] = create_number_box(
                f"The energy per area of a crack in the {name}, in the unit of the moduli times "
                "that of length: N/mm for MPa and mm."
            )
            self._rows[name] = create_row(self.strengths[name], self.energies[name])
        headings = (
            QLabel(text, alignment=Qt.AlignmentFlag.AlignCenter)
            for text in ("Strength", "Fracture energy")
        )
        self.set_fields(
            {"Fracture": create_row(*headings)}
            | {f"   {name}": row for name, row in self._rows.items()}
        )

    def show_mesh(self, mesh: "Mesh") -> None:
        """Show the rows of the cohesive elements that `mesh` has."""
        for name, row in self._rows.items():
            row.visible = name in _list_cohesive_kinds(mesh)

    def get_fracture(self, mesh: "Mesh") -> dict[str, Any]:
        """Return the filled rows that apply to `mesh`. A half-filled row raises a ValueError."""
        rows = {
            name: (self.strengths[name], self.energies[name]) for name in _list_cohesive_kinds(mesh)
        }
        return {
            name: tuple(box.get_required_value() for box in boxes)
            for name, boxes in rows.items()
            if any(box.value is not None for box in boxes)
        }


class DeckForm(Form):
    """The options of an .inp file, and the CalculiX program that solves it."""

    def __init__(self, store: MaterialStore) -> None:
        super().__init__()
        self._store, self.materials, self.fracture = store, MaterialsForm(store), FractureForm()
        self.load = create_combo_box(
            _create_load_choices("xyz"),
            "Adds a step that stretches the specimen by 0.1 %. With 'none', Run CalculiX takes the "
            "first axis with flat ends.",
        )
        self.solver = create_combo_box(
            {"Abaqus (cohesive elements)": "abaqus", "CalculiX (springs)": "calculix"},
            "CalculiX has no cohesive elements, so its deck gets equivalent springs.",
        )
        tooltip = "CalculiX's solver: a path, or a command on the PATH."
        self.ccx = FileEdit(value=Path(which("ccx") or "ccx"), tooltip=tooltip)
        self.ccx.line_edit.tooltip, self.ccx.choose_btn.tooltip = tooltip, "Selects the program."
        self.set_fields(
            {"Load": self.load, "Deck for": self.solver, "Path to ccx": self.ccx},
            self.fracture,
            self.materials,
        )
        self._is_cohesive = False
        self.solver.changed.connect(self._update_fracture_form)

    def show_mesh(self, mesh: "Mesh") -> None:
        """Show the inputs that apply to `mesh`."""
        from napari_aggregen.io.abaqus.simplex import list_load_axes

        self.materials.set_specimen(
            [*mesh.fractions, *["itz"] * bool(mesh.itz_thickness)], mesh.ndim
        )
        self.solver.visible = self._is_cohesive = mesh.interface == "cohesive"
        self.load.choices = list(_create_load_choices(list_load_axes(mesh)).items())
        self.fracture.show_mesh(mesh)
        self._update_fracture_form()

    def get_options(self, mesh: "Mesh") -> dict[str, Any]:
        """Return the arguments that a deck and `stiffness` share, or raise a ValueError."""
        return self._store.get_elastic_options(mesh.ndim) | {"load": self.load.value}

    def get_file_options(self, mesh: "Mesh") -> dict[str, Any]:
        """Return the arguments that only a saved deck takes, or raise a ValueError."""
        options = {"solver": self.solver.value}
        if self.solver.value == "abaqus" and (fracture := self.fracture.get_fracture(mesh)):
            options["fracture"] = fracture
        return options

    def _update_fracture_form(self) -> None:
        self.fracture.setVisible(self._is_cohesive and self.solver.value == "abaqus")


def _create_load_choices(axes: Iterable[str]) -> dict[str, str | None]:
    return {"none": None, **{f"tension along {axis}": axis for axis in axes}}


def _list_cohesive_kinds(mesh: "Mesh") -> list[str]:
    labels = mesh.cohesive_labels
    return ["interface"] * bool(labels.any()) + ["mortar"] * (not labels.all())
