"""The widgets' state, starting from the stored project, which has a result of every step."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import project_support
import pytest
from napari.components import ViewerModel
from project_support import describe_analysis, open_panel, wait_until_idle
from qtpy.QtWidgets import QWidget
from support import create_label_image

import napari_aggregen as ag
from napari_aggregen.plugin.project.reader import get_reader

STORED_DIRECTORY = Path(project_support.__file__).with_name("stored")
PATH = Path("project-format-1.aggregen")


@pytest.fixture
def viewer():
    for name in (PATH.name, "project-scan.tif"):
        shutil.copy(STORED_DIRECTORY / name, name)
    return ViewerModel()


@pytest.fixture
def dock(qtbot):
    qtbot.addWidget(dock := QWidget())
    yield dock
    for child in dock.children():
        child.setParent(None)


def test_buttons_restore_the_stored_analysis_and_save_it_for_a_new_process(viewer, dock):
    panel = open_panel(viewer, dock)
    separate, measure, pack = map(panel.get_page, ("Separate", "Measure", "Pack"))
    panel.project.open_path(PATH)
    assert not panel.project.save_button.isEnabled()
    wait_until_idle(panel)
    assert "was not" not in panel.project.message.text()

    # The values that were typed for the stored project.
    assert panel.step_buttons["Simulate"].isChecked()
    assert (separate.form.neck.value, separate.form.threshold.value) == (60, 121.5)
    assert (separate.form.method.value, separate.form.fill_holes.value) == ("threshold", False)
    assert separate.form.segmenter.entry.model.value.architecture == "segmenter"
    assert separate.strokes.layer.data[8, 8] == 1
    assert (measure.form.min_diameter.value, measure.plots.descriptor.value) == (4.9, "circularity")
    assert (pack.form.grading.fraction.value, pack.form.seed.value) == (20, 3)
    assert panel.get_page("Generate").preview.editor.edits == {"elongation": 1.8}
    assert panel.get_page("Train").form.epochs.value == 7
    assert panel.get_page("Texture").drawing_form.iterations.value == 13
    assert panel.get_page("Scale study").study.factors == [1, 2]
    assert "'pack stones' against" in panel.get_page("Compare").verdict.text()
    assert panel.get_page("Mesh").save_button.isEnabled()
    simulate = panel.get_page("Simulate")
    assert simulate.run.result.materials["mortar"][0] == 31_000
    assert simulate.field_layer.layer.visible

    viewer.layers["cracks"].add([30, 40])
    measure.session.materials.set_value("diffusivity", "pore", 4.0)
    wait_until_idle(panel)
    panel.project.save_path(PATH)
    expected = describe_analysis(viewer, panel)
    command = [sys.executable, project_support.__file__, PATH]
    actual = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    for name in expected:
        assert actual[name] == expected[name], name
    viewer.layers.selection.active = layer = viewer.layers["pack stones"]
    assert pack.summary.text() == layer.metadata["mesostructure"].report.summary()


def test_state_survives_saves_without_a_panel_and_after_closing_it(viewer, dock):
    ag.load_project(viewer, PATH)
    panel = open_panel(viewer, dock)
    panel.get_page("Train").form.epochs.value = 9
    panel.setParent(None)
    ag.save_project(viewer, PATH)
    results = ag.load_project(viewer := ViewerModel(), PATH).results
    assert set(results) >= {"table", "study", "unfolding", "comparison", "mesh", "elasticity"}
    assert open_panel(viewer, dock).get_page("Train").form.epochs.value == 9


def test_closing_the_present_work_waits_until_the_project_has_been_read(viewer, dock):
    viewer.add_image(np.eye(4), name="saved")
    ag.save_project(viewer, "plain.aggregen")
    viewer.layers[0].name = "unsaved"
    panel = open_panel(viewer, dock)
    panel.get_page("Train").form.epochs.value = 9
    panel.project.open_path(Path("project-scan.tif"), close_layers=True)
    wait_until_idle(panel)
    assert "is not a project" in panel.project.message.text()
    assert viewer.layers[0].name == "unsaved"
    panel.project.open_path(Path("plain.aggregen"), close_layers=True)
    wait_until_idle(panel)
    assert viewer.layers[0].name == "saved"
    assert panel.get_page("Train").form.epochs.value != 9


def test_naparis_reader_opens_only_projects(viewer):
    viewer.add_image(np.eye(4), name="scan")
    ag.save_project(viewer, PATH)
    assert get_reader("labels.aggregen.tif") is None
    layers = get_reader(str(PATH))(str(PATH))
    assert layers[0].name == "scan"


def test_loaded_table_with_its_edits_and_the_sieve_file_outlive_their_files(dock):
    viewer = ViewerModel()
    table = ag.measure(create_label_image())
    ag.write_table(table, "stones.csv")
    Path("sieves.csv").write_text("size (mm),passing (%)\n2,20\n4,55\n8,100\n")
    panel = open_panel(viewer, dock)
    measure, grading = panel.get_page("Measure"), panel.get_page("Pack").form.grading
    measure.load_table(Path("stones.csv"))
    grading.kind.value = "file"
    grading.file.set_file(Path("sieves.csv"))
    wait_until_idle(panel)
    measure.session.edits.set_edits(measure.session.measurement, 4, {"elongation": 2.5})
    ag.save_project(viewer, PATH)
    for name in ("stones.csv", "sieves.csv"):
        Path(name).unlink()

    ag.load_project(viewer := ViewerModel(), PATH)
    panel = open_panel(viewer, dock)
    session, grading = panel.get_page("Pack").session, panel.get_page("Pack").form.grading
    wait_until_idle(panel)
    assert session.measurement.table["area"].tolist() == table["area"].tolist()
    assert session.edits.get_edits(session.measurement) == {4: {"elongation": 2.5}}
    assert grading.kind.value == "file"
    assert "55" in grading.file.message.text()
