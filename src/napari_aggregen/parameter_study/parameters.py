"""The parameters of a study under flat names, and the TOML type of each."""

import difflib
from collections.abc import Collection, Iterable, Mapping
from math import isfinite
from typing import Any

from napari_aggregen.descriptors.derived import DERIVED_COLUMNS
from napari_aggregen.descriptors.surface_targets import SURFACE_COLUMNS
from napari_aggregen.descriptors.table import MAX_ORDER, SIZE_COLUMN, get_eta_columns

Parameters = dict[str, Any]
"""Values by flat name, such as "elongation", "grading.largest" or "mortar.diffusivity"."""

NUMBER, NUMBERS, TEXT, BOOLEAN = "a number", "a list of numbers", "quoted text", "true or false"
PROPERTIES = "stiffness", "diffusivity"
PHASE_NAMES = "mortar", "aggregate", "itz", "pore"
MATERIAL_PROPERTIES = {
    "youngs_modulus": "stiffness",
    "poisson_ratio": "stiffness",
    "diffusivity": "diffusivity",
}
"""Maps each constant of a material to the property that depends on it."""
SHEET_OPTIONS = "sheet", "size_column", "value_column", "quantity"

GENERAL_TYPES = dict.fromkeys(("stones", "model", "plane"), (TEXT,))
PACK_TYPES: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("size", "pore_sizes"), (NUMBERS,)),
    **dict.fromkeys(("fraction", "gap", "cover", "spread", "itz", "porosity", "shapes"), (NUMBER,)),
    **dict.fromkeys(("shape", "unit", "clustering"), (TEXT,)),
    "spacing": (NUMBER, NUMBERS),
    "periodic": (BOOLEAN,),
    "orientation": (NUMBER, NUMBERS, TEXT),
}
GRADING_TYPES = {
    **{f"grading.{name}": (NUMBER,) for name in ("smallest", "largest", "exponent")},
    **{f"grading.{name}": (NUMBERS,) for name in ("sizes", "passing")},
    **{f"grading.{name}": (TEXT,) for name in ("file", *SHEET_OPTIONS)},
}
DESCRIPTOR_TYPES = {
    name: (NUMBER,)
    for ndim, size_name in SIZE_COLUMN.items()
    for names in (DERIVED_COLUMNS[ndim], SURFACE_COLUMNS, get_eta_columns(MAX_ORDER, ndim))
    for name in (*names, size_name)
    if name not in PACK_TYPES  # the pack, not the table, sets a stone's `orientation`
}
MATERIAL_TYPES = {
    f"{phase}.{name}": (NUMBER,) for phase in PHASE_NAMES for name in MATERIAL_PROPERTIES
}
TYPES_BY_SECTION: dict[str, Mapping[str, tuple[str, ...]]] = {
    "": GENERAL_TYPES,
    "descriptors": DESCRIPTOR_TYPES,
    "pack": PACK_TYPES | GRADING_TYPES,
    "materials": MATERIAL_TYPES,
}
TYPES = {name: types for section in TYPES_BY_SECTION.values() for name, types in section.items()}


def select_parameters(parameters: Parameters, names: Collection[str]) -> Parameters:
    """Return the items of `parameters` whose name is in `names`."""
    return {name: value for name, value in parameters.items() if name in names}


def check_type(name: str, value: Any, types: tuple[str, ...]) -> None:
    """Raise a ValueError unless `value` has one of `types`."""
    if _get_type(value) not in types:
        hint = " A list of values belongs in [vary]." * (isinstance(value, list) and name in TYPES)
        raise ValueError(f"{name} must be {' or '.join(types)}, got {value!r:.60}.{hint}")


def suggest_name(name: str, candidates: Iterable[str]) -> str:
    """Return a sentence with the closest of `candidates`, or with a list of them."""
    candidates = list(candidates)
    matches = [each for each in candidates if each.startswith(f"{name}.")]
    if matches := matches or difflib.get_close_matches(name.lower(), candidates, 1):
        return f"Did you mean {', '.join(matches)}?"
    return f"Use any of {', '.join(each for each in candidates if not each.startswith('eta_'))}."


def format_value(value: Any) -> str:
    """Return a parameter's value as text for a table or a message."""
    if isinstance(value, list):
        return " × ".join(map(format_value, value))
    return f"{value:.12g}" if isinstance(value, float) else str(value)


def format_parameters(parameters: Parameters) -> str:
    """Return text such as "elongation = 2, fraction = 0.3"."""
    return ", ".join(f"{name} = {format_value(value)}" for name, value in parameters.items())


def _get_type(value: Any) -> str | None:
    if isinstance(value, list):
        is_flat = not any(isinstance(item, list) for item in value)
        return NUMBERS if is_flat and set(map(_get_type, value)) == {NUMBER} else None
    if isinstance(value, bool):
        return BOOLEAN
    if isinstance(value, int | float):
        return NUMBER if abs(value) < 1e300 and isfinite(value) else None
    return TEXT if isinstance(value, str) else None
