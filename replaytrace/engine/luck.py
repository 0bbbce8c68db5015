"""Finds a recording's luck by replaying it, and runs the program with that luck varied. See wire/chance.py."""

from __future__ import annotations

import marshal
import os
import re
import signal
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from replaytrace.engine.detailed import scratch_recording
from replaytrace.engine.lines import origins
from replaytrace.engine.observed import Observed
from replaytrace.engine.plan import Limits
from replaytrace.engine.replies import failure_in_trial
from replaytrace.engine.rerun import rerun
from replaytrace.engine.results import Outcome
from replaytrace.engine.set_order import hash_dependent
from replaytrace.engine.syntax import parse_or_empty
from replaytrace.engine.unified_diff import decode
from replaytrace.errors import check_cancel
from replaytrace.log.trace import Trace
from replaytrace.wire import chance
from replaytrace.wire.flaky import SEEN_FILE

if TYPE_CHECKING:
    from replaytrace.engine.database import Server
    from replaytrace.wire.actions import Action
    from replaytrace.wire.chance import Chance, Edit, Luck, Variation
    from replaytrace.wire.flaky import Seen

_NO_LUCK: Luck = {"draws": [], "readings": [], "turns": []}
_USES_GENERATOR = re.compile(r"\b(random|rng|default_rng|sample|shuffle|rvs)\b")


@dataclass(frozen=True)
class Tried:
    """How the program ended under one variation of its luck."""

    failure: str | None
    """What failed: a test and its exception's type, or the like. None if it passed or could not be judged."""
    judged: bool = True
    """False if the run was stopped for a reason of ours, such as a request that the recording cannot answer."""
    message: str = ""
    luck: Luck | None = field(default=None, repr=False)
    """Its own luck, if that was asked for."""
    seen: Seen | None = field(default=None, repr=False)
    """What the action `observe` saw, if it ran."""


def facts_in(reports: Sequence[Any]) -> set[str]:
    """Return the sources of chance, and the other facts of wire/chance.py, that a rerun reported."""
    return {report["chance"] for report in reports if isinstance(report, dict) and "chance" in report}


