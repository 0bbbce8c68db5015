"""A sequence diagram of the calls, small enough to read: repeats are folded, and the way to the failure is kept."""

from __future__ import annotations

import inspect
import re
from collections import Counter, deque
from itertools import islice
from pathlib import PurePath

from replaytrace.log.model import GENERATOR
from replaytrace.log.text import printable, shorten
from replaytrace.log.trace import Call, Trace
from replaytrace.masking import Masker

DEFAULT_LIMIT = 60
REPEATS = 3
MAX_SCANNED = 2000
MAX_DEPTH = 50
WIDTH = 70
_UNSHOWN = ("self", "cls", ".0")  # The last is the iterator of a generator expression.


def lines(trace: Trace, masker: Masker, root: Call | None, limit: int | None, notices: list[str]) -> list[str]:
    """Return the lines of a sequence diagram of the calls below `root`, or of the whole run."""
    children, folded = _choose(trace, root, limit or DEFAULT_LIMIT)
    participants = {"caller" if root else "Python": "P0"}
    # Tasks and threads overlap, so each line goes by its step and not by its place in the tree.
    timed: list[tuple[tuple[int, int, int], str]] = []

    def text(words: str) -> str:
        # Anything that could be Mermaid's syntax, or HTML, becomes an entity.
        safe = shorten(printable(masker.text(words)), WIDTH)
        return re.sub(r"[^\w .,=()'\[\]*/…-]", lambda found: f"#{ord(found[0])};", safe)

    def draw(parent: int, caller: str, last_step: int, depth: int) -> None:
        for call in children.get(parent, ()):
            owner, _, name = call.code.function.rpartition(".")
            owner = owner if owner and "<" not in owner else PurePath(call.code.file).name
            callee = participants.setdefault(owner, f"P{len(participants)}")
            shown = masker.data({key: value.text for key, value in call.arguments.items() if key not in _UNSHOWN})
            arguments = ", ".join(f"{key}={value}" for key, value in shown.items())
            is_module = name == "<module>"
            if is_module:
                label = "run" if call.parent_id is None else "import"
            else:
                label = f"class {name}" if is_class_body(call) else f"{name}({arguments})"
            timed.append(((call.call_id, 0, depth), f"{caller}->>+{callee}: {text(label)}"))
            draw(call.call_id, callee, call.last_step, depth + 1)
            outcome = call.result.text if call.result else "None"
            if outcome == "None" and (is_module or call.code.flags & GENERATOR):
                outcome = "done"
            arrow, reply = {True: ("-->>", outcome), False: ("--x", f"raised {outcome}")}.get(
                call.ok,  # type: ignore[arg-type]
                ("--x", "never returned"),
            )
            timed.append(((call.last_step, 1, -depth), f"{callee}{arrow}-{caller}: {text(reply)}"))
        if parent in folded:
            timed.append(((last_step, 1, -depth), f"Note over {caller}: {text(folded[parent])}"))

    draw(-1, "P0", trace.steps, 0)
    body = [line for _, line in sorted(timed, key=lambda entry: entry[0])]
    if folded:
        notices.append(
            "Some calls are folded into notes. --at FUNCTION starts from one call, and --limit N draws more."
        )
    heads = [f"participant {key} as {text(name)}" for name, key in participants.items()]
    return ["sequenceDiagram", *(f"    {line}" for line in heads + body)]


def is_class_body(call: Call) -> bool:
    """Python runs one as it runs a function, but nobody thinks of it as a call."""
    return not call.code.flags & inspect.CO_OPTIMIZED and call.code.function != "<module>"


def _choose(trace: Trace, root: Call | None, limit: int) -> tuple[dict[int, list[Call]], dict[int, str]]:
    """The calls to draw under each parent, shallow ones first, and a note for each parent that has more."""
    failure = trace.failure
    stack = trace.state(failure.step).stack if failure and failure.step is not None else []
    path = [trace.call(frame.call_id) for frame in stack[:MAX_DEPTH]]
    children: dict[int, list[Call]] = {-1: [root]} if root else {}
    folded = {}
    deepest = MAX_DEPTH + (root.depth if root else 0)
    waiting = deque([root.call_id if root else -1])
    while waiting:
        parent = waiting.popleft()
        found = list(islice(trace.calls(max(parent, 0), parent_id=parent), MAX_SCANNED))
        more = "at least " * (len(found) == MAX_SCANNED)
        vital = [call for call in path if (-1 if call.parent_id is None else call.parent_id) == parent]
        chosen = {call.call_id: call for call in vital}
        drawn: Counter[int] = Counter()
        left: Counter[str] = Counter()
        for call in found:
            if call.call_id in chosen or is_class_body(call):
                continue
            if limit > 0 and call.depth < deepest and drawn[call.code.id] < REPEATS:
                chosen[call.call_id] = call
                drawn[call.code.id] += 1
                limit -= 1
            else:
                left[call.code.function] += 1
        children[parent] = [chosen[call_id] for call_id in sorted(chosen)]
        waiting.extend(sorted(chosen))
        if left:
            folded[parent] = f"not drawn, {more}{left.total():,} more of {', '.join(left)}"
    return children, folded
