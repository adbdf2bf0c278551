from types import SimpleNamespace

import dask.array
import numpy as np
import pytest
from qtpy.QtCore import QItemSelectionModel, Qt

import napari_aggregen as ag
from napari_aggregen.mesostructure.phases import Phase
from napari_aggregen.mesostructure.structure import as_mesostructure


@pytest.fixture
def driver(driver):
    """Without Generate, whose preview would run after every correction."""
    driver.generate.setParent(None)
    return driver


def create_blocks(dtype=np.uint16):
    labels = np.zeros((30, 50), dtype)
    labels[4:14, 4:20], labels[4:14, 21:30], labels[18:26, 4:12] = 1, 2, 3
    labels[20:23, 40:43] = 3
    return labels


def use_tool(driver, name, layer, *pixels, view_direction=None):
    """Press the mouse at the first of `pixels`, drag it along the others, and release it."""
    viewer, button = driver.viewer, driver.correct.tool_buttons[name]
    if not button.isChecked():
        button.click()
    event = SimpleNamespace(button=1, modifiers=(), view_direction=view_direction)
    generators = [callback(viewer, event) for callback in viewer.mouse_drag_callbacks]
    types = ["mouse_press", *["mouse_move"] * (len(pixels) - 1), "mouse_release"]
    for event_type, pixel in zip(types, [*pixels, pixels[-1]], strict=True):
        event.type, event.position = event_type, np.array(layer.data_to_world(pixel))
        event.pos = 10 * np.array(pixel[-2:])
        for generator in generators:
            next(generator, None)
    driver.wait_until_idle()


def select_rows(driver, *view_rows):
    table, flags = driver.measure.table, QItemSelectionModel.SelectionFlag
    table.clearSelection()
    for row in view_rows:
        table.selectionModel().select(table.model().index(row, 0), flags.Select | flags.Rows)


def get_areas(driver):
    return dict(zip(driver.table["label"], driver.table["area"], strict=True))


def test_each_correction_is_one_undo_step_and_updates_the_table(driver):
    expected = create_blocks()
    expected[18:28, 20:30] = 4
    driver.add_layer(100.0 + 20 * (expected > 0), "image", translate=(7, -9))
    layer, widget = driver.add_layer(create_blocks(), translate=(7, -9)), driver.correct
    states = [get_areas(driver)]
    for name, *gestures in [
        ("Split", [(2, 7.5), (9, 7.5), (16, 7.5)]),
        ("Merge", [(8, 15)], [(8, 25)]),
        ("Relabel", [(20, 6)]),
        ("Delete", [(20, 6)]),
        ("Add", [(22, 24)]),
    ]:
        for pixels in gestures:
            use_tool(driver, name, layer, *pixels)
        states.append(get_areas(driver))
    assert states[1:5] == [
        {1: 120, 2: 90, 3: 73, 4: 40},
        {1: 220, 3: 73, 4: 40},
        {1: 220, 3: 64, 4: 40, 5: 9},
        {1: 220, 4: 40, 5: 9},
    ]
    assert states[5][6] == pytest.approx(100, abs=5)
    for state in states[-2::-1]:
        widget.undo_button.click()
        assert get_areas(driver) == state
    np.testing.assert_array_equal(layer.data, create_blocks())
    widget.redo_button.click()
    assert get_areas(driver) == states[1]
    assert driver.viewer.scene.camera.mouse_pan


def test_a_drag_a_brush_mode_or_a_hidden_page_deletes_nothing(driver):
    layer = driver.add_layer(create_blocks())
    use_tool(driver, "Delete", layer, (8, 8), (8, 15))
    layer.mode = "paint"
    use_tool(driver, "Delete", layer, (8, 8))
    driver.correct.displayed_changed.emit(False)
    assert driver.correct.tool == "Navigate"
    np.testing.assert_array_equal(layer.data, create_blocks())


def test_volume_is_split_through_all_slices_with_rolled_axes_and_picked_by_ray(driver):
    labels = np.repeat(create_blocks()[None], 8, axis=0)
    labels[:3] = 0
    labels[:2, 4:14, 4:20] = 9
    layer = driver.add_layer(labels.copy(), scale=(2, 0.5, 0.25), translate=(4, 1, -3))
    dims = driver.viewer.dims
    dims.order, dims.point = (2, 0, 1), layer.data_to_world((0, 0, 10))
    use_tool(driver, "Split", layer, (2.6, 6.5, 10), (7.4, 6.5, 10))
    labels[3:, 4:7, 4:20] = 10
    np.testing.assert_array_equal(layer.data, labels)
    dims.order, dims.ndisplay = (0, 1, 2), 3
    use_tool(driver, "Delete", layer, (4, 10, 10), view_direction=(1, 0, 0))
    np.testing.assert_array_equal(layer.data, labels * (labels != 9))


