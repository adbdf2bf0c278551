"""Run-length encoding of an image, and connected-component labelling of the runs."""

from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_aggregen._core.jit import compile_kernel
from napari_aggregen._core.typing import Integers

_STRIDE = 32


@dataclass(frozen=True)
class Runs:
    """The runs of equal non-zero value along the last axis, in row-major order."""

    stack: tuple[int, ...]
    """(image_count,) for a stack of images, or () for a single image."""
    shape: tuple[int, ...]
    """The shape of one image."""
    spans: NDArray[np.int32]
    """The start and stop index of each run, with shape (runs, 2)."""
    line_starts: Integers
    """The index of each line's first run, followed by the run count."""
    values: NDArray[Any]

    def get_image_indices(self) -> Integers:
        """Return, for each run, the index of its image in the stack."""
        counts = np.diff(self.line_starts[:: max(prod(self.shape[:-1]), 1)])
        return np.repeat(np.arange(len(counts)), counts)

    def get_start_indices(self, run_indices: Integers) -> Integers:
        """Return the array index, including the stack axis, of the first pixel of these runs."""
        lines = np.searchsorted(self.line_starts, run_indices, side="right") - 1
        leading = np.unravel_index(lines, self.stack + self.shape[:-1])
        return np.column_stack([*leading, self.spans[run_indices, 0]])