@dataclass
class Replays:
    """Runs one recording again in the ways that show what chance did to it."""

    trace: Trace
    outcome: Outcome
    limits: Limits = field(default_factory=Limits)
    cancel: threading.Event | None = None
    forked_too: frozenset[str] = frozenset()
    answers: Sequence[Action] = ()
    """The children that are forked with the same edit, and the actions that give an edited run their new answers."""
    database: Server | None = None

    @cached_property
    def failed_tests(self) -> list[str]:
        return [test for test, result in self.outcome.tests.items() if result in ("failed", "unfinished")]

    @cached_property
    def _mentions_generators(self) -> bool:
        return any(_USES_GENERATOR.search(line) for file in self.trace.sources for line in self.trace.source(file))

    def noticing(self) -> Chance:
        """Return the action that only reports the sources of chance that a run uses."""
        return {"module": "chance", "tests": self.failed_tests, "import_draws": self._mentions_generators}

    @cached_property
    def _surveyed(self) -> tuple[Luck, set[str], int | None]:
        with scratch_recording() as folder:
            action: Chance = {**self.noticing(), "survey": True}
            run = rerun(self.trace, folder, actions=[action], keep_steps=False, cancel=self.cancel)
            check_cancel(self.cancel)
            uses = (
                note.step for note in Trace(folder).annotations("report") if facts_in([note.payload]) & chance.SOURCES
            )
            luck = _read(folder, "main", chance.LUCK_FILE) or _NO_LUCK
            return luck, facts_in(run.reports) & chance.SOURCES, next(uses, None)

    @property
    def luck(self) -> Luck:
        """The recording's own luck. The first use costs a replay."""
        return self._surveyed[0]

    @property
    def sources(self) -> set[str]:
        """The sources of chance that the recorded run used, apart from hashes."""
        return self._surveyed[1]

    def keeping(self, sources: Mapping[str, bytes], own_time: bool = False) -> Chance:
        """Return the action that gives a run of these edited sources the recording's luck."""
        edits = {file: self._edit(file, content) for file, content in sources.items()}
        pace = self.outcome.failed
        return {**self.noticing(), "luck": self.luck, "edits": edits, "pace": pace, "own_time": own_time and pace}

    def _edit(self, file: str, content: bytes) -> Edit:
        old, new = self.trace.source(file), _lines(content)
        lines = origins(old, new)
        same = {was for line, was in lines.items() if old[was - 1].strip() == new[line - 1].strip()}
        return {"lines": lines, "changed": set(range(1, len(old) + 1)) - same}

    def edits_draws(self, sources: Mapping[str, bytes]) -> bool:
        """Return whether an edit seems to add, change or remove a line that draws from a generator."""
        for file, content in sources.items():
            old, new = ({line.strip() for line in lines} for lines in (self.trace.source(file), _lines(content)))
            if any(map(_USES_GENERATOR.search, old ^ new)):
                return True
        return False

    def uses_hashes(self, run: Trace) -> bool:
        """Return whether this recording, or a fork of it, may depend on a hash seed that the user left to chance."""
        return not self.fixes_hashes and any(self.hash_lines(run))

    @property
    def fixes_hashes(self) -> bool:
        """Whether the user chose the hash seed."""
        return str((self.trace.start.get("environ") or {}).get("PYTHONHASHSEED", "")).isdecimal()

    def hash_lines(self, run: Trace) -> Iterator[tuple[str, int]]:
        """Yield the lines that a run ran and that may depend on the hash seed."""
        blocks = run.blocks
        if tests := [test for test in run.tests if test.id in self.failed_tests]:
            scans = (part for test in tests for part in run.scan(test.first_step, test.end_step))
            ran = {number for part in scans for number in set(part.block.tolist())}
            blocks = [block for block in blocks if block.id in ran or block.code.function == "<module>"]
        lines: dict[str, set[int]] = {}
        for block in blocks:
            lines.setdefault(block.code.file, set()).update([block.line, *(line for _, line in block.hits)])
        return hash_dependent({file: parse_or_empty("\n".join(run.source(file))) for file in lines}, lines)

    def vary(
        self,
        variations: Sequence[Variation],
        seconds: float,
        sources: Mapping[str, bytes] | None = None,
        details: bool = False,
        more: Sequence[Action] = (),
        into: str | None = None,
    ) -> list[Tried]:
        """Try variations that share a hash seed, in order, for about `seconds`. Return at least the first result.

        `more` are other actions to run. With `into`, only the first is tried, and its recording is left in that folder.
        """
        usual = float(self.trace.meta.get("seconds") or 0)
        copy_seconds = self.limits.timeout or (max(3.0, usual) if self.outcome.stopped else 10 + 5 * usual)
        action: Chance = {**self.keeping(sources or {}), "variations": list(variations), "details": details}
        action |= {"seconds": seconds, "copy_seconds": copy_seconds, "alone": into is not None}
        action["first_use"] = self._surveyed[2]
        with nullcontext(into) if into else scratch_recording() as folder:
            run = rerun(
                self.trace,
                folder,
                actions=[action, *more, *(self.answers if sources else ())],
                fork=True,
                forked_too=self.forked_too,
                sources=sources,
                database=self.database,
                max_steps=self.limits.last_step(self.trace, None),
                timeout=copy_seconds if into else self.limits.seconds(self.trace) + seconds,
                keep_steps=into is not None,
                cancel=self.cancel,
                hash_seed=variations[0].get("hash_seed"),
            )
            check_cancel(self.cancel)
            main = Trace(folder)
            ledger = Path(folder, chance.LEDGER_FILE)
            copies = [line.split() for line in ledger.read_text().splitlines()] if ledger.exists() else []
            if not copies:
                # Either no chance was left to vary, or the process could not be copied and tried the first itself.
                alone = self.judge([main], run.exit_code, bool(main.meta.get("timed_out")))
                return [alone] if ledger.exists() else [alone] * len(variations)
            return [
                self.judge([main, Trace(folder, name)], int(status), int(status) == -signal.SIGALRM)
                for name, status in copies
            ]

    def judge(self, logs: list[Trace], exit_code: int | None, timed_out: bool) -> Tried:
        """Judge a trial by its log, and by the log of the process that it is a copy of."""
        luck, seen = (_read(logs[-1].folder, logs[-1].process, file) for file in (chance.LUCK_FILE, SEEN_FILE))
        return replace(self._judge(logs, exit_code, timed_out), luck=luck, seen=seen)

    def _judge(self, logs: list[Trace], exit_code: int | None, timed_out: bool) -> Tried:
        notes = [note for log in logs for note in log.annotations("test", "uncaught")]
        stops = [note for note in logs[-1].annotations("stop")]
        ended = Observed([*notes, *stops], []).outcome(exit_code, timed_out)
        watched = self.failed_tests or list(ended.tests)
        for test in (note.payload for note in notes if note.name == "test"):
            if test["outcome"] == "failed" and test["id"] in watched:
                return Tried(f"{test['id']} {test.get('type')}", True, ended.exception or "")
        hangs = ended.stopped in ("timeout", "budget") and self.outcome.stopped is not None
        if ended.stopped == "deadlock" or hangs:
            return Tried("hang", True, "it never ends")
        if ended.stopped not in (None, "done") or any(ended.tests.get(test) != "passed" for test in self.failed_tests):
            return Tried(None, False, stops[0].payload["message"] if stops else "it did not finish")
        if self.outcome.served and not self.outcome.crashed:
            failure = failure_in_trial(self.outcome, logs, exit_code)
            return Tried(
                failure or None, failure is not None, "it left a request unserved" if failure is None else failure
            )
        if self.failed_tests or not (ended.exception or ended.exit_code):
            return Tried(None, True, "")
        message = ended.exception or f"exit code {ended.exit_code}"
        return Tried(message.partition(":")[0], True, message)


def _lines(content: bytes) -> list[str]:
    return re.split("\r\n|\r|\n", decode(content)[0])


def _read(folder: str, process: str, file: str) -> Any:
    path = os.path.join(folder, f"{process}.{file}")
    return marshal.loads(Path(path).read_bytes()) if os.path.exists(path) else None
