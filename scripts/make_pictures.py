"""Draw the manual's pictures in docs/images, from the bundled sample and procedural stones.

Usage: make_pictures.py [NAME ...]. Without a name, it draws all of them.
"""

import sys
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from matplotlib import colormaps
from matplotlib.collections import PolyCollection
from matplotlib.colors import LightSource, to_rgba_array
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from mpl_toolkits.mplot3d.art3d import Poly3DCollection
from PIL import Image
from scipy.ndimage import gaussian_filter
from skimage.measure import marching_cubes, regionprops
from skimage.segmentation import find_boundaries

import napari_aggregen as ag
from napari_aggregen import sample_slice

OUTPUT_DIRECTORY = Path(__file__).parents[1] / "docs" / "images"
EXAMPLE_PATH = Path(__file__).parents[1] / "examples" / "elongation.toml"
WIDTH_PIXELS = 900
MAX_BYTES = 150_000
PHASE_COLORS = {
    "mortar": "#8d8a84",
    "aggregate": "#e3dccb",
    "ITZ": "#e8710a",
    "pore": "#3fa7ff",
    "outside": "white",
    "steel": "#d6336c",
}
"""In the order of `Phase`."""


def read_sample(path):
    """Return an image of the sample as a calibrated scan."""
    grid = ag.Grid((sample_slice.SPACING,) * 2, sample_slice.UNIT)
    return ag.Scan(ag.read_image(path).read(), grid)


def create_panels(titles, height):
    """Return a figure and a row of axes without ticks. `height` is in inches."""
    figure = Figure(figsize=(8, height), layout="constrained")
    panels = figure.subplots(1, len(titles))
    for axes, title in zip(panels, titles, strict=True):
        axes.set(title=title, aspect="equal")
        axes.set_axis_off()
    return figure, panels


def add_phase_legend(figure, phases):
    """Name the colour of each phase that occurs in `phases`."""
    handles = [
        Patch(color=color, label=name)
        for index, (name, color) in enumerate(PHASE_COLORS.items())
        if name != "outside" and index in phases
    ]
    figure.legend(handles=handles, loc="outside lower center", ncols=len(handles), frameon=False)


def draw_segmentation():
    """Draw the sample slice beside its phases."""
    scan = read_sample(sample_slice.GREY)
    structure = ag.segment_scan(scan)
    figure, panels = create_panels(["Scan", "Phases, with each stone outlined"], 4.75)
    panels[0].imshow(scan.data, cmap="gray")
    colors = to_rgba_array(list(PHASE_COLORS.values()))[structure.phases]
    colors[find_boundaries(structure.labels, mode="inner"), :3] = 0.2
    panels[1].imshow(colors)
    add_phase_legend(figure, structure.phases)
    return figure


def draw_edits():
    """Draw the sample's largest whole stone, under its generated outline after each edit."""
    scan = read_sample(sample_slice.LABELS)
    stone = ag.measure(scan).query("not touches_border").nlargest(1, "area")
    original = scan.data == stone["label"].item()
    edits = {"elongation": 1.2, "triangularity": 0.3, "area": round(stone["area"].item() / 2)}
    tables = {"no edit": stone}
    tables |= {f"{name}={value}": ag.edit(stone, **{name: value}) for name, value in edits.items()}
    figure, panels = create_panels(list(tables), 2.3)
    y, x = np.argwhere(original).mean(axis=0)
    radius = 1.9 * np.sqrt(original.sum() / np.pi)
    for axes, table in zip(panels, tables.values(), strict=True):
        shapes = ag.generate(table)
        mask, (top, left) = np.pad(shapes.masks[0], 1), shapes.origins[0] - 1
        rows, columns = np.indices(mask.shape)
        axes.contourf(original, [0.5, 1], colors="#ffd54d")
        axes.contour(left + columns, top + rows, mask, [0.5], colors="#0080c0")
        axes.set(xlim=(x - radius, x + radius), ylim=(y + radius, y - radius))
    return figure


def draw_scale_study():
    """Draw the scale study of the sample's coarse stones."""
    scan = read_sample(sample_slice.LABELS)
    stones = ag.measure(scan).query("diameter > 6 and not touches_border")
    return ag.scale_study(scan, stones=stones, unprojected=True).figure()


