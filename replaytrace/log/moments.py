"""Reads and writes the forms in which a user names a moment."""

from __future__ import annotations

import difflib
import itertools
import re
from collections.abc import Iterator

from replaytrace.errors import ReplaytraceError
from replaytrace.log.model import Block, Failure, Moment, TestRun
from replaytrace.log.process import ProcessLog, checked, not_kept, nothing_ran
from replaytrace.log.steps import CALL, StepsNotKeptError
from replaytrace.log.text import count

FORMS = "A moment is a step number, FILE:LINE, FUNCTION (either with @N or @last), a test id, `failure` or `end`."
LATER_FAILURE = re.compile(r"failure@0*([1-9][0-9]{0,8})")


def resolve(trace: ProcessLog, text: str, every: bool = False) -> Iterator[Moment]:
    """The one moment that the text names; or, if `every` allows it, all those of `@all`."""
    text = text.strip()
    if not trace.steps:
        raise not_kept(trace, text) if trace.lacks_end else ReplaytraceError(nothing_ran(trace))
    if re.fullmatch(r"-?[0-9][0-9,_]{0,30}", text):
        return iter([Moment(checked(trace, int(re.sub("[,_]", "", text))))])
    if text in ("end", "failure"):
        return iter([_end(trace) if text == "end" else _failure(trace)])
    if found := LATER_FAILURE.fullmatch(text):
        return iter([_later_failure(trace, int(found[1]))])
    if found := re.fullmatch(r"([0-9]{1,20})@end", text):
        return iter([after(trace, int(found[1]))])
    if "::" in text:
        return iter([_test(trace, text)])
    name, at, which = text.rpartition("@") if re.search(r"@[^/:]*$", text) else (text, "", "")
    if which == "all" and not every:
        raise ReplaytraceError(f"`{text}` names many moments, and this needs one. Use @1, @2 or @last.")
    if at and not re.fullmatch(r"last|all|0*[1-9][0-9]{0,18}", which):
        raise ReplaytraceError(f"`@{which}` is not a count. Use @1 for the first time, @2, and so on, or @last.")
    if (trace.lacks_end and which == "last") or (trace.lacks_steps and which == "all"):
        raise not_kept(trace, text)
    file, _, place = name.rpartition(":")
    try:
        if re.fullmatch("[0-9]{1,20}:[0-9]{1,9}", name):
            return _line_in_step(trace, checked(trace, int(file)), int(place), which or "1")
        if file and re.fullmatch("[0-9]{1,9}", place):
            return _line(trace, trace.find_file(file), int(place), which or "1")
        return _call(trace, name, which or "1")
    except ReplaytraceError as error:
        if trace.lacks_end or isinstance(error, StepsNotKeptError):
            raise not_kept(trace, text) from None
        raise


def _hit(step: int, block: Block, position: int) -> Moment:
    offset = block.hits[position][0]
    return Moment(step, None if position == 0 and offset == block.start else offset)


def _line_in_step(trace: ProcessLog, step: int, line: int, which: str) -> Iterator[Moment]:
    ran = trace.step(step)
    block = ran.block
    offsets = [offset for offset, number in block.line_runs if number == line]
    chosen = offsets if which == "all" else offsets[-1:] if which == "last" else offsets[int(which) - 1 : int(which)]
    if not chosen:
        lines = ", ".join(str(number) for _, number in block.line_runs)
        often, file = "that often" if offsets else "at all", trace.short(block.code.file)
        raise ReplaytraceError(f"Step {step} did not run line {line} {often}. It ran these lines of {file}: {lines}.")

    def beginning() -> Moment:
        """Find where the line began that a call or a branch carried over into this step."""
        first = trace.find_step(step, True, blocks=trace.blocks_at(block.code.file, line), call_id=ran.call_id)
        if first is None:
            return Moment(step)
        earlier = trace.step(first).block
        return _hit(first, earlier, max(n for n, hit in enumerate(earlier.hits) if hit[1] == line))

    return iter(
        [beginning() if offset is None else _hit(step, block, block.hits.index((offset, line))) for offset in chosen]
    )


def by_step(trace: ProcessLog, moment: Moment) -> str:
    """Return `STEP:LINE` or the like for a moment. Unlike `describe`, this need not count a line's earlier runs."""
    if moment.after:
        return f"{moment.step}@end"
    block = trace.step(moment.step).block
    offset, seen = block.start if moment.offset is None else moment.offset, []
    for start, line in block.line_runs:
        seen.append(line)
        if start == offset:
            return f"{moment.step}:{line}" + f"@{seen.count(line)}" * (seen.count(line) > 1)
    return str(moment.step)


