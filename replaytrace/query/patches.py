"""Reading and applying the diffs that a model writes, with the same code as `fork --patch`."""

from replaytrace.engine.unified_diff import Hunk, apply_hunks, decode, parse_leniently

__all__ = ["Hunk", "apply_hunks", "decode", "parse_leniently"]
