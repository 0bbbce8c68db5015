"""Calls actions back at moments. They share the recorder's one stop, and its one watcher for each code object."""

from __future__ import annotations

import sys

from replaytrace.runtime import _native
from replaytrace.runtime.core import session
from replaytrace.runtime.core.monitoring import take_tool

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Collection
    from types import CodeType, FrameType
    from typing import NoReturn

    type Arrive = Callable[[FrameType], object]
    type Pass = Callable[[FrameType, int], object]

_DISABLE = sys.monitoring.DISABLE

_waiting: dict[int, list[tuple[int | None, Arrive]]] = {}
_watched: dict[int, _Watchers] = {}


def at(step: int, offset: int | None, callback: Arrive) -> None:
    """Call back as that step begins, or just before the instruction at `offset` in it, in runtime mode.

    From a callback, the current step may be named too. Callbacks for one moment run in the order given.
    """
    if step == _native.step() and offset is not None and step not in _waiting and (frame := _native.program_frame()):
        _await(frame.f_code, step, offset, callback)
        return
    _waiting.setdefault(step, []).append((offset, callback))
    _arm()


def at_end(step: int, callback: Arrive) -> None:
    """Call back when that step's frame raises or returns. The callback must end the run."""
    at(step, None, lambda frame: _when_leaving(frame, callback))


def _when_leaving(frame: FrameType, callback: Arrive) -> None:
    """Call back when this frame raises or returns. The run ends there, so any free tool id will do."""
    monitoring = sys.monitoring
    step = _native.step()

    def missed(frame: FrameType) -> NoReturn:
        session.stop("done", "the step ended in another way")

    tool = take_tool("replaytrace look")
    if tool is None:
        missed(frame)

    def event(code: CodeType, offset: int, value: object) -> None:
        if sys._getframe(1) is frame:
            monitoring.set_events(tool, 0)
            _native.call_runtime(callback, frame)

    kinds = (monitoring.events.RAISE, monitoring.events.PY_RETURN, monitoring.events.PY_YIELD)
    for kind in kinds:
        monitoring.register_callback(tool, kind, event)
    monitoring.set_events(tool, sum(kinds))
    at(step + 1, None, missed)


def watch(code: CodeType, offsets: Collection[int], callback: Pass) -> Callable[[], None]:
    """Call back before each run of these instructions, in any frame, until the function returned is called."""
    if id(code) not in _watched:
        _watched[id(code)] = _Watchers(code)
    return _watched[id(code)].add(offsets, callback)


def forget() -> None:
    """Drop every stop and watcher."""
    _waiting.clear()
    while _watched:
        _watched.popitem()[1].close()


def _arm() -> None:
    current = _native.step()
    upcoming = min((step for step in _waiting if step > current), default=None)
    if upcoming is not None:
        _native.stop_at(upcoming, _arrive)


def _arrive(frame: FrameType) -> None:
    step = _native.step()
    try:
        while _waiting.get(step):
            offset, callback = _waiting[step].pop(0)
            if offset is None:
                callback(frame)
            else:
                _await(frame.f_code, step, offset, callback)
    finally:
        _waiting.pop(step, None)
        _arm()


def _await(code: CodeType, step: int, offset: int, callback: Arrive) -> None:
    def reached(frame: FrameType, offset: int) -> None:
        cancel()
        # An earlier callback here may have run the program's code, and so moved the current step on.
        if _watched[id(code)].step == step:
            callback(frame)

    cancel = watch(code, (offset,), reached)


class _Watchers:
    def __init__(self, code: CodeType) -> None:
        self._code = code
        self._entries: dict[int, tuple[Collection[int], Pass]] = {}
        self._added = 0
        self.step = -1
        self._disabled: set[int] = set()
        _native.watch_instructions(code, self._dispatch)

    def add(self, offsets: Collection[int], callback: Pass) -> Callable[[], None]:
        """Add a callback for these instructions, and return the function that removes it."""
        if not self._disabled.isdisjoint(offsets):
            # Turning the event off and on is the only way to undo DISABLE for one code object.
            self._disabled.clear()
            _native.watch_instructions(self._code, None)
            _native.watch_instructions(self._code, self._dispatch)
        self._added += 1
        number = self._added
        self._entries[number] = (offsets, callback)

        def cancel() -> None:
            self._entries.pop(number, None)

        return cancel

    def close(self) -> None:
        """Remove every callback."""
        self._entries.clear()
        _native.watch_instructions(self._code, None)

    def _dispatch(self, code: CodeType, offset: int) -> object:
        frame, step = _native.program_frame(), _native.step()
        done = 0
        # A callback may add a watcher for this very instruction, which must then run too.
        while frame is not None:
            due = [number for number, entry in self._entries.items() if number > done and offset in entry[0]]
            if not due:
                break
            done, self.step = due[0], step
            self._entries[done][1](frame, offset)
        if done:
            return None
        self._disabled.add(offset)
        return _DISABLE
