"""The base class of the widgets: a scrolling column above a fixed footer."""

from collections.abc import MutableMapping, Sequence
from operator import attrgetter
from typing import Any

from qtpy.QtCore import QEvent, QSize, QTimer, Signal
from qtpy.QtWidgets import (
    QDialog,
    QDockWidget,
    QFrame,
    QPushButton,
    QScrollArea,
    QSizePolicy,
    QVBoxLayout,
    QWidget,
)

from napari_aggregen.plugin.controls.forms import create_row
from napari_aggregen.plugin.controls.message_label import MessageLabel
from napari_aggregen.plugin.controls.model_choice import ModelFileButton
from napari_aggregen.plugin.controls.number_box import NumberBox
from napari_aggregen.plugin.controls.overlay_state import adopt_overlay_layers, get_overlay_states
from napari_aggregen.plugin.controls.progress_bar import JobProgressBar
from napari_aggregen.plugin.controls.settings import (
    find_controls,
    has_choices,
    iterate_members,
    read_control,
    write_controls,
)
from napari_aggregen.plugin.jobs.runner import JobRunner
from napari_aggregen.plugin.layers.overlays import Overlay
from napari_aggregen.plugin.layers.status_bar import attach_view_direction_updater
from napari_aggregen.plugin.state.session import Session
from napari_aggregen.plugin.state.state_store import State, get_state_store

_MIN_DOCK_WIDTH = 430
_MAX_MESSAGE_LINES = 7
_LAYOUT_DELAY_MS = 50


