"""Keeps chance out of the verdict on edited sources. docs/chance.md has the rules.

A fork first runs as any other. Only if it used a source of chance is it run again with the recording's luck kept in
place. If it then passes where its parent failed, both are tried over the same schedules and seeds.
"""

from __future__ import annotations

import itertools
import os
import random
import shutil
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from replaytrace.engine.luck import Replays, Tried, facts_in
from replaytrace.engine.observed import Observed
from replaytrace.engine.plan import Plan
from replaytrace.engine.printed import only_prints, reads_output
from replaytrace.engine.results import Doubt, Judgement, Outcome, Trials
from replaytrace.engine.syntax import parse_or_empty
from replaytrace.log.trace import Trace
from replaytrace.wire import chance

if TYPE_CHECKING:
    from replaytrace.wire.actions import Action
    from replaytrace.wire.chance import Variation

FEWEST, USUAL, MOST = 6, 50, 400  # trials: of a failure that they all show; of one that comes and goes; of a rare one
# A harmless edit passes all the trials that its parent fails with a chance of about one in two to the power of these.
CONVINCING, SUFFICIENT = 8, 4
SOON, AT_LAST = 4.0, 20.0  # seconds after which the trials end: if they have an answer, and in any case
STALL = 4000  # microseconds; a correct program must be able to bear this
_SECOND = 10**9
_LATER = (_SECOND, 60 * _SECOND, 86_400 * _SECOND, 86_400 * _SECOND, 366 * 86_400 * _SECOND)
_NAMES = {
    chance.THREADS: "schedules",
    chance.TASKS: "task orders",
    chance.DRAWS: "random draws",
    chance.CLOCK: "times",
    chance.TIMER: "times",
    chance.HASHES: "hash seeds",
}


@dataclass(frozen=True)
class Attempt:
    """One run of a fork, and the verdict that it gets by itself."""

    judged: Judgement
    outcome: Outcome
    observed: Observed

    @property
    def facts(self) -> set[str]:
        return facts_in(self.observed.payloads("report"))


def judge_fairly(
    replays: Replays, plan: Plan, folder: str, run: Callable[[list[Action]], Attempt], once: bool
) -> Attempt:
    """Run a fork of edited sources into `folder`, again if its luck must be kept, and weigh a fix by trials.

    `run` makes one run with some more actions. With `once`, it is not called twice, as it has real effects.
    """
    sources, attempt = plan.sources, run([replays.noticing()])
    used, is_kept = attempt.facts & chance.SOURCES, False
    if attempt.judged.verdict == "fixed" and used and _only_prints(attempt, Trace(folder)):
        used = set()
    if plan.steps or plan.inherited:
        # A change at a moment belongs to this one run. So does a schedule, but that is what the user asked about.
        if used and attempt.judged.confirmed and all(step.action["kind"] != "schedule" for step in plan.steps):
            why = "the fork has other changes besides the edit"
            return replace(attempt, judged=_doubted(attempt.judged, used, why))
        return attempt
    if used and not once and _needs_luck(attempt, replays.outcome.failed):
        keeping = replays.keeping(sources, own_time=chance.FASTER in attempt.facts)
        again = _run_again(folder, lambda: run([keeping]), attempt)
        attempt, is_kept = again or attempt, again is not None and chance.LOST not in again.facts
        used |= attempt.facts & chance.SOURCES
    if not attempt.judged.confirmed:
        return attempt
    if replays.uses_hashes(Trace(folder)):
        is_kept |= not used
        used.add(chance.HASHES)
    if not used:
        return attempt
    is_kept &= not (chance.NUMPY in attempt.facts and replays.edits_draws(sources))
    tally = _Tally(is_kept, replayed=chance.LEFT not in attempt.facts)
    _try_both(replays, sources, used | replays.sources, tally)
    return replace(attempt, judged=tally.judge(attempt.judged, used))


