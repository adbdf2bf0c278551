"""A mesostructure, and the methods that display and save it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from napari_aggregen._core.atomic_write import atomic_write
from napari_aggregen._core.grid import Grid
from napari_aggregen._core.layers import (
    attach_layer_outside,
    downcast_labels,
    expand_to_layer_axes,
    get_grid_options,
    get_layer_options,
    inherit_grid,
)
from napari_aggregen._core.outside import create_phase_outside
from napari_aggregen._core.placement import Placement
from napari_aggregen._core.progress import Progress
from napari_aggregen._core.scan import IS_PHASES_KEY, MESOSTRUCTURE_KEY, Scan
from napari_aggregen._core.typing import Integers, PathLike
from napari_aggregen._core.validation import validate_float
from napari_aggregen.descriptors.api import measure_scan
from napari_aggregen.descriptors.edge_correction import EDGE_WEIGHT
from napari_aggregen.descriptors.table import DEFAULT_ORDER, MIN_ORDER
from napari_aggregen.io.tables import write_table
from napari_aggregen.mesostructure import inputs
from napari_aggregen.mesostructure.domain import Domain
from napari_aggregen.mesostructure.label_image import StoneLabels, compute_origins, reconcile_phases
from napari_aggregen.mesostructure.layer_pair import (
    PAIR_KEY,
    LayerPair,
    get_layer_pair,
    read_layer_pair,
)
from napari_aggregen.mesostructure.matrix import add_itz
from napari_aggregen.mesostructure.packing.metrics import measure_particles
from napari_aggregen.mesostructure.phase_map import PhaseNames
from napari_aggregen.mesostructure.phases import Phase, compute_phase_fractions, create_layer_styles
from napari_aggregen.mesostructure.progress import track_fraction
from napari_aggregen.mesostructure.report import Report

_WRITERS = {
    ".tif": ("tiff", "write_tiff"),
    ".tiff": ("tiff", "write_tiff"),
    ".vti": ("vti", "write_vti"),
    ".inp": ("abaqus.voxels", "write_deck"),
    ".dxf": ("dxf", "write_dxf"),
    ".stl": ("stl", "write_stl"),
}
"""The module in `io` and its function. Each is imported on use, with the library that it needs."""
_MESH_SUFFIXES = (".msh", ".vtu", ".xdmf")
_TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx")


@dataclass(frozen=True, eq=False, repr=False)
class Mesostructure:
    """The stones and phases of a 2D or 3D specimen on a pixel grid.

    `pack`, `Mesostructure.from_labels` and `read_mesostructure` create one. A pixel has a label if
    and only if its phase is aggregate.
    """

    labels: NDArray[np.int32]
    """The stones, numbered from 1 without gaps (in a pack, from the largest); 0 elsewhere."""
    phases: NDArray[np.uint8]
    """The `Phase` of each pixel: 0 mortar, 1 aggregate, 2 ITZ, 3 pore, 4 outside, 5 steel."""
    domain: Domain
    """The grid's `shape`, its `periodic` flags, and `is_round` for a disc or cylinder."""
    report: Report | None
    """The achieved and the target values of a pack; None for any other mesostructure."""
    origins: Integers
    """Of shape (stones, ndim): each stone's first index per axis, before any periodic wrap."""
    sources: NDArray[np.integer]
    """Per stone, the label of the row that supplied its shape, or its id in `from_labels`."""
    interface_thickness: float = 0.0
    """The thickness in `unit` of an ITZ on the mortar side of every stone, not in `phases`."""
    placement: Placement | None = None
    """The position in a viewer of the image that it was built from; None for a pack."""
    wall_mask: NDArray[np.bool_] | None = None
    """The pixels of `Phase.OUTSIDE` that cut no stones: those beyond a pack's round wall or an
    estimated outline. Stones at any other outside pixel have `touches_border`."""

    @classmethod
    def from_labels(
        cls,
        labels: Any,
        phases: Any = None,
        spacing: ArrayLike | None = None,
        unit: str | None = None,
        periodic: ArrayLike | None = None,
        *,
        itz: float = 0.0,
        specimen: Any = "auto",
        kind: inputs.InputKind = "auto",
        phase_names: PhaseNames | None = None,
    ) -> "Mesostructure":
        """Build a mesostructure from a label image, a mask or a phase map.

        Parameters
        ----------
        labels : 2D or 3D array, napari layer, scan or mesostructure
            Stones with any positive ids on a background of 0, a mask, or a phase map, of up to
            2**29 pixels. In a mask or a phase map, each face-connected component is a stone. A
            layer of a mesostructure gives its stones and phases, with the painting on both layers.
        phases : array, napari layer or scan, optional
            A `Phase` per pixel, in the shape of `labels`. Pores, steel and the outside cut the
            stones, and stones replace mortar and ITZ. Aggregate without a label becomes further
            stones. By default, the specimen is mortar wherever it has no stone, except for the
            pores and steel that `labels` carries from `separate`.
        spacing : float, or one per axis, optional
            The pixel size in array-axis order. The default is that of `labels`, or else 1 px.
        unit : str, optional
            The unit of `spacing`, by default "mm". Without `spacing`, the pixel size of `labels`
            is converted to it.
        periodic : bool, or one per axis, optional
            Whether opposite faces are adjacent. Pixels of one id, or of a mask that meet across
            such a face, are one stone. The default is False, unless `labels` is a periodic
            mesostructure, or one of its layers or files.
        itz : float
            The thickness of an ITZ in the mortar around each stone, in the unit of the result and
            up to 50 pixels. From `max(spacing)` up, it is rasterised as `Phase.ITZ`. A thinner one
            becomes `interface_thickness`. At 0, a mesostructure keeps the ITZ that it has.
        specimen : {"auto", "full", "hull"}, or a mask
            The extent of the specimen; all other pixels become `Phase.OUTSIDE`. A mask is non-zero
            inside, and a 2D one applies to every slice. "full" is the whole image. "hull" is the
            convex hull of the stones and steel; in 3D, the smallest convex prism along an array
            axis. "auto" follows the phases, or else the extent that `labels` carries from
            `separate`. For other labels, it [estimates the extent](summary.md#the-specimen) from 10
            or more stones, with the mortar at the surface, which "hull" omits. Both include the air
            beside a concave or tilted specimen: pass a mask where that matters. The result's `repr`
            shows the specimen's fraction of the image. Neither flags stones as `touches_border`.
        kind : {"auto", "labels", "mask", "phases"}
            What `labels` is. "auto" classifies it as `measure` does. It reads a phase map as
            `Phase` values, but raises if the map has other values, lacks mortar or aggregate, or
            has an ITZ that does not coat the aggregate.
        phase_names : dict, optional
            The phase of every value in `phases` or, without those, in `labels`, such as
            `{0: "outside", 100: "mortar", 255: "aggregate"}`. The names are those of `Phase`.

        Returns
        -------
        Mesostructure
            Without a `report`. Its `labels` count from 1 in the order of the given ids, which are
            in `sources` and `particles["source"]`. A stone that only a phase map gave has source 0.

        Examples
        --------
        >>> image = np.zeros((10, 10), int)
        >>> image[:2, :5], image[5:, 4:8] = 7, 900
        >>> structure = Mesostructure.from_labels(image, spacing=0.5, unit="mm")
        >>> structure
        <Mesostructure of 5 × 5 mm>
        2 stones. The specimen fills 100.0% of the image: mortar 70.0%, aggregate 30.0%.
        >>> structure.sources
        array([  7, 900])
        """
        itz = validate_float("itz", itz, 0)
        if pair := get_layer_pair(labels):
            data = read_layer_pair(pair, labels, [phases])[0]
            phases = None if get_layer_pair(phases) is pair else phases
            data = data.recalibrate(inputs.read_input_scan(data.scan, spacing, unit, periodic))
        elif source := find_source_structure(labels):
            stones = StoneLabels(source.labels, source.sources)
            data = inputs.StructureInput(
                source.to_scan(),
                stones,
                source.phases,
                source.interface_thickness,
                source.wall_mask,
            ).recalibrate(inputs.read_input_scan(labels, spacing, unit, periodic))
        elif phases is None:
            scan = inputs.read_input_scan(labels, spacing, unit, periodic)
            data = inputs.read_label_input(scan, kind, phase_names)
        else:
            data = inputs.read_stone_input(
                inputs.read_input_scan(labels, spacing, unit, periodic), kind
            )
        if phases is not None:
            pixels = inputs.read_phases(phases, data.scan.shape, phase_names)
            data = replace(data, phases=pixels, wall_mask=getattr(phases, "wall_mask", None))
        return _build_structure(data, specimen, itz)

    def __repr__(self) -> str:
        size = " × ".join(f"{length:g}" for length in self.size)
        lines = [f"<Mesostructure of {size} {self.unit}>", str(self.report or self._describe())]
        if self.interface_thickness:
            lines.append(f"Sub-voxel ITZ: {self.interface_thickness:g} {self.unit}.")
        return "\n".join(lines)

    def _describe(self) -> str:
        """Return the stone count, and the fractions of the specimen and of its phases."""
        fractions, image_fraction = compute_phase_fractions(self.phases)
        phases = ", ".join(f"{name} {fraction:.1%}" for name, fraction in fractions.items())
        return (
            f"{len(self.sources):,} stones. The specimen fills {image_fraction:.1%} of the image: "
            f"{phases}."
        )

    @property
    def grid(self) -> Grid:
        """The pixel size with its unit."""
        return self.domain.grid

    @property
    def spacing(self) -> tuple[float, ...]:
        """The pixel size, in array-axis order."""
        return self.grid.spacing

    @property
    def size(self) -> tuple[float, ...]:
        """The lengths of the array, in array-axis order."""
        return tuple((self.domain.spacing * self.domain.shape).tolist())

    @property
    def unit(self) -> str:
        """The unit of all lengths."""
        return self.grid.unit

    @property
    def periodic(self) -> tuple[bool, ...]:
        """Whether each axis is periodic."""
        return self.domain.periodic

    @cached_property
    def particles(self) -> pd.DataFrame:
        """The descriptor table, with `wraps` (crosses a periodic face) and `source` per stone.

        Without a `report`, it also has `pieces`, `touches_border` and `edge_weight`.
        """
        table = measure_particles(self.labels, len(self.origins), self.domain, DEFAULT_ORDER)
        if self.report is None:
            measured = measure_scan(self.to_scan(), MIN_ORDER, "labels", False, False).table
            table = table.join(measured[["pieces", "touches_border", EDGE_WEIGHT]])
        return table.assign(source=self.sources)

    def to_scan(self) -> Scan:
        """Return `labels` with their calibration, as other functions read a mesostructure."""
        layer = self.placement.layer if self.placement else None
        is_box_pack = self.report is not None and self.wall_mask is None
        outside = None if is_box_pack else create_phase_outside(self.phases, self.wall_mask)
        return Scan(self.labels, self.grid, layer, periodic=self.periodic, outside=outside)

    def save(self, path: PathLike, *, progress: Progress = True, **options: Any) -> None:
        """Write a file in the format that its extension names. A failed save keeps the old file.

        Lengths are in `unit`, from a corner of the array, with x along the last array axis.

        A sub-voxel ITZ has no pixels, outlines or elements. ".tif" stores `interface_thickness`,
        and ".vti" records it as field data of that name. ".inp" refuses it, since its results would
        be wrong without it. The outline formats omit it, as they do any ITZ's outline. The
        conforming meshes have it as a layer of elements.

        Outlines never touch. Where a stone touches another region, ".dxf" and ".stl" put about
        a pixel of mortar between them, which the stone loses. A tiny stone can vanish.

        Parameters
        ----------
        path : str or pathlib.Path
            ".tif" holds all fields, and `read_mesostructure` opens it. ".vti" is VTK image data
            with the cell arrays `phase` and `particle`. ".inp" is a voxel mesh for Abaqus and
            CalculiX. ".dxf" (2D) and ".stl" (3D) hold smooth outlines. ".msh", ".vtu" and ".xdmf"
            hold the conforming mesh of `create_mesh`. ".csv", ".tsv" and ".xlsx" hold `particles`.
        progress : bool or callable
            As in `generate`.
        **options
            For ".inp": `materials`, `element_size`, `plane` and `load`, as in `stiffness`, and
            `periodic=False` to omit the equations of periodic faces. For ".stl": the one `phase` to
            write, "aggregate" (default), "pore" or "steel". For a conforming mesh: the parameters
            of `create_mesh`.
        """
        suffix = Path(path).suffix.lower()
        if suffix in _TABLE_SUFFIXES:
            write_table(self.particles, path, progress=progress, **options)
            return
        if suffix in _MESH_SUFFIXES:
            import_module(f"{__package__}.meshing.api").save_mesh(self, path, progress, **options)
            return
        if suffix not in _WRITERS:
            suffixes = ", ".join([*_WRITERS, *_MESH_SUFFIXES, *_TABLE_SUFFIXES])
            raise ValueError(f"path must end in one of {suffixes}, got {str(path)!r}.")
        module_name, function_name = _WRITERS[suffix]
        write = getattr(import_module(f"napari_aggregen.io.{module_name}"), function_name)
        with (
            atomic_write(path) as temporary_path,
            track_fraction(progress, "Saving") as on_progress,
        ):
            write(self, temporary_path, on_progress, **options)

    def get_layer_options(self) -> dict[str, Any]:
        """Return the transforms and units of a napari layer on the same pixels.

        Returns
        -------
        dict
            Keywords for `viewer.add_image` or `add_labels`, with an array from `to_layer_array`.
        """
        return get_layer_options(self.placement) if self.placement else get_grid_options(self.grid)

    def to_layer_array(self, image: NDArray[Any]) -> NDArray[Any]:
        """Return a view of an image with the axes of the layer that the labels came from.

        Parameters
        ----------
        image : numpy.ndarray
            In the shape of `labels`.

        Returns
        -------
        numpy.ndarray
            Its shape differs only if the labels were a slice or a transposed part of a layer.
        """
        return expand_to_layer_axes(image, self.placement) if self.placement else image

    def layer_data(self, name: str | None = None) -> list[tuple[NDArray[Any], dict[str, Any], str]]:
        """Return copies of `phases` and `labels` as napari layer data tuples.

        Painting on the layers leaves this object unchanged. `from_labels` reads the painting.

        Parameters
        ----------
        name : str, optional
            The layers are called "{name} phases" and "{name} stones". The default is "pack" for a
            result of `pack`, and otherwise "scan".

        Returns
        -------
        list of (data, options, "labels")
            The phases, then the stones.
        """
        pair = LayerPair(
            self, {"phases": self.phases.copy(), "stones": downcast_labels(self.labels)}
        )
        name = name or ("scan" if self.report is None else "pack")
        # In the 3D view, the opaque outside of a cylinder would hide its stones.
        is_cylinder = self.domain.is_round and self.phases.ndim == 3
        styles = create_layer_styles(show_outside=not is_cylinder)
        # The mask follows the painting on the phases layer.
        outside = create_phase_outside(pair.images["phases"], self.wall_mask)
        outside, layers = outside.map_sources(self.to_layer_array), []
        for role, image in pair.images.items():
            options = self.get_layer_options() | styles[role] | {"name": f"{name} {role}"}
            metadata = {MESOSTRUCTURE_KEY: self, PAIR_KEY: (role, pair)}
            options["metadata"] = metadata | {IS_PHASES_KEY: role == "phases"}
            data = attach_layer_outside(self.to_layer_array(image), outside, options)
            layers.append((data, options, "labels"))
        return layers

    def add_to(self, viewer: Any, name: str | None = None) -> list[Any]:
        """Add the phases and the stones to a viewer, on the layer that the labels came from.

        Parameters
        ----------
        viewer : napari.Viewer
            A pack is added at its origin, in physical units.
        name : str, optional
            As in `layer_data`.

        Returns
        -------
        list of napari.layers.Labels
            The phases, then the stones.
        """
        layers = [viewer.add_labels(data, **options) for data, options, _ in self.layer_data(name)]
        if self.placement:
            for layer in layers:
                inherit_grid(layer, self.placement)
        return layers


