"""Calls of the public functions, which a widget can both run and format as console code."""

from dataclasses import dataclass
from inspect import signature
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np

import napari_aggregen as ag
from napari_aggregen._core.progress import Progress
from napari_aggregen._core.scan import Scan

CALL_KEY = "call"
"""The key, in a result layer's `metadata`, of the console code that reproduces the layer."""


@dataclass(frozen=True, eq=False)
class BoundValue:
    """An already computed `value`, and the console `code` that evaluates to it."""

    value: Any
    code: str

    def __str__(self) -> str:
        return self.code

    def run(self, progress: Progress) -> Any:
        """Return the value."""
        return self.value


VIEWER = BoundValue(None, "viewer")


class Call:
    """A deferred call. `run` evaluates it, and `str` gives its console code.

    Parameters
    ----------
    name : str
        The name of a public function, such as "measure" or "Mesostructure.from_labels". With
        `owner`, the name of a method.
    *arguments, **options
        The call's arguments. A `Call` or `BoundValue` among them is evaluated first.
    owner : Call or BoundValue, optional
        The object whose method is called.
    """

    def __init__(
        self,
        name: str,
        /,
        *arguments: Any,
        owner: "Call | BoundValue | None" = None,
        **options: Any,
    ) -> None:
        self._name, self._arguments, self._options = name, arguments, options
        self._owner = owner

    def __str__(self) -> str:
        keywords = (f"{name}={_format_value(value)}" for name, value in self._options.items())
        arguments = ", ".join([*map(_format_value, self._arguments), *keywords])
        return f"{self._owner or 'ag'}.{self._name}({arguments})"

    def chain_method(self, name: str, /, *arguments: Any, **options: Any) -> "Call":
        """Return the call of the method `name` on this call's result."""
        return Call(name, *arguments, owner=self, **options)

    def run(self, progress: Progress, **extra_options: Any) -> Any:
        """Return the call's result.

        Parameters
        ----------
        progress : bool or callable
            Passed to each function, nested ones included, that has this parameter.
        **extra_options
            Passed to the outermost function and absent from the console code, such as callbacks.
        """
        function = attrgetter(self._name)(_evaluate(self._owner, progress) if self._owner else ag)
        arguments, options = self.evaluate_arguments(progress)
        if "progress" in signature(function).parameters:
            options["progress"] = progress
        return function(*arguments, **options, **extra_options)

    def evaluate_arguments(self, progress: Progress) -> tuple[list[Any], dict[str, Any]]:
        """Return the values of the positional and the keyword arguments."""
        options = {name: _evaluate(option, progress) for name, option in self._options.items()}
        return [_evaluate(argument, progress) for argument in self._arguments], options


def _evaluate(argument: Any, progress: Progress) -> Any:
    return argument.run(progress) if isinstance(argument, Call | BoundValue) else argument


def format_script(*lines: object) -> str:
    """Return `lines` with the imports that they need, ready for napari's console."""
    code = "\n".join(map(str, lines))
    return "import napari_aggregen as ag\n" + "import pandas as pd\n" * ("pd." in code) + code


def bind_scan(scan: Scan) -> BoundValue:
    """Return a layer's scan, with console code that evaluates to its pixels."""
    view = scan.placement.layer
    code = f"viewer.layers[{view.name!r}]"
    if view.axes != list(range(len(view.index))):
        index = ", ".join(":" if step is None else str(step) for step in view.index)
        order = np.argsort(np.argsort(view.axes)).tolist()
        code += f".data{'[0]' * view.is_multiscale}[{index}]"
        code += f".transpose({order})" * (order != sorted(order))
    return BoundValue(scan, code)


def build_scan_call(name: str, scan: Scan, /, **options: Any) -> Call:
    """Return the call of the function `name` on a layer's scan, with its spacing and unit."""
    if scan.grid.is_calibrated:
        spacing = tuple(size for size in scan.spacing if size > 0)
        options = {"spacing": spacing, "unit": scan.unit} | options
    return Call(name, bind_scan(scan), **options)


def _format_value(value: Any) -> str:
    if isinstance(value, Call | BoundValue):
        return str(value)
    if isinstance(value, dict):
        items = (f"{key!r}: {_format_value(item)}" for key, item in value.items())
        return "{" + ", ".join(items) + "}"
    if isinstance(value, np.generic):
        return repr(value.item())
    return repr(str(value) if isinstance(value, Path) else value)
