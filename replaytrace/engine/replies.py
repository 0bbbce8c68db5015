"""Judges the fork of a server or a task worker by what became of each request and task."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace

from replaytrace.engine.observed import Observed
from replaytrace.engine.results import Doubt, Judgement, Outcome, Reply
from replaytrace.log.model import Failure
from replaytrace.log.places import is_recording
from replaytrace.log.served import Served, severity
from replaytrace.log.text import count
from replaytrace.log.trace import Trace
from replaytrace.store import catalog

_NAMED = 3  # replies in one sentence


def judge_replies(
    parent: Trace,
    before: Outcome,
    after: Outcome,
    unmet: str | None,
    whole: Judgement,
    alike: Callable[[str, str], bool],
) -> Judgement:
    """Return the verdict on a server's fork. `whole` is the verdict on the run as a whole, which stands for any other.

    `unmet` says why the fork did not get through the failure site, and is None if it did. `alike` tells
    whether two texts differ only in what differs between any two runs.
    """
    if not before.served or before.tests or before.crashed or whole.verdict == "inconclusive":
        return whole
    now = {each.key: each for each in after.served}
    answered = [each for each in before.served if each.status is not None]
    numbers = _numbers(parent)
    differing = {
        was.key: _reply(numbers.get(was.key, 0), was, now.get(was.key))
        for was in answered
        if not _same(was, now.get(was.key), alike)
    }
    judged = replace(whole, requests=tuple(differing.values()), unchanged=len(answered) - len(differing))
    report = f"{describe(judged.requests, judged.unchanged)}."
    failed = {each.key: failure for failure in parent.failures for each in answered if _is_about(failure, each)}

    def verdict(word: str, remark: str = "") -> Judgement:
        return replace(judged, verdict=word, reason=f"{report} {remark}".strip())

    worse = "changed" if failed else "broke"
    if after.crashed:
        return verdict(
            worse, f"The server itself now fails: {after.exception or after.stopped or 'it exits with an error'}."
        )
    if missed := [each for each in answered if each.key not in now]:
        return verdict("inconclusive", f"The fork ended before it got {count(len(missed), missed[0].kind)}.")
    if broken := [reply for reply in judged.requests if reply.is_worse]:
        return verdict(worse, f"The change breaks {broken[0].kind} {broken[0].number} ({broken[0].title}).")
    target = next(iter(failed), None)
    if target is not None and target in differing and not now[target].failed:
        if severity(now[target].status):
            return verdict("changed", f"The {now[target].kind} no longer fails, but it does not succeed either.")
        if unmet:
            return verdict("changed", f"The {now[target].kind} no longer fails, but {unmet}.")
        still = [failure for key, failure in failed.items() if now[key].failed]
        doubts = _doubts([reply for key, reply in differing.items() if key not in failed], failed[target], still)
        remark = f"{count(len(still), 'other')} still {'fails' if len(still) == 1 else 'fail'}." if still else ""
        return replace(verdict("fixed", remark), doubts=(*whole.doubts, *doubts))
    still_fails = f"{failed[target].unit} as before." if target is not None and target not in differing else ""
    if differing or whole.verdict == "same":
        return verdict("changed" if differing else "same", still_fails)
    return verdict("changed", f"{still_fails} {''.join(whole.reason.rpartition('What differs')[1:])}".strip())


def failure_in_trial(recorded: Outcome, logs: list[Trace], exit_code: int | None) -> str | None:
    """Say how a trial of a server failed. Return "" if it did not, and None if it left some request unserved.

    `logs` are those of the trial, after that of the process that it is a copy of. Requests that failed in the
    recording after its first failure do not count.
    """
    observed = Observed.read(logs[0])
    for log in logs[1:]:
        observed = observed.then(sys.maxsize, Observed.read(log))
    ended = observed.outcome(exit_code)
    now = {each.key: each for each in ended.served}
    answered = [each for each in recorded.served if each.status is not None]
    first = next((each for each in answered if each.status in (500, "failed")), None)
    for was in answered:
        if was.key in now and now[was.key].failed and (was is first or not was.failed):
            return f"{was.title} → {now[was.key].status}"
    return "" if all(each.key in now for each in answered) else None


def describe(replies: tuple[Reply, ...], unchanged: int) -> str:
    """Summarize what a fork did to the replies, as in `request 200: 500 → 200; 219 unchanged`."""
    listed = sorted(replies, key=lambda reply: (reply.before == reply.after, reply.number))
    parts = [reply.text for reply in listed[:_NAMED]]
    if len(listed) > _NAMED:
        parts.append(f"{len(listed) - _NAMED:,} more changed")
    return "; ".join([*parts, f"{unchanged:,} unchanged"]) if parts else f"no reply changed; {unchanged:,} unchanged"


def _numbers(parent: Trace) -> Mapping[tuple[object, ...], int]:
    """Number this process's requests and tasks among those of all the recording's processes."""
    folder, name = parent.folder, parent.process
    # The replay that supplied the steps of a recording lies inside that recording.
    if os.path.basename(folder).startswith("detailed-") and is_recording(os.path.dirname(folder)):
        folder, name = os.path.dirname(folder), os.path.basename(folder).removeprefix("detailed-")
    everything = catalog.all_served(parent if (folder, name) == (parent.folder, "main") else Trace(folder))
    return {each.key: n for n, (process, each) in enumerate(everything, 1) if process.process == name}


def _is_about(failure: Failure, served: Served) -> bool:
    return (failure.request, failure.micros) == (served.title, served.micros)


def _same(was: Served, now: Served | None, alike: Callable[[str, str], bool]) -> bool:
    if now is None or now.status != was.status:
        return False
    # An error page may quote the source, which any edit changes.
    if was.failed:
        return True
    same_body = was.body in (None, now.body) or alike(_text(was.body), _text(now.body))
    return same_body and was.headers == now.headers


def _text(body: bytes | None) -> str:
    return (body or b"").decode("latin-1")


def _reply(number: int, was: Served, now: Served | None) -> Reply:
    return Reply(number, was.kind, was.title, was.status, now.status if now else None)


def _doubts(others: list[Reply], target: Failure, still_failing: list[Failure]) -> list[Doubt]:
    doubts = []
    if others:
        text = f"{count(len(others), others[0].kind)} that had not failed got another reply, such as {others[0].title}."
        doubts.append(Doubt("replies", text))
    if alike := [failure for failure in still_failing if failure.type == target.type]:
        doubts.append(Doubt("replies", f"{alike[0].request} had failed with {target.type} too, and still fails."))
    return doubts
