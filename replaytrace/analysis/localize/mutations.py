"""The small edits of a statement that are worth trying as experiments."""

import ast
import difflib
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from replaytrace.analysis.localize.expressions import SYMBOLS, Rewriter, other_operators
from replaytrace.analysis.localize.vocabulary import Vocabulary
from replaytrace.analysis.why.syntax import Function, Loop, Source, Statement, split_lines

_SIMPLE = (ast.Assign, ast.AugAssign, ast.AnnAssign, ast.Expr, ast.Delete)
_JUMPS = (ast.Return, ast.Break, ast.Continue, ast.Raise)
_OPERANDS_OF = (ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Await, ast.Starred)
_NEGATED: dict[type[ast.cmpop], ast.cmpop] = {ast.NotEq: ast.Eq(), ast.IsNot: ast.Is(), ast.NotIn: ast.In()}
# A table of data would otherwise use up the whole budget.
_MOST_NODES = 120


@dataclass(frozen=True)
class Mutation:
    """One small edit of a statement's source."""

    source: Source
    statement: Statement
    line: int
    """The line that is to blame if this edit removes the failure."""
    start: int
    end: int
    text: str
    plausibility: float
    wording: str = ""

    @property
    def added_lines(self) -> int:
        return self.text.count("\n") - self.source.text.count("\n", self.start, self.end)

    @property
    def inverts(self) -> bool:
        """Whether it turns the whole condition of a branch round, so that every run of the line goes the other way."""
        test = getattr(self.statement.node, "test", None)
        if not isinstance(self.statement.node, ast.If) or not test or self.source.span(test) != (self.start, self.end):
            return False
        old, new = (_positive(text) for text in (self.source.segment(test), self.text))
        return old[0] == new[0] and old[1] != new[1]

    def describe(self) -> str:
        """Describe the edit, as a phrase such as "changing `<` to `<=`"."""
        old = self.source.text[self.start : self.end]
        return self.wording or f"changing `{_brief(old)}` to `{_brief(self.text)}`"

    def patch(self, path: str) -> str:
        """Return the edit as a unified diff of the file at `path`."""
        changed = self.source.text[: self.start] + self.text + self.source.text[self.end :]
        lines = difflib.unified_diff(self.source.lines, split_lines(changed), f"a/{path}", f"b/{path}")
        return "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)


def mutations(statement: Statement, vocabulary: Vocabulary) -> list[Mutation]:
    """Some may not compile. No two give the same text."""
    node = statement.node
    if isinstance(node, ast.Assert | ast.Import | ast.ImportFrom | ast.ClassDef | ast.Global | ast.Nonlocal):
        return []
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
        return []
    source = vocabulary.source
    editor = _Editor(statement, vocabulary)
    found = sorted(
        [
            *editor.expressions(),
            *editor.statement_itself(),
            *editor.copies(),
            *editor.moves(),
            *editor.exchanges(),
            *editor.insertions(),
        ],
        key=lambda mutation: -mutation.plausibility,
    )
    low, high = min((m.start for m in found), default=0), max((m.end for m in found), default=0)
    seen = {source.text[low:high]}
    distinct = []
    for mutation in found:
        text = source.text[low : mutation.start] + mutation.text + source.text[mutation.end : high]
        if text not in seen:
            seen.add(text)
            distinct.append(mutation)
    return distinct


