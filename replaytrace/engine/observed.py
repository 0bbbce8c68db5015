"""Reads from a log what a run did to the outside world, and how the run ended."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from replaytrace.engine.native import native_effects
from replaytrace.engine.results import Doubt, Outcome
from replaytrace.log.model import Annotation, Input
from replaytrace.log.served import read_requests, read_tasks
from replaytrace.log.trace import Trace
from replaytrace.wire import files, inputs, messaging, network, processes, sqlite

_UNSEEN = {processes.FORK, processes.WAIT}


@dataclass(frozen=True)
class Observed:
    """The annotations and inputs of a run that a verdict depends on."""

    annotations: list[Annotation]
    acts: list[Input]
    """The inputs by which the run sent or changed something, and those that started and awaited its children."""
    readings: list[Input] = field(default_factory=list)
    """Those of its clocks, which account for the times that it printed."""
    traffic: list[Input] = field(default_factory=list, kw_only=True)
    """The socket and TLS inputs, if the run may have served requests."""

    @cached_property
    def outgoing(self) -> list[Input]:
        """The inputs whose effect can be seen from outside the process."""
        return [each for each in self.acts if each.name not in _UNSEEN]

    @property
    def doubts(self) -> list[Doubt]:
        """The doubts that the runtime raised against the verdict and did not withdraw, each once."""
        standing = Counter[Doubt]()
        for each in self.payloads("doubt"):
            standing[Doubt(each["kind"], each["text"])] += -1 if each.get("withdrawn") else 1
        return list(+standing)

    @classmethod
    def read(cls, trace: Trace) -> Observed:
        """Collect the events from one process's log."""
        names = {*files.CHANGES, files.OUTPUT_CHILDREN, *processes.STARTS, *_UNSEEN, *sqlite.STATEMENTS, sqlite.ROW}
        acts, readings = list[Input](), list[Input]()
        collectors = set[int]()  # pyzmq ends its collector only if that still runs, so what it sends there says nothing
        for each in trace.event_log.with_output_joined():
            if each.name == messaging.ZMQ_CALL and each.key[1] == "connect":
                collectors.update(each.key[:1] if each.key[2].startswith(messaging.ZMQ_COLLECTOR) else ())
            elif each.name == messaging.ZMQ_SEND and each.key[0] in collectors:
                continue
            elif each.sent is not None or each.name in names:
                acts.append(each)
            elif each.kind == inputs.CLOCK:
                readings.append(each)
        if effects := native_effects(trace):
            acts = sorted(acts + effects, key=lambda each: each.step)
        traffic = (
            list(trace.inputs(*network.TRAFFIC_KINDS)) if not trace.tests and any(trace.inputs(network.ACCEPT)) else []
        )
        return cls(
            list(trace.annotations("test", "uncaught", "stop", "report", "doubt", "exit", "task")),
            acts,
            readings,
            traffic=traffic,
        )

    def then(self, step: int, later: Observed) -> Observed:
        """Join these events, up to a checkpoint at `step`, with those of the copy that was made there."""
        annotations = [each for each in self.annotations if each.step < step and each.name != "report"]
        traffic = [each for each in self.traffic if each.step < step] + later.traffic
        traffic = [replace(each, id=id) for id, each in enumerate(traffic)]
        return Observed(
            annotations + later.annotations,
            [each for each in self.acts if each.step < step] + later.acts,
            [each for each in self.readings if each.step < step] + later.readings,
            traffic=traffic,
        )

    def payloads(self, name: str) -> list[Any]:
        """Return the payloads of the annotations with this name, in order."""
        return [each.payload for each in self.annotations if each.name == name]

    def outcome(self, exit_code: int | None, timed_out: bool = False) -> Outcome:
        """Summarize how the run ended. The log does not hold the exit code, so the caller gives it."""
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
        served = () if tests else (*read_requests(self.traffic), *read_tasks(self.annotations))
        return Outcome(None if stopped else exit_code, self._text(1), self._text(2), exception, tests, stopped, served)

    def _text(self, stream: int) -> str:
        return b"".join(data for number, data in self._writes() if number == stream).decode("utf-8", "replace")

    def _writes(self) -> Iterator[tuple[int, bytes]]:
        for each in self.outgoing:
            if each.name == files.OUTPUT_WRITE and each.ok:
                yield each.key, each.sent[: each.result]
            elif each.name == files.OUTPUT_CHILDREN and each.ok:
                yield from each.result


def outcome_of(trace: Trace, observed: Observed | None = None) -> Outcome:
    """Summarize how a recorded run ended. Pass `observed` if its events have been read already."""
    return (observed or Observed.read(trace)).outcome(trace.exit_code, bool(trace.meta.get("timed_out")))
