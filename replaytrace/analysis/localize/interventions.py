"""Experiments that leave the source alone: one run of a branch flipped, or one value replaced."""

import ast
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from replaytrace.analysis.localize.candidates import Candidate
from replaytrace.analysis.localize.outcomes import Episode, Survey
from replaytrace.analysis.why.runs import Run, Runs
from replaytrace.analysis.why.values import Values
from replaytrace.engine.changes import Flip, Set
from replaytrace.log.model import Value

_MOST = 40
_RUNS_OF_BRANCH, _RUNS_OF_ASSIGNMENT = 5, 2


class Intervention(NamedTuple):
    candidate: Candidate
    change: Flip | Set
    wording: str
    episode: Episode


def interventions(survey: Survey, runs: Runs, candidates: list[Candidate]) -> list[Intervention]:
    """At the places of the slices, for the most suspect statements."""
    values = Values(runs)
    each = (_for(survey, values, candidate) for candidate in candidates if not candidate.is_check)
    return list(itertools.islice(itertools.chain.from_iterable(each), _MOST))


def _for(survey: Survey, values: Values, candidate: Candidate) -> Iterator[Intervention]:
    runs, node = values.runs, candidate.statement.node
    places = {found.demand.run.start: (episode, found.demand) for episode, found in candidate.nodes}
    most = _RUNS_OF_BRANCH if isinstance(node, ast.If | ast.While) else _RUNS_OF_ASSIGNMENT
    for _, (episode, demand) in sorted(places.items(), key=lambda item: item[0], reverse=True)[:most]:
        run = demand.run
        if isinstance(node, ast.If | ast.While) and not isinstance(node.test, ast.Constant):
            if moment := runs.moment_of(run.start):
                yield Intervention(candidate, Flip(moment), f"taking the other branch at step {moment.step}", episode)
        elif demand.kind == "assignment" and demand.target and not run.anonymous:
            following = runs.following(run.end, run.call, frozenset({run.statement}))
            moment = runs.moment_of(following) if following else None
            value = values.after(demand.target, run)
            for other in _other_values(survey, values, run, demand.target, value) if moment and value else ():
                assert moment is not None and value is not None
                wording = f"making `{demand.name}` {other} instead of {value.text} at step {run.end.step}"
                yield Intervention(candidate, Set(moment, f"{demand.name}={other}"), wording, episode)


def _other_values(survey: Survey, values: Values, run: Run, target: ast.expr, value: Value | None) -> list[str]:
    """Those that the statement gave where things went well, then the neighbours of a number."""
    assert value is not None
    runs = values.runs
    found: list[str] = []
    for episode in [each for each in survey.tests + survey.calls if not each.failed][:20]:
        batch = next(runs.matching(episode.start, episode.stop, runs.mask(frozenset({run.statement}))), None)
        if batch is not None and len(found) < 2:
            other = runs.last(frozenset({run.statement}), run.end._replace(step=int(batch[-1]) + 1, index_=0), None)
            taken = values.after(target, other) if other else None
            found += [taken.text] if taken and not taken.cut and _is_literal(taken.text) else []
    if value.type == "bool":
        found.append(str(not value.number))
    elif value.number is not None and _is_literal(value.text):
        found += [repr(value.number + 1), repr(value.number - 1)]
    return [text for text in dict.fromkeys(found) if text != value.text]


def _is_literal(text: str) -> bool:
    try:
        ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError):
        return False
    return len(text) <= 60
