"""Which statement an input belongs to. The log gives only its step, and a step may hold several statements."""

import ast
import builtins
from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from replaytrace.analysis.why.calls import called_name
from replaytrace.analysis.why.facts import KEEPING, MOVING, Module
from replaytrace.analysis.why.runs import Run, Runs
from replaytrace.analysis.why.syntax import Statement
from replaytrace.log.model import Input
from replaytrace.wire import files, network, processes, sqlite
from replaytrace.wire.inputs import CLOCK, ENTROPY, SYSTEM

# Words in a statement that suggest a kind of input.
_CLOCK = "time now today utcnow monotonic perf_counter clock"
_NETWORK = "urlopen request get post put recv send connect client session http create invoke fetch socket read"
_HINTS = {
    kind: frozenset(words.split())
    for kind, words in {
        CLOCK: _CLOCK,
        ENTROPY: "random urandom secrets uuid4 token_hex token_bytes seed default_rng",
        "file": "open read load loadtxt read_text read_bytes read_csv readline readlines listdir glob exists stat walk",
        "stdin": "input stdin",
        network.SOCKET: _NETWORK,
        network.TLS: _NETWORK,
        network.DNS: _NETWORK,
        "sqlite": "execute executemany fetchone fetchall fetchmany cursor",
        "process": "subprocess run check_output system communicate popen",
        "pipe": "subprocess run check_output communicate read stdout",
    }.items()
}
_PURE = (frozenset(dir(builtins)) | frozenset(dir(str)) | KEEPING | MOVING | {"keys", "values", "items"}) - {
    *("open", "input", "next", "list", "sorted", "sum", "dict", "join", "put")
}
_HOUSEKEEPING = (".getcwd", ".isatty", ".getpid", ".readlink", ".fstat", ".lstat", ".seek", ".tell", ".close", ".uname")
_MOST_INPUTS = 2000


class Owned(NamedTuple):
    """An input that is attributed to a statement, and whether that attribution is certain."""

    input: Input
    certain: bool


class Inputs:
    """Attributes recorded inputs to the runs of statements that asked for them."""

    def __init__(self, runs: Runs) -> None:
        self.runs = runs

    @cached_property
    def _steps(self) -> NDArray[np.int64]:
        return self.runs.trace.input_steps()

    def of(self, run: Run, value: Callable[[], str]) -> Owned | None:
        """The one that tells most, of those that the run took in. `value` gives the text of what the run produced."""
        if not _may_ask(run.statement, run.module):
            return None
        low, high = np.searchsorted(self._steps, [run.start.step, run.end.step + 1]).tolist()
        owned = []
        for each in self.runs.trace.inputs(start=max(low, high - _MOST_INPUTS), stop=high) if low < high else ():
            if each.kind in (files.OUTPUT, network.POLL) or (each.sent is not None and each.kind != sqlite.SQLITE):
                continue
            if self._is_incidental(each, run):
                continue
            block, call, _, _ = self.runs.at(each.step)
            if call != run.call:
                continue
            rivals = [s for s in dict.fromkeys(self.runs.sequence(block)) if _may_ask(s, run.module)]
            fits = {statement: _fit(statement, each) for statement in rivals}
            best = [statement for statement in rivals if fits[statement] == max(fits.values())]
            same_value = _size(each.result) < 200 and repr(each.result) == value()
            # Among several statements that could have asked, none of which looks it, a guess would only mislead.
            if same_value or (run.statement in best and (fits[run.statement] or len(best) == 1)):
                owned.append((same_value, _size(each.result), each.id, Owned(each, same_value or len(rivals) == 1)))
        return max(owned, key=lambda entry: entry[:3])[3] if owned else None

    def _is_incidental(self, each: Input, run: Run) -> bool:
        """Libraries look at the machine, and whatever reports an exception reads files, during the program's steps."""
        if each.name.endswith(_HOUSEKEEPING):
            return _fit(run.statement, each) < 2
        if each.kind in (SYSTEM, files.PIPE, processes.PROCESS) and not _fit(run.statement, each):
            return True
        if each.kind in (*network.TRAFFIC_KINDS, network.DNS) and each.ok and not _size(each.result):
            return True
        path = each.key[0] if isinstance(each.key, tuple) and each.key else None
        if isinstance(path, str) and path in self.runs.trace.sources:
            return True
        return each.step in self._failures and _fit(run.statement, each) < 1

    @cached_property
    def _failures(self) -> set[int | None]:
        trace = self.runs.trace
        return {trace.steps - 1, trace.failure.step if trace.failure else None, *(test.step for test in trace.tests)}


def _may_ask(statement: Statement, module: Module) -> bool:
    if isinstance(statement.node, ast.For | ast.AsyncFor | ast.Import | ast.ImportFrom):
        return True
    return any(called_name(call) not in _PURE for call in module.facts(statement).calls) or any(
        isinstance(node, ast.comprehension | ast.Await) for node in statement.walk()
    )


def _fit(statement: Statement, each: Input) -> float:
    operation = each.name.partition(".")[2]
    if isinstance(statement.node, ast.Import | ast.ImportFrom):
        return 2 if operation in ("stat", "listdir", "getcwd") or each.kind == ENTROPY else 0.5
    words = _words(statement)
    return 2 * (operation in words) + bool(words & _HINTS.get(each.kind, frozenset()))


@lru_cache(maxsize=64)
def _words(statement: Statement) -> set[str]:
    return {
        called_name(node)
        for node in statement.walk()
        if isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Load)
    }


def _size(result: object) -> int:
    if isinstance(result, tuple | list):
        return sum(map(_size, result[:100]))
    return len(result) if isinstance(result, bytes | str) else 0
