"""The panel's buttons that save and open a project in the background."""

from functools import partial
from pathlib import Path
from typing import Any

from qtpy.QtCore import QTimer, Signal
from qtpy.QtWidgets import QFileDialog, QMessageBox, QPushButton, QVBoxLayout, QWidget

from napari_aggregen._core.exceptions import USER_ERRORS
from napari_aggregen.plugin.controls.dialogs import ask_save_path
from napari_aggregen.plugin.controls.message_label import MessageLabel
from napari_aggregen.plugin.controls.progress_bar import JobProgressBar
from napari_aggregen.plugin.jobs.runner import JobRunner
from napari_aggregen.plugin.layers.arrangement import append_layer
from napari_aggregen.plugin.project.api import resolve_project_path
from napari_aggregen.plugin.project.archive import PROJECT_SUFFIX
from napari_aggregen.plugin.project.loading import (
    Project,
    discard_duplicate_overlays,
    read_project,
    restore_states,
)
from napari_aggregen.plugin.project.snapshot import take_snapshot

_MESSAGE_MS = 6000
_MAX_SHOWN_CHARACTERS = 400


class ProjectControls(QWidget):
    """Shows the progress and the outcome. The owner lays out `open_button` and `save_button`.

    Attributes
    ----------
    path : Path or None
        The project that was last opened or saved.
    """

    closing = Signal()
    """The user has chosen to replace the present work with a project, which has been read."""

    def __init__(self, viewer: Any) -> None:
        super().__init__()
        self._viewer = getattr(viewer, "__wrapped__", viewer)
        self.path: Path | None = None
        self.jobs, self.message = JobRunner(self, needs_torch=False), MessageLabel()
        self.message.setMinimumWidth(1)  # so that a long path cannot widen the dock
        self.open_button = QPushButton(
            "Open project…", toolTip="Continues the work that Save project has stored."
        )
        self.save_button = QPushButton(
            "Save project…",
            toolTip="Writes all layers, tables, edits, models, results and settings to one file.",
        )
        self._project: Project | None = None
        self._remaining_layers: list[Any] = []
        # A layer per tick, so that the window repaints in between.
        self._layer_timer = QTimer(self, interval=1, timeout=self._add_next_layer)
        self._message_timer = QTimer(self, singleShot=True, interval=_MESSAGE_MS)
        self._message_timer.timeout.connect(self._clear_message)
        progress_bar = JobProgressBar(self.jobs)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(progress_bar)
        layout.addWidget(self.message)

        self.open_button.clicked.connect(self._ask_to_open)
        self.save_button.clicked.connect(self._ask_to_save)
        progress_bar.cancel_button.clicked.connect(lambda: self._show_outcome("Cancelled.", []))
        self.jobs.failed.connect(self._show_error)
        self.jobs.busy_changed.connect(self._update_buttons)

    @property
    def is_idle(self) -> bool:
        """Whether no project is being saved or opened."""
        return not self.jobs.busy and self._project is None

    def save_path(self, path: Path) -> None:
        """Start to save the viewer as the project `path`."""
        try:
            snapshot = take_snapshot(self._viewer, resolve_project_path(path))
        except USER_ERRORS as error:
            self._show_error(str(error))
        else:
            self._show_status(f"Saving {path.name}…")
            self.jobs.submit(snapshot.write, partial(self._on_saved, path))

    def open_path(self, path: Path, *, close_layers: bool = False) -> None:
        """Start to open a project. With `close_layers`, it replaces the present layers."""
        self._show_status(f"Opening {path.name}…")
        closed_layers = list(self._viewer.layers) if close_layers else []  # not any added later
        read = partial(read_project, resolve_project_path(path))
        self.jobs.submit(read, partial(self._on_read, path, closed_layers))

    def close_jobs(self) -> None:
        """Cancel any save, which leaves an earlier file whole, and stop adding layers."""
        self._layer_timer.stop()
        self.jobs.close()

    def _on_saved(self, path: Path, problems: list[str]) -> None:
        self.path = path
        self._show_outcome(f"Saved {path.name}.", problems)

    def _on_read(self, path: Path, closed_layers: list[Any], project: Project) -> None:
        if closed_layers:
            self.closing.emit()
            # All in one tick: removing a layer per tick crashed vispy's repaint under Mesa.
            with self._viewer.layers.batched_update():
                for layer in closed_layers:
                    if layer in self._viewer.layers:
                        self._viewer.layers.remove(layer)
        discard_duplicate_overlays(self._viewer, project)
        self.path, self._project, self._remaining_layers = path, project, list(project.layers)
        self._layer_timer.start()

    def _add_next_layer(self) -> None:
        project, path = self._project, self.path
        assert project is not None
        assert path is not None
        if self._remaining_layers:
            append_layer(self._viewer, self._remaining_layers.pop(0))
            return
        self._layer_timer.stop()
        self._project = None
        self._update_buttons()
        restore_states(self._viewer, project)
        self._show_outcome(f"Opened {path.name}.", project.problems)

    def _show_status(self, text: str, *, alert: bool = False) -> None:
        self._message_timer.stop()
        is_long = len(text) > _MAX_SHOWN_CHARACTERS
        shortened = f"{text[:_MAX_SHOWN_CHARACTERS]}… (Point here for the rest.)"
        self.message.set_message(shortened if is_long else text, alert=alert)
        self.message.setToolTip(text * is_long)

    def _show_error(self, text: str) -> None:
        self._show_status(text, alert=True)

    def _show_outcome(self, text: str, problems: list[str]) -> None:
        self._show_status("\n".join([text, *problems]), alert=bool(problems))
        if not problems:
            self._message_timer.start()

    def _clear_message(self) -> None:
        self._show_status("")

    def _update_buttons(self) -> None:
        for button in (self.open_button, self.save_button):
            button.setEnabled(self.is_idle)

    def _ask_to_save(self) -> None:
        name = str(self.path or "project")
        if path := ask_save_path(self, "Save the project", name, {PROJECT_SUFFIX: "Project"}):
            self.save_path(path)

    def _ask_to_open(self) -> None:
        directory = str(self.path.parent) if self.path else ""
        path, _ = QFileDialog.getOpenFileName(
            self, "Open a project", directory, f"Project (*{PROJECT_SUFFIX})"
        )
        if path and (close_layers := self._ask_to_close_layers()) is not None:
            self.open_path(Path(path), close_layers=close_layers)

    def _ask_to_close_layers(self) -> bool | None:
        """Return whether to close the present layers, or None if the user cancels."""
        if not self._viewer.layers:
            return False
        box, roles = QMessageBox(self), QMessageBox.ButtonRole
        box.setWindowTitle("Open a project")
        box.setText("Keep the open layers and results? Closing discards what is not saved.")
        keep_button = box.addButton("Keep them", roles.AcceptRole)
        close_button = box.addButton("Close them", roles.DestructiveRole)
        box.addButton(QMessageBox.StandardButton.Cancel)
        box.setDefaultButton(keep_button)
        box.exec()
        return {keep_button: False, close_button: True}.get(box.clickedButton())
