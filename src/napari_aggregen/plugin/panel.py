"""The panel: all steps of the workflow in one dock."""

from typing import Any

from napari.layers import Labels
from qtpy.QtCore import QEvent
from qtpy.QtWidgets import (
    QButtonGroup,
    QGridLayout,
    QPushButton,
    QSizePolicy,
    QStackedWidget,
    QVBoxLayout,
    QWidget,
)

from napari_aggregen.plugin.controls.forms import create_row
from napari_aggregen.plugin.controls.message_label import MessageLabel
from napari_aggregen.plugin.jobs.precompilation import start_precompilation
from napari_aggregen.plugin.project.controls import ProjectControls
from napari_aggregen.plugin.state.state_store import State, get_state_store
from napari_aggregen.plugin.steps import STEPS

_BUTTONS_PER_ROW = 4
_STEPS_BY_NAME = {step.name: step for step in STEPS}
_OVERLAY_STEPS = "Measure", "Generate"
"""Their overlays follow the stones even while another step is shown."""


class Panel(QWidget):
    """A numbered button per step, above the current step's widget.

    Attributes
    ----------
    step_buttons : dict
        The button of each step, by name.
    pages : dict
        The widgets that have been created so far, by step name.
    project : ProjectControls
        Saves and opens projects.
    """

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__()
        self._viewer = napari_viewer
        self.step_buttons: dict[str, QPushButton] = {}
        self.pages: dict[str, QWidget] = {}
        self.summary, self.project = MessageLabel(), ProjectControls(napari_viewer)
        self._stack = QStackedWidget()
        self._button_group = QButtonGroup(self)
        self._button_group.idClicked.connect(self._on_step_clicked)
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Expanding)

        header = QGridLayout()
        header.setContentsMargins(6, 4, 6, 0)
        header.setSpacing(3)
        for index, step in enumerate(STEPS):
            button = QPushButton(f"{index + 1}  {step.name}", checkable=True, toolTip=step.summary)
            button.setStyleSheet("QPushButton { text-align: left; padding: 4px 5px; }")
            self.step_buttons[step.name] = button
            self._button_group.addButton(button, index)
            header.addWidget(button, *divmod(index, _BUTTONS_PER_ROW))
        row, column = divmod(len(STEPS), _BUTTONS_PER_ROW)
        project_buttons = create_row(self.project.open_button, self.project.save_button).native
        project_buttons.layout().setSpacing(header.spacing())
        project_buttons.setStyleSheet("QPushButton { padding: 4px 5px; }")
        header.addWidget(project_buttons, row, column, 1, _BUTTONS_PER_ROW - column)
        for widget in (self.project, self.summary):
            header.addWidget(widget, header.rowCount(), 0, 1, _BUTTONS_PER_ROW)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(0)
        layout.addLayout(header)
        layout.addWidget(self._stack, 1)
        self.project.closing.connect(self._reset_pages)
        self.show_step(_choose_first_step(napari_viewer))
        start_precompilation()
        get_state_store(napari_viewer).attach(self)

    def get_state(self) -> State:
        """Return the name of the current step, and of those whose widgets exist."""
        return {"step": STEPS[self._button_group.checkedId()].name, "pages": list(self.pages)}

    def set_state(self, state: State) -> None:
        """Show the step of a result of `get_state`, or else the first one without a result."""
        for page_name in _OVERLAY_STEPS:
            if page_name in state.get("pages", ()):
                self.get_page(page_name)
        name = state.get("step")
        self.show_step(name if name in _STEPS_BY_NAME else _choose_first_step(self._viewer))

    def get_page(self, name: str) -> Any:
        """Return the widget of the step `name`, and create it on first use."""
        if name not in self.pages:
            self.pages[name] = _STEPS_BY_NAME[name].create_widget(self._viewer)
            self._stack.addWidget(self.pages[name])
        return self.pages[name]

    def show_step(self, name: str) -> Any:
        """Make the step `name` the current one, and return its widget."""
        page, step = self.get_page(name), _STEPS_BY_NAME[name]
        self._stack.setCurrentWidget(page)
        self.step_buttons[name].setChecked(True)
        self.summary.set_message(f"Step {STEPS.index(step) + 1} of {len(STEPS)}. {step.summary}")
        return page

    def event(self, event: QEvent) -> bool:
        """Close the pages with the dock. napari signals that only by clearing the parent."""
        if event.type() == QEvent.Type.ParentChange and self.parent() is None:
            get_state_store(self._viewer).detach(self)
            self.project.close_jobs()
            self._close_pages()
        return bool(super().event(event))

    def _close_pages(self) -> None:
        while self.pages:
            self.pages.popitem()[1].setParent(None)

    def _reset_pages(self) -> None:
        self._close_pages()
        get_state_store(self._viewer).clear_pending()
        self.show_step(STEPS[0].name)

    def _on_step_clicked(self, index: int) -> None:
        self.show_step(STEPS[index].name)


def _choose_first_step(viewer: Any) -> str:
    """Return the first step whose result the viewer does not hold yet."""
    if any(isinstance(layer, Labels) for layer in viewer.layers):
        return "Measure"
    return "Separate" if len(viewer.layers) else "Open scan"
