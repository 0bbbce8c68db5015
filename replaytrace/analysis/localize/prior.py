"""Weighs what the recording shows about each candidate, before any experiment.

Each signal is a number from 0 to 1, and a candidate's odds are the exponential of their weighted sum.
docs/benchmarks.md says how the weights were chosen.
"""

import ast
import math
from pathlib import PurePath

from replaytrace.analysis.localize.candidates import Candidate
from replaytrace.analysis.localize.definitions import entry_line, names_read
from replaytrace.analysis.localize.outcomes import Survey
from replaytrace.analysis.localize.predicates import RESULT, Anomaly, find_anomalies
from replaytrace.analysis.localize.recency import recent_lines
from replaytrace.analysis.localize.words import similarities, strings_in, words_in, words_of
from replaytrace.analysis.why.calls import called_name
from replaytrace.analysis.why.runs import Runs
from replaytrace.analysis.why.syntax import Function, Loop, Statement

WEIGHTS = {
    "check": -8.0,
    "log": 5.0,
    "rel": 1.0,
    "all failures": 1.5,
    "branch": 1.0,
    "function": 1.0,
    "outside the loop": -2.0,
    "slice": 1.0,
    "near": 0.5,
    "work": 1.0,
    "raise": -1.0,
    "passes on": -1.0,
    "forwards": -0.5,
    "fed to the check": -2.0,
    "reads odd": 0.7,
    "makes odd": 0.5,
    "function's name": 1.0,
    "function's words": 0.5,
    "line's words": 0.7,
    "table entry": 1.5,
    "pattern": 0.7,
    "missing": 2.0,
    "crash": 0.5,
    "recent": 2.0,
}
_FILES_WITH_HISTORY = 8
_TELLING = 0.4


def weigh(survey: Survey, runs: Runs, candidates: list[Candidate]) -> list[Candidate]:
    """Set each candidate's signals and prior, and return the candidates with the most suspect first."""
    code = [candidate for candidate in candidates if not candidate.is_check]
    for candidate in candidates:
        _add_slice(candidate)
        _add_form(candidate, survey)
    _add_contrast(survey, runs, code)
    _add_values(survey, runs, code)
    _add_words(survey, runs, code)
    _add_stack(survey, runs, code)
    _add_history(sorted(code, key=lambda candidate: -_log_odds(candidate)))
    best = max(map(_log_odds, candidates), default=0.0)
    for candidate in candidates:
        candidate.log_odds = _log_odds(candidate) - best
        candidate.prior = math.exp(candidate.log_odds)
    return sorted(candidates, key=lambda candidate: -candidate.prior)


def _log_odds(candidate: Candidate) -> float:
    return sum(WEIGHTS.get(name, 0) * value for name, value in candidate.signals.items())


def _add_contrast(survey: Survey, runs: Runs, candidates: list[Candidate]) -> None:
    best = max((candidate.ochiai for candidate in candidates), default=0.0) or 1.0
    scopes: dict[Statement | None, list[Candidate]] = {}
    for candidate in candidates:
        scopes.setdefault(candidate.statement.scope, []).append(candidate)
    for scope, members in scopes.items():
        for candidate in members:
            signals = candidate.signals
            signals["contrast"] = candidate.ochiai
            signals["log"] = math.log(max(candidate.ochiai, 0.02)) / 4
            signals["rel"] = candidate.ochiai / best
            signals["all failures"] = candidate.failing / len(survey.failing) if candidate.failing else 1
            signals["branch"] = max(0, survey.branch_contrast(candidate.blocks) - candidate.ochiai)
            if scope and isinstance(scope.node, Function):
                signals["function"] = max(each.ochiai for each in members)
                signals["entry"] = members[0].ochiai
                signals["size"] = math.log(len(members)) / 4
            if survey.endless and any(e.endless for e in survey.failing):
                signals["outside the loop"] = survey.loop.isdisjoint(candidate.blocks)


