"""Comparing what two runs took in, and how they came out."""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate, zip_longest
from typing import Any

from replaytrace.analysis.diff.groups import Group, Groups
from replaytrace.analysis.diff.noise import Noise
from replaytrace.analysis.diff.result import Divergence, Matching, Side
from replaytrace.analysis.diff.window import Extent
from replaytrace.engine.behaviour import Item, split_lines, without_noise, without_places
from replaytrace.engine.observed import outcome_of
from replaytrace.log.event_lines import calling_lines, likely_lines
from replaytrace.log.model import Input, Moment
from replaytrace.log.text import excerpts
from replaytrace.log.trace import Trace
from replaytrace.masking import Masker
from replaytrace.wire import files, network, sqlite
from replaytrace.wire.inputs import CLOCK, ENTROPY, kind_of
from replaytrace.wire.prefixes import common_length

# These carry what the program was told. The rest, such as stat results, descriptors and polls, differ in any two
# runs, so of them only a failure on one side counts.
_CONTENT = (files.OPEN, files.READ, files.STDIN, files.PIPE_READ, *network.READS, sqlite.FETCH, ENTROPY)
_WIDTH = 200

type _Line = tuple[int, str]


def compare_inputs(groups: Groups, extents: tuple[Extent, Extent], matching: Matching, noise: Noise) -> None:
    """Inputs are paired within matched steps. Those of the other steps belong to a branch that is already listed."""
    a, b = (extent.trace for extent in extents)
    kinds = {kind_of(name) for name in a.event_log.input_names()} - {files.OUTPUT}
    # The second run is read only as far as needed, since the inputs may not fit in memory.
    unread, reached = _inputs(extents[1], kinds), -1
    waiting: dict[tuple[int, str], deque[Input]] = defaultdict(deque)
    asked, asking_step = Counter[str](), -1
    for ours in _inputs(extents[0], kinds):
        if (step := matching.exact(ours.step)) is None:
            continue
        while reached <= step and not waiting.get((step, ours.name)) and (each := next(unread, None)):
            waiting[reached := each.step, each.name].append(each)
        if not (queue := waiting.get((step, ours.name))):
            continue
        theirs = queue.popleft()
        if not queue:
            del waiting[step, ours.name]
        if step != asking_step:
            asked, asking_step = Counter(), step
        asked[ours.name] += 1
        if (values := _input_difference(a, b, ours, theirs, noise)) is None:
            continue
        nth = asked[ours.name] - 1
        left, right = _asking(a, ours, nth, values[0]), _asking(b, theirs, nth, values[1])
        key = ("input", left.file, left.line, ours.name)
        if key not in groups:
            function = a.location(ours.step).function
            groups[key] = Group(Divergence("input", left.file, left.line, function, ours.name, left, right))
        groups[key].add(1, [(ours.step, step)])


def _inputs(extent: Extent, kinds: set[str]) -> Iterator[Input]:
    start, stop = map(extent.trace.event_log.first_input_from, (extent.start, extent.stop))
    return extent.trace.inputs(*kinds, start=start, stop=stop) if kinds else iter(())


def print_alike(extents: tuple[Extent, Extent]) -> bool:
    """Return whether the steps of two runs printed and wrote the very same, in the same pieces."""

    def pieces(extent: Extent) -> Iterator[object]:
        printed = extent.trace.event_log.annotations_in("print", range(extent.start, extent.stop))
        yield from (each.payload for each in printed)
        yield from ((each.key, each.sent, each.result) for each in _inputs(extent, {files.OUTPUT}))

    return all(ours == theirs for ours, theirs in zip_longest(*map(pieces, extents)))


def _asking(trace: Trace, found: Input, nth: int, value: str) -> Side:
    """At the line that most likely asked for a step's `nth` input of its name."""
    side = _side(trace, found.step, value)
    lines = likely_lines(trace, side.step, found.name) or calling_lines(trace, side.step)
    # A line that names the file settles it, however many inputs each line took.
    key = found.key[0] if isinstance(found.key, tuple) and found.key else None
    name = key.rpartition("/")[2] if isinstance(key, str) else ""
    naming = [line for line in lines if name and name in trace.source(side.file)[line - 1]]
    return _on_nth(side, naming or lines, nth)


def _on_nth(side: Side, lines: list[int], nth: int) -> Side:
    return replace(side, line=lines[min(nth, len(lines) - 1)]) if lines else side


