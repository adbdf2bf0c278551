"""Finds the controls of a widget by attribute path, and reads and writes their values."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import is_dataclass
from operator import attrgetter
from typing import Any

from magicgui import widgets
from qtpy.QtCore import Qt
from qtpy.QtWidgets import (
    QCheckBox,
    QComboBox,
    QDoubleSpinBox,
    QLineEdit,
    QListWidget,
    QPlainTextEdit,
    QRadioButton,
    QSlider,
    QSpinBox,
    QTabBar,
    QTabWidget,
    QTextEdit,
)

from napari_aggregen.plugin.controls.device_choice import DeviceChoice
from napari_aggregen.plugin.controls.layer_choice import LayerChoice
from napari_aggregen.plugin.controls.materials_form import MaterialsForm
from napari_aggregen.plugin.controls.model_choice import ModelChoice
from napari_aggregen.plugin.controls.number_box import NumberBox
from napari_aggregen.plugin.controls.stone_choice import StoneChoice

_PLUGIN_PACKAGE = "napari_aggregen.plugin."
_SHARED_PACKAGES = f"{_PLUGIN_PACKAGE}state.", f"{_PLUGIN_PACKAGE}jobs."
_SHARED_CONTROLS = DeviceChoice, MaterialsForm, ModelChoice
"""They show the session or the model registry, which have their own state."""
_MAGICGUI_CHOICES = widgets.ComboBox, widgets.RadioButtons
_MAGICGUI_INPUTS = (
    *_MAGICGUI_CHOICES,
    *(widgets.CheckBox, widgets.SpinBox, widgets.FloatSpinBox, widgets.LineEdit, widgets.TextEdit),
)
_QT_ACCESSORS = {
    (QCheckBox, QRadioButton): ("isChecked", "setChecked"),
    (QSpinBox, QDoubleSpinBox, QSlider): ("value", "setValue"),
    (QLineEdit,): ("text", "setText"),
    (QTextEdit, QPlainTextEdit): ("toPlainText", "setPlainText"),
    (QTabBar, QTabWidget): ("currentIndex", "setCurrentIndex"),
}
_CONTROL_TYPES = (
    *(widgets.FileEdit, QComboBox, QListWidget, *_MAGICGUI_INPUTS),
    *(control_type for types in _QT_ACCESSORS for control_type in types),
)
_MAX_PASSES = 3


def iterate_members(root: Any, excluded: Iterable[str] = ()) -> Iterator[tuple[str, Any]]:
    """Yield each object below `root` once, with its shortest path, such as "form.sides.0".

    The search enters lists, dictionaries and the plugin's own objects, but not the paths
    `excluded`.
    """
    visited = {id(root), *(id(attrgetter(path)(root)) for path in excluded)}
    queue = deque([("", vars(root))])
    while queue:
        prefix, members = queue.popleft()
        for name, member in sorted(members.items(), key=lambda item: item[0].startswith("_")):
            if id(member) not in visited:
                visited.add(id(member))
                yield prefix + name, member
                queue.append((f"{prefix}{name}.", _get_children(member)))


def find_controls(root: Any, excluded: Iterable[str] = ()) -> dict[str, Any]:
    """Return the input controls among `iterate_members`, by path."""
    members = iterate_members(root, excluded)
    return {path: member for path, member in members if isinstance(member, _CONTROL_TYPES)}


def read_control(control: Any) -> Any:
    """Return the value of a result of `find_controls`."""
    if isinstance(control, LayerChoice):
        return control.value, control.is_user_selected
    if isinstance(control, StoneChoice):
        # The first entry is the fallback, which the measured stones replace once they exist.
        return control.currentData() if control.currentIndex() > 0 else control._preferred_key
    if isinstance(control, QComboBox):
        return _get_item_value(control, control.currentIndex())
    if isinstance(control, QListWidget):
        items = map(control.item, range(control.count()))
        return tuple(item.text() for item in items if item.checkState() == Qt.CheckState.Checked)
    if isinstance(control, widgets.FileEdit):
        return control.line_edit.value
    if isinstance(control, (NumberBox, *_MAGICGUI_INPUTS)):
        return control.value if has_choices(control) else None
    return getattr(control, _get_accessors(control)[0])()


def write_controls(controls: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """Give `controls` their `values`, by path. Return the values that are not listed choices."""

    def find_differences() -> dict[str, Any]:
        return {
            path: value
            for path, value in values.items()
            if path in controls and read_control(controls[path]) != value
        }

    # One control can reset another, as a preset does.
    for _ in range(_MAX_PASSES):
        for path, value in find_differences().items():
            _write_control(controls[path], value)
    return find_differences()


def has_choices(control: Any) -> bool:
    """Return False for a combo box without items, and True for any other control."""
    if isinstance(control, _MAGICGUI_CHOICES):
        return bool(control.choices)
    return not isinstance(control, QComboBox) or control.count() > 0


def _get_children(member: Any) -> dict[str, Any]:
    if isinstance(member, dict | list | tuple):
        items = member.items() if isinstance(member, dict) else enumerate(member)
        return {str(key): value for key, value in items if hasattr(value, "__dict__")}
    module = type(member).__module__
    is_container = module.startswith(_PLUGIN_PACKAGE) and not module.startswith(_SHARED_PACKAGES)
    is_leaf = isinstance(member, _CONTROL_TYPES + _SHARED_CONTROLS) or is_dataclass(member)
    return vars(member) if is_container and not is_leaf else {}


def _write_control(control: Any, value: Any) -> None:
    if isinstance(control, LayerChoice):
        layer, is_user_selected = value
        if layer is not control.value and layer in control._values:
            control.value = layer
        control.is_user_selected |= is_user_selected and layer is control.value
    elif isinstance(control, StoneChoice):
        control._preferred_key = value
        control.refresh()
    elif isinstance(control, QComboBox):
        items = [_get_item_value(control, index) for index in range(control.count())]
        if value in items:
            control.setCurrentIndex(items.index(value))
    elif isinstance(control, QListWidget):
        for item in map(control.item, range(control.count())):
            is_checked = item.text() in value
            item.setCheckState(Qt.CheckState.Checked if is_checked else Qt.CheckState.Unchecked)
    elif isinstance(control, widgets.FileEdit):
        control.line_edit.value = value
    elif isinstance(control, NumberBox):
        control.show_value(value)
        control.entered.emit(value)
    elif isinstance(control, _MAGICGUI_INPUTS):
        if not isinstance(control, _MAGICGUI_CHOICES) or value in control.choices:
            control.value = value
    else:
        getattr(control, _get_accessors(control)[1])(value)


def _get_item_value(box: QComboBox, index: int) -> Any:
    data = box.itemData(index)
    return box.itemText(index) if data is None else data


def _get_accessors(control: Any) -> tuple[str, str]:
    return next(names for types, names in _QT_ACCESSORS.items() if isinstance(control, types))
