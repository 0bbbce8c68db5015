"""Where a value came from: a dynamic backward slice, read from the log and the recorded sources."""

from replaytrace.analysis.why.explain import why
from replaytrace.analysis.why.result import Explanation, Link

__all__ = ["Explanation", "Link", "why"]
