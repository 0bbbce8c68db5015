"""Checks a claim about the run, such as "at app.py:12, total is 7", against the recording."""

import ast
import contextlib
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice

from replaytrace.assistant.subject import Subject
from replaytrace.errors import ReplaytraceError
from replaytrace.masking import MASK
from replaytrace.query import lookups
from replaytrace.query.results import Change, Moment

LINE = re.compile(r"(?P<file>(?!\d+:).+):(?P<line>\d{1,9})(?P<hit>@\w+)?")
_LINE_OF_STEP = re.compile(r"\d+:\d+(@\w+)?")
_VARIABLE = re.compile(r"[^\W\d]\w*(\.\w+|\[[^\[\]]+\])*")
_CHANGES_SEARCHED = 100_000
_HITS_EVALUATED = 100
_CALLS_FOLLOWED = 2000


class FalseClaim(ReplaytraceError):
    """The recording does not support a claim. The message says what the recording holds instead."""


@dataclass(frozen=True)
class Claim:
    """A statement that a moment exists, or that an expression had a value there."""

    at: str | None = None
    """Without a moment, the claim is that the variable had the value at some time."""
    expression: str | None = None
    value: str | None = None

    def __str__(self) -> str:
        what = " = ".join(filter(None, (self.expression, self.value)))
        return " at ".join(filter(None, (what, self.at)))


@dataclass(frozen=True)
class Fact:
    """A claim that the recording supports, with its place and a command that shows it."""

    subject: Subject
    moment: str
    step: int | None
    """None for a line that exists and never ran."""
    file: str
    line: int
    label: str
    command: str


def check(subject: Subject, claim: Claim) -> Fact:
    """Find the fact that supports a claim, or raise `FalseClaim`."""
    try:
        if claim.expression is None:
            return _place(subject, claim.at or "")
        return _value(subject, claim, claim.expression)
    except ReplaytraceError as error:
        raise FalseClaim(subject.safe(f"{claim}: {error}", 600)) from None


def check_returned(subject: Subject, function: str, value: str) -> Fact | None:
    """Check that a function returned a value. Return None for a library's function, whose results are not logged."""
    trace, seen = subject.trace, dict[str, None]()
    call = None
    for call in islice(trace.calls(function=function), _CHANGES_SEARCHED):
        if call.ok and call.result:
            shown = subject.masker.named(function, call.result.text)
            if same_shown(subject, function, value, call.result.text):
                where, label = trace.step(call.last_step).block, f"{call.code.function} returned {shown}"
                command = subject.command("sql", f"SELECT * FROM calls WHERE call_id = {call.call_id}")
                return Fact(
                    subject, str(call.last_step), call.last_step, call.code.file, where.last_line, label, command
                )
            seen[shown] = None
    if call is None:
        return None
    results = "; ".join(subject.safe(text, 120) for text in islice(seen, 4))
    raise FalseClaim(f"{function} never returned {value}" + (f", but {results}." if results else "."))


def check_called(subject: Subject, function: str, caller: str) -> None:
    """Raise `FalseClaim` if `function` never ran under `caller`, at any depth. Both must be recorded functions."""
    trace = subject.trace
    callers = {call.code.id for call in islice(trace.calls(function=caller), _HITS_EVALUATED)}
    calls = list(islice(trace.calls(function=function), _CALLS_FOLLOWED))
    if not callers or not 0 < len(calls) < _CALLS_FOLLOWED:
        return
    above, seen = {call.parent_id for call in calls}, set[int | None]([None])
    while above := above - seen:
        seen |= above
        calls = [trace.call(call_id) for call_id in above if call_id is not None]
        if any(call.code.id in callers for call in calls):
            return
        above = {call.parent_id for call in calls}
    raise FalseClaim(f"{function} was never called from {caller} in this run.")


def check_raised(subject: Subject, kind: str) -> None:
    """Raise `FalseClaim` unless the run raised an exception of this type."""
    trace = subject.trace
    types = chain((one.type for one in trace.uncaught), (test.type or "" for test in trace.tests))
    types = chain(types, (one.type for one in islice(trace.exceptions(), _CHANGES_SEARCHED)))
    if not any(name.rpartition(".")[2] == kind for name in types):
        raise FalseClaim(f"No recorded code raised {kind} in this run.")


def same_shown(subject: Subject, expression: str, claimed: str, recorded: str) -> bool:
    """Like `same_value`, but a model that has only seen a secret masked may also give it masked."""
    if MASK in claimed:
        recorded = subject.safe(f"{expression} = {recorded}", 2000).removeprefix(f"{expression} = ")
    return same_value(claimed, recorded)


