"""The whole arguments and results of calls, got by replay: the log holds only the first items of each value."""

from __future__ import annotations

import builtins
import datetime
from collections import deque, namedtuple
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from fractions import Fraction
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any
from uuid import UUID

from replaytrace.engine.rerun import rerun
from replaytrace.errors import ReplaytraceError
from replaytrace.log.trace import Trace
from replaytrace.temporary import temporary_folder

if TYPE_CHECKING:
    from replaytrace.wire.actions import Copies

_FROM_TEXT: dict[str, Callable[[str], object]] = {
    "complex": complex,
    "Decimal": Decimal,
    "Fraction": Fraction,
    "UUID": UUID,
    "date": datetime.date.fromisoformat,
    "time": datetime.time.fromisoformat,
    "datetime": datetime.datetime.fromisoformat,
    "PosixPath": Path,
    "PurePosixPath": PurePosixPath,
}


class Instance:
    """Stands for an object of one of the program's classes. It has the object's attributes, and no methods."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r:.80}' for name, value in vars(self).items())})"


class Member(Instance):
    """Stands for a member of an enum. It equals its value, so that `status == "paid"` works."""

    name: str
    value: Any

    def __eq__(self, other: object) -> bool:
        return bool(self.value == (other.value if isinstance(other, Member) else other))

    def __hash__(self) -> int:
        return hash(self.value)


class Opaque:
    """Stands for an object that cannot be copied, such as a file or a function, or that is too large."""

    def __getattr__(self, name: str) -> Any:
        raise TypeError(f"a {type(self).__name__} cannot be copied out of the recording")

    def __eq__(self, other: object) -> Any:
        return self.equality

    def __bool__(self) -> Any:
        return self.truth

    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"


@dataclass
class Copied:
    """Whole copies of one call's arguments and result, taken in a replay."""

    arguments: dict[str, Any]
    """As they were on entry."""
    result: Any = field(default_factory=lambda: stand_in("opaque", "", "result that the replay did not reach"))
    """What the call returned or raised."""
    after: dict[str, Any] = field(default_factory=dict)
    """The same objects as `arguments`, as the call left them."""
    classes: dict[int, tuple[str, str]] = field(default_factory=dict)
    """By `id`, the module and name of the class of each object above that is not a plain scalar."""


def copy_calls(
    trace: Trace, wanted: Mapping[int, Collection[str]], results: bool = True, after: bool = False
) -> dict[int, Copied]:
    """Replay once, and copy the named arguments of each call id."""
    calls = [(call, tuple(wanted[call])) for call in sorted(wanted)]
    with temporary_folder() as folder:
        action: Copies = {"module": "copies", "calls": calls, "results": results, "after": after}
        done = rerun(trace, folder, actions=[action], keep_steps=False)
        reports = list(done.reports)
    copied: dict[int, Copied] = {}
    for report in reports:
        if "arguments" in report:
            entry = copied[report["call"]] = Copied({})
            builder = _Builder(entry.classes)
            entry.arguments = {name: builder.build(copy) for name, copy in report["arguments"].items()}
        elif "result" in report:
            entry = copied[report["call"]]
            entry.result = _Builder(entry.classes).build(report["result"])
            entry.after = {name: _Builder(entry.classes).build(copy) for name, copy in report["after"].items()}
    if len(copied) < len(calls) or (done.stop and done.stop["reason"] not in ("done", "exhausted")):
        why = done.stop["message"] if done.stop else "it ended before the last call"
        raise ReplaytraceError(f"The replay that copies the values stopped: {why}. `replaytrace replay` says more.")
    return copied


class _Builder:
    def __init__(self, classes: dict[int, tuple[str, str]]) -> None:
        self._classes = classes
        self._met: list[Any] = []

    def build(self, copy: Any) -> Any:
        """Rebuild a Python value from the runtime's description of it."""
        if not isinstance(copy, tuple):
            return copy
        if copy[0] == "again":
            return self._met[copy[1]]
        form, module, name, content, attributes = copy
        # A mutable object exists before its content does, so that the content may refer to it.
        number = len(self._met)
        made: Any = {"list": list, "dict": dict, "set": set}.get(form, lambda: stand_in(form, module, name))()
        self._met.append(made)
        items = [self.build(item) for item in content]
        match form:
            case "list":
                made.extend(items)
            case "set":
                made.update(items)
            case "dict":
                made.update(zip(items[::2], items[1::2], strict=True))
            case "enum":
                made.name, made.value = items
            case "instance" | "exception":
                vars(made).update({key: self.build(item) for key, item in attributes.items()})
                if form == "exception":
                    made.args = tuple(items)
            case "opaque":
                pass
            case _:
                made = self._met[number] = _immutable(form, name, items)
        if form != "scalar":
            self._classes[id(made)] = module, name
        return made


_stand_ins: dict[tuple[str, str, str], type] = {}


def stand_in(form: str, module: str, name: str) -> Any:
    """An empty object in place of one of that class. A built-in exception is the real thing."""
    key = form, module, name
    if key not in _stand_ins:
        base = {"instance": Instance, "enum": Member, "exception": Exception}.get(form, Opaque)
        _stand_ins[key] = type(name.rpartition(".")[2], (base,), {})
        if form == "exception" and module == "builtins" and "Group" not in name:
            known = getattr(builtins, name, None)
            if isinstance(known, type) and issubclass(known, BaseException):
                _stand_ins[key] = known
    return _stand_ins[key].__new__(_stand_ins[key])  # type: ignore[call-overload]


def _immutable(form: str, name: str, items: list[Any]) -> object:
    match form:
        case "text":
            return _FROM_TEXT[name](items[0])
        case "timedelta":
            return datetime.timedelta(*items)
        case "range":
            return range(*items)
        case "scalar":
            return items[0]
        case "frozendict":
            return vars(builtins)[form](zip(items[::2], items[1::2], strict=True))
        case "deque":
            return deque(items[1:], items[0])
        case "namedtuple":
            return namedtuple("Fields", items[0], rename=True)(*items[1:])
        case "numpy":
            import numpy

            array = numpy.array(items[1], dtype=items[0])
            return array if items[2] else array[()]
    return {"tuple": tuple, "frozenset": frozenset, "bytearray": bytearray}[form](items)
