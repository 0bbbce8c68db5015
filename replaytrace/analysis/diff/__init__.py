"""Aligning two runs, and saying where they part."""

from replaytrace.analysis.diff.compare import diff, with_first_divergence
from replaytrace.analysis.diff.result import Diff, Divergence, Matching, Side

__all__ = ["Diff", "Divergence", "Matching", "Side", "diff", "with_first_divergence"]