def _in_words(used: set[str]) -> str:
    names = list(dict.fromkeys(name for source, name in _NAMES.items() if source in used))
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _doubted(judged: Judgement, used: set[str], why: str) -> Judgement:
    text = f"It may have passed by chance. Other {_in_words(used)} could not be tried: {why}."
    return replace(judged, doubts=(*judged.doubts, Doubt("chance", text)))


def _only_prints(attempt: Attempt, made: Trace) -> bool:
    """Whether a fork did nothing with its draws and clock readings but print or log them."""
    reports = attempt.observed.payloads("report")
    lines = [
        report["line"] for report in reports if isinstance(report, dict) and "chance" in report and "line" in report
    ]
    if not all(lines) or any(reads_output(made.source(file)) for file in made.sources):
        return False
    return all(only_prints(parse_or_empty("\n".join(made.source(file))), line) for file, line in lines)


def _needs_luck(attempt: Attempt, parent_failed: bool) -> bool:
    """Whether a fork's result may be due to luck that the edit moved, or to times that the edit made stale."""
    if attempt.judged.verdict != "same" or (parent_failed and chance.THREADS in attempt.facts):
        return True
    is_timed = attempt.facts & {chance.CLOCK, chance.TASKS, chance.TIMER}
    return parent_failed and bool(is_timed) and bool(attempt.facts & {chance.LEFT, chance.FASTER, chance.TIMER})


def _run_again(folder: str, run: Callable[[], Attempt], first: Attempt) -> Attempt | None:
    """Replace the run in `folder` by another. Keep the first, and return None, if only the first can be judged."""
    aside = os.path.join(folder, ".first")
    names = os.listdir(folder)
    os.mkdir(aside)
    for name in names:
        os.rename(os.path.join(folder, name), os.path.join(aside, name))
    again = run()
    is_worse = again.judged.verdict == "inconclusive" != first.judged.verdict
    if is_worse:
        for entry in os.scandir(folder):
            if entry.path != aside:
                shutil.rmtree(entry.path) if entry.is_dir() else os.unlink(entry.path)
        for name in names:
            os.rename(os.path.join(aside, name), os.path.join(folder, name))
    shutil.rmtree(aside)
    return None if is_worse else again


def variation(number: int, used: set[str], turns: int, stall: int = STALL) -> Variation:
    """Return the variation for a trial. The first is the recorded luck, and every fourth stays near to that."""
    if number == 0:
        return {}
    draw = random.Random(number)
    is_near = number % 4 == 0 and bool(used & {chance.THREADS, chance.DRAWS})
    made: Variation = {"seed": number, "redraw": draw.choice([0.1, 0.5]) if is_near else 1}
    if used & {chance.THREADS, chance.TASKS}:
        made |= {"shuffle": stall, "keep_turns": draw.randint(0, turns) if is_near else 0}
    if chance.CLOCK in used:
        made["later"] = draw.randrange(_LATER[0] if is_near else _LATER[number % len(_LATER)])
    return made


def _batches(used: set[str], turns: int) -> Iterator[list[Variation]]:
    """Yield the variations that one process is to try. Each hash seed needs a process of its own."""
    if chance.HASHES in used:
        sizes: Iterator[int] = itertools.repeat(1 if used == {chance.HASHES} else 3)
    else:
        first = 4 * FEWEST if chance.THREADS in used else FEWEST
        sizes = itertools.chain([first, USUAL - first], itertools.repeat(USUAL))
    start = 0
    for size in sizes:
        seed: Variation = {"hash_seed": start} if start and chance.HASHES in used else {}
        yield [variation(number, used, turns) | seed for number in range(start, start + size)]
        start += size


def _try_both(replays: Replays, sources: Mapping[str, bytes], used: set[str], tally: _Tally) -> None:
    began = time.monotonic()
    with ThreadPoolExecutor(2) as threads:
        for batch in _batches(used, len(replays.luck["turns"])):
            while batch:
                jobs = [threads.submit(replays.vary, batch, SOON / 2, side) for side in (None, sources)]
                parent, fork = (job.result() for job in jobs)
                tally.add(batch, parent, fork)
                batch = batch[min(len(parent), len(fork)) :]
                if tally.is_enough(time.monotonic() - began):
                    return


