"""Replays and forks that follow into a recording's other Python processes, such as the workers of a server.

Each process is run again by itself, and hears from the others what it heard in the recording.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from threading import Event
from typing import TYPE_CHECKING, Any

from replaytrace.engine.answers import Answers
from replaytrace.engine.changes import Edited, ForkChange, Patch, command
from replaytrace.engine.detailed import scratch_recording
from replaytrace.engine.fork import fork
from replaytrace.engine.plan import Limits, Runner, make_plan
from replaytrace.engine.replay import Replayed, replay
from replaytrace.engine.replies import describe
from replaytrace.engine.results import Doubt, Forked, Judgement
from replaytrace.errors import ReplaytraceError, check_cancel
from replaytrace.log.meta import read_meta, write_meta
from replaytrace.log.trace import Trace
from replaytrace.store import catalog

if TYPE_CHECKING:
    from replaytrace.wire.actions import Action


def replay_all(trace: Trace, *, cancel: Event | None = None, **options: Any) -> Replayed:
    """Replay a process and, if it is the main one, each other process that ran the user's code.

    The options are those of `replay`. The result describes the first process that drifts, or else the main one.
    """
    result = replay(trace, cancel=cancel, **options)
    checked = [trace.process]
    for worker in catalog.family(trace)[1:]:
        if result.identical and worker.sources and _is_own(worker):
            checked.append(worker.process)
            # A child's output is among its parent's inputs. What a launcher started has no recorded parent.
            echo = options.get("echo", False) and "." not in worker.process
            timeout, python = options.get("timeout"), options.get("python")
            found = replay(worker, echo=echo, timeout=timeout, python=python, cancel=cancel)
            if found.first_divergence:
                divergence = {**found.first_divergence, "process": worker.process}
                result = replace(found, first_divergence=divergence, recording=result.recording)
            else:
                result = replace(result, worker_steps=result.worker_steps + found.steps)
    return replace(result, processes=checked)


def _is_own(process: Trace) -> bool:
    """Whether the log is of a process of this run, and not of one that a rerun went through to reach its target."""
    return "name" in process.start and not process.process.startswith("parent-of-")


def fork_all(trace: Trace, changes: Sequence[ForkChange], *, cancel: Event | None = None, **options: Any) -> Forked:
    """Fork a recording. If the changes are edits of code that other processes ran, fork each of those too.

    The options are those of `fork`. The recording that is kept is the fork of the process that failed.
    """
    edits_only = trace.process == "main" and trace.processes[1:] and all(isinstance(c, Edited | Patch) for c in changes)
    processes = [each for each in catalog.family(Trace(trace.folder)) if _is_own(each)] if edits_only else []
    affected = _affected(processes, changes, cancel) if processes else []
    if all(process.process == trace.process for process in affected):
        forked = fork(trace, changes, cancel=cancel, **options)
        return replace(forked, processes={trace.process: forked.verdict})
    listeners = {child.process: parent for child in affected if (parent := _listener(child, processes))}
    runs = [each for each in processes if each in affected or each in listeners.values()]
    failing = catalog.failing_process(trace).process
    lead = min(runs, key=lambda process: (process.process != failing, not process.failure))
    names = frozenset(process.process for process in runs)
    answers = {process.process: Answers(process) for process in listeners.values()}
    judged: dict[str, Judgement] = {}
    unheard = []
    # Children go first, so that a process can be given what they now answer.
    for process in sorted(runs, key=lambda process: -process.process.count(".")):
        name = process.process
        reads = answers[name].reads() if name in answers else {}
        actions: list[Action] = [{"module": "answers", "reads": reads}] if reads else []
        with scratch_recording() as scratch:
            settings = options if process is lead else {**options, "output": os.path.join(scratch, "fork")}
            try:
                judged[name] = forked = fork(
                    process, changes, cancel=cancel, forked_too=names, actions=actions, **settings
                )
            except ReplaytraceError as error:
                check_cancel(cancel)
                if process is lead:
                    raise
                judged[name] = Judgement(verdict="inconclusive", reason=str(error))
                continue
            if process is lead:
                kept = forked
            listener = listeners.get(name) or _listener(process, processes)
            if listener and not (
                name in listeners and answers[listener.process].take(process, Trace(forked.recording))
            ):
                unheard += [listener.process] * (forked.verdict != "same")
    whole = _combine(trace, {lead.process: kept} | judged, unheard)
    meta = read_meta(kept.recording)
    write_meta(kept.recording, {**meta, "fork": {**meta["fork"], **whole.judgement_json()}})
    verdicts = {name: judged[name].verdict for name in trace.processes if name in judged}
    return replace(
        kept,
        **vars(whole),
        processes=verdicts,
        command=command(trace, changes, live=bool(options.get("live")), database=options.get("database") is not None),
    )


def _affected(processes: list[Trace], changes: Sequence[ForkChange], cancel: Event | None) -> list[Trace]:
    """Return the processes that ran edited code."""
    ran = {process.process: set(process.sources) for process in processes}
    # An edit is read against the sources of the whole recording, so that it means the same in every process.
    sources = {file: blob for process in reversed(processes) for file, blob in process.sources.items()}
    for process in processes:
        process.sources = sources | process.sources
    edited = make_plan(Runner(processes[0], Limits(), cancel), changes).sources
    found = [process for process in processes if not ran[process.process].isdisjoint(edited)]
    # With nothing edited, the process that failed still gives the answer that the user expects.
    failing = catalog.failing_process(processes[0]).process
    return found or [process for process in processes if process.process == failing]


def _combine(trace: Trace, judged: dict[str, Judgement], unheard: list[str]) -> Judgement:
    """Make one verdict of those on the processes, of which the first failed if any did.

    `unheard` has the processes that could not be given what a child now answers.
    """
    requests = tuple(sorted((reply for each in judged.values() for reply in each.requests), key=lambda r: r.number))
    unchanged = sum(each.unchanged for each in judged.values())
    name, verdict, remark = _decide(trace, judged, unheard)
    deciding = judged[name]
    if deciding.requests or deciding.unchanged:
        reason = describe(requests, unchanged) + deciding.reason.removeprefix(
            describe(deciding.requests, deciding.unchanged)
        )
    else:
        reason = f"In process {name}: {deciding.reason}"
    doubts = [doubt for each in judged.values() for doubt in each.doubts]
    if unheard:
        text = f"Process {unheard[0]} could not be given its children's new answers, so what it does is not known."
        if verdict == "fixed":
            doubts.append(Doubt("children", text))
        elif verdict in ("changed", "same"):
            verdict, remark = "inconclusive", text
    return Judgement(
        verdict=verdict,
        reason=f"{reason} {remark}".strip(),
        doubts=tuple(dict.fromkeys(doubts)),
        trials=deciding.trials,
        requests=requests,
        unchanged=unchanged,
    )


def _decide(trace: Trace, judged: dict[str, Judgement], unheard: list[str]) -> tuple[str, str, str]:
    """Return the process whose verdict decides, the verdict on the whole, and a remark to add to the reason."""
    failures = catalog.all_failures(trace)
    first = {each.verdict: name for name, each in reversed(judged.items())}
    if "inconclusive" in first:
        return first["inconclusive"], "inconclusive", ""
    if "broke" in first:
        return first["broke"], "changed" if failures else "broke", ""
    if "fixed" not in first:
        name = first.get("changed", next(iter(judged)))
        return name, judged[name].verdict, ""
    if failures and failures[0][1].request:  # The first failed request decides, as it does within one process.
        wanted = [failures[0][0].process]
    else:
        wanted = [
            process.process
            for process, _ in failures
            if not (process.process in unheard and _has_fixed_child(process.process, judged))
        ]
    for name in wanted:
        if name not in judged and not _has_fixed_child(name, judged):
            return first["fixed"], "changed", f"Process {name} failed too, and ran none of the edited code."
        if name in judged and judged[name].verdict != "fixed":
            return name, "changed", f"The failure in process {first['fixed']} is gone."
    for name, each in judged.items():
        if each.verdict == "changed" and any(reply.is_worse for reply in each.requests):
            return name, "changed", ""
    return (first["fixed"], "fixed", "") if failures or trace.run_exit_code else (first["fixed"], "changed", "")


def _has_fixed_child(name: str, judged: dict[str, Judgement]) -> bool:
    return any(child.startswith(f"{name}.") and each.verdict == "fixed" for child, each in judged.items())


def _listener(child: Trace, processes: list[Trace]) -> Trace | None:
    """Return the nearest ancestor that runs the user's code, and so may depend on what the child answers.

    A child that serves requests or runs tests or tasks holds the whole outcome itself, and has no listener.
    """
    if child.is_server or child.tests:
        return None
    ancestors = (each for each in reversed(processes) if child.process.startswith(f"{each.process}."))
    return next((each for each in ancestors if each.steps_run or (each.lacks_steps and each.sources)), None)