class _Editor:
    def __init__(self, statement: Statement, vocabulary: Vocabulary) -> None:
        self.statement = statement
        self.words = vocabulary
        self.source = vocabulary.source
        self.rewriter = Rewriter(vocabulary, statement)

    def _edit(self, start: int, end: int, text: str, plausibility: float, wording: str = "") -> Mutation:
        return Mutation(self.source, self.statement, self.statement.line, start, end, text, plausibility, wording)

    def expressions(self) -> Iterator[Mutation]:
        """Yield the mutations that rewrite one expression of the statement."""
        node = self.statement.node
        parts = self.statement.parts
        if isinstance(node, Function):
            parts = [default for default in (*node.args.defaults, *node.args.kw_defaults) if default]
        elif isinstance(node, ast.match_case):
            parts = [node.guard] if node.guard else []
        pairs: list[tuple[ast.AST, ast.AST]] = [(part, node) for part in parts]
        for child, parent in pairs:
            if len(pairs) < _MOST_NODES:
                pairs += [(below, child) for below in ast.iter_child_nodes(child)]
            if not isinstance(child, ast.expr) or isinstance(parent, ast.JoinedStr):
                continue
            start, end = self.source.span(child)
            bracketed = self.source.text[start - 1 : start] == "(" and self.source.text[end : end + 1] == ")"
            for rewrite in self.rewriter.rewrites(child, parent):
                enclose = rewrite.loose and not bracketed and _binds_tightly(child, parent)
                text = f"({rewrite.text})" if enclose else rewrite.text
                line = child.lineno + _first_changed_line(self.source.text[start:end], text)
                yield Mutation(self.source, self.statement, line, start, end, text, rewrite.plausibility)

    def statement_itself(self) -> Iterator[Mutation]:
        node = self.statement.node
        if not isinstance(node, ast.stmt):
            return
        start, end = self.source.span(node)
        text = self.rewriter.text
        if isinstance(node, _SIMPLE + _JUMPS):
            yield self._edit(start, end, "pass", 0.6, f"removing `{_brief(self.source.segment(node))}`")
        match node:
            case ast.AugAssign(target, operator, value):
                for symbol, plausibility in [*other_operators(SYMBOLS[type(operator)]), ("", 0.7)]:
                    if symbol != "**":
                        yield self._edit(start, end, f"{text(target)} {symbol}= {text(value)}", plausibility)
                if self.words.sort(target) in ("text", "sequence"):
                    prepended = f"{text(target)} = {self.rewriter.atom(value)} + {text(target)}"
                    yield self._edit(start, end, prepended, 0.45)
            case ast.Assign([ast.Name() | ast.Attribute() | ast.Subscript() as target], value):
                for symbol, plausibility in (("+", 0.55), ("-", 0.3), ("*", 0.3)):
                    yield self._edit(start, end, f"{text(target)} {symbol}= {text(value)}", plausibility)
                if isinstance(value, ast.Name | ast.Attribute | ast.Subscript):
                    yield self._edit(start, end, f"{text(value)} = {text(target)}", 0.4)
            case ast.Expr(ast.Call(callee) as call):
                yield self._edit(start, end, f"return {text(call)}", 0.35)
                # A result that was dropped, as if the function worked in place.
                subject = callee.value if isinstance(callee, ast.Attribute) else next(iter(call.args), None)
                if isinstance(subject, ast.Name):
                    yield self._edit(start, end, f"{subject.id} = {text(call)}", 0.4)
            case ast.Break():
                yield self._edit(start, end, "continue", 0.8)
            case ast.Continue():
                yield self._edit(start, end, "break", 0.8)
            case ast.Return() if self._in_loop():
                yield from (self._edit(start, end, jump, 0.35) for jump in ("break", "continue"))
            case ast.While():
                yield self._edit(start, start + len("while"), "if", 0.4)
            case ast.If() if self.source.text.startswith("elif", start):
                yield self._edit(start, start + len("elif"), "if", 0.5)
            case ast.If(orelse=orelse):
                if not orelse:
                    yield self._edit(start, start + len("if"), "while", 0.4)
                if (before := self._neighbour(-1)) and isinstance(before.node, ast.If):
                    yield self._edit(start, start + len("if"), "elif", 0.45)

    def copies(self) -> Iterator[Mutation]:
        """A container that gets a second name, where a copy may have been meant."""
        node = self.statement.node
        if not isinstance(node, ast.Assign | ast.AnnAssign | ast.Return):
            return
        if not isinstance(node.value, ast.Name | ast.Attribute | ast.Subscript):
            return
        targets = node.targets if isinstance(node, ast.Assign) else []
        if {self.words.sort(name) for name in (node.value, *targets)} & {"sequence", "set", "mapping"}:
            yield self._edit(*self.source.span(node.value), f"{self.source.segment(node.value)}.copy()", 0.7)

    def moves(self) -> Iterator[Mutation]:
        """The statement one place later, or one level further in or out."""
        statement, source = self.statement, self.source
        if not self._has_own_lines(statement) or not isinstance(statement.node, (*_SIMPLE, *_JUMPS, ast.If)):
            return
        start, end = self._lines_of(statement)
        own, indent, quoted = source.text[start:end], source.indent(statement.line), _brief(source.line(statement.line))
        after, before, parent = self._neighbour(1), self._neighbour(-1), statement.parent
        if after and self._has_own_lines(after) and not isinstance(after.node, Function | ast.ClassDef):
            middle, last = self._lines_of(after)
            swapped = self._ended(source.text[middle:last]) + source.text[end:middle] + own
            yield self._edit(start, last, swapped, 0.35, f"moving `{quoted}` below the next statement")
        if not after and parent and isinstance(parent.node, Loop | ast.If) and len(statement.siblings) > 1:
            outer = source.indent(parent.line)
            yield self._edit(start, end, _reindent(own, indent, outer), 0.45, f"dedenting `{quoted}`")
        if before and isinstance(before.node, Loop | ast.If) and self._has_own_lines(inner := before.children[-1]):
            deeper = _reindent(own, indent, source.indent(inner.line))
            yield self._edit(start, end, deeper, 0.35, f"indenting `{quoted}`")

    def exchanges(self) -> Iterator[Mutation]:
        """Two results that stand in each other's place, which no edit of either alone would mend."""
        node = self.statement.node
        returns = [s.node for s in self.words.statements if isinstance(s.node, ast.Return) and s.node.value]
        if not isinstance(node, ast.Return) or not node.value:
            return
        later = [other.value for other in returns if other.lineno > self.statement.last_line and other.value]
        (start, end), own = self.source.span(node.value), self.source.segment(node.value)
        for other in later[:2]:
            middle, last = self.source.span(other)
            text = self.source.segment(other) + self.source.text[end:middle] + own
            yield self._edit(start, last, text, 0.55, f"exchanging its result with that of line {other.lineno}")
        flags = [other for other in later if ast.unparse(other) in ("True", "False")]
        if own in ("True", "False") and len(flags) > 1:
            text, position = "", start
            for flag in (node.value, *flags):
                low, high = self.source.span(flag)
                text += self.source.text[position:low] + str(ast.unparse(flag) == "False")
                position = high
            yield self._edit(start, position, text, 0.5, "inverting its result and the later ones")

    def insertions(self) -> Iterator[Mutation]:
        """A statement that may be missing. The line to blame is the one next to the gap."""
        statement, source = self.statement, self.source
        if not self._has_own_lines(statement) or isinstance(statement.node, Function):
            return
        start, end = self._lines_of(statement)
        indent = source.indent(statement.line)
        if isinstance(statement.node, _SIMPLE):
            lead = "" if source.text[start:end].endswith("\n") else source.newline
            for text, plausibility in self._missing():
                line = f"{lead}{indent}{text}{source.newline}"
                yield self._edit(end, end, line, plausibility, f"adding `{text}` after it")
        before = self._neighbour(-1)
        if not before or not isinstance(before.node, _SIMPLE):
            for text, plausibility in [*self._missing(), *(() if before else self._guards())]:
                line = f"{indent}{text}{source.newline}"
                yield self._edit(start, start, line, plausibility * 0.9, f"adding `{text}` before it")

    def _missing(self) -> Iterator[tuple[str, float]]:
        names, sort = self.rewriter.variables[:6], self.words.sort_of_name
        loop = self._in_loop()
        last = not self._neighbour(1)
        if loop and last:
            yield "break", 0.3
            yield "continue", 0.2
        tested = {n.id for n in loop.walk() if isinstance(n, ast.Name)} if loop else set()
        if loop and isinstance(loop.node, ast.While):
            yield from self._progress(loop.node.test)
        for name in names:
            if sort(name) in ("number", None) and loop:
                weight = 0.35 if name in tested and isinstance(loop.node, ast.While) else 0.13
                yield from ((f"{name} {change}", weight) for change in ("+= 1", "-= 1"))
                yield f"{name} = 0", 0.11
            elif sort(name) == "sequence":
                yield f"{name} = sorted({name})", 0.13
                yield f"{name}.pop()", 0.1
            for other in names:
                if other != name and loop and last:
                    if sort(name) in ("sequence", "set"):
                        yield f"{name}.{'add' if sort(name) == 'set' else 'append'}({other})", 0.12
                    elif sort(name) == sort(other):
                        yield f"{name} = {other}", 0.12
        nearby = [s for s in self.words.statements if isinstance(s.node, _SIMPLE) and s.line == s.last_line]
        for other_statement in sorted(nearby, key=lambda s: abs(s.line - self.statement.line))[:6]:
            node = other_statement.node
            if isinstance(node, _SIMPLE) and not isinstance(getattr(node, "value", None), ast.JoinedStr):
                yield self.source.segment(node), 0.14

    def _progress(self, test: ast.expr) -> Iterator[tuple[str, float]]:
        """Steps towards the end of a `while` loop."""
        for node in ast.walk(test):
            if isinstance(node, ast.Name) and self.words.is_variable(node.id):
                sort = self.words.sort(node)
                if sort == "number":
                    yield from ((f"{node.id} {change}", 0.2) for change in ("//= 2", "//= 10", "*= 2"))
                elif sort in ("text", "sequence"):
                    yield f"{node.id} = {node.id}[1:]", 0.2
            elif isinstance(node, ast.Compare):
                for side, other in itertools.permutations((node.left, node.comparators[0])):
                    if isinstance(side, ast.Name) and not isinstance(other, ast.Constant):
                        yield f"{side.id} -= {self.rewriter.text(other)}", 0.25

    def _guards(self) -> Iterator[tuple[str, float]]:
        """An early way out for a case that the code below cannot handle."""
        parent = self.statement.parent
        if parent and isinstance(parent.node, Loop):
            targets = [n.id for n in parent.walk() if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)]
            yield from ((f"if not {name}: continue", 0.2) for name in targets)
        elif parent and isinstance(parent.node, Function):
            for argument in [a.arg for a in parent.node.args.args if a.arg not in ("self", "cls")][:3]:
                for result in (argument, "None", "0", "False", "True"):
                    yield f"if not {argument}: return {result}", 0.15

    def _in_loop(self) -> Statement | None:
        scope = self.statement.scope
        return next((s for s in self.statement.ancestors() if isinstance(s.node, Loop) and s.scope is scope), None)

    def _neighbour(self, distance: int) -> Statement | None:
        siblings = self.statement.siblings
        index = siblings.index(self.statement) + distance
        return siblings[index] if 0 <= index < len(siblings) else None

    def _has_own_lines(self, statement: Statement) -> bool:
        return (
            isinstance(statement.node, ast.stmt)
            and len(self.source.at(statement.line)) == 1
            and not self.source.line(statement.line).startswith("elif")
        )

    def _lines_of(self, statement: Statement) -> tuple[int, int]:
        last = getattr(statement.node, "end_lineno", statement.last_line)
        return self.source.offset(statement.line), self.source.offset(last + 1)

    def _ended(self, text: str) -> str:
        return text if text.endswith("\n") else text + self.source.newline