def find_runs(image: NDArray[Any], ndim: int) -> Runs:
    """Return the runs of an image, or of a stack of `ndim`-dimensional images."""
    lines = np.ascontiguousarray(image).reshape(prod(image.shape[:-1]), image.shape[-1])
    # Equality needs only the bits, so four compiled kernels serve every dtype and byte order.
    bits = lines.view(f"u{lines.itemsize}")
    bits.flags.writeable = False
    spans = np.empty((bits.size // 16 + bits.shape[1], 2), np.int32)
    values, line_starts = np.empty(len(spans), bits.dtype), np.zeros(len(bits) + 1, np.int64)
    row = 0
    while (row := _encode_lines(bits, row, spans, line_starts, values)) < len(bits):
        spans, values = np.concatenate((spans, spans)), np.concatenate((values, values))
    spans, values = spans[: line_starts[-1]], values[: line_starts[-1]]
    native = values.view(lines.dtype).astype(lines.dtype.newbyteorder("="), copy=False)
    return Runs(image.shape[:-ndim], image.shape[-ndim:], spans, line_starts, native)


def label_runs(runs: Runs) -> tuple[Integers, Integers, Integers]:
    """Label the face-connected components of equal value.

    Returns the component index of each run, and each component's first run and pixel count.
    """
    bits = runs.values.view(f"u{runs.values.itemsize}").astype(np.uint64)  # for one signature
    parent, first_runs = np.arange(len(bits)), np.empty(len(bits), np.int64)
    _join_runs(runs.spans, runs.line_starts, bits, np.array(runs.shape), parent)
    del bits
    pixel_counts = np.zeros(len(parent), np.int64)
    count = _number_components(runs.spans, parent, first_runs, pixel_counts)
    return parent, first_runs[:count].copy(), pixel_counts[:count].copy()


def paint_runs(runs: Runs, values: NDArray[Any], background: float = 0) -> NDArray[Any]:
    """Return the image in which each run is filled with its entry of `values`."""
    lines = np.arange(len(runs.line_starts) - 1).reshape(runs.stack + runs.shape[:-1])
    return _paint_lines(runs, values, lines, background)


def paint_face(runs: Runs, values: NDArray[Any], axis: int, side: int) -> NDArray[Any]:
    """Return `paint_runs(...).take(side, axis)` for `side` 0 or -1, painting only that face."""
    lines = np.arange(len(runs.line_starts) - 1).reshape(runs.stack + runs.shape[:-1])
    if axis < lines.ndim:
        return _paint_lines(runs, values, np.asarray(lines.take(side, axis)), 0)
    face = np.zeros(lines.shape, values.dtype)
    touching_runs = np.flatnonzero(runs.spans[:, side] == (runs.shape[-1] if side else 0))
    face[tuple(runs.get_start_indices(touching_runs).T[:-1])] = values[touching_runs]
    return face


def _paint_lines(runs: Runs, values: NDArray[Any], lines: Integers, fill: float) -> NDArray[Any]:
    image = np.full((lines.size, runs.shape[-1]), fill, values.dtype)
    _fill_runs(runs.spans, runs.line_starts, values, lines.ravel(), image)
    return image.reshape(*lines.shape, runs.shape[-1])


@compile_kernel(allocates=False)
def _encode_lines(lines: Any, first_row: int, spans: Any, line_starts: Any, values: Any) -> int:
    """Encode rows from `first_row` on, and return the first for which `spans` may be too short."""
    height, width = lines.shape
    for row in range(first_row, height):
        run_count = line_starts[row]
        if run_count + width > len(values):
            return row
        line_starts[row + 1] = run_count + _encode_line(
            lines[row], spans[run_count:], values[run_count:]
        )
    return len(lines)


@compile_kernel(allocates=False, no_cpython_wrapper=True)
def _encode_line(line: Any, spans: Any, values: Any) -> int:
    run_count, start, width = 0, 0, len(line)
    while start < width:
        value, stop = line[start], start + 1
        while stop + _STRIDE <= width:
            # One bit per differing pixel; the lowest set bit then ends the run.
            mismatch_bits = np.uint32(0)
            for step in range(_STRIDE):
                is_mismatch = np.uint32(line[np.uint64(stop + step)] != value)
                mismatch_bits = np.uint32(mismatch_bits | np.uint32(is_mismatch << np.uint32(step)))
            if mismatch_bits:
                lowest_bit = np.int64(mismatch_bits) & -np.int64(mismatch_bits)
                stop += int(np.float64(lowest_bit).view(np.int64) >> 52) - 1023
                break
            stop += _STRIDE
        while stop < width and line[stop] == value:
            stop += 1
        if value != 0:
            spans[run_count, 0], spans[run_count, 1], values[run_count] = start, stop, value
            run_count += 1
        start = stop
    return run_count


@compile_kernel(allocates=False)
def _fill_runs(spans: Any, line_starts: Any, values: Any, lines: Any, image: Any) -> None:
    for row, line in enumerate(lines):
        for run in range(line_starts[line], line_starts[line + 1]):
            for column in range(spans[run, 0], spans[run, 1]):
                image[row, column] = values[run]


@compile_kernel(allocates=False)
def _join_runs(spans: Any, line_starts: Any, values: Any, shape: Any, parent: Any) -> None:
    """Unite the adjacent runs of equal value in the union-find forest `parent`."""
    line_stride = 1
    for axis in range(len(shape) - 2, -1, -1):
        for line in range(len(line_starts) - 1):
            if line // line_stride % shape[axis] == 0:
                continue
            neighbor_run, current_run = line_starts[line - line_stride], line_starts[line]
            while (
                neighbor_run < line_starts[line - line_stride + 1]
                and current_run < line_starts[line + 1]
            ):
                is_overlapping = (
                    spans[neighbor_run, 0] < spans[current_run, 1]
                    and spans[current_run, 0] < spans[neighbor_run, 1]
                )
                if is_overlapping and values[neighbor_run] == values[current_run]:
                    first, second = find_root(parent, neighbor_run), find_root(parent, current_run)
                    parent[max(first, second)] = min(first, second)
                if spans[neighbor_run, 1] < spans[current_run, 1]:
                    neighbor_run += 1
                else:
                    current_run += 1
        line_stride *= shape[axis]


@compile_kernel(allocates=False)
def _number_components(spans: Any, parent: Any, first_runs: Any, pixel_counts: Any) -> int:
    """Replace `parent` by component indices, fill both other arrays, and return their length."""
    component_count = 0
    # A parent precedes its child, so one pass converts parents to component indices.
    for run in range(len(spans)):
        if parent[run] == run:
            parent[run], first_runs[component_count] = component_count, run
            component_count += 1
        else:
            parent[run] = parent[parent[run]]
        pixel_counts[parent[run]] += spans[run, 1] - spans[run, 0]
    return component_count


@compile_kernel(inline="always")
def find_root(parent: Any, node: int) -> int:
    """Return the root of `node` in a union-find forest, with path halving."""
    while parent[node] != node:
        parent[node] = parent[parent[node]]
        node = parent[node]
    return node
