"""Aligning two runs, and saying where they part."""
