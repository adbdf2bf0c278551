"""Manual corrections of a label image. Each returns the changed pixels, and modifies nothing."""
