import threading
from importlib.resources import files

import npe2
import numpy as np
import pytest
from napari.components import ViewerModel
from qtpy.QtWidgets import QWidget
from support import create_label_image

from napari_aggregen.plugin.jobs.runner import THREAD_NAME
from napari_aggregen.plugin.launch import PANEL
from napari_aggregen.plugin.panel import Panel
from napari_aggregen.plugin.steps import STEPS


@pytest.fixture
def viewer():
    return ViewerModel()


@pytest.fixture
def open_panel(qtbot, viewer):
    dock = QWidget()
    qtbot.addWidget(dock)

    def create_panel():
        panel = Panel(viewer)
        panel.setParent(dock)
        dock.show()
        return panel

    yield create_panel
    for panel in dock.findChildren(Panel):
        panel.setParent(None)


def test_manifest_lists_the_panel_and_then_each_step_as_a_tab():
    manifest = npe2.PluginManifest.from_file(files("napari_aggregen") / "napari.yaml")
    widgets = manifest.contributions.widgets
    paths = {command.id: command.python_name for command in manifest.contributions.commands}
    expected = [(PANEL, "panel:Panel"), *((step.name, step.widget_path) for step in STEPS)]
    assert [(widget.display_name, paths[widget.command]) for widget in widgets] == [
        (name, f"napari_aggregen.plugin.{path}") for name, path in expected
    ]
    assert all(widget.tabify for widget in widgets)


@pytest.mark.parametrize(
    ("layer_type", "expected_step"),
    [(None, "Open scan"), ("image", "Separate"), ("labels", "Measure")],
)
def test_only_the_first_step_without_a_result_is_created(
    viewer, open_panel, layer_type, expected_step
):
    if layer_type:
        getattr(viewer, f"add_{layer_type}")(create_label_image())
    panel = open_panel()
    assert list(panel.pages) == [expected_step]
    assert panel.step_buttons[expected_step].isChecked()


def test_step_buttons_switch_pages_and_keep_their_inputs(open_panel):
    panel = open_panel()
    panel.step_buttons["Pack"].click()
    pack, changes = panel.pages["Pack"], []
    assert panel.summary.text().startswith("Step 8 of 13.")
    pack.displayed_changed.connect(changes.append)
    panel.step_buttons["Train"].click()
    assert not pack.isVisible()
    panel.step_buttons["Pack"].click()
    assert panel.pages["Pack"] is pack
    assert changes == [False, True]


def test_closing_releases_jobs_session_overlays_and_plot_windows(viewer, open_panel, qtbot):
    previous_threads = set(threading.enumerate())
    source, panel = viewer.add_labels(create_label_image()), open_panel()
    for step in STEPS:
        panel.show_step(step.name)
    session, plot = panel.pages["Pack"].session, panel.pages["Train"].plot
    plot.open_window()
    panel.show_step("Generate")
    qtbot.waitUntil(lambda: "generated outline" in viewer.layers, timeout=120_000)
    threads = set(threading.enumerate()) - previous_threads
    threads = [thread for thread in threads if thread.name.startswith(THREAD_NAME)]
    assert threads
    panel.setParent(None)
    assert list(viewer.layers) == [source]
    assert not plot.enlarged_canvas.isVisible()
    qtbot.waitUntil(lambda: not any(thread.is_alive() for thread in threads), timeout=120_000)
    with qtbot.assertNotEmitted(session.table_changed, wait=200):
        viewer.add_labels(np.flip(create_label_image()))
