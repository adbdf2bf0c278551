"""Connects the objects whose state a project holds with the states of a project."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol
from weakref import finalize, ref

OVERLAY_KEY = "aggregen overlay"
"""The key in `layer.metadata` that marks a display-only layer, which is never measured."""
State = dict[str, Any]
"""Values by name. A project stores each one separately, so one failure loses no other value."""
_stores: dict[int, "StateStore"] = {}


@dataclass(frozen=True)
class EmbeddedFile:
    """A file whose content a project holds. Of a plain `Path`, it holds only the location."""

    path: Path


class StateOwner(Protocol):
    """An object with a state, which is stored under the name of its class."""

    def get_state(self) -> State:
        """Return a snapshot of the state."""

    def set_state(self, state: State) -> None:
        """Restore a result of `get_state`, of which any entry may be missing."""


class StateStore:
    """Holds a viewer's open state owners, and the states of those that are not open.

    Attributes
    ----------
    restored_overlays : list of napari layers
        The display-only layers of a project that no widget has taken over yet.
    """

    def __init__(self) -> None:
        self.restored_overlays: list[Any] = []
        self._owners: list[ref[StateOwner]] = []
        self._pending: dict[str, State] = {}

    def attach(self, owner: StateOwner) -> str:
        """Register `owner`, and restore its pending state. Return any error message."""
        self._owners.append(ref(owner))
        state = self._pending.pop(type(owner).__name__, None)
        return "" if state is None else _restore_state(owner, state)

    def detach(self, owner: StateOwner) -> None:
        """Keep the state of a closing `owner`, for a save and for its next instance."""
        if ref(owner) in self._owners:
            self._owners.remove(ref(owner))
            _merge_state(self._pending, type(owner).__name__, owner.get_state())

    def prioritize(self, owner: StateOwner) -> None:
        """Let the values of `owner` override those of other instances of its class."""
        self._owners.sort(key=lambda reference: reference() is owner)

    def clear_pending(self) -> None:
        """Discard the states of the owners that are not open."""
        self._pending.clear()
        self.restored_overlays.clear()

    def collect_states(self) -> dict[str, State]:
        """Return the current state of every owner, open or not, by class name."""
        states = dict(self._pending)
        for owner in self._list_owners():
            _merge_state(states, type(owner).__name__, owner.get_state())
        return states

    def restore_states(self, states: dict[str, State]) -> list[str]:
        """Restore the open owners, and keep the other states. Return the error messages."""
        for name, state in states.items():
            _merge_state(self._pending, name, state)
        owners = self._list_owners()
        for owner in owners:
            self._pending.pop(type(owner).__name__, None)
        errors = [_restore_state(owner, states.get(type(owner).__name__, {})) for owner in owners]
        return list(filter(None, errors))

    def _list_owners(self) -> list[StateOwner]:
        return [owner for reference in self._owners if (owner := reference()) is not None]


def get_state_store(viewer: Any) -> StateStore:
    """Return the store of `viewer`, which lives as long as the viewer."""
    viewer = getattr(viewer, "__wrapped__", viewer)
    if id(viewer) not in _stores:
        _stores[id(viewer)] = StateStore()
        finalize(viewer, _stores.pop, id(viewer))
    return _stores[id(viewer)]


def _merge_state(states: dict[str, State], name: str, state: State) -> None:
    """Update `states[name]`. Dictionaries are merged, so that other layers keep their entries."""
    merged = dict(states.get(name, {}))
    for key, value in state.items():
        is_mergeable = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = merged[key] | value if is_mergeable else value
    states[name] = merged


def _restore_state(owner: StateOwner, state: State) -> str:
    try:
        owner.set_state(state)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        return f"The state of {type(owner).__name__} was not restored completely: {error!r}."
    return ""
