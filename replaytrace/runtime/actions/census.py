"""Finds every object that the program can still reach, with the shortest path to it, and counts them by type.

A census runs in a copy of the process that is thrown away, so it may keep every object alive.
"""

from __future__ import annotations

import sys
from _collections import deque  # type: ignore[import-not-found]

from replaytrace.runtime import _frames, _native
from replaytrace.runtime.actions import display, expressions
from replaytrace.runtime.core import scope, session

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator
    from types import CodeType, FrameType
    from typing import Any

    from replaytrace.wire.actions import HeapReport, HeapSite, HeapType

    type Totals = dict[str, list[int]]
    """The count and the bytes of each type, by its name."""
    type Summary = tuple[Totals, dict[int, int]]
    """What a later census is compared with: the totals, and the length of each large container by its address."""

_SAMPLES, _SITES, _LONGEST_PATH = 25, 5, 14
_FEW = 8  # A container with more items than this is named as a whole, `[…]`, and not by one item's key.
_MODULE, _FUNCTION = type(sys), type(lambda: None)
_NATIVE = "(a running expression or native code)"
_CONSTANTS = (str, bytes, int, float, complex, type(None), type(...), slice)
_MACHINERY = ("module", "code", "builtin_function_or_method", "ReferenceType", "PyCapsule", "_descriptor")
_FRAME_OF = {"generator": "gi_frame", "coroutine": "cr_frame", "async_generator": "ag_frame"}
_CLOSURE = ".__closure__[…]"
_OUR_BUILTINS = globals()["__builtins__"]


