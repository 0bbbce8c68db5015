"""Lists each access to a variable, attribute or item with the thread or task that made it, and the results of draws.

No code of the program runs for this, and no object is kept alive. wire/flaky.py has the terms.
"""

from __future__ import annotations

import sys
from _collections import deque  # type: ignore[import-not-found]
from marshal import dumps

from replaytrace.runtime import _frames, _native
from replaytrace.runtime.actions import display, stops
from replaytrace.runtime.actions.chance import askers, draws
from replaytrace.runtime.core import blobs, scope, session
from replaytrace.runtime.core.monitoring import take_tool
from replaytrace.wire.flaky import CALL, ENTER, FILE, LOOP, READ, SEEN_FILE, USE, WHOLE, WRITE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import CodeType, FrameType
    from typing import Any

    from replaytrace.wire.chance import Place
    from replaytrace.wire.flaky import Access, Actor, Drawn, Observe, Path, Span, Watch

MOST_ACCESSES, MOST_DRAWN = 300_000, 5_000  # The latest accesses are kept, and the first draws.
_MISSING: Any = object()
_CONTAINERS = (list, dict, set, deque, bytearray)
_KEYS = (str, int, bytes, float, bool, type(None))
_MODULE, _SLOT = type(sys), type(vars(slice)["start"])
# Objects of these modules are made to be shared, or never change.
_SAFE = ("builtins", "_thread", "threading", "logging", "asyncio.locks", "re", "datetime", "random", "decimal")


def install(action: Observe) -> None:
    """Watch the sites in every code object of the user's, and the draws."""
    accesses, results = _Accesses(action.get("sites", {})), _Results()
    for code in _native.codes():
        accesses.watch(code)
    session.on_code.append(accesses.watch)
    if action.get("draws"):
        draws.on_listed.append(results.drew)

    def write() -> None:
        seen = {"accesses": list(accesses.listed), "drawn": results.listed}
        blobs.append_file(f"{session.folder}/{session.process}.{SEEN_FILE}", dumps(seen))

    session.on_exit.append(write)
    session.on_stop.append(write)


def _is_a(value: object, kinds: Any) -> bool:
    return issubclass(type(value), kinds)  # `isinstance` may run a `__class__` property.


def _is_librarys(kind: type) -> bool:
    """Whether a class keeps its state where the user's code cannot be seen to touch it."""
    file = getattr(sys.modules.get(kind.__module__), "__dict__", {}).get("__file__")
    return kind.__module__ not in (*_SAFE, "abc", "__main__") and (not file or scope.is_library(file))


def _key(value: Any) -> Any:
    is_plain = type(value) in _KEYS or (type(value) is tuple and all(type(item) in _KEYS for item in value))
    return value if is_plain else WHOLE


def _attribute(owner: Any, name: str) -> tuple[list[Any], Any]:
    """Return where a look-up of an attribute searches, and what it finds."""
    is_class = _is_a(owner, type)
    if not is_class and type(owner).__dictoffset__:
        own = object.__getattribute__(owner, "__dict__")
        if _is_a(owner, _MODULE) or name in own:
            return [own if _is_a(owner, _MODULE) else owner], own.get(name, _MISSING)
    for kind in (owner if is_class else type(owner)).__mro__:
        if (found := vars(kind).get(name, _MISSING)) is not _MISSING:
            if type(found) is _SLOT and not is_class:
                try:
                    return [owner], found.__get__(owner)
                except AttributeError:
                    break
            return [owner] if kind is owner else [owner, kind], found
    return [owner], _MISSING


def _follow(path: Path, frame: FrameType) -> tuple[list[Any], Any, Any]:
    """Return the objects that may hold what a path names, its key in them, and its value."""
    if path[0] == "const":
        return [], None, path[1]
    if path[0] == "name":
        name, code = path[1], frame.f_code
        if name in code.co_varnames or name in code.co_cellvars or name in code.co_freevars:
            return [], name, frame.f_locals.get(name, _MISSING)
        return [frame.f_globals], name, frame.f_globals.get(name, _MISSING)
    if (owner := _follow(path[1], frame)[2]) is _MISSING:
        return [], None, _MISSING
    if path[0] == ".":
        holders, value = _attribute(owner, path[2])
        return holders, path[2], value
    key, value = _key(_follow(path[2], frame)[2]), _MISSING
    if _is_a(owner, dict) and key is not WHOLE:
        value = dict.get(owner, key, _MISSING)
    elif type(owner) in (list, tuple) and type(key) is int and -len(owner) <= key < len(owner):
        value, key = owner[key], key % len(owner)
    return [owner], key, value


def _actor() -> Actor:
    module = sys.modules.get("_asyncio")
    if module and (loop := module._get_running_loop()) and (task := module.current_task(loop)):
        return str(task.get_name())
    return _native.thread_number()


