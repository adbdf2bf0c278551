"""Write docs/api.md from the numpydoc docstrings of the public names."""

import argparse
import ast
import inspect
import re
import sys
from collections.abc import Iterator
from dataclasses import is_dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from textwrap import dedent, indent

import napari_aggregen as ag

PAGE_PATH = Path(__file__).parents[1] / "docs" / "api.md"
GROUPS = {
    "Images and stones": "read_image Scan Grid write_labels segment_scan LazySegmentation "
    "separate train_segmenter "
    "measure measure_shape_indices summarize_specimen grading_curve depth_profile "
    "read_table write_table",
    "Generating": "edit generate Shapes PaintResult sample scale_study Study train Model "
    "TrainingStatus TrainingReport load_model",
    "Unfolding": "unfold_sections Unfolding",
    "Packing": "fuller sieve_table read_grading Grading pack Mesostructure Phase Report "
    "read_mesostructure",
    "Comparing": "compare_structures Comparison",
    "Meshing": "create_mesh Mesh",
    "Simulation": "homogenize_elasticity Elasticity homogenize_diffusion Diffusion Bounds Fields "
    "stiffness Stiffness",
    "Parameter studies": "run_parameter_study analyze_parameter_study ParameterStudy",
    "Texture": "texturize write_pairs stylize Status GeneralizedConv2d",
    "Installation": "compile_kernels",
    "Projects": "save_project load_project Project",
    "Warnings and errors": " ".join(n for n in ag.__all__ if n.endswith(("Warning", "Error"))),
}
INTRO = """# API reference

This page lists every public name of `import napari_aggregen as ag`. `scripts/make_reference.py`
writes it from the docstrings. [Terms](terms.md) defines the vocabulary."""
LIST_SECTIONS = {
    "Parameters",
    "Other Parameters",
    "Returns",
    "Yields",
    "Raises",
    "Warns",
    "Attributes",
}


def parse_docstring(docstring: str) -> tuple[str, dict[str, str]]:
    """Return the description of a numpydoc docstring and its sections by title, less examples."""
    description, *parts = re.split(r"\n\n(\w[\w ]*)\n-{3,}\n", inspect.cleandoc(docstring))
    sections = dict(zip(parts[::2], parts[1::2], strict=True))
    sections.pop("Examples", None)
    return description.split("\n\n>>>")[0], sections


def parse_items(section: str) -> Iterator[tuple[str, str, str]]:
    """Yield the name, type and description of each item of a section. A type may be empty."""
    for item in re.split(r"\n+(?=\S)", section.strip()):
        header, _, description = item.partition("\n")
        name, _, type_name = header.partition(" : ")
        yield name, " ".join(type_name.split()), dedent(description).strip()


def format_item(name: str, type_name: str, description: str) -> str:
    """Return a Markdown list item. The description keeps its paragraphs and nested lists."""
    header = f"- `{name}` ({type_name})" if type_name else f"- `{name}`"
    if not description:
        return header
    return f"{header}: {indent(description, '  ').lstrip()}"


def format_sections(sections: dict[str, str]) -> Iterator[str]:
    """Yield a bold title and a Markdown body for each section."""
    for title, body in sections.items():
        yield f"**{title}**"
        if title in LIST_SECTIONS:
            yield "\n".join(format_item(*item) for item in parse_items(body))
        else:
            yield body.strip()


def format_signature(name: str, function: object) -> str:
    """Return a signature as inline code, without `self` and the annotations."""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    return f"`{name}{inspect.Signature(parameters)}`"


def get_field_docstrings(cls: type) -> dict[str, str]:
    """Return, for each field of a dataclass or named tuple, the string that follows it."""
    if not (is_dataclass(cls) or issubclass(cls, tuple)):
        return {}
    statements = ast.parse(dedent(inspect.getsource(cls))).body[0].body
    docstrings = {}
    for statement, following in pairwise([*statements, None]):
        if isinstance(statement, ast.AnnAssign):
            text = following.value.value if isinstance(following, ast.Expr) else ""
            docstrings[statement.target.id] = inspect.cleandoc(text)
    return docstrings


def format_attributes(cls: type, section: str) -> str:
    """Return one list of the class's fields, `Attributes` section and properties."""
    attributes = {name: ("", text) for name, text in get_field_docstrings(cls).items()}
    for name, member in vars(cls).items():
        if isinstance(member, property | cached_property) and not name.startswith("_"):
            description, sections = parse_docstring(member.__doc__)
            attributes[name] = "", "\n\n".join([description, *format_sections(sections)])
    items = list(parse_items(section)) if section else []
    listed_names = {name.strip() for names, _, _ in items for name in names.split(",")}
    items += [(name, *entry) for name, entry in attributes.items() if name not in listed_names]
    return "\n".join(format_item(*item) for item in items if not item[0].startswith("_"))


def format_function(name: str, function: object) -> Iterator[str]:
    """Yield the signature, the description and the sections of a function or method."""
    description, sections = parse_docstring(function.__doc__)
    yield from (format_signature(name, function), description, *format_sections(sections))


def format_class(name: str, cls: type) -> Iterator[str]:
    """Yield the description and the attributes of a class, then a subsection per method."""
    description, sections = parse_docstring(cls.__doc__)
    if "Parameters" in sections:  # Users construct only the classes that document parameters.
        yield format_signature(name, cls)
    attributes = format_attributes(cls, sections.pop("Attributes", ""))
    yield from (description, *format_sections(sections))
    if attributes:
        yield from ("**Attributes**", attributes)
    for method_name, member in vars(cls).items():
        is_method = inspect.isfunction(member) or isinstance(member, classmethod | staticmethod)
        if is_method and not method_name.startswith("_"):
            yield f"#### {name}.{method_name}"
            prefix = "" if inspect.isfunction(member) else f"{name}."
            yield from format_function(prefix + method_name, getattr(cls, method_name))


def format_entry(name: str, value: object) -> str:
    """Return the Markdown section of one public function or class."""
    format_value = format_class if inspect.isclass(value) else format_function
    return "\n\n".join([f"### {name}", *format_value(name, value)])


def main() -> None:
    """Write the page or, with --check, exit with an error if it is out of date."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="compare only, and write nothing")
    options = parser.parse_args()
    if missing := set(ag.__all__) - set(" ".join(GROUPS.values()).split()):
        sys.exit(f"Add these names to GROUPS in {Path(__file__).name}: {', '.join(missing)}")
    parts = [INTRO]
    for title, names in GROUPS.items():
        parts += [f"## {title}", *(format_entry(name, getattr(ag, name)) for name in names.split())]
    page = "\n\n".join(parts) + "\n"
    if not options.check:
        PAGE_PATH.write_text(page, encoding="utf-8")
    elif page != PAGE_PATH.read_text(encoding="utf-8"):
        sys.exit("docs/api.md is out of date. Run scripts/make_reference.py.")


if __name__ == "__main__":
    main()
