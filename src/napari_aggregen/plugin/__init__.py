"""The napari side: the only code that imports napari, magicgui or Qt."""
