"""Descriptions of actions, which inspect or change a rerun. `module` names the one of `runtime/actions` that acts.

A fork keeps its `Change`s in meta.json, so those are part of the recording format. The others are never stored.
"""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any, Literal, TypedDict

    from replaytrace.wire.chance import Chance
    from replaytrace.wire.flaky import Observe, Reorder

    type Action = (
        Change
        | Chance
        | Heap
        | Look
        | Copies
        | FailureSites
        | Serve
        | Trials
        | Ancestor
        | RecordedClock
        | Answers
        | Follow
        | Observe
        | Reorder
    )

    class Target(TypedDict):
        """What `--set` assigns to. `must_exist` marks an attribute that no recorded source mentions."""

        text: str
        must_exist: bool
        owner: str | None  # whose attribute or item it is; "" for a variable; None if evaluating that would run a call

    class Change(TypedDict, total=False):
        """One change of a fork. Its kind decides which of the later fields it has."""

        module: Literal["change"]
        kind: Literal["set", "flip", "call", "entry", "input", "schedule"]
        number: int  # absent if the change is inherited from the fork that is being run again
        change: dict[str, Any]  # the change as the user gave it; the runtime does not read this
        step: int | None  # None is the start of the run
        offset: int | None  # None is the start of the step
        expression: str  # set, call, entry, input
        targets: list[Target]  # set
        unpack: bool  # set
        file: str  # flip, entry
        line: int  # flip
        loop: bool  # flip
        start: int  # flip: the offset at which the condition begins
        lines: Sequence[int]  # flip, call: the statement's first and last
        span: Sequence[int]  # flip, call: the expression's first line and column, then its last
        raises: bool  # call, entry
        function: str  # entry
        name: str | None  # call: of the function. input: of the input
        id: int  # input
        content: bytes  # input: the new content, in place of an expression
        report_old: bool  # input: report the recorded content
        seed: int  # schedule

    class Expression(TypedDict):
        """An expression, with the names and attribute paths that it uses. `reads` is None if it may have effects."""

        text: str
        reads: list[Sequence[str]] | None
        calls: list[str]

    class Look(TypedDict, total=False):
        """Report every frame's variables at these moments, or the value of `expression` if there is one."""

        module: Literal["look"]
        steps: list[int]
        offsets: list[int | None]
        after: bool  # look as the step's frame raises or returns
        limit: int  # on answers
        brief: bool  # report short text alone, and no globals
        expression: Expression
        condition: Expression | None
        frame: int
        seconds: float
        pages: Sequence[int]  # how many children to report at each depth
        start: int  # the first child to report

    class Heap(TypedDict):
        """Report the objects that are alive at a moment. Each moment is a step and an offset."""

        module: Literal["heap"]
        at: tuple[int, int | None]
        after: bool  # count as the step's frame raises or returns
        since: tuple[int, int | None] | None
        limit: int  # on types
        seconds: float

    class HeapSite(TypedDict):
        """A line that made live objects."""

        file: str
        line: int
        count: int

    class HeapType(TypedDict):
        """The live objects of one type. `engine.heap.LiveType` explains the fields."""

        type: str
        count: int
        bytes: int
        growth: int | None
        bytes_growth: int | None
        kept_by: str
        sites: list[HeapSite]

    class HeapReport(TypedDict):
        """What the `heap` action reports."""

        types: list[HeapType]
        count: int
        bytes: int

    class Copies(TypedDict):
        """Report whole copies of arguments, given as a call id and names for each call, in order."""

        module: Literal["copies"]
        calls: Sequence[tuple[int, tuple[str, ...]]]
        results: bool
        after: bool  # copy the arguments again as the call returns

    class Site(TypedDict):
        """Lines that a fork must get through `times` times. With `beyond`, any later line of the function counts."""

        file: str
        function: str
        first: int
        last: int
        beyond: bool
        times: int

    class FailureSites(TypedDict):
        """From `step` on, report the index of each site that the fork gets through."""

        module: Literal["failure_site"]
        step: int | None
        sites: list[Site | None]  # None holds the place of one that another action watches

    class Serve(TypedDict):
        """Park checkpoints for the replay server in the folder `home`. See wire/checkpoints.py."""

        module: Literal["serve"]
        home: str
        steps: list[int] | None  # where to park; or else by processor time, which is read `every` so many steps
        every: int

    class Unit(TypedDict, total=False):
        """An outermost function: a range of a file's text, which compiles alone after `header`."""

        file: int
        header: str
        start: int
        end: int

    class Edit(TypedDict):
        """Replace a range of a file's text, which adds `added` lines after `line`. `unit` is the function to swap."""

        file: int
        unit: int | None
        start: int
        end: int
        text: str
        line: int
        added: int

    class Trial(TypedDict, total=False):
        """An edit to try, or None for the control, and the indexes of the tests to run with it."""

        edit: Edit | None
        failing: list[int]
        passing: list[int]

    class Trials(TypedDict, total=False):
        """Try edits of the source, each in a copy of the replay made `at` the start, the first test or a moment."""

        module: Literal["trials"]
        at: str | tuple[int, int | None]  # "start", "tests", or a step and an offset
        trials: list[Trial]
        files: list[tuple[str, str, str]]  # path, text, encoding
        units: list[Unit]
        tests: list[tuple[str | None, int]] | None  # ids and limits on steps; None runs the program to its end
        check: tuple[str, int]  # the file and line that failed
        steps: int
        workers: int
        seconds: float
        control_seconds: float
        usual_seconds: float
        spare_seconds: float

    class Ancestor(TypedDict):
        """Make a fork's changes in `process`, which is replayed only to reach its `os.fork` child."""

        module: Literal["ancestor"]
        process: str
        actions: list[Change]

    class Follow(TypedDict):
        """Check the variables with these names after every step."""

        module: Literal["follow"]
        names: list[str]

    class Answers(TypedDict):
        """Give a fork what its children answered in their own forks."""

        module: Literal["answers"]
        reads: dict[int, bytes]  # the new result of each read from a pipe, by the id of its input

    class RecordedClock(TypedDict):
        """Give a fork all its parent's clock readings, in order."""

        module: Literal["recorded_clock"]
