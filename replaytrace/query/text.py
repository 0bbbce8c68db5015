"""Helpers that make a program's text safe and short enough for a front end to show."""

from replaytrace.log.text import count, encodable, printable, short_path, shorten, size_text

__all__ = ["count", "encodable", "printable", "short_path", "shorten", "size_text"]
