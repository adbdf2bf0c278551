"""Segmentation of greyscale scans by a network."""
