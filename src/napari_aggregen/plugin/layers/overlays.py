"""Display-only layers: the base class, one stone's outline, and stones coloured by a descriptor."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from napari.layers import Image, Labels, Surface, Vectors
from numpy.typing import NDArray
from qtpy.QtCore import QTimer
from scipy import ndimage

from napari_aggregen._core.layers import expand_to_layer_axes, get_layer_options
from napari_aggregen._core.placement import Placement
from napari_aggregen._core.typing import Floats
from napari_aggregen.plugin.layers.arrangement import ON_TOP, append_layer, move_below_outlines
from napari_aggregen.plugin.layers.colors import DESCRIPTOR_COLORMAP
from napari_aggregen.plugin.state.layer_tracker import OVERLAY_KEY, preserve_layer_selection
from napari_aggregen.plugin.state.stone_geometry import StoneGeometry


class Overlay:
    """A display-only layer, recreated if the user deletes it or the scan's transform changes."""

    _metadata_value: str | bool = True

    def __init__(self, viewer: Any, name: str) -> None:
        self._viewer, self._name = viewer, name
        self.layer: Any = None
        self._type_and_options: tuple[type, dict[str, Any]] | None = None
        self._source_name = ""

    def remove(self) -> None:
        """Remove the layer from the viewer."""
        if self.layer in self._viewer.layers:
            with preserve_layer_selection(self._viewer):
                self._viewer.layers.remove(self.layer)
        self.layer = None

    def _update_layer(
        self, layer_type: type, data: Any, placement: Placement, spacing: Any = None, **style: Any
    ) -> bool:
        """Show `data` at `placement`. Return whether the layer moved to the top of the list."""
        options = get_layer_options(placement, spacing)
        translate = options.pop("translate")
        layers, is_new_source = self._viewer.layers, placement.layer.name != self._source_name
        self._source_name = placement.layer.name
        # Reuse the layer if possible: napari runs a full garbage collection when one is removed.
        if self.layer in layers and (layer_type, options) == self._type_and_options:
            self.layer.data = data
            if not np.array_equal(self.layer.translate, translate):
                self.layer.translate = translate
            if is_new_source:
                for option, value in style.items():
                    setattr(self.layer, option, value)
                with preserve_layer_selection(self._viewer):
                    layers.move(layers.index(self.layer), len(layers))
            return is_new_source
        self.remove()
        self._type_and_options = layer_type, options
        self.layer = layer_type(
            data,
            name=self._name,
            metadata={OVERLAY_KEY: self._metadata_value},
            translate=translate,
            **options,
            **style,
        )
        append_layer(self._viewer, self.layer)
        return True


