"""The base class of the widgets that have a `PackForm`."""

from collections.abc import Collection
from typing import Any

from napari_aggregen.plugin.controls.session_widget import SessionWidget
from napari_aggregen.plugin.controls.settings import find_controls, iterate_members
from napari_aggregen.plugin.pack.default_inputs import DefaultInputs
from napari_aggregen.plugin.pack.form import PackForm
from napari_aggregen.plugin.state.state_store import EmbeddedFile, State


class PackFormWidget(SessionWidget):
    """Keeps `form` in step with the session, and stores its state. A subclass creates `form`."""

    stored_attributes: tuple[str, ...] = "form._is_specimen_selected", "_restored_unfolding"
    form: PackForm
    _restored_unfolding: tuple[Any, Any] | None = None
    """A table and its `ScanEstimate` from a project, until that table is measured again."""

    def connect_session(self) -> None:
        """Also connect the form."""
        self.displayed_changed.connect(self._on_displayed_changed)
        self.session.generated_table_changed.connect(self.form.stones.refresh)
        self.form.grading.file.message.message_changed.connect(self.apply_pending_settings)
        super().connect_session()

    def show_table(self) -> None:
        """Update the choice of stones."""
        self.form.stones.refresh()
        self._apply_restored_unfolding()

    def get_state(self) -> State:
        """Return the settings, which of them follow the scan, the sieve file and the unfolding."""
        state, scan, all_defaults = super().get_state(), self.form.scan, self._list_defaults()
        state["typed_inputs"] = tuple(
            path
            for path, control in find_controls(self).items()
            if not all(defaults.is_default(control) for defaults in all_defaults)
        )
        if (path := self.form.grading.file.path) is not None:
            state["sieve_file"] = EmbeddedFile(path)
        if scan.measurement is not None and scan.estimate.unfolding is not None:
            state["_restored_unfolding"] = scan.measurement.base_table, scan.estimate
        return state

    def set_state(self, state: State) -> None:
        """Restore a result of `get_state`."""
        if "sieve_file" in state:
            self.form.grading.file.set_file(state["sieve_file"].path)
        if "typed_inputs" not in state:
            super().set_state(state)
            return
        # A default must not replace a value while the other controls are being set.
        self._set_typed_inputs(list(state))
        super().set_state(state)
        self._set_typed_inputs(state["typed_inputs"])
        self.show_table()

    def _list_defaults(self) -> list[DefaultInputs]:
        members = (member for _, member in iterate_members(self.form))
        return [member for member in members if isinstance(member, DefaultInputs)]

    def _set_typed_inputs(self, paths: Collection[str]) -> None:
        controls = find_controls(self)
        for defaults in self._list_defaults():
            for path, control in controls.items():
                (defaults.fix_value if path in paths else defaults.release_value)(control)

    def _apply_restored_unfolding(self) -> None:
        scan = self.form.scan
        if self._restored_unfolding is None or scan.measurement is None:
            return
        (table, estimate), self._restored_unfolding = self._restored_unfolding, None
        if scan.needs_unfolding and scan.measurement.base_table.equals(table):
            scan.estimator.estimate = estimate
            scan.estimator.runner.cancel()

    def _on_displayed_changed(self, is_displayed: bool) -> None:
        self.form.scan.estimator.set_paused(not is_displayed)
