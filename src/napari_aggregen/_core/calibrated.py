"""An ndarray subclass that carries its calibration."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_aggregen._core.grid import Grid
from napari_aggregen._core.outside import OutsideMask
from napari_aggregen._core.placement import LayerView, SliceGaps


@dataclass(frozen=True)
class Calibration:
    """The metadata of an image: its pixel size, source layer, missing slices and specimen."""

    grid: Grid
    layer: LayerView | None = None
    gaps: SliceGaps | None = None
    outside: OutsideMask | None = field(default=None, compare=False)
    """The pixels outside the specimen, in the shape of the image. Copies of the image share it."""

    @property
    def has_geometry(self) -> bool:
        """Whether the pixel size or the slice indices differ from those of a plain array."""
        return self.grid.is_calibrated or self.gaps is not None


class CalibratedArray(np.ndarray[Any, Any]):
    """A NumPy array with a pixel size and a specimen's extent, which this package's functions read.

    Copies, casts and elementwise operations keep both. Slicing and transposing apply to both. Any
    other operation drops them.
    """

    _attached: tuple[tuple[int, ...], Calibration] | None = None

    @property
    def grid(self) -> Grid | None:
        """The spacing and unit, or None if an operation has dropped them."""
        calibration = get_calibration(self)
        return calibration.grid if calibration else None

    def copy(self, *args: Any, **kwargs: Any) -> Any:
        """Return a copy with the same calibration."""
        return attach_calibration(np.asarray(self).copy(*args, **kwargs), get_calibration(self))

    def astype(self, *args: Any, **kwargs: Any) -> Any:
        """Return the array in another dtype, with the same calibration."""
        return attach_calibration(np.asarray(self).astype(*args, **kwargs), get_calibration(self))

    def transpose(self, *axes: Any) -> Any:
        """Return a view with its axes and their sizes permuted."""
        # Axis i of the empty array has length i, so the transposed shape is the permutation.
        order = np.empty(range(self.ndim)).transpose(*axes).shape
        return self._select_view(
            lambda array: array.transpose(order), dict.fromkeys(order, slice(None))
        )

    @property
    def T(self) -> Any:  # noqa: N802
        """A view with its axes and their sizes reversed."""
        return self.transpose()

    def __getitem__(self, key: Any) -> Any:
        indices = list(key) if isinstance(key, tuple) else [key]
        if not all(map(_is_basic_index, indices)):
            return np.asarray(self)[key]
        ellipsis_index = indices.index(...) if ... in indices else len(indices)
        indices[ellipsis_index : ellipsis_index + 1] = [slice(None)] * (
            self.ndim - len(indices) + (... in indices)
        )
        slices = {axis: index for axis, index in enumerate(indices) if isinstance(index, slice)}
        return self._select_view(lambda array: array[key], slices)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        def to_base_array(value: Any) -> Any:
            if isinstance(value, tuple):
                return tuple(map(to_base_array, value))
            return np.asarray(value) if isinstance(value, CalibratedArray) else value

        options = {name: to_base_array(value) for name, value in kwargs.items()}
        result = getattr(ufunc, method)(*to_base_array(inputs), **options)
        if ufunc.nout == 1 and "out" in kwargs:
            return kwargs["out"][0]
        is_elementwise = method == "__call__" and ufunc.nout == 1 and ufunc.signature is None
        if is_elementwise and isinstance(result, np.ndarray):
            return attach_calibration(result, _merge_calibrations(inputs, result.shape))
        return result

    def __reduce_ex__(self, protocol: Any) -> Any:
        return attach_calibration, (np.asarray(self), get_calibration(self))

    def __copy__(self) -> Any:
        return self.copy(order="K")

    def __deepcopy__(self, memo: Any) -> Any:
        return self.copy(order="K")

    def _select_view(self, select: Callable[[Any], Any], slices: dict[int, slice]) -> Any:
        """Return `select(self)`. `slices` maps the source axis of each of its axes to its slice."""
        view, calibration = select(np.asarray(self)), get_calibration(self)
        if calibration is None or len(slices) < 2:
            return view
        grid, gaps = calibration.grid, calibration.gaps
        outside = calibration.outside and calibration.outside.map_sources(select)
        if not calibration.has_geometry:
            return attach_calibration(view, Calibration(Grid((1,) * view.ndim), outside=outside))
        sizes = [grid.spacing[axis] * abs(index.step or 1) for axis, index in slices.items()]
        if gaps and 0 in slices and next(iter(slices.items())) != (0, slice(None)):
            sizes[list(slices).index(0)], gaps = np.nan, None
        if np.isnan(sizes[-2:]).any():
            return view
        resampled = replace(grid, spacing=tuple(sizes))
        gaps = gaps if 0 in slices else None
        return attach_calibration(view, Calibration(resampled, gaps=gaps, outside=outside))


def attach_calibration(
    array: NDArray[Any], calibration: Calibration | None, outside: NDArray[np.bool_] | None = None
) -> Any:
    """Return a view of `array` with `calibration`, or `array` if there is nothing to attach.

    `outside` is True outside the specimen, in the shape of `array`. It is not copied.
    """
    if calibration is None:
        return array
    if outside is not None and outside.any():
        assert outside.shape == array.shape
        calibration = replace(calibration, outside=OutsideMask((outside,)))
    if not calibration.has_geometry and calibration.outside is None:
        return array
    view = array.view(CalibratedArray)
    view._attached = array.shape, calibration
    return view


def get_calibration(array: Any) -> Calibration | None:
    """Return the attached calibration, or None if there is none or `array.shape` has changed."""
    attached = array._attached if isinstance(array, CalibratedArray) else None
    return attached[1] if attached and attached[0] == array.shape else None


def _merge_calibrations(operands: tuple[Any, ...], shape: tuple[int, ...]) -> Calibration | None:
    """Return the calibration of an elementwise result of `shape`; None if the grids conflict."""
    arrays = [operand for operand in operands if isinstance(operand, CalibratedArray)]
    calibrations = [each for array in arrays if (each := get_calibration(array))]
    grids = {each.grid for each in calibrations if each.has_geometry}
    candidates = [
        each for array in arrays if array.shape == shape and (each := get_calibration(array))
    ]
    if len(grids) > 1 or not candidates:
        return None
    outside = next((each.outside for each in candidates if each.outside is not None), None)
    return replace(max(candidates, key=lambda each: each.has_geometry), outside=outside)


def _is_basic_index(index: Any) -> bool:
    return index is ... or (isinstance(index, slice | Integral) and not isinstance(index, bool))
