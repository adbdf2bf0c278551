"""Converts values to JSON nodes and buffers. `decoder.py` is the inverse."""

import datetime
import sys
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import fields, is_dataclass
from enum import Enum
from math import isfinite
from pathlib import Path, PurePath
from tempfile import TemporaryDirectory
from typing import Any
from weakref import ReferenceType

import numpy as np
import pandas as pd

from napari_aggregen._core.calibrated import get_calibration
from napari_aggregen._core.layer_grid import is_layer
from napari_aggregen.plugin.jobs.calls import BoundValue, Call
from napari_aggregen.plugin.project import tables
from napari_aggregen.plugin.project.archive import ARRAY_KINDS, Buffer
from napari_aggregen.plugin.project.arrays import get_memory_order
from napari_aggregen.plugin.project.paths import format_relative_path
from napari_aggregen.plugin.project.stored_types import REPLACED_FIELDS, get_stored_name
from napari_aggregen.plugin.state.state_store import EmbeddedFile

Node = Any
"""A JSON value: a primitive, a list of nodes, or an object with the key "type"."""
ENCODING_ERRORS = TypeError, OSError, RecursionError
_PANDAS_SPLITTERS: dict[type, Callable[[Any], tables.Parts]] = {
    pd.DataFrame: tables.split_frame,
    pd.Series: tables.split_series,
    pd.Index: tables.split_index,
}


