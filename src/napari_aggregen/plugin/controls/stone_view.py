"""A close-up of the selected stone, with the generated outline over it."""

from itertools import chain
from typing import Any

import numpy as np
from qtpy.QtCore import QPointF, QRectF, Qt
from qtpy.QtGui import QColor, QPainter, QPainterPath, QPen, QPolygonF
from qtpy.QtWidgets import QWidget

from napari_aggregen.plugin.controls.message_label import has_light_theme
from napari_aggregen.plugin.layers.colors import GENERATED_COLOR, SELECTED_COLOR
from napari_aggregen.plugin.state.stone_geometry import Outline, StoneGeometry

_MARGIN_PIXELS = 14
_SECTION_NAMES = "x-y", "x-z", "y-z"


class StoneView(QWidget):
    """Keeps its scale while the generated stone fits, so that a change of size is visible."""

    def __init__(self) -> None:
        super().__init__()
        self.setMinimumHeight(130)
        self.original: list[Outline] = []
        self.generated: list[Outline] = []

    def show_stones(self, original: StoneGeometry | None, generated: StoneGeometry | None) -> None:
        """Show both stones, either of which may be None. A 3D stone has three sections."""
        self.original, self.generated = (
            stone.compute_sections((original or stone).center) if stone else []
            for stone in (original, generated)
        )
        self.update()

    def paintEvent(self, event: Any) -> None:
        """Paint the outlines and their legend."""
        pane_count = max(len(self.original), len(self.generated))
        half_extent = np.zeros(2)
        for path in chain(*self.original):
            padding = 1.25 if pane_count == 1 else 1.1
            half_extent = np.maximum(half_extent, padding * np.abs(path).max())
        for path in chain(*self.generated):
            half_extent = np.maximum(half_extent, np.abs(path).max(axis=0))
        if not half_extent.all():
            return
        half_pane = np.array([self.height(), self.width() / pane_count]) / 2
        line_height = self.fontMetrics().height()
        zoom = ((half_pane - (line_height, _MARGIN_PIXELS / pane_count)) / half_extent).min()

        painter = QPainter(self)
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        for pane, name in enumerate(_SECTION_NAMES if pane_count > 1 else ()):
            painter.drawText(
                QRectF(2 * pane * half_pane[1], 0, 2 * half_pane[1], self.height()),
                Qt.AlignmentFlag.AlignHCenter | Qt.AlignmentFlag.AlignBottom,
                f"{name} section",
            )
        is_light_theme = has_light_theme(self)
        series = (
            ("as measured", self.original, SELECTED_COLOR, 90),
            ("generated", self.generated, GENERATED_COLOR, 0),
        )
        legend_x = 2
        for title, sections, color, fill_alpha in series:
            shape, fill = QPainterPath(), QColor(color)
            for pane, outline in enumerate(sections):
                for path in outline:
                    points = (path * zoom + half_pane * (1, 1 + 2 * pane)).tolist()
                    shape.addPolygon(QPolygonF([QPointF(x, y) for y, x in points]))
            fill.setAlpha(fill_alpha)
            painter.fillPath(shape, fill)
            painter.strokePath(shape, QPen(QColor(color), 1 if fill_alpha else 2))
            painter.setPen(QColor(color).darker(150 if is_light_theme else 100))
            painter.drawText(legend_x, self.fontMetrics().ascent(), title if sections else "")
            legend_x += self.fontMetrics().horizontalAdvance(title) + line_height
