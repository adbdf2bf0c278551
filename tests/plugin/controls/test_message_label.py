import numpy as np
from napari.qt import get_stylesheet
from qtpy.QtWidgets import QVBoxLayout, QWidget

from napari_aggregen.plugin.controls.message_label import MessageLabel


def compute_luminance(color):
    """Return the relative luminance of WCAG 2."""
    channels = np.array(color.getRgbF()[:3])
    linear = np.where(channels <= 0.04045, channels / 12.92, ((channels + 0.055) / 1.055) ** 2.4)
    return linear @ (0.2126, 0.7152, 0.0722)


def test_alert_is_legible_after_each_change_of_theme(qtbot):
    window, label = QWidget(), MessageLabel()
    qtbot.addWidget(window)
    QVBoxLayout(window).addWidget(label)
    label.set_alert("alert")
    for theme in ("light", "dark"):
        window.setStyleSheet(get_stylesheet(theme))
        colors = window.grab().toImage().pixelColor(0, 0), label.palette().windowText().color()
        low, high = sorted(map(compute_luminance, colors))
        assert (high + 0.05) / (low + 0.05) > 4.5
