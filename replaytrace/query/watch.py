"""Watches: follow the changes of one variable through a run, and of the objects that it leads to."""

from __future__ import annotations

import heapq
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import groupby, islice

from replaytrace.log.model import Change, Frame, Moment, State, Value
from replaytrace.log.objects import Target, object_changes, object_value
from replaytrace.log.trace import Trace
from replaytrace.query import moves
from replaytrace.query.controls import Controls

_MOST_OBJECTS = 200


@dataclass(frozen=True)
class Watch:
    """One variable of one call, or one global.

    A name sees an object only while it is bound to it. So the watch also follows the objects themselves, and finds a
    change that was made before the call began, after it ended, or under another name.
    """

    name: str
    """A variable, or a path from one such as `self.items[0]`."""
    call_id: int | None
    """None for a global."""
    target: Target | None = None
    namespace: int | None = None
    """The globals that it was found through."""

    @classmethod
    def in_frame(cls, frame: Frame, name: str, found: tuple[Value | None, Value] | None = None) -> Watch:
        """Return a watch on the variable that `name` means in a frame: a local if there is one, else a global.

        `found` is the value's holder and the value, for one that lies past the frame's previews.
        """
        root = re.split(r"[.\[]", name)[0]
        is_global = frame.function == "<module>" or (root not in frame.locals and root in frame.globals)
        if found is None and (value := frame.locals.get(root) or frame.globals.get(root)):
            found = _descend(None, value, name.removeprefix(root))
        return cls(name, None if is_global else frame.call_id, found and _target(name, *found), frame.namespace)

    @property
    def function(self) -> str | None:
        return "<module>" if self.call_id is None else None

    def changes(self, trace: Trace, start: int, stop: int | None, backwards: bool) -> Iterator[Change]:
        """Yield the variable's changes from step `start` up to step `stop`."""
        first = max(start, self.call_id or 0)
        by_name = trace.history(
            self.name, function=self.function, call_id=self.call_id, start=first, stop=stop, backwards=backwards
        )
        return self.with_objects(trace, by_name, start, stop, backwards)

    def with_objects(
        self, trace: Trace, by_name: Iterable[Change], start: int, stop: int | None, backwards: bool
    ) -> Iterator[Change]:
        """Merge the changes of the name with those of its objects in the same range, each line's change once."""
        by_object = object_changes(trace, self.name, self.target, start, stop, backwards) if self.target else ()
        merged = heapq.merge(
            ((change, True) for change in by_name),
            ((change, False) for change in by_object),
            key=lambda pair: pair[0].step,
            reverse=backwards,
        )
        for _, group in groupby(merged, key=lambda pair: pair[0].step):
            pairs = list(group)
            named = [change for change, is_named in pairs if is_named]
            lines = {change.line for change in named}
            extra = [change for change, is_named in pairs if not is_named and change.line not in lines]
            order = partial(_order, trace)
            yield from sorted(named + extra, key=order, reverse=backwards) if extra else named

    def value(self, trace: Trace, state: State) -> str | None:
        """Return the text of the value at a state's moment, or None if there is no such variable or object then."""
        step, now = state.moment.step, moves.rank(trace, state.moment)
        if self.target and (self.target.slot or self.target.objects[0][1] == ""):
            made = [
                c for c in self.changes(trace, step, step + 1, False) if _order(trace, c) < now and c.name == self.name
            ]
            if made and self.target.slot:
                return made[-1].value
            found = object_value(trace, self.target, step + bool(made or state.moment.after))
            return found.text if found else None
        root = re.split(r"[.\[]", self.name)[0]
        for frame in reversed([frame for stack in (*state.threads.values(), state.stack) for frame in stack]):
            if self.call_id is None and frame.namespace == self.namespace:
                value = (frame.locals if frame.function == "<module>" else frame.globals).get(root)
            elif frame.call_id == self.call_id:
                value = frame.locals.get(root)
            else:
                continue
            reached = value and _descend(None, value, self.name.removeprefix(root))
            return reached[1].text if reached else None
        earlier = (c for c in self.changes(trace, 0, step + 1, True) if _order(trace, c) < now)
        is_alive = self.call_id is None or self.call_id <= step <= trace.call(self.call_id).last_step
        last = next(earlier, None) if is_alive else None
        return last.value if last and last.kind != "deleted" else None

    def adjacent(
        self, trace: Trace, moment: Moment, backwards: bool, controls: Controls | None = None
    ) -> tuple[Moment, Change]:
        """Return the next or previous change, and the moment at the line that makes it."""
        now = moves.rank(trace, moment)
        start, stop = (0, moment.step + 1) if backwards else (moment.step, None)
        for change in self.changes(trace, start, stop, backwards):
            if controls:
                controls.check()
            target = moves.of_change(trace, change)
            if moves.rank(trace, target) < now if backwards else moves.rank(trace, target) > now:
                return target, change
        raise moves.NoSuchMomentError(
            f"{self.name} {'did not change before' if backwards else 'does not change after'} this moment."
        )


def describe_change(change: Change) -> str:
    """Say what a change did, for a user who stands on its line."""
    if change.kind == "argument":
        return f"{change.name} is passed in as {change.value}"
    return f"This line {'deletes' if change.kind == 'deleted' else 'makes'} {change.name} {change.note or change.value}"


def _order(trace: Trace, change: Change) -> tuple[int, int]:
    return moves.rank(trace, moves.of_change(trace, change))


def _descend(holder: Value | None, value: Value, path: str) -> tuple[Value | None, Value] | None:
    """Follow a path such as `.items[0]` through a value's children. Return the last holder and what it holds."""
    if not path:
        return holder, value
    for label, child in value.children:
        if label and path.startswith(label) and path[len(label) :][:1] in ("", ".", "["):
            return _descend(value, child, path[len(label) :])
    return None


def _target(name: str, holder: Value | None, value: Value) -> Target | None:
    paths: dict[int, str] = {}
    pending = [("", value)]
    for path, one in islice(pending, _MOST_OBJECTS):  # The list grows as it is walked.
        if one.mutable and one.id not in paths:
            paths |= {} if one.id is None else {one.id: path}
            pending += [(path + label, child) for label, child in one.children if child.mutable]
    selector = re.search(r"(\.\w+|\[(?:'[^']*'|\"[^\"]*\"|[^\[\]'\"])*\])$", name)
    slot = (holder.id, selector[1]) if holder and holder.id is not None and selector else None
    return Target(tuple(paths.items()), slot) if paths or slot else None


class History:
    """The changes of a watched variable, read a page at a time in both directions from a step."""

    def __init__(self, earlier: Iterator[Change], later: Iterator[Change]) -> None:
        self.unread = {True: earlier, False: later}
        """The changes still to be read, keyed by `backwards`. A direction is removed when it has been read whole."""

    def page(self, backwards: bool, size: int = 1000) -> list[Change]:
        """Read the next page in one direction, and return its changes in the order of the run."""
        page = list(islice(self.unread.get(backwards, ()), size))
        if len(page) < size:
            self.unread.pop(backwards, None)
        return page[::-1] if backwards else page