class Census:
    """The objects that can be reached from modules, the threads' stacks and native code, except the runtime's own."""

    def __init__(self, gc: Any) -> None:
        gc.disable()
        tracked = gc.get_objects()
        self._ours: list[Any] = []
        self._roots: dict[int, str] = {}
        self._holders: dict[int, object] = {}
        self._by_type: dict[int, list[Any]] = {}
        level = []
        for label, value in _roots():
            if id(value) not in self._roots and not _is_ours(value):
                self._roots[id(value)], self._holders[id(value)] = label, None
                level.append(value)
        self._walk(level, gc.get_referents)
        unseen = {id(one): one for one in tracked if id(one) not in self._holders}
        tracked.clear()
        self._set_ours_aside(unseen, gc.get_referents)
        level = list(filter(_is_data, _held_from_outside(unseen, gc.get_referents)))
        for value in level:
            self._roots[id(value)], self._holders[id(value)] = _NATIVE, None
        self._walk(level, gc.get_referents)

    def _set_ours_aside(self, unseen: dict[int, Any], referents: Callable[..., list[Any]]) -> None:
        """Take out what the runtime holds, and keep later walks from entering it."""
        level = [*referents(*self._ours), *filter(_is_ours, unseen.values())]
        for frame in filter(_is_our_frame, _stack_frames()):
            level += [frame, frame.f_globals, *expressions.slot_values(frame).values()]
        while level := [unseen.pop(id(one)) for one in level if id(one) in unseen]:
            self._holders.update(dict.fromkeys(map(id, level)))
            level = referents(*level)

    def _walk(self, level: list[Any], referents: Callable[[object], list[Any]]) -> None:
        holders, by_type = self._holders, self._by_type
        while level:
            below: list[Any] = []
            for holder in level:
                kind = type(holder)
                by_type.setdefault(id(kind), []).append(holder)
                # The collector leaves out the keys of a dict that has only strings for keys.
                for value in [*referents(holder), *dict.keys(holder)] if issubclass(kind, dict) else referents(holder):
                    if id(value) not in holders:
                        holders[id(value)] = holder
                        (self._ours if _is_ours(value) else below).append(value)
            level = below

    def _named(self) -> dict[str, list[Any]]:
        named: dict[str, list[Any]] = {}
        for objects in self._by_type.values():
            named.setdefault(_type_name(type(objects[0])), []).extend(objects)
        return named

    def summary(self) -> Summary:
        """Return what `describe` needs of an earlier census."""
        containers = (one for objects in self._by_type.values() if _length(objects[0]) is not None for one in objects)
        return self._totals(), {id(one): length for one in containers if (length := _length(one) or 0) > _FEW}

    def _totals(self) -> Totals:
        return {name: [len(objects), sum(map(_size, objects))] for name, objects in self._named().items()}

    def describe(self, earlier: Summary | None, limit: int) -> HeapReport:
        """Describe the types that take most room or, given an earlier census, those that have grown most."""
        totals, named, before = self._totals(), self._named(), earlier[0] if earlier else {}
        grown = {
            name: [now - then for now, then in zip(totals[name], before.get(name, [0, 0]), strict=True)]
            for name in totals
        }
        types: list[HeapType] = []
        for name in sorted(totals, key=lambda name: -grown[name][1])[:limit]:
            made = list(filter(_frames.allocation_site, named[name]))
            if earlier and 0 < grown[name][0] < 0.9 * len(made):
                added = self._without_replacements(made, earlier[1])
                made = added if 2 * len(added) >= grown[name][0] else made
            types.append(
                {
                    "type": name,
                    "count": totals[name][0],
                    "bytes": totals[name][1],
                    "growth": None if earlier is None else grown[name][0],
                    "bytes_growth": None if earlier is None else grown[name][1],
                    "kept_by": self._commonest_path(made if earlier and made else named[name]),
                    "sites": _sites(filter(None, map(_frames.allocation_site, made))),
                }
            )
        return {
            "types": types,
            "count": sum(n for n, _ in totals.values()),
            "bytes": sum(n for _, n in totals.values()),
        }

    def _without_replacements(self, made: list[Any], lengths: dict[int, int]) -> list[Any]:
        """Leave out the new objects that only took the place of old ones, in a container that has not grown."""
        replaces: dict[int, bool] = {}

        def is_replacement(value: Any) -> bool:
            chain = []
            while id(value) not in replaces and id(value) not in self._roots and _frames.allocation_site(value):
                chain.append(id(value))
                value = self._holders[id(value)]
            found = replaces.get(id(value), id(value) in lengths and (_length(value) or 0) <= lengths[id(value)])
            replaces.update(dict.fromkeys(chain, found))
            return found

        return [one for one in made if not is_replacement(one)]

    def _commonest_path(self, objects: list[Any]) -> str:
        paths = [self._path(one) for one in objects[:: max(1, len(objects) // _SAMPLES)]]
        commonest = max(paths, key=paths.count)
        return commonest + " and others" * (paths.count(commonest) * 4 < len(paths))

    def _path(self, value: Any) -> str:
        chain = [value]
        while id(chain[-1]) not in self._roots:
            chain.append(self._holders[id(chain[-1])])
        chain.reverse()
        if is_long := len(chain) > _LONGEST_PATH:  # A linked list, say, of which the start tells enough.
            chain = chain[:_LONGEST_PATH]
        text, in_namespace = self._roots[id(chain[0])], type(chain[0]) is dict and " " not in self._roots[id(chain[0])]
        for holder, held in zip(chain, chain[1:], strict=False):  # noqa: RUF007
            label = _label(holder, held, in_namespace)
            if label == ".cell_contents" and text.endswith(_CLOSURE):
                function = self._holders[id(self._holders[id(holder)])]
                if type(function) is _FUNCTION:
                    text, label = text.removesuffix(_CLOSURE), _closure_label(function, holder)
            in_namespace = label == ".__dict__"
            text += "" if in_namespace else label
        return text + ".__dict__" * (in_namespace and len(chain) > 1) + " …" * is_long


def _roots() -> Iterator[tuple[str, Any]]:
    """Of two paths that are equally short the first root's is kept, so the user's modules come first."""
    modules = [(name, module) for name, module in sys.modules.items() if issubclass(type(module), _MODULE)]
    spaces = [(name, module, object.__getattribute__(module, "__dict__")) for name, module in modules]
    spaces.sort(key=lambda space: space[2].get("__file__") not in session.sources)
    for name, module, namespace in spaces:
        yield name, namespace
        yield f"<module {name}>", module
    frames = [frame for frame in _stack_frames() if not _is_our_frame(frame)]
    for frame in sorted(reversed(frames), key=lambda frame: not _native.in_scope(frame.f_code)):
        for name, value in expressions.slot_values(frame).items():
            if type(value) is not _MODULE and value is not expressions.UNBOUND:
                yield f"{frame.f_code.co_qualname}() local {name}", value


def _stack_frames() -> Iterator[FrameType]:
    for top in sys._current_frames().values():
        frame: FrameType | None = top
        while frame is not None:
            yield frame
            frame = frame.f_back


def _is_our_frame(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith(scope.PACKAGE)


def _held_from_outside(objects: dict[int, Any], referents: Callable[..., list[Any]]) -> list[Any]:
    """Return those with more references than they have from each other. As for the collector, they are no garbage."""
    inner = dict.fromkeys(objects, 0)
    for key in map(id, referents(*objects.values())):
        if key in inner:
            inner[key] += 1
    return [objects[key] for key in inner if sys.getrefcount(objects[key]) > inner[key] + 2]  # the dict's, the call's


def _is_data(value: Any, depth: int = 4) -> bool:
    """Tell what a program has made from the types, tables and constants that the interpreter holds for itself."""
    kind = type(value)
    if kind is tuple or kind is frozenset or kind is list or kind is dict:
        items = value.values() if kind is dict else value
        if kind is dict and "__doc__" in value:
            return False
        if (kind is list or kind is dict) and len(value) > _FEW:
            return not any(map(_is_machinery, _first(items)))
        return depth > 0 and any(_is_data(item, depth - 1) for item in items)
    return not (issubclass(kind, _CONSTANTS) or _is_machinery(value))


def _is_machinery(value: object) -> bool:
    if type(value) is bytes:  # The parser keeps the tokens of boot.py, from its docstring on, for as long as it runs.
        return value.startswith(b'"""')
    module, _, name = _type_name(type(value)).rpartition(".")
    return issubclass(type(value), type) or module == "ast" or (module in ("", "weakref") and name.endswith(_MACHINERY))


def _length(value: Any) -> int | None:
    for kind in (dict, list, set, deque):
        if issubclass(type(value), kind):
            return int(kind.__len__(value))
    return None


def _is_ours(value: Any) -> bool:
    """The program reaches the runtime only through its hooks: its functions, and instances of its classes."""
    kind = type(value)
    if kind is _FUNCTION:
        return value.__builtins__ is _OUR_BUILTINS
    if kind is dict:
        return value is _OUR_BUILTINS or dict.get(value, "__builtins__") is _OUR_BUILTINS
    kind = value if issubclass(kind, type) else kind
    if id(kind) not in _our_types:
        _our_types[id(kind)] = _type_name(kind).startswith("replaytrace.runtime.")
    return _our_types[id(kind)]


_our_types: dict[int, bool] = {}


def _type_name(kind: type) -> str:
    module, name = (vars(type)[field].__get__(kind) for field in ("__module__", "__qualname__"))
    return name if module == "builtins" or type(module) is not str else f"{module}.{name}"


def _size(value: object) -> int:
    try:
        return sys.getsizeof(value)
    except Exception:  # The program's own `__sizeof__` may raise.
        return object.__sizeof__(value)


def _label(holder: Any, held: Any, is_namespace: bool) -> str:
    """Say how one object holds another, as Python would reach it where it can."""
    kind = type(holder)
    if (name := _type_name(kind)) == "frame" or name in _FRAME_OF:
        frame = getattr(holder, _FRAME_OF[name]) if name in _FRAME_OF else holder
        for name, value in expressions.slot_values(frame).items() if frame else ():
            if value is held:
                return f" → {frame.f_code.co_qualname}() local {name}"
    elif _length(holder) is not None and (attribute := _attribute(holder, held)):
        return attribute
    if issubclass(kind, dict):
        if is_namespace or dict.__len__(holder) <= _FEW:
            for key, value in dict.items(holder):
                if value is held:
                    return f".{key}" if is_namespace and type(key) is str else f"[{display.text(key, 30, True)[0]}]"
        is_key = any(issubclass(type(key), type(held)) for key in _first(dict.keys(holder))) and not any(
            type(value) is type(held) for value in _first(dict.values(holder))
        )
        return ".__dict__.keys()[…]" if is_namespace else ".keys()[…]" if is_key else "[…]"
    if issubclass(kind, (list, tuple, set, frozenset, deque, display.FROZENDICT)):
        return "[…]"
    names = (
        "__dict__",
        "__code__",
        "__closure__",
        "__defaults__",
        "__kwdefaults__",
        "__self__",
        "__func__",
        "cell_contents",
    )
    for name in (*names, "__traceback__", "__context__", "__cause__", "tb_frame", "tb_next", "f_back", "args"):
        try:
            if object.__getattribute__(holder, name) is held:
                return f".{name}"
        except Exception:
            continue
    if issubclass(kind, type) and type(held) is dict:
        return ".__dict__"
    return _attribute(holder, held) or f" → ({kind.__name__})"


def _attribute(holder: object, held: object) -> str:
    try:
        if object.__getattribute__(holder, "__dict__") is held:
            return ".__dict__"
    except AttributeError:
        pass
    return next((f".{name}" for name, value in display.attributes(holder).items() if value is held), "")


def _closure_label(function: Any, cell: object) -> str:
    names = (name for name, one in zip(function.__code__.co_freevars, function.__closure__, strict=True) if one is cell)
    return f" → {function.__qualname__}() closure {next(names)}"


def _first(items: Iterable[Any]) -> Iterator[Any]:
    """A large dict is too slow to search, so its first entries tell whether its keys or its values are of a type."""
    return (item for _, item in zip(range(_FEW), items, strict=False))


def _sites(places: Iterable[tuple[CodeType, int]]) -> list[HeapSite]:
    """Count the objects by the line that made them."""
    codes: dict[int, CodeType] = {}  # By identity, as a code object is slow to hash, and equal to one of another file.
    alike: dict[tuple[int, int], int] = {}
    for code, offset in places:
        codes[id(code)] = code
        alike[id(code), offset] = alike.get((id(code), offset), 0) + 1
    counts: dict[tuple[str, int], int] = {}
    for (number, offset), count in alike.items():
        code = codes[number]
        line = next((line for start, end, line in code.co_lines() if start <= offset < end), None)
        site = code.co_filename, line or code.co_firstlineno
        counts[site] = counts.get(site, 0) + count
    top = sorted(counts, key=lambda site: -counts[site])[:_SITES]
    return [{"file": file, "line": line, "count": counts[file, line]} for file, line in top]
