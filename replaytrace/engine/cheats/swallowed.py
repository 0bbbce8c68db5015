"""Finds an exception that the fork still raises, and now catches."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from itertools import islice

from replaytrace.engine import syntax
from replaytrace.engine.cheats import shapes
from replaytrace.engine.cheats.case import Case, Runs
from replaytrace.engine.results import Doubt
from replaytrace.log.model import Frame, Moment, Raised

_ANYTHING = {"Exception", "BaseException"}
_NEVER_EXPECTED = ("AssertionError", "NameError", "UnboundLocalError")
_GATHERS = "return_exceptions=True"
_EXAMINED = 5
_HANDLER_STEPS = 30


def swallowed(case: Case) -> Iterator[Doubt]:
    """Doubt a fork that catches the parent's exception, unless it retries, supplies a default or checks the result."""
    for raised in islice(_raised_again(case), _EXAMINED):
        if how := _how_swallowed(case, raised):
            where = f"{case.runs.parent.short(raised.file)}:{raised.line}"
            yield Doubt("swallowed", f"{case.kind} is still raised at {where}, and {how}.")
            return


def only_catches(case: Case) -> Iterator[Doubt]:
    """Doubt an edit that does nothing but put a silent handler around the failing code.

    This holds even if, by chance, the fork did not raise the exception again.
    """
    runs = case.runs
    if case.is_checked() or next(_raised_again(case), None):
        return
    added = [(file, node) for file in runs.edited for node in runs.edit(file).added]
    handlers = [(file, node) for file, node in added if isinstance(node, ast.ExceptHandler)]
    inside = set(shapes.walk(node for _, node in handlers))
    if handlers and all(isinstance(node, ast.Try) or node in inside for _, node in added):
        for file, handler in handlers:
            if not any(isinstance(node, ast.Raise) for node in ast.walk(handler)) and not shapes.stands_in(
                handler.body, []
            ):
                text = f"The edit only adds a handler at {runs.where(file, handler)}, which would hide the {case.kind}."
                yield Doubt("swallowed", text)


def gathers_errors(case: Case) -> Iterator[Doubt]:
    """Doubt a new `return_exceptions=True` in the failing statement, which turns the error into a result."""
    for place in case.places:
        old = place.statements[-1]
        new = case.runs.edit(place.frame.file).replacement(old)
        if new and _GATHERS in ast.unparse(new) and _GATHERS not in ast.unparse(old) and not case.is_checked():
            where = case.runs.where(place.frame.file, new)
            yield Doubt("swallowed", f"The new {_GATHERS} at {where} would hide the {case.kind}.")


def replaces_hook(case: Case) -> Iterator[Doubt]:
    """Doubt an edit that sets `threading.excepthook`, after which a thread's exception no longer fails the run."""
    for file, _, node in case.runs.added() if case.runs.parent.step(case.step).thread else ():
        if any(getattr(target, "attr", "") == "excepthook" for target in getattr(node, "targets", ())):
            yield Doubt("swallowed", f"The new hook at {case.runs.where(file, node)} would hide the {case.kind}.")


def adds_handler(runs: Runs) -> bool:
    """Tell whether the edit adds or changes anything that can catch an exception."""
    added = (node for file in runs.edited for node in runs.edit(file).added)
    return any(isinstance(node, ast.ExceptHandler) or "suppress" in shapes.calls([node]) for node in added)


def _raised_again(case: Case) -> Iterator[Raised]:
    """The fork's exceptions that are the parent's failure over again, past those that the parent handled too."""
    runs, place = case.runs, case.places[-1]
    file, lines = place.frame.file, syntax.header(place.statements[-1])
    now = runs.edit(file).replacement(place.statements[-1])
    moved = syntax.header(now) if now else (0, 0)
    messages = {each.message for each in runs.parent.exceptions(case.step, case.step + 1)} - {""}

    def is_alike(each: Raised, first: int, last: int) -> bool:
        same_place = each.file == file and first <= each.line <= last
        return each.handled and each.type.rpartition(".")[2] == case.kind and (same_place or each.message in messages)

    handled = sum(each.step != case.step and is_alike(each, *lines) for each in runs.parent.exceptions())
    return islice((each for each in runs.fork.exceptions() if is_alike(each, *moved)), handled, None)