def draw_packs():
    """Draw the stones of a cube of gravel, and of a cylinder of flaky stones that lie flat."""
    recipes = {
        "Rounded gravel in a cube": ("rounded gravel", 0.35, {}),
        "Flaky stones in a cylinder": ("flaky", 0.25, {"shape": "cylinder", "orientation": 0}),
    }
    figure = Figure(figsize=(8, 4), layout="constrained")
    panels = figure.subplots(1, 2, subplot_kw={"projection": "3d"})
    for axes, (title, (preset, fraction, options)) in zip(panels, recipes.items(), strict=True):
        structure = ag.pack(preset, (40, 40, 40), 0.5, fraction, grading=ag.fuller(3, 9), **options)
        polygons, colors = [], []
        for index, (vertices, faces) in enumerate(extract_stone_surfaces(structure.labels)):
            polygons.append(vertices[faces][..., ::-1])
            colors += [colormaps["Set3"](index % 12)] * len(faces)
        style = {"shade": True, "lightsource": LightSource(120, 45), "antialiased": False}
        axes.add_collection3d(
            Poly3DCollection(np.concatenate(polygons), facecolors=colors, **style)
        )
        limits = 0, len(structure.labels)
        axes.set(title=title, xlim=limits, ylim=limits, zlim=limits)
        axes.set_box_aspect((1, 1, 1), zoom=1.1)
        axes.set_axis_off()
    return figure


def extract_stone_surfaces(labels):
    """Yield the vertices, in pixels, and the triangles of each stone."""
    for region in regionprops(labels):
        field = gaussian_filter(np.pad(region.image, 2).astype(float), 0.7)
        vertices, faces, *_ = marching_cubes(field, min(0.5, field.max() / 2))
        yield vertices + region.bbox[:3] - 2, faces


def draw_comparison():
    """Draw the comparison of two packs that differ only in their gap."""
    recipe = {"size": (70, 70), "spacing": 0.25, "fraction": 0.4, "grading": ag.fuller(2, 6)}
    packs = ag.pack("crushed", **recipe), ag.pack("crushed", gap=0.75, seed=1, **recipe)
    return ag.compare_structures(*packs).figure(names=("gap=0", "gap=0.75"))


def draw_mesh():
    """Draw a periodic mesh with an ITZ layer, and a detail of it."""
    options = {"grading": ag.fuller(2, 8), "gap": 0.5, "periodic": True, "itz": 0.1}
    mesh = ag.create_mesh(ag.pack("crushed", (30, 30), 0.1, 0.45, **options), element_size=0.7)
    figure, panels = create_panels(["A periodic square of 30 mm", "Its central 8 mm"], 4.75)
    colors = to_rgba_array(list(PHASE_COLORS.values()))[mesh.phases]
    for axes, radius, width in zip(panels, (15, 4), (0.15, 0.4), strict=True):
        style = {"facecolors": colors, "edgecolors": "black", "linewidths": width}
        axes.add_collection(PolyCollection(mesh.points[mesh.cells], **style))
        axes.set(xlim=(15 - radius, 15 + radius), ylim=(15 + radius, 15 - radius))
    add_phase_legend(figure, mesh.phases)
    return figure


def draw_elongation():
    """Draw the example study. This takes a minute or two."""
    with TemporaryDirectory() as directory:
        table = ag.run_parameter_study(EXAMPLE_PATH, directory)
    return ag.analyze_parameter_study(table).figure()


def encode_png(figure):
    """Return a figure as a PNG with the largest palette that keeps it under `MAX_BYTES`."""
    buffer = BytesIO()
    figure.savefig(buffer, format="png", dpi=WIDTH_PIXELS / figure.get_figwidth())
    image = Image.open(buffer).convert("RGB")
    for color_count in (256, 128, 64, 32, 16):
        output = BytesIO()
        image.quantize(color_count, Image.Quantize.MAXCOVERAGE).save(output, "png", optimize=True)
        if output.tell() < MAX_BYTES:
            return output.getvalue()
    raise ValueError(f"The picture has {output.tell():,} bytes, above MAX_BYTES={MAX_BYTES:,}.")


PICTURES = {
    "segmentation": draw_segmentation,
    "edits": draw_edits,
    "scale-study": draw_scale_study,
    "packs": draw_packs,
    "comparison": draw_comparison,
    "mesh": draw_mesh,
    "elongation": draw_elongation,
}

if __name__ == "__main__":
    OUTPUT_DIRECTORY.mkdir(exist_ok=True)
    for name in sys.argv[1:] or PICTURES:
        (OUTPUT_DIRECTORY / f"{name}.png").write_bytes(encode_png(PICTURES[name]()))
