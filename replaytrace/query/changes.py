"""The changes that `Session.fork` and `Session.sweep` can make, and how to build them from options."""

from replaytrace.engine.changes import (
    MAX_SWEEP,
    Edited,
    EditInput,
    Flip,
    ForkChange,
    Patch,
    Raise,
    Return,
    Schedule,
    Set,
    When,
    alternatives,
    from_options,
    options,
)

__all__ = [
    "MAX_SWEEP",
    "EditInput",
    "Edited",
    "Flip",
    "ForkChange",
    "Patch",
    "Raise",
    "Return",
    "Schedule",
    "Set",
    "When",
    "alternatives",
    "from_options",
    "options",
]
