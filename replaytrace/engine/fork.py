"""Replays a recording with something changed, into a new recording with a verdict."""

from __future__ import annotations

import hashlib
import os
import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from replaytrace.engine import checks as checking
from replaytrace.engine.behaviour import alike_but_for_clocks
from replaytrace.engine.chance import Attempt, judge_fairly
from replaytrace.engine.changes import ForkChange, command, options
from replaytrace.engine.cheats.find import find_doubts
from replaytrace.engine.children import reached_child
from replaytrace.engine.database import Server
from replaytrace.engine.detailed import reaching
from replaytrace.engine.luck import Replays
from replaytrace.engine.observed import Observed, outcome_of
from replaytrace.engine.plan import Limits, Plan, Runner, make_plan
from replaytrace.engine.replies import judge_replies
from replaytrace.engine.results import Forked, Judgement, Outcome
from replaytrace.engine.verdict import judge
from replaytrace.errors import ReplaytraceError
from replaytrace.log.meta import read_meta, write_meta
from replaytrace.log.places import new_folder
from replaytrace.log.trace import Trace
from replaytrace.temporary import unfinished_folder

if TYPE_CHECKING:
    from replaytrace.wire.actions import Action


@dataclass
class Baseline:
    """The parent's outcome and failure sites, read once and used to judge each of its forks."""

    trace: Trace
    _replays: Replays | None = None

    @cached_property
    def observed(self) -> Observed:
        return Observed.read(self.trace)

    @cached_property
    def outcome(self) -> Outcome:
        return outcome_of(self.trace, self.observed)

    @cached_property
    def _checks(self) -> list[checking.Check]:
        return checking.find_checks(self.trace) if self.outcome.failed else []

    @cached_property
    def unchecked(self) -> bool:
        """Whether nothing in the parent would notice a wrong result: no test and no assertion."""
        return not (self.outcome.tests or self.outcome.served) and not checking.checks_results(self.trace)

    def checks(self, plan: Plan) -> list[checking.Check]:
        """Return the failure-site checks, adjusted for the plan's changes."""
        return checking.adapt(self.trace, self._checks, plan.sources, plan.new_actions, plan.since)

    def run(
        self,
        runner: Runner,
        plan: Plan,
        folder: str,
        actions: Sequence[Action] = (),
        live: bool = False,
        **options: Any,
    ) -> Attempt:
        """Run a planned fork into `folder`, and judge it. For edited sources that may take more runs."""
        sites = checking.failure_site_action(self.checks(plan), plan.since)

        def attempt(more: list[Action]) -> Attempt:
            run = runner.run(plan, folder, [*sites, *actions, *more], live=live, **options)
            options["echo"] = False
            made = Trace(folder)
            observed = Observed.read(made)
            after = observed.outcome(run.exit_code, bool(made.meta.get("timed_out")))
            return Attempt(self.judge(runner, plan, after, observed, made), after, observed)

        if not plan.sources:
            return attempt([])
        answers = [action for action in actions if action["module"] == "answers"]
        self._replays = self._replays or Replays(
            self.trace, self.outcome, runner.limits, runner.cancel, plan.forked_too, answers, options.get("database")
        )
        return judge_fairly(self._replays, plan, folder, attempt, once=live)

    def judge(
        self, runner: Runner, plan: Plan, after: Outcome, observed: Observed, made: Trace | None = None
    ) -> Judgement:
        """Judge a finished fork. Raise if one of its changes was never made.

        `made` is the fork's recording, whose steps show whether edited sources only hide the failure.
        """
        if self.trace.exit_code is None and after.exit_code == -signal.SIGTERM:
            after = replace(after, exit_code=None)  # The parent was killed there too, as a pool's workers are.
        reports = observed.payloads("report")
        if not after.stopped and (missed := plan.unapplied(reports)):
            raise ReplaytraceError(
                f"Cannot apply {missed.option}: the run left that place first, perhaps by an exception. "
                "Name an earlier moment, or check that `replaytrace replay` finds the recording identical."
            )
        if not after.stopped and (doubt := reached_child(runner, plan, self.observed, observed)):
            reason = f"A fork runs no child again, and {doubt}. --process forks a Python child itself."
            return Judgement(verdict="inconclusive", reason=reason)
        unmet = checking.unmet(self.checks(plan), reports)
        verdict, reason = judge(self.outcome, after, self.observed, observed, unmet)
        if verdict == "fixed" and self.unchecked:
            reason = f"{reason} {checking.UNCHECKED}"
        judged = Judgement(verdict=verdict, reason=reason, doubts=(*plan.doubts, *observed.doubts))
        alike = alike_but_for_clocks(self.observed.readings, observed.readings)
        judged = judge_replies(self.trace, self.outcome, after, unmet, judged, alike)
        if made and plan.sources and (judged.verdict == "fixed" or (judged.verdict == "changed" and after.failed)):
            return replace(judged, doubts=(*judged.doubts, *find_doubts(self.trace, made, plan.sources, after)))
        return judged


