"""What a fork must be seen to do before its failure counts as fixed.

A run that exits with 0 may only have gone around the trouble. So the statement that failed is looked up in the
source, and an action reports whether the fork got through it.
"""

from __future__ import annotations

import ast
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

from replaytrace.engine import syntax
from replaytrace.engine.anchors import runs_of
from replaytrace.engine.edits import FileEdit
from replaytrace.log.model import Frame, Moment

if TYPE_CHECKING:
    from replaytrace.log.trace import Trace
    from replaytrace.wire.actions import Change, FailureSites

UNCHECKED = "No assertion follows, so this does not show that the result is right."
MAX_FAILURES = 25
_EXITS = {"exit", "_exit", "quit", "abort", "fail"}


class Place(NamedTuple):
    """One frame of a failure's stack, and its place in the source."""

    frame: Frame
    scope: ast.AST
    """The function, class or module that it runs."""
    statements: list[ast.stmt]
    """Those that hold its line, outermost first."""


@dataclass(frozen=True)
class Site:
    """Lines of a function that a fork must get through `times` times."""

    file: str
    function: str
    first: int
    last: int
    beyond: bool = False
    """Met by running any later line of the function, or returning from these; otherwise by finishing these."""
    times: int = 1


@dataclass(frozen=True)
class Check:
    """A failure-site check: one place where the parent failed, and what shows that a fork got through it."""

    where: str
    sites: tuple[Site, ...]
    """Any one of them will do."""
    step: int
    """Where the parent failed it."""
    asserts: bool = False
    hits: tuple[int, ...] = ()
    """The steps at which the parent ran an assertion that a fork has to run as often."""
    guard: Site | None = None
    """The `if` that led to the raise. Flipping it skips the check, as flipping an assertion does."""
    exits: tuple[Site, ...] = ()
    """The branches that can leave a loop which the failure lay in. Flipping one skips the round that failed."""
    broken: str | None = None
    """Why the changes alone rule it out."""


def find_checks(trace: Trace) -> list[Check]:
    """Return a check for each statement at which the recorded run failed."""
    checks: dict[tuple[Site, ...], Check] = {}
    for step, kind, frames in failure_stacks(trace):
        exits = tuple(_exits(frames))
        checks.update((each.sites, replace(each, exits=exits)) for each in _checks(trace, frames, step, kind))
    return list(checks.values())


def failure_stacks(trace: Trace) -> Iterator[tuple[int, str, list[Place]]]:
    """Yield the step, the exception's type and the stack of each failure of the recorded run."""
    for step, kind, start in islice(_failures(trace), MAX_FAILURES):
        if 0 <= step < trace.steps:
            yield step, kind, _frames(trace, step, start)


def checks_results(trace: Trace) -> bool:
    """Whether a failed script could notice a wrong result: it failed a check, or an assertion lay ahead.

    If not, a change that lets it end well has only kept it from crashing.
    """
    if any(check.asserts or check.sites == (check.guard,) for check in find_checks(trace)):
        return True
    step = next((step for step, _, _ in _failures(trace)), trace.steps - 1)
    frames = _frames(trace, step, 0) if 0 <= step < trace.steps else []
    return any(_asserts_from(scope, statements[-1].lineno) for _, scope, statements in frames)


def avoidance(parent: Trace, fork: Trace) -> str | None:
    """Return a warning if a fork with the same sources ran the line that raised less often than its parent had."""
    failure = parent.failure
    if failure and failure.step is not None and not fork.lacks_steps and (frames := _frames(parent, failure.step, 0)):
        frame = frames[-1].frame
        before = _count_hits(parent, frame, failure.step)
        if (after := _count_hits(fork, frame, fork.steps - 1)) < before:
            where = f"{parent.short(frame.file)}:{frame.line}"
            return (
                f"It avoids the case that failed: that was hit {before:,} of {where}, which now has {after or 'none'}."
            )
    return None


