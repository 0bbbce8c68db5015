"""The questions that a slice is made of: which part of what one run of a statement produced is wanted."""

import ast
from dataclasses import dataclass

from replaytrace.analysis.why.facts import Binding, Write
from replaytrace.analysis.why.result import Kind
from replaytrace.analysis.why.runs import Run

type Path = tuple[str, ...]
"""Selectors that lead to the wanted part of a value. Empty for all of it."""

IDENTITY = "is"
"""As the last selector: only which object it is matters, not what it holds."""

# How far each kind of dependence takes the reader from the question.
DATA, PASSING, ADDRESS, CONTROL = 1.0, 0.5, 3.0, 2.5
OTHER_ITEM = "it may be the call for another item"
MOST_RUNS = 24
"""How many runs of one statement are followed one by one. The rest are followed together, and less exactly."""


@dataclass(frozen=True)
class Demand:
    """Something that the slice must explain: what one run of a statement assigned, returned or decided."""

    run: Run
    kind: Kind
    name: str
    path: Path = ()
    binding: Binding | None = None
    """What was assigned, passed or returned. Without it or `write`, everything that the statement read is wanted."""
    write: Write | None = None
    target: ast.expr | None = None
    callee: int | None = None
    """For an argument, the step at which the call began; for a result, that at which it ended."""
    resolved: bool = False
    """The changes made to the object since have been found already."""
    wide: bool = False
    """It stands for many runs of the statement."""
    doubt: str = ""
    note: str = ""
    notable: bool = False
    """A change made through another name, which is the kind of thing a reader would not find alone."""
