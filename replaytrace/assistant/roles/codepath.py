"""Analyses the code path: the functions on the way to the symptom, and the blocks of the suspect calls.

Showing a model basic blocks between their values, and asking for a verdict on each, is the method of LDB (Zhong,
Wang and Shang, 2024). LDB shows the first and last blocks of a long call; here the slice chooses them.
"""

from collections import Counter
from dataclasses import dataclass
from itertools import islice

from replaytrace.assistant import messages as chat
from replaytrace.assistant import views
from replaytrace.assistant.consult import Complaints, Consultant, UnusableReply
from replaytrace.assistant.findings import BlockVerdict
from replaytrace.assistant.roles.question import Focus
from replaytrace.assistant.subject import Subject
from replaytrace.query import lookups
from replaytrace.query.results import Call, Link

# How many blocks are shown of the most suspect call, and of the next.
_BLOCKS = (10, 5)
_STEPS_CONSIDERED = 200_000
_STEPS_MAPPED = 20_000
_WHOLE_FUNCTION = 60
_INSTRUCTIONS = (
    "You review calls of Python functions from a recorded run, block by block. For each block, judge from the "
    "values before and after it whether it does what the code is meant to do."
)
# The form comes last in the request, because small models forget what stood before the observations.
_FORM = 'Reply with JSON only: {"blocks": [{"step": N, "correct": true, "explanation": "one sentence"}]}'


@dataclass(frozen=True)
class CallPath:
    """The blocks chosen from one call, which ran `total` blocks in all."""

    heading: str
    blocks: list[views.ShownBlock]
    total: int

    def lines(self) -> list[str]:
        """Write the call and its blocks for a prompt."""
        total = f"{self.total} or more" if self.total == _STEPS_CONSIDERED else self.total
        left_out = [f"{len(self.blocks)} of its {total} blocks are shown."] * (len(self.blocks) < self.total)
        return [self.heading, *left_out, *(line for block in self.blocks for line in block.text)]


def executed_code(subject: Subject, places: list[tuple[str, int]]) -> list[str]:
    """The functions that hold these lines, the most important first, with how often each of their lines ran."""
    wanted: dict[str, set[int]] = {}
    for file, line in list(dict.fromkeys(places))[:16]:
        if source := subject.sources.find(file):
            found = source.function_at(line)
            first, last = (found[1].lineno, found[1].end_lineno or line) if found else (1, len(source.lines))
            numbers = wanted.setdefault(source.path, set())
            if len(source.lines) <= _WHOLE_FUNCTION and not source.is_test:
                first, last = 1, len(source.lines)
            elif last - first > _WHOLE_FUNCTION or not found:
                numbers.add(first)
                first, last = max(first, line - 10), min(last, line + 10)
            numbers.update(range(first, last + 1))
    lines = []
    for path, numbers in wanted.items():
        ran = subject.trace.line_counts(path)
        lines += [f"File {subject.sources.name(path)}", *views.listing(subject.sources.get(path), sorted(numbers), ran)]
    return lines


def functions_run(subject: Subject, focus: Focus) -> list[str]:
    """List the functions that ran before the symptom. This helps where `why` stops early, as at a library."""
    if focus.moment is None:
        return []
    end = focus.moment.step
    first = next((test.first_step for test in subject.trace.tests if test.id == focus.test), 0)
    last: dict[int, Call] = {}
    times: Counter[int] = Counter()
    for call in subject.trace.calls(max(first, end - _STEPS_MAPPED), end + 1):
        if not call.code.function.endswith(">"):
            last[call.code.id] = call
            times[call.code.id] += 1
    lines, file = [], None
    for call in sorted(last.values(), key=lambda call: (call.code.file, call.call_id)):
        if call.code.file != file:
            file = call.code.file
            lines.append(f"File {subject.sources.name(file)}")
        result = subject.safe(subject.masker.named(call.code.function, call.result.text), 40) if call.result else "?"
        again = f" {times[call.code.id]}x" * (times[call.code.id] > 1)
        lines.append(f" {call.call_id} {call.code.function}{again} {'raised' if call.ok is False else '->'} {result}")
    return lines


def suspect_calls(subject: Subject, steps: list[int], chain: list[Link]) -> list[CallPath]:
    """Choose the calls to show, and their most relevant blocks. `steps` has the most suspect step first."""
    trace = subject.trace
    steps = [step for step in steps if 0 <= step < trace.steps]
    outside_tests = [step for step in steps if not _in_test(subject, step)]
    by_code: dict[int, int] = {}
    for step in outside_tests or steps[:1]:
        code = trace.step(step).block.code
        if not by_code or code.function != "<module>":
            by_code.setdefault(code.id, step)
    paths, lines = [], {link.step: link.line for link in chain}
    for step, limit in zip(by_code.values(), _BLOCKS, strict=False):
        call = trace.call(trace.step(step).call_id)
        own = list(islice(lookups.own_steps(trace, call), _STEPS_CONSIDERED))
        blocks = [views.block(subject, one) for one in choose_blocks(own, [step, *lines], lines, limit)]
        paths.append(CallPath(views.call_heading(subject, call), blocks, len(own)))
    return paths


def choose_blocks(own: list[int], sliced: list[int], line_of: dict[int, int], limit: int) -> list[int]:
    """Steps of the slice come first, one for each line before any line has two; then the call's two ends."""
    members = set(own)
    sliced = [step for step in dict.fromkeys(sliced) if step in members]
    newest = {line_of.get(step): step for step in reversed(sliced)}
    oldest = {line_of.get(step): step for step in sorted(sliced, reverse=True)}
    ends = [step for pair in zip(own[:limit], own[::-1][:limit], strict=True) for step in pair]
    order = [*sliced[:1], *newest.values(), *oldest.values(), *ends[:2], *sliced, *ends]
    return sorted(list(dict.fromkeys(order))[:limit])


def judge_blocks(consultant: Consultant, paths: list[CallPath], context: list[str]) -> list[BlockVerdict]:
    """Ask the model whether each block did the right thing."""
    shown = {block.step: block for path in paths for block in path.blocks}

    def read(text: str, complaints: Complaints) -> list[BlockVerdict]:
        found = [entry for value in chat.objects(text) for entry in _entries(value.get("blocks", [value]))]
        if not found:
            raise UnusableReply(_FORM)
        verdicts = {}
        for step, correct, explanation in found:
            if block := shown.get(step):
                explanation = consultant.checker.checked(explanation, complaints.false)
                verdicts[step] = BlockVerdict(step, block.file, block.first_line, correct, explanation)
            else:
                complaints.false.append(f"No block at step {step} was shown.")
        return [verdicts[step] for step in sorted(verdicts)]

    request = f"Give your verdict on the blocks at steps {', '.join(map(str, shown))}. {_FORM}"
    return consultant.ask([chat.system(_INSTRUCTIONS), chat.user(*context, request)], read)


def _entries(value: object) -> list[tuple[int, bool, str]]:
    entries = []
    for entry in value if isinstance(value, list) else ():
        if isinstance(entry, dict):
            step, correct = str(entry.get("step")), str(entry.get("correct")).lower()
            if step.isdecimal() and len(step) < 15 and correct in ("true", "false"):
                entries.append((int(step), correct == "true", str(entry.get("explanation") or "")[:600]))
    return entries


def _in_test(subject: Subject, step: int) -> bool:
    where = subject.trace.location(step)
    source = subject.sources.find(where.file)
    return source is None or source.in_test(where.line)
