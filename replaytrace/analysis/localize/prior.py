"""Weighs what the recording shows about each candidate, before any experiment.

Each signal is a number from -1 to 1, and a candidate's odds are the exponential of their weighted sum.
docs/benchmarks.md says how the weights were chosen.
"""

import ast
import math

from replaytrace.analysis.localize.candidates import Candidate
from replaytrace.analysis.localize.definitions import entry_line, names_read
from replaytrace.analysis.localize.outcomes import Survey
from replaytrace.analysis.localize.predicates import RESULT, Anomaly, find_anomalies
from replaytrace.analysis.localize.recency import recent_lines
from replaytrace.analysis.localize.words import similarities, strings_in, words_in, words_of
from replaytrace.analysis.why.runs import Runs
from replaytrace.analysis.why.syntax import Function, Loop, Statement

WEIGHTS = {
    "check": -8.0,
    "log of contrast": 5.0,
    "share of best contrast": 1.0,
    "all failures": 1.5,
    "branch": 2.7,
    "function's contrast": 1.8,
    "outside the loop": -2.0,
    "slice": 1.0,
    "near": 1.2,
    "work": 0.7,
    "condition": 0.1,
    "pattern": 0.9,
    "raise": -1.5,
    "passes on": -1.0,
    "forwards": -0.6,
    "fed to the check": -2.0,
    "reads anomaly": 1.5,
    "makes anomaly": 1.0,
    "function's name": 2.3,
    "function's words": 1.5,
    "line's words": 1.5,
    "table entry": 1.9,
    "missing": 2.0,
    "crash": 0.3,
    "recent": 2.0,
}
_OF_FUNCTION = ("function's contrast", "function's name", "function's words")
_FILES_WITH_HISTORY = 8
_TELLING = 0.4


def weigh(survey: Survey, runs: Runs, candidates: list[Candidate]) -> list[Candidate]:
    """Set each candidate's signals and prior, and return the candidates with the most suspect first."""
    code = [candidate for candidate in candidates if not candidate.is_check]
    for candidate in candidates:
        _add_slice(candidate)
        _add_form(candidate, survey)
    _add_contrast(survey, code)
    _add_values(survey, runs, code)
    _add_words(survey, runs, code)
    _add_readers(code)
    _add_crashes(survey, runs, code)
    _add_history(sorted(code, key=lambda candidate: -_log_odds(candidate)))
    best = max(map(_log_odds, candidates), default=0.0)
    for candidate in candidates:
        candidate.log_odds = _log_odds(candidate) - best
        candidate.prior = math.exp(candidate.log_odds)
    return sorted(candidates, key=lambda candidate: -candidate.prior)


def _log_odds(candidate: Candidate) -> float:
    return sum(WEIGHTS[name] * value for name, value in candidate.signals.items())


def _add_contrast(survey: Survey, candidates: list[Candidate]) -> None:
    best = max((candidate.ochiai for candidate in candidates), default=0.0) or 1.0
    scopes: dict[Statement | None, list[Candidate]] = {}
    for candidate in candidates:
        scopes.setdefault(candidate.statement.scope, []).append(candidate)
    for scope, members in scopes.items():
        best_here = max(each.ochiai for each in members)
        for candidate in members:
            signals = candidate.signals
            signals["log of contrast"] = math.log(max(candidate.ochiai, 0.02)) / 4
            signals["share of best contrast"] = candidate.ochiai / best
            signals["all failures"] = candidate.failing / len(survey.failing) if candidate.failing else 1
            signals["branch"] = max(0, survey.branch_contrast(candidate.blocks) - candidate.ochiai)
            if scope and isinstance(scope.node, Function):
                signals["function's contrast"] = best_here
            if survey.endless and any(e.endless for e in survey.failing):
                signals["outside the loop"] = survey.loop.isdisjoint(candidate.blocks)


def _add_slice(candidate: Candidate) -> None:
    if candidate.nodes:
        candidate.signals["slice"] = 1
        candidate.signals["near"] = 1 / (1 + candidate.nodes[0][1].distance / 8)


def _add_form(candidate: Candidate, survey: Survey) -> None:
    """Faults are in statements that compute or decide something, seldom in those that hand a value on."""
    statement, signals = candidate.statement, candidate.signals
    node = statement.node
    parts = list(statement.walk())
    value = getattr(node, "value", None)
    work = sum(isinstance(part, _WORK) for part in (node, *parts))
    signals["check"] = candidate.is_check
    signals["work"] = min(1.0, math.log(1 + work) / 2.5)
    signals["condition"] = isinstance(node, ast.If | ast.While)
    signals["raise"] = isinstance(node, ast.Raise | ast.ExceptHandler)
    idle = not statement.children and not work and not isinstance(node, ast.Delete)
    signals["passes on"] = idle and (value is None or _is_plain(value))
    signals["forwards"] = (
        not statement.children
        and isinstance(value, ast.Call)
        and all(map(_is_plain, (value.func, *value.args, *(each.value for each in value.keywords))))
    )
    signals["pattern"] = any(isinstance(part, ast.Attribute) and ast.unparse(part.value) == "re" for part in parts)
    # The data that a script feeds to its own check is rarely what is wrong.
    if not survey.has_tests and isinstance(value, ast.List | ast.Dict | ast.Tuple | ast.Set | ast.Constant):
        looping = any(isinstance(ancestor.node, Loop) for ancestor in statement.ancestors())
        signals["fed to the check"] = candidate.beside_check and not looping


