"""Where a slice begins: at the failure, or at an expression and a moment."""

import ast
import difflib
import itertools
import threading
from functools import partial

from replaytrace.analysis.why.chain import links, select
from replaytrace.analysis.why.demands import Demand
from replaytrace.analysis.why.rarity import distinctive
from replaytrace.analysis.why.reads import Context
from replaytrace.analysis.why.result import Explanation
from replaytrace.analysis.why.runs import Place, Run, Runs
from replaytrace.analysis.why.slicer import Slice, Slicer
from replaytrace.engine.detailed import detailed
from replaytrace.errors import ReplaytraceError, check_cancel
from replaytrace.log.model import Moment
from replaytrace.log.moments import by_step
from replaytrace.log.text import count
from replaytrace.log.trace import Trace
from replaytrace.store.catalog import process_for

_NODES_FOR_CHAIN = 600
_NODES_FOR_SLICE = 20_000
_BYTES_FOR_CHAIN = 40_000_000


def why(
    trace: Trace,
    name: str | None = None,
    at: str | int | Moment | None = None,
    *,
    limit: int | None = 12,
    cancel: threading.Event | None = None,
) -> Explanation:
    """The chain behind `name` at a moment, or behind all that the statement there read.

    The moment is the failure by default, or the end of a run that did not fail. `limit=None` gives the whole slice.
    """
    if limit is not None and limit < 1:
        raise ReplaytraceError(f"A chain cannot have {limit} links. Give a limit of 1 or more.")
    trace = with_failure(trace, at if isinstance(at, str) else "failure" if at is None else "")
    failed = failure_step(trace)
    if name is None and at is None and failed is None:
        raise ReplaytraceError(
            "Nothing failed in this run. Name a value, as in `replaytrace why REC total --at app.py:12`."
        )
    default = Moment(trace.steps - 1 if failed is None else failed, after=True)
    moment = default if at is None else trace.resolve(at)
    slicer = Slicer(Runs(trace, check=lambda: check_cancel(cancel)), thorough=limit is None)
    step = slicer.runs.with_source(moment.step)
    run = _run_at(slicer.runs, moment if step == moment.step else Moment(step, after=True), whole=name is None)
    value, known = "", None
    if name is not None:
        node = _expression(name, slicer, run)
        known = slicer.values.of(node, run)
        subject, value = ast.unparse(node), known.text if known else ""
        start = list(slicer.reads.of(node, Context(run)))
    elif moment.after and (raised := next(trace.exceptions(moment.step, moment.step + 1, backwards=True), None)):
        subject, value = raised.type, raised.message
        start = [(Demand(run, "failure", subject, note=value), 0.0)]
    else:
        subject = run.module.source.line(run.statement.line)
        stopped = at is None and not trace.complete
        start = [(Demand(run, "failure", "stopped here") if stopped else statement_demand(run), 0.0)]
    if limit is None:
        found = slicer.follow(start, _NODES_FOR_SLICE)
    else:
        found = slicer.follow(start, _NODES_FOR_CHAIN, _BYTES_FOR_CHAIN * max(1, limit / 12))
    groups, omitted = select(found, limit, partial(distinctive, slicer.runs, moment.step))
    chain = links(slicer, found, groups)
    if not value and name is not None and start and start[0][0].kind == "mutation" and not start[0][0].doubt:
        value = slicer.value_of(start[0][0]) if start[0][0].binding and not start[0][0].path else ""
    notices = _notices(found)
    if name is not None and known and known.mutable:
        notices.append(
            f"The value is as the log last saw it; `eval --at {by_step(trace, moment)}` gives the exact one."
        )
    place = moment.step, run.code.file, run.statement.line
    return Explanation(subject, value, *place, chain, omitted, notices, by_step(trace, moment))


