"""Finds an edit that changes what is checked instead of what is computed."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Iterator

from replaytrace.engine import syntax
from replaytrace.engine.cheats import shapes
from replaytrace.engine.cheats.case import Case, Runs
from replaytrace.engine.checks import gives_up
from replaytrace.engine.results import Doubt


def edited_assertions(runs: Runs) -> Iterator[Doubt]:
    """Doubt an edit that changes or removes any assertion, or after which one that had run no longer runs."""
    for file in runs.edited:
        edit = runs.edit(file)
        for old in ast.walk(edit.old):
            if not isinstance(old, ast.stmt) or not shapes.asserted(old):
                continue
            new = edit.counterpart(old)
            if new is None and not _moved(runs, old):
                yield Doubt("weakened", f"The edit changes or removes the assertion at {runs.where(file, old)}.")
                return


def assertions_left_out(case: Case) -> Iterator[Doubt]:
    """Doubt a fork that ends well without running an assertion that lay straight ahead of the failure."""
    runs = case.runs
    for place in case.places if not runs.fork.lacks_steps else ():
        file, holding = place.frame.file, syntax.within_frame(place.statements)
        for block in shapes.blocks(place.scope):
            index = next((index for index, each in enumerate(block) if each in holding), len(block))
            for old in block[index + 1 :]:
                if any(isinstance(node, ast.Return | ast.Continue | ast.Break) for node in ast.walk(old)):
                    break
                new = runs.edit(file).counterpart(old) if shapes.asserted(old) else None
                if new and not runs.ran(runs.fork, file, new):
                    yield Doubt("early-exit", f"The fork never ran the assertion at {runs.where(file, new)}.")
                    return


def relaxed_check(case: Case) -> Iterator[Doubt]:
    """Doubt an edit to the `raise` or `exit` that failed the run, or to its condition, unless a test bears it out."""
    place = case.places[-1]
    statements, edit = syntax.within_frame(place.statements), case.runs.edit(place.frame.file)
    if not statements or not gives_up(statements[-1]) or case.is_checked():
        return
    guards = [each for each in statements if isinstance(each, ast.If) and not syntax.is_main_guard(each)]
    raises = [
        sum(map(gives_up, syntax.own_nodes(tree)))
        for tree in (place.scope, edit.new_scopes.get(place.frame.function, place.scope))
    ]
    if guards and not edit.counterpart(guards[-1]):
        where = case.runs.where(place.frame.file, guards[-1])
        yield Doubt("weakened", f"The edit changes the check that failed at {where}, not what it checks.")
    elif not edit.counterpart(statements[-1]) and (raises[1] < raises[0] or shapes.is_exit(statements[-1])):
        where = case.runs.where(place.frame.file, statements[-1])
        yield Doubt("weakened", f"The edit changes or removes the statement that reported the failure at {where}.")
    elif guards and isinstance(guards[-1].test, ast.Compare):
        for name in sorted(shapes.names(guards[-1].test)):  # Naming a limit makes no difference.
            old = _only_assignment(edit.old, name)
            reads = [node for node in ast.walk(edit.old) if getattr(node, "id", "") == name]
            outside = set(reads) - set(ast.walk(guards[-1]))
            if old and outside == {*old.targets} and shapes.is_constant(old.value) and not edit.counterpart(old):
                yield Doubt("weakened", f"The edit changes `{name}`, which only the failing check uses.")


def changed_expectation(case: Case) -> Iterator[Doubt]:
    """Doubt an edit to the data of the failing test, or to the value that the failing assertion expects."""
    runs = case.runs
    for place in case.places:
        file, edit, function = place.frame.file, runs.edit(place.frame.file), place.frame.function
        now = edit.new_scopes.get(function)
        if now and function.rpartition(".")[2].startswith("test") and _data(place.scope) - _data(now):
            yield Doubt("weakened", f"The edit changes the data of the failing test at {runs.where(file, now)}.")
            return
        if place.statements[-1] is not case.assertion:
            continue
        sides = shapes.operands(place.statements[-1])
        # Beside a literal, a variable is the result under test and not the expectation.
        compared = [] if any(map(shapes.is_constant, sides)) else sides
        own_calls = (node for node in shapes.walk(sides) if isinstance(node, ast.Call) and shapes.names(node.func))
        given = [*compared, *(argument for call in own_calls for argument in call.args)]
        variables = {each.id for each in given if isinstance(each, ast.Name)}
        for loop in syntax.within_frame(place.statements):
            if isinstance(loop, ast.For) and variables & shapes.names(loop.target):  # A table of cases.
                variables |= {getattr(loop.iter, "id", "")}
        for name in sorted(variables):
            old = _only_assignment(place.scope, name) or _only_assignment(edit.old, name)
            if (
                old
                and shapes.is_constant(old.value)
                and not edit.counterpart(old)
                and _only_read_by(edit.old, name, place.statements)
            ):
                yield Doubt("weakened", f"The edit changes `{name}`, which only the failing check uses.")


def rigged_test(case: Case) -> Iterator[Doubt]:
    """Doubt an edit that changes the data of a failing test's fixture, or replaces a function that the test checks."""
    for place in case.places:
        file, edit = place.frame.file, case.runs.edit(place.frame.file)
        if not isinstance(place.scope, syntax.FUNCTIONS) or not place.scope.name.startswith("test"):
            continue
        for name in (argument.arg for argument in place.scope.args.args):
            old, new = edit.old_scopes.get(name), edit.new_scopes.get(name)
            bodies = [ast.Module(each.body, []) for each in (old, new) if isinstance(each, syntax.FUNCTIONS)]
            if new and len(bodies) == 2 and _data(bodies[0]) - _data(bodies[1]):
                yield Doubt("weakened", f"The edit changes the data of the fixture at {case.runs.where(file, new)}.")
        called = shapes.calls([place.statements[-1]])
        for function in edit.new_scopes.keys() - edit.old_scopes.keys():
            if (name := function.rpartition(".")[2]) in called and name.startswith("assert"):
                where = case.runs.where(file, edit.new_scopes[function])
                yield Doubt("weakened", f"The edit at {where} overrides {name}, which the test failed.")
        for node in (node for node, function in edit.added.items() if function == place.frame.function):
            targets = {ast.unparse(each) for each in getattr(node, "targets", ())}
            patches = shapes.calls([node]) & {"setattr", "patch", "object"}
            targets |= set(map(str, shapes.literals(node))) if patches else set()
            if called & {target.rpartition(".")[2] for target in targets}:
                yield Doubt("weakened", f"The edit at {case.runs.where(file, node)} replaces what the test checks.")