def fork(
    trace: Trace,
    changes: Sequence[ForkChange],
    *,
    output: str | os.PathLike[str] | None = None,
    force: bool = False,
    live: bool = False,
    database: str | None = None,
    max_steps: int | None = None,
    timeout: float | None = None,
    echo: bool = False,
    actions: Sequence[Action] = (),
    forked_too: frozenset[str] = frozenset(),
    cancel: threading.Event | None = None,
) -> Forked:
    """Run a recording again with changes, keep that run as a new recording, and judge it against its parent.

    `max_steps` counts from the first change. With `live`, what the recording cannot answer is really done.
    `database` is the DSN of a server that runs the statements that the recording cannot answer, and rolls them back.
    """
    if output is not None and os.path.commonpath([os.path.realpath(output), own := os.path.realpath(trace.folder)]) in (
        os.path.realpath(output),
        own,
    ):
        raise ReplaytraceError("A fork cannot take the place of its parent, or lie inside it. Give -o another path.")
    if live and database is not None:
        raise ReplaytraceError("--live lets the program commit, and --database promises that it cannot. Give only one.")
    server = None if database is None else Server.check(database, trace)
    baseline = Baseline(parent_with_steps(trace, changes, cancel))
    runner = Runner(baseline.trace, Limits(max_steps, timeout), cancel)
    plan = replace(make_plan(runner, changes), forked_too=forked_too)
    with _destination(output, force) as (draft, folder):
        attempt = baseline.run(runner, plan, draft, actions, live=live, echo=echo, database=server)
        if server and not server.was_asked:
            plan.notices.append("The server of --database was not asked: the fork ran no statement that needed it.")
        judged, after, made = attempt.judged, attempt.outcome, Trace(draft)
        if judged.verdict == "fixed" and baseline.unchecked and not plan.sources:
            avoided = checking.avoidance(baseline.trace, made)
            judged = replace(judged, reason=" ".join(filter(None, [judged.reason, avoided])))
        details = {"options": options(baseline.trace, changes), "live": live, **judged.judgement_json()}
        details["inputs"] = [action["name"] for action in plan.new_actions if action.get("kind") == "input"]
        _describe(draft, trace, plan, details)
    return Forked(
        recording=folder,
        parent=trace.folder,
        **vars(judged),
        outcome=after,
        before=baseline.outcome,
        changes=tuple(plan.descriptions),
        command=command(trace, changes, live=live, database=server is not None),
        notices=tuple(plan.notices),
    )


def parent_with_steps(trace: Trace, changes: Sequence[ForkChange], cancel: threading.Event | None) -> Trace:
    """Return a trace that has the steps of the changes' moments and of the failure, replaying if needed."""
    moments = [at for change in changes if (at := getattr(change, "at", None)) is not None]
    return reaching(
        trace, [*moments, "failure"] if trace.exit_code and not trace.meta.get("timed_out") else moments, cancel
    )


@contextmanager
def _destination(output: str | os.PathLike[str] | None, force: bool) -> Iterator[tuple[str, str]]:
    """The folder to write, and where it ends up. A fork that fails leaves nothing, and replaces nothing."""
    replaces = output is not None and force and os.path.isdir(output)
    folder = os.path.abspath(output) if output is not None and replaces else None
    draft = new_folder(f"{folder}.{os.getpid()}.draft" if folder else output)
    with unfinished_folder(draft):
        yield draft, folder or draft
        if folder:
            os.rename(draft, new_folder(folder, force=True))


def _describe(folder: str, parent: Trace, plan: Plan, details: dict[str, Any]) -> None:
    sources = dict(parent.meta.get("fork", {}).get("sources", {}))
    contents = {path: parent.blob(blob) for path, blob in sources.items()} | plan.sources
    os.makedirs(os.path.join(folder, "blobs"), exist_ok=True)
    for path, content in contents.items():
        sources[path] = hashlib.sha256(content).hexdigest()
        if not os.path.exists(blob := os.path.join(folder, "blobs", sources[path])):
            with open(blob, "wb") as file:
                file.write(content)
    about = {"process": parent.process, "step": plan.since, "changes": plan.descriptions, **details}
    about |= {"probes": plan.lasting_actions, "sources": sources}
    write_meta(folder, {**read_meta(folder), "parent": parent.folder, "fork": about})
