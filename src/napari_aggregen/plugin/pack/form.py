"""The Pack widget's inputs, and the call of `pack` that they define."""

from math import isfinite
from typing import Any, NamedTuple

from magicgui.widgets import CheckBox
from qtpy.QtWidgets import QLabel

from napari_aggregen._core.units import round_size
from napari_aggregen.plugin.controls.device_choice import DeviceChoice
from napari_aggregen.plugin.controls.forms import Form, create_combo_box, create_row
from napari_aggregen.plugin.controls.message_label import MessageLabel
from napari_aggregen.plugin.controls.model_choice import ModelChoice
from napari_aggregen.plugin.controls.number_box import create_number_box, create_seed_box
from napari_aggregen.plugin.controls.stone_choice import StoneChoice
from napari_aggregen.plugin.jobs.calls import (
    VIEWER,
    Call,
    format_script,
)
from napari_aggregen.plugin.pack.default_inputs import DefaultInputs
from napari_aggregen.plugin.pack.grading_form import GradingFields, convert_percent
from napari_aggregen.plugin.pack.scan_fields import ScanFields
from napari_aggregen.plugin.state.model_registry import get_model_registry
from napari_aggregen.plugin.state.session import Session


class _Specimen(NamedTuple):
    ndim: int
    shape: str
    side_names: tuple[str, ...]


class _Defaults(NamedTuple):
    """Lengths in mm, and the fraction in per cent."""

    side: float
    pixel_size: float
    gap: float
    fraction: float


_SPECIMENS = {
    "2D box": _Specimen(2, "box", ("x", "y")),
    "2D disc": _Specimen(2, "disc", ("diameter",)),
    "3D box": _Specimen(3, "box", ("x", "y", "z")),
    "3D cylinder": _Specimen(3, "cylinder", ("diameter", "height")),
}
_DEFAULTS_BY_NDIM = {2: _Defaults(150, 0.1, 0.2, 60), 3: _Defaults(50, 0.5, 0.5, 40)}
_MIN_PORE_PIXELS = 3
_MIN_SIDE_IN_PORES = 10


def _round_percent(fraction: float) -> float:
    return float(f"{100 * fraction:.3g}")


