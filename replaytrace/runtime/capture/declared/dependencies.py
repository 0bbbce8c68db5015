"""Hashes what a call of a declared function depends on, beside its plain arguments.

A fork never runs the function, so a recorded result holds only if all this is unchanged: the user's code that the
function can reach by name, the globals and class attributes that this code names, and the state of its arguments.
"""

from __future__ import annotations

import sys

from replaytrace.runtime import _native
from replaytrace.runtime.core import scope

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import CodeType
    from typing import Any

    Hashes = dict[str, int | None]  # by a label that can stand in a sentence. None equals nothing
    Expected = dict[str, tuple[int | None, int | None]]  # what the call found, and what a rerun finds

MAX_OBJECTS = 50_000  # in one value; a larger one has no hash
_ABSENT = 0
_DEEPEST = 40
_SCALARS = (type(None), bool, int, float, complex, str)
_CONTAINERS: tuple[Any, ...] = (dict, list, tuple, set, frozenset)
_FUNCTION, _MODULE, _CODE = type(lambda: None), type(sys), type((lambda: None).__code__)
_WRAPPING = ("__func__", "fget", "__wrapped__", "func")  # of methods, properties, decorated and partial functions

_codes: dict[int, tuple[CodeType, int, frozenset[str]]] = {}
_undone: dict[tuple[str, int | None], int | None] = {}  # by label and the hash that a call left: the hash in a rerun


class _Incomparable(Exception):
    """A value is too large, or keeps its state to itself."""


def _hash(parts: object) -> int:
    return _native.checksum(repr(parts).encode(errors="backslashreplace"))


def _describe_code(code: CodeType) -> tuple[int, frozenset[str]]:
    """Return a hash of what code does, whichever lines it stands on, and the names that it uses."""
    if id(code) not in _codes:
        inner = [_describe_code(each) for each in code.co_consts if type(each) is _CODE]
        constants = [
            sorted(map(repr, c)) if type(c) is frozenset else c for c in code.co_consts if type(c) is not _CODE
        ]
        digest = _hash((code.co_code, code.co_exceptiontable, code.co_names, constants, [each for each, _ in inner]))
        _codes[id(code)] = code, digest, frozenset(code.co_names).union(*[names for _, names in inner])
    return _codes[id(code)][1:]


def _is_users(module: object) -> bool:
    file = vars(module).get("__file__") if isinstance(module, _MODULE) else None
    return isinstance(file, str) and scope.is_users(file)


def _attributes(value: object) -> dict[str, Any]:
    """Return what an instance holds in its dict and its slots, without running its class's code."""
    found: dict[str, Any] = {}
    for kind in type(value).__mro__:
        for name, slot in vars(kind).items():
            try:
                if type(slot).__name__ == "member_descriptor":
                    found[name] = slot.__get__(value)
                elif name == "__dict__":
                    found |= slot.__get__(value)
            except AttributeError:
                continue
    return found


