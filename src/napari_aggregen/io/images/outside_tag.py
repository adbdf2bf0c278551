"""The TIFF tag that holds the mask of the pixels outside a specimen."""

import zlib
from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_aggregen._core.outside import OutsideMask

OUTSIDE_TAG = 65001
PlaneReader = Callable[[int], NDArray[np.bool_]]
"""Returns the 2D mask of a slice, given its index."""
_LENGTH_BYTES = 4


def encode_outside_tags(outside: OutsideMask | None) -> list[Any]:
    """Return tifffile's `extratags`. Each slice is compressed alone, so it can be read alone."""
    if outside is None:
        return []
    planes = (
        [outside] if len(outside.shape) == 2 else map(outside.__getitem__, range(outside.shape[0]))
    )
    streams = (zlib.compress(np.packbits(plane.read()).tobytes()) for plane in planes)
    value = b"".join(len(stream).to_bytes(_LENGTH_BYTES, "little") + stream for stream in streams)
    return [(OUTSIDE_TAG, "B", len(value), value, True)]


def decode_outside_tag(page: Any, slice_count: int) -> PlaneReader | None:
    """Return the reader of a first page's tag, or None unless it has `slice_count` slices."""
    value, start = page.tags.valueof(OUTSIDE_TAG), 0
    streams: list[bytes] = []
    if not isinstance(value, bytes):
        return None
    while start < len(value) and len(streams) <= slice_count:
        length = int.from_bytes(value[start : (start := start + _LENGTH_BYTES)], "little")
        streams.append(value[start : (start := start + length)])
    return partial(_decode_plane, streams, page.shape) if len(streams) == slice_count else None


def _decode_plane(streams: list[bytes], shape: tuple[int, ...], index: int) -> NDArray[np.bool_]:
    byte_count = -(-prod(shape) // 8)
    packed = zlib.decompressobj().decompress(streams[index], byte_count + 1)
    if len(packed) != byte_count:
        raise ValueError(f"its specimen mask (tag {OUTSIDE_TAG}) does not have the shape {shape}")
    return (
        np.unpackbits(np.frombuffer(packed, np.uint8), count=prod(shape)).view(bool).reshape(shape)
    )
