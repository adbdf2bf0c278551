"""A mesostructure as a TIFF of two channels, labels and phases, that holds all its fields."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray

from napari_aggregen._core.grid import Grid
from napari_aggregen._core.placement import parse_placement
from napari_aggregen._core.typing import PathLike
from napari_aggregen.io.images import (
    MESOSTRUCTURE_TAG,
    MESOSTRUCTURE_VERSION_KEY,
    decode_outside_tag,
    encode_outside_tags,
    wrap_read_errors,
    write_pages,
)
from napari_aggregen.mesostructure.domain import MAX_PIXELS, Domain
from napari_aggregen.mesostructure.phases import Phase
from napari_aggregen.mesostructure.progress import FractionCallback
from napari_aggregen.mesostructure.report import Report
from napari_aggregen.mesostructure.structure import Mesostructure

FORMAT_VERSION = 3
"""Version 2 adds steel, `unit`, `interface_thickness` and `placement`, and allows a null report.

Version 3 adds the tag of the outside pixels that cut stones.
"""
_READABLE_VERSIONS = 1, 2, 3


def write_tiff(structure: Mesostructure, path: Path, on_progress: FractionCallback) -> None:
    """Write the pixels as Fiji reads them, and the other fields as JSON in a private tag."""
    fields = {
        "spacing": structure.spacing,
        "unit": structure.unit,
        "periodic": structure.periodic,
        "round": structure.domain.is_round,
        "report": structure.report and structure.report.to_dict(),
        "origins": structure.origins.tolist(),
        "sources": structure.sources.tolist(),
        "interface_thickness": structure.interface_thickness,
        "placement": structure.placement and json.loads(structure.placement.to_json()),
    }
    *depth, height, width = structure.labels.shape
    labels, phases = (
        image.reshape(-1, height, width) for image in (structure.labels, structure.phases)
    )

    def iterate_pages() -> Iterator[NDArray[np.integer]]:
        for index in range(len(labels)):
            on_progress(index / len(labels))
            yield from (labels[index], phases[index])

    write_pages(
        path,
        iterate_pages(),
        (*depth, 2, height, width),
        len(structure.origins),
        structure.grid,
        {MESOSTRUCTURE_VERSION_KEY: FORMAT_VERSION},
        [
            (MESOSTRUCTURE_TAG, "s", 0, json.dumps(fields), True),
            *encode_outside_tags(structure.to_scan().outside),
        ],
    )


def read_mesostructure(path: PathLike) -> Mesostructure:
    """Open a mesostructure that `Mesostructure.save` wrote as a TIFF.

    Parameters
    ----------
    path : str or pathlib.Path
        A file in format 1 to 3. For any other image, use `read_image` and
        `Mesostructure.from_labels`.

    Returns
    -------
    Mesostructure
    """
    path = Path(path).expanduser()
    with wrap_read_errors(path), tifffile.TiffFile(path) as file:
        version = (file.imagej_metadata or {}).get(MESOSTRUCTURE_VERSION_KEY)
        text = file.pages.first.tags.valueof(MESOSTRUCTURE_TAG)
        if version in _READABLE_VERSIONS and text and file.series[0].size <= 2 * MAX_PIXELS:
            structure = _parse_structure(file.asarray(squeeze=False), json.loads(text))
            return replace(structure, wall_mask=_read_wall_mask(file.pages.first, structure.phases))
    if version not in (None, *_READABLE_VERSIONS):
        raise ValueError(
            f"{path.name} has mesostructure format {version}, from a later release. Upgrade "
            "napari-aggregen."
        )
    raise ValueError(
        f"{path.name} holds no mesostructure as Mesostructure.save() writes it. Open it with "
        "read_image(), and pass that to Mesostructure.from_labels()."
    )


def _read_wall_mask(page: Any, phases: NDArray[np.uint8]) -> NDArray[np.bool_] | None:
    """Return the outside pixels that the tag of the first `page` does not list, if any."""
    planes = (phases == Phase.OUTSIDE.value).reshape(-1, *phases.shape[-2:])
    if read_outside := decode_outside_tag(page, len(planes)):
        for index, plane in enumerate(planes):
            plane &= ~read_outside(index)
    return planes.reshape(phases.shape) if planes.any() else None


def _parse_structure(pixels: NDArray[Any], fields: dict[str, Any]) -> Mesostructure:
    """Return the mesostructure of an ImageJ hyperstack, which has the axes TZCYXS."""
    ndim = len(fields["spacing"])
    labels, phases = np.moveaxis(pixels[(0,) * (4 - ndim)][..., 0], -3, 0)
    origins = np.array(fields["origins"], np.int64).reshape(-1, ndim)
    if pixels.size != 2 * labels.size or labels.max() != len(origins) or phases.max() > max(Phase):
        raise ValueError("its pixels do not match its list of stones and phases")
    report = Report.from_dict(fields["report"]) if fields["report"] else None
    grid = Grid(fields["spacing"], fields["unit"] if "unit" in fields else fields["report"]["unit"])
    sources, placement = fields["sources"], fields.get("placement")
    return Mesostructure(
        labels.astype(np.int32),
        phases.astype(np.uint8),
        Domain(labels.shape, grid, tuple(fields["periodic"]), fields["round"]),
        report,
        origins,
        np.array(sources, np.int64 if max(sources, default=0) < 2**63 else np.uint64),
        fields.get("interface_thickness", 0.0),
        placement and parse_placement(json.dumps(placement)),
    )
