"""Python source that rebuilds values copied out of a recording."""

from __future__ import annotations

import datetime
import keyword
import math
from collections import Counter, deque
from collections.abc import Iterable
from typing import Any

from replaytrace.engine.copies import Instance, Member, Opaque
from replaytrace.errors import ReplaytraceError

RESTORE = '''\
def restore(cls, attributes):
    """An instance with the recorded attributes, made without calling __init__."""
    instance = cls.__new__(cls)
    for name, value in attributes.items():
        object.__setattr__(instance, name, value)
    return instance'''

STATE = '''\
def state(value):
    """What a value holds, in a form that == compares even if its class has no __eq__."""
    if isinstance(value, dict):
        return {key: state(item) for key, item in value.items()}
    if isinstance(value, (list, tuple, collections.deque)):
        return type(value), [state(item) for item in value]
    if hasattr(value, "tolist"):
        return state(value.tolist())
    if isinstance(value, BaseException):
        return type(value), state(value.args)
    if isinstance(value, enum.Enum) or type(value).__module__.partition(".")[0] in sys.stdlib_module_names:
        return value if value == value else "nan"
    return type(value), state(object.__getstate__(value))'''


class Literals:
    """Gathers the imports, helpers and variables that its expressions need."""

    def __init__(self, classes: dict[int, tuple[str, str]], main: str) -> None:
        self.modules: set[str] = set()
        self.helpers: dict[str, str] = {}
        self.assignments: list[str] = []
        self._classes = classes
        self._main = main
        self._uses: Counter[int] = Counter()
        self._variables: dict[int, str] = {}
        self._open: set[int] = set()
        self._lacks_equality = False

    def name(self, module: str, name: str) -> str:
        """An expression for a class or function."""
        module = self._main if module in ("__main__", "__mp_main__") else module
        # The names come from a recording, which may be anyone's, and go into code that will run.
        if not all(is_name(part) for part in f"{module}.{name}".split(".")):
            raise _refusal(f"uses {module}.{name}, which cannot be imported")
        if module == "builtins":
            return name
        module = "pathlib" if module.startswith("pathlib.") else module
        self.modules.add(module)
        return f"{module}.{name}"

    def share(self, values: Iterable[object]) -> None:
        """Find the mutable objects that are reached twice, so that they are aliases in the test too."""
        for value in values:
            self._uses[id(value)] += isinstance(value, list | dict | set | deque | bytearray | Instance)
            if self._uses[id(value)] <= 1:
                self.share(_parts(value))

    def source(self, value: Any) -> str:
        """Return an expression that builds the value."""
        if id(value) in self._variables:
            return self._variables[id(value)]
        if id(value) in self._open:
            raise _refusal("has a value that contains itself")
        self._open.add(id(value))
        text = self._write(value)
        self._open.remove(id(value))
        if self._uses[id(value)] > 1 and not isinstance(value, Member):
            variable = self._variables[id(value)] = f"shared_{len(self._variables) + 1}"
            self.assignments.append(f"{variable} = {text}")
            return variable
        return text

    def comparison(self, actual: str, expected: object) -> str:
        """Return a condition that holds if the expression `actual` equals the expected value."""
        if expected is None or isinstance(expected, bool):
            return f"{actual} is {expected}"
        self._lacks_equality = False
        text = self.source(expected)
        if not self._lacks_equality:
            return f"{actual} == {text}"
        self.modules |= {"collections", "enum"}
        self.helpers["state"] = STATE
        return f"state({actual}) == state({text})"

    def _write(self, value: Any) -> str:
        if type(value) is float and not math.isfinite(value):
            self._lacks_equality |= math.isnan(value)
            return f"float('{value}')"
        if type(value) is int and value.bit_length() > 10_000:
            return hex(value)
        if value is None or type(value) in (bool, int, float, str, bytes):
            return repr(value)
        if isinstance(value, Opaque):
            raise _refusal(f"has a value of type {type(value).__name__}, which cannot be written as source")
        module, name = self._classes[id(value)]
        cls = self.name(module, name)
        if isinstance(value, Member):
            return f"{cls}.{value.name}" if is_name(value.name) else f"{cls}({self.source(value.value)})"
        if isinstance(value, Instance):
            self._lacks_equality = True
            self.helpers["restore"] = RESTORE
            return f"restore({cls}, {self._display(vars(value))})"
        if isinstance(value, BaseException):
            self._lacks_equality = True
            return f"{cls}({self._items(value.args)})"
        if module == "numpy":
            self._lacks_equality = True
            array = f"numpy.array({self._plain(value.tolist())}, {str(value.dtype)!r})"
            return array if name == "ndarray" else f"{array}[()]"
        if hasattr(value, "_fields"):
            return f"{cls}({self._items(value)})"
        if isinstance(value, deque):
            return f"{cls}([{self._items(value)}], {value.maxlen})"
        if cls == "collections.defaultdict":
            kinds = {type(item).__name__ for item in value.values()} & {"int", "float", "str", "list", "set", "dict"}
            if len(kinds) != 1:
                raise _refusal("has a defaultdict whose default is not known")
            return f"{cls}({kinds.pop()}, {self._display(value)})"
        if isinstance(value, list | tuple | dict | set | frozenset):
            return self._display(value) if cls in ("list", "tuple", "dict", "set") else f"{cls}({self._display(value)})"
        if isinstance(value, datetime.date | datetime.time | datetime.timedelta | range | bytearray):
            return repr(value)
        return f"{cls}({str(value)!r})"

    def _plain(self, value: Any) -> str:
        if isinstance(value, list):
            return f"[{', '.join(map(self._plain, value))}]"
        return f"complex({str(value)!r})" if isinstance(value, complex) else self._write(value)

    def _items(self, values: Iterable[object]) -> str:
        return ", ".join(map(self.source, values))

    def _display(self, value: Any) -> str:
        if isinstance(value, dict):
            return "{" + ", ".join(f"{self.source(key)}: {self.source(item)}" for key, item in value.items()) + "}"
        if isinstance(value, list):
            return f"[{self._items(value)}]"
        if isinstance(value, tuple):
            return f"({self._items(value)}{',' * (len(value) == 1)})"
        return "{" + ", ".join(sorted(map(self.source, value))) + "}" if value else "set()"


def is_name(text: object) -> bool:
    """Tell whether `text` can be a variable's name."""
    return isinstance(text, str) and text.isidentifier() and not keyword.iskeyword(text)


def _parts(value: object) -> Iterable[object]:
    if isinstance(value, Instance):
        return vars(value).values()
    if isinstance(value, dict):
        return value.values()
    return value if isinstance(value, list | tuple | deque) else ()


def _refusal(reason: str) -> ReplaytraceError:
    return ReplaytraceError(f"That call {reason}. Name another call, or leave out --at to test the whole run.")