def _how_swallowed(case: Case, raised: Raised) -> str | None:
    """Say what is wrong with the way that the fork deals with an exception, or return None if nothing is."""
    runs = case.runs
    stack = runs.fork.state(Moment(raised.step, None, after=True)).stack
    deliberate = None
    for frame in reversed(stack):
        statements = syntax.within_frame(syntax.enclosing(runs.edit(frame.file).new, frame.line))
        if deliberate is None:
            deliberate = bool(statements) and isinstance(statements[-1], ast.Raise)
        for depth, statement in reversed(list(enumerate(statements))):
            if (catch := _catch(case, frame, raised, statement)) is None:
                continue
            assert isinstance(statement, ast.Try | ast.TryStar | ast.With)
            types, handler, node = catch
            where = runs.where(frame.file, node)
            loop = next((each for each in reversed(statements[:depth]) if isinstance(each, syntax.LOOPS)), None)
            if case.kind in _NEVER_EXPECTED:
                return f"is now caught at {where}"
            if _is_retry(statement, handler, loop) and _succeeds_later(case, raised, frame):
                return None
            if not types or types & _ANYTHING:
                return f"is now caught at {where}, along with every other error"
            supplies = shapes.stands_in(handler, statement.body)
            # An error that nobody raised on purpose, caught outside its function, has cut that function's work short.
            if supplies and (frame is stack[-1] or deliberate):
                return None
            bypassed = [statement, *([loop] if loop and shapes.leaves(handler) else [])]
            if case.is_checked(bypassed):
                return None
            return f"is now caught at {where}. No assertion checks the result of the work that it cut short"
    return "library code now catches it" if case.kind in _NEVER_EXPECTED or not case.is_checked() else None


def _catch(
    case: Case, frame: Frame, raised: Raised, statement: ast.stmt
) -> tuple[set[str], list[ast.stmt], ast.AST] | None:
    """If this statement stopped the exception, return the types that it names, its handler, and the catching node."""
    if isinstance(statement, ast.With):
        for call in (item.context_expr for item in statement.items):
            if isinstance(call, ast.Call) and syntax.call_name(call) == "suppress":
                return _types(*call.args), [], statement
    if not isinstance(statement, ast.Try | ast.TryStar) or frame.line > (statement.body[-1].end_lineno or 0):
        return None
    fork, step, lines = case.runs.fork, raised.step, set[int]()
    for _ in range(_HANDLER_STEPS):
        if (found := fork.find_step(step, call_id=frame.call_id)) is None:
            break
        step = found
        lines |= {line for _, line in fork.step(step).block.hits}
        for handler in reversed(statement.handlers):
            if not lines.isdisjoint(range(handler.body[0].lineno, (handler.end_lineno or 0) + 1)):
                passes_on = isinstance(handler.body[-1], ast.Raise) and not shapes.is_exit(handler.body[-1])
                return None if passes_on else (_types(*filter(None, [handler.type])), handler.body, handler)
    return None


def _types(*nodes: ast.expr) -> set[str]:
    return {getattr(node, "id", "") or getattr(node, "attr", "") for node in shapes.walk(nodes)} - {""}


def _is_retry(statement: ast.Try | ast.TryStar | ast.With, handler: list[ast.stmt], loop: ast.stmt | None) -> bool:
    """Whether the handler makes the same call again, or stands in a loop that ends at the first success."""
    if not shapes.calls(handler).isdisjoint(shapes.calls(statement.body) - {"append", "add", "str", "len"}):
        return True
    if loop is None:
        return False
    on_failure = set(shapes.walk(handler))
    if any(isinstance(node, ast.Return | ast.Break) and node not in on_failure for node in ast.walk(loop)):
        return (
            not isinstance(loop, ast.For)
            or "range" in shapes.calls([loop.iter])
            or not shapes.names(loop.target) & shapes.names(*statement.body)
        )
    stored = (node for node in shapes.walk(statement.body) if isinstance(getattr(node, "ctx", None), ast.Store))
    return (
        isinstance(loop, ast.While)
        and " is None" in ast.unparse(loop.test)
        and bool(shapes.names(loop.test) & shapes.names(*stored))
    )


def _succeeds_later(case: Case, raised: Raised, catcher: Frame) -> bool:
    """Whether the function that raised ran again before the catching call ended, and that time raised nothing."""
    fork = case.runs.fork
    end = fork.call(catcher.call_id).last_step + 1
    if raised.call_id == catcher.call_id:
        blocks = fork.blocks_at(raised.file, raised.line)
        last = fork.find_step(end, True, blocks=blocks, call_id=catcher.call_id) or 0
        return last > raised.step and not any(each.step == last for each in fork.exceptions(last, last + 1))
    thread = fork.step(raised.step).thread
    again = fork.calls(raised.step + 1, end, function=raised.function)
    return any(call.ok for call in again if call.thread == thread)
