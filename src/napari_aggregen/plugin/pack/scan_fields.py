"""The Pack widget's rows that tie the pack to the measured layer."""

from math import ceil, isfinite, log10
from typing import Any

from magicgui.widgets import CheckBox
from qtpy.QtCore import QObject

from napari_aggregen._core.units import get_unit_factor, is_length
from napari_aggregen.plugin.controls.forms import create_row
from napari_aggregen.plugin.controls.message_label import MessageLabel
from napari_aggregen.plugin.controls.stone_choice import GENERATED, MEASURED, StoneChoice
from napari_aggregen.plugin.jobs.calls import BoundValue, bind_scan, build_scan_call
from napari_aggregen.plugin.pack.scan_estimate import ScanEstimate, ScanEstimator
from napari_aggregen.plugin.pack.unfolding_text import describe_unfolding
from napari_aggregen.plugin.state.measurement import Measurement
from napari_aggregen.plugin.state.mesostructure_layers import is_structure_layer
from napari_aggregen.plugin.state.session import Session

_UNFOLDING_NAME = "unfolding"
"""The variable that holds the result of `unfold_sections` in console code."""
_MAX_DEFAULT_SIEVE = 40
"""In mm: the coarsest stone that suits the default lengths."""
_MIN_SIDE_IN_STONES = 3
"""The minimum ratio of a default side to the coarsest stone."""


