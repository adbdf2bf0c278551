"""The options of `separate`. Only the rows that apply to the layer are shown."""

from typing import Any

from magicgui.widgets import CheckBox, SpinBox
from qtpy.QtCore import QObject, QSignalBlocker, Qt, Signal
from qtpy.QtWidgets import QLabel, QSlider

from napari_aggregen._core.scan import Scan
from napari_aggregen.plugin.controls.device_choice import DeviceChoice
from napari_aggregen.plugin.controls.forms import create_combo_box, create_form, create_row
from napari_aggregen.plugin.controls.number_box import NumberBox
from napari_aggregen.plugin.jobs.calls import Call, build_scan_call
from napari_aggregen.plugin.separate.colors import format_legend
from napari_aggregen.plugin.separate.segmenter_choice import SegmenterChoice
from napari_aggregen.plugin.separate.tasks import LayerAnalysis
from napari_aggregen.plugin.state.slicing import Extent

_KIND_TEXTS = {
    "auto": "automatic",
    "grey": "a grey scan or a photograph",
    "mask": "a mask",
    "phases": "a phase map",
    "labels": "labels",
}
_EXTENTS = {"all, as 3D stones": "volume", "each by itself": "stack", "the one on display": "slice"}
_TICK_COUNT = 200
_PREVIEW_TEXT = "Tint the displayed slice"


