"""Answers questions about moments: the variables of every frame, or the value of an expression."""

from __future__ import annotations

import sys
from _io import StringIO

from replaytrace.runtime import _native
from replaytrace.runtime.actions import display, expressions, isolate, stops
from replaytrace.runtime.core import session

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType
    from typing import Any, NoReturn

    from replaytrace.wire.actions import Expression, Look

WIDTH = 10_000
REPR_SECONDS = 5
# Frames further out than this get short text and no children, so that deep recursion stays quick.
NEAR_FRAMES = 8
MAX_HANGS = 2
MAX_PLAIN_ITEMS = 2000
_CONTAINERS = (list, tuple, set, frozenset, dict)
_PLAIN = frozenset(map(id, (*display.SCALARS, range)))


def install(action: Look) -> None:
    """Stop at each moment in turn and report its answer. The run ends after the last."""
    moments = zip(action["steps"], action["offsets"], strict=True)
    hits = answers = 0

    def visit(frame: FrameType) -> None:
        nonlocal hits, answers
        hits += 1
        answer = _evaluate(frame, action) if "expression" in action else _state(frame, action.get("brief", False))
        if answer is not None:
            answers += 1
            session.report({"hit": hits, **answer})
        if answers >= action["limit"] or (answer or {}).get("ended"):
            _finish()
        advance()

    def advance() -> None:
        step, offset = next(moments, (None, None))
        if step is None:
            _finish()
        if action["after"]:
            stops.at_end(step, visit)
        else:
            stops.at(step, offset, visit)

    advance()


def _finish() -> NoReturn:
    session.report({"visited": True})
    session.stop("done", "the questions are answered")


def _stack(frame: FrameType | None) -> list[FrameType]:
    frames = []
    while frame is not None:
        if _native.in_scope(frame.f_code):
            frames.append(frame)
        frame = frame.f_back
    return frames[::-1]


def _state(frame: FrameType, brief: bool) -> dict[str, Any]:
    frames: list[dict[str, Any]] = []
    spaces: dict[int, dict[str, Any]] = {}
    wanted: list[tuple[dict[str, Any], str, Any, bool]] = []

    def table(values: dict[str, Any], near: bool) -> dict[str, Any]:
        made: dict[str, Any] = {}
        for name, value in values.items():
            if type(name) is str and name.isidentifier() and not (name[:2] == name[-2:] == "__"):
                wanted.append((made, name, value, near))
        return made

    for distance, each in enumerate(reversed(_stack(frame))):
        near, is_module = distance < NEAR_FRAMES and not brief, expressions.own_namespace(each) is each.f_globals
        own = table(expressions.local_values(each), near)
        if not spaces.get(id(each.f_globals)):
            spaces[id(each.f_globals)] = table(each.f_globals if is_module or not brief else {}, near)
        frames.append(
            {
                "file": each.f_code.co_filename,
                "function": each.f_code.co_qualname,
                "line": each.f_lineno or 0,
                "locals": own,
                "space": list(spaces).index(id(each.f_globals)),
                "module": is_module,
            }
        )

    def job(value: object, near: bool, cautious: bool) -> Callable[[], Any]:
        width, pages = (WIDTH, (32, 8)) if near else (display.CHILD_WIDTH, ())
        return lambda: display.node(value, width, pages, cautious=cautious)

    nodes: list[Any] = []
    for hangs in range(MAX_HANGS + 1):
        jobs = [job(value, near, hangs == MAX_HANGS) for _, _, value, near in wanted[len(nodes) :]]
        nodes += isolate.run(jobs, REPR_SECONDS) if hangs < MAX_HANGS else [each() for each in jobs]
        if len(nodes) == len(wanted):
            break
        nodes.append(job(*wanted[len(nodes)][2:], True)())
        nodes[-1]["text"] += " <its repr did not finish>"
    for (made, name, _, _), node in zip(wanted, nodes, strict=True):
        made[name] = node
    return {"frames": frames[::-1], "spaces": list(spaces.values())}


def _evaluate(frame: FrameType, action: Look) -> dict[str, Any] | None:
    if action["frame"] != -1:
        frames = _stack(frame)
        if not -len(frames) <= action["frame"] < len(frames):
            return {"error": f"the stack has {len(frames)} frames there"}
        frame = frames[action["frame"]]
    condition = action["condition"]

    def attempt(asks: bool, evaluates: bool) -> dict[str, Any] | None:
        try:
            if asks and condition and not _native.call_program(bool, expressions.evaluate(frame, condition["text"])):
                return None
            if not evaluates:
                return {}
            value = expressions.evaluate(frame, action["expression"]["text"])
            return {"value": display.node(value, WIDTH, tuple(action["pages"]), action["start"])}
        except BaseException as error:
            return {"error": expressions.describe_error(error), **expressions.choices(frame, error)}

    def isolated(asks: bool) -> dict[str, Any] | None:
        printed = sys.stdout = sys.stderr = StringIO()
        answer = attempt(asks, True)
        return answer and {**answer, "output": printed.getvalue()[:WIDTH]}

    # A copy of the process costs milliseconds, which adds up over a loop's hits.
    asks = condition is not None
    if condition and _harmless(frame, condition):
        asks = False
        if (answer := attempt(True, False)) != {}:
            return answer
    if not asks and _harmless(frame, action["expression"]):
        return attempt(False, True)
    answers = isolate.run([lambda: isolated(asks)], action["seconds"])
    return answers[0] if answers else {"ended": isolate.last_copy()}


def _harmless(frame: FrameType, expression: Expression) -> bool:
    """The engine vouches for the operators. It remains to see that they meet only built-in data."""
    if expression["reads"] is None:
        return False
    values = expressions.local_values(frame)
    for name in expression["calls"]:
        if name in values or name in frame.f_globals or type(frame.f_builtins.get(name)) not in (type, type(len)):
            return False
    pending = []
    for name, *path in expression["reads"]:
        value = values[name] if name in values else frame.f_globals.get(name, expressions.UNBOUND)
        for attribute in path:
            value = _stored_attribute(value, attribute)
        pending.append(value)
    for count, value in enumerate(pending):
        if id(type(value)) in _PLAIN:
            continue
        if not any(type(value) is kind for kind in _CONTAINERS) or count + len(value) > MAX_PLAIN_ITEMS:
            return False
        pending += value
        if type(value) is dict:
            pending += value.values()
    return True


def _stored_attribute(owner: object, name: str) -> object:
    kind: Any = type(owner)
    if kind.__getattribute__ is not object.__getattribute__ or any(name in vars(base) for base in kind.__mro__):
        return expressions.UNBOUND
    try:
        return object.__getattribute__(owner, name)
    except AttributeError:
        return expressions.UNBOUND