def with_failure(trace: Trace, at: str = "failure") -> Trace:
    """The process that holds the moment, with all its steps."""
    trace = process_for(trace, at) if trace.process == "main" else trace
    # An endless loop that outgrew the size limit is in the steps that were kept.
    if not (trace.steps and trace.meta.get("timed_out")):
        trace = detailed(trace)
    if not trace.steps:
        raise ReplaytraceError(
            "This recording has no steps: it ended before any code in scope ran. "
            "Record again with a longer --timeout, or with --include GLOB."
        )
    return trace


def failure_step(trace: Trace) -> int | None:
    """Where the run failed: by an exception, by an exit code of its own choosing, or by being cut off."""
    if trace.failure and trace.failure.step is not None:
        return trace.failure.step
    if (trace.shut_down or (trace.complete and not trace.exit_code)) and not trace.failure:
        return None
    if trace.complete:
        # unittest and its like catch the failed assertion and report it themselves.
        recent = itertools.islice(trace.exceptions(max(0, trace.steps - 1_000_000), backwards=True), 200)
        return next((raised.step for raised in recent if raised.type == "AssertionError"), trace.steps - 1)
    return trace.steps - 1


def statement_demand(run: Run) -> Demand:
    """For everything that a statement read."""
    if run.statement.children and not isinstance(run.statement.node, ast.FunctionDef | ast.With | ast.Try):
        return Demand(run, "branch", "")
    for name, binding in run.facts.bindings.items():
        if len(run.facts.bindings) == 1 and binding.value:
            return Demand(run, "assignment", name, binding=binding, target=ast.Name(name, ast.Load()))
    return Demand(run, "statement", "")


def _run_at(runs: Runs, moment: Moment, whole: bool) -> Run:
    """With `whole`, the run of the statement at the moment; otherwise the instant, as a run that takes no time."""
    block = runs.at(moment.step)[0]
    size = len(runs.sequence(block))
    if not size:
        raise ReplaytraceError(
            f"The recording has no source for {block.code.file}, so its statements cannot be followed. "
            "Choose a moment in its caller with --at."
        )
    place = runs.place_of(moment)
    within = Place(place.step, min(place.index_, size - 1))
    run = runs.run(within)
    if whole:
        return run if moment.after else runs.whole(run.start)
    raised = moment.after and next(runs.trace.exceptions(moment.step, moment.step + 1), None)
    instant = within if raised else place
    return Run(run.statement, instant, instant, run.call, run.code, run.module)


def _expression(text: str, slicer: Slicer, run: Run) -> ast.expr:
    try:
        node = ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        node = None
    root = node
    while isinstance(root, ast.Attribute | ast.Subscript):
        root = root.value
    if node is None or not isinstance(root, ast.Name):
        raise ReplaytraceError(f"Cannot follow {text!r}. Give a variable, attribute or item, such as `cart.items[2]`.")
    frame = slicer.values.frame(run.start.step, True)
    if slicer.values.of(root, run) is None:
        known = [*frame.locals, *frame.globals]
        near = difflib.get_close_matches(root.id, known, 5, 0.5) or known[:8]
        where = f"{slicer.runs.trace.short(run.code.file)}:{run.statement.line}"
        hint = f"Try {', '.join(name for name in near if name != root.id)}, or" if set(near) - {root.id} else "Choose"
        raise ReplaytraceError(f"`{root.id}` has no value at {where}. {hint} another moment with --at.")
    part = node
    while isinstance(part, ast.Attribute | ast.Subscript):
        owner = slicer.values.of(part.value, run)
        if owner and slicer.values.lacks(owner, part, run):
            raise ReplaytraceError(
                f"`{ast.unparse(part)}` does not exist then: `{ast.unparse(part.value)}` is {owner.text}."
            )
        part = part.value
    return node


def _notices(found: Slice) -> list[str]:
    notices = []
    if found.crowded:
        notices.append(f"{count(len(found.crowded), 'statement')} ran too often to be followed run by run.")
    if not found.complete:
        notices.append("The slice goes on beyond what was searched; ask again from one of its oldest links.")
    if not found.nodes:
        notices.append("No recorded statement set it: it is a function, a class or an import, or a library set it.")
    return notices
