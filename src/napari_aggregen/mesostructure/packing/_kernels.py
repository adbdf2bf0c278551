"""The packer's inner loops, on a flat bit array of (z, y, x). A 2D domain has one plane."""

from typing import Any

import numpy as np

from napari_aggregen._core.jit import compile_kernel
from napari_aggregen.generation.solver.repair import grow_region

_ONE, _ALL_BITS = np.uint64(1), ~np.uint64(0)
_GOLDEN_RATIO = 0.6180339887498949


@compile_kernel(inline="always")
def _read_word(bits: Any, position: int) -> Any:
    """Return the 64 bits that start at `position`."""
    index, shift = np.uint64(position) >> np.uint64(6), np.uint64(position) & np.uint64(63)
    return (bits[index] >> shift) | (bits[index + _ONE] << _ONE << (np.uint64(63) - shift))


@compile_kernel(inline="always")
def _find_lowest_bit(word: Any) -> Any:
    return (np.float64(word & (~word + _ONE)).view(np.int64) >> 52) - 1023


@compile_kernel()
def extract_component_runs(values: Any, level: float, pixel_count: int) -> Any:
    """Return the runs (z, y, start, stop) of a connected component of `pixel_count` pixels.

    It holds the highest `values`, and is translated to index 0. The one-pixel border of `values`
    is overwritten.
    """
    depth, height, width = values.shape
    flat = values.ravel()
    for line in range(depth * height):
        z, y = line // height, line % height
        on_border = y == 0 or y == height - 1 or (depth > 1 and (z == 0 or z == depth - 1))
        for x in range(0, width, 1 if on_border else width - 1):
            flat[line * width + x] = -np.inf
    # `np.array`, `argmax`, `min` and `copy` would double the time that this takes to compile.
    steps = np.empty(6 if depth > 1 else 4, np.int64)
    for index in range(len(steps)):
        steps[index] = (1, width, height * width)[index // 2] * (1 - 2 * (index % 2))
    seed, maximum = 0, flat[0]
    for cell in range(len(flat)):
        if flat[cell] > maximum:
            seed, maximum = cell, flat[cell]
    is_inside = np.zeros(len(flat), np.bool_)
    queue = np.empty(pixel_count + len(steps) + 1, np.int64)
    is_inside[seed], queue[0], head, count = True, seed, 0, 1
    while head < count <= pixel_count:
        for step in steps:
            neighbor = np.uint64(queue[head] + step)
            if flat[neighbor] >= level and not is_inside[neighbor]:
                is_inside[neighbor], queue[count] = True, neighbor
                count += 1
        head += 1
    if count != pixel_count:
        is_inside = grow_region(flat, steps, seed, pixel_count, np.inf)
    runs, count = np.empty((pixel_count, 4), np.int64), 0
    for line in range(depth * height):
        row = is_inside[line * width : (line + 1) * width]
        for x in range(1, width):
            if row[x] and not row[x - 1]:
                runs[count, 0], runs[count, 1], runs[count, 2] = line // height, line % height, x
            elif row[x - 1] and not row[x]:
                runs[count, 3] = x
                count += 1
    min_y, min_x = height, width
    for run in range(count):
        min_y, min_x = min(min_y, runs[run, 1]), min(min_x, runs[run, 2])
    corner, result = (runs[0, 0], min_y, min_x, min_x), np.empty((count, 4), np.int64)
    for run in range(count):
        for column in range(4):
            result[run, column] = runs[run, column] - corner[column]
    return result


@compile_kernel()
def find_position(
    free_bits: Any,
    strides: Any,
    segment_starts: Any,
    width: int,
    max_extent: Any,
    segment_count: int,
    runs: Any,
    hit_count: int,
    radii: Any,
    random_values: Any,
) -> Any:
    """Return the free position of least cost for a stone's runs, or -1, and that cost.

    Each segment tests `width` adjacent positions at once. The search ends after `segment_count`
    segments, or after `hit_count` of them had candidates. The cost is the number of free pixels
    within `radii` of the stone; where `radii` is 0, it is random.
    """
    spans, pixel_count = np.empty((len(runs), 2), np.int64), 0
    for run in range(len(runs)):
        z, y, start, stop = runs[run, 0], runs[run, 1], runs[run, 2], runs[run, 3]
        if z >= max_extent[0] or y >= max_extent[1] or stop > max_extent[2]:
            return -1, np.inf
        spans[run, 0], spans[run, 1] = z * strides[0] + y * strides[1] + start, stop - start
        pixel_count += stop - start
    # Probe distant run ends first: they reject positions soonest.
    probes = np.empty(2 * len(runs), np.int64)
    for end in range(len(probes)):
        run = int(end * _GOLDEN_RATIO % 1 * len(runs))
        probes[end] = spans[run, 0] + (end & 1) * (spans[run, 1] - 1)
    dilated_spans = _dilate_runs(runs, radii, strides) if radii[2] else spans[:0]
    mask = _ALL_BITS >> np.uint64(64 - width)
    best, min_cost, index, tie_breaker = (
        -1,
        np.inf,
        int(random_values[0] * len(segment_starts)),
        random_values[1],
    )
    for _ in range(segment_count):
        index = index + 1 if index + 1 < len(segment_starts) else 0
        start, candidates = segment_starts[index], mask
        for probe in probes:
            candidates &= _read_word(free_bits, start + probe)
            if not candidates:
                break
        if not candidates:
            continue
        if radii[2]:  # skip positions that are free on both sides: they touch nothing
            candidates &= ~((candidates << _ONE) & (candidates >> _ONE))
        while candidates:
            position = start + _find_lowest_bit(candidates)
            candidates &= candidates - _ONE
            tie_breaker = (tie_breaker * 9973 + _GOLDEN_RATIO) % 1
            cost = _count_bits(free_bits, position, dilated_spans) + tie_breaker
            if cost < min_cost and _count_bits(free_bits, position, spans) == pixel_count:
                best, min_cost = position, cost
        hit_count -= best >= 0
        if hit_count <= 0:
            break
    return best, min_cost


@compile_kernel(no_cpython_wrapper=True)
def _dilate_runs(runs: Any, radii: Any, strides: Any) -> Any:
    """Return the offset and length of each line of the runs' dilation by a box of `radii`."""
    # `max` of an array and `np.full` would each take longer to compile than these loops.
    max_z = max_y = 0
    for run in range(len(runs)):
        max_z, max_y = max(max_z, runs[run, 0]), max(max_y, runs[run, 1])
    shape = max_z + 2 * radii[0] + 1, max_y + 2 * radii[1] + 1
    first, last = np.empty(shape, np.int64), np.empty(shape, np.int64)
    for z in range(shape[0]):
        for y in range(shape[1]):
            first[z, y], last[z, y] = 2**31, 0
    for run in range(len(runs)):
        for z in range(runs[run, 0], runs[run, 0] + 2 * radii[0] + 1):
            for y in range(runs[run, 1], runs[run, 1] + 2 * radii[1] + 1):
                first[z, y] = min(first[z, y], runs[run, 2])
                last[z, y] = max(last[z, y], runs[run, 3])
    lines, count = np.empty((first.size, 2), np.int64), 0
    for z in range(shape[0]):
        for y in range(shape[1]):
            if last[z, y]:
                line = (z - radii[0]) * strides[0] + (y - radii[1]) * strides[1]
                lines[count, 0] = line + first[z, y] - radii[2]
                lines[count, 1] = last[z, y] - first[z, y] + 2 * radii[2]
                count += 1
    return lines[:count]


@compile_kernel(no_cpython_wrapper=True)
def _count_bits(bits: Any, position: int, lines: Any) -> int:
    """Return the number of set bits in `lines` (offset, length), relative to `position`."""
    total = 0
    for line in range(len(lines)):
        start, remaining = position + lines[line, 0], lines[line, 1]
        while remaining > 0:
            word = _read_word(bits, start) & (_ALL_BITS >> np.uint64(max(64 - remaining, 0)))
            while word:  # LLVM compiles this loop to a popcount
                word &= word - _ONE
                total += 1
            start, remaining = start + 64, remaining - 64
    return total


@compile_kernel(allocates=False)
def clear_dilated_runs(
    bits: Any, padded_shape: Any, margin: Any, periods: Any, runs: Any, footprint: Any
) -> None:
    """Clear the bits of the runs' dilation by `footprint`, which has rows of (dz, dy, half width).

    Every periodic image is cleared. An axis that is not periodic has a period beyond the array.
    """
    for run in range(len(runs)):
        for footprint_row in range(len(footprint)):
            first_z = _wrap_index(
                runs[run, 0] + footprint[footprint_row, 0] + margin[0], periods[0]
            )
            row = _wrap_index(runs[run, 1] + footprint[footprint_row, 1] + margin[1], periods[1])
            length = runs[run, 3] - runs[run, 2] + 2 * footprint[footprint_row, 2]
            stop = _wrap_index(runs[run, 3] + footprint[footprint_row, 2] + margin[2], periods[2])
            for z in range(first_z, padded_shape[0], periods[0]):
                for y in range(row, padded_shape[1], periods[1]):
                    line = (z * padded_shape[1] + y) * padded_shape[2]
                    for x in range(stop - length, padded_shape[2], periods[2]):
                        _clear_bits(bits, line + max(x, 0), line + min(x + length, padded_shape[2]))


@compile_kernel(inline="always")
def _wrap_index(position: int, period: int) -> int:
    while position < 0:
        position += period
    while position >= period:
        position -= period
    return position


@compile_kernel(inline="always")
def _clear_bits(bits: Any, start: int, stop: int) -> None:
    while start < stop:
        length = min(stop - start, 64 - (start & 63))
        bits[start >> 6] &= ~((_ALL_BITS >> np.uint64(64 - length)) << np.uint64(start & 63))
        start += length


@compile_kernel(allocates=False)
def fill_runs(image: Any, runs: Any, value: int) -> None:
    """Write `value` along the runs, with indices modulo the shape of `image`."""
    depth, height, width = image.shape
    for run in range(len(runs)):
        line = image[runs[run, 0] % depth, runs[run, 1] % height]
        x = runs[run, 2] % width
        for _ in range(runs[run, 3] - runs[run, 2]):
            line[x] = value
            x = x + 1 if x + 1 < width else 0
