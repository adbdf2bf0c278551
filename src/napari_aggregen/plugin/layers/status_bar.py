"""Works around an error in napari's status bar."""

from qtpy.QtCore import QObject

from napari_aggregen.plugin.state.session import Session


class _ViewDirectionUpdater(QObject):
    """Gives the cursor a view direction, which napari 0.10 sets only on a mouse event.

    Without one, the status of a Labels layer with features raises an error in the 3D view.
    """

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._viewer = session.viewer
        for event in (self._viewer.dims.events.ndisplay, self._viewer.dims.events.ndim):
            event.connect(self._update_direction)
        self._update_direction()

    def _update_direction(self) -> None:
        dims, camera = self._viewer.dims, self._viewer.scene.camera
        direction = camera.calculate_nd_view_direction(dims.ndim, dims.displayed)
        self._viewer.cursor._view_direction = direction


def attach_view_direction_updater(session: Session) -> None:
    """Keep the cursor's view direction set for the session. A second call has no effect."""
    if session.findChild(_ViewDirectionUpdater) is None:
        _ViewDirectionUpdater(session)
