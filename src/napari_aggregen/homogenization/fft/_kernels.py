"""The solver's CPU kernels. Each writes only its own range, so that threads can share an array.

Offsets are unsigned, since numba's check for negative indices prevents vectorization.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_aggregen._core.jit import compile_kernel

Array = NDArray[Any]
BLOCK_SIZE = 4096
"""Entries per partial sum of a dot product."""
_CHUNK_SIZE = 256
"""Elements per pass along x, so that their modes and forces stay in the cache."""
_MARGIN = 8
_ROW_SIZE = _MARGIN + _CHUNK_SIZE + 40
_index = np.uint64


@compile_kernel(inline="always")
def _transform_square(a: Any, b: Any, c: Any, d: Any) -> tuple[Any, Any, Any, Any]:
    """Return the y-z modes of four nodes, with y the faster index of both."""
    lower_sum, lower_difference, upper_sum, upper_difference = b + a, b - a, d + c, d - c
    return (
        upper_sum + lower_sum,
        upper_difference + lower_difference,
        upper_sum - lower_sum,
        upper_difference - lower_difference,
    )


@compile_kernel(inline="always")
def _gather_modes(
    nodes: Array, rows: tuple[int, ...], x: int, next_x: int, count: int, modes: Array, target: int
) -> None:
    """Write the modes of `count` elements, whose nodes start at `x` and `next_x` in four rows."""
    a, b, c, d = _index(rows[0]), _index(rows[1]), _index(rows[2]), _index(rows[3])
    for i in range(_index(count)):
        j, k = _index(x) + i, _index(next_x) + i
        left = _transform_square(nodes[a + j], nodes[b + j], nodes[c + j], nodes[d + j])
        right = _transform_square(nodes[a + k], nodes[b + k], nodes[c + k], nodes[d + k])
        first = _index(target) + i
        modes[first + _index(1 * _ROW_SIZE)] = right[0] - left[0]
        modes[first + _index(2 * _ROW_SIZE)] = right[1] + left[1]
        modes[first + _index(3 * _ROW_SIZE)] = right[1] - left[1]
        modes[first + _index(4 * _ROW_SIZE)] = right[2] + left[2]
        modes[first + _index(5 * _ROW_SIZE)] = right[2] - left[2]
        modes[first + _index(6 * _ROW_SIZE)] = right[3] + left[3]
        modes[first + _index(7 * _ROW_SIZE)] = right[3] - left[3]


@compile_kernel(inline="always")
def _combine_along_x(forces: Array, index: Any, mode: int) -> Any:
    """Return the force of a y-z mode on the node between the elements `index` and `index + 1`."""
    even, odd = index + _index(2 * mode * _ROW_SIZE), index + _index((2 * mode + 1) * _ROW_SIZE)
    return forces[even] + forces[odd] + forces[even + _index(1)] - forces[odd + _index(1)]


@compile_kernel(inline="always")
def _compute_nodal_forces(forces: Array, source: int, count: int, nodal_forces: Array) -> None:
    """Write the forces on four rows of `count + 1` nodes: the transpose of `_gather_modes`."""
    for i in range(_index(count + 1)):
        j = _index(source - 1) + i
        # The transpose is the same transform, with both orders reversed.
        values = _transform_square(
            _combine_along_x(forces, j, 3),
            _combine_along_x(forces, j, 2),
            _combine_along_x(forces, j, 1),
            _combine_along_x(forces, j, 0),
        )
        nodal_forces[i] = values[3]
        nodal_forces[i + _index(_ROW_SIZE)] = values[2]
        nodal_forces[i + _index(2 * _ROW_SIZE)] = values[1]
        nodal_forces[i + _index(3 * _ROW_SIZE)] = values[0]


@compile_kernel(fastmath=True)
def apply_stiffness(
    nodes: Array,
    materials: Array,
    coefficients: Array,
    terms: Array,
    weights: Array,
    gradient_modes: Array,
    anisotropy: Array,
    anisotropic_loads: Array,
    is_specimen: Array,
    result: Array,
    sums: Array,
    start: int,
    stop: int,
) -> None:
    """Compute the nodal forces on the planes `start:stop`, or the sums over their elements.

    Parameters
    ----------
    nodes : ndarray, shape (component * z * y * x,)
    materials : ndarray, shape (z, y, x)
    coefficients : ndarray, shape (material, 2)
    terms : ndarray, shape (row, 4)
        For each non-zero row of the element matrix, its index and those of its three columns.
    weights : ndarray, shape (row, 2, 4)
        For each coefficient, the row's force under the mean gradient, and its three entries.
    gradient_modes : ndarray, shape (gradient,)
    anisotropy : ndarray, shape (count, gradient, gradient)
        Of the last `count` materials, in terms of `gradient_modes`.
    anisotropic_loads : ndarray, shape (count, gradient)
        Their forces under the mean gradient.
    is_specimen : ndarray, shape (material,)
    result : ndarray, of the shape of `nodes`
        Receives the nodal forces. If it is empty, `sums` is filled instead.
    sums : ndarray, shape (z, 2, gradient)
        The specimen's `gradient_modes` and their forces are added to it, by plane.
    start, stop : int
    """
    depth, height, width = materials.shape
    component_count, plane_size = nodes.size // materials.size, height * width
    flat_materials, one = materials.reshape(-1), nodes.dtype.type(1)
    isotropic_count = len(coefficients) - len(anisotropy)
    work = np.zeros(4 * _ROW_SIZE, nodes.dtype)
    modes = np.zeros(8 * component_count * _ROW_SIZE, nodes.dtype)
    forces = np.zeros(8 * component_count * _ROW_SIZE, nodes.dtype)
    moduli = np.zeros(2 * _ROW_SIZE, nodes.dtype)
    gradient = np.zeros(len(gradient_modes), nodes.dtype)
    # The plane of elements below `start` also acts on the nodes at `start`.
    for plane in range(start - 1 if result.size else start, stop):
        z, upper_z = plane % depth, (plane + 1) % depth
        if result.size and plane + 1 < stop:
            for component in range(component_count):
                offset = _index((component * depth + upper_z) * plane_size)
                for i in range(_index(plane_size)):
                    result[offset + i] = 0
        for y in range(height):
            upper_y = y + 1 if y + 1 < height else 0
            for first in range(0, width, _CHUNK_SIZE):
                count = min(_CHUNK_SIZE, width - first)
                end = first + count if first + count < width else 0
                rows = (
                    (z * height + y) * width,
                    (z * height + upper_y) * width,
                    (upper_z * height + y) * width,
                    (upper_z * height + upper_y) * width,
                )
                row_start = _index(rows[0] + first)
                for i in range(_index(count)):
                    material = flat_materials[row_start + i]
                    moduli[i] = coefficients[material, 0]
                    moduli[i + _index(_ROW_SIZE)] = coefficients[material, 1]

                for component in range(component_count):
                    component_start, mode = (
                        component * materials.size,
                        8 * component * _ROW_SIZE + _MARGIN,
                    )
                    # Whole vectors are quicker, so a last element that wraps is computed twice.
                    x, last = component_start + first, count - 1
                    length = min(count, nodes.size - 1 - max(rows) - x)
                    _gather_modes(nodes, rows, x, x + 1, length, modes, mode)
                    _gather_modes(
                        nodes, rows, x + last, component_start + end, 1, modes, mode + last
                    )

                for row in range(len(terms)):
                    target = _index(terms[row, 0] * _ROW_SIZE + _MARGIN)
                    a = _index(terms[row, 1] * _ROW_SIZE + _MARGIN)
                    b = _index(terms[row, 2] * _ROW_SIZE + _MARGIN)
                    c = _index(terms[row, 3] * _ROW_SIZE + _MARGIN)
                    p0, p1 = weights[row, 0, 0], weights[row, 0, 1]
                    p2, p3 = weights[row, 0, 2], weights[row, 0, 3]
                    q0, q1 = weights[row, 1, 0], weights[row, 1, 1]
                    q2, q3 = weights[row, 1, 2], weights[row, 1, 3]
                    for i in range(_index(count)):
                        u, v, w = modes[a + i], modes[b + i], modes[c + i]
                        force = moduli[i] * (p0 + p1 * u + p2 * v + p3 * w)
                        force += moduli[i + _index(_ROW_SIZE)] * (q0 + q1 * u + q2 * v + q3 * w)
                        forces[target + i] = force
                    forces[target + _index(count)] = 0

                for i in range(count if len(anisotropy) else 0):
                    index = np.int64(flat_materials[row_start + _index(i)]) - isotropic_count
                    if index >= 0:
                        for g in range(len(gradient)):
                            gradient[g] = modes[_index(gradient_modes[g] * _ROW_SIZE + _MARGIN + i)]
                        for g in range(len(gradient)):
                            force = anisotropic_loads[_index(index), g]
                            for h in range(len(gradient)):
                                force += anisotropy[_index(index), g, h] * gradient[h]
                            forces[_index(gradient_modes[g] * _ROW_SIZE + _MARGIN + i)] += force

                if not result.size:
                    for i in range(_index(count)):
                        work[i] = is_specimen[flat_materials[row_start + i]]
                    for g in range(len(gradient_modes)):
                        source = _index(gradient_modes[g] * _ROW_SIZE + _MARGIN)
                        mode_sum = force_sum = one - one
                        for i in range(_index(count)):
                            mode_sum += work[i] * modes[source + i]
                            force_sum += work[i] * forces[source + i]
                        sums[z, 0, g] += mode_sum
                        sums[z, 1, g] += force_sum
                    continue

                for component in range(component_count):
                    _compute_nodal_forces(forces, 8 * component * _ROW_SIZE + _MARGIN, count, work)
                    for row in range(2 if plane < start else 0, 4 if plane + 1 < stop else 2):
                        target = _index(component * materials.size + rows[row])
                        source = _index(row * _ROW_SIZE)
                        for i in range(_index(count)):
                            result[target + _index(first) + i] += work[source + i]
                        result[target + _index(end)] += work[source + _index(count)]


@compile_kernel(fastmath=True)
def multiply_symbol(
    spectra: tuple[Array, ...], symbol: Array, indices: Array, signs: Array, start: int, stop: int
) -> None:
    """Multiply the frequencies `start:stop` of `spectra` by their packed blocks, in place."""
    component_count = len(spectra)
    copies = np.empty((component_count, _CHUNK_SIZE), spectra[0].dtype)
    for first in range(start, stop, _CHUNK_SIZE):
        count, offset = _index(min(_CHUNK_SIZE, stop - first)), _index(first)
        for row in range(component_count):
            spectrum = spectra[row]
            for i in range(count):
                copies[row, i] = spectrum[offset + i]
                spectrum[offset + i] = 0
        for row in range(component_count):
            spectrum = spectra[row]
            for column in range(component_count):
                entry, sign = _index(indices[row, column]), signs[row, column]
                for i in range(count if sign else _index(0)):
                    spectrum[offset + i] += sign * symbol[entry, offset + i] * copies[column, i]


@compile_kernel(allocates=False, fastmath=True)
def combine_vectors(
    target: Array, target_factor: Any, source: Array, source_factor: Any, start: int, stop: int
) -> None:
    """Set `target[start:stop]` to a linear combination of itself and `source`."""
    for i in range(_index(start), _index(stop)):
        target[i] = target_factor * target[i] + source_factor * source[i]


@compile_kernel(allocates=False, fastmath=True)
def sum_products(first: Array, second: Array, sums: Array, start: int, stop: int) -> None:
    """Write the dot products of the blocks `start:stop` of two vectors to `sums`."""
    for block in range(start, stop):
        total = first.dtype.type(0)
        for i in range(
            _index(block * BLOCK_SIZE), _index(min((block + 1) * BLOCK_SIZE, first.size))
        ):
            total += first[i] * second[i]
        sums[block] = total
