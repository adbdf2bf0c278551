"""Measure, edit and generate concrete aggregates from their moments."""

import lazy_loader

# The names in __init__.pyi load on first use, which keeps torch and numba out of napari's start.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
