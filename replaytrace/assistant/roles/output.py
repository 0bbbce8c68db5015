"""Describes a run's output and inputs for a prompt."""

from collections import Counter, deque
from itertools import islice

from replaytrace.assistant import views
from replaytrace.assistant.roles.question import Focus
from replaytrace.assistant.subject import Subject
from replaytrace.query import lookups
from replaytrace.query.results import Input, Link

# What Python, gettext and pytest read for themselves.
_INPUTS_READ = 50_000


def analyse_output(subject: Subject, focus: Focus) -> list[str]:
    """Describe how the run ended, the exceptions caught just before the symptom, and the last output."""
    trace = subject.trace
    lines = [*views.summary(subject), *focus.notices]
    if focus.moment is not None:
        earlier = trace.exceptions(max(focus.moment.step - 100_000, 0), focus.moment.step, backwards=True)
        caught = (one for one in islice(earlier, 1000) if one.handled and one.type != "StopIteration")
        for one in islice(caught, 3):
            lines.append(f"Caught at step {one.step}, {subject.place(one.file, one.line)}: {one.type}: {one.message}")
    # A test runner's output only repeats the failures.
    if not trace.tests and (printed := views.printed(subject, 12)):
        lines += ["The output ends:", *printed]
    return lines


def analyse_inputs(subject: Subject, focus: Focus, chain: list[Link]) -> list[str]:
    """The inputs that the symptom depends on, and those shortly before it that failed or brought data."""
    trace = subject.trace
    ids = sorted({link.input for link in chain if link.input is not None})
    needed = [item for number in ids[:8] for item in trace.inputs(start=number, stop=number + 1)]
    end = trace.input_count
    if focus.moment is not None:
        end = int(trace.input_steps().searchsorted(focus.moment.step, "right"))
    first = next((test.first_step for test in trace.tests if test.id == focus.test), 0)
    kinds: Counter[str] = Counter()
    recent: deque[Input] = deque(maxlen=5)
    for item in trace.inputs(start=max(end - _INPUTS_READ, 0), stop=end):
        if item.step >= first and not lookups.is_routine(item) and not lookups.is_import_check(trace, item):
            kinds[item.kind] += 1
            if item.id not in ids and (not item.ok or (isinstance(item.result, bytes) and item.result)):
                recent.append(item)
    lines = [f"The symptom depends on {_described(subject, item)}" for item in needed]
    lines += [f"Before it came {_described(subject, item)}" for item in recent]
    if kinds:
        lines.append(f"Inputs by kind: {', '.join(f'{kind} {number}' for kind, number in kinds.most_common())}")
    if len(trace.threads) > 1:
        lines.append(f"{len(trace.threads)} threads ran, so their interleaving is an input too.")
    return lines


def _described(subject: Subject, item: Input) -> str:
    longer = isinstance(item.result, bytes) and repr(item.result[:2000]) not in item.summary
    content = f"; it begins {subject.safe(repr(item.result[:2000]), 300)}" if longer else ""
    return f"input {item.id} (step {item.step}): {subject.trace.relative(item.summary)}{content}"
