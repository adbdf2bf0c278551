"""Reads a study's TOML file, and checks its names and types."""

import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

from napari_aggregen._core.validation import check_choice, validate_int
from napari_aggregen.parameter_study.parameters import (
    GENERAL_TYPES,
    NUMBER,
    PROPERTIES,
    TYPES,
    TYPES_BY_SECTION,
    Parameters,
    check_type,
    suggest_name,
)

FORMAT_VERSION = 1
DEFAULT_SEED_COUNT = 5
MAX_RUN_COUNT = 100_000
MAX_FILE_BYTES = 2**20
_SECTIONS = "descriptors", "pack", "materials", "vary"
_TOP_LEVEL_NAMES = "format", "seeds", "properties", *GENERAL_TYPES, *_SECTIONS
_REQUIRED_NAMES = {
    "stones": 'stones = "crushed" at the top',
    "size": "size = [50, 50, 50] to [pack]",
    "spacing": "spacing = 0.5 to [pack]",
    "fraction": "fraction = 0.3 to [pack]",
}


@dataclass(frozen=True)
class StudyDefinition:
    """The contents of a study file."""

    fixed: Parameters
    varied: dict[str, list[Any]]
    seeds: tuple[int, ...]
    properties: tuple[str, ...]
    directory: Path
    """The base of the relative paths among the parameters."""

    def list_points(self) -> list[Parameters]:
        """Return every combination of the varied values. The last parameter changes fastest."""
        combinations = product(*self.varied.values())
        return [dict(zip(self.varied, values, strict=True)) for values in combinations]

    def resolve_point(self, point: Parameters) -> Parameters:
        """Return all parameters at one of `list_points`."""
        parameters = self.fixed | point
        if not isinstance(side := parameters["size"], list):
            lengths = self.fixed["size"]
            parameters["size"] = [length / min(lengths) * side for length in lengths]
        return parameters


def read_study_file(path: Path) -> dict[str, Any]:
    """Return the contents of a TOML file."""
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ValueError("The file exceeds the limit of 1 MiB for a study file.")
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise ValueError("The file is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise ValueError(
            f"{error}. In TOML, numbers have a decimal point, text is in straight quotes, true "
            "and false are lower case, and paths use / in place of \\."
        ) from None


def parse_definition(contents: Mapping[str, Any], directory: Path) -> StudyDefinition:
    """Check the names and types in `contents`, whose paths are relative to `directory`."""
    if (version := contents.get("format", FORMAT_VERSION)) != FORMAT_VERSION:
        raise ValueError(
            f"format = {version!r}, but this release reads format {FORMAT_VERSION}. Upgrade "
            "napari-aggregen."
        )
    for name in contents:
        if name not in _TOP_LEVEL_NAMES:
            raise _create_name_error(name, "at the top of the file", _TOP_LEVEL_NAMES)
    fixed = {name: contents[name] for name in GENERAL_TYPES if name in contents}
    for section in _SECTIONS[:-1]:
        for name, value in _flatten_section(contents, section):
            if name not in TYPES_BY_SECTION[section]:
                raise _create_name_error(name, f"in [{section}]", TYPES_BY_SECTION[section])
            fixed[name] = value
    for name, value in fixed.items():
        check_type(name, value, TYPES[name])
    varied = _parse_varied(contents, fixed)
    for name, example in _REQUIRED_NAMES.items():
        if name not in fixed | varied:
            raise ValueError(f"{name} is missing. Add a line such as {example}.")
    seeds = _parse_seeds(contents.get("seeds", DEFAULT_SEED_COUNT))
    if (run_count := len(seeds) * prod(map(len, varied.values()))) > MAX_RUN_COUNT:
        raise ValueError(
            f"The study has {run_count:,} runs, which exceeds the limit of {MAX_RUN_COUNT:,}. Use "
            "fewer seeds or values."
        )
    properties = _parse_properties(contents.get("properties", list(PROPERTIES)))
    return StudyDefinition(fixed, varied, seeds, properties, directory)


def _flatten_section(contents: Mapping[str, Any], section: str) -> Iterator[tuple[str, Any]]:
    """Yield the items of a TOML table, with the keys of nested tables joined by dots."""
    if not isinstance(table := contents.get(section, {}), Mapping):
        raise ValueError(
            f"{section} must be a table under the line [{section}], got {table!r:.60}."
        )
    for key, value in table.items():
        if isinstance(value, Mapping) and value:
            yield from ((f"{key}.{name}", item) for name, item in _flatten_section(table, key))
        else:
            yield key, value


def _create_name_error(name: str, location: str, candidates: Any) -> ValueError:
    sections = [section for section, names in TYPES_BY_SECTION.items() if name in names]
    if name in _TOP_LEVEL_NAMES:
        remedy = "Move it above the first line in square brackets."
    elif sections:
        remedy = f"Move it to [{sections[0]}]."
    elif name == "seed":
        remedy = "Write seeds = 5, or a list of seeds, above the first line in square brackets."
    else:
        remedy = suggest_name(name, candidates)
    return ValueError(f"{name!r} is not valid {location}. {remedy}")


def _parse_varied(contents: Mapping[str, Any], fixed: Parameters) -> dict[str, list[Any]]:
    varied: dict[str, list[Any]] = {}
    for key, values in _flatten_section(contents, "vary"):
        section, _, short_name = key.partition(".")
        name = short_name if short_name in TYPES_BY_SECTION.get(section, ()) else key
        if name not in TYPES:
            raise _create_name_error(name, "in [vary]", TYPES)
        if name in varied:
            raise ValueError(f"{name} is listed twice in [vary]. Keep one line.")
        if not (isinstance(values, list) and values):
            raise ValueError(f"{name} in [vary] must be a list of values, got {values!r:.60}.")
        seen = set()
        for value in values:
            check_type(f"Each {name} in [vary]", value, TYPES[name] + (NUMBER,) * (name == "size"))
            if (hashable := tuple(value) if isinstance(value, list) else value) in seen:
                raise ValueError(f"{name} in [vary] lists {value!r} twice. Remove one.")
            seen.add(hashable)
        varied[name] = values
    has_side = any(not isinstance(size, list) for size in varied.get("size", ()))
    if has_side and min(fixed.get("size", [0])) <= 0:
        raise ValueError(
            "A number for size in [vary] is the specimen's shortest length, so [pack] must give "
            "the proportions, as in size = [50, 50, 50]."
        )
    return varied


def _parse_seeds(seeds: Any) -> tuple[int, ...]:
    if not isinstance(seeds, list):
        check_type("seeds", seeds, (NUMBER,))
        return tuple(range(validate_int("seeds", seeds, 1, MAX_RUN_COUNT)))
    values = tuple(validate_int("Each of seeds", seed, 0, 2**32) for seed in seeds)
    if not 0 < len(values) == len(set(values)):
        raise ValueError(f"seeds must be a count, or a list of distinct seeds, got {seeds!r:.60}.")
    return values


def _parse_properties(properties: Any) -> tuple[str, ...]:
    names = properties if isinstance(properties, list) else [properties]
    for name in names:
        check_choice("Each of properties", name, PROPERTIES)
    return tuple(name for name in PROPERTIES if name in names)
