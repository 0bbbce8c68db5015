"""The statements that may be at fault, and how suspect each is before any experiment."""

import ast
from dataclasses import dataclass, field

from replaytrace.analysis.localize.definitions import definitions_read, where_missing
from replaytrace.analysis.localize.outcomes import Episode, Line, Survey
from replaytrace.analysis.localize.result import Evidence, Kind
from replaytrace.analysis.why.demands import Demand
from replaytrace.analysis.why.facts import Module
from replaytrace.analysis.why.runs import Place, Runs
from replaytrace.analysis.why.slicer import Node, Slicer
from replaytrace.analysis.why.syntax import Function, Loop, Statement
from replaytrace.engine.syntax import is_main_guard

_SLICED_FAILURES = 3
_SLICE_NODES = 400
_SLICE_BYTES = 24_000_000
_RUNS_EACH = 4


@dataclass(frozen=True)
class Finding:
    """What one experiment showed about one line."""

    line: int
    strength: float
    """What it adds to the logarithm of the line's odds."""
    evidence: Evidence
    promising: bool = False
    """It may be a fix, so it is worth a fork of the whole run."""
    confirms: bool = False
    """That fork's verdict was `fixed`, without doubts."""


@dataclass(eq=False)
class Candidate:
    """A statement that may be at fault, with the evidence gathered about it."""

    statement: Statement
    module: Module
    lines: set[Line]
    blocks: list[int]
    ochiai: float
    failing: int
    passing: int
    line: int
    """The line to show: the first, or that of the entry of a table."""
    is_check: bool = False
    """It is a test, or the check that failed."""
    beside_check: bool = False
    """It is in the same function as the check by which a script failed."""
    nodes: list[tuple[Episode, Node]] = field(default_factory=list)
    """Its places in the slices, the nearest first."""
    users: list[int] = field(default_factory=list)
    """If it ran before the tests, the blocks that use what it defined."""
    readers: list[Statement] = field(default_factory=list)
    """If it stands outside any function, the statements that read what it defined."""
    signals: dict[str, float] = field(default_factory=dict)
    remarks: dict[Kind, str] = field(default_factory=dict)
    """What to tell the user about its signals."""
    log_odds: float = 0.0
    """The weighted sum of its signals."""
    prior: float = 0.0
    """Its odds before any experiment, as a share of those of the most suspect candidate."""
    findings: list[Finding] = field(default_factory=list)

    @property
    def file(self) -> str:
        return self.module.source.file


def find_candidates(survey: Survey, runs: Runs) -> list[Candidate]:
    """Return the statements that ran for a failure, those in its slice, and the definitions that they used."""
    sliced = _slices(survey, runs)
    blocks = [survey.trace.blocks[block] for block in sorted(set().union(*(e.blocks for e in survey.failing)))]
    ran = {statement: block.code.file for block in blocks for statement in runs.sequence(block)}
    used = definitions_read(runs, {s: file for s, file in ran.items() if not survey.is_test_code(file)})
    missing = where_missing(runs, survey.failure, [node for _, node in sliced]) if survey.failure else {}
    statements = ran | {node.demand.run.statement: node.demand.run.code.file for _, node in sliced}
    statements |= {statement: file for statement, (file, _) in (used | missing).items()}
    checks = _checks(survey, runs)
    found: dict[Statement, Candidate] = {}
    for statement, file in statements.items():
        module = runs.module(file)
        assert module is not None
        lines = {(file, line) for line in range(statement.line, statement.last_line + 1)}
        is_check = statement in checks or survey.is_test_code(file) or isinstance(statement.node, ast.Assert)
        beside = any(statement.scope is check.scope for check in checks)
        found[statement] = Candidate(
            statement,
            module,
            lines,
            runs.blocks_of(statement),
            *survey.contrast(lines),
            statement.line,
            is_check,
            beside,
        )
    for episode, node in sorted(sliced, key=lambda entry: entry[1].distance):
        found[node.demand.run.statement].nodes.append((episode, node))
    for statement, (_, reason) in missing.items():
        found[statement].signals["missing"], found[statement].remarks["missing"] = 1, reason
    for statement, candidate in found.items():
        if not candidate.failing:
            candidate.readers = used.get(statement, ("", []))[1]
            _borrow_contrast(candidate, candidate.readers, found)
    candidates = [each for each in found.values() if each.nodes or _does_something(each.statement)]
    # Everything depends on `if __name__ == "__main__"`, and the `main()` in it. Any edit of them avoids the failure.
    return [each for each in candidates if not _starts_the_program(each.statement)]


