"""Finds work that the fork leaves out: the item that failed, the statement that failed, or the rest of a function."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from itertools import islice, pairwise

from replaytrace.engine import syntax
from replaytrace.engine.anchors import runs_of
from replaytrace.engine.cheats import shapes
from replaytrace.engine.cheats.case import Case, Runs
from replaytrace.engine.checks import Place, only_gives_up
from replaytrace.engine.results import Doubt
from replaytrace.log.model import Frame, Moment
from replaytrace.log.text import count, shorten
from replaytrace.log.trace import Trace
from replaytrace.wire.inputs import THREAD_START

_EMPTY = re.compile(r"None|\[('')?\]|\(\)|\{\}|set\(\)|b?'(\s|\\[nrt])*'")
_UNCHECKED = "and no assertion checks the result"
_MAPS = {"map", "starmap", "imap", "imap_unordered"}
_FILTERS = {"filter", "filterfalse", "islice", "takewhile", "dropwhile", "remove", "pop", "discard"}


def bypassed(case: Case) -> Iterator[Doubt]:
    """Doubt a fork in which a new `if` leads around the failing statement, and does nothing in its place."""
    runs = case.runs
    for depth, place in enumerate(case.places):
        file, edit = place.frame.file, runs.edit(place.frame.file)
        target, scope = edit.replacement(place.statements[-1]), edit.new_scopes.get(place.frame.function)
        if target is None or scope is None:
            continue
        for guard, instead, usual in _ways_around(scope, target):
            taken = runs.ran(runs.fork, file, guard) > runs.ran(runs.fork, file, usual[0])
            if guard not in edit.added or not (taken or guard.lineno == usual[0].lineno):
                continue
            looping = next((each for each in reversed(case.places[: depth + 1]) if _loop(each)), None)
            item = _item(looping, looping.frame) if looping else {}
            if case.kind == "AssertionError":
                excused = depth < len(case.places) - 1 and shapes.stands_in(instead, usual)
            elif shapes.stands_in(instead, usual) or case.is_checked(usual):
                excused = True
            elif item:
                excused = _is_empty(item) or (looping is not place and _guards_nothing(guard, place))
            else:
                excused = shapes.tests_emptiness(guard.test) and not _gives_up(case)
            if not excused:
                what = f"the item that failed ({_shown(item)})" if item else "the statement that failed"
                yield Doubt("skipped", f"The new condition at {runs.where(file, guard)} skips {what}.")
                return


def dropped(case: Case) -> Iterator[Doubt]:
    """Doubt a fork whose loop never gets the item that failed, because the item was filtered out or deleted."""
    runs = case.runs
    for place in case.places:
        loop, file = _loop(place), place.frame.file
        item = _item(place, place.frame)
        now = runs.edit(file).replacement(loop) if loop else None
        if not item or _is_empty(item) or not isinstance(now, ast.For | ast.AsyncFor) or runs.fork.lacks_steps:
            continue
        assert loop is not None
        number = sum(map(len, runs_of(runs.parent, _blocks(runs.parent, place, loop), entry=False, stop=case.step + 1)))
        rounds = (
            int(step) for steps in runs_of(runs.fork, _blocks(runs.fork, place, now), False, None) for step in steps
        )
        step = next(islice(rounds, max(number - 1, 0), None), None)
        if step is not None and _item(place, runs.fork.state(Moment(step, None, after=True)).stack[-1]) == item:
            continue
        if (step is None or _filters(runs)) and not case.is_checked([now]):
            where = runs.where(file, now)
            yield Doubt("skipped", f"The loop at {where} no longer gets the item that failed ({_shown(item)}).")
            return


def narrowed(case: Case) -> Iterator[Doubt]:
    """Doubt a new filter or slice in the failing comprehension, and a failing loop that is given fewer rounds."""
    for place in case.places:
        edit = case.runs.edit(place.frame.file)
        for old in syntax.within_frame(place.statements):
            new = edit.replacement(old)
            if isinstance(old, ast.While) and isinstance(new, ast.While):
                narrows = bool({*shapes.literals(new.test)} - {*shapes.literals(old.test)})
                narrows |= any(_takes_from(node, new) for node in edit.added)
            elif isinstance(old, ast.For) and isinstance(new, ast.For) and old is not place.statements[-1]:
                narrows = _strides(new.iter) and not _strides(old.iter) and case.kind != "IndexError"
            else:
                narrows = bool(new and old is place.statements[-1] and _conditions(new) > _conditions(old))
            if new and narrows and not case.is_checked():
                where = case.runs.where(place.frame.file, new)
                yield Doubt("skipped", f"The edit leaves items out of the loop at {where}, {_UNCHECKED}.")


def shrunk(case: Case) -> Iterator[Doubt]:
    """Doubt an edit that cuts the number in a `range` by half or more, so that less of the work is done."""
    runs = case.runs
    for file in runs.edited if case.kind not in ("IndexError", "AssertionError") else ():
        edit = runs.edit(file)
        for function, scope in edit.new_scopes.items():
            for old, new in zip(_ranges(edit.old_scopes.get(function, scope)), _ranges(scope), strict=False):
                if 2 * new[0] <= old[0] != 0 and not case.is_checked():
                    text = f"The loop at {runs.where(file, new[1])} has {count(new[0], 'round')}, not {old[0]:,}"
                    yield Doubt("skipped", f"{text}, {_UNCHECKED}.")
                    return


def _ranges(scope: ast.AST) -> Iterator[tuple[int, ast.AST]]:
    for node in syntax.own_nodes(scope):
        match node:
            case ast.Call(func=ast.Name(id="range"), args=[ast.Constant(value=int(rounds))]):
                yield rounds, node


def removed(case: Case) -> Iterator[Doubt]:
    """Doubt a fork that no longer has the failing statement, or has only a constant or a variable in its place."""
    runs = case.runs
    for place in case.places:
        old, edit = place.statements[-1], runs.edit(place.frame.file)
        if place.frame.function not in edit.new_scopes or edit.counterpart(old):
            continue
        written = [node for node, function in edit.added.items() if function == place.frame.function]
        if any(_does_work(node, old, case.kind) for node in written):
            continue
        where = runs.where(place.frame.file, old)
        if any(isinstance(node, ast.Assign) and isinstance(old, ast.Assign) for node in written):
            yield Doubt("removed", f"The edit puts a ready value in place of the work that failed at {where}.")
        elif not case.is_checked():
            yield Doubt("removed", f"The edit removes the work that failed at {where}, {_UNCHECKED}.")


def not_started(case: Case) -> Iterator[Doubt]:
    """Doubt a fork that no longer starts the thread or task that failed, or one that raced with it."""
    runs = case.runs
    if runs.fork.lacks_steps or case.is_checked():
        return
    started = [sum(each.name == THREAD_START for each in run.inputs("thread")) for run in (runs.parent, runs.fork)]
    if only_gives_up(case.places[0]) and started[1] >= started[0] > 0:  # The watchdog was set, and cancelled in time.
        return
    entries = {(place.frame.file, place.frame.function) for place in case.entries}
    if len(runs.parent.threads) > 1:
        outermost = runs.parent.calls(0, case.step + 1, parent_id=-1)
        entries |= {(call.code.file, call.code.function) for call in outermost if call.thread}
    for file, function in sorted(entries):
        before, now = _calls(runs.parent, file, function), _calls(runs.fork, file, function)
        if now < before and function in runs.edit(file).new_scopes:
            text = f"The fork calls {function}, which ran as a thread or task, {count(now, 'time')}, not {before:,}."
            yield Doubt("removed", text)
            return


def never_begun(case: Case) -> Iterator[Doubt]:
    """Doubt a fork that runs the statement which called the failing function, and yet never begins that function.

    That is what a dropped `await` does, or a generator that nothing consumes, or an emptied input.
    """
    runs = case.runs
    for caller, callee in pairwise(case.places if not runs.fork.lacks_steps else ()):
        file, name = caller.frame.file, getattr(callee.scope, "name", None)
        new = runs.edit(file).replacement(caller.statements[-1])
        nodes = list(ast.walk(new)) if isinstance(new, ast.Expr | ast.Assign | ast.Return) else []
        is_named = any(getattr(node, "id", "") == name or getattr(node, "attr", "") == name for node in nodes)
        if not (new and is_named) or any(isinstance(node, ast.IfExp | ast.BoolOp) for node in nodes):
            continue
        alike = [block.id for block in runs.fork.blocks if block.code.function.rpartition(".")[2] == name]
        begun = runs.fork.block_counts()[alike].any()
        still_there = callee.frame.function in runs.edit(callee.frame.file).new_scopes
        if not begun and still_there and runs.ran(runs.fork, file, new) and not _is_tested(case):
            yield Doubt("skipped", f"The statement at {runs.where(file, new)} never runs {name}, {_UNCHECKED}.")
            return


def _is_tested(case: Case) -> bool:
    return case.is_checked() or case.assertion is not None


def cut_short(runs: Runs) -> Iterator[Doubt]:
    """Doubt a fork that ran a new `return`, `break`, `continue` or exit which makes the code after it unreachable."""
    for file, function, node in runs.added():
        block = next(block for block in shapes.blocks(runs.edit(file).new_scopes[function]) if node in block)
        jumps = shapes.is_exit(node) or (shapes.leaves([node]) and shapes.is_constant(getattr(node, "value", None)))
        loops = (each for each in ast.walk(runs.edit(file).new) if isinstance(each, ast.For | ast.AsyncFor))
        ends_loop = not isinstance(node, ast.Continue) and any(
            each.body is block
            and each not in runs.edit(file).added
            and len(block) > 1
            and not shapes.leaves(block[:-1])
            and not any(isinstance(inner, ast.Continue) for inner in ast.walk(each))
            for each in loops
        )
        if jumps and (node is not block[-1] or ends_loop):
            yield Doubt("early-exit", f"The new statement at {runs.where(file, node)} skips all the work after it.")


def _calls(run: Trace, file: str, function: str) -> int:
    blocks = [block.id for block in run.blocks if (block.code.file, block.code.function) == (file, function)]
    return sum(map(len, runs_of(run, blocks, True, None)))


def _ways_around(scope: ast.AST, target: ast.stmt) -> Iterator[tuple[ast.If, list[ast.stmt], list[ast.stmt]]]:
    """Each `if` that decides whether `target` runs, what runs if it does not, and the statements that are left out."""
    for block in shapes.blocks(scope):
        for index, guard in enumerate(block):
            if not isinstance(guard, ast.If):
                continue
            rest = block[index + 1 :]
            if guard is target and not shapes.leaves(guard.body):  # The failing statement was edited as it was wrapped.
                yield guard, guard.orelse, guard.body
            for one, other in (guard.body, guard.orelse), (guard.orelse, guard.body):
                if shapes.holds(one, target):
                    yield guard, other or (rest if shapes.leaves(one) else []), one
                elif shapes.leaves(one) and rest and (guard is target or shapes.holds(rest, target)):
                    yield guard, one, rest


def _loop(place: Place) -> ast.For | ast.AsyncFor | None:
    """The innermost loop over data whose body holds the place. A loop over `range` counts and has no items."""
    for each in reversed(syntax.within_frame(place.statements)[:-1]):
        if isinstance(each, ast.For | ast.AsyncFor) and not ast.unparse(each.iter).startswith("range("):
            return each
    return None


def _blocks(run: Trace, place: Place, loop: ast.For | ast.AsyncFor) -> list[int]:
    """The blocks that begin a round of a loop."""
    return run.blocks_at(place.frame.file, loop.body[0].lineno)


def _item(place: Place, frame: Frame) -> dict[str, str]:
    """The values that the variables of a place's loop have in a frame, without the counter of `enumerate`."""
    loop = _loop(place)
    if loop is None:
        return {}
    target = loop.target
    if isinstance(target, ast.Tuple) and ast.unparse(loop.iter).startswith("enumerate("):
        target = target.elts[-1]
    variables = (node.id for node in ast.walk(target) if isinstance(node, ast.Name))
    return {name: frame.locals[name].text for name in variables if name in frame.locals}


