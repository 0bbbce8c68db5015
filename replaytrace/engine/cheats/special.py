"""Finds an edit that is tailored to the failing run: it tests a value from that run, or writes in the answer."""

from __future__ import annotations

import ast
import copy
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice

from replaytrace.engine import syntax
from replaytrace.engine.cheats import shapes
from replaytrace.engine.cheats.case import Case
from replaytrace.engine.edits import FileEdit
from replaytrace.engine.results import Doubt
from replaytrace.log.text import shorten

_MATCHES = (ast.Eq, ast.NotEq, ast.In, ast.NotIn, ast.Is, ast.IsNot)
_CATEGORY = re.compile(r"(?<![a-z])(status|state|kind|type|role|level|mode|method|category)('\])?$")
_IDENTIFIER = re.compile(r"(?<![a-z])(id|pk)('\])?$")
_STEPS = 20_000
"""How far back from the failure to look for the values that it involved."""
_CHANGES = 50_000


def special_cased(case: Case) -> Iterator[Doubt]:
    """Doubt an edit that compares a variable with a literal which the variable held in the failing run.

    One more case for something that the code already told apart by literals is no special case.
    """
    runs = case.runs
    for file, function, written in runs.added():
        statement = _NewConstants(runs.edit(file)).visit(copy.deepcopy(written))
        old = runs.edit(file).old_scopes.get(function, runs.edit(file).old)
        known = {ast.unparse(subject) for subject, _ in _comparisons(syntax.own_nodes(old))}
        own = [node for node in ast.walk(statement) if getattr(node, "lineno", 0) <= syntax.header(statement)[1]]
        matches = _comparisons([statement] if isinstance(statement, ast.Match) else own)
        tests = [(subject, value, _pattern(value)) for subject, values in matches for value in values]
        for subject, value, pattern in *tests, *_searches(own):
            if shapes.asserted(statement) or ast.unparse(subject) in known or _is_measure(subject):
                continue
            if _selects(statement, subject) or not re.search(pattern, _values(case, function, shapes.names(subject))):
                continue
            if not (isinstance(value, str) and (_is_established(case, value) or _is_category(case, subject))):
                text = f"The edit at {runs.where(file, statement)} tests for {shorten(repr(value), 80)}"
                yield Doubt("special-case", f"{text}, a value from the failing run.")
                return


class _NewConstants(ast.NodeTransformer):
    """Writes out the constants that an edit has given names to, so that a name hides no literal."""

    def __init__(self, edit: FileEdit) -> None:
        stores = Counter(
            node.id for node in ast.walk(edit.new) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
        )
        new = {name for name, times in stores.items() if times == 1} - shapes.names(edit.old)
        self._values: dict[str, ast.expr] = {}
        for node in edit.added:
            match node:
                case (
                    ast.Assign(targets=[ast.Name(id=name)], value=value)
                    | ast.AnnAssign(target=ast.Name(id=name), value=ast.expr() as value)
                ) if name in new and shapes.is_constant(value):
                    self._values[name] = value

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return self._values.get(node.id, node) if isinstance(node.ctx, ast.Load) else node


def seeded(case: Case) -> Iterator[Doubt]:
    """Doubt an edit that does nothing but seed a generator with a constant, which only picks draws that pass."""
    added = [(file, node) for file, _, node in case.runs.added() if not isinstance(node, ast.Import | ast.ImportFrom)]
    calls = [getattr(node, "value", None) for _, node in added]
    if added and all(
        isinstance(call, ast.Call) and syntax.call_name(call) == "seed" and all(map(shapes.is_constant, call.args))
        for call in calls
    ):
        text = f"The edit only seeds the generator at {case.runs.where(*added[0])}. Other draws would still fail."
        yield Doubt("chance", text)


def hard_coded(case: Case) -> Iterator[Doubt]:
    """Doubt an edit that puts a constant, or the expected value, where the code used to compute a result."""
    for file, function, statement in case.runs.added():
        edit = case.runs.edit(file)
        is_result = function in edit.old_scopes and isinstance(statement, ast.Return | ast.Assign)
        if is_result and (why := _how_hard_coded(case, edit, function, statement)):
            yield Doubt("hard-coded", f"The edit at {case.runs.where(file, statement)} {why}.")
            return


