"""Turns the changes that the user asked for into actions for the runtime and replaced source files."""

from __future__ import annotations

import dataclasses
import os
import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from replaytrace.engine import anchors
from replaytrace.engine.changes import (
    AtMoment,
    Edited,
    EditInput,
    Flip,
    ForkChange,
    Patch,
    Raise,
    Return,
    Schedule,
    Set,
)
from replaytrace.engine.describe import Described, describe, describe_input, suggestion
from replaytrace.engine.detailed import scratch_recording
from replaytrace.engine.native import first_native_thread
from replaytrace.engine.rerun import Rerun, rerun
from replaytrace.engine.results import Doubt
from replaytrace.errors import ReplaytraceError, check_cancel
from replaytrace.log.model import Moment
from replaytrace.log.text import shorten
from replaytrace.log.trace import Trace

if TYPE_CHECKING:
    from replaytrace.wire.actions import Action, Change

# A fork may rightly run far longer than a parent that crashed early. Past this many more steps it counts as looping.
EXTRA_STEPS = 20_000_000
MIN_SECONDS = 60.0
_KINDS: dict[str, Any] = {kind.__name__: kind for kind in (Set, Flip, Return, Raise)}


@dataclass(frozen=True)
class Limits:
    """The user's limits on a fork's steps and seconds. None stands for the default."""

    max_steps: int | None = None
    """How many steps may follow the first change."""
    timeout: float | None = None

    def last_step(self, trace: Trace, since: int | None) -> int:
        """Return the step at which to stop a fork whose first change is at step `since`."""
        if self.max_steps is not None:
            return (since or 0) + self.max_steps
        return trace.steps + (EXTRA_STEPS if trace.meta.get("timed_out") else max(EXTRA_STEPS, 2 * trace.steps))

    def seconds(self, trace: Trace) -> float:
        """Return how long a fork of this recording may take."""
        return self.timeout or max(MIN_SECONDS, 10 * float(trace.meta.get("seconds") or 0))


@dataclass
class Plan:
    """All that the runtime needs to make one fork, and the sentences that describe the fork to the user."""

    inherited: list[Change] = field(default_factory=list)
    """The parent's own actions that hold as they are."""
    steps: list[Described] = field(default_factory=list)
    """The new actions, whose reports carry their place in this list."""
    sources: dict[str, bytes] = field(default_factory=dict)
    descriptions: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    doubts: list[Doubt] = field(default_factory=list)
    """What stands against the verdict before the fork has run."""
    since: int | None = None
    """The step of the first change; None if the fork differs from its start."""
    forked_too: frozenset[str] = frozenset()
    """The children that get a fork of their own, so that this one may take their recorded answers."""
    shares_prefix: bool = True
    """Whether it can begin from a checkpoint in a plain replay of the parent."""

    @property
    def new_actions(self) -> list[Change]:
        return [{**step.action, "number": number} for number, step in enumerate(self.steps)]

    @property
    def lasting_actions(self) -> list[Change]:
        """The actions that a replay of the fork needs. Edited inputs and schedules are in the fork's log."""
        return self.inherited + [
            step.action for step in self.steps if step.action.get("kind") not in ("input", "schedule")
        ]

    def add(self, step: Described) -> None:
        """Add a change, with its description."""
        self.steps.append(step)
        self.descriptions.append(step.text)

    def refusal(self, reports: list[Any]) -> str | None:
        """Return the error message for the first change that the runtime refused, if there is one."""
        for report in reports:
            if isinstance(report, dict) and "refused" in report:
                problem = report["problem"].rstrip(".")
                return f"Cannot apply {self.steps[report['refused']].option}: {problem}.{suggestion(report)}"
        return None

    def unapplied(self, reports: list[Any]) -> Described | None:
        """Return the first change that the runtime did not report as made, if there is one."""
        applied = {report.get("applied") for report in reports if isinstance(report, dict)}
        return next((step for number, step in enumerate(self.steps) if number not in applied), None)


@dataclass(frozen=True)
class Runner:
    """Runs plans against one parent."""

    trace: Trace
    limits: Limits
    cancel: threading.Event | None = None

    def run(self, plan: Plan, into: str, extra: Sequence[Action] = (), **options: Any) -> Rerun:
        """Run the plan, and record the run in the folder `into`. Raise if the runtime refuses a change."""
        run = rerun(
            self.trace,
            into,
            actions=[*plan.inherited, *plan.new_actions, *extra],
            inherit=False,
            fork=True,
            sources=plan.sources or None,
            forked_too=plan.forked_too,
            max_steps=self.limits.last_step(self.trace, plan.since),
            timeout=self.limits.seconds(self.trace),
            cancel=self.cancel,
            **options,
        )
        check_cancel(self.cancel)
        if refusal := plan.refusal(run.reports):
            raise ReplaytraceError(refusal)
        return run


@dataclass(frozen=True)
class _Pending:
    change: AtMoment | Schedule
    moment: Moment | None
    """In the parent, if it has the moment."""
    inherited: Change | None = None

    @property
    def order(self) -> tuple[float, int]:
        return (self.moment.step, self.moment.offset or 0) if self.moment else (float("inf"), 0)


def first_threaded_step(trace: Trace) -> int:
    """Return the step at which a second thread first existed, or one past the end of the run.

    No checkpoint can lie after that step, because `os.fork` copies only the thread that calls it.
    """
    first = next((each.step for each in trace.annotations("thread") if each.payload.get("number")), trace.steps + 1)
    return first if (native := first_native_thread(trace)) is None else min(first, native)


