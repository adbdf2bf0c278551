"""The choice of the source stones for sampling or packing."""

from qtpy.QtCore import QSignalBlocker
from qtpy.QtWidgets import QComboBox

from napari_aggregen._core.defaults import MIN_SAMPLE_SOURCE_ROWS, STONE_PRESETS
from napari_aggregen.descriptors.table import get_table_ndim
from napari_aggregen.plugin.jobs.calls import BoundValue
from napari_aggregen.plugin.state.session import Session

MEASURED, GENERATED = "measured", "generated"


class StoneChoice(QComboBox):
    """Lists the measured stones, the stones that Generate made last, and the presets.

    It selects the measured stones when they become available, unless the user has chosen another
    entry, and a new generated table that is large enough to sample from.
    """

    def __init__(self, session: Session, *, include_generated: bool = False) -> None:
        super().__init__(
            toolTip="The measured stones are those that pass the filter in Measure. A preset "
            "needs no scan."
        )
        self._session, self._include_generated = session, include_generated
        self._preferred_key: str | None = None
        # None, so that a table counts as new even if it was generated before this box existed.
        self._generated_table: BoundValue | None = None
        self.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.setMinimumContentsLength(12)
        self.activated.connect(self._on_activated)
        self.refresh()

    def refresh(self) -> None:
        """Rebuild the entries from the session."""
        session, entries = self._session, {}
        if session.measurement is not None and (count := len(session.get_filtered_rows())):
            entries[MEASURED] = f"{count:,} measured in {session.measurement.title}"
        if self._include_generated and (table := session.generated_table) is not None:
            entries[GENERATED] = f"{len(table.value):,} last made in Generate"
            if table is not self._generated_table and len(table.value) >= MIN_SAMPLE_SOURCE_ROWS:
                self._preferred_key = GENERATED
            self._generated_table = table
        entries |= {name: f"preset: {name}" for name in STONE_PRESETS}
        with QSignalBlocker(self):
            self.clear()
            for key, text in entries.items():
                self.addItem(text, key)
            self.setCurrentIndex(-1)
        self.setCurrentIndex(max(self.findData(self._preferred_key), 0))

    @property
    def ndim(self) -> int | None:
        """The dimension of the chosen stones, or None for a preset, which has both."""
        session = self._session
        if self.currentData() == MEASURED and session.measurement is not None:
            return session.measurement.ndim
        if self.currentData() == GENERATED and session.generated_table is not None:
            return get_table_ndim(session.generated_table.value)
        return None

    def get_table(self) -> BoundValue | str:
        """Return the chosen table, or the name of the preset."""
        if self.currentData() == MEASURED:
            return self._session.get_filtered_table()
        if self.currentData() == GENERATED and self._session.generated_table is not None:
            return self._session.generated_table
        return str(self.currentData())

    def _on_activated(self) -> None:
        self._preferred_key = self.currentData()
