"""Small mutations of one expression.

Each comes with a plausibility from 0 to 1: how often such a slip is a real bug's whole cause. Swapping or removing
something is more plausible than adding something, because additions can be bent to fit any few tests.
"""

import ast
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from replaytrace.analysis.localize.vocabulary import Sort, Vocabulary, related
from replaytrace.analysis.why.calls import called_name
from replaytrace.analysis.why.syntax import Statement


class Rewrite(NamedTuple):
    text: str
    plausibility: float
    loose: bool = False
    """It needs parentheses when it is an operand."""


Rewrites = Iterator[Rewrite]

SYMBOLS: dict[type[ast.AST], str] = {
    **{ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//", ast.Mod: "%", ast.Pow: "**"},
    **{ast.BitAnd: "&", ast.BitOr: "|", ast.BitXor: "^", ast.LShift: "<<", ast.RShift: ">>", ast.MatMult: "@"},
    **{ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="},
    **{ast.Is: "is", ast.IsNot: "is not", ast.In: "in", ast.NotIn: "not in", ast.And: "and", ast.Or: "or"},
}
# For each operator: those it is most easily taken for, then the rest of its family.
_CONFUSIONS = {
    "+": ("-", "* // %"),
    "-": ("+", "* // % /"),
    "*": ("+ /", "- // % **"),
    "/": ("// *", "% + -"),
    "//": ("/ %", "* + -"),
    "%": ("//", "/ * + -"),
    "**": ("*", "+"),
    "&": ("|", "^"),
    "|": ("&", "^"),
    "^": ("& |", "**"),
    "<<": (">>", ""),
    ">>": ("<<", ""),
    "@": ("*", ""),
    "<": ("<= >", ">= == !="),
    "<=": ("< >=", "> == !="),
    ">": (">= <", "<= == !="),
    ">=": ("> <=", "< == !="),
    "==": ("!=", "<= >= < >"),
    "!=": ("==", "< > <= >="),
    "is": ("is,not", "=="),
    "is not": ("is", "!="),
    "in": ("not,in", "=="),
    "not in": ("in", "!="),
    "and": ("or", ""),
    "or": ("and", ""),
}
_WRAPPERS: dict[Sort, list[tuple[str, float]]] = {
    "number": [("abs({})", 0.45), ("-{atom}", 0.3), ("int({})", 0.25), ("round({})", 0.22), ("max(0, {})", 0.2)],
    "text": [
        *[("{atom}.lower()", 0.4), ("{atom}.upper()", 0.25), ("{atom}.strip()", 0.3), ("{atom}[::-1]", 0.25)],
        *[("{atom}[1:]", 0.3), ("{atom}[:-1]", 0.3), ("int({})", 0.2), ("len({})", 0.2), ("set({})", 0.15)],
    ],
    "sequence": [
        *[("sorted({})", 0.4), ("{atom}[::-1]", 0.3), ("{atom}[1:]", 0.3), ("{atom}[:-1]", 0.3), ("list({})", 0.3)],
        *[("set({})", 0.25), ("len({})", 0.2), ("sum({})", 0.12), ("tuple({})", 0.12)],
    ],
    "set": [("sorted({})", 0.35), ("len({})", 0.2), ("set({})", 0.2)],
    "mapping": [("dict({})", 0.3), ("{atom}.items()", 0.25), ("{atom}.values()", 0.25)],
    "object": [("list({})", 0.2)],
}
_PATTERN_SIGN = re.compile(r"\\[dswb]|\(\?|[\].)][*+{]|\[\w-\w")
_PATTERN_PART = re.compile(r"(?P<set>\\[dsw]|\[\^?\]?(?:\\.|[^\]\\])*\])|\\.|\{(?:\d*,)?(?P<count>\d+)\}|[*+]\??|\$")
_OTHER_REPEATS = {"*": ["+", "*?"], "+": ["*", "+?"], "*?": ["*"], "+?": ["+"], "$": ["", r"\Z"]}
_MOST_PATTERNS = 24
_ATOMS = (ast.Name, ast.Constant, ast.Call, ast.Attribute, ast.Subscript, ast.List, ast.Dict, ast.Set, ast.JoinedStr)


def _other_patterns(text: str) -> Iterator[tuple[str, float]]:
    """If a text looks like a regular expression, yield it with one class of characters or one count changed."""
    for part in _PATTERN_PART.finditer(text) if _PATTERN_SIGN.search(text) else ():
        if part["count"]:
            others = [f"{{1,{part['count']}}}", f"{{{part['count']},}}"]
        elif part["set"]:
            others = [r"[\s\S]", r"\W" if part[0] == r"\s" else r"\S"]
        else:
            others = _OTHER_REPEATS.get(part[0], [])
        yield from ((text[: part.start()] + other + text[part.end() :], 0.55) for other in others)


def other_operators(symbol: str) -> Iterator[tuple[str, float]]:
    """Yield the operators that a programmer may have meant instead, each with its plausibility."""
    for group, plausibility in zip(_CONFUSIONS[symbol], (0.95, 0.65), strict=True):
        for other in group.split():
            yield other.replace(",", " "), plausibility


class Rewriter:
    """Rewrites the expressions of one statement."""

    def __init__(self, vocabulary: Vocabulary, statement: Statement) -> None:
        self.words = vocabulary
        self.source = vocabulary.source
        self.variables = vocabulary.variables(statement)

    def text(self, node: ast.expr | ast.keyword) -> str:
        """Return a node's source, in parentheses if it needs them to span lines."""
        text = self.source.segment(node)
        return f"({text})" if "\n" in text and not isinstance(node, (*_ATOMS, ast.keyword)) else text

    def atom(self, node: ast.expr) -> str:
        """Return a node's source, in parentheses unless it can be an operand as it is."""
        text = self.source.segment(node)
        return text if isinstance(node, (*_ATOMS, ast.ListComp, ast.SetComp, ast.DictComp)) else f"({text})"

    def keep(self, node: ast.expr, plausibility: float) -> Rewrite:
        """Return the rewrite that replaces an expression by `node`, one of its parts."""
        return Rewrite(self.text(node), plausibility, not isinstance(node, _ATOMS))

    def replacing(self, whole: ast.expr, *changes: tuple[ast.expr | ast.keyword, str]) -> str:
        """The text of `whole` with some of its parts replaced."""
        base, text = self.source.span(whole)[0], self.source.segment(whole)
        for (start, end), new in sorted(((self.source.span(part), new) for part, new in changes), reverse=True):
            text = text[: start - base] + new + text[end - base :]
        return text

    def rewrites(self, node: ast.expr, parent: ast.AST) -> Rewrites:
        """Yield the plausible replacements for an expression."""
        if isinstance(parent, ast.Call) and parent.func is node:
            yield from self._callee(node, parent)
            return
        if isinstance(node, ast.Name):
            yield from self._name(node)
        elif isinstance(node, ast.Attribute):
            yield self.keep(node.value, 0.4)
            for other in self.words.attributes(node):
                yield Rewrite(f"{self.atom(node.value)}.{other}", 0.65)
        if not isinstance(getattr(node, "ctx", ast.Load()), ast.Load):
            if isinstance(node, ast.Tuple):
                yield from self._swaps(node, node.elts, 0.6)
            return
        yield from self._structure(node)
        if _is_condition(node, parent):
            yield from self._condition(node, parent)
        elif not isinstance(node, ast.Slice | ast.Starred | ast.Lambda) and not isinstance(parent, ast.Expr):
            yield from self._additions(node, parent)

    def _structure(self, node: ast.expr) -> Rewrites:
        match node:
            case ast.Constant():
                yield from self._constant(node)
            case ast.Compare(left, operators, comparators):
                for operator, pair in zip(operators, itertools.pairwise([left, *comparators]), strict=True):
                    yield from self._operator(node, operator, *pair)
                if isinstance(operators[0], ast.In | ast.NotIn):
                    yield from self._swaps(node, [left, comparators[0]], 0.5)
            case ast.BinOp(left, operator, right):
                yield from self._operator(node, operator, left, right)
                yield self.keep(left, 0.9 if isinstance(right, ast.Constant) else 0.75)
                yield self.keep(right, 0.85 if isinstance(left, ast.Constant) else 0.7)
                if not isinstance(operator, ast.Add | ast.Mult) or self.words.sort(node) != "number":
                    yield Rewrite(f"{self.atom(right)} {SYMBOLS[type(operator)]} {self.atom(left)}", 0.7, True)
                if isinstance(left, ast.BinOp):
                    regrouped = f"({self.text(left.right)} {SYMBOLS[type(operator)]} {self.atom(right)})"
                    yield Rewrite(f"{self.atom(left.left)} {SYMBOLS[type(left.op)]} {regrouped}", 0.35, True)
                if isinstance(right, ast.BinOp):
                    regrouped = f"({self.text(left)} {SYMBOLS[type(operator)]} {self.atom(right.left)})"
                    yield Rewrite(f"{regrouped} {SYMBOLS[type(right.op)]} {self.atom(right.right)}", 0.35, True)
            case ast.BoolOp(operator, values):
                yield from self._connectives(node, operator, values)
            case ast.UnaryOp(_, operand):
                yield self.keep(operand, 0.8)
            case ast.IfExp(_, body, orelse):
                yield from self._swaps(node, [body, orelse], 0.7)
                yield self.keep(body, 0.6)
                yield self.keep(orelse, 0.6)
            case ast.Call():
                yield from self._call(node)
            case ast.Subscript():
                yield from self._subscript(node)
            case ast.List(items) | ast.Tuple(items) | ast.Set(items):
                yield from self._display(node, items)

    def _operator(self, node: ast.expr, operator: ast.AST, left: ast.expr, right: ast.expr) -> Rewrites:
        base, text = self.source.span(node)[0], self.source.segment(node)
        start, end = self.source.span(left)[1] - base, self.source.span(right)[0] - base
        symbol = SYMBOLS[type(operator)]
        textual = "text" in (self.words.sort(left), self.words.sort(right))
        if found := re.search(re.escape(symbol).replace(r"\ ", r"\s+"), text[start:end]):
            for other, plausibility in other_operators(symbol):
                if textual and isinstance(node, ast.BinOp):
                    continue
                # `**` easily makes numbers that take minutes to compute.
                if other != "**" or isinstance(right, ast.Constant):
                    new = text[: start + found.start()] + other + text[start + found.end() :]
                    yield Rewrite(new, plausibility * (0.6 if textual and other[0] in "<>" else 1))

    def _connectives(self, node: ast.expr, operator: ast.boolop, values: list[ast.expr]) -> Rewrites:
        symbol = SYMBOLS[type(operator)]
        texts = [self.atom(v) if isinstance(v, ast.BoolOp | ast.IfExp) else self.text(v) for v in values]
        yield Rewrite(f" {_CONFUSIONS[symbol][0]} ".join(texts), 0.95, True)
        if len(values) > 2:
            for pair in itertools.pairwise(values):
                yield from (Rewrite(new.text, 0.7) for new in self._operator(node, operator, *pair))
        for index in range(len(values)):
            yield Rewrite(f" {symbol} ".join(texts[:index] + texts[index + 1 :]), 0.8, True)
        yield from self._swaps(node, values, 0.3)

    def _swaps(self, node: ast.expr, parts: list[ast.expr], plausibility: float) -> Rewrites:
        for a, b in itertools.combinations(parts, 2) if len(parts) <= 4 else itertools.pairwise(parts[:8]):
            yield Rewrite(self.replacing(node, (a, self.text(b)), (b, self.text(a))), plausibility)

    def _name(self, node: ast.Name) -> Rewrites:
        if not self.words.is_variable(node.id):
            yield from (Rewrite(other, 0.6) for other in related(node.id))
            if not node.id.isupper():
                return
        own = self.words.sort(node)
        for other in self.variables:
            sort = self.words.sort_of_name(other)
            yield Rewrite(other, 0.8 if sort == own else 0.55 if None in (own, sort) else 0.25)
        if not isinstance(node.ctx, ast.Load):
            return
        for phrase in self.words.phrases:
            if self.words.sort(phrase) in (own, None):
                yield self.keep(phrase, 0.28)
        if own in ("number", None):
            yield from (Rewrite(number, 0.25) for number in ("0", "1"))
            for other in self.variables:
                if self.words.sort_of_name(other) in ("sequence", "text"):
                    yield Rewrite(f"len({other})", 0.3)
                    yield Rewrite(f"{other}[{node.id}]", 0.2)

    def _constant(self, node: ast.Constant) -> Rewrites:
        value = node.value
        alike = [constant for constant in self.words.constants if type(constant) is type(value)]
        others: list[tuple[object, float]] = [(constant, 0.55) for constant in alike[:8]]
        if isinstance(value, bool):
            others = [(not value, 0.9), (None, 0.3)]
        elif isinstance(value, int | float):
            others += [(value + 1, 0.9), (value - 1, 0.9), (0, 0.75), (1, 0.75), (-value, 0.5), (2, 0.5), (-1, 0.45)]
            others += [(value + 2, 0.4), (value - 2, 0.4), (value * 2, 0.35), (value * 10, 0.35), (10, 0.3)]
            others += [(value / 10 if isinstance(value, float) else value // 10, 0.35)]
        elif isinstance(value, str):
            others += [("", 0.7), (" ", 0.5), (value.strip(), 0.55), (value.swapcase(), 0.45), (value + " ", 0.3)]
            others += [(value + value.swapcase(), 0.3), (value[::-1], 0.25)]
            if len(value) <= 16:
                others += [(value[:i] + value[i + 1 :], 0.4) for i in range(len(value))]
            else:
                others += [(value[1:], 0.4), (value[:-1], 0.4)]
            others += itertools.islice(_other_patterns(value), _MOST_PATTERNS)
        elif value is None:
            others = [(0, 0.4), (False, 0.35), (True, 0.3), ("", 0.3), ([], 0.3)]
        for other, plausibility in others:
            if other != value or (type(other) is not type(value) and value is None):
                yield Rewrite(repr(other), plausibility, repr(other).startswith("-"))
        for name in self.variables:
            if value is None or self.words.sort_of_name(name) in (self.words.sort(node), None):
                yield Rewrite(name, 0.35)

    def _callee(self, node: ast.expr, call: ast.Call) -> Rewrites:
        name = called_name(call)
        if isinstance(node, ast.Attribute):
            base = self.atom(node.value)
            yield from (Rewrite(f"{base}.{other}", 0.8) for other in related(name))
            yield from (Rewrite(f"{base}.{other}", 0.45) for other in self.words.attributes(node, 5))
        elif isinstance(node, ast.Name):
            yield from (Rewrite(other, 0.8 if i == 0 else 0.6) for i, other in enumerate(related(name)))
            if name == self.words.class_name:
                yield Rewrite("type(self)", 0.6)
            functions = self.words.functions
            if any(function.name == name for function in functions):
                fitting = [f for f in functions if len(f.args.args) == len(call.args)]
                for function in sorted(fitting, key=lambda f: abs(f.lineno - node.lineno))[:5]:
                    yield Rewrite(function.name, 0.45)

    def _call(self, node: ast.Call) -> Rewrites:
        name, callee = called_name(node), self.text(node.func)
        given: list[ast.expr | ast.keyword] = [*node.args, *node.keywords]
        texts = [self.text(part) for part in given]
        for argument in node.args[:3]:
            if not isinstance(argument, ast.Starred | ast.GeneratorExp):
                yield self.keep(argument, 0.7 if len(node.args) == 1 else 0.45)
        if isinstance(node.func, ast.Attribute):
            yield self.keep(node.func.value, 0.65)
        yield from self._swaps(node, node.args, 0.75)
        for index in range(len(given)):
            if len(given) > 1 or isinstance(node.func, ast.Attribute):
                yield Rewrite(f"{callee}({', '.join(texts[:index] + texts[index + 1 :])})", 0.65)
        if name in ("sorted", "sort") and all(keyword.arg != "reverse" for keyword in node.keywords):
            yield Rewrite(f"{callee}({', '.join([*texts, 'reverse=True'])})", 0.55)
        elif name == "range" and len(texts) == 1:
            yield Rewrite(f"range(1, {texts[0]})", 0.55)
            yield from (Rewrite(f"range({other}, {texts[0]})", 0.25) for other in self._numbers())
        elif (name, len(texts)) in (("enumerate", 1), ("round", 1), ("pop", 0), ("split", 1), ("get", 1)):
            yield from (Rewrite(f"{callee}({', '.join([*texts, extra])})", 0.45) for extra in "012")
        elif name in ("strip", "lstrip", "rstrip", "split") and not texts:
            yield Rewrite(f'{callee}(" ")', 0.4)
        elif name == "isinstance" and len(texts) == 2 and (kind := self.words.builtin_type(texts[0])):
            yield Rewrite(f"isinstance({texts[0]}, ({texts[1]}, {kind}))", 0.5)
            yield Rewrite(f"{self.text(node)} and not isinstance({texts[0]}, {kind})", 0.5, True)
        if len(texts) == 1 and any(function.name == name for function in self.words.functions):
            yield Rewrite(f"{callee}({self.text(node)})", 0.2)

    def _subscript(self, node: ast.Subscript) -> Rewrites:
        base, index = self.atom(node.value), node.slice
        yield self.keep(node.value, 0.7 if isinstance(index, ast.Slice) else 0.4)
        if isinstance(index, ast.Slice):
            lower, upper, stride = (self.text(part) if part else "" for part in (index.lower, index.upper, index.step))
            options = [("", upper, stride), (lower, "", stride), (lower, upper, ""), (upper, lower, stride)]
            options += [(lower or "1", upper, stride), (lower, upper or "-1", stride)]
            yield from (Rewrite(f"{base}[{a}:{b}{':' * bool(c)}{c}]", 0.6) for a, b, c in options)
        elif self.words.sort(node.value) == "mapping":
            yield Rewrite(f"{base}.get({self.text(index)})", 0.35)
            yield Rewrite(f"{base}.get({self.text(index)}, 0)", 0.35)
        elif not isinstance(index, ast.Tuple):
            yield Rewrite(f"{base}[{self.text(index)}:]", 0.25)
            yield Rewrite(f"{base}[:{self.text(index)}]", 0.25)
        if isinstance(node.value, ast.Subscript):
            yield from self._swaps(node, [node.value.slice, index], 0.6)

    def _display(self, node: ast.expr, items: list[ast.expr]) -> Rewrites:
        yield from self._swaps(node, items, 0.65)
        opening, closing = list("[]" if isinstance(node, ast.List) else "{}" if isinstance(node, ast.Set) else "()")
        texts = [self.text(item) for item in items]
        for index in range(len(items) if len(items) <= 16 else 0):
            rest = texts[:index] + texts[index + 1 :]
            yield Rewrite(opening + ", ".join(rest) + "," * (len(rest) == 1 and opening == "(") + closing, 0.6)
        if isinstance(node, ast.List) and len(items) <= 3:
            extras = ["0", "1", *(self.variables if items else ["[]", "''", *self.variables])]
            yield from (Rewrite(f"[{', '.join([*texts, extra])}]", 0.25) for extra in extras)

    def _condition(self, node: ast.expr, parent: ast.AST) -> Rewrites:
        text = self.atom(node) if isinstance(node, ast.BoolOp | ast.IfExp) else self.text(node)
        if not isinstance(node, ast.UnaryOp):
            yield Rewrite(f"not {text}", 0.5 if isinstance(node, ast.Compare | ast.BoolOp) else 0.8, True)
        if isinstance(node, ast.Name | ast.Attribute):
            yield Rewrite(f"{text} is not None", 0.5, True)
        elif isinstance(node, ast.UnaryOp) and isinstance(node.operand, ast.Name | ast.Attribute):
            yield Rewrite(f"{self.text(node.operand)} is None", 0.5, True)
        elif isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.Is | ast.IsNot):
            yield Rewrite("not " * isinstance(node.ops[0], ast.Is) + self.atom(node.left), 0.4, True)
        if isinstance(parent, ast.BoolOp):
            return
        yield Rewrite("False", 0.5)
        if not isinstance(parent, ast.While):
            yield Rewrite("True", 0.5)
        clauses = [(name, f"not {name}", 0.2) for name in self.variables[:6]]
        numbers = self._numbers()[:4]
        clauses += [(f"{a} > 0", f"{a} < 0", 0.13) for a in numbers] + [(f"{a} > 1", f"{a} == 1", 0.1) for a in numbers]
        for a, b in itertools.combinations(numbers, 2):
            clauses += [(f"{a} != {b}", f"{a} == {b}", 0.12), (f"{a} < {b}", f"{a} > {b}", 0.1)]
            clauses += [(f"{a} > {b}", f"{a} < {b}", 0.1)]
        for needed, enough, plausibility in clauses:
            yield Rewrite(f"{needed} and {text}", plausibility, True)
            yield Rewrite(f"{enough} or {text}", plausibility, True)

    def _additions(self, node: ast.expr, parent: ast.AST) -> Rewrites:
        if isinstance(node, ast.Constant) or (isinstance(node, ast.Name) and not self.words.is_variable(node.id)):
            return
        sort, text, atom = self.words.sort(node), self.text(node), self.atom(node)
        if sort == "truth":
            yield Rewrite(f"not {text}", 0.5, True)
            return
        # What is indexed or has a method called on it is no number.
        receiver = isinstance(parent, ast.Attribute | ast.Subscript) and parent.value is node
        sorts: list[Sort] = [sort] if sort else ["text", "sequence"] if receiver else ["number", "text", "sequence"]
        for assumed in sorts:
            weight = 1 if sort else 0.8 if assumed == "number" else 0.55
            # Where a variable is made is a likelier place for the slip than where it is used.
            weight *= 0.92 if isinstance(node, ast.Name) else 1
            for template, plausibility in _WRAPPERS[assumed]:
                yield Rewrite(template.format(text, atom=atom), plausibility * weight, template[0] == "-")
        if "number" in sorts:
            bound = isinstance(parent, ast.Slice | ast.Subscript) or (
                isinstance(parent, ast.Call) and called_name(parent) == "range"
            )
            term = text if isinstance(node, ast.BinOp) else atom
            for sign in "+-":
                yield Rewrite(f"{term} {sign} 1", 0.75 if bound else 0.45 if sort else 0.35, True)
            if not isinstance(parent, ast.BinOp):
                yield from (Rewrite(f"{atom} {tail}", 0.18, True) for tail in ("* 2", "// 2", "/ 2", "** 2"))
                for other, symbol in itertools.product(self._numbers()[:4], "+-*/%"):
                    yield Rewrite(f"{atom} {symbol} {other}", 0.14 if symbol in "+-" else 0.11, True)
        elif sort in ("text", "sequence"):
            for other in self._numbers()[:3]:
                yield Rewrite(f"{atom}[{other}:]", 0.15)
                yield Rewrite(f"{atom}[:{other}]", 0.15)
                yield Rewrite(f"{atom}[{other}]", 0.12)
        if isinstance(parent, ast.Assign) and isinstance(target := parent.targets[0], ast.Name) and "number" in sorts:
            yield from (Rewrite(f"{pick}({target.id}, {text})", 0.25) for pick in ("max", "min"))
        if isinstance(parent, ast.Return | ast.Assign):
            yield from (Rewrite(f"{kind}({text})", 0.3) for kind in ("bool", "str"))
        if isinstance(parent, ast.Return) and not isinstance(node, ast.Name):
            yield from (Rewrite(name, 0.3) for name in self.variables)

    def _numbers(self) -> list[str]:
        return [name for name in self.variables if self.words.sort_of_name(name) in ("number", None)]


def _is_condition(node: ast.expr, parent: ast.AST) -> bool:
    if isinstance(parent, ast.comprehension):
        return node in parent.ifs
    if isinstance(parent, ast.BoolOp):
        return True
    return getattr(parent, "test", None) is node or getattr(parent, "guard", None) is node
