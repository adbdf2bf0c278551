"""Readers and writers of images, tables, sieve sheets and mesostructures."""
