"""The summary and the plot of a finished study."""

from typing import TYPE_CHECKING, Any

import pandas as pd
from matplotlib.figure import Figure
from qtpy.QtCore import QSignalBlocker
from qtpy.QtWidgets import QComboBox

from napari_aggregen.parameter_study.figures import draw_result, get_title
from napari_aggregen.plugin.controls.forms import Form, allow_narrow_width, create_row
from napari_aggregen.plugin.controls.message_label import MessageLabel
from napari_aggregen.plugin.controls.plot import Plot

if TYPE_CHECKING:
    from napari_aggregen.parameter_study.analysis import ParameterStudy


class MeansPlot(Plot):
    """Shows one result against one parameter. It needs `show_result` before it is shown."""

    _study: "ParameterStudy"
    _parameter: str
    _result: str

    def show_result(self, study: "ParameterStudy", parameter: str, result: str) -> None:
        """Plot the column `result` against the column `parameter`."""
        self._study, self._parameter, self._result = study, parameter, result
        self.file_stem = f"{result}_against_{parameter.replace('.', '_')}"
        self.refresh()

    def draw_figure(self, figure: Figure) -> None:
        """Draw the means, their intervals and the runs."""
        tables = self._study.table, self._study.means, self._study.effects
        draw_result(figure.add_subplot(), tables, self._parameter, self._result)

    def get_data(self) -> pd.DataFrame:
        """Return the plotted means."""
        return self._study.means[self._study.means["result"] == self._result]


class ResultView(Form):
    """The choice of the plot's axes, the plot, and the study's summary."""

    def __init__(self, viewer: Any) -> None:
        super().__init__()
        self.study: ParameterStudy | None = None
        self.result = QComboBox(toolTip="The result on the vertical axis.")
        self.parameter = QComboBox(toolTip="The parameter on the horizontal axis.")
        self.plot = MeansPlot(viewer, "study")
        self.summary = MessageLabel("There are no results yet. Press Run study.")
        self._row = create_row(self.result, "against", self.parameter)
        self.set_fields({"Plot": self._row}, self.plot, self.summary)
        for box in (self.result, self.parameter):
            allow_narrow_width(box)
            box.currentIndexChanged.connect(self._update_plot)
        self._update_plot()

    def show_study(self, study: "ParameterStudy") -> None:
        """Show `study`, and keep the chosen axes if it has them."""
        self.study = study
        for box, names in ((self.result, study.results), (self.parameter, study.parameters)):
            with QSignalBlocker(box):
                previous_name = box.currentData()
                box.clear()
                for name in names:
                    box.addItem(get_title(name), name)
                box.setCurrentIndex(max(box.findData(previous_name), 0))
        self.summary.set_message(study.describe())
        self._update_plot()

    def _update_plot(self) -> None:
        parameter, result = self.parameter.currentData(), self.result.currentData()
        if self.study is not None and parameter and result:
            self.plot.show_result(self.study, parameter, result)
        self._row.visible = bool(parameter and result)
        self.plot.setVisible(bool(parameter and result))