def _input_difference(a: Trace, b: Trace, ours: Input, theirs: Input, noise: Noise) -> tuple[str, str] | None:
    if ours.ok != theirs.ok:
        return ours.summary, theirs.summary
    if not ours.name.startswith(_CONTENT) and not (ours.kind == CLOCK and noise.clock_matters):
        return None
    if not ours.ok or ours.result == theirs.result:
        return None
    if ours.kind == files.FILE and isinstance(ours.key, tuple) and _is_edited_source(a, b, files.path_of(ours.key)):
        return None
    left, right = _content(a, ours), _content(b, theirs)
    if without_noise(left) == without_noise(right):
        return None
    left, right = excerpts(left, right, _WIDTH)
    return f"#{ours.id} {left}", f"#{theirs.id} {right}"


def _is_edited_source(a: Trace, b: Trace, path: str) -> bool:
    """pytest and tracebacks read the sources. That an edit shows there is no news."""
    return path in a.sources and path in b.sources and a.sources[path] != b.sources[path]


def compare_environments(a: Trace, b: Trace) -> Iterator[Divergence]:
    """Yield each environment variable that differs and that a line which ran names in quotes."""
    ours, theirs = (trace.start.get("environ") or {} for trace in (a, b))
    for name in sorted(ours.keys() | theirs.keys()):
        if ours.get(name) == theirs.get(name):
            continue
        left, right = (_naming(trace, name, environ.get(name)) for trace, environ in ((a, ours), (b, theirs)))
        if left and right:
            yield Divergence("input", left.file, left.line, a.location(left.step).function, f"${name}", left, right)


def _naming(trace: Trace, name: str, value: str | None) -> Side | None:
    """Find the first run of a line that has the name as a string, and give it the variable's value."""
    lines = {
        block: (file, number)
        for file in {code.file for code in trace.codes}
        for number, text in enumerate(trace.source(file), 1)
        if name in text and (f'"{name}"' in text or f"'{name}'" in text)
        for block in trace.blocks_at(file, number)
    }
    step = trace.find_step(-1, blocks=lines) if lines else None
    if step is None:
        return None
    shown = "(not set)" if value is None else Masker(trace.start.get("environ") or {}).named(name, repr(value))
    return Side(step, *lines[trace.step(step).block.id], shown)


def _content(trace: Trace, found: Input) -> str:
    """A file's content is in a blob that its result names."""
    if found.kind != files.FILE or isinstance(found.result, bytes):
        return repr(found.result)
    return "".join(repr(trace.blob(name)[: 1 << 20]) + name for name in _blob_names(found.result))


def _blob_names(data: Any) -> Iterator[str]:
    if isinstance(data, str) and len(data) == 64 and not data.strip("0123456789abcdef"):
        yield data
    elif isinstance(data, tuple | list):
        for item in data:
            yield from _blob_names(item)


def compare_outcomes(extents: tuple[Extent, Extent], noise: Noise) -> Iterator[Divergence]:
    """Yield the differences in output, arguments, test results and ending; for two calls, in output and result."""
    a, b = (extent.trace for extent in extents)
    for stream in ("stdout", "stderr"):
        yield from _compare_output(extents, stream, noise)
    if extents[0].call is not None and extents[1].call is not None:
        calls = a.call(extents[0].call), b.call(extents[1].call)
        verbs = {True: "returned", False: "raised", None: "did not end"}
        texts = [f"{verbs[call.ok]} {call.result.text if call.result else ''}".strip() for call in calls]
        if without_noise(texts[0]) != without_noise(texts[1]):
            yield _outcome(a, "result", _side(a, calls[0].last_step, texts[0]), _side(b, calls[1].last_step, texts[1]))
        return
    arguments = [trace.start.get("argv", ())[1:] for trace in (a, b)]
    if list(arguments[0]) != list(arguments[1]):
        left, right = (
            _side(trace, 0, repr(list(words)), after=False) for trace, words in zip((a, b), arguments, strict=True)
        )
        yield Divergence("input", left.file, left.line, "<module>", "sys.argv", left, right)
    before, after = outcome_of(a), outcome_of(b)
    ends = [{test.id: test.step or test.end_step - 1 for test in trace.tests} for trace in (a, b)]
    for test in before.tests | after.tests:
        was, now = before.tests.get(test, "did not run"), after.tests.get(test, "did not run")
        if was != now:
            yield _outcome(a, test, _side(a, ends[0].get(test), was), _side(b, ends[1].get(test), now))
    endings = []
    for trace, outcome in ((a, before), (b, after)):
        text = f"stopped ({outcome.stopped})" if outcome.stopped else f"exit code {outcome.exit_code}"
        text += f", {outcome.exception}" if outcome.exception and not outcome.tests else ""
        endings.append(_side(trace, trace.failure.step if trace.failure and not outcome.tests else None, text))
    if without_noise(endings[0].value) != without_noise(endings[1].value):
        yield _outcome(a, "exit", *endings)