def _add_slice(candidate: Candidate) -> None:
    if candidate.nodes:
        nodes = [node for _, node in candidate.nodes]
        candidate.signals["slice"] = 1
        candidate.signals["near"] = 1 / (1 + nodes[0].distance / 8)
        candidate.signals["direct"] = any(node.direct for node in nodes)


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
    signals["loop"] = isinstance(node, ast.For)
    signals["raise"] = isinstance(node, ast.Raise | ast.ExceptHandler)
    signals["expr"] = isinstance(node, ast.Expr)
    signals["return"] = isinstance(node, ast.Return)
    signals["passes on"] = not statement.children and not work and (value is None or _is_plain(value))
    signals["forwards"] = (
        not statement.children
        and isinstance(value, ast.Call)
        and all(map(_is_plain, (value.func, *value.args, *(each.value for each in value.keywords))))
    )
    signals["string"] = bool(strings_in(parts))
    signals["at import"] = not statement.outermost_function and not candidate.failing
    signals["pattern"] = any(
        isinstance(part, ast.Call) and getattr(getattr(part.func, "value", None), "id", "") == "re" for part in parts
    )
    signals["str method"] = any(isinstance(part, ast.Call) and called_name(part) in dir(str) for part in parts)
    signals["isinstance"] = any(isinstance(part, ast.Call) and called_name(part) == "isinstance" for part in parts)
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
    met: set[tuple[Statement | None, str]] = set()
    for candidate in sorted(candidates, key=lambda candidate: candidate.statement.line):
        statement = candidate.statement
        function = getattr(statement.scope.node, "name", "") if statement.scope else "<module>"
        reads = {
            name: max(
                (each for line, each in named.get((candidate.file, function, name), ()) if line < statement.line),
                default=none,
            )
            for name in sorted(names_read(statement))
        }
        read = max(reads.values(), default=none)
        first = max((each for name, each in reads.items() if (statement.scope, name) not in met), default=none)
        met.update((statement.scope, name) for name, each in reads.items() if each.strength)
        makes = max((made.get(line, none) for line in sorted(candidate.lines)), default=none)
        candidate.signals |= {
            "reads odd": read.strength,
            "makes odd": makes.strength,
            "first odd": first.strength,
            "origin odd": max(0, makes.strength - read.strength),
        }
        if max(read, makes).strength >= _TELLING:
            candidate.remarks["predicate"] = max(read, makes).wording


def _add_words(survey: Survey, runs: Runs, candidates: list[Candidate]) -> None:
    failing = survey.failing[:10]
    title = words_in(" ".join(episode.name.partition("::")[2] for episode in failing))
    files = (
        words_in(" ".join(PurePath(episode.name.partition("::")[0]).stem for episode in failing))
        if survey.has_tests
        else frozenset()
    )
    checks = [run.statement for e in failing if (run := survey.checking(runs, e))]
    test_bodies = [s for check in checks if check.scope for s in check.scope.descendants() if s.line <= check.last_line]
    message = survey.failure.message[:2000] if survey.failure else ""
    literals = " ".join(strings_in(node for statement in test_bodies for node in statement.walk()))
    texts = " ".join([message, literals, *(episode.name for episode in failing)])
    called = {name for statement in test_bodies for name in names_read(statement)}
    checked = {name for statement in checks for name in names_read(statement)}
    scopes = {candidate.statement.scope for candidate in candidates} - {None}
    names = {
        scope: words_in(" ".join(getattr(s.node, "name", "") for s in (scope, *scope.ancestors())))
        for scope in scopes
        if scope
    }
    own = {candidate: words_of(candidate.statement) for candidate in candidates}
    bodies = {scope: frozenset().union(*map(words_of, scope.descendants())) for scope in scopes if scope}
    by_name, by_body = similarities(title, names), similarities(title, bodies)
    by_line, by_text = similarities(title, own), similarities(words_in(texts), own)
    by_check = similarities(words_in(" ".join(checked)), own)
    for candidate in candidates:
        scope, signals = candidate.statement.scope, candidate.signals
        signals["function's name"] = by_name[scope] if scope else by_line[candidate]
        signals["function's words"] = by_body[scope] if scope else by_line[candidate]
        signals["line's words"], signals["text words"], signals["check words"] = (
            by_line[candidate],
            by_text[candidate],
            by_check[candidate],
        )
        signals["file"] = bool(files & words_in(PurePath(candidate.file).stem))
        signals["called"] = bool(scope and getattr(scope.node, "name", "") in called)
        shown = [len(text) for text in strings_in(candidate.statement.walk()) if len(text) > 1 and text in message]
        signals["literal"] = min(1.0, max(shown, default=0) / 6)
        nodes = [node for _, node in candidate.nodes]
        candidate.line, signals["table entry"] = entry_line(candidate.statement, nodes, words_in(texts), texts)


def _add_stack(survey: Survey, runs: Runs, candidates: list[Candidate]) -> None:
    anchors = [episode.anchor for episode in survey.failing[:3] if episode.anchor is not None]
    crashes = {run.statement for anchor in anchors if (run := runs.last_of_step(anchor))}
    for candidate in candidates:
        candidate.signals["crash"] = candidate.statement in crashes
        candidate.signals["crash function"] = any(candidate.statement.scope is each.scope for each in crashes)


def _add_history(candidates: list[Candidate]) -> None:
    sources = list(dict.fromkeys(candidate.module.source for candidate in candidates))[:_FILES_WITH_HISTORY]
    recent = {source: recent_lines(source) for source in sources}
    for candidate in candidates:
        lines = recent.get(candidate.module.source, {})
        if changes := [(*lines[line], -line) for _, line in candidate.lines if line in lines]:
            candidate.signals["recent"], candidate.remarks["history"], line = max(changes)
            candidate.line = candidate.line if candidate.line in lines else -line
