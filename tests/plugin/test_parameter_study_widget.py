import tomllib
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from qtpy.QtWidgets import QMessageBox
from support import create_label_image

import napari_aggregen as ag


def set_small_specimen(driver, form):
    for box, text in ((form.pixel_size, "0.25"), (form.grading.fraction, "25")):
        driver.type_text(box, text)
    for box in form.sides[:2]:
        driver.type_text(box, "30")


def open_small_study(driver):
    driver.type_text(driver.pack.form.grading.max_size, "4")
    set_small_specimen(driver, driver.pack.form)
    widget = driver.parameter_study
    widget.grid.directory.value, widget.grid.seeds.value = "out", 2
    widget.grid.rows[0].values.setText("1; 2,5")
    return widget


def test_writes_the_toml_that_gives_its_table(driver):
    widget = open_small_study(driver)
    assert "2D box of 30 × 30 mm with 25 % aggregate" in widget.intro.text()
    assert widget.grid.run_count.text() == "makes 4 runs"
    driver.type_text(widget.materials[0].boxes["modulus", "mortar"], "30")
    driver.click_button(widget.run_button)
    contents = tomllib.loads(Path("out/study.toml").read_text())
    assert contents["vary"] == {"elongation": [1, 2.5]}
    assert contents["pack"]["grading"] == {"smallest": 2, "largest": 4, "exponent": 0.5}
    assert contents["materials"]["aggregate"]["youngs_modulus"] == pytest.approx(84)
    expected = ag.run_parameter_study("out/study.toml", "again", progress=False)
    pd.testing.assert_frame_equal(widget.table, expected)
    assert widget.results.summary.text().startswith("4 of 4 runs succeeded.")
    widget.results.result.setCurrentIndex(widget.results.result.findData("diffusivity"))
    line = widget.results.plot.figure.axes[0].containers[0].lines[0]
    np.testing.assert_allclose(
        line.get_xydata()[:, 1], expected.groupby("elongation")["diffusivity"].mean()
    )

    widget.grid.from_file.value, widget.grid.file.value = True, "out/study.toml"
    widget.table = None
    driver.click_button(widget.run_button)
    pd.testing.assert_frame_equal(widget.table, expected)


def test_mistake_is_named_and_another_study_is_replaced_only_on_request(driver):
    widget, row = open_small_study(driver), driver.parameter_study.grid.rows[1]
    row.parameter.value = "itz.diffusivity"
    driver.click_button(widget.run_button)
    assert "needs itz above 0" in widget.message.text()
    assert not Path("out/study.toml").exists()
    row.parameter.value = "fraction"
    Path("out/study.toml").write_text("# mine")
    for answer in (QMessageBox.StandardButton.No, QMessageBox.StandardButton.Yes):
        assert Path("out/study.toml").read_text() == "# mine"
        with mock.patch.object(QMessageBox, "question", return_value=answer):
            driver.click_button(widget.save_button)
    assert tomllib.loads(Path("out/study.toml").read_text())["vary"]["fraction"] == [0.2, 0.3, 0.4]
    assert not Path("out/runs").exists()


def test_measured_stones_and_clustering_become_files_that_a_second_click_reuses(driver, qtbot):
    driver.add_layer(create_label_image(5, 6, radius=7), scale=(0.25, 0.25), units="mm")
    widget = driver.parameter_study
    set_small_specimen(driver, widget.form)
    widget.form.scan.clustering.value = True
    widget.grid.directory.value, widget.grid.seeds.value = "out", 1
    widget.grid.rows[0].parameter.value = ""
    with qtbot.waitSignal(widget.jobs.stopped, timeout=120_000):
        widget.run_button.click()
        qtbot.waitUntil(lambda: widget.jobs.busy, timeout=120_000)
        widget.progress_bar.cancel_button.click()
    assert "Run study resumes" in widget.message.text()
    with mock.patch.object(QMessageBox, "question") as question:
        for button in (widget.save_button, widget.run_button):
            driver.click_button(button)
    question.assert_not_called()
    assert widget.table["reason"].tolist() == [""]
    contents = tomllib.loads(Path("out/study.toml").read_text())
    assert len(ag.read_table(Path("out", contents["stones"]))) == len(driver.table)
    assert ag.read_image(Path("out", contents["pack"]["clustering"])).spacing == (0.25, 0.25)