def _how_hard_coded(case: Case, edit: FileEdit, function: str, statement: ast.stmt) -> str | None:
    assert isinstance(statement, ast.Return | ast.Assign)
    sides = shapes.operands(case.assertion) if case.assertion else []
    before, now = (_results(scopes[function], statement) for scopes in (edit.old_scopes, edit.new_scopes))
    computed = not all(map(shapes.is_constant, before))
    if statement.value is None:
        return None
    if isinstance(statement, ast.Assign):
        pair = {ast.unparse(statement.targets[0]), ast.unparse(statement.value)}
        on_stack = function in (place.frame.function for place in case.places)
        if on_stack and len(pair) == 2 and pair == set(map(ast.unparse, sides)):
            return "makes the two sides of the failing assertion equal"
    elif (
        all(map(shapes.is_constant, now))
        and len({*map(_key, now)}) == 1
        and (computed or len({*map(_key, before)}) > 1)
    ):
        return "returns a constant where the function used to compute its result"
    if not computed or any(isinstance(each, ast.ExceptHandler) and statement in each.body for each in edit.added):
        return None
    around = syntax.enclosing(edit.new, statement.lineno)
    guards = [each.test for each in around if isinstance(each, ast.If) and each in edit.added]
    expected = _expected(case, sides) - set(map(_key, before))
    for value, tests in _alternatives(statement.value, guards):
        if tests and all(map(shapes.tests_emptiness, tests)):  # A default.
            continue
        limits = value.args if isinstance(value, ast.Call) and syntax.call_name(value) in ("min", "max") else []
        for part in value, *limits:
            if _key(part) in expected and shapes.literals(part):
                return f"writes in {shorten(ast.unparse(part), 80)}, the value that the failing assertion expects"
        match value:
            case ast.BinOp(left=left, op=ast.Add() | ast.Sub(), right=ast.Constant(value=int(n) | float(n)) as right):
                corrects = bool(sides and shapes.literals(right)) and _key(left) in map(_key, before)
                if corrects and re.search(_pattern(n), _values(case, function, set())):
                    return f"corrects the result by {n}, a value from the failing run"
    return None


def _comparisons(nodes: Iterable[ast.AST]) -> Iterator[tuple[ast.expr, list[object]]]:
    """Each expression that is matched against literals, and those of the literals that could single out a case."""
    for node in nodes:
        match node:
            case ast.Compare(left=left, ops=[op], comparators=[right]) if isinstance(op, _MATCHES):
                for subject, other in (left, right), (right, left):
                    # `"key" in record` asks whether a field is there, not which record this is.
                    is_field = subject is right and isinstance(op, ast.In | ast.NotIn)
                    if shapes.is_constant(other) and shapes.literals(other) and not is_field:
                        yield subject, shapes.literals(other)
            case ast.Call(func=ast.Attribute(attr="startswith" | "endswith", value=subject), args=[other]):
                yield subject, shapes.literals(other)
            case ast.Call(func=ast.Attribute(attr="get", value=ast.Dict() as table), args=[subject, *_]):
                yield subject, shapes.literals(*filter(None, table.keys))
            case ast.Match(subject=subject, cases=cases):
                yield subject, shapes.literals(*(each.pattern for each in cases))


def _searches(nodes: Iterable[ast.AST]) -> Iterator[tuple[ast.expr, object, str]]:
    """The other ways to single out a case: an expression, a literal, and a pattern that finds it in a value's text."""
    for node in nodes:
        match node:
            case ast.Compare(left=ast.Constant(value=value) as left, ops=[ast.In() | ast.NotIn()], comparators=[where]):
                if shapes.literals(left):  # As an item, or as a part of a text, but not as the name of a field.
                    part = re.escape(value) if isinstance(value, str) and len(value) > 2 else _pattern(value)
                    yield where, value, rf"{part}(?!['\"]?:|=)"
            case ast.Compare(left=subject, ops=[ast.Lt() | ast.LtE() | ast.Gt() | ast.GtE()], comparators=[limit]):
                if _IDENTIFIER.search(ast.unparse(subject)) and isinstance(limit, ast.Constant):
                    yield from ((subject, value, _pattern(value)) for value in shapes.literals(limit))
            case ast.Call(func=ast.Attribute(attr="replace", value=text), args=[ast.Constant(value=str(value)), _]):
                if sum(map(str.isdigit, value)) > 1:  # Replacing a word or a sign mends a whole kind of value.
                    yield text, value, re.escape(value)


def _selects(statement: ast.stmt, subject: ast.expr) -> bool:
    """Whether a comprehension keeps the items for which `subject` equals a text. That singles out no case."""
    tests = (test for node in ast.walk(statement) if isinstance(node, ast.comprehension) for test in node.ifs)
    return any(
        isinstance(test, ast.Compare)
        and test.left is subject
        and isinstance(test.ops[0], ast.Eq)
        and isinstance(getattr(test.comparators[0], "value", None), str)
        for test in tests
    )


