"""What a mutation may put in place of something else: the names and constants nearby, and related functions."""

import ast
import builtins
from collections.abc import Mapping
from functools import cached_property
from typing import Literal

from replaytrace.analysis.why.calls import called_name
from replaytrace.analysis.why.syntax import Function, Source, Statement

Sort = Literal["number", "truth", "text", "sequence", "set", "mapping", "object"]

SORT_OF_TYPE: dict[str, Sort] = {
    "bool": "truth",
    **dict.fromkeys(("int", "float", "complex", "Decimal", "Fraction"), "number"),
    **dict.fromkeys(("str", "bytes"), "text"),
    **dict.fromkeys(("list", "tuple", "deque", "range", "bytearray"), "sequence"),
    **dict.fromkeys(("set", "frozenset"), "set"),
    **dict.fromkeys(("dict", "defaultdict", "OrderedDict", "Counter"), "mapping"),
}
_SORT_OF_CALL: dict[str, Sort] = {
    **SORT_OF_TYPE,
    **dict.fromkeys(("len", "sum", "abs", "ord", "round", "count", "index", "find", "floor", "ceil"), "number"),
    **dict.fromkeys(("chr", "join", "lower", "upper", "strip", "replace", "format", "repr", "bin", "hex"), "text"),
    **dict.fromkeys(("sorted", "split", "splitlines"), "sequence"),
    **dict.fromkeys(("any", "all", "isinstance", "startswith", "endswith", "hasattr"), "truth"),
    **dict.fromkeys(("enumerate", "zip", "map", "filter", "reversed", "iter", "items", "keys", "values"), "object"),
}

_FAMILIES = [
    family.split()
    for family in (
        "min max sum",
        "any all",
        "floor ceil round trunc",
        "int float round str",
        "list set tuple sorted reversed",
        "len sum",
        "ord chr",
        "bin oct hex",
        "repr str",
        "map filter",
        "sin cos tan",
        "log log2 log10 exp sqrt",
        "lower upper swapcase title capitalize",
        "islower isupper isalpha isdigit isalnum isspace",
        "startswith endswith",
        "strip lstrip rstrip",
        "split rsplit",
        "partition rpartition",
        "removeprefix removesuffix",
        "ljust rjust center",
        "find rfind index count",
        "append extend appendleft remove",
        "pop popleft",
        "add update discard remove",
        "get pop setdefault",
        "sort reverse",
        "keys values items",
        "union intersection difference symmetric_difference",
        "issubset issuperset isdisjoint",
        "match search fullmatch",
        "bisect_left bisect_right",
        "nsmallest nlargest",
        "takewhile dropwhile",
        "permutations combinations",
        "copy deepcopy",
    )
]


def related(name: str) -> list[str]:
    """Standard functions and methods that are easily taken for this one."""
    return list(dict.fromkeys(other for family in _FAMILIES if name in family for other in family if other != name))


