import shutil
from pathlib import Path

import numpy as np
import pytest
from deck_solver import Deck
from mesh_support import create_balls, create_touching_structure

import napari_aggregen as ag
from napari_aggregen.homogenization.calculix import MAX_SOLVED_ELEMENTS


def test_estimate_mesh_plot_and_save(driver):
    widget, structure = driver.mesh, create_balls(2, itz=0.05)
    assert not widget.mesh_button.isEnabled()
    structure.add_to(driver.viewer)
    driver.type_text(widget.form.element_size, "1.5")
    estimate = int(widget.form.estimate.text().split()[1].replace(",", ""))
    (layer,) = driver.click_button(widget.mesh_button)
    expected = ag.create_mesh(structure, 1.5)
    np.testing.assert_array_equal(widget.run.mesh.cells, expected.cells)
    assert 0.5 < estimate / len(expected.cells) < 2
    assert "an ITZ of 0.05 mm" in widget.summary.text()
    counts = widget.plot.get_data()
    assert counts["ITZ"].sum() == (expected.phases == ag.Phase.ITZ).sum()
    assert (
        counts["other phases"][10:].sum() == (expected.quality[expected.phases != 2] >= 0.5).sum()
    )
    (replayed,) = driver.replay_call(layer)
    np.testing.assert_array_equal(replayed.vertices, layer.vertices)

    widget.form.interface.value = "cohesive mortar"
    driver.wait_until_idle()
    assert not widget.save_button.isEnabled()
    assert "other inputs" in widget.outdated_notice.text()
    driver.click_button(widget.mesh_button)
    assert layer not in driver.viewer.layers
    driver.type_text(widget.deck_form.materials.boxes["modulus", "mortar"], "31")
    widget.deck_form.load.value = "y"
    widget.save(Path("mesh.inp"))
    driver.wait_until_idle()
    deck = Deck("mesh.inp")
    assert "COHESIVE_MORTAR" in deck.element_sets
    assert deck.select("ELASTIC")[2][1] == [["31", "0.2"]]
    assert deck.select("BOUNDARY")[0][1][-1][:2] == ["REFY", "2"]

    driver.type_text(widget.form.element_size, "-1")
    assert "element_size" in widget.form.estimate.text()


@pytest.mark.skipif(not shutil.which("ccx"), reason="needs CalculiX")
def test_calculix_runs_from_the_given_path(driver):
    widget = driver.mesh
    create_balls(3).add_to(driver.viewer)
    driver.type_text(widget.form.element_size, "3")
    driver.click_button(widget.mesh_button)
    assert [layer.name for layer in widget.layers] == ["mesh stones", "mesh surface"]
    assert driver.viewer.dims.ndisplay == 3
    driver.click_button(widget.solve_button)
    assert repr(ag.stiffness(widget.run.mesh)) in widget.message.text()
    widget.deck_form.ccx.value = "missing/ccx"
    driver.click_button(widget.solve_button)
    assert "was not found" in widget.message.text()


def test_fracture_fields_reach_only_an_abaqus_deck(driver):
    widget, fracture = driver.mesh, driver.mesh.deck_form.fracture
    create_balls(2).add_to(driver.viewer)
    widget.form.interface.value = "cohesive"
    driver.wait_until_idle()
    driver.click_button(widget.mesh_button)
    assert fracture.strengths["interface"].isVisibleTo(widget)
    assert not fracture.strengths["mortar"].isVisibleTo(widget)
    driver.type_text(fracture.strengths["interface"], "2.5")
    widget.save(Path("mesh.inp"))
    assert "energy" in widget.message.text()
    driver.type_text(fracture.energies["interface"], "0.03")
    widget.save(Path("mesh.inp"))
    driver.wait_until_idle()
    assert (
        "QUADS\n2.5, 2.5, 2.5\n*DAMAGE EVOLUTION, TYPE=ENERGY\n0.03\n"
        in Path("mesh.inp").read_text()
    )
    widget.deck_form.solver.value = "calculix"
    assert not fracture.isVisibleTo(widget)
    widget.save(Path("springs.inp"))
    driver.wait_until_idle()
    assert "DAMAGE" not in Path("springs.inp").read_text()


def test_run_calculix_is_offered_only_for_a_mesh_that_it_solves(driver, monkeypatch):
    widget = driver.mesh
    create_touching_structure(2).add_to(driver.viewer)
    driver.wait_until_idle()
    driver.click_button(widget.mesh_button)
    assert (widget.save_button.isEnabled(), widget.solve_button.isEnabled()) == (True, False)
    assert "two flat ends" in widget.outdated_notice.text()
    assert widget.deck_form.load.choices == (None,)
    create_balls(2).add_to(driver.viewer)
    driver.wait_until_idle()
    driver.click_button(widget.mesh_button)
    assert widget.solve_button.isEnabled()
    assert widget.deck_form.load.choices == (None, "x", "y")
    monkeypatch.setitem(MAX_SOLVED_ELEMENTS, 2, 10)
    driver.click_button(widget.mesh_button)
    assert not widget.solve_button.isEnabled()
    assert "up to 10 nodes" in widget.outdated_notice.text()
