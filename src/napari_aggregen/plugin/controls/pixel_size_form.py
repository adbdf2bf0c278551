"""The boxes for a layer's pixel size."""

from magicgui.widgets import Label
from qtpy.QtCore import QObject, Signal
from qtpy.QtWidgets import QComboBox

from napari_aggregen._core.grid import Grid
from napari_aggregen._core.units import PIXEL_UNIT, UNITS
from napari_aggregen.plugin.controls.forms import create_row
from napari_aggregen.plugin.controls.number_box import NumberBox, create_number_box
from napari_aggregen.plugin.state.calibration import parse_grid


class PixelSizeForm(QObject):
    """A box per axis and a unit, in `pixel_size_row`."""

    validated = Signal(str)
    """Carries the error message for the last input, which is empty if that was valid."""
    grid_entered = Signal(object)
    """Carries the `Grid` of a valid input."""

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self._grid = Grid((1, 1))
        tooltip = "{}, in the unit beside it. Widgets, console calls and saved files all use it."
        self.size_x = create_number_box(tooltip.format("A pixel's width"))
        self.size_y = create_number_box(tooltip.format("A pixel's height"))
        self.size_z = create_number_box(
            tooltip.format("The distance between slices"), empty="unknown"
        )
        self._z_label = Label(value="z")
        self.unit = QComboBox(toolTip="The unit of all lengths.")
        self.unit.addItems(UNITS)
        self.pixel_size_row = create_row(
            *("x", self.size_x, "y", self.size_y, self._z_label, self.size_z, self.unit),
            stretch=(0, 1, 0, 1, 0, 1, 0),
        )
        self.show_grid(self._grid)
        self.size_x.entered.connect(self._on_size_x_entered)
        for signal in (self.size_y.entered, self.size_z.entered, self.unit.activated):
            signal.connect(self._apply_pixel_size)

    def show_grid(self, grid: Grid | None) -> None:
        """Show `grid`, or disable the row if it is None."""
        self.pixel_size_row.enabled = grid is not None
        if grid is None:
            return
        self._grid = grid
        for widget in (self._z_label.native, self.size_z):
            widget.setVisible(grid.ndim == 3)
        for box, size in zip(self._get_size_boxes(), grid.spacing, strict=True):
            box.show_value(size)
        if self.unit.findText(grid.unit) < 0:
            self.unit.addItem(grid.unit)
        self.unit.setCurrentText(grid.unit)

    def _get_size_boxes(self) -> list[NumberBox]:
        return [self.size_z, self.size_y, self.size_x][-self._grid.ndim :]

    def _on_size_x_entered(self, size: float | None) -> None:
        # Sizes that equal x follow it, so that one number calibrates square pixels.
        spacing = self._grid.spacing
        for box, previous in zip(self._get_size_boxes(), spacing, strict=True):
            if previous == spacing[-1]:
                box.show_value(size)
        # As in the console, a pixel size without a unit is in millimetres.
        if self._grid.unit == PIXEL_UNIT and spacing[-1] == 1 and size != 1:
            self.unit.setCurrentText("mm")
        self._apply_pixel_size()

    def _apply_pixel_size(self) -> None:
        try:
            sizes = [box.value for box in self._get_size_boxes()]
            self._grid = parse_grid(sizes, self.unit.currentText())
        except ValueError as error:
            self.validated.emit(str(error))
            self.show_grid(self._grid)
        else:
            self.validated.emit("")
            self.grid_entered.emit(self._grid)
