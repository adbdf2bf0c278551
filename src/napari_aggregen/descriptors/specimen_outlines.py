"""The convex outlines that enclose the stones of a 2D image: hull, disc and rectangles."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import ConvexHull

from napari_aggregen._core.typing import Floats

_DISC_SIDE_COUNT, _DISC_ITERATION_COUNT = 360, 60
_GAP_PIXELS = 1.5
"""A side of a hull spans a gap if no stone is this far inside its midpoint."""
_AXIS_NORMALS = np.array([(1.0, 0), (0, 1), (-1, 0), (0, -1)])


@dataclass(frozen=True)
class Outline:
    """The points (y, x) of an image with `normals @ point <= offsets`, in units of length."""

    normals: Floats
    offsets: Floats
    parameter_count: int
    """The number of stones that determine the outline."""
    shape: tuple[int, ...]
    spacing: Floats

    def expand(self, distance: float) -> "Outline":
        """Return the outline with each side moved outwards by `distance`."""
        return replace(self, offsets=self.offsets + distance)

    def shrink_to_pixel_centers(self) -> "Outline":
        """Convert an outline around the corners of pixels to one just around their centres."""
        return replace(self, offsets=self.offsets - 0.49 * np.abs(self.normals) @ self.spacing)

    def compute_row_spans(self) -> NDArray[np.int64]:
        """Return the start and the stop index of the pixel centres inside, as (2, rows)."""
        y = (np.arange(self.shape[0])[:, None] + 0.5) * self.spacing[0]
        normal_y, normal_x = self.normals.T
        # A horizontal side gets a limit far outside the image, on the side that its sign selects.
        normal_x = np.where(np.abs(normal_x) < 1e-12, 1e-12, normal_x)
        limits = (self.offsets - normal_y * y) / normal_x / self.spacing[1]
        starts = limits[:, normal_x < 0].max(axis=1, initial=0).clip(max=self.shape[1])
        stops = limits[:, normal_x > 0].min(axis=1, initial=self.shape[1]).clip(starts)
        return np.rint([starts, stops]).astype(np.int64)

    def compute_area(self) -> float:
        """Return the area inside both the outline and the image."""
        starts, stops = self.compute_row_spans()
        return float((stops - starts).sum() * self.spacing.prod())

    def compute_margin_depth(self) -> float:
        """Return how far the image extends beyond the outline."""
        supports = self.normals.clip(0) @ (self.shape * self.spacing)
        return float((supports - self.offsets).max(initial=0))

    def rasterize(self) -> NDArray[np.bool_]:
        """Return the pixels whose centres are inside."""
        (starts, stops), x = self.compute_row_spans()[..., None], np.arange(self.shape[1])
        return np.asarray((x >= starts) & (x < stops))


def compute_hull_vertices(solid: NDArray[np.bool_], spacing: Floats) -> Floats:
    """Return the counterclockwise vertices of the convex hull of a non-empty 2D mask."""
    rows = np.flatnonzero(solid.any(axis=1))
    starts = solid.argmax(axis=1)[rows]
    stops = solid.shape[1] - solid[:, ::-1].argmax(axis=1)[rows]
    # Pixel corners, unlike centres, always span an area.
    corners = [np.column_stack([rows + dy, x]) for dy in (0, 1) for x in (starts, stops)]
    points: Floats = np.concatenate(corners) * spacing
    return points[ConvexHull(points).vertices]


def fit_hull(vertices: Floats, solid: NDArray[np.bool_], spacing: Floats) -> Outline:
    """Return the hull of `solid`. Each side that spans a gap between stones is a parameter."""
    normals = _compute_normals(vertices)
    hull, is_kept = _enclose_points(vertices, normals, solid.shape, spacing)
    midpoints = (vertices + np.roll(vertices, -1, axis=0)) / 2 / spacing - _GAP_PIXELS * normals
    indices = midpoints.astype(int).clip(0, np.subtract(solid.shape, 1))
    return replace(hull, parameter_count=int(np.count_nonzero(is_kept & ~solid[*indices.T])))


def fit_rectangle(
    vertices: Floats, shape: tuple[int, ...], spacing: Floats, *, is_rotated: bool
) -> Outline:
    """Return the smallest enclosing rectangle, along the image's axes or at any angle."""
    if not is_rotated:
        return _enclose_points(vertices, _AXIS_NORMALS, shape, spacing)[0]
    # One side of the smallest rectangle is collinear with a side of the hull.
    first = _compute_normals(vertices)
    second = first[:, ::-1] * (1, -1)
    index = (np.ptp(first @ vertices.T, axis=1) * np.ptp(second @ vertices.T, axis=1)).argmin()
    normals = np.array([first[index], second[index], -first[index], -second[index]])
    return replace(_enclose_points(vertices, normals, shape, spacing)[0], parameter_count=5)


def fit_disc(vertices: Floats, shape: tuple[int, ...], spacing: Floats) -> Outline:
    """Return the smallest enclosing disc, as a regular polygon."""
    # The ellipsoid method: the farthest vertex gives a subgradient of the radius at a centre.
    center = vertices.mean(axis=0)
    matrix = np.eye(2) * (np.ptp(vertices, axis=0) ** 2).sum()
    for _ in range(_DISC_ITERATION_COUNT):
        offsets = vertices - center
        direction = offsets[(offsets**2).sum(axis=1).argmax()]
        step = matrix @ direction / np.sqrt(direction @ matrix @ direction)
        center, matrix = center + step / 3, 4 / 3 * (matrix - 2 / 3 * np.outer(step, step))
    angles = np.linspace(0, 2 * np.pi, _DISC_SIDE_COUNT, endpoint=False)
    normals = np.column_stack([np.sin(angles), np.cos(angles)])
    radius = np.linalg.norm(vertices - center, axis=1).max()
    return Outline(normals, normals @ center + radius, 3, shape, spacing)


def _compute_normals(vertices: Floats) -> Floats:
    """Return the outward unit normal of each side of a polygon."""
    sides = np.roll(vertices, -1, axis=0) - vertices
    normals: Floats = sides[:, ::-1] * (1, -1) / np.linalg.norm(sides, axis=1, keepdims=True)
    return normals


def _enclose_points(
    points: Floats, normals: Floats, shape: tuple[int, ...], spacing: Floats
) -> tuple[Outline, NDArray[np.bool_]]:
    """Return the tightest outline, and which `normals` it keeps: those not on the image's edge."""
    offsets = (normals @ points.T).max(axis=1)
    is_kept = offsets < normals.clip(0) @ (shape * spacing) - 1e-6 * spacing.min()
    return Outline(normals[is_kept], offsets[is_kept], int(is_kept.sum()), shape, spacing), is_kept