class ScanFields:
    """Provides `fields` for a form, which are visible while the pack follows a scan."""

    def __init__(self, session: Session, parent: QObject) -> None:
        self._session, self.estimator = session, ScanEstimator(session, parent)
        self.measurement: Measurement | None = None
        """The session's measurement, if the chosen stones are its own or generated ones."""
        self.needs_unfolding = False
        self.note = MessageLabel()
        self.orientation = CheckBox(
            value=True,
            text="orientation",
            tooltip="Each stone takes the angles of a measured one, unless you type an angle.",
        )
        self.clustering = CheckBox(
            text="clustering",
            tooltip="Moves the stones until their gaps and two-point correlation are close to the "
            "scan's. They may then touch. It takes several times as long.",
        )
        self.fields = {
            "Scan": create_row(self.note),
            "Match": create_row(self.orientation, self.clustering),
        }

    @property
    def estimate(self) -> ScanEstimate:
        """The estimator's result, which is empty while there is none."""
        return self.estimator.estimate or ScanEstimate()

    @property
    def has_pixel_size(self) -> bool:
        """Whether the pack follows a scan, and its sizes are lengths."""
        source = self.measurement
        return source is not None and all(map(is_length, source.base_table["unit"].unique()))

    @property
    def has_orientation(self) -> bool:
        """Whether the pack follows the measured angles."""
        return bool(self.orientation.enabled and self.orientation.value)

    @property
    def has_clustering(self) -> bool:
        """Whether the pack follows the scan's gaps and correlation."""
        return bool(self.clustering.enabled and self.clustering.value)

    def set_source(self, stones: StoneChoice, ndim: int) -> None:
        """Follow the session's scan unless `stones` is a preset, for a pack of `ndim` dimensions.

        Generated stones replace only the shapes, so that their pack is comparable with the scan.
        """
        source, key = self._session.measurement, stones.currentData()
        is_followed = source and key in (MEASURED, GENERATED) and source.ndim == stones.ndim
        self.measurement = source = source if is_followed else None
        can_unfold = source is not None and key == MEASURED and not source.is_from_file
        self.needs_unfolding = can_unfold and stones.ndim == 2 and ndim == 3
        self.estimator.set_request(source is not None, self.needs_unfolding)

    def compute_length_scale(self, side: float) -> float:
        """Return the factor by which the default `side`, in mm, suits the calibrated stones."""
        assert self.measurement is not None
        rows = self.measurement.base_table.iloc[self._session.get_filtered_rows()]
        sizes = rows.groupby("unit")["sieve_size"].max().items()
        largest = max((size * get_unit_factor(str(unit), "mm") for unit, size in sizes), default=0)
        scale = 10.0 ** ceil(log10(largest / _MAX_DEFAULT_SIEVE)) if largest > 0 else 1.0
        while scale * side < _MIN_SIDE_IN_STONES * largest:
            scale *= 2
        return scale

    def bind_unfolded(self, member: str) -> BoundValue | None:
        """Return the unfolding's "table" or "grading", or None if the pack needs no unfolding."""
        if not self.needs_unfolding:
            return None
        if (unfolding := self.estimate.unfolding) is None:
            raise ValueError(f"The sections could not be unfolded: {self.estimate.error}")
        return BoundValue(getattr(unfolding, member), f"{_UNFOLDING_NAME}.{member}")

    def format_assignments(self) -> list[str]:
        """Return the lines of console code that the results of `bind_unfolded` need."""
        call = self.estimate.unfolding_call
        return [f"{_UNFOLDING_NAME} = {call}"] if call else []

    def get_options(self) -> dict[str, Any]:
        """Return the arguments of `pack` that the ticked boxes set."""
        session = self._session
        options: dict[str, Any] = {"orientation": "measured"} if self.has_orientation else {}
        if not self.has_clustering or session.scan is None:
            return options
        if session.extent == "stack" and not is_structure_layer(session.tracker.layer):
            return options | {"gap": 0, "clustering": bind_scan(session.scan)}
        specimen = build_scan_call("Mesostructure.from_labels", session.scan, kind=session.kind)
        return options | {"gap": 0, "clustering": specimen}

    def update_rows(
        self,
        *,
        has_angle: bool,
        min_size: float | None,
        grading: bool,
        fraction: bool,
        porosity: bool,
    ) -> None:
        """Enable the boxes, and write the note.

        `min_size` is the pack's finest sieve, if it is a default. `grading`, `fraction` and
        `porosity` are whether those inputs follow the scan.
        """
        source, estimate = self.measurement, self.estimator.estimate
        for row in self.fields.values():
            row.visible = source is not None
        self.orientation.enabled = source is not None and not (self.needs_unfolding or has_angle)
        self.orientation.visible = not self.needs_unfolding
        self.clustering.enabled = bool(source and self.has_pixel_size and not source.is_from_file)
        if source is None:
            self.note.set_message("")
        elif estimate is None:
            work = "Unfolding the sections" if self.needs_unfolding else "Reading the scan"
            status = "…" if self.estimator.runner.busy else " was cancelled. Pack restarts it."
            self.note.set_message(work + status)
        elif estimate.error:
            is_one_slice = self._session.has_multiple_slices and self._session.extent == "slice"
            hint = " Measure can take every slice of this layer." * is_one_slice
            self.note.set_alert(estimate.error + hint * self.needs_unfolding)
        else:
            followed = {
                "grading": grading,
                "fraction": fraction and isfinite(estimate.fraction),
                "porosity": porosity and isfinite(estimate.porosity),
                "orientation": self.has_orientation,
                "clustering": self.has_clustering,
            }
            self.note.set_message(self._describe_source(source, followed, min_size))

    def _describe_source(
        self, source: Measurement, followed: dict[str, bool], min_size: float | None
    ) -> str:
        lines = []
        if names := [name for name, is_followed in followed.items() if is_followed]:
            lines.append(f"From the scan: {', '.join(names)}. Values that you type are kept.")
        if min_size:
            lines.append(f"The pack leaves stones under {min_size:.3g} mm in the mortar.")
        if not self.has_pixel_size:
            lines.append("For its grading and clustering, set a pixel size and a unit in Measure.")
        if source.is_from_file:
            lines.append("A loaded table has no fraction or porosity.")
        if unfolding := self.estimate.unfolding:
            lines.append(describe_unfolding(unfolding))
        return "\n".join(lines)
