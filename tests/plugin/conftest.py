import warnings
from functools import cached_property

import pytest
from napari.components import ViewerModel
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QWidget

from napari_aggregen.plugin.compare.widget import CompareWidget
from napari_aggregen.plugin.controls.forms import get_native_widget
from napari_aggregen.plugin.correct.widget import CorrectWidget
from napari_aggregen.plugin.generate.widget import GenerateWidget
from napari_aggregen.plugin.jobs.runner import JobRunner
from napari_aggregen.plugin.measure.widget import MeasureWidget
from napari_aggregen.plugin.mesh.widget import MeshWidget
from napari_aggregen.plugin.pack.widget import PackWidget
from napari_aggregen.plugin.parameter_study.widget import ParameterStudyWidget
from napari_aggregen.plugin.separate.widget import SeparateWidget
from napari_aggregen.plugin.simulate.widget import SimulateWidget
from napari_aggregen.plugin.specimen.widget import SpecimenWidget
from napari_aggregen.plugin.state.model_registry import get_model_registry
from napari_aggregen.plugin.study.widget import StudyWidget
from napari_aggregen.plugin.texture.widget import TextureWidget
from napari_aggregen.plugin.train.widget import TrainWidget


class WidgetDriver:
    """A user's actions on the widgets. Measure and Generate are open; others open on first use."""

    def __init__(self, viewer, qtbot):
        self.viewer, self.qtbot = viewer, qtbot
        self.widgets, self.dock = [], QWidget()
        qtbot.addWidget(self.dock)
        self.measure = self.open_widget(MeasureWidget)
        self.generate = self.open_widget(GenerateWidget)
        self.session = self.measure.session

    separate = cached_property(lambda self: self.open_widget(SeparateWidget))
    correct = cached_property(lambda self: self.open_widget(CorrectWidget))
    study = cached_property(lambda self: self.open_widget(StudyWidget))
    train = cached_property(lambda self: self.open_widget(TrainWidget))
    pack = cached_property(lambda self: self.open_widget(PackWidget))
    compare = cached_property(lambda self: self.open_widget(CompareWidget))
    mesh = cached_property(lambda self: self.open_widget(MeshWidget))
    simulate = cached_property(lambda self: self.open_widget(SimulateWidget))
    texture = cached_property(lambda self: self.open_widget(TextureWidget))
    parameter_study = cached_property(lambda self: self.open_widget(ParameterStudyWidget))

    def open_widget(self, widget_class):
        widget = widget_class(self.viewer)
        widget.setParent(self.dock)
        self.widgets.append(widget)
        return widget

    def close_widgets(self):
        for widget in self.widgets:
            widget.setParent(None)

    @property
    def table(self):
        self.wait_until_idle()
        return self.session.measurement.table

    def wait_until_idle(self):
        runners = [runner for widget in self.widgets for runner in widget.findChildren(JobRunner)]
        loaders = [widget for widget in self.widgets if isinstance(widget, SpecimenWidget)]
        self.qtbot.waitUntil(
            lambda: (
                self.session.is_current
                and not any(runner.busy for runner in runners)
                and all(widget.is_idle for widget in loaders)
            ),
            timeout=120_000,
        )

    def add_layer(self, data, kind="labels", **options):
        layer = getattr(self.viewer, f"add_{kind}")(data, **options)
        self.wait_until_idle()
        return layer

    def type_text(self, box, text):
        box.selectAll()
        self.qtbot.keyClick(box, Qt.Key.Key_Delete)
        self.qtbot.keyClicks(box, text)
        self.qtbot.keyClick(box, Qt.Key.Key_Return)
        self.wait_until_idle()

    def move_slider(self, name, tick):
        self.move_slider_async(name, tick)
        self.wait_until_idle()

    def move_slider_async(self, name, tick):
        self.generate.preview.editor.rows[name].slider.setValue(tick)

    def generate_layer(self, scope="own", gallery=False):
        self.generate.form.scope.value, self.generate.form.gallery.value = scope, gallery
        (layer,) = self.click_button(self.generate.generate_button)
        return layer

    def click_button(self, button):
        """Return the layers that a button adds."""
        previous_layers = set(self.viewer.layers)
        button.click()
        self.wait_until_idle()
        return [layer for layer in self.viewer.layers if layer not in previous_layers]

    def replay_call(self, layer):
        """Return the layers that a result layer's console call adds."""
        previous_layers = set(self.viewer.layers)
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            exec(layer.metadata["call"], {"viewer": self.viewer})
        return [layer for layer in self.viewer.layers if layer not in previous_layers]

    def get_column(self, index=0):
        self.wait_until_idle()
        model = self.measure.table.model()
        return [model.index(row, index).data() for row in range(model.rowCount())]

    def get_selected_labels(self):
        self.wait_until_idle()
        return [int(index.data()) for index in self.measure.table.selectionModel().selectedRows()]


class SeparateDriver:
    """A user's actions on the Separate widget."""

    def __init__(self, driver):
        self.driver, self.viewer = driver, driver.viewer
        self.widget = driver.separate
        self.form = self.widget.form

    def wait_until_idle(self):
        self.driver.qtbot.waitUntil(lambda: self.widget.is_idle, timeout=120_000)

    def add_layer(self, data, kind="image", **options):
        layer = self.driver.add_layer(data, kind, **options)
        self.wait_until_idle()
        return layer

    def run_separation(self):
        self.wait_until_idle()
        self.widget.run_button.click()
        self.wait_until_idle()
        return self.viewer.layers.selection.active

    def get_preview_mask(self):
        self.wait_until_idle()
        return self.viewer.layers["stones preview"].data.squeeze() == 1

    def get_visible_rows(self):
        names = "extent", "method", "segmenter", "phase", "stones", "automatic", "split"
        widgets = {name: get_native_widget(getattr(self.form, name)) for name in names}
        return [name for name, widget in widgets.items() if widget.isVisibleTo(self.widget)]


@pytest.fixture
def separate(driver):
    return SeparateDriver(driver)


@pytest.fixture
def short_epochs(monkeypatch):
    monkeypatch.setattr("napari_aggregen.training.field_task.STEPS_PER_EPOCH", 3)


@pytest.fixture(autouse=True)
def _reset_model_and_device():
    get_model_registry.cache_clear()


@pytest.fixture
def driver(qtbot):
    """Without a canvas, which needs OpenGL. `test_window.py` has the real one."""
    driver = WidgetDriver(ViewerModel(), qtbot)
    driver.wait_until_idle()
    yield driver
    driver.close_widgets()
