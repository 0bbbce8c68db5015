"""Chooses the mutations to try, and groups them by the checkpoint that they can share."""

from __future__ import annotations

import ast
import itertools
import time
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from replaytrace.analysis.localize.candidates import Candidate
from replaytrace.analysis.localize.mutations import Mutation, mutations
from replaytrace.analysis.localize.outcomes import Survey
from replaytrace.analysis.localize.vocabulary import Vocabulary
from replaytrace.analysis.why.runs import Runs
from replaytrace.analysis.why.syntax import Function, Source, Statement
from replaytrace.engine.plan import first_threaded_step

if TYPE_CHECKING:
    from replaytrace.wire.actions import Unit

_MOST_MUTATIONS = 5000
MOST_STATEMENTS = 150
_SHORT_RUN = 10_000
_START = -1


class Planned(NamedTuple):
    """A mutation to try. Those of higher priority run first."""

    candidate: Candidate
    mutation: Mutation
    priority: float
    swap: bool
    """The edit goes into the loaded function; otherwise the file is loaded with it."""


@dataclass
class Batch:
    """Mutations that are tried from one checkpoint."""

    at: str | tuple[int, int | None]
    """`start`, `tests` (before the first of them), or a step and an offset."""
    planned: list[Planned] = field(default_factory=list)


def choose_mutations(survey: Survey, runs: Runs, candidates: list[Candidate], seconds: float) -> list[Planned]:
    """Return the mutations of the suspect statements, the most promising first."""
    deadline = time.monotonic() + seconds
    vocabularies: dict[tuple[str, Statement | None], Vocabulary] = {}
    planned: list[Planned] = []
    for candidate in itertools.islice((c for c in candidates if not c.is_check), MOST_STATEMENTS):
        runs.check()
        key = candidate.file, candidate.statement.scope
        if key not in vocabularies:
            vocabularies[key] = Vocabulary(candidate.module.source, key[1], _types(survey, runs, candidate))
        # The root keeps the few most suspect statements from taking all the time.
        weight = candidate.prior**0.3
        for mutation in mutations(candidate.statement, vocabularies[key]):
            planned.append(Planned(candidate, mutation, mutation.plausibility * weight, False))
        if len(planned) > 2 * _MOST_MUTATIONS or (len(planned) > _MOST_MUTATIONS / 3 and time.monotonic() > deadline):
            break
    return sorted(planned, key=lambda each: -each.priority)[:_MOST_MUTATIONS]


def failing_step(survey: Survey, runs: Runs, candidate: Candidate) -> int:
    """Return the last step at which the statement ran for a failure."""
    if candidate.nodes:
        return candidate.nodes[0][1].demand.run.end.step
    episode = next((e for e in survey.failing if not e.blocks.isdisjoint(candidate.blocks)), survey.whole)
    batches = runs.matching(episode.start, episode.stop, runs.mask_of(candidate.blocks))
    return next((int(batch[-1]) for batch in batches), 0)


def _types(survey: Survey, runs: Runs, candidate: Candidate) -> dict[str, str]:
    trace, step = survey.trace, failing_step(survey, runs, candidate)
    call = runs.at(step)[1]
    frame = trace.state(step).stack[-1]
    types = {name: value.type for name, value in frame.locals.items()}
    # These add the variables of comprehensions, but cost the decoding of a whole chunk's values.
    nearby = trace.changes(max(call, step - 200), min(step + 200, survey.horizon)) if trace.steps < _SHORT_RUN else ()
    for change in nearby:
        if change.call_id == call and change.kind != "deleted" and change.type != "NoneType":
            types[change.name] = change.type
    return {name: kind.rpartition(".")[2] for name, kind in types.items() if kind not in ("module", "function", "type")}