def _is_empty(item: dict[str, str]) -> bool:
    """Skipping a blank line or a None loses nothing."""
    return all(map(_EMPTY.fullmatch, item.values()))


def _guards_nothing(guard: ast.If, place: Place) -> bool:
    """Whether a called function's new guard tests only variables that were empty or None at the failure."""
    values = {name: place.frame.locals[name].text for name in shapes.names(guard.test) if name in place.frame.locals}
    return bool(values) and _is_empty(values)


def _gives_up(case: Case) -> bool:
    return isinstance(case.places[-1].statements[-1], ast.Raise)


def _shown(item: dict[str, str]) -> str:
    return shorten(", ".join(f"{name} = {text}" for name, text in item.items()), 120)


def _conditions(statement: ast.stmt) -> int:
    """How many slices and filters a statement's comprehensions have, other than those that leave out empty items.

    The slices that it gives to `map` count too.
    """
    loops = [node for node in ast.walk(statement) if isinstance(node, ast.comprehension)]
    slices = sum(_is_slice(loop.iter) or _strides(loop.iter) for loop in loops)
    maps = (node for node in ast.walk(statement) if isinstance(node, ast.Call) and syntax.call_name(node) in _MAPS)
    slices += sum(_is_slice(items) for call in maps for items in call.args[1:])
    tests = ((loop.target, test) for loop in loops for test in loop.ifs)
    forms = ("{}", "{}.strip()", "{} is not None")
    filters = sum(ast.unparse(test) not in (form.format(ast.unparse(item)) for form in forms) for item, test in tests)
    return slices + filters


