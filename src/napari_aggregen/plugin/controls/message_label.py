"""A label for status messages and alerts."""

from qtpy.QtCore import Qt, Signal
from qtpy.QtGui import QPaintEvent
from qtpy.QtWidgets import QLabel, QWidget

ALERT_COLOR = "#e8710a"
_LIGHT_THEME_ALERT_COLOR = "#a34700"
"""`ALERT_COLOR` has a contrast ratio of only 2.6 on a light background."""


def has_light_theme(widget: QWidget) -> bool:
    """Return whether the text of `widget` is dark."""
    return bool(widget.palette().windowText().color().lightness() < 128)


class MessageLabel(QLabel):
    """Word-wrapped, selectable plain text. The label is hidden while it is empty."""

    message_changed = Signal()

    def __init__(self, text: str = "") -> None:
        super().__init__(text, wordWrap=True, textFormat=Qt.TextFormat.PlainText)
        self.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self._is_alert = False
        if not text:
            self.hide()

    def set_message(self, text: str, *, alert: bool = False) -> None:
        """Show `text`, in orange if `alert` is true."""
        self._is_alert = alert
        self._update_color()
        self.setText(text)
        self.setVisible(bool(text) or self.minimumHeight() > 0)
        self.message_changed.emit()

    def set_alert(self, text: str) -> None:
        """Show `text` as an alert."""
        self.set_message(text, alert=True)

    def reserve_lines(self, line_count: int) -> None:
        """Keep the height of `line_count` lines while the label is empty."""
        self.setMinimumHeight(line_count * self.fontMetrics().lineSpacing() + 6)

    def paintEvent(self, event: QPaintEvent) -> None:
        """Follow the theme first. The window's palette is not yet current in a style event."""
        self._update_color()
        super().paintEvent(event)

    def _update_color(self) -> None:
        color = _LIGHT_THEME_ALERT_COLOR if has_light_theme(self.window()) else ALERT_COLOR
        style = f"color: {color}" if self._is_alert else ""
        if style != self.styleSheet():
            self.setStyleSheet(style)
