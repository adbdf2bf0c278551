"""The public warnings and errors, and per-thread suppression of the warnings."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from napari_aggregen._core.defaults import REDUCED_PAPER_SETTINGS

USER_ERRORS = ValueError, TypeError, OSError, MemoryError, FloatingPointError
"""The exception types whose message is shown to the user without a traceback."""
_suppressed: ContextVar[list[UserWarning] | None] = ContextVar("suppressed", default=None)


class NearestShapeWarning(UserWarning):
    """Some rows' descriptors could not be met. They got the nearest shape; see `status`."""


class FusedStonesWarning(UserWarning):
    """One connected component covers a large fraction of a mask, so stones probably touch."""


class TargetNotMetWarning(UserWarning):
    """A pack missed its target fraction, grading or porosity. Its `report` has the deviation."""


class DeviceFallbackWarning(UserWarning):
    """`device="auto"` found a GPU that torch cannot use, and fell back to the CPU."""


class UncertainSegmentationWarning(UserWarning):
    """The network expects many errors in a scan's stones. `train_segmenter` can reduce them."""


class AmbiguousPoresWarning(UncertainSegmentationWarning):
    """The darkest bodies of a scan can be pores or stones. The argument `stones` decides."""


class OrientedStonesWarning(UserWarning):
    """The sections show a preferred orientation, so the unfolded shapes and sizes are biased."""


class LostPixelsWarning(UserWarning):
    """Pixels were lost because stones painted at their centroids overlap or leave the canvas."""


class IncompleteProjectWarning(UserWarning):
    """A part of a project was not saved or opened, or a scan that it refers to has changed."""


@contextmanager
def suppress_thread_warnings() -> Iterator[list[UserWarning]]:
    """Collect this package's warnings in the current thread, for callers that report them.

    `warnings.catch_warnings` would affect all threads.
    """
    suppressed: list[UserWarning] = []
    token = _suppressed.set(suppressed)
    try:
        yield suppressed
    finally:
        _suppressed.reset(token)


def emit_warning(message: str, category: type[UserWarning], stacklevel: int) -> None:
    """Call `warnings.warn`, unless inside `suppress_thread_warnings`."""
    if (suppressed := _suppressed.get()) is None:
        warnings.warn(message, category, stacklevel=stacklevel + 1)
    else:
        suppressed.append(category(message))


class LongRunError(ValueError):
    """Training would take days on this CPU, and was not started."""

    def __init__(self, days: float) -> None:
        super().__init__(days)
        self.summary = f"Training this network would take about {days:,.0f} day(s) on this CPU."

    def __str__(self) -> str:
        settings = ", ".join(f"{name}={value}" for name, value in REDUCED_PAPER_SETTINGS.items())
        return (
            f"{self.summary} Use a GPU or the reduced size ({settings}), or pass allow_days=True."
        )


class GreyImageError(ValueError):
    """A grey image was passed where labels or a mask are required."""


class OtherStudyError(FileExistsError):
    """An output directory holds results that a parameter study would replace."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause)
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.cause} Choose another directory, or pass overwrite=True."


class ConvergenceError(ValueError):
    """A simulation did not reach its tolerance, so it returns no result."""
