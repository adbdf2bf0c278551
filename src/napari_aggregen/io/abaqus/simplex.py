"""A mesh of triangles or tetrahedra as an input deck."""

from pathlib import Path

import numpy as np

from napari_aggregen._core.atomic_write import atomic_write
from napari_aggregen._core.typing import Floats, Integers
from napari_aggregen.io.abaqus import cohesive, keywords
from napari_aggregen.io.abaqus.boundary import Boundary
from napari_aggregen.mesostructure.materials import Materials
from napari_aggregen.mesostructure.meshing.end_faces import select_load
from napari_aggregen.mesostructure.meshing.mesh import Mesh
from napari_aggregen.mesostructure.progress import FractionCallback, create_subrange


def list_load_axes(mesh: Mesh) -> list[str]:
    """Return the axes along which the mesh has two flat ends."""
    return [axis.lower() for axis in "XYZ" if {f"{axis}MIN", f"{axis}MAX"} <= mesh.faces.keys()]


def resolve_mesh_load(mesh: Mesh, load: str | None) -> str:
    """Return `load` if the mesh has flat ends along it. None selects the first such axis."""
    return select_load(list_load_axes(mesh), load)


def write_mesh_deck(
    mesh: Mesh,
    path: Path,
    on_progress: FractionCallback,
    *,
    materials: Materials | None = None,
    plane: str = "stress",
    load: str | None = None,
    periodic: bool = True,
    solver: str = "abaqus",
    cohesive_stiffness: float | None = None,
    fracture: cohesive.Fracture | None = None,
) -> None:
    """Write the mesh with its sets, sections and equations and, with a `load`, a tension step."""
    element_type = keywords.get_element_type(mesh.ndim, mesh.cells.shape[1], plane)
    elastic = keywords.resolve_deck_materials(materials, mesh.phases)
    laws = cohesive.resolve_laws(mesh, elastic, cohesive_stiffness, fracture, solver)
    direction = None if load is None else "xyz".index(resolve_mesh_load(mesh, load))
    thickness = keywords.get_thickness(mesh.ndim, mesh.element_size)
    size, points = np.array(mesh.structure.size[::-1]), mesh.points
    pairs = mesh.periodic_pairs if periodic else ()
    if laws and solver == "calculix":
        points, pairs = _add_low_images(points, pairs, size)
    boundary = Boundary(
        {name: mesh.get_set_nodes(name) for name in mesh.faces},
        pairs,
        points.__getitem__,
        size,
        len(points),
    )
    with (
        atomic_write(path) as temporary_path,
        temporary_path.open("w", encoding="ascii", newline="\n") as file,
    ):
        keywords.write_heading(file, mesh.unit)
        for nodes in keywords.iterate_chunks(
            np.arange(len(points)), create_subrange(on_progress, 0, 0.3)
        ):
            keywords.write_nodes(file, nodes + 1, points[nodes])
        boundary.write_reference_nodes(file)
        file.write(f"*ELEMENT, TYPE={element_type}, ELSET=EALL\n")
        for cells in keywords.iterate_chunks(
            np.arange(len(mesh.cells)), create_subrange(on_progress, 0.3, 0.7)
        ):
            keywords.write_rows(file, np.column_stack([cells, mesh.cells[cells]]) + 1)
        if laws:
            write = (
                cohesive.write_springs if solver == "calculix" else cohesive.write_cohesive_elements
            )
            write(file, mesh, laws, thickness, create_subrange(on_progress, 0.7, 0.8))
        keywords.write_label_sets(
            file, "PARTICLE", mesh.labels, 1, create_subrange(on_progress, 0.8, 0.9)
        )
        keywords.write_sections(file, mesh.phases, elastic, thickness if mesh.ndim == 2 else None)
        for name, faces in mesh.faces.items():
            file.write(f"*SURFACE, NAME={name}, TYPE=ELEMENT\n")
            keywords.write_rows(
                file, np.column_stack(np.divmod(faces, mesh.ndim + 1)) + 1, "%d, S%d\n"
            )
        boundary.write_constraints(file)
        if direction is not None:
            boundary.write_tension_step(file, direction, is_incremental=bool(fracture))


def _add_low_images(
    points: Floats, periodic_pairs: tuple[Integers, ...], size: Floats
) -> tuple[Floats, tuple[Integers, ...]]:
    """Return the points and pairs with an image for each node that is alone on a high face.

    In a linear step, CalculiX ignores the force that a prescribed displacement causes in a spring.
    With these images, both ends of every spring follow the same reference nodes, so there is none.
    """
    completed = list(periodic_pairs)
    for axis, pairs in enumerate(periodic_pairs):
        if len(pairs):
            nodes = np.setdiff1d(np.flatnonzero(points[:, axis] == size[axis]), pairs[:, 1])
            new_pairs = np.column_stack([len(points) + np.arange(len(nodes)), nodes])
            completed[axis] = np.concatenate([pairs, new_pairs])
            points = np.concatenate([points, points[nodes] * (np.arange(len(size)) != axis)])
    return points, tuple(completed)
