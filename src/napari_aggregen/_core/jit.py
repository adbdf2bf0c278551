"""The numba decorator that all kernels use."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from numba import njit


def compile_kernel(
    *, allocates: bool = True, **options: Any
) -> Callable[[Callable[..., Any]], Any]:
    """Return a decorator like `numba.njit(**options)` that releases the GIL and caches on disk.

    Kernels are serial, because numba's own threads can abort napari. Without a writable cache
    directory, each process compiles them again. A kernel that creates no array or list and
    returns none should pass `allocates=False`: without reference counts, it compiles faster.
    """
    options = {"nogil": True, "_nrt": allocates, "no_cfunc_wrapper": True, **options}

    def decorate(function: Callable[..., Any]) -> Any:
        try:
            kernel = njit(cache=True, **options)(function)
        except RuntimeError:  # numba found no cache directory
            return njit(**options)(function)
        with suppress(AttributeError):  # private to numba, and absent with NUMBA_DISABLE_JIT
            kernel._cache._cache_file = _VerifiedCacheFile(kernel._cache._cache_file)
        return kernel

    return decorate


class _VerifiedCacheFile:
    """Stores each cache entry with its key and source stamp, and ignores it if they differ.

    numba writes a kernel's index, and then its numbered data file, without a lock. After two
    processes saved different signatures at once, or one was killed between the two writes, the
    index would name the machine code of another signature or of an older source.
    """

    def __init__(self, cache_file: Any) -> None:
        self._cache_file, self._source_stamp = cache_file, cache_file._source_stamp
        self.flush = cache_file.flush

    def save(self, key: Any, data: Any) -> None:
        self._cache_file.save(key, ((key, self._source_stamp), data))

    def load(self, key: Any) -> Any:
        entry = self._cache_file.load(key)
        return entry[1] if entry and entry[0] == (key, self._source_stamp) else None