def adapt(
    trace: Trace, checks: list[Check], sources: Mapping[str, bytes], actions: list[Change], since: int | None
) -> list[Check]:
    """Adjust the checks for a fork with these changes, the first of which is made at step `since`."""
    files = {site.file for check in checks for site in check.sites} & sources.keys()
    edits = {file: FileEdit(trace.source(file), sources[file]) for file in files}
    flips = {(action["file"], action["line"]) for action in actions if action.get("kind") == "flip"}
    stubs = [each for each in actions if each.get("kind") == "call" and (each.get("name") or "").startswith("assert")]
    adapted = []
    for check in checks:
        times = max(1, len(check.hits) - bisect_left(check.hits, since or 0))
        broken = None
        if (guard := check.guard) and any((guard.file, line) in flips for line in range(guard.first, guard.last + 1)):
            broken = f"the failing check at {trace.short(guard.file)}:{guard.first} was itself flipped"
        for way in check.exits:
            if any((way.file, line) in flips for line in range(way.first, way.last + 1)):
                broken = f"the flip at {trace.short(way.file)}:{way.first} leaves the loop that the run had failed in"
        sites = []
        for site in check.sites:
            lines = range(site.first, site.last + 1)
            moved: tuple[int, int] | None = (site.first, site.last)
            if edit := edits.get(site.file):
                moved = edit.lines.span(site.first, site.last)
                if check.asserts and (same := edit.counterpart(syntax.enclosing(edit.old, site.first)[-1])):
                    moved = syntax.header(same)
                elif check.asserts:
                    broken = f"the patch {'edits' if moved else 'removes'} the failing check at {check.where}"
                elif moved is None and site.beyond:  # The crashing statement is gone; what followed must run.
                    before = next(filter(None, map(edit.lines.kept, range(site.first, 0, -1))), 1)
                    moved = (before, before)
            if moved:
                sites.append(replace(site, first=moved[0], last=moved[1], times=times))
            if check.asserts and any((site.file, line) in flips for line in range(lines.start, lines.stop)):
                broken = f"the failing check at {check.where} was itself flipped"
            if check.asserts and any(stub["lines"][0] in lines for stub in stubs):
                broken = f"the failing check at {check.where} was itself replaced"
        adapted.append(replace(check, sites=tuple(sites), broken=broken))
    return adapted


def failure_site_action(checks: list[Check], since: int | None) -> list[FailureSites]:
    """Build the action that reports which sites a fork gets through. The list is empty without sites."""
    sites: list[Any] = [vars(site) for check in checks for site in check.sites]
    return [{"module": "failure_site", "step": since, "sites": sites}] if sites else []


def unmet(checks: list[Check], reports: list[Any]) -> str | None:
    """Say which check keeps the fork from being called fixed, or return None if it met them all."""
    seen = {report["reached"] for report in reports if isinstance(report, dict) and "reached" in report}
    number = 0
    for check in checks:
        numbers = range(number, number + len(check.sites))
        number = numbers.stop
        if check.broken:
            return check.broken
        if seen.isdisjoint(numbers):
            often = " as often as before" if any(site.times > 1 for site in check.sites) else ""
            return f"it did not get through {check.where}{often}, where the run had failed"
    return None


def _failures(trace: Trace) -> Iterator[tuple[int, str, int]]:
    """The step and the type of each, and the step at which its test began, or 0."""
    failed = [test for test in trace.tests if test.outcome == "failed" and test.step is not None]
    if failed:
        yield from ((test.step, test.type or "", test.first_step) for test in failed if test.step is not None)
    elif trace.failure and trace.failure.step is not None:
        others = (each for each in trace.uncaught if each != trace.failure and not trace.failure.request)
        failures = (trace.failure, *others)
        yield from ((each.step, each.type, each.first_step or 0) for each in failures if each.step is not None)
    elif trace.exit_code and trace.exit_code > 0 and not trace.meta.get("timed_out"):
        # The program reported its own failure, as unittest does, or called sys.exit.
        last = list(islice(trace.exceptions(max(0, trace.steps - 1_000_000), backwards=True), 200))
        for kind in ("AssertionError", "SystemExit"):
            yield from islice(((raised.step, kind, 0) for raised in last if raised.type == kind), 1)


def _frames(trace: Trace, step: int, start: int) -> list[Place]:
    stack = trace.state(Moment(step, None, after=True)).stack
    places = []
    # What launched a test, such as `unittest.main()`, is no part of it and may end by exiting.
    for frame in [frame for frame in stack if frame.call_id >= start] or stack:
        module = syntax.module(trace, frame.file)
        statements = syntax.enclosing(module, frame.line)
        if statements and not frame.function.endswith(("<lambda>", "<genexpr>")):
            places.append(Place(frame, _inside(statements)[0] or module, statements))
    return places


def _exits(frames: list[Place]) -> Iterator[Site]:
    """Those of the loops that no assertion follows. Where one does, it judges what leaving early has led to."""
    for frame, scope, statements in frames:
        for loop in _inside(statements)[1]:
            if isinstance(loop, syntax.LOOPS) and not _asserts_from(scope, (loop.end_lineno or loop.lineno) + 1):
                tests = (node for node in syntax.own_nodes(loop) if isinstance(node, ast.If) and _leaves(node))
                yield from (Site(frame.file, frame.function, *syntax.header(each)) for each in (loop, *tests))
        if _asserts_from(scope, statements[-1].lineno):
            return


def _leaves(test: ast.If) -> bool:
    return any(isinstance(node, ast.Break | ast.Return) for node in (*test.body, *test.orelse))


