"""The Open scan widget."""

from functools import partial
from pathlib import Path
from typing import Any
from weakref import WeakSet

from qtpy.QtWidgets import QFileDialog, QLineEdit, QPushButton

from napari_aggregen._core.grid import Grid
from napari_aggregen._core.scan import as_scan
from napari_aggregen.io.images import OptionRequiredError
from napari_aggregen.plugin.controls.forms import create_form, create_row
from napari_aggregen.plugin.controls.message_label import MessageLabel
from napari_aggregen.plugin.controls.pixel_size_form import PixelSizeForm
from napari_aggregen.plugin.controls.progress_bar import JobProgressBar
from napari_aggregen.plugin.controls.session_widget import SessionWidget
from napari_aggregen.plugin.jobs.runner import JobRunner
from napari_aggregen.plugin.open_scan.form import OPTION_LABELS, ReadOptionsForm
from napari_aggregen.plugin.open_scan.tasks import OpenedScan, open_scan
from napari_aggregen.plugin.reader_writer import add_layer_data
from napari_aggregen.plugin.state.calibration import assign_grid

_INTRODUCTION = (
    "Opens a scan with its pixel size: TIFF, PNG, DICOM, NRRD, MetaImage, NIfTI, OME-Zarr, HDF5, "
    ".npy, raw data, or a directory of slices."
)


class OpenScanWidget(SessionWidget):
    """Opens any file or directory that `read_image` supports, and asks for required options."""

    unstored_controls = "form", "pixel_size"  # they depend on the file, which is asked again

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.jobs, self.form = JobRunner(self, needs_torch=False), ReadOptionsForm()
        self.path = QLineEdit(
            placeholderText="Path of a file or directory", toolTip="Press Enter to open it."
        )
        self.file_button = QPushButton("Choose file…", toolTip="One image, stack or volume.")
        self.directory_button = QPushButton(
            "Choose directory…", toolTip="Numbered slices, a DICOM series or an OME-Zarr."
        )
        self.open_button = QPushButton("Open", toolTip="Adds the scan as a layer.")
        self.pixel_size = PixelSizeForm(self)
        self._pixel_size_view = create_form({"Pixel size": self.pixel_size.pixel_size_row}).native
        self._opened_layers: WeakSet[Any] = WeakSet()
        self.column.addWidget(MessageLabel(_INTRODUCTION))
        self.column.addWidget(create_row(self.file_button, self.directory_button).native)
        self.column.addWidget(self.path)
        self.column.addWidget(self.form.container.native)
        self.column.addWidget(self._pixel_size_view)
        self._pixel_size_view.hide()
        self.column.addStretch()
        self.set_footer([self.open_button], JobProgressBar(self.jobs))

        self.file_button.clicked.connect(self._choose_file)
        self.directory_button.clicked.connect(self._choose_directory)
        self.open_button.clicked.connect(self._start_reading)
        self.path.returnPressed.connect(self._start_reading)
        self.path.textChanged.connect(self._on_path_changed)
        self.pixel_size.validated.connect(self.message.set_alert)
        self.pixel_size.grid_entered.connect(self._assign_grid)
        self.displayed_changed.connect(self._show_pixel_size)
        self.jobs.failed.connect(self.message.set_alert)
        self.jobs.busy_changed.connect(self.open_button.setDisabled)
        self.connect_session()

    def open_path(self, path: str) -> None:
        """Start to read a file or directory. An empty `path` is a cancelled dialog."""
        if path:
            self.path.setText(path)
            self._start_reading()

    def _choose_file(self) -> None:
        self.open_path(QFileDialog.getOpenFileName(self, "Open scan", self.path.text())[0])

    def _choose_directory(self) -> None:
        self.open_path(QFileDialog.getExistingDirectory(self, "Open scan", self.path.text()))

    def _on_path_changed(self) -> None:
        self.jobs.cancel()
        self.form.reset()
        self._opened_layers.clear()
        self._show_pixel_size()
        self.message.set_message("")

    def _show_pixel_size(self) -> None:
        layers = [layer for layer in self._opened_layers if layer in self.viewer.layers]
        self._pixel_size_view.setVisible(bool(layers))
        try:
            self.pixel_size.show_grid(as_scan(layers[0], stack=True).grid if layers else None)
        except ValueError:  # the user has sheared the layer
            self.pixel_size.show_grid(None)

    def _assign_grid(self, grid: Grid) -> None:
        for layer in self._opened_layers:
            assign_grid(layer, as_scan(layer, stack=True), grid)
            self.message.set_message(f"{layer.name!r} now has this pixel size.")

    def _start_reading(self) -> None:
        try:
            if not (text := self.path.text().strip().strip('"')):
                raise ValueError("Choose a file or a directory first.")
            options = self.form.get_options()
        except ValueError as error:
            self.message.set_alert(str(error))
            return
        self.message.set_message("")
        self.jobs.submit(partial(open_scan, Path(text), options), self._on_result)

    def _on_result(self, result: OpenedScan | OptionRequiredError) -> None:
        if isinstance(result, OpenedScan):
            layers = [add_layer_data(self.viewer, *data) for data in result.layers]
            self._opened_layers = WeakSet(layers)
            self._show_pixel_size()
            self.message.set_message(f"Opened {layers[-1].name!r}. {result.description}")
        elif result.options.keys() <= self.form.required_options:
            self.message.set_alert(str(result))
        else:
            self.form.require_options(result.options)
            labels = ", ".join(OPTION_LABELS[name] for name in result.options if name != "axes")
            self.message.set_message(
                f"This file needs more input: {labels}. Fill that in, then press Open."
            )
