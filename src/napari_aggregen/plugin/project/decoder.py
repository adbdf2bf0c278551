"""Converts the nodes of `encoder.py` back to values. Only allowed types are constructed."""

import datetime
import re
from collections.abc import Callable
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from weakref import ref

import numpy as np
import pandas as pd

from napari_aggregen._core.calibrated import attach_calibration
from napari_aggregen._core.exceptions import USER_ERRORS
from napari_aggregen.plugin.project import tables
from napari_aggregen.plugin.project.archive import (
    ArchiveReader,
    DamagedProjectError,
    get_temporary_directory,
    parse_dtype,
)
from napari_aggregen.plugin.project.encoder import Node
from napari_aggregen.plugin.project.paths import resolve_relative_path
from napari_aggregen.plugin.project.stored_types import resolve_class, resolve_function
from napari_aggregen.plugin.state.state_store import EmbeddedFile

_DECODING_ERRORS = (*USER_ERRORS, LookupError, AttributeError, ImportError, RecursionError)
_FROM_TEXT: dict[str, Callable[[Any], Any]] = {
    "float": float,
    "complex": complex,
    "bytes": bytes.fromhex,
    "missing": {"<NA>": pd.NA, "NaT": pd.NaT}.__getitem__,
    "date": datetime.date.fromisoformat,
    "datetime": datetime.datetime.fromisoformat,
    "Timestamp": pd.Timestamp,
}
_FROM_ITEMS: dict[str, Callable[[Any], Any]] = {
    "tuple": tuple,
    "set": set,
    "frozenset": frozenset,
    "slice": lambda items: slice(*items),
    "range": lambda items: range(*items),
}
_FROM_FIELDS: dict[str, Callable[..., Any]] = {
    "DataFrame": tables.build_frame,
    "Series": tables.build_series,
    "Index": tables.build_index,
    "masked_array": np.ma.MaskedArray,
}


class Decoder:
    """Decodes the nodes of one archive.

    Attributes
    ----------
    layers : dict
        The layers that nodes can refer to, by index. Any other index gives None.
    objects : dict
        The shared objects that have been decoded, by index.
    """

    def __init__(self, reader: ArchiveReader) -> None:
        self._reader = reader
        self.layers: dict[int, Any] = {}
        self.objects: dict[int, Any] = {}

    def run_or_report(self, function: Callable[[], Any], subject: str) -> Any:
        """Return the result of `function`. If it fails, report `subject`, and return None."""
        try:
            return function()
        except DamagedProjectError:
            raise
        except _DECODING_ERRORS as error:
            reason = str(error) if isinstance(error, USER_ERRORS) else repr(error)
            self._reader.problems.append(f"{subject} was not opened. {reason}")
            return None

    def decode_entries(self, pairs: list[Node], owner: str) -> dict[Any, Any]:
        """Return the entries of `Encoder.encode_entries`, without those that cannot be read."""
        entries: dict[Any, Any] = {}
        for pair in pairs:
            self.run_or_report(
                lambda: entries.update([self.decode(pair)]),  # noqa: B023
                f"{pair[0]!r} of {owner}",
            )
        return entries

    def decode(self, node: Node) -> Any:
        """Return the value of `node`."""
        if isinstance(node, list):
            return list(map(self.decode, node))
        if not isinstance(node, dict):
            return node
        if (name := node["type"]) in _FROM_TEXT:
            return _FROM_TEXT[name](node["text"])
        if name in _FROM_ITEMS:
            return _FROM_ITEMS[name](self.decode(node["items"]))
        if name in _FROM_FIELDS:
            return _FROM_FIELDS[name](**self._decode_fields(node))
        match name:
            case "dict":
                pairs = [(key, self.decode(key), value) for key, value in node["items"]]
                # The entries of a layer that is absent are omitted.
                return {
                    key: self.decode(value)
                    for key_node, key, value in pairs
                    if key is not None or key_node is None
                }
            case "object":
                if (index := node["index"]) not in self.objects:
                    self.objects[index] = self.decode(self._reader.manifest["objects"][index])
                return self.objects[index]
            case "instance":
                return resolve_class(node["class"])(**self._decode_fields(node))
            case "function":
                return resolve_function(node["name"])
            case "scalar":
                return np.array(self.decode(node["value"])).astype(parse_dtype(node["dtype"]))[()]
            case "array":
                return self._decode_array(node)
            case "object_array":
                return np.fromiter(self.decode(node["items"]), object).reshape(node["shape"])
            case "path":
                return resolve_relative_path(node["text"], self._reader.directory)
            case "layer":
                return self.layers.get(node["index"])
            case "weak":
                target = self.decode(node["target"])
                return ref(set() if target is None else target)  # the set dies at once
            case "file":
                return _restore_file(self.decode(node["path"]), self.decode(node["content"]))
            case "model":
                return _load_model(self.decode(node["content"]))
            case "device":
                return _choose_device(node["text"])
        raise ValueError(f"The type {name!r} is not one that this release reads.")

    def _decode_fields(self, node: Node) -> dict[str, Any]:
        return {name: self.decode(part) for name, part in node["fields"].items()}

    def _decode_array(self, node: Node) -> Any:
        buffer, axes = self._reader.read_buffer(node["buffer"]), node["axes"]
        if not isinstance(buffer, np.ndarray):
            return buffer
        array = buffer.reshape(-1).view(parse_dtype(node["dtype"]))
        array = array.reshape([node["shape"][axis] for axis in axes]).transpose(
            np.argsort(axes).tolist()
        )
        array.flags.writeable = node["is_writable"] and buffer.flags.writeable
        return attach_calibration(array, self.decode(node["calibration"]))


def _restore_file(path: Path, content: Any) -> EmbeddedFile:
    """Return `path` if it still has `content`, otherwise a temporary copy of `content`."""
    content = content.tobytes()
    if path.is_file() and path.stat().st_size == len(content) and path.read_bytes() == content:
        return EmbeddedFile(path)
    directory = Path(get_temporary_directory().name, sha256(content).hexdigest()[:16])
    directory.mkdir(parents=True, exist_ok=True)
    copy_path = directory / (re.sub(r"[^\w .-]", "_", path.name).strip(". ") or "file")
    copy_path.write_bytes(content)
    return EmbeddedFile(copy_path)


def _load_model(content: Any) -> Any:
    from napari_aggregen.models.loading import load_model

    with TemporaryDirectory() as directory:
        (path := Path(directory, "model.safetensors")).write_bytes(content.tobytes())
        return load_model(path)


def _choose_device(device_type: str) -> Any:
    """Return the CPU, or for a result of a GPU the best device of this machine."""
    from napari_aggregen.models.devices import choose_device

    return choose_device("cpu" if device_type == "cpu" else "auto")
