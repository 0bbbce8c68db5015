"""Reading how a run ended, and judging a fork against its parent."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from replaytrace.engine.results import Outcome
from replaytrace.log.model import Annotation, Input

if TYPE_CHECKING:
    from replaytrace.log.trace import Trace

_NOISE = re.compile(
    r"\b0x[0-9a-fA-F]{8,16}\b"
    r"|(?<![\w.])\d+(?:\.\d+)?(?:e-\d+)? ?(?:ns|µs|us|ms)\b"
    r"|(?<![\w.])\d+\.\d+(?:e-\d+)? ?(?:s|secs?|seconds?)\b"
    r"|\b\d\d?:\d\d:\d\d(?:[.,]\d+)?"
)
_TRACEBACK_FRAME = re.compile(r'^  File ".*", line \d+.*\n(?:    .*\n)*', re.MULTILINE)
_FILE_CHANGES = {"file.mkdir", "file.unlink", "file.rmdir", "file.rename", "file.truncate", "file.symlink", "file.link"}
STARTS = {"process.spawn", "process.system", "process.fork"}
_UNSEEN = {"process.fork", "process.wait"}
_STATEMENTS = {"sqlite.execute", "sqlite.executemany", "sqlite.executescript", "sqlite.row"}


def without_noise(text: str) -> str:
    """Addresses, durations and times of day are not differences."""
    return _NOISE.sub("…", text)


def without_frames(text: str) -> str:
    """A traceback's lines move with every patch. Where a run failed is compared by its steps."""
    return _TRACEBACK_FRAME.sub("", text)


@dataclass(frozen=True)
class Observed:
    """The events of a run that a verdict depends on."""

    notes: list[Annotation]
    acts: list[Input]
    """What it gave out, and where its children began and ended."""

    @property
    def outgoing(self) -> list[Input]:
        return [each for each in self.acts if each.name not in _UNSEEN]

    @classmethod
    def read(cls, trace: Trace) -> Observed:
        names = _FILE_CHANGES | STARTS | _UNSEEN | _STATEMENTS | {"output.children"}
        acts = [each for each in trace.inputs() if each.sent is not None or each.name in names]
        return cls(list(trace.annotations("test", "uncaught", "stop", "report", "exit")), acts)

    def then(self, step: int, later: Observed) -> Observed:
        """These events up to a checkpoint at that step, followed by those of the copy made there."""
        notes = [note for note in self.notes if note.step < step and note.name != "report"]
        return Observed(notes + later.notes, [each for each in self.acts if each.step < step] + later.acts)

    def payloads(self, name: str) -> list[Any]:
        return [note.payload for note in self.notes if note.name == name]

    def outcome(self, exit_code: int | None, timed_out: bool = False) -> Outcome:
        tests: dict[str, str] = {}
        errors = []
        for test in self.payloads("test"):
            if test["outcome"] == "failed":
                errors.append(test)
            if tests.get(test["id"]) != "failed" and (test["outcome"] != "passed" or test["phase"] == "call"):
                tests[test["id"]] = test["outcome"]
            tests.setdefault(test["id"], "unfinished")
        errors += self.payloads("uncaught")
        exception = next((f"{each.get('type')}: {each.get('message') or ''}".strip(": ") for each in errors), None)
        stopped = "timeout" if timed_out else next((stop["reason"] for stop in self.payloads("stop")), None)
        return Outcome(None if stopped else exit_code, self._text(1), self._text(2), exception, tests, stopped)

    def _text(self, stream: int) -> str:
        return b"".join(data for number, data in self._writes() if number == stream).decode("utf-8", "replace")

    def _writes(self) -> Iterator[tuple[int, bytes]]:
        for each in self.outgoing:
            if each.name == "output.write" and each.ok:
                yield each.key, each.sent[: each.result]
            elif each.name == "output.children" and each.ok:
                yield from each.result

    def effects(self) -> dict[str, str]:
        """All that the run gave out apart from its output, by kind. How it was cut into writes does not count."""
        parts: dict[str, list[str]] = {}
        for each in self.outgoing:
            if each.kind == "output":
                continue
            if not isinstance(each.sent, bytes):
                parts.setdefault(each.name, []).append(repr((each.key, each.sent)))
            else:
                path = each.key[0] if each.kind == "file" and isinstance(each.key, tuple) else each.kind
                parts.setdefault(str(path), []).append(each.sent.decode("latin-1"))
        return {kind: without_noise("".join(texts)) for kind, texts in parts.items()}