class _Survey:
    """Follows names from a function to all of the user's code and data that they lead to."""

    def __init__(self) -> None:
        self.hashes: Hashes = {}
        self._namespaces: dict[str, Any] = {}
        self._names: set[str] = set()
        self._met: dict[int, tuple[object, int]] = {}
        self._count = 0

    def add(self, label: str, value: object) -> None:
        """Hash a value under a label that can stand in a sentence."""
        self._met, self._count = {}, 0
        try:
            self.hashes[label] = self._value(value, 0)
        except _Incomparable:
            self.hashes[label] = None

    def add_argument(self, label: str, value: object) -> None:
        """Hash an argument. Each attribute of the user's own object stands alone, as the call may change some."""
        if not _is_users(sys.modules.get(type(value).__module__)) or isinstance(value, (*_CONTAINERS, *_SCALARS, type)):
            self.add(label, value)
            if not isinstance(value, (*_CONTAINERS, _FUNCTION, _MODULE, type)) and _state(value) is None:
                self.hashes[label] = None
            return
        self.add(f"the class of {label}", type(value))
        for name, item in _attributes(value).items():
            self.add(f"`{name}` of {label}", item)

    def follow_names(self) -> None:
        """Hash each global and class attribute that the code met so far names, until nothing new is met."""
        while new := dict(self._named()):
            for label, value in new.items():
                self.add(label, value)

    def _named(self) -> Iterator[tuple[str, object]]:
        for name in self._names:
            if _is_users(sys.modules.get(name)):  # It may be imported inside a function.
                self._namespaces[name] = vars(sys.modules[name])
        for owner, namespace in self._namespaces.items():
            for name, value in namespace.items():
                is_called_by_python = type(value) is _FUNCTION and name.startswith("__")
                if (name in self._names or is_called_by_python) and f"{owner}.{name}" not in self.hashes:
                    yield f"{owner}.{name}", value

    def _function(self, function: Any, depth: int) -> object:
        if not scope.is_users(function.__code__.co_filename):
            return function.__qualname__, self._value(vars(function).get("__wrapped__"), depth)
        digest, names = _describe_code(function.__code__)
        self._names |= names
        self._namespaces[function.__globals__.get("__name__", "")] = function.__globals__
        cells = [cell.cell_contents for cell in function.__closure__ or () if not repr(cell).endswith(" empty>")]
        return digest, self._value([function.__defaults__, function.__kwdefaults__, cells], depth)

    def _value(self, value: Any, depth: int) -> int:
        kind = type(value)
        self._count += 1
        if self._count > MAX_OBJECTS or depth > _DEEPEST:
            raise _Incomparable
        if kind in _SCALARS:
            return _hash(hex(value) if kind is int else value)
        if kind is bytes:
            return _native.checksum(value)
        if id(value) in self._met:
            return self._met[id(value)][1]
        self._met[id(value)] = value, 1  # within itself
        self._met[id(value)] = value, _hash((kind.__qualname__, self._parts(value, depth + 1)))
        return self._met[id(value)][1]

    def _parts(self, value: Any, depth: int) -> object:
        kind = type(value)
        if kind is _FUNCTION:
            return self._function(value, depth)
        if issubclass(kind, _MODULE):
            if _is_users(value):
                self._namespaces[value.__name__] = vars(value)
            return value.__name__
        if issubclass(kind, type):
            for base in value.__mro__:
                if _is_users(sys.modules.get(base.__module__)):
                    self._namespaces[base.__qualname__] = vars(base)
            return value.__qualname__
        for base in _CONTAINERS:
            if issubclass(kind, base):
                items = [part for pair in dict.items(value) for part in pair] if base is dict else base.__iter__(value)
                hashes = [self._value(item, depth) for item in items]
                return sorted(hashes) if base in (set, frozenset) else hashes
        if _is_users(sys.modules.get(kind.__module__)):
            plain = [base.__repr__(value) for base in (int, float, str) if isinstance(value, base)]
            return self._value([kind, plain, _attributes(value)], depth)
        return self._value(_state(value), depth)


def _state(value: Any) -> object:
    """Return what a library's object holds, as `pickle` would see it. A handle, such as a lock, gives None."""
    kind = type(value)
    wrapped = [getattr(value, name) for name in _WRAPPING if hasattr(kind, name) or name in _attributes(value)]
    if wrapped:
        return [*wrapped, *[getattr(value, name, None) for name in ("__self__", "args", "keywords")]]
    if kind is bytearray:
        return bytes(value)
    try:
        reduced = value.__reduce_ex__(4)
        return reduced if isinstance(reduced, str) else [*reduced[1:3], *[list(rest or ()) for rest in reduced[3:5]]]
    except Exception:
        return None


def survey(function: Any, arguments: dict[str, object]) -> Hashes:
    """Return a hash of each thing that the call depends on, by a label. `arguments` are those that are not data."""
    found = _Survey()
    found.add("its code", function)
    for label, value in arguments.items():
        found.add_argument(label, value)
    found.follow_names()
    return found.hashes


def as_in_reruns(hashes: Hashes) -> Expected:
    """Pair each hash with the one in a rerun, where earlier calls have changed nothing, such as a lazy connection."""
    return {label: (digest, _undone.get((label, digest), digest)) for label, digest in hashes.items()}


def note_changes(before: Hashes, after: Hashes) -> None:
    """Remember what a call has changed among its own dependencies."""
    for label, digest in after.items():
        if digest != (was := before.get(label, _ABSENT)):
            _undone[label, digest] = _undone.get((label, was), was)


def first_change(expected: Expected, now: Hashes) -> str | None:
    """Say which dependency of a call is not as it was for the recorded call, if any."""
    for label in expected | now:
        digest = now.get(label, _ABSENT)
        if digest is None:
            return f"{label} cannot be compared"
        if digest not in expected.get(label, (_ABSENT,)):
            return f"{label} has changed"
    return None