_WORK = (
    ast.AugAssign
    | ast.Call
    | ast.Compare
    | ast.BoolOp
    | ast.BinOp
    | ast.UnaryOp
    | ast.IfExp
    | ast.comprehension
    | ast.JoinedStr
)


def _is_plain(node: ast.expr) -> bool:
    """Whether an expression only names values that exist already, or an empty one."""
    match node:
        case ast.Attribute(inner) | ast.Starred(inner) | ast.Await(inner) | ast.Yield(ast.expr() as inner):
            return _is_plain(inner)
        case ast.Subscript(inner, ast.Name()):
            return _is_plain(inner)
        case ast.Tuple(items) | ast.List(items) | ast.Dict([], items):
            return all(isinstance(item, ast.Name | ast.Attribute) for item in items)
        case ast.Constant(value):
            return not value or value is True
    return isinstance(node, ast.Name)


def _add_values(survey: Survey, runs: Runs, candidates: list[Candidate]) -> None:
    made: dict[tuple[str, int], Anomaly] = {}
    named: dict[tuple[str, str, str], list[tuple[int, Anomaly]]] = {}
    for variable, anomaly in sorted(find_anomalies(survey, runs.check).items(), key=lambda item: item[1]):
        made[variable.file, variable.line] = anomaly
        if variable.name != RESULT:
            key = variable.file, variable.function.rpartition(".")[2], variable.name
            named.setdefault(key, []).append((variable.line, anomaly))
    none = Anomaly(0.0, "")
    for candidate in candidates:
        statement = candidate.statement
        function = getattr(statement.scope.node, "name", "") if statement.scope else "<module>"
        given = (each for name in names_read(statement) for each in named.get((candidate.file, function, name), ()))
        reads = max((anomaly for line, anomaly in given if line < statement.line), default=none)
        makes = max((made.get(line, none) for line in candidate.lines), default=none)
        candidate.signals |= {"reads anomaly": reads.strength, "makes anomaly": makes.strength}
        if max(reads, makes).strength >= _TELLING:
            candidate.remarks["predicate"] = max(reads, makes).wording


def _add_words(survey: Survey, runs: Runs, candidates: list[Candidate]) -> None:
    failing = survey.failing[:10]
    title = words_in(" ".join(episode.name.partition("::")[2] for episode in failing))
    checks = [run.statement for e in failing if (run := survey.checking(runs, e))]
    test_bodies = [s for check in checks if check.scope for s in check.scope.descendants() if s.line <= check.last_line]
    message = survey.failure.message[:2000] if survey.failure else ""
    literals = " ".join(strings_in(node for statement in test_bodies for node in statement.walk()))
    texts = " ".join([message, literals, *(episode.name for episode in failing)])
    scopes = {candidate.statement.scope for candidate in candidates} - {None}
    names = {
        scope: words_in(" ".join(getattr(s.node, "name", "") for s in (scope, *scope.ancestors())))
        for scope in scopes
        if scope
    }
    own = {candidate: words_of(candidate.statement) for candidate in candidates}
    bodies = {scope: frozenset().union(*map(words_of, scope.descendants())) for scope in scopes if scope}
    by_name, by_body = similarities(title, names), similarities(title, bodies)
    by_line = similarities(title, own)
    for candidate in candidates:
        scope, signals = candidate.statement.scope, candidate.signals
        signals["function's name"] = by_name[scope] if scope else by_line[candidate]
        signals["function's words"] = by_body[scope] if scope else by_line[candidate]
        signals["line's words"] = by_line[candidate]
        nodes = [node for _, node in candidate.nodes]
        candidate.line, signals["table entry"] = entry_line(candidate.statement, nodes, words_in(texts), texts)


def _add_readers(candidates: list[Candidate]) -> None:
    """A table or a pattern outside any function counts as a part of the most suspect function that reads it."""
    signals = {candidate.statement: candidate.signals for candidate in candidates}
    for candidate in candidates:
        readers = (signals[reader] for reader in candidate.readers if reader in signals)
        shared = [{name: each.get(name, 0) for name in _OF_FUNCTION} for each in (candidate.signals, *readers)]
        candidate.signals |= max(shared, key=lambda each: sum(WEIGHTS[name] * each[name] for name in each))


def _add_crashes(survey: Survey, runs: Runs, candidates: list[Candidate]) -> None:
    anchors = [episode.anchor for episode in survey.failing[:3] if episode.anchor is not None]
    crashes = {run.statement for anchor in anchors if (run := runs.last_of_step(anchor))}
    for candidate in candidates:
        candidate.signals["crash"] = candidate.statement in crashes


def _add_history(candidates: list[Candidate]) -> None:
    sources = list(dict.fromkeys(candidate.module.source for candidate in candidates))[:_FILES_WITH_HISTORY]
    recent = {source: recent_lines(source) for source in sources}
    for candidate in candidates:
        lines = recent.get(candidate.module.source, {})
        if changes := [(*lines[line], -line) for _, line in candidate.lines if line in lines]:
            candidate.signals["recent"], candidate.remarks["history"], line = max(changes)
            candidate.line = candidate.line if candidate.line in lines else -line
