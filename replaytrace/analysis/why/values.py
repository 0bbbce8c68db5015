"""What an expression was worth, as far as the log tells without running anything."""

import ast
import builtins
import operator
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

from replaytrace.analysis.why.runs import Place, Run, Runs
from replaytrace.log.model import Frame, Moment, Value
from replaytrace.log.states import innermost_frame

ANY = "[?]"
"""A selector whose key is not known. The others are labels as in `Value.children`: `.name`, `[3]`, `['key']`."""
SEQUENCES = ("list", "tuple", "deque", "bytearray", "array", "ndarray", "memoryview")

_ARITHMETIC: dict[type[ast.AST], Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
_COMPARISONS: dict[type[ast.AST], Callable[[Any, Any], Any]] = {
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}
_MOST_OBJECTS = 300
ONLY_READ = (
    "debug",
    "info",
    "warning",
    "error",
    "dump",
    "dumps",
    "pprint",
    "write",
    "writerow",
    "writerows",
    "writelines",
)
"""Library functions that leave their arguments as they were."""
_HARMLESS_BUILTINS = frozenset(vars(builtins)) - {"setattr", "delattr", "exec", "eval"}


def type_name(value: Value) -> str:
    """Return the name of a value's type, without its module."""
    return value.type.rpartition(".")[2]


def child(value: Value | None, selector: str) -> Value | None:
    """Return the recorded item or attribute that a selector such as `[3]` or `.x` names."""
    return next((part for label, part in value.children if label == selector), None) if value else None


def index_of(selector: str) -> int | None:
    """Return 3 for the selector `[3]`, and None for a selector that is no integer index."""
    digits = selector[1:-1]
    return int(digits) if selector[0] == "[" and digits.removeprefix("-").isdecimal() else None


def objects_in(values: list[Value], most: int = _MOST_OBJECTS) -> Iterator[Value]:
    """The mutable objects in and below these values, the outermost first."""
    seen: set[int] = set()
    queue = [value for value in values if value.mutable]
    for value in queue:
        if value.id in seen:
            continue
        if value.id is not None:
            seen.add(value.id)
            yield value
        if len(queue) < most:
            queue += [part for _, part in value.children if part.mutable]


def _literal(value: object) -> Value:
    return Value(repr(value), type(value).__name__, number=value if isinstance(value, int | float) else None)


class Values:
    """The log has the variables as each step begins and ends. A statement in between sees some of each."""

    def __init__(self, runs: Runs) -> None:
        self.runs = runs
        self.frame = lru_cache(maxsize=256)(self._frame)

    def _frame(self, step: int, after: bool) -> Frame:
        self.runs.charge(step)
        return innermost_frame(self.runs.trace.step_log, Moment(step, after=after))

    def variable(self, name: str, step: int, after: bool) -> Value | None:
        """Return a local or global variable's value before or after a step."""
        frame = self.frame(step, after)
        return frame.locals.get(name) or frame.globals.get(name)

    def named(self, name: str, run: Run, place: Place) -> Value | None:
        """Return a variable's value at a place inside a step, or None if the recording does not hold it."""
        sequence = self.runs.sequence(self.runs.at(place.step)[0])
        binders = [index for index, s in enumerate(sequence) if name in run.module.facts(s).bindings]
        earlier = [index for index in binders if index < place.index_]
        if not earlier:
            return self.variable(name, place.step, False)
        unfinished = self.runs.ends_in_call(Place(place.step, binders[-1]))
        if len(binders) - unfinished <= len(earlier) or not self._rebound(name, place):
            return self.variable(name, place.step, True)
        binder = self.runs.run(Place(place.step, earlier[-1]))
        binding = binder.facts.bindings[name]
        plain = isinstance(binder.statement.node, ast.Assign) and not binding.shape
        return self.of(binding.value, binder) if binding.value and plain else None

    def _rebound(self, name: str, place: Place) -> bool:
        """A block stores a local at most once, but it may store a global many times."""
        return name not in self.runs.at(place.step)[0].code.slots

    def of(self, node: ast.expr, run: Run) -> Value | None:
        """As the run begins."""
        match node:
            case ast.Constant(value):
                return _literal(value)
            case ast.Name(name):
                return None if node in run.facts.inner else self.named(name, run, run.start)
            case ast.Attribute(base) | ast.Subscript(base):
                selector = self.selector(node, run)
                return child(self.current(self.of(base, run), selector, run), selector)
            case ast.UnaryOp(ast.USub(), operand) if (number := self.integer(operand, run)) is not None:
                return _literal(-number)
            case ast.UnaryOp(ast.USub(), ast.Constant(float(fraction))):
                return _literal(-fraction)
            case ast.BinOp(ast.Constant(int(base_number)), ast.Pow(), ast.Constant(int(power))) if power < 100:
                return _literal(base_number**power)
            case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
                a, b = self.integer(left, run), self.integer(right, run)
                if a is not None and b is not None and (b or not isinstance(op, ast.FloorDiv | ast.Mod)):
                    return _literal(_ARITHMETIC[type(op)](a, b))
            case ast.Call(ast.Name("len"), [argument]):
                sized = self.current(self.of(argument, run), ANY, run)
                if sized and sized.length is not None and type_name(sized) != "ndarray":
                    return _literal(sized.length)
            case ast.Tuple(items):
                parts = [self.of(item, run) for item in items]
                if all(part and not part.cut and not part.mutable for part in parts):
                    return Value(
                        f"({', '.join(part.text for part in parts if part)}{',' * (len(parts) == 1)})", "tuple"
                    )
        return None

    def truth(self, node: ast.expr, run: Run) -> bool | None:
        """Return whether a condition held in a run, or None if the recorded values do not tell."""
        match node:
            case ast.UnaryOp(ast.Not(), operand):
                inner = self.truth(operand, run)
                return None if inner is None else not inner
            case ast.Compare(left, [op], [right]) if type(op) in _COMPARISONS:
                a, b = self.of(left, run), self.of(right, run)
                known = a and b and a.number is not None and b.number is not None
                return bool(_COMPARISONS[type(op)](a.number, b.number)) if a and b and known else None
        value = self.of(node, run)
        if value and value.number is not None:
            return bool(value.number)
        return value.text not in ("None", "''") if value and type_name(value) in ("NoneType", "str") else None

    def integer(self, node: ast.expr, run: Run) -> int | None:
        """Return an expression's value in a run, if it is known and an integer."""
        value = self.of(node, run)
        return int(value.number) if value and isinstance(value.number, int) else None

    def selector(self, node: ast.Attribute | ast.Subscript, run: Run) -> str:
        """Return the selector, such as `.x` or `[3]`, that an attribute or subscript used in a run."""
        if isinstance(node, ast.Attribute):
            owner = next((s.node for s in run.statement.ancestors() if isinstance(s.node, ast.ClassDef)), None)
            private = owner and node.attr.startswith("__") and not node.attr.endswith("__")
            return f"._{owner.name.lstrip('_')}{node.attr}" if owner and private else f".{node.attr}"
        return self.key(node.slice, node.value, run)

    def key(self, index: ast.expr, base: ast.expr, run: Run) -> str:
        """Return the selector for a subscript's key, or `ANY` if the key is unknown."""
        key = self.of(index, run)
        if not key or key.cut or key.mutable or key.type == "slice":
            return ANY
        if not isinstance(key.number, int):
            return f"[{key.text}]"
        if key.number < 0:
            owner = self.current(self.of(base, run), ANY, run)
            if not owner or type_name(owner) in SEQUENCES:
                return f"[{key.number + owner.length}]" if owner and owner.length else ANY
        return f"[{int(key.number)}]"

    def current(self, value: Value | None, selector: str, run: Run) -> Value | None:
        """The description of an object from whichever end of the step is right about that part of it."""
        if value is None or value.id is None:
            return value
        step, index = run.start
        writers = [
            number
            for number, statement in enumerate(self.runs.sequence(self.runs.at(step)[0]))
            for write in run.module.facts(statement).writes
            if (f".{write.target.attr}" == selector if isinstance(write.target, ast.Attribute) and write.replaces
                else selector[0] == "[")
        ]  # fmt: skip
        if not writers:
            return value
        before, after = (self._described(value.id, step, end) for end in (False, True))
        if writers[-1] < index:
            return after or value
        if before and writers[0] >= index:
            return before
        if selector == ANY:
            moved = any(
                write.method and write.method != "in place"
                for statement in self.runs.sequence(self.runs.at(step)[0])
                for write in run.module.facts(statement).writes
            )
            return value if not moved or (before and after and before.length == after.length) else None
        old, new = child(before, selector), child(after, selector)
        return after if old and new and (old.id, old.id or old.text) == (new.id, new.id or new.text) else None

    def handed_over(self, identity: int, run: Run, arguments_only: bool = False) -> bool:
        """Return whether a statement gives an object, or its `__dict__`, to code that is not recorded."""
        for call in run.facts.calls:
            name = getattr(call.func, "attr", None) or getattr(call.func, "id", "")
            if name in ONLY_READ or (isinstance(call.func, ast.Name) and name in _HARMLESS_BUILTINS):
                continue
            # A container's own methods only keep what they are given, but a module's `add` may change it.
            owner_value = self.of(call.func.value, run) if isinstance(call.func, ast.Attribute) else None
            keeps = owner_value and type_name(owner_value) in ("list", "dict", "set", "deque", "str")
            given = [] if keeps else [*call.args, *(keyword.value for keyword in call.keywords)]
            if isinstance(call.func, ast.Attribute) and not arguments_only:
                given.append(call.func.value)
            for node in given:
                match node:
                    case ast.Attribute(owner, "__dict__") | ast.Call(ast.Name("vars"), [owner]):
                        node = owner
                value = self.named(node.id, run, run.start) if isinstance(node, ast.Name) else self.of(node, run)
                if value and value.id == identity and not self.runs.ends_in_call(run.end):
                    return True
        return False

    def lacks(self, owner: Value, node: ast.Attribute | ast.Subscript, run: Run) -> bool:
        """Whether a list, tuple or dict is known to have no such item."""
        selector = self.selector(node, run)
        current, index = self.current(owner, selector, run), index_of(selector)
        if not current or selector[0] != "[" or selector == ANY:
            return False
        if type_name(current) in ("list", "tuple"):
            return index is None or not 0 <= index < (current.length or 0)
        return type_name(current) == "dict" and not current.cut and not child(current, selector)

    def length(self, value: Value, run: Run) -> int | None:
        """Of a list as the run begins, counting back over the appends that the rest of the step made."""
        after = self._described(value.id, run.end.step, True) if value.id is not None else None
        length = after.length if after else None
        sequence = self.runs.sequence(self.runs.at(run.end.step)[0])
        for index in range(run.end.index_, len(sequence)):
            for write in run.module.facts(sequence[index]).writes:
                if length is None or write.replaces:
                    continue
                target = self.of(write.target, self.runs.run(Place(run.end.step, index)))
                if target is None or target.id == value.id:
                    simple = target and write.method == "append" and isinstance(sequence[index].node, ast.Expr)
                    length = length - 1 if simple else None
        return length

    def _described(self, identity: int, step: int, after: bool) -> Value | None:
        frame = self.frame(step, after)
        roots = [*frame.locals.values(), *frame.globals.values()]
        return next((value for value in objects_in(roots) if value.id == identity), None)

    def after(self, node: ast.expr, run: Run) -> Value | None:
        """Of a name, attribute or item that the run has just set."""
        later = Place(run.end.step, run.end.index_ + 1)
        if isinstance(node, ast.Name):
            value = self.named(node.id, run, later)
            return value if not value or value.id is None else self._described(value.id, run.end.step, True) or value
        if not isinstance(node, ast.Attribute | ast.Subscript):
            return None
        done = Run(run.statement, later, later, run.call, run.code, run.module)
        selector = self.selector(node, run)
        value = child(self.current(self.of(node.value, done), selector, done), selector)
        return value if not value or value.id is None else self._described(value.id, run.end.step, True) or value
