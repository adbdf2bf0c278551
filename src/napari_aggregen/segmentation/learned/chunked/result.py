"""`LazySegmentation`, the result of `segment_scan` with `output`."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from napari_aggregen._core.layers import (
    attach_layer_outside,
    expand_to_layer_axes,
    get_layer_options,
    inherit_grid,
)
from napari_aggregen._core.outside import create_phase_outside
from napari_aggregen._core.scan import Scan
from napari_aggregen.mesostructure.phases import create_layer_styles
from napari_aggregen.mesostructure.structure import Mesostructure


@dataclass(frozen=True, eq=False, repr=False)
class LazySegmentation:
    """The stones and phases in the OME-Zarr store that `segment_scan` wrote, read on demand.

    It is accepted wherever labels are, with its pixel size and the extent of its specimen.
    `measure` reads it block by block.
    """

    path: Path
    """The store. `read_image(path)` opens its stones again."""
    phases: Any
    """A dask array with the `Phase` of each pixel."""
    _scan: Scan

    def __repr__(self) -> str:
        return (
            f"<LazySegmentation of {' × '.join(map(str, self._scan.shape))} pixels in {self.path}>"
        )

    @property
    def labels(self) -> Any:
        """A dask array of the stones, numbered from 1 without gaps; 0 elsewhere."""
        return self._scan.data

    @property
    def spacing(self) -> tuple[float, ...]:
        """The pixel size, in array-axis order."""
        return self._scan.spacing

    @property
    def unit(self) -> str:
        """The unit of `spacing`."""
        return self._scan.unit

    def to_scan(self) -> Scan:
        """Return `labels` with their calibration, as other functions read this object."""
        return replace(self._scan, outside=create_phase_outside(self.phases, None))

    def to_mesostructure(self) -> Mesostructure:
        """Load the stones and phases into memory, up to 2**29 pixels.

        Returns
        -------
        Mesostructure
            The result of `segment_scan` without `output`.
        """
        return Mesostructure.from_labels(self._scan, self.phases, kind="labels")

    def add_to(self, viewer: Any, name: str = "scan") -> list[Any]:
        """Add the phases and the stones to a viewer as read-only layers, aligned with the scan.

        Parameters
        ----------
        viewer : napari.Viewer
            It reads only the chunks that it displays.
        name : str
            The layers are called "{name} phases" and "{name} stones".

        Returns
        -------
        list of napari.layers.Labels
            The phases, then the stones.
        """
        placement, layers = self._scan.placement, []
        images = {
            "phases": expand_to_layer_axes(self.phases, placement),
            "stones": expand_to_layer_axes(self.labels, placement),
        }
        outside = create_phase_outside(images["phases"], None)
        for role, style in create_layer_styles().items():
            options = get_layer_options(placement) | style | {"name": f"{name} {role}"}
            data = attach_layer_outside(images[role], outside, options)
            layers.append(layer := viewer.add_labels(data, **options))
            inherit_grid(layer, placement)
            layer.editable = False
        return layers