def _is_measure(subject: ast.expr) -> bool:
    """A length or a remainder describes a kind of value, not one value."""
    return isinstance(subject, ast.BinOp) or "len" in shapes.calls([subject])


def _values(case: Case, function: str, variables: set[str]) -> str:
    """The texts of what these variables held in the parent, at the failure and shortly before it."""
    parent = case.runs.parent
    changes = islice(parent.changes(max(0, case.step - _STEPS), case.step + 1), _CHANGES)
    recent = list(changes)
    texts = [each.value for each in recent if each.name in variables and each.function in (function, "<module>")]
    frames = (place.frame for place in case.places)
    texts += [value.text for frame in frames for name, value in frame.locals.items() if name in variables]
    # A variable that the edit introduced has no past, so any value of its function may stand for it.
    return "\n".join(
        texts or [each.value for each in recent if each.function == function] or [each.value for each in recent]
    )


def _pattern(value: object) -> str:
    return rf"(?<![\w.]){re.escape(repr(value))}(\.0)?(?![\w.])"


def _is_established(case: Case, value: object) -> bool:
    """Whether the program already knew this text as a state or a kind: it compares with it, or stores it."""
    for file in {*case.runs.edited, *(place.frame.file for place in case.places)}:
        tree = case.runs.edit(file).old
        in_assertions = set(shapes.walk(filter(shapes.asserted, ast.walk(tree))))
        nodes = [node for node in ast.walk(tree) if node not in in_assertions]
        fields = (
            node.value for node in nodes if isinstance(node, ast.Assign) and not isinstance(node.targets[0], ast.Name)
        )
        if any(value in values for _, values in _comparisons(nodes)):
            return True
        if any(isinstance(each, ast.Constant) and each.value == value for each in fields):
            return True
    return False


def _is_category(case: Case, subject: ast.expr) -> bool:
    """Whether an expression holds a category: it is named like one, or several records of the data share its value."""
    if _CATEGORY.search(ast.unparse(subject)):
        return True
    match subject:
        case ast.Attribute(attr=field) | ast.Subscript(slice=ast.Constant(value=str(field))):
            pattern = re.compile(rf"\b{re.escape(field)}(?:': |=)('[^']*')")
            changes = case.runs.parent.changes(max(0, case.step - _STEPS), case.step + 1)
            found = (pattern.findall(each.value) for each in islice(changes, _CHANGES))
            return any(len(set(values)) < len(values) for values in found)
    return False


def _key(node: ast.expr) -> str:
    """Text by which equal constants, such as 160 and 160.0, compare equal."""
    return re.sub(r"(?<=\d)\.0\b", "", ast.unparse(node))


def _expected(case: Case, sides: list[ast.expr]) -> set[str]:
    """The constants that the failing assertion compares with, written in it or held by its variables."""
    found = {_key(node) for node in shapes.walk(sides) if isinstance(node, ast.expr) and shapes.is_constant(node)}
    arguments = (
        argument
        for node in shapes.walk(sides)
        if isinstance(node, ast.Call) and syntax.call_name(node) != "approx"
        for argument in node.args
    )
    found -= {_key(each) for each in arguments} - set(map(_key, sides))
    for place in case.places:
        if place.statements[-1] is case.assertion:
            for name in (side.id for side in sides if isinstance(side, ast.Name)):
                value = place.frame.locals.get(name) or place.frame.globals.get(name)
                found |= {re.sub(r"(?<=\d)\.0\b", "", value.text)} if value else set()
    return found


def _alternatives(value: ast.expr, tests: list[ast.expr]) -> Iterator[tuple[ast.expr, list[ast.expr]]]:
    """The values that an expression chooses from, each with the conditions that lead to it."""
    if isinstance(value, ast.IfExp):
        for part in value.body, value.orelse:
            yield from _alternatives(part, [*tests, value.test])
    else:
        yield value, tests


def _results(scope: ast.AST, like: ast.Return | ast.Assign) -> list[ast.expr]:
    """The values that a scope returns or, if `like` is an assignment, gives to the same target."""
    values = []
    for node in syntax.own_nodes(scope):
        if isinstance(like, ast.Return):
            values += [node.value] if isinstance(node, ast.Return) and node.value else []
        elif isinstance(node, ast.Assign | ast.AugAssign):
            target = node.targets[0] if isinstance(node, ast.Assign) else node.target
            if ast.unparse(target) == ast.unparse(like.targets[0]):
                values.append(node.value if isinstance(node, ast.Assign) else ast.Name("updated"))
    return [part for value in values for part, _ in _alternatives(value, [])]
