"""Arithmetic on 3-tuples and the shape of a simplex, for kernels. In 2D, z is 0."""

from math import sqrt
from typing import Any

import numpy as np

from napari_aggregen._core.jit import compile_kernel

Vector = tuple[float, float, float]

_OPTIONS: dict[str, Any] = {"allocates": False, "error_model": "numpy", "fastmath": {"contract"}}
compile_sweep = compile_kernel(**_OPTIONS)
"""The decorator of the kernels that Python calls."""
compile_helper = compile_kernel(**_OPTIONS, no_cpython_wrapper=True)
"""The decorator of the kernels that only other kernels may call."""
compile_inline = compile_kernel(**_OPTIONS, no_cpython_wrapper=True, forceinline=True)


@compile_inline
def get_row(array: Any, index: int) -> Vector:
    row = np.uint64(index)  # an unsigned index needs no check for wraparound
    return array[row, 0], array[row, 1], array[row, 2]


@compile_inline
def set_row(array: Any, index: int, value: Vector) -> None:
    array[index, 0], array[index, 1], array[index, 2] = value


@compile_inline
def add_scaled(a: Vector, factor: float, b: Vector) -> Vector:
    return a[0] + factor * b[0], a[1] + factor * b[1], a[2] + factor * b[2]


@compile_inline
def subtract(a: Vector, b: Vector) -> Vector:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@compile_inline
def dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@compile_inline
def cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@compile_inline
def compute_quality(ndim: int, a: Vector, b: Vector, c: Vector) -> float:
    """Return the signed inverse condition number of the simplex with edges `a`, `b`[, `c`]."""
    ab, normal_c = subtract(b, a), cross(a, b)
    squared_lengths = dot(a, a) + dot(b, b) + dot(ab, ab)
    if ndim == 2:
        return float(sqrt(12.0) * normal_c[2] / squared_lengths)
    ac, bc = subtract(c, a), subtract(c, b)
    squared_lengths += dot(c, c) + dot(ac, ac) + dot(bc, bc)
    normal_a, normal_b, normal = cross(b, c), cross(c, a), cross(ab, ac)
    squared_areas = dot(normal_a, normal_a) + dot(normal_b, normal_b)
    squared_areas += dot(normal_c, normal_c) + dot(normal, normal)
    return float(6 * dot(normal_c, c) / sqrt(squared_lengths * squared_areas + 1e-300))
