"""Saving and opening projects. Only `controls.py` needs Qt."""
