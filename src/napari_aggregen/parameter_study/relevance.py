"""Refuses parameters that cannot affect a run, or whose effect a default would distort.

A study of such a parameter would run, and then support a false conclusion.
"""

from collections.abc import Iterator

from napari_aggregen.descriptors.derived import ANGLE_COLUMNS
from napari_aggregen.descriptors.table import SIZE_COLUMN
from napari_aggregen.parameter_study.definition import StudyDefinition
from napari_aggregen.parameter_study.parameters import MATERIAL_PROPERTIES

SIZE_DESCRIPTORS = *SIZE_COLUMN.values(), "diameter", "sieve_size"
_OPTION_BY_PHASE = {"itz": "itz", "pore": "porosity"}


def check_relevance(definition: StudyDefinition) -> None:
    """Raise a ValueError for the first parameter that would mislead."""
    for message in _list_problems(definition):
        raise ValueError(message)


def _list_problems(definition: StudyDefinition) -> Iterator[str]:
    varied = definition.varied
    values = {name: [value] for name, value in definition.fixed.items()} | varied
    has_grading = any(name.startswith("grading.") for name in values)
    orientations = values.get("orientation", [])
    for name in values:
        if name in SIZE_DESCRIPTORS and has_grading:
            yield (
                f"{name} has no effect, since the grading sets the stones' sizes. Remove the "
                "grading, or vary grading.largest."
            )
        if name in ANGLE_COLUMNS[3] and "measured" not in orientations:
            yield (
                f"{name} has no effect, since the pack rotates the stones. Set or vary the pack's "
                'orientation instead, or add orientation = "measured" to [pack].'
            )
    requirements = {
        "spread": (any(value != "measured" for value in orientations), "an angle as orientation"),
        "pore_sizes": (any(values.get("porosity", ())), "porosity above 0"),
        "cover": (
            not all(values.get("periodic", [False])) or values.get("shape", ["box"]) != ["box"],
            "walls, which a periodic box lacks",
        ),
        "plane": (
            "stiffness" in definition.properties
            and any(len(size) == 2 for size in _list_sizes(definition)),
            "the stiffness of a 2D specimen",
        ),
    }
    for name in varied:
        phase, _, constant = name.partition(".")
        is_met, requirement = requirements.get(name, (True, ""))
        if (result := MATERIAL_PROPERTIES.get(constant)) and result not in definition.properties:
            is_met, requirement = False, f'"{result}" among the properties'
        elif result and (option := _OPTION_BY_PHASE.get(phase)):
            is_met, requirement = any(values.get(option, ())), f"{option} above 0"
        if not is_met:
            yield f"{name} in [vary] has no effect: it needs {requirement}."
    if "mortar.youngs_modulus" in varied and "aggregate.youngs_modulus" not in values:
        yield (
            "mortar.youngs_modulus is varied, so the stones' modulus would follow it in "
            "proportion. Set aggregate.youngs_modulus in [materials]."
        )
    if "unit" in varied:
        yield "unit cannot be varied. Set it in [pack]."


def _list_sizes(definition: StudyDefinition) -> list[list[float]]:
    sizes = definition.varied.get("size") or [definition.fixed["size"]]
    return [definition.resolve_point({"size": size})["size"] for size in sizes]
