"""The Correct widget: tools that fix a segmentation on the canvas."""
