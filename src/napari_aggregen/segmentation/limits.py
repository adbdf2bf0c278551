"""The size limits of segmentation in memory."""

from math import prod

MAX_PIXELS = 2**29
MAX_STACK_PIXELS = 2**30


def validate_image_size(shape: tuple[int, ...], per_slice: bool) -> None:
    """Raise a ValueError if `shape` exceeds the limits. Call it before the pixels are read."""
    image_shape = shape[per_slice:]
    padded_size = prod(side + 2 for side in image_shape)  # the watershed's indices are int32
    if prod(image_shape) > MAX_PIXELS or padded_size >= 2**31 or prod(shape) > MAX_STACK_PIXELS:
        raise ValueError(
            f"An image of shape {shape} exceeds the limit of {MAX_PIXELS:,} pixels for "
            f"separating, or {MAX_STACK_PIXELS:,} with per_slice=True. Crop it, select a range of "
            "slices, or downsample it. segment_scan(scan, output='result.zarr') segments a "
            "greyscale scan of any size, block by block."
        )