class Encoder:
    """Encodes values, each shared object and each block of memory only once.

    Parameters
    ----------
    layers : sequence of napari layers
        A value refers to one of these by its index.
    directory : Path
        The directory that stored paths are relative to.

    Attributes
    ----------
    objects : list
        The nodes of the values that have an identity.
    buffers : list of Buffer
        The arrays, which have not been read or copied.
    problems : list of str
        A message for each entry that `encode_entries` has omitted.
    """

    def __init__(self, layers: Sequence[Any], directory: Path) -> None:
        self.objects: list[Node] = []
        self.buffers: list[Buffer] = []
        self.problems: list[str] = []
        self._directory = directory
        self._layer_indices = {id(layer): index for index, layer in enumerate(layers)}
        self._buffer_indices: dict[Hashable, int] = {}
        self._references: dict[int, tuple[Node, Any]] = {}
        """By id. Each holds its value too, so that no other value gets that id."""

    def encode_entries(self, entries: Mapping[Any, Any], owner: str) -> list[Node]:
        """Return the pairs of key and value. One that cannot be stored is added to `problems`."""
        pairs = []
        for key, value in entries.items():
            try:
                pairs.append([self.encode(key), self.encode(value)])
            except ENCODING_ERRORS as error:
                reason = "It contains itself." if isinstance(error, RecursionError) else error
                self.problems.append(f"{key!r} of {owner} was not saved. {reason}")
        return pairs

    def encode(self, value: Any, layer_path: str | None = None) -> Node:
        """Return the node of `value`, or raise a TypeError that names an unsupported type.

        `layer_path` is the file that napari opened, if `value` is the data of a layer.
        """
        value_type = type(value)
        if value is None or value_type in (bool, int, str):
            return value
        if value_type is float:
            return value if isfinite(value) else {"type": "float", "text": str(value)}
        if value_type is list:
            return [self.encode(item, layer_path) for item in value]
        if value_type in (tuple, set, frozenset):
            return {"type": value_type.__name__, "items": list(map(self.encode, value))}
        if isinstance(value, dict):
            pairs = [[self.encode(key), self.encode(item)] for key, item in value.items()]
            return {"type": "dict", "items": pairs}
        if (node := self._encode_scalar(value)) is not None:
            return node
        if id(value) not in self._references:
            self.objects.append(self._encode_object(value, layer_path))
            reference = {"type": "object", "index": len(self.objects) - 1}
            self._references[id(value)] = reference, value
        return self._references[id(value)][0]

    def _encode_scalar(self, value: Any) -> Node | None:
        if isinstance(value, np.generic) and value.dtype.kind in ARRAY_KINDS:
            item = (value.astype(np.int64) if value.dtype.kind in "mM" else value).item()
            if not isinstance(item, np.generic):
                return {"type": "scalar", "dtype": value.dtype.str, "value": self.encode(item)}
        if isinstance(value, slice | range):
            parts = self.encode([value.start, value.stop, value.step])
            return {"type": type(value).__name__, "items": parts}
        if isinstance(value, complex):
            return {"type": "complex", "text": str(value)}
        if isinstance(value, bytes):
            return {"type": "bytes", "text": value.hex()}
        if value is pd.NA or value is pd.NaT:
            return {"type": "missing", "text": str(value)}
        if type(value) in (datetime.date, datetime.datetime, pd.Timestamp):
            return {"type": type(value).__name__, "text": value.isoformat()}
        if isinstance(value, PurePath):
            return {"type": "path", "text": format_relative_path(Path(value), self._directory)}
        if isinstance(value, ReferenceType):
            return {"type": "weak", "target": self.encode(value())}
        if is_layer(value):
            return {"type": "layer", "index": self._layer_indices.get(id(value))}
        return None

    def _encode_object(self, value: Any, layer_path: str | None) -> Node:
        if isinstance(value, Call):  # only its text is stored, so that nothing can run it
            value = BoundValue(None, str(value))
        if (name := get_stored_name(type(value))) is not None:
            parts = _get_fields(value) | REPLACED_FIELDS.get(name, {})
            return {"type": "instance", "class": name, "fields": self._encode_parts(parts)}
        if not isinstance(value, type) and (name := get_stored_name(value)) is not None:
            return {"type": "function", "name": name}
        for pandas_type, split in _PANDAS_SPLITTERS.items():
            if isinstance(value, pandas_type):
                parts = self._encode_parts(split(value))
                return {"type": pandas_type.__name__, "fields": parts}
        if isinstance(value, EmbeddedFile):
            path, content = self.encode(value.path), self._encode_file(value.path)
            return {"type": "file", "path": path, "content": content}
        if _is_array(value):
            return self._encode_array(value, layer_path)
        return self._encode_torch_object(value)

    def _encode_torch_object(self, value: Any) -> Node:
        if _is_instance(value, "torch", "device"):
            return {"type": "device", "text": value.type}
        if _is_instance(value, "napari_aggregen.models.base", "Model"):
            with TemporaryDirectory() as directory:
                value.save(path := Path(directory, "model.safetensors"))
                return {"type": "model", "content": self._encode_file(path)}
        value_type = type(value)
        raise TypeError(f"A project cannot hold a {value_type.__module__}.{value_type.__name__}.")

    def _encode_parts(self, parts: dict[str, Any]) -> dict[str, Node]:
        return {name: self.encode(part) for name, part in parts.items()}

    def _encode_file(self, path: Path) -> Node:
        return self.encode(np.frombuffer(path.read_bytes(), np.uint8))

    def _encode_array(self, array: Any, layer_path: str | None) -> Node:
        shape = list(map(int, array.shape))
        if isinstance(array, np.ma.MaskedArray):
            parts = {"data": array.data, "mask": np.ma.getmaskarray(array)}
            return {"type": "masked_array", "fields": self._encode_parts(parts)}
        if isinstance(array, np.ndarray) and array.dtype == object:
            items = self.encode(array.ravel().tolist())
            return {"type": "object_array", "shape": shape, "items": items}
        if (dtype := np.dtype(array.dtype)).kind not in ARRAY_KINDS:
            raise TypeError(f"A project cannot hold an array of dtype {dtype}.")
        # Views of all of one block of memory share a buffer, so that painting reaches each.
        axes = get_memory_order(array)
        key = id(array) if axes is None else (array.ctypes.data, array.nbytes)
        if key not in self._buffer_indices:
            self._buffer_indices[key] = len(self.buffers)
            self.buffers.append(Buffer(array, layer_path))
        return {
            "type": "array",
            "buffer": self._buffer_indices[key],
            "dtype": dtype.str,
            "shape": shape,
            "axes": axes or list(range(len(shape))),
            "is_writable": not isinstance(array, np.ndarray) or array.flags.writeable,
            "calibration": self.encode(get_calibration(array)),
        }


def _is_instance(value: Any, module_name: str, class_name: str) -> bool:
    """Test the type without importing its module, which is loaded if it has an instance."""
    return isinstance(value, getattr(sys.modules.get(module_name), class_name, ()))


def _is_array(value: Any) -> bool:
    """Test for a NumPy array, or one that is read by slicing, as those of dask and zarr are."""
    has_interface = all(hasattr(type(value), name) for name in ("__getitem__", "__array__"))
    has_dtype = isinstance(getattr(value, "dtype", None), np.dtype)
    return has_interface and has_dtype and not isinstance(value, np.generic)


def _get_fields(value: Any) -> dict[str, Any]:
    if isinstance(value, Enum):
        return {"value": value.value}
    if is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in fields(value) if field.init}
    return dict(value._asdict())