def _positive(condition: str) -> tuple[str, bool]:
    """A condition without its outermost negation, and whether it had one."""
    try:
        node = ast.parse(f"({condition})", mode="eval").body
    except SyntaxError:
        return condition, False
    match node:
        case ast.UnaryOp(ast.Not(), operand):
            text, negated = _positive(ast.unparse(operand))
            return text, not negated
        case ast.Compare(left, [operator], right) if type(operator) in _NEGATED:
            return ast.unparse(ast.Compare(left, [_NEGATED[type(operator)]], right)), True
    return ast.unparse(node), False


def _binds_tightly(child: ast.expr, parent: ast.AST) -> bool:
    if isinstance(parent, ast.Attribute | ast.Subscript):
        return parent.value is child
    if isinstance(parent, ast.Compare):
        return isinstance(child, ast.BoolOp | ast.IfExp | ast.Compare)
    if isinstance(parent, ast.BoolOp):
        return isinstance(child, ast.BoolOp | ast.IfExp)
    return isinstance(parent, _OPERANDS_OF)


def _first_changed_line(old: str, new: str) -> int:
    pairs = zip(old.split("\n"), new.split("\n"), strict=False)
    return next((index for index, (a, b) in enumerate(pairs) if a != b), 0)


def _reindent(text: str, old: str, new: str) -> str:
    return "".join(new + line.removeprefix(old) if line.strip() else line for line in split_lines(text))


def _brief(text: str, width: int = 70) -> str:
    text = " ".join(text.split()) if "\n" in text else text
    return text if len(text) <= width else text[: width - 1] + "…"