class _Accesses:
    def __init__(self, sites: dict[str, list[tuple[list[Span], bool, Watch]]]) -> None:
        self.listed: Any = deque(maxlen=MOST_ACCESSES)
        self._sites = sites
        self._objects: dict[int, tuple[int | None, int]] = {}  # by address: the log's id for it, and our number
        self._count = 0

    def watch(self, code: CodeType) -> None:
        """Find the instructions that make the accesses, by their places in the source."""
        starts: dict[Any, list[int]] = {}
        before = None
        for index, (_, last_line, column, last_column) in enumerate(code.co_positions()):
            if (span := (last_line, column, last_column)) != before:
                starts.setdefault(span, []).append(2 * index)
            before = span
        watches: dict[int, list[Watch]] = {}
        for spans, is_stored, watch in self._sites.get(code.co_filename, ()):
            offsets = next((starts[span] for span in spans if span in starts), [])
            if watch[1] == LOOP:  # The turn that fails assigns nothing, so watch the instruction that asks for an item.
                turns = (2 * code.co_code[:offset:2].rfind(_frames.OPCODES["FOR_ITER"]) for offset in offsets)
                offsets = sorted({turn for turn in turns if turn >= 0})
            # The target of `x += 1` comes twice: to be loaded, and to be stored.
            for offset in offsets[watch[1] == WRITE :: 2] if is_stored else offsets:
                watches.setdefault(offset, []).append(watch)

        def arrive(frame: FrameType, offset: int) -> None:
            for watch in watches[offset]:
                self._access(frame, *watch)

        if watches and _native.in_scope(code):
            stops.watch(code, watches, arrive)

    def _access(self, frame: FrameType, site: int, does: int, path: Path, by: Path | None, writes: bool | None) -> None:
        holders, key, value = _follow(path, frame)
        kind = type(value)
        if does in (READ, WRITE):
            if not holders and path[0] == "name":  # A closure's variable: all that its frames share is the file.
                holders, key = [frame.f_globals], f"nonlocal {key}"
            for holder in holders[: 1 if does == WRITE else None]:
                self._add(site, holder, key, does == WRITE, "" if path[0] == "name" else type(holder).__name__)
        elif does == FILE:
            if kind is str or kind.__module__.startswith("pathlib"):
                self._add(site, sys, str(value), bool(writes), "file")
        elif does == ENTER:
            if kind.__module__ in ("_thread", "threading", "asyncio.locks"):
                self._add(site, value, "lock", False, kind.__name__)
        elif _is_a(value, _CONTAINERS):
            key = _key(_follow(by, frame)[2]) if by and _is_a(value, (dict, set)) else WHOLE
            self._add(site, value, key, bool(writes), kind.__name__)
        elif does == CALL and writes is not None and _is_librarys(kind):
            self._add(site, value, WHOLE, writes, kind.__name__)
        elif does == USE and kind.__name__ == "_Environ":
            self._add(site, value, WHOLE, False, kind.__name__)

    def _add(self, site: int, holder: object, key: Any, writes: bool, kind: str) -> None:
        logged = _native.object_id(holder)
        known, number = self._objects.get(id(holder), (-1, 0))
        if known is not None and known != logged:  # The address is new, or the object that had it is gone.
            number = self._count = self._count + 1
        self._objects[id(holder)] = logged, number
        access: Access = site, _native.step(), _actor(), number, key, writes, kind
        self.listed.append(access)


class _Results:
    """What the program got from each call, such as `choice(names)`, for which the library made one draw or several."""

    def __init__(self) -> None:
        self.listed: list[Drawn] = []
        self._tool = take_tool("replaytrace flaky")
        self._open: dict[int, Callable[[str], object]] = {}  # by the address of the library's frame
        if self._tool is not None:
            sys.monitoring.register_callback(self._tool, sys.monitoring.events.PY_RETURN, self._returned)

    def drew(self, index: int, place: Place, value: Any) -> None:
        """Take note of a draw, and wait for the call that made it to return."""
        if len(self.listed) >= MOST_DRAWN or not place[1]:
            return
        frame, called = _native.program_frame(), None
        while frame is not None and not _native.in_scope(frame.f_code):
            frame, called = frame.f_back, frame
        if called is not None and id(called) in self._open and self.listed[-1][0] == place[1][0]:
            self.listed[-1] = (*self.listed[-1][:4], index)
            return
        position = len(self.listed)
        self.listed.append((place[1][0], _native.step(), "" if called else _text(value), index, index))

        def give(text: str) -> None:
            line, step, _, first, last = self.listed[position]
            self.listed[position] = line, step, text, first, last

        if called is not None and self._tool is not None and not askers.Asker().importing:
            self._open[id(called)] = give
            sys.monitoring.set_local_events(self._tool, called.f_code, sys.monitoring.events.PY_RETURN)

    def _returned(self, code: CodeType, offset: int, value: object) -> None:
        _native.call_runtime(self._give, sys._getframe(1), value)  # In the program's mode, `id` would be an input.

    def _give(self, frame: FrameType, value: object) -> None:
        if give := self._open.pop(id(frame), None):
            shown = frame.f_locals.get("x") if frame.f_code.co_name == "shuffle" else value
            give("" if shown is None else _text(shown))


def _text(value: object) -> str:
    return display.text(value, 80, cautious=type(value).__module__ != "uuid")[0]
