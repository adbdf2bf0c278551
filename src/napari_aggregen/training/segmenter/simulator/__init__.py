"""Simulated scans with exact labels."""
