"""Segments a scan that is larger than memory, block by block, with the same result."""
