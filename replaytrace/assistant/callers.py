"""Lists the callers of the functions that a patch changes."""

import ast
from collections import Counter
from itertools import islice

from replaytrace.assistant.patches import Patch
from replaytrace.assistant.subject import Subject
from replaytrace.query import lookups
from replaytrace.query.text import count

_CALLS_READ = 5000
_UNSEEN = "by name; not seen in this run"


def affected_callers(subject: Subject, patch: Patch) -> list[str]:
    """Describe each call site, those that ran first, and then those that only match by name."""
    changed = {
        (edit.old.path, found[0])
        for edit in patch.edits
        for found in map(edit.old.function_at, edit.touched())
        if found
    }
    lines = []
    for file, function in sorted(changed):
        ran = _recorded(subject, file, function)
        at_least = "at least " * (ran.total() >= _CALLS_READ)
        for place in sorted(ran.keys() | _written(subject, function)):
            source = subject.sources.find(place[0])
            holder = source.function_at(place[1]) if source else None
            how = f"{at_least}{count(ran[place], 'call')} in this run" if ran[place] else _UNSEEN
            lines.append(f"{subject.place(*place)} in {holder[0] if holder else '<module>'} calls {function} ({how})")
    return sorted(lines, key=lambda line: line.endswith(f"({_UNSEEN})"))


def _recorded(subject: Subject, file: str, function: str) -> Counter[tuple[str, int]]:
    trace = subject.trace
    places: Counter[tuple[str, int]] = Counter()
    if not any((code.file, code.function) == (file, function) for code in trace.codes):
        return places
    for call in islice(trace.calls(function=function), _CALLS_READ):
        if call.code.file == file and (block := lookups.calling_block(trace, call)):
            places[block.code.file, block.last_line] += 1
    return places


def _written(subject: Subject, function: str) -> set[tuple[str, int]]:
    name = function.removesuffix(".__init__").rpartition(".")[2]
    return {
        (source.path, node.func.end_lineno or node.lineno)
        for source in subject.sources
        for node in ast.walk(source.tree)
        if isinstance(node, ast.Call) and name in (getattr(node.func, "id", None), getattr(node.func, "attr", None))
    }