class Checkpoints:
    """Places mutations at checkpoints: before the function's first call, or else before its file is loaded."""

    def __init__(self, survey: Survey, runs: Runs) -> None:
        self.survey = survey
        self.runs = runs
        self._loaded: dict[str, int] = {}
        self._first_steps: list[int] = survey.first_steps.tolist()
        for block, step in zip(survey.trace.blocks, self._first_steps, strict=True):
            if step >= 0:
                self._loaded[block.code.file] = min(step, self._loaded.get(block.code.file, step))
        self._latest = first_threaded_step(survey.trace) - 1
        self._swappable: dict[Statement, int | None] = {}

    def _first(self, statements: list[Statement]) -> int:
        steps = (self._first_steps[block] for s in statements for block in self.runs.blocks_of(s))
        return min((step for step in steps if step >= 0), default=self.survey.horizon)

    def before_load(self, file: str) -> int:
        return min(self._loaded[file] - 1, self._latest)

    def before_call(self, function: Statement) -> int | None:
        """The step whose last line makes the first call, if the function exists by then."""
        if function not in self._swappable:
            step = min(self._first(function.children) - 1, self._latest)
            self._swappable[function] = step if self._exists(function, step) else None
        return self._swappable[function]

    def _exists(self, function: Statement, step: int) -> bool:
        made = self._first([function])
        if made != step:
            return made < step
        block = self.runs.at(step)[0]
        return bool(block.hits) and block.hits[-1][1] > getattr(function.node, "end_lineno", 0)

    def _at(self, step: int) -> str | tuple[int, int | None]:
        if step <= _START:
            return "start"
        hits = self.runs.at(step)[0].hits
        return step, hits[-1][0] if len(hits) > 1 else None

    def around_tests(self, planned: list[Planned]) -> list[Batch]:
        """For trials that run chosen tests."""
        began = min(test.start for test in self.survey.tests)
        late, early = Batch("tests"), []
        for each in planned:
            statement = each.candidate.statement
            if self._loaded[each.candidate.file] >= began and not statement.outermost_function:
                late.planned.append(each)
            elif statement.outermost_function and not each.candidate.failing and self._first([statement]) < began:
                early.append(each)
            elif statement.outermost_function:
                late.planned.append(each._replace(swap=self._loaded[each.candidate.file] < began))
            else:
                early.append(each)
        step = min((self.before_load(each.candidate.file) for each in early), default=_START)
        return _by_promise([late, Batch(self._at(step), early)])

    def through_the_run(self, planned: list[Planned]) -> list[Batch]:
        """For trials that let the program go on. Edits share a checkpoint unless that doubles their time."""
        trace = self.survey.trace
        end = trace.millis(self.survey.horizon - 1)
        latest: dict[Candidate, int] = {}
        for each in planned:
            function = each.candidate.statement.outermost_function
            call = self.before_call(function) if function else None
            latest[each.candidate] = self.before_load(each.candidate.file) if call is None else call
        remaining = sorted(latest, key=latest.__getitem__)
        batches = []
        while remaining:
            step = latest[remaining[0]]
            time_left = end - (trace.millis(step) if step > _START else 0)
            swaps: dict[Candidate, bool] = {}
            for candidate in remaining:
                function = candidate.statement.outermost_function
                swap = step > self.before_load(candidate.file)
                own = end - (trace.millis(latest[candidate]) if latest[candidate] > _START else 0)
                if time_left <= 2 * own + 20 and (not swap or (function and self._exists(function, step))):
                    swaps[candidate] = swap
            swaps.setdefault(remaining[0], False)
            chosen = [each._replace(swap=swaps[each.candidate]) for each in planned if each.candidate in swaps]
            batches.append(Batch(self._at(step), chosen))
            remaining = [candidate for candidate in remaining if candidate not in swaps]
        return _by_promise(batches)


def _by_promise(batches: list[Batch]) -> list[Batch]:
    return sorted((batch for batch in batches if batch.planned), key=lambda batch: -batch.planned[0].priority)


def unit_of(source: Source, function: Statement) -> Unit:
    """What the action needs to compile one function alone, with its own line numbers, name and class."""
    node = function.node
    assert isinstance(node, Function)
    first = min([node.lineno, *(decorator.lineno for decorator in node.decorator_list)])
    classes = [s for s in reversed(list(function.ancestors())) if isinstance(s.node, ast.ClassDef)]
    header = [f"{source.indent(s.line)}class {getattr(s.node, 'name', '')}:\n" for s in classes]
    if source.indent(classes[0].line if classes else first):
        header.insert(0, "if True:\n")
    return {
        "header": "\n" * (first - 1 - len(header)) + "".join(header),
        "start": source.offset(first),
        "end": source.offset((node.end_lineno or first) + 1),
    }