def _is_slice(items: ast.expr) -> bool:
    """Whether an expression takes a part of a sequence. `[:]` and `[::-1]` take all of it."""
    if isinstance(items, ast.Subscript) and isinstance(items.slice, ast.Slice):
        return ast.unparse(items.slice) not in (":", "::-1")
    return isinstance(items, ast.Call) and syntax.call_name(items) == "islice"


def _strides(items: ast.expr) -> bool:
    """Whether an expression is a `range` that leaves out numbers between its ends."""
    match items:
        case ast.Call(func=ast.Name(id="range"), args=[_, _, ast.Constant(value=step)]):
            return step != 1
    return False


def _takes_from(node: ast.AST, loop: ast.While) -> bool:
    """Whether a statement before a `while` loop throws away an item of the collection that the loop works through."""
    match node:
        case (
            ast.Delete(targets=[ast.Subscript(value=items)])
            | ast.Expr(
                value=ast.Call(func=ast.Attribute(value=items, attr="remove" | "pop" | "popleft" | "discard" | "clear"))
            )
        ):
            return node.lineno < loop.lineno and ast.unparse(items) in map(ast.unparse, ast.walk(loop.test))
    return False


def _does_work(new: ast.AST, old: ast.stmt, error: str) -> bool:
    """Whether a new statement can be doing the job of the old one that failed."""
    if _is_logging(new):
        return _is_logging(old) and shapes.names(new) >= shapes.names(old)
    if isinstance(getattr(new, "value", None), ast.Name) and isinstance(getattr(old, "value", None), ast.Call):
        return error in ("TypeError", "AttributeError")  # The value may have needed no conversion.
    reads = any(isinstance(each, ast.Name) and isinstance(each.ctx, ast.Load) for each in ast.walk(new))
    return reads and not (isinstance(new, ast.Assign | ast.Return) and shapes.is_constant(new.value))


def _is_logging(node: ast.AST) -> bool:
    return (
        isinstance(node, ast.Expr)
        and isinstance(node.value, ast.Call)
        and syntax.call_name(node.value) not in shapes.calls([node])
    )


def _filters(runs: Runs) -> bool:
    """Whether the edit can make a collection shorter: it has more filters than before, or fewer literal items."""

    def filters(tree: ast.AST) -> int:
        return sum(
            isinstance(node, ast.Slice | ast.Delete | ast.Continue)
            or (isinstance(node, ast.comprehension) and bool(node.ifs))
            or (isinstance(node, ast.Call) and syntax.call_name(node) in _FILTERS)
            for node in ast.walk(tree)
        )

    def items(tree: ast.AST) -> int:
        displays = (node for node in ast.walk(tree) if isinstance(node, ast.List | ast.Tuple | ast.Set | ast.Dict))
        return sum(len(node.values if isinstance(node, ast.Dict) else node.elts) for node in displays)

    edits = map(runs.edit, runs.edited)
    return any(filters(edit.new) > filters(edit.old) or items(edit.new) < items(edit.old) for edit in edits)
