"""What a front end needs to write a file of its own as `export` does: never half of one, and never over another."""

from replaytrace.analysis.export.files import claim, write_text
from replaytrace.analysis.export.result import FORMATS, SUFFIXES, Exported, format_of

__all__ = ["FORMATS", "SUFFIXES", "Exported", "claim", "format_of", "write_text"]
