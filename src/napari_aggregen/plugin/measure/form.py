"""The inputs of the Measure widget: how the layer is read, and which stones are kept."""

from dataclasses import replace

from magicgui.widgets import CheckBox, Label, RadioButtons
from qtpy.QtCore import QObject

from napari_aggregen.plugin.controls.forms import create_combo_box, create_form, create_row
from napari_aggregen.plugin.controls.number_box import create_number_box
from napari_aggregen.plugin.controls.pixel_size_form import PixelSizeForm
from napari_aggregen.plugin.measure.index_filter import IndexFilterForm
from napari_aggregen.plugin.state.session import Session

_KINDS = {
    "automatic": "auto",
    "labels: a stone per id": "labels",
    "mask: a stone per connected region": "mask",
}
_EXTENTS = [("this slice", "slice"), ("every slice", "stack"), ("3D stones", "volume")]


class MeasureForm(PixelSizeForm):
    """Writes the extent, the pixel size, the kind and the filter to the session."""

    def __init__(self, session: Session, parent: QObject) -> None:
        super().__init__(parent)
        self._session = session
        self._create_layer_controls()
        self._create_filter_controls()
        diameters = self.min_diameter, "to", self.max_diameter, self._diameter_unit
        self.container = create_form(
            {
                "Measure": self.extent,
                "Pixel size": self.pixel_size_row,
                "Read as": self.kind,
                "Diameters": create_row(*diameters, stretch=(1, 0, 1, 0)),
                "Border": self.include_border,
                "Shape": self.indices.index_row,
                "Classes": self.indices.class_row,
                "Limits": self.indices.status_row,
            }
        )
        self.kind.changed.connect(session.set_kind)
        self.extent.changed.connect(session.set_extent)
        self.grid_entered.connect(session.set_grid)
        for signal in (self.min_diameter.entered, self.max_diameter.entered):
            signal.connect(self._apply_filter)
        self.include_border.changed.connect(self._apply_filter)

    def _create_layer_controls(self) -> None:
        self.kind = create_combo_box(_KINDS, "What the layer holds, if the detection is wrong.")
        self.extent = RadioButtons(choices=_EXTENTS, orientation="horizontal")
        self.extent.native.layout().setContentsMargins(0, 0, 0, 0)
        self.extent.tooltip = "The displayed 2D sections, those of all slices, or whole stones."

    def _create_filter_controls(self) -> None:
        stone_filter = self._session.filter
        tooltip = "The {} diameter to keep. The filter applies in all widgets."
        self.min_diameter = create_number_box(
            tooltip.format("smallest"), stone_filter.min_diameter, empty="any"
        )
        self.max_diameter = create_number_box(
            tooltip.format("largest"), stone_filter.max_diameter, empty="any"
        )
        self._diameter_unit = Label()
        self.indices = IndexFilterForm(self._session, self)
        self.include_border = CheckBox(
            text="Keep stones that touch the border",
            value=stone_filter.include_border,
            tooltip="The image's edge or the specimen's surface cuts them, so their size and "
            "shape are incomplete.",
        )

    def refresh(self) -> None:
        """Show the session's values. A loaded table has only the filter's rows."""
        session, scan = self._session, self._session.scan
        self.pixel_size_row.visible = self.kind.visible = not session.is_from_file
        self.extent.visible = session.has_multiple_slices and not session.is_from_file
        with self.extent.changed.blocked(), self.kind.changed.blocked():
            self.extent.value, self.kind.value = session.extent, session.kind
        self.show_grid(None if scan is None else scan.grid)
        if session.measurement is not None:
            self._diameter_unit.value = session.measurement.unit
        self.indices.refresh()

    def _apply_filter(self) -> None:
        self.validated.emit("")
        stone_filter = replace(
            self._session.filter,
            min_diameter=self.min_diameter.value,
            max_diameter=self.max_diameter.value,
            include_border=self.include_border.value,
        )
        self._session.set_filter(stone_filter)