def test_stack_changes_only_in_the_displayed_slice(driver):
    labels = np.stack([create_blocks(), np.uint16([0, 2, 3, 1])[create_blocks()]])
    layer = driver.add_layer(labels.copy())
    driver.viewer.dims.set_current_step(0, 1)
    use_tool(driver, "Delete", layer, (1, 8, 8))
    labels[1, 4:14, 4:20] = 0
    np.testing.assert_array_equal(layer.data, labels)


@pytest.mark.parametrize("convert", [np.asarray, dask.array.from_array])
def test_full_dtype_is_widened_and_earlier_steps_can_be_undone(driver, convert):
    labels = create_blocks(np.uint8) * np.uint8(85)
    layer = driver.add_layer(convert(labels.copy()))
    use_tool(driver, "Delete", layer, (8, 25))
    use_tool(driver, "Relabel", layer, (20, 6))
    assert get_areas(driver) == {85: 160, 255: 64, 256: 9}
    layer.undo()
    layer.undo()
    np.testing.assert_array_equal(layer.data, labels)


def test_mask_is_refused_until_it_is_relabelled(driver):
    mask = create_blocks() > 0
    layer = driver.add_layer(mask)
    use_tool(driver, "Delete", layer, (8, 8))
    assert "is a mask" in driver.correct.message.text()
    driver.click_button(driver.correct.relabel_button)
    use_tool(driver, "Delete", layer, (8, 8))
    assert sorted(get_areas(driver).values()) == [9, 64, 90]
    np.testing.assert_array_equal(mask.view(np.uint8), create_blocks() > 0)


def test_mesostructure_follows_corrections_and_keeps_its_pores(driver):
    phases, scan = np.zeros((30, 50), np.uint8), 100.0 + 20 * (create_blocks() > 0)
    phases[18:28, 27:30], scan[18:28, 18:30] = Phase.PORE, 120
    structure = ag.Mesostructure.from_labels(create_blocks(), phases)
    driver.add_layer(scan, "image")
    phases_layer, layer = structure.add_to(driver.viewer)
    use_tool(driver, "Delete", layer, (8, 8))
    use_tool(driver, "Add", layer, (22, 22))
    corrected = as_mesostructure(phases_layer)
    np.testing.assert_array_equal(corrected.phases == Phase.AGGREGATE, layer.data > 0)
    np.testing.assert_array_equal(corrected.phases == Phase.PORE, phases == Phase.PORE)
    assert list(get_areas(driver)) == [2, 3, 4]
    layer.undo()
    layer.undo()
    assert as_mesostructure(layer) is structure


def test_painting_during_a_job_discards_the_correction(driver, monkeypatch):
    layer = driver.add_layer(create_blocks())
    with monkeypatch.context() as patch:
        patch.setattr(driver, "wait_until_idle", lambda: layer.paint((28, 48), 4))
        use_tool(driver, "Delete", layer, (8, 8))
    assert 1 in get_areas(driver)
    assert "discarded" in driver.correct.message.text()


def test_undo_updates_the_table_after_a_slider_step_that_does_not_reslice(driver):
    driver.add_layer(np.zeros((5, 30, 50)), "image")
    layer = driver.add_layer(create_blocks())
    use_tool(driver, "Delete", layer, (8, 8))
    driver.viewer.dims.set_current_step(0, 4)
    driver.wait_until_idle()
    layer.undo()
    assert 1 in get_areas(driver)


@pytest.mark.parametrize("is_mask", [False, True])
def test_selected_rows_are_deleted_in_one_step_after_sorting(driver, qtbot, is_mask):
    labels = (create_blocks() > 0).astype(np.uint8) if is_mask else create_blocks()
    layer, table = driver.add_layer(labels.copy()), driver.measure.table
    select_rows(driver, 0, 1)
    table.sortByColumn(0, Qt.SortOrder.DescendingOrder)
    assert sorted(driver.get_selected_labels()) == [1, 2]
    assert driver.measure.delete_button.text() == "Delete 2 stones"
    qtbot.keyClick(table, Qt.Key.Key_Delete)
    assert driver.table["area"].sum() == 73
    np.testing.assert_array_equal(layer.data, labels * (create_blocks() == 3))
    layer.undo()
    assert driver.table["area"].sum() == 323


def test_row_of_a_stack_is_deleted_in_its_own_slice(driver):
    labels = np.stack([create_blocks()] * 3)
    layer = driver.add_layer(labels.copy())
    driver.session.set_extent("stack")
    driver.wait_until_idle()
    select_rows(driver, 0, 7)
    driver.click_button(driver.measure.delete_button)
    labels[0, 4:14, 4:20] = labels[2, 4:14, 21:30] = 0
    np.testing.assert_array_equal(layer.data, labels)