def _starts_the_program(statement: Statement) -> bool:
    match statement.node, statement.parent:
        case ast.Expr(ast.Call(args=[], keywords=[])), Statement() as parent if len(statement.siblings) == 1:
            return is_main_guard(parent.node)
    return is_main_guard(statement.node)


def _does_something(statement: Statement) -> bool:
    node = statement.node
    if isinstance(node, ast.AnnAssign):
        return node.value is not None
    if isinstance(node, ast.Expr):
        return not isinstance(node.value, ast.Constant)
    return not isinstance(node, Function | ast.ClassDef | ast.Import | ast.ImportFrom | ast.Try)


def _borrow_contrast(candidate: Candidate, readers: list[Statement], every: dict[Statement, Candidate]) -> None:
    """Code that ran before the failing test or call has none of its own, and takes that of the code that used it."""
    node = candidate.nodes[0][1].parent if candidate.nodes else None
    while node and not every[node.demand.run.statement].failing:
        node = node.parent
    users = [every[statement] for statement in readers + ([node.demand.run.statement] if node else [])]
    candidate.users = [block for user in users if not user.is_check or not readers for block in user.blocks]
    candidate.ochiai = max((user.ochiai for user in users if user.failing), default=0.5 if candidate.nodes else 0.2)


def _checks(survey: Survey, runs: Runs) -> set[Statement]:
    """The statement by which a script failed on purpose, with the condition that led to it."""
    anchor = survey.whole.anchor
    run = None if survey.has_tests or survey.endless or anchor is None else runs.last_of_step(anchor)
    if not run:
        return set()
    statement = run.statement
    exits = any(ast.unparse(call.func).endswith(("exit", "quit")) for call in run.facts.calls)
    if not exits and not isinstance(statement.node, ast.Assert | ast.Raise):
        return set()
    guard = statement.parent if statement.parent and isinstance(statement.parent.node, ast.If) else None
    return {statement, guard} if guard and not isinstance(statement.node, ast.Assert) else {statement}


def _slices(survey: Survey, runs: Runs) -> list[tuple[Episode, Node]]:
    episodes = sorted((e for e in survey.failing if e.anchor is not None), key=lambda e: e.stop - e.start)
    slicer, chosen = Slicer(runs), episodes[:_SLICED_FAILURES]
    return [
        (episode, node)
        for episode in chosen
        for node in slicer.follow(
            _starts(survey, runs, episode), _SLICE_NODES, _SLICE_BYTES / len(chosen), _RUNS_EACH
        ).nodes
    ]


def _starts(survey: Survey, runs: Runs, episode: Episode) -> list[tuple[Demand, float]]:
    assert episode.anchor is not None
    if episode.endless:
        # What keeps a loop going is the conditions in it.
        inside = {statement for block in survey.loop for statement in runs.sequence(survey.trace.blocks[block])}
        starts = []
        for statement in sorted(inside, key=lambda statement: statement.line):
            if isinstance(statement.node, Loop | ast.If):
                run = runs.last(frozenset({statement}), Place(episode.anchor, 0), None, episode.start)
                starts += [(Demand(run, "branch", ""), float(isinstance(statement.node, ast.If)))] if run else []
        if starts:
            return starts
    last = runs.last_of_step(runs.with_source(episode.anchor))
    return [(Demand(last, "failure", ""), 0.0)] if last else []