class SessionWidget(QWidget):
    """A dock's content or a page of the panel. It uses its viewer's session until it is closed.

    A subclass fills `column`, calls `set_footer`, and then calls `connect_session`.

    A project stores every input control that the widget's attributes lead to, under its attribute
    path, and the `stored_attributes`. Renaming one of them loses its value in existing projects.

    Attributes
    ----------
    column : QVBoxLayout
        The scrolling area's layout, for inputs and results.
    main_buttons : list of QPushButton
        The buttons in the footer, which does not scroll.
    message : MessageLabel
        The outcome of the last action, in the footer.
    is_displayed : bool
        False while the widget is a hidden page, or a tab behind another.
    """

    displayed_changed = Signal(bool)
    shows_indices = False
    """Whether the progress of the shape indices is shown even if no action waits for them."""
    stored_attributes: tuple[str, ...] = ()
    """The paths of other values to store, such as results. `show_restored_state` shows them."""
    unstored_controls: tuple[str, ...] = ()
    """The paths of the controls, or their containers, that only mirror another state."""

    def __init__(self, viewer: Any) -> None:
        super().__init__()
        # napari's proxy wraps each layer anew on every access, which breaks identity checks.
        self.viewer = getattr(viewer, "__wrapped__", viewer)
        self.session = Session.acquire(self.viewer)
        attach_view_direction_updater(self.session)
        self.main_buttons: list[QPushButton] = []
        self.message = MessageLabel()
        self.is_displayed = self._is_open = True
        self._dock: QDockWidget | None = None
        self._pending_settings: State = {}
        self.setMinimumWidth(_MIN_DOCK_WIDTH)
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Expanding)

        self.scroll_area = QScrollArea(widgetResizable=True, frameShape=QFrame.Shape.NoFrame)
        self.scroll_area.setWidget(QWidget())
        self.column = QVBoxLayout(self.scroll_area.widget())
        self.column.setContentsMargins(0, 0, 2, 0)
        self._scroll_target: QWidget | None = None
        self._scroll_timer = QTimer(self, singleShot=True, interval=_LAYOUT_DELAY_MS)
        self._scroll_timer.timeout.connect(self._scroll_to_target)
        self._layout = QVBoxLayout(self)
        self._layout.setContentsMargins(6, 6, 6, 6)
        self._layout.addWidget(self.scroll_area, 1)
        self._layout.addWidget(_MessageArea(self.message))
        self.index_progress = JobProgressBar(self.session.index_runner, "Shape indices")
        self.index_progress.cancel_button.clicked.connect(self.session.cancel_indices)
        # The bar controls its own visibility, so a container hides it.
        self._index_row = create_row(self.index_progress).native

    def set_footer(self, main_buttons: Sequence[QPushButton], *widgets: QWidget) -> None:
        """Add `main_buttons` side by side, and `widgets` below them, above the message."""
        self.main_buttons = list(main_buttons)
        for button in main_buttons:
            button.setStyleSheet("QPushButton { font-weight: bold; padding: 6px 4px; }")
        for widget in (create_row(*main_buttons).native, self._index_row, *widgets):
            self._layout.insertWidget(self._layout.count() - 1, widget)
        self._on_waiting_changed(False)

    def scroll_to(self, widget: QWidget) -> None:
        """Show `widget`, and scroll it into view once Qt has updated the layout."""
        widget.show()
        self._scroll_target = widget
        self._scroll_timer.start()

    def connect_session(self) -> None:
        """Show the session now and on every change, and report invalid input in `message`."""
        for control in (*self.findChildren(NumberBox), *self.findChildren(ModelFileButton)):
            control.refused.connect(self.message.set_alert)
        self.session.waiting_changed.connect(self._on_waiting_changed)
        self.session.actions_discarded.connect(self._on_actions_discarded)
        self.session.table_changed.connect(self.show_table)
        self.session.selection.changed.connect(self.show_selection)
        self.show_table()
        self.show_selection()
        self.session.table_changed.connect(self.apply_pending_settings)
        if error := get_state_store(self.viewer).attach(self):
            self.message.set_alert(error)
        adopt_overlay_layers(self.viewer, self._find_overlays(), {})

    def get_state(self) -> State:
        """Return the values of the controls, and the `stored_attributes` that are set."""
        controls = find_controls(self, self.unstored_controls)
        state = {path: read_control(control) for path, control in controls.items()}
        for path in self.stored_attributes:
            value = attrgetter(path)(self)
            if value is not None and not (isinstance(value, list) and not value):
                state[path] = dict(value) if isinstance(value, MutableMapping) else value
        state["overlays"] = get_overlay_states(self._find_overlays())
        return state | self._pending_settings

    def set_state(self, state: State) -> None:
        """Restore a result of `get_state`. An attribute that is a mapping keeps its other keys."""
        adopt_overlay_layers(self.viewer, self._find_overlays(), state.get("overlays", {}))
        self.apply_settings(state)
        for path in filter(state.__contains__, self.stored_attributes):
            owner_path, _, name = path.rpartition(".")
            owner = attrgetter(owner_path)(self) if owner_path else self
            if isinstance(mapping := getattr(owner, name), MutableMapping):
                mapping.update(state[path])
            else:
                setattr(owner, name, state[path])
        self.show_restored_state()
        self.apply_pending_settings()

    def show_restored_state(self) -> None:
        """Update the widget after `set_state` has set the controls and `stored_attributes`."""

    def apply_settings(self, state: State) -> None:
        """Give the controls their values in `state`. A choice that is not listed stays pending."""
        self._pending_settings = {}
        self._pending_settings = write_controls(find_controls(self, self.unstored_controls), state)

    def apply_pending_settings(self) -> None:
        """Select the restored choices that are listed by now, and discard those that cannot be."""
        if self._pending_settings:
            self.apply_settings(self._pending_settings)
            controls = find_controls(self, self.unstored_controls)
            self._pending_settings = {
                path: value
                for path, value in self._pending_settings.items()
                if self.session.is_initializing or not has_choices(controls[path])
            }

    def show_table(self) -> None:
        """Update the widget after a change of the table or the filter."""

    def show_selection(self) -> None:
        """Update the widget after a change of the selected stone."""

    def release_viewer(self) -> None:
        """Remove the widget's overlay layers, and disconnect from the viewer's events."""

    def event(self, event: QEvent) -> bool:
        """Track visibility and closing. napari sends no close event; it only clears the parent."""
        if event.type() == QEvent.Type.ParentChange and self.parent() is None and self._is_open:
            self._release()
        elif event.type() == QEvent.Type.Show:
            self._connect_dock()
            get_state_store(self.viewer).prioritize(self)
            self._set_displayed(True)
        elif event.type() == QEvent.Type.Hide:
            self._set_displayed(False)
        return bool(super().event(event))

    def _release(self) -> None:
        self._is_open = False
        get_state_store(self.viewer).detach(self)
        self.session.table_changed.disconnect(self.apply_pending_settings)
        self.session.table_changed.disconnect(self.show_table)
        self.session.selection.changed.disconnect(self.show_selection)
        for runner in self.findChildren(JobRunner):
            runner.close()
        for window in self.findChildren(QDialog):
            window.close()
        self.release_viewer()
        self.session.release()

    def _find_overlays(self) -> list[Overlay]:
        roots = self, *self.session.children()
        members = (member for root in roots for _, member in iterate_members(root))
        return [member for member in members if isinstance(member, Overlay)]

    def _on_waiting_changed(self, is_waiting: bool) -> None:
        is_relevant = is_waiting or self.shows_indices
        self._index_row.setVisible(is_relevant and self.session.index_runner.busy)

    def _on_actions_discarded(self, reason: str) -> None:
        if self.is_displayed:
            self.message.set_alert(reason)

    def _scroll_to_target(self) -> None:
        self.scroll_area.ensureWidgetVisible(self._scroll_target, 0, 0)

    def _connect_dock(self) -> None:
        """Follow the enclosing dock, since a tab that moves behind another gets no hide event."""
        dock = self.parent()
        while dock is not None and not isinstance(dock, QDockWidget):
            dock = dock.parent()
        if dock is not None and dock is not self._dock:
            self._dock = dock
            dock.visibilityChanged.connect(self._on_dock_visibility_changed)

    def _on_dock_visibility_changed(self, is_visible: bool) -> None:
        self._set_displayed(is_visible and not self.isHidden())

    def _set_displayed(self, is_displayed: bool) -> None:
        if self._is_open and is_displayed != self.is_displayed:
            self.is_displayed = is_displayed
            self.displayed_changed.emit(is_displayed)


class _MessageArea(QScrollArea):
    """Fits its label up to `_MAX_MESSAGE_LINES`, so that no message can enlarge the window."""

    def __init__(self, label: MessageLabel) -> None:
        super().__init__(widgetResizable=True, frameShape=QFrame.Shape.NoFrame, visible=False)
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self.setWidget(label)
        label.message_changed.connect(self._on_message_changed)

    def sizeHint(self) -> QSize:
        label = self.widget()
        max_height = _MAX_MESSAGE_LINES * label.fontMetrics().lineSpacing()
        # Reserve the scroll bar's width: once shown, it would wrap the text and so stay needed.
        width = self.maximumViewportSize().width() - self.verticalScrollBar().sizeHint().width()
        frame_height = self.height() - self.maximumViewportSize().height()
        return QSize(0, min(label.heightForWidth(width), max_height) + frame_height)

    def minimumSizeHint(self) -> QSize:
        return self.sizeHint()

    def resizeEvent(self, event: Any) -> None:
        super().resizeEvent(event)
        self.updateGeometry()

    def _on_message_changed(self) -> None:
        self.setVisible(bool(self.widget().text()))
        self.updateGeometry()
