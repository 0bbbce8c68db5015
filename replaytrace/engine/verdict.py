"""Judges a fork against its parent: `fixed`, `broke`, `changed`, `same` or `inconclusive`."""

import signal
from collections.abc import Iterator

from replaytrace.engine.behaviour import Behaviour, Item, alike_but_for_clocks, differences, split_lines, without_places
from replaytrace.engine.observed import Observed
from replaytrace.engine.results import Outcome
from replaytrace.log.model import Input
from replaytrace.wire import files, messaging, network


def judge(before: Outcome, after: Outcome, parent: Observed, fork: Observed, unmet: str | None) -> tuple[str, str]:
    """Return a fork's verdict and a sentence that gives the reason.

    `unmet` says why the fork did not get through the failure site, and is None if it did.
    """
    if after.stopped and after.stopped != "deadlock":
        message = next((stop["message"] for stop in fork.payloads("stop")), "it ran out of time")
        remedy = {
            "budget": " It may be looping; --max-steps and --timeout allow more.",
            "timeout": " It may be looping; --timeout allows more.",
        }.get(after.stopped, "")
        return "inconclusive", f"The fork was stopped: {message.rstrip('.')}.{remedy}"
    if after.exit_code == -signal.SIGSYS != before.exit_code:  # on a thread that blocks the signal of a refusal
        return "inconclusive", "The fork was stopped: native code made a call that the sandbox refuses."
    if after.exit_code == -signal.SIGKILL != before.exit_code:
        return "inconclusive", "The fork was killed, perhaps because the machine ran out of memory."
    if after.failed and not before.failed:
        return "broke", f"It passed, and now {ending(after)}."
    if before.failed and not after.failed:
        lost = [test for test, was in before.tests.items() if was != "skipped" and after.tests.get(test) != "passed"]
        if lost:
            unmet = f"{lost[0]} {'was skipped' if after.tests.get(lost[0]) == 'skipped' else 'did not run'}"
        if unmet:
            return "changed", f"It no longer fails, but {unmet}."
        return "fixed", f"It {ending(before, past=True)}, and now passes."
    differing = list(_differences(before, after, parent, fork))
    state = f"It still {ending(after)}" if after.failed else "It still passes"
    if differing:
        return "changed", f"{state}. What differs: {'; '.join(differing[:4])}."
    return "same", f"{state}, with the same output and effects."


def ending(outcome: Outcome, past: bool = False) -> str:
    """Describe how a failed run ended, as a phrase such as "exits with 1"."""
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
    was, now = _behaviour(before, parent), _behaviour(after, fork)
    yield from (what for what, *_ in differences(was, now, alike_but_for_clocks(parent.readings, fork.readings)))


def _taken(sending: Input) -> str:
    """Return what the peer got from one send. The bytes with which a thread wakes an event loop do not count."""
    if not sending.ok or (sending.key[1] == network.PAIR_LABEL and sending.sent == b"\0"):
        return ""
    if sending.kind == messaging.ZMQ:  # Where a frame and a message end is part of what the peer gets.
        return f"{len(sending.sent)}{'+' * bool(sending.key[1] & messaging.ZMQ_MORE)}:{str(sending.sent, 'latin-1')}"
    if sending.kind == messaging.GRPC:
        return "".join(repr((sending.key[1], data)) for data in sending.sent if data is not None)
    return str(sending.sent[: sending.result], "latin-1")


def _behaviour(outcome: Outcome, observed: Observed) -> Behaviour:
    """Sort a run's exception, output and effects by destination. A verdict names no steps, so each is 0."""
    parts = {"the exception": [outcome.exception or ""], "stdout": [outcome.stdout], "stderr": [outcome.stderr]}
    streams: dict[tuple[str, int], list[str]] = {}
    for each in observed.outgoing:
        if each.kind == files.OUTPUT:
            continue
        if each.kind in (*network.TRAFFIC_KINDS, messaging.GRPC, messaging.ZMQ):
            streams.setdefault((each.kind, each.key[0]), []).append(_taken(each))
        elif isinstance(each.sent, bytes):
            path = files.path_of(each.key) if each.kind == files.FILE and isinstance(each.key, tuple) else each.kind
            parts.setdefault(f"what went to {path}", []).append(each.sent.decode("latin-1"))
        else:
            parts.setdefault(f"what went to {each.name}", []).append(repr((each.key, each.sent)))
    # How concurrent connections interleave is no part of what each peer received.
    for kind, text in sorted((kind, "".join(texts)) for (kind, _), texts in streams.items()):
        parts.setdefault(f"what went to {kind}", []).append(text)
    seen = {what: [Item(0, "".join(texts))] for what, texts in parts.items()}
    return seen | {"stderr": list(without_places(split_lines(seen["stderr"])))}
