"""Writes a Session's answers as lines of text for a model. Every place is a moment that the tools accept."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from replaytrace.assistant.sources import Source
from replaytrace.assistant.subject import Subject
from replaytrace.query.calls import task_of
from replaytrace.query.results import (
    Call,
    Divergence,
    Evaluated,
    Explanation,
    Forked,
    Frame,
    Link,
    Localization,
    State,
    TestRun,
    Value,
    excerpts,
)
from replaytrace.query.text import count

_TRACEBACK = "stderr: Traceback (most recent call last):"
_HIDDEN_TYPES = ("function", "module", "type", "builtin_function_or_method")


def outcome(subject: Subject) -> str:
    """Say in one sentence how the run ended."""
    trace = subject.trace
    if failure := trace.failure:
        text = f"{failure.type}: {failure.message}" if failure.message else failure.type
        return f"{failure.unit} failed with {text}" if failure.unit else text
    if trace.meta.get("timed_out"):
        return "The run was still going when --timeout ended it"
    if trace.shut_down:
        return "The server was shut down by SIGTERM"
    if trace.exit_code is None:
        return "The run did not finish"
    if trace.exit_code < 0:
        return f"The run was killed by signal {-trace.exit_code}"
    return f"The run ended with exit code {trace.exit_code}"


def summary(subject: Subject) -> Iterator[str]:
    """Describe the command, the outcome, the traceback, the failed tests and the files."""
    trace = subject.trace
    yield f"Command: {' '.join(trace.meta.get('command') or ())}"
    yield f"Outcome: {outcome(subject)}"
    yield f"{count(trace.steps, 'step')}, {count(trace.input_count, 'input')}" + ", incomplete" * (not trace.complete)
    for frame in trace.failure.traceback[-12:] if trace.failure else ():
        if subject.sources.find(frame.file):
            place = subject.place(frame.file, frame.line)
            yield f"  {place} in {frame.function}: {subject.code(frame.file, frame.line)}"
    if trace.tests:
        failed = [test for test in trace.tests if test.outcome == "failed"]
        yield f"Tests: {len(failed)} of {len(trace.tests)} failed"
        yield from (f"  {test.id} (step {test.step}): {_headline(test)}" for test in failed[:10])
    if len(trace.processes) > 1:
        yield f"Processes: {', '.join(trace.processes)}"
    yield f"Files: {', '.join(map(subject.sources.name, trace.sources))}"


def printed(subject: Subject, lines: int) -> list[str]:
    """The end of the output, each line with the step that wrote it. The summary has the final traceback."""
    found: list[str] = []
    fresh = True
    for piece in subject.trace.output[-lines * 20 :]:
        for text in subject.masker.text(piece.text[-20_000:]).splitlines(keepends=True):
            if fresh:
                found.append(f"step {piece.step} {piece.stream}: ")
            found[-1] += text.rstrip("\r\n")
            fresh = text.endswith("\n")
    tracebacks = [index for index, line in enumerate(found) if line.endswith(_TRACEBACK)]
    return (found[: tracebacks[-1]] if tracebacks and subject.trace.uncaught else found)[-lines:]


def listing(source: Source, lines: Iterable[int], counts: dict[int, int] | None = None) -> Iterator[str]:
    """Number some lines of a source. With `counts`, also show how often each ran."""
    previous = None
    for number in lines:
        if previous is not None and any(_is_code(source.line(one)) for one in range(previous + 1, number)):
            yield "..."
        previous = number
        runs = "" if counts is None else f"{f'{counts[number]}x' if counts.get(number) else '':>7} "
        yield f"{runs}{number:>4}| {source.line(number)}"


def lines_holding(subject: Subject, sources: Iterable[Source], text: str) -> Iterator[str]:
    """List the source lines that contain a text."""
    for source in sources:
        # Searching the masked text keeps a search from spelling out a secret.
        numbers = [n for n, line in enumerate(source.lines, 1) if text in line and text in subject.masker.text(line)]
        counts = subject.trace.line_counts(source.path) if numbers else {}
        for number in numbers:
            yield f"{source.name}:{number} (ran {counts.get(number, 0)}x) {source.line(number).strip()}"


def state(subject: Subject, found: State, only: tuple[Frame, dict[str, Value]] | None = None) -> Iterator[str]:
    """Describe the stack, with the variables of the three innermost frames, or `only` these of this frame."""
    if not found.stack:
        yield "No recorded code was running."
        return
    top = found.stack[-1]
    yield f"Step {found.moment.step}, {subject.place(top.file, top.line)}: {subject.code(top.file, top.line)}"
    if found.approximate:
        yield f"Approximate: {found.approximate}"
    if found.exception:
        yield f"Raised: {found.exception.text}"
    if task := task_of(found):
        yield f"In the asyncio task of {call_heading(subject, subject.trace.call(task.call_id))}"
    for depth, frame in enumerate(reversed(found.stack)):
        if only is None or frame is only[0]:
            yield f"In {frame.function} at {subject.place(frame.file, frame.line)} (call {frame.call_id})"
            values = only[1] if only else shown(frame.locals) if depth < 3 else {}
            yield from (f"  {name} = {value.text}" for name, value in values.items())


def shown(values: dict[str, Value]) -> dict[str, Value]:
    """Leave out functions, modules, classes and special names."""
    return {
        name: value
        for name, value in values.items()
        if value.type not in _HIDDEN_TYPES and not name.startswith(("__", "@"))
    }


def variables(values: dict[str, Value]) -> Iterator[str]:
    """Write the variables that are worth showing as `name = value`."""
    return (f"{name} = {value.text}" for name, value in shown(values).items())


def link(subject: Subject, one: Link) -> str:
    """Describe one link in a chain of causes."""
    if one.kind == "branch":
        what = f"branch on {one.name}: {one.value}"
    elif one.kind in ("failure", "input"):
        what = f"{one.kind}: {one.value if one.kind == 'input' and one.value else f'{one.name} {one.value}'.strip()}"
    else:
        what = f"{one.kind} {one.name}" + (f" = {one.value}" if one.value else "")
    what = subject.safe(what).partition("\n")[0]
    extras = [f"{one.runs} runs" * (one.runs > 1), f"input {one.input}" * (one.input is not None), one.note]
    extras.append("uncertain" * (not one.certain))
    suffix = f" ({'; '.join(filter(None, extras))})" if any(extras) else ""
    return f"at {one.moment} {subject.place(one.file, one.line)} `{one.source.strip()}`: {what}{suffix}"


def chain(subject: Subject, found: Explanation) -> Iterator[str]:
    """Describe the result of `why`."""
    yield f"Behind {found.subject}{f' = {found.value}' if found.value else ''}, newest first:"
    yield from (link(subject, one) for one in found.chain)
    if found.omitted:
        yield f"{count(found.omitted, 'more link')} left out: `why` gives them with all=true."
    yield from found.notices


def suspects(subject: Subject, found: Localization, evidence: int = 3) -> Iterator[str]:
    """Describe the result of `localize`."""
    for rank, one in enumerate(found.suspects, 1):
        yield f"{rank}. {subject.place(one.file, one.line)} `{one.source.strip()}` (step {one.step})"
        yield from (f"   {each.summary}" for each in one.evidence[:evidence])
    yield from found.notices


def evaluated(subject: Subject, expression: str, one: Evaluated) -> str:
    """Describe one result of `eval`."""
    result = f"raised {one.error}" if one.error else f"= {one.value}"
    output = f"; printed {one.output!r}" if one.output else ""
    return f"at {one.moment} {subject.place(one.file, one.line)}: {expression} {result}{output}"


def forked(subject: Subject, found: Forked) -> Iterator[str]:
    """Describe a fork's verdict, and the tests and output that changed."""
    yield f"Verdict: {found.verdict}. {found.explanation}"
    if found.outcome.exception:
        yield f"It failed with {found.outcome.exception}"
    for test, result in found.outcome.tests.items():
        if found.before.tests.get(test) != result:
            yield f"{test}: {found.before.tests.get(test, 'did not run')} before, {result} now"
    if lines := new_output(subject, found, 12):
        yield from ("Its output ends:", *lines)
    yield from found.notices


