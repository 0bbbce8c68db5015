"""The statements that may be at fault, and how suspect each is before any experiment."""

import ast
from dataclasses import dataclass, field

from replaytrace.analysis.localize.outcomes import Episode, Line, Survey
from replaytrace.analysis.localize.result import Evidence
from replaytrace.analysis.why.demands import Demand
from replaytrace.analysis.why.facts import Module
from replaytrace.analysis.why.runs import Place, Runs
from replaytrace.analysis.why.slicer import Node, Slicer
from replaytrace.analysis.why.syntax import Function, Loop, Statement
from replaytrace.engine.syntax import is_main_guard

_SLICED_FAILURES = 3
_SLICE_NODES = 400
_RUNS_EACH = 4


@dataclass(frozen=True)
class Finding:
    """What one experiment showed about one line."""

    line: int
    strength: float
    """Up to 1 for a partial effect; from 1 to 2 if the failure went away and nothing broke."""
    evidence: Evidence
    confirms: bool = False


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
    is_check: bool = False
    """It is a test, or the check that failed."""
    nodes: list[tuple[Episode, Node]] = field(default_factory=list)
    """Its places in the slices, the nearest first."""
    prior: float = 0.0
    findings: list[Finding] = field(default_factory=list)

    @property
    def file(self) -> str:
        return self.module.source.file


def find_candidates(survey: Survey, runs: Runs, seconds: float) -> list[Candidate]:
    """Most suspect first. `seconds` bounds the slicing."""
    sliced = _slices(survey, runs, seconds)
    ran = set().union(*(episode.blocks for episode in survey.failing))
    statements = {
        s: survey.trace.blocks[b].code.file for b in sorted(ran) for s in runs.sequence(survey.trace.blocks[b])
    }
    statements |= {node.demand.run.statement: node.demand.run.code.file for _, node in sliced}
    checks = _checks(survey, runs)
    found: dict[Statement, Candidate] = {}
    for statement, file in statements.items():
        module = runs.module(file)
        assert module is not None
        lines = {(file, line) for line in range(statement.line, statement.last_line + 1)}
        is_check = statement in checks or survey.is_test_code(file) or isinstance(statement.node, ast.Assert)
        blocks = runs.blocks_of(statement)
        found[statement] = Candidate(statement, module, lines, blocks, *survey.contrast(lines), is_check)
    for episode, node in sorted(sliced, key=lambda entry: entry[1].distance):
        found[node.demand.run.statement].nodes.append((episode, node))
    candidates = [each for each in found.values() if each.nodes or _does_something(each.statement)]
    # Everything depends on `if __name__ == "__main__"`, and the `main()` in it. Any edit of them avoids the failure.
    candidates = [each for each in candidates if not _starts_the_program(each.statement)]
    for candidate in candidates:
        candidate.prior = _prior(candidate, _contrast(candidate, found), survey, checks)
    return sorted(candidates, key=lambda candidate: -candidate.prior)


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


def _contrast(candidate: Candidate, every: dict[Statement, Candidate]) -> float:
    """Code that ran before the failing test or call has none of its own, and takes that of the code that used it."""
    if candidate.failing:
        return candidate.ochiai
    if not candidate.nodes:
        return 0.4
    node = candidate.nodes[0][1].parent
    while node and not every[node.demand.run.statement].failing:
        node = node.parent
    return 0.8 * every[node.demand.run.statement].ochiai if node else 0.6


def _prior(candidate: Candidate, contrast: float, survey: Survey, checks: set[Statement]) -> float:
    # What is wrong by omission is outside the slice, so the slice only weighs.
    nearness = 0.8 + 0.2 / (1 + candidate.nodes[0][1].distance / 8) if candidate.nodes else 0.6
    prior = contrast * nearness
    if survey.endless and any(e.endless for e in survey.failing) and survey.loop.isdisjoint(candidate.blocks):
        prior *= 0.7
    if candidate.is_check:
        return prior * 0.05
    # The data that a script feeds to its own check is rarely what is wrong.
    statement = candidate.statement
    if not survey.has_tests and _is_literal(statement) and any(statement.scope is check.scope for check in checks):
        prior *= 0.6
    return prior


def _is_literal(statement: Statement) -> bool:
    value = getattr(statement.node, "value", None)
    return isinstance(value, ast.List | ast.Dict | ast.Tuple | ast.Set | ast.Constant) and not any(
        isinstance(ancestor.node, Loop) for ancestor in statement.ancestors()
    )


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


def _slices(survey: Survey, runs: Runs, seconds: float) -> list[tuple[Episode, Node]]:
    episodes = sorted((e for e in survey.failing if e.anchor is not None), key=lambda e: e.stop - e.start)
    slicer, chosen = Slicer(runs), episodes[:_SLICED_FAILURES]
    return [
        (episode, node)
        for episode in chosen
        for node in slicer.follow(_starts(survey, runs, episode), _SLICE_NODES, 60e6 / len(chosen), _RUNS_EACH).nodes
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