def outcome_of(trace: Trace, observed: Observed | None = None) -> Outcome:
    return (observed or Observed.read(trace)).outcome(trace.exit_code, bool(trace.meta.get("timed_out")))


def judge(before: Outcome, after: Outcome, parent: Observed, fork: Observed, unmet: str | None) -> tuple[str, str]:
    """The verdict and its reason. `unmet` is why the failure does not count as reached, if it does not."""
    if after.stopped and after.stopped != "deadlock":
        message = next((stop["message"] for stop in fork.payloads("stop")), "it ran out of time")
        remedy = {
            "budget": " It may be looping; --max-steps and --timeout allow more.",
            "timeout": " It may be looping; --timeout allows more.",
        }.get(after.stopped, "")
        return "inconclusive", f"The fork was stopped: {message.rstrip('.')}.{remedy}"
    if after.failed and not before.failed:
        return "broke", f"It passed, and now {ending(after)}."
    if before.failed and not after.failed:
        lost = [test for test, was in before.tests.items() if was != "skipped" and after.tests.get(test) != "passed"]
        if lost:
            unmet = f"{lost[0]} {'was skipped' if after.tests.get(lost[0]) == 'skipped' else 'did not run'}"
        if unmet:
            return "changed", f"It no longer fails, but {unmet}."
        return "fixed", f"It {ending(before, past=True)}, and now passes."
    differences = list(_differences(before, after, parent, fork))
    state = f"It still {ending(after)}" if after.failed else "It still passes"
    if differences:
        return "changed", f"{state}. What differs: {'; '.join(differences[:4])}."
    return "same", f"{state}, with the same output and effects."


def ending(outcome: Outcome, past: bool = False) -> str:
    """How a failed run ended, to follow "it"."""
    failed = [test for test, result in outcome.tests.items() if result == "failed"]
    fails = "failed" if past else "fails"
    if outcome.stopped:
        return ("deadlocked" if past else "deadlocks") if outcome.stopped == "deadlock" else "did not finish"
    if failed:
        return f"{fails} {failed[0]}" + (f" and {len(failed) - 1} more" if len(failed) > 1 else "")
    if outcome.exception:
        return f"{fails} with {outcome.exception.splitlines()[0][:200]}"
    return f"{'exited' if past else 'exits'} with {outcome.exit_code}"


def _differences(before: Outcome, after: Outcome, parent: Observed, fork: Observed) -> Iterator[str]:
    changed = [test for test in before.tests | after.tests if before.tests.get(test) != after.tests.get(test)]
    for test in sorted(changed, key=lambda test: after.tests.get(test) != "failed"):
        yield f"{test} went from {before.tests.get(test, 'absent')} to {after.tests.get(test, 'absent')}"
    if (before.exit_code, before.stopped) != (after.exit_code, after.stopped):
        yield "the exit code"
    if without_noise(before.exception or "") != without_noise(after.exception or ""):
        yield "the exception"
    if without_noise(before.stdout) != without_noise(after.stdout):
        yield "stdout"
    if without_noise(without_frames(before.stderr)) != without_noise(without_frames(after.stderr)):
        yield "stderr"
    was, now = parent.effects(), fork.effects()
    yield from (f"what went to {kind}" for kind in was | now if was.get(kind) != now.get(kind))