class StoneOverlay(Overlay):
    """The outline of one stone or, for a 3D stone in the 3D view, its surface."""

    _metadata_value = ON_TOP

    def __init__(self, viewer: Any, name: str, color: str, surface_opacity: float = 1) -> None:
        super().__init__(viewer, name)
        self._color, self._surface_opacity = color, surface_opacity
        self._stone: tuple[StoneGeometry, Placement] | None = None
        viewer.dims.events.ndisplay.connect(self._on_view_changed)
        viewer.dims.events.order.connect(self._on_view_changed)

    def show_stone(self, geometry: StoneGeometry | None, placement: Placement | None) -> None:
        """Show a stone, or remove the layer if `geometry` or `placement` is missing."""
        if geometry is None or placement is None or not geometry.mask.size:
            self.remove()
            return
        if geometry.mask.ndim == 2:
            self._show_outline(geometry, placement)
        elif self._viewer.dims.ndisplay == 3:
            self._show_surface(geometry, placement)
        else:
            self._show_sections(geometry, placement)
        self._stone = geometry, placement

    def _on_view_changed(self) -> None:
        # Deferred, since napari is still dispatching the event to its layers.
        QTimer.singleShot(0, self._refresh)

    def _refresh(self) -> None:
        if self._stone and self._stone[0].mask.ndim == 3 and self.layer in self._viewer.layers:
            self.show_stone(*self._stone)

    def _show_sections(self, geometry: StoneGeometry, placement: Placement) -> None:
        # `Labels.contour` would warn on a change to the 3D view.
        dims = self._viewer.dims
        displayed = np.subtract(dims.displayed, dims.ndim - placement.layer.ndim)
        footprint = np.ones([3 if axis in displayed else 1 for axis in placement.layer.axes], bool)
        boundary = geometry.mask & ~ndimage.binary_erosion(geometry.mask, footprint)
        # Crop to the volume: a layer that extends past it would renumber the slider's steps.
        step, origin = geometry.spacing / placement.spacing, geometry.origin / placement.spacing
        first = np.ceil(-origin / step - 1e-6).clip(0).astype(int)
        last = np.floor((np.subtract(placement.shape, 1) - origin) / step + 1e-6).astype(int)
        boundary = boundary[tuple(map(slice, first, (last + 1).clip(0)))]
        if not boundary.size:
            self.remove()
            return
        self._update_layer(
            Labels,
            expand_to_layer_axes(boundary.view(np.uint8), placement),
            placement.translate(origin + first * step),
            geometry.spacing,
            colormap=["transparent", self._color],
            opacity=1,
        )

    def _show_surface(self, geometry: StoneGeometry, placement: Placement) -> None:
        points, triangles = geometry.compute_surface()
        vertices = np.zeros((len(points), placement.layer.ndim))
        vertices[:, placement.layer.axes] = points / placement.spacing
        self._update_layer(
            Surface,
            (vertices, triangles),
            placement,
            contrast_limits=(0, 1),
            colormap=[self._color] * 2,
            shading="smooth",
            opacity=self._surface_opacity,
        )

    def _show_outline(self, geometry: StoneGeometry, placement: Placement) -> None:
        paths = [_subsample_path(path) / placement.spacing for path in geometry.outline]
        starts = np.concatenate([path[:-1] for path in paths])
        steps = np.concatenate([np.diff(path, axis=0) for path in paths])
        vectors = np.zeros((len(starts), 2, placement.layer.ndim))
        vectors[:, :, placement.layer.axes] = np.stack([starts, steps], axis=1)
        self._update_layer(
            Vectors,
            vectors,
            placement,
            edge_width=compute_line_width(placement.shape),
            edge_color=self._color,
            vector_style="line",
            opacity=1,
        )


class DescriptorOverlay(Overlay):
    """Every stone, filled with its value of one descriptor."""

    def show_image(
        self, image: NDArray[Any], limits: tuple[float, float], placement: Placement
    ) -> None:
        """Show `image`, whose background is NaN, below the stone outlines."""
        data, style = expand_to_layer_axes(image, placement), {"colormap": DESCRIPTOR_COLORMAP}
        if self._update_layer(Image, data, placement, contrast_limits=limits, **style):
            self.layer.colorbar.visible = True
            move_below_outlines(self._viewer)
        self.layer.contrast_limits_range = limits
        self.layer.contrast_limits = limits


class ClassOverlay(Overlay):
    """Every stone, filled with the colour of its class. `colors` has one per class."""

    def __init__(self, viewer: Any, name: str, colors: Sequence[str]) -> None:
        super().__init__(viewer, name)
        self._colors = colors

    def show_labels(self, labels: NDArray[np.uint8], placement: Placement) -> None:
        """Show `labels`, which number the classes from 1, below the stone outlines."""
        # No `features`: napari's status bar fails on them in 3D until the cursor has moved.
        style = {
            # A dictionary of colours would make napari compile for seconds on the GUI thread.
            "colormap": ["transparent", *self._colors],
            "opacity": 1,
            "blending": "translucent_no_depth",  # in 3D, the source layer has the same surfaces
        }
        if self._update_layer(Labels, expand_to_layer_axes(labels, placement), placement, **style):
            move_below_outlines(self._viewer)


def compute_line_width(shape: tuple[int, ...]) -> float:
    """Return a width in pixels that stays visible when an image of `shape` fits the canvas."""
    return max(1.0, max(shape) / 500)


def _subsample_path(path: Floats) -> Floats:
    """Keep up to every fourth point of a long path, since napari's thumbnail loops over them."""
    return np.vstack([path[: -1 : min(1 + len(path) // 100, 4)], path[-1]])