class _Printed:
    """One stream's text, and the step that printed each part of it."""

    def __init__(self, extent: Extent, stream: str) -> None:
        pieces = [piece for piece in extent.trace.output if piece.stream == stream]
        if extent.call is not None:
            # What a library prints after the call has ended, as a test runner does, still has its last step.
            stop = extent.stop - (not _printing_lines(extent.trace, extent.stop - 1))
            pieces = [piece for piece in pieces if extent.start <= piece.step < stop]
        texts = [piece.text for piece in pieces]
        if stream == "stderr":
            texts = ["".join(line.text for line in without_places(split_lines([Item(0, text)]))) for text in texts]
        self._text = "".join(texts)
        self._starts = [0, *accumulate(map(len, texts))][:-1]
        self._steps = [piece.step for piece in pieces]
        self._trace, self._stream = extent.trace, stream

    def lines(self) -> Iterator[tuple[int, str]]:
        """Each with its position in the text."""
        position = 0
        for line in self._text.splitlines(keepends=True):
            yield position, line.removesuffix("\n")
            position += len(line)

    def step_at(self, position: int) -> int:
        return self._steps[bisect_right(self._starts, position) - 1]

    def side(self, position: int | None, value: str) -> Side:
        """At the line that most likely printed that part of the text."""
        if position is None:
            return _side(self._trace, None, value)
        step = self.step_at(position)
        side = _side(self._trace, step, value)
        if side.step != step:
            return side
        source, lines = self._trace.source(side.file), likely_lines(self._trace, step, "output")
        lines = [line for line in lines if ("stderr" in source[line - 1]) == (self._stream == "stderr")]
        return _on_nth(side, lines, self._text.count("\n", self._starts[self._steps.index(step)], position))


def _compare_output(extents: tuple[Extent, Extent], stream: str, noise: Noise) -> Iterator[Divergence]:
    a, b = (extent.trace for extent in extents)
    printed = [_Printed(extent, stream) for extent in extents]
    differing = (
        (ours, theirs)
        for ours, theirs in _paired(list(printed[0].lines()), list(printed[1].lines()))
        if not (ours and theirs)
        or (ours[1] != theirs[1] and not _only_noise(a, printed[0].step_at(ours[0]), (ours[1], theirs[1]), noise))
    )
    if (first := next(differing, None)) is None:
        return
    common = common_length(*(line[1] if line else "" for line in first))
    positions = [line[0] + common if line else None for line in first]
    shown = [repr(line[1]) if line else "(no such line)" for line in first]
    left, right = map(_Printed.side, printed, positions, excerpts(shown[0], shown[1], _WIDTH))
    place = left if first[0] else right
    function = (a if first[0] else b).location(place.step).function if place.file else ""
    yield Divergence("outcome", place.file, place.line, function, stream, left, right, 1 + sum(1 for _ in differing))


def _paired(a: list[_Line], b: list[_Line]) -> Iterator[tuple[_Line | None, _Line | None]]:
    """Pair the lines of two outputs, without the end that they share: an inserted line must not shift the rest."""
    while a and b and a[-1][1] == b[-1][1]:
        del a[-1], b[-1]
    return zip_longest(a, b)


def _printing_lines(trace: Trace, step: int) -> list[int]:
    """The lines of a step that look as if they print."""
    block = trace.step(step).block
    source = trace.source(block.code.file)
    ran = [n for n in {block.line, *(line for _, line in block.hits)} if 0 < n <= len(source)]
    return [n for n in ran if any(word in source[n - 1] for word in ("print", "write", "log", "echo"))]


def _only_noise(trace: Trace, step: int, lines: tuple[str, str], noise: Noise) -> bool:
    if not noise.clock_matters and without_noise(lines[0]) == without_noise(lines[1]):
        return True
    if not 0 <= step < trace.steps:
        return False
    block = trace.step(step).block
    source = trace.source(block.code.file)
    printing = _printing_lines(trace, step)
    # A step does not say which of its lines printed this, so each that might have must be about a timing.
    return bool(printing) and any(
        noise.explains(step, block.code.file, block.code.function, [n], lines)
        and _could_print(source[n - 1], lines[0], len(printing))
        for n in printing
    )


def _could_print(source: str, text: str, candidates: int) -> bool:
    words = [word for word in text.split() if word.strip(":=,").isalpha()]
    return candidates == 1 or ("." in text if not words else all(word.strip(":=,") in source for word in words))


def _side(trace: Trace, step: int | None, value: str, after: bool = True) -> Side:
    """At the last step if there is none to name."""
    if not trace.steps:
        return Side(0, "", 0, value)
    step = trace.steps - 1 if step is None else min(max(step, 0), trace.steps - 1)
    location = trace.location(Moment(step, None, after))
    return Side(step, location.file, location.line, value)


def _outcome(trace: Trace, name: str, a: Side, b: Side) -> Divergence:
    return Divergence("outcome", a.file, a.line, trace.location(a.step).function if a.file else "", name, a, b)
