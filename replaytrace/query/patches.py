"""Reading and applying the diffs and the code that a model writes, with the same code as `fork --patch`."""

from replaytrace.engine.syntax import parse, parse_or_empty
from replaytrace.engine.unified_diff import Hunk, apply_hunks, decode, parse_leniently

__all__ = ["Hunk", "apply_hunks", "decode", "parse", "parse_leniently", "parse_or_empty"]