def make_plan(runner: Runner, changes: Sequence[ForkChange]) -> Plan:
    """Plan a fork with these changes.

    Moments name places in the parent. A moment that comes after another change may have moved, and a trial run finds
    it.
    """
    trace = runner.trace
    plan = Plan()
    _whole_run(trace, changes, plan)
    from_start = not plan.shares_prefix
    pending = _inherited(trace) + _new(trace, changes, from_start)
    pending.sort(key=lambda each: each.order)
    disturbed = from_start
    stage, staged_for = trace, None
    with scratch_recording() as scratch:
        for number, each in enumerate(pending):
            if each.inherited is not None and not disturbed:
                plan.inherited.append(each.inherited)
                continue
            # Changes at one moment are made together, so they are all placed in the same run.
            if disturbed and (each.order != staged_for or each.moment is None):
                os.mkdir(folder := os.path.join(scratch, str(number)))
                runner.run(plan, folder)
                stage, plan.shares_prefix = Trace(folder), False
            staged_for = each.order
            if step := _place(trace, stage, each, plan):
                if not disturbed:
                    plan.since = max((step.action["step"] or 0) - (step.action["kind"] == "entry"), 0)
                    _drop_overtaken(plan, step)
                disturbed = True
    return plan


def _place(trace: Trace, stage: Trace, each: _Pending, plan: Plan) -> Described | None:
    change = each.change
    try:
        if each.moment is None:
            moment = anchors.resolve(stage, change.at or 0)
        else:
            moment = each.moment if stage is trace else anchors.move(trace, stage, each.moment)
    except ReplaytraceError as error:
        if each.inherited is None:
            raise ReplaytraceError(
                f"With the other changes made, the run does not reach that moment. {error}"
            ) from None
        plan.notices.append(f"The parent's own change no longer applies, and was left out. {error}")
        return None
    step = describe(stage, change, moment)
    if not isinstance(change, Schedule):
        # A later fork of this one may have to make the change again at a moved moment.
        fields = {name: value for name, value in dataclasses.asdict(change).items() if name != "at"}
        anchor = [moment.step, moment.offset] if step.action["kind"] != "entry" else [step.action["step"], None]
        step.action["change"] = {"type": type(change).__name__, "fields": fields, "moment": anchor}
    if each.inherited is None:
        plan.add(step)
    else:
        plan.steps.append(step)
    return step


def _drop_overtaken(plan: Plan, step: Described) -> None:
    """Replacing a call from a line inside it also removes the parent's changes within that call."""
    if step.action["kind"] == "entry":
        kept = [action for action in plan.inherited if (action.get("step") or 0) < (step.action["step"] or 0)]
        plan.shares_prefix &= len(kept) == len(plan.inherited)
        plan.inherited = kept


def _whole_run(trace: Trace, changes: Sequence[ForkChange], plan: Plan) -> None:
    for change in changes:
        if isinstance(change, Patch):
            from replaytrace.engine.patch import apply_patch  # here, so that `eval` need not load it

            changed = apply_patch(trace, change.diff, plan.sources, plan.notices)
        elif isinstance(change, Edited):
            changed = _edited(trace, change, plan) if change.sources is None else dict(change.sources)
        elif isinstance(change, EditInput):
            plan.add(describe_input(trace, change))
            changed = {}
        elif isinstance(change, Schedule) and change.at is None and not trace.steps:
            action: Change = {"module": "change", "kind": "schedule", "step": None, "seed": change.seed}
            plan.add(Described(action, f"Scheduled threads by seed {change.seed}", "--schedule"))
            changed = {}
        else:
            continue
        plan.shares_prefix = False
        plan.sources.update(changed)
        if changed:
            plan.descriptions.append(f"Changed {', '.join(map(trace.short, changed))}")


def _edited(trace: Trace, change: Edited, plan: Plan) -> dict[str, bytes]:
    """Return the checkout's edits, and add a notice for each that the fork leaves out."""
    from replaytrace.engine.checkout import Checkout

    def names(paths: Iterable[str]) -> str:
        return shorten(", ".join(map(trace.short, paths)), 300)

    checkout = Checkout(trace, change.root, children=True)
    sources = checkout.sources()
    data = checkout.data(sources)
    present = {path: content for path, content in data.items() if content is not None}
    if change.root is None and str(checkout.root) != trace.meta["cwd"]:
        plan.notices.append(f"Took the sources from {checkout.root}. --root names another folder.")
    if not sources:
        plan.notices.append("The sources on disk are the same as the recorded ones.")
    if checkout.gone:
        plan.notices.append(f"Deleted or renamed since the recording: {names(checkout.gone)}.")
    if present and not change.data:
        plan.notices.append(f"Ignored the edits to {names(present)}: the fork reads recorded data. --data takes them.")
    if gone := [path for path in data if path not in present]:
        plan.notices.append(f"Not in this checkout, but the fork still reads the recorded {names(gone)}.")
    return sources | present if change.data else sources


def _inherited(trace: Trace) -> list[_Pending]:
    pending = []
    for action in trace.meta.get("fork", {}).get("probes", ()):
        stored = action["change"]
        moment = Moment(*stored["moment"])
        pending.append(_Pending(_KINDS[stored["type"]](moment, **stored["fields"]), moment, action))
    return pending


def _new(trace: Trace, changes: Sequence[ForkChange], from_start: bool) -> list[_Pending]:
    pending: list[_Pending] = []
    for change in changes:
        if isinstance(change, Set | Flip | Return | Raise | Schedule) and (change.at is not None or trace.steps):
            if isinstance(change.at, str) and change.at.endswith("@all"):
                raise ReplaytraceError(
                    f"A change is made at one moment, and {change.at} is many. Name one hit, or use --patch."
                )
            try:
                moment: Moment | None = anchors.resolve(trace, change.at or 0)
            except ReplaytraceError:
                if not from_start and not pending:
                    raise
                moment = None  # Only the changed run may get there.
            pending.append(_Pending(change, moment))
    return pending
