"""Applies one change of a fork. The engine describes it in `engine/describe.py`."""

from __future__ import annotations

import sys

from replaytrace.runtime import _native
from replaytrace.runtime.actions import branches, calls, expressions, stops
from replaytrace.runtime.actions.progress import Progress
from replaytrace.runtime.capture import clock
from replaytrace.runtime.core import journal, scheduler, session
from replaytrace.runtime.core.schedules import Seeded
from replaytrace.wire import inputs, network
from replaytrace.wire.files import FILE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

    from replaytrace.wire.actions import Change, Target


def install(change: Change) -> None:
    """Arrange for the change to be made at its moment. An edit of an input is made at once."""
    progress = Progress(change)
    kind = change["kind"]
    if kind == "input":
        _edit_input(change, progress)
    elif kind == "entry":
        calls.replace_entry(change, progress)
    elif change["step"] is None:
        _reschedule(None, change, progress)
    else:
        act = {"set": _set, "flip": branches.Flip, "call": calls.replace_on_line, "schedule": _reschedule}[kind]
        stops.at(change["step"], change["offset"], lambda frame: act(frame, change, progress))


def _set(frame: FrameType, change: Change, progress: Progress) -> None:
    progress.begin()
    targets = change["targets"]
    try:
        values = [expressions.evaluate(frame, change["expression"])]
        if change["unpack"]:
            values = _native.call_program(list, values[0])
            if len(values) != len(targets):
                raise ValueError(f"{len(values)} values for {len(targets)} targets")
        for target, value in zip(targets, values, strict=True):
            owner = expressions.evaluate(frame, text) if (text := target.get("owner")) else None
            _assign(frame, target, value)
            if text is not None:
                _native.assigned(target["text"], owner)
    except BaseException as error:
        progress.fail(expressions.describe_error(error), **expressions.choices(frame, error))
    if any(target.get("owner") is None for target in targets):
        _native.refresh()
    progress.done()


def _assign(frame: FrameType, target: Target, value: object) -> None:
    text = target["text"]
    if text.isidentifier():
        if not expressions.bind(frame, text, value):
            raise NameError(f"{frame.f_code.co_qualname} has no variable {text!r} at that moment", name=text)
        return
    if target.get("must_exist"):  # No recorded source mentions this attribute, so creating it would hide a typo.
        expressions.evaluate(frame, text)
    expressions.run(frame, f"{text} = _replaytrace_value", _replaytrace_value=value)


def _reschedule(frame: FrameType | None, change: Change, progress: Progress) -> None:
    progress.begin()
    journal.simulate_now()
    scheduler.own.follow(Seeded(change["seed"]))
    progress.done()


def _edit_input(change: Change, progress: Progress) -> None:
    def evaluate(old: object) -> Any:
        if change.get("report_old"):
            session.report({"old": old})
        if "content" in change:
            return change["content"]
        try:
            return expressions.in_globals(change["expression"], {"old": old}, vars(sys.modules["builtins"]))()
        except BaseException as error:
            missing = {"missing": error.name, "names": ["old"]} if isinstance(error, NameError) else {}
            progress.fail(expressions.describe_error(error), **missing)

    progress.begin()
    try:
        if not _edit_whole(change, evaluate):
            recorded = next(found for found in journal.recorded(change["name"] or "") if found.id == change["id"])
            old = recorded.result if recorded.ok else None
            new = _like(old, evaluate(old))
            _native.pack(new)
            journal.edit(change["id"], new)
            if inputs.kind_of(recorded.name) == inputs.CLOCK and old is not None:
                clock.carry_on(recorded, old)
    except (TypeError, ValueError) as error:
        progress.fail(str(error))
    progress.done()


def _edit_whole(change: Change, evaluate: Any) -> bool:
    """A file or an HTTP reply is spread over several inputs, and is edited as one thing."""
    kind = inputs.kind_of(change["name"] or "")
    if kind == FILE:
        from replaytrace.runtime.actions import file_edit

        return file_edit.edit(change["id"], evaluate)
    if kind in network.TRAFFIC_KINDS:
        from replaytrace.runtime.simulate.network import edits

        return edits.edit(change["id"], evaluate)
    return False


def _like(old: object, new: Any) -> object:
    """The caller may be C code that relies on the type."""
    if old is None or type(new) is type(old):
        return new
    if type(old) is bytes and isinstance(new, str):
        return new.encode()
    if (type(old), type(new)) in ((float, int), (int, float), (tuple, list), (list, tuple)):
        convert: Any = type(old)
        return convert(new)
    raise TypeError(f"it gives a {type(new).__name__}, and this input is a {type(old).__name__}: {old!r:.200}")
