"""Exports a recording in the formats that other tools read."""
