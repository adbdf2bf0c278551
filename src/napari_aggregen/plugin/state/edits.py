"""The descriptor values that the user sets in the Generate widget."""

from collections import defaultdict
from typing import Any
from weakref import WeakKeyDictionary

from napari_aggregen.plugin.state.layer_tracker import LayerTracker
from napari_aggregen.plugin.state.measurement import Measurement, StoneKey

Edits = dict[str, float]
"""The target value of each edited descriptor."""
SIZE_EXPONENTS = {"area": 2, "volume": 3, "diameter": 1, "sieve_size": 1}
"""The descriptors that set a stone's size, each with its power of length."""
_ViewEdits = defaultdict[str, dict[StoneKey, Edits]]


class EditStore:
    """The edits of each stone, per layer or loaded table, and per slice.

    They persist through painting and slider moves. Sizes are stored in pixels, so they follow a
    new pixel size.
    """

    def __init__(self, tracker: LayerTracker) -> None:
        self._tracker = tracker
        self._edits: WeakKeyDictionary[Any, _ViewEdits] = WeakKeyDictionary()

    def get_edits(self, measurement: Measurement) -> dict[int, Edits]:
        """Return the edits of the stones in `measurement`, by row."""
        return {
            row: _rescale_sizes(edits, measurement, row, 1)
            for key, edits in self._get_stored_edits(measurement).items()
            if (row := measurement.find_row(key)) is not None
        }

    def set_edits(self, measurement: Measurement, row: int, edits: Edits) -> None:
        """Replace the edits of the stone in `row`."""
        stored = self._get_stored_edits(measurement)
        for key in [key for key in stored if measurement.find_row(key) == row]:
            del stored[key]
        if edits:
            stored[measurement.get_key(row)] = _rescale_sizes(edits, measurement, row, -1)

    def get_all_edits(self) -> dict[Any, dict[str, dict[StoneKey, Edits]]]:
        """Return a copy of the edits, by layer or loaded table, and by view."""
        return {
            owner: {view: dict(edits) for view, edits in views.items() if edits}
            for owner, views in self._edits.items()
        }

    def add_edits(self, all_edits: dict[Any, dict[str, dict[StoneKey, Edits]]]) -> None:
        """Add a result of `get_all_edits`."""
        for owner, views in all_edits.items():
            self._edits[owner] = defaultdict(dict, views)

    def _get_stored_edits(self, measurement: Measurement) -> dict[StoneKey, Edits]:
        owner = measurement if measurement.is_from_file else self._tracker.layer
        view = measurement.placement and measurement.placement.layer
        view_key = str([measurement.ndim, view and (view.axes, view.index)])
        return self._edits.setdefault(owner, defaultdict(dict))[view_key]


def _rescale_sizes(edits: Edits, measurement: Measurement, row: int, sign: int) -> Edits:
    """Convert sizes from pixels to the table's unit (`sign` 1), or back (`sign` -1)."""
    factor = float(measurement.get_spacing(row).prod()) ** (sign / measurement.ndim)
    return {name: value * factor ** SIZE_EXPONENTS.get(name, 0) for name, value in edits.items()}