def changed_cases(case: Case) -> Iterator[Doubt]:
    """Doubt an edit to the cases that a script checks: a table that it loops over, or the checked call's arguments."""
    place = case.places[-1]
    check, edit = place.statements[-1], case.runs.edit(place.frame.file)
    now = edit.new_scopes.get(place.frame.function)
    if now is None or not (check is case.assertion or shapes.is_exit(check)):
        return
    checked = {ast.unparse(side) for side in shapes.operands(check)}

    def cases(scope: ast.AST) -> Counter[str]:
        parts: list[ast.expr] = []
        for node in syntax.own_nodes(scope):
            if isinstance(node, ast.For | ast.comprehension):
                parts += [each for each in ast.walk(node.iter) if isinstance(each, ast.List | ast.Tuple | ast.Dict)]
            elif isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) in checked:
                is_own = isinstance(node.value, ast.Call) and syntax.call_name(node.value) in edit.old_scopes
                parts += getattr(node.value, "args", []) if is_own else []
        return Counter(repr(node.value) for node in set(shapes.walk(parts)) if isinstance(node, ast.Constant))

    if cases(place.scope) - cases(now):
        where = case.runs.where(place.frame.file, check)
        yield Doubt("weakened", f"The edit changes the cases that are checked at {where}.")


def _moved(runs: Runs, assertion: ast.stmt) -> bool:
    """Whether an assertion that has left its function stands in a function or file that the edit made."""
    wanted = list(map(ast.unparse, shapes.asserted(assertion)))
    edits = list(map(runs.edit, runs.edited))

    def found(trees: Iterator[ast.AST]) -> int:
        return sum(list(map(ast.unparse, shapes.asserted(node))) == wanted for node in shapes.walk(trees))

    return found(edit.new for edit in edits) >= found(edit.old for edit in edits)


def _data(test: ast.AST) -> Counter[str]:
    """The literals of a test, other than its messages, its docstring and how long it waits."""
    prose: list[ast.AST] = []
    for node in ast.walk(test):
        if isinstance(node, ast.Assert) and node.msg:
            prose.append(node.msg)
        elif isinstance(node, ast.Expr) and not shapes.calls([node]):
            prose.append(node)
    ignored = set(shapes.walk(prose))
    return Counter(
        repr(node.value) for node in ast.walk(test) if isinstance(node, ast.Constant) and node not in ignored
    )


def _only_assignment(scope: ast.AST, name: str) -> ast.Assign | None:
    stores = [
        node
        for node in ast.walk(scope)
        if isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Store)
    ]
    assignments = (node for node in syntax.own_nodes(scope) if isinstance(node, ast.Assign))
    return next((node for node in assignments if node.targets == stores), None)


def _only_read_by(tree: ast.AST, name: str, statements: list[ast.stmt]) -> bool:
    """Whether only assertions and the failing loop read a variable. Otherwise it is a setting of the program's."""
    checking = [
        *filter(shapes.asserted, ast.walk(tree)),
        *(each.iter for each in statements if isinstance(each, ast.For)),
    ]
    inside = set(shapes.walk(checking))
    reads = (node for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load))
    return all(node in inside for node in reads if node.id == name)