class SeparateForm(QObject):
    """Builds the call of `separate`. Its controls are in `container`."""

    mask_changed = Signal()
    """The user changed an option that decides which pixels are stone."""

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self._analysis: LayerAnalysis | None = None
        self._slider_limits = 0.0, 1.0
        self._create_controls()
        self._create_container()
        for control in (self.stones, self.phase, self.automatic, self.even):
            control.changed.connect(self._on_mask_option)
        self.method.changed.connect(self._on_method_changed)
        self.segmenter.changed.connect(self._on_segmenter_changed)
        self.smooth.entered.connect(self._on_mask_option)
        self.threshold.entered.connect(self._on_threshold_entered)
        self.slider.valueChanged.connect(self._on_slider_moved)
        self.split.native.toggled.connect(self.neck.native.setEnabled)
        self.show_analysis(None, is_stack=False)

    def _create_controls(self) -> None:
        self.kind = create_combo_box(
            {text: kind for kind, text in _KIND_TEXTS.items()},
            "What the layer holds, if the detection is wrong.",
        )
        self.extent = create_combo_box(
            _EXTENTS, "Which slices to separate, and whether stones span them."
        )
        self.method = create_combo_box(
            {"Network": "network", "Threshold": "threshold"},
            "The network finds stones, pores, steel and the specimen's surface. A threshold "
            "suits one specimen whose stones are all brighter, or all darker, than the mortar.",
        )
        self.segmenter, self.device = SegmenterChoice(), DeviceChoice()
        self.phase = create_combo_box(
            {}, "The value or colour of the stones, and its fraction of the image."
        )
        self.stones = create_combo_box(
            {"automatic": "auto", "bright": "bright", "dark": "dark"},
            "Whether the stones are brighter or darker than the mortar.",
        )
        self.automatic = CheckBox(
            text="automatic",
            value=True,
            tooltip="Uses Otsu's value, which best divides the specimen's grey values in two.",
        )
        tooltip = (
            "The grey value between stones and mortar, after shading correction and smoothing."
        )
        # superqt's float slider ignores the arrow keys.
        self.slider = QSlider(Qt.Orientation.Horizontal, maximum=_TICK_COUNT, toolTip=tooltip)
        self.threshold = _create_number_box(tooltip)
        self.threshold.setFixedWidth(70)
        self.smooth = _create_number_box("The sigma of the Gaussian that removes noise, in px.")
        self.smooth.setPlaceholderText("automatic")
        self.even = CheckBox(
            text="Even out beam hardening",
            value=True,
            tooltip="Removes slow changes of brightness, such as a bright rim.",
        )
        self.preview = CheckBox(
            text=_PREVIEW_TEXT,
            tooltip="A preview of the displayed slice alone, before the options below apply.",
        )
        self.split = CheckBox(text="at necks under", tooltip="Splits stones that have fused.")
        self.neck = SpinBox(
            min=5,
            max=100,
            step=5,
            value=75,
            tooltip="A neck's width relative to that of the thinner stone. Higher splits more.",
        )
        self.min_size = _create_number_box(
            "Stones of fewer pixels (in 3D, voxels) than this are dropped."
        )
        self.fill_holes = CheckBox(
            text="Fill holes in stones", tooltip="Fills pores, but not the gaps between stones."
        )
        self.clear_border = CheckBox(
            text="Drop cut-off stones",
            tooltip="Drops stones that touch the image's border or the specimen's surface.",
        )

    def _create_container(self) -> None:
        self._threshold_row = create_row(
            self.automatic, self.slider, self.threshold, stretch=(0, 1, 0)
        )
        self._smooth_row = create_row(self.smooth)
        self._even_row, self._preview_row = create_row(self.even), create_row(self.preview)
        self._segmenter_row, self._device_row = create_row(self.segmenter), create_row(self.device)
        self._legend_row = create_row(QLabel(format_legend()))
        self._split_row = create_row(self.split, self.neck, "%", stretch=(0, 1, 0))
        self.container = create_form(
            {
                "Read as": self.kind,
                "Slices": self.extent,
                "Method": self.method,
                "Model": self._segmenter_row,
                "Stones' phase": self.phase,
                "Stones are": self.stones,
                "Threshold": self._threshold_row,
                "Smoothing (px)": self._smooth_row,
                "Shading": self._even_row,
                "Preview": self._preview_row,
                "Colours": self._legend_row,
                "Split stones": self._split_row,
                "Smallest (px)": self.min_size,
                "Holes": self.fill_holes,
                "Border": self.clear_border,
                "Device": self._device_row,
            }
        )

    @property
    def uses_network(self) -> bool:
        """Whether the layer is a grey scan, and the network is to segment it."""
        is_grey = self._analysis is not None and self._analysis.kind == "grey"
        return is_grey and self.method.value == "network"

    def reset(self) -> None:
        """Reset the options that are specific to one layer."""
        self._analysis = None
        self.kind.value = self.stones.value = "auto"
        self.automatic.value = True

    def show_analysis(self, analysis: LayerAnalysis | None, *, is_stack: bool) -> None:
        """Show the rows that apply to a layer. If its kind is new, apply that kind's defaults."""
        # While `_analysis` is None, these updates do not emit `mask_changed`.
        previous, self._analysis = self._analysis, None
        kind = analysis.kind if analysis else None
        if analysis is not None:
            detected = f" ({_KIND_TEXTS[analysis.kind]})" if self.kind.value == "auto" else ""
            self.kind.native.setItemText(0, f"automatic{detected}")
            self._list_phases(analysis, keep_choice=previous is not None)
            if previous is None or previous.kind != kind:
                self.split.value = kind != "labels"
                self.fill_holes.value = kind == "grey" and self.method.value == "threshold"
                self.preview.value = kind in ("grey", "phases") or not analysis.has_bright_stones
        self.neck.enabled = self.split.value
        self.extent.visible = is_stack
        self._analysis = analysis
        self._update_rows()

    def show_preview_status(self, is_busy: bool) -> None:
        """Show whether the network is computing the preview."""
        self.preview.text = _PREVIEW_TEXT + " (computing…)" * (is_busy and self.uses_network)

    def show_automatic_values(self, threshold: float, contrast: float, smooth: float) -> None:
        """Show the values estimated for the displayed slice, and centre the slider on them."""
        self.smooth.setPlaceholderText(f"automatic ({smooth:g})")
        if self.automatic.value:
            half_range = 2 * contrast or 1
            self.threshold.show_value(threshold)
            self._slider_limits = threshold - half_range, threshold + half_range
            self._move_slider(threshold)

    def get_options(self, analysis: LayerAnalysis) -> dict[str, Any]:
        """Return the keyword arguments of `separate` that do not depend on the extent."""
        options: dict[str, Any] = {
            "split": self.neck.value / 100 * self.split.value,
            "min_size": self.min_size.value,
            "fill_holes": self.fill_holes.value,
            "clear_border": self.clear_border.value,
        }
        if analysis.kind == "phases":
            phases = {str(phase): phase for phase in analysis.phase_fractions}
            return options | {"phase": phases[self.phase.value]}
        polarity = self.stones.value
        if self.uses_network:
            model = self.segmenter.entry.model
            # Strokes have fixed the polarity of a trained model.
            stones = polarity if model is None else "auto"
            device = self.device.value
            return options | {"split": True, "stones": stones, "model": model, "device": device}
        options["stones"] = _get_polarity(analysis) if polarity == "auto" else polarity
        if analysis.kind == "grey":
            options["threshold"] = "otsu" if self.automatic.value else self.threshold.value
            options |= {"smooth": self.smooth.value, "even": self.even.value}
        return options

    def build_call(self, scan: Scan, analysis: LayerAnalysis, extent: Extent) -> Call:
        """Return the call of `separate` on `scan`, which is that `extent` of the layer."""
        options = self.get_options(analysis) | {"per_slice": extent == "stack"}
        # A few slices of sparse labels can look like a mask, so `separate` classifies a stack.
        is_kind_certain = extent == "slice" or analysis.kind == "grey" or self.kind.value != "auto"
        if is_kind_certain and analysis.kind != "phases":
            options["kind"] = analysis.kind
        return build_scan_call("separate", scan, **options)

    def _update_rows(self) -> None:
        analysis, uses_network = self._analysis, self.uses_network
        kind = analysis.kind if analysis else None
        polarity = f" ({_get_polarity(analysis)})" if analysis and not uses_network else ""
        self.stones.native.setItemText(0, f"automatic{polarity}")
        self.min_size.setPlaceholderText("automatic" if kind == "grey" else "keep all")
        self.method.visible, self.phase.visible = kind == "grey", kind == "phases"
        is_trained = uses_network and self.segmenter.entry.model is not None
        self.stones.visible = kind in ("grey", "mask") and not is_trained
        self._preview_row.visible = kind not in ("labels", None)
        self._split_row.visible = not uses_network
        for row in (self._segmenter_row, self._legend_row, self._device_row):
            row.visible = uses_network
        for row in (self._threshold_row, self._smooth_row, self._even_row):
            row.visible = kind == "grey" and not uses_network

    def _on_method_changed(self) -> None:
        # The network tells pores from stone, and filling them would lower the porosity.
        self.fill_holes.value = not self.uses_network
        self._update_rows()
        self._on_mask_option()

    def _on_segmenter_changed(self) -> None:
        self._update_rows()
        self._on_mask_option()

    def _list_phases(self, analysis: LayerAnalysis, keep_choice: bool) -> None:
        previous = self.phase.value if keep_choice and self.phase.choices else None
        self.phase.choices = [
            (f"{phase}, in {fraction:.0%} of the image", str(phase))
            for phase, fraction in analysis.phase_fractions.items()
        ]
        if self.phase.choices:
            is_listed = previous in self.phase.choices
            self.phase.value = previous if is_listed else str(analysis.stone_phase)

    def _on_mask_option(self) -> None:
        if self._analysis is not None:
            self.mask_changed.emit()

    def _on_threshold_entered(self, threshold: float | None) -> None:
        if threshold is not None:
            self._move_slider(threshold)
        self._set_threshold(threshold)

    def _on_slider_moved(self, tick: int) -> None:
        low, high = self._slider_limits
        self._set_threshold(low + (high - low) * tick / _TICK_COUNT)

    def _move_slider(self, threshold: float) -> None:
        low, high = self._slider_limits
        fraction = min(max((threshold - low) / (high - low), 0), 1)
        with QSignalBlocker(self.slider):
            self.slider.setValue(round(fraction * _TICK_COUNT))

    def _set_threshold(self, threshold: float | None) -> None:
        self.threshold.show_value(threshold)
        self.automatic.value = threshold is None
        self._on_mask_option()


def _get_polarity(analysis: LayerAnalysis) -> str:
    return "bright" if analysis.has_bright_stones else "dark"


def _create_number_box(tooltip: str) -> NumberBox:
    box = NumberBox(digits=5)
    box.setToolTip(tooltip)
    return box
