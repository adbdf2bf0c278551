"""Describes a viewer and its panel from what they show, without the code of projects.

As a script, it opens a project in a new process and prints that description.
"""

import dataclasses
import json
import sys
import time
import weakref
import zlib

import numpy as np
import pandas as pd
from napari.components import ViewerModel
from napari.layers import Labels, Layer
from qtpy import QtWidgets
from qtpy.QtCore import Qt

import napari_aggregen as ag
from napari_aggregen._core.calibrated import get_calibration
from napari_aggregen.plugin.jobs.runner import JobRunner
from napari_aggregen.plugin.panel import Panel
from napari_aggregen.plugin.steps import STEPS


def describe(value):
    """Return JSON that differs if the content or the type of `value` does."""
    if isinstance(value, Layer):
        return f"layer {value.name}"
    if isinstance(value, weakref.ref):
        return describe(value())
    if isinstance(value, pd.DataFrame | pd.Series):
        return [str(value.dtypes), zlib.crc32(value.to_csv().encode()), describe(value.attrs)]
    if hasattr(value, "dtype") and np.ndim(value) and value.dtype != object:
        checksum = zlib.crc32(np.asarray(value).tobytes())
        return [f"{value.dtype} {value.shape} {checksum}", describe(get_calibration(value))]
    if dataclasses.is_dataclass(value):
        parts = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return [type(value).__name__, describe(parts)]
    if hasattr(value, "model_dump"):
        return describe(value.model_dump())
    if isinstance(value, dict):
        return {str(describe(key)): describe(item) for key, item in value.items()}
    if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim):
        return [describe(item) for item in value]
    if isinstance(value, float):
        return repr(float(value))
    return value.__name__ if callable(value) else repr(value)


def describe_layer(layer):
    data, options, layer_type = layer.as_layer_data_tuple()
    description = {name: describe(value) for name, value in options.items()}
    if isinstance(layer, Labels):
        description["colormap"] = describe([layer.get_color(label) for label in range(1, 60)])
        description["brush"] = describe([layer.contour, layer.brush_size, layer.editable])
    data = list(data) if options.get("multiscale") else data
    return description | {"type": layer_type, "data": describe(data)}


def describe_page(page):
    """Return the values of all inputs of a step, and its texts apart from the last message."""
    values = []
    for child in page.findChildren(QtWidgets.QWidget):
        if isinstance(child, QtWidgets.QComboBox):
            values.append(child.currentText())
        elif isinstance(child, QtWidgets.QCheckBox | QtWidgets.QRadioButton):
            values.append(f"{child.text()}: {child.isChecked()}")
        elif isinstance(child, QtWidgets.QTextEdit):
            values.append(child.toPlainText())
        elif isinstance(child, QtWidgets.QListWidget):
            items = map(child.item, range(child.count()))
            values += [item.text() for item in items if item.checkState() == Qt.CheckState.Checked]
        elif isinstance(child, QtWidgets.QLabel | QtWidgets.QLineEdit):
            is_shown = isinstance(child, QtWidgets.QLineEdit) or child.isVisibleTo(page)
            values += [child.text()] * (is_shown and child is not page.message)
    return sorted(filter(None, values))


def describe_analysis(viewer, panel):
    """Return the layers, the view, the session and every page, which are shown one by one."""
    wait_until_idle(panel)
    step = panel.summary.text()
    description = {
        "step": step,
        "layers": [describe_layer(layer) for layer in viewer.layers],
        "view": describe([viewer.dims.point, viewer.scene.camera, viewer.layers.selection.active]),
    }
    for step in STEPS:
        page = panel.show_step(step.name)
        wait_until_idle(panel)
        description[step.name] = describe_page(page)
    session = page.session
    edits = session.edits.get_edits(session.measurement)
    tables = session.measurement.table, session.generated_table
    description["session"] = describe([tables, edits, session.filter, session.selection.row])
    return json.loads(json.dumps(description))


def wait_until_idle(panel, timeout=300):
    def is_idle():
        pages = panel.pages.values()
        return (
            panel.project.is_idle
            and all(page.session.is_current and getattr(page, "is_idle", True) for page in pages)
            and not any(runner.busy for runner in panel.findChildren(JobRunner))
        )

    deadline, idle_count = time.monotonic() + timeout, 0
    while idle_count < 3:
        assert time.monotonic() < deadline
        time.sleep(0.005)
        QtWidgets.QApplication.processEvents()
        idle_count = idle_count + 1 if is_idle() else 0


def open_panel(viewer, dock):
    """Return a panel in `dock`, which is shown without being drawn."""
    panel = Panel(viewer)
    panel.setParent(dock)
    dock.setUpdatesEnabled(False)
    dock.show()
    panel.show()
    return panel


if __name__ == "__main__":
    viewer = ViewerModel()
    project = ag.load_project(viewer, sys.argv[1], progress=False)
    assert not project.problems
    application, dock = QtWidgets.QApplication([]), QtWidgets.QWidget()
    panel = open_panel(viewer, dock)
    print(json.dumps(describe_analysis(viewer, panel)))
    panel.setParent(None)