def after(trace: ProcessLog, step: int) -> Moment:
    """Return the moment at which a step has done its work."""
    block = trace.step(step).block
    return Moment(step, _hit(step, block, len(block.hits) - 1).offset if block.hits else None, after=True)


def _end(trace: ProcessLog) -> Moment:
    if trace.lacks_end:
        raise not_kept(trace, "end")
    return after(trace, trace.steps - 1)


def _failure(trace: ProcessLog) -> Moment:
    failure = trace.failure
    if failure is not None and failure.step is not None:
        return after(trace, failure.step)
    if trace.lacks_end or (failure is not None and trace.first_step):
        raise not_kept(trace, "failure")
    if failure is not None:
        raise ReplaytraceError(f"The {failure.type} that failed this run never passed through your code. Try `end`.")
    if not trace.complete and not trace.shut_down:
        return _end(trace)
    if trace.exit_code and not trace.shut_down:
        for raised in trace.exceptions(trace.boundaries[-2], backwards=True):
            if raised.type == "SystemExit":
                return after(trace, raised.step)
        raise ReplaytraceError(f"This run exited with code {trace.exit_code}, but no exception failed it. Try `end`.")
    raise ReplaytraceError("This run did not fail, so it has no `failure` moment. Try `end`, or FILE:LINE.")


def _numbered_failures(trace: ProcessLog) -> dict[int, Failure]:
    return dict(zip(trace.failure_numbers or itertools.count(1), trace.failures, strict=False))


def _later_failure(trace: ProcessLog, number: int) -> Moment:
    failure = _numbered_failures(trace).get(number)
    if failure is not None and failure.step is not None:
        return after(trace, failure.step)
    if number == 1:
        return _failure(trace)
    if trace.lacks_end or (failure is not None and trace.first_step):
        raise not_kept(trace, f"failure@{number}")
    if failure is not None:
        raise ReplaytraceError(f"The {failure.type} of failure@{number} never passed through your code.")
    raise ReplaytraceError(f"This run has {count(len(trace.failures), 'failure')}, so there is no failure@{number}.")


def find_test(tests: list[TestRun], id: str) -> TestRun | None:
    """A test by its id, or by the end of it. Without its parameters, the first of those tests to fail."""
    id = id.removeprefix("./")
    found = [test for test in tests if test.id == id] or [
        test
        for test in tests
        if any(
            f"/{known}".endswith(id if id.startswith("::") else f"/{id}") for known in (test.id, test.id.split("[")[0])
        )
    ]
    return min(found, key=lambda test: test.outcome != "failed", default=None)


def _test(trace: ProcessLog, text: str) -> Moment:
    id = text.removesuffix("@start")
    test = find_test(trace.tests, id)
    if test is None:
        close = difflib.get_close_matches(id, [test.id for test in trace.tests], 3, 0.4)
        advice = f"The nearest: {', '.join(close)}." if close else "`replaytrace show` lists those that failed."
        raise ReplaytraceError(f"No test {id} ran in this recording. {advice}")
    if test.step is not None and id == text:
        return after(trace, test.step)
    name = test.id.split("[")[0].rpartition("::")[2]
    blocks = [block.id for block in trace.blocks if block.code.function.rpartition(".")[2] == name]
    checked(trace, max(min(test.first_step, test.end_step - 1), 0))
    entry = trace.find_step(test.first_step - 1, blocks=blocks)
    if entry is not None and entry <= test.end_step and trace.step(entry).call_id == entry:
        return Moment(entry)
    if test.first_step >= test.end_step:
        raise ReplaytraceError(f"{test.id} was {test.outcome} without running any of your code. Name another moment.")
    return Moment(checked(trace, test.first_step))


