"""Watches: follow the changes of one variable through a run."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from replaytrace.log.model import Change, Frame, Moment
from replaytrace.log.trace import Trace
from replaytrace.query import moves


@dataclass(frozen=True)
class Watch:
    """One variable of one call, or one global."""

    name: str
    """A variable, or a path from one such as `self.items[0]`."""
    call_id: int | None
    """None for a global."""

    @classmethod
    def in_frame(cls, frame: Frame, name: str) -> Watch:
        """Return a watch on the variable that `name` means in a frame: a local if there is one, else a global."""
        root = re.split(r"[.\[]", name)[0]
        is_global = frame.function == "<module>" or (root not in frame.locals and root in frame.globals)
        return cls(name, None if is_global else frame.call_id)

    @property
    def function(self) -> str | None:
        return "<module>" if self.call_id is None else None

    def changes(self, trace: Trace, start: int, stop: int | None, backwards: bool) -> Iterator[Change]:
        """Yield the variable's changes from step `start` up to step `stop`."""
        start = max(start, self.call_id or 0)
        return trace.history(
            self.name, function=self.function, call_id=self.call_id, start=start, stop=stop, backwards=backwards
        )

    def adjacent(self, trace: Trace, moment: Moment, backwards: bool) -> tuple[Moment, Change]:
        """Return the next or previous change, and the moment at the line that makes it."""
        now = moves.rank(trace, moment)
        start, stop = (0, moment.step + 1) if backwards else (moment.step, None)
        for change in self.changes(trace, start, stop, backwards):
            target = moves.of_change(trace, change)
            if moves.rank(trace, target) < now if backwards else moves.rank(trace, target) > now:
                return target, change
        raise moves.NoSuchMomentError(
            f"{self.name} {'did not change before' if backwards else 'does not change after'} this moment."
        )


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