def _asserts_from(scope: ast.AST, line: int) -> bool:
    return any(
        (isinstance(node, ast.Assert) or (isinstance(node, ast.Call) and syntax.call_name(node).startswith("assert")))
        and (node.end_lineno or node.lineno) >= line
        for node in syntax.own_nodes(scope)
    )


def _checks(trace: Trace, frames: list[Place], step: int, kind: str) -> Iterator[Check]:
    if not frames:
        return
    # The driver is the frame that holds the plot: the test, `main`, or the script itself.
    driver = 1 if len(frames) > 1 and _launches(frames[0], frames[1]) else 0
    frame, _, statements = frames[-1]
    function, body = _inside(statements)
    where = f"{trace.short(frame.file)}:{frame.line}"
    is_driver = driver == len(frames) - 1
    guard = None
    if body and gives_up(body[-1]):
        tests = (each for each in reversed(body) if isinstance(each, ast.If))
        guard = next((Site(frame.file, frame.function, *syntax.header(test)) for test in tests), None)
        # A function that raises when it has no result to give is not a check, and may be replaced or avoided.
        if guard and (is_driver or kind == "AssertionError" or not _returns_value(function)):
            yield Check(where, (guard,), step, guard=guard)
    elif body and kind == "AssertionError":
        first, last = syntax.header(body[-1])
        repeats = any(isinstance(node, ast.comprehension) for node in ast.walk(body[-1]))
        # An assertion inside a computation may rightly run less often once that is mended; one in a checker may not.
        counted = first == last and not repeats and (is_driver or not _returns_value(function))
        hits = _hits(trace, frame, step) if counted else ()
        yield Check(where, (Site(frame.file, frame.function, first, last),), step, True, hits)
    frame, _, statements = frames[driver]
    body = _inside(statements)[1]
    if body and kind != "SystemExit" and not (trace.step(step).thread and only_gives_up(frames[0])):
        whole = next((each for each in body if not _only_wraps(each)), body[-1])
        passed = Site(frame.file, frame.function, whole.lineno, whole.end_lineno or whole.lineno, beyond=True)
        finished = Site(frame.file, frame.function, *syntax.header(body[-1]))
        yield Check(f"{trace.short(frame.file)}:{frame.line}", (passed, finished), step, guard=guard)


def _inside(statements: list[ast.stmt]) -> tuple[ast.stmt | None, list[ast.stmt]]:
    """The innermost definition around a line, and the statements that hold the line within it."""
    body = syntax.within_frame(statements)
    return (statements[-len(body) - 1] if len(body) < len(statements) else None), body


def _launches(outer: Place, inner: Place) -> bool:
    function = inner.scope
    if outer.frame.function != "<module>" or not isinstance(outer.statements[-1], ast.Expr | ast.Raise):
        return False
    if not isinstance(function, syntax.FUNCTIONS):
        return False
    return function.name == "main" or not (function.args.args or _returns_value(function))


def gives_up(statement: ast.AST) -> bool:
    """Tell whether a statement reports a failure outright, as `raise` and `sys.exit` do."""
    match statement:
        case ast.Raise() | ast.Assert(test=ast.Constant()):
            return True
        case ast.Expr(value=ast.Call() as call):
            return syntax.call_name(call) in _EXITS
    return False


def only_gives_up(place: Place) -> bool:
    """Tell whether a function fails whenever it is called, as a watchdog's does. Nothing can get through it."""
    body = syntax.within_frame(place.statements)
    return isinstance(place.scope, syntax.FUNCTIONS) and len(body) == 1 and gives_up(body[0])


def _returns_value(function: ast.stmt | None) -> bool:
    return function is not None and any(
        isinstance(node, ast.Yield | ast.YieldFrom) or (isinstance(node, ast.Return) and node.value is not None)
        for node in syntax.own_nodes(function)
    )


def _only_wraps(statement: ast.stmt) -> bool:
    return syntax.is_main_guard(statement) or isinstance(statement, ast.With | ast.AsyncWith)


def _blocks_of(trace: Trace, frame: Frame) -> list[int]:
    """The blocks of the frame's function on its line. The `def` of a one-line function runs that line too."""
    return [id for id in trace.blocks_at(frame.file, frame.line) if trace.blocks[id].code.function == frame.function]


def _count_hits(trace: Trace, frame: Frame, last: int) -> int:
    return int(trace.step_log.block_counts(last + 1)[_blocks_of(trace, frame)].sum())


def _hits(trace: Trace, frame: Frame, last: int) -> tuple[int, ...]:
    """The steps at which the frame's function ran its line."""
    blocks = _blocks_of(trace, frame)
    return tuple(step for steps in runs_of(trace, blocks, entry=False, stop=last + 1) for step in steps.tolist())
