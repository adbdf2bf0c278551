"""Expands a study into runs, and validates the values of each before any of them starts."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from math import prod
from typing import Any

from napari_aggregen._core.exceptions import suppress_thread_warnings
from napari_aggregen._core.grid import DEFAULT_UNIT
from napari_aggregen._core.validation import check_choice
from napari_aggregen.descriptors.derived import RATIO_COLUMNS
from napari_aggregen.generation.edit import edit
from napari_aggregen.generation.presets import resolve_preset
from napari_aggregen.homogenization.specimen import MAX_VOXELS
from napari_aggregen.mesostructure.materials import (
    MATERIALS,
    resolve_diffusivities,
    resolve_materials,
)
from napari_aggregen.mesostructure.packing.config import PackingConfig
from napari_aggregen.mesostructure.phases import Phase
from napari_aggregen.mesostructure.pipeline import validate_pack
from napari_aggregen.models.loading import resolve_model
from napari_aggregen.parameter_study.definition import StudyDefinition
from napari_aggregen.parameter_study.inputs import InputLoader
from napari_aggregen.parameter_study.parameters import (
    DESCRIPTOR_TYPES,
    MATERIAL_TYPES,
    PACK_TYPES,
    PHASE_NAMES,
    Parameters,
    format_parameters,
    select_parameters,
)
from napari_aggregen.parameter_study.relevance import SIZE_DESCRIPTORS, check_relevance
from napari_aggregen.parameter_study.run import RunInputs, RunSettings

_INPUT_NAMES = "stones", "model", "clustering"


@dataclass(frozen=True)
class Run:
    """One point of the grid with one seed."""

    key: str
    """A digest of all that determines the results, which names the run's file."""
    point: Parameters
    """The varied parameters."""
    description: dict[str, Any]
    """All parameters, the digests of their files, the properties and the seed, as JSON data."""
    settings: RunSettings
    inputs: RunInputs

    @property
    def voxel_count(self) -> int:
        """The size of the run's grid."""
        return _count_voxels(self.settings.config)


def plan_runs(definition: StudyDefinition, on_point: Callable[[], None]) -> list[Run]:
    """Return the runs, point by point. `on_point` is called between points, and may raise."""
    check_relevance(definition)
    planner, runs = _Planner(definition), []
    for point in definition.list_points():
        on_point()
        try:
            with suppress_thread_warnings():
                runs += planner.plan_point(point)
        except (ValueError, TypeError) as error:
            prefix = f"At {format_parameters(point)}: " if point else ""
            raise ValueError(f"{prefix}{error}") from None
    return runs


class _Planner:
    """Shares the loaded files, and the costly checks, between the points."""

    def __init__(self, definition: StudyDefinition) -> None:
        self._definition, self._loader = definition, InputLoader(definition.directory)
        self._inputs: dict[tuple[Any, ...], RunInputs] = {}
        self._validated: set[tuple[Any, ...]] = set()

    def plan_point(self, point: Parameters) -> list[Run]:
        definition = self._definition
        parameters = {"unit": DEFAULT_UNIT} | definition.resolve_point(point)
        options = select_parameters(parameters, PACK_TYPES.keys() - {"clustering"})
        grading: Any = self._loader.build_grading(parameters)
        settings = RunSettings(
            PackingConfig(**options, grading=grading),
            select_parameters(parameters, DESCRIPTOR_TYPES),
            {name: _ARGUMENT_BUILDERS[name](parameters) for name in definition.properties},
        )
        inputs = self._load_inputs(parameters)
        self._validate_once(settings, inputs)
        description = {
            "parameters": parameters,
            "files": self._loader.compute_digests(parameters),
            "properties": list(definition.properties),
        }
        return [
            Run(
                _compute_key(description, seed),
                point,
                description | {"seed": seed},
                replace(settings, config=replace(settings.config, seed=seed)),
                inputs,
            )
            for seed in definition.seeds
        ]

    def _load_inputs(self, parameters: Parameters) -> RunInputs:
        if (key := tuple(map(parameters.get, _INPUT_NAMES))) not in self._inputs:
            values = (self._loader.load_input(parameters, name) for name in _INPUT_NAMES)
            self._inputs[key] = RunInputs(*values)
        return self._inputs[key]

    def _validate_once(self, settings: RunSettings, inputs: RunInputs) -> None:
        config, descriptors = settings.config, settings.descriptors
        if settings.simulations and (voxel_count := _count_voxels(config)) > MAX_VOXELS:
            raise ValueError(
                f"A simulation of {voxel_count:,} voxels exceeds the limit of {MAX_VOXELS:,}. Use "
                "a smaller size, or a coarser spacing."
            )
        table = resolve_preset(inputs.stones, config.ndim)
        # Without a grading, the pack takes the sieve sizes of the edited stones.
        resizing_names = () if config.grading else (*SIZE_DESCRIPTORS, *RATIO_COLUMNS[3])
        resizing = select_parameters(descriptors, resizing_names)
        if self._is_new(inputs, config.ndim, *descriptors.items()):
            model = resolve_model(inputs.model, "cpu", config.ndim)
            edit(table.head(1), model=model, device="cpu", progress=False, **descriptors)
        if self._is_new(inputs, config, *resizing.items()):
            stones = edit(table, progress=False, **resizing) if descriptors else inputs.stones
            validate_pack(stones, config, inputs.clustering)

    def _is_new(self, *key: Any) -> bool:
        is_new = key not in self._validated
        self._validated.add(key)
        return is_new


def _count_voxels(config: PackingConfig) -> int:
    return prod(config.create_domain(DEFAULT_UNIT).shape)


def _compute_key(description: dict[str, Any], seed: int) -> str:
    """Return a digest that a renamed file, the order of keys, or 2.0 for 2 does not change."""
    parameters = description["parameters"] | description["files"]
    values = json.loads(json.dumps(parameters), parse_int=float)
    text = json.dumps([values, description["properties"], seed], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:20]


def _build_elastic_arguments(parameters: Parameters) -> dict[str, Any]:
    def get_pair(phase: str, default: tuple[float, float]) -> tuple[float, float]:
        modulus = parameters.get(f"{phase}.youngs_modulus", default[0])
        return modulus, parameters.get(f"{phase}.poisson_ratio", default[1])

    defaults = resolve_materials({"mortar": get_pair("mortar", MATERIALS["mortar"])})
    materials = {
        phase: get_pair(phase, defaults[Phase[phase.upper()]])
        for phase in PHASE_NAMES
        if {f"{phase}.youngs_modulus", f"{phase}.poisson_ratio"} & parameters.keys()
    }
    if "mortar.youngs_modulus" not in parameters:
        # A modulus in GPa beside the mortar's default in MPa is refused only without the mortar.
        resolve_materials({name: pair for name, pair in materials.items() if name != "mortar"})
    resolve_materials(materials)
    check_choice("plane", plane := parameters.get("plane", "stress"), ("stress", "strain"))
    return {"materials": materials, "plane": plane}


def _build_diffusion_arguments(parameters: Parameters) -> dict[str, Any]:
    materials = {
        name.removesuffix(".diffusivity"): value
        for name, value in select_parameters(parameters, MATERIAL_TYPES).items()
        if name.endswith(".diffusivity")
    }
    resolve_diffusivities(materials)
    return {"materials": materials}


_ARGUMENT_BUILDERS = {
    "stiffness": _build_elastic_arguments,
    "diffusivity": _build_diffusion_arguments,
}
