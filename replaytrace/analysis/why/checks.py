"""Follows what a test observes without reading a value: an exception that it expects, and output that it captures."""

import ast
import itertools
import re
from collections.abc import Callable, Iterator

from replaytrace.analysis.why.calls import called_name
from replaytrace.analysis.why.demands import CONTROL, DATA, MOST_RUNS, Demand
from replaytrace.analysis.why.facts import Binding
from replaytrace.analysis.why.runs import Place, Run, Runs
from replaytrace.analysis.why.syntax import Statement
from replaytrace.analysis.why.values import Values, type_name

type Edges = Iterator[tuple[Demand, float]]

_NOT_RAISED = re.compile(r"DID NOT RAISE|\w not raised")
_LOGGING = ("debug", "info", "warning", "error", "exception", "critical", "log")
_REDIRECTION = re.compile(r"redirect_std(out|err)|sys\.std(out|err)\b[^(]*=|(patch|setattr)\(.*std(out|err)")
_MOST_GUARDS = 3
_STEPS_TO_RAISE_AGAIN = 100_000


def expected_exception(runs: Runs, failure: Demand) -> Edges:
    """Yield what lies behind a failed `raises` check: its body, and the `raise` that ran or the branches around one."""
    run = failure.run
    body = frozenset(run.statement.descendants()) if isinstance(run.statement.node, ast.With) else frozenset()
    last = runs.last(body, run.start, run.call)
    entered = runs.last(frozenset({run.statement}), last.start, run.call) if last else run
    if entered is None or not any("raises" in called_name(call).lower() for call in run.facts.calls):
        return
    if not _NOT_RAISED.search(failure.note):
        for raised in itertools.islice(runs.trace.exceptions(entered.start.step, run.end.step, backwards=True), 1):
            if origin := runs.last_of_step(raised.step):
                yield Demand(origin, "failure", raised.type, note=raised.message), DATA
        return
    if last:
        yield Demand(last, "statement", "", note="it raised nothing"), DATA
    expected = {called_name(part) for part in run.statement.walk() if isinstance(part, ast.expr)} - {""}
    guards: dict[Statement, bool] = {}
    for module in runs.modules_between(entered.start.step, run.end.step):
        for statement in module.source.statements:
            if isinstance(statement.node, ast.Raise) and statement.node.exc:
                for guard in module.facts(statement).deciders | module.facts(statement).guards:
                    guards[guard] = guards.get(guard, False) or called_name(statement.node.exc) in expected
    # A branch around a `raise` of the expected class is the likely cause; any other may raise a subclass of it.
    fitting = _newest(runs, [guard for guard, fits in guards.items() if fits], run, entered.start.step)
    branches = fitting or _newest(runs, list(guards), run, entered.start.step)
    for branch in branches[:_MOST_GUARDS]:
        yield Demand(branch, "branch", "", note="it went around a raise"), DATA if fitting else CONTROL


def raised_again(runs: Runs, values: Values, step: int) -> Run | None:
    """Return the last `raise` that chose to pass on the failure of a step, after a handler had caught it."""
    trace = runs.trace
    failure = next((each for each in trace.failures if each.step == step), None)
    end = next((test.end_step for test in trace.tests if test.id == failure.test), trace.steps) if failure else step
    end = min(end, step + _STEPS_TO_RAISE_AGAIN)
    raises = frozenset(
        statement
        for module in runs.modules_between(step + 1, end - 1)
        for statement in module.source.statements
        if isinstance(statement.node, ast.Raise)
    )
    for place in itertools.islice(runs.places(raises, Place(end, 0), None, step + 1), MOST_RUNS) if failure else ():
        run = runs.run(place)
        match run.statement.node, run.statement.parent:
            case ast.Raise(ast.Name() as name), _ if (value := values.of(name, run)) and failure:
                if type_name(value) == failure.type.rpartition(".")[2]:
                    return run
            case ast.Raise(None), Statement(node=ast.If()) if runs.at(place.step)[3] == runs.at(step)[3]:
                return run
    return None


def _newest(runs: Runs, statements: list[Statement], reader: Run, floor: int) -> list[Run]:
    found = (runs.last(frozenset({each}), reader.end, None, floor) for each in statements if runs.blocks_of(each))
    return sorted(filter(None, found), key=lambda run: run.end, reverse=True)


def captured_output(runs: Runs, node: ast.Call | ast.Attribute, reader: Run) -> Edges:
    """Yield the statements that wrote what an expression such as `capsys.readouterr()` or `caplog.text` reads."""
    name, floor = called_name(node), reader.call
    scope = reader.statement.scope
    nearby = list(scope.descendants()) if scope else reader.module.source.statements
    writes: Callable[[ast.Call], bool] = _prints
    if isinstance(node, ast.Attribute):
        if called_name(node.value) != "caplog":
            return
        writes = _logs
    elif name == "readouterr":
        drains = frozenset(s for s in nearby if name in map(called_name, reader.module.facts(s).calls))
        floor = earlier.end.step if (earlier := runs.last(drains, reader.start, reader.call)) else floor
    elif name == "getvalue":
        # A helper of the same file may have made the redirection.
        source = reader.module.source
        redirects = frozenset(s for s in source.statements if _REDIRECTION.search(source.line(s.line)))
        places = list(itertools.islice(runs.places(redirects, reader.start, None, reader.call), 2))
        if not places:
            return
        floor = places[-1].step
    else:
        return
    writers = frozenset(
        statement
        for module in runs.modules_between(floor, reader.start.step)
        for statement in module.source.statements
        if runs.blocks_of(statement) and any(map(writes, module.facts(statement).calls))
    )
    before = reader.start
    for _ in range(MOST_RUNS):
        if not (run := runs.last(writers, before, None, floor)):
            return
        # The result of a recorded function such as `echo` does not lead to what it was given.
        given = [part for call in filter(writes, run.facts.calls) for part in (call, *call.args)]
        binding = Binding(ast.Tuple(given, ast.Load()))
        yield Demand(run, "statement", "", binding=binding, note="it wrote to the captured output"), DATA
        before = run.start


def _prints(call: ast.Call) -> bool:
    name, callee = called_name(call), call.func
    if name in ("write", "writelines") and isinstance(callee, ast.Attribute):
        return called_name(callee.value) in ("stdout", "stderr", "out", "stream")
    return name in ("print", "pprint", "echo", "secho")


def _logs(call: ast.Call) -> bool:
    return called_name(call) in _LOGGING and "log" in ast.unparse(call.func).rpartition(".")[0].lower()
