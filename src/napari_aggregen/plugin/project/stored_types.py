"""The allow-list of the classes and functions that a project can hold.

A project holds only the keys of these tables, never an import path. The keys and the fields of
the classes are part of the format: give a new field a default, and rename none.
"""

from functools import cache
from pkgutil import resolve_name
from typing import Any

_CLASS_PATHS = {
    "AssignedGrid": "_core.layer_grid:_AssignedGrid",
    "BoundValue": "plugin.jobs.calls:BoundValue",
    "Bounds": "homogenization.bounds:Bounds",
    "Calibration": "_core.calibrated:Calibration",
    "Comparison": "comparison.result:Comparison",
    "Crop": "descriptors.crops:Crop",
    "Diffusion": "homogenization.results:Diffusion",
    "Domain": "mesostructure.domain:Domain",
    "Elasticity": "homogenization.results:Elasticity",
    "Grading": "mesostructure.grading:Grading",
    "Grid": "_core.grid:Grid",
    "Laminates": "homogenization.interface:Laminates",
    "Law": "homogenization.constitutive:Law",
    "LayerPair": "mesostructure.layer_pair:LayerPair",
    "LayerView": "_core.placement:LayerView",
    "LoadedSpecimen": "plugin.specimen.cache:LoadedSpecimen",
    "Measurement": "plugin.state.measurement:Measurement",
    "Mesh": "mesostructure.meshing.mesh:Mesh",
    "MeshRun": "plugin.mesh.tasks:MeshRun",
    "Mesostructure": "mesostructure.structure:Mesostructure",
    "Originals": "study.originals:Originals",
    "OutsideMask": "_core.outside:OutsideMask",
    "PaintResult": "generation.shapes:PaintResult",
    "Phase": "mesostructure.phases:Phase",
    "Placement": "_core.placement:Placement",
    "Report": "mesostructure.report:Report",
    "Scan": "_core.scan:Scan",
    "ScanEstimate": "plugin.pack.scan_estimate:ScanEstimate",
    "SegmenterEntry": "plugin.separate.segmenter_choice:SegmenterEntry",
    "Shapes": "generation.shapes:Shapes",
    "Simulation": "homogenization.simulation:Simulation",
    "SimulationRequest": "plugin.simulate.tasks:SimulationRequest",
    "SimulationRun": "plugin.simulate.tasks:SimulationRun",
    "SliceGaps": "_core.placement:SliceGaps",
    "Specimen": "homogenization.specimen:Specimen",
    "SpecimenSource": "plugin.specimen.source:SpecimenSource",
    "Stiffness": "homogenization.results:Stiffness",
    "StoneFilter": "plugin.state.stone_filter:StoneFilter",
    "StoppingRule": "homogenization.fft.conjugate_gradients:StoppingRule",
    "Study": "study.result:Study",
    "StudyImages": "plugin.study.tasks:StudyImages",
    "TrainingReport": "models.base:TrainingReport",
    "Unfolding": "stereology.result:Unfolding",
}
"""Dataclasses, named tuples and enumerations, within `napari_aggregen`."""
_FUNCTION_PATHS = {
    "mask": "numpy:asarray",
    "outside_phase": "napari_aggregen._core.outside:_select_outside",
    "phase_map": "napari_aggregen.descriptors.specimen_input:_decode_phases",
    "specimen_mask": "napari_aggregen.descriptors.specimen_input:_decode_specimen",
}
"""The values of `OutsideMask.decode`."""
REPLACED_FIELDS: dict[str, dict[str, Any]] = {"SpecimenSource": {"scans": ()}}
"""The fields that only a running job reads, with the value that is stored instead."""
_NAMES = {f"napari_aggregen.{path}": name for name, path in _CLASS_PATHS.items()}
_NAMES |= {path: name for name, path in _FUNCTION_PATHS.items()}


def get_stored_name(member: Any) -> str | None:
    """Return the name of an allowed class or function, otherwise None."""
    module, name = (getattr(member, key, None) for key in ("__module__", "__qualname__"))
    return _NAMES.get(f"{module}:{name}")


@cache
def resolve_class(name: str) -> Any:
    """Return the allowed class `name`, or raise a ValueError."""
    return resolve_name(f"napari_aggregen.{_get_path(_CLASS_PATHS, name)}")


def resolve_function(name: str) -> Any:
    """Return the allowed function `name`, or raise a ValueError."""
    return resolve_name(_get_path(_FUNCTION_PATHS, name))


def _get_path(paths: dict[str, str], name: str) -> str:
    if name not in paths:
        raise ValueError(f"The type {name!r} is not one that this release reads.")
    return paths[name]
