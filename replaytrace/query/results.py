"""The types of the answers that a Session gives, and the functions that put them into words.

Importing this module loads every analysis, so a command that must start quickly imports it for type checking only.
"""

from replaytrace.analysis.check.result import Checked
from replaytrace.analysis.diff.result import Diff, Divergence, Side
from replaytrace.analysis.export.result import Exported
from replaytrace.analysis.flaky.result import Flaky
from replaytrace.analysis.localize.result import Localization, Suspect
from replaytrace.analysis.minimize.result import Minimized
from replaytrace.analysis.timeline import Event, Timeline, details, side_by_side
from replaytrace.analysis.why.result import Explanation, Link
from replaytrace.engine.checks import UNCHECKED
from replaytrace.engine.heap import Heap
from replaytrace.engine.replay import Replayed
from replaytrace.engine.results import Doubt, Evaluated, Forked, Page, Trial, Trials
from replaytrace.log.model import (
    Block,
    Call,
    Change,
    Children,
    Code,
    Failure,
    Frame,
    Input,
    Location,
    Moment,
    Output,
    Raised,
    State,
    Step,
    TestRun,
    Value,
)
from replaytrace.log.text import excerpts
from replaytrace.log.trace import Trace
from replaytrace.query.views import View
from replaytrace.store.catalog import Entry, Group, Summary
from replaytrace.store.query import Rows

__all__ = [
    "UNCHECKED",
    "Block",
    "Call",
    "Change",
    "Checked",
    "Children",
    "Code",
    "Diff",
    "Divergence",
    "Doubt",
    "Entry",
    "Evaluated",
    "Event",
    "Explanation",
    "Exported",
    "Failure",
    "Flaky",
    "Forked",
    "Frame",
    "Group",
    "Heap",
    "Input",
    "Link",
    "Localization",
    "Location",
    "Minimized",
    "Moment",
    "Output",
    "Page",
    "Raised",
    "Replayed",
    "Rows",
    "Side",
    "State",
    "Step",
    "Summary",
    "Suspect",
    "TestRun",
    "Timeline",
    "Trace",
    "Trial",
    "Trials",
    "Value",
    "View",
    "details",
    "excerpts",
    "side_by_side",
]
