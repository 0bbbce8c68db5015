"""Lists a frame's variables as the rows of an expandable tree, and picks the values to show beside source lines."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from replaytrace.log.model import Children, Frame, State, Value
from replaytrace.log.text import ADDRESS
from replaytrace.query.run import Run, is_definition

type Path = tuple[str, ...]

_NOTED_LINES = 80


@dataclass(frozen=True, slots=True)
class Node:
    """One row of the tree: a variable, a child of one, a group such as the globals, or a "more" row."""

    path: Path
    label: str
    value: Value | None
    """None for a group, and for the row that stands for children not fetched yet."""
    expression: str | None = None
    """None where no expression reaches it, as with the items of a set."""
    opens: bool = False
    opened: bool = False
    changed: bool = False
    differs: bool = False
    """From the same variable in the other run."""
    fetched: int | None = None
    """On the row for children not fetched yet: how many come before them."""


@dataclass
class Tree:
    """Which rows of the variables tree are expanded, and the children that replays have fetched for them.

    `opened` stays valid after a move. `pages` holds for one moment, so the caller clears it after a move.
    """

    opened: set[Path] = field(default_factory=set)
    pages: dict[Path, tuple[Children, int]] = field(default_factory=dict)

    def nodes(self, run: Run, other: Frame | None = None) -> list[Node]:
        """Return the visible rows for the selected frame. `other` is another run's frame to compare values with."""
        frame, view = run.frame, run.view
        logged, earlier = same_call(view.logged, frame), same_call(view.earlier, frame)
        nodes: list[Node] = []
        if not run.level and view.state.exception is not None:
            nodes += self._walk(("raised",), "raised", view.state.exception, None, None, None, None)
        if not run.level and view.returned is not None:
            label = f"{view.returned[0].rpartition('.')[2]}() returned"
            nodes += self._walk(("returned",), label, view.returned[1], None, None, None, None)

        def variable(path: Path, name: str, value: Value) -> Iterator[Node]:
            now, before, twin = (lookup(source, name) if source else None for source in (logged, earlier, other))
            before = before or (_ABSENT if earlier and now else None)
            expression = name if name.isidentifier() else None
            return self._walk(path, name, value, expression, now, before, twin)

        in_module = frame.function == "<module>"
        groups: dict[str, dict[str, Value]] = {"definitions": {}, "globals": {}}
        for name, value in frame.locals.items():
            if name.startswith("@"):  # pytest's rewritten asserts keep their parts in such names.
                continue
            if in_module and is_definition(name, value):
                groups["definitions"][name] = value
            else:
                nodes += variable((name,), name, value)
        if not in_module:
            visible = {name: value for name, value in frame.globals.items() if name not in frame.locals}
            groups["globals"] = dict(sorted(visible.items(), key=lambda item: is_definition(*item)))
        for title, members in groups.items():
            if members:
                path = (f"<{title}>",)
                nodes.append(Node(path, f"{title} ({len(members)})", None, opens=True, opened=path in self.opened))
                for name, value in members.items() if path in self.opened else ():
                    nodes += variable((*path, name), name, value)
        return nodes

    def _walk(
        self,
        path: Path,
        label: str,
        value: Value,
        expression: str | None,
        logged: Value | None,
        earlier: Value | None,
        twin: Value | None,
    ) -> Iterator[Node]:
        # A replay's answer is only so deep. Where the log agrees with it, the log's children serve below that.
        known = value.children or (logged.children if logged and logged.text == value.text and not value.cut else ())
        opens = value.type not in ("str", "bytes") and bool(known or value.length or (value.cut and value.mutable))
        opened = opens and path in self.opened
        changed = bool(logged and earlier and (logged.text, logged.length) != (earlier.text, earlier.length))
        yield Node(path, label, value, expression, opens, opened, changed, differ(value, twin))
        if not opened:
            return
        children, total = self.pages.get(path) or (known, value.length or 0)
        relatives = [dict(relative.children) if relative else {} for relative in (logged, earlier, twin)]
        for index, (suffix, child) in enumerate(children):
            now, before, other = (found.get(suffix) if suffix else None for found in relatives)
            if now and earlier and not before and not earlier.cut:
                before = _ABSENT
            reach = expression + suffix if expression and suffix else None
            name = suffix.removeprefix(".") or "·"
            yield from self._walk((*path, suffix or str(index)), name, child, reach, now, before, other)
        if total > len(children) or (not children and path not in self.pages):
            more = f"{total - len(children):,} more" if total else "not in the log"
            yield Node((*path, "…"), f"… {more}", None, expression, fetched=len(children))


_ABSENT = Value("", "")


def differ(value: Value, twin: Value | None) -> bool:
    """Return whether two runs' values differ, ignoring addresses and any text past where either was cut."""
    if twin is None:
        return False
    if value.length is not None and twin.length is not None and value.length != twin.length:
        return True
    mine, theirs = (ADDRESS.sub("", text) for text in (value.text, twin.text))
    if value.cut or twin.cut:
        mine, theirs = mine.partition("…")[0], theirs.partition("…")[0]
        return not (mine.startswith(theirs) or theirs.startswith(mine))
    return mine != theirs


def same_call(state: State | None, frame: Frame) -> Frame | None:
    """Return the frame of `state` that belongs to the same call as `frame`, if there is one."""
    return next((other for other in state.stack if other.call_id == frame.call_id), None) if state else None


def lookup(frame: Frame, name: str) -> Value | None:
    """Return the value of a local, or else of a global, with this name."""
    return frame.locals.get(name) or frame.globals.get(name)


def follow(frame: Frame, dotted: str) -> tuple[str, Value] | None:
    """Return the longest prefix of a dotted name that is data, and its value: `self.items` of `self.items.pop`."""
    name, *attributes = dotted.split(".")
    value = lookup(frame, name)
    if value is None:
        return None
    for attribute in attributes:
        child = dict(value.children).get(f".{attribute}")
        if child is None:
            break
        name, value = f"{name}.{attribute}", child
    return None if is_definition(name, value) else (name, value)


def on_line(run: Run, line: int) -> dict[str, Value]:
    """Return the variables that a line of the selected frame mentions, with their values."""
    found = (follow(run.frame, name) for name in run.listing(run.frame.file).names(line))
    return dict(pair for pair in found if pair)


def notes(run: Run, other: Frame | None = None) -> Mapping[int, list[tuple[str, str, str]]]:
    """Return the values to show beside each line, as (name, text, role); the role is value, changed or differs.

    The current line gets every variable that it uses. Any other variable goes on the line that last assigned it.
    """
    frame, listing = run.frame, run.listing(run.frame.file)
    logged, earlier = same_call(run.view.logged, frame), same_call(run.view.earlier, frame)
    own = run.own_lines(logged or frame)
    result: dict[int, list[tuple[str, str, str]]] = {}
    seen: set[str] = set()
    for line in range(frame.line, max(0, frame.line - _NOTED_LINES), -1):
        if line != frame.line and line not in own:
            continue
        for dotted in listing.names(line) if line == frame.line else listing.targets(line):
            found = follow(frame, dotted)
            if found is None or found[0] in seen or found[0] in ("self", "cls"):
                continue
            name, value = found
            seen.add(name)
            now, before, twin = (source and follow(source, name) for source in (logged, earlier, other))
            if twin and twin[0] == name and differ(value, twin[1]):
                role = "differs"
            else:
                role = "changed" if earlier and now and (not before or before[1].text != now[1].text) else "value"
            result.setdefault(line, []).append((name, value.text, role))
    return result
