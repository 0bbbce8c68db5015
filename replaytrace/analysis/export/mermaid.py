"""A sequence diagram of the calls, small enough to read: repeats are folded, and the way to the failure is kept."""

from __future__ import annotations

import re
from collections import Counter, deque
from itertools import islice
from pathlib import PurePath

from replaytrace.log.text import printable, shorten
from replaytrace.log.trace import Call, Trace
from replaytrace.masking import Masker

DEFAULT_LIMIT = 60
REPEATS = 3
MAX_SCANNED = 2000
MAX_DEPTH = 50
WIDTH = 70


def lines(trace: Trace, masker: Masker, root: Call | None, limit: int | None, notices: list[str]) -> list[str]:
    children, folded = _choose(trace, root, limit or DEFAULT_LIMIT)
    participants = {"caller" if root else "Python": "P0"}
    body = []

    def text(words: str) -> str:
        # Anything that could be Mermaid's syntax, or HTML, becomes an entity.
        safe = shorten(printable(masker.text(words)), WIDTH)
        return re.sub(r"[^\w .,=()'\[\]*/…-]", lambda found: f"#{ord(found[0])};", safe)

    def draw(parent: int, caller: str) -> None:
        for call in children.get(parent, ()):
            owner, _, name = call.code.function.rpartition(".")
            owner = owner if owner and "<" not in owner else PurePath(call.code.file).name
            callee = participants.setdefault(owner, f"P{len(participants)}")
            shown = masker.data(
                {key: value.text for key, value in call.arguments.items() if key not in ("self", "cls")}
            )
            arguments = ", ".join(f"{key}={value}" for key, value in shown.items())
            body.append(f"{caller}->>+{callee}: {text(name if name == '<module>' else f'{name}({arguments})')}")
            draw(call.call_id, callee)
            outcome = call.result.text if call.result else "None"
            arrow, reply = {True: ("-->>", outcome), False: ("--x", f"raised {outcome}")}.get(
                call.ok,  # type: ignore[arg-type]
                ("--x", "never returned"),
            )
            body.append(f"{callee}{arrow}-{caller}: {text(reply)}")
        if parent in folded:
            body.append(f"Note over {caller}: {text(folded[parent])}")

    draw(-1, "P0")
    if folded:
        notices.append(
            "Some calls are folded into notes. --at FUNCTION starts from one call, and --limit N draws more."
        )
    heads = [f"participant {key} as {text(name)}" for name, key in participants.items()]
    return ["sequenceDiagram", *(f"    {line}" for line in heads + body)]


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
            if call.call_id in chosen:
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
