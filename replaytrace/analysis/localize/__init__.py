"""Which line is at fault: the slice, the contrast between passing and failing runs, and experiments."""

from replaytrace.analysis.localize.result import Evidence, Localization, Suspect
from replaytrace.analysis.localize.search import localize

__all__ = ["Evidence", "Localization", "Suspect", "localize"]