def as_mesostructure(source: Any, layers: Iterable[Any] = ()) -> Mesostructure:
    """Return the mesostructure that `source` holds at present.

    Parameters
    ----------
    source : Mesostructure, one of its two layers, or any `labels` of `Mesostructure.from_labels`
        Painting on either layer counts: a painted stone is aggregate, an erased one is mortar, and
        any other painted phase cuts the stones. A rasterised ITZ stays as the phases layer has it.
    layers : iterable of napari layers, optional
        Such as `viewer.layers`. They are needed only if the other layer's `data` was replaced.

    Returns
    -------
    Mesostructure
        For layers with unchanged pixels and pixel size, the original object with its `report`.
    """
    if isinstance(source, Mesostructure):
        return source
    if (pair := get_layer_pair(source)) is None:
        return Mesostructure.from_labels(source)
    data, is_modified = read_layer_pair(pair, source, layers)
    return _build_structure(data, "auto", 0.0) if is_modified else pair.structure


def find_source_structure(labels: Any) -> Mesostructure | None:
    """Return `labels` if it is a mesostructure, or the one whose file `read_image` read."""
    if isinstance(labels, Scan) and labels.structure_path:
        stored = import_module("napari_aggregen.io.tiff").read_mesostructure(labels.structure_path)
        return stored if np.array_equal(stored.labels, labels.data) else None
    if hasattr(labels, "to_mesostructure"):  # a LazySegmentation
        labels = labels.to_mesostructure()
    return labels if isinstance(labels, Mesostructure) else None


def _build_structure(data: inputs.StructureInput, specimen: Any, itz: float) -> Mesostructure:
    scan = data.scan
    stones, phases, wall_mask = inputs.apply_specimen(data, specimen)
    stones, phases = reconcile_phases(stones, phases, scan.periodic)
    domain = Domain.from_outside_mask(phases == Phase.OUTSIDE.value, scan.grid, scan.periodic)
    # The arrays of a pack: exactly its round wall, and no stone closer to it than `pack` allows.
    if domain.is_round and not stones.image[..., ~domain.compute_placeable_mask(0)].any():
        wall_mask = domain.compute_wall_mask()
    rasterized_itz, interface_thickness = domain.split_itz(itz or data.interface_thickness)
    if rasterized_itz:
        add_itz(phases, domain, rasterized_itz)
    origins = compute_origins(stones.image, scan.periodic)
    return Mesostructure(
        stones.image,
        phases,
        domain,
        None,
        origins,
        stones.sources,
        interface_thickness,
        scan.placement,
        wall_mask,
    )