class Vocabulary:
    """Of one function, or of a module's top level. `types` gives the type name of each recorded variable."""

    def __init__(self, source: Source, scope: Statement | None, types: Mapping[str, str]) -> None:
        self.source = source
        self._types = types
        self.statements = list(scope.descendants()) if scope else [s for s in source.statements if not s.scope]
        owners = [s for s in (scope, *scope.ancestors()) if isinstance(s.node, Function)] if scope else []
        self.class_name = getattr(scope.scope.node, "name", "") if scope and scope.scope else ""
        self._nodes = [node for statement in self.statements for node in statement.walk()]
        visible = [node for owner in owners for s in (owner, *owner.descendants()) for node in s.walk()]
        self._bound: dict[str, int] = {}
        for node in visible or self._nodes:
            if isinstance(node, ast.arg):
                self._bound.setdefault(node.arg, node.lineno)
            elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                self._bound.setdefault(node.id, node.lineno)

    def is_variable(self, name: str) -> bool:
        """Tell whether the scope assigns this name, or the recording has a value for it."""
        return name in self._bound or name in self._types

    def variables(self, statement: Statement, most: int = 12) -> list[str]:
        """Those that can have a value when the statement runs, the nearest first."""
        loops = [s.node for s in statement.ancestors() if isinstance(s.node, ast.For | ast.While)]
        last = max([statement.last_line, *(loop.end_lineno or 0 for loop in loops)])
        names = [name for name, line in self._bound.items() if line <= last and name not in ("_", "self", "cls")]
        return sorted(names, key=lambda name: abs(self._bound[name] - statement.line))[:most]

    def sort(self, node: ast.AST) -> Sort | None:
        """None where it cannot be told."""
        match node:
            case ast.Constant(value):
                return SORT_OF_TYPE.get(type(value).__name__, "object")
            case ast.Name(name):
                return self.sort_of_name(name)
            case ast.Compare() | ast.UnaryOp(ast.Not()):
                return "truth"
            case ast.UnaryOp():
                return "number"
            case ast.BinOp(left, ast.Add() | ast.Mult() | ast.Mod() | ast.Sub() | ast.BitAnd() | ast.BitOr(), right):
                return self.sort(left) or self.sort(right)
            case ast.BinOp():
                return "number"
            case ast.JoinedStr():
                return "text"
            case ast.List() | ast.Tuple() | ast.ListComp():
                return "sequence"
            case ast.Set() | ast.SetComp():
                return "set"
            case ast.Dict() | ast.DictComp():
                return "mapping"
            case ast.Lambda() | ast.GeneratorExp():
                return "object"
            case ast.BoolOp(_, values):
                return self.sort(values[-1])
            case ast.Subscript(value, index) if isinstance(index, ast.Slice) or self.sort(value) == "text":
                return self.sort(value)
            case ast.Call():
                return _SORT_OF_CALL.get(called_name(node))
        return None

    def sort_of_name(self, name: str) -> Sort | None:
        """Return the kind of value that a variable held in the recording, if that is known."""
        known = self._types.get(name, "NoneType")
        return None if known == "NoneType" else SORT_OF_TYPE.get(known, "object")

    def builtin_type(self, name: str) -> str | None:
        """Return the type of value that a variable held in the recording, if it has a built-in name."""
        known = self._types.get(name, "")
        return known if hasattr(builtins, known) else None

    @cached_property
    def constants(self) -> list[object]:
        docstrings = {id(s.node.value) for s in self.statements if isinstance(s.node, ast.Expr)}
        found = [n.value for n in self._nodes if isinstance(n, ast.Constant) and id(n) not in docstrings]
        return list({(type(value), value): value for value in found if len(repr(value)) < 30}.values())

    @cached_property
    def phrases(self) -> list[ast.expr]:
        """Short expressions that the function already uses, such as `len(items)` or `row[i]`."""
        found: dict[str, ast.expr] = {
            self.source.segment(node): node
            for node in self._nodes
            if isinstance(node, ast.Subscript | ast.BinOp) or (isinstance(node, ast.Call) and self.sort(node))
        }
        return [node for text, node in found.items() if len(text) <= 24 and "\n" not in text][:10]

    @cached_property
    def functions(self) -> list[Function]:
        return [s.node for s in self.source.top if isinstance(s.node, Function)]

    def attributes(self, node: ast.Attribute, most: int = 8) -> list[str]:
        """Others that the file uses on the same expression, the nearest first."""
        base = self.source.segment(node.value)
        others = sorted(self._attributes.get(base, []), key=lambda other: abs(other.lineno - node.lineno))
        return list(dict.fromkeys(other.attr for other in others if other.attr != node.attr))[:most]

    @cached_property
    def _attributes(self) -> dict[str, list[ast.Attribute]]:
        owner = self.statements[0].scope if self.statements else None
        around = owner.scope.node if owner and owner.scope else owner.node if owner else self.source.tree
        found: dict[str, list[ast.Attribute]] = {}
        for node in ast.walk(around):
            if isinstance(node, ast.Attribute):
                found.setdefault(self.source.segment(node.value), []).append(node)
        return found