def new_output(subject: Subject, found: Forked, lines: int) -> list[str]:
    """The end of what a fork printed, if that changed. It is masked whole, as a key can span lines."""
    if found.stdout == found.before.stdout or found.outcome.tests:
        return []
    return subject.masker.text(found.stdout[-20_000:]).splitlines()[-lines:]


def divergence(subject: Subject, one: Divergence) -> str:
    """Describe one difference between two runs."""
    times = f", {one.count} times" if one.count > 1 else ""
    ours, theirs = (
        subject.safe(f"{one.name} = {side.value}" if one.name else side.value, 2000) for side in (one.a, one.b)
    )
    a, b = excerpts(ours, theirs, 200)
    return (
        f"{one.kind} at {subject.place(one.file, one.line)} in {one.function}{times}: "
        f"first run (at {one.a.moment}) {a}; second run (at {one.b.moment}) {b}"
    )


@dataclass(frozen=True)
class ShownBlock:
    """One run of a basic block, written for a prompt."""

    step: int
    file: str
    first_line: int
    last_line: int
    text: list[str]


def call_heading(subject: Subject, call: Call) -> str:
    """Describe a call by its arguments and result."""
    arguments = ", ".join(subject.safe(f"{name}={value.text}", 200) for name, value in call.arguments.items())
    result = call.result.text if call.result else "?"
    ending = {True: f"returned {result}", False: f"raised {result}", None: "never returned"}[call.ok]
    return f"Call {call.call_id}: {call.code.function}({arguments}) {ending}"


def block(subject: Subject, step: int) -> ShownBlock:
    """One run of a basic block, between the values that it could read and those that it changed."""
    trace = subject.trace
    ran = trace.step(step)
    file = ran.block.code.file
    numbers = list(dict.fromkeys([ran.block.line, *(line for _, line in ran.block.hits)]))
    source = subject.sources.find(file)
    code = list(listing(source, numbers)) if source else []
    words = set(re.findall(r"\w+", " ".join(code)))
    stack = trace.state(step).stack
    known = {**stack[-1].globals, **stack[-1].locals} if stack else {}
    before = variables({name: value for name, value in known.items() if name in words})
    after = {
        change.name: f"{change.name} = {change.value}" + (f" ({change.note})" if change.note else "")
        for change in trace.changes(step, step + 1)
        if change.kind != "argument" and change.type not in _HIDDEN_TYPES
    }
    call = trace.call(ran.call_id)
    if call.last_step == step and call.result and call.code.function != "<module>":
        after[""] = f"{'returned' if call.ok else 'raised'} {call.result.text}"
    text = [f"Block at step {step}", f"  before: {_joined(subject, before) or '-'}", *code]
    text.append(f"  after: {_joined(subject, after.values()) or 'no variable changed'}")
    return ShownBlock(step, file, min(numbers), max(numbers), text)


def _headline(test: TestRun) -> str:
    return f"{test.type}: {(test.message or '').partition('\n')[0]}"


def _is_code(line: str) -> bool:
    return line.strip()[:1] not in ("", "#")


def _joined(subject: Subject, texts: Iterable[str]) -> str:
    return "; ".join(subject.safe(text, 160) for text in texts)