class _Tally:
    """The results of the trials so far."""

    def __init__(self, is_kept: bool, replayed: bool) -> None:
        self._is_kept = is_kept  # whether the fork that passed had all the luck with which its parent failed
        self._replayed = replayed  # whether it also got every input in the recorded order
        self._pairs: list[tuple[Variation, Tried, Tried]] = []
        self._unjudged: list[Tried] = []

    def add(self, variations: Sequence[Variation], parent: Sequence[Tried], fork: Sequence[Tried]) -> None:
        """Count the variations that both sides have tried."""
        for pair in zip(variations, parent, fork, strict=False):
            if pair[1].judged and pair[2].judged:
                self._pairs.append(pair)
            else:
                self._unjudged.append(pair[2] if pair[1].judged else pair[1])

    @property
    def _always_failed(self) -> bool:
        return all(parent.failure for _, parent, _ in self._pairs)

    @property
    def _failures(self) -> list[Tried]:
        """The fork's failures, less those that come from the variation and not from the fault in question."""
        recorded = next((parent.failure for varied, parent, _ in self._pairs if not varied), None)
        always_failed = self._always_failed
        return [
            fork
            for varied, parent, fork in self._pairs
            if fork.failure
            and not (recorded and recorded != fork.failure == parent.failure)
            # If the time of day plays no part in the parent's failure, a later one only makes recorded data stale.
            and not (always_failed and varied.get("later", 0) > 60 * _SECOND)
        ]

    @property
    def _afresh(self) -> int:
        """How often the parent failed with none of its recorded luck."""
        return sum(bool(parent.failure) for varied, parent, _ in self._pairs if varied.get("redraw") == 1)

    @property
    def _is_shown_by_luck(self) -> bool:
        """Whether the fork passed with the very luck that makes its parent fail."""
        control = any(parent.failure for varied, parent, _ in self._pairs if not varied)
        return self._is_kept and (control or self._replayed)

    def is_enough(self, seconds: float) -> bool:
        """Return whether more trials would not be worth their time."""
        total = len(self._pairs)
        if seconds > AT_LAST or total + len(self._unjudged) >= MOST or len(self._unjudged) >= max(FEWEST, 4 * total):
            return True
        if total and self._always_failed and (total >= FEWEST or (total >= 3 and seconds > SOON)):
            return True
        if total >= USUAL or seconds > SOON:
            return bool(self._failures) or self._afresh >= CONVINCING or (seconds > SOON and self._is_shown_by_luck)
        return False

    def judge(self, judged: Judgement, used: set[str]) -> Judgement:
        """Return what the trials make of a verdict of `fixed`."""
        if not self._pairs:
            return judged if self._is_shown_by_luck else _doubted(judged, used, self._unjudged[0].message)
        varied, failures = _in_words(used), self._failures
        before = sum(bool(parent.failure) for _, parent, _ in self._pairs)
        trials = Trials(len(self._pairs), len(failures), before)
        counts = f"failed {trials.failed} of {trials.total}; before, {before} of {trials.total}"
        if failures:
            how = failures[0].message.partition("\n")[0][:200]
            reason = f"It passes by chance: over other {varied} it {counts}. It fails with {how}."
            return replace(judged, verdict="changed", reason=reason, trials=trials)
        if self._is_shown_by_luck or self._afresh >= SUFFICIENT or self._always_failed:
            return replace(judged, reason=f"{judged.reason} Over other {varied} it {counts}.", trials=trials)
        seldom = "came back too seldom to tell" if self._afresh else "could not be brought back"
        reason = f"It passes, but perhaps by chance. Over other {varied} the parent's failure {seldom}: it {counts}."
        return replace(judged, verdict="inconclusive", reason=reason, trials=trials)