def same_value(claimed: str, recorded: str) -> bool:
    """Whether a value that a model wrote is the recorded one. It may leave out quotes, or end in an ellipsis."""
    claimed, recorded = claimed.strip().strip("`"), recorded.strip()
    if claimed == recorded:
        return True
    ours, theirs = _literal(claimed), _literal(recorded)
    if ours and theirs:
        return bool(ours == theirs) and isinstance(ours[0], bool) == isinstance(theirs[0], bool)
    if theirs and theirs[0] == claimed:
        return True
    claimed, recorded = (re.sub(r"(?<=[,:]) +", "", text).replace('"', "'") for text in (claimed, recorded))
    start = re.fullmatch(r"(.{3,}?)(?:\.\.\.|…)['\])}]*", claimed, re.DOTALL)
    return claimed == recorded or bool(start and recorded.startswith(start[1]))


def _literal(text: str) -> tuple[object, ...]:
    with contextlib.suppress(ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        with warnings.catch_warnings(action="ignore"):
            value = ast.literal_eval(text)
        if "..." not in text or (isinstance(value, str) and not value.endswith("...")):
            return (value,)
    return ()


def _place(subject: Subject, at: str) -> Fact:
    if (line := LINE.fullmatch(at)) and "::" not in at:
        source, number = subject.sources.get(line["file"]), int(line["line"])
        if not source.line(number).strip():
            problem = "is blank" if 0 < number <= len(source.lines) else f"is past the end ({len(source.lines)} lines)"
            raise FalseClaim(f"line {number} of {source.name} {problem}.")
        if not line["hit"] and not subject.trace.blocks_at(source.path, number):
            place = subject.place(source.path, number)
            return Fact(subject, place, None, source.path, number, source.line(number).strip(), "")
    moment = subject.trace.resolve(at)
    where = subject.trace.location(moment)
    label = subject.code(where.file, where.line)
    return Fact(subject, at, moment.step, where.file, where.line, label, subject.command("show", "--at", at))


def _value(subject: Subject, claim: Claim, expression: str) -> Fact:
    seen: dict[str, None] = {}
    try:
        for fact, value in _observed(subject, claim.at, expression):
            if claim.value is None or same_shown(subject, expression, claim.value, value):
                return fact
            if len(seen) < 4:
                seen[subject.safe(f"{expression} = {value}", 120)] = None
    except FalseClaim:
        if not seen:
            raise
    if not seen:
        raise FalseClaim(f"the recording holds no value of {expression} there.")
    raise FalseClaim(f"the recording has {'; '.join(seen)}.")


def _observed(subject: Subject, at: str | None, expression: str) -> Iterator[tuple[Fact, str]]:
    """Every value that a claim can mean, the cheapest to find first.

    "`total` is 7 at line 12" may mean before that line or what the line made of it, and without `@N` any of its runs.
    """
    trace, session = subject.trace, subject.detailed
    if at is None:
        yield from (_changed(subject, change) for change in islice(session.history(expression), _CHANGES_SEARCHED))
        return
    place = _place(subject, at)
    if place.step is None:
        raise FalseClaim("that line never ran.")
    line = LINE.fullmatch(at)
    any_hit = line is not None and not line["hit"] and "::" not in at
    on_line = line or _LINE_OF_STEP.fullmatch(at)
    if _VARIABLE.fullmatch(expression) and (on_line or at.isdecimal()):
        last = lookups.end_of_line(trace, place.step, place.file, place.line) if on_line else place.step
        with contextlib.suppress(ReplaytraceError):
            changes = session.history(expression, start=place.step, stop=None if any_hit else last)
            for change in islice(changes, _CHANGES_SEARCHED):
                if not on_line or (change.file, change.line) == (place.file, place.line):
                    yield _changed(subject, change)
    moments = [trace.resolve(at)]
    if any_hit:
        moments = list(
            dict.fromkeys([*islice(trace.resolve_all(f"{at}@all"), _HITS_EVALUATED), trace.resolve(f"{at}@last")])
        )
    for moment in moments[:3] + moments[3:][-1:]:
        state = trace.state(moment)
        if not state.approximate and state.stack and (value := state.stack[-1].locals.get(expression)):
            yield _evaluated(subject, moment, expression, value.text)
    found = session.eval(expression, moments)
    if found and all(one.error for one in found):
        raise FalseClaim(f"evaluating it there gives {(found[0].error or '').rstrip('.')}.")
    for one in found:
        if one.value is not None:
            yield _evaluated(subject, moments[one.hit - 1], expression, one.value)


def _changed(subject: Subject, change: Change) -> tuple[Fact, str]:
    label, command = f"{change.name} = {change.value}", subject.command("history", change.name)
    return Fact(subject, str(change.step), change.step, change.file, change.line, label, command), change.value


def _evaluated(subject: Subject, moment: Moment, expression: str, value: str) -> tuple[Fact, str]:
    at, where = subject.trace.describe(moment), subject.trace.location(moment)
    command = subject.command("eval", "--at", at, expression)
    return Fact(subject, at, moment.step, where.file, where.line, f"{expression} = {value}", command), value