def _line(trace: ProcessLog, file: str, line: int, which: str) -> Iterator[Moment]:
    blocks, steps = trace.blocks, trace.step_log
    positions = {
        id: [i for i, hit in enumerate(blocks[id].hits) if hit[1] == line] for id in trace.blocks_at(file, line)
    }
    place = f"{trace.short(file)}:{line}"
    if not positions:
        ran = {hit[1] for block in blocks if block.code.file == file for hit in block.hits if hit[1] > 0}
        nearest = ", ".join(map(str, sorted(sorted(ran, key=lambda other: abs(other - line))[:4])))
        verdict = "never ran" if trace.complete else "had not been recorded when the run was cut short"
        raise ReplaytraceError(f"{place} {verdict}. The nearest lines that did: {nearest or 'none'}.")
    # A block may run the line more than once. This does without numpy, whose import would be most of the time.
    masks = {len(found): bytearray(len(blocks)) for found in positions.values()}
    for id, found in positions.items():
        masks[len(found)][id] = 1
    weighted = [(times, bytes(mask)) for times, mask in masks.items()]

    def hits_in(index: int) -> int:
        return sum([times * steps.summary(index).tally(mask, None) for times, mask in weighted])

    def hits_of(index: int) -> Iterator[tuple[int, Block, int]]:
        for step, id in enumerate(memoryview(steps.decoded(index).block).cast("i"), steps.boundaries[index]):
            if id in positions:
                yield from ((step, blocks[id], position) for position in positions[id])

    if which == "all":
        return (_hit(*hit) for index in steps.readable() if hits_in(index) for hit in hits_of(index))
    seen = 0
    if which == "last" and (step := trace.find_step(trace.steps, True, blocks=positions)) is not None:
        block = trace.step(step).block
        return iter([_hit(step, block, positions[block.id][-1])])
    for index in steps.readable() if which != "last" else ():
        here = hits_in(index)
        if seen + here >= int(which):
            return iter([_hit(*next(itertools.islice(hits_of(index), int(which) - seen - 1, None)))])
        seen += here
    raise ReplaytraceError(f"{place} ran {count(seen, 'time')}, so there is no @{which}. {_choices(trace, seen)}")


def _choices(trace: ProcessLog, seen: int) -> str:
    if trace.problems:
        return f"The rest cannot be read: {trace.problems[0]}."
    return "Use @1 or @last." if seen == 1 else f"Use @1 to @{seen}, or @last."


def find_codes(trace: ProcessLog, name: str) -> list[int]:
    """The code objects that `total`, `Cart.total`, `cart.Cart.total` or `cart.py:total` means."""
    file, _, function = name.rpartition(":")
    path = trace.find_file(file) if file else None
    codes = [code for code in trace.codes if path in (None, code.file)]

    def dotted(file: str, qualified: str) -> str:
        module = file.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
        return f".{module}.{qualified}".replace(".<locals>", "")

    return [code.id for code in codes if code.function == function] or [
        code.id for code in codes if dotted(code.file, code.function).endswith("." + function.replace(".<locals>", ""))
    ]


def unknown_function(trace: ProcessLog, name: str) -> ReplaytraceError:
    """Build the error for a function that was never called, with the nearest names."""
    names = {code.function for code in trace.codes} | {code.function.rpartition(".")[2] for code in trace.codes}
    if name.endswith(".py"):
        return ReplaytraceError(f"`{name}` needs a line, as in {name}:12.")
    close = difflib.get_close_matches(name, sorted(names | {"failure", "end"}), 3)
    advice = f"Did you mean {' or '.join(close)}?" if close else FORMS
    return ReplaytraceError(f"No function `{name}` was called in this recording. {advice}")


def _call(trace: ProcessLog, name: str, which: str) -> Iterator[Moment]:
    import numpy as np

    codes = find_codes(trace, name)
    if not codes:
        raise unknown_function(trace, name)
    names = sorted({trace.codes[code].function for code in codes})
    if len(names) > 1:
        raise ReplaytraceError(f"`{name}` could be {' or '.join(names[:6])}. Name one of them.")

    def entries(index: int) -> list[int]:
        spans = trace.step_log.spans(index)
        found = spans.call[(spans.opened == CALL) & np.isin(spans.code, codes) & (spans.call < trace.steps)]
        return list(found.tolist())

    if which == "all":
        return (Moment(step) for index in trace.step_log.readable() for step in entries(index))
    seen = 0
    for index in trace.step_log.readable(backwards=which == "last"):
        found = entries(index)
        if found and (which == "last" or seen + len(found) >= int(which)):
            return iter([Moment(found[-1 if which == "last" else int(which) - seen - 1])])
        seen += len(found)
    raise ReplaytraceError(
        f"`{name}` was called {count(seen, 'time')}, so there is no @{which}. {_choices(trace, seen)}"
    )


def describe(trace: ProcessLog, moment: Moment) -> str:
    """Return text that `resolve` turns back into this moment."""
    if moment.after:
        for number, failure in _numbered_failures(trace).items():
            if failure.step == moment.step:
                return "failure" if number == 1 else f"failure@{number}"
        return "end" if moment.step == trace.steps - 1 and not trace.lacks_end else f"{moment.step}@end"
    block = trace.step(moment.step).block
    offsets = [offset for offset, _ in block.hits]
    if moment.offset not in offsets:
        return str(moment.step)
    if trace.first_step:  # The line's earlier runs cannot be counted.
        return by_step(trace, moment)
    position = offsets.index(moment.offset)
    line = block.hits[position][1]
    within = sum(hit[1] == line for hit in block.hits[: position + 1])
    return (
        f"{trace.short(block.code.file)}:{line}@{trace.line_counts(block.code.file, moment.step).get(line, 0) + within}"
    )