class PackForm(Form):
    """The arguments of `pack`. All lengths are in mm.

    The specimen follows the dimension of the stones until the user selects one. `notice` reports
    each such change, and any mismatch. With measured or generated stones, the inputs that the user
    has not set follow the scan, and `scan.note` lists them.
    """

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._is_specimen_selected = False
        self._create_controls(session)
        self._defaults = DefaultInputs(
            *self.sides, self.pixel_size, self.gap, self.porosity, *self.pore_sizes
        )
        self.scan.estimator.changed.connect(self._update_rows)
        for control in (self.grading.kind, self.scan.orientation, self.scan.clustering):
            control.changed.connect(self._update_rows)
        self.stones.currentIndexChanged.connect(self._on_stones_changed)
        self.specimen.changed.connect(self._on_specimen_selected)
        self.specimen.native.activated.connect(self._on_specimen_selected)
        self.periodic.changed.connect(self._update_rows)
        self.angle.entered.connect(self._update_rows)
        grading_boxes = self.grading.fraction, self.grading.min_size
        for box in (self.porosity, self.itz, self.pixel_size, *self.sides, *grading_boxes):
            box.entered.connect(self._update_rows)
        self._select_box(self.stones.ndim or 2)

    def _create_controls(self, session: Session) -> None:
        self.stones, self.seed = StoneChoice(session, include_generated=True), create_seed_box()
        self.specimen = create_combo_box(
            {name: name for name in _SPECIMENS},
            "For a 3D specimen, measured 2D sections are unfolded into 3D stones.",
        )
        self.notice, self.scan = MessageLabel(), ScanFields(session, self)
        self.periodic = CheckBox(
            text="periodic",
            tooltip="A stone that leaves by one face enters by the opposite one. Unticked, the "
            "faces are walls. A cylinder wraps along its axis only.",
        )
        self.sides = [create_number_box("A length of the specimen, in mm.") for _ in range(3)]
        self._side_labels = [QLabel() for _ in self.sides]
        self.pixel_size = create_number_box("The pixel size in mm: at most half the finest sieve.")
        self.grading = GradingFields(session)
        self.gap = create_number_box(
            "The minimum distance between two stones, in mm. They touch only with clustering."
        )
        self.cover = create_number_box("The minimum distance to a wall, in mm.", empty="as the gap")
        self.angle = create_number_box(
            "The direction of the stones' long axes, in degrees from x toward y. In 3D they also "
            "lie flat.",
            empty="random",
        )
        self.spread = create_number_box("The standard deviation about that angle, in degrees.", 10)
        self.itz = create_number_box(
            "The thickness of the interfacial transition zone, in mm; about 0.05 in real "
            "concrete. One that is thinner than a pixel has no pixels of its own: Simulate models "
            "it, but a voxel .inp file cannot hold it.",
            empty="none",
        )
        self.porosity = create_number_box("Round pores, in per cent of the specimen.", empty="none")
        self.pore_sizes = [
            create_number_box(f"The {bound} diameter of the pores, in mm.", empty="automatic")
            for bound in ("minimum", "maximum")
        ]
        self.model, self.device = ModelChoice(), DeviceChoice()
        self._notice_row = create_row(self.notice)
        self.thin_itz_notice = MessageLabel(
            "The ITZ is thinner than a pixel, so the layers do not show it. Simulate models it "
            "within the pixels beside each stone."
        )
        self._itz_note_row = create_row(self.thin_itz_notice)
        self._pore_row = create_row(self.pore_sizes[0], "to", self.pore_sizes[1])
        sides = (part for pair in zip(self._side_labels, self.sides, strict=True) for part in pair)
        self.set_fields(
            {
                "Stones": self.stones,
                "Specimen": create_row(self.specimen, self.periodic),
                "Note": self._notice_row,
                **self.scan.fields,
                "Size (mm)": create_row(*sides, stretch=(0, 1) * 3),
                "Pixel (mm)": create_row(self.pixel_size, "Seed", self.seed),
                **self.grading.fields,
                "Gap (mm)": create_row(self.gap, "Cover (mm)", self.cover),
                "Angle (°)": create_row(self.angle, "Spread (°)", self.spread),
                "ITZ (mm)": create_row(self.itz, "Porosity (%)", self.porosity),
                "Thin ITZ": self._itz_note_row,
                "Pores (mm)": self._pore_row,
                "Model": self.model,
                "Device": self.device,
            }
        )
        self._set_notice("")

    def build_call(self) -> Call:
        """Return the call of `pack`, or raise a ValueError for an invalid input."""
        if self._mismatch_message:
            raise ValueError(self._mismatch_message)
        table = self.scan.bind_unfolded("table") or self.stones.get_table()
        _, shape, side_names = _SPECIMENS[self.specimen.value]
        pixel_size = self.pixel_size.get_required_value()
        sides = [box.get_required_value() for box in self.sides[: len(side_names)]]
        size = sides[::-1] + sides[:1] * (shape != "box")
        options: dict[str, Any] = {"gap": self.gap.value or 0, "shape": shape}
        options["periodic"] = self.periodic.enabled and self.periodic.value
        if self.cover.isEnabled() and self.cover.value is not None:
            options["cover"] = self.cover.value
        if self.angle.value is not None:
            options |= {"orientation": self.angle.value, "spread": self.spread.value or 0}
        if self.itz.value:
            options["itz"] = self.itz.value
        if self.porosity.value:
            options["porosity"] = convert_percent("porosity", self.porosity.value)
            if bounds := [box.value for box in self.pore_sizes if box.value is not None]:
                options["pore_sizes"] = bounds[0], bounds[-1]
        return Call(
            "pack",
            table,
            size=tuple(size),
            spacing=pixel_size,
            **self.grading.get_options(pixel_size, self.scan.bind_unfolded("grading")),
            **options | self.scan.get_options(),
            unit="mm",
            seed=self.seed.value,
            **get_model_registry().get_options(),
        )

    def format_console_code(self, call: Call) -> str:
        """Return the script that adds the layers of `call`, a result of `build_call`."""
        return format_script(*self.scan.format_assignments(), call.chain_method("add_to", VIEWER))

    @property
    def _ndim(self) -> int:
        return _SPECIMENS[self.specimen.value].ndim

    @property
    def _mismatch_message(self) -> str:
        ndim = self.stones.ndim
        if ndim in (None, self._ndim) or self.scan.needs_unfolding:
            return ""
        return (
            f"The stones are {ndim}D, but the specimen is a {self.specimen.value}. Choose a "
            f"preset or {self._ndim}D stones, or a {ndim}D specimen."
            + " Only the sections of a measured layer can be unfolded."
            * (ndim == 2)
        )

    def _on_stones_changed(self) -> None:
        ndim, previous_specimen = self.stones.ndim, self.specimen.value
        if not self._is_specimen_selected and ndim not in (None, self._ndim):
            self._select_box(ndim)
            self._set_notice(
                f"The stones are {ndim}D, so the specimen changed from {previous_specimen} to "
                f"{self.specimen.value}."
            )
        self._follow_stones()

    def _on_specimen_selected(self) -> None:
        self._is_specimen_selected = True
        self._follow_stones()

    def _follow_stones(self) -> None:
        self.scan.set_source(self.stones, self._ndim)
        self._update_rows()
        if self._is_specimen_selected:
            self._set_notice(self._mismatch_message)

    def _select_box(self, ndim: int) -> None:
        with self.specimen.changed.blocked():
            self.specimen.value = f"{ndim}D box"
        self._follow_stones()

    def _set_notice(self, text: str) -> None:
        self.notice.set_alert(text)
        self._notice_row.visible = bool(text)

    def _apply_defaults(self) -> None:
        """Give the inputs that the user has not set the scan's values, or else the specimen's."""
        defaults, estimate = _DEFAULTS_BY_NDIM[self._ndim], self.scan.estimate
        has_fraction, has_sizes = isfinite(estimate.fraction), self.scan.has_pixel_size
        percent = _round_percent(estimate.fraction) if has_fraction else defaults.fraction
        self.grading.set_defaults(percent, is_scan_curve=has_sizes, is_scan_fraction=has_fraction)
        is_scan_curve = has_sizes and self.grading.kind.value == "measured"
        scale = self.scan.compute_length_scale(defaults.side) if is_scan_curve else 1
        for box in self.sides:
            self._defaults.set_default(box, round_size(scale * defaults.side))
        self._defaults.set_default(self.pixel_size, round_size(scale * defaults.pixel_size))
        # A scan's fraction is that of stones which may touch.
        self._defaults.set_default(self.gap, 0 if self.scan.measurement else defaults.gap)
        porosity = _round_percent(estimate.porosity) if estimate.porosity > 0 else None
        self._defaults.set_default(self.porosity, porosity)
        for box, size in zip(
            self.pore_sizes, self._clip_pore_sizes(estimate.pore_sizes), strict=True
        ):
            self._defaults.set_default(box, size)

    def _clip_pore_sizes(self, sizes: tuple[float, ...]) -> list[float | None]:
        """Return the scan's pore `sizes` within the range that the pixels and the sides allow."""
        sides = self.sides[: len(_SPECIMENS[self.specimen.value].side_names)]
        low = _MIN_PORE_PIXELS * (self.pixel_size.value or 0)
        high = min(box.value or 0 for box in sides) / _MIN_SIDE_IN_PORES
        if not sizes or not 0 < low < min(high, sizes[-1]):
            return [None, None]
        return [float(f"{min(max(size, low), high):.2g}") for size in sizes]

    def _update_rows(self) -> None:
        ndim, shape, side_names = _SPECIMENS[self.specimen.value]
        self._apply_defaults()
        self.scan.update_rows(
            has_angle=self.angle.value is not None,
            min_size=self.grading.compute_default_min_size(self.pixel_size.value),
            grading=self.grading.kind.value == "measured",
            fraction=not self.grading.is_fraction_typed,
            porosity=self._defaults.is_default(self.porosity),
        )
        self.gap.setEnabled(not self.scan.has_clustering)
        self.angle.setPlaceholderText("as measured" if self.scan.has_orientation else "random")
        for index, (label, box) in enumerate(zip(self._side_labels, self.sides, strict=True)):
            is_used = index < len(side_names)
            label.setText(side_names[index] if is_used else "")
            label.setVisible(is_used)
            box.setVisible(is_used)
        self.periodic.enabled = shape != "disc"
        self.cover.setEnabled(shape != "box" or not self.periodic.value)
        self.spread.setEnabled(self.angle.value is not None)
        self._itz_note_row.visible = 0 < (self.itz.value or 0) < (self.pixel_size.value or 0)
        self._pore_row.visible = bool(self.porosity.value)
        self.grading.update_rows(ndim)
