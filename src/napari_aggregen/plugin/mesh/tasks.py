"""The Mesh widget's background work."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from napari_aggregen.plugin.jobs.calls import VIEWER, BoundValue, Call, format_script
from napari_aggregen.plugin.jobs.runner import ProgressCallback
from napari_aggregen.plugin.specimen.cache import LoadedSpecimen, SpecimenCache
from napari_aggregen.plugin.specimen.source import SpecimenSource

if TYPE_CHECKING:
    from napari_aggregen.mesostructure.meshing.mesh import Mesh


@dataclass(frozen=True, eq=False)
class MeshRun:
    """A finished mesh, with its inputs and with what the widget shows of it."""

    specimen: LoadedSpecimen
    options: dict[str, Any]
    mesh: "Mesh"
    description: str
    layer_data: list[Any]
    script: str

    def build_call(self, name: str, *arguments: Any, **options: Any) -> Call:
        """Return the call of a method of the mesh."""
        return Call(name, *arguments, owner=BoundValue(self.mesh, "mesh"), **options)


def run_meshing(
    source: SpecimenSource,
    options: dict[str, Any],
    cache: SpecimenCache,
    progress: ProgressCallback,
) -> MeshRun:
    """Build the specimen of `source`, and call `create_mesh` with `options`."""
    specimen = cache.load_specimen(source, progress)
    call = Call("create_mesh", BoundValue(specimen.structure, "structure"), **options)
    mesh = call.run(progress)
    script = format_script(
        f"structure = {source.call}",
        f"mesh = {call}",
        Call("add_to", VIEWER, owner=BoundValue(None, "mesh")),
    )
    title, *lines = repr(mesh).splitlines()
    description = " ".join([f"{title.strip('<>')}.", *lines])
    return MeshRun(specimen, options, mesh, description, mesh.layer_data(), script)


def estimate_size(
    specimen: LoadedSpecimen, options: dict[str, Any], _: ProgressCallback
) -> tuple[float, int]:
    """Return the default element size, and about the number of elements for `options`."""
    from napari_aggregen.mesostructure.meshing.api import estimate_cell_count
    from napari_aggregen.mesostructure.meshing.simplex.api import resolve_element_size

    structure = specimen.structure
    count = estimate_cell_count(structure, options["element_size"], options["interface"])
    return resolve_element_size(structure, None), count


def describe_solver_refusal(mesh: "Mesh") -> str:
    """Return why CalculiX cannot solve a tension test on `mesh`, or "" if it can."""
    from napari_aggregen.homogenization.calculix import MAX_SOLVED_ELEMENTS
    from napari_aggregen.io.abaqus.simplex import list_load_axes

    if not list_load_axes(mesh):
        return "Run CalculiX needs a specimen with two flat ends. Simulate takes any shape."
    if (node_count := len(mesh.points)) > (limit := MAX_SOLVED_ELEMENTS[mesh.ndim]):
        return (
            f"Run CalculiX takes up to {limit:,} nodes, and this mesh has {node_count:,}. Type a "
            "larger element size, or use Simulate."
        )
    return ""
